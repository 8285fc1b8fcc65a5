/* A file that the user asked for. A stream only ever holds whole lines or frames, and a document is only ever
 * replaced by a whole new one. Either may be a pipe, a device, or "-" for standard output. */
#ifndef MAILFAB_LAUNCH_OUTPUT_H
#define MAILFAB_LAUNCH_OUTPUT_H

#include <mailfab/status.h>

#include <stdatomic.h>
#include <sys/types.h>

typedef struct output {
  const char *path; /* null for an output that was not asked for, which takes everything and writes nothing */
  int descriptor;   /* negative for a document in an ordinary file, and while standing by */
  bool is_document; /* in an ordinary file */
  bool may_block;   /* other processes share the descriptor, so its flags are left alone */
  bool out_of_memory;
  char *text; /* not yet written */
  size_t length;
  size_t capacity;
  uint64_t written;             /* by the other rank, while standing by */
  double timeout_s;             /* for a reader that takes nothing */
  const atomic_bool *interrupt; /* may be NULL. While it is set, no call waits for the reader */
  _Atomic double moved_s;       /* when the reader last took a byte; any thread may look */
  atomic_bool awaits_reader;    /* any thread may look */
} output_t;

/* Empties the file now. A pipe is given `timeout_s` to get a reader. */
mfab_status_t output_open_stream(output_t *output, const char *path, double timeout_s);
/* Leaves an ordinary file alone until output_publish. */
mfab_status_t output_open_document(output_t *output, const char *path, double timeout_s);
/* Publishes the text that is left, unless there is none. */
mfab_status_t output_close(output_t *output);

/* These gather text in memory. An error shows when the text is published. */
void output_append(output_t *output, const void *bytes, size_t count);
void output_print(output_t *output, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds the text to a stream, or makes it the whole of a document. If interrupted, the rest stays for the next
 * call. */
mfab_status_t output_publish(output_t *output);
/* Writes straight to a stream. An interrupt is an error. */
mfab_status_t output_write(output_t *output, const void *bytes, size_t count);

/* One write(2), which does not wait. It may also return 0 for a reader that takes nothing now. */
ssize_t output_try_write(const output_t *output, const char *bytes, size_t count);

/* Standing by, an output is given the same text as the stream that another rank writes, and keeps the latest.
 * `output_pass` drops the oldest bytes, which are in the file by then. A take-over writes the rest again. */
void output_stand_by(output_t *output, const char *path);
void output_pass(output_t *output, size_t bytes);
mfab_status_t output_take_over(output_t *output);

#endif
