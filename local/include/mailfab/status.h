/* Statuses, error texts and the version. */
#ifndef MAILFAB_STATUS_H
#define MAILFAB_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MFAB_VERSION "0.2.0"

#define MFAB_API __attribute__((visibility("default")))
#ifdef __cplusplus
#define MFAB_BEGIN_DECLS extern "C" {
#define MFAB_END_DECLS }
#else
#define MFAB_BEGIN_DECLS
#define MFAB_END_DECLS
#endif

MFAB_BEGIN_DECLS

/* Errors are negative. Zero and above are ordinary results. */
typedef enum mfab_status {
  MFAB_OK = 0,
  MFAB_FULL = 1,   /* not everything went in */
  MFAB_EMPTY = 2,  /* nothing is ready */
  MFAB_QUEUED = 3, /* the work is on the stream, and its count arrives in stream order */
  MFAB_LOST = 4,   /* it is done, but a rank that it was for has died */

  MFAB_ERR_ARGUMENT = -1,    /* bad input; nothing was changed */
  MFAB_ERR_LIMIT = -2,       /* past a stated limit; nothing was changed */
  MFAB_ERR_UNAVAILABLE = -3, /* a backend, transport or library cannot be had */
  MFAB_ERR_STATE = -4,       /* the call is not allowed now */
  MFAB_ERR_MEMORY = -5,
  MFAB_ERR_TIMEOUT = -6,
  MFAB_ERR_PEER = -7, /* a peer failed, disagreed or sent something malformed */
  MFAB_ERR_SYSTEM = -8,
  MFAB_ERR_CUDA = -9,
  MFAB_ERR_NCCL = -10,
  MFAB_ERR_MPI = -11,
  MFAB_ERR_INTERRUPTED = -12, /* see mfab_set_interrupt */
  MFAB_ERR_EVICTED = -13,     /* this rank is out of its job; close the fabric, and open it again */
} mfab_status_t;

/* The cause and remedy of this thread's last error. Valid until the thread's next error. */
MFAB_API const char *mfab_last_error(void);

/* Sets this thread's error text and returns `status`, for code that builds on the library.
 * The arguments may include mfab_last_error(). */
MFAB_API mfab_status_t mfab_fail(mfab_status_t status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A static text, such as "full" or "timed out". */
MFAB_API const char *mfab_status_name(mfab_status_t status);

/* Each wait of this thread asks `interrupted` about every 10 ms. On true it ends as it would at its deadline,
 * but with MFAB_ERR_INTERRUPTED. NULL clears it. */
MFAB_API void mfab_set_interrupt(bool (*interrupted)(void *context), void *context);

/* The version of the loaded library, as a static text. MFAB_VERSION is that of the headers. */
MFAB_API const char *mfab_version(void);
/* One line on how the loaded library was built, as a static text. */
MFAB_API const char *mfab_build_info(void);

/* Option and statistics structs start with their size, so that they can grow. Copies the caller's struct
 * (NULL for all defaults) into one of `size` bytes, with zeros for the fields that it lacks. */
MFAB_API mfab_status_t mfab_options_read(void *options, size_t size, const void *given);

MFAB_END_DECLS
#endif
