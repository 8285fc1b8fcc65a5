/* Rounds through the public API, on real ranks. The simulation of one rank says which tiles to expect. */
#include "tests/consensus/job.h"
#include "tests/support/harness.h"

#include <math.h>
#include <stdlib.h>

enum { FOCUS = 11, CAPACITY = FOCUS * MFAB_INSIGHT_LAG, SMALL_INBOX = 64 };

static mfab_fabric_t *fabric;
static int rank;
static int ranks;

static void open_fabric(void) {
  mfab_fabric_options_t options = {
      .size = sizeof options, .focus_capacity = CAPACITY, .mailbox_records = SMALL_INBOX};
  assert_ok(mfab_fabric_open(&options, &fabric));
  rank = mfab_fabric_rank(fabric);
  ranks = mfab_fabric_ranks(fabric);
}

static void close_fabric(void) {
  assert_ok(mfab_fabric_close(fabric));
}

static float holds_an_object(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  return producer != 1 && scenario_noise(scenario, round / 4, producer, tile, 50) < 0.05F ? 1.0F : 0.0F;
}

/* Observer 2 lies, and producer 1 cries wolf. */
static float score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                   uint32_t observer) {
  float noise = scenario_noise(scenario, round, producer, tile, observer);
  if (observer == 2 || producer == 1)
    return noise;
  return 0.5F * holds_an_object(scenario, round, producer, tile) + 0.4F * noise;
}

static scenario_t scenario_with(uint32_t observers, uint32_t producers, uint32_t tiles) {
  scenario_t scenario = {.seed = 3,
                         .terms = {.ranks = 1, .focus = FOCUS},
                         .producers = producers,
                         .tiles = tiles,
                         .score = score};
  assert_ok(mfab_terms_weigh(&scenario.terms, observers, NULL));
  return scenario;
}

static void check_decision(const job_t *job, const mfab_decision_t *decision, const simulation_t *expected,
                           uint32_t round) {
  const mfab_decision_t *simulated = &simulation_round(expected, round)->decision;
  ck_assert_uint_eq(decision->round, round);
  ck_assert_uint_eq(decision->count, simulated->count);
  ck_assert_uint_eq(decision->flags, 1U << round % job->ranks);
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *ours = &decision->choices[i];
    const mfab_choice_t *theirs = &simulated->choices[i];
    if (ours->producer != theirs->producer || ours->tile != theirs->tile || ours->score != theirs->score ||
        ours->label != job_label(job, round, ours->producer, ours->tile) || ours->reason != theirs->reason ||
        (ours->rank < 0 && !job->scenario.terms.live))
      ck_abort_msg("choice %u of round %u differs from the simulation's", i, round);
  }
}

typedef enum scoring { BY_REMOTE_SIGNALS, BY_OWN_SIGNALS, BY_MAP, BY_TURNS } scoring_t;

static void close_round(job_t *job, scoring_t scoring) {
  uint32_t flags = job->closed % job->ranks == job->rank ? 1U << job->rank : 0;
  if (scoring == BY_MAP ||
      (scoring == BY_TURNS && scenario_noise(&job->scenario, job->closed / 3, job->rank, 0, 70) < 0.6F))
    job_close_by_map(job, flags);
  else
    job_close_by_signals(job, scoring == BY_REMOTE_SIGNALS, flags);
}

/* With the next round always closed before a decision is taken. Leaves the job open. */
static mfab_rounds_stats_t play(job_t *job, scenario_t scenario, scoring_t scoring, uint32_t rounds) {
  simulation_t *expected = simulation_create(&scenario, rounds);
  simulation_run(expected, rounds);
  job_open(job, fabric, &scenario, 1);
  close_round(job, scoring);
  for (uint32_t round = 0; round < rounds; round++) {
    if (round + 1 < rounds)
      close_round(job, scoring);
    const mfab_decision_t *decision = job_decide(job);
    check_decision(job, decision, expected, round);
    job_hand_over(job, decision);
  }
  mfab_rounds_stats_t stats = job_settle(job);
  ck_assert_uint_eq(stats.rounds, rounds);
  ck_assert_uint_eq(stats.analysed, stats.chosen);
  ck_assert_uint_eq(stats.churn, simulation_decider(expected)->totals.churn);
  ck_assert_uint_gt(job->analysed, 0);
  simulation_destroy(expected);
  return stats;
}

static float agreed(const job_t *job, float trust) {
  uint64_t bits = (uint64_t)(trust * 65536);
  ck_assert_uint_eq(job_sum(job, bits), bits * job->ranks);
  return trust;
}

START_TEST(observers_on_other_ranks_choose_the_tiles_of_one_rank) {
  scenario_t scenario = scenario_with(3, 3, 100);
  scenario.insight = holds_an_object;
  scenario.labelled = true;
  scenario.terms.min_score = MFAB_SCORE_ONE / 4;
  if (_i) {
    scenario.terms.pin = 3;
    scenario.terms.cap = 7;
    scenario.terms.floor = 1;
    scenario.terms.revisit = 150;
  }
  job_t job;
  mfab_rounds_stats_t stats = play(&job, scenario, BY_REMOTE_SIGNALS, 60);
  ck_assert_uint_eq(stats.signals_heard, job_sum(&job, stats.signals_pushed));
  ck_assert_uint_eq(stats.signals_ignored, 0);
  ck_assert((stats.ballot_bytes > 0) == (ranks > 1));
  mfab_telemetry_t found = {.size = sizeof found};
  assert_ok(mfab_fabric_get_telemetry(fabric, &found));
  ck_assert_float_lt(agreed(&job, found.observer_trust[2]), agreed(&job, found.observer_trust[0]) / 2);
  ck_assert_float_lt(agreed(&job, found.producers[1].trust), agreed(&job, found.producers[2].trust) / 2);
  ck_assert_float_gt(agreed(&job, found.ranks[ranks - 1].trust), 0);
  job_close(&job);
}
END_TEST

static float standing_object(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  (void)scenario;
  return (float)(round < 50 && producer != 1 && tile == 7);
}

static float fading_score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                          uint32_t observer) {
  if (standing_object(scenario, round, producer, tile) > 0)
    return round < 20 ? 1.0F : 0.0F;
  return scenario_noise(scenario, round, producer, tile, observer) / 2;
}

START_TEST(held_tiles_are_those_of_one_rank) {
  scenario_t scenario = scenario_with(1, 3, 100);
  scenario.score = fading_score;
  scenario.insight = standing_object;
  scenario.terms.min_score = MFAB_SCORE_ONE / 4;
  job_t job;
  play(&job, scenario, _i ? BY_MAP : BY_OWN_SIGNALS, 60);
  ck_assert_uint_eq(job.reasons[MFAB_REASON_HOLD], 2 * (50 + MFAB_INSIGHT_LAG + 1 - 20));
  job_close(&job);
}
END_TEST

/* The first has half the rate, the second is dull and stalls, and at times all are silent. */
static bool has_no_frame(uint64_t round, uint32_t producer) {
  return round % 11 >= 9 || (producer == 0 && round % 2) || (producer == 1 && round >= 30 && round < 70);
}

static float found_but_in_1(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  (void)scenario;
  (void)round;
  (void)tile;
  return (float)(producer != 1);
}

START_TEST(nothing_chooses_a_tile_of_a_producer_that_sent_no_signals) {
  scenario_t scenario = scenario_with(1, 3, 30);
  scenario.score = fading_score;
  scenario.insight = found_but_in_1;
  scenario.silent = has_no_frame;
  scenario.terms.live = true;
  scenario.terms.pin = 5;
  scenario.terms.revisit = 45;
  scenario.terms.floor = _i;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  close_round(&job, BY_OWN_SIGNALS);
  for (uint32_t round = 0; round < 120; round++) {
    close_round(&job, BY_OWN_SIGNALS);
    const mfab_decision_t *decision = job_decide(&job);
    ck_assert_uint_eq(decision->count, round % 11 >= 9 ? 0 : FOCUS);
    for (uint32_t i = 0; i < decision->count; i++)
      if (has_no_frame(round, decision->choices[i].producer))
        ck_abort_msg("round %u chose a tile without a frame by %s", round,
                     mfab_reason_name(decision->choices[i].reason));
    job_hand_over(&job, decision);
    assert_ok(mfab_progress(fabric));
    for (uint32_t i = 0; i < FOCUS; i++)
      job_work(&job);
  }
  ck_assert(job.reasons[MFAB_REASON_HOLD] && job.reasons[MFAB_REASON_PIN] &&
            job.reasons[MFAB_REASON_REVISIT]);
  ck_assert_uint_gt(job.reasons[_i ? MFAB_REASON_FLOOR : MFAB_REASON_EXPLORE], 0);
  job_hand_over(&job, job_decide(&job));
  job_settle(&job);
  job_close(&job);
}
END_TEST

/* The larger ballots travel in pieces, and the largest whole again. Live, with no room for most tiles. */
START_TEST(long_ballots_arrive_intact) {
  scenario_t scenario = scenario_with(1, 4, 8000);
  scenario.terms.focus = _i ? 8000 : 1000;
  scenario.terms.live = true;
  scenario.labelled = true;
  simulation_t *expected = simulation_create(&scenario, 1);
  simulation_run(expected, 1);
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  close_round(&job, BY_MAP);
  const mfab_decision_t *decision = job_decide(&job);
  check_decision(&job, decision, expected, 0);
  ck_assert_int_ge(decision->choices[ranks * CAPACITY - 1].rank, 0);
  ck_assert_int_eq(decision->choices[ranks * CAPACITY].rank, -1);
  job_close(&job);
  simulation_destroy(expected);
}
END_TEST

START_TEST(maps_send_no_signals) {
  job_t job;
  mfab_fabric_stats_t before = {.size = sizeof before};
  mfab_fabric_stats_t after = {.size = sizeof after};
  assert_ok(mfab_fabric_get_stats(fabric, &before));
  ck_assert_uint_eq(play(&job, scenario_with(1, 3, 1500), BY_MAP, 12).signals_heard, 0);
  assert_ok(mfab_fabric_get_stats(fabric, &after));
  ck_assert_uint_eq(after.records_sent, before.records_sent);
  job_close(&job);
}
END_TEST

START_TEST(ranks_may_mix_maps_and_signals) {
  job_t job;
  bool deaf = _i && rank % 2;
  ck_assert_int_eq(setenv("MAILFAB_REMOTE_SIGNALS", deaf ? "0" : "1", 1), 0);
  mfab_rounds_stats_t stats = play(&job, scenario_with(1, 5, 300), BY_TURNS, 60);
  ck_assert(!deaf || stats.signals_heard == stats.signals_pushed);
  ck_assert_int_eq(unsetenv("MAILFAB_REMOTE_SIGNALS"), 0);
  job_close(&job);
}
END_TEST

/* The ranks that are home to nothing have a small outbox, and every inbox is smaller still. */
START_TEST(more_signals_than_the_mailboxes_hold_get_through) {
  scenario_t scenario = scenario_with(2, 1, 5000 * MFAB_SIGNAL_SCORES);
  scenario.homes = 1;
  job_t job;
  play(&job, scenario, BY_REMOTE_SIGNALS, 3);
  job_close(&job);
}
END_TEST

static void run_rounds(job_t *job, uint32_t rounds) {
  for (uint32_t round = 0; round < rounds; round++) {
    job_close_by_map(job, 0);
    job_hand_over(job, job_decide(job));
  }
}

START_TEST(a_live_run_sheds_what_idle_workers_have_no_room_for) {
  enum { ROUNDS = 20 };
  scenario_t scenario = scenario_with(1, 2, 50);
  scenario.terms.live = true;
  scenario.homes = _i ? 1 : 0;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  job.idle = true;
  run_rounds(&job, ROUNDS);
  mfab_rounds_stats_t stats = job_settle(&job);
  ck_assert_uint_eq(stats.chosen, ROUNDS * FOCUS);
  ck_assert_uint_eq(stats.expired, 0);
  /* The fabric may keep no more than twice the capacity in flight from one home. */
  ck_assert_uint_ge(stats.analysed, (ranks < 2 ? 1 : 2) * CAPACITY);
  ck_assert_uint_le(stats.analysed, ranks * CAPACITY);
  job_close(&job);
}
END_TEST

START_TEST(tiles_expire_only_in_a_live_run) {
  enum { TTL = 2 };
  scenario_t scenario = scenario_with(1, 2, 50);
  scenario.terms.live = _i;
  job_t job;
  job_open(&job, fabric, &scenario, TTL);
  job.idle = true;
  run_rounds(&job, _i ? 25 : MFAB_INSIGHT_LAG);
  mfab_rounds_stats_t stats = job_settle(&job);
  ck_assert((stats.expired > 0) == scenario.terms.live);
  if (ranks == 1)
    ck_assert_uint_eq(stats.analysed, (_i ? TTL : MFAB_INSIGHT_LAG) * FOCUS);
  job_close(&job);
}
END_TEST

/* The job gives up its frame at the handover, and takes the same block for the next one if it can. */
START_TEST(tiles_wait_for_a_mailbox_that_other_tensors_fill) {
  scenario_t scenario = scenario_with(1, 2, 50);
  mfab_ftm_t *focus = mfab_fabric_focus(fabric);
  mfab_item_t others[CAPACITY] = {0};
  mfab_lease_t leases[CAPACITY];
  uint32_t moved = 0;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  for (uint32_t i = 0; i < CAPACITY; i++)
    assert_ok(
        mfab_tensor_dense(&others[i].tensor, job.maps, (mfab_dtype_t){MFAB_DTYPE_FLOAT, 32, 1}, 0, NULL));
  assert_ok(mfab_ftm_try_push_bulk(focus, others, CAPACITY, NULL, &moved, test_stream));
  assert_ok(mfab_ftm_try_pop_bulk(focus, leases, CAPACITY, &moved, test_stream));
  run_rounds(&job, MFAB_INSIGHT_LAG);
  ck_assert_uint_eq(job.analysed, 0);
  assert_ok(mfab_ftm_release_bulk(focus, leases, CAPACITY, NULL, test_stream));
  run_rounds(&job, 3);
  ck_assert_uint_eq(job_settle(&job).analysed, (MFAB_INSIGHT_LAG + 3) * FOCUS);
  job_close(&job);
}
END_TEST

START_TEST(rounds_can_end_with_work_undone) {
  scenario_t scenario = scenario_with(2, 2, 50);
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  job.idle = true;
  run_rounds(&job, 2);
  job_close_by_signals(&job, 1, 0);
  job_close(&job);
  mfab_lease_t lease;
  while (job_sum(&job, job.outcomes[MFAB_OUTCOME_RELEASED]) < 2 * FOCUS) {
    if (mfab_ftm_try_pop(mfab_fabric_focus(fabric), &lease, test_stream) == MFAB_OK)
      assert_ok(mfab_ftm_release(mfab_fabric_focus(fabric), &lease, MFAB_NO_INSIGHT, test_stream));
    assert_ok(mfab_progress(fabric));
  }
  play(&job, scenario, BY_REMOTE_SIGNALS, 5);
  job_close(&job);
}
END_TEST

static float bad_score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                       uint32_t observer) {
  static const float scores[] = {NAN, MFAB_NO_SCORE, -0.25F, -INFINITY, 0.5F};
  (void)scenario;
  return scores[(round + producer + tile + observer) % 5];
}

START_TEST(bad_scores_are_counted_and_never_win) {
  scenario_t scenario = scenario_with(1, 4, 10);
  scenario.score = bad_score;
  scenario.terms.revisit = 4;
  job_t job;
  mfab_rounds_stats_t stats = play(&job, scenario, _i ? BY_MAP : BY_OWN_SIGNALS, 5);
  ck_assert_uint_eq(stats.chosen, 5 * 8);
  ck_assert_uint_eq(job_sum(&job, stats.signals_ignored), 5 * 24);
  job_close(&job);
}
END_TEST

static const float high_scores[FOCUS] = {INFINITY, 0x1p100F,     1e6F,         50,    3,   2,
                                         1.5F,     1 + 0x1p-15F, 1 + 0x1p-16F, 0.75F, 0.5F};

/* The best lie last, and with each producer in turn. */
static float high_score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                        uint32_t observer) {
  (void)round;
  (void)observer;
  uint32_t place = (scenario->tiles - 1 - tile) * scenario->producers + producer;
  return place < FOCUS ? high_scores[place] : 0.25F;
}

START_TEST(scores_above_one_are_ranked) {
  scenario_t scenario = scenario_with(_i ? 1 : 3, 4, 10);
  scenario.score = high_score;
  scenario.terms.pin = 2;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  for (int round = 0; round < 3; round++) {
    close_round(&job, _i ? BY_MAP : BY_REMOTE_SIGNALS);
    const mfab_decision_t *decision = job_decide(&job);
    ck_assert_uint_eq(decision->count, FOCUS);
    for (uint32_t i = 0; i < FOCUS; i++) {
      const mfab_choice_t *choice = &decision->choices[i];
      ck_assert(choice->producer == i % 4 && choice->tile == 9 - i / 4 && choice->score == high_scores[i]);
    }
    job_hand_over(&job, decision);
  }
  ck_assert_uint_eq(job_settle(&job).signals_ignored, 0);
  job_close(&job);
}
END_TEST

START_TEST(calls_out_of_order_are_refused_and_change_nothing) {
  scenario_t scenario = scenario_with(1, (uint32_t)ranks, 50);
  scenario.terms.floor = 1;
  const mfab_decision_t *decision = NULL;
  mfab_rounds_t *second = NULL;
  mfab_item_t items[FOCUS + 1] = {0};
  float pageable = 0;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  assert_error(mfab_rounds_create(fabric, NULL, &second), MFAB_ERR_STATE, "has rounds already");
  assert_error(mfab_round_decide(job.rounds, &decision), MFAB_ERR_STATE, "close round 0");
  assert_error(mfab_round_close_scores(job.rounds, NULL, 0, test_stream), MFAB_ERR_ARGUMENT, "null");
  if (test_backend == MFAB_BACKEND_CUDA)
    assert_error(mfab_round_close_scores(job.rounds, &pageable, 0, test_stream), MFAB_ERR_ARGUMENT,
                 "pageable");
  job_close_by_map(&job, 0);
  job_close_by_map(&job, 0);
  assert_status(mfab_round_close(job.rounds, 0, 0, test_stream), MFAB_FULL);
  assert_error(mfab_rounds_try_settle(job.rounds), MFAB_ERR_STATE, "decision of round 0");
  assert_ok(mfab_round_decide(job.rounds, &decision));
  assert_error(mfab_round_try_decide(job.rounds, &decision), MFAB_ERR_STATE, "hand over");
  assert_error(mfab_round_hand_over(job.rounds, items, FOCUS + 1, NULL, test_stream), MFAB_ERR_ARGUMENT,
               "12 items");
  uint32_t own = 0;
  for (uint32_t i = 0; i < decision->count; i++)
    own += decision->choices[i].home == rank;
  assert_status(mfab_round_hand_over(job.rounds, items, own, NULL, test_stream), MFAB_ERR_ARGUMENT);
  items[0] = (mfab_item_t){.tensor = {job.maps, {MFAB_DTYPE_FLOAT, 32, 1}, 0, {0}, {0}}, .reserved = {1}};
  assert_error(mfab_round_hand_over(job.rounds, items, own, NULL, test_stream), MFAB_ERR_ARGUMENT,
               "reserved");
  job_hand_over(&job, decision);
  job_hand_over(&job, job_decide(&job));
  ck_assert_uint_eq(job_settle(&job).analysed, 2 * FOCUS);
  run_rounds(&job, 1);
  ck_assert_uint_eq(job_settle(&job).analysed, 3 * FOCUS);
  job_close(&job);
}
END_TEST

#define assert_refused(status, text, ...)                                                                    \
  assert_error(mfab_rounds_create(                                                                           \
                   fabric, &(mfab_rounds_options_t){sizeof(mfab_rounds_options_t), __VA_ARGS__}, &rounds),   \
               status, text)

START_TEST(bad_options_fail_on_every_rank) {
  mfab_rounds_t *rounds = NULL;
  uint32_t last = rank == ranks - 1;
  const mfab_producer_t twins[] = {{.id = 7, .tiles = 1}, {.id = 7, .tiles = 1}};
  const mfab_producer_t huge[] = {{.id = 1, .tiles = MFAB_MAX_TILES}, {.id = 2, .tiles = 1}};
  const mfab_producer_t far = {.id = MFAB_MAX_PRODUCERS, .tiles = 1};
  const mfab_producer_t camera = {.id = 0, .tiles = 108};
  const mfab_producer_t newer = {.reserved = {0, 1}};
  const float weights[] = {0, 0, -1};
  assert_refused(MFAB_ERR_LIMIT, "limit of 131072", .focus = MFAB_MAX_FOCUS + 1, .live = true);
  assert_refused(MFAB_ERR_LIMIT, "focus_capacity of 48", .focus = FOCUS + 1);
  assert_refused(MFAB_ERR_LIMIT, "17 observers", .observers = 1 + last * MFAB_MAX_OBSERVERS);
  assert_refused(MFAB_ERR_LIMIT, "more tiles than", .producers = huge, .producer_count = 2 * last);
  assert_refused(MFAB_ERR_LIMIT, "producer id 16384", .producers = &far, .producer_count = last);
  assert_refused(MFAB_ERR_LIMIT, "cannot revisit 108", .producers = &camera, .producer_count = last,
                 .focus = FOCUS, .revisit = 9);
  assert_refused(MFAB_ERR_ARGUMENT, "declared twice", .producers = twins, .producer_count = 2 * last);
  assert_refused(MFAB_ERR_ARGUMENT, "reserved", .producers = &newer, .producer_count = last);
  assert_refused(MFAB_ERR_ARGUMENT, "null", .producer_count = last);
  assert_refused(MFAB_ERR_ARGUMENT, "min_score", .min_score = last ? NAN : 0);
  assert_refused(MFAB_ERR_ARGUMENT, "above the cap", .cap = 1, .floor = 2);
  assert_refused(MFAB_ERR_ARGUMENT, "weight is 0", .observers = 2, .observer_weights = weights);
  assert_refused(MFAB_ERR_ARGUMENT, "observer 2", .observers = 3, .observer_weights = weights);
  if (ranks > 1) {
    ck_assert_int_lt(mfab_rounds_create(fabric,
                                        &(mfab_rounds_options_t){sizeof(mfab_rounds_options_t), .pin = last},
                                        &rounds),
                     0);
    ck_assert_ptr_nonnull(strstr(mfab_last_error(), "pin"));
  }
  ck_assert_ptr_null(rounds);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("rounds");
  TCase *tests = tcase_create("rounds");
  tcase_add_unchecked_fixture(tests, open_fabric, close_fabric);
  tcase_add_loop_test(tests, observers_on_other_ranks_choose_the_tiles_of_one_rank, 0, 2);
  tcase_add_loop_test(tests, held_tiles_are_those_of_one_rank, 0, 2);
  tcase_add_loop_test(tests, nothing_chooses_a_tile_of_a_producer_that_sent_no_signals, 0, 2);
  tcase_add_loop_test(tests, long_ballots_arrive_intact, 0, 2);
  tcase_add_test(tests, maps_send_no_signals);
  tcase_add_loop_test(tests, ranks_may_mix_maps_and_signals, 0, 2);
  tcase_add_test(tests, more_signals_than_the_mailboxes_hold_get_through);
  tcase_add_loop_test(tests, a_live_run_sheds_what_idle_workers_have_no_room_for, 0, 2);
  tcase_add_loop_test(tests, tiles_expire_only_in_a_live_run, 0, 2);
  tcase_add_test(tests, tiles_wait_for_a_mailbox_that_other_tensors_fill);
  tcase_add_test(tests, rounds_can_end_with_work_undone);
  tcase_add_loop_test(tests, bad_scores_are_counted_and_never_win, 0, 2);
  tcase_add_loop_test(tests, scores_above_one_are_ranked, 0, 2);
  tcase_add_test(tests, calls_out_of_order_are_refused_and_change_nothing);
  tcase_add_test(tests, bad_options_fail_on_every_rank);
  suite_add_tcase(suite, tests);
  return suite;
}
