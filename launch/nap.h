#ifndef MAILFAB_LAUNCH_NAP_H
#define MAILFAB_LAUNCH_NAP_H

#include <time.h>

/* Sleeps for less than a second. A signal only shortens the sleep. */
static inline void nap_ns(long nanoseconds) {
  (void)nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
}

#endif
