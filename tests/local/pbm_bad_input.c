/* Bad calls on a mailbox that holds two records. Afterwards it must be as it was. */
#include "local/ring/pbm_state.h"
#include "tests/local/cases.h"

#include "local/device/backend.h"

#define assert_refused(call, text) assert_error(call, MFAB_ERR_ARGUMENT, text)

enum { UNTOUCHED = 99 };

static mfab_pbm_t *pbm;
static mfab_subscription_t *reader;
static _Alignas(16) unsigned char buffer[512];
static uint64_t count;

static void set_up(void) {
  pbm = make_pbm(4, 128);
  reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  count = UNTOUCHED;
  ck_assert_uint_eq(push_ids(pbm, 7, 2), 2);
}

static void check_that_nothing_changed(void) {
  mfab_pbm_stats_t stats = pbm_stats(pbm);
  ck_assert_uint_eq(count, UNTOUCHED);
  ck_assert_uint_eq(stats.pushed, 2);
  ck_assert_uint_eq(stats.refused, 0);
  ck_assert_uint_eq(stats.subscriptions, 1);
  expect_ids(reader, 4, 7, 2);
  assert_ok(mfab_pbm_destroy(pbm));
}

START_TEST(null_handles_are_named) {
  mfab_pbm_t *made = NULL;
  mfab_subscription_t *joined = NULL;
  mfab_pbm_writer_t *writer = NULL;
  mfab_pbm_view_t view;
  mfab_pbm_stats_t stats = {.size = sizeof stats};
  mfab_subscription_stats_t own = {.size = sizeof own};
  assert_refused(mfab_pbm_create(NULL, NULL, &made), "device is null");
  assert_refused(mfab_pbm_destroy(NULL), "mailbox is null");
  assert_refused(mfab_pbm_subscribe(NULL, MFAB_DELIVERY_RELIABLE, &joined, test_stream), "mailbox is null");
  assert_refused(mfab_pbm_unsubscribe(NULL, test_stream), "subscription is null");
  assert_refused(mfab_pbm_try_push(NULL, buffer, 128, &count, test_stream), "mailbox is null");
  assert_refused(mfab_pbm_try_pop(NULL, buffer, &count, test_stream), "subscription is null");
  assert_refused(mfab_pbm_get_stats(NULL, &stats, test_stream), "mailbox is null");
  assert_refused(mfab_subscription_get_stats(NULL, &own, test_stream), "subscription is null");
  assert_refused(mfab_pbm_attach(NULL, MFAB_RING_LAYOUT, &view), "mailbox is null");
  assert_refused(mfab_subscription_attach(NULL, MFAB_RING_LAYOUT, &view), "subscription is null");
  assert_refused(mfab_pbm_writer_create(NULL, 0, &writer), "mailbox is null");
  assert_refused(mfab_pbm_writer_try_push(NULL, buffer, 1), "writer is null");
  assert_refused(mfab_pbm_writer_flush(NULL, test_stream), "writer is null");
  assert_refused(mfab_pbm_writer_destroy(NULL), "writer is null");
  ck_assert(!made && !joined && !writer);
}
END_TEST

START_TEST(null_buffers_and_results_are_named) {
  assert_refused(mfab_pbm_create(test_device, NULL, NULL), "mailbox is null");
  assert_refused(mfab_pbm_subscribe(pbm, MFAB_DELIVERY_RELIABLE, NULL, test_stream), "subscription is null");
  assert_refused(mfab_pbm_try_push(pbm, NULL, 128, &count, test_stream), "buffer is null");
  assert_refused(mfab_pbm_try_push(pbm, buffer, 128, NULL, test_stream), "count is null");
  assert_refused(mfab_pbm_try_pop(reader, NULL, &count, test_stream), "buffer is null");
  assert_refused(mfab_pbm_try_pop(reader, buffer, NULL, test_stream), "count is null");
  assert_refused(mfab_pbm_get_stats(pbm, NULL, test_stream), "is null");
  assert_refused(mfab_pbm_attach(pbm, MFAB_RING_LAYOUT, NULL), "view is null");
}
END_TEST

START_TEST(zero_and_overflowing_sizes_are_named) {
  assert_refused(mfab_pbm_try_push(pbm, buffer, 0, &count, test_stream), "size is 0");
  assert_refused(mfab_pbm_try_push(pbm, buffer, 129, &count, test_stream), "size is 129");
  assert_refused(mfab_pbm_try_push(pbm, buffer, (1ULL << 32) + 8, &count, test_stream), "size is 4294967304");
  assert_refused(mfab_pbm_try_push_bulk(pbm, buffer, 128, 0, &count, test_stream), "count is 0");
  assert_refused(mfab_pbm_try_push_bulk(pbm, buffer, 128, 1ULL << 57, &count, test_stream), "overflows");
  assert_refused(mfab_pbm_try_pop_bulk(reader, buffer, 0, &count, test_stream), "count is 0");
  assert_refused(mfab_pbm_try_pop_bulk(reader, buffer, UINT64_MAX, &count, test_stream), "overflows");

  mfab_pbm_writer_t *writer = NULL;
  assert_error(mfab_pbm_writer_create(pbm, UINT64_MAX, &writer), MFAB_ERR_LIMIT, "capacity");
  assert_ok(mfab_pbm_writer_create(pbm, 0, &writer));
  assert_refused(mfab_pbm_writer_try_push(writer, buffer, 0), "size is 0");
  assert_refused(mfab_pbm_writer_try_push(writer, buffer, 129), "size is 129");
  ck_assert_uint_eq(mfab_pbm_writer_pending(writer), 0);
  assert_ok(mfab_pbm_writer_destroy(writer));
}
END_TEST

START_TEST(bad_options_are_named) {
  mfab_pbm_t *made = NULL;
  mfab_subscription_t *joined = NULL;
  mfab_pbm_options_t options = {.size = sizeof options, .record_bytes = 64};
  assert_refused(mfab_pbm_create(test_device, &options, &made), "record_bytes is 64");
  options = (mfab_pbm_options_t){.size = sizeof options, .capacity = MFAB_PBM_MAX_CAPACITY + 1ULL};
  assert_error(mfab_pbm_create(test_device, &options, &made), MFAB_ERR_LIMIT, "capacity");
  assert_refused(mfab_pbm_create(test_device, &(mfab_pbm_options_t){0}, &made), "size field");
  assert_refused(mfab_pbm_subscribe(pbm, MFAB_DELIVERY_LOSSY + 1, &joined, test_stream), "delivery");
  ck_assert(!made && !joined);
}
END_TEST

START_TEST(misaligned_pointers_are_named) {
  assert_refused(mfab_pbm_try_push(pbm, buffer + 8, 128, &count, test_stream), "misaligned");
  assert_refused(mfab_pbm_try_pop(reader, buffer + 1, &count, test_stream), "misaligned");
  assert_refused(mfab_pbm_try_pop(reader, buffer, (void *)(buffer + 260), test_stream), "misaligned");
}
END_TEST

START_TEST(a_subscription_that_has_left_is_refused) {
  mfab_subscription_t *gone = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  assert_ok(mfab_pbm_unsubscribe(gone, test_stream));
  assert_refused(mfab_pbm_unsubscribe(gone, test_stream), "has left");
  assert_refused(mfab_pbm_try_pop(gone, buffer, &count, test_stream), "has left");
}
END_TEST

START_TEST(another_ring_layout_is_refused) {
  mfab_pbm_view_t view = {0};
  assert_refused(mfab_pbm_attach(pbm, MFAB_RING_LAYOUT + 1, &view), "ring layout");
  assert_refused(mfab_subscription_attach(reader, MFAB_RING_WHOLE - 1, &view), "ring layout");
  ck_assert_ptr_null(view.records);
}
END_TEST

static mfab_status_t on_another_gpu(mfab_device_t *device, const void *memory, mfab_location_t *location) {
  (void)device;
  *location = memory == buffer ? MFAB_AT_OTHER_GPU : MFAB_AT_PAGEABLE;
  return MFAB_OK;
}

START_TEST(memory_of_another_gpu_is_named) {
  mfab_backend_ops_t real = test_device->ops;
  test_device->ops.locate = on_another_gpu;
  assert_refused(mfab_pbm_try_push(pbm, buffer, 128, &count, test_stream), "buffer is on the wrong device");
  assert_refused(mfab_pbm_try_pop(reader, buffer + 128, (void *)buffer, test_stream),
                 "count is on the wrong device");
  test_device->ops = real;
}
END_TEST

void add_pbm_bad_input(Suite *suite) {
  TCase *tests = tcase_create("bad input");
  tcase_add_checked_fixture(tests, set_up, check_that_nothing_changed);
  tcase_add_test(tests, null_handles_are_named);
  tcase_add_test(tests, null_buffers_and_results_are_named);
  tcase_add_test(tests, zero_and_overflowing_sizes_are_named);
  tcase_add_test(tests, bad_options_are_named);
  tcase_add_test(tests, misaligned_pointers_are_named);
  tcase_add_test(tests, a_subscription_that_has_left_is_refused);
  tcase_add_test(tests, another_ring_layout_is_refused);
  if (test_backend == MFAB_BACKEND_CUDA)
    tcase_add_test(tests, memory_of_another_gpu_is_named);
  suite_add_tcase(suite, tests);
}
