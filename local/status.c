#include "local/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[MFAB_ERROR_TEXT_BYTES];

const char *mfab_last_error(void) {
  return last_error;
}

mfab_status_t mfab_fail(mfab_status_t status, const char *format, ...) {
  char text[MFAB_ERROR_TEXT_BYTES] = "";
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(last_error, text, sizeof text);
  return status;
}

mfab_status_t mfab_fail_system(const char *call) {
  char text[128];
  int cause = errno;
  return mfab_fail(cause == ENOMEM ? MFAB_ERR_MEMORY : MFAB_ERR_SYSTEM, "%s failed: %s", call,
                   strerror_r(cause, text, sizeof text));
}

const char *mfab_status_name(mfab_status_t status) {
  static const char *const results[] = {"ok", "full", "empty", "queued", "peer lost"};
  static const char *const errors[] = {"bad argument",  "past a limit", "unavailable", "wrong state",
                                       "out of memory", "timed out",    "peer failed", "system error",
                                       "CUDA error",    "NCCL error",   "MPI error",   "interrupted",
                                       "evicted"};
  if (status >= MFAB_OK && status <= MFAB_LOST)
    return results[status];
  return status < 0 && status >= MFAB_ERR_EVICTED ? errors[-status - 1] : "unknown status";
}

const char *mfab_version(void) {
  return MFAB_VERSION;
}

const char *mfab_build_info(void) {
  return MAILFAB_BUILD_INFO;
}

static mfab_status_t read_size(const void *sized, size_t *size) {
  memcpy(size, sized, sizeof *size);
  if (*size < sizeof *size || *size > 4096)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a struct's size field is %zu; set it to the struct's sizeof", *size);
  return MFAB_OK;
}

mfab_status_t mfab_options_read(void *options, size_t size, const void *given) {
  size_t given_size = 0;
  memset(options, 0, size);
  if (given && read_size(given, &given_size) < 0)
    return MFAB_ERR_ARGUMENT;
  for (size_t at = size; at < given_size; at++)
    if (((const unsigned char *)given)[at] != 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "an option is set that mailfab %s does not have", MFAB_VERSION);
  if (given)
    memcpy(options, given, given_size < size ? given_size : size);
  memcpy(options, &size, sizeof size);
  return MFAB_OK;
}

mfab_status_t mfab_sized_write(void *theirs, const void *ours, size_t size) {
  size_t their_size = 0;
  if (!theirs)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the struct for the result is null");
  if (read_size(theirs, &their_size) < 0)
    return MFAB_ERR_ARGUMENT;
  memset(theirs, 0, their_size);
  memcpy(theirs, ours, their_size < size ? their_size : size);
  memcpy(theirs, &their_size, sizeof their_size);
  return MFAB_OK;
}
