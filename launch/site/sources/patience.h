/* How long a live run bears with a source, and how soon it tries a camera again. Times are in seconds. */
#ifndef MFAB_VIDEO_PATIENCE_H
#define MFAB_VIDEO_PATIENCE_H

#include <math.h>
#include <stdbool.h>

#define FROZEN_S 2.0 /* of equal frames */
#define MOST_PAUSE_S 4.0
#define MOST_LAG_S 0.5 /* behind a stream's own rate, before its frames are dropped */

typedef struct patience {
  double wait_s;    /* for a new picture, before the connection is made again */
  double connect_s; /* for a connection's first picture; ffmpeg may study a stream for five seconds */
  double pause_s;   /* before the next try */
  double most_s;
} patience_t;

static inline double stall_s(double frame_interval_s) {
  return fmax(1, 5 * frame_interval_s);
}

static inline patience_t patience_start(double frame_interval_s, double most_s) {
  return (patience_t){fmin(3 * stall_s(frame_interval_s), most_s), fmin(8, most_s / 2), 0.25, most_s};
}

/* A camera that is slow to start, sends in bursts or shows a still scene is troubled less and less often. */
static inline double patience_doubled(const patience_t *patience, double wait_s) {
  return fmin(2 * wait_s, patience->most_s);
}

static inline bool patience_is_earned_back(const patience_t *patience, double connected_s) {
  return connected_s > fmax(60, 4 * patience->wait_s);
}

#endif
