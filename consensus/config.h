/* What all ranks hold alike from one reconfiguration to the next: the settings, which never change, and the
 * producers. */
#ifndef MFAB_CONSENSUS_CONFIG_H
#define MFAB_CONSENSUS_CONFIG_H

#include "consensus/tile.h"

#include <mailfab/decision.h>
#include <mailfab/ftm.h>
#include <mailfab/link.h>
#include <mailfab/proposal.h>

MFAB_BEGIN_DECLS

typedef struct mfab_terms {
  uint32_t ranks;
  uint32_t slots; /* the most tiles that one worker may hold */
  uint32_t focus;
  uint32_t observers;
  uint32_t weights[MFAB_MAX_OBSERVERS]; /* at most MFAB_TRUST_ONE */
  uint32_t doubts[MFAB_MAX_OBSERVERS];  /* how far each observer's skill starts below MFAB_TRUST_ONE */
  uint32_t max_tiles;                   /* that a proposal may give a rank */
  uint32_t min_score;
  uint32_t cap;
  uint32_t floor;
  uint32_t pin;
  uint32_t revisit;
  bool live;
  bool no_hold;
  /* Of sending a tile, from 0 to 255. The same function on every rank. */
  uint32_t (*link_cost)(const void *context, uint32_t from, uint32_t to);
  const void *link_context;
  mfab_bundler_t bundle; /* may be NULL */
  void *bundle_context;
} mfab_terms_t;

typedef struct mfab_holding {
  uint32_t producer;
  uint32_t tiles;
  uint32_t home;
  mfab_producer_terms_t terms; /* with a trust only in the config that gives it one */

  /* The config fills these in. */
  uint32_t revisit_phase;
  uint64_t added_in; /* a round, as is the next */
  uint64_t since;    /* it has had these tiles at this home */
} mfab_holding_t;

typedef struct mfab_config {
  mfab_terms_t terms;
  uint64_t version; /* counts the configs before it */
  uint64_t round;   /* the first in which it is in force */
  uint32_t *room;   /* by rank: the most tiles that it may come to have */
  uint32_t producers;
  mfab_holding_t *holdings;             /* by rising id */
  int16_t index_of[MFAB_MAX_PRODUCERS]; /* in `holdings`, or MFAB_UNKNOWN_PRODUCER */
  /* The holdings again by id, for the loops over every tile of a ballot. An unknown producer has no tiles. */
  uint32_t tiles_of[MFAB_MAX_PRODUCERS];
  uint16_t home_of[MFAB_MAX_PRODUCERS];
} mfab_config_t;

/* Sets `observers` and `weights`. NULL weights are equal. */
mfab_status_t mfab_terms_weigh(mfab_terms_t *terms, uint32_t observers, const float *weights);

/* Sets `doubts`, once there are `observers`. NULL skills are full. */
mfab_status_t mfab_terms_set_skills(mfab_terms_t *terms, const float *skills);
mfab_status_t mfab_terms_check_producer(const mfab_terms_t *terms, uint32_t id,
                                        const mfab_producer_terms_t *own);

/* A producer's cap or floor, from its own and the job's. 0 is none. */
static inline uint32_t mfab_own_limit(uint32_t own, uint32_t jobs) {
  if (own == MFAB_EXEMPT)
    return 0;
  return own ? own : jobs;
}

/* Refuses terms that are past a limit, or that cannot be kept. `holdings` may come in any order. */
mfab_status_t mfab_config_create(const mfab_terms_t *terms, const mfab_holding_t *holdings, size_t count,
                                 mfab_config_t **config);
/* The config that checked changes make of `config`, from `round` on. Only the ranks in `present` can be given
 * a producer. */
mfab_status_t mfab_config_amend(const mfab_config_t *config, const mfab_change_t *changes, uint32_t count,
                                uint64_t round, const bool *present, mfab_config_t **amended);
/* A config that another rank has, with the rounds and phases that are in its holdings. */
mfab_status_t mfab_config_restore(const mfab_terms_t *terms, const mfab_holding_t *holdings, size_t count,
                                  uint64_t version, uint64_t round, const uint32_t *room,
                                  mfab_config_t **config);
void mfab_config_destroy(mfab_config_t *config);

/* The plot of a known producer with full trust, from tile `first` of its home. */
mfab_plot_t mfab_config_plot(const mfab_config_t *config, uint32_t producer, uint32_t first);

static inline bool mfab_config_knows(const mfab_config_t *config, uint32_t producer) {
  return producer < MFAB_MAX_PRODUCERS && config->index_of[producer] >= 0;
}

static inline const mfab_holding_t *mfab_config_holding(const mfab_config_t *config, uint32_t producer) {
  return &config->holdings[config->index_of[producer]];
}

/* Whether a tile of `round` is one that the producer has still, at the same home. */
static inline bool mfab_config_has_tiles_of(const mfab_config_t *config, uint32_t producer, uint64_t round) {
  return mfab_config_knows(config, producer) && mfab_config_holding(config, producer)->since <= round;
}

/* Whether an amended config leaves the producer's tiles as the one before had them. */
static inline bool mfab_config_keeps(const mfab_config_t *config, uint32_t producer) {
  return mfab_config_has_tiles_of(config, producer, config->round - 1);
}

/* The slots that a producer's floor can take. */
static inline uint32_t mfab_holding_floor(const mfab_holding_t *holding, const mfab_terms_t *terms) {
  uint32_t slots = mfab_own_limit(holding->terms.floor, terms->floor);
  return slots < terms->focus ? slots : terms->focus;
}

/* 0 unless its cap is below the focus. */
static inline uint32_t mfab_holding_cap(const mfab_holding_t *holding, const mfab_terms_t *terms) {
  uint32_t slots = mfab_own_limit(holding->terms.cap, terms->cap);
  return slots < terms->focus ? slots : 0;
}

MFAB_END_DECLS
#endif
