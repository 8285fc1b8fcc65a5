#include "tests/consensus/simulation_state.h"

#include <math.h>

/* No insight from before a producer was added, or from its last home, may reach it. */
static void check_fresh_start(simulation_t *simulation, const member_t *member, uint64_t round,
                              mfab_producer_trust_t trust) {
  bool just_given = round == member->trusted_in;
  bool uninformed = !simulation->scenario.terms.live && member->trusted_in >= member->since &&
                    round <= member->since + MFAB_INSIGHT_LAG;
  if (!just_given && !uninformed)
    return;
  bool given = member->terms.trust > 0;
  require(trust.trust == (given ? (uint32_t)(member->terms.trust * MFAB_TRUST_ONE) : MFAB_TRUST_ONE));
  require(trust.dull == (given ? (uint32_t)(member->terms.dull * MFAB_SCORE_ONE) : 0));
}

static void draw_scores(simulation_t *simulation, const mfab_selector_t *selector, uint32_t producer,
                        member_t *member) {
  const scenario_t *scenario = &simulation->scenario;
  uint64_t round = selector->rules.round;
  require(mfab_config_knows(selector->config, producer));
  if (member->phase < 0)
    member->phase = mfab_config_holding(selector->config, producer)->revisit_phase;
  mfab_producer_trust_t trust = selector->producers[selector->config->index_of[producer]];
  check_fresh_start(simulation, member, round, trust);
  simulation->first_entry[producer / scenario->id_step] = simulation->entry_count;
  for (uint32_t tile = 0; tile < member->tiles; tile++) {
    uint64_t until = simulation->pinned_until[tile_number(simulation, producer, tile)];
    reference_tile_t *entry = &simulation->reference[simulation->entry_count++];
    *entry = (reference_tile_t){.producer = producer,
                                .tile = tile,
                                .number = (uint64_t)member->phase + tile,
                                .cap = roster_limit(member->terms.cap, scenario->terms.cap),
                                .floor = roster_limit(member->terms.floor, scenario->terms.floor),
                                .pinned = round < until && until > member->since + scenario->terms.pin,
                                .trust = trust};
    for (uint32_t o = 0; o < scenario->terms.observers; o++)
      entry->scores[o] = scenario->silent && scenario->silent(round, producer)
                             ? NAN
                             : scenario->score(scenario, round, producer, tile, o);
  }
}

void referee_prepare(simulation_t *simulation, const mfab_selector_t *selector) {
  const scenario_t *scenario = &simulation->scenario;
  uint64_t round = simulation->prepared++;
  roster_t *roster = roster_at(simulation->roster, round);
  require(selector->config->version == roster->version);
  simulation->rules = selector->rules;
  simulation->entry_count = 0;
  uint32_t producers = 0;
  for (uint32_t i = 0; i < roster_size(scenario); i++) {
    producers += roster->members[i].exists;
    if (roster->members[i].exists)
      draw_scores(simulation, selector, i * scenario->id_step, &roster->members[i]);
  }
  require(selector->config->producers == producers);
  uint32_t due = 0;
  for (uint32_t i = 0; scenario->terms.revisit && i < simulation->entry_count; i++)
    due += (round + simulation->reference[i].number) % scenario->terms.revisit == 0;
  require(due <= scenario->terms.focus);
}

static void consult_homes(simulation_t *simulation, const mfab_decider_t *decider) {
  uint64_t round = decider->decision.round;
  for (reference_tile_t *tile = simulation->reference; tile < simulation->reference + simulation->entry_count;
       tile++) {
    const member_t *member = member_at(simulation, round, tile->producer);
    const rank_t *home = &simulation->ranks[member->home];
    tile->absent = !decider->seats.each[member->home].voted;
    require(!tile->absent || !is_seated(simulation, member->home));
    tile->hold = tile->absent ? 0 : home->holds[plot_of(home, tile->producer)->first + tile->tile];
    require(!tile->hold || round > member->since + (simulation->scenario.terms.live ? 0 : MFAB_INSIGHT_LAG));
  }
}

/* Each rank's proposals get their verdicts once, in order, and within a turn of the others'. */
static void record_verdict(simulation_t *simulation, const mfab_decider_t *decider, round_record_t *record) {
  const mfab_reconfiguration_t *verdict = decider->verdict;
  uint32_t ranks = simulation->scenario.terms.ranks;
  uint64_t round = decider->decision.round;
  require(round >= simulation->roster->round && verdict->note_bytes == sizeof(note_t));
  rank_t *proposer = &simulation->ranks[verdict->proposer];
  const note_t *note = verdict->note;
  require(note->serial == proposer->verdicts++);
  require(simulation->scenario.faults || round <= note->round + MFAB_RECONFIGURE_LAG * (ranks + 1));
  require(verdict->change_count == proposer->change_count &&
          memcmp((const char *)verdict->changes, (const char *)proposer->changes,
                 verdict->change_count * sizeof(mfab_change_t)) == 0);
  bool present[MFAB_MAX_RANKS];
  for (uint32_t rank = 0; rank < ranks; rank++)
    present[rank] = decider->seats.each[rank].voted;
  roster_t *amended = roster_amend(&simulation->scenario, simulation->roster, verdict->changes,
                                   verdict->change_count, round + MFAB_RECONFIGURE_LAG, present);
  if (amended && strstr(verdict->refusal, "between the others")) { /* the roster knows no gaps in revisits */
    roster_drop(amended);
    amended = NULL;
  }
  require((verdict->status == MFAB_OK) == (amended != NULL) && !*verdict->refusal == (amended != NULL));
  simulation->roster = amended ? amended : simulation->roster;
  require(verdict->version == simulation->roster->version &&
          verdict->round == (amended ? amended->round : 0));
  record->proposer = verdict->proposer;
  record->verdict = verdict->status;
}

/* A mark is the round in which it was set, plus 1. A home that returns has no pins. */
static void follow_seats(simulation_t *simulation, const mfab_decider_t *decider) {
  uint64_t round = decider->decision.round;
  const mfab_config_t *config = decider->config;
  for (uint32_t i = 0; i < config->producers; i++) {
    const mfab_holding_t *holding = &config->holdings[i];
    if (simulation->scenario.faults && holding->since <= round)
      require((decider->marks[i] == round + 1) == (bool)decider->seats.each[holding->home].voted);
    if ((int32_t)holding->home == decider->seats.newcomer)
      memset(&simulation->pinned_until[tile_number(simulation, holding->producer, 0)], 0,
             holding->tiles * sizeof(uint64_t));
  }
}

static void record_round(simulation_t *simulation, const mfab_decider_t *decider) {
  const mfab_terms_t *terms = &simulation->scenario.terms;
  const mfab_decision_t *decision = &decider->decision;
  consult_homes(simulation, decider);
  require(decision->count ==
          reference_choose(terms, &simulation->rules, simulation->reference, simulation->entry_count));
  memcpy(simulation->pinned_until + simulation->tile_count, simulation->pinned_until,
         simulation->tile_count * sizeof(uint64_t));
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    const reference_tile_t *expected = &simulation->reference[i];
    require(choice->producer == expected->producer && choice->tile == expected->tile);
    require(choice->home == (int)member_at(simulation, decision->round, choice->producer)->home);
    require(choice->score == reference_score(expected->merit));
    require(choice->rank < 0 ? terms->live : i == 0 || choice[-1].rank >= 0);
    if (choice->rank < 0)
      continue;
    require(decider->seats.each[choice->rank].voted &&
            mfab_seats_employ(&decider->seats, (uint32_t)choice->rank));
    /* A dead home's tiles are forgotten while workers may still hold them. */
    require(++simulation->ranks[choice->rank].held <= terms->slots || simulation->epoch > 0);
    if (choice->reason == MFAB_REASON_SCORE)
      simulation->pinned_until[tile_number(simulation, choice->producer, choice->tile)] =
          decision->round + 1 + terms->pin;
  }
  follow_seats(simulation, decider);
  round_record_t *record = &simulation->records[simulation->recorded++];
  record->decision = *decision;
  record->decision.choices = memcpy(zeroed(decision->count, sizeof(mfab_choice_t)), decision->choices,
                                    decision->count * sizeof(mfab_choice_t));
  record->digest = decider->digest;
  record->totals = decider->totals;
  record->proposer = -1;
  record->verdict = MFAB_EMPTY;
  if (decider->verdict)
    record_verdict(simulation, decider, record);
}

void referee_check(simulation_t *simulation, rank_t *rank, const mfab_decider_t *decider) {
  const mfab_decision_t *decision = &decider->decision;
  const mfab_reconfiguration_t *verdict = decider->verdict;
  if (decision->round == simulation->recorded)
    record_round(simulation, decider);
  round_record_t *record = &simulation->records[decision->round];
  require(decider->digest == record->digest && decision->count == record->decision.count);
  require(verdict ? verdict->proposer == record->proposer && verdict->status == record->verdict
                  : record->proposer < 0);
  require(memcmp(&decider->totals, &record->totals, sizeof record->totals) == 0);
  require(memcmp((const char *)decision->choices, (const char *)record->decision.choices,
                 decision->count * sizeof(mfab_choice_t)) == 0);
  record->last_taken = simulation->now;
  record->most_bytes = rank->bytes > record->most_bytes ? rank->bytes : record->most_bytes;
  rank->bytes = 0;
}

void referee_check_count(simulation_t *simulation, const rank_t *rank, uint64_t analysed_before) {
  const mfab_decider_t *decider = mfab_voter_decider(rank->voter);
  uint32_t ranks = simulation->scenario.terms.ranks;
  for (uint32_t id = 0; id < ranks; id++)
    analysed_before += decider->seats.each[id].voted ? simulation->reported[rank->step * ranks + id] : 0;
  require(decider->totals.ended[MFAB_ANALYSED] == analysed_before);
}

void referee_forget_unshared_decision(simulation_t *simulation) {
  for (uint32_t id = 0; id < simulation->scenario.terms.ranks; id++) {
    const mfab_voter_t *voter = simulation->ranks[id].voter;
    if (is_seated(simulation, id) &&
        mfab_decider_rounds(mfab_voter_decider(voter)) + mfab_voter_has_tally(voter) >= simulation->recorded)
      return;
  }
  simulation->faults.voted_again++;
  simulation->prepared = --simulation->recorded;
  const round_record_t *record = &simulation->records[simulation->recorded];
  free((void *)record->decision.choices);
  if (record->proposer >= 0)
    simulation->ranks[record->proposer].verdicts--;
  if (record->verdict == MFAB_OK)
    simulation->roster = roster_drop(simulation->roster);
  memcpy(simulation->pinned_until, simulation->pinned_until + simulation->tile_count,
         simulation->tile_count * sizeof(uint64_t));
  referee_prepare(simulation, &simulation_decider(simulation)->selector);
}
