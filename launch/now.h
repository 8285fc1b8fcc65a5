#ifndef MAILFAB_LAUNCH_NOW_H
#define MAILFAB_LAUNCH_NOW_H

#include <time.h>

/* The monotonic clock, in microseconds. */
static inline double now_us(void) {
  struct timespec now = {0, 0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now); /* cannot fail for this clock */
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static inline double now_s(void) {
  return now_us() / 1e6;
}

/* The time for which this thread has had a core. */
static inline double thread_time_s(void) {
  struct timespec now = {0, 0};
  (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now); /* cannot fail for this clock */
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The wall clock. */
static inline double now_since_1970_s(void) {
  struct timespec now = {0, 0};
  (void)clock_gettime(CLOCK_REALTIME, &now); /* cannot fail for this clock */
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#endif
