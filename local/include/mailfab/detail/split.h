/* The steps of a ring that is cut in two by a link. Not a stable interface. tests/local/split.pml is its
 * model.
 *
 * The sender has the pushes' counters, and a credit from each of its targets. Each target has a source: the
 * slots, and the subscriptions' counters. So every atomic is local, and only plain stores cross the link.
 *
 * Stores from two threads may pass each other, so no word that crosses has two writers in one lap:
 *   stamps     by slot: where the piece ends that starts here. Its push stores it;
 *   published  by segment: its end, from the push that completes it. It only spares a scan the stamps;
 *   claimed    by segment: its end, before any push stores into it. Only for lossy readers;
 *   credit     by segment: its laps, from the release that completes it for the last subscription.
 * A sender that dies within a push leaves a gap in the stamps, which ends its own source and no other.
 *
 * Orderings, beside those of ring.h:
 *   [stamp]   a push's records and its stamps, and the scan that loads them;
 *   [credit]  a pop's loads and the credit, and the scan that loads that;
 *   [gate]    a receiver closes its gate and then scans; a sender scans its own pushes and then looks at the
 *             gate. So either the sender waits, or the new subscription starts past all that it overwrites.
 */
#ifndef MAILFAB_DETAIL_SPLIT_H
#define MAILFAB_DETAIL_SPLIT_H

#include <mailfab/detail/ring_layout.h>

/* In a sender's mask of lossy sides, where the push side's bit is free. */
enum { MFAB_WATCHED_REMOTELY = 1 << MFAB_PUSH_SIDE };

/* A source's slots are followed by its stamps, and then by rows with a word for each segment. Those from 1 to
 * 16 count the records that each subscription has released. */
enum {
  MFAB_ROW_PUBLISHED = MFAB_PUSH_SIDE,
  MFAB_ROW_CLAIMED = MFAB_RING_SIDES,
  MFAB_ROW_CREDITED,
  MFAB_SOURCE_ROWS
};

MFAB_INLINE uint64_t *mfab_source_stamps(const mfab_pbm_view_t *ring, unsigned char *records) {
  return (uint64_t *)(records + (size_t)ring->slots * ring->record_bytes);
}

MFAB_INLINE uint64_t *mfab_source_row(const mfab_pbm_view_t *ring, unsigned char *records, unsigned row) {
  return mfab_source_stamps(ring, records) + ring->slots + (size_t)row * ring->segments;
}

MFAB_INLINE uint64_t *mfab_credit_laps(mfab_ring_credit_t *credit) {
  return (uint64_t *)(credit + 1);
}

MFAB_INLINE uint64_t mfab_segment_end(const mfab_pbm_view_t *ring, uint64_t position) {
  return ((position >> ring->log_segment) + 1) << ring->log_segment;
}

MFAB_INLINE unsigned char *mfab_sender_target(const mfab_pbm_view_t *ring, const mfab_ring_fan_t *fan,
                                              uint32_t target) {
  if (MFAB_RARELY(target >= MFAB_NEAR_TARGETS))
    return ring->control->links.targets[target].records;
  return target == 0 ? fan->near[0] : target == 1 ? fan->near[1] : fan->near[2];
}

/* Scans the credits from `released` up to `most`, a segment for each member. `*ignored` says that a gate was
 * open. */
MFAB_INLINE uint64_t mfab_sender_scan(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t released,
                                      uint64_t most, bool *ignored) {
  const mfab_ring_links_t *links = &ring->control->links;
  *ignored = false;
  for (bool gap = false; !gap && released < most;) {
    uint64_t segment = (released >> ring->log_segment) + team.rank;
    uint64_t lap;
    uint32_t index = mfab_ring_fold(ring, segment, &lap);
    bool held = false;
    MFAB_ROLLED
    for (uint32_t target = 0; target < links->fan.count; target++) {
      mfab_ring_credit_t *credit = links->targets[target].credit;
      bool open = mfab_load_acquire_system(&credit->open) != 0;
      held |= mfab_load_acquire_system(mfab_credit_laps(credit) + index) <= lap && !open; /* [credit] */
      *ignored |= open;
    }
    uint64_t end = (segment + !held) << ring->log_segment;
    gap = mfab_team_first_stop(team, held, &end);
    released = mfab_max(released, end);
  }
  *ignored = mfab_team_any(team, *ignored);
  mfab_team_sync(team);
  return mfab_min(released, most);
}

/* How far every target has released, up to `finished`: the frontier of the sender's own sides. A sender's
 * limit starts at 0, so that its first claim comes here, and tells the targets to look at it from now on. */
MFAB_INLINE uint64_t mfab_sender_released(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t limit,
                                          uint64_t finished) {
  mfab_ring_control_t *control = ring->control;
  const mfab_ring_links_t *links = &control->links;
  uint64_t known = limit > 0 ? limit - ring->capacity : control->sides[MFAB_PUSH_SIDE].origin;
  bool ignored = false;
  uint64_t released = mfab_sender_scan(ring, team, known, finished, &ignored);
  if (MFAB_RARELY(ignored)) {
    mfab_fence_total(); /* [gate] */
    released = mfab_sender_scan(ring, team, known, released, &ignored);
  }
  if (limit >= released + ring->capacity)
    return released;
  bool watched = false;
  MFAB_ROLLED
  for (uint32_t target = team.rank; target < links->fan.count; target += team.size) {
    watched |= mfab_load_system(&links->targets[target].credit->watched) != 0;
    if (limit == 0)
      mfab_store_byte_system(links->targets[target].in_use, 1);
  }
  if (watched) /* subscriptions do not join or leave during a push, so every writer has the same mask */
    mfab_store(&control->lossy, mfab_load(&control->lossy) | MFAB_WATCHED_REMOTELY);
  mfab_team_sync(team);
  return released;
}

/* Tells lossy readers that the span is about to be overwritten: [overrun]. */
MFAB_INLINE void mfab_sender_warn(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_span_t span) {
  const mfab_ring_links_t *links = &ring->control->links;
  MFAB_ROLLED
  for (uint32_t number = team.rank; number < mfab_ring_pieces(ring, span); number += team.size) {
    uint32_t segment = mfab_ring_piece(ring, span, number).segment;
    uint64_t end = mfab_segment_end(ring, span.position + ((uint64_t)number << ring->log_segment));
    MFAB_ROLLED
    for (uint32_t target = 0; target < links->fan.count; target++)
      mfab_store_system(mfab_source_row(ring, links->targets[target].records, MFAB_ROW_CLAIMED) + segment,
                        end);
  }
  mfab_fence_system();
  mfab_team_sync(team);
}

/* Shows the piece from `slot` up to position `end` to every target. A system fence comes first: [stamp]. */
MFAB_INLINE void mfab_sender_stamp(const mfab_pbm_view_t *ring, const mfab_ring_fan_t *fan, uint32_t slot,
                                   uint64_t end) {
  MFAB_UNROLLED
  for (uint32_t target = 0; target < MFAB_NEAR_TARGETS; target++)
    if (target < (uint32_t)fan->count)
      mfab_store_after_system_fence(mfab_source_stamps(ring, fan->near[target]) + slot, end);
  MFAB_ROLLED
  for (uint32_t target = MFAB_NEAR_TARGETS; MFAB_RARELY(target < (uint32_t)fan->count); target++)
    mfab_store_after_system_fence(mfab_source_stamps(ring, mfab_sender_target(ring, fan, target)) + slot,
                                  end);
}

/* Hands stamped slots to the sender's own subscriptions, and tells the targets of each whole segment. */
MFAB_INLINE void mfab_sender_tally(const mfab_pbm_view_t *ring, mfab_team_t team, const mfab_ring_fan_t *fan,
                                   mfab_ring_span_t span) {
  uint32_t size = 1U << ring->log_segment;
  uint32_t pieces = mfab_ring_pieces(ring, span);
  uint64_t *bell = ring->control->links.bell;
  uint64_t first = span.position & ~(uint64_t)(size - 1);
  mfab_fence(); /* what the tallies show as finished has its stamps: [gate], and [tally] */
  uint64_t claimed = bell ? mfab_load(&ring->control->sides[MFAB_PUSH_SIDE].ticket) : 0;
  MFAB_ROLLED
  for (uint32_t number = team.rank; number < pieces; number += team.size) {
    mfab_ring_piece_t piece = mfab_ring_piece(ring, span, number);
    uint64_t amount = mfab_tally_of_first(piece.end) - mfab_tally_of_first(piece.begin);
    uint64_t tally = mfab_fetch_add_between_fences(ring->tallies + piece.segment, amount) + amount;
    uint64_t lap;
    mfab_ring_fold(ring, (first >> ring->log_segment) + number, &lap);
    if (size == 1 || tally != (lap + 1) * mfab_tally_of_first(size))
      continue;
    if (piece.end - piece.begin < size)
      mfab_fence_system(); /* [stamp], for the other pushes into this segment */
    MFAB_ROLLED
    for (uint32_t target = 0; target < fan->count; target++)
      mfab_store_after_system_fence(
          mfab_source_row(ring, mfab_sender_target(ring, fan, target), MFAB_ROW_PUBLISHED) + piece.segment,
          first + (number + 1) * size);
  }
  /* The host looks until every claim is finished, so only the newest one needs to call it. In a stream of
   * pushes that overlap, none is the newest, so those that end a segment call too. */
  if (bell && team.rank == 0 &&
      (claimed == span.position + span.count || span.position + span.count >= first + size))
    mfab_store_after_system_fence(bell, 1);
}

/* Hands a push's slots to the targets, and then to the sender's own subscriptions. Synchronise the writers
 * first. The team may be any group, since its members do not talk. */
MFAB_INLINE void mfab_sender_finish(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_span_t span) {
  uint32_t size = 1U << ring->log_segment;
  uint32_t pieces = mfab_ring_pieces(ring, span);
  if (team.rank >= pieces)
    return;
  mfab_ring_fan_t fan = ring->control->links.fan;
  uint64_t first = span.position & ~(uint64_t)(size - 1);
  mfab_fence_system(); /* [stamp] */
  MFAB_ROLLED
  for (uint32_t number = team.rank; number < pieces; number += team.size) {
    mfab_ring_piece_t piece = mfab_ring_piece(ring, span, number);
    mfab_sender_stamp(ring, &fan, piece.segment << ring->log_segment | piece.begin,
                      first + number * size + piece.end);
  }
  mfab_sender_tally(ring, team, &fan, span);
}

/* Follows the stamps from `done` for as many slots as the team has members, within one segment. */
MFAB_INLINE uint64_t mfab_source_follow(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t done) {
  uint64_t segment_end = mfab_segment_end(ring, done);
  uint64_t first = done;
  uint64_t reach = mfab_min(first + team.size, segment_end);
  const uint64_t *stamps = mfab_source_stamps(ring, ring->records) + mfab_ring_span(ring, first, 0).slot;
  uint64_t stamp = first + team.rank < reach ? mfab_poll_system(stamps + team.rank) : 0;
  if (stamp > first)
    mfab_acquire_polled(); /* [stamp] */
  while (done < reach) {
    uint64_t end = stamp;
    mfab_team_first_stop(team, first + team.rank == done, &end);
    if (end <= done)
      break;
    if (MFAB_RARELY(end > segment_end)) /* a later lap's push, which saw all before its capacity finished */
      return mfab_max(segment_end,
                      mfab_excess(end, ring->capacity) >> ring->log_segment << ring->log_segment);
    done = end;
  }
  return done;
}

/* Passes the segments that are published whole in the lap of `done`, a segment for each member. */
MFAB_INLINE uint64_t mfab_source_pass_segments(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t done,
                                               uint64_t goal) {
  for (bool gap = false; !gap && done < goal;) {
    uint64_t segment = (done >> ring->log_segment) + team.rank;
    uint64_t lap;
    const uint64_t *published = ring->tallies + mfab_ring_fold(ring, segment, &lap);
    bool whole = mfab_load_acquire_system(published) == (segment + 1) << ring->log_segment; /* [stamp] */
    uint64_t end = (segment + whole) << ring->log_segment;
    gap = mfab_team_first_stop(team, !whole, &end);
    done = mfab_max(done, end);
  }
  return done;
}

/* Scans on from `done` until `goal` or a gap, and returns how far the source is published. The bound is for a
 * sender that never pauses. */
MFAB_INLINE uint64_t mfab_source_scan(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t done,
                                      uint64_t goal) {
  if (MFAB_RARELY(ring->layout == MFAB_RING_SEALED))
    return mfab_max(done,
                    mfab_team_leaders(team, mfab_load_acquire(&ring->control->sides[MFAB_PUSH_SIDE].done)));
  for (uint64_t steps = 0; done < goal && steps < 4 * (uint64_t)ring->slots; steps++) {
    uint64_t found = mfab_source_follow(ring, team, done);
    if (found == done)
      break;
    done = ring->log_segment > 0 ? mfab_source_pass_segments(ring, team, found, goal) : found;
  }
  mfab_team_sync(team);
  return done;
}

/* Scans to the end from the stored frontier, and stores what it finds. */
MFAB_INLINE uint64_t mfab_source_frontier(const mfab_pbm_view_t *ring, mfab_team_t team) {
  uint64_t *stored = &ring->control->sides[MFAB_PUSH_SIDE].done;
  uint64_t known = mfab_team_leaders(team, mfab_load_acquire(stored)); /* [frontier] */
  uint64_t done = mfab_source_scan(ring, team, known, UINT64_MAX);
  if (done > known && team.rank == 0)
    mfab_max_release(stored, done); /* [frontier] */
  return done;
}

/* The end of the last segment of a lossy reader's span that a later lap has claimed, or 0: [overrun]. */
MFAB_INLINE uint64_t mfab_source_overwritten(const mfab_pbm_view_t *ring, mfab_ring_span_t span) {
  const uint64_t *claimed = mfab_ring_tallies(ring, MFAB_ROW_CLAIMED);
  uint64_t overwritten = 0;
  MFAB_ROLLED
  for (uint32_t number = 0; number < mfab_ring_pieces(ring, span); number++) {
    uint64_t end = mfab_segment_end(ring, span.position + ((uint64_t)number << ring->log_segment));
    if (mfab_load_system(claimed + mfab_ring_piece(ring, span, number).segment) > end)
      overwritten = end;
  }
  return overwritten;
}

/* Gives the sender this many laps of a segment. The maximum elects one thread to store each value, and the
 * next lap cannot end before that store has landed. */
MFAB_INLINE void mfab_source_credit(const mfab_pbm_view_t *ring, uint32_t segment, uint64_t laps) {
  if (mfab_fetch_max(mfab_ring_tallies(ring, MFAB_ROW_CREDITED) + segment, laps) < laps)
    mfab_store_release_system(mfab_credit_laps(ring->control->links.credit) + segment, laps); /* [credit] */
}

/* Credits the laps of a segment that every reliable subscription has released. Of two that complete it at
 * once, the fence shows at least one the other's count. `most` is the caller's own count: a later one may
 * be from after a join that this mask does not show. */
MFAB_INLINE void mfab_source_settle(const mfab_pbm_view_t *ring, uint32_t segment, uint64_t most) {
  mfab_fence_total();
  uint64_t sides = mfab_load_acquire(&ring->control->reliable);
  uint64_t released = sides ? most : 0;
  MFAB_ROLLED
  for (; sides; sides &= sides - 1)
    released =
        mfab_min(released, mfab_load_acquire(mfab_ring_tallies(ring, mfab_lowest_bit(sides)) + segment));
  mfab_source_credit(ring, segment, released >> ring->log_segment);
}

/* Gives back the slots of a reliable pop. Synchronise the readers first. The team may be any group. */
MFAB_INLINE void mfab_source_finish(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_span_t span) {
  uint32_t pieces = mfab_ring_pieces(ring, span);
  if (team.rank >= pieces)
    return;
  mfab_fence(); /* [credit] */
  MFAB_ROLLED
  for (uint32_t number = team.rank; number < pieces; number += team.size) {
    mfab_ring_piece_t piece = mfab_ring_piece(ring, span, number);
    uint32_t count = piece.end - piece.begin;
    uint64_t *tally = mfab_ring_tallies(ring, ring->side) + piece.segment;
    uint64_t released = mfab_fetch_add_between_fences(tally, count) + count;
    if (MFAB_RARELY((released & ((1U << ring->log_segment) - 1)) == 0))
      mfab_source_settle(ring, piece.segment, released);
  }
}

#endif
