/* The commands, and what they share. Each returns an error on every rank or on none, unless the
 * fabric itself has failed. */
#ifndef MAILFAB_COMMAND_COMMANDS_H
#define MAILFAB_COMMAND_COMMANDS_H

#include "launch/command/options.h"
#include "launch/first_error.h"

mfab_status_t command_run(const options_t *options);
mfab_status_t command_info(const options_t *options);
mfab_status_t command_check(const options_t *options);
mfab_status_t command_bench(const options_t *options);

/* If an output's `path` is standard output, whatever else this process prints goes to standard error from
 * then on. Takes NULL too. */
void command_reserve_stdout(const char *path);

/* Call before the fabric closes. The ranks agree on an error, so only the lowest that lives prints it. */
void command_choose_reporter(const mfab_fabric_t *fabric);
/* Returns the command's own error, or else the status of closing its fabric. */
mfab_status_t command_end(const first_error_t *error, mfab_status_t closed);

#endif
