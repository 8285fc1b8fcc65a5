/* The calls that have no set-up, each made for the first time while a kernel waits for its result. */
#include "tests/local/gpu_rig.cuh"
#include "transport/links/gather.h"

#include <mailfab/batch.h>
#include <mailfab/route.h>

namespace {

constexpr mfab_dtype_t FLOAT32 = {MFAB_DTYPE_FLOAT, 32, 1};

struct cells {
  float from[2];
  alignas(16) uint64_t result;
  float weights[2];
  uint64_t seen;
};

__global__ void await_result(cells *at) {
  for (patience wait; !at->seen && wait.lasts(false);)
    at->seen = mfab_load_system(&at->result);
}

/* Gives what the kernel saw before it gave up. */
template <class Call>
uint64_t seen_beside(Call call) {
  on_gpu<cells> memory;
  const cells start = {{1, 2}};
  mfab_stream_t waiting = nullptr;
  test_copy(memory.get(), &start, sizeof start);
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_FOCUS, &waiting));
  await_result<<<1, 1, 0, static_cast<cudaStream_t>(waiting)>>>(memory.get());
  assert_cuda(cudaGetLastError());
  assert_ok(call(memory.get()));
  assert_ok(mfab_stream_finish(test_device, waiting));
  assert_ok(mfab_stream_destroy(test_device, waiting));
  return memory.read().seen;
}

START_TEST(the_gate_runs_beside_a_kernel_that_waits_for_it) {
  uint64_t seen = seen_beside([](cells *at) {
    mfab_gate_t gate = {sizeof gate, 1, 2, 1};
    gate.logits = at->from;
    gate.logit_type = FLOAT32;
    gate.ids = reinterpret_cast<int32_t *>(&at->result);
    gate.weights = at->weights;
    return mfab_route_gate(test_device, &gate, test_stream);
  });
  ck_assert_uint_eq(seen, 1);
}
END_TEST

constexpr uint64_t BITS_OF_ONE = 0x3f800000;

START_TEST(a_stack_runs_beside_a_kernel_that_waits_for_it) {
  uint64_t seen = seen_beside([](cells *at) {
    mfab_tensor_t tensor = {at->from, FLOAT32, 1, {1}, {1}};
    mfab_tensor_t batch = {&at->result, FLOAT32, 2, {1, 1}, {1, 1}};
    return mfab_batch_stack(test_device, &tensor, 1, &batch, test_stream);
  });
  ck_assert_uint_eq(seen, BITS_OF_ONE);
}
END_TEST

START_TEST(a_gather_runs_beside_a_kernel_that_waits_for_it) {
  auto *job = static_cast<mfab_gather_job_t *>(test_alloc(MFAB_MEMORY_PINNED, sizeof(mfab_gather_job_t)));
  uint64_t seen = seen_beside([&](cells *at) {
    mfab_tensor_t tensor = {at->from, FLOAT32, 1, {1}, {1}};
    *job = mfab_gather_plan(&tensor, sizeof(float), &at->result);
    return mfab_gather(test_device, job, 1, job->bytes, test_stream);
  });
  ck_assert_uint_eq(seen, BITS_OF_ONE);
  test_free(MFAB_MEMORY_PINNED, job);
}
END_TEST

} // namespace

Suite *test_suite() {
  Suite *suite = suite_create("first launches");
  TCase *calls = tcase_create("calls");
  tcase_add_test(calls, the_gate_runs_beside_a_kernel_that_waits_for_it);
  tcase_add_test(calls, a_stack_runs_beside_a_kernel_that_waits_for_it);
  tcase_add_test(calls, a_gather_runs_beside_a_kernel_that_waits_for_it);
  suite_add_tcase(suite, calls);
  return suite;
}
