/* A leased tensor that is passed on keeps its bytes, however soon its lease is released. */
#include "tests/transport/job.h"

enum { BYTES = 4096, TURNS = 4 };

static const mfab_fabric_options_t wirings[] = {{.staging_bytes = BYTES},
                                                {.staging_bytes = BYTES, .copy_tensors = true},
                                                {.staging_bytes = BYTES, .transport = MFAB_LINK_MPI}};
enum { WIRINGS = sizeof wirings / sizeof *wirings };

/* Rank 0 has one block, and fills it anew as soon as it is back. */
static void produce(void) {
  mfab_pool_t *pool = NULL;
  assert_ok(mfab_fabric_create_pool(job.fabric, BYTES, 1, &pool));
  for (uint64_t turn = 0; turn < TURNS; turn++) {
    void *block = NULL;
    for (double start_s = job_now_s(); mfab_pool_try_acquire(pool, &block, job.stream) != MFAB_OK;)
      job_poll(start_s);
    mfab_item_t item = job_bytes_item(block, BYTES, turn);
    job_fill(block, BYTES, turn);
    job_send(1, &item, 1, NULL);
    assert_ok(mfab_pool_release(pool, block, job.stream));
  }
}

static void finish(void) {
  job_flush();
  job_barrier();
  job_close();
}

START_TEST(a_slow_third_rank_reads_what_was_sent) {
  job_open(wirings[_i]);
  if (job.rank == 0)
    produce();
  for (uint64_t turn = 0; job.rank > 0 && turn < TURNS; turn++) {
    mfab_lease_t lease = job_pop();
    if (job.rank == 1) {
      job_send(2, &lease.item, 1, NULL);
    } else {
      job_progress_for(0.03);
      job_expect_bytes(&lease.item, BYTES, turn);
    }
    job_release(&lease);
  }
  finish();
}
END_TEST

/* Only a view of the lease's first half goes on, and it does so twice. */
static void pass_on_locally(mfab_ftm_t *mailbox, uint64_t turn) {
  mfab_lease_t lease = job_pop();
  mfab_ftm_t *from = job.focus;
  for (int hop = 0; hop < 2; hop++) {
    mfab_item_t half = job_bytes_item(lease.item.tensor.data, BYTES / 2, turn);
    if (mailbox)
      assert_ok(mfab_ftm_try_push(mailbox, &half, NULL, job.stream));
    else
      job_send(job.rank, &half, 1, NULL);
    assert_ok(mfab_ftm_release(from, &lease, MFAB_NO_INSIGHT, job.stream));
    job_progress_for(0.01);
    from = mailbox ? mailbox : job.focus;
    for (double start_s = job_now_s(); mfab_ftm_try_pop(from, &lease, job.stream) != MFAB_OK;)
      job_poll(start_s);
    job_expect_bytes(&lease.item, BYTES / 2, turn);
  }
  assert_ok(mfab_ftm_release(from, &lease, MFAB_NO_INSIGHT, job.stream));
}

START_TEST(a_view_keeps_its_bytes_in_a_mailbox_of_the_same_rank) {
  mfab_ftm_t *mailbox = NULL;
  job_open(wirings[_i / 2]);
  if (_i % 2)
    assert_ok(mfab_ftm_create(job.device, NULL, &mailbox));
  if (job.rank == 0)
    produce();
  for (uint64_t turn = 0; job.rank == 1 && turn < TURNS; turn++)
    pass_on_locally(mailbox, turn);
  if (mailbox)
    assert_ok(mfab_ftm_destroy(mailbox));
  finish();
}
END_TEST

/* The staging space holds one token, so a lease that was held until its forward returned would stop the ring.
 */
START_TEST(a_token_goes_round_a_ring_for_ever) {
  enum { LAPS = 20 };
  job_open(wirings[_i]);
  void *token = job_alloc(MFAB_MEMORY_DEVICE, BYTES);
  mfab_item_t item = job_bytes_item(token, BYTES, 9);
  job_fill(token, BYTES, 9);
  if (job.rank == 0)
    job_send(job.next, &item, 1, NULL);
  for (int lap = 1; lap <= LAPS; lap++) {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, BYTES, 9);
    if (job.rank > 0 || lap < LAPS)
      job_send(job.next, &lease.item, 1, NULL);
    job_release(&lease);
  }
  job_flush();
  job_free(MFAB_MEMORY_DEVICE, token);
  finish();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("forwarding");
  TCase *tests = tcase_create("forwarding");
  tcase_add_loop_test(tests, a_slow_third_rank_reads_what_was_sent, 0, WIRINGS);
  tcase_add_loop_test(tests, a_view_keeps_its_bytes_in_a_mailbox_of_the_same_rank, 0, 2 * WIRINGS);
  tcase_add_loop_test(tests, a_token_goes_round_a_ring_for_ever, 0, WIRINGS);
  suite_add_tcase(suite, tests);
  return suite;
}
