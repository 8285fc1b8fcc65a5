#include "consensus/decide/trust.h"

enum {
  /* In a round of one beat, an average moves by n / (n + memory) on n tiles, and by at most a half. */
  OBSERVER_MEMORY_TILES = 48,
  PRODUCER_MEMORY_TILES = 12,
  DULL_MEMORY_MS = 64 * MFAB_BEAT_MS, /* of rounds with a report */

  LEAST_OBSERVER_TRUST = MFAB_TRUST_ONE / 16,
  LEAST_PRODUCER_TRUST = MFAB_TRUST_ONE / 256,
  LEAST_TELLING_SKILL = MFAB_TRUST_ONE / 4,
  OBSERVER_TRUST_STEPS = 256, /* few enough that the sum of all weights fits 31 bits */
};

/* A tile counts for as long as its round lasts. */
static int64_t approach(int64_t value, int64_t target, int64_t evidence, int64_t memory,
                        uint32_t interval_ms) {
  evidence = (evidence < memory ? evidence : memory) * interval_ms;
  return value + (target - value) * evidence / (evidence + memory * MFAB_BEAT_MS);
}

void mfab_observer_trust_init(mfab_observer_trust_t *observers, const mfab_terms_t *terms) {
  for (uint32_t o = 0; o < MFAB_MAX_OBSERVERS; o++) {
    observers->skill[o] = MFAB_TRUST_ONE - (int32_t)terms->doubts[o];
    observers->trust[o] = MFAB_TRUST_ONE;
  }
  mfab_observer_trust_update(observers, terms);
}

void mfab_observer_trust_learn(mfab_observer_trust_t *observers, const mfab_entry_t *entry,
                               uint32_t interval_ms) {
  int32_t *skill = &observers->skill[mfab_entry_id(entry)];
  int64_t shown = (int64_t)(entry->sum * MFAB_TRUST_ONE / entry->count) - MFAB_TRUST_ONE;
  *skill = (int32_t)approach(*skill, shown, entry->count, (int64_t)OBSERVER_MEMORY_TILES * MFAB_INSIGHT_ONE,
                             interval_ms);
}

/* Full from two thirds of the best skill, so that good observers keep their given weights exactly, and
 * least from one third. */
static uint32_t trust_for_skill(int64_t skill, int64_t best) {
  if (best < LEAST_TELLING_SKILL)
    return MFAB_TRUST_ONE;
  int64_t trust = (3 * skill - best) * MFAB_TRUST_ONE / best;
  if (trust > MFAB_TRUST_ONE)
    return MFAB_TRUST_ONE;
  return trust < LEAST_OBSERVER_TRUST ? LEAST_OBSERVER_TRUST : (uint32_t)trust;
}

void mfab_observer_trust_update(mfab_observer_trust_t *observers, const mfab_terms_t *terms) {
  int32_t best = 0;
  for (uint32_t o = 0; o < terms->observers; o++)
    if (terms->weights[o] && observers->skill[o] > best)
      best = observers->skill[o];
  for (uint32_t o = 0; o < terms->observers; o++)
    observers->trust[o] = trust_for_skill(observers->skill[o], best);
}

uint32_t mfab_observer_weight(const mfab_observer_trust_t *observers, const mfab_terms_t *terms,
                              uint32_t observer) {
  return terms->weights[observer] * (observers->trust[observer] / (MFAB_TRUST_ONE / OBSERVER_TRUST_STEPS));
}

mfab_producer_trust_t mfab_producer_trust_given(const mfab_producer_terms_t *terms) {
  if (terms->trust == 0)
    return (mfab_producer_trust_t){.trust = MFAB_TRUST_ONE};
  uint32_t trust = (uint32_t)(terms->trust * MFAB_TRUST_ONE);
  return (mfab_producer_trust_t){.trust = trust < LEAST_PRODUCER_TRUST ? LEAST_PRODUCER_TRUST : trust,
                                 .dull = mfab_reading(terms->dull) - 1};
}

void mfab_producer_trust_learn(mfab_producer_trust_t *producer, const mfab_entry_t *entry,
                               uint32_t interval_ms) {
  if (mfab_entry_account(entry) == MFAB_ACCOUNT_DULL) {
    uint32_t score = (uint32_t)(entry->sum / entry->count);
    producer->dull = score > producer->dull ? score : producer->dull;
    return;
  }
  int64_t yield = (int64_t)(entry->sum * MFAB_TRUST_ONE / ((uint64_t)entry->count * MFAB_INSIGHT_ONE));
  int64_t trust = approach(producer->trust, yield, entry->count, PRODUCER_MEMORY_TILES, interval_ms);
  producer->trust = trust < LEAST_PRODUCER_TRUST ? LEAST_PRODUCER_TRUST : (uint32_t)trust;
  producer->dull -= (uint32_t)((uint64_t)producer->dull * interval_ms / DULL_MEMORY_MS);
}
