/* Taking a split ring from a peer that is lost, and giving it to that peer's next life, while this rank's
 * pushes and pops go on. One source for both backends, run by one team. */
#ifndef MFAB_LOCAL_RING_RELINK_H
#define MFAB_LOCAL_RING_RELINK_H

#include "local/ring/ring_sides.h"

MFAB_INLINE void mfab_store_pointer(void *at, const void *pointer) {
  mfab_store((uint64_t *)at, (uint64_t)(uintptr_t)pointer);
}

/* A push that is in flight may still use the target that was there before. */
MFAB_INLINE void mfab_sender_aim(const mfab_ring_change_t *change, mfab_team_t team) {
  mfab_ring_links_t *links = &change->ring.control->links;
  mfab_ring_target_t *target = (mfab_ring_target_t *)(change->ring.control + 1) + change->index;
  if (team.rank > 0)
    return;
  mfab_store_release_system(&change->target.credit->open, change->position);
  mfab_fence();
  mfab_store_pointer((void *)&target->credit, change->target.credit);
  mfab_store_pointer((void *)&target->in_use, change->target.in_use);
  mfab_store_pointer((void *)&target->records, change->target.records);
  if (change->index < MFAB_NEAR_TARGETS)
    mfab_store_pointer((void *)&links->fan.near[change->index], change->target.records);
  mfab_fence_total(); /* [gate] */
}

/* For a sender that has had no push. Its targets may hold a whole ring of unread records from before
 * `position`, so it gets no room but by their credits. */
MFAB_INLINE void mfab_sender_restart(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t position) {
  mfab_ring_start_side(ring, team, position);
  if (team.rank == 0)
    ring->control->push_limit = mfab_max(position, ring->capacity);
}

MFAB_INLINE void mfab_source_set_layout(const mfab_pbm_view_t *source, mfab_team_t team, uint32_t layout) {
  mfab_team_sync(team);
  mfab_fence();
  if (team.rank == 0)
    *(volatile uint32_t *)&source->control->links.view.layout = layout;
  mfab_fence_total();
  mfab_team_sync(team);
}

/* Ends the source where it is published now. A pop that was scanning meanwhile may have gone further, so
 * sealing it again later moves the end up to that. */
MFAB_INLINE void mfab_source_seal(const mfab_ring_change_t *change, mfab_team_t team) {
  mfab_ring_control_t *control = change->ring.control;
  if (team.rank == 0)
    mfab_store_pointer((void *)&control->links.credit, change->target.credit);
  mfab_source_set_layout(&change->ring, team, MFAB_RING_SEALED);
  mfab_source_frontier(&change->ring, team);
  for (uint32_t side = 1 + team.rank; side < MFAB_RING_SIDES; side += team.size)
    mfab_max_release(&control->sides[MFAB_PUSH_SIDE].done, mfab_load(&control->sides[side].ticket));
}

/* Counts what the subscription has yet to claim as missed. False while one of its claims is in flight. */
MFAB_INLINE bool mfab_source_drain_side(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t end) {
  mfab_ring_cursor_t cursor = {0, 0, false, false, false};
  mfab_ring_span_t span = mfab_ring_claim(ring, team, &cursor, ring->capacity);
  mfab_ring_count_unmet(ring, team, span.count);
  if (span.count > 0 && !ring->lossy)
    mfab_source_finish(ring, team, span);
  mfab_fence();
  mfab_team_sync(team);
  bool busy = mfab_load(&ring->control->sides[ring->side].ticket) != end;
  for (uint32_t segment = team.rank; !ring->lossy && segment < ring->segments; segment += team.size)
    busy |=
        mfab_load(mfab_ring_tallies(ring, ring->side) + segment) != mfab_source_passed(ring, segment, end);
  return !mfab_team_any(team, busy);
}

/* Pollers may be asking meanwhile. They get nothing, since the frontier moves last. */
MFAB_INLINE void mfab_source_skip_side(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t end,
                                       uint64_t position) {
  mfab_ring_side_t *side = &ring->control->sides[ring->side];
  for (uint32_t segment = team.rank; segment < ring->segments; segment += team.size)
    mfab_store(mfab_ring_tallies(ring, ring->side) + segment, mfab_source_passed(ring, segment, position));
  if (team.rank > 0)
    return;
  mfab_add(&side->asked, position - end);
  mfab_add(&side->ticket, position - end);
  side->origin += position - end;
}

MFAB_INLINE mfab_pbm_view_t mfab_source_side(const mfab_pbm_view_t *source, unsigned side, uint64_t lossy) {
  mfab_pbm_view_t ring = *source;
  ring.side = (uint16_t)side;
  ring.lossy = lossy >> side & 1;
  return ring;
}

/* Moves a sealed source on from its end to `position`. */
MFAB_INLINE bool mfab_source_skip(const mfab_pbm_view_t *source, mfab_team_t team, uint64_t end,
                                  uint64_t position) {
  mfab_ring_control_t *control = source->control;
  uint64_t lossy = mfab_team_leaders(team, mfab_load(&control->lossy));
  uint64_t all = lossy | mfab_team_leaders(team, mfab_load(&control->reliable));
  for (uint64_t sides = all; sides; sides &= sides - 1) {
    mfab_pbm_view_t ring = mfab_source_side(source, mfab_lowest_bit(sides), lossy);
    if (!mfab_source_drain_side(&ring, team, end))
      return false;
  }
  for (uint64_t sides = all; sides; sides &= sides - 1) {
    mfab_pbm_view_t ring = mfab_source_side(source, mfab_lowest_bit(sides), lossy);
    mfab_source_skip_side(&ring, team, end, position);
  }
  mfab_source_park(source, team, position);
  mfab_team_sync(team);
  mfab_fence();
  if (team.rank == 0) {
    control->sides[MFAB_PUSH_SIDE].origin += position - end;
    mfab_max_release(&control->sides[MFAB_PUSH_SIDE].done, position); /* [frontier] */
  }
  return true;
}

/* A pop may credit a later lap between this load and this store, so the load is made again. */
MFAB_INLINE void mfab_source_repeat_credit(const mfab_pbm_view_t *source, mfab_ring_credit_t *credit,
                                           uint32_t segment) {
  const uint64_t *credited = mfab_ring_tallies(source, MFAB_ROW_CREDITED) + segment;
  for (uint64_t stored = UINT64_MAX; stored != mfab_load(credited);) {
    stored = mfab_load(credited);
    mfab_store_release_system(mfab_credit_laps(credit) + segment, stored); /* [credit] */
    mfab_fence_total();
  }
}

/* Removes what the last sender stored past the end. */
MFAB_INLINE void mfab_source_wipe(const mfab_pbm_view_t *source, mfab_team_t team, uint64_t end) {
  uint64_t *stamps = mfab_source_stamps(source, source->records);
  for (uint32_t word = team.rank; word < source->slots + source->segments; word += team.size)
    if (mfab_load_system(stamps + word) > end) /* the row of published segments follows the stamps */
      mfab_store_system(stamps + word, 0);
}

/* Opens a sealed source to a sender that goes on from `position`. False while a claim is in the way. */
MFAB_INLINE bool mfab_source_resume(const mfab_ring_change_t *change, mfab_team_t team) {
  const mfab_pbm_view_t *source = &change->ring;
  mfab_ring_control_t *control = source->control;
  mfab_ring_credit_t *credit = change->target.credit;
  uint64_t end = mfab_source_frontier(source, team);
  if (change->position > end && !mfab_source_skip(source, team, end, change->position))
    return false;
  if (team.rank == 0) {
    bool watched = mfab_load(&control->lossy) != 0;
    mfab_store_pointer((void *)&control->links.credit, credit);
    mfab_store_release_system(&credit->watched, watched);
    mfab_store_release_system(&credit->open, watched && !mfab_load(&control->reliable));
    mfab_store_byte_system(change->target.in_use, 1);
  }
  mfab_source_set_layout(source, team, MFAB_RING_SOURCE);
  for (uint32_t segment = team.rank; segment < source->segments; segment += team.size)
    mfab_source_repeat_credit(source, credit, segment);
  return true;
}

MFAB_INLINE bool mfab_ring_apply(const mfab_ring_change_t *change, mfab_team_t team) {
  switch (change->order) {
  case MFAB_RING_JOIN:
    return mfab_ring_join(&change->ring, team);
  case MFAB_RING_LEAVE:
    return mfab_ring_leave(&change->ring, team);
  case MFAB_RING_RESUME:
    return mfab_source_resume(change, team);
  case MFAB_RING_START:
    mfab_ring_start(&change->ring, team, change->position);
    break;
  case MFAB_RING_RESTART:
    mfab_sender_restart(&change->ring, team, change->position);
    break;
  case MFAB_RING_AIM:
    mfab_sender_aim(change, team);
    break;
  case MFAB_RING_SEAL:
    mfab_source_seal(change, team);
    break;
  case MFAB_RING_WIPE:
    mfab_source_wipe(&change->ring, team, change->position);
    break;
  }
  return true;
}

#endif
