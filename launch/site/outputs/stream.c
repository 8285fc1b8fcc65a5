#include "launch/site/outputs/stream.h"

enum { FLUSH_BYTES = 1 << 16, FLUSH_US = 200000 };

mfab_status_t stream_open(output_t *file, const snapshot_t *site, const char *path) {
  mfab_status_t status = MFAB_OK;
  if (site->rank == 0)
    status = output_open_stream(file, path, snapshot_output_timeout_s(site));
  else
    output_stand_by(file, site->survives ? path : NULL);
  file->timeout_s = snapshot_output_timeout_s(site);
  file->interrupt = site->stop_requested; /* the summary does not wait for a slow reader of these */
  return status;
}

mfab_status_t stream_flush_if_due(output_t *file, double *flushed_us, double now_us) {
  if (file->length < FLUSH_BYTES && now_us - *flushed_us < FLUSH_US)
    return MFAB_OK;
  *flushed_us = now_us;
  return output_publish(file);
}
