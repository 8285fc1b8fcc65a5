/* Keeps the first of several errors with its text, so that the steps after a failure can still be taken. */
#ifndef MAILFAB_LAUNCH_FIRST_ERROR_H
#define MAILFAB_LAUNCH_FIRST_ERROR_H

#include <mailfab/status.h>

#include <stdio.h>

typedef struct first_error {
  mfab_status_t status;
  char text[1024];
} first_error_t;

/* Does nothing unless `status` is an error, and the first. */
static inline void first_error_keep(first_error_t *error, mfab_status_t status) {
  if (status >= 0 || error->status < 0)
    return;
  error->status = status;
  (void)snprintf(error->text, sizeof error->text, "%s", mfab_last_error());
}

/* Makes the kept error this thread's last again. MFAB_OK if none was kept. */
static inline mfab_status_t first_error_raise(const first_error_t *error) {
  return error->status < 0 ? mfab_fail(error->status, "%s", error->text) : MFAB_OK;
}

static inline mfab_status_t out_of_host_memory(void) {
  mfab_fail(MFAB_ERR_MEMORY, "out of host memory");
  return MFAB_ERR_MEMORY;
}

#endif
