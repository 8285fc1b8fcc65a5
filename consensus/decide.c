#include "consensus/decide.h"

#include "local/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const uint64_t odd_multiplier = 0x9e3779b97f4a7c15U;

mfab_status_t mfab_decider_init(mfab_decider_t *decider, const mfab_charter_t *charter) {
  const mfab_terms_t *terms = &charter->terms;
  *decider = (mfab_decider_t){.charter = charter, .seen_bits = 1};
  while (1U << decider->seen_bits < 4 * terms->focus)
    decider->seen_bits++;
  decider->ranks = malloc(terms->ranks * sizeof *decider->ranks);
  decider->choices = malloc((terms->focus + 1) * sizeof *decider->choices);
  decider->seen[0] = calloc((size_t)1 << decider->seen_bits, sizeof(uint64_t));
  decider->seen[1] = calloc((size_t)1 << decider->seen_bits, sizeof(uint64_t));
  if (!decider->ranks || !decider->choices || !decider->seen[0] || !decider->seen[1])
    return mfab_fail_memory("decisions");
  mfab_rank_trust_init(decider->ranks, terms->ranks);
  mfab_status_t status = mfab_selector_init(&decider->selector, charter);
  return status == MFAB_OK ? mfab_placer_init(&decider->placer, terms) : status;
}

void mfab_decider_free(mfab_decider_t *decider) {
  mfab_selector_free(&decider->selector);
  mfab_placer_free(&decider->placer);
  free(decider->ranks);
  free(decider->choices);
  free(decider->seen[0]);
  free(decider->seen[1]);
}

/* Reads the part of the ledger that depends on timing. */
static mfab_status_t count_tiles(mfab_decider_t *decider, const mfab_ballot_t *tally) {
  const mfab_terms_t *terms = &decider->charter->terms;
  mfab_worker_t *workers = decider->placer.workers;
  mfab_totals_t *totals = &decider->totals;
  totals->in_flight = 0;
  for (uint32_t rank = 0; rank < terms->ranks; rank++)
    workers[rank].free_slots = terms->slots;
  for (uint32_t i = 0; i < tally->head.entries; i++) {
    const mfab_entry_t *entry = &tally->entries[i];
    mfab_account_t account = mfab_entry_account(entry);
    uint32_t id = mfab_entry_id(entry);
    if (account == MFAB_ACCOUNT_ENDED) {
      totals->ended[id] += entry->count;
    } else if (account == MFAB_ACCOUNT_LOAD) {
      totals->in_flight += entry->count;
      workers[id].free_slots = entry->count < terms->slots ? terms->slots - entry->count : 0;
    } else if (account == MFAB_ACCOUNT_RATING) {
      mfab_rank_trust_rate(&decider->ranks[mfab_rating_worker(id)],
                           mfab_rating_rater(terms->ranks, tally->head.step, id), entry,
                           mfab_decider_rounds(decider));
    }
  }
  uint64_t known = totals->in_flight;
  for (uint32_t ending = 0; ending < MFAB_ENDINGS; ending++)
    known += totals->ended[ending];
  if (known > totals->chosen)
    return mfab_fail(MFAB_ERR_PEER,
                     "the ranks account for %" PRIu64 " tiles, and only %" PRIu64 " were chosen", known,
                     totals->chosen);
  totals->lost = totals->chosen - known;
  return MFAB_OK;
}

/* Returns the slot that holds `name`, or else the empty one where it belongs. */
static uint64_t *find(uint64_t *set, uint32_t bits, uint64_t name) {
  uint64_t slot = name * odd_multiplier >> (64 - bits);
  while (set[slot] && set[slot] != name)
    slot = (slot + 1) & (((uint64_t)1 << bits) - 1);
  return &set[slot];
}

/* Adds the decision to the digest, and its newcomers to the churn. */
static void remember(mfab_decider_t *decider) {
  const mfab_decision_t *decision = &decider->decision;
  uint32_t bits = decider->seen_bits;
  uint64_t *before = decider->seen[~decision->round & 1];
  uint64_t *now = memset(decider->seen[decision->round & 1], 0, sizeof *now << bits);
  uint64_t digest = decider->digest + decision->flags + 1;
  uint64_t churn = 0;
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    uint64_t name = ((uint64_t)choice->producer << MFAB_TILE_BITS | choice->tile) + 1;
    churn += !*find(before, bits, name);
    *find(now, bits, name) = name;
    digest = (digest ^ decider->chosen[i].key) * odd_multiplier + (uint32_t)choice->rank;
  }
  decider->totals.churn += churn;
  decider->digest = mfab_scramble(digest);
}

mfab_status_t mfab_decide(mfab_decider_t *decider, const mfab_ballot_t *tally, const bool *present) {
  mfab_status_t status = count_tiles(decider, tally);
  if (status != MFAB_OK || tally->head.motion != MFAB_MOTION_ROUND)
    return status;
  uint32_t ranks = decider->charter->terms.ranks;
  uint32_t count = tally->head.candidates;
  uint64_t round = mfab_decider_rounds(decider);
  decider->decision = (mfab_decision_t){round, tally->head.flags, count, decider->choices};
  decider->chosen = mfab_select(&decider->selector, tally, decider->choices);

  mfab_rank_trust_update(decider->ranks, present, ranks, round);
  for (uint32_t rank = 0; rank < ranks; rank++)
    decider->placer.workers[rank].trust = decider->ranks[rank].trust;
  uint32_t placed = mfab_place(&decider->placer, decider->chosen, decider->choices, count);

  decider->totals.chosen += count;
  decider->totals.in_flight += placed;
  decider->totals.ended[MFAB_DEMOTED] += count - placed;
  remember(decider);
  return MFAB_OK;
}
