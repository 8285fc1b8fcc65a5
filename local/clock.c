#include "local/clock.h"

#include <sched.h>
#include <time.h>

/* Yielding lets ranks that share a core run; a long wait should not burn the core at all. */
enum {
  SPIN_NS = 5000,
  YIELD_NS = 5000000,
  SLEEP_SHARE = 32,
  LONGEST_SLEEP_NS = 8000000,
  ASK_EVERY_NS = 10000000
};

static _Thread_local struct {
  bool (*interrupted)(void *context);
  void *context;
  uint64_t asked_ns;
} interrupt;

uint64_t mfab_clock_ns(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now); /* cannot fail for this clock */
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

mfab_deadline_t mfab_deadline_after(double seconds) {
  return (mfab_deadline_t){.start_ns = mfab_clock_ns(), .span_ns = (uint64_t)(seconds * 1e9)};
}

void mfab_set_interrupt(bool (*interrupted)(void *context), void *context) {
  interrupt.interrupted = interrupted;
  interrupt.context = context;
}

bool mfab_interrupted(uint64_t waited_ns) {
  if (waited_ns < ASK_EVERY_NS || !interrupt.interrupted ||
      mfab_clock_ns() - interrupt.asked_ns < ASK_EVERY_NS)
    return false;
  interrupt.asked_ns = mfab_clock_ns();
  return interrupt.interrupted(interrupt.context);
}

void mfab_pause(uint64_t waited_ns) {
  uint64_t sleep_ns = waited_ns / SLEEP_SHARE < LONGEST_SLEEP_NS ? waited_ns / SLEEP_SHARE : LONGEST_SLEEP_NS;
  if (waited_ns > YIELD_NS)
    (void)nanosleep(&(struct timespec){.tv_nsec = (long)sleep_ns},
                    NULL); /* a signal only shortens the pause */
  else if (waited_ns > SPIN_NS)
    (void)sched_yield();
}

/* This process may have been stopped since its last poll, which then says nothing about the deadline. */
bool mfab_deadline_pause(mfab_deadline_t *deadline) {
  uint64_t waited_ns = mfab_clock_ns() - deadline->start_ns;
  if (deadline->overdue || mfab_interrupted(waited_ns))
    return false;
  deadline->overdue = waited_ns >= deadline->span_ns;
  if (!deadline->overdue)
    mfab_pause(waited_ns);
  return true;
}

mfab_status_t mfab_fail_wait(const mfab_deadline_t *deadline, const char *what) {
  if (mfab_clock_ns() - deadline->start_ns < deadline->span_ns)
    return mfab_fail(MFAB_ERR_INTERRUPTED, "interrupted while waiting %s", what);
  return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting %s", (double)deadline->span_ns / 1e9,
                   what);
}
