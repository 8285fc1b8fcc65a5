/* What moves while a program makes no calls. With peers the suite starts MPI itself: at MPI_THREAD_MULTIPLE,
 * unless TEST_MPI_SINGLE is set. */
#include "fabric/fabric_state.h"
#include "tests/transport/slow_stream.h"

#include <dirent.h>
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BYTES = 4096, PATIENCE_S = 20 };

static bool mpi_takes_threads;
static uint8_t source[BYTES];

static void doze(double seconds) {
  struct timespec span = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
  ck_assert_int_eq(nanosleep(&span, NULL), 0);
}

/* A barrier that is no call on the fabric. */
static void meet(void) {
  ck_assert(job.ranks == 1 || MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
}

static void open_over(int packed, mfab_fabric_options_t options) {
  options.transport = packed ? MFAB_LINK_MPI : MFAB_LINK_AUTO;
  slow_stream_open_job(options);
}

static mfab_rank_info_t own_info(void) {
  mfab_rank_info_t info = {.size = sizeof info};
  assert_ok(mfab_fabric_get_rank_info(job.fabric, job.rank, &info));
  return info;
}

/* Popping is a call on the mailbox, and makes no progress. */
static mfab_lease_t pop_without_progress(void) {
  mfab_lease_t lease;
  for (double start_s = job_now_s(); mfab_ftm_try_pop(job.focus, &lease, job.stream) != MFAB_OK; doze(1e-4))
    ck_assert_double_lt(job_now_s() - start_s, PATIENCE_S);
  return lease;
}

START_TEST(a_send_leaves_when_its_stream_is_done_and_its_block_comes_back) {
  mfab_pool_t *pool = NULL;
  void *block = NULL;
  open_over(_i, (mfab_fabric_options_t){0});
  ck_assert_int_eq(own_info().progress, MFAB_PROGRESS_THREAD);
  assert_ok(mfab_fabric_create_pool(job.fabric, BYTES, 1, &pool));
  assert_ok(mfab_pool_try_acquire(pool, &block, job.stream));
  mfab_item_t item = job_bytes_item(block, BYTES, (uint64_t)job.rank);
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, NULL, &(uint32_t){0},
                                         slow_stream_begin()));
  assert_ok(mfab_pool_release(pool, block, job.stream));
  doze(0.01);
  job_fill(block, BYTES, item.tag);
  slow_stream_end();
  mfab_lease_t lease = pop_without_progress();
  job_expect_bytes(&lease.item, BYTES, (uint64_t)job.previous);
  job_release(&lease);
  for (double start_s = job_now_s(); mfab_pool_available(pool) == 0; doze(1e-4))
    ck_assert_double_lt(job_now_s() - start_s, PATIENCE_S);
  job_close();
}
END_TEST

START_TEST(more_records_than_the_links_hold_arrive_in_order) {
  enum { RECORDS = 300 };
  mfab_subscription_t *inbox = NULL;
  open_over(_i, (mfab_fabric_options_t){.mailbox_records = 16, .lane_bytes = 2048});
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE, &inbox, job.stream));
  job_barrier();
  double start_s = job_now_s();
  for (uint64_t pushed = 0, popped = 0; pushed < RECORDS || popped < RECORDS;) {
    _Alignas(16) uint64_t record[16] = {pushed};
    uint64_t moved = 0;
    if (pushed < RECORDS)
      ck_assert_int_ge(
          mfab_pbm_try_push(mfab_fabric_outbox(job.fabric), record, sizeof record, &moved, job.stream), 0);
    pushed += moved;
    if (mfab_pbm_try_pop(inbox, record, &moved, job.stream) == MFAB_OK)
      ck_assert_uint_eq(record[0], popped++);
    else
      doze(1e-4);
    ck_assert_double_lt(job_now_s() - start_s, PATIENCE_S);
  }
  job_close();
}
END_TEST

static void note_thread(void *thread, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)item;
  (void)outcome;
  (void)insight;
  __atomic_store_n((pid_t *)thread, gettid(), __ATOMIC_RELAXED);
}

START_TEST(credit_returns_by_itself_but_callbacks_wait_for_a_call) {
  pid_t sent = 0;
  pid_t pushed = 0;
  mfab_item_t item = job_bytes_item(source, BYTES, 0);
  open_over(_i, (mfab_fabric_options_t){.focus_capacity = 1});
  assert_ok(mfab_ftm_try_push(job.focus, &item, &(mfab_owner_t){note_thread, &pushed}, job.stream));
  mfab_lease_t lease = pop_without_progress();
  assert_ok(mfab_ftm_release(job.focus, &lease, MFAB_NO_INSIGHT, slow_stream_begin()));
  slow_stream_end();
  doze(0.02);
  ck_assert_int_eq(__atomic_load_n(&pushed, __ATOMIC_RELAXED), 0);
  meet(); /* or a quicker peer's tensor could take the one place first */
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, &(mfab_owner_t){note_thread, &sent},
                                         &(uint32_t){0}, job.stream));
  lease = pop_without_progress();
  job_release(&lease);
  for (double start_s = job_now_s(); mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, NULL,
                                                                  &(uint32_t){0}, job.stream) != MFAB_OK;
       doze(1e-4))
    ck_assert_double_lt(job_now_s() - start_s, PATIENCE_S);
  ck_assert_int_eq(__atomic_load_n(&sent, __ATOMIC_RELAXED), 0);
  assert_ok(mfab_progress(job.fabric));
  ck_assert(sent == gettid() && pushed == gettid());
  job_close();
}
END_TEST

static mfab_status_t fail_query(mfab_event_t event) {
  (void)event;
  return gettid() == getpid() ? MFAB_QUEUED : mfab_fail(MFAB_ERR_CUDA, "injected in the background");
}

START_TEST(an_error_in_the_thread_stops_every_rank) {
  mfab_item_t item = job_bytes_item(source, BYTES, 0);
  open_over(_i, (mfab_fabric_options_t){0});
  meet();
  if (job.rank == 0) {
    mfab_fabric_lock(job.fabric);
    job.device->ops.event_query = fail_query;
    mfab_fabric_unlock(job.fabric, MFAB_OK);
    assert_ok(mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, NULL, &(uint32_t){0},
                                           slow_stream_begin()));
    slow_stream_end();
  }
  for (double start_s = job_now_s(); mfab_progress(job.fabric) >= 0; doze(0.01))
    ck_assert_double_lt(job_now_s() - start_s, PATIENCE_S);
  assert_error(job_try_close(), job.rank == 0 ? MFAB_ERR_CUDA : MFAB_ERR_PEER, "injected in the background");
}
END_TEST

START_TEST(a_rank_whose_program_hangs_is_named_though_its_thread_runs) {
  mfab_item_t item = job_bytes_item(source, BYTES, 0);
  open_over(_i, (mfab_fabric_options_t){.timeout_s = 2});
  meet();
  if (job.rank == 0) {
    job_send(1, &item, 1, NULL);
    assert_error(mfab_fabric_agree(job.fabric, MFAB_OK), MFAB_ERR_TIMEOUT,
                 "rank 1 to reach the same step (no answer to a ping)");
  } else {
    mfab_lease_t lease = pop_without_progress();
    doze(1.3); /* so that its return comes after the ping */
    job_release(&lease);
  }
  meet();
  ck_assert_int_lt(job_try_close(), 0);
}
END_TEST

static int count_threads(void) {
  int threads = 0;
  DIR *tasks = opendir("/proc/self/task");
  ck_assert_ptr_nonnull(tasks);
  while (readdir(tasks))
    threads++;
  ck_assert_int_eq(closedir(tasks), 0);
  return threads;
}

static void expect_no_movement(void) {
  mfab_lease_t lease;
  mfab_item_t item = job_bytes_item(source, BYTES, 0);
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, NULL, &(uint32_t){0},
                                         slow_stream_begin()));
  slow_stream_end();
  doze(0.05);
  assert_status(mfab_ftm_try_pop(job.focus, &lease, job.stream), MFAB_EMPTY);
  meet();
  lease = job_pop();
  job_release(&lease);
}

START_TEST(manual_progress_starts_no_thread) {
  int threads = count_threads();
  ck_assert_int_eq(setenv("MAILFAB_PROGRESS", "manual", 1), 0);
  open_over(0, (mfab_fabric_options_t){0});
  ck_assert_int_eq(unsetenv("MAILFAB_PROGRESS"), 0);
  ck_assert_int_le(count_threads(), threads);
  ck_assert_int_eq(own_info().progress, MFAB_PROGRESS_MANUAL);
  expect_no_movement();
  job_close();
}
END_TEST

START_TEST(a_link_that_needs_mpi_at_a_low_level_has_no_thread_and_says_so) {
  open_over(1, (mfab_fabric_options_t){0});
  ck_assert_int_eq(own_info().progress, MFAB_PROGRESS_BARRED_BY_MPI);
  ck_assert_ptr_nonnull(strstr(own_info().advice, "MPI_THREAD_MULTIPLE"));
  expect_no_movement();
  job_close();
}
END_TEST

/* A thread that did not block the signal would take it, and the process would end. */
START_TEST(the_thread_takes_none_of_the_programs_signals) {
  sigset_t one;
  open_over(0, (mfab_fabric_options_t){0});
  doze(0.01);
  ck_assert(sigemptyset(&one) == 0 && sigaddset(&one, SIGUSR2) == 0);
  ck_assert_int_eq(pthread_sigmask(SIG_BLOCK, &one, NULL), 0);
  ck_assert_int_eq(kill(getpid(), SIGUSR2), 0);
  doze(0.01);
  ck_assert_int_eq(sigtimedwait(&one, NULL, &(struct timespec){0}), SIGUSR2);
  job_close();
}
END_TEST

/* Rank 0's thread parks during the barrier. */
START_TEST(the_thread_works_again_after_a_long_wait) {
  mfab_item_t item = job_bytes_item(source, BYTES, 0);
  open_over(_i, (mfab_fabric_options_t){0});
  doze(0.05 * job.rank);
  job_barrier();
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, NULL, &(uint32_t){0},
                                         slow_stream_begin()));
  slow_stream_end();
  mfab_lease_t lease = pop_without_progress();
  job_release(&lease);
  job_close();
}
END_TEST

static mfab_status_t query_slowly(mfab_event_t event) {
  (void)event;
  (void)nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
  return MFAB_QUEUED;
}

/* The thread spends most of its time within a step, with the fabric locked. */
START_TEST(the_child_of_a_fork_finds_no_lock_held) {
  mfab_item_t item = job_bytes_item(source, BYTES, 0);
  open_over(0, (mfab_fabric_options_t){0});
  mfab_fabric_lock(job.fabric);
  mfab_backend_ops_t sound = job.device->ops;
  job.device->ops.event_query = query_slowly;
  mfab_fabric_unlock(job.fabric, MFAB_OK);
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, 0, &item, 1, NULL, &(uint32_t){0}, slow_stream_begin()));
  slow_stream_end();
  for (int turn = 0; turn < 5; turn++) {
    int status = -1;
    doze(0.004);
    pid_t child = fork();
    if (child == 0) {
      alarm(PATIENCE_S);
      _exit(mfab_progress(job.fabric) != MFAB_OK);
    }
    ck_assert(child > 0 && waitpid(child, &status, 0) == child);
    ck_assert_int_eq(status, 0);
  }
  mfab_fabric_lock(job.fabric);
  job.device->ops.event_query = sound.event_query;
  mfab_fabric_unlock(job.fabric, MFAB_OK);
  job_close();
}
END_TEST

static uint64_t wakes;

static mfab_status_t count_wake(mfab_device_t *device, mfab_scope_t *scope) {
  (void)device;
  __atomic_add_fetch(&wakes, !scope->brief, __ATOMIC_RELAXED);
  return MFAB_OK;
}

static bool after_a_while(void *start_s) {
  return job_now_s() > *(double *)start_s + 0.9;
}

/* Load can only make the polls fewer. */
START_TEST(an_idle_fabric_and_a_long_wait_poll_seldom) {
  open_over(0, (mfab_fabric_options_t){0});
  mfab_fabric_lock(job.fabric);
  job.device->ops.enter = count_wake;
  mfab_fabric_unlock(job.fabric, MFAB_OK);
  double start_s = job_now_s();
  doze(0.3);
  ck_assert_double_lt((double)__atomic_load_n(&wakes, __ATOMIC_RELAXED), 50 + (job_now_s() - start_s) / 2e-3);
  struct timespec before;
  struct timespec after;
  mfab_set_interrupt(after_a_while, &start_s);
  ck_assert_int_eq(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before), 0);
  assert_status(mfab_fabric_wait_focus(job.fabric), MFAB_ERR_INTERRUPTED);
  ck_assert_int_eq(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after), 0);
  mfab_set_interrupt(NULL, NULL);
  ck_assert_double_lt((double)(after.tv_sec - before.tv_sec) + (double)(after.tv_nsec - before.tv_nsec) / 1e9,
                      0.06);
  ck_assert_int_lt(job_try_close(), 0);
}
END_TEST

START_TEST(mpi_may_end_while_the_thread_polls_it) {
  open_over(mpi_takes_threads, (mfab_fabric_options_t){0});
  meet();
  ck_assert_int_eq(MPI_Finalize(), MPI_SUCCESS);
  doze(0.02);
  assert_error(job_try_close(), MFAB_ERR_STATE, "finalised");
}
END_TEST

static void start_mpi(void) {
  int level = 0;
  ck_assert_int_eq(
      MPI_Init_thread(NULL, NULL, mpi_takes_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level),
      MPI_SUCCESS);
}

Suite *test_suite(void) {
  Suite *suite = suite_create("progress");
  TCase *tests = tcase_create("progress");
  bool alone = job_ranks() == 1;
  mpi_takes_threads = !getenv("TEST_MPI_SINGLE");
  int links = !alone && mpi_takes_threads ? 2 : 1;
  if (unsetenv("MAILFAB_PROGRESS") != 0)
    exit(EXIT_FAILURE);
  if (!alone)
    tcase_add_unchecked_fixture(tests, start_mpi, NULL);
  tcase_add_loop_test(tests, a_send_leaves_when_its_stream_is_done_and_its_block_comes_back, 0, links);
  tcase_add_loop_test(tests, credit_returns_by_itself_but_callbacks_wait_for_a_call, 0, links);
  tcase_add_loop_test(tests, an_error_in_the_thread_stops_every_rank, 0, links);
  tcase_add_test(tests, manual_progress_starts_no_thread);
  if (alone) {
    tcase_add_test(tests, the_thread_takes_none_of_the_programs_signals);
    tcase_add_test(tests, the_child_of_a_fork_finds_no_lock_held);
    tcase_add_test(tests, an_idle_fabric_and_a_long_wait_poll_seldom);
  } else {
    tcase_add_loop_test(tests, more_records_than_the_links_hold_arrive_in_order, 0, links);
    tcase_add_loop_test(tests, a_rank_whose_program_hangs_is_named_though_its_thread_runs, 0, links);
    tcase_add_loop_test(tests, the_thread_works_again_after_a_long_wait, 0, links);
    if (!mpi_takes_threads)
      tcase_add_test(tests, a_link_that_needs_mpi_at_a_low_level_has_no_thread_and_says_so);
    tcase_add_test(tests, mpi_may_end_while_the_thread_polls_it); /* the last */
  }
  suite_add_tcase(suite, tests);
  return suite;
}
