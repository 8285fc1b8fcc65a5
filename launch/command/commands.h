/* The commands, and what they share. Each returns an error on every rank or on none, unless the
 * fabric itself has failed. */
#ifndef MAILFAB_COMMAND_COMMANDS_H
#define MAILFAB_COMMAND_COMMANDS_H

#include "launch/command/options.h"
#include "launch/first_error.h"

#include <mailfab/detector.h>

typedef mfab_status_t command_dispatch_t(const options_t *options, void *context);

/* Reads the words, gives them to `dispatch`, tells any error, and returns the exit status. */
int command_main(int argc, char **argv, command_dispatch_t *dispatch, void *context);
/* Joins the other ranks only to give them this thread's last error, since they may have had other words. */
mfab_status_t command_refuse(void);

/* `plug_in` runs the model of --detector, or is NULL. */
mfab_status_t command_run(const options_t *options, const mfab_detector_t *plug_in);
/* --check. It is not collective. */
mfab_status_t command_check_options(const options_t *options);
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
