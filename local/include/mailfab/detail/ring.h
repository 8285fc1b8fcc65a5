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
 *   [ticket]   one ticket and the next, since a team may get slots that only an earlier team saw ready;
 *   [overrun]  a push's ticket and its stores, and a lossy reader's loads and its look at the ticket. */
#ifndef MAILFAB_DETAIL_RING_H
#define MAILFAB_DETAIL_RING_H

#include <mailfab/detail/team.h>
#include <mailfab/pbm.h>

#define MFAB_OWN_LINE __attribute__((aligned(128)))

enum { MFAB_PUSH_SIDE = 0, MFAB_RING_SIDES = 1 + MFAB_PBM_MAX_SUBSCRIPTIONS };

typedef struct mfab_ring_side {
  MFAB_OWN_LINE uint64_t asked;  /* granted, plus any excess that is about to be given back */
  MFAB_OWN_LINE uint64_t ticket; /* the next position to hand out */
  MFAB_OWN_LINE uint64_t done;   /* every position below is finished; it lags until someone scans */
  MFAB_OWN_LINE uint64_t unmet;  /* pushes refused, or records missed */
  uint64_t skipped_to;
  uint64_t origin;
} mfab_ring_side_t;

typedef struct mfab_ring_control {
  MFAB_OWN_LINE uint64_t push_limit;
  MFAB_OWN_LINE uint64_t reliable; /* masks of sides */
  uint64_t lossy;
  mfab_ring_side_t sides[MFAB_RING_SIDES];
} mfab_ring_control_t;

/* What a caller remembers between claims, to spare the shared counters. Start it at zero. */
typedef struct mfab_ring_cursor {
  uint64_t limit;
  uint64_t fenced; /* the limit that this very thread knew at its last fence */
  bool confident;  /* its last claim was met in full */
} mfab_ring_cursor_t;

typedef struct mfab_ring_span {
  uint64_t position;
  uint32_t count;
  uint32_t slot; /* of `position`; the span may wrap */
} mfab_ring_span_t;

/* Each side has a tally for each segment of slots. Finishing slot i of a segment adds 2^24 + i, so a tally
 * holds a count c and a sum of indices. The sum is c(c-1)/2 only when those are the first c slots: one load
 * shows how far the segment is finished without a gap. One spare segment keeps two laps out of a tally. */
enum { MFAB_TALLY_SHIFT = 24, MFAB_MAX_LOG_SEGMENT = 12 };

MFAB_INLINE uint64_t mfab_tally_of_first(uint32_t slots) {
  return ((uint64_t)slots << MFAB_TALLY_SHIFT) + slots * (slots - 1) / 2;
}

/* segment % ring->segments, without a division. */
MFAB_INLINE uint32_t mfab_ring_fold(const mfab_pbm_view_t *ring, uint64_t segment, uint64_t *lap) {
  *lap = mfab_multiply_high(segment, ring->inverse_segments);
  uint32_t index = (uint32_t)segment - (uint32_t)*lap * ring->segments;
  if (index >= ring->segments) {
    index -= ring->segments;
    ++*lap;
  }
  return index;
}

MFAB_INLINE mfab_ring_span_t mfab_ring_span(const mfab_pbm_view_t *ring, uint64_t position, uint32_t count) {
  uint64_t lap;
  uint32_t index = mfab_ring_fold(ring, position >> ring->log_segment, &lap);
  uint32_t within = (uint32_t)position & ((1U << ring->log_segment) - 1);
  mfab_ring_span_t span = {position, count, index << ring->log_segment | within};
  return span;
}

MFAB_INLINE unsigned char *mfab_ring_record(const mfab_pbm_view_t *ring, mfab_ring_span_t span,
                                            uint32_t index) {
  uint32_t slot = span.slot + index;
  return ring->records + (size_t)(slot < ring->slots ? slot : slot - ring->slots) * ring->record_bytes;
}

/* How many of the span's records lie before the ring wraps. */
MFAB_INLINE uint32_t mfab_ring_first_run(const mfab_pbm_view_t *ring, mfab_ring_span_t span) {
  return (uint32_t)mfab_min(span.count, ring->slots - span.slot);
}

MFAB_INLINE uint64_t *mfab_ring_tallies(const mfab_pbm_view_t *ring, unsigned side) {
  return ring->tallies + (size_t)side * ring->segments;
}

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
  if (ring->side != MFAB_PUSH_SIDE)
    return mfab_ring_scan(ring, team, MFAB_PUSH_SIDE, limit, goal);
  /* With no reliable reader the pushes bound themselves, so that a slow one is not lapped. */
  uint64_t sides = mfab_team_leaders(team, mfab_load(&ring->control->reliable));
  uint64_t slowest = UINT64_MAX;
  for (sides = sides ? sides : 1U << MFAB_PUSH_SIDE; sides; sides &= sides - 1)
    slowest =
        mfab_min(slowest, mfab_ring_frontier(ring, team, mfab_lowest_bit(sides), goal - ring->capacity));
  return mfab_max(limit, slowest + ring->capacity);
}

/* Raises the cursor's limit towards `asked + want`, where `asked` is the leader's. Returns the room. */
MFAB_INLINE uint64_t mfab_ring_look(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_cursor_t *cursor,
                                    uint64_t asked, uint64_t want, bool *scanned) {
  uint64_t known = mfab_team_leaders(team, mfab_load_acquire(mfab_ring_stored_limit(ring))); /* [frontier] */
  known = mfab_max(known, cursor->limit);
  asked = mfab_team_leaders(team, asked);
  cursor->limit = known < asked + want ? mfab_ring_scan_limit(ring, team, known, asked + want) : known;
  *scanned |= cursor->limit > known;
  return mfab_min(want, mfab_excess(cursor->limit, asked));
}

/* A fence is the dearest step of a claim. One serves [ticket] and [frontier] both, and serves later tickets
 * too, until the limit moves. */
MFAB_INLINE void mfab_ring_share_limit(const mfab_pbm_view_t *ring, mfab_team_t team,
                                       mfab_ring_cursor_t *cursor, bool scanned) {
  if (team.rank != 0 || cursor->fenced == cursor->limit)
    return;
  mfab_fence();
  cursor->fenced = cursor->limit;
  if (scanned)
    mfab_max_after_release_fence(mfab_ring_stored_limit(ring), cursor->limit);
}

/* Takes up to `want` positions, and returns how many. All members have the same limit, confidence and `want`.
 */
MFAB_INLINE uint64_t mfab_ring_take(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_cursor_t *cursor,
                                    uint64_t want, uint64_t *position) {
  mfab_ring_side_t *side = &ring->control->sides[ring->side];
  bool wary = !cursor->confident;
  bool scanned = false;
  /* Look before asking: pollers that kept `asked` inflated would starve each other for ever. */
  if (wary && !(want = mfab_ring_look(ring, team, cursor, mfab_load(&side->asked), want, &scanned)))
    return 0;
  uint64_t asked = team.rank == 0 ? mfab_fetch_add(&side->asked, want) : 0;
  if (wary)
    mfab_ring_share_limit(ring, team, cursor, scanned); /* while the answer travels */
  asked = mfab_team_leaders(team, asked);
  uint64_t granted =
      cursor->limit >= asked + want ? want : mfab_ring_look(ring, team, cursor, asked, want, &scanned);
  cursor->confident = granted == want;
  if (team.rank == 0 && granted < want)
    mfab_add(&side->asked, granted - want);
  if (granted == 0)
    return 0;
  mfab_ring_share_limit(ring, team, cursor, scanned);
  uint64_t ticket = team.rank == 0 ? mfab_take_after_release_fence(&side->ticket, granted) : 0; /* [ticket] */
  mfab_team_sync(team);
  *position = mfab_team_leaders(team, ticket);
  return granted;
}

MFAB_INLINE void mfab_ring_count_unmet(const mfab_pbm_view_t *ring, mfab_team_t team, uint64_t records) {
  if (records > 0 && team.rank == 0)
    mfab_add(&ring->control->sides[ring->side].unmet, records);
}

/* Moves a lossy side up to the newest `capacity` records. `skipped_to` keeps rivals from skipping twice. */
MFAB_INLINE void mfab_ring_catch_up(const mfab_pbm_view_t *ring, mfab_team_t team,
                                    mfab_ring_cursor_t *cursor) {
  mfab_ring_side_t *side = &ring->control->sides[ring->side];
  uint64_t pushed = mfab_team_leaders(team, mfab_load(&ring->control->sides[MFAB_PUSH_SIDE].ticket));
  uint64_t oldest = mfab_excess(pushed, ring->capacity);
  uint64_t from = mfab_load(&side->asked);
  if (team.rank == 0 && from < oldest)
    from = mfab_max(from, mfab_fetch_max(&side->skipped_to, oldest));
  uint64_t lag = mfab_excess(oldest, mfab_team_leaders(team, from));
  uint64_t position;
  if (lag > 0)
    mfab_ring_count_unmet(ring, team, mfab_ring_take(ring, team, cursor, lag, &position));
}

/* Claims up to `want` slots that are ready for this side. It may come short while a rival's claim is in
 * flight; with no rival it is exact. */
MFAB_INLINE mfab_ring_span_t mfab_ring_claim(const mfab_pbm_view_t *ring, mfab_team_t team,
                                             mfab_ring_cursor_t *cursor, uint64_t want) {
  if (ring->lossy)
    mfab_ring_catch_up(ring, team, cursor);
  uint64_t position = 0;
  uint64_t granted = mfab_ring_take(ring, team, cursor, mfab_min(want, ring->capacity), &position);
  if (ring->side == MFAB_PUSH_SIDE)
    mfab_ring_count_unmet(ring, team, want - granted);
  return mfab_ring_span(ring, position, (uint32_t)granted);
}

/* Whether a push must order its stores after its ticket: [overrun]. */
MFAB_INLINE bool mfab_ring_has_lossy_readers(const mfab_pbm_view_t *ring) {
  return mfab_load(&ring->control->lossy) != 0;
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

/* After finishing a long span, moves the frontier over it, so that nobody need scan it. */
MFAB_INLINE void mfab_ring_hasten(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_span_t span) {
  uint64_t done = mfab_ring_frontier(ring, team, ring->side, span.position);
  mfab_team_sync(team);
  if (done >= span.position && team.rank == 0)
    mfab_max_release(&ring->control->sides[ring->side].done, span.position + span.count); /* [frontier] */
}

/* Ends a lossy pop, after its loads and a fence. Counts the span's first records as missed if a push may
 * have overwritten them, and returns their number. */
MFAB_INLINE uint32_t mfab_ring_count_overrun(const mfab_pbm_view_t *ring, mfab_team_t team,
                                             mfab_ring_span_t span) {
  uint64_t pushed = mfab_load(&ring->control->sides[MFAB_PUSH_SIDE].ticket); /* [overrun] */
  uint64_t overrun =
      mfab_min(span.count, mfab_excess(mfab_team_leaders(team, pushed), span.position + ring->slots));
  mfab_ring_count_unmet(ring, team, overrun);
  return (uint32_t)overrun;
}

#endif
