#include "consensus/decide/select.h"

#include "local/error.h"

#include <stdlib.h>

enum {
  EXPLORE_ROUNDS = 8,  /* between explorations; a share of the budget, and so the same at any rate */
  EXPLORE_SHARE = 8,   /* one takes at most this part of the focus, or a single slot */
  DISTRUST_FACTOR = 4, /* it is for producers with this many times less trust than the best */
  HOLD_BAR_MEMORY_MS = 800,
};

const char *mfab_reason_name(mfab_reason_t reason) {
  static const char *const names[] = {"score", "pin", "floor", "revisit", "explore", "hold"};
  return (unsigned)reason < sizeof names / sizeof names[0] ? names[reason] : "unknown";
}

static void plan_exploration(mfab_selector_t *selector) {
  const mfab_config_t *config = selector->config;
  mfab_rules_t *rules = &selector->rules;
  rules->explore_ids = 0;
  if (rules->round % EXPLORE_ROUNDS || !selector->producer_version || !config->producers)
    return;
  uint32_t best = 0;
  for (uint32_t i = 0; i < config->producers; i++)
    best = selector->producers[i].trust > best ? selector->producers[i].trust : best;
  uint32_t start = selector->next_explorer;
  uint32_t slots = rules->focus > EXPLORE_SHARE ? rules->focus / EXPLORE_SHARE : 1;
  rules->explore_below = best / DISTRUST_FACTOR;
  rules->explore_first = config->holdings[start].producer;
  for (uint32_t turn = 0; turn < config->producers && slots; turn++) {
    uint32_t i = (start + turn) % config->producers;
    if (selector->producers[i].trust >= rules->explore_below ||
        mfab_holding_floor(&config->holdings[i], &config->terms))
      continue;
    slots--;
    rules->explore_ids = ((config->holdings[i].producer - rules->explore_first) & MFAB_PRODUCER_MASK) + 1;
    selector->next_explorer = (i + 1) % config->producers;
  }
}

static void plan_round(mfab_selector_t *selector, uint64_t round) {
  const mfab_terms_t *terms = &selector->config->terms;
  mfab_rules_t *rules = &selector->rules;
  rules->round = round;
  rules->revisit_phase = terms->revisit ? (uint32_t)(round % terms->revisit) : 0;
  for (uint32_t o = 0; o < terms->observers; o++)
    rules->weights[o] = mfab_observer_weight(&selector->observers, terms, o);
  plan_exploration(selector);
}

/* The trust in producers is in the config's order already. */
static void read_config(mfab_selector_t *selector) {
  const mfab_config_t *config = selector->config;
  selector->rules.limited = false;
  for (uint32_t i = 0; i < config->producers; i++) {
    const mfab_holding_t *holding = &config->holdings[i];
    selector->rules.limited |=
        mfab_holding_cap(holding, &config->terms) || mfab_holding_floor(holding, &config->terms);
    selector->producer_version += holding->terms.trust > 0;
  }
}

mfab_status_t mfab_selector_init(mfab_selector_t *selector, const mfab_config_t *config) {
  const mfab_terms_t *terms = &config->terms;
  *selector = (mfab_selector_t){.config = config,
                                .rules = {.focus = terms->focus,
                                          .observers = terms->observers,
                                          .min_score = terms->min_score,
                                          .revisit = terms->revisit}};
  selector->producers = calloc(config->producers + 1, sizeof *selector->producers);
  selector->picks = malloc((2 * terms->focus + 1) * sizeof *selector->picks);
  selector->sorted_keys = malloc((terms->focus + 1) * sizeof *selector->sorted_keys);
  selector->sorted_tags = malloc((terms->focus + 1) * sizeof *selector->sorted_tags);
  selector->sorted_labels = malloc((terms->focus + 1) * sizeof *selector->sorted_labels);
  if (!selector->producers || !selector->picks || !selector->sorted_keys || !selector->sorted_tags ||
      !selector->sorted_labels)
    return mfab_fail_memory("the trust in producers");
  for (uint32_t i = 0; i < config->producers; i++)
    selector->producers[i] = mfab_producer_trust_given(&config->holdings[i].terms);
  read_config(selector);
  mfab_observer_trust_init(&selector->observers, terms);
  plan_round(selector, 0);
  return MFAB_OK;
}

void mfab_selector_free(mfab_selector_t *selector) {
  free(selector->producers);
  free(selector->coming_producers);
  free(selector->picks);
  free(selector->sorted_keys);
  free(selector->sorted_tags);
  free(selector->sorted_labels);
}

mfab_status_t mfab_selector_prepare(mfab_selector_t *selector, const mfab_config_t *coming) {
  selector->coming_producers = calloc(coming->producers + 1, sizeof *selector->coming_producers);
  if (!selector->coming_producers)
    return mfab_fail_memory("the trust in producers");
  selector->coming = coming;
  return MFAB_OK;
}

mfab_producer_trust_t mfab_selector_trust(const mfab_selector_t *selector, const mfab_config_t *config,
                                          const mfab_holding_t *holding) {
  if (config == selector->coming && (holding->terms.trust > 0 || holding->added_in == config->round))
    return mfab_producer_trust_given(&holding->terms);
  return selector->producers[selector->config->index_of[holding->producer]];
}

static void change_over(mfab_selector_t *selector) {
  const mfab_config_t *coming = selector->coming;
  uint32_t explorer = selector->config->holdings[selector->next_explorer].producer;
  uint32_t passed = 0;
  for (uint32_t i = 0; i < coming->producers; i++) {
    selector->coming_producers[i] = mfab_selector_trust(selector, coming, &coming->holdings[i]);
    passed += coming->holdings[i].producer < explorer;
  }
  free(selector->producers);
  selector->producers = selector->coming_producers;
  selector->next_explorer = passed < coming->producers ? passed : 0;
  selector->config = coming;
  selector->coming_producers = NULL;
  selector->coming = NULL;
  read_config(selector);
}

void mfab_selector_weigh(const mfab_selector_t *selector, mfab_plot_t *plots, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    const mfab_producer_trust_t *producer =
        &selector->producers[selector->config->index_of[plots[i].producer]];
    plots[i].trust = producer->trust;
    plots[i].dull = producer->dull;
  }
}

/* The key that the tile would have if nothing favoured it. */
static uint64_t plain_key(uint64_t key, uint16_t tag, uint32_t floor_turn) {
  if (mfab_is_plain(key, tag))
    return key;
  return mfab_key(MFAB_CLASS_SCORE, mfab_key_merit(key, tag), mfab_key_producer(key, floor_turn),
                  mfab_key_tile(key));
}

static void sort_by_merit(mfab_selector_t *selector, mfab_ballot_t *chosen) {
  uint32_t count = chosen->head.candidates;
  for (uint32_t i = 0; i < count; i++)
    selector->picks[i] =
        (mfab_ranked_t){plain_key(chosen->keys[i], chosen->tags[i], chosen->head.floor_turn), i};
  const mfab_ranked_t *sorted = mfab_sort(selector->picks, count);
  for (uint32_t i = 0; i < count; i++) {
    selector->sorted_keys[i] = chosen->keys[sorted[i].index];
    selector->sorted_tags[i] = chosen->tags[sorted[i].index];
  }
  for (uint32_t i = 0; chosen->head.labelled && i < count; i++)
    selector->sorted_labels[i] = chosen->labels[sorted[i].index];
  chosen->labels = selector->sorted_labels;
  chosen->keys = selector->sorted_keys;
  chosen->tags = selector->sorted_tags;
}

static mfab_reason_t reason_for(uint64_t key, uint16_t tag, bool reaches_bar) {
  static const mfab_reason_t by_class[] = {[MFAB_CLASS_SCORE] = MFAB_REASON_PIN,
                                           [MFAB_CLASS_EXPLORE] = MFAB_REASON_EXPLORE,
                                           [MFAB_CLASS_FLOOR] = MFAB_REASON_FLOOR,
                                           [MFAB_CLASS_REVISIT] = MFAB_REASON_REVISIT};
  if (!reaches_bar || tag & MFAB_TAG_FAINT)
    return by_class[mfab_key_class(key)];
  return tag & MFAB_TAG_HELD ? MFAB_REASON_HOLD : MFAB_REASON_SCORE;
}

static inline void write_choice(const mfab_config_t *config, uint64_t plain, mfab_reason_t reason,
                                mfab_choice_t *choice) {
  uint32_t producer = mfab_plain_producer(plain);
  *choice = (mfab_choice_t){.producer = producer,
                            .tile = mfab_key_tile(plain),
                            .score = mfab_merit_as_score((uint32_t)mfab_plain_merit(plain)),
                            .home = config->home_of[producer],
                            .rank = -1,
                            .reason = reason};
}

/* `bar` is the least key that was enough to be chosen. False when the candidates are not best first. */
static bool write_choices(const mfab_config_t *config, mfab_ballot_t chosen, uint64_t bar,
                          mfab_choice_t *choices) {
  uint64_t previous = UINT64_MAX;
  for (uint32_t i = 0; i < chosen.head.candidates; i++) {
    uint64_t plain = chosen.keys[i];
    mfab_reason_t reason = MFAB_REASON_SCORE;
    if (!mfab_is_plain(plain, chosen.tags[i])) {
      plain = plain_key(chosen.keys[i], chosen.tags[i], chosen.head.floor_turn);
      reason = reason_for(chosen.keys[i], chosen.tags[i], plain >= bar);
    }
    if (plain > previous)
      return false;
    previous = plain;
    write_choice(config, plain, reason, &choices[i]);
  }
  return true;
}

/* When the floors ran out of slots, the next turn starts with the first producer that went short. */
static void pass_floor_turn(const mfab_config_t *config, mfab_rules_t *rules, const uint64_t *keys,
                            uint32_t count) {
  if (!count || count < rules->focus || mfab_key_class(keys[count - 1]) != MFAB_CLASS_FLOOR)
    return;
  uint32_t last = mfab_key_producer(keys[count - 1], rules->floor_turn);
  uint32_t served = 0;
  bool others_served = false;
  for (uint32_t i = 0; i < count; i++) {
    bool its_own = mfab_key_producer(keys[i], rules->floor_turn) == last;
    served += its_own;
    others_served |= !its_own && mfab_key_class(keys[i]) == MFAB_CLASS_FLOOR;
  }
  uint32_t owed = mfab_holding_floor(mfab_config_holding(config, last), &config->terms);
  rules->floor_turn = served < owed && others_served ? last : (last + 1) & MFAB_PRODUCER_MASK;
}

/* Things that stand still must not take the whole focus from those that move. So the bar rises to the last of
 * the best holds that fit in half of it, and sinks while they are fewer. */
static void move_hold_bar(mfab_rules_t *rules, const mfab_ballot_t *chosen, uint32_t interval_ms) {
  uint32_t room = (rules->focus + 1) / 2;
  uint64_t last = 0;
  for (uint32_t i = 0; room && i < chosen->head.candidates; i++) {
    if (chosen->tags[i] & MFAB_TAG_HELD) {
      last = plain_key(chosen->keys[i], chosen->tags[i], chosen->head.floor_turn);
      room -= last >= rules->hold_bar;
    }
  }
  uint32_t memory = (HOLD_BAR_MEMORY_MS + interval_ms - 1) / interval_ms;
  rules->hold_bar = room ? rules->hold_bar - rules->hold_bar / memory : last;
}

static uint32_t interval_of(const mfab_ballot_t *tally) {
  for (uint32_t i = 0; i < tally->head.entries; i++)
    if (mfab_entry_account(&tally->entries[i]) == MFAB_ACCOUNT_INTERVAL)
      return (uint32_t)(tally->entries[i].sum / tally->entries[i].count);
  return MFAB_BEAT_MS;
}

static void learn(mfab_selector_t *selector, const mfab_ballot_t *tally, uint32_t interval_ms) {
  for (uint32_t i = 0; i < tally->head.entries; i++) {
    const mfab_entry_t *entry = &tally->entries[i];
    mfab_account_t account = mfab_entry_account(entry);
    if (account == MFAB_ACCOUNT_OBSERVER)
      mfab_observer_trust_learn(&selector->observers, entry, interval_ms);
    if (account == MFAB_ACCOUNT_DULL || account == MFAB_ACCOUNT_PRODUCER) {
      mfab_producer_trust_learn(&selector->producers[selector->config->index_of[mfab_entry_id(entry)]], entry,
                                interval_ms);
      selector->producer_version++;
    }
  }
  mfab_observer_trust_update(&selector->observers, &selector->config->terms);
}

mfab_ballot_t mfab_select(mfab_selector_t *selector, const mfab_ballot_t *tally, mfab_choice_t *choices) {
  mfab_ballot_t chosen = *tally;
  uint32_t count = tally->head.candidates;
  uint64_t bar = count && count == selector->rules.focus ? tally->keys[count - 1] : 0;
  if (mfab_ballot_is_plain(tally)) {
    for (uint32_t i = 0; i < count; i++)
      write_choice(selector->config, chosen.keys[i], MFAB_REASON_SCORE, &choices[i]);
  } else if (!write_choices(selector->config, chosen, bar, choices)) {
    sort_by_merit(selector, &chosen);
    write_choices(selector->config, chosen, bar, choices);
  }
  for (uint32_t i = 0; chosen.head.labelled && i < count; i++)
    choices[i].label = chosen.labels[i];
  pass_floor_turn(selector->config, &selector->rules, tally->keys, count);
  uint32_t interval_ms = interval_of(tally);
  if (selector->producer_version) /* without insight there are no holds */
    move_hold_bar(&selector->rules, &chosen, interval_ms);
  learn(selector, tally, interval_ms);
  if (selector->coming && selector->coming->round == selector->rules.round + 1)
    change_over(selector);
  plan_round(selector, selector->rules.round + 1);
  return chosen;
}
