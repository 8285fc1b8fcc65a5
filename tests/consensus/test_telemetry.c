/* Telemetry, against what the test itself counted. */
#include "tests/consensus/job.h"
#include "tests/support/harness.h"

#include <stdlib.h>
#include <time.h>

enum { FOCUS = 8, CAPACITY = FOCUS * MFAB_INSIGHT_LAG, PRODUCERS = 3, TILES = 56, DELAY_US = 20000 };

static mfab_fabric_t *fabric;
static uint32_t ranks;

static void open_fabric(void) {
  mfab_fabric_options_t options = {.size = sizeof options, .focus_capacity = CAPACITY, .mailbox_records = 64};
  assert_ok(mfab_fabric_open(&options, &fabric));
  ranks = (uint32_t)mfab_fabric_ranks(fabric);
}

static void close_fabric(void) {
  assert_ok(mfab_fabric_close(fabric));
}

static mfab_telemetry_t telemetry(void) {
  mfab_telemetry_t found = {.size = sizeof found};
  assert_ok(mfab_fabric_get_telemetry(fabric, &found));
  return found;
}

static void delay(void) {
  ck_assert_int_eq(nanosleep(&(struct timespec){.tv_nsec = DELAY_US * 1000L}, NULL), 0);
}

static void assert_timed(const mfab_mailbox_telemetry_t *mailbox, uint64_t timed) {
  ck_assert_uint_eq(mailbox->timed, timed);
  ck_assert_double_gt(mailbox->latency_p50_us, 0);
  ck_assert_double_le(mailbox->latency_p50_us, mailbox->latency_p95_us);
  ck_assert_double_le(mailbox->latency_p95_us, mailbox->latency_p99_us);
  ck_assert_double_le(mailbox->latency_p99_us, 1.07e6 * telemetry().seconds);
}

static float only_producer_0(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  (void)scenario;
  (void)round;
  (void)tile;
  return (float)(producer == 0);
}

static scenario_t noisy_scenario(bool live) {
  scenario_t scenario = {.terms = {.focus = FOCUS, .live = live},
                         .producers = PRODUCERS,
                         .tiles = TILES,
                         .score = scenario_noise,
                         .insight = only_producer_0};
  assert_ok(mfab_terms_weigh(&scenario.terms, 1, NULL));
  return scenario;
}

START_TEST(a_lossless_run_is_counted_by_mailbox_producer_and_rank) {
  enum { ROUNDS = 20 };
  scenario_t scenario = noisy_scenario(false);
  uint64_t chosen[PRODUCERS] = {0};
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  for (int round = 0; round < ROUNDS; round++) {
    job_close_by_signals(&job, 0, 0);
    if (round == 3)
      delay();
    const mfab_decision_t *decision = job_decide(&job);
    for (uint32_t i = 0; i < decision->count; i++)
      chosen[decision->choices[i].producer]++;
    job_hand_over(&job, decision);
  }
  mfab_rounds_stats_t stats = job_settle(&job);
  mfab_telemetry_t found = telemetry();
  uint64_t records =
      ROUNDS * ((PRODUCERS - 1 - job.rank) / job.ranks + 1) * scenario.tiles / MFAB_SIGNAL_SCORES;
  ck_assert(found.signals.pushed == records && found.signals_heard == job_sum(&job, records));
  ck_assert(found.focus.pushed == job.analysed && found.focus.popped == job.analysed);
  assert_timed(&found.signals, records);
  assert_timed(&found.focus, job.analysed);
  ck_assert_double_gt(found.signals.latency_p99_us, 0.9 * DELAY_US);
  double rated_over_s = (double)job.analysed / found.focus.popped_per_s; /* by a later look at the clock */
  ck_assert(rated_over_s > 0.99 * found.seconds && rated_over_s < 1.01 * telemetry().seconds);
  ck_assert(found.rounds == ROUNDS && found.analysed == ROUNDS * FOCUS && found.churn == stats.churn);
  ck_assert_uint_eq(found.bytes_zero_copy, job.handed_over * sizeof(uint32_t));
  ck_assert_double_eq(found.gpu_share, test_backend == MFAB_BACKEND_CUDA);
  ck_assert(found.producer_count == PRODUCERS && found.rank_count == ranks && found.observer_count == 1);
  for (uint32_t i = 0; i < PRODUCERS; i++) {
    ck_assert(found.producers[i].id == i && found.producers[i].home == (int)(i % ranks));
    ck_assert_uint_eq(found.producers[i].chosen, chosen[i]);
    ck_assert_float_eq_tol(found.producers[i].share, (float)chosen[i] / (ROUNDS * FOCUS), 1e-6F);
    ck_assert((found.producers[i].trust == 1) == (i == 0));
  }
  ck_assert_uint_eq(found.ranks[job.rank].analysed, job.analysed);
  ck_assert(found.ranks[job.rank].trust > 0 && found.observer_trust[0] == 1);
  job_close(&job);
  ck_assert(telemetry().rounds == 0 && !telemetry().producers);
}
END_TEST

START_TEST(shed_tiles_are_counted_by_cause) {
  enum { ROUNDS = 20 };
  scenario_t scenario = noisy_scenario(true);
  job_t job;
  uint64_t unplaced = 0;
  job_open(&job, fabric, &scenario, _i);
  job.idle = true;
  for (int round = 0; round < ROUNDS; round++) {
    job_close_by_map(&job, 0);
    const mfab_decision_t *decision = job_decide(&job);
    for (uint32_t i = 0; i < decision->count; i++)
      unplaced += decision->choices[i].rank < 0;
    job_hand_over(&job, decision);
  }
  mfab_telemetry_t found = telemetry(); /* once, since the progress thread may deliver between two looks */
  ck_assert_uint_eq(found.focus.depth + found.focus_expired, found.focus.pushed);
  job_settle(&job);
  found = telemetry();
  ck_assert_uint_gt(_i ? found.expired : unplaced, 0);
  ck_assert_uint_eq(found.demoted_no_slot, unplaced);
  ck_assert_uint_eq(found.demoted_no_room, job_sum(&job, job.outcomes[MFAB_OUTCOME_DEMOTED]) - unplaced);
  ck_assert_uint_eq(found.expired, job_sum(&job, found.focus_expired));
  job_close(&job);
}
END_TEST

/* With no progress thread, a sender hears nothing while it sleeps. */
START_TEST(records_are_timed_until_their_arrival_is_confirmed) {
  enum { RECORDS = 10 };
  close_fabric();
  ck_assert_int_eq(setenv("MAILFAB_PROGRESS", "manual", 1), 0);
  open_fabric();
  ck_assert_int_eq(unsetenv("MAILFAB_PROGRESS"), 0);
  int next = (mfab_fabric_rank(fabric) + 1) % (int)ranks;
  void *records = test_alloc(MFAB_MEMORY_DEVICE, (size_t)RECORDS * 128);
  mfab_subscription_t *reader = NULL;
  uint64_t sent = 0;
  assert_ok(mfab_fabric_try_send_records(fabric, next, records, RECORDS, &sent, test_stream));
  delay();
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(fabric), MFAB_DELIVERY_RELIABLE, &reader, test_stream));
  assert_ok(mfab_fabric_flush(fabric, test_stream));
  assert_ok(mfab_fabric_agree(fabric, MFAB_OK));
  mfab_telemetry_t found = telemetry();
  assert_timed(&found.records, RECORDS);
  ck_assert_double_gt(found.records.latency_p50_us, 0.9 * DELAY_US);
  ck_assert(found.records.pushed == RECORDS && found.inbox.depth == RECORDS && found.inbox.popped == 0);
  test_free(MFAB_MEMORY_DEVICE, records);
}
END_TEST

START_TEST(the_last_sound_report_of_attention_stands) {
  ck_assert_str_eq(telemetry().attention_mode, "");
  assert_ok(mfab_fabric_report_attention(fabric, "memory-efficient", 32, 32));
  assert_ok(mfab_fabric_report_attention(fabric, "flash", 64, 128));
  assert_error(mfab_fabric_report_attention(fabric, "0123456789abcdef0123456789abcdef", 1, 1), MFAB_ERR_LIMIT,
               "32 bytes");
  assert_error(mfab_fabric_report_attention(fabric, NULL, 1, 1), MFAB_ERR_ARGUMENT, "mode");
  assert_error(mfab_fabric_get_telemetry(fabric, &(mfab_telemetry_t){0}), MFAB_ERR_ARGUMENT, "size");
  mfab_telemetry_t found = telemetry();
  ck_assert_str_eq(found.attention_mode, "flash");
  ck_assert(found.attention_tile_width == 64 && found.attention_tile_height == 128);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("telemetry");
  TCase *tests = tcase_create("telemetry");
  tcase_add_checked_fixture(tests, open_fabric, close_fabric);
  tcase_add_test(tests, a_lossless_run_is_counted_by_mailbox_producer_and_rank);
  tcase_add_loop_test(tests, shed_tiles_are_counted_by_cause, 0, 2);
  tcase_add_test(tests, records_are_timed_until_their_arrival_is_confirmed);
  tcase_add_test(tests, the_last_sound_report_of_attention_stands);
  suite_add_tcase(suite, tests);
  return suite;
}
