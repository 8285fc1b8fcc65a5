#include "launch/site/outputs/stream.h"

#include <mailfab/members.h>

#include <unistd.h>

enum { FLUSH_BYTES = 1 << 16, FLUSH_US = 200000, FULL_FLUSH_US = 1000 };

mfab_status_t stream_open(stream_t *stream, const snapshot_t *site, const char *path) {
  output_t *file = &stream->file;
  mfab_status_t status = MFAB_OK;
  *stream = (stream_t){
      .fabric = site->fabric, .writes = site->rank == site->writer, .is_journal = site->service && path};
  output_stand_by(file, stream->writes || site->survives ? path : NULL);
  if (stream->writes && stream->is_journal)
    status = journal_open(&stream->journal, file);
  else if (stream->writes)
    status = output_open_stream(file, path, snapshot_output_timeout_s(site));
  file->timeout_s = snapshot_output_timeout_s(site);
  file->interrupt = site->stop_requested; /* the summary does not wait for a slow reader of these */
  return status;
}

static bool writes_journal(const stream_t *stream) {
  return stream->writes && stream->is_journal && stream->file.path;
}

/* A writer that was stopped may wake with lines that the next one has written since. */
static mfab_status_t require_turn(const stream_t *stream) {
  return stream->writes && stream->file.path ? mfab_fabric_confirm_membership(stream->fabric) : MFAB_OK;
}

/* A run that has failed in any other way keeps its last lines. */
mfab_status_t stream_close(stream_t *stream) {
  if (stream->file.length > 0 && require_turn(stream) == MFAB_ERR_EVICTED)
    stream_abandon(stream);
  if (writes_journal(stream))
    journal_finish(&stream->journal, &stream->file);
  return output_close(&stream->file);
}

mfab_status_t stream_flush(stream_t *stream) {
  mfab_status_t status = stream->file.length > 0 ? require_turn(stream) : MFAB_OK;
  if (status < 0)
    return status;
  if (!writes_journal(stream))
    return output_publish(&stream->file);
  journal_publish(&stream->journal, &stream->file);
  return MFAB_OK;
}

/* A journal whose reader is stuck stays full, and is not tried on every turn. */
mfab_status_t stream_flush_if_due(stream_t *stream, double now_us) {
  double gap_us = stream->file.length < FLUSH_BYTES ? FLUSH_US : stream->is_journal ? FULL_FLUSH_US : 0;
  if (now_us - stream->flushed_us < gap_us)
    return MFAB_OK;
  stream->flushed_us = now_us;
  return stream_flush(stream);
}

/* A journal may have been rotated, or have lost lines, so its length tells nothing. */
mfab_status_t stream_take_over(stream_t *stream) {
  stream->writes = true;
  mfab_status_t status = require_turn(stream);
  if (status < 0)
    return status;
  if (!writes_journal(stream))
    return output_take_over(&stream->file);
  (void)journal_open(&stream->journal, &stream->file); /* it is tried again, and the losses tell why */
  if (stream->file.length > 0)
    journal_skip_written(&stream->file);
  else
    journal_expect_repeats(&stream->journal, &stream->file);
  return stream_flush(stream);
}

void stream_abandon(stream_t *stream) {
  if (stream->file.path && stream->file.descriptor >= 0)
    (void)close(stream->file.descriptor); /* the next writer mends what a late error has left */
  stream->file.descriptor = -1;
  journal_forget_repeats(&stream->journal);
  stream->writes = false;
}

void stream_reopen(stream_t *stream) {
  if (writes_journal(stream) && require_turn(stream) >= 0) /* the fabric's next call has the error */
    journal_reopen(&stream->journal, &stream->file);
}
