/* The kernels of the fabric suite. Every one ends by `timeout_ns`, and adds what it missed to
 * `*device_wrong`. */
#ifndef MAILFAB_BENCH_FABRIC_KERNELS_H
#define MAILFAB_BENCH_FABRIC_KERNELS_H

#include "launch/bench/link_pattern.h"

#include <mailfab/pbm.h>

MFAB_BEGIN_DECLS

enum { FABRIC_MOST_PEERS = 7 };

/* One rank sends records that carry the GPU's time, some way apart, and its peers note how old each is. */
typedef struct fabric_pulses {
  uint32_t count;
  uint32_t generation;
  uint64_t gap_ns;
  uint64_t timeout_ns;
  uint32_t *ages_ns; /* pinned */
  uint64_t *device_wrong;
} fabric_pulses_t;

typedef struct fabric_lanes {
  uint32_t count;
  mfab_lane_view_t to[FABRIC_MOST_PEERS];
} fabric_lanes_t;

mfab_status_t fabric_push_pulses(mfab_pbm_view_t outbox, fabric_pulses_t pulses, mfab_stream_t stream);
mfab_status_t fabric_pop_pulses(mfab_pbm_view_t inbox, fabric_pulses_t pulses, mfab_stream_t stream);
mfab_status_t fabric_push_lane_pulses(fabric_lanes_t lanes, fabric_pulses_t pulses, mfab_stream_t stream);
mfab_status_t fabric_pop_lane_pulses(mfab_lane_view_t lane, fabric_pulses_t pulses, mfab_stream_t stream);

/* In device memory, and zero before each flood. */
typedef struct fabric_progress {
  __attribute__((aligned(256))) uint64_t next_batch;
  __attribute__((aligned(256))) uint64_t finished;
  __attribute__((aligned(256))) uint64_t popped;
  uint64_t squares; /* the sum of the squares of the popped records' first words */
} fabric_progress_t;

/* Some blocks push `source`, again and again, while the others pop and check the peers' records. */
typedef struct fabric_flood {
  mfab_pbm_view_t outbox;
  mfab_pbm_view_t inbox;
  const void *source;
  uint32_t source_records;
  uint32_t batch;
  uint32_t pop_batch;
  uint32_t pushing_blocks;
  uint32_t popping_blocks;
  uint32_t generation;
  uint64_t to_push;
  uint64_t pop_end; /* the inbox's position after the last record */
  uint64_t timeout_ns;
  fabric_progress_t *progress;
  uint64_t *device_wrong;
} fabric_flood_t;

mfab_status_t fabric_flood(const fabric_flood_t *flood, mfab_stream_t stream);

MFAB_END_DECLS
#endif
