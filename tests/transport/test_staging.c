/* Copied tensors that are larger than a window, and the memory that a rank takes for them. The first half of
 * the ranks pose as one host, and the rest as another. */
#include "fabric/fabric_state.h"
#include "tests/transport/job.h"
#include "transport/group/group_state.h"
#include "transport/tensors/staging_pool.h"

#include <stdio.h>
#include <stdlib.h>

enum { MIB = 1 << 20, STAGING_BYTES = 256 << 10, MOST_RANKS = 64 };

static mfab_backend_ops_t real;
static uint64_t allocated;
static uint64_t blocks;
static uint64_t most_blocks;
static bool opened;

static mfab_status_t count_alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes,
                                 void **memory) {
  bool is_block =
      __atomic_load_n(&opened, __ATOMIC_RELAXED) && kind == MFAB_MEMORY_SHAREABLE && bytes == STAGING_BYTES;
  if (is_block && blocks == most_blocks)
    return mfab_fail(MFAB_ERR_MEMORY, "injected");
  __atomic_add_fetch(&allocated, bytes, __ATOMIC_RELAXED);
  __atomic_add_fetch(&blocks, is_block, __ATOMIC_RELAXED);
  return real.alloc(device, kind, bytes, memory);
}

static void watch(mfab_device_t *device) {
  real = device->ops;
  device->ops.alloc = count_alloc;
}

static void open_watched(mfab_fabric_options_t options, uint64_t blocks_to_be_had) {
  mfab_fabric_t *fabric = NULL;
  allocated = blocks = 0;
  opened = false;
  most_blocks = blocks_to_be_had;
  options.timeout_s = 100;
  options = job_options(options);
  ck_assert_int_eq(setenv("MAILFAB_HOST_ID", mfab_launcher_rank() < job_ranks() / 2 ? "left" : "right", 1),
                   0);
  assert_ok(mfab_fabric_open_on(NULL, &options, watch, &fabric));
  __atomic_store_n(&opened, true, __ATOMIC_RELAXED);
  job_adopt(fabric);
  job_barrier();
}

static uint64_t blocks_made(void) {
  return __atomic_load_n(&blocks, __ATOMIC_RELAXED);
}

static mfab_item_t new_item(size_t bytes, uint64_t seed) {
  mfab_item_t item = job_bytes_item(job_alloc(MFAB_MEMORY_DEVICE, bytes), bytes, seed);
  job_fill(item.tensor.data, bytes, seed);
  return item;
}

static void finish(const mfab_item_t *item) {
  job_flush();
  job_barrier();
  job_free(MFAB_MEMORY_DEVICE, item->tensor.data);
  job_close();
}

static void send_copies(int rank, const mfab_item_t *item, int copies) {
  for (int i = 0; i < copies; i++)
    job_send(rank, item, 1, NULL);
}

START_TEST(a_reader_holds_the_whole_staging_space_of_each_of_several_senders) {
  int parts = _i ? 4 : 1;
  size_t bytes = STAGING_BYTES / (size_t)parts;
  mfab_lease_t leases[3 * 4];
  open_watched((mfab_fabric_options_t){.staging_bytes = STAGING_BYTES}, UINT64_MAX);
  mfab_item_t item = new_item(bytes, (uint64_t)job.rank);
  for (int turn = 0; turn < 3; turn++) {
    for (int peer = 0; peer < job.ranks; peer++)
      send_copies(peer, &item, peer == job.rank ? 0 : parts);
    for (int i = 0; i < 3 * parts; i++)
      leases[i] = job_pop();
    for (int i = 0; i < 3 * parts; i++)
      job_expect_bytes(&leases[i].item, bytes, (uint64_t)leases[i].item.origin);
    job_barrier();
    assert_ok(mfab_ftm_release_bulk(job.focus, leases, 3 * (uint32_t)parts, NULL, job.stream));
    job_flush();
  }
  ck_assert_uint_eq(blocks_made(), 3);
  finish(&item);
}
END_TEST

START_TEST(senders_that_take_turns_share_one_block) {
  open_watched((mfab_fabric_options_t){.staging_bytes = STAGING_BYTES}, UINT64_MAX);
  mfab_item_t item = new_item(STAGING_BYTES, (uint64_t)job.rank);
  ck_assert_uint_eq(blocks_made(), 0);
  job_barrier(); /* a sender's request would make rank 0 take a block before it has counted */
  for (int sender = 1; sender < job.ranks; sender++) {
    send_copies(0, &item, job.rank == sender);
    if (job.rank == 0) {
      mfab_lease_t lease = job_pop();
      job_expect_bytes(&lease.item, STAGING_BYTES, (uint64_t)sender);
      job_release(&lease);
    }
    job_flush();
    job_progress_for(0.03);
    assert_ok(mfab_progress(job.fabric));
    job_barrier();
    job_barrier(); /* by now rank 0 has heard that the block is back */
  }
  ck_assert_uint_eq(blocks_made(), job.rank == 0);
  finish(&item);
}
END_TEST

/* Every sender always has another tensor to send, so none would give its block back unasked. */
START_TEST(senders_take_turns_when_the_blocks_run_out) {
  int copies = job_ranks() > MFAB_MOST_STAGING_BLOCKS ? 2 : 30;
  uint64_t blocks_to_be_had = job_ranks() > MFAB_MOST_STAGING_BLOCKS ? UINT64_MAX : 1;
  open_watched((mfab_fabric_options_t){.staging_bytes = STAGING_BYTES}, blocks_to_be_had);
  mfab_item_t item = new_item(STAGING_BYTES / 2, (uint64_t)job.rank);
  int heard[MOST_RANKS] = {0};
  send_copies(0, &item, job.rank > 0 ? copies : 0);
  job_barrier();
  for (int left = job.rank == 0 ? (job.ranks - 1) * copies : 0; left > 0; left--) {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, STAGING_BYTES / 2, (uint64_t)lease.item.origin);
    job_release(&lease);
    bool first = heard[lease.item.origin]++ == 0;
    for (int peer = 1; first && copies > 2 && peer < job.ranks; peer++)
      ck_assert_int_lt(heard[peer], copies);
  }
  if (job.rank == 0)
    ck_assert_uint_eq(blocks_made(), blocks_to_be_had == 1 ? 1 : MFAB_MOST_STAGING_BLOCKS);
  finish(&item);
}
END_TEST

static void greet_everyone(void) {
  mfab_subscription_t *inbox = NULL;
  _Alignas(16) uint64_t record[16] = {(uint64_t)job.rank};
  uint64_t greeted = 0;
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE, &inbox, job.stream));
  job_barrier();
  assert_ok(
      mfab_pbm_try_push(mfab_fabric_outbox(job.fabric), record, sizeof record, &(uint64_t){0}, job.stream));
  job_flush();
  job_barrier();
  while (mfab_pbm_try_pop(inbox, record, &(uint64_t){0}, job.stream) == MFAB_OK)
    greeted += record[0] + 1;
  ck_assert_uint_eq(greeted, job.ranks * (job.ranks + 1) / 2 - job.rank - 1);
}

/* The last rank's tile scores highest, and so on down. */
static void decide_a_round(void) {
  float score = (float)(job.rank + 1) / (float)job.ranks;
  mfab_rounds_options_t options = {sizeof options, &(mfab_producer_t){.id = (uint32_t)job.rank, .tiles = 1},
                                   1, .focus = 8};
  mfab_rounds_t *rounds = NULL;
  const mfab_decision_t *decision = NULL;
  assert_ok(mfab_rounds_create(job.fabric, &options, &rounds));
  assert_ok(mfab_round_close_scores(rounds, &score, 0, job.stream));
  assert_ok(mfab_round_decide(rounds, &decision));
  ck_assert_uint_eq(decision->count, 8);
  for (int i = 0; i < 8; i++)
    ck_assert_int_eq(decision->choices[i].home, job.ranks - 1 - i);
}

/* By default the peers share 18 mailboxes of 8 MiB, and one staging space. With the small options every share
 * is at its least, as it is in a very large job. */
static const struct {
  mfab_fabric_options_t options;
  uint64_t shared_mib;
} budgets[] = {{{0}, 18 * 8 + 16},
               {{.mailbox_records = 4096, .lane_bytes = 256 << 10, .staging_bytes = MIB}, 0}};

START_TEST(many_ranks_exchange_everything_in_little_memory) {
  open_watched(budgets[_i].options, UINT64_MAX);
  greet_everyone();
  mfab_item_t item = new_item(1000, (uint64_t)job.rank);
  for (int peer = 0; peer < job.ranks; peer++)
    send_copies(peer, &item, 1);
  for (int i = 0; i < job.ranks; i++) {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, 1000, (uint64_t)lease.item.origin);
    job_release(&lease);
  }
  decide_a_round();
  uint64_t bytes = __atomic_load_n(&allocated, __ATOMIC_RELAXED) +
                   (uint64_t)job.ranks * job.fabric->group->members[job.rank ^ 1].reader.capacity;
  if (job.rank == 0)
    printf("%d ranks: %.1f MiB for each, mailboxes and shared spaces included\n", job.ranks,
           (double)bytes / MIB);
  ck_assert_uint_le(bytes, ((uint64_t)(job.ranks - 1) * 2 + budgets[_i].shared_mib) * MIB);
  finish(&item);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("staging");
  TCase *tests = tcase_create("staging");
  if (job_ranks() == 4) {
    tcase_add_loop_test(tests, a_reader_holds_the_whole_staging_space_of_each_of_several_senders, 0, 2);
    tcase_add_test(tests, senders_that_take_turns_share_one_block);
  } else {
    /* Reading the real machine would take most of the time. */
    if (setenv("HWLOC_SYNTHETIC", "core:2 pu:1", 1) != 0)
      exit(EXIT_FAILURE);
    tcase_add_loop_test(tests, many_ranks_exchange_everything_in_little_memory, 0, 2);
  }
  tcase_add_test(tests, senders_take_turns_when_the_blocks_run_out);
  suite_add_tcase(suite, tests);
  return suite;
}
