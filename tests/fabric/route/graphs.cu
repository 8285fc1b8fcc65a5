/* A captured step is replayed on new data, and a rank that reads its answers too late believes none. */
#include "tests/fabric/route/rig.h"

#include <cuda_runtime.h>

#define assert_cuda(call) ck_assert_int_eq(call, cudaSuccess)

static step_t full_step(uint32_t flight, uint32_t max_rows, double timeout_s) {
  if (flight == 0)
    rig_open({0, 24, 4, max_rows, 2048, 16, 2048, 2, timeout_s});
  step_t step = {};
  step.flight = flight;
  step.all_full = true;
  step.row_bytes = 4096;
  step.to_fp8 = true;
  step.alignment = flight * 8;
  step.width = 1024;
  step.dtype = BFLOAT16;
  step_load(&step);
  return step;
}

template <class Work>
static cudaGraphExec_t capture(Work work) {
  auto stream = static_cast<cudaStream_t>(job.stream);
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  assert_cuda(cudaStreamEndCapture(stream, &graph));
  assert_cuda(cudaGraphInstantiate(&replay, graph, 0));
  assert_cuda(cudaGraphDestroy(graph));
  return replay;
}

static void replay(cudaGraphExec_t graph) {
  assert_cuda(cudaGraphLaunch(graph, static_cast<cudaStream_t>(job.stream)));
}

START_TEST(two_flights_are_replayed_on_new_data) {
  uint32_t max_rows = _i == 0 ? 1 : 50;
  step_t steps[] = {full_step(0, max_rows, 0), full_step(1, max_rows, 0)};
  cudaGraphExec_t graph = capture([&] {
    assert_ok(mfab_router_dispatch_send(router, 0, &steps[0].rows, job.stream));
    step_dispatch(&steps[1]);
    step_dispatch_receive(&steps[0]);
    assert_ok(step_combine(&steps[0]));
    assert_ok(step_combine(&steps[1]));
  });
  for (uint64_t seed = 1; seed < 6; seed++) {
    for (step_t &step : steps) {
      step.seed = 2 * seed + step.flight;
      step_load(&step);
    }
    for (int i = 0; i < (seed == 3 && getenv("CUDA_MPS_PIPE_DIRECTORY") ? 4200 : 1);
         i++) /* the stamps wrap */
      replay(graph);
    assert_ok(mfab_router_check(router, job.stream));
    for (step_t &step : steps) {
      step_check_arrivals(&step);
      step_check_sums(&step);
    }
    job_barrier();
  }
  assert_cuda(cudaGraphExecDestroy(graph));
  step_free(&steps[0]);
  step_free(&steps[1]);
  rig_close();
}
END_TEST

/* Rank 0 has told its answers, but reads the others' only after they have given it up and moved on. */
START_TEST(answers_that_may_have_been_overwritten_are_not_believed) {
  step_t step = full_step(0, 50, 1);
  step_t next = step;
  next.memory = nullptr;
  next.seed = next.unheard = next.unanswered = 1;
  step_dispatch(&step);
  assert_ok(mfab_router_combine_send(router, 0, &step.answers, job.stream));
  if (job.rank == 0) {
    job_barrier();
    step.unanswered = ~1ULL;
  }
  ck_assert_int_ge(mfab_router_combine_receive(router, 0, step.sums, step.missing, job.stream), 0);
  step_check_sums(&step);
  if (job.rank > 0) {
    step_run(next, MFAB_LOST);
    job_barrier();
  }
  step_free(&step);
  rig_close();
}
END_TEST

static void open_job(void) {
  job_open({});
}

Suite *test_suite(void) {
  Suite *suite = suite_create("route graphs");
  TCase *tests = tcase_create("graphs");
  tcase_add_unchecked_fixture(tests, open_job, job_close);
  tcase_add_loop_test(tests, two_flights_are_replayed_on_new_data, 0, 2);
  tcase_add_test(tests, answers_that_may_have_been_overwritten_are_not_believed);
  suite_add_tcase(suite, tests);
  return suite;
}
