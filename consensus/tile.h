/* The arithmetic of one tile, from its observers' scores to its key. Kernels and their CPU twins share it. */
#ifndef MFAB_CONSENSUS_TILE_H
#define MFAB_CONSENSUS_TILE_H

#include <mailfab/decision.h>
#include <mailfab/signal.h>

#include <string.h>

#ifdef __CUDACC__
#define MFAB_TILE_MATH static __host__ __device__ __forceinline__
#else
#define MFAB_TILE_MATH static inline __attribute__((always_inline))
#endif
#ifdef __CUDA_ARCH__
#define MFAB_EACH_OBSERVER _Pragma("unroll")
#else
#define MFAB_EACH_OBSERVER
#endif

enum {
  MFAB_SCORE_ONE = 1 << 24,   /* scores up to 1 lie below this */
  MFAB_SCORE_LIMIT = 3 << 23, /* and all scores below this */
  MFAB_BITS_OF_ONE = 0x3f800000,
  MFAB_SPARED_BITS = 7, /* of the float, in a score above 1 */
  MFAB_TRUST_ONE = 1 << 16,
  MFAB_TILE_BITS = 23,
  MFAB_PRODUCER_BITS = 14,
  MFAB_MERIT_BITS = 25, /* enough for the quarter that a pin adds */
  MFAB_CLASS_SHIFT = MFAB_TILE_BITS + MFAB_PRODUCER_BITS + MFAB_MERIT_BITS,
  MFAB_TILE_MASK = (1 << MFAB_TILE_BITS) - 1,
  MFAB_PRODUCER_MASK = (1 << MFAB_PRODUCER_BITS) - 1,
  MFAB_MERIT_MASK = (1 << MFAB_MERIT_BITS) - 1,
};

/* A higher class wins, whatever the merit. */
typedef enum mfab_class {
  MFAB_CLASS_SCORE,
  MFAB_CLASS_EXPLORE,
  MFAB_CLASS_FLOOR,
  MFAB_CLASS_REVISIT,
} mfab_class_t;

/* How an observer's score for a tile compares with its score for an arbitrary tile of the same producer. */
enum { MFAB_VOTE_NONE, MFAB_VOTE_BELOW, MFAB_VOTE_LEVEL, MFAB_VOTE_ABOVE, MFAB_VOTE_BITS = 2 };

/* In place of a producer's index at this home. */
enum { MFAB_ELSEWHERE = -1, MFAB_UNKNOWN_PRODUCER = -2 };

/* What a round's keys depend on, beside the tiles. The same on every rank. */
typedef struct mfab_rules {
  uint64_t round;
  uint64_t hold_bar; /* a hold whose key would lie below this raises no merit */
  uint32_t focus;
  uint32_t observers;
  uint32_t min_score;
  uint32_t limited;    /* whether any producer has a cap or a floor */
  uint32_t floor_turn; /* the producer id whose floor is served first */
  uint32_t revisit;
  uint32_t revisit_phase;
  uint32_t explore_first; /* of the `explore_ids` producer ids from here, cyclically, */
  uint32_t explore_ids;
  uint32_t explore_below; /* those with less trust than this get a slot */
  uint32_t weights[MFAB_MAX_OBSERVERS];
} mfab_rules_t;

/* A producer, as its home sees it. */
typedef struct mfab_plot {
  uint32_t producer;
  uint32_t first; /* the index of its tile 0 among the home's tiles */
  uint32_t tiles;
  uint32_t revisit_phase;
  uint32_t trust;
  uint32_t dull; /* how high its tiles have lately scored without giving insight */
  uint32_t cap;  /* 0 is none */
  uint32_t floor;
} mfab_plot_t;

typedef struct mfab_pin {
  uint64_t until : 48; /* the first round in which it no longer holds */
  uint64_t rank : 16;
} mfab_pin_t;

/* A home's tiles in one round. A reading is a score plus one, and 0 where there is none. */
typedef struct mfab_field {
  uint32_t tiles;
  uint32_t plot_count;
  const mfab_plot_t *plots; /* by `first` */
  const int16_t *plot_of;   /* by producer id */
  const float *map;         /* a score for each tile, or else */
  const uint32_t *readings; /* [observer][tile] */
  const mfab_pin_t *pins;   /* NULL without pinning */
  const uint32_t *holds;    /* 0 for a tile that is not held; NULL before the first */
} mfab_field_t;

/* A hold is its tile's least merit plus one. One that rests has a period above that, and raises the merit
 * only once in so many rounds. */
enum { MFAB_MOST_HOLD_PERIOD = UINT32_MAX >> MFAB_MERIT_BITS };

/* A tag is the rank that a tile is pinned to plus one, or 0, and at most one of these flags. */
enum {
  MFAB_TAG_HELD = 1 << 14,  /* it owes its merit or its key to its hold */
  MFAB_TAG_FAINT = 1 << 15, /* its score is too low, so only a revisit gave it a key */
};

/* What only its home needs to know of a shortlisted tile. */
typedef struct mfab_note {
  uint32_t score;
  uint32_t votes; /* MFAB_VOTE_BITS for each observer */
} mfab_note_t;

/* A view of a shortlist, by falling key. Its first three arrays lie one after another. */
typedef struct mfab_list {
  uint32_t count;
  uint64_t *keys;
  mfab_note_t *notes;
  uint16_t *tags;
  const uint64_t *labels; /* NULL unless the host adds them */
} mfab_list_t;

enum { MFAB_LIST_BYTES_PER_TILE = sizeof(uint64_t) + sizeof(mfab_note_t) + sizeof(uint16_t) };

MFAB_TILE_MATH mfab_list_t mfab_list_in(uint64_t *memory, uint32_t count) {
  mfab_list_t list = {count, memory, (mfab_note_t *)(memory + count),
                      (uint16_t *)(memory + 2 * (size_t)count), NULL};
  return list;
}

MFAB_TILE_MATH int32_t mfab_tag_rank(uint16_t tag) {
  return (tag & ~(MFAB_TAG_HELD | MFAB_TAG_FAINT)) - 1;
}

/* Up to 1 a score is in fixed point. Above that it is the float's own bits, which rise with it, rounded up.
 */
MFAB_TILE_MATH uint32_t mfab_reading(float score) {
  if (!(score >= 0.0F))
    return 0;
  if (score > 1.0F) {
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return MFAB_SCORE_ONE + 1 + ((bits - MFAB_BITS_OF_ONE - 1) >> MFAB_SPARED_BITS);
  }
  uint32_t scaled = (uint32_t)(score * (float)MFAB_SCORE_ONE);
  return scaled < MFAB_SCORE_ONE ? scaled + 1 : (uint32_t)MFAB_SCORE_ONE;
}

MFAB_TILE_MATH float mfab_merit_as_score(uint32_t merit) {
  if (merit < MFAB_SCORE_ONE)
    return (float)merit / (float)MFAB_SCORE_ONE;
  uint32_t bits = MFAB_BITS_OF_ONE + ((merit - MFAB_SCORE_ONE + 1) << MFAB_SPARED_BITS);
  float score;
  memcpy(&score, &bits, sizeof score);
  return score;
}

MFAB_TILE_MATH bool mfab_score_is_bad(float score) {
  return !mfab_reading(score) && score != MFAB_NO_SCORE;
}

/* The least reading that, with those below it, holds half of the weight. A constant `width`, at least the
 * number of observers, lets a kernel keep them all in registers. */
MFAB_TILE_MATH uint32_t mfab_median(const mfab_rules_t *rules, const mfab_field_t *field, uint32_t index,
                                    uint32_t width) {
  uint32_t readings[MFAB_MAX_OBSERVERS];
  uint32_t weights[MFAB_MAX_OBSERVERS];
  uint32_t total = 0;
  MFAB_EACH_OBSERVER
  for (uint32_t o = 0; o < width; o++) {
    readings[o] = o < rules->observers ? field->readings[(size_t)o * field->tiles + index] : 0;
    weights[o] = readings[o] ? rules->weights[o] : 0;
    total += weights[o];
  }
  uint32_t median = UINT32_MAX;
  MFAB_EACH_OBSERVER
  for (uint32_t o = 0; o < width; o++) {
    uint32_t below = 0;
    MFAB_EACH_OBSERVER
    for (uint32_t other = 0; other < width; other++)
      below += readings[other] <= readings[o] ? weights[other] : 0;
    if (2 * below >= total && readings[o] < median)
      median = readings[o];
  }
  return total ? median : 0;
}

MFAB_TILE_MATH uint32_t mfab_fuse(const mfab_rules_t *rules, const mfab_field_t *field, uint32_t index) {
  if (field->map)
    return mfab_reading(field->map[index]);
  if (rules->observers <= 4)
    return mfab_median(rules, field, index, 4);
  if (rules->observers <= 8)
    return mfab_median(rules, field, index, 8);
  return mfab_median(rules, field, index, MFAB_MAX_OBSERVERS);
}

MFAB_TILE_MATH const mfab_plot_t *mfab_plot_at(const mfab_field_t *field, uint32_t index) {
  uint32_t low = 0;
  uint32_t high = field->plot_count;
  while (high - low > 1) {
    uint32_t middle = (low + high) / 2;
    if (field->plots[middle].first <= index)
      low = middle;
    else
      high = middle;
  }
  return &field->plots[low];
}

/* Distrust does not discount the part of a score that the producer's false alarms have not reached. */
MFAB_TILE_MATH uint32_t mfab_merit(const mfab_plot_t *plot, uint32_t score) {
  uint32_t trusted = (uint32_t)((uint64_t)score * plot->trust / MFAB_TRUST_ONE);
  uint32_t surprise = score > plot->dull ? score - plot->dull : 0;
  return trusted > surprise ? trusted : surprise;
}

/* class | merit + 1 | ~producer | ~tile. Keys are unique, a higher one wins, and 0 is no key. */
MFAB_TILE_MATH uint64_t mfab_key(mfab_class_t kind, uint32_t merit, uint32_t producer, uint32_t tile) {
  return (uint64_t)kind << MFAB_CLASS_SHIFT | (uint64_t)(merit + 1) << (MFAB_PRODUCER_BITS + MFAB_TILE_BITS) |
         (uint64_t)(MFAB_PRODUCER_MASK - producer) << MFAB_TILE_BITS | (MFAB_TILE_MASK - tile);
}

MFAB_TILE_MATH mfab_class_t mfab_key_class(uint64_t key) {
  return (mfab_class_t)(key >> MFAB_CLASS_SHIFT);
}

MFAB_TILE_MATH uint32_t mfab_key_tile(uint64_t key) {
  return ~(uint32_t)key & MFAB_TILE_MASK;
}

/* In a floor's key the producer's place in the turn comes before the merit: class | ~turn | merit | ~tile. */
MFAB_TILE_MATH uint32_t mfab_key_producer(uint64_t key, uint32_t floor_turn) {
  if (mfab_key_class(key) != MFAB_CLASS_FLOOR)
    return ~(uint32_t)(key >> MFAB_TILE_BITS) & MFAB_PRODUCER_MASK;
  return (~(uint32_t)(key >> (MFAB_MERIT_BITS + MFAB_TILE_BITS)) + floor_turn) & MFAB_PRODUCER_MASK;
}

/* Without the quarter that a pin adds. */
MFAB_TILE_MATH uint32_t mfab_key_merit(uint64_t key, uint16_t tag) {
  uint32_t shift = MFAB_TILE_BITS + (mfab_key_class(key) == MFAB_CLASS_FLOOR ? 0 : MFAB_PRODUCER_BITS);
  uint32_t merit = ((uint32_t)(key >> shift) - 1) & MFAB_MERIT_MASK;
  return mfab_tag_rank(tag) < 0 ? merit : 4 * (merit + 1) / 5;
}

/* The quick accessors, for a plain key: one of MFAB_CLASS_SCORE that has no tag. */
MFAB_TILE_MATH uint64_t mfab_plain_merit(uint64_t key) {
  return (key >> (MFAB_PRODUCER_BITS + MFAB_TILE_BITS)) - 1;
}

MFAB_TILE_MATH uint32_t mfab_plain_producer(uint64_t key) {
  return ~(uint32_t)(key >> MFAB_TILE_BITS) & MFAB_PRODUCER_MASK;
}

/* Whether a key is such a one, with a merit in range. */
MFAB_TILE_MATH bool mfab_is_plain(uint64_t key, uint16_t tag) {
  return !tag && mfab_plain_merit(key) < MFAB_SCORE_LIMIT;
}

MFAB_TILE_MATH bool mfab_is_pinned(const mfab_rules_t *rules, const mfab_field_t *field, uint32_t index) {
  return field->pins && rules->round < field->pins[index].until;
}

MFAB_TILE_MATH uint32_t mfab_hold_on(const mfab_rules_t *rules, const mfab_field_t *field,
                                     const mfab_plot_t *plot, uint32_t tile) {
  uint32_t hold = field->holds ? field->holds[plot->first + tile] : 0;
  uint32_t period = hold >> MFAB_MERIT_BITS;
  if (period && ((uint32_t)rules->round + plot->producer + tile) % period != 0)
    return 1;
  hold &= MFAB_MERIT_MASK;
  return hold && mfab_key(MFAB_CLASS_SCORE, hold - 1, plot->producer, tile) < rules->hold_bar ? 1 : hold;
}

/* The key of a tile before caps, floors and exploration. Nothing gives one to a tile without a reading, whose
 * producer may have no frame in this round. */
MFAB_TILE_MATH uint64_t mfab_tile_key(const mfab_rules_t *rules, const mfab_field_t *field, uint32_t index,
                                      uint32_t reading) {
  const mfab_plot_t *plot = mfab_plot_at(field, index);
  uint32_t tile = index - plot->first;
  bool due =
      rules->revisit && ((uint64_t)rules->revisit_phase + plot->revisit_phase + tile) % rules->revisit == 0;
  uint32_t hold = mfab_hold_on(rules, field, plot, tile);
  if (!reading || (!due && !hold && reading - 1 <= rules->min_score))
    return 0;
  uint32_t merit = mfab_merit(plot, reading - 1);
  merit = hold > merit ? hold - 1 : merit;
  if (mfab_is_pinned(rules, field, index))
    merit += merit / 4;
  return mfab_key(due ? MFAB_CLASS_REVISIT : MFAB_CLASS_SCORE, merit, plot->producer, tile);
}

MFAB_TILE_MATH bool mfab_rules_limit_producers(const mfab_rules_t *rules) {
  return rules->limited || rules->explore_ids;
}

/* How many of a producer's best keys are promoted. */
MFAB_TILE_MATH uint32_t mfab_promotions(const mfab_rules_t *rules, const mfab_plot_t *plot) {
  if (plot->floor)
    return plot->floor;
  return ((plot->producer - rules->explore_first) & MFAB_PRODUCER_MASK) < rules->explore_ids &&
         plot->trust < rules->explore_below;
}

/* Drops a key below the producer's `kept`, and promotes one from its `promoted` up. Neither bound is 0. */
MFAB_TILE_MATH uint64_t mfab_limit_key(const mfab_rules_t *rules, const mfab_plot_t *plot, uint64_t key,
                                       uint64_t kept, uint64_t promoted) {
  if (key < kept)
    return 0;
  if (key < promoted || mfab_key_class(key) != MFAB_CLASS_SCORE)
    return key;
  if (!plot->floor)
    return key | (uint64_t)MFAB_CLASS_EXPLORE << MFAB_CLASS_SHIFT;
  uint64_t turn = ~(mfab_key_producer(key, rules->floor_turn) - rules->floor_turn) & MFAB_PRODUCER_MASK;
  uint64_t merit = key >> (MFAB_PRODUCER_BITS + MFAB_TILE_BITS);
  return (uint64_t)MFAB_CLASS_FLOOR << MFAB_CLASS_SHIFT | turn << (MFAB_MERIT_BITS + MFAB_TILE_BITS) |
         merit << MFAB_TILE_BITS | (key & MFAB_TILE_MASK);
}

MFAB_TILE_MATH uint64_t mfab_scramble(uint64_t bits) {
  bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 29) * 0xd1342543de82ef95U;
  return bits ^ bits >> 32;
}

/* Only chosen tiles give insight, so an observer that scored everything 1 would seem to predict it.
 * Comparing with a control tile shows whether the observer tells tiles apart. */
MFAB_TILE_MATH uint32_t mfab_votes(const mfab_rules_t *rules, const mfab_field_t *field,
                                   const mfab_plot_t *plot, uint32_t tile) {
  uint64_t draw = mfab_scramble(rules->round << (MFAB_PRODUCER_BITS + MFAB_TILE_BITS) |
                                (uint64_t)plot->producer << MFAB_TILE_BITS | tile);
  uint32_t control = (uint32_t)((draw >> 32) * plot->tiles >> 32);
  uint32_t votes = 0;
  for (uint32_t o = 0; o < rules->observers; o++) {
    const uint32_t *readings = field->readings + (size_t)o * field->tiles + plot->first;
    uint32_t mine = readings[tile];
    uint32_t other = readings[control];
    uint32_t vote = MFAB_VOTE_BELOW + (mine >= other) + (mine > other);
    votes |= (mine ? vote : (uint32_t)MFAB_VOTE_NONE) << (MFAB_VOTE_BITS * o);
  }
  return votes;
}

MFAB_TILE_MATH void mfab_enlist(const mfab_rules_t *rules, const mfab_field_t *field, mfab_list_t list,
                                uint32_t place, uint64_t key) {
  const mfab_plot_t *plot = &field->plots[field->plot_of[mfab_key_producer(key, rules->floor_turn)]];
  uint32_t tile = mfab_key_tile(key);
  uint32_t index = plot->first + tile;
  mfab_note_t note = {mfab_fuse(rules, field, index) - 1,
                      field->map ? 0 : mfab_votes(rules, field, plot, tile)};
  uint32_t pin = mfab_is_pinned(rules, field, index) ? (uint32_t)field->pins[index].rank + 1 : 0;
  uint32_t hold = mfab_hold_on(rules, field, plot, tile);
  bool faint = note.score <= rules->min_score;
  bool held = hold && (faint || hold - 1 > mfab_merit(plot, note.score));
  list.keys[place] = key;
  list.notes[place] = note;
  list.tags[place] = (uint16_t)(pin | (held ? MFAB_TAG_HELD : faint ? MFAB_TAG_FAINT : 0));
}

#endif
