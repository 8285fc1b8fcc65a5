/* One end of a pair of kernel lanes, in its own rank's memory. Not a stable interface; a change here
 * changes MFAB_LANE_LAYOUT. */
#ifndef MAILFAB_DETAIL_LANE_END_H
#define MAILFAB_DETAIL_LANE_END_H

#include <stdint.h>

enum { MFAB_LANE_CELLS = 64, MFAB_LANE_CELL_WORDS = 64 };

typedef struct mfab_lane_run {
  uint64_t first;
  uint64_t count;
} mfab_lane_run_t;

/* The peer stores into the first three, and into the slots that follow the struct. */
typedef struct mfab_lane_end {
  __attribute__((aligned(256))) uint64_t published; /* records that may be read from the slots */
  __attribute__((aligned(256))) uint64_t freed;     /* our records that the peer has read */
  /* A single record also travels as words of 4 bytes, each beside its position, and so needs no fence. */
  __attribute__((aligned(256))) uint64_t cells[MFAB_LANE_CELLS][MFAB_LANE_CELL_WORDS];

  __attribute__((aligned(256))) uint64_t pushed;
  uint64_t popped;
  mfab_lane_run_t to_push; /* where the blocks of a grid learn what to copy */
  mfab_lane_run_t to_pop;
} mfab_lane_end_t;

#endif
