/* The reconfigure motion in the simulation, which checks each round and verdict against the reference. */
#include "tests/consensus/plans.h"
#include "tests/support/harness.h"

#include <stdio.h>

typedef struct tally {
  uint64_t accepted;
  uint64_t refused[-MFAB_ERR_PEER + 1]; /* by status */
  uint64_t lost;
} tally_t;

static void play(uint64_t seed, uint32_t deaths, tally_t *tally) {
  enum { ROUNDS = 40 };
  scenario_t scenario = scenario_at_random(seed);
  simulation_t *simulation = simulation_create(&scenario, ROUNDS);
  uint64_t random = ~seed;
  deaths = deaths < scenario.terms.ranks ? deaths : scenario.terms.ranks - 1;
  for (uint32_t death = 0; death < deaths; death++) {
    simulation_run(simulation, 10 * death + 1 + test_below(&random, 8));
    simulation_kill(simulation, test_below(&random, 2) ? death : test_below(&random, scenario.terms.ranks),
                    test_below(&random, 20));
  }
  simulation_settle(simulation);
  const mfab_totals_t *totals = &simulation_decider(simulation)->totals;
  uint64_t analysed = 0;
  for (uint32_t rank = 0; rank < scenario.terms.ranks; rank++)
    analysed += simulation_analysed(simulation, rank);
  bool counted_once = deaths ? totals->ended[MFAB_ANALYSED] <= analysed
                             : totals->ended[MFAB_ANALYSED] == analysed && !totals->lost;
  ck_assert_msg(counted_once && !totals->in_flight, "seed %d", (int)seed);
  tally->lost += totals->lost;
  for (uint32_t round = 0; round < ROUNDS; round++) {
    mfab_status_t verdict = simulation_round(simulation, round)->verdict;
    tally->accepted += verdict == MFAB_OK;
    if (verdict < 0)
      tally->refused[-verdict]++;
  }
  simulation_destroy(simulation);
}

START_TEST(all_ranks_agree_through_proposals_and_deaths_at_any_step) {
  uint64_t seeds = test_seeds(60);
  uint32_t deaths = 3 * (uint32_t)_i;
  tally_t tally = {0};
  for (uint64_t seed = 1; seed <= seeds; seed++)
    play(seed, deaths, &tally);
  printf("simulated: %d jobs with up to %u deaths accepted %d proposals\n", (int)seeds, deaths,
         (int)tally.accepted);
  ck_assert_uint_gt(tally.accepted, seeds);
  ck_assert(tally.refused[-MFAB_ERR_ARGUMENT] && tally.refused[-MFAB_ERR_LIMIT]);
  ck_assert((tally.refused[-MFAB_ERR_PEER] && tally.lost) == (deaths > 0));
}
END_TEST

/* Producer 0 keeps full trust, so that exploration does not depend on the visitors'. */
static bool visitors_are_dark(uint64_t round, uint32_t producer) {
  (void)round;
  return producer == 0 || producer >= 5;
}

/* Producer 0, which lies before the others, changes its size and home, and two more come and go. */
static uint32_t plan_visitors(const scenario_t *scenario, uint64_t round, uint32_t rank,
                              const mfab_change_t *known, mfab_change_t *changes) {
  changes[0] = known[0];
  changes[0].tiles = (uint32_t)(round % 7);
  changes[0].home = (int32_t)rank;
  changes[1] = known[5 + round % 2];
  changes[1].kind = changes[1].kind == MFAB_CHANGE_ADD ? MFAB_CHANGE_ADD : MFAB_CHANGE_REMOVE;
  changes[1].tiles = 3;
  changes[2] = known[1 + round % 4]; /* an update that changes nothing */
  return round % scenario->terms.ranks == rank ? 3 : 0;
}

static bool same_tiles(const mfab_decision_t *a, const mfab_decision_t *b) {
  bool same = a->count == b->count;
  for (uint32_t i = 0; same && i < a->count; i++)
    same = a->choices[i].producer == b->choices[i].producer && a->choices[i].tile == b->choices[i].tile &&
           a->choices[i].score == b->choices[i].score && a->choices[i].reason == b->choices[i].reason;
  return same;
}

START_TEST(the_others_keep_their_trust_holds_pins_and_revisits) {
  enum { ROUNDS = 160 };
  scenario_t scenario = {
      .seed = 5,
      .terms = {.ranks = 1 + (uint32_t)_i, .focus = 8, .pin = 3, .revisit = 37, .max_tiles = 200},
      .producers = 5,
      .spare_ids = 2,
      .tiles = 12,
      .insight = some_stand_still,
      .silent = visitors_are_dark};
  assert_ok(mfab_terms_weigh(&scenario.terms, 3, NULL));
  scenario.terms.min_score = MFAB_SCORE_ONE / 4 * 3; /* which leaves slots for holds */
  simulation_t *quiet = simulation_create(&scenario, ROUNDS);
  scenario.plan = plan_visitors;
  simulation_t *busy = simulation_create(&scenario, ROUNDS);
  simulation_settle(quiet);
  simulation_settle(busy);
  uint32_t reasons[MFAB_REASON_HOLD + 1] = {0};
  for (uint32_t round = 0; round < ROUNDS; round++) {
    const mfab_decision_t *decision = &simulation_round(busy, round)->decision;
    ck_assert_msg(same_tiles(decision, &simulation_round(quiet, round)->decision), "round %u differs", round);
    for (uint32_t i = 0; i < decision->count; i++)
      reasons[decision->choices[i].reason]++;
  }
  for (mfab_reason_t reason = 0; reason <= MFAB_REASON_HOLD; reason++)
    ck_assert_msg(reasons[reason] || reason == MFAB_REASON_FLOOR, "no %s", mfab_reason_name(reason));
  ck_assert_uint_gt(simulation_decider(busy)->config->version, ROUNDS / 8);
  ck_assert_uint_eq(simulation_decider(busy)->totals.churn, simulation_decider(quiet)->totals.churn);
  for (uint32_t i = 1; i < 5; i++)
    ck_assert_uint_eq(simulation_decider(busy)->chosen_of[i], simulation_decider(quiet)->chosen_of[i]);
  simulation_destroy(quiet);
  simulation_destroy(busy);
}
END_TEST

enum { MOVED_IN = 30, MOVER = 1 };

static uint32_t plan_move(const scenario_t *scenario, uint64_t round, uint32_t rank,
                          const mfab_change_t *known, mfab_change_t *changes) {
  (void)scenario;
  changes[0] = known[MOVER];
  changes[0].home = 2;
  return rank == 2 && round == MOVED_IN - MFAB_RECONFIGURE_LAG;
}

START_TEST(a_dead_ranks_producer_moves_with_its_trust) {
  scenario_t scenario = {.terms = {.ranks = 3, .focus = 9, .floor = 1, .max_tiles = 20},
                         .producers = 3,
                         .tiles = 10,
                         .insight = some_stand_still,
                         .latency = 1,
                         .plan = plan_move};
  simulation_t *simulation = simulation_create(&scenario, MOVED_IN + 1);
  simulation_run(simulation, 20);
  simulation_kill(simulation, MOVER, 0);
  simulation_run(simulation, 25);
  mfab_producer_trust_t before = simulation_decider(simulation)->selector.producers[MOVER];
  ck_assert(before.trust < MFAB_TRUST_ONE / 2 && before.dull > 0);
  simulation_settle(simulation);
  mfab_producer_trust_t after = simulation_decider(simulation)->selector.producers[MOVER];
  ck_assert(after.trust == before.trust && after.dull == before.dull);
  for (uint32_t round = MOVED_IN - 1; round <= MOVED_IN; round++) {
    const mfab_decision_t *decision = &simulation_round(simulation, round)->decision;
    bool chosen = false;
    for (uint32_t i = 0; i < decision->count; i++)
      chosen |= decision->choices[i].producer == MOVER;
    ck_assert(chosen == (round == MOVED_IN));
  }
  simulation_destroy(simulation);
}
END_TEST

static uint32_t most_due(const mfab_config_t *config, uint32_t phase, uint32_t tiles) {
  uint32_t revisit = config->terms.revisit;
  uint32_t most = 0;
  for (uint32_t round = 0; round < revisit; round++) {
    uint32_t due = 0;
    for (uint32_t tile = 0; tile < tiles; tile++)
      due += (round + phase + tile) % revisit == 0;
    for (const mfab_holding_t *holding = config->holdings; holding < config->holdings + config->producers;
         holding++)
      for (uint32_t tile = 0; tile < holding->tiles; tile++)
        due += (round + holding->revisit_phase + tile) % revisit == 0;
    most = due > most ? due : most;
  }
  return most;
}

START_TEST(a_newcomer_is_revisited_where_the_rounds_are_quietest) {
  uint64_t random = 1;
  uint32_t without_a_gap = 0;
  mfab_terms_t terms = {.ranks = 1, .live = true, .focus = 3, .revisit = 17, .max_tiles = 1000};
  mfab_config_t *config = NULL;
  assert_ok(mfab_config_create(&terms, NULL, 0, &config));
  for (uint64_t round = 1; round < 3000; round++) {
    mfab_change_t change = {.id = test_below(&random, 10), .tiles = test_below(&random, 22)};
    change.kind = mfab_config_knows(config, change.id) ? MFAB_CHANGE_REMOVE : MFAB_CHANGE_ADD;
    uint32_t best = UINT32_MAX;
    for (uint32_t phase = 0; change.kind == MFAB_CHANGE_ADD && phase < terms.revisit; phase++)
      best = most_due(config, phase, change.tiles) < best ? most_due(config, phase, change.tiles) : best;
    mfab_config_t *amended = NULL;
    mfab_status_t status = mfab_config_amend(config, &change, 1, round, (bool[]){true}, &amended);
    if (change.kind == MFAB_CHANGE_ADD && (amended ? most_due(amended, 0, 0) != best : best <= terms.focus))
      ck_abort_msg("in round %d the best phase has %u tiles due", (int)round, best);
    without_a_gap += status == MFAB_ERR_LIMIT && strstr(mfab_last_error(), "between the others");
    mfab_config_destroy(amended ? config : NULL);
    config = amended ? amended : config;
  }
  ck_assert_uint_gt(without_a_gap, 0);
  mfab_config_destroy(config);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("motion");
  TCase *tests = tcase_create("motion");
  tcase_add_loop_test(tests, all_ranks_agree_through_proposals_and_deaths_at_any_step, 0, 2);
  tcase_add_loop_test(tests, the_others_keep_their_trust_holds_pins_and_revisits, 0, 3);
  tcase_add_test(tests, a_dead_ranks_producer_moves_with_its_trust);
  tcase_add_test(tests, a_newcomer_is_revisited_where_the_rounds_are_quietest);
  suite_add_tcase(suite, tests);
  return suite;
}
