/* Trust in observers and producers, learnt from insight. It decides which tiles are chosen. */
#ifndef MFAB_CONSENSUS_TRUST_H
#define MFAB_CONSENSUS_TRUST_H

#include "consensus/tally.h"

MFAB_BEGIN_DECLS

typedef struct mfab_observer_trust {
  int32_t skill[MFAB_MAX_OBSERVERS]; /* from -MFAB_TRUST_ONE to MFAB_TRUST_ONE */
  uint32_t trust[MFAB_MAX_OBSERVERS];
} mfab_observer_trust_t;

void mfab_observer_trust_init(mfab_observer_trust_t *observers, const mfab_terms_t *terms);
/* Takes an entry of MFAB_ACCOUNT_OBSERVER, from a round that lasts `interval_ms`. */
void mfab_observer_trust_learn(mfab_observer_trust_t *observers, const mfab_entry_t *entry,
                               uint32_t interval_ms);
/* Turns the skills into trust. */
void mfab_observer_trust_update(mfab_observer_trust_t *observers, const mfab_terms_t *terms);
uint32_t mfab_observer_weight(const mfab_observer_trust_t *observers, const mfab_terms_t *terms,
                              uint32_t observer);

typedef struct mfab_producer_trust {
  uint32_t trust;
  uint32_t dull;
} mfab_producer_trust_t;

/* What a producer starts with: the trust in its terms, or else full trust. */
mfab_producer_trust_t mfab_producer_trust_given(const mfab_producer_terms_t *terms);
/* Takes an entry of MFAB_ACCOUNT_DULL or MFAB_ACCOUNT_PRODUCER. */
void mfab_producer_trust_learn(mfab_producer_trust_t *producer, const mfab_entry_t *entry,
                               uint32_t interval_ms);

MFAB_END_DECLS
#endif
