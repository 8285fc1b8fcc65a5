/* When owners' callbacks run, and what they may do. */
#include "tests/transport/slow_stream.h"

enum { BYTES = 256, CAPACITY = 4 };

static uint8_t source[BYTES];

static void open_small(void) {
  slow_stream_open_job((mfab_fabric_options_t){.focus_capacity = CAPACITY});
}

static void send_with(int rank, mfab_owner_t owner) {
  mfab_item_t item = job_bytes_item(source, BYTES, 0);
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, rank, &item, 1, &owner, &(uint32_t){0}, job.stream));
}

static void pop_and_release(void) {
  mfab_lease_t lease = job_pop();
  job_release(&lease);
}

static void try_everything(void *calls, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)item;
  (void)insight;
  mfab_rounds_t *rounds = NULL;
  ck_assert_int_eq(outcome, MFAB_OUTCOME_RELEASED);
  unsigned before = ++*(unsigned *)calls;
  assert_ok(mfab_progress(job.fabric));
  ck_assert_msg(*(unsigned *)calls == before, "one callback ran within another");
  assert_error(mfab_fabric_flush(job.fabric, job.stream), MFAB_ERR_STATE, "callback");
  assert_error(mfab_fabric_agree(job.fabric, MFAB_OK), MFAB_ERR_STATE, "callback");
  assert_error(mfab_rounds_create(job.fabric, NULL, &rounds), MFAB_ERR_STATE, "callback");
  assert_error(mfab_fabric_close(job.fabric), MFAB_ERR_STATE, "callback");
  send_with(job.next, (mfab_owner_t){0});
}

START_TEST(a_callback_may_send_and_make_progress_but_not_wait) {
  unsigned calls = 0;
  for (int i = 0; i < CAPACITY; i++)
    send_with(job.next, (mfab_owner_t){try_everything, &calls});
  for (int i = 0; i < 2 * CAPACITY; i++)
    pop_and_release();
  job_flush();
  ck_assert_uint_eq(calls, CAPACITY);
  job_barrier();
}
END_TEST

static void release_lease(void *lease, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)item;
  (void)outcome;
  (void)insight;
  job_release(lease);
  ((mfab_lease_t *)lease)->id = 0;
}

/* Each rank's flush ends only through a release in its neighbour's callback. */
START_TEST(a_lease_that_a_callback_releases_ends_the_senders_flush) {
  send_with(job.next, (mfab_owner_t){0});
  mfab_lease_t held = job_pop();
  send_with(job.next, (mfab_owner_t){release_lease, &held});
  pop_and_release();
  job_flush();
  ck_assert_uint_eq(held.id, 0);
  job_barrier();
}
END_TEST

static void count_and_progress(void *demoted, const mfab_item_t *item, mfab_outcome_t outcome,
                               float insight) {
  (void)item;
  (void)insight;
  *(unsigned *)demoted += outcome == MFAB_OUTCOME_DEMOTED;
  for (int turn = 0; turn < 3; turn++)
    assert_ok(mfab_progress(job.fabric));
}

START_TEST(progress_in_a_demoted_tiles_callback_sends_no_tile_before_its_stream) {
  enum { FOCUS = 3 * CAPACITY };
  float scores[FOCUS];
  mfab_item_t items[FOCUS];
  for (int i = 0; i < FOCUS; i++) {
    scores[i] = 1;
    items[i] = job_bytes_item(source, BYTES, 0);
  }
  mfab_rounds_options_t options = {sizeof options, &(mfab_producer_t){.tiles = FOCUS}, job.rank == 0,
                                   .focus = FOCUS, .live = true};
  mfab_rounds_t *rounds = NULL;
  const mfab_decision_t *decision = NULL;
  unsigned demoted = 0;
  assert_ok(mfab_rounds_create(job.fabric, &options, &rounds));
  assert_ok(mfab_round_close_scores(rounds, scores, 0, job.stream));
  assert_ok(mfab_round_decide(rounds, &decision));
  if (job.rank == 0) {
    assert_ok(mfab_round_hand_over(rounds, items, FOCUS, &(mfab_owner_t){count_and_progress, &demoted},
                                   slow_stream_begin()));
    ck_assert_uint_eq(demoted, FOCUS - job.ranks * CAPACITY);
    job_progress_for(0.01);
    ck_assert_uint_eq(job_traffic().tensors_sent, 0);
    slow_stream_end();
  }
  for (int i = 0; i < CAPACITY; i++)
    pop_and_release();
  job_flush();
  assert_ok(mfab_rounds_destroy(rounds));
}
END_TEST

START_TEST(only_the_close_destroys_a_fabrics_pool) {
  mfab_pool_t *pool = NULL;
  void *block = NULL;
  assert_ok(mfab_fabric_create_pool(job.fabric, BYTES, 1, &pool));
  assert_error(mfab_pool_destroy(pool), MFAB_ERR_STATE, "belongs to a fabric");
  assert_ok(mfab_pool_try_acquire(pool, &block, job.stream));
  ck_assert(job_pass_on(block, BYTES));
}
END_TEST

START_TEST(a_pool_that_cannot_be_registered_leaves_no_handle) {
  static uint8_t regions[4096];
  mfab_pool_t *pool = NULL;
  for (size_t i = 0; i < sizeof regions; i++)
    assert_ok(mfab_fabric_register(job.fabric, &regions[i], 1));
  assert_error(mfab_fabric_create_pool(job.fabric, BYTES, 1, &pool), MFAB_ERR_LIMIT, "regions and pools");
  ck_assert_ptr_null(pool);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("callbacks");
  TCase *tests = tcase_create("callbacks");
  tcase_add_checked_fixture(tests, open_small, job_close);
  tcase_add_test(tests, a_callback_may_send_and_make_progress_but_not_wait);
  tcase_add_test(tests, a_lease_that_a_callback_releases_ends_the_senders_flush);
  tcase_add_test(tests, progress_in_a_demoted_tiles_callback_sends_no_tile_before_its_stream);
  tcase_add_test(tests, only_the_close_destroys_a_fabrics_pool);
  tcase_add_test(tests, a_pool_that_cannot_be_registered_leaves_no_handle);
  suite_add_tcase(suite, tests);
  return suite;
}
