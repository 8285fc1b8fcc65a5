/* Bytes from a file or a pipe, under a deadline. Errors give the cause, but not the source's name. */
#ifndef MFAB_VIDEO_INPUT_H
#define MFAB_VIDEO_INPUT_H

#include "source.h"

enum { INPUT_BUFFER_BYTES = 1 << 16 };

typedef struct input {
  int fd; /* -1 for none */
  bool seekable;
  source_options_t options;
  size_t start; /* buffer[start..end) is read and not yet consumed */
  size_t end;
  char buffer[INPUT_BUFFER_BYTES];
} input_t;

void input_init(input_t *input, const source_options_t *options);
/* Takes the descriptor over. */
void input_attach(input_t *input, int fd, bool seekable);
void input_close(input_t *input);

static inline size_t input_buffered(const input_t *input) {
  return input->end - input->start;
}

/* These return MFAB_EMPTY when the stream ends first. */

/* Before any read: copies up to `most` of the first bytes of a file or a pipe, and leaves them in it for
 * whoever reads it next. A pipe gives what it has, once it has any. */
mfab_status_t input_preview(input_t *input, char *bytes, size_t most, size_t *count);
/* Buffers at least `bytes`, up to INPUT_BUFFER_BYTES, and consumes none. */
mfab_status_t input_peek(input_t *input, size_t bytes, const char **data);
/* `*line` lacks its newline, and lasts until the next call. MFAB_FULL when it is longer than `most`. */
mfab_status_t input_line(input_t *input, size_t most, const char **line, size_t *length);
mfab_status_t input_rows(input_t *input, uint8_t *to, size_t pitch, size_t row_bytes, size_t rows);
mfab_status_t input_skip(input_t *input, uint64_t bytes);

#endif
