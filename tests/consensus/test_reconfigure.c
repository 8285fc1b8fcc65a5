/* The reconfigure motion through the public API, on real ranks. The simulation says which tiles to expect. */
#include "local/device/backend.h"
#include "local/error.h"
#include "tests/consensus/job.h"
#include "tests/consensus/plans.h"
#include "tests/support/harness.h"

#include <malloc.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>

enum { FOCUS = 11, SMALL_INBOX = 64 };

static mfab_fabric_t *fabric;
static int rank;
static int ranks;

static void open_fabric(void) {
  mfab_fabric_options_t options = {
      .size = sizeof options, .focus_capacity = FOCUS * MFAB_INSIGHT_LAG, .mailbox_records = SMALL_INBOX};
  assert_ok(mfab_fabric_open(&options, &fabric));
  rank = mfab_fabric_rank(fabric);
  ranks = mfab_fabric_ranks(fabric);
}

static void close_fabric(void) {
  assert_ok(mfab_fabric_close(fabric));
}

static float finds(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  return producer % 2 == 0 && scenario_noise(scenario, round / 40, producer, tile, 99) < 0.3F ? 1.0F : 0.0F;
}

static scenario_t scenario_with(uint32_t observers, uint32_t producers) {
  scenario_t scenario = {.seed = 3,
                         .terms = {.ranks = (uint32_t)ranks, .focus = FOCUS, .max_tiles = 100},
                         .producers = producers,
                         .spare_ids = JOB_MOST_PRODUCERS - producers,
                         .tiles = 30,
                         .score = scenario_noise,
                         .insight = finds};
  assert_ok(mfab_terms_weigh(&scenario.terms, observers, NULL));
  return scenario;
}

static void check_decision(const job_t *job, const mfab_decision_t *decision,
                           const round_record_t *expected) {
  const mfab_reconfiguration_t *verdict = mfab_rounds_verdict(job->rounds);
  bool same = decision->count == expected->decision.count &&
              (verdict ? verdict->proposer == expected->proposer && verdict->status == expected->verdict
                       : expected->proposer < 0);
  for (uint32_t i = 0; same && i < decision->count; i++) {
    const mfab_choice_t *ours = &decision->choices[i];
    const mfab_choice_t *theirs = &expected->decision.choices[i];
    same = ours->producer == theirs->producer && ours->tile == theirs->tile && ours->score == theirs->score &&
           ours->reason == theirs->reason && ours->home == theirs->home;
  }
  if (!same)
    ck_abort_msg("round %d differs from the simulation's", (int)decision->round);
}

static void close_round(job_t *job, bool by_map) {
  if (by_map)
    job_close_by_map(job, 0);
  else
    job_close_by_signals(job, 1, 0);
}

/* Observers run on other ranks than the homes, and the next round is always closed before a decision. */
START_TEST(proposals_at_random_give_the_simulations_tiles) {
  enum { ROUNDS = 150 };
  bool by_map = _i % 2;
  scenario_t scenario = scenario_with(by_map ? 1 : 3, _i < 2 ? 0 : 4);
  scenario.seed = (uint64_t)_i + 1;
  scenario.plan = plan_at_random;
  scenario.labelled = true;
  scenario.terms.pin = 3;
  scenario.terms.min_score = by_map ? MFAB_SCORE_ONE / 16 * 15 : MFAB_SCORE_ONE / 8 * 7;
  scenario.terms.revisit = _i < 2 ? 0 : 50;
  scenario.producer_terms =
      (mfab_producer_terms_t[]){{.cap = 2}, {.floor = 2}, {.trust = 0.25F, .dull = 0.5F}, {0}};
  simulation_t *expected = simulation_create(&scenario, ROUNDS);
  simulation_settle(expected);
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  job_propose(&job, 0);
  close_round(&job, by_map);
  for (uint32_t round = 0; round < ROUNDS; round++) {
    if (round + 1 < ROUNDS)
      close_round(&job, by_map);
    const mfab_decision_t *decision = job_decide(&job);
    job_propose(&job, round + 1);
    check_decision(&job, decision, simulation_round(expected, round));
    job_hand_over(&job, decision);
  }
  mfab_rounds_stats_t stats = job_settle(&job);
  ck_assert_uint_eq(stats.analysed, stats.chosen);
  ck_assert_uint_eq(stats.signals_ignored, 0);
  ck_assert(job.reasons[MFAB_REASON_HOLD] && job.reasons[MFAB_REASON_FLOOR]);
  const mfab_decider_t *decider = simulation_decider(expected);
  ck_assert_uint_gt(decider->config->version, ROUNDS / 10);
  mfab_telemetry_t found = {.size = sizeof found};
  assert_ok(mfab_fabric_get_telemetry(fabric, &found));
  ck_assert_uint_eq(found.producer_count, decider->config->producers);
  for (uint32_t i = 0; i < found.producer_count; i++)
    ck_assert_uint_eq(found.producers[i].chosen, decider->chosen_of[i]);
  simulation_destroy(expected);
  job_close(&job);
}
END_TEST

static mfab_status_t propose(const job_t *job, const mfab_change_t *changes, uint32_t count) {
  return mfab_rounds_propose(
      job->rounds,
      &(mfab_proposal_t){.size = sizeof(mfab_proposal_t), .changes = changes, .change_count = count});
}

static const mfab_decision_t *play_round(job_t *job, bool by_map) {
  close_round(job, by_map);
  const mfab_decision_t *decision = job_decide(job);
  job_hand_over(job, decision);
  return decision;
}

static const mfab_reconfiguration_t *await_verdict(job_t *job) {
  for (uint32_t waited = 0; waited < MFAB_RECONFIGURE_LAG; waited++) {
    play_round(job, true);
    const mfab_reconfiguration_t *verdict = mfab_rounds_verdict(job->rounds);
    if (verdict)
      return verdict;
  }
  ck_abort_msg("no verdict by round %d", (int)job->closed);
  abort();
}

static uint32_t list_producers(const job_t *job, uint64_t round, mfab_producer_state_t *producers) {
  uint32_t count = 0;
  assert_ok(mfab_rounds_get_producers(job->rounds, round, producers, JOB_MOST_PRODUCERS, &count));
  return count;
}

/* With a version, as when each rank has read a file for itself, only the first counts. */
START_TEST(proposals_of_all_ranks_at_once_take_turns_with_their_notes) {
  scenario_t scenario = scenario_with(1, 0);
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  uint8_t *note = malloc(MFAB_MAX_NOTE_BYTES);
  ck_assert_ptr_nonnull(note);
  memset(note, 'a' + rank, MFAB_MAX_NOTE_BYTES);
  mfab_change_t change = {.id = (uint32_t)rank, .tiles = 5, .home = rank};
  mfab_proposal_t proposal = {sizeof proposal, &change, 1, MFAB_MAX_NOTE_BYTES - (uint32_t)rank, note,
                              (uint64_t)_i};
  assert_ok(mfab_rounds_propose(job.rounds, &proposal));
  assert_status(mfab_rounds_propose(job.rounds, &proposal), MFAB_FULL);
  for (int proposer = 0; proposer < ranks; proposer++) {
    const mfab_reconfiguration_t *verdict = await_verdict(&job);
    bool accepted = !_i || proposer == 0;
    memset(note, 'a' + proposer, MFAB_MAX_NOTE_BYTES);
    ck_assert_int_eq(verdict->proposer, proposer);
    ck_assert_int_eq(verdict->status, accepted ? MFAB_OK : MFAB_ERR_STATE);
    ck_assert_uint_eq(verdict->version, _i ? 1 : proposer + 1);
    ck_assert_uint_eq(verdict->round, accepted ? job.closed - 1 + MFAB_RECONFIGURE_LAG : 0);
    ck_assert(verdict->change_count == 1 && verdict->changes[0].home == proposer);
    ck_assert_uint_eq(verdict->note_bytes, MFAB_MAX_NOTE_BYTES - proposer);
    ck_assert(memcmp(verdict->note, note, verdict->note_bytes) == 0);
  }
  mfab_producer_state_t producers[JOB_MOST_PRODUCERS];
  ck_assert_uint_eq(list_producers(&job, UINT64_MAX, producers), _i ? 1 : ranks);
  free(note);
  job_settle(&job);
  job_close(&job);
}
END_TEST

START_TEST(a_map_has_those_that_stay_and_then_the_newcomers_by_id) {
  scenario_t scenario = scenario_with(1, 3);
  scenario.homes = 1;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  const mfab_change_t first[] = {{.id = 7, .tiles = 7}, {.kind = MFAB_CHANGE_REMOVE, .id = 0}};
  const mfab_change_t second[] = {
      {.id = 5, .tiles = 5}, {.id = 0, .tiles = 3}, {.kind = MFAB_CHANGE_UPDATE, .id = 1, .tiles = 1}};
  if (rank == ranks - 1)
    assert_ok(propose(&job, first, 2));
  await_verdict(&job);
  if (rank == ranks - 1)
    assert_ok(propose(&job, second, 3));
  uint64_t round = await_verdict(&job)->round;
  mfab_producer_state_t producers[JOB_MOST_PRODUCERS];
  uint32_t count = 0;
  assert_status(mfab_rounds_get_producers(job.rounds, round - 1, NULL, 0, &count), MFAB_FULL);
  ck_assert_uint_eq(count, 3);
  ck_assert_uint_eq(list_producers(&job, round, producers), 5);
  const uint32_t ids[] = {0, 1, 2, 5, 7};
  const uint32_t firsts[] = {38, 0, 1, 41, 31};
  for (uint32_t i = 0; i < 5; i++)
    ck_assert(producers[i].id == ids[i] && producers[i].first == (rank ? 0 : firsts[i]));
  job_settle(&job);
  job_close(&job);
}
END_TEST

static uint64_t signals_heard(const job_t *job) {
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  if (mfab_progress(fabric) < 0 || mfab_rounds_get_stats(job->rounds, &stats) < 0)
    ck_abort_msg("%s", mfab_last_error());
  return stats.signals_heard;
}

/* The last rank takes the verdict, closes two more rounds and signals the next. The home hears that before it
 * has taken the verdict itself. */
START_TEST(a_signal_from_the_rank_furthest_ahead_counts) {
  enum { EARLY = MFAB_OPEN_ROUNDS + 1 };
  bool is_ahead = rank == ranks - 1;
  scenario_t scenario = scenario_with(1, 1);
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  if (rank == 0)
    assert_ok(propose(&job, &(mfab_change_t){.id = 1, .tiles = 1}, 1));
  assert_ok(mfab_round_close(job.rounds, 0, 0, test_stream));
  assert_ok(mfab_round_close(job.rounds, 0, 0, test_stream));
  if (is_ahead) {
    uint64_t pushed = 0;
    job_decide(&job);
    assert_ok(mfab_round_close(job.rounds, 0, 0, test_stream));
    job.records[0] = (mfab_signal_t){.round = EARLY, .tiles = 1, .observers = 1, .scores = {0.5F}};
    assert_ok(mfab_pbm_try_push_bulk(mfab_rounds_signals(job.rounds), job.records, sizeof *job.records, 1,
                                     &pushed, test_stream));
  }
  while (signals_heard(&job) == 0)
    sched_yield();
  if (!is_ahead) {
    job_decide(&job);
    assert_ok(mfab_round_close(job.rounds, 0, 0, test_stream));
  }
  job_decide(&job);
  assert_ok(mfab_round_close(job.rounds, is_ahead, 0, test_stream));
  job_decide(&job);
  const mfab_decision_t *decision = job_decide(&job);
  ck_assert_uint_eq(decision->round, EARLY);
  ck_assert_uint_eq(decision->count, 1);
  job_close(&job);
}
END_TEST

static void play_empty_rounds(job_t *job, uint32_t count) {
  for (uint32_t round = 0; round < count; round++) {
    assert_ok(mfab_round_close(job->rounds, 0, 0, test_stream));
    job_decide(job);
  }
}

static mfab_status_t refuse_allocation(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes,
                                       void **memory) {
  (void)device, (void)kind, (void)memory;
  return mfab_fail(MFAB_ERR_STATE, "a round allocated %zu bytes", bytes);
}

/* On a GPU an allocation may wait for a kernel that waits for this rank. */
START_TEST(growing_to_max_tiles_allocates_no_device_memory) {
  scenario_t scenario = scenario_with(3, 0);
  scenario.terms.max_tiles = 5000;
  scenario.terms.pin = 2;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  mfab_backend_ops_t *ops = &mfab_fabric_device(fabric)->ops;
  mfab_backend_ops_t usual = *ops;
  ops->alloc = refuse_allocation;
  for (uint32_t id = 0; id < 4; id++) {
    if (rank == 0)
      assert_ok(propose(&job, &(mfab_change_t){.id = id, .tiles = 500 * (id + 1)}, 1));
    play_empty_rounds(&job, MFAB_RECONFIGURE_LAG + 1);
  }
  mfab_producer_state_t producers[JOB_MOST_PRODUCERS];
  ck_assert_uint_eq(list_producers(&job, 0, producers), 4);
  ops->alloc = usual.alloc;
  job_close(&job);
}
END_TEST

static void note_list(void *list, const mfab_telemetry_t *telemetry) {
  *(const mfab_producer_telemetry_t **)list = telemetry->producers;
}

/* A monitor's thread may read the telemetry while the program still uses the list of its own call. */
START_TEST(a_reader_leaves_the_programs_list_of_producers_in_place) {
  enum { NEWCOMERS = 1000 };
  static mfab_change_t changes[NEWCOMERS];
  for (uint32_t i = 0; i < NEWCOMERS; i++)
    changes[i].id = i + 1;
  scenario_t scenario = scenario_with(1, 1);
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  mfab_telemetry_t kept = {.size = sizeof kept};
  assert_ok(mfab_fabric_get_telemetry(fabric, &kept));
  if (rank == 0)
    assert_ok(propose(&job, changes, NEWCOMERS));
  play_empty_rounds(&job, MFAB_RECONFIGURE_LAG);
  const mfab_producer_telemetry_t *list = NULL;
  assert_ok(mfab_fabric_read_telemetry(fabric, note_list, &list));
  ck_assert_ptr_eq(list, kept.producers);
  ck_assert_uint_eq(list[NEWCOMERS].id, NEWCOMERS);
  job_close(&job);
}
END_TEST

#define assert_wrong(status, text, ...)                                                                      \
  assert_error(propose(&job, &(mfab_change_t){__VA_ARGS__}, 1), status, text)

START_TEST(a_proposal_that_is_wrong_in_itself_is_an_error_at_once) {
  scenario_t scenario = scenario_with(1, 1);
  scenario.terms.floor = 2;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  assert_wrong(MFAB_ERR_ARGUMENT, "unknown kind", .kind = MFAB_CHANGE_UPDATE + 1);
  assert_wrong(MFAB_ERR_LIMIT, "id 16384", .id = MFAB_MAX_PRODUCERS);
  assert_wrong(MFAB_ERR_LIMIT, "more tiles", .tiles = MFAB_MAX_TILES + 1);
  assert_wrong(MFAB_ERR_ARGUMENT, "rank -1", .home = -1);
  assert_wrong(MFAB_ERR_ARGUMENT, "home", .home = ranks);
  assert_wrong(MFAB_ERR_ARGUMENT, "above its cap of 1", .terms.cap = 1);
  assert_wrong(MFAB_ERR_ARGUMENT, "trust", .terms.trust = NAN);
  assert_wrong(MFAB_ERR_ARGUMENT, "trust", .terms.trust = 1.5F);
  assert_wrong(MFAB_ERR_ARGUMENT, "dull", .terms.dull = -1);
  assert_wrong(MFAB_ERR_ARGUMENT, "reserved", .terms.reserved[1] = 1);
  assert_error(propose(&job, NULL, 1), MFAB_ERR_ARGUMENT, "null");
  assert_error(propose(&job, &(mfab_change_t){0}, MFAB_MAX_CHANGES + 1), MFAB_ERR_LIMIT, "changes");
  mfab_proposal_t long_note = {.size = sizeof long_note, .note = "", .note_bytes = MFAB_MAX_NOTE_BYTES + 1};
  assert_error(mfab_rounds_propose(job.rounds, &long_note), MFAB_ERR_LIMIT, "note");
  assert_error(mfab_rounds_propose(job.rounds, NULL), MFAB_ERR_ARGUMENT, "null");
  play_round(&job, true);
  ck_assert_ptr_null(mfab_rounds_verdict(job.rounds));
  job_settle(&job);
  job_close(&job);
}
END_TEST

START_TEST(one_that_does_not_fit_is_refused_whole_on_every_rank) {
  static const struct {
    mfab_change_t change;
    mfab_status_t status;
    const char *text;
  } cases[] = {{{.id = 0}, MFAB_ERR_ARGUMENT, "rank 0 has it already"},
               {{.kind = MFAB_CHANGE_REMOVE, .id = 4}, MFAB_ERR_ARGUMENT, "no producer 4 to remove"},
               {{.kind = MFAB_CHANGE_UPDATE, .id = 4}, MFAB_ERR_ARGUMENT, "no producer 4 to update"},
               {{.id = 4, .tiles = 70}, MFAB_ERR_LIMIT, "101 tiles, and has room for 100"},
               {{.id = 4, .tiles = 80}, MFAB_ERR_LIMIT, "cannot revisit 111 tiles"},
               {{.id = 4, .tiles = 11, .terms.cap = 1}, MFAB_ERR_LIMIT, "a cap of 1 cannot revisit"}};
  scenario_t scenario = scenario_with(1, 1);
  scenario.terms.revisit = 10;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (rank == (int)i % ranks)
      assert_ok(propose(&job, (mfab_change_t[]){{.id = 3, .tiles = 1}, cases[i].change}, 2));
    const mfab_reconfiguration_t *verdict = await_verdict(&job);
    ck_assert_msg(verdict->status == cases[i].status && strstr(verdict->refusal, cases[i].text), "%s",
                  verdict->refusal);
    mfab_producer_state_t producers[JOB_MOST_PRODUCERS];
    ck_assert(verdict->version == 0 && list_producers(&job, UINT64_MAX, producers) == 1);
  }
  job_settle(&job);
  job_close(&job);
}
END_TEST

/* Observers 2 and 3 lie, and the odd producers cry wolf. */
static float telling_score(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                           uint32_t observer) {
  float noise = scenario_noise(scenario, round, producer, tile, observer);
  return observer >= 2 || producer % 2 ? noise : 0.5F * finds(scenario, round, producer, tile) + 0.4F * noise;
}

enum { RESTART_IN = 40 }; /* it explores, as round 0 does */

static float score_after_restart(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                                 uint32_t observer) {
  return telling_score(scenario, round + RESTART_IN, producer, tile, observer);
}

static bool starts_with(const scenario_t *scenario, const mfab_choice_t *choices) {
  job_t job;
  job_open(&job, fabric, scenario, 0);
  const mfab_decision_t *decision = play_round(&job, false);
  bool same = decision->count == FOCUS;
  for (uint32_t i = 0; same && i < FOCUS; i++)
    same = decision->choices[i].producer == choices[i].producer &&
           decision->choices[i].tile == choices[i].tile && decision->choices[i].score == choices[i].score;
  job_settle(&job);
  job_close(&job);
  return same;
}

START_TEST(saved_trust_chooses_as_the_unbroken_run_does) {
  scenario_t scenario = scenario_with(4, 3);
  scenario.score = telling_score;
  scenario.terms.no_hold = true;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  while (job.closed < RESTART_IN)
    play_round(&job, false);
  mfab_producer_state_t saved[JOB_MOST_PRODUCERS];
  float skills[MFAB_MAX_OBSERVERS];
  mfab_choice_t unbroken[FOCUS];
  ck_assert_uint_eq(list_producers(&job, RESTART_IN, saved), 3);
  assert_ok(mfab_rounds_get_skills(job.rounds, skills));
  memcpy(unbroken, play_round(&job, false)->choices, sizeof unbroken);
  job_settle(&job);
  job_close(&job);

  scenario.score = score_after_restart;
  ck_assert(!starts_with(&scenario, unbroken));
  scenario.producer_terms = (mfab_producer_terms_t[]){saved[0].terms, saved[1].terms, saved[2].terms};
  ck_assert(!starts_with(&scenario, unbroken));
  assert_ok(mfab_terms_set_skills(&scenario.terms, skills));
  ck_assert(starts_with(&scenario, unbroken));
}
END_TEST

START_TEST(bad_terms_at_creation_fail_on_every_rank) {
  mfab_rounds_t *rounds = NULL;
  mfab_rounds_options_t options = {.size = sizeof options,
                                   .producers = &(mfab_producer_t){.id = 9},
                                   .producer_count = rank == ranks - 1,
                                   .producer_terms = &(mfab_producer_terms_t){.cap = 1, .floor = 2}};
  assert_error(mfab_rounds_create(fabric, &options, &rounds), MFAB_ERR_ARGUMENT, "producer 9 has a floor");
  options = (mfab_rounds_options_t){.size = sizeof options, .observer_skills = (float[]){NAN}};
  assert_error(mfab_rounds_create(fabric, &options, &rounds), MFAB_ERR_ARGUMENT, "skill of observer 0");
  options = (mfab_rounds_options_t){.size = sizeof options, .max_tiles = MFAB_MAX_TILES + 1};
  assert_error(mfab_rounds_create(fabric, &options, &rounds), MFAB_ERR_LIMIT, "max_tiles");
}
END_TEST

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
#endif

static size_t heap_bytes(void) {
#ifdef __SANITIZE_ADDRESS__
  return __sanitizer_get_current_allocated_bytes();
#else
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#endif
}

/* On the CPU backend the heap holds the board too. Each cycle of 16 proposals ends where it began. */
START_TEST(memory_stays_flat_over_thousands_of_reconfigurations) {
  enum { CYCLE = 2 * JOB_MOST_PRODUCERS, WARM = 8 * CYCLE };
  uint32_t turns = (ranks == 1 ? 128 : 16) * CYCLE;
  scenario_t scenario = scenario_with(1, 0);
  scenario.terms.max_tiles = 1000;
  scenario.terms.pin = 2;
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  size_t warm_bytes = 0;
  for (uint32_t turn = 0; turn < WARM + turns; turn++) {
    uint32_t id = turn % JOB_MOST_PRODUCERS;
    mfab_change_t change = {.kind = turn % CYCLE == id ? MFAB_CHANGE_ADD : MFAB_CHANGE_REMOVE,
                            .id = id,
                            .tiles = 2 + 4 * id,
                            .home = (int32_t)id % ranks};
    warm_bytes = turn == WARM ? heap_bytes() : warm_bytes;
    if (rank == change.home)
      assert_ok(propose(&job, &change, 1));
    if (await_verdict(&job)->version != turn + 1)
      ck_abort_msg("proposal %u was refused", turn);
  }
  /* The least leak is a block of 32 bytes each time. MPI and CUDA grow their own pools now and then. */
  size_t slack = ranks == 1 && test_backend == MFAB_BACKEND_CPU ? 16 : 4096;
  ck_assert_uint_lt(heap_bytes(), warm_bytes + turns * slack);
  job_settle(&job);
  job_close(&job);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("reconfigure");
  TCase *tests = tcase_create("reconfigure");
  tcase_add_unchecked_fixture(tests, open_fabric, close_fabric);
  tcase_add_loop_test(tests, proposals_at_random_give_the_simulations_tiles, 0, 4);
  tcase_add_loop_test(tests, proposals_of_all_ranks_at_once_take_turns_with_their_notes, 0, 2);
  tcase_add_test(tests, a_map_has_those_that_stay_and_then_the_newcomers_by_id);
  tcase_add_test(tests, a_signal_from_the_rank_furthest_ahead_counts);
  tcase_add_test(tests, growing_to_max_tiles_allocates_no_device_memory);
  tcase_add_test(tests, a_reader_leaves_the_programs_list_of_producers_in_place);
  tcase_add_test(tests, a_proposal_that_is_wrong_in_itself_is_an_error_at_once);
  tcase_add_test(tests, one_that_does_not_fit_is_refused_whole_on_every_rank);
  tcase_add_test(tests, saved_trust_chooses_as_the_unbroken_run_does);
  tcase_add_test(tests, bad_terms_at_creation_fail_on_every_rank);
  tcase_add_test(tests, memory_stays_flat_over_thousands_of_reconfigurations);
  suite_add_tcase(suite, tests);
  return suite;
}
