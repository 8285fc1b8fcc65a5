/* A service's file of JSON lines. It is appended to in whole lines, no call waits for a reader, and lines
 * that cannot be written are dropped and counted. */
#ifndef MAILFAB_OUTPUTS_JOURNAL_H
#define MAILFAB_OUTPUTS_JOURNAL_H

#include "launch/output.h"

/* The lines that may wait for a slow reader. */
enum { JOURNAL_BACKLOG_BYTES = 1 << 20 };

typedef struct journal {
  uint64_t lost_lines;
  bool is_ordinary;  /* a file, which takes any number of lines in one write */
  double retry_at_s; /* for a file that is not open */
  const char *cause; /* of the last loss; NULL once lines are written again */
  char *written;     /* the end of the file as it was taken over, while lines may repeat it; or NULL */
  size_t written_bytes;
  size_t repeated_bytes; /* of those, up to the last line that was repeated */
} journal_t;

/* `file` has its path, and no descriptor. Half a line at the file's end is removed. A pipe may get its reader
 * later, and a disk its room. */
mfab_status_t journal_open(journal_t *journal, output_t *file);
/* Writes what the file takes now. */
void journal_publish(journal_t *journal, output_t *file);
/* Publishes, and goes on in the file that now has the name. */
void journal_reopen(journal_t *journal, output_t *file);
/* Drops the waiting lines up to the one that the file ends with, as far as their text before `,"time"` tells.
 */
void journal_skip_written(output_t *file);
/* The next lines may repeat, to the letter and in order, some that the file has near its end. They are
 * dropped, up to the first that is new. */
void journal_expect_repeats(journal_t *journal, const output_t *file);
void journal_forget_repeats(journal_t *journal);
/* Publishes, and counts the rest as lost. */
void journal_finish(journal_t *journal, output_t *file);

#endif
