/* The three commands, and what they share. Each returns an error on every rank or on none, unless the
 * fabric itself has failed. */
#ifndef MAILFAB_COMMAND_COMMANDS_H
#define MAILFAB_COMMAND_COMMANDS_H

#include "launch/command/options.h"

mfab_status_t command_run(const options_t *options);
mfab_status_t command_info(const options_t *options);
mfab_status_t command_bench(const options_t *options);

/* Closes the fabric, and keeps `status` and its text if that is an error. */
mfab_status_t command_close(mfab_fabric_t *fabric, mfab_status_t status);

static inline const char *backend_name(mfab_backend_t backend) {
  return backend == MFAB_BACKEND_CUDA ? "cuda" : "cpu";
}

#endif
