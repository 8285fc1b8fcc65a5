/* A text file that only ever holds whole lines. */
#ifndef MAILFAB_LAUNCH_OUTPUT_H
#define MAILFAB_LAUNCH_OUTPUT_H

#include <mailfab/status.h>

typedef struct output {
  const char *path; /* null for one that was not asked for, which takes everything and writes nothing */
  int descriptor;   /* negative while it stands by */
  char *text;
  size_t length;
  size_t capacity;
  uint64_t written;
  double timeout_s;
  bool out_of_memory;
} output_t;

typedef enum syntax { SYNTAX_JSON, SYNTAX_HTML, SYNTAX_LABEL /* of a metric */ } syntax_t;

/* A pipe may keep each call waiting for `timeout_s`. */
mfab_status_t output_open(output_t *output, const char *path, double timeout_s);
/* An error shows in the next flush. */
void output_print(output_t *output, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Escaped, so that it stays text. Bytes that are not UTF-8, or that the syntax cannot hold, become U+FFFD. */
void output_print_text(output_t *output, const char *text, syntax_t syntax);
/* As a JSON string, with its quotes. */
void output_print_string(output_t *output, const char *text);
/* Call at the end of a line. */
mfab_status_t output_flush(output_t *output);
mfab_status_t output_close(output_t *output);

/* Standing by, an output is given the same text as the one that writes the file, and keeps the latest of it.
 * `output_pass` drops the oldest bytes, which are in the file by then. A take-over writes the rest again. */
void output_stand_by(output_t *output, const char *path);
void output_pass(output_t *output, size_t bytes);
mfab_status_t output_take_over(output_t *output);

#endif
