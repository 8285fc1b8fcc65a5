/* The monotonic clock, and waits that end. */
#ifndef MFAB_LOCAL_CLOCK_H
#define MFAB_LOCAL_CLOCK_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

uint64_t mfab_clock_ns(void);

typedef struct mfab_deadline {
  uint64_t start_ns;
  uint64_t span_ns;
  bool overdue;
} mfab_deadline_t;

mfab_deadline_t mfab_deadline_after(double seconds);

/* Between the polls of a wait that has lasted this long: spins at first, then yields, then sleeps for a
 * small share of that time. */
void mfab_pause(uint64_t waited_ns);
/* Asks this thread's interrupt, if that is due in a wait that has lasted this long. */
bool mfab_interrupted(uint64_t waited_ns);

/* Call between polls. False once a poll has come after the deadline, or the wait is interrupted. */
bool mfab_deadline_pause(mfab_deadline_t *deadline);
/* The error for that. `what` completes "timed out after 5 s waiting". */
mfab_status_t mfab_fail_wait(const mfab_deadline_t *deadline, const char *what);

static inline bool mfab_gave_up(mfab_status_t status) {
  return status == MFAB_ERR_TIMEOUT || status == MFAB_ERR_INTERRUPTED;
}

MFAB_END_DECLS
#endif
