/* The focus mailbox from kernels, alone and mixed with the host. */
#include "tests/local/gpu_rig.cuh"

#include "local/device/backend.h"

namespace {

mfab_ftm_view_t view_of(mfab_ftm_t *ftm) {
  mfab_ftm_view_t view;
  assert_ok(mfab_ftm_attach(ftm, MFAB_RING_LAYOUT, &view));
  return view;
}

/* Each item's tensor is one word, which holds its tag's hash. */
__device__ mfab_item_t write_item(uint64_t *words, uint64_t tag) {
  mfab_item_t item = {{words + tag, {MFAB_DTYPE_UINT, 64, 1}}, tag};
  words[tag] = record_hash(tag, 0);
  return item;
}

__device__ bool is_intact(const mfab_item_t &item) {
  return *static_cast<const uint64_t *>(item.tensor.data) == record_hash(item.tag, 0);
}

__global__ void push_one_each(mfab_ftm_view_t view, uint64_t *words, uint64_t *pushed) {
  mfab_item_t item = write_item(words, threadIdx.x);
  item.producer = threadIdx.x % 2;
  count_up(pushed, mfab::focus(view).try_push(item));
}

START_TEST(kernels_push_and_the_host_pops) {
  mfab_ftm_t *ftm = make_placed_ftm(40, MFAB_PLACEMENT_GPU);
  on_gpu<uint64_t> words(64);
  on_gpu<uint64_t> pushed;
  mfab_lease_t leases[64];
  uint32_t popped = 0;
  run(push_one_each, 1, 64, view_of(ftm), words.get(), pushed.get());
  ck_assert_uint_eq(pushed.read(), 40);
  assert_ok(mfab_ftm_try_pop_bulk(ftm, leases, 64, &popped, test_stream));
  ck_assert_uint_eq(popped, 40);
  uint64_t tags = 0;
  for (uint32_t i = 0; i < popped; i++) {
    ck_assert_ptr_eq(leases[i].item.tensor.data, words.get() + leases[i].item.tag);
    tags |= 1ULL << leases[i].item.tag;
  }
  ck_assert_int_eq(__builtin_popcountll(tags), 40);
  assert_ok(mfab_ftm_release_bulk(ftm, leases, popped, nullptr, test_stream));
  settle(ftm);
  ck_assert_uint_eq(ftm_stats(ftm).refused, 24);
  ck_assert_uint_eq(ftm_stats(ftm).released, 40);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(kernels_are_held_to_the_cap_of_each_producer) {
  mfab_ftm_t *ftm = make_ftm({0, 40, 3, MFAB_OVERFLOW_REFUSE, MFAB_PLACEMENT_GPU});
  on_gpu<uint64_t> words(64);
  on_gpu<uint64_t> pushed;
  run(push_one_each, 1, 64, view_of(ftm), words.get(), pushed.get());
  ck_assert_uint_eq(pushed.read(), 2 * 3);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

__global__ void pop_and_release(mfab_ftm_view_t view, uint64_t *wrong) {
  mfab::focus mailbox(view);
  mfab_lease_t lease;
  if (!mailbox.try_pop(&lease))
    return;
  bool right = !mailbox.release(lease.id, 2.0F);
  right &= !mailbox.release(lease.id + view.pop.slots);
  right &= mailbox.release(lease.id, lease.item.tag / 64.0F);
  right &= !mailbox.release(lease.id);
  right &= !mailbox.release(0);
  count_up(wrong, !right);
}

START_TEST(a_host_owner_hears_once_what_kernels_did) {
  mfab_ftm_t *ftm = make_placed_ftm(20, MFAB_PLACEMENT_GPU);
  on_gpu<uint64_t> wrong;
  for (uint64_t tag = 0; tag < 20; tag++) {
    mfab_item_t item = item_tagged(tag);
    item.ttl = tag % 4 == 0;
    assert_ok(push_item(ftm, item));
  }
  assert_ok(mfab_ftm_tick(ftm, 1));
  run(pop_and_release, 1, 45, view_of(ftm), wrong.get());
  ck_assert_uint_eq(wrong.read(), 0);
  settle(ftm);
  for (uint64_t tag = 0; tag < 20; tag++) {
    assert_heard_once(tag, tag % 4 ? MFAB_OUTCOME_RELEASED : MFAB_OUTCOME_EXPIRED);
    ck_assert_float_eq(ledger.insights[tag], tag % 4 ? tag / 64.0F : MFAB_NO_INSIGHT);
  }
  ck_assert_uint_eq(ftm_stats(ftm).expired, 5);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_focus_view_of_another_layout_is_refused) {
  mfab_ftm_t *ftm = make_placed_ftm(4, MFAB_PLACEMENT_GPU);
  mfab_ftm_view_t view = view_of(ftm);
  on_gpu<uint64_t> word;
  on_gpu<uint64_t> moved;
  assert_error(mfab_ftm_attach(ftm, MFAB_RING_LAYOUT + 1, &view), MFAB_ERR_ARGUMENT, "ring layout");
  assert_ok(push_item(ftm, item_tagged(0)));
  view.push.layout++;
  view.pop.layout++;
  run(push_one_each, 1, 1, view, word.get(), moved.get());
  run(pop_and_release, 1, 1, view, moved.get());
  ck_assert_uint_eq(moved.read(), 0);
  ck_assert_uint_eq(ftm_stats(ftm).offered, 1);
  ck_assert_uint_eq(ftm_stats(ftm).depth, 1);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

struct relay_totals {
  uint64_t intact;
  uint64_t hashes;
};

/* Each thread both pushes and pops, so it needs no other to be running. */
__global__ void relay(mfab_ftm_view_t view, uint64_t *words, uint64_t each, relay_totals *totals) {
  mfab::focus mailbox(view);
  uint64_t first = (blockIdx.x * blockDim.x + threadIdx.x) * each;
  uint64_t pushed = 0;
  uint64_t popped = 0;
  patience wait;
  for (bool moved = true; popped < each && wait.lasts(moved);) {
    mfab_lease_t lease;
    if (pushed == popped) {
      pushed += moved = mailbox.try_push(write_item(words, first + pushed));
    } else if ((moved = mailbox.try_pop(&lease))) {
      popped++;
      bool intact = is_intact(lease.item);
      count_up(&totals->intact, mailbox.release(lease.id) && intact);
      count_up(&totals->hashes, record_hash(lease.item.tag, 1));
    }
  }
}

START_TEST(kernels_hand_tensors_to_each_other) {
  constexpr uint64_t EACH = 10;
  constexpr uint64_t TOTAL = 4 * 8 * EACH;
  mfab_ftm_t *ftm = make_placed_ftm(_i ? 64 : 5, MFAB_PLACEMENT_GPU);
  on_gpu<uint64_t> words(TOTAL);
  on_gpu<relay_totals> totals;
  run(relay, 4, 8, view_of(ftm), words.get(), EACH, totals.get());
  uint64_t hashes = 0;
  for (uint64_t tag = 0; tag < TOTAL; tag++)
    hashes += record_hash(tag, 1);
  ck_assert_uint_eq(totals.read().intact, TOTAL);
  ck_assert_uint_eq(totals.read().hashes, hashes);
  ck_assert_uint_eq(ftm_stats(ftm).released, TOTAL);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

__global__ void occupy_until(const uint64_t *go) {
  for (patience wait; !mfab_load_system(go) && wait.lasts(false);) {
  }
}

mfab_backend_ops_t real;
uint64_t *go;

/* Reports an idle stream, and then occupies it, so that the next kernel cannot begin. */
mfab_status_t occupy_once(mfab_stream_t stream) {
  test_device->ops = real;
  occupy_until<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(go);
  return MFAB_OK;
}

template <class Call>
mfab_status_t on_a_busy_gpu(Call call) {
  double timeout_s = test_device->info.timeout_s;
  *go = 0;
  real = test_device->ops;
  test_device->ops.stream_query = occupy_once;
  test_device->info.timeout_s = 0.02;
  mfab_status_t status = call();
  test_device->info.timeout_s = timeout_s;
  __atomic_store_n(go, 1, __ATOMIC_RELEASE);
  assert_cuda(cudaGetLastError());
  assert_cuda(cudaStreamSynchronize(cuda_stream()));
  return status;
}

START_TEST(a_push_or_pop_that_times_out_does_not_happen_later) {
  mfab_ftm_t *ftm = make_placed_ftm(4, MFAB_PLACEMENT_GPU);
  mfab_lease_t lease;
  go = static_cast<uint64_t *>(test_alloc(MFAB_MEMORY_PINNED, sizeof *go));
  assert_ok(push_item(ftm, item_tagged(0)));
  assert_status(on_a_busy_gpu([&] { return push_item(ftm, item_tagged(1)); }), MFAB_ERR_TIMEOUT);
  assert_status(on_a_busy_gpu([&] { return mfab_ftm_try_pop(ftm, &lease, test_stream); }), MFAB_ERR_TIMEOUT);
  release_now(ftm, expect_tag(ftm, 0));
  expect_no_item(ftm);
  assert_ok(mfab_ftm_destroy(ftm));
  ck_assert_uint_eq(ledger.total, 1);
  test_free(MFAB_MEMORY_PINNED, go);
}
END_TEST

} // namespace

void add_kernel_focus(Suite *suite) {
  TCase *tests = add_ftm_case(suite, "focus");
  tcase_add_test(tests, kernels_push_and_the_host_pops);
  tcase_add_test(tests, kernels_are_held_to_the_cap_of_each_producer);
  tcase_add_test(tests, a_host_owner_hears_once_what_kernels_did);
  tcase_add_test(tests, a_focus_view_of_another_layout_is_refused);
  tcase_add_loop_test(tests, kernels_hand_tensors_to_each_other, 0, 2);
  /* It needs launches that return at once, which a sanitizer or CUDA_LAUNCH_BLOCKING may deny. */
  const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
  if (!blocking || strcmp(blocking, "1") != 0) {
    TCase *timeouts = add_ftm_case(suite, "timeouts");
    tcase_set_tags(timeouts, "native");
    tcase_add_test(timeouts, a_push_or_pop_that_times_out_does_not_happen_later);
  }
}
