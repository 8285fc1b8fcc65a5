/* The collective calls among enough real ranks for a tree, in which rank 1 has a child. Each case is a job of
 * its own, since most of them end its group. */
#include "tests/transport/job.h"
#include "transport/group/group_state.h"

#include <signal.h>

enum { RANKS = 11, PATIENCE_S = 60, WORDS = 500 };

static mfab_group_t *group;
static int rank;

static void open_group(void) {
  assert_ok(mfab_group_open(NULL, NULL, PATIENCE_S, &group));
  ck_assert_int_eq(mfab_group_size(group), RANKS);
  rank = mfab_group_rank(group);
}

/* An MPI that mailfab started would end the job after a failure. The test's own may hang after a death. */
static void open_group_to_fail(void) {
  if (mfab_launcher() == MFAB_LAUNCHER_MPI)
    job_start_mpi();
  open_group();
}

static void close_group(void) {
  assert_ok(mfab_group_close(group));
}

/* The result is longer than MPI sends at once. */
static void gather_and_check(int turn) {
  static int32_t all[RANKS][WORDS];
  int32_t mine[WORDS] = {[0] = turn, [WORDS - 1] = rank + 1};
  assert_ok(mfab_group_allgather(group, mine, sizeof mine, all, "to count"));
  for (int peer = 0; peer < RANKS; peer++)
    ck_assert((all[peer][0] == turn && all[peer][WORDS - 1] == peer + 1) ||
              (all[peer][WORDS - 1] == 0 && !mfab_group_is_member(group, peer)));
}

START_TEST(every_rank_gets_the_same_answers) {
  for (int turn = 0; turn < 5; turn++)
    gather_and_check(turn);
  const uint32_t counts[RANKS] = {[1] = 2, [2] = 1, [9] = 3};
  int32_t packed[6];
  assert_ok(
      mfab_group_allgatherv(group, (int32_t[]){rank, -rank, 7}, counts, sizeof *packed, packed, "to pack"));
  ck_assert_mem_eq(packed, ((int32_t[]){1, -1, 2, 9, -9, 7}), sizeof packed);
  mfab_status_t own = rank % 4 == 2 ? mfab_fail(MFAB_ERR_LIMIT, "cause %d", rank) : MFAB_OK;
  assert_error(mfab_group_agree(group, own, "to differ"), MFAB_ERR_LIMIT, "rank 2: cause 2");
  assert_status(mfab_group_agree(group, mfab_fail(MFAB_ERR_LIMIT, "one cause"), "to concur"), MFAB_ERR_LIMIT);
  ck_assert_str_eq(mfab_last_error(), "one cause");
  assert_ok(mfab_group_require_same(group, &(mfab_shared_value_t){"size", 3}, 1));
  assert_error(mfab_group_require_same(group, &(mfab_shared_value_t){"size", rank == 8}, 1),
               MFAB_ERR_ARGUMENT, "differ in size: rank 0 has 0, and rank 8 has 1");
  int64_t all[RANKS] = {0};
  assert_error(mfab_group_allgather(group, all, rank == 4 ? 4 : 8, all, "to count"), MFAB_ERR_PEER,
               "in another collective call");
}
END_TEST

START_TEST(a_deadline_names_the_missing_leaf) {
  assert_ok(mfab_group_agree(group, MFAB_OK, "to begin"));
  group->timeout_s = rank == 0 ? 6 : PATIENCE_S;
  if (rank != 2) {
    ck_assert_int_lt(mfab_group_agree(group, MFAB_OK, "to come"), 0);
  } else { /* as a progress thread does while its program hangs */
    mfab_group_listen(group, MFAB_MESSAGE_PING, NULL, NULL);
    for (mfab_deadline_t end = mfab_deadline_after(PATIENCE_S); mfab_group_progress(group) >= 0;)
      ck_assert(mfab_deadline_pause(&end));
  }
  ck_assert_msg(strstr(mfab_last_error(), "waiting for rank 2 to come"), "%s", mfab_last_error());
}
END_TEST

static mfab_status_t forget(void *context, int lost) {
  (void)context;
  (void)lost;
  return MFAB_OK;
}

static mfab_status_t die_with_the_result(void *context) {
  (void)context;
  mfab_allgather_phase_t phase = group->allgather.phase;
  if (phase == MFAB_AWAITS_READY || phase == MFAB_AWAITS_DONE)
    ck_assert_int_eq(raise(SIGKILL), 0);
  return mfab_group_progress(group);
}

START_TEST(survivors_go_on_when_a_parent_and_then_the_root_die) {
  mfab_group_on_loss(group, forget, NULL);
  for (int turn = 0; turn < 8; turn++) {
    if ((rank == 1 && turn == 1) || (rank == 0 && turn == 4))
      mfab_group_on_wait(group, die_with_the_result, NULL);
    gather_and_check(turn);
  }
  ck_assert_uint_eq(mfab_group_member_losses(group), 2);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("collectives");
  const struct {
    const char *name;
    const TTest *test;
    SFun open;
  } cases[] = {{"answers", every_rank_gets_the_same_answers, open_group_to_fail},
               {"deadline", a_deadline_names_the_missing_leaf, open_group_to_fail},
               {"deaths", survivors_go_on_when_a_parent_and_then_the_root_die, open_group}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    TCase *tests = tcase_create(cases[i].name);
    tcase_add_checked_fixture(tests, cases[i].open, close_group);
    tcase_add_test(tests, cases[i].test);
    suite_add_tcase(suite, tests);
  }
  return suite;
}
