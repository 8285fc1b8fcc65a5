/* Each wait of a round ends at the deadline, and says for whom it waited and in what step. */
#include "tests/consensus/job.h"
#include "tests/support/harness.h"

#include <mpi.h>
#include <stdlib.h>

static bool has_peers(void) {
  return getenv("OMPI_COMM_WORLD_SIZE") != NULL;
}

/* The suite owns MPI, because the library does not finalise it after a fabric has failed. */
static void start_mpi(void) {
  ck_assert(!has_peers() || MPI_Init(NULL, NULL) == MPI_SUCCESS);
}

static void stop_mpi(void) {
  ck_assert(!has_peers() || MPI_Finalize() == MPI_SUCCESS);
}

typedef enum fault { NEVER_CLOSES, NEVER_CASTS, OVERCOUNTS, NEVER_POPS, NEVER_SETTLES, FAULTS } fault_t;

/* The last rank is at fault. It goes on making progress, so it answers pings. */
static mfab_status_t run_into(job_t *job, fault_t fault) {
  bool faulty = job->rank == job->ranks - 1;
  const mfab_decision_t *decision = NULL;
  mfab_status_t status = MFAB_OK;
  job->idle = faulty;
  for (int round = 0; fault >= NEVER_POPS && round < MFAB_INSIGHT_LAG; round++) {
    job_close_by_map(job, 0);
    job_hand_over(job, job_decide(job));
  }
  if (faulty && job->ranks > 1 && fault != OVERCOUNTS) {
    while ((status = mfab_progress(job->fabric)) >= 0) {
    }
    return status;
  }
  if (fault == NEVER_SETTLES) {
    while ((status = mfab_rounds_try_settle(job->rounds)) == MFAB_EMPTY) {
    }
    return status;
  }
  if (fault == NEVER_CLOSES || fault == OVERCOUNTS)
    assert_ok(mfab_round_close(job->rounds, faulty, 0, test_stream));
  else
    job_close_by_map(job, 0);
  return mfab_round_decide(job->rounds, &decision);
}

START_TEST(a_wait_ends_and_names_its_step) {
  static const char *const steps[] = {"to close its round", "to cast its ballot", "as many signals",
                                      "to pop and release", "its tiles"};
  fault_t fault = (fault_t)_i;

  mfab_fabric_t *fabric = NULL;
  ck_assert(!has_peers() || MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
  assert_ok(
      mfab_fabric_open(&(mfab_fabric_options_t){sizeof(mfab_fabric_options_t), .timeout_s = 1.5}, &fabric));
  scenario_t scenario = {.terms = {.focus = 8}, .producers = 1, .tiles = 20, .score = scenario_noise};
  assert_ok(mfab_terms_weigh(&scenario.terms, 1, NULL));
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  ck_assert_int_lt(run_into(&job, fault), 0);
  ck_assert_msg(strstr(mfab_last_error(), steps[fault]), "%s", mfab_last_error());
  ck_assert_msg(fault > NEVER_CASTS || strstr(mfab_last_error(), "rank 1"), "%s", mfab_last_error());
  ck_assert_int_lt(mfab_round_close(job.rounds, 0, 0, test_stream), 0);
  ck_assert_int_lt(mfab_fabric_close(fabric), 0);
  test_free(MFAB_MEMORY_PINNED, job.maps);
  test_free(MFAB_MEMORY_PINNED, job.records);
}
END_TEST

static bool at_once(void *context) {
  return !context;
}

START_TEST(an_interrupt_stops_every_rank) {
  mfab_fabric_t *fabric = NULL;
  ck_assert(!has_peers() || MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
  assert_ok(mfab_fabric_open(NULL, &fabric));
  /* Or the peer might hear of the interrupt within its open. */
  ck_assert(!has_peers() || MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
  bool first = mfab_fabric_rank(fabric) == 0;
  mfab_set_interrupt(first ? at_once : NULL, NULL);
  assert_error(mfab_fabric_wait_focus(fabric), first ? MFAB_ERR_INTERRUPTED : MFAB_ERR_PEER, "interrupted");
  mfab_set_interrupt(NULL, NULL);
  ck_assert_int_lt(mfab_fabric_close(fabric), 0);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("deadlines");
  TCase *tests = tcase_create("deadlines");
  tcase_add_unchecked_fixture(tests, start_mpi, stop_mpi);
  tcase_add_loop_test(tests, a_wait_ends_and_names_its_step, has_peers() ? NEVER_CLOSES : OVERCOUNTS, FAULTS);
  tcase_add_test(tests, an_interrupt_stops_every_rank);
  suite_add_tcase(suite, tests);
  return suite;
}
