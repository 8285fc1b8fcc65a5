/* One object that is followed: its place, size and belief. Times are in seconds of the source. */
#ifndef MAILFAB_DETECT_TRACK_H
#define MAILFAB_DETECT_TRACK_H

#include "launch/site/detect/evidence.h"
#include "launch/site/detect/sighting.h"

#define SURE 0.5F /* a confidence */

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
  float confidence; /* in this frame */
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

/* Whether a sure sighting of that class covers more than `share` of `area`. */
bool outcome_hides(const outcome_t *outcome, area_t area, uint32_t class_id, float share);

static inline float track_size(const track_t *track) {
  return greater(track->width, track->height);
}

static inline area_t track_area(const track_t *track) {
  return area_around(track->motion.x, track->motion.y, track->width, track->height);
}

track_t track_begin(const sighting_t *sighting, const outcome_t *outcome);
/* For each later frame, a track advances by the `seconds` since the last, and then has a hit or a miss. */
void track_advance(track_t *track, const evidence_t *evidence, float seconds);
void track_hit(track_t *track, const sighting_t *seen, const outcome_t *outcome);
void track_miss(track_t *track, const outcome_t *outcome, float seconds);
bool track_is_gone(const track_t *track, const outcome_t *outcome, float least_confidence);

/* The one to report. */
float track_confidence(const track_t *track);
/* Where the object should be `ahead_s` after the last frame, and by how many pixels that may be off. */
area_t track_predict(const track_t *track, float ahead_s, float *doubt);
/* Whether it has stood long enough to need only an occasional look. */
bool track_is_still(const track_t *track);

#endif
