/* A lone thread that stalls after its ask, while rivals go round the ring. The stall is set into the steps of
 * lone.cuh, and the host plays the rivals. */
#include <mailfab/detail/clock.cuh>
#include <mailfab/detail/joined.cuh>

namespace {

enum : uint64_t { RUNNING, STALLED, RESUMED };

__device__ uint64_t *stall_at; /* pinned; null while the thread is to pass */

__device__ void stall() {
  uint64_t *state = stall_at;
  if (!state)
    return;
  stall_at = nullptr;
  mfab_store_release_system(state, STALLED);
  uint64_t deadline_ns = mfab_gpu_clock_ns() + 10'000'000'000;
  while (mfab_load_acquire_system(state) != RESUMED && mfab_gpu_clock_ns() < deadline_ns)
    continue;
}

} // namespace

#define mfab_poll_system(at) (stall(), mfab_poll_system(at))
#define mfab_ring_draw(...) (stall(), mfab_ring_draw(__VA_ARGS__))
#include <mailfab/detail/lone.cuh>
#undef mfab_poll_system
#undef mfab_ring_draw

#include "local/clock.h"
#include "tests/local/gpu_rig.cuh"
#include "tests/local/split_rig.h"

namespace {

constexpr uint32_t CAPACITY = 64; /* so small that a segment is one slot */
constexpr uint32_t RECORD_BYTES = 128;
constexpr uint64_t ALONE = 4; /* the records that the thread moves before it stalls */
constexpr uint64_t NONE = UINT64_MAX;

struct findings {
  uint64_t state;
  uint64_t moved[ALONE + 2]; /* ids */
};

__global__ void pop_some(mfab_pbm_view_t inbox, findings *found) {
  mfab::consumer in(inbox);
  for (uint64_t turn = 0; turn < ALONE + 2; turn++) {
    alignas(16) unsigned char record[RECORD_BYTES];
    stall_at = turn == ALONE ? &found->state : nullptr;
    found->moved[turn] = in.try_pop(record) ? record_id(record) : NONE;
  }
}

__global__ void push_some(mfab_pbm_view_t outbox, findings *found) {
  mfab::producer out(outbox);
  for (uint64_t id = 0; id <= ALONE; id++) {
    alignas(16) unsigned char record[RECORD_BYTES];
    record_fill(record, sizeof record, id);
    stall_at = id == ALONE ? &found->state : nullptr;
    found->moved[id] = out.try_push(record, sizeof record) ? id : NONE;
  }
}

__global__ void claim_without_publishing(mfab_pbm_view_t outbox, uint64_t count) {
  mfab::producer(outbox).claim(mfab::thread(), count);
}

template <class Rivals>
findings overtake(void (*kernel)(mfab_pbm_view_t, findings *), mfab_pbm_view_t view, Rivals rivals) {
  auto *found = static_cast<findings *>(test_alloc(MFAB_MEMORY_PINNED, sizeof(findings)));
  mfab_stream_t stream = nullptr;
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_FOCUS, &stream));
  kernel<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(view, found);
  assert_cuda(cudaGetLastError());
  mfab_deadline_t deadline = mfab_deadline_after(10);
  while (__atomic_load_n(&found->state, __ATOMIC_ACQUIRE) != STALLED)
    ck_assert_msg(mfab_deadline_pause(&deadline), "the thread did not take the lone steps");
  rivals();
  __atomic_store_n(&found->state, RESUMED, __ATOMIC_RELEASE);
  assert_ok(mfab_stream_finish(test_device, stream));
  assert_ok(mfab_stream_destroy(test_device, stream));
  findings result = *found;
  test_free(MFAB_MEMORY_PINNED, found);
  return result;
}

/* The slot that the thread polls gets its next lap's stamp, while the slot before it is still unwritten. */
START_TEST(a_reader_does_not_take_a_later_lap_for_its_limit) {
  node_t node = node_of_equals(2, CAPACITY, RECORD_BYTES, 0);
  mfab_pbm_t *outbox = node.rings[0].outbox;
  mfab_subscription_t *reader = subscribe(node.rings[1].inbox, MFAB_DELIVERY_RELIABLE);
  mfab_pbm_view_t sender = push_view(outbox);
  uint64_t gap = ALONE + sender.slots - 1;
  run(claim_without_publishing, 1, 1, sender, 0); /* loads it */
  ck_assert_uint_eq(push_ids(outbox, 0, ALONE), ALONE);
  findings found = overtake(pop_some, pop_view(reader), [&] {
    ck_assert_uint_eq(push_ids(outbox, ALONE, 1), 1);
    for (uint64_t id = ALONE + 1; id < gap; id++) { /* the thread's ask keeps one record back */
      ck_assert_uint_eq(push_ids(outbox, id, 1), 1);
      expect_ids(reader, 1, id - 1, 1);
    }
    run(claim_without_publishing, 1, 1, sender, 1);
    ck_assert_uint_eq(push_ids(outbox, gap + 1, 1), 1);
  });
  ck_assert_uint_eq(found.moved[ALONE], gap - 1);
  ck_assert_uint_eq(found.moved[ALONE + 1], NONE);
  node_close(&node);
}
END_TEST

START_TEST(a_push_warns_a_lossy_reader_that_joined_during_its_stall) {
  node_t node = node_of_equals(2, CAPACITY, RECORD_BYTES, 0);
  mfab_pbm_t *outbox = node.rings[0].outbox;
  uint64_t position = ALONE + 2 * CAPACITY;
  findings found = overtake(push_some, push_view(outbox), [&] {
    subscribe(node.rings[1].inbox, MFAB_DELIVERY_LOSSY);
    for (uint64_t id = ALONE; id < position; id++)
      ck_assert_uint_eq(push_ids(outbox, id, 1), 1);
  });
  ck_assert_uint_eq(found.moved[ALONE], ALONE);
  const mfab_pbm_view_t &source = node.rings[1].peers[0].sources[MFAB_BROADCAST];
  const uint64_t *claimed = source.tallies + size_t{MFAB_ROW_CLAIMED} * source.segments;
  uint64_t warned_to = 0;
  test_copy(&warned_to, claimed + position % source.slots, sizeof warned_to);
  ck_assert_uint_eq(warned_to, position + 1);
  node_close(&node);
}
END_TEST

} // namespace

Suite *test_suite() {
  Suite *suite = suite_create("a lone thread is overtaken");
  TCase *stalls = tcase_create("stalls");
  tcase_add_test(stalls, a_reader_does_not_take_a_later_lap_for_its_limit);
  tcase_add_test(stalls, a_push_warns_a_lossy_reader_that_joined_during_its_stall);
  suite_add_tcase(suite, stalls);
  return suite;
}
