/* What a ballot holds: the best candidates of some ranks, and entries on what became of their earlier tiles.
 * The merged ballot of all ranks is the tally, from which every rank takes the same decision. */
#ifndef MFAB_CONSENSUS_TALLY_H
#define MFAB_CONSENSUS_TALLY_H

#include "consensus/proposal.h"

MFAB_BEGIN_DECLS

enum {
  MFAB_INSIGHT_ONE = 255,
  MFAB_PANEL_SEATS = 7, /* the most ratings of one worker that count */
  MFAB_AGE_LOST = 32,   /* a tile's age is the decisions taken while it was away, up to this */

  MFAB_BEAT_MS = 100, /* rates are given for rounds this long, as they are taken to be if no rank knows */
  MFAB_MOST_INTERVAL_MS = 3000,
};

/*                           id        count                        sum */
typedef enum mfab_account {
  MFAB_ACCOUNT_ENDED,    /* ending     tiles */
  MFAB_ACCOUNT_OBSERVER, /* observer   insight of tiles it scored   the same, times 0, 1 or 2 by its vote */
  MFAB_ACCOUNT_DULL,     /* producer   1                            its highest score that gave no insight */
  MFAB_ACCOUNT_PRODUCER, /* producer   tiles with insight           their insight */
  MFAB_ACCOUNT_LOAD,     /* worker     tiles held or analysed       those analysed */
  MFAB_ACCOUNT_RATING,   /* see below  tiles returned               their ages */
  MFAB_ACCOUNT_SEAT,     /* newcomer   voters who would seat it */
  MFAB_ACCOUNT_LEAVING,  /* rank       1 */
  MFAB_ACCOUNT_INTERVAL, /* 0          ranks that know it           their milliseconds to a round */
  MFAB_ACCOUNT_MARK,     /* producer   1                            its mark */
} mfab_account_t;

/* Tiles that are in none of these, and in no load, are lost. So a dead home need report nothing. */
enum { MFAB_ANALYSED, MFAB_EXPIRED, MFAB_DEMOTED, MFAB_ENDINGS };

typedef struct mfab_entry {
  uint32_t key;
  uint32_t count;
  uint64_t sum;
} mfab_entry_t;

enum { MFAB_ACCOUNT_SHIFT = 24 };

static inline uint32_t mfab_entry_key(mfab_account_t account, uint32_t id) {
  return (uint32_t)account << MFAB_ACCOUNT_SHIFT | id;
}

static inline mfab_account_t mfab_entry_account(const mfab_entry_t *entry) {
  return (mfab_account_t)(entry->key >> MFAB_ACCOUNT_SHIFT);
}

static inline uint32_t mfab_entry_id(const mfab_entry_t *entry) {
  return entry->key & ((1U << MFAB_ACCOUNT_SHIFT) - 1);
}

/* A merge keeps a worker's first MFAB_PANEL_SEATS ratings. Raters are numbered from a rank that moves with
 * the step, so that all are heard in turn. */
static inline uint32_t mfab_rating_id(uint32_t ranks, uint64_t step, uint32_t worker, uint32_t rater) {
  return worker * MFAB_MAX_RANKS + (uint32_t)((rater + step) % ranks);
}

static inline uint32_t mfab_rating_worker(uint32_t id) {
  return id / MFAB_MAX_RANKS;
}

static inline uint32_t mfab_rating_rater(uint32_t ranks, uint64_t step, uint32_t id) {
  return (id % MFAB_MAX_RANKS + ranks - (uint32_t)(step % ranks)) % ranks;
}

typedef enum mfab_motion {
  MFAB_MOTION_ROUND,
  MFAB_MOTION_SETTLE, /* only counts tiles */
} mfab_motion_t;

/* On the wire it is followed by any proposal, the keys, any labels, the entries and any tags, in the host's
 * byte order. */
typedef struct mfab_ballot_head {
  uint64_t step;   /* counts the tallies before it */
  uint64_t digest; /* of the decisions before it */
  uint32_t epoch;  /* of the membership that cast it */
  uint32_t sent_in_epoch;
  uint8_t motion;
  uint8_t labelled;    /* 0 or 1; without labels they all count as 0 */
  uint16_t floor_turn; /* which its keys depend on */
  uint32_t flags;
  uint32_t candidates;
  uint16_t entries;
  uint8_t untagged; /* 0 or 1: every tag is 0, and the wire leaves them out */
  uint8_t proposes; /* 0 or 1, and only in a round */
} mfab_ballot_head_t;

/* A view: it owns nothing. */
typedef struct mfab_ballot {
  mfab_ballot_head_t head;
  const uint64_t *keys; /* falling */
  const uint16_t *tags;
  const mfab_entry_t *entries; /* by rising key */
  const uint64_t *labels;
  const mfab_packed_proposal_t *proposal; /* the first of those that were merged */
} mfab_ballot_t;

static inline bool mfab_ballot_has_tags(const mfab_ballot_t *ballot) {
  if (ballot->head.untagged)
    return false;
  uint16_t any = 0;
  for (uint32_t i = 0; i < ballot->head.candidates; i++)
    any |= ballot->tags[i];
  return any != 0;
}

/* Whether there are keys, and all are plain. Since they fall, the first and the last answer for the rest. */
static inline bool mfab_ballot_is_plain(const mfab_ballot_t *ballot) {
  uint32_t count = ballot->head.candidates;
  return count > 0 && mfab_is_plain(ballot->keys[0], 0) && mfab_is_plain(ballot->keys[count - 1], 0) &&
         !mfab_ballot_has_tags(ballot);
}

MFAB_END_DECLS
#endif
