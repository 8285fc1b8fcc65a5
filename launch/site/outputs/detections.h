/* --detections: a JSON line for each object in each frame. A program gets the same objects by a call. */
#ifndef MAILFAB_OUTPUTS_DETECTIONS_H
#define MAILFAB_OUTPUTS_DETECTIONS_H

#include "launch/site/outputs/labels.h"
#include "launch/site/outputs/parcel.h"
#include "launch/site/outputs/source_names.h"
#include "launch/site/outputs/stream.h"

#include <mailfab/site.h>

#include <math.h>

typedef void (*on_detections_t)(void *context, const mfab_detection_t *detections, uint32_t count);

typedef struct detections {
  const source_names_t *names;
  labels_t *labels;
  stream_t stream;
  uint64_t bytes;                /* of all lines so far */
  on_detections_t on_detections; /* may be NULL */
  void *context;
} detections_t;

/* A line has a box in tenths of a pixel, and a confidence in thousandths. The AP is that of these figures. */
static inline int32_t in_tenths(float pixels) {
  return (int32_t)lrint(fmin(fmax((double)pixels * 10, -1e9), 1e9));
}

static inline uint32_t in_thousandths(float confidence) {
  return (uint32_t)lrint(fmin(fmax(confidence, 0), 1) * 1000);
}

/* On the writer. The lines wait in memory for a flush. */
void detections_add_lines(detections_t *detections, const parcel_t *round);
mfab_status_t detections_tell_program(const detections_t *detections, const parcel_t *round);
/* Goes on from the first `bytes` of the dead writer's file. */
mfab_status_t detections_take_over(detections_t *detections, uint64_t bytes);

#endif
