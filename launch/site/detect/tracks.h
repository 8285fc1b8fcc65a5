/* Follows the objects of one camera from frame to frame. An object that the detector was not shown is
 * reported from memory. Times are in seconds of the source. */
#ifndef MAILFAB_DETECT_TRACKS_H
#define MAILFAB_DETECT_TRACKS_H

#include "launch/site/detect/evidence.h"
#include "launch/site/detect/sighting.h"
#include "launch/site/outputs/findings.h"

enum { MOST_TRACKS = 2048 }; /* of one camera */

/* A Kalman filter of a point that keeps its velocity. Both axes share their variances. */
typedef struct motion {
  float x;
  float y;
  float speed_x;
  float speed_y;
  float place_variance;
  float covariance;
  float speed_variance;
} motion_t;

typedef struct track {
  uint64_t id; /* 0 until it is reported */
  motion_t motion;
  float width;
  float height;
  uint32_t class_id;
  float class_lead; /* of that class over the others, in confidence */
  float belief;     /* the recent confidences, averaged */
  float confidence; /* to report */
  uint32_t hits;
  uint32_t misses; /* looks since the last hit */
  double seen_s;
  double looked_s;

  float first_x;
  float first_y;
  bool has_moved; /* clearly away from there */

  /* Where it has stood since `still_s`, and how often the picture has moved there meanwhile. */
  float anchor_x;
  float anchor_y;
  double still_s;
  float unrest;
} track_t;

typedef struct tracks {
  track_t *each; /* oldest first */
  uint32_t count;
  uint32_t capacity;
  float least_confidence; /* to report */
  uint64_t last_id;
  double time_s; /* of the last frame */
} tracks_t;

/* All that is known of one frame, once the detector has answered. */
typedef struct outcome {
  double time_s;
  area_t frame;
  const evidence_t *evidence;
  const piece_t *const *looks; /* the pieces that the detector saw */
  uint32_t look_count;
  const sighting_t *sightings; /* merged, and best first */
  uint32_t sighting_count;
} outcome_t;

void tracks_free(tracks_t *tracks);
mfab_status_t tracks_update(tracks_t *tracks, const outcome_t *outcome);
/* Writes the objects of the last frame, by id, and returns their number: at most `tracks->count`. */
uint32_t tracks_report(tracks_t *tracks, area_t frame, object_t *objects);

/* Where the object should be `ahead_s` after the last frame, and by how many pixels that may be off. */
area_t track_predict(const track_t *track, float ahead_s, float *doubt);
/* Whether it has stood long enough to need only an occasional look. */
bool track_is_still(const track_t *track);

#endif
