#include "consensus/decide/decide.h"

#include "local/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { CHAINS_PER_TILE = 8 }; /* so that a look-up seldom meets a stranger */

static const uint64_t odd_multiplier = 0x9e3779b97f4a7c15U;

mfab_status_t mfab_decider_init(mfab_decider_t *decider, const mfab_config_t *config) {
  const mfab_terms_t *terms = &config->terms;
  *decider = (mfab_decider_t){.config = config, .chain_bits = 1};
  while (1U << decider->chain_bits < CHAINS_PER_TILE * terms->focus)
    decider->chain_bits++;
  decider->ranks = malloc(terms->ranks * sizeof *decider->ranks);
  decider->choices = malloc((terms->focus + 1) * sizeof *decider->choices);
  decider->seen = malloc((terms->focus + 1) * sizeof *decider->seen);
  decider->chains = calloc((size_t)1 << decider->chain_bits, sizeof *decider->chains);
  decider->analysed_by = calloc(terms->ranks, sizeof *decider->analysed_by);
  decider->chosen_of = calloc(config->producers + 1, sizeof *decider->chosen_of);
  decider->marks = calloc(config->producers + 1, sizeof *decider->marks);
  if (!decider->analysed_by || !decider->chosen_of || !decider->marks || !decider->ranks ||
      !decider->choices || !decider->seen || !decider->chains)
    return mfab_fail_memory("decisions");
  mfab_rank_trust_init(decider->ranks, terms->ranks);
  mfab_status_t status = mfab_selector_init(&decider->selector, config);
  if (status == MFAB_OK)
    status = mfab_seats_init(&decider->seats, terms->ranks);
  if (status == MFAB_OK && terms->bundle)
    status = mfab_bundles_init(&decider->bundles, terms);
  return status == MFAB_OK ? mfab_placer_init(&decider->placer, terms) : status;
}

void mfab_decider_free(mfab_decider_t *decider) {
  mfab_selector_free(&decider->selector);
  mfab_reconfigurer_free(&decider->reconfigurer);
  mfab_placer_free(&decider->placer);
  mfab_bundles_free(&decider->bundles);
  mfab_seats_free(&decider->seats);
  free(decider->marks);
  free(decider->ranks);
  free(decider->analysed_by);
  free(decider->chosen_of);
  free(decider->choices);
  free(decider->seen);
  free(decider->chains);
}

/* Reads the entries that depend on timing. */
static mfab_status_t count_tiles(mfab_decider_t *decider, const mfab_ballot_t *tally) {
  const mfab_terms_t *terms = &decider->config->terms;
  mfab_worker_t *workers = decider->placer.workers;
  mfab_totals_t *totals = &decider->totals;
  totals->in_flight = 0;
  uint32_t rank = 0;
  do
    workers[rank].free_slots = terms->slots;
  while (++rank < terms->ranks);
  for (uint32_t i = 0; i < tally->head.entries; i++) {
    const mfab_entry_t *entry = &tally->entries[i];
    mfab_account_t account = mfab_entry_account(entry);
    uint32_t id = mfab_entry_id(entry);
    if (account == MFAB_ACCOUNT_ENDED) {
      totals->ended[id] += entry->count;
    } else if (account == MFAB_ACCOUNT_LOAD) {
      uint32_t held = entry->count - (uint32_t)entry->sum;
      totals->in_flight += held;
      decider->analysed_by[id] += entry->sum;
      workers[id].free_slots = held < terms->slots ? terms->slots - held : 0;
    } else if (account == MFAB_ACCOUNT_RATING) {
      mfab_rank_trust_rate(&decider->ranks[mfab_rating_worker(id)],
                           mfab_rating_rater(terms->ranks, tally->head.step, id), entry,
                           mfab_decider_rounds(decider));
    } else if (account == MFAB_ACCOUNT_MARK) {
      decider->marks[decider->config->index_of[id]] = entry->sum;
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

static uint64_t name_of(const mfab_choice_t *choice) {
  return (uint64_t)choice->producer << MFAB_TILE_BITS | choice->tile;
}

static void add_to_digest(mfab_decider_t *decider) {
  uint64_t digest = decider->digest + decider->decision.flags + 1;
  /* Each term depends on its place and not on the sum so far, so that the terms are worked out side by side.
   */
  for (uint32_t i = 0; i < decider->decision.count; i++) {
    uint64_t term = (decider->chosen.keys[i] + i) * odd_multiplier;
    digest += (term ^ term >> 32 ^ (uint32_t)decider->choices[i].rank) * (2 * (uint64_t)i + 1);
  }
  decider->digest = mfab_scramble(digest);
}

void mfab_decider_chain(mfab_decider_t *decider, uint32_t count) {
  uint32_t shift = 64 - decider->chain_bits;
  uint32_t *chains = decider->chains;
  struct mfab_seen *seen = decider->seen;
  memset(chains, 0, sizeof *chains << decider->chain_bits);
  for (uint32_t i = 1; i <= count; i++) {
    uint64_t name = seen[i].name;
    uint32_t *chain = &chains[name * odd_multiplier >> shift];
    seen[i] = (struct mfab_seen){name, *chain};
    *chain = i;
  }
}

void mfab_decider_count(mfab_decider_t *decider) {
  if (!decider->uncounted)
    return;
  const mfab_choice_t *choices = decider->choices;
  uint32_t count = decider->decision.count;
  uint32_t shift = 64 - decider->chain_bits;
  uint32_t *chains = decider->chains;
  struct mfab_seen *seen = decider->seen;
  uint64_t *chosen_of = decider->chosen_of;
  const int16_t *index_of = decider->config->index_of;
  uint64_t churn = 0;
  for (uint32_t i = 0; i < count; i++) {
    uint64_t name = name_of(&choices[i]);
    uint32_t entry = chains[name * odd_multiplier >> shift];
    while (entry && seen[entry].name != name)
      entry = seen[entry].next;
    churn += !entry;
    chosen_of[index_of[choices[i].producer]]++;
  }
  for (uint32_t i = 0; i < count; i++)
    seen[i + 1] = (struct mfab_seen){name_of(&choices[i]), 0};
  mfab_decider_chain(decider, count);
  decider->totals.churn += churn;
  add_to_digest(decider);
  decider->uncounted = false;
}

static mfab_status_t judge(mfab_decider_t *decider, const mfab_packed_proposal_t *proposal,
                           const bool *present) {
  mfab_reconfigurer_t *reconfigurer = &decider->reconfigurer;
  mfab_status_t status =
      mfab_reconfigurer_judge(reconfigurer, decider->config, proposal, decider->decision.round, present);
  if (status != MFAB_OK)
    return status;
  decider->verdict = &reconfigurer->verdict;
  decider->digest =
      mfab_scramble(decider->digest + mfab_proposal_digest(proposal) + reconfigurer->verdict.version);
  return reconfigurer->coming ? mfab_selector_prepare(&decider->selector, reconfigurer->coming) : MFAB_OK;
}

/* After the last decision of a config. */
static mfab_status_t change_over(mfab_decider_t *decider) {
  static const uint64_t no_name = (uint64_t)MFAB_MAX_PRODUCERS << MFAB_TILE_BITS;
  const mfab_config_t *coming = decider->reconfigurer.coming;
  uint64_t *chosen_of = calloc(coming->producers + 1, sizeof *chosen_of);
  uint64_t *marks = calloc(coming->producers + 1, sizeof *marks);
  if (!chosen_of || !marks) {
    free(chosen_of);
    free(marks);
    return mfab_fail_memory("decisions");
  }
  mfab_decider_count(decider);
  for (uint32_t i = 0; i < coming->producers; i++) {
    if (coming->holdings[i].added_in == coming->round)
      continue;
    int before = decider->config->index_of[coming->holdings[i].producer];
    chosen_of[i] = decider->chosen_of[before];
    marks[i] = decider->marks[before];
  }
  for (uint32_t i = 0; i < decider->decision.count; i++) {
    uint32_t producer = decider->choices[i].producer;
    if (!mfab_config_knows(coming, producer) ||
        mfab_config_holding(coming, producer)->added_in == coming->round)
      decider->seen[i + 1].name = no_name;
  }
  free(decider->chosen_of);
  free(decider->marks);
  decider->chosen_of = chosen_of;
  decider->marks = marks;
  decider->config = mfab_reconfigurer_enact(&decider->reconfigurer);
  return MFAB_OK;
}

mfab_status_t mfab_decide(mfab_decider_t *decider, const mfab_ballot_t *tally, const bool *present) {
  mfab_status_t status = count_tiles(decider, tally);
  mfab_seats_follow(&decider->seats, tally, present, mfab_decider_rounds(decider) + 1);
  if (status != MFAB_OK || tally->head.motion != MFAB_MOTION_ROUND)
    return status;
  const mfab_terms_t *terms = &decider->config->terms;
  uint32_t ranks = terms->ranks;
  uint64_t round = mfab_decider_rounds(decider);
  mfab_decider_count(decider);
  decider->decision = (mfab_decision_t){.round = round,
                                        .flags = tally->head.flags,
                                        .count = tally->head.candidates,
                                        .choices = decider->choices};
  decider->verdict = NULL;
  decider->chosen = mfab_select(&decider->selector, tally, decider->choices);
  if (terms->bundle)
    status =
        mfab_bundles_form(&decider->bundles, terms, &decider->decision, decider->choices, &decider->chosen);
  if (status != MFAB_OK)
    return status;
  uint32_t count = decider->decision.count;

  mfab_rank_trust_update(decider->ranks, present, ranks, round);
  for (uint32_t rank = 0; rank < ranks; rank++)
    decider->placer.workers[rank].trust =
        mfab_seats_employ(&decider->seats, rank) ? decider->ranks[rank].trust : 0;
  if (decider->seats.newcomer >= 0) {
    mfab_rank_trust_restart(&decider->ranks[decider->seats.newcomer]);
    decider->placer.workers[decider->seats.newcomer].credit = 0;
  }
  uint32_t placed = terms->bundle
                        ? mfab_bundles_place(&decider->bundles, &decider->placer, decider->choices, count)
                        : mfab_place(&decider->placer, decider->chosen.tags, decider->choices, count);

  decider->totals.chosen += count;
  decider->totals.in_flight += placed;
  decider->totals.ended[MFAB_DEMOTED] += count - placed;
  decider->totals.unplaced += count - placed;
  decider->uncounted = true;
  if (tally->head.proposes &&
      decider->seats.newcomer < 0) /* else it waits, so the newcomer gets one config */
    return judge(decider, tally->proposal, present);
  return decider->selector.config == decider->config ? MFAB_OK : change_over(decider);
}
