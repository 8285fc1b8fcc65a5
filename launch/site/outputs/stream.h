/* What the decisions and the detections share: a stream of lines that rank 0 writes, and that the next rank
 * takes over. */
#ifndef MAILFAB_OUTPUTS_STREAM_H
#define MAILFAB_OUTPUTS_STREAM_H

#include "launch/output.h"
#include "launch/site/outputs/snapshot.h"

/* `path` may be NULL. Close `file` after an error too. */
mfab_status_t stream_open(output_t *file, const snapshot_t *site, const char *path);
/* Writes the lines that have gathered, if they are many or old. */
mfab_status_t stream_flush_if_due(output_t *file, double *flushed_us, double now_us);

#endif
