/* The terminal on which the progress line is drawn. */
#ifndef MAILFAB_COMMAND_TERMINAL_H
#define MAILFAB_COMMAND_TERMINAL_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct terminal {
  int descriptor; /* negative for none */
  pid_t group;    /* the processes that have the terminal while this job is in the foreground */
  bool shows_line;
} terminal_t;

/* Looks for a terminal on standard error, or on that of the mpirun that started this rank. */
void terminal_open(terminal_t *terminal);
/* Clears the line. Draws nothing from then on. */
void terminal_close(terminal_t *terminal);
/* Replaces the line. Never waits for the terminal. */
void terminal_draw(terminal_t *terminal, const char *line);

#endif
