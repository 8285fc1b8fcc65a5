/* Timed waits on the monotonic clock, in seconds. */
#ifndef MFAB_VIDEO_WAIT_H
#define MFAB_VIDEO_WAIT_H

#include "launch/now.h"

#include <math.h>
#include <pthread.h>

/* May return early, so callers look again. */
static inline void wait_until(pthread_cond_t *changed, pthread_mutex_t *lock, double time_s) {
  struct timespec end = {(time_t)time_s, (long)(fmod(time_s, 1) * 1e9)};
  (void)pthread_cond_clockwait(changed, lock, CLOCK_MONOTONIC, &end);
}

#endif
