/* The state that every rank derives from the tallies alone, and so holds bit for bit alike. */
#ifndef MFAB_CONSENSUS_DECIDE_H
#define MFAB_CONSENSUS_DECIDE_H

#include "consensus/decide/bundle.h"
#include "consensus/decide/place.h"
#include "consensus/decide/rank_trust.h"
#include "consensus/decide/reconfigure.h"
#include "consensus/decide/seats.h"
#include "consensus/decide/select.h"

MFAB_BEGIN_DECLS

typedef struct mfab_totals {
  uint64_t chosen;
  uint64_t ended[MFAB_ENDINGS];
  uint64_t unplaced; /* those of the demoted that got no rank */
  uint64_t in_flight;
  uint64_t lost;
  uint64_t churn;
} mfab_totals_t;

typedef struct mfab_decider {
  const mfab_config_t *config; /* of the next round */
  mfab_reconfigurer_t reconfigurer;
  mfab_selector_t selector;
  mfab_placer_t placer;
  mfab_bundles_t bundles; /* empty without a bundler */
  mfab_rank_trust_t *ranks;
  mfab_seats_t seats;
  mfab_totals_t totals;
  uint64_t *analysed_by; /* by rank */
  uint64_t *chosen_of;   /* by producer, in the config's order */
  uint64_t *marks;       /* likewise: the last that a tally had, or 0 */
  uint64_t digest;

  mfab_decision_t decision;
  const mfab_reconfiguration_t *verdict; /* that came with it, or NULL */
  mfab_choice_t *choices;
  mfab_ballot_t chosen; /* the choices' keys and tags; may point into the tally */

  bool uncounted; /* the digest, the churn and `chosen_of` lack the last decision */
  /* The last counted decision's tiles, as a hash set with chains. Entry 0 ends a chain. */
  struct mfab_seen {
    uint64_t name : 40;
    uint64_t next : 24;
  } * seen;
  uint32_t *chains;
  uint32_t chain_bits;
} mfab_decider_t;

/* The config outlives it. Free it also after a failure. */
mfab_status_t mfab_decider_init(mfab_decider_t *decider, const mfab_config_t *config);
void mfab_decider_free(mfab_decider_t *decider);

/* Counts the tally's tiles and, if it is a round's, decides it. `present` marks the ranks that cast it. */
mfab_status_t mfab_decide(mfab_decider_t *decider, const mfab_ballot_t *tally, const bool *present);

/* Brings the digest, the churn and `chosen_of` up to date. The decision's user needs none of them, so this
 * can wait for an idle moment before the next ballot. The last tally must be unchanged until then. */
void mfab_decider_count(mfab_decider_t *decider);

/* Makes the first `count` of `seen`, from entry 1, the tiles of the last decision. */
void mfab_decider_chain(mfab_decider_t *decider, uint32_t count);

/* The rounds decided so far. */
static inline uint64_t mfab_decider_rounds(const mfab_decider_t *decider) {
  return decider->selector.rules.round;
}

/* As far as it is known. A round that is decided counts as the next. */
static inline const mfab_config_t *mfab_decider_config(const mfab_decider_t *decider, uint64_t round) {
  const mfab_config_t *coming = decider->reconfigurer.coming;
  return coming && round >= coming->round ? coming : decider->config;
}

MFAB_END_DECLS
#endif
