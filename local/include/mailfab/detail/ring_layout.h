/* A ring's memory, and the arithmetic of its positions. Not a stable interface; any change here changes
 * MFAB_RING_LAYOUT. */
#ifndef MAILFAB_DETAIL_RING_LAYOUT_H
#define MAILFAB_DETAIL_RING_LAYOUT_H

#include <mailfab/detail/team.h>
#include <mailfab/pbm.h>

/* Two neighbouring lines of 128 bytes share a slice of a GPU's L2, and with it the rate of atomics. */
#define MFAB_OWN_LINE __attribute__((aligned(256)))
#define MFAB_RARELY(condition) __builtin_expect((condition), 0)

/* A view's `layout` tells its kind. A kernel refuses a kind that its headers did not know. */
enum {
  MFAB_RING_WHOLE = 0x4d460002,
  MFAB_RING_SENDER = 0x4d460102, /* the pushing half of a split ring; see split.h */
  MFAB_RING_SOURCE = 0x4d460202, /* a popping half, which only an inbox's view leads to */
  MFAB_RING_INBOX = 0x4d460302,  /* a whole ring, merged with sources; see merge.h */
  MFAB_RING_SEALED = 0x4d460203, /* a source whose sender is lost: it ends at its stored frontier */
};

MFAB_INLINE bool mfab_ring_is_source(const mfab_pbm_view_t *ring) {
  return (ring->layout | 1) == MFAB_RING_SEALED;
}

enum { MFAB_PUSH_SIDE = 0, MFAB_RING_SIDES = 1 + MFAB_PBM_MAX_SUBSCRIPTIONS };

typedef struct mfab_ring_side {
  MFAB_OWN_LINE uint64_t asked;  /* granted, plus any excess that is about to be given back */
  MFAB_OWN_LINE uint64_t ticket; /* the next position to hand out */
  MFAB_OWN_LINE uint64_t done;   /* every position below is finished; it lags until someone scans */
  MFAB_OWN_LINE uint64_t unmet;  /* pushes refused, or records missed */
  uint64_t skipped_to;
  uint64_t origin;
  uint64_t merged; /* in an inbox: the records that this side has claimed from all its rings */
  uint64_t served; /* in an inbox: the ring that this side was last served from */
} mfab_ring_side_t;

/* At the sender, and stored only by one receiver. */
typedef struct mfab_ring_credit {
  uint64_t open;    /* the receiver holds no push back */
  uint64_t watched; /* the receiver has had a lossy subscription */
  /* For each segment, there follow the laps that the receiver has released. */
} mfab_ring_credit_t;

/* One receiver of a sender. */
typedef struct mfab_ring_target {
  unsigned char *records;
  uint8_t *in_use; /* the source's flag in its inbox */
  mfab_ring_credit_t *credit;
} mfab_ring_target_t;

enum { MFAB_NEAR_TARGETS = 3 };

/* The first targets' slots stand beside their count, so that one load finds them. */
typedef struct __attribute__((aligned(16))) mfab_ring_fan {
  uint64_t count;
  unsigned char *near[MFAB_NEAR_TARGETS];
} mfab_ring_fan_t;

/* How a ring is joined to others. After set-up only `parked` changes, unless a peer is lost. */
typedef struct mfab_ring_links {
  mfab_ring_fan_t fan; /* this and the next two are a sender's */
  const mfab_ring_target_t *targets;
  uint64_t *bell;             /* host memory, which the newest push sets to 1; or null */
  mfab_pbm_view_t view;       /* of this ring */
  mfab_ring_credit_t *credit; /* a source's, at its sender */
  uint64_t parked;            /* where the records start that wait in a source for a first subscription */
  uint32_t ring_count;        /* of an inbox, whose controls lie in a row, its whole ring's first */
} mfab_ring_links_t;

typedef struct mfab_ring_control {
  MFAB_OWN_LINE uint64_t push_limit;
  uint64_t full_at;                /* the highest limit at which a newcomer's ask came short */
  MFAB_OWN_LINE uint64_t reliable; /* masks of sides */
  uint64_t lossy;
  mfab_ring_side_t sides[MFAB_RING_SIDES];
  MFAB_OWN_LINE mfab_ring_links_t links;
} mfab_ring_control_t;

typedef struct mfab_ring_span {
  uint64_t position;
  uint32_t count;
  uint32_t slot;          /* of its first record; the span may wrap */
  unsigned char *records; /* of the ring that it lies in */
  uint32_t slots;
  uint16_t ring; /* which of an inbox's */
  uint8_t log_segment;
  bool kept : 1;    /* a sender's own slots need its records too */
  bool watched : 1; /* a lossy reader may meet a sender's stores */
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
  uint32_t slot = index << ring->log_segment | within;
  mfab_ring_span_t span = {position,          count, slot, ring->records, ring->slots, 0,
                           ring->log_segment, true,  false};
  return span;
}

MFAB_INLINE unsigned char *mfab_ring_record(const mfab_pbm_view_t *ring, mfab_ring_span_t span,
                                            uint32_t index) {
  uint32_t slot = span.slot + index;
  return span.records + (size_t)(slot < span.slots ? slot : slot - span.slots) * ring->record_bytes;
}

/* How many of the span's records lie before the ring wraps. */
MFAB_INLINE uint32_t mfab_ring_first_run(mfab_ring_span_t span) {
  return (uint32_t)mfab_min(span.count, span.slots - span.slot);
}

MFAB_INLINE uint64_t *mfab_ring_tallies(const mfab_pbm_view_t *ring, unsigned side) {
  return ring->tallies + (size_t)side * ring->segments;
}

/* The part of a span that lies in one segment. */
typedef struct mfab_ring_piece {
  uint32_t segment; /* the segment's index */
  uint32_t begin;   /* within the segment */
  uint32_t end;
} mfab_ring_piece_t;

MFAB_INLINE uint32_t mfab_ring_pieces(const mfab_pbm_view_t *ring, mfab_ring_span_t span) {
  uint32_t last = (1U << ring->log_segment) - 1;
  return ((span.slot & last) + span.count + last) >> ring->log_segment;
}

MFAB_INLINE mfab_ring_piece_t mfab_ring_piece(const mfab_pbm_view_t *ring, mfab_ring_span_t span,
                                              uint32_t number) {
  uint32_t size = 1U << ring->log_segment;
  uint32_t begin = span.slot & (size - 1);
  uint32_t segment = (span.slot >> ring->log_segment) + number;
  mfab_ring_piece_t piece = {segment < ring->segments ? segment : segment - ring->segments,
                             number == 0 ? begin : 0,
                             (uint32_t)mfab_min(begin + span.count - number * size, size)};
  return piece;
}

#endif
