/* What trust learns, in the simulation. */
#include "tests/consensus/simulation.h"
#include "tests/support/harness.h"

#include <stdio.h>

enum { HONEST = 3, OBSERVERS = 5, TURNING_ROUND = 100, EMPTY_ROUNDS = 500 };

typedef enum lie { CONSTANT, SILENT, RANDOM, INVERTED, COLLUDING, TURNING, LIES } lie_t;

static float holds_an_object(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  return scenario_noise(scenario, round, producer, tile, 50) < 0.15F ? 1.0F : 0.0F;
}

/* There are more objects than slots, so the chosen set turns on the honest observers' noise. */
static float score_with_liars(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                              uint32_t observer) {
  float noise = scenario_noise(scenario, round, producer, tile, observer);
  float honest = 0.5F * holds_an_object(scenario, round, producer, tile) + 0.45F * noise;
  lie_t lie = *(const lie_t *)scenario->context;
  if (observer < HONEST || (lie == TURNING && round < TURNING_ROUND))
    return honest;
  switch (lie) {
  case CONSTANT:
    return 1;
  case SILENT:
    return 0;
  case RANDOM:
    return noise;
  case INVERTED:
    return 1 - honest;
  default:
    return scenario_noise(scenario, 0, producer, tile, 51) < 0.3F ? 1.0F : 0.0F;
  }
}

static double overlap(const simulation_t *a, const simulation_t *b, uint32_t first, uint32_t end) {
  uint32_t shared = 0;
  uint32_t total = 0;
  for (uint32_t round = first; round < end; round++) {
    const mfab_decision_t *ours = &simulation_round(a, round)->decision;
    const mfab_decision_t *theirs = &simulation_round(b, round)->decision;
    total += ours->count;
    for (uint32_t i = 0; i < ours->count; i++)
      for (uint32_t j = 0; j < theirs->count; j++)
        shared += ours->choices[i].producer == theirs->choices[j].producer &&
                  ours->choices[i].tile == theirs->choices[j].tile;
  }
  return (double)shared / total;
}

START_TEST(two_liars_of_five_observers_are_outvoted_within_50_rounds) {
  lie_t lie = (lie_t)_i;
  uint32_t start = lie == TURNING ? TURNING_ROUND : 0;
  uint32_t rounds = start + 150;
  scenario_t scenario = {.seed = 1,
                         .terms = {.ranks = 3, .focus = 11},
                         .producers = 3,
                         .tiles = 60,
                         .context = &lie,
                         .score = score_with_liars,
                         .insight = holds_an_object};
  assert_ok(mfab_terms_weigh(&scenario.terms, HONEST, NULL));
  simulation_t *honest = simulation_create(&scenario, rounds);
  assert_ok(mfab_terms_weigh(&scenario.terms, OBSERVERS, NULL));
  simulation_t *lied_to = simulation_create(&scenario, rounds);
  simulation_run(honest, rounds);
  simulation_run(lied_to, rounds);
  double at_first = overlap(honest, lied_to, start, start + 5);
  double by_round_50 = overlap(honest, lied_to, start + 40, start + 50);
  double later = overlap(honest, lied_to, start + 50, rounds);
  printf("lie %d: %.3f of the honest set at first, %.3f by round 50, %.3f later\n", lie, at_first,
         by_round_50, later);
  ck_assert_double_lt(at_first, 0.9);
  ck_assert_double_ge(by_round_50, 0.95);
  ck_assert_double_ge(later, 0.95);
  for (uint32_t o = 0; o < OBSERVERS; o++)
    ck_assert((simulation_decider(lied_to)->selector.observers.trust[o] == MFAB_TRUST_ONE) == (o < HONEST));
  simulation_destroy(honest);
  simulation_destroy(lied_to);
}
END_TEST

START_TEST(without_insight_no_weight_moves) {
  static const float weights[] = {3, 1, 0.5F, 0, 2.5F};
  lie_t lie = INVERTED;
  scenario_t scenario = {.terms = {.ranks = 2, .focus = 11},
                         .producers = 3,
                         .tiles = 20,
                         .context = &lie,
                         .score = score_with_liars};
  assert_ok(mfab_terms_weigh(&scenario.terms, OBSERVERS, weights));
  simulation_t *simulation = simulation_create(&scenario, 50);
  simulation_run(simulation, 50);
  const mfab_selector_t *selector = &simulation_decider(simulation)->selector;
  for (uint32_t o = 0; o < OBSERVERS; o++)
    ck_assert_double_eq(selector->rules.weights[o], weights[o] * (double)selector->rules.weights[1]);
  for (uint32_t i = 0; i < scenario.producers; i++)
    ck_assert_uint_eq(selector->producers[i].trust, MFAB_TRUST_ONE);
  simulation_destroy(simulation);
}
END_TEST

/* Producer 0 always has more objects than there are slots. The last has one, in tile 0, after a long time. */
static float late_object(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  bool appeared = producer == scenario->producers - 1 && tile == 0 && round >= EMPTY_ROUNDS + scenario->seed;
  return producer == 0 || appeared ? 1.0F : 0.0F;
}

static float score_beside_noise(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                                uint32_t observer) {
  float noise = scenario_noise(scenario, round, producer, tile, observer);
  if (producer == 0)
    return round < 100 ? (tile < 8 ? 0.5F * noise : 0) : 0.3F + 0.3F * noise;
  return late_object(scenario, round, producer, tile) ? 0.95F : noise * *(const float *)scenario->context;
}

/* Beside one loud producer it takes exploration; among many quiet ones, the surprise. */
START_TEST(an_empty_producer_loses_its_slots_and_comes_back_within_10_rounds) {
  float loudness = _i % 2 ? 0.1F : 0.9F;
  scenario_t scenario = {.seed = (uint64_t)_i,
                         .terms = {.ranks = 2, .focus = 11},
                         .producers = _i % 2 ? 12 : 2,
                         .tiles = 20,
                         .context = &loudness,
                         .score = score_beside_noise,
                         .insight = late_object};
  uint32_t appears = EMPTY_ROUNDS + (uint32_t)_i;
  simulation_t *simulation = simulation_create(&scenario, appears + 10);
  simulation_run(simulation, appears);
  ck_assert_uint_lt(simulation_decider(simulation)->selector.producers[scenario.producers - 1].trust,
                    MFAB_TRUST_ONE / 4);
  simulation_run(simulation, appears + 10);
  uint32_t wasted = 0;
  bool found = false;
  for (uint32_t round = 100; round < appears + 10; round++) {
    const mfab_decision_t *decision = &simulation_round(simulation, round)->decision;
    for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + decision->count;
         choice++) {
      bool object = late_object(&scenario, round, choice->producer, choice->tile) > 0;
      wasted += !object;
      found |= object && choice->producer != 0;
    }
  }
  ck_assert_uint_le(wasted, (appears - 100) * 11 / 50);
  ck_assert(found);
  simulation_destroy(simulation);
}
END_TEST

static float nothing(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  (void)scenario, (void)round, (void)producer, (void)tile;
  return 0;
}

/* Of two observers, the second scores all tiles alike. */
static float first_sees_tile_0(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                               uint32_t observer) {
  (void)scenario, (void)round, (void)producer;
  return observer == 1 || tile == 0 ? 0.5F : 0;
}

static float everything(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  return 1 - nothing(scenario, round, producer, tile);
}

/* With a tile a round, a producer's trust falls to about 1/e in 1.2 s, and an observer's skill in 4.8 s. A
 * rate that is not known counts as 10. The simulation checks that the ranks that were not told agree. */
START_TEST(trust_moves_as_far_in_a_second_at_any_rate) {
  uint32_t rate = (uint32_t[]){5, 10, 30, 10}[_i / 2];
  bool of_observer = _i % 2;
  scenario_t scenario = {.terms = {.ranks = 3, .focus = 1, .no_hold = true},
                         .producers = 1,
                         .tiles = 20,
                         .interval_s = _i / 2 < 3 ? 1.0F / (float)rate : 0,
                         .score = first_sees_tile_0,
                         .insight = of_observer ? everything : nothing};
  assert_ok(mfab_terms_weigh(&scenario.terms, 2, NULL));
  uint32_t rounds = MFAB_INSIGHT_LAG + (of_observer ? 48 : 12) * rate / 10;
  simulation_t *simulation = simulation_create(&scenario, rounds);
  simulation_run(simulation, rounds);
  const mfab_selector_t *selector = &simulation_decider(simulation)->selector;
  double left = of_observer ? (double)selector->observers.skill[1] : selector->producers[0].trust;
  ck_assert_double_eq_tol(left / MFAB_TRUST_ONE, 0.38, 0.02);
  simulation_destroy(simulation);
}
END_TEST

enum { WORK = 20, RECOVERY_ROUND = 400 };

static uint32_t one_rank_is_slow_at_first(const scenario_t *scenario, uint32_t rank, uint64_t round) {
  return rank == *(const uint32_t *)scenario->context && round < RECOVERY_ROUND ? 4 * WORK : WORK;
}

typedef struct spell {
  double tiles_per_work; /* the throughput, in ranks of full speed */
  double shares[8];
} spell_t;

static spell_t run_spell(simulation_t *simulation, uint32_t ranks, uint32_t rounds) {
  spell_t spell = {0};
  uint64_t start = simulation_now(simulation);
  double tiles = 0;
  for (uint32_t rank = 0; rank < ranks; rank++)
    spell.shares[rank] = -(double)simulation_analysed(simulation, rank);
  simulation_run(simulation, rounds);
  for (uint32_t rank = 0; rank < ranks; rank++)
    tiles += spell.shares[rank] += (double)simulation_analysed(simulation, rank);
  for (uint32_t rank = 0; rank < ranks; rank++)
    spell.shares[rank] /= tiles;
  spell.tiles_per_work = tiles * WORK / (double)(simulation_now(simulation) - start);
  return spell;
}

START_TEST(a_slow_rank_gets_its_fair_part_and_recovers) {
  uint32_t slow = _i & 1 ? 3 : 0;
  scenario_t scenario = {.seed = 1,
                         .terms = {.ranks = 4, .focus = _i >= 4 ? 64 : 11},
                         .producers = _i & 2 ? 4 : 1,
                         .tiles = 70,
                         .latency = 1,
                         .deaf_at_work = _i >= 8,
                         .context = &slow,
                         .work = one_rank_is_slow_at_first};
  simulation_t *simulation = simulation_create(&scenario, 2 * RECOVERY_ROUND);
  spell_t slowed = run_spell(simulation, 4, RECOVERY_ROUND);
  simulation_run(simulation, RECOVERY_ROUND + 100);
  spell_t recovered = run_spell(simulation, 4, RECOVERY_ROUND + 200);
  printf("case %2d: %.3f of the ideal with %.3f of the tiles; recovered, %.3f with %.3f\n", _i,
         slowed.tiles_per_work / 3.25, slowed.shares[slow], recovered.tiles_per_work / 4,
         recovered.shares[slow]);
  ck_assert_double_ge(slowed.tiles_per_work / 3.25, 0.85);
  ck_assert_double_ge(slowed.shares[slow], 0.8 / 13);
  ck_assert_double_ge(recovered.tiles_per_work / 4, 0.85);
  ck_assert_double_ge(recovered.shares[slow], 0.22);
  simulation_destroy(simulation);
}
END_TEST

static uint32_t equal_work(const scenario_t *scenario, uint32_t rank, uint64_t round) {
  return WORK / 2 + (uint32_t)(WORK * scenario_noise(scenario, round, rank, 0, 60));
}

static uint64_t rank_0_slanders_rank_3(const scenario_t *scenario, uint32_t home, uint32_t worker,
                                       uint64_t age) {
  (void)scenario;
  return home != 0 ? age : worker == 3 ? MFAB_AGE_LOST : 0;
}

/* Rank 3 is home to nothing, so each of the homes sends it tiles. Alone, the liar does starve it. */
START_TEST(one_false_rater_of_three_cannot_starve_a_worker) {
  scenario_t scenario = {.seed = 1,
                         .terms = {.ranks = 4, .focus = 12},
                         .producers = 3,
                         .homes = _i ? 3 : 1,
                         .tiles = 20,
                         .latency = 1,
                         .work = equal_work,
                         .rating = rank_0_slanders_rank_3};
  simulation_t *simulation = simulation_create(&scenario, 1000);
  simulation_run(simulation, 200);
  double share = run_spell(simulation, 4, 1000).shares[3];
  printf("with %u raters the slandered worker has %.3f of the tiles\n", scenario.homes, share);
  ck_assert(_i ? share > 0.2 : share < 0.05);
  simulation_destroy(simulation);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("trust");
  TCase *tests = tcase_create("trust");
  tcase_add_loop_test(tests, two_liars_of_five_observers_are_outvoted_within_50_rounds, 0, LIES);
  tcase_add_test(tests, without_insight_no_weight_moves);
  tcase_add_loop_test(tests, an_empty_producer_loses_its_slots_and_comes_back_within_10_rounds, 0, 8);
  tcase_add_loop_test(tests, trust_moves_as_far_in_a_second_at_any_rate, 0, 8);
  tcase_add_loop_test(tests, a_slow_rank_gets_its_fair_part_and_recovers, 0, 12);
  tcase_add_loop_test(tests, one_false_rater_of_three_cannot_starve_a_worker, 0, 2);
  suite_add_tcase(suite, tests);
  return suite;
}
