#include "local/clock.h"

#include <sched.h>
#include <time.h>

/* Yielding lets ranks that share a core run; a long wait should not burn the core at all. */
enum { SPIN_NS = 5000, YIELD_NS = 5000000, SLEEP_NS = 50000 };

uint64_t mfab_clock_ns(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now); /* cannot fail for this clock */
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

mfab_deadline_t mfab_deadline_after(double seconds) {
  return (mfab_deadline_t){mfab_clock_ns(), (uint64_t)(seconds * 1e9)};
}

bool mfab_deadline_pause(const mfab_deadline_t *deadline) {
  uint64_t waited_ns = mfab_clock_ns() - deadline->start_ns;
  if (waited_ns >= deadline->span_ns)
    return false;
  if (waited_ns > YIELD_NS)
    (void)nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL); /* a signal only shortens the pause */
  else if (waited_ns > SPIN_NS)
    (void)sched_yield();
  return true;
}
