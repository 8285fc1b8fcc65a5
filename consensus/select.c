#include "consensus/select.h"

#include "local/error.h"

#include <stdlib.h>
#include <string.h>

enum {
  EXPLORE_ROUNDS = 8,  /* between explorations */
  EXPLORE_SHARE = 8,   /* one takes at most this part of the focus, or a single slot */
  DISTRUST_FACTOR = 4, /* it is for producers with this many times less trust than the best */
};

const char *mfab_reason_name(mfab_reason_t reason) {
  static const char *const names[] = {"score", "pin", "floor", "revisit", "explore"};
  return (unsigned)reason < sizeof names / sizeof names[0] ? names[reason] : "unknown";
}

static void plan_exploration(mfab_selector_t *selector) {
  const mfab_charter_t *charter = selector->charter;
  mfab_rules_t *rules = &selector->rules;
  rules->explore_ids = 0;
  if (rules->floor || rules->round % EXPLORE_ROUNDS || !selector->producer_version)
    return;
  uint32_t best = 0;
  for (uint32_t i = 0; i < charter->producers; i++)
    best = selector->producers[i].trust > best ? selector->producers[i].trust : best;
  uint32_t start = selector->next_explorer;
  uint32_t slots = rules->focus > EXPLORE_SHARE ? rules->focus / EXPLORE_SHARE : 1;
  rules->explore_below = best / DISTRUST_FACTOR;
  rules->explore_first = charter->holdings[start].producer;
  for (uint32_t turn = 0; turn < charter->producers && slots; turn++) {
    uint32_t i = (start + turn) % charter->producers;
    if (selector->producers[i].trust >= rules->explore_below)
      continue;
    slots--;
    rules->explore_ids = ((charter->holdings[i].producer - rules->explore_first) & MFAB_PRODUCER_MASK) + 1;
    selector->next_explorer = (i + 1) % charter->producers;
  }
}

static void plan_round(mfab_selector_t *selector, uint64_t round) {
  const mfab_terms_t *terms = &selector->charter->terms;
  mfab_rules_t *rules = &selector->rules;
  rules->round = round;
  rules->revisit_phase = terms->revisit ? (uint32_t)(round % terms->revisit) : 0;
  for (uint32_t o = 0; o < terms->observers; o++)
    rules->weights[o] = mfab_observer_weight(&selector->observers, terms, o);
  plan_exploration(selector);
}

mfab_status_t mfab_selector_init(mfab_selector_t *selector, const mfab_charter_t *charter) {
  const mfab_terms_t *terms = &charter->terms;
  *selector = (mfab_selector_t){.charter = charter,
                                .rules = {.focus = terms->focus,
                                          .observers = terms->observers,
                                          .min_score = terms->min_score,
                                          .cap = terms->cap < terms->focus ? terms->cap : 0,
                                          .floor = terms->floor < terms->focus ? terms->floor : terms->focus,
                                          .revisit = terms->revisit}};
  selector->producers = calloc(charter->producers + 1, sizeof *selector->producers);
  selector->sorted = malloc((terms->focus + 1) * sizeof *selector->sorted);
  if (!selector->producers || !selector->sorted)
    return mfab_fail_memory("the trust in producers");
  for (uint32_t i = 0; i < charter->producers; i++)
    selector->producers[i].trust = MFAB_TRUST_ONE;
  mfab_observer_trust_init(&selector->observers);
  plan_round(selector, 0);
  return MFAB_OK;
}

void mfab_selector_free(mfab_selector_t *selector) {
  free(selector->producers);
  free(selector->sorted);
}

void mfab_selector_weigh(const mfab_selector_t *selector, mfab_plot_t *plots, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    const mfab_producer_trust_t *producer =
        &selector->producers[selector->charter->index_of[plots[i].producer]];
    plots[i].trust = producer->trust;
    plots[i].dull = producer->dull;
  }
}

/* The key that the candidate would have if nothing favoured it. */
static uint64_t plain_key(const mfab_candidate_t *candidate) {
  return mfab_key(MFAB_CLASS_SCORE, candidate->merit, candidate->producer, mfab_key_tile(candidate->key));
}

/* Keys break ties, since a faulty peer could list a tile under two of them. */
static int by_falling_merit(const void *left, const void *right) {
  const mfab_candidate_t *a = left;
  const mfab_candidate_t *b = right;
  if (plain_key(a) != plain_key(b))
    return plain_key(a) < plain_key(b) ? 1 : -1;
  return (a->key < b->key) - (a->key > b->key);
}

/* `bar` is the least key that was enough to be chosen. */
static mfab_reason_t reason_for(const mfab_rules_t *rules, const mfab_candidate_t *candidate, uint64_t bar) {
  static const mfab_reason_t by_class[] = {[MFAB_CLASS_SCORE] = MFAB_REASON_PIN,
                                           [MFAB_CLASS_EXPLORE] = MFAB_REASON_EXPLORE,
                                           [MFAB_CLASS_FLOOR] = MFAB_REASON_FLOOR,
                                           [MFAB_CLASS_REVISIT] = MFAB_REASON_REVISIT};
  if (candidate->score > rules->min_score && plain_key(candidate) >= bar)
    return MFAB_REASON_SCORE;
  return by_class[mfab_key_class(candidate->key)];
}

/* False when the candidates turn out not to be best first. */
static bool write_choices(const mfab_selector_t *selector, const mfab_candidate_t *candidates, uint32_t count,
                          uint64_t bar, mfab_choice_t *choices) {
  uint64_t previous = UINT64_MAX;
  for (uint32_t i = 0; i < count; i++) {
    const mfab_candidate_t *candidate = &candidates[i];
    if (plain_key(candidate) > previous)
      return false;
    previous = plain_key(candidate);
    choices[i] =
        (mfab_choice_t){.producer = candidate->producer,
                        .tile = mfab_key_tile(candidate->key),
                        .score = (float)candidate->merit / (float)MFAB_SCORE_ONE,
                        .home = (int32_t)mfab_charter_holding(selector->charter, candidate->producer)->home,
                        .rank = -1,
                        .reason = reason_for(&selector->rules, candidate, bar)};
  }
  return true;
}

/* When the floors ran out of slots, the next turn starts with the first producer that went short. */
static void pass_floor_turn(mfab_rules_t *rules, const mfab_candidate_t *candidates, uint32_t count) {
  if (!count || count < rules->focus || mfab_key_class(candidates[count - 1].key) != MFAB_CLASS_FLOOR)
    return;
  uint32_t last = candidates[count - 1].producer;
  uint32_t served = 0;
  bool others_served = false;
  for (uint32_t i = 0; i < count; i++) {
    served += candidates[i].producer == last;
    others_served |= candidates[i].producer != last && mfab_key_class(candidates[i].key) == MFAB_CLASS_FLOOR;
  }
  rules->floor_turn = served < rules->floor && others_served ? last : (last + 1) & MFAB_PRODUCER_MASK;
}

static void learn(mfab_selector_t *selector, const mfab_ballot_t *tally) {
  for (uint32_t i = 0; i < tally->head.entries; i++) {
    const mfab_entry_t *entry = &tally->entries[i];
    mfab_account_t account = mfab_entry_account(entry);
    if (account == MFAB_ACCOUNT_OBSERVER)
      mfab_observer_trust_learn(&selector->observers, entry);
    if (account == MFAB_ACCOUNT_DULL || account == MFAB_ACCOUNT_PRODUCER) {
      mfab_producer_trust_learn(&selector->producers[selector->charter->index_of[mfab_entry_id(entry)]],
                                entry);
      selector->producer_version++;
    }
  }
  mfab_observer_trust_update(&selector->observers, &selector->charter->terms);
}

const mfab_candidate_t *mfab_select(mfab_selector_t *selector, const mfab_ballot_t *tally,
                                    mfab_choice_t *choices) {
  const mfab_candidate_t *chosen = tally->candidates;
  uint32_t count = tally->head.candidates;
  uint64_t bar = count && count == selector->rules.focus ? chosen[count - 1].key : 0;
  if (!write_choices(selector, chosen, count, bar, choices)) {
    chosen = memcpy(selector->sorted, chosen, count * sizeof *chosen);
    qsort(selector->sorted, count, sizeof *chosen, by_falling_merit);
    write_choices(selector, chosen, count, bar, choices);
  }
  pass_floor_turn(&selector->rules, tally->candidates, count);
  learn(selector, tally);
  plan_round(selector, selector->rules.round + 1);
  return chosen;
}
