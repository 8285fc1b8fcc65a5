/* What the survivors see through the API when ranks die. Three ranks start, and two kill themselves. */
#include "tests/transport/job.h"

#include <signal.h>

enum { BYTES = 4096, CAPACITY = 4, RECORDS = 50, STAGING_BYTES = 128 << 10 };

static void await_loss(int rank) {
  if (job.rank == rank)
    ck_assert_int_eq(raise(SIGKILL), 0);
  for (double since = job_now_s(); !mfab_fabric_is_lost(job.fabric, rank);)
    job_poll(since);
}

static void broadcast(void) {
  for (uint64_t id = 0, pushed = 0; id < RECORDS; id++)
    for (double since = job_now_s();
         mfab_pbm_try_push(mfab_fabric_outbox(job.fabric), &id, sizeof id, &pushed, job.stream) != MFAB_OK;)
      job_poll(since);
}

static void hear_broadcast(mfab_subscription_t *inbox) {
  _Alignas(16) uint64_t record[16];
  for (uint64_t id = 0, popped = 0; id < RECORDS; id++) {
    for (double since = job_now_s(); mfab_pbm_try_pop(inbox, record, &popped, job.stream) != MFAB_OK;)
      job_poll(since);
    ck_assert_uint_eq(record[0], id);
  }
}

/* Ranks 0 and 2 each lease one of the other's two tensors, and leave the second waiting. */
static mfab_lease_t lend_both_ways(void *block, ledger_t *ledger) {
  mfab_item_t items[] = {job_bytes_item(block, BYTES, 7), job_bytes_item(block, BYTES, 7)};
  items[1].owner_tag = 1;
  job_fill(block, BYTES, 7);
  job_send(2 - job.rank, items, 2, ledger);
  return job_pop();
}

static void expect_orphans(mfab_lease_t lease, const ledger_t *ledger) {
  uint32_t sent = 0;
  for (double since = job_now_s(); ledger->calls[0] + ledger->calls[1] < 2;)
    job_poll(since);
  ledger_expect(ledger, 0, 2, MFAB_OUTCOME_LOST);
  job_expect_bytes(&lease.item, BYTES, 7);
  assert_error(mfab_fabric_try_send_tensors(job.fabric, 2, &lease.item, 1, NULL, &sent, job.stream),
               MFAB_ERR_PEER, "rank 2 is lost");
  assert_status(mfab_ftm_release(job.focus, &lease, 1, job.stream), MFAB_LOST);
  assert_status(mfab_ftm_try_pop(job.focus, &lease, job.stream), MFAB_EMPTY);
}

static void *copied_memory;

/* The tensor needs one of rank 1's staging blocks. */
static mfab_lease_t copy_to_rank_1(int sender) {
  if (job.rank == sender) {
    copied_memory = job_alloc(MFAB_MEMORY_DEVICE, STAGING_BYTES);
    mfab_item_t item = job_bytes_item(copied_memory, STAGING_BYTES, (uint64_t)sender);
    job_fill(item.tensor.data, STAGING_BYTES, item.tag);
    job_send(1, &item, 1, NULL);
  }
  return job.rank == 1 ? job_pop() : (mfab_lease_t){0};
}

static void expect_a_block_beside(mfab_lease_t orphan) {
  mfab_lease_t fresh = copy_to_rank_1(0);
  if (job.rank != 1)
    return;
  job_expect_bytes(&orphan.item, STAGING_BYTES, 2);
  job_expect_bytes(&fresh.item, STAGING_BYTES, 0);
  assert_status(mfab_ftm_release(job.focus, &orphan, 1, job.stream), MFAB_LOST);
  job_release(&fresh);
}

START_TEST(the_survivors_go_on_and_hear_what_was_lost) {
  mfab_subscription_t *inbox = NULL;
  mfab_pool_t *pool = NULL;
  void *block = NULL;
  ledger_t ledger = {0};
  job_open((mfab_fabric_options_t){
      .mailbox_records = CAPACITY, .lane_bytes = 512, .staging_bytes = STAGING_BYTES});
  ck_assert(mfab_fabric_tolerates_loss(job.fabric));
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE, &inbox, job.stream));
  assert_ok(mfab_fabric_create_pool(job.fabric, BYTES, 1, &pool));
  assert_ok(mfab_pool_try_acquire(pool, &block, job.stream));
  mfab_lease_t lease = job.rank == 1 ? (mfab_lease_t){0} : lend_both_ways(block, &ledger);
  assert_ok(mfab_pool_release(pool, block, job.stream));
  mfab_lease_t copied = copy_to_rank_1(2);
  job_barrier();

  await_loss(2);
  if (job.rank == 0) {
    expect_orphans(lease, &ledger);
    broadcast();
  } else {
    hear_broadcast(inbox);
  }
  expect_a_block_beside(copied);
  ck_assert_uint_eq(mfab_pool_available(pool), 1);
  ck_assert_uint_eq(job_share(1, 5), 5);
  ck_assert_uint_eq(job_share(2, 5), 0);

  await_loss(1);
  job_free(MFAB_MEMORY_DEVICE, copied_memory);
  broadcast(); /* with nobody to hear it, the outbox must not fill */
  job_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("survival");
  TCase *deaths = tcase_create("deaths");
  tcase_add_test(deaths, the_survivors_go_on_and_hear_what_was_lost);
  suite_add_tcase(suite, deaths);
  return suite;
}
