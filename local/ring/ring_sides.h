/* Starting a ring, and sides that join and leave it. One source for both backends, run by one team. */
#ifndef MFAB_LOCAL_RING_SIDES_H
#define MFAB_LOCAL_RING_SIDES_H

#include "local/ring/pbm_state.h"

#include <mailfab/detail/ring.h>

/* Sets a side as if it had finished every position below `position`. */
MFAB_INLINE void mfab_ring_start_side(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t position) {
  uint32_t size = 1U << ring->log_segment;
  uint64_t lap;
  uint32_t current = mfab_ring_fold(ring, position >> ring->log_segment, &lap);
  for (uint32_t index = team.rank; index < ring->segments; index += team.size)
    mfab_ring_tallies(ring, ring->side)[index] =
        (lap + (index < current)) * mfab_tally_of_first(size) +
        mfab_tally_of_first(index == current ? (uint32_t)position & (size - 1) : 0);
  if (team.rank == 0) {
    mfab_ring_side_t *side = &ring->control->sides[ring->side];
    side->asked = side->ticket = side->done = side->skipped_to = side->origin = position;
    side->unmet = 0;
  }
}

MFAB_INLINE bool mfab_ring_side_is_idle(const mfab_pbm_view_t *ring, mfab_team_t team, unsigned side,
                                        uint64_t *ticket) {
  *ticket = mfab_team_leaders(team, mfab_load(&ring->control->sides[side].ticket));
  return mfab_team_leaders(team, mfab_load(&ring->control->sides[side].asked)) == *ticket &&
         mfab_ring_frontier(ring, team, side, *ticket) == *ticket;
}

MFAB_INLINE bool mfab_ring_apply(const mfab_ring_change_t *change, mfab_team_t team) {
  const mfab_pbm_view_t *ring = &change->ring;
  uint64_t *members = ring->lossy ? &ring->control->lossy : &ring->control->reliable;
  uint64_t member = 1ULL << ring->side;
  uint64_t position = change->position;
  if (change->order == MFAB_RING_START) {
    mfab_ring_start_side(ring, team, position);
    if (team.rank == 0)
      ring->control->push_limit = position + ring->capacity;
    return true;
  }
  if (!mfab_ring_side_is_idle(ring, team, MFAB_PUSH_SIDE, &position))
    return false;
  if (change->order == MFAB_RING_JOIN)
    mfab_ring_start_side(ring, team, position);
  else if (!ring->lossy && !mfab_ring_side_is_idle(ring, team, ring->side, &position))
    return false;
  mfab_team_sync(team);
  mfab_fence();
  if (team.rank == 0)
    mfab_add_after_release_fence(members, change->order == MFAB_RING_JOIN ? member : 0 - member);
  return true;
}

#endif
