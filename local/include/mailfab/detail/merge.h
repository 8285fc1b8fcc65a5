/* An inbox: the merge of a whole ring, which this rank fills, and a source for each ring of a peer's. Each
 * claim takes from one of them, in turn. Not a stable interface.
 *
 * The rings' controls lie in a row. Before the first stands a flag for each, which its sender sets before its
 * first push, so that an empty pop looks only at rings that are in use. */
#ifndef MAILFAB_DETAIL_MERGE_H
#define MAILFAB_DETAIL_MERGE_H

#include <mailfab/detail/ring.h>

enum { MFAB_INBOX_FLAG_BYTES = 4352, MFAB_FLAGS_PER_WORD = 8 };

/* Where a caller stands among the rings. Its cursor is for `ring`. */
typedef struct mfab_inbox_turn {
  uint16_t ring;
  bool served; /* the last claim got records, so the next tries another ring first */
} mfab_inbox_turn_t;

MFAB_INLINE uint8_t *mfab_inbox_flags(const mfab_pbm_view_t *inbox) {
  return (uint8_t *)inbox->control - MFAB_INBOX_FLAG_BYTES;
}

/* The subscription's side of one of the inbox's rings. */
MFAB_INLINE mfab_pbm_view_t mfab_inbox_ring(const mfab_pbm_view_t *inbox, uint32_t index) {
  mfab_pbm_view_t ring = inbox->control[index].links.view;
  ring.side = inbox->side;
  ring.lossy = inbox->lossy;
  ring.control = inbox->control + index;
  return ring;
}

/* The first flags, as they were loaded: a claim that needs none does not wait for them. The whole ring's
 * counters stand for its own flag, since its pushes set none. */
typedef struct mfab_inbox_look {
  uint64_t flags;
  uint64_t pushed;
  uint64_t popped;
} mfab_inbox_look_t;

MFAB_INLINE mfab_inbox_look_t mfab_inbox_glance(const mfab_pbm_view_t *inbox) {
  const mfab_ring_side_t *sides = inbox->control->sides;
  mfab_inbox_look_t glance;
  glance.flags = mfab_load_system((const uint64_t *)mfab_inbox_flags(inbox));
  glance.pushed = mfab_load(&sides[MFAB_PUSH_SIDE].ticket);
  glance.popped = mfab_load(&sides[inbox->side].ticket);
  return glance;
}

/* The first ring in use from `index` on, or else `count`. */
MFAB_INLINE uint32_t mfab_inbox_find(const mfab_pbm_view_t *inbox, mfab_team_t team, uint64_t first_flags,
                                     uint32_t index, uint32_t count) {
  const uint64_t *words = (const uint64_t *)mfab_inbox_flags(inbox);
  for (; index < count; index = (index / MFAB_FLAGS_PER_WORD + 1) * MFAB_FLAGS_PER_WORD) {
    uint64_t flags =
        index < MFAB_FLAGS_PER_WORD ? first_flags : mfab_load_system(words + index / MFAB_FLAGS_PER_WORD);
    flags = mfab_team_leaders(team, flags) >> index % MFAB_FLAGS_PER_WORD * 8;
    if (flags)
      return index + mfab_lowest_bit(flags) / 8;
  }
  return count;
}

/* Whether no ring is in use but this one. */
MFAB_INLINE bool mfab_inbox_uses_only(const mfab_pbm_view_t *inbox, mfab_team_t team,
                                      mfab_inbox_look_t glance, uint32_t count, uint32_t index) {
  const uint64_t *words = (const uint64_t *)mfab_inbox_flags(inbox);
  uint64_t own = (uint64_t)1 << index % MFAB_FLAGS_PER_WORD * 8;
  uint64_t others =
      (glance.flags | (glance.pushed > glance.popped)) & ~(index < MFAB_FLAGS_PER_WORD ? own : 0);
  MFAB_ROLLED
  for (uint32_t word = 1; word * MFAB_FLAGS_PER_WORD < count && !others; word++)
    others = mfab_load_system(words + word) & ~(index / MFAB_FLAGS_PER_WORD == word ? own : 0);
  return mfab_team_leaders_flag(team, !others);
}

/* Moves to the next ring in use, going round. Returns how many rings it went on, or `count` if it stays. */
MFAB_INLINE uint32_t mfab_inbox_turn_on(const mfab_pbm_view_t *inbox, mfab_team_t team,
                                        mfab_inbox_look_t glance, uint32_t count, mfab_ring_cursor_t *cursor,
                                        mfab_inbox_turn_t *turn) {
  uint32_t from = turn->ring;
  uint64_t first_flags = glance.flags | (glance.pushed > glance.popped);
  if (mfab_inbox_uses_only(inbox, team, glance, count, from))
    return count;
  uint32_t next = mfab_inbox_find(inbox, team, first_flags, from + 1, count);
  if (next == count)
    next = mfab_inbox_find(inbox, team, first_flags, 0, count);
  if (next == count || next == from)
    return count;
  mfab_ring_cursor_t fresh = {0, 0, false, false, false};
  *cursor = fresh;
  turn->ring = (uint16_t)next;
  return next > from ? next - from : next + count - from;
}

/* Counts the records that a reliable subscription has claimed from all its rings. */
MFAB_INLINE uint64_t *mfab_inbox_merged(const mfab_pbm_view_t *inbox) {
  return &inbox->control->sides[inbox->side].merged;
}

/* Claims up to `want` records from the first ring that has any. The span's position is that ring's; or if
 * `numbered`, which needs a reliable subscription, it counts the records of all rings. */
MFAB_INLINE mfab_ring_span_t mfab_inbox_claim(const mfab_pbm_view_t *inbox, mfab_team_t team,
                                              mfab_ring_cursor_t *cursor, mfab_inbox_turn_t *turn,
                                              uint64_t want, bool numbered) {
  mfab_pbm_view_t ring = mfab_inbox_ring(inbox, turn->ring); /* it loads beside the flags */
  uint32_t count = inbox->control->links.ring_count;
  mfab_inbox_look_t glance = mfab_inbox_glance(inbox);
  if (turn->served && mfab_inbox_turn_on(inbox, team, glance, count, cursor, turn) < count)
    ring = mfab_inbox_ring(inbox, turn->ring);
  uint64_t granted;
  for (uint32_t passed = 0;; ring = mfab_inbox_ring(inbox, turn->ring)) {
    granted = mfab_ring_grant(&ring, team, cursor, want);
    if (granted > 0 || (passed += mfab_inbox_turn_on(inbox, team, glance, count, cursor, turn)) >= count)
      break;
  }
  turn->served = granted > 0;
  uint64_t number = 0;
  if (granted > 0 && !inbox->lossy && team.rank == 0) /* it travels beside the ticket */
    number = mfab_fetch_add(mfab_inbox_merged(inbox), granted);
  uint64_t position = granted > 0 ? mfab_ring_draw(&ring, team, cursor, granted) : 0;
  mfab_ring_span_t span = mfab_ring_span(&ring, position, (uint32_t)granted);
  span.ring = turn->ring;
  if (numbered)
    span.position = mfab_team_leaders(team, number);
  return span;
}

/* A new caller takes its turn from the last, so that no sender is starved. */
MFAB_INLINE mfab_inbox_turn_t mfab_inbox_resume(const mfab_pbm_view_t *inbox) {
  mfab_inbox_turn_t turn = {(uint16_t)mfab_load(&inbox->control->sides[inbox->side].served), true};
  return turn;
}

MFAB_INLINE void mfab_inbox_suspend(const mfab_pbm_view_t *inbox, mfab_team_t team, mfab_inbox_turn_t turn) {
  if (team.rank == 0)
    mfab_store(&inbox->control->sides[inbox->side].served, turn.ring);
}

/* Gives back the slots of a reliable pop. Synchronise the readers first. The team may be any group. */
MFAB_INLINE void mfab_inbox_finish(const mfab_pbm_view_t *inbox, mfab_team_t team, mfab_ring_span_t span) {
  mfab_pbm_view_t ring = *inbox; /* the span has the rest, which spares a load */
  ring.log_segment = span.log_segment;
  ring.slots = span.slots;
  ring.segments = span.slots >> span.log_segment;
  ring.control += span.ring;
  ring.tallies = mfab_source_stamps(&ring, span.records); /* a whole ring has none of these */
  if (span.ring == 0) {
    mfab_ring_finish(&ring, team, span);
    return;
  }
  ring.tallies += ring.slots;
  mfab_source_finish(&ring, team, span);
}

#endif
