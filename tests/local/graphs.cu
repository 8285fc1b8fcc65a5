/* CUDA graphs: what can be captured, what is refused, and captures that the library must leave alone. */
#include "tests/local/gpu_rig.cuh"

#include <mailfab/pool.h>

#include <pthread.h>

namespace {

/* Ends the capture on the test stream, which must be intact. */
cudaGraphExec_t end_capture() {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  assert_cuda(cudaStreamEndCapture(cuda_stream(), &graph));
  assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
  assert_cuda(cudaGraphDestroy(graph));
  return runnable;
}

void replay(cudaGraphExec_t runnable) {
  assert_cuda(cudaGraphLaunch(runnable, cuda_stream()));
  assert_ok(mfab_stream_finish(test_device, test_stream));
}

START_TEST(a_captured_push_and_pop_replay_1000_times_with_changing_input) {
  uint64_t count = _i ? 1100 : 3;
  mfab_pbm_t *pbm = make_pbm_at(2 * count + 1, 128, UINT32_MAX - 500 * count);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  void *sent = test_alloc(MFAB_MEMORY_PINNED, count * 128);
  void *received = test_alloc(MFAB_MEMORY_PINNED, count * 128);
  auto *moved = static_cast<uint64_t *>(test_alloc(MFAB_MEMORY_PINNED, 2 * sizeof(uint64_t)));
  ck_assert_uint_eq(push_ids(pbm, 0, 1), 1);
  assert_cuda(cudaStreamBeginCapture(cuda_stream(), cudaStreamCaptureModeGlobal));
  assert_status(mfab_pbm_try_push_bulk(pbm, sent, 128, count, &moved[0], test_stream), MFAB_QUEUED);
  assert_status(mfab_pbm_try_pop_bulk(reader, received, count, &moved[1], test_stream), MFAB_QUEUED);
  cudaGraphExec_t runnable = end_capture();
  for (uint64_t round = 0; round < 1000; round++) {
    moved[0] = moved[1] = 0;
    fill_records(sent, 128, 1 + round * count, count);
    replay(runnable);
    ck_assert(moved[0] == count && moved[1] == count);
    assert_records(received, 128, round * count, count);
  }
  ck_assert_uint_eq(pbm_stats(pbm).pushed, 1 + 1000 * count);
  assert_cuda(cudaGraphExecDestroy(runnable));
  for (void *memory : {sent, received, static_cast<void *>(moved)})
    test_free(MFAB_MEMORY_PINNED, memory);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

mfab_pbm_t *pbm;
mfab_subscription_t *reader;
mfab_pbm_writer_t *writer;
mfab_ftm_t *ftms[2];
mfab_pool_t *pool;
mfab_stream_t other_stream;

void set_up() {
  pbm = make_pbm(8, 128);
  reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  ftms[0] = make_placed_ftm(4, MFAB_PLACEMENT_HOST);
  ftms[1] = make_placed_ftm(4, MFAB_PLACEMENT_GPU);
  assert_ok(mfab_pbm_writer_create(pbm, 0, &writer));
  assert_ok(mfab_pool_create(test_device, 64 << 20, 1, &pool));
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_FOCUS, &other_stream));
}

void tear_down() {
  assert_ok(mfab_ftm_destroy(ftms[0]));
  assert_ok(mfab_ftm_destroy(ftms[1]));
  assert_ok(mfab_pool_destroy(pool));
  assert_ok(mfab_pbm_writer_destroy(writer));
  assert_ok(mfab_pbm_destroy(pbm));
  assert_ok(mfab_stream_destroy(test_device, other_stream));
}

START_TEST(calls_in_which_the_host_takes_part_refuse_capture_and_leave_it_intact) {
  mfab_lease_t lease;
  uint64_t moved = 0;
  void *block = nullptr;
  assert_ok(push_item(ftms[0], item_tagged(0)));
  mfab_lease_t held = expect_tag(ftms[0], 0);
  assert_ok(mfab_pbm_writer_try_push(writer, "x", 1));
  assert_cuda(cudaStreamBeginCapture(cuda_stream(), cudaStreamCaptureModeGlobal));
  assert_ok(mfab_memory_fill(test_device, tensor_memory, 1, 64, test_stream));
  assert_error(mfab_pbm_try_push(pbm, "x", 1, &moved, test_stream), MFAB_ERR_STATE, "captured");
  assert_error(mfab_pbm_writer_flush(writer, test_stream), MFAB_ERR_STATE, "captured");
  assert_error(mfab_pbm_unsubscribe(reader, test_stream), MFAB_ERR_STATE, "captured");
  assert_error(push_item(ftms[0], item_tagged(1)), MFAB_ERR_STATE, "captured");
  assert_error(mfab_ftm_try_pop(ftms[1], &lease, test_stream), MFAB_ERR_STATE, "captured");
  assert_error(mfab_ftm_release(ftms[0], &held, 0, test_stream), MFAB_ERR_STATE, "captured");
  assert_error(mfab_pool_try_acquire(pool, &block, test_stream), MFAB_ERR_STATE, "captured");
  assert_cuda(cudaGraphExecDestroy(end_capture()));
  ck_assert_uint_eq(pbm_stats(pbm).pushed + ledger.total, 0);
  release_now(ftms[0], held);
}
END_TEST

/* The fills keep the stream busy, so that events are recorded and queried. Stops at the first error. */
void *use_every_mailbox(void *result) {
  mfab_status_t &status = *static_cast<mfab_status_t *>(result);
  auto passes = [&](mfab_status_t next) { return (status = next) >= 0; };
  mfab_item_t item = item_tagged(0);
  mfab_lease_t lease;
  alignas(16) char record[128];
  uint64_t moved = 0;
  auto keep_busy = [&] {
    return passes(mfab_memory_fill(test_device, item.tensor.data, 0, 64 << 20, other_stream));
  };
  bool fine = passes(mfab_pool_try_acquire(pool, &item.tensor.data, other_stream));
  for (mfab_ftm_t *ftm : ftms)
    fine = fine && keep_busy() && passes(mfab_ftm_try_push(ftm, &item, &ledger_owner, other_stream)) &&
           passes(mfab_ftm_tick(ftm, 1)) && passes(mfab_ftm_try_pop(ftm, &lease, other_stream)) &&
           keep_busy() && passes(mfab_ftm_release(ftm, &lease, 0, other_stream)) &&
           passes(mfab_ftm_progress(ftm)) && passes(mfab_stream_finish(test_device, other_stream)) &&
           passes(mfab_ftm_progress(ftm));
  if (fine && passes(mfab_pool_release(pool, item.tensor.data, other_stream)) &&
      passes(mfab_pbm_writer_try_push(writer, "x", 1)) && passes(mfab_pbm_writer_flush(writer, other_stream)))
    status = mfab_pbm_try_pop(reader, record, &moved, other_stream);
  return nullptr;
}

START_TEST(an_unrelated_global_capture_stays_intact) {
  mfab_status_t status = MFAB_EMPTY;
  pthread_t thread;
  unsigned char seen = 0;
  assert_cuda(cudaStreamBeginCapture(cuda_stream(), cudaStreamCaptureModeGlobal));
  assert_cuda(cudaMemsetAsync(tensor_memory, 42, 64, cuda_stream()));
  if (_i == 0) {
    use_every_mailbox(&status);
  } else {
    ck_assert_int_eq(pthread_create(&thread, nullptr, use_every_mailbox, &status), 0);
    ck_assert_int_eq(pthread_join(thread, nullptr), 0);
  }
  cudaGraphExec_t runnable = end_capture();
  assert_ok(status);
  ck_assert_uint_eq(ledger.total, 2);
  replay(runnable);
  test_copy(&seen, tensor_memory, 1);
  ck_assert_int_eq(seen, 42);
  assert_cuda(cudaGraphExecDestroy(runnable));
}
END_TEST

} // namespace

void add_graphs(Suite *suite) {
  TCase *replays = tcase_create("replays");
  tcase_set_tags(replays, "native");
  tcase_add_loop_test(replays, a_captured_push_and_pop_replay_1000_times_with_changing_input, 0, 2);
  suite_add_tcase(suite, replays);
  TCase *tests = add_ftm_case(suite, "captures");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, calls_in_which_the_host_takes_part_refuse_capture_and_leave_it_intact);
  tcase_add_loop_test(tests, an_unrelated_global_capture_stays_intact, 0, 2);
}
