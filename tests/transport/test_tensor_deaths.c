/* Rank 2 is killed while large tensors are on their way between it and rank 0. TEST_LINK names the link. */
#include "tests/transport/allocator.h"
#include "tests/transport/meter.h"
#include "tests/transport/simulated_gpus.h"

#include <signal.h>
#include <stdlib.h>

enum { STAGING_BYTES = 16 << 10, BYTES = 3 << 20, BUFFER_BYTES = 4 << 20, LINK_BYTES = 4 * STAGING_BYTES };

static mfab_link_kind_t kind;

static mfab_item_t new_item(uint64_t seed) {
  void *memory =
      kind == MFAB_LINK_P2P ? simulated_allocator.allocate(BYTES) : test_alloc(MFAB_MEMORY_DEVICE, BYTES);
  job_fill(memory, BYTES, seed);
  return job_bytes_item(memory, BYTES, seed);
}

/* The ranks move only within their calls, and each call moves a few of the tensor's many pieces. */
static void die_within_a_tensor(const mfab_item_t *item) {
  static ledger_t ledger;
  uint64_t parcels = job_traffic().parcels_sent;
  job_send(0, item, 1, &ledger);
  for (double start_s = job_now_s(); kind != MFAB_LINK_P2P && job_traffic().parcels_sent == parcels;)
    job_poll(start_s);
  ck_assert_int_eq(raise(SIGKILL), 0);
}

static void await_leftovers(uint64_t most_bytes) {
  for (double start_s = job_now_s(); meter_read().bytes > most_bytes || meter_read().mappings > 0;)
    job_poll(start_s);
}

static void expect_orphans(const mfab_lease_t *lease, const ledger_t *ledger) {
  mfab_lease_t none;
  for (double start_s = job_now_s(); ledger->calls[0] + ledger->calls[1] < 2;)
    job_poll(start_s);
  ledger_expect(ledger, 0, 2, MFAB_OUTCOME_LOST);
  assert_status(mfab_ftm_try_pop(job.focus, &none, job.stream), MFAB_EMPTY);
  job_progress_for(0.01);
  job_expect_bytes(&lease->item, BYTES, 2);
  assert_status(mfab_ftm_release(job.focus, lease, MFAB_NO_INSIGHT, job.stream), MFAB_LOST);
  await_leftovers(LINK_BYTES + (kind == MFAB_LINK_MPI ? BUFFER_BYTES : 0));
}

START_TEST(the_survivors_hear_what_was_lost_free_it_and_go_on) {
  ledger_t ledger = {0};
  ledger_t unread = {0};
  mfab_lease_t lease = {0};
  meter_open_job((mfab_fabric_options_t){.transport = kind, .staging_bytes = STAGING_BYTES});
  mfab_item_t items[2] = {new_item((uint64_t)job.rank)};
  items[1] = items[0];
  items[1].owner_tag = 1;
  if (job.rank == 2)
    job_send(0, items, 1, &unread);
  if (job.rank == 0)
    lease = job_pop();
  job_barrier();
  if (job.rank == 0)
    job_send(2, items, 2, &ledger);
  job_barrier();
  if (job.rank == 2)
    die_within_a_tensor(items);
  for (double start_s = job_now_s(); !mfab_fabric_is_lost(job.fabric, 2);)
    job_poll(start_s);
  if (job.rank == 0)
    expect_orphans(&lease, &ledger);
  job_barrier();

  job_send(1 - job.rank, items, 1, &unread);
  lease = job_pop();
  job_expect_bytes(&lease.item, BYTES, (uint64_t)(1 - job.rank));
  job_release(&lease);
  job_flush();
  meter_close_job();
  if (kind != MFAB_LINK_P2P)
    test_free(MFAB_MEMORY_DEVICE, items[0].tensor.data);
}
END_TEST

Suite *test_suite(void) {
  const char *name = getenv("TEST_LINK");
  kind = MFAB_LINK_P2P;
  while (name && kind < MFAB_LINK_MPI && strcmp(name, mfab_link_name(kind)) != 0)
    kind++;
  if (kind == MFAB_LINK_NCCL)
    simulated_require_nccl();
  simulated_machine = kind == MFAB_LINK_P2P || kind == MFAB_LINK_NCCL ? MACHINE_PEERS : MACHINE_NONE;
  /* hwloc's plug-ins leak when they read the real machine. */
  if (setenv("MAILFAB_PROGRESS", "manual", 1) != 0 || setenv("HWLOC_SYNTHETIC", "core:2 pu:1", 1) != 0)
    exit(EXIT_FAILURE);
  Suite *suite = suite_create("tensor deaths");
  TCase *tests = tcase_create("tensor deaths");
  tcase_add_test(tests, the_survivors_hear_what_was_lost_free_it_and_go_on);
  suite_add_tcase(suite, tests);
  return suite;
}
