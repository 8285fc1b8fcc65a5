/* A thread that packs batches and runs the detector on them, in order. So the rounds go on meanwhile, and a
 * detector that hangs can be left behind. One other thread may call. */
#ifndef MAILFAB_DETECT_RUNNER_H
#define MAILFAB_DETECT_RUNNER_H

#include "launch/site/detect/pack.h"
#include "launch/site/detect/region.h"

typedef struct runner runner_t;

typedef struct runner_options {
  const char *name;
  const mfab_detector_t *plug_in; /* NULL to load it from the file of that name */
  mfab_device_t *device;
  uint32_t passes;
  uint32_t most_pieces; /* in a batch */
} runner_options_t;

typedef struct batch {
  /* The caller fills these. */
  placement_t *placements;
  uint32_t *starts; /* as in pack_job_t */
  uint32_t pictures;
  bool previews; /* the first picture is wanted as plain RGB too */

  const uint8_t *preview;
  mfab_box_t *boxes;
  uint32_t box_count;
  double seconds; /* in the detector */
} batch_t;

/* Opens the detector. Close it after an error too; that takes NULL. */
mfab_status_t runner_open(const runner_options_t *options, runner_t **runner);
void runner_close(runner_t *runner);

const mfab_model_t *runner_model(const runner_t *runner);
/* Pieces must be ready for work on this stream. */
mfab_stream_t runner_stream(const runner_t *runner);

/* The batch to fill and submit next. At most DETECT_LAG may be out. */
batch_t *runner_next(runner_t *runner);
void runner_submit(runner_t *runner);
/* Takes the oldest batch that is out, whose pieces are then no longer read; MFAB_QUEUED until it is done.
 * After an error, it and all later ones are taken at once, with that error. */
mfab_status_t runner_take(runner_t *runner, batch_t **batch);

#endif
