/* Which tiles are chosen, and why. Nothing here reads slots, time or the trust in ranks. */
#ifndef MFAB_CONSENSUS_SELECT_H
#define MFAB_CONSENSUS_SELECT_H

#include "consensus/decide/trust.h"
#include "consensus/sort.h"

MFAB_BEGIN_DECLS

typedef struct mfab_selector {
  const mfab_config_t *config;
  mfab_rules_t rules; /* for the next round */
  mfab_observer_trust_t observers;
  mfab_producer_trust_t *producers; /* in the config's order */
  uint64_t producer_version;        /* rises when any of them changes */
  uint32_t next_explorer;
  const mfab_config_t *coming; /* NULL, or the config that it changes over to at that one's round */
  mfab_producer_trust_t *coming_producers;

  /* For when something favours a tile, so that the keys are not best first. */
  mfab_ranked_t *picks;
  uint64_t *sorted_keys;
  uint16_t *sorted_tags;
  uint64_t *sorted_labels;
} mfab_selector_t;

/* Free it also after a failure. */
mfab_status_t mfab_selector_init(mfab_selector_t *selector, const mfab_config_t *config);
void mfab_selector_free(mfab_selector_t *selector);

mfab_status_t mfab_selector_prepare(mfab_selector_t *selector, const mfab_config_t *coming);
/* The trust in a holding of `config`, which is the selector's own or the coming one. */
mfab_producer_trust_t mfab_selector_trust(const mfab_selector_t *selector, const mfab_config_t *config,
                                          const mfab_holding_t *holding);

/* Brings the trust in `plots` up to date. */
void mfab_selector_weigh(const mfab_selector_t *selector, mfab_plot_t *plots, uint32_t count);

/* Fills a choice, with no rank yet, for each of the tally's candidates, best first. Returns the tally with
 * its candidates in that order, which lasts until the next call. Then learns from the tally's insight, and
 * moves on to the next round. */
mfab_ballot_t mfab_select(mfab_selector_t *selector, const mfab_ballot_t *tally, mfab_choice_t *choices);

MFAB_END_DECLS
#endif
