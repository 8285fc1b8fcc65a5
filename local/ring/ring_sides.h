/* Starting a ring, and sides that join and leave it. One source for both backends, run by one team. */
#ifndef MFAB_LOCAL_RING_SIDES_H
#define MFAB_LOCAL_RING_SIDES_H

#include "local/ring/pbm_state.h"

#include <mailfab/detail/merge.h>

MFAB_INLINE void mfab_ring_start_counters(mfab_ring_side_t *side, uint64_t position) {
  side->asked = side->ticket = side->done = side->skipped_to = side->origin = position;
  side->unmet = 0;
}

/* Sets a side as if it had finished every position below `position`. */
MFAB_INLINE void mfab_ring_start_side(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t position) {
  uint32_t size = 1U << ring->log_segment;
  uint64_t lap;
  uint32_t current = mfab_ring_fold(ring, position >> ring->log_segment, &lap);
  for (uint32_t index = team.rank; index < ring->segments; index += team.size)
    mfab_ring_tallies(ring, ring->side)[index] =
        (lap + (index < current)) * mfab_tally_of_first(size) +
        mfab_tally_of_first(index == current ? (uint32_t)position & (size - 1) : 0);
  if (team.rank == 0)
    mfab_ring_start_counters(&ring->control->sides[ring->side], position);
}

MFAB_INLINE bool mfab_ring_side_is_idle(const mfab_pbm_view_t *ring, mfab_team_t team, unsigned side,
                                        uint64_t *ticket) {
  *ticket = mfab_team_leaders(team, mfab_load(&ring->control->sides[side].ticket));
  return mfab_team_leaders(team, mfab_load(&ring->control->sides[side].asked)) == *ticket &&
         mfab_ring_frontier(ring, team, side, *ticket) == *ticket;
}

/* Adds the side to its ring's mask, or takes it out. */
MFAB_INLINE void mfab_ring_enrol(const mfab_pbm_view_t *ring, mfab_team_t team, bool joins) {
  uint64_t member = 1ULL << ring->side;
  mfab_team_sync(team);
  mfab_fence();
  if (team.rank == 0)
    mfab_add_after_release_fence(ring->lossy ? &ring->control->lossy : &ring->control->reliable,
                                 joins ? member : 0 - member);
}

/* The slots of a segment that lie below `position`, over all laps. */
MFAB_INLINE uint64_t mfab_source_passed(const mfab_pbm_view_t *ring, uint32_t segment, uint64_t position) {
  uint64_t lap;
  uint32_t current = mfab_ring_fold(ring, position >> ring->log_segment, &lap);
  uint64_t within = segment == current ? position & ((1U << ring->log_segment) - 1) : 0;
  return ((lap + (segment < current)) << ring->log_segment) + within;
}

MFAB_INLINE void mfab_source_start_side(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t position) {
  for (uint32_t segment = team.rank; segment < ring->segments; segment += team.size)
    mfab_store(mfab_ring_tallies(ring, ring->side) + segment, mfab_source_passed(ring, segment, position));
  if (team.rank == 0)
    mfab_ring_start_counters(&ring->control->sides[ring->side], position);
  mfab_team_sync(team);
}

/* With no subscription, the records from `position` on wait for the first. */
MFAB_INLINE void mfab_source_park(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t position) {
  if (team.rank == 0)
    ring->control->links.parked = position;
  for (uint32_t segment = team.rank; segment < ring->segments; segment += team.size)
    mfab_source_credit(ring, segment, mfab_source_passed(ring, segment, position) >> ring->log_segment);
}

MFAB_INLINE void mfab_source_settle_all(const mfab_pbm_view_t *ring, mfab_team_t team) {
  mfab_team_sync(team);
  for (uint32_t segment = team.rank; segment < ring->segments; segment += team.size)
    mfab_source_settle(ring, segment, UINT64_MAX);
}

/* Stores a word of the credit, and then finds how far the sender has published: [gate]. */
MFAB_INLINE uint64_t mfab_source_tell(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t *word,
                                      uint64_t value) {
  if (team.rank == 0)
    mfab_store_release_system(word, value);
  mfab_fence_total();
  mfab_team_sync(team);
  return mfab_source_frontier(ring, team);
}

/* The sender may be pushing. A reliable side holds the credits back before it learns where it starts. */
MFAB_INLINE void mfab_source_join(const mfab_pbm_view_t *ring, mfab_team_t team) {
  mfab_ring_links_t *links = &ring->control->links;
  uint64_t reliable = mfab_team_leaders(team, mfab_load(&ring->control->reliable));
  bool first = !(reliable | mfab_team_leaders(team, mfab_load(&ring->control->lossy)));
  uint64_t parked = links->parked;
  mfab_source_start_side(ring, team, parked);
  mfab_ring_enrol(ring, team, true);
  uint64_t published = ring->lossy ? mfab_source_tell(ring, team, &links->credit->watched, 1)
                                   : mfab_source_tell(ring, team, &links->credit->open, 0);
  if (!first)
    mfab_source_start_side(ring, team, published);
  if (!ring->lossy)
    mfab_source_settle_all(ring, team);
  else if (!reliable)
    mfab_source_tell(ring, team, &links->credit->open, 1);
}

MFAB_INLINE void mfab_source_leave(const mfab_pbm_view_t *ring, mfab_team_t team) {
  uint64_t *open = &ring->control->links.credit->open;
  mfab_ring_enrol(ring, team, false);
  if (mfab_team_leaders(team, mfab_load(&ring->control->reliable)))
    mfab_source_settle_all(ring, team);
  else if (mfab_team_leaders(team, mfab_load(&ring->control->lossy)))
    mfab_source_tell(ring, team, open, 1);
  else
    mfab_source_park(ring, team, mfab_source_tell(ring, team, open, 0));
}

MFAB_INLINE bool mfab_source_side_is_idle(const mfab_pbm_view_t *ring, mfab_team_t team) {
  const mfab_ring_side_t *side = &ring->control->sides[ring->side];
  uint64_t ticket = mfab_load(&side->ticket);
  bool busy = mfab_load(&side->asked) != ticket;
  for (uint32_t segment = team.rank; segment < ring->segments; segment += team.size)
    busy |=
        mfab_load(mfab_ring_tallies(ring, ring->side) + segment) != mfab_source_passed(ring, segment, ticket);
  return !mfab_team_any(team, busy);
}

MFAB_INLINE uint32_t mfab_ring_count_of(const mfab_pbm_view_t *ring) {
  return ring->layout == MFAB_RING_INBOX ? ring->control->links.ring_count : 1;
}

MFAB_INLINE void mfab_ring_start(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t position) {
  mfab_ring_start_side(ring, team, position);
  if (team.rank == 0)
    ring->control->push_limit = ring->layout == MFAB_RING_SENDER ? 0 : position + ring->capacity;
  for (uint32_t index = 1; index < mfab_ring_count_of(ring); index++) {
    mfab_pbm_view_t source = mfab_inbox_ring(ring, index);
    if (team.rank == 0)
      mfab_ring_start_counters(&source.control->sides[MFAB_PUSH_SIDE], position);
    mfab_source_park(&source, team, position);
  }
}

MFAB_INLINE bool mfab_ring_join(const mfab_pbm_view_t *ring, mfab_team_t team) {
  uint64_t position;
  if (!mfab_ring_side_is_idle(ring, team, MFAB_PUSH_SIDE, &position))
    return false;
  mfab_ring_start_side(ring, team, position);
  mfab_ring_enrol(ring, team, true);
  for (uint32_t index = 1; index < mfab_ring_count_of(ring); index++) {
    mfab_pbm_view_t source = mfab_inbox_ring(ring, index);
    mfab_source_join(&source, team);
    position += source.control->sides[ring->side].origin;
  }
  if (team.rank == 0)
    ring->control->sides[ring->side].merged = position;
  return true;
}

MFAB_INLINE bool mfab_ring_leave(const mfab_pbm_view_t *ring, mfab_team_t team) {
  uint64_t position;
  bool idle = mfab_ring_side_is_idle(ring, team, MFAB_PUSH_SIDE, &position) &&
              (ring->lossy || mfab_ring_side_is_idle(ring, team, ring->side, &position));
  for (uint32_t index = 1; idle && !ring->lossy && index < mfab_ring_count_of(ring); index++) {
    mfab_pbm_view_t source = mfab_inbox_ring(ring, index);
    idle = mfab_source_side_is_idle(&source, team);
  }
  if (!idle)
    return false;
  mfab_ring_enrol(ring, team, false);
  for (uint32_t index = 1; index < mfab_ring_count_of(ring); index++) {
    mfab_pbm_view_t source = mfab_inbox_ring(ring, index);
    mfab_source_leave(&source, team);
  }
  return true;
}

#endif
