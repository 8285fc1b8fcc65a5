/* Whole jobs in the simulation, which checks every round against the reference. */
#include "tests/consensus/plans.h"
#include "tests/support/harness.h"

#include <math.h>
#include <stdio.h>

/* Few distinct values, with bad ones among them. */
static float tied_score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                        uint32_t observer) {
  static const float values[] = {0, 0.125F, 0.5F, 0.5F, 0.55F, 0.75F, 1, NAN, -0.5F, 1.5F, INFINITY, -0.0F};
  return values[(int)(scenario_noise(scenario, round, producer, tile, observer) * 12)];
}

static float odd_producers_are_empty(const scenario_t *scenario, uint64_t round, uint32_t producer,
                                     uint32_t tile) {
  return producer / scenario->id_step % 2 ? 0 : scenario_noise(scenario, round, producer, tile, 99);
}

static uint64_t some_ranks_lie(const scenario_t *scenario, uint32_t home, uint32_t worker, uint64_t age) {
  return home % 7 == 1 ? (uint64_t)(40 * scenario_noise(scenario, age, home, worker, 97)) : age;
}

static scenario_t random_scenario(uint64_t seed) {
  uint64_t random = seed;
  scenario_t scenario = {.seed = seed, .uneven = true, .insight = odd_producers_are_empty};
  mfab_terms_t *terms = &scenario.terms;
  terms->ranks = 1 + test_below(&random, 20);
  scenario.homes = 1 + test_below(&random, terms->ranks);
  scenario.producers = test_below(&random, 10);
  scenario.id_step = 1 + test_below(&random, 1800);
  scenario.tiles = 1 + test_below(&random, 30);
  scenario.latency = 1;
  scenario.jitter = test_below(&random, 9);
  scenario.score = test_below(&random, 2) ? tied_score : NULL;
  scenario.work = some_ranks_are_slow;
  scenario.rating = some_ranks_lie;

  static const uint32_t focuses[] = {0, 1, 3, 11, 11, 40, 400};
  terms->focus = focuses[test_below(&random, 7)];
  terms->min_score = test_below(&random, 2) * (MFAB_SCORE_ONE / 2);
  terms->floor = test_below(&random, 2) * test_below(&random, 5);
  terms->cap = test_below(&random, 2) * (terms->floor + 1 + test_below(&random, 6));
  terms->pin = test_below(&random, 2) * test_below(&random, 5);
  if (terms->focus && test_below(&random, 3) == 0)
    terms->revisit = scenario.tiles * (1 + scenario.producers / terms->focus);
  float weights[MFAB_MAX_OBSERVERS] = {1};
  uint32_t observers = 1 + test_below(&random, MFAB_MAX_OBSERVERS);
  for (uint32_t o = 1; o < observers; o++)
    weights[o] = (float)test_below(&random, 4);
  assert_ok(mfab_terms_weigh(terms, observers, weights));
  return scenario;
}

static const mfab_totals_t *settle(simulation_t *simulation) {
  simulation_settle(simulation);
  return &simulation_decider(simulation)->totals;
}

START_TEST(random_jobs_match_the_reference_on_any_number_of_ranks) {
  enum { ROUNDS = 26 };
  uint64_t reasons[MFAB_REASON_HOLD + 1] = {0};
  for (uint64_t seed = 1; seed <= 250; seed++) {
    scenario_t scenario = random_scenario(seed);
    simulation_t *many = simulation_create(&scenario, ROUNDS);
    scenario.terms.ranks = scenario.homes = 1;
    simulation_t *one = simulation_create(&scenario, ROUNDS);
    const mfab_totals_t *totals = settle(many);
    ck_assert_uint_eq(totals->ended[MFAB_ANALYSED], totals->chosen);
    ck_assert_uint_eq(settle(one)->churn, totals->churn);
    bool same = true;
    for (uint32_t round = 0; round < ROUNDS; round++) {
      const mfab_decision_t *a = &simulation_round(many, round)->decision;
      const mfab_decision_t *b = &simulation_round(one, round)->decision;
      same &= a->count == b->count;
      for (uint32_t i = 0; same && i < a->count; i++) {
        same = a->choices[i].producer == b->choices[i].producer && a->choices[i].tile == b->choices[i].tile &&
               a->choices[i].reason == b->choices[i].reason;
        reasons[a->choices[i].reason]++;
      }
    }
    ck_assert_msg(same, "seed %d", (int)seed);
    simulation_destroy(many);
    simulation_destroy(one);
  }
  for (int reason = 0; reason <= MFAB_REASON_HOLD; reason++)
    ck_assert_msg(reasons[reason] > 0, "no tile was chosen for %s", mfab_reason_name((mfab_reason_t)reason));
}
END_TEST

START_TEST(live_jobs_shed_the_lowest_tiles_and_count_them) {
  uint64_t demoted = 0;
  for (uint64_t seed = 1; seed <= 100; seed++) {
    scenario_t scenario = random_scenario(seed);
    scenario.terms.live = true;
    scenario.terms.slots = 1 + seed % 5;
    simulation_t *simulation = simulation_create(&scenario, 20);
    const mfab_totals_t *totals = settle(simulation);
    uint64_t analysed = 0;
    for (uint32_t rank = 0; rank < scenario.terms.ranks; rank++)
      analysed += simulation_analysed(simulation, rank);
    ck_assert_uint_eq(totals->ended[MFAB_ANALYSED], analysed);
    ck_assert_uint_eq(totals->ended[MFAB_DEMOTED], totals->chosen - analysed);
    demoted += totals->ended[MFAB_DEMOTED];
    simulation_destroy(simulation);
  }
  ck_assert_uint_gt(demoted, 0);
}
END_TEST

/* Kills the root, and then two other ranks, at seeded moments. Returns the last digest. */
static uint64_t run_with_deaths(uint32_t ranks, uint64_t seed, uint32_t rounds_between, uint64_t *lost) {
  scenario_t scenario = {.seed = seed,
                         .terms = {.ranks = ranks, .focus = 48, .pin = 2, .floor = 1},
                         .producers = ranks,
                         .tiles = 12,
                         .latency = 1,
                         .jitter = 4,
                         .insight = odd_producers_are_empty,
                         .work = some_ranks_are_slow,
                         .rating = some_ranks_lie};
  uint64_t random = seed;
  uint32_t rounds = 4 * rounds_between;
  simulation_t *simulation = simulation_create(&scenario, rounds);
  for (uint32_t death = 0; death < 3 && death + 1 < ranks; death++) {
    simulation_run(simulation, (death + 1) * rounds_between - 1);
    uint32_t reach = test_below(&random, 2) && ranks > MFAB_TREE_FAN_OUT ? MFAB_TREE_FAN_OUT : ranks;
    simulation_kill(simulation, death ? test_below(&random, reach) : 0, test_below(&random, 20));
  }
  const mfab_totals_t *totals = settle(simulation);
  ck_assert_uint_eq(totals->ended[MFAB_ANALYSED] + totals->lost, totals->chosen);
  ck_assert_uint_eq(simulation_decider(simulation)->ranks[0].trust, 0);
  *lost += totals->lost;
  uint64_t digest = simulation_round(simulation, rounds - 1)->digest;
  simulation_destroy(simulation);
  return digest;
}

START_TEST(survivors_agree_whenever_a_rank_dies) {
  uint64_t lost = 0;
  for (uint64_t seed = 1; seed <= 200; seed++)
    run_with_deaths(2 + seed % 24, seed, 5, &lost);
  ck_assert_uint_gt(lost, 0);
}
END_TEST

START_TEST(up_to_1024_slow_lying_and_dying_ranks_agree) {
  uint64_t lost = 0;
  for (uint32_t ranks = 2; ranks <= 1024; ranks *= 2)
    run_with_deaths(ranks, ranks, 3, &lost);
  ck_assert_uint_gt(lost, 0);
}
END_TEST

START_TEST(a_run_replays_from_its_seed) {
  uint64_t lost = 0;
  uint64_t digest = run_with_deaths(40, 7, 5, &lost);
  ck_assert_uint_eq(run_with_deaths(40, 7, 5, &lost), digest);
  ck_assert_uint_ne(run_with_deaths(40, 8, 5, &lost), digest);
}
END_TEST

static float steady_score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                          uint32_t observer) {
  (void)round;
  return producer == 1 ? 0
                       : (1 + scenario_noise(scenario, 0, producer, tile, observer)) / (float)(2 << producer);
}

static void count_by_producer(const scenario_t *scenario, uint32_t rounds, uint32_t *counts) {
  simulation_t *simulation = simulation_create(scenario, rounds);
  simulation_run(simulation, rounds);
  for (uint32_t round = 0; round < rounds; round++) {
    const mfab_decision_t *decision = &simulation_round(simulation, round)->decision;
    for (uint32_t i = 0; i < decision->count; i++)
      counts[decision->choices[i].producer]++;
  }
  simulation_destroy(simulation);
}

START_TEST(caps_and_floors_share_the_focus) {
  static const struct {
    uint32_t focus, cap, floor, expected[5];
  } cases[] = {
      {8, 0, 0, {96, 0, 0, 0, 0}}, {8, 3, 0, {36, 0, 36, 24, 0}},  {8, 0, 1, {60, 0, 12, 12, 12}},
      {3, 0, 1, {9, 0, 9, 9, 9}},  {4, 0, 2, {12, 0, 12, 12, 12}}, {3, 0, 2, {9, 0, 9, 9, 9}},
      {1, 0, 3, {3, 0, 3, 3, 3}},
  };
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
    scenario_t scenario = {
        .terms = {.ranks = 3, .focus = cases[i].focus, .cap = cases[i].cap, .floor = cases[i].floor},
        .producers = 5,
        .tiles = 10,
        .score = steady_score};
    uint32_t counts[5] = {0};
    count_by_producer(&scenario, 12, counts);
    for (uint32_t producer = 0; producer < 5; producer++)
      ck_assert_msg(counts[producer] == cases[i].expected[producer], "case %zu gave producer %u %u slots", i,
                    producer, counts[producer]);
  }
}
END_TEST

START_TEST(no_tile_waits_longer_than_the_revisit) {
  enum { ROUNDS = 60, REVISIT = 13, PRODUCERS = 5, TILES = 10 };
  scenario_t scenario = {.terms = {.ranks = 2, .focus = 6, .revisit = REVISIT, .floor = 1, .cap = 3},
                         .producers = PRODUCERS,
                         .tiles = TILES,
                         .score = steady_score};
  simulation_t *simulation = simulation_create(&scenario, ROUNDS);
  simulation_run(simulation, ROUNDS);
  uint32_t unseen_for[PRODUCERS * TILES] = {0};
  uint32_t longest = 0;
  for (uint32_t round = 0; round < ROUNDS; round++) {
    const mfab_decision_t *decision = &simulation_round(simulation, round)->decision;
    for (uint32_t tile = 0; tile < PRODUCERS * TILES; tile++)
      longest = ++unseen_for[tile] > longest ? unseen_for[tile] : longest;
    for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + decision->count;
         choice++) {
      unseen_for[choice->producer * TILES + choice->tile] = 0;
      ck_assert(choice->producer != 1 || choice->reason == MFAB_REASON_REVISIT);
    }
  }
  ck_assert_uint_eq(longest, REVISIT);
  simulation_destroy(simulation);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("agreement");
  TCase *tests = tcase_create("agreement");
  tcase_add_test(tests, random_jobs_match_the_reference_on_any_number_of_ranks);
  tcase_add_test(tests, live_jobs_shed_the_lowest_tiles_and_count_them);
  tcase_add_test(tests, survivors_agree_whenever_a_rank_dies);
  tcase_add_test(tests, up_to_1024_slow_lying_and_dying_ranks_agree);
  tcase_add_test(tests, a_run_replays_from_its_seed);
  tcase_add_test(tests, caps_and_floors_share_the_focus);
  tcase_add_test(tests, no_tile_waits_longer_than_the_revisit);
  suite_add_tcase(suite, tests);
  return suite;
}
