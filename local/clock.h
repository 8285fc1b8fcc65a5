/* The monotonic clock, and waits that end. */
#ifndef MFAB_LOCAL_CLOCK_H
#define MFAB_LOCAL_CLOCK_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

uint64_t mfab_clock_ns(void);

typedef struct mfab_deadline {
  uint64_t start_ns;
  uint64_t span_ns;
} mfab_deadline_t;

mfab_deadline_t mfab_deadline_after(double seconds);

/* Call between polls: spins at first, then yields, then sleeps. False once the deadline has passed. */
bool mfab_deadline_pause(const mfab_deadline_t *deadline);

MFAB_END_DECLS
#endif
