/* Tiles that keep giving insight, in the simulation. */
#include "tests/consensus/simulation.h"
#include "tests/support/harness.h"

enum { FOCUS = 8, PRODUCERS = 5, TILES = 40, DELAY = MFAB_INSIGHT_LAG + 1, ROUNDS = 100 };

/* Objects lie in the first tiles of producer 0. They score 0.8 until they stop, and then nothing. The other
 * tiles score up to `clutter`. */
typedef struct scene {
  uint32_t objects;
  uint32_t stop;
  uint32_t leave;
  float clutter;
} scene_t;

static float insight(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  const scene_t *scene = scenario->context;
  return (float)(producer == 0 && tile < scene->objects && round < scene->leave);
}

static float score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                   uint32_t observer) {
  const scene_t *scene = scenario->context;
  if (producer == 0 && tile < scene->objects)
    return round < scene->stop ? 0.8F : 0;
  return scene->clutter * scenario_noise(scenario, round, producer, tile, observer);
}

/* A third of the clutter gives insight, in rounds that keep any streak short, so no producer is distrusted.
 */
static float busy_insight(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  const scene_t *scene = scenario->context;
  return producer == 0 && tile < scene->objects ? insight(scenario, round, producer, tile)
                                                : (float)(round % 3 == 0);
}

static scenario_t scenario_of(const scene_t *scene, uint32_t ranks) {
  return (scenario_t){.seed = 5,
                      .terms = {.ranks = ranks, .focus = FOCUS, .min_score = MFAB_SCORE_ONE / 10},
                      .producers = PRODUCERS,
                      .tiles = TILES,
                      .latency = 2,
                      .jitter = 5,
                      .context = scene,
                      .score = score,
                      .insight = busy_insight};
}

static simulation_t *run(scenario_t scenario) {
  simulation_t *simulation = simulation_create(&scenario, ROUNDS);
  simulation_run(simulation, ROUNDS);
  return simulation;
}

static uint32_t objects_held(const simulation_t *simulation, const scene_t *scene, uint32_t round) {
  const mfab_decision_t *decision = &simulation_round(simulation, round)->decision;
  uint32_t held = 0;
  for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + decision->count;
       choice++)
    held += choice->producer == 0 && choice->tile < scene->objects && choice->reason == MFAB_REASON_HOLD;
  return held;
}

static void assert_held(scenario_t scenario, uint32_t objects, uint32_t from, uint32_t until) {
  simulation_t *simulation = run(scenario);
  for (uint32_t round = from; round < ROUNDS; round++)
    ck_assert_msg(objects_held(simulation, scenario.context, round) == (round < until) * objects,
                  "round %u holds %u", round, objects_held(simulation, scenario.context, round));
  simulation_destroy(simulation);
}

START_TEST(an_object_that_stops_is_held_until_a_look_misses_it) {
  static const scene_t scenes[] = {{2, 8, 60, 0}, {2, 30, 60, 0.5F}};
  const scene_t *scene = &scenes[_i % 2];
  assert_held(scenario_of(scene, (uint32_t[]){1, 3, 20}[_i / 2]), 2, scene->stop, scene->leave + DELAY);
}
END_TEST

START_TEST(a_short_streak_takes_no_slot_from_a_score) {
  const scene_t scene = {2, MFAB_BEATS_FOR_FIRM_HOLD - 1, 60, 0.5F};
  assert_held(scenario_of(&scene, 2), 0, 0, 0);
}
END_TEST

static float in_a_doorway(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  (void)scenario;
  return (float)(producer == 0 && tile == round % 3);
}

static float sees_the_doorway(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                              uint32_t observer) {
  return producer == 0 && tile < 3 ? in_a_doorway(scenario, round, producer, tile)
                                   : scenario_noise(scenario, round, producer, tile, observer) / 2;
}

START_TEST(finds_that_come_and_go_make_no_firm_hold) {
  const scene_t scene = {.objects = 3};
  scenario_t scenario = scenario_of(&scene, 2);
  scenario.score = sees_the_doorway;
  scenario.insight = in_a_doorway;
  assert_held(scenario, 0, 0, 0);
}
END_TEST

START_TEST(nothing_is_held_without_insight_or_against_the_option) {
  const scene_t scene = {2, 30, 60, 0};
  scenario_t scenario = scenario_of(&scene, 2);
  scenario.terms.no_hold = _i;
  scenario.insight = _i ? insight : NULL;
  assert_held(scenario, 0, 0, 0);
}
END_TEST

START_TEST(holds_leave_half_of_the_focus_to_scores_that_want_it) {
  const scene_t scene = {FOCUS, 30, ROUNDS, _i ? 0.5F : 0};
  simulation_t *simulation = run(scenario_of(&scene, 2));
  for (uint32_t round = scene.stop + 1; round < ROUNDS; round++)
    ck_assert_uint_eq(objects_held(simulation, &scene, round), _i ? FOCUS / 2 : FOCUS);
  simulation_destroy(simulation);
}
END_TEST

/* In 90 rounds, each object gets 3 looks where scores want the focus, and all of them where none does. */
START_TEST(a_hold_on_what_never_changes_comes_to_rest) {
  enum { RESTING = 150, LATER = RESTING + 90 };
  const scene_t scene = {2, 30, LATER, _i ? 0.5F : 0};
  scenario_t scenario = scenario_of(&scene, 2);
  simulation_t *simulation = simulation_create(&scenario, LATER);
  simulation_run(simulation, LATER);
  ck_assert_uint_eq(objects_held(simulation, &scene, scene.stop + 70), 2);
  uint32_t looks = 0;
  for (uint32_t round = RESTING; round < LATER; round++)
    looks += objects_held(simulation, &scene, round);
  ck_assert_uint_eq(looks, scene.objects * (_i ? 3 : 90));
  simulation_destroy(simulation);
}
END_TEST

static uint32_t period_after(mfab_holds_t *holds, uint32_t finds, uint32_t merit) {
  uint32_t hold = 0;
  for (uint32_t find = 0; find < finds; find++)
    mfab_holds_learn(holds, (mfab_look_t){.merit = merit, .found = true});
  for (uint32_t producer, tile; mfab_holds_take_change(holds, &producer, &tile, &hold);)
    ck_assert_uint_eq(tile, 0);
  return hold >> MFAB_MERIT_BITS;
}

static mfab_holds_t *holds_of_one_tile(uint32_t rate, mfab_config_t **config) {
  mfab_holds_t *holds = NULL;
  mfab_terms_t terms = {.ranks = 1, .focus = 1, .slots = 4, .observers = 1, .weights = {1}};
  assert_ok(mfab_config_create(&terms, &(mfab_holding_t){.tiles = 1}, 1, config));
  assert_ok(mfab_holds_create(*config, 0, &holds));
  if (rate)
    mfab_holds_set_interval(holds, 1000 / rate);
  return holds;
}

START_TEST(a_hold_is_firm_after_the_same_time_at_any_rate) {
  static const struct {
    uint32_t rate, rounds_a_frame, finds;
  } cases[] = {{5, 1, 8}, {10, 1, 16}, {30, 1, 49}, {30, 3, 17}, {1, 1, 8}, {0, 1, 16}, {0, 3, 16}};
  mfab_config_t *config = NULL;
  mfab_holds_t *holds = holds_of_one_tile(cases[_i].rate, &config);
  uint32_t finds = 0;
  for (uint32_t producer, tile, hold = 0; hold <= 1; mfab_holds_take_change(holds, &producer, &tile, &hold)) {
    uint64_t round = (uint64_t)finds++ * cases[_i].rounds_a_frame;
    mfab_holds_learn(holds, (mfab_look_t){.round = round, .merit = MFAB_SCORE_ONE / 2, .found = true});
  }
  ck_assert_uint_eq(finds, cases[_i].finds);
  mfab_holds_destroy(holds);
  mfab_config_destroy(config);
}
END_TEST

START_TEST(a_hold_rests_after_ten_seconds_at_any_rate_and_wakes_at_a_change) {
  uint32_t rate = (uint32_t[]){5, 10, 30}[_i];
  mfab_config_t *config = NULL;
  mfab_holds_t *holds = holds_of_one_tile(rate, &config);
  ck_assert_uint_eq(period_after(holds, 20 * rate, MFAB_SCORE_ONE / 2), 0);
  ck_assert_uint_eq(period_after(holds, 9 * rate, 0), 0);
  ck_assert_uint_eq(period_after(holds, 2 * rate, 0), (uint32_t)(3 * rate));
  ck_assert_uint_eq(period_after(holds, rate, MFAB_SCORE_ONE), 0);
  ck_assert_uint_eq(period_after(holds, 3 * rate, 0), (uint32_t)(3 * rate));
  mfab_holds_destroy(holds);
  mfab_config_destroy(config);
}
END_TEST

START_TEST(held_tiles_move_no_trust) {
  const scene_t scene = {2, 30, 60, 0};
  simulation_t *simulation = run(scenario_of(&scene, 2));
  ck_assert_uint_eq(simulation_decider(simulation)->selector.producers[0].trust, MFAB_TRUST_ONE);
  ck_assert_int_gt(simulation_decider(simulation)->selector.observers.skill[0], MFAB_TRUST_ONE * 3 / 4);
  simulation_destroy(simulation);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("holds");
  TCase *tests = tcase_create("holds");
  tcase_add_loop_test(tests, an_object_that_stops_is_held_until_a_look_misses_it, 0, 6);
  tcase_add_test(tests, a_short_streak_takes_no_slot_from_a_score);
  tcase_add_test(tests, finds_that_come_and_go_make_no_firm_hold);
  tcase_add_loop_test(tests, nothing_is_held_without_insight_or_against_the_option, 0, 2);
  tcase_add_loop_test(tests, holds_leave_half_of_the_focus_to_scores_that_want_it, 0, 2);
  tcase_add_loop_test(tests, a_hold_on_what_never_changes_comes_to_rest, 0, 2);
  tcase_add_loop_test(tests, a_hold_is_firm_after_the_same_time_at_any_rate, 0, 7);
  tcase_add_loop_test(tests, a_hold_rests_after_ten_seconds_at_any_rate_and_wakes_at_a_change, 0, 3);
  tcase_add_test(tests, held_tiles_move_no_trust);
  suite_add_tcase(suite, tests);
  return suite;
}
