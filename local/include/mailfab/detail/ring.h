/* The ring's protocol: one source for both backends. Not a stable interface; any change to the layout or
 * the protocol changes MFAB_RING_LAYOUT. tests/local/ring.pml is its model.
 *
 * Side 0 pushes, and each subscription is a side that pops. Positions are 64-bit and free-running. A side
 * may claim up to its limit: for a pop, what the pushes have finished; for a push, one capacity beyond what
 * the slowest reliable subscription has finished. So a claimed slot is ready, and nothing waits.
 *
 * Orderings, each a release paired with an acquire:
 *   [tally]    finishing a claim, and the scan that finds it finished;
 *   [frontier] storing what a scan found, and loading it;
 *   [overrun]  a push's ticket and its stores, and a lossy reader's loads and its look at the ticket. */
#ifndef MAILFAB_DETAIL_RING_H
#define MAILFAB_DETAIL_RING_H

#include <mailfab/detail/split.h>

enum { MFAB_LOG_HASTEN_SEGMENTS = 4, MFAB_MOST_RELOADS = 1 << 20 };

/* What a caller remembers between claims, to spare the shared counters. Start it at zero. */
typedef struct mfab_ring_cursor {
  uint64_t limit;
  uint64_t next;  /* the end of its last span, so never above the side's ticket */
  bool unshared;  /* its limit may be above the stored one */
  bool confident; /* its last claim was met in full, so it asks without looking */
  bool eager;     /* its last ask met no rival, so a reliable reader asks while it looks */
} mfab_ring_cursor_t;

MFAB_INLINE uint32_t mfab_ring_finished_in(const mfab_pbm_view_t *ring, unsigned side, uint64_t segment) {
  uint32_t size = 1U << ring->log_segment;
  uint64_t lap;
  uint32_t index = mfab_ring_fold(ring, segment, &lap);
  uint64_t tally = mfab_load_acquire(mfab_ring_tallies(ring, side) + index); /* [tally] */
  int64_t this_lap = (int64_t)(tally - lap * mfab_tally_of_first(size));
  if (this_lap >= (int64_t)mfab_tally_of_first(size))
    return size;
  uint32_t count = this_lap > 0 ? (uint32_t)(this_lap >> MFAB_TALLY_SHIFT) : 0;
  return (uint64_t)this_lap == mfab_tally_of_first(count) ? count : 0;
}

/* Scans on from `done`, a segment for each member, until `goal` or a gap. Returns the side's frontier. */
MFAB_INLINE uint64_t mfab_ring_scan(const mfab_pbm_view_t *ring, mfab_team_t team, unsigned side,
                                    uint64_t done, uint64_t goal) {
  for (bool gap = false; !gap && done < goal;) {
    uint64_t segment = (done >> ring->log_segment) + team.rank;
    uint32_t finished = mfab_ring_finished_in(ring, side, segment);
    uint64_t end = (segment << ring->log_segment) + finished;
    gap = mfab_team_first_stop(team, finished < 1U << ring->log_segment, &end);
    done = mfab_max(done, end);
  }
  mfab_team_sync(team);
  return done;
}

/* Scans on from the side's stored frontier, and stores what it finds. */
MFAB_INLINE uint64_t mfab_ring_frontier(const mfab_pbm_view_t *ring, mfab_team_t team, unsigned side,
                                        uint64_t goal) {
  uint64_t *stored = &ring->control->sides[side].done;
  uint64_t known = mfab_team_leaders(team, mfab_load_acquire(stored)); /* [frontier] */
  uint64_t done = mfab_ring_scan(ring, team, side, known, goal);
  if (done > known && team.rank == 0)
    mfab_max_release(stored, done); /* [frontier] */
  return done;
}

/* Where the side's limit is stored, for the next team to start from. */
MFAB_INLINE uint64_t *mfab_ring_stored_limit(const mfab_pbm_view_t *ring) {
  mfab_ring_control_t *control = ring->control;
  return ring->side == MFAB_PUSH_SIDE ? &control->push_limit : &control->sides[MFAB_PUSH_SIDE].done;
}

MFAB_INLINE uint64_t mfab_ring_scan_limit(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t limit,
                                          uint64_t goal) {
  if (mfab_ring_is_source(ring))
    return mfab_source_scan(ring, team, limit, goal);
  if (ring->side != MFAB_PUSH_SIDE)
    return mfab_ring_scan(ring, team, MFAB_PUSH_SIDE, limit, goal);
  /* With no reliable reader the pushes bound themselves, so that a slow one is not lapped. */
  uint64_t sides = mfab_team_leaders(team, mfab_load(&ring->control->reliable));
  uint64_t slowest = UINT64_MAX;
  uint64_t needed = mfab_excess(goal, ring->capacity);
  for (sides = sides ? sides : 1U << MFAB_PUSH_SIDE; sides; sides &= sides - 1)
    slowest = mfab_min(slowest, mfab_ring_frontier(ring, team, mfab_lowest_bit(sides), needed));
  if (ring->layout == MFAB_RING_SENDER)
    slowest = mfab_sender_released(ring, team, limit, slowest);
  return mfab_max(limit, slowest + ring->capacity);
}

MFAB_INLINE void mfab_ring_adopt_limit(const mfab_pbm_view_t *ring, mfab_team_t team,
                                       mfab_ring_cursor_t *cursor) {
  uint64_t stored = mfab_team_leaders(team, mfab_load_acquire(mfab_ring_stored_limit(ring))); /* [frontier] */
  cursor->unshared &= stored < cursor->limit;
  cursor->limit = mfab_max(cursor->limit, stored);
}

MFAB_INLINE void mfab_ring_raise_limit(const mfab_pbm_view_t *ring, mfab_team_t team,
                                       mfab_ring_cursor_t *cursor, uint64_t goal) {
  if (cursor->limit >= goal)
    return;
  uint64_t found = mfab_ring_scan_limit(ring, team, cursor->limit, goal);
  cursor->unshared |= found > cursor->limit;
  cursor->limit = found;
}

/* Raises the cursor's limit towards `asked + want`, where `asked` is the leader's. Returns the room. */
MFAB_INLINE uint64_t mfab_ring_look(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_cursor_t *cursor,
                                    uint64_t asked, uint64_t want) {
  mfab_ring_adopt_limit(ring, team, cursor);
  asked = mfab_team_leaders(team, asked);
  mfab_ring_raise_limit(ring, team, cursor, asked + want);
  return mfab_min(want, mfab_excess(cursor->limit, asked));
}

/* Gives back the part of an ask that lies beyond the limit, and returns the rest.
 *
 * A team that is overtaken between its ask and its ticket gets slots that only the overtaker saw ready. So
 * each stores its limit before its ticket, unless it is first in line and has nobody to overtake. */
MFAB_INLINE uint64_t mfab_ring_settle(const mfab_pbm_view_t *ring, mfab_team_t team,
                                      mfab_ring_cursor_t *cursor, uint64_t asked, uint64_t want,
                                      bool has_looked) {
  uint64_t granted = mfab_min(want, mfab_excess(cursor->limit, asked));
  if (granted < want && !has_looked)
    granted = mfab_ring_look(ring, team, cursor, asked, want);
  if (granted < want && team.rank == 0)
    mfab_add(&ring->control->sides[ring->side].asked, granted - want);
  if (granted > 0 && cursor->unshared && asked != cursor->next) {
    if (team.rank == 0)
      mfab_max_release(mfab_ring_stored_limit(ring), cursor->limit); /* [frontier] */
    cursor->unshared = false;
  }
  return granted;
}

/* A look at `asked` costs the ring as much as an ask. So a producer with a new cursor skips it, unless
 * another has found the ring full at this limit. */
MFAB_INLINE void mfab_ring_meet(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_cursor_t *cursor) {
  uint64_t full_at = mfab_load(&ring->control->full_at);
  mfab_ring_adopt_limit(ring, team, cursor);
  cursor->confident = mfab_team_leaders(team, full_at) < cursor->limit;
}

/* Asks for up to `want` positions, and returns how many the team must draw. All members have the same cursor
 * and `want`. */
MFAB_INLINE uint64_t mfab_ring_ask(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_cursor_t *cursor,
                                   uint64_t want) {
  mfab_ring_side_t *side = &ring->control->sides[ring->side];
  bool eager = cursor->eager && ring->side != MFAB_PUSH_SIDE && !ring->lossy;
  bool newcomer = ring->side == MFAB_PUSH_SIDE && cursor->limit == 0;
  if (newcomer)
    mfab_ring_meet(ring, team, cursor);
  /* Look before asking: pollers that kept `asked` inflated would starve each other for ever. */
  if (MFAB_RARELY(!eager && !cursor->confident) &&
      !(want = mfab_ring_look(ring, team, cursor, mfab_load(&side->asked), want)))
    return 0;
  uint64_t asked = team.rank == 0 ? mfab_fetch_add(&side->asked, want) : 0;
  if (eager) /* while the answer travels */
    mfab_ring_raise_limit(ring, team, cursor, cursor->next + want);
  bool covered = cursor->limit >= cursor->next + want;
  asked = mfab_team_leaders(team, asked);
  bool first_in_line = asked == cursor->next;
  uint64_t granted = want;
  if (MFAB_RARELY(!first_in_line || !covered))
    granted = mfab_ring_settle(ring, team, cursor, asked, want, eager && first_in_line);
  if (newcomer && cursor->confident && granted < want && team.rank == 0)
    mfab_fetch_max(&ring->control->full_at, cursor->limit);
  cursor->confident = granted == want;
  cursor->eager = first_in_line;
  return granted;
}

/* Draws the ticket for a grant, and returns its first position. */
MFAB_INLINE uint64_t mfab_ring_draw(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_cursor_t *cursor,
                                    uint64_t granted) {
  uint64_t *ticket = &ring->control->sides[ring->side].ticket;
  uint64_t position = mfab_team_leaders(team, team.rank == 0 ? mfab_fetch_add(ticket, granted) : 0);
  cursor->next = position + granted;
  /* Overtaken. This waits for no thread, since the store has been made; the bound is for a damaged ring. */
  for (unsigned loads = 0; MFAB_RARELY(cursor->limit < cursor->next) && loads < MFAB_MOST_RELOADS; loads++)
    mfab_ring_adopt_limit(ring, team, cursor);
  mfab_team_sync(team);
  return position;
}

MFAB_INLINE void mfab_ring_count_unmet(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t records) {
  if (records > 0 && team.rank == 0)
    mfab_add(&ring->control->sides[ring->side].unmet, records);
}

/* How far the pushes have claimed; or for a source, which cannot know that, how far they have published. */
MFAB_INLINE uint64_t mfab_ring_pushed(const mfab_pbm_view_t *ring, mfab_team_t team) {
  if (mfab_ring_is_source(ring))
    return mfab_source_frontier(ring, team);
  return mfab_team_leaders(team, mfab_load(&ring->control->sides[MFAB_PUSH_SIDE].ticket));
}

/* Moves a lossy side up to the newest `capacity` records. `skipped_to` keeps rivals from skipping twice. */
MFAB_INLINE void mfab_ring_catch_up(const mfab_pbm_view_t *ring, mfab_team_t team,
                                    mfab_ring_cursor_t *cursor) {
  mfab_ring_side_t *side = &ring->control->sides[ring->side];
  uint64_t oldest = mfab_excess(mfab_ring_pushed(ring, team), ring->capacity);
  uint64_t from = mfab_load(&side->asked);
  if (team.rank == 0 && from < oldest)
    from = mfab_max(from, mfab_fetch_max(&side->skipped_to, oldest));
  uint64_t lag = mfab_excess(oldest, mfab_team_leaders(team, from));
  uint64_t skipped = lag > 0 ? mfab_ring_ask(ring, team, cursor, lag) : 0;
  if (skipped > 0)
    mfab_ring_draw(ring, team, cursor, skipped);
  mfab_ring_count_unmet(ring, team, skipped);
}

/* The first half of a claim. Returns how many slots the team must draw. */
MFAB_INLINE uint64_t mfab_ring_grant(const mfab_pbm_view_t *ring, mfab_team_t team,
                                     mfab_ring_cursor_t *cursor, uint64_t want) {
  if (ring->lossy)
    mfab_ring_catch_up(ring, team, cursor);
  return mfab_ring_ask(ring, team, cursor, mfab_min(want, ring->capacity));
}

/* Claims up to `want` slots that are ready for this side. It may come short while a rival's claim is in
 * flight; with no rival it is exact. */
MFAB_INLINE mfab_ring_span_t mfab_ring_claim(const mfab_pbm_view_t *ring, mfab_team_t team,
                                             mfab_ring_cursor_t *cursor, uint64_t want) {
  uint64_t granted = mfab_ring_grant(ring, team, cursor, want);
  uint64_t position = granted > 0 ? mfab_ring_draw(ring, team, cursor, granted) : 0;
  if (ring->side == MFAB_PUSH_SIDE)
    mfab_ring_count_unmet(ring, team, want - granted);
  return mfab_ring_span(ring, position, (uint32_t)granted);
}

/* Whether a push must order its stores after its ticket: [overrun]. */
MFAB_INLINE bool mfab_ring_has_lossy_readers(const mfab_pbm_view_t *ring) {
  return mfab_load(&ring->control->lossy) != 0;
}

/* A claim on a sender, whose span is ready for its records. Those go straight into the slots of an only
 * target, unless the sender has subscriptions of its own. */
MFAB_INLINE mfab_ring_span_t mfab_sender_claim(const mfab_pbm_view_t *ring, mfab_team_t team,
                                               mfab_ring_cursor_t *cursor, uint64_t want) {
  uint64_t reliable = mfab_load(&ring->control->reliable);
  uint64_t lossy = mfab_load(&ring->control->lossy);
  uint64_t limit = cursor->limit;
  mfab_ring_fan_t fan = ring->control->links.fan;
  mfab_ring_span_t span = mfab_ring_claim(ring, team, cursor, want);
  if (span.count == 0)
    return span;
  if (MFAB_RARELY(cursor->limit != limit)) /* a target's lossy reader is learnt of with the limit */
    lossy = mfab_load(&ring->control->lossy);
  span.kept = mfab_team_leaders_flag(team, ((reliable | lossy) & ~(uint64_t)MFAB_WATCHED_REMOTELY) != 0);
  if (fan.count == 1 && !span.kept)
    span.records = fan.near[0];
  span.watched = mfab_team_leaders_flag(team, lossy != 0);
  if (MFAB_RARELY(span.watched))
    mfab_sender_warn(ring, team, span);
  return span;
}

/* Hands the slots of a push or a reliable pop to the other side. Synchronise their users first. */
MFAB_INLINE void mfab_ring_finish(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_span_t span) {
  uint32_t size = 1U << ring->log_segment;
  uint32_t begin = span.slot & (size - 1);
  uint32_t end = begin + span.count;
  if (team.rank * size >= end)
    return;
  mfab_fence(); /* [tally] */
  for (uint32_t base = team.rank * size; base < end; base += team.size * size) {
    uint32_t index = (span.slot + base) >> ring->log_segment;
    uint64_t amount = mfab_tally_of_first((uint32_t)mfab_min(end - base, size)) -
                      mfab_tally_of_first(base == 0 ? begin : 0);
    mfab_add_after_release_fence(mfab_ring_tallies(ring, ring->side) +
                                     (index < ring->segments ? index : index - ring->segments),
                                 amount);
  }
}

/* One finisher in every few segments moves the frontier. Otherwise every claim that meets its limit scans. */
MFAB_INLINE bool mfab_ring_should_hasten(const mfab_pbm_view_t *ring, mfab_ring_span_t span) {
  return (span.position ^ (span.position + span.count)) >> (ring->log_segment + MFAB_LOG_HASTEN_SEGMENTS) !=
         0;
}

/* Moves the frontier towards the end of a finished span. Synchronise its finishers first. */
MFAB_INLINE void mfab_ring_hasten(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_span_t span) {
  uint64_t *stored = &ring->control->sides[ring->side].done;
  uint64_t known = mfab_team_leaders(team, mfab_load_acquire(stored)); /* [frontier] */
  uint64_t done = mfab_ring_scan(ring, team, ring->side, known, span.position);
  if (done >= span.position)
    done = mfab_max(done, span.position + span.count);
  if (done > known && team.rank == 0)
    mfab_max_release(stored, done); /* [frontier] */
}

/* Ends a lossy pop, after its loads and a fence. Counts the span's first records as missed if a push may
 * have overwritten them, and returns their number: [overrun]. */
MFAB_INLINE uint32_t mfab_ring_count_overrun(const mfab_pbm_view_t *ring, mfab_team_t team,
                                             mfab_ring_span_t span) {
  uint64_t overwritten =
      mfab_ring_is_source(ring)
          ? mfab_source_overwritten(ring, span)
          : mfab_excess(mfab_load(&ring->control->sides[MFAB_PUSH_SIDE].ticket), ring->slots);
  uint64_t overrun = mfab_min(span.count, mfab_excess(mfab_team_leaders(team, overwritten), span.position));
  mfab_ring_count_unmet(ring, team, overrun);
  return (uint32_t)overrun;
}

#endif
