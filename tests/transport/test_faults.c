/* Faults that users of similar systems have hit, on two ranks. The caller owns MPI throughout. */
#include "fabric/fabric_state.h"
#include "local/ring/pbm_state.h"
#include "tests/transport/job.h"
#include "transport/links/mesh.h"

#include <mailfab/mpi.h>

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>

enum { BYTES = 4096, ALLOCATION_BYTES = 4 << 20 };

static bool on_gpu(void) {
  return test_backend == MFAB_BACKEND_CUDA;
}

static mfab_link_kind_t mapped_kind(void) {
  return on_gpu() ? MFAB_LINK_P2P : MFAB_LINK_SHM;
}

static void open_plain(void) {
  job_open((mfab_fabric_options_t){0});
}

/* Only rank 1 has the fault. */
static mfab_status_t open_with_fault(void (*tamper)(mfab_device_t *), mfab_link_kind_t transport) {
  mfab_fabric_options_t options = job_options((mfab_fabric_options_t){.transport = transport});
  mfab_fabric_t *fabric = NULL;
  mfab_status_t status =
      mfab_fabric_open_on(NULL, &options, mfab_launcher_rank() == 1 ? tamper : NULL, &fabric);
  if (status >= 0)
    job_adopt(fabric);
  return status;
}

static void *register_new(void) {
  void *memory = job_alloc(MFAB_MEMORY_SHAREABLE, ALLOCATION_BYTES);
  assert_ok(mfab_fabric_register(job.fabric, memory, ALLOCATION_BYTES));
  return memory;
}

static void unregister_and_free(void *memory) {
  assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_barrier();
  job_free(MFAB_MEMORY_SHAREABLE, memory);
}

static bool passes_on_by_lending(void) {
  void *memory = register_new();
  bool lent = job_pass_on(memory, BYTES);
  unregister_and_free(memory);
  return lent;
}

START_TEST(ranks_that_share_memory_never_load_nccl) {
  ck_assert_int_eq(job_link(0, 1).kind, mapped_kind());
  ck_assert(passes_on_by_lending());
  ck_assert_ptr_null(job.fabric->mesh->nccl);
  ck_assert_ptr_null(dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD));
}
END_TEST

START_TEST(a_barrier_that_the_peer_never_calls_is_an_error) {
  uint64_t all[2];
  open_plain();
  if (job.rank == 0)
    assert_error(mfab_fabric_agree(job.fabric, MFAB_OK), MFAB_ERR_PEER, "in another collective call");
  else if (_i)
    assert_error(mfab_fabric_allgather(job.fabric, all, 0, all), MFAB_ERR_PEER, "in another collective call");
  assert_error(job_try_close(), MFAB_ERR_PEER, "in another collective call");
}
END_TEST

START_TEST(four_slices_of_one_allocation_deliver_their_own_bytes) {
  static const size_t offsets[] = {0, 8192, (1 << 20) + 3, ALLOCATION_BYTES - BYTES};
  uint8_t *memory = job_alloc(MFAB_MEMORY_SHAREABLE, ALLOCATION_BYTES);
  for (size_t i = 0; i < 4; i++)
    assert_ok(mfab_fabric_register(job.fabric, memory + offsets[i], BYTES));
  assert_error(mfab_fabric_register(job.fabric, memory + BYTES - 1, 2), MFAB_ERR_STATE, "overlaps");
  for (size_t i = 0; i < 4; i++) { /* each must outlive the unmapping of those before it */
    ck_assert(job_pass_on(memory + offsets[i], BYTES));
    assert_ok(mfab_fabric_unregister(job.fabric, memory + offsets[i]));
  }
  job_barrier();
  job_free(MFAB_MEMORY_SHAREABLE, memory);
}
END_TEST

START_TEST(memory_that_cannot_be_exported_is_copied_and_counted) {
  void *memory = job_alloc(MFAB_MEMORY_PINNED, BYTES);
  assert_ok(mfab_fabric_register(job.fabric, memory, BYTES));
  ck_assert(!job_pass_on(memory, BYTES));
  ck_assert_uint_eq(job_traffic().copies[MFAB_COPY_UNSHAREABLE], 1);
  assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_free(MFAB_MEMORY_PINNED, memory);
}
END_TEST

START_TEST(memory_that_is_freed_and_registered_anew_delivers_fresh_bytes) {
  for (int life = 0; life < 3; life++)
    ck_assert(passes_on_by_lending());
}
END_TEST

/* The user forgets to unregister, and plain memory or a pool of their own then takes the address. */
START_TEST(a_region_that_was_freed_is_never_lent_again) {
  mfab_pool_t *pool = NULL;
  void *freed = register_new();
  void *memory = NULL;
  ck_assert(job_pass_on(freed, BYTES));
  job_free(MFAB_MEMORY_SHAREABLE, freed);
  if (_i == 0) {
    memory = job_alloc(MFAB_MEMORY_SHAREABLE, ALLOCATION_BYTES);
  } else {
    assert_ok(mfab_pool_create(job.device, ALLOCATION_BYTES, 1, &pool));
    assert_ok(mfab_pool_try_acquire(pool, &memory, job.stream));
  }
  ck_assert_msg(memory == freed, "the test needs the allocator to reuse the address");
  ck_assert(!job_pass_on(memory, BYTES));
  assert_ok(mfab_fabric_unregister(job.fabric, freed));
  assert_ok(pool ? mfab_pool_destroy(pool) : mfab_memory_free(job.device, MFAB_MEMORY_SHAREABLE, memory));
  job_barrier();
}
END_TEST

START_TEST(a_tensor_goes_to_its_own_rank_and_to_a_peer_and_back) {
  void *memory = register_new();
  mfab_item_t item = job_bytes_item(memory, BYTES, (uint64_t)job.rank);
  job_fill(memory, BYTES, item.tag);
  job_send(job.rank, &item, 1, NULL);
  mfab_lease_t own = job_pop();
  ck_assert_ptr_eq(own.item.tensor.data, memory);
  job_barrier();
  job_send(job.next, &own.item, 1, NULL);
  mfab_lease_t borrowed = job_pop();
  job_send(borrowed.item.origin, &borrowed.item, 1, NULL);
  mfab_lease_t back = job_pop();
  job_expect_bytes(&back.item, BYTES, item.tag);
  job_barrier();
  job_release(&back);
  job_release(&borrowed);
  job_release(&own);
  unregister_and_free(memory);
}
END_TEST

static mfab_status_t refuse_to_map(const mfab_share_t *share, void **memory) {
  (void)share;
  (void)memory;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "injected");
}

START_TEST(a_region_that_the_peer_cannot_map_is_copied) {
  mfab_backend_ops_t sound = job.device->ops;
  job.device->ops.map = refuse_to_map;
  job_barrier();
  ck_assert(!passes_on_by_lending());
  job.device->ops = sound;
}
END_TEST

static mfab_backend_ops_t sound_ops;

static mfab_status_t refuse_to_map_once(const mfab_share_t *share, void **memory) {
  job.device->ops.map = sound_ops.map;
  return refuse_to_map(share, memory);
}

/* The send comes before the answer to the region's offer. */
START_TEST(a_tensor_above_the_staging_space_is_copied_when_its_region_is_refused) {
  job_open((mfab_fabric_options_t){.staging_bytes = BYTES});
  sound_ops = job.device->ops;
  job.device->ops.map = refuse_to_map_once;
  job_barrier();
  void *memory = register_new();
  ck_assert(!job_pass_on(memory, BYTES + 1));
  ck_assert_uint_eq(job_traffic().copies[MFAB_COPY_UNMAPPED], 1);
  unregister_and_free(memory);
  job_close();
}
END_TEST

static const mfab_ring_ops_t *sound_ring;
static uint64_t transfers;

static mfab_status_t count_transfer(mfab_pbm_t *pbm, const mfab_transfer_t *transfer, mfab_stream_t stream) {
  transfers++;
  return sound_ring->transfer(pbm, transfer, stream);
}

/* On a GPU each poll is a kernel. Once the pause has grown, there is one in 200 us at most. */
static void expect_few_polls(mfab_pbm_t *mailbox) {
  mfab_ring_ops_t counting = *(sound_ring = mailbox->ops);
  counting.transfer = count_transfer;
  mailbox->ops = &counting;
  transfers = 0;
  double start_s = job_now_s();
  job_progress_for(0.05);
  mailbox->ops = sound_ring;
  ck_assert_double_le((double)transfers, 20 + (job_now_s() - start_s) / 200e-6);
}

START_TEST(an_empty_outbox_and_a_full_inbox_are_polled_sparingly) {
  static uint8_t records[3];
  mfab_subscription_t *inbox = NULL;
  uint64_t pushed = 0;
  job_open((mfab_fabric_options_t){.mailbox_records = 2});
  assert_ok(mfab_pbm_subscribe(job.fabric->inbox, MFAB_DELIVERY_RELIABLE, &inbox, job.stream));
  for (size_t i = 0; i < sizeof records; i++) {
    assert_ok(mfab_pbm_try_push(job.fabric->outbox, &records[i], 1, &pushed, job.stream));
    for (double start_s = job_now_s(); job_traffic().records_sent <= i;)
      job_poll(start_s);
  }
  expect_few_polls(job.fabric->outbox);
  if (on_gpu())
    expect_few_polls(job.fabric->inbox);
  job_close();
}
END_TEST

/* The mapping succeeds, but what is written there goes nowhere, as behind a broken IOMMU. */
static mfab_status_t map_nowhere(const mfab_share_t *share, void **memory) {
  return mfab_memory_alloc(test_device, MFAB_MEMORY_PINNED, share->allocation_bytes, memory);
}

static mfab_status_t unmap_nowhere(const mfab_share_t *share, void *memory) {
  (void)share;
  return mfab_memory_free(test_device, MFAB_MEMORY_PINNED, memory);
}

static mfab_status_t refuse_to_share(mfab_device_t *device, const void *memory, size_t bytes,
                                     mfab_share_t *share) {
  (void)device;
  (void)memory;
  (void)bytes;
  (void)share;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "injected");
}

static void drop_writes(mfab_device_t *device) {
  device->ops.map = map_nowhere;
  device->ops.unmap = unmap_nowhere;
}

static void fail_to_open(mfab_device_t *device) {
  device->ops.map = refuse_to_map;
}

static void fail_to_export(mfab_device_t *device) {
  device->ops.share = refuse_to_share;
}

static const struct {
  void (*tamper)(mfab_device_t *);
  const char *reason;
} broken_mappings[] = {{drop_writes, "mapped memory failed its test"},
                       {fail_to_open, "mapped memory failed its test"},
                       {fail_to_export, "memory cannot be shared"}};

START_TEST(both_ranks_fall_back_when_one_direction_cannot_be_mapped) {
  ck_assert_int_eq(unsetenv("NCCL_P2P_DISABLE"), 0);
  assert_error(open_with_fault(broken_mappings[_i].tamper, mapped_kind()), MFAB_ERR_UNAVAILABLE,
               broken_mappings[_i].reason);
  assert_ok(open_with_fault(broken_mappings[_i].tamper, MFAB_LINK_AUTO));
  ck_assert_int_eq(job_link(job.rank, job.next).kind, on_gpu() ? MFAB_LINK_NCCL : MFAB_LINK_MPI);
  ck_assert_ptr_nonnull(strstr(job_link(job.rank, job.next).reason, broken_mappings[_i].reason));
  if (on_gpu() && broken_mappings[_i].tamper == drop_writes)
    ck_assert_pstr_eq(getenv("NCCL_P2P_DISABLE"), "1");
  ck_assert(!passes_on_by_lending());
  job_close();
}
END_TEST

START_TEST(ranks_that_differ_or_cannot_start_fail_together) {
  mfab_fabric_t *fabric = NULL;
  bool odd = mfab_launcher_rank() == 1;
  mfab_fabric_options_t options = job_options((mfab_fabric_options_t){.lane_bytes = odd ? 512 : 1024});
  assert_error(mfab_fabric_open(&options, &fabric), MFAB_ERR_ARGUMENT, "differ in lane_bytes");
  options = job_options((mfab_fabric_options_t){.abstain = odd ? "no camera" : NULL});
  assert_error(mfab_fabric_open(&options, &fabric), MFAB_ERR_ARGUMENT, "rank 1: no camera");
  options = job_options((mfab_fabric_options_t){.mailbox_records = odd ? UINT64_MAX : 0});
  assert_error(mfab_fabric_open(&options, &fabric), MFAB_ERR_LIMIT, "rank 1: ");
  options = job_options((mfab_fabric_options_t){.transport = on_gpu() ? MFAB_LINK_SHM : MFAB_LINK_P2P});
  assert_error(mfab_fabric_open(&options, &fabric), MFAB_ERR_UNAVAILABLE, "cannot be had");
  ck_assert_ptr_null(fabric);
}
END_TEST

static void send_from_pool(ledger_t *ledger) {
  void *block = job_pool_block(BYTES);
  mfab_item_t item = job_bytes_item(block, BYTES, 5);
  job_fill(block, BYTES, item.tag);
  job_send(1, &item, 1, ledger);
}

START_TEST(close_waits_for_a_peer_that_is_still_reading) {
  ledger_t ledger = {0};
  if (job.rank == 0) {
    send_from_pool(&ledger);
    job_close();
    ledger_expect(&ledger, 0, 1, MFAB_OUTCOME_RELEASED);
    return;
  }
  mfab_lease_t lease = job_pop();
  job_progress_for(0.1);
  job_expect_bytes(&lease.item, BYTES, 5);
  job_release(&lease);
  job_close();
}
END_TEST

START_TEST(close_names_the_reader_that_outlasts_the_deadline) {
  ledger_t ledger = {0};
  job_open((mfab_fabric_options_t){.timeout_s = 2});
  if (job.rank == 0) {
    send_from_pool(&ledger);
    assert_error(job_try_close(), MFAB_ERR_TIMEOUT, "waiting for rank 1 to release its tensors");
    ledger_expect(&ledger, 0, 1, MFAB_OUTCOME_LOST);
    return;
  }
  job_pop();
  job_await_failure(20);
  assert_error(job_try_close(), MFAB_ERR_PEER, "rank 0 failed");
}
END_TEST

START_TEST(a_fabric_takes_the_callers_communicator_and_leaves_mpi_running) {
  mfab_fabric_options_t options = job_options((mfab_fabric_options_t){0});
  mfab_fabric_t *fabric = NULL;
  MPI_Comm reversed;
  int finalised = 1;
  ck_assert_int_eq(MPI_Comm_split(MPI_COMM_WORLD, 0, -mfab_launcher_rank(), &reversed), MPI_SUCCESS);
  assert_ok(mfab_fabric_open_mpi(reversed, &options, &fabric));
  ck_assert_int_eq(MPI_Comm_free(&reversed), MPI_SUCCESS);
  job_adopt(fabric);
  ck_assert_int_eq(job.rank, 1 - mfab_launcher_rank());
  ck_assert(passes_on_by_lending());
  job_close();
  ck_assert(MPI_Finalized(&finalised) == MPI_SUCCESS && !finalised);
  assert_error(mfab_fabric_open_mpi(MPI_COMM_NULL, &options, &fabric), MFAB_ERR_ARGUMENT, "MPI_COMM_NULL");
}
END_TEST

START_TEST(a_machine_where_hwloc_sees_no_gpu_still_runs) {
  ck_assert_int_eq(setenv("HWLOC_SYNTHETIC", "package:1 core:3 pu:1", 1), 0);
  job_open((mfab_fabric_options_t){.bind_cores = true});
  ck_assert_int_eq(unsetenv("HWLOC_SYNTHETIC"), 0);
  ck_assert_str_eq(job.fabric->topology->ranks[job.rank].cores, "0-2");
  ck_assert(passes_on_by_lending());
  job_close();
}
END_TEST

static bool advises_unbinding(void) {
  mfab_rank_info_t info = {.size = sizeof info};
  assert_ok(mfab_fabric_get_rank_info(job.fabric, 1, &info));
  return strstr(info.advice, "--bind-to none") != NULL;
}

/* The binding is real. The ranks are then described as GPUs on two hosts, so that this runs anywhere. */
START_TEST(a_rank_bound_to_one_core_is_advised_only_if_it_uses_nccl) {
  cpu_set_t all;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ck_assert_int_eq(sched_getaffinity(0, sizeof all, &all), 0);
  ck_assert_int_eq(sched_setaffinity(0, sizeof one, _i ? &one : &all), 0);
  open_plain();
  ck_assert_int_eq(sched_setaffinity(0, sizeof all, &all), 0);
  ck_assert(!advises_unbinding());
  for (int rank = 0; rank < 2; rank++) {
    job.fabric->topology->ranks[rank].backend = MFAB_BACKEND_CUDA;
    job.fabric->topology->ranks[rank].host[0] = (char)('a' + rank);
  }
  if (CPU_COUNT(&all) > (_i ? 1 : 2)) /* with fewer, one core may be all that there is */
    ck_assert_int_eq(advises_unbinding(), _i);
  job_close();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("faults");
  TCase *shared = tcase_create("one fabric");
  TCase *own = tcase_create("a fabric each");
  /* The tests change a fabric's insides, and count its polls, with no lock. */
  if (setenv("MAILFAB_PROGRESS", "manual", 1) != 0)
    exit(EXIT_FAILURE);
  job_start_mpi();
  tcase_add_unchecked_fixture(shared, open_plain, job_close);
  tcase_add_test(shared, ranks_that_share_memory_never_load_nccl);
  tcase_add_test(shared, four_slices_of_one_allocation_deliver_their_own_bytes);
  tcase_add_test(shared, memory_that_cannot_be_exported_is_copied_and_counted);
  tcase_add_test(shared, memory_that_is_freed_and_registered_anew_delivers_fresh_bytes);
  tcase_add_loop_test(shared, a_region_that_was_freed_is_never_lent_again, 0, 2);
  tcase_add_test(shared, a_tensor_goes_to_its_own_rank_and_to_a_peer_and_back);
  tcase_add_test(shared, a_region_that_the_peer_cannot_map_is_copied);
  tcase_add_test(shared, close_waits_for_a_peer_that_is_still_reading);
  tcase_add_test(own, an_empty_outbox_and_a_full_inbox_are_polled_sparingly);
  tcase_add_loop_test(own, both_ranks_fall_back_when_one_direction_cannot_be_mapped, 0, 3);
  tcase_add_test(own, a_tensor_above_the_staging_space_is_copied_when_its_region_is_refused);
  tcase_add_loop_test(own, a_barrier_that_the_peer_never_calls_is_an_error, 0, 2);
  tcase_add_test(own, ranks_that_differ_or_cannot_start_fail_together);
  tcase_add_test(own, a_fabric_takes_the_callers_communicator_and_leaves_mpi_running);
  tcase_add_test(own, a_machine_where_hwloc_sees_no_gpu_still_runs);
  tcase_add_loop_test(own, a_rank_bound_to_one_core_is_advised_only_if_it_uses_nccl, 0, 2);
  if (!on_gpu())
    tcase_add_test(own, close_names_the_reader_that_outlasts_the_deadline);
  suite_add_tcase(suite, shared);
  suite_add_tcase(suite, own);
  return suite;
}
