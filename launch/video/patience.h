/* How long a live run bears with a source, and how soon it tries a camera again. Times are in seconds. */
#ifndef MFAB_VIDEO_PATIENCE_H
#define MFAB_VIDEO_PATIENCE_H

#include <math.h>
#include <stdbool.h>

#define FROZEN_S 2.0   /* of equal frames */
#define MOST_LAG_S 0.5 /* behind a stream's own rate, before its frames are dropped */

typedef struct patience {
  double wait_s;  /* for a new picture, before the connection is made again */
  double pause_s; /* before the next try */
  double most_s;
} patience_t;

static inline double stall_s(double frame_interval_s) {
  return fmax(1, 5 * frame_interval_s);
}

static inline patience_t patience_start(double frame_interval_s, double most_s) {
  return (patience_t){fmin(3 * stall_s(frame_interval_s), most_s), 0.25, most_s};
}

/* ffmpeg may study a stream for five seconds. Peers wait for this at the start, so it ends before they do. */
static inline double patience_to_connect_s(const patience_t *patience) {
  return fmin(fmax(8, patience->wait_s), patience->most_s / 2);
}

/* A camera that sends in bursts, or shows a still scene, is troubled less and less often. */
static inline void patience_grow(patience_t *patience, bool waited_out) {
  patience->pause_s = fmin(2 * patience->pause_s, 4);
  if (waited_out)
    patience->wait_s = fmin(2 * patience->wait_s, patience->most_s);
}

static inline bool patience_is_earned_back(const patience_t *patience, double connected_s) {
  return connected_s > fmax(60, 4 * patience->wait_s);
}

#endif
