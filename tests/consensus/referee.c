#include "tests/consensus/simulation_state.h"

#include <math.h>

void referee_prepare(simulation_t *simulation, const mfab_selector_t *selector) {
  const scenario_t *scenario = &simulation->scenario;
  uint64_t round = simulation->prepared++;
  simulation->rules = selector->rules;
  for (uint32_t i = 0; i < scenario->producers; i++) {
    const mfab_holding_t *holding = &simulation->config->holdings[i];
    for (uint32_t tile = 0; tile < holding->tiles; tile++) {
      uint32_t number = simulation->first_tile[i] + tile;
      reference_tile_t *entry = &simulation->reference[number];
      *entry = (reference_tile_t){.producer = holding->producer,
                                  .tile = tile,
                                  .pinned = round < simulation->pinned_until[number],
                                  .trust = selector->producers[i]};
      for (uint32_t o = 0; o < scenario->terms.observers; o++)
        entry->scores[o] = scenario->silent && scenario->silent(round, holding->producer)
                               ? NAN
                               : scenario->score(scenario, round, holding->producer, tile, o);
    }
  }
}

static void record_round(simulation_t *simulation, const mfab_decider_t *decider) {
  const mfab_terms_t *terms = &simulation->scenario.terms;
  const mfab_decision_t *decision = &decider->decision;
  for (reference_tile_t *tile = simulation->reference; tile < simulation->reference + simulation->tile_count;
       tile++) {
    uint32_t home = mfab_config_holding(simulation->config, tile->producer)->home;
    const rank_t *rank = &simulation->ranks[home];
    tile->hold = rank->holds[index_at_home(simulation, rank, tile->producer, tile->tile)];
    tile->absent = !decider->ranks[home].trust;
    require(!tile->absent || !simulation->alive[home]);
  }
  require(decision->count ==
          reference_choose(terms, &simulation->rules, simulation->reference, simulation->tile_count));
  memcpy(simulation->pinned_until + simulation->tile_count, simulation->pinned_until,
         simulation->tile_count * sizeof(uint64_t));
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    const reference_tile_t *expected = &simulation->reference[i];
    require(choice->producer == expected->producer && choice->tile == expected->tile);
    require(choice->score == reference_score(expected->merit));
    require(choice->rank < 0 ? terms->live : i == 0 || choice[-1].rank >= 0);
    if (choice->rank < 0)
      continue;
    require(decider->ranks[choice->rank].trust > 0);
    /* A dead home's tiles are forgotten while workers may still hold them. */
    require(++simulation->ranks[choice->rank].held <= terms->slots || simulation->epoch > 0);
    if (choice->reason == MFAB_REASON_SCORE)
      simulation->pinned_until[tile_number(simulation, choice->producer, choice->tile)] =
          decision->round + 1 + terms->pin;
  }
  round_record_t *record = &simulation->records[simulation->recorded++];
  record->decision = *decision;
  record->decision.choices = memcpy(zeroed(decision->count, sizeof(mfab_choice_t)), decision->choices,
                                    decision->count * sizeof(mfab_choice_t));
  record->digest = decider->digest;
  record->totals = decider->totals;
}

void referee_check(simulation_t *simulation, rank_t *rank, const mfab_decider_t *decider) {
  const mfab_decision_t *decision = &decider->decision;
  if (decision->round == simulation->recorded)
    record_round(simulation, decider);
  round_record_t *record = &simulation->records[decision->round];
  require(decider->digest == record->digest && decision->count == record->decision.count);
  require(memcmp(&decider->totals, &record->totals, sizeof record->totals) == 0);
  require(memcmp((const char *)decision->choices, (const char *)record->decision.choices,
                 decision->count * sizeof(mfab_choice_t)) == 0);
  record->last_taken = simulation->now;
  record->most_bytes = rank->bytes > record->most_bytes ? rank->bytes : record->most_bytes;
  rank->bytes = 0;
}

void referee_forget_unshared_decision(simulation_t *simulation) {
  const mfab_decider_t *foremost = simulation_decider(simulation);
  for (uint32_t id = 0; id < simulation->scenario.terms.ranks; id++) {
    const mfab_decider_t *decider = mfab_voter_decider(simulation->ranks[id].voter);
    if (simulation->alive[id] && mfab_decider_rounds(decider) > mfab_decider_rounds(foremost))
      foremost = decider;
  }
  if (mfab_decider_rounds(foremost) == simulation->recorded)
    return;
  simulation->prepared = --simulation->recorded;
  free((void *)simulation->records[simulation->recorded].decision.choices);
  memcpy(simulation->pinned_until, simulation->pinned_until + simulation->tile_count,
         simulation->tile_count * sizeof(uint64_t));
  referee_prepare(simulation, &foremost->selector);
}
