/* Bundles: the user's function picks from the chosen tiles, and says which must share a rank. */
#ifndef MFAB_CONSENSUS_BUNDLE_H
#define MFAB_CONSENSUS_BUNDLE_H

#include "consensus/decide/place.h"
#include "consensus/tally.h"

MFAB_BEGIN_DECLS

typedef struct mfab_bundles {
  uint32_t *of_choice;
  uint64_t *keys; /* of the choices that stay */
  uint16_t *tags;

  /* A bundle is placed as its best choice, its leader, would be. */
  uint32_t *leader_of; /* by bundle */
  uint32_t *sizes;     /* by leader, as are the next two */
  mfab_choice_t *leaders;
  uint16_t *leader_tags;
} mfab_bundles_t;

/* Free them also after a failure. */
mfab_status_t mfab_bundles_init(mfab_bundles_t *bundles, const mfab_terms_t *terms);
void mfab_bundles_free(mfab_bundles_t *bundles);

/* Asks the bundler, and takes the tiles without a bundle out of `choices`, `decision` and `chosen`. */
mfab_status_t mfab_bundles_form(mfab_bundles_t *bundles, const mfab_terms_t *terms, mfab_decision_t *decision,
                                mfab_choice_t *choices, mfab_ballot_t *chosen);
/* As mfab_place, but a bundle gets one rank, or none. Quotas then count bundles. */
uint32_t mfab_bundles_place(mfab_bundles_t *bundles, mfab_placer_t *placer, mfab_choice_t *choices,
                            uint32_t count);

MFAB_END_DECLS
#endif
