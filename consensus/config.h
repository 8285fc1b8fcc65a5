/* What all ranks fix before the first round: the settings, and each producer's home. */
#ifndef MFAB_CONSENSUS_CONFIG_H
#define MFAB_CONSENSUS_CONFIG_H

#include "consensus/tile.h"

#include <mailfab/decision.h>
#include <mailfab/ftm.h>
#include <mailfab/link.h>

MFAB_BEGIN_DECLS

typedef struct mfab_terms {
  uint32_t ranks;
  uint32_t slots; /* the most tiles that one worker may hold */
  uint32_t focus;
  uint32_t observers;
  uint32_t weights[MFAB_MAX_OBSERVERS]; /* at most MFAB_TRUST_ONE */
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
} mfab_holding_t;

typedef struct mfab_config {
  mfab_terms_t terms;
  uint32_t producers;
  mfab_holding_t *holdings;             /* by rising id */
  uint32_t *revisit_phases;             /* in the same order */
  int16_t index_of[MFAB_MAX_PRODUCERS]; /* in `holdings`, or MFAB_UNKNOWN_PRODUCER */
  /* The holdings again by id, for the loops over every tile of a ballot. An unknown producer has no tiles. */
  uint32_t tiles_of[MFAB_MAX_PRODUCERS];
  uint16_t home_of[MFAB_MAX_PRODUCERS];
} mfab_config_t;

/* Sets `observers` and `weights`. NULL weights are equal. */
mfab_status_t mfab_terms_weigh(mfab_terms_t *terms, uint32_t observers, const float *weights);

/* Refuses terms that are past a limit, or that cannot be kept. `holdings` may come in any order. */
mfab_status_t mfab_config_create(const mfab_terms_t *terms, const mfab_holding_t *holdings, size_t count,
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

MFAB_END_DECLS
#endif
