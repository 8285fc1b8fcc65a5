/* Rank 1 of 4 goes: it kills itself between a dispatch and its combine, or leaves and comes back. With
 * TEST_TWO_HOSTS, two of the others have no mapped link to it. */
#include "tests/fabric/route/rig.h"

#include <signal.h>
#include <stdlib.h>

enum { VICTIM = 1 };

static const mfab_router_options_t OPTIONS = {.experts = 16,
                                              .top_k = 4,
                                              .max_rows = 20,
                                              .row_bytes = 256,
                                              .scale_count = 2,
                                              .answer_bytes = 128,
                                              .timeout_s = 1000};

static void open_job(mfab_fabric_options_t options) {
  bool apart = getenv("TEST_TWO_HOSTS") && mfab_launcher_rank() >= 2;
  ck_assert_int_eq(setenv("MAILFAB_HOST_ID", apart ? "right" : "left", 1), 0);
  job_open(options);
}

static void run_without_the_victim(uint64_t first_seed) {
  for (uint64_t seed = first_seed; seed < first_seed + 4; seed++) {
    step_t step = step_at_random(seed);
    step.unheard = step.unanswered = 1 << VICTIM;
    step_run(step, MFAB_LOST);
  }
}

/* The router's deadline is past the test's own, so the fabric's word of the death must end the wait. */
START_TEST(the_survivors_learn_which_rows_lack_an_answer_and_go_on) {
  open_job((mfab_fabric_options_t){0});
  ck_assert(mfab_fabric_tolerates_loss(job.fabric));
  rig_open(OPTIONS);
  step_t step = {.all_full = true, .row_bytes = 256, .alignment = 8, .width = 64, .dtype = BFLOAT16};
  step_run(step, MFAB_OK);
  step.seed++;
  step.unanswered = 1 << VICTIM;
  step_load(&step);
  step_dispatch(&step);
  step_check_arrivals(&step);
  if (job.rank == VICTIM) { /* each survivor says that it has the victim's rows */
    for (int others = 1; others < job.ranks; others++)
      job_pop();
    ck_assert_int_eq(raise(SIGKILL), 0);
  }
  mfab_item_t word = job_bytes_item(step.memory, 1, 0);
  job_send(VICTIM, &word, 1, NULL);
  ck_assert_int_ge(step_combine(&step), 0);
  assert_status(mfab_router_check(router, job.stream), MFAB_LOST);
  step_check_sums(&step);
  job_flush();
  step_free(&step);
  run_without_the_victim(10);
  rig_close();
  rig_open(OPTIONS);
  run_without_the_victim(20);
  rig_close();
  job_close();
}
END_TEST

static void await_the_victim_waiting(void) {
  mfab_member_info_t member = {.size = sizeof member};
  for (double since_s = job_now_s(); member.state != MFAB_MEMBER_WAITING; job_poll(since_s))
    assert_ok(mfab_fabric_get_member(job.fabric, VICTIM, &member));
}

/* The old router goes on without the victim also once that is back. */
START_TEST(a_rank_that_comes_back_takes_part_in_the_next_router) {
  mfab_fabric_options_t healing = {.timeout_s = 60, .evict_s = 15};
  open_job(healing);
  rig_open(OPTIONS);
  step_run(step_at_random(1), MFAB_OK);
  job_barrier();
  if (job.rank == VICTIM) {
    for (double since_s = job_now_s(); mfab_fabric_try_withdraw(job.fabric) == MFAB_QUEUED;)
      job_poll(since_s);
    job_close();
    open_job(healing);
  } else {
    run_without_the_victim(10);
    await_the_victim_waiting();
    run_without_the_victim(20);
    rig_close();
  }
  assert_ok(mfab_fabric_admit(job.fabric));
  rig_open(OPTIONS);
  for (uint64_t seed = 30; seed < 34; seed++)
    step_run(step_at_random(seed), MFAB_OK);
  rig_close();
  job_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("route deaths");
  TCase *deaths = tcase_create("deaths");
  if (mfab_launcher() != MFAB_LAUNCHER_MPI)
    tcase_add_test(deaths, a_rank_that_comes_back_takes_part_in_the_next_router);
  tcase_add_test(deaths, the_survivors_learn_which_rows_lack_an_answer_and_go_on);
  suite_add_tcase(suite, deaths);
  return suite;
}
