#include "input.h"

#include "launch/now.h"
#include "spread.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
  DEFAULT_TIMEOUT_S = 30,
  READ_AHEAD_BYTES = 128, /* enough for a header line: pixels should not pass through the buffer */
  ROWS_PER_READ = 256,
};

static size_t smaller(size_t a, size_t b) {
  return a < b ? a : b;
}

void input_init(input_t *input, const source_options_t *options) {
  input->options = options ? *options : (source_options_t){0};
  if (!(input->options.timeout_s > 0))
    input->options.timeout_s = DEFAULT_TIMEOUT_S;
  input_attach(input, -1, false);
}

void input_attach(input_t *input, int fd, bool seekable) {
  input->fd = fd;
  input->seekable = seekable;
  input->start = input->end = 0;
}

static void close_reader(int *fd) {
  if (*fd >= 0)
    (void)close(*fd); /* nothing was written, so nothing can be lost */
  *fd = -1;
}

void input_close(input_t *input) {
  close_reader(&input->fd);
}

static mfab_status_t fail_system(const char *action) {
  return mfab_fail(MFAB_ERR_SYSTEM, "cannot %s: %s", action, strerror(errno));
}

static mfab_status_t await(const input_t *input) {
  for (double began_s = now_s(); source_check_interrupt(&input->options) >= 0;) {
    bool is_late = now_s() - began_s >= input->options.timeout_s;
    int ready =
        poll(&(struct pollfd){.fd = input->fd, .events = POLLIN}, 1, (int)(SOURCE_LOOK_AGAIN_S * 1e3));
    if (ready > 0)
      return MFAB_OK;
    if (ready < 0 && errno != EINTR)
      return fail_system("wait for data");
    if (is_late)
      return source_fail_silent(&input->options);
  }
  return MFAB_ERR_STATE;
}

static mfab_status_t read_some(input_t *input, const struct iovec *parts, size_t count, size_t *bytes) {
  for (;;) {
    mfab_status_t status = input->seekable ? source_check_interrupt(&input->options) : await(input);
    if (status < 0)
      return status;
    ssize_t got = readv(input->fd, parts, (int)count);
    if (got >= 0) {
      *bytes = (size_t)got;
      return got ? MFAB_OK : MFAB_EMPTY;
    }
    if (errno != EINTR && errno != EAGAIN)
      return fail_system("read");
  }
}

static mfab_status_t preview_file(int fd, char *bytes, size_t most, ssize_t *got) {
  off_t position = lseek(fd, 0, SEEK_CUR);
  *got = position < 0 ? -1 : pread(fd, bytes, most, position);
  return *got < 0 ? fail_system("read") : MFAB_OK;
}

static mfab_status_t preview_pipe(input_t *input, char *bytes, size_t most, ssize_t *got) {
  int copy[2];
  if (pipe2(copy, O_CLOEXEC) != 0)
    return fail_system("make a pipe");
  mfab_status_t status = MFAB_OK;
  do {
    status = await(input);
    *got = status < 0 ? 0 : tee(input->fd, copy[1], most, SPLICE_F_NONBLOCK);
  } while (*got < 0 && (errno == EINTR || errno == EAGAIN));
  if (*got > 0)
    *got = read(copy[0], bytes, (size_t)*got);
  if (*got < 0)
    status = fail_system("read");
  close_reader(&copy[0]);
  close_reader(&copy[1]);
  return status;
}

mfab_status_t input_preview(input_t *input, char *bytes, size_t most, size_t *count) {
  ssize_t got = 0;
  mfab_status_t status =
      input->seekable ? preview_file(input->fd, bytes, most, &got) : preview_pipe(input, bytes, most, &got);
  if (status < 0)
    return status;
  *count = (size_t)got;
  return got ? MFAB_OK : MFAB_EMPTY;
}

mfab_status_t input_peek(input_t *input, size_t bytes, const char **data) {
  mfab_status_t status = MFAB_OK;
  while (status == MFAB_OK && input_buffered(input) < bytes) {
    memmove(input->buffer, input->buffer + input->start, input_buffered(input));
    input->end -= input->start;
    input->start = 0;
    size_t wanted = smaller(bytes + READ_AHEAD_BYTES, sizeof input->buffer) - input->end;
    size_t got = 0;
    status = read_some(input, &(struct iovec){input->buffer + input->end, wanted}, 1, &got);
    input->end += got;
  }
  *data = input->buffer + input->start;
  return status;
}

mfab_status_t input_line(input_t *input, size_t most, const char **line, size_t *length) {
  for (size_t searched = 0; searched <= most; searched = input_buffered(input)) {
    mfab_status_t status = input_peek(input, searched + 1, line);
    if (status != MFAB_OK)
      return status;
    const char *newline = memchr(*line, '\n', smaller(input_buffered(input), most + 1));
    if (newline) {
      *length = (size_t)(newline - *line);
      input->start += *length + 1;
      return MFAB_OK;
    }
  }
  return MFAB_FULL;
}

mfab_status_t input_rows(input_t *input, uint8_t *to, size_t pitch, size_t row_bytes, size_t rows) {
  size_t total = row_bytes * rows;
  if (pitch == row_bytes)
    row_bytes = total;
  for (size_t done = 0; done < total;) {
    if (input->seekable && row_bytes == total && !input_buffered(input) &&
        total - done >= (size_t)2 * SPREAD_PART_BYTES)
      return spread_read(input->fd, to + done, total - done);
    struct iovec parts[ROWS_PER_READ];
    parts[0] = (struct iovec){0};
    size_t count = 0;
    for (size_t at = done; at < total && count < ROWS_PER_READ; at += parts[count++].iov_len) {
      parts[count].iov_base = to + at / row_bytes * pitch + at % row_bytes;
      parts[count].iov_len = row_bytes - at % row_bytes;
    }
    size_t got = smaller(input_buffered(input), parts[0].iov_len);
    memcpy(parts[0].iov_base, input->buffer + input->start, got);
    input->start += got;
    mfab_status_t status = got ? MFAB_OK : read_some(input, parts, count, &got);
    if (status != MFAB_OK)
      return status;
    done += got;
  }
  return MFAB_OK;
}

mfab_status_t input_skip(input_t *input, uint64_t bytes) {
  /* A seek passes the end of a file silently, so the last byte is really read. */
  if (input->seekable && bytes > input_buffered(input) + 1) {
    if (lseek(input->fd, (off_t)(bytes - input_buffered(input) - 1), SEEK_CUR) < 0)
      return fail_system("seek");
    input->start = input->end;
    bytes = 1;
  }
  while (bytes) {
    const char *data = NULL;
    size_t step = smaller(bytes, input_buffered(input) ? input_buffered(input) : sizeof input->buffer);
    mfab_status_t status = input_peek(input, step, &data);
    if (status != MFAB_OK)
      return status;
    input->start += step;
    bytes -= step;
  }
  return MFAB_OK;
}
