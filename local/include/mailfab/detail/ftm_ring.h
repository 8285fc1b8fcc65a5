/* The layout of a focus mailbox in GPU memory: a ring of these records, each claimed from its pop until its
 * release. Not a stable interface; a change here changes MFAB_RING_LAYOUT. */
#ifndef MAILFAB_DETAIL_FTM_RING_H
#define MAILFAB_DETAIL_FTM_RING_H

#include <mailfab/detail/histogram.h>
#include <mailfab/ftm.h>

typedef struct mfab_ftm_record {
  mfab_item_t item;
  uint64_t lease; /* its position + 1 while it is leased, else 0 */
  uint64_t pushed_ns;
  uint64_t pushed_tick;
  uint64_t *notice; /* pinned memory in which a host owner learns the end, or null */
} mfab_ftm_record_t;

/* A notice is 0 until it becomes (outcome + 1) << 32 | the bits of the insight. */
enum { MFAB_NOTICE_SHIFT = 32 };

typedef struct mfab_ftm_counters {
  uint64_t tick;
  uint64_t accepted;
  uint64_t refused;
  uint64_t popped;
  uint64_t released;
  uint64_t expired;
  mfab_histogram_t latency_ns;
} mfab_ftm_counters_t;

struct mfab_ftm_control {
  mfab_ftm_counters_t counters;
  uint64_t held_by[MFAB_MAX_PRODUCERS]; /* kept only under a cap */
};

#endif
