#include "launch/output.h"

#include "launch/now.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAP_MS = 10 };

mfab_status_t output_open(output_t *output, const char *path, double timeout_s) {
  *output = (output_t){.timeout_s = timeout_s};
  double deadline_us = now_us() + timeout_s * 1e6;
  while (path && (output->descriptor = open(
                      path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666)) < 0) {
    int cause = errno;
    struct stat facts;
    bool unread = cause == ENXIO && stat(path, &facts) == 0 && S_ISFIFO(facts.st_mode);
    if (!unread || now_us() > deadline_us)
      return mfab_fail(MFAB_ERR_ARGUMENT, "cannot write %s: %s", path,
                       unread ? "nothing reads that pipe" : strerror(cause));
    (void)poll(NULL, 0, NAP_MS); /* a signal only shortens it */
  }
  output->path = path;
  return MFAB_OK;
}

void output_print(output_t *output, const char *format, ...) {
  while (output->path && !output->out_of_memory) {
    size_t room = output->capacity - output->length;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(room > 0 ? output->text + output->length : NULL, room, format, arguments);
    va_end(arguments);
    if (length >= 0 && (size_t)length < room) {
      output->length += (size_t)length;
      return;
    }
    size_t capacity = 2 * output->capacity + (size_t)length + 4096;
    char *text = length < 0 ? NULL : realloc(output->text, capacity);
    output->out_of_memory = !text;
    output->text = text ? text : output->text;
    output->capacity = text ? capacity : output->capacity;
  }
}

/* The length of the well-formed UTF-8 sequence at `at`, or 0. */
static int sequence_length(const unsigned char *at) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  int length = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf8 ? 4 : 0;
  uint32_t code = *at & 0xffU >> (length + 1);
  for (int i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (at[i] & 0x3fU);
  }
  return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

void output_print_text(output_t *output, const char *text, syntax_t syntax) {
  static const char *const special[] = {
      [SYNTAX_JSON] = "\"\\", [SYNTAX_HTML] = "\"'<>&", [SYNTAX_LABEL] = "\"\\\n"};
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    int length = sequence_length(at);
    if (length > 0 && *at >= ' ' && !strchr(special[syntax], *at))
      output_print(output, "%.*s", length, (const char *)at);
    else if (length > 0 && syntax == SYNTAX_JSON)
      output_print(output, "\\u%04x", *at);
    else if (length == 0 || !strchr(special[syntax], *at))
      output_print(output, "\xef\xbf\xbd");
    else if (syntax == SYNTAX_HTML)
      output_print(output, "&#%d;", *at);
    else
      output_print(output, "\\%c", *at == '\n' ? 'n' : *at);
    at += length > 0 ? length : 1;
  }
}

void output_print_string(output_t *output, const char *text) {
  output_print(output, "\"");
  output_print_text(output, text, SYNTAX_JSON);
  output_print(output, "\"");
}

static mfab_status_t fail_to_write(const output_t *output, size_t done, const char *cause) {
  bool cut = done == 0 || ftruncate(output->descriptor, (off_t)output->written) == 0;
  return mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: %s%s", output->path, cause,
                   cut ? "" : "; its last line is cut short");
}

mfab_status_t output_flush(output_t *output) {
  size_t length = output->descriptor < 0 ? 0 : output->length;
  output->length -= length;
  if (output->out_of_memory)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %s", output->path);
  double moved_us = now_us();
  for (size_t done = 0; done < length;) {
    ssize_t wrote = write(output->descriptor, output->text + done, length - done);
    if (wrote > 0) {
      done += (size_t)wrote;
      moved_us = now_us();
    } else if (wrote < 0 && errno != EINTR && errno != EAGAIN) {
      return fail_to_write(output, done, strerror(errno));
    } else if (now_us() >= moved_us + output->timeout_s * 1e6) {
      output->timeout_s = 0;
      return fail_to_write(output, done, "its reader takes nothing");
    } else {
      (void)poll(&(struct pollfd){.fd = output->descriptor, .events = POLLOUT}, 1,
                 NAP_MS); /* the write tells */
    }
  }
  output->written += length;
  return MFAB_OK;
}

mfab_status_t output_close(output_t *output) {
  mfab_status_t status = output_flush(output);
  if (output->path && output->descriptor >= 0 && close(output->descriptor) != 0 && status >= 0)
    status = mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: %s", output->path, strerror(errno));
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
  memmove(output->text, output->text + bytes, output->length -= bytes);
  output->written += bytes;
}

mfab_status_t output_take_over(output_t *output) {
  struct stat facts;
  if (!output->path)
    return MFAB_OK;
  off_t from = (off_t)output->written;
  int descriptor = open(output->path, O_WRONLY | O_CLOEXEC | O_NONBLOCK | (from == 0 ? O_CREAT : 0), 0666);
  bool opened = descriptor >= 0 && fstat(descriptor, &facts) == 0;
  bool reaches = opened && S_ISREG(facts.st_mode) && facts.st_size >= from;
  if ((opened && S_ISCHR(facts.st_mode) && fcntl(descriptor, F_SETFL, 0) == 0) ||
      (reaches && ftruncate(descriptor, from) == 0 && lseek(descriptor, from, SEEK_SET) == from)) {
    output->descriptor = descriptor;
    return output_flush(output);
  }
  mfab_fail(MFAB_ERR_SYSTEM, "cannot take %s over from the rank that died: %s", output->path,
            opened && !reaches ? "it is not the same file here" : strerror(errno));
  if (descriptor >= 0)
    (void)close(descriptor); /* nothing was written */
  return MFAB_ERR_SYSTEM;
}
