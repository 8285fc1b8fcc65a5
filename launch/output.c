#include "launch/output.h"

#include "launch/now.h"
#include "launch/path.h"
#include "launch/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAP_MS = 10, SPARE_BYTES = 4096 };

/* Opening /dev/stdout anew would empty a log that the shell appends to, and fails for a socket. */
static mfab_status_t share_descriptor(output_t *output, const char *path, int descriptor) {
  struct stat facts;
  if (fstat(descriptor, &facts) != 0)
    return path_fail_to_write(MFAB_ERR_ARGUMENT, path, strerror(errno));
  output->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (output->descriptor < 0)
    return path_fail_to_write(MFAB_ERR_SYSTEM, path, strerror(errno));
  output->may_block = !S_ISREG(facts.st_mode);
  output->path = path;
  return MFAB_OK;
}

mfab_status_t output_open_stream(output_t *output, const char *path, double timeout_s) {
  *output = (output_t){.descriptor = -1, .timeout_s = timeout_s};
  if (!path)
    return MFAB_OK;
  int inherited = path_descriptor(path);
  if (inherited >= 0)
    return share_descriptor(output, path, inherited);
  for (double deadline_s = now_s() + timeout_s;;) {
    output->descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    if (output->descriptor >= 0)
      break;
    int cause = errno;
    struct stat facts;
    bool unread = cause == ENXIO && stat(path, &facts) == 0 && S_ISFIFO(facts.st_mode);
    if (!unread || now_s() > deadline_s)
      return path_fail_to_write(MFAB_ERR_ARGUMENT, path,
                                unread ? "nothing reads that pipe; start its reader first" : strerror(cause));
    (void)poll(NULL, 0, NAP_MS); /* a signal only shortens it */
  }
  output->path = path;
  return MFAB_OK;
}

mfab_status_t output_open_document(output_t *output, const char *path, double timeout_s) {
  if (!path || !path_is_ordinary(path))
    return output_open_stream(output, path, timeout_s);
  *output = (output_t){.path = path, .descriptor = -1, .is_document = true};
  return MFAB_OK;
}

/* The room includes a byte for vsnprintf's terminator. */
static bool make_room(output_t *output, size_t bytes) {
  if (output->capacity - output->length > bytes)
    return true;
  size_t capacity = 2 * output->capacity + bytes + SPARE_BYTES;
  char *text = realloc(output->text, capacity);
  if (!text) {
    output->out_of_memory = true;
    return false;
  }
  output->text = text;
  output->capacity = capacity;
  return true;
}

void output_append(output_t *output, const void *bytes, size_t count) {
  if (!output->path || output->out_of_memory || !make_room(output, count))
    return;
  memcpy(output->text + output->length, bytes, count);
  output->length += count;
}

void output_print(output_t *output, const char *format, ...) {
  for (size_t needed = 0; output->path && !output->out_of_memory && make_room(output, needed);) {
    size_t room = output->capacity - output->length;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(output->text + output->length, room, format, arguments);
    va_end(arguments);
    if (length >= 0 && (size_t)length < room) {
      output->length += (size_t)length;
      return;
    }
    output->out_of_memory = length < 0;
    needed = (size_t)length;
  }
}

/* A descriptor that polls as writable takes PIPE_BUF bytes without blocking. */
ssize_t output_try_write(const output_t *output, const char *bytes, size_t count) {
  if (!output->may_block)
    return write(output->descriptor, bytes, count);
  int ready = poll(&(struct pollfd){.fd = output->descriptor, .events = POLLOUT}, 1, 0);
  return ready <= 0 ? ready : write(output->descriptor, bytes, count < PIPE_BUF ? count : PIPE_BUF);
}

/* Counts the bytes that went in `*done`. MFAB_FULL if interrupted. */
static mfab_status_t write_by_deadline(output_t *output, const char *bytes, size_t count, size_t *done) {
  mfab_status_t status = MFAB_OK;
  double moved_s = now_s();
  while (status == MFAB_OK && *done < count) {
    ssize_t wrote = output_try_write(output, bytes + *done, count - *done);
    if (wrote > 0) {
      *done += (size_t)wrote;
      output->moved_s = moved_s = now_s();
    } else if (wrote < 0 && errno != EINTR && errno != EAGAIN) {
      status = path_fail_to_write(MFAB_ERR_SYSTEM, output->path, strerror(errno));
    } else if (output->interrupt && *output->interrupt) {
      status = MFAB_FULL;
    } else if (now_s() >= moved_s + output->timeout_s) {
      output->timeout_s = 0; /* one wait is enough for a reader that has stopped */
      status = path_fail_to_write(MFAB_ERR_SYSTEM, output->path, "its reader takes nothing");
    } else {
      output->awaits_reader = true;
      /* If the poll fails, the next write tells why. */
      (void)poll(&(struct pollfd){.fd = output->descriptor, .events = POLLOUT}, 1, NAP_MS);
    }
  }
  output->awaits_reader = false;
  return status;
}

mfab_status_t output_write(output_t *output, const void *bytes, size_t count) {
  size_t done = 0;
  mfab_status_t status = write_by_deadline(output, bytes, count, &done);
  return status == MFAB_FULL ? path_fail_to_write(MFAB_ERR_SYSTEM, output->path, "the run has ended")
                             : status;
}

static bool take_back(const output_t *output, size_t bytes) {
  off_t end = lseek(output->descriptor, -(off_t)bytes, SEEK_CUR);
  return end >= 0 && ftruncate(output->descriptor, end) == 0;
}

mfab_status_t output_publish(output_t *output) {
  if (output->out_of_memory)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %s", output->path);
  size_t length = output->length;
  if (length == 0 || (output->descriptor < 0 && !output->is_document))
    return MFAB_OK;
  output->length = 0;
  if (output->is_document)
    return replace_or_overwrite(output->path, output->text, length);
  size_t done = 0;
  mfab_status_t status = write_by_deadline(output, output->text, length, &done);
  if (status < 0)
    return done == 0 || take_back(output, done)
               ? status
               : mfab_fail(status, "%s; its end is cut short", mfab_last_error());
  output->length = length - done;
  memmove(output->text, output->text + done, output->length);
  return MFAB_OK;
}

mfab_status_t output_close(output_t *output) {
  output->interrupt = NULL;
  mfab_status_t status = output_publish(output);
  if (output->path && output->descriptor >= 0 && close(output->descriptor) != 0 && status >= 0)
    status = path_fail_to_write(MFAB_ERR_SYSTEM, output->path, strerror(errno));
  free(output->text);
  *output = (output_t){0};
  return status;
}

void output_stand_by(output_t *output, const char *path) {
  *output = (output_t){.path = path, .descriptor = -1};
}

void output_pass(output_t *output, size_t bytes) {
  if (output->descriptor >= 0 || bytes == 0)
    return;
  output->length -= bytes;
  memmove(output->text, output->text + bytes, output->length);
  output->written += bytes;
}

static mfab_status_t reopen_at_written(output_t *output) {
  struct stat facts;
  off_t from = (off_t)output->written;
  int descriptor = open(output->path, O_WRONLY | O_CLOEXEC | O_NONBLOCK | (from == 0 ? O_CREAT : 0), 0666);
  bool opened = descriptor >= 0 && fstat(descriptor, &facts) == 0;
  bool reaches = opened && S_ISREG(facts.st_mode) && facts.st_size >= from;
  if ((opened && S_ISCHR(facts.st_mode)) ||
      (reaches && ftruncate(descriptor, from) == 0 && lseek(descriptor, from, SEEK_SET) == from)) {
    output->descriptor = descriptor;
    return MFAB_OK;
  }
  mfab_fail(MFAB_ERR_SYSTEM, "cannot take %s over from the rank that died: %s", output->path,
            opened && !reaches ? "it is not the same file here" : strerror(errno));
  if (descriptor >= 0)
    (void)close(descriptor); /* nothing was written */
  return MFAB_ERR_SYSTEM;
}

mfab_status_t output_take_over(output_t *output) {
  if (!output->path)
    return MFAB_OK;
  int inherited = path_descriptor(output->path);
  mfab_status_t status =
      inherited >= 0 ? share_descriptor(output, output->path, inherited) : reopen_at_written(output);
  return status < 0 ? status : output_publish(output);
}
