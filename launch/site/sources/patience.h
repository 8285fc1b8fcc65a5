/* How long a live run bears with a source, and how soon it tries a camera again. Times are in seconds. */
#ifndef MFAB_VIDEO_PATIENCE_H
#define MFAB_VIDEO_PATIENCE_H

#include <math.h>
#include <stdbool.h>

#define FROZEN_S 2.0 /* of equal frames */
#define LEAST_STALL_S 1.0
#define STALLS_TO_RECONNECT 3
#define MOST_PAUSE_S 4.0
#define MOST_LAG_S 0.5 /* behind a stream's own rate, before its frames are dropped */

typedef struct patience {
  double wait_s;    /* for a packet or a new picture, before the connection is made again */
  double connect_s; /* for a connection's first packet */
  double pause_s;   /* before the next try */
  double most_s;
} patience_t;

static inline patience_t patience_start(double most_s) {
  return (patience_t){fmin(STALLS_TO_RECONNECT * LEAST_STALL_S, most_s), fmin(8, most_s / 2), 0.25, most_s};
}

/* For a packet, from a camera that counts as stalled after `stall_s`. */
static inline double patience_wait_s(const patience_t *patience, double stall_s) {
  return fmin(fmax(patience->wait_s, STALLS_TO_RECONNECT * stall_s), patience->most_s);
}

/* A camera that is slow to start, sends in bursts or shows a still scene is troubled less and less often. */
static inline double patience_doubled(const patience_t *patience, double wait_s) {
  return fmin(2 * wait_s, patience->most_s);
}

static inline bool patience_is_earned_back(const patience_t *patience, double connected_s) {
  return connected_s > fmax(60, 4 * patience->wait_s);
}

#endif
