#include "launch/command/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { USUAL_COLUMNS = 80 };

static bool read_link(pid_t pid, const char *entry, char *text, size_t bytes) {
  char path[64];
  (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, entry);
  ssize_t length = readlink(path, text, bytes - 1);
  text[length > 0 ? length : 0] = '\0';
  return length > 0;
}

/* mpirun gives each rank a pipe, and copies it to its own standard error. */
static int launchers_terminal(void) {
  char name[512];
  if (!read_link(getpid(), "fd/2", name, sizeof name) || strncmp(name, "pipe:", 5) != 0 ||
      !read_link(getppid(), "exe", name, sizeof name))
    return -1;
  const char *program = basename(name);
  if ((strncmp(program, "mpirun", 6) != 0 && strcmp(program, "orterun") != 0 &&
       strcmp(program, "prterun") != 0 && strcmp(program, "prte") != 0) ||
      !read_link(getppid(), "fd/2", name, sizeof name) ||
      (strncmp(name, "/dev/pts/", 9) != 0 && strncmp(name, "/dev/tty", 8) != 0))
    return -1;
  return open(name, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
}

void terminal_open(terminal_t *terminal) {
  const char *kind = getenv("TERM");
  *terminal = (terminal_t){.descriptor = -1};
  if (kind && strcmp(kind, "dumb") == 0)
    return;
  bool direct = isatty(STDERR_FILENO);
  terminal->descriptor =
      direct ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : launchers_terminal();
  terminal->group = getpgid(direct ? 0 : getppid());
}

void terminal_close(terminal_t *terminal) {
  terminal_draw(terminal, "");
  if (terminal->descriptor >= 0)
    (void)close(terminal->descriptor); /* nothing depends on what it showed */
  terminal->descriptor = -1;
}

/* The cursor is left at the start of the line, so that whatever else is printed covers it. */
void terminal_draw(terminal_t *terminal, const char *line) {
  if (terminal->descriptor < 0 || (!*line && !terminal->shows_line))
    return;
  struct winsize size = {0};
  struct pollfd room = {.fd = terminal->descriptor, .events = POLLOUT};
  pid_t foreground = tcgetpgrp(terminal->descriptor);
  if ((foreground > 0 && foreground != terminal->group) || poll(&room, 1, 0) != 1)
    return;
  int columns =
      ioctl(terminal->descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
  if (dprintf(terminal->descriptor, "\r%.*s\033[K\r", columns - 1, line) > 0)
    terminal->shows_line = *line;
}
