/* What only a node with several GPUs shows, on simulated GPUs and a mock NCCL. */
#include "tests/transport/job.h"
#include "tests/transport/simulated_gpus.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { BYTES = 1024, MOST_RANKS = 8 };

static void reset(void) {
  static const char *const names[] = {"NCCL_P2P_DISABLE", "NCCL_HOSTID", "MOCK_NCCL_FAULT", "MAILFAB_HOST_ID",
                                      "MAILFAB_PROGRESS"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    ck_assert_int_eq(unsetenv(names[i]), 0);
}

static void open_on(simulated_machine_t machine, mfab_link_kind_t kind, const char *reason) {
  simulated_machine = machine;
  job_open((mfab_fabric_options_t){0});
  mfab_link_info_t link = job_link(0, job.ranks - 1);
  ck_assert_msg(link.kind == kind && strstr(link.reason, reason), "the link is %s: %s. %s",
                mfab_link_name(link.kind), link.reason, link.detail);
}

static void *mock_call(const char *name) {
  void *mock = dlopen(MOCK_NCCL, RTLD_NOW | RTLD_NOLOAD);
  ck_assert_ptr_nonnull(mock);
  return dlsym(mock, name);
}

/* The previous rank's block, which lies on that rank's GPU. */
static mfab_lease_t borrow(void *block) {
  mfab_item_t item = job_bytes_item(block, BYTES, (uint64_t)job.rank);
  job_send(job.next, &item, 1, NULL);
  mfab_lease_t lease = job_pop();
  job_barrier();
  ck_assert_uint_eq(job_traffic().bytes_zero_copy, BYTES);
  return lease;
}

static void give_back_and_close(const mfab_lease_t *lease) {
  job_release(lease);
  job_flush();
  job_barrier();
  job_close();
}

static void expect_record(mfab_subscription_t *inbox, uint64_t seed) {
  _Alignas(16) uint8_t record[128];
  uint64_t popped = 0;
  for (double since = job_now_s(); mfab_pbm_try_pop(inbox, record, &popped, job.stream) != MFAB_OK;)
    job_poll(since);
  for (size_t i = 0; i < sizeof record; i++)
    ck_assert_uint_eq(record[i], job_byte(seed, i));
}

START_TEST(a_tensor_lent_by_another_gpu_is_taken_wherever_memory_is) {
  mfab_subscription_t *inbox = NULL;
  uint64_t moved = 0;
  open_on(MACHINE_PEERS, MFAB_LINK_P2P, "peer access");
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE, &inbox, job.stream));
  void *block = job_pool_block(BYTES);
  job_fill(block, BYTES, (uint64_t)job.rank);
  mfab_lease_t lease = borrow(block);
  void *lent = lease.item.tensor.data;
  uint64_t twice_removed = (uint64_t)((job.previous + job.ranks - 1) % job.ranks);

  assert_ok(mfab_fabric_try_send_records(job.fabric, job.next, lent, 1, &moved, job.stream));
  expect_record(inbox, twice_removed);

  mfab_item_t item = job_bytes_item(lent, BYTES, lease.item.tag);
  assert_ok(mfab_ftm_try_push(job.focus, &item, NULL, job.stream));
  mfab_lease_t pushed = job_pop();
  job_expect_bytes(&pushed.item, BYTES, (uint64_t)job.previous);
  job_release(&pushed);
  job_barrier();

  assert_ok(mfab_fabric_register(job.fabric, lent, BYTES));
  job_send(job.next, &item, 1, NULL);
  mfab_lease_t forwarded = job_pop();
  job_expect_bytes(&forwarded.item, BYTES, twice_removed);
  job_release(&forwarded);
  assert_ok(mfab_fabric_unregister(job.fabric, lent));
  give_back_and_close(&lease);
}
END_TEST

START_TEST(memory_of_another_gpu_needs_peer_access) {
  static uint8_t memory[BYTES];
  mfab_item_t item = job_bytes_item(memory, BYTES, 0);
  open_on(MACHINE_PEERS, MFAB_LINK_P2P, "peer access");
  simulated_place_elsewhere(memory, false);
  assert_error(mfab_ftm_try_push(job.focus, &item, NULL, job.stream), MFAB_ERR_ARGUMENT, "no peer access");
  simulated_place_elsewhere(memory, true);
  assert_ok(mfab_ftm_try_push(job.focus, &item, NULL, job.stream));
  simulated_place_elsewhere(NULL, false);
  mfab_lease_t lease = job_pop();
  give_back_and_close(&lease);
}
END_TEST

/* Returns the tiles that this rank got. Each is the block that its home had borrowed. */
static uint64_t work_until_settled(mfab_rounds_t *rounds, const float *scores) {
  uint64_t tiles = 0;
  mfab_lease_t lease;
  for (double since = job_now_s(); mfab_rounds_try_settle(rounds) != MFAB_OK; job_poll(since)) {
    if (mfab_ftm_try_pop(job.focus, &lease, job.stream) != MFAB_OK)
      continue;
    ck_assert_mem_eq(lease.item.tensor.data, scores, BYTES);
    job_release(&lease);
    tiles++;
  }
  return tiles;
}

START_TEST(a_round_takes_its_scores_and_tiles_from_another_gpu) {
  enum { TILES = BYTES / sizeof(float), BEST = 77 };
  mfab_rounds_t *rounds = NULL;
  const mfab_decision_t *decision = NULL;
  open_on(MACHINE_PEERS, MFAB_LINK_P2P, "peer access");
  float *scores = job_pool_block(BYTES);
  scores[BEST] = 0.75F;
  mfab_lease_t lease = borrow(scores);
  mfab_producer_t producer = {.id = (uint32_t)job.rank, .tiles = TILES};
  mfab_rounds_options_t options = {
      .size = sizeof options, .producers = &producer, .producer_count = 1, .focus = (uint32_t)job.ranks};
  assert_ok(mfab_rounds_create(job.fabric, &options, &rounds));
  assert_ok(mfab_round_close_scores(rounds, lease.item.tensor.data, 0, job.stream));
  assert_ok(mfab_round_decide(rounds, &decision));
  ck_assert_uint_eq(decision->count, (uint32_t)job.ranks);
  for (uint32_t i = 0; i < decision->count; i++)
    ck_assert_uint_eq(decision->choices[i].tile, BEST);
  mfab_item_t tile = job_bytes_item(lease.item.tensor.data, BYTES, 0);
  assert_ok(mfab_round_hand_over(rounds, &tile, 1, NULL, job.stream));
  uint64_t mine = work_until_settled(rounds, scores);
  uint64_t all = 0;
  for (int rank = 0; rank < job.ranks; rank++)
    all += job_share(rank, mine);
  ck_assert_uint_eq(all, (uint64_t)job.ranks);
  assert_ok(mfab_rounds_destroy(rounds));
  give_back_and_close(&lease);
}
END_TEST

static void pass_on_and_close(void) {
  job_pass_on(job_pool_block(BYTES), BYTES);
  job_close();
}

static const struct {
  simulated_machine_t machine;
  const char *reason;
  const char *advice;
} without_p2p[] = {{MACHINE_NO_PEER_ACCESS, "no peer access", ""},
                   {MACHINE_CGROUPS, "cannot see", "--gpus-per-task"},
                   {MACHINE_MIG, "MIG", "whole GPU"}};

START_TEST(nccl_carries_gpus_that_have_no_p2p) {
  open_on(without_p2p[_i].machine, MFAB_LINK_NCCL, without_p2p[_i].reason);
  ck_assert_ptr_nonnull(strstr(job_link(0, 1).advice, without_p2p[_i].advice));
  pass_on_and_close();
}
END_TEST

START_TEST(confined_gpus_fall_back_when_the_user_insists_on_nccls_p2p) {
  ck_assert_int_eq(setenv("NCCL_P2P_DISABLE", "0", 1), 0);
  open_on(MACHINE_CGROUPS, MFAB_LINK_MPI, "NCCL failed its test");
  ck_assert_ptr_nonnull(strstr(job_link(0, 1).detail, "invalid device ordinal"));
  pass_on_and_close();
}
END_TEST

static const struct {
  const char *fault;
  int rank;
  const char *reason;
  const char *detail;
} faults[] = {{"id", 0, "failed to start", "rank 0: ncclGetUniqueId"},
              {"start", 1, "failed to start", "rank 1: an NCCL operation failed"},
              {"transfer", 2, "failed its test", "Connection refused"},
              {"corrupt", 3, "failed its test", "rank 3: the nccl link from rank 0 delivered wrong data"},
              {"hang", 2, "failed to start", "timed out"},
              {"stall", 1, "failed its test", "timed out"}};

/* Two hosts, so that the p2p links must outlast the fallback. */
static mfab_fabric_options_t plant_fault(int index, mfab_link_kind_t transport) {
  simulated_machine = MACHINE_PEERS;
  ck_assert_int_eq(setenv("MAILFAB_HOST_ID", mfab_launcher_rank() < 2 ? "left" : "right", 1), 0);
  ck_assert_int_eq(
      setenv("MOCK_NCCL_FAULT", mfab_launcher_rank() == faults[index].rank ? faults[index].fault : "", 1), 0);
  bool waits = strcmp(faults[index].detail, "timed out") == 0;
  return job_options((mfab_fabric_options_t){.transport = transport, .timeout_s = waits ? 4 : 0});
}

START_TEST(all_ranks_fall_back_to_mpi_when_nccl_fails_on_one) {
  job_open(plant_fault(_i, MFAB_LINK_AUTO));
  for (int peer = 0; peer < job.ranks; peer++) {
    mfab_link_info_t link = job_link(job.rank, peer);
    if ((peer < 2) == (job.rank < 2))
      ck_assert_int_eq(link.kind, peer == job.rank ? MFAB_LINK_SELF : MFAB_LINK_P2P);
    else
      ck_assert_msg(link.kind == MFAB_LINK_MPI && strstr(link.reason, faults[_i].reason) &&
                        strstr(link.detail, faults[_i].detail),
                    "the link is %s: %s. %s", mfab_link_name(link.kind), link.reason, link.detail);
  }
  pass_on_and_close();
}
END_TEST

START_TEST(nccl_that_was_asked_for_fails_the_open_on_every_rank) {
  mfab_fabric_t *fabric = NULL;
  mfab_fabric_options_t options = plant_fault(_i, MFAB_LINK_NCCL);
  assert_error(mfab_fabric_open(&options, &fabric), MFAB_ERR_NCCL, faults[_i].detail);
}
END_TEST

/* Rank 0's clock of turns is the latest once it has heard from every peer, so they all take its turn. */
START_TEST(one_group_carries_a_ranks_tensors_to_all_its_peers) {
  /* A progress thread could offer between two sends. */
  ck_assert_int_eq(setenv("MAILFAB_PROGRESS", "manual", 1), 0);
  open_on(MACHINE_NO_PEER_ACCESS, MFAB_LINK_NCCL, "no peer access");
  int (*widest_group)(void) = mock_call("mock_nccl_widest_group");
  void *block = job_pool_block(BYTES);
  job_fill(block, BYTES, 3);
  mfab_item_t item = job_bytes_item(block, BYTES, 3);
  job_barrier();
  widest_group();
  for (int tries = 0; tries < 20; tries++) {
    for (int peer = 1; job.rank == 0 && peer < job.ranks; peer++)
      job_send(peer, &item, 1, NULL);
    if (job.rank > 0) {
      mfab_lease_t lease = job_pop();
      job_expect_bytes(&lease.item, BYTES, 3);
      job_release(&lease);
    }
    job_flush();
    job_barrier();
  }
  ck_assert_int_eq(widest_group(), job.rank == 0 ? job.ranks - 1 : 1);
  job_close();
}
END_TEST

static void *progress_once(void *held) {
  bool (*holds_this_thread)(void) = mock_call("mock_nccl_holds_this_thread");
  mfab_status_t status = mfab_progress(job.fabric);
  *(bool *)held = status < 0 || holds_this_thread();
  return NULL;
}

/* Each rank sends to its peers in an order and at a pace of its own, and some calls come from threads that
 * then end. */
START_TEST(random_traffic_among_all_ranks_never_deadlocks) {
  enum { EACH = 150, SIZES = 7 };
  uint32_t sent[MOST_RANKS] = {0};
  uint32_t heard[MOST_RANKS] = {0};
  open_on(MACHINE_NO_PEER_ACCESS, MFAB_LINK_NCCL, "no peer access");
  uint64_t seed = (uint64_t)_i * MOST_RANKS + (uint64_t)job.rank;
  void *block = job_pool_block((size_t)SIZES * BYTES);
  job_fill(block, (size_t)SIZES * BYTES, (uint64_t)job.rank);
  double moved_s = job_now_s();
  for (int left = 2 * EACH * (job.ranks - 1); left > 0; job_poll(moved_s)) {
    int to = (int)(test_random(&seed) % (uint64_t)job.ranks);
    if (to != job.rank && sent[to] < EACH) {
      mfab_item_t item = job_bytes_item(block, (size_t)(sent[to]++ % SIZES + 1) * BYTES, (uint64_t)job.rank);
      job_send(to, &item, 1, NULL);
      left--;
    }
    if (test_random(&seed) % 4 == 0)
      usleep((useconds_t)(test_random(&seed) % 500));
    pthread_t thread;
    bool held = false;
    if (test_random(&seed) % 8 == 0)
      ck_assert(pthread_create(&thread, NULL, progress_once, &held) == 0 && pthread_join(thread, NULL) == 0);
    ck_assert_msg(!held, "a call failed, or left NCCL's state in the caller's thread");
    mfab_lease_t lease;
    for (; mfab_ftm_try_pop(job.focus, &lease, job.stream) == MFAB_OK; left--) {
      job_expect_bytes(&lease.item, (size_t)(heard[lease.item.origin]++ % SIZES + 1) * BYTES,
                       (uint64_t)lease.item.origin);
      job_release(&lease);
      moved_s = job_now_s();
    }
  }
  job_flush();
  job_barrier();
  job_close();
}
END_TEST

Suite *test_suite(void) {
  const char *chosen = getenv("CK_RUN_CASE");
  if (!chosen || strcmp(chosen, "lending") != 0)
    simulated_require_nccl();
  Suite *suite = suite_create("several GPUs");
  TCase *lending = tcase_create("lending");
  TCase *nccl = tcase_create("nccl");
  tcase_add_test(lending, a_tensor_lent_by_another_gpu_is_taken_wherever_memory_is);
  tcase_add_test(lending, memory_of_another_gpu_needs_peer_access);
  tcase_add_test(lending, a_round_takes_its_scores_and_tiles_from_another_gpu);
  suite_add_tcase(suite, lending);
  tcase_add_checked_fixture(nccl, reset, NULL);
  tcase_add_loop_test(nccl, nccl_carries_gpus_that_have_no_p2p, 0, 3);
  tcase_add_test(nccl, confined_gpus_fall_back_when_the_user_insists_on_nccls_p2p);
  tcase_add_loop_test(nccl, all_ranks_fall_back_to_mpi_when_nccl_fails_on_one, 0, 6);
  tcase_add_loop_test(nccl, nccl_that_was_asked_for_fails_the_open_on_every_rank, 0, 4);
  tcase_add_test(nccl, one_group_carries_a_ranks_tensors_to_all_its_peers);
  tcase_add_loop_test(nccl, random_traffic_among_all_ranks_never_deadlocks, 0, 3);
  suite_add_tcase(suite, nccl);
  return suite;
}
