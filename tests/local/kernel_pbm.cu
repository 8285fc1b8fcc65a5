/* The peripheral mailbox from kernels: each call by each group, checked from the host. */
#include "tests/local/gpu_rig.cuh"

#include <algorithm>
#include <type_traits>
#include <vector>

namespace {

using mfab::detail::block_rank;
using mfab::detail::block_size;

struct alignas(16) record {
  unsigned char bytes[256];
};

constexpr uint64_t ROUNDS = 3;

/* Thread t pushes to mailbox t % 3, from one of two branches and after a loop of its own length. */
__global__ void push_divergently(mfab_pbm_view_t first, mfab_pbm_view_t second, uint64_t *refused) {
  uint64_t self = blockIdx.x * block_size() + block_rank();
  if (self % 3 == 2)
    return;
  mfab::producer out(self % 3 ? second : first);
  record mine;
  for (uint64_t step = 0, sent = 0; sent < ROUNDS; step++) {
    if (step % (1 + self % 5) != 0)
      continue;
    record_fill(&mine, out.record_bytes(), self << PRODUCER_SHIFT | sent++);
    if (self & 4) {
      if (!out.try_push(&mine, out.record_bytes()))
        count_up(refused);
    } else if (!out.try_push(mfab::thread(), &mine, out.record_bytes())) {
      count_up(refused);
    }
  }
}

const dim3 shapes[] = {{1}, {7}, {32}, {45}, {5, 3, 5}, {16, 16}};

unsigned threads_in(dim3 shape) {
  return shape.x * shape.y * shape.z;
}

START_TEST(divergent_lanes_on_different_mailboxes_each_keep_their_order) {
  unsigned threads = 3 * threads_in(shapes[_i]);
  mfab_pbm_t *pbms[] = {make_pbm(threads / 3 * ROUNDS, 128), make_pbm(threads / 3 * ROUNDS, 256)};
  mfab_subscription_t *readers[] = {subscribe(pbms[0], MFAB_DELIVERY_RELIABLE),
                                    subscribe(pbms[1], MFAB_DELIVERY_RELIABLE)};
  on_gpu<uint64_t> refused;
  run(push_divergently, 3, shapes[_i], push_view(pbms[0]), push_view(pbms[1]), refused.get());
  ck_assert_uint_eq(refused.read(), 0);
  run(push_divergently, 3, shapes[_i], push_view(pbms[0]), push_view(pbms[1]), refused.get());
  ck_assert_uint_eq(refused.read(), 2 * threads / 3 * ROUNDS);
  for (unsigned which = 0; which < 2; which++) {
    size_t bytes = 128U << which;
    std::vector<record> records(threads * ROUNDS);
    std::vector<uint64_t> next(threads);
    uint64_t popped = 0;
    assert_ok(mfab_pbm_try_pop_bulk(readers[which], records.data(), records.size(), &popped, test_stream));
    ck_assert_uint_eq(popped, threads / 3 * ROUNDS);
    ck_assert_uint_eq(pbm_stats(pbms[which]).refused, popped);
    for (uint64_t i = 0; i < popped; i++) {
      const char *found = reinterpret_cast<char *>(records.data()) + i * bytes;
      uint64_t producer = record_id(found) >> PRODUCER_SHIFT;
      ck_assert(producer < threads && producer % 3 == which);
      assert_records(found, bytes, producer << PRODUCER_SHIFT | next[producer]++, 1);
    }
    assert_ok(mfab_pbm_destroy(pbms[which]));
  }
}
END_TEST

/* Odd and even lanes pop from different subscriptions of one mailbox. */
__global__ void pop_divergently(mfab_pbm_view_t even, mfab_pbm_view_t odd, uint64_t *times_seen) {
  mfab::consumer in(block_rank() % 2 ? odd : even);
  record mine;
  for (unsigned step = 0; step < 2 + block_rank() % 3; step++)
    if (in.try_pop(&mine) && record_is_whole(&mine, in.record_bytes()))
      count_up(&times_seen[2 * record_id(&mine) + block_rank() % 2]);
}

START_TEST(threads_share_a_subscription_and_each_subscription_sees_all) {
  constexpr uint64_t COUNT = 29;
  mfab_pbm_t *pbm = make_pbm_at(COUNT, 128U << _i, UINT32_MAX - 9);
  mfab_subscription_t *reliable = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *lossy = subscribe(pbm, MFAB_DELIVERY_LOSSY);
  on_gpu<uint64_t> times_seen(2 * COUNT);
  ck_assert_uint_eq(push_ids(pbm, 0, COUNT), COUNT);
  run(pop_divergently, 1, 45, pop_view(reliable), pop_view(lossy), times_seen.get());
  for (uint64_t i = 0; i < 2 * COUNT; i++)
    ck_assert_uint_eq(times_seen.read(i), 1);
  ck_assert_uint_eq(push_ids(pbm, 0, COUNT + 1), COUNT);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

/* The last group of the block takes part, so that a warp is the short one. */
template <class Group>
__device__ bool takes_part() {
  unsigned size = std::is_same_v<Group, mfab::thread> ? 1 : std::is_same_v<Group, mfab::warp> ? 32 : 1024;
  return block_rank() / size == (block_size() - 1) / size;
}

constexpr uint32_t IN_PLACE = 5;
constexpr uint32_t GROUP_CAPACITY = 300;

/* Fills the mailbox in order: one record, some in place, and the rest in bulk. */
template <class Group>
__global__ void push_each_way(mfab_pbm_view_t view, const unsigned char *records, uint64_t *wrong) {
  if (!takes_part<Group>())
    return;
  Group group;
  mfab::producer out(view);
  uint32_t bytes = out.record_bytes();
  bool right = !out.try_push(group, records, bytes + 1);
  right &= out.try_push(group, records, bytes);
  mfab::span slots = out.claim(group, IN_PLACE);
  for (uint32_t i = group.rank(); i < slots.count; i += group.size()) {
    right &= reinterpret_cast<uintptr_t>(out.record(slots, i)) % 128 == 0;
    record_fill(out.record(slots, i), bytes, 1 + i);
  }
  out.publish(group, slots);
  right &= out.try_push_bulk(group, records + (1 + IN_PLACE) * bytes, GROUP_CAPACITY) ==
           GROUP_CAPACITY - 1 - IN_PLACE;
  right &= !out.try_push(group, records, bytes);
  count_up(wrong, !right);
}

template <class Group>
__global__ void pop_each_way(mfab_pbm_view_t view, unsigned char *records, uint64_t *wrong) {
  __shared__ record first;
  if (!takes_part<Group>())
    return;
  Group group;
  mfab::consumer in(view);
  uint32_t bytes = in.record_bytes();
  bool right = in.try_pop(group, &first);
  right &= record_is_whole(&first, bytes) && record_id(&first) == 0;
  mfab::span slots = in.claim(group, IN_PLACE);
  for (uint32_t i = 0; i < slots.count; i++)
    right &= record_is_whole(in.record(slots, i), bytes) && record_id(in.record(slots, i)) == 1 + i;
  right &= in.release(group, slots) == 0;
  uint32_t popped = in.try_pop_bulk(group, records, GROUP_CAPACITY);
  right &= popped == GROUP_CAPACITY - 1 - IN_PLACE;
  for (uint32_t i = group.rank(); i < popped; i += group.size())
    right &=
        record_is_whole(records + i * bytes, bytes) && record_id(records + i * bytes) == 1 + IN_PLACE + i;
  right &= !in.try_pop(group, &first);
  count_up(wrong, !right);
}

template <class Group>
void check_each_way(dim3 shape, uint32_t bytes, mfab_delivery_t delivery) {
  mfab_pbm_t *pbm = make_pbm_at(GROUP_CAPACITY, bytes, UINT32_MAX - 3);
  mfab_subscription_t *for_host = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *for_kernel = subscribe(pbm, delivery);
  std::vector<record> records(GROUP_CAPACITY + 1 + IN_PLACE);
  on_gpu<unsigned char> buffer(records.size() * bytes);
  on_gpu<uint64_t> wrong;
  fill_records(records.data(), bytes, 0, records.size());
  for (int lap = 0; lap < 2; lap++) {
    test_copy(buffer.get(), records.data(), records.size() * bytes);
    run(push_each_way<Group>, 1, shape, push_view(pbm), buffer.get(), wrong.get());
    ck_assert_uint_eq(wrong.read(), 0);
    expect_ids(for_host, GROUP_CAPACITY, 0, GROUP_CAPACITY);
    run(pop_each_way<Group>, 1, shape, pop_view(for_kernel), buffer.get(), wrong.get());
    ck_assert_uint_eq(wrong.read(), 0);
  }
  assert_ok(mfab_pbm_destroy(pbm));
}

START_TEST(a_thread_a_warp_and_a_block_of_any_shape_push_and_pop_in_each_way) {
  dim3 shape = shapes[_i / 2];
  uint32_t bytes = 128U << _i / 2 % 2;
  mfab_delivery_t delivery = _i % 2 ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE;
  if (_i < 4)
    check_each_way<mfab::thread>(shape, bytes, delivery);
  check_each_way<mfab::warp>(shape, bytes, delivery);
  check_each_way<mfab::block>(shape, bytes, delivery);
}
END_TEST

__global__ void push_short(mfab_pbm_view_t view, const unsigned char *payload, uint32_t bytes) {
  mfab::producer out(view);
  if (threadIdx.x == 0)
    out.try_push(payload, bytes);
  __syncthreads();
  out.try_push(mfab::block(), payload, bytes);
}

START_TEST(short_payloads_from_kernels_are_padded_with_zeros) {
  mfab_pbm_t *pbm = make_pbm(2, 256);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  on_gpu<unsigned char> payload(257);
  assert_ok(mfab_memory_fill(test_device, payload.get(), 0xab, 257, test_stream));
  for (uint32_t bytes : {256, 256, 255, 129, 128, 17, 16, 1}) {
    record expected = {};
    record found[2];
    uint64_t popped = 0;
    memset(&expected, 0xab, bytes);
    run(push_short, 1, 7, push_view(pbm), payload.get() + _i, bytes);
    assert_ok(mfab_pbm_try_pop_bulk(reader, found, 2, &popped, test_stream));
    ck_assert_uint_eq(popped, 2);
    ck_assert_mem_eq(&found[0], &expected, sizeof expected);
    ck_assert_mem_eq(&found[1], &expected, sizeof expected);
  }
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

/* Lane i pushes the first 8 * (i + 1) bytes of record i, or all of it. */
__global__ void push_and_pop_by_lane(mfab_pbm_view_t pushes, mfab_pbm_view_t pops, const record *from,
                                     record *to, uint64_t *successes) {
  unsigned lane = threadIdx.x;
  bool pushed = mfab::producer(pushes).try_push(from + lane, min(8 * (lane + 1), pushes.record_bytes));
  __syncwarp();
  bool popped = mfab::consumer(pops).try_pop(to + lane);
  count_up(successes, pushed + popped);
}

START_TEST(the_lanes_of_a_whole_warp_get_back_their_own_records_when_only_some_fit) {
  constexpr uint32_t FIT = 21;
  uint32_t bytes = 128U << _i;
  mfab_pbm_t *pbm = make_pbm_at(FIT, bytes, 13);
  mfab_subscription_t *for_kernel = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *for_host = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  record sent[32];
  record ring[32];
  on_gpu<record> from(32);
  on_gpu<record> to(32);
  on_gpu<uint64_t> successes;
  uint64_t popped = 0;
  fill_records(sent, sizeof *sent, 0, 32);
  test_copy(from.get(), sent, sizeof sent);
  run(push_and_pop_by_lane, 1, 32, push_view(pbm), pop_view(for_kernel), from.get(), to.get(),
      successes.get());
  ck_assert_uint_eq(successes.read(), 2 * FIT);
  assert_ok(mfab_pbm_try_pop_bulk(for_host, ring, 32, &popped, test_stream));
  ck_assert_uint_eq(popped, FIT);
  for (uint32_t lane = 0; lane < 32; lane++) {
    record expected = {};
    record found = to.read(lane);
    memcpy(&expected, sent + lane, lane < FIT ? std::min(8 * (lane + 1), bytes) : 0);
    ck_assert_mem_eq(&found, &expected, sizeof expected);
    if (lane < FIT)
      ck_assert_mem_eq(reinterpret_cast<char *>(ring) + lane * bytes, &expected, bytes);
  }
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

__global__ void try_everything(mfab_pbm_view_t pushes, mfab_pbm_view_t pops, uint64_t *successes) {
  __shared__ record buffer;
  record mine = {};
  mfab::producer out(pushes);
  mfab::consumer in(pops);
  unsigned count = out.attached() + in.attached();
  count += out.try_push(&mine, 16);
  count += out.try_push(mfab::warp(), &mine, 16);
  count += out.try_push_bulk(mfab::block(), &buffer, 1);
  count += in.try_pop(&mine);
  count += in.try_pop_bulk(mfab::block(), &buffer, 1);
  count_up(successes, count);
}

START_TEST(a_view_of_another_layout_or_side_is_refused) {
  mfab_pbm_t *pbm = make_pbm(8, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_pbm_view_t pushes = push_view(pbm);
  mfab_pbm_view_t pops = pop_view(reader);
  on_gpu<uint64_t> successes;
  ck_assert_uint_eq(push_ids(pbm, 0, 3), 3);
  run(try_everything, 1, 40, pops, pushes, successes.get());
  run(try_everything, 1, 40, mfab_pbm_view_t{}, mfab_pbm_view_t{}, successes.get());
  pushes.layout++;
  pops.layout++;
  run(try_everything, 1, 40, pushes, pops, successes.get());
  ck_assert_uint_eq(successes.read(), 0);
  expect_ids(reader, 8, 0, 3);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

template <class End>
__global__ void claim_slots(mfab_pbm_view_t view, uint32_t count, mfab::span *slots) {
  *slots = End(view).claim(mfab::thread(), count);
}

__global__ void publish_ids(mfab_pbm_view_t view, mfab::span slots) {
  mfab::producer out(view);
  for (uint32_t i = 0; i < slots.count; i++)
    record_fill(out.record(slots, i), out.record_bytes(), slots.position + i);
  out.publish(mfab::thread(), slots);
}

struct reading {
  uint32_t intact;
  uint32_t overrun;
};

__global__ void read_and_release(mfab_pbm_view_t view, mfab::span slots, reading *result) {
  mfab::consumer in(view);
  result->intact = 0;
  for (uint32_t i = 0; i < slots.count; i++)
    result->intact += record_id(in.record(slots, i)) == slots.position + i;
  result->overrun = in.release(mfab::thread(), slots);
}

START_TEST(an_unpublished_claim_hides_later_records_and_bars_joining) {
  mfab_pbm_t *pbm = make_pbm(_i ? 1000 : 8, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *late = nullptr;
  on_gpu<mfab::span> slots;
  run(claim_slots<mfab::producer>, 1, 1, push_view(pbm), 2, slots.get());
  ck_assert_uint_eq(push_ids(pbm, 2, 1), 1);
  expect_ids(reader, 8, 0, 0);
  assert_error(mfab_pbm_subscribe(pbm, MFAB_DELIVERY_RELIABLE, &late, test_stream), MFAB_ERR_STATE,
               "in flight");
  run(publish_ids, 1, 1, push_view(pbm), slots.read());
  expect_ids(reader, 8, 0, 3);
  ck_assert_uint_eq(pbm_stats(pbm).subscriptions, 1);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_mailbox_of_two_is_full_while_a_delayed_reader_holds_a_slot) {
  mfab_pbm_t *pbm = make_pbm(2, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  on_gpu<mfab::span> slots;
  on_gpu<reading> result;
  ck_assert_uint_eq(push_ids(pbm, 0, 2), 2);
  run(claim_slots<mfab::consumer>, 1, 1, pop_view(reader), 1, slots.get());
  expect_ids(reader, 1, 1, 1);
  ck_assert_uint_eq(push_ids(pbm, 2, 2), 0);
  assert_error(mfab_pbm_unsubscribe(reader, test_stream), MFAB_ERR_STATE, "in flight");
  run(read_and_release, 1, 1, pop_view(reader), slots.read(), result.get());
  ck_assert_uint_eq(result.read().intact, 1);
  ck_assert_uint_eq(push_ids(pbm, 2, 3), 2);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_delayed_lossy_reader_learns_which_records_were_overwritten) {
  mfab_pbm_t *pbm = make_pbm(4, 128);
  mfab_subscription_t *lossy = subscribe(pbm, MFAB_DELIVERY_LOSSY);
  on_gpu<mfab::span> slots;
  on_gpu<reading> result;
  ck_assert_uint_eq(push_ids(pbm, 0, 4), 4);
  run(claim_slots<mfab::consumer>, 1, 1, pop_view(lossy), 4, slots.get());
  ck_assert_uint_eq(push_ids(pbm, 4, 3), 3);
  run(read_and_release, 1, 1, pop_view(lossy), slots.read(), result.get());
  uint32_t overrun = result.read().overrun;
  ck_assert_uint_gt(overrun, 0);
  ck_assert_uint_eq(result.read().intact, 4 - overrun);
  ck_assert_uint_eq(subscription_stats(lossy).missed, overrun);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_transfer_of_three_kernels_wraps) {
  constexpr uint64_t COUNT = 1500;
  mfab_pbm_t *pbm = make_pbm_at(COUNT, 128, 700);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  void *records = test_alloc(MFAB_MEMORY_PINNED, COUNT * 128);
  on_gpu<uint64_t> moved;
  fill_records(records, 128, 0, COUNT);
  finish_queued(mfab_pbm_try_push_bulk(pbm, records, 128, COUNT, moved.get(), test_stream));
  memset(records, 0, COUNT * 128);
  finish_queued(mfab_pbm_try_pop_bulk(reader, records, COUNT, moved.get(), test_stream));
  assert_records(records, 128, 0, COUNT);
  test_free(MFAB_MEMORY_PINNED, records);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

#include "manual_kernel.cuh"

START_TEST(the_manuals_kernel_fills_the_mailbox) {
  mfab_pbm_t *pbm = make_pbm_at(100, 128, 0);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  alignas(16) uint64_t words[120][16];
  uint64_t popped = 0;
  run(push_positions, 3, 32, push_view(pbm), 40U);
  assert_ok(mfab_pbm_try_pop_bulk(reader, words, 120, &popped, test_stream));
  ck_assert_uint_eq(popped, 100);
  for (uint64_t i = 0; i < popped * 16; i++)
    ck_assert_uint_eq(words[i / 16][i % 16], i / 16);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

} // namespace

void add_kernel_pbm(Suite *suite) {
  TCase *tests = tcase_create("peripheral");
  tcase_add_loop_test(tests, divergent_lanes_on_different_mailboxes_each_keep_their_order, 0,
                      COUNT_OF(shapes));
  tcase_add_loop_test(tests, threads_share_a_subscription_and_each_subscription_sees_all, 0, 2);
  tcase_add_loop_test(tests, a_thread_a_warp_and_a_block_of_any_shape_push_and_pop_in_each_way, 0,
                      2 * COUNT_OF(shapes));
  tcase_add_loop_test(tests, short_payloads_from_kernels_are_padded_with_zeros, 0, 2);
  tcase_add_loop_test(tests, the_lanes_of_a_whole_warp_get_back_their_own_records_when_only_some_fit, 0, 2);
  tcase_add_test(tests, a_view_of_another_layout_or_side_is_refused);
  tcase_add_loop_test(tests, an_unpublished_claim_hides_later_records_and_bars_joining, 0, 2);
  tcase_add_test(tests, a_mailbox_of_two_is_full_while_a_delayed_reader_holds_a_slot);
  tcase_add_test(tests, a_delayed_lossy_reader_learns_which_records_were_overwritten);
  tcase_add_test(tests, a_transfer_of_three_kernels_wraps);
  tcase_add_test(tests, the_manuals_kernel_fills_the_mailbox);
  suite_add_tcase(suite, tests);
}
