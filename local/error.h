/* Small helpers that every layer uses to report errors. */
#ifndef MFAB_LOCAL_ERROR_H
#define MFAB_LOCAL_ERROR_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

enum { MFAB_ERROR_TEXT_BYTES = 1024 };

/* These are inline so that static analysis sees that they return an error. */
static inline mfab_status_t mfab_fail_null(const char *function, const char *what) {
  mfab_fail(MFAB_ERR_ARGUMENT, "%s: %s is null", function, what);
  return MFAB_ERR_ARGUMENT;
}

static inline mfab_status_t mfab_fail_memory(const char *what) {
  mfab_fail(MFAB_ERR_MEMORY, "out of host memory for %s", what);
  return MFAB_ERR_MEMORY;
}

/* For a clean-up that goes on past a failure. */
static inline mfab_status_t mfab_first_error(mfab_status_t so_far, mfab_status_t next) {
  return so_far < 0 || next >= 0 ? so_far : next;
}

/* Reports errno as the result of `call`. */
mfab_status_t mfab_fail_system(const char *call);

/* Fills the caller's size-prefixed struct from ours, as far as both reach. */
mfab_status_t mfab_sized_write(void *theirs, const void *ours, size_t size);

MFAB_END_DECLS
#endif
