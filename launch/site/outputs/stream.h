/* What the decisions and the detections share: a stream of lines that one rank writes, and that the next
 * writer takes over. In a service it is a journal, whose file fails no call but the open. A writer that has
 * been evicted writes nothing: a flush gives it the fabric's error, and the close drops its lines. */
#ifndef MAILFAB_OUTPUTS_STREAM_H
#define MAILFAB_OUTPUTS_STREAM_H

#include "launch/site/outputs/journal.h"
#include "launch/site/outputs/snapshot.h"

typedef struct stream {
  mfab_fabric_t *fabric;
  output_t file;
  double flushed_us;
  bool writes;
  bool is_journal;
  journal_t journal;
} stream_t;

/* `path` may be NULL. Close it after an error too. */
mfab_status_t stream_open(stream_t *stream, const snapshot_t *site, const char *path);
mfab_status_t stream_close(stream_t *stream);

mfab_status_t stream_flush(stream_t *stream);
/* Writes the lines that have gathered, if they are many or old. */
mfab_status_t stream_flush_if_due(stream_t *stream, double now_us);
/* Lines that the last writer has written are left out, whether they wait here or are yet to come. */
mfab_status_t stream_take_over(stream_t *stream);
/* Leaves the file to the next writer, as it is. */
void stream_abandon(stream_t *stream);
/* Does nothing but for a journal, on the writer. */
void stream_reopen(stream_t *stream);

#endif
