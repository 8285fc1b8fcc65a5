/* The command line. */
#ifndef MAILFAB_COMMAND_OPTIONS_H
#define MAILFAB_COMMAND_OPTIONS_H

#include "launch/option_table.h"

#include <mailfab/mailfab.h>

#include <stdio.h>

typedef enum command {
  COMMAND_RUN = 1,
  COMMAND_INFO = 2,
  COMMAND_BENCH = 4,
  COMMAND_CHECK = 8,
  COMMAND_SERVE = 16
} command_t;

/* An option of a run, as the words gave it. */
typedef struct given {
  const option_t *option;
  const char *text;
} given_t;

typedef struct options {
  command_t command;
  bool help;
  bool version;
  char **operands; /* the sources, or the benchmark suite */
  uint32_t operand_count;

  run_options_t run; /* without its sources, unless they are a config's */
  given_t *given;
  size_t given_count;
  const char *config;
  bool only_checks;

  bool quick;
  const char *json;
} options_t;

/* Moves the operands to the front of `argv`. Free the options after an error too. */
mfab_status_t options_parse(int argc, char **argv, options_t *options);
/* The config gives what the words did not. It must outlive the options. */
mfab_status_t options_adopt(options_t *options, const mfab_site_config_t *config);
void options_free(options_t *options);
void options_print_help(FILE *to);

mfab_fabric_options_t options_for_fabric(const options_t *options);

/* Whether there is a detector that is not a plug-in. */
bool options_need_python(const options_t *options);

/* The file of --mask N=FILE for a source, or NULL. */
const char *options_mask_of(const options_t *options, uint32_t source);

#endif
