/* Devices, streams, settings and sized structs. */
#include "tests/local/pbm_rig.h"

#include "local/clock.h"
#include "local/device/backend.h"
#include "local/settings.h"

#include <stdio.h>
#include <stdlib.h>
#if MAILFAB_HAS_CUDA
#include "local/device/cuda_driver.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#endif

/* Opens a CPU device with one variable set, and puts the variable back. */
static mfab_status_t open_with(const char *name, const char *value, double option_s, double *timeout_s) {
  char before[256];
  mfab_device_options_t options = {
      .size = sizeof options, .backend = MFAB_BACKEND_CPU, .timeout_s = option_s};
  mfab_device_info_t info = {.size = sizeof info};
  mfab_device_t *device = NULL;
  const char *old = getenv(name);
  (void)snprintf(before, sizeof before, "%s", old ? old : "");
  ck_assert_int_eq(setenv(name, value, 1), 0);
  mfab_status_t status = mfab_device_open(&options, &device);
  ck_assert_int_eq(setenv(name, before, 1), 0);
  if (status < 0)
    return status;
  assert_ok(mfab_device_get_info(device, &info));
  *timeout_s = info.timeout_s;
  return mfab_device_close(device);
}

START_TEST(an_option_overrides_its_variable_which_overrides_the_default) {
  double timeout_s = 0;
  assert_ok(open_with("MAILFAB_TIMEOUT", "", 0, &timeout_s));
  ck_assert_double_eq(timeout_s, 60);
  assert_ok(open_with("MAILFAB_TIMEOUT", "2.5", 0, &timeout_s));
  ck_assert_double_eq(timeout_s, 2.5);
  assert_ok(open_with("MAILFAB_TIMEOUT", "2.5", 7, &timeout_s));
  ck_assert_double_eq(timeout_s, 7);
  assert_error(open_with("MAILFAB_TIMEOUT", "", -1, &timeout_s), MFAB_ERR_ARGUMENT, "timeout");
}
END_TEST

START_TEST(a_bad_variable_is_named) {
  const char *const cases[][2] = {
      {"MAILFAB_BACKEND", "gpu"},  {"MAILFAB_BACKEND", "cuda|cpu"},  {"MAILFAB_TIMEOUT", "0"},
      {"MAILFAB_TIMEOUT", "-1"},   {"MAILFAB_TIMEOUT", "1K"},        {"MAILFAB_LANE_BYTES", "1MB"},
      {"MAILFAB_LANE_BYTES", "M"}, {"MAILFAB_LANE_BYTES", "99999G"}, {"MAILFAB_COPY_TENSORS", "yes"}};
  double timeout_s = 0;
  for (int i = 0; i < COUNT_OF(cases); i++)
    assert_error(open_with(cases[i][0], cases[i][1], 0, &timeout_s), MFAB_ERR_ARGUMENT, cases[i][0]);
}
END_TEST

START_TEST(sizes_count_in_powers_of_1024) {
  ck_assert_int_eq(setenv("MAILFAB_LANE_BYTES", "1.5K", 1), 0);
  ck_assert_double_eq(mfab_setting_number(MFAB_SETTING_LANE_BYTES), 1536);
  ck_assert_int_eq(setenv("MAILFAB_LANE_BYTES", "8G", 1), 0);
  ck_assert_double_eq(mfab_setting_number(MFAB_SETTING_LANE_BYTES), 0x1p33);
  ck_assert_int_eq(unsetenv("MAILFAB_LANE_BYTES"), 0);
}
END_TEST

START_TEST(every_setting_is_listed_with_its_meaning) {
  size_t count = 0;
  for (const mfab_setting_t *setting; (setting = mfab_setting_at(count)); count++)
    ck_assert(strncmp(setting->name, "MAILFAB_", 8) == 0 && setting->fallback && *setting->meaning);
  ck_assert_uint_eq(count, MFAB_SETTINGS);
}
END_TEST

START_TEST(older_and_newer_structs_work_unless_an_unknown_option_is_set) {
  struct {
    mfab_pbm_options_t known;
    uint64_t newer;
  } options = {{offsetof(mfab_pbm_options_t, record_bytes), 5, 77}, 1};
  mfab_pbm_stats_t stats = {.size = offsetof(mfab_pbm_stats_t, memory_bytes), .memory_bytes = 77};
  mfab_pbm_t *pbm = NULL;
  assert_ok(mfab_pbm_create(test_device, &options.known, &pbm));
  assert_ok(mfab_pbm_get_stats(pbm, &stats, test_stream));
  ck_assert(stats.capacity == 5 && stats.record_bytes == 128 && stats.memory_bytes == 77);
  assert_ok(mfab_pbm_destroy(pbm));
  options.known = (mfab_pbm_options_t){.size = sizeof options};
  assert_error(mfab_pbm_create(test_device, &options.known, &pbm), MFAB_ERR_ARGUMENT, "does not have");
  options.newer = 0;
  assert_ok(mfab_pbm_create(test_device, &options.known, &pbm));
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(memory_of_each_kind_is_zeroed_and_aligned) {
  const unsigned char zeros[1000] = {0};
  unsigned char found[sizeof zeros];
  for (int again = 0; again < 2; again++) {
    void *memory = test_alloc(_i, sizeof zeros);
    ck_assert_uint_eq((uintptr_t)memory % 256, 0);
    test_copy(found, memory, sizeof zeros);
    ck_assert_mem_eq(found, zeros, sizeof zeros);
    memset(found, 1, sizeof found);
    test_copy(memory, found, sizeof found);
    test_free(_i, memory);
  }
}
END_TEST

static int frees;
static mfab_status_t (*real_free)(mfab_device_t *, mfab_memory_kind_t, void *);

static mfab_status_t count_free(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  frees++;
  return real_free(device, kind, memory);
}

START_TEST(held_memory_outlives_its_free_and_its_device) {
  mfab_device_t *device = NULL;
  mfab_hold_t *holds[3];
  char *memory = NULL;
  char found[3] = "";
  assert_ok(mfab_device_open(NULL, &device));
  real_free = device->ops.free;
  device->ops.free = count_free;
  frees = 0;
  assert_ok(mfab_memory_alloc(device, _i, 1000, (void **)&memory));
  test_copy(memory, "ab", sizeof found);
  for (int i = 0; i < 3; i++)
    assert_ok(mfab_memory_hold(device, memory + (int[]){0, 999, 1000}[i], &holds[i]));
  ck_assert(holds[0] && holds[1] && !holds[2]);
  assert_error(mfab_memory_free(device, (_i + 1) % 3, memory), MFAB_ERR_ARGUMENT, "kind");
  assert_ok(mfab_memory_free(device, _i, memory));
  assert_error(mfab_memory_free(device, _i, memory), MFAB_ERR_ARGUMENT, "not an allocation");
  assert_ok(mfab_device_close(device));
  assert_ok(mfab_memory_let_go(holds[0]));
  assert_ok(mfab_memory_let_go(holds[2]));
  test_copy(found, memory, sizeof found);
  ck_assert(strcmp(found, "ab") == 0 && frees == 0);
  assert_ok(mfab_memory_let_go(holds[1]));
  ck_assert_int_eq(frees, 1);
}
END_TEST

static mfab_status_t never_done(mfab_stream_t stream) {
  (void)stream;
  return MFAB_QUEUED;
}

static bool at_the_third_asking(void *asked) {
  return ++*(int *)asked == 3;
}

START_TEST(a_wait_polls_once_after_its_deadline) {
  mfab_deadline_t deadline = mfab_deadline_after(0);
  ck_assert(mfab_deadline_pause(&deadline));
  ck_assert(!mfab_deadline_pause(&deadline));
}
END_TEST

START_TEST(an_interrupt_ends_a_wait) {
  mfab_device_t *device = NULL;
  int asked = 0;
  assert_ok(mfab_device_open(NULL, &device));
  device->ops.stream_query = never_done;
  mfab_set_interrupt(at_the_third_asking, &asked);
  assert_error(mfab_stream_finish(device, NULL), MFAB_ERR_INTERRUPTED,
               "interrupted while waiting for a stream");
  mfab_set_interrupt(NULL, NULL);
  device->info.timeout_s = 0.03;
  assert_error(mfab_stream_finish(device, NULL), MFAB_ERR_TIMEOUT, "timed out after 0.03 s");
  ck_assert_int_eq(asked, 3);
  assert_ok(mfab_device_close(device));
}
END_TEST

START_TEST(bad_device_calls_are_named) {
  void *made = NULL;
  mfab_device_t *device = NULL;
  mfab_device_options_t options = {
      .size = sizeof options, .backend = MFAB_BACKEND_CUDA, .gpu = MFAB_GPU(999)};
  ck_assert_int_lt(mfab_device_open(&options, &device), 0);
  options.backend = MFAB_BACKEND_CPU + 1;
  assert_error(mfab_device_open(&options, &device), MFAB_ERR_ARGUMENT, "no backend");
  assert_error(mfab_device_close(NULL), MFAB_ERR_ARGUMENT, "device is null");
  assert_error(mfab_memory_alloc(NULL, MFAB_MEMORY_DEVICE, 1, &made), MFAB_ERR_ARGUMENT, "device is null");
  assert_error(mfab_memory_alloc(test_device, MFAB_MEMORY_DEVICE, 0, &made), MFAB_ERR_ARGUMENT, "size of 0");
  assert_error(mfab_memory_alloc(test_device, MFAB_MEMORY_PINNED, SIZE_MAX, &made), MFAB_ERR_ARGUMENT,
               "size");
  assert_status(mfab_memory_alloc(test_device, MFAB_MEMORY_DEVICE, 1ULL << 47, &made), MFAB_ERR_MEMORY);
  assert_error(mfab_stream_create(test_device, MFAB_STREAM_FOCUS + 1, &made), MFAB_ERR_ARGUMENT, "kind");
  ck_assert(!made && !device);
}
END_TEST

static mfab_status_t count_call(void *calls) {
  ++*(int *)calls;
  return MFAB_FULL;
}

START_TEST(a_call_on_the_device_gives_the_jobs_status) {
  int calls = 0;
  assert_status(mfab_device_call(test_device, count_call, &calls), MFAB_FULL);
  assert_error(mfab_device_call(NULL, count_call, &calls), MFAB_ERR_ARGUMENT, "the device is null");
  assert_error(mfab_device_call(test_device, NULL, &calls), MFAB_ERR_ARGUMENT, "the job is null");
  ck_assert_int_eq(calls, 1);
}
END_TEST

#if MAILFAB_HAS_CUDA
static mfab_status_t note_context(void *context) {
  return mfab_cuda_driver_check(mfab_cuda_driver.cuCtxGetCurrent(context), "cuCtxGetCurrent");
}

static void *call_from_new_thread(void *contexts) {
  CUcontext *within_and_after = contexts;
  bool worked = mfab_device_call(test_device, note_context, within_and_after) == MFAB_OK &&
                note_context(within_and_after + 1) == MFAB_OK;
  return worked ? contexts : NULL;
}

START_TEST(a_thread_with_no_context_has_none_after_a_call) {
  CUcontext contexts[2] = {NULL, NULL};
  pthread_t thread;
  void *worked = NULL;
  ck_assert(pthread_create(&thread, NULL, call_from_new_thread, contexts) == 0 &&
            pthread_join(thread, &worked) == 0);
  ck_assert(worked && contexts[0] && !contexts[1]);
}
END_TEST

START_TEST(the_focus_stream_outranks_the_peripheral_stream) {
  mfab_stream_t focus = NULL;
  int focus_priority = 0;
  int peripheral_priority = 0;
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_FOCUS, &focus));
  ck_assert_int_eq(cudaStreamGetPriority(focus, &focus_priority), cudaSuccess);
  ck_assert_int_eq(cudaStreamGetPriority(test_stream, &peripheral_priority), cudaSuccess);
  ck_assert_int_lt(focus_priority, peripheral_priority); /* lower numbers run first */
  assert_ok(mfab_stream_destroy(test_device, focus));
}
END_TEST

START_TEST(the_null_stream_is_refused_while_a_blocking_stream_captures) {
  cudaStream_t blocking = NULL;
  cudaGraph_t graph = NULL;
  ck_assert_int_eq(cudaStreamCreate(&blocking), cudaSuccess);
  ck_assert_int_eq(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeGlobal), cudaSuccess);
  assert_error(mfab_stream_finish(test_device, NULL), MFAB_ERR_STATE, "captured");
  ck_assert_int_eq(cudaStreamEndCapture(blocking, &graph), cudaSuccess);
  ck_assert(cudaGraphDestroy(graph) == cudaSuccess && cudaStreamDestroy(blocking) == cudaSuccess);
}
END_TEST
#endif

Suite *test_suite(void) {
  Suite *suite = suite_create("device");
  TCase *tests = tcase_create("device");
  tcase_add_test(tests, an_option_overrides_its_variable_which_overrides_the_default);
  tcase_add_test(tests, a_bad_variable_is_named);
  tcase_add_test(tests, sizes_count_in_powers_of_1024);
  tcase_add_test(tests, every_setting_is_listed_with_its_meaning);
  tcase_add_test(tests, older_and_newer_structs_work_unless_an_unknown_option_is_set);
  tcase_add_loop_test(tests, memory_of_each_kind_is_zeroed_and_aligned, 0, MFAB_MEMORY_SHAREABLE + 1);
  tcase_add_loop_test(tests, held_memory_outlives_its_free_and_its_device, 0, MFAB_MEMORY_SHAREABLE + 1);
  tcase_add_test(tests, a_wait_polls_once_after_its_deadline);
  tcase_add_test(tests, an_interrupt_ends_a_wait);
  tcase_add_test(tests, bad_device_calls_are_named);
  tcase_add_test(tests, a_call_on_the_device_gives_the_jobs_status);
#if MAILFAB_HAS_CUDA
  if (test_backend == MFAB_BACKEND_CUDA) {
    tcase_add_test(tests, a_thread_with_no_context_has_none_after_a_call);
    tcase_add_test(tests, the_focus_stream_outranks_the_peripheral_stream);
    tcase_add_test(tests, the_null_stream_is_refused_while_a_blocking_stream_captures);
  }
#endif
  suite_add_tcase(suite, tests);
  return suite;
}
