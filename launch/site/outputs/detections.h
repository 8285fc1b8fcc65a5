/* --detections: a JSON line for each object in each frame. A program gets the same objects by a call. */
#ifndef MAILFAB_OUTPUTS_DETECTIONS_H
#define MAILFAB_OUTPUTS_DETECTIONS_H

#include "launch/output.h"
#include "launch/site/outputs/labels.h"
#include "launch/site/outputs/parcel.h"
#include "launch/site/outputs/snapshot.h"

#include <mailfab/site.h>

#include <math.h>

typedef void (*on_detections_t)(void *context, const mfab_detection_t *detections, uint32_t count);

typedef struct detections {
  const snapshot_t *site;
  labels_t *labels;
  char **names; /* of the sources, as valid UTF-8 */
  output_t file;
  uint64_t bytes; /* of all lines so far */
  double flushed_us;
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

/* Touches no file. Close them after an error too. */
mfab_status_t detections_prepare(detections_t *detections, const snapshot_t *site, labels_t *labels,
                                 on_detections_t on_detections, void *context);
/* `path` may be NULL. */
mfab_status_t detections_open_file(detections_t *detections, const char *path);
void detections_close(detections_t *detections);

/* On the writer. The lines wait in memory for a flush. */
void detections_add_lines(detections_t *detections, const parcel_t *round);
mfab_status_t detections_tell_program(const detections_t *detections, const parcel_t *round);
/* Writes the lines that have gathered, if they are many or old. */
mfab_status_t detections_flush_if_due(detections_t *detections, double now_us);
/* Goes on from the first `bytes` of the dead writer's file. */
mfab_status_t detections_take_over(detections_t *detections, uint64_t bytes);

#endif
