/* The program's own GPU memory, lent over a p2p link without a registration. On the CPU backend the GPUs are
 * simulated. Every rank sends to the next. */
#include "fabric/fabric_state.h"
#include "tests/transport/allocator.h"
#include "tests/transport/meter.h"
#include "tests/transport/simulated_gpus.h"
#include "transport/tensors/wire.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { BYTES = 5000, LENT = -1, RANGE_CHUNKS = 48 };

static const allocator_t *allocator = &simulated_allocator;
static int descriptors_before;
static uint64_t next_seed;

static int count_descriptors(void) {
  int count = 0;
  DIR *folder = opendir("/proc/self/fd");
  ck_assert_ptr_nonnull(folder);
  while (readdir(folder))
    count++;
  ck_assert_int_eq(closedir(folder), 0);
  return count;
}

static void open_with(mfab_fabric_options_t options) {
  options.transport = MFAB_LINK_P2P;
  meter_open_job(options);
}

static void open_job(void) {
  open_with((mfab_fabric_options_t){0});
}

static void close_job(void) {
  job_flush();
  job_barrier();
  meter_close_job();
}

static void ignore(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)context;
  (void)item;
  (void)insight;
  ck_assert_int_eq(outcome, MFAB_OUTCOME_RELEASED);
}

static void send_owned(int rank, const mfab_item_t *item) {
  uint32_t sent = 0;
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, rank, item, 1, &(mfab_owner_t){ignore, NULL}, &sent,
                                         job.stream));
}

/* Collective. Sends a message of one tensor, and gives the previous rank's. */
static mfab_tensor_t exchange_in_message(mfab_tensor_t tensor, mfab_lease_t *lease) {
  mfab_contents_t contents = {.tensors = &tensor, .tensor_count = 1};
  assert_ok(
      mfab_fabric_try_send_message(job.fabric, job.next, &(mfab_item_t){0}, &contents, NULL, job.stream));
  *lease = job_pop();
  assert_ok(mfab_ftm_read_message(job.focus, lease, &contents));
  return contents.tensors[0];
}

/* Collective. Sends fresh bytes, and gives the lease of the previous rank's, checked. */
static mfab_lease_t exchange(unsigned char *memory, size_t bytes) {
  next_seed += (uint64_t)job.ranks;
  mfab_item_t item = job_bytes_item(memory, bytes, next_seed + (uint64_t)job.rank);
  job_fill(memory, bytes, item.tag);
  send_owned(job.next, &item);
  mfab_lease_t lease = job_pop();
  job_expect_bytes(&lease.item, bytes, next_seed + (uint64_t)job.previous);
  return lease;
}

static void settle(const mfab_lease_t *lease) {
  job_release(lease);
  job_flush();
  job_barrier();
}

/* LENT, or the one reason for a copy since `before`. */
static int way_since(const mfab_fabric_stats_t *before, size_t bytes) {
  mfab_fabric_stats_t after = job_traffic();
  int way = LENT;
  for (int reason = 0; reason < MFAB_MAX_COPY_REASONS; reason++) {
    ck_assert_uint_le(after.copies[reason] - before->copies[reason], way == LENT);
    way = after.copies[reason] > before->copies[reason] ? reason : way;
  }
  ck_assert_uint_eq(after.bytes_zero_copy - before->bytes_zero_copy, way == LENT ? bytes : 0);
  return way;
}

static int pass_on(unsigned char *memory, size_t bytes) {
  mfab_fabric_stats_t before = job_traffic();
  mfab_lease_t lease = exchange(memory, bytes);
  settle(&lease);
  return way_since(&before, bytes);
}

static void await_mappings(int64_t count) {
  for (double start_s = job_now_s(); meter_read().mappings != count;)
    job_poll(start_s);
  job_barrier();
}

/* Every rank keeps sending until all have lent. */
static void await_lending(unsigned char *memory, size_t bytes) {
  for (double start_s = job_now_s();; job_poll(start_s)) {
    bool lent = pass_on(memory, bytes) == LENT;
    uint64_t lenders = 0;
    for (int rank = 0; rank < job.ranks; rank++)
      lenders += job_share(rank, lent);
    if (lenders == (uint64_t)job.ranks)
      return;
    job_progress_for(0.05);
  }
}

static unsigned char *new_range(size_t chunks, chunk_naming_t naming) {
  unsigned char *range = allocator->reserve(RANGE_CHUNKS);
  for (size_t i = 0; i < chunks; i++)
    allocator->map(range + i * CHUNK_BYTES, naming);
  return range;
}

static void free_range(unsigned char *range, size_t chunks) {
  for (size_t i = 0; i < chunks; i++)
    allocator->unmap(range + i * CHUNK_BYTES);
  allocator->unreserve(range, RANGE_CHUNKS);
}

START_TEST(tensors_all_over_an_allocation_share_one_mapping) {
  open_job();
  unsigned char *memory = allocator->allocate(2 * CHUNK_BYTES);
  for (size_t offset = 0; offset <= 2 * CHUNK_BYTES - BYTES; offset += (2 * CHUNK_BYTES - BYTES) / 4)
    ck_assert_int_eq(pass_on(memory + offset, BYTES), LENT);
  ck_assert_uint_eq(meter_read().maps, 1);
  ck_assert_uint_eq(meter_read().peak_bytes, 0);
  close_job();
  allocator->free(memory);
}
END_TEST

START_TEST(a_tensor_in_a_message_keeps_its_strides_and_is_the_senders_memory) {
  uint8_t seen = 0;
  open_job();
  unsigned char *memory = allocator->allocate(BYTES);
  job_fill(memory, BYTES, 1);
  mfab_item_t item = {.tensor = {memory + BYTES - 1, {MFAB_DTYPE_UINT, 8, 1}, 2, {10, 7}, {-1, -100}}};
  mfab_lease_t lease;
  mfab_tensor_t came = exchange_in_message(item.tensor, &lease);
  ck_assert_mem_eq(came.strides, item.tensor.strides, sizeof item.tensor.strides);
  job_barrier();
  job_fill(memory, BYTES, 2);
  job_barrier();
  job_copy(&seen, (uint8_t *)came.data - 609, 1);
  ck_assert_uint_ne(job_byte(1, BYTES - 610), job_byte(2, BYTES - 610));
  ck_assert_uint_eq(seen, job_byte(2, BYTES - 610));
  settle(&lease);
  close_job();
  allocator->free(memory);
}
END_TEST

START_TEST(a_strided_tensor_by_itself_arrives_dense) {
  uint8_t seen = 0;
  open_job();
  unsigned char *memory = allocator->allocate(BYTES);
  mfab_fabric_stats_t before = job_traffic();
  job_fill(memory, BYTES, 1);
  send_owned(job.next, &(mfab_item_t){.tensor = {memory, {MFAB_DTYPE_UINT, 8, 1}, 2, {10, 7}, {1, 100}}});
  mfab_lease_t lease = job_pop();
  ck_assert(lease.item.tensor.strides[0] == 7 && lease.item.tensor.strides[1] == 1);
  job_copy(&seen, (uint8_t *)lease.item.tensor.data + 69, 1);
  ck_assert_uint_eq(seen, job_byte(1, 609));
  settle(&lease);
  ck_assert_int_eq(way_since(&before, 70), MFAB_COPY_STRIDED);
  close_job();
  allocator->free(memory);
}
END_TEST

START_TEST(a_tensor_without_an_owner_is_copied_and_may_change_afterwards) {
  open_job();
  unsigned char *memory = allocator->allocate(BYTES);
  ck_assert_int_eq(pass_on(memory, BYTES), LENT);
  mfab_fabric_stats_t before = job_traffic();
  mfab_item_t item = job_bytes_item(memory, BYTES, 1);
  job_fill(memory, BYTES, 1);
  job_send(job.next, &item, 1, NULL);
  mfab_lease_t lease = job_pop();
  job_barrier();
  job_fill(memory, BYTES, 2);
  allocator->free(memory);
  job_barrier();
  job_expect_bytes(&lease.item, BYTES, 1);
  settle(&lease);
  ck_assert_int_eq(way_since(&before, BYTES), MFAB_COPY_NO_OWNER);
  close_job();
}
END_TEST

START_TEST(new_memory_at_an_old_address_is_never_taken_for_the_old) {
  static const size_t chunks[] = {1, 1, 3, 2, 1, 4};
  unsigned char *first = NULL;
  open_job();
  for (size_t life = 0; life < sizeof chunks / sizeof *chunks; life++) {
    size_t bytes = chunks[life] * CHUNK_BYTES;
    unsigned char *memory = allocator->allocate(bytes);
    first = first ? first : memory;
    ck_assert(memory == first || test_backend == MFAB_BACKEND_CUDA);
    ck_assert_int_eq(pass_on(memory + bytes - BYTES, BYTES), LENT);
    ck_assert_int_eq(pass_on(memory, BYTES), LENT);
    ck_assert_uint_eq(meter_read().maps, life + 1);
    job_barrier();
    allocator->free(memory);
  }
  close_job();
}
END_TEST

/* As after torch.cuda.empty_cache(), in a program that then sends nothing. */
START_TEST(a_peer_lets_go_of_freed_memory_unasked) {
  open_job();
  unsigned char *freed = allocator->allocate(CHUNK_BYTES);
  unsigned char *kept = allocator->allocate(CHUNK_BYTES);
  unsigned char *range = new_range(2, BY_DESCRIPTOR);
  unsigned char *const sent[] = {freed, kept, range, range + CHUNK_BYTES};
  for (size_t i = 0; i < 4; i++)
    ck_assert_int_eq(pass_on(sent[i], BYTES), LENT);
  await_mappings(4);
  allocator->free(freed);
  allocator->unmap(range + CHUNK_BYTES);
  await_mappings(2);
  ck_assert(pass_on(kept, BYTES) == LENT && pass_on(range, BYTES) == LENT);
  ck_assert_uint_eq(meter_read().maps, 4);
  close_job();
  allocator->free(kept);
  free_range(range, 1);
}
END_TEST

START_TEST(tensors_pass_while_an_unmapping_waits_for_a_kernel) {
  open_job();
  unsigned char *kept = allocator->allocate(CHUNK_BYTES);
  unsigned char *freed = _i ? new_range(1, BY_DESCRIPTOR) : allocator->allocate(CHUNK_BYTES);
  ck_assert_int_eq(pass_on(freed, BYTES), LENT);
  meter_stall_frees(true);
  job_barrier();
  if (_i)
    free_range(freed, 1);
  else
    allocator->free(freed);
  for (double start_s = job_now_s(); meter_read().stalled == 0;)
    job_poll(start_s);
  job_barrier();
  ck_assert_int_eq(pass_on(kept, BYTES), LENT);
  meter_stall_frees(false);
  await_mappings(1);
  close_job();
  allocator->free(kept);
}
END_TEST

START_TEST(a_held_view_of_freed_memory_does_not_spoil_the_next_tensor) {
  mfab_hold_t *hold = NULL;
  open_job();
  unsigned char *memory = allocator->allocate(CHUNK_BYTES);
  mfab_lease_t lease = exchange(memory, BYTES);
  assert_ok(mfab_memory_hold(job.device, lease.item.tensor.data, &hold));
  ck_assert_ptr_nonnull(hold);
  settle(&lease);
  allocator->free(memory);
  memory = allocator->allocate(CHUNK_BYTES);
  int way = pass_on(memory, BYTES);
  ck_assert(way == MFAB_COPY_UNMAPPED || (way == LENT && test_backend == MFAB_BACKEND_CUDA));
  assert_ok(mfab_memory_let_go(hold));
  await_lending(memory, BYTES);
  close_job();
  allocator->free(memory);
}
END_TEST

START_TEST(a_range_that_grows_shrinks_and_is_mapped_anew_is_lent) {
  open_job();
  chunk_naming_t naming = _i ? BY_HANDLE : BY_DESCRIPTOR;
  unsigned char *range = new_range(1, naming);
  ck_assert_int_eq(pass_on(range + 256, BYTES), LENT);
  for (size_t i = 1; i < 3; i++)
    allocator->map(range + i * CHUNK_BYTES, naming);
  unsigned char *across = range + CHUNK_BYTES - 100;
  ck_assert_int_eq(pass_on(across, CHUNK_BYTES + 200), LENT);
  ck_assert_int_eq(pass_on(range + 2 * CHUNK_BYTES, BYTES), LENT);
  ck_assert_int_eq(pass_on(range, BYTES), LENT);
  ck_assert_uint_eq(meter_read().maps, 2);
  job_barrier();
  for (size_t changed = 0; changed < 3; changed++) {
    allocator->unmap(range + changed * CHUNK_BYTES);
    allocator->map(range + changed * CHUNK_BYTES, naming);
    ck_assert_int_eq(pass_on(across, CHUNK_BYTES + 200), LENT);
  }
  await_mappings(1);
  close_job();
  free_range(range, 3);
}
END_TEST

/* Two bytes from each chunk, so that little is written. */
START_TEST(a_tensor_over_more_chunks_than_one_message_names_is_lent) {
  _Static_assert(RANGE_CHUNKS > (int)MFAB_MOST_DESCRIPTORS, "it needs two messages");
  open_job();
  unsigned char *range = new_range(RANGE_CHUNKS, BY_DESCRIPTOR);
  mfab_item_t item = {.tensor = {range, {MFAB_DTYPE_UINT, 8, 1}, 2, {RANGE_CHUNKS, 2}, {CHUNK_BYTES, 1}}};
  for (size_t i = 0; i < RANGE_CHUNKS; i++)
    job_fill(range + i * CHUNK_BYTES, 2, i);
  mfab_lease_t lease;
  mfab_tensor_t came = exchange_in_message(item.tensor, &lease);
  ck_assert_int_eq(came.strides[0], CHUNK_BYTES);
  for (size_t i = 0; i < RANGE_CHUNKS; i++) {
    mfab_item_t row = job_bytes_item((uint8_t *)came.data + i * CHUNK_BYTES, 2, i);
    job_expect_bytes(&row, 2, i);
  }
  settle(&lease);
  close_job();
  free_range(range, RANGE_CHUNKS);
}
END_TEST

START_TEST(a_chunk_that_goes_beside_a_leased_tensor_leaves_it_readable) {
  open_job();
  unsigned char *range = new_range(2, BY_DESCRIPTOR);
  ck_assert_int_eq(pass_on(range + CHUNK_BYTES - 1, 2), LENT);
  mfab_lease_t held = exchange(range, BYTES);
  job_barrier();
  allocator->unmap(range + CHUNK_BYTES);
  mfab_lease_t next = exchange(range + BYTES, BYTES);
  job_progress_for(0.25); /* two sweeps */
  job_expect_bytes(&held.item, BYTES, held.item.tag);
  job_release(&held);
  settle(&next);
  await_mappings(1);
  close_job();
  free_range(range, 1);
}
END_TEST

START_TEST(registered_virtual_memory_is_lent_without_an_owner) {
  open_job();
  unsigned char *range = new_range(2, BY_DESCRIPTOR);
  assert_ok(mfab_fabric_register(job.fabric, range, 2 * CHUNK_BYTES));
  ck_assert(job_pass_on(range + CHUNK_BYTES - 100, BYTES));
  assert_ok(mfab_fabric_unregister(job.fabric, range));
  free_range(range, 2);
  await_mappings(0);
  close_job();
}
END_TEST

START_TEST(memory_that_cannot_be_exported_is_copied_with_that_reason) {
  open_job();
  unsigned char *range = new_range(1, BY_DESCRIPTOR);
  allocator->map(range + CHUNK_BYTES, BY_NOTHING);
  unsigned char *pinned = job_alloc(MFAB_MEMORY_PINNED, BYTES);
  ck_assert_int_eq(pass_on(range + CHUNK_BYTES, BYTES), MFAB_COPY_UNSHAREABLE);
  ck_assert_int_eq(pass_on(range + CHUNK_BYTES - 100, BYTES), MFAB_COPY_UNSHAREABLE);
  ck_assert_int_eq(pass_on(pinned, BYTES), MFAB_COPY_UNSHAREABLE);
  ck_assert_int_eq(pass_on(range, BYTES), LENT);
  job_free(MFAB_MEMORY_PINNED, pinned);
  close_job();
  free_range(range, 2);
}
END_TEST

START_TEST(what_the_peer_cannot_map_is_copied_until_it_can) {
  open_job();
  unsigned char *memory = _i ? new_range(3, BY_DESCRIPTOR) : allocator->allocate(3 * CHUNK_BYTES);
  meter_deny_mappings(true);
  job_barrier();
  ck_assert_int_eq(pass_on(memory + CHUNK_BYTES - 100, BYTES), MFAB_COPY_UNMAPPED);
  ck_assert_int_eq(meter_read().mappings, 0);
  meter_deny_mappings(false);
  job_barrier();
  await_lending(memory + CHUNK_BYTES - 100, BYTES);
  close_job();
  if (_i)
    free_range(memory, 3);
  else
    allocator->free(memory);
}
END_TEST

/* The lease goes on with an owner, and a region of the same allocation lies just below it. */
START_TEST(a_forwarded_lease_is_copied_and_its_memory_waits_for_that) {
  open_job();
  unsigned char *memory = allocator->allocate(CHUNK_BYTES);
  assert_ok(mfab_fabric_register(job.fabric, memory + 256, 256));
  mfab_lease_t lease = exchange(memory + 1024, BYTES);
  job_barrier();
  mfab_fabric_stats_t before = job_traffic();
  send_owned(job.next, &lease.item);
  job_release(&lease);
  lease = job_pop();
  job_expect_bytes(&lease.item, BYTES, next_seed + (uint64_t)((job.previous + job.ranks - 1) % job.ranks));
  settle(&lease);
  ck_assert_int_eq(way_since(&before, BYTES), MFAB_COPY_FORWARDED);
  assert_ok(mfab_fabric_unregister(job.fabric, memory + 256));
  ck_assert_int_eq(pass_on(memory, BYTES), LENT);
  close_job();
  allocator->free(memory);
}
END_TEST

START_TEST(one_allocation_is_lent_to_every_peer) {
  open_job();
  unsigned char *memory = _i ? new_range(1, BY_DESCRIPTOR) : allocator->allocate(CHUNK_BYTES);
  mfab_item_t item = job_bytes_item(memory, BYTES, (uint64_t)job.rank);
  job_fill(memory, BYTES, item.tag);
  for (int rank = 0; rank < job.ranks; rank++)
    send_owned(rank, &item);
  for (int i = 0; i < job.ranks; i++) {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, BYTES, (uint64_t)lease.item.origin);
    job_release(&lease);
  }
  job_flush();
  ck_assert_uint_eq(job_traffic().bytes_zero_copy, (uint64_t)job.ranks * BYTES);
  await_mappings(job.ranks - 1);
  if (_i)
    free_range(memory, 1);
  else
    allocator->free(memory);
  await_mappings(0);
  close_job();
}
END_TEST

/* Only rank 0 sends. */
static int send_from_rank_0(unsigned char *memory, uint64_t seed, mfab_lease_t *lease) {
  mfab_fabric_stats_t before = job_traffic();
  mfab_item_t item = job_bytes_item(memory, 8, seed);
  if (job.rank == 0) {
    job_fill(memory, 8, seed);
    send_owned(1, &item);
  }
  if (job.rank == 1) {
    *lease = job_pop();
    job_expect_bytes(&lease->item, 8, seed);
  }
  job_barrier();
  return (int)job_share(0, (uint64_t)(job.rank == 0 ? way_since(&before, 8) : 0));
}

START_TEST(a_full_cache_copies_and_later_ends_its_oldest_mapping) {
  enum { COUNT = MFAB_MOST_EXPORTS + 1 };
  static unsigned char *memory[COUNT];
  static mfab_lease_t leases[COUNT];
  open_with((mfab_fabric_options_t){.timeout_s = 100, .focus_capacity = COUNT});
  for (uint64_t i = 0; job.rank == 0 && i < COUNT; i++) {
    memory[i] = allocator->allocate(CHUNK_BYTES);
    mfab_item_t item = job_bytes_item(memory[i], 8, i);
    job_fill(memory[i], 8, i);
    send_owned(1, &item);
  }
  for (uint64_t i = 0; job.rank == 1 && i < COUNT; i++) {
    leases[i] = job_pop();
    job_expect_bytes(&leases[i].item, 8, i);
  }
  if (job.rank == 1)
    assert_ok(mfab_ftm_release_bulk(job.focus, leases, COUNT, NULL, job.stream));
  job_flush();
  ck_assert_uint_eq(job_traffic().copies[MFAB_COPY_CACHE_FULL], job.rank == 0);
  job_barrier(); /* a rank that took no part has waited long */
  int way = MFAB_COPY_CACHE_FULL;
  for (double start_s = job_now_s(); way == MFAB_COPY_CACHE_FULL; job_poll(start_s)) {
    job_progress_for(0.05);
    way = send_from_rank_0(memory[COUNT - 1], 7, leases);
    if (job.rank == 1)
      job_release(leases);
    job_flush();
  }
  ck_assert_int_eq(way, LENT);
  ck_assert_int_eq(meter_read().mappings, job.rank == 1 ? MFAB_MOST_EXPORTS : 0);
  close_job();
  for (size_t i = 0; job.rank == 0 && i < COUNT; i++)
    allocator->free(memory[i]);
}
END_TEST

/* All ranks make the same moves: sends from a range and from allocations, and frees among them. */
START_TEST(random_sends_and_frees_always_deliver_fresh_bytes) {
  enum { CHUNKS = 6, ALLOCATIONS = 4, MOVES = 300 };
  unsigned char *allocations[ALLOCATIONS];
  uint64_t seed = (uint64_t)_i;
  open_job();
  unsigned char *range = new_range(CHUNKS, BY_DESCRIPTOR);
  for (size_t i = 0; i < ALLOCATIONS; i++)
    allocations[i] = allocator->allocate(CHUNK_BYTES);
  for (int move = 0; move < MOVES; move++) {
    unsigned char **allocation = &allocations[test_random(&seed) % ALLOCATIONS];
    unsigned char *border = range + (1 + test_random(&seed) % (CHUNKS - 1)) * CHUNK_BYTES;
    uint64_t choice = test_random(&seed) % 8;
    if (choice == 0) {
      allocator->free(*allocation);
      *allocation = allocator->allocate((1 + test_random(&seed) % 3) * CHUNK_BYTES);
    } else if (choice == 1) {
      allocator->unmap(border);
      allocator->map(border, BY_DESCRIPTOR);
    } else {
      unsigned char *memory = choice < 4 ? *allocation : border - test_random(&seed) % 3 * 100;
      ck_assert_int_eq(pass_on(memory, 150), LENT);
    }
  }
  for (size_t i = 0; i < ALLOCATIONS; i++)
    allocator->free(allocations[i]);
  free_range(range, CHUNKS);
  await_mappings(0);
  close_job();
}
END_TEST

/* The first fabric leaves descriptors of MPI's and of the driver's, so it is not counted. */
START_TEST(a_first_fabric_opens) {
  open_job();
  unsigned char *range = new_range(1, BY_DESCRIPTOR);
  ck_assert_int_eq(pass_on(range, BYTES), LENT);
  close_job();
  free_range(range, 1);
  descriptors_before = count_descriptors();
}
END_TEST

START_TEST(no_descriptor_is_left_open) {
  ck_assert_int_le(count_descriptors(), descriptors_before);
}
END_TEST

Suite *test_suite(void) {
  struct rlimit files;
  bool on_gpu = test_backend == MFAB_BACKEND_CUDA;
  simulated_machine = on_gpu ? MACHINE_NONE : MACHINE_PEERS;
#if MAILFAB_HAS_CUDA
  allocator = on_gpu ? &cuda_allocator : allocator;
#endif
  /* Each simulated allocation is a file. */
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 ||
      setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) != 0)
    exit(EXIT_FAILURE);
  Suite *suite = suite_create("exports");
  TCase *tests = tcase_create("exports");
  tcase_add_test(tests, a_first_fabric_opens);
  tcase_add_test(tests, tensors_all_over_an_allocation_share_one_mapping);
  tcase_add_test(tests, a_tensor_in_a_message_keeps_its_strides_and_is_the_senders_memory);
  tcase_add_test(tests, a_strided_tensor_by_itself_arrives_dense);
  tcase_add_test(tests, a_tensor_without_an_owner_is_copied_and_may_change_afterwards);
  tcase_add_test(tests, new_memory_at_an_old_address_is_never_taken_for_the_old);
  tcase_add_test(tests, a_peer_lets_go_of_freed_memory_unasked);
  tcase_add_loop_test(tests, tensors_pass_while_an_unmapping_waits_for_a_kernel, 0, 2);
  tcase_add_test(tests, a_held_view_of_freed_memory_does_not_spoil_the_next_tensor);
  tcase_add_loop_test(tests, a_range_that_grows_shrinks_and_is_mapped_anew_is_lent, 0, on_gpu ? 1 : 2);
  tcase_add_test(tests, a_tensor_over_more_chunks_than_one_message_names_is_lent);
  tcase_add_test(tests, a_chunk_that_goes_beside_a_leased_tensor_leaves_it_readable);
  tcase_add_test(tests, registered_virtual_memory_is_lent_without_an_owner);
  tcase_add_test(tests, memory_that_cannot_be_exported_is_copied_with_that_reason);
  tcase_add_loop_test(tests, what_the_peer_cannot_map_is_copied_until_it_can, 0, 2);
  tcase_add_test(tests, a_forwarded_lease_is_copied_and_its_memory_waits_for_that);
  tcase_add_loop_test(tests, one_allocation_is_lent_to_every_peer, 0, 2);
  tcase_add_test(tests, a_full_cache_copies_and_later_ends_its_oldest_mapping);
  tcase_add_loop_test(tests, random_sends_and_frees_always_deliver_fresh_bytes, 0, 2);
  tcase_add_test(tests, no_descriptor_is_left_open);
  suite_add_tcase(suite, tests);
  return suite;
}
