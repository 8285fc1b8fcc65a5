/* Bad calls on a focus mailbox with one item leased and one waiting. Afterwards it must be as it was. */
#include "tests/local/cases.h"

#include "local/device/backend.h"

#include <math.h>

#define assert_refused(call, text) assert_error(call, MFAB_ERR_ARGUMENT, text)

static mfab_ftm_t *ftm;
static mfab_lease_t held;
static mfab_lease_t stale;

/* The stale lease had the slot that is now held. */
static void fill_mailbox(int placement) {
  ftm = make_placed_ftm(3, placement);
  for (uint64_t tag = 0; tag < 4; tag++) {
    assert_ok(push_item(ftm, item_tagged(tag)));
    mfab_lease_t lease = expect_tag(ftm, tag);
    stale = tag == 0 ? lease : stale;
    release_now(ftm, lease);
  }
  ledger_clear();
  assert_ok(push_item(ftm, item_tagged(4)));
  assert_ok(push_item(ftm, item_tagged(5)));
  held = expect_tag(ftm, 4);
}

static void check_that_nothing_changed(void) {
  settle(ftm);
  mfab_ftm_stats_t stats = ftm_stats(ftm);
  ck_assert(stats.offered == 6 && stats.depth == 1 && stats.leased == 1 && stats.released == 4);
  ck_assert_uint_eq(ledger.total, 0);
  release_now(ftm, held);
  release_now(ftm, expect_tag(ftm, 5));
  assert_ok(mfab_ftm_destroy(ftm));
}

START_TEST(null_handles_and_zero_counts_are_named) {
  fill_mailbox(_i);
  mfab_item_t item = item_tagged(9);
  mfab_ftm_stats_t stats = {.size = sizeof stats};
  mfab_ftm_t *made = NULL;
  mfab_lease_t lease;
  uint32_t moved = 0;
  assert_refused(mfab_ftm_create(NULL, NULL, &made), "device is null");
  assert_refused(mfab_ftm_destroy(NULL), "mailbox is null");
  assert_refused(push_item(NULL, item), "mailbox is null");
  assert_refused(mfab_ftm_try_push(ftm, NULL, NULL, test_stream), "item is null");
  assert_refused(mfab_ftm_try_push_bulk(ftm, &item, 1, NULL, NULL, test_stream), "count is null");
  assert_refused(mfab_ftm_try_push_bulk(ftm, &item, 0, NULL, &moved, test_stream), "count is 0");
  assert_refused(mfab_ftm_try_pop(NULL, &lease, test_stream), "mailbox is null");
  assert_refused(mfab_ftm_try_pop(ftm, NULL, test_stream), "lease is null");
  assert_refused(mfab_ftm_try_pop_bulk(ftm, &lease, 0, &moved, test_stream), "count is 0");
  assert_refused(mfab_ftm_release(NULL, &held, 0, test_stream), "mailbox is null");
  assert_refused(mfab_ftm_release(ftm, NULL, 0, test_stream), "lease is null");
  assert_refused(mfab_ftm_release_bulk(ftm, &held, 0, NULL, test_stream), "count is 0");
  assert_refused(mfab_ftm_tick(NULL, 1), "mailbox is null");
  assert_refused(mfab_ftm_progress(NULL), "mailbox is null");
  assert_refused(mfab_ftm_get_stats(NULL, &stats), "mailbox is null");
  assert_refused(mfab_ftm_get_stats(ftm, NULL), "is null");
  check_that_nothing_changed();
}
END_TEST

/* The good item before the bad one must not go in either. */
static mfab_status_t push_after_a_good_item(mfab_item_t bad) {
  mfab_item_t items[] = {item_tagged(8), bad};
  uint32_t pushed = 0;
  return mfab_ftm_try_push_bulk(ftm, items, 2, &ledger_owner, &pushed, test_stream);
}

START_TEST(bad_tensors_are_named) {
  fill_mailbox(_i);
  const mfab_dtype_t f32 = {MFAB_DTYPE_FLOAT, 32, 1};
  const struct {
    mfab_tensor_t tensor;
    const char *text;
  } cases[] = {
      {{NULL, f32, 1, {4}, {1}}, "data is null"},
      {{tensor_memory + 2, f32, 1, {4}, {1}}, "misaligned"},
      {{tensor_memory, {MFAB_DTYPE_FLOAT, 0, 1}, 1, {4}, {1}}, "size of zero"},
      {{tensor_memory, {MFAB_DTYPE_FLOAT, 32, 0}, 1, {4}, {1}}, "size of zero"},
      {{tensor_memory, f32, 2, {4, -1}, {1, 1}}, "shape[1] is negative"},
      {{tensor_memory, f32, 2, {1LL << 32, 1LL << 32}, {1, 1}}, "overflow"},
      {{tensor_memory, f32, 1, {2}, {INT64_MAX}}, "overflow"},
      {{tensor_memory, f32, 1, {2}, {INT64_MIN}}, "overflow"},
      {{tensor_memory, f32, 1, {2}, {-(1LL << 50)}}, "overflow"},
      {{tensor_memory, {MFAB_DTYPE_FLOAT4_E2M1FN, 4, 1}, 1, {4}, {2}}, "must be dense"},
  };
  for (int i = 0; i < COUNT_OF(cases); i++)
    assert_refused(push_after_a_good_item((mfab_item_t){.tensor = cases[i].tensor}), cases[i].text);
  mfab_item_t item = item_tagged(9);
  item.reserved[2] = 1;
  assert_refused(push_after_a_good_item(item), "reserved");
  item.score = NAN;
  assert_refused(push_after_a_good_item(item), "NaN");
  item.producer = MFAB_MAX_PRODUCERS;
  assert_error(push_after_a_good_item(item), MFAB_ERR_LIMIT, "producer");
  item.tensor.ndim = MFAB_MAX_DIMS + 1;
  assert_error(push_after_a_good_item(item), MFAB_ERR_LIMIT, "9 dimensions");
  check_that_nothing_changed();
}
END_TEST

static mfab_status_t on_another_gpu(mfab_device_t *device, const void *memory, mfab_location_t *location) {
  (void)device;
  (void)memory;
  *location = MFAB_AT_OTHER_GPU;
  return MFAB_OK;
}

START_TEST(a_tensor_on_the_wrong_device_is_named) {
  fill_mailbox(_i);
  mfab_backend_ops_t real = test_device->ops;
  mfab_item_t item = item_tagged(9);
  test_device->ops.locate = on_another_gpu;
  mfab_status_t status = push_item(ftm, item);
  test_device->ops = real;
  assert_refused(status, "tensor is on the wrong device");
  item.tensor.data = &ledger;
  if (test_backend == MFAB_BACKEND_CUDA)
    assert_refused(push_item(ftm, item), "pageable host memory");
  check_that_nothing_changed();
}
END_TEST

START_TEST(stale_and_doubled_leases_are_named) {
  fill_mailbox(_i);
  const mfab_lease_t twice[] = {held, held};
  const mfab_lease_t good_and_stale[] = {held, stale};
  assert_error(mfab_ftm_release(ftm, &stale, 0, test_stream), MFAB_ERR_STATE, "stale");
  assert_error(mfab_ftm_release(ftm, &(mfab_lease_t){0}, 0, test_stream), MFAB_ERR_STATE, "stale");
  assert_error(mfab_ftm_release(ftm, &(mfab_lease_t){.id = UINT64_MAX}, 0, test_stream), MFAB_ERR_STATE,
               "stale");
  assert_error(mfab_ftm_release_bulk(ftm, twice, 2, NULL, test_stream), MFAB_ERR_STATE, "released already");
  assert_error(mfab_ftm_release_bulk(ftm, good_and_stale, 2, NULL, test_stream), MFAB_ERR_STATE, "stale");
  assert_refused(mfab_ftm_release(ftm, &held, 1.5F, test_stream), "insight");
  assert_refused(mfab_ftm_release(ftm, &held, NAN, test_stream), "insight");
  check_that_nothing_changed();
}
END_TEST

START_TEST(a_lease_of_a_mailbox_with_the_same_history_is_refused) {
  fill_mailbox(_i);
  mfab_ftm_t *twin = ftm;
  mfab_lease_t twins_lease = held;
  fill_mailbox(_i);
  assert_error(mfab_ftm_release(ftm, &twins_lease, 0, test_stream), MFAB_ERR_STATE, "not this mailbox's");
  check_that_nothing_changed();
  release_now(twin, twins_lease);
  assert_ok(mfab_ftm_destroy(twin));
}
END_TEST

static mfab_status_t create(mfab_ftm_options_t options) {
  mfab_ftm_t *made = NULL;
  options.size = sizeof options;
  return mfab_ftm_create(test_device, &options, &made);
}

START_TEST(bad_options_are_named) {
  assert_error(create((mfab_ftm_options_t){.capacity = UINT32_MAX}), MFAB_ERR_LIMIT, "capacity");
  assert_refused(create((mfab_ftm_options_t){.overflow = MFAB_OVERFLOW_DEMOTE + 1}), "overflow policy");
  assert_refused(create((mfab_ftm_options_t){.overflow = MFAB_OVERFLOW_DEMOTE}), "demote_to");
  assert_refused(
      create((mfab_ftm_options_t){.overflow = MFAB_OVERFLOW_DROP, .placement = MFAB_PLACEMENT_GPU}),
      "can only refuse");
  if (test_backend == MFAB_BACKEND_CPU)
    assert_error(create((mfab_ftm_options_t){.placement = MFAB_PLACEMENT_GPU}), MFAB_ERR_UNAVAILABLE, "cuda");
  mfab_ftm_view_t view;
  fill_mailbox(MFAB_PLACEMENT_HOST);
  assert_error(mfab_ftm_attach(ftm, MFAB_RING_LAYOUT, &view), MFAB_ERR_STATE, "MFAB_PLACEMENT_GPU");
  check_that_nothing_changed();
}
END_TEST

void add_ftm_bad_input(Suite *suite) {
  TCase *tests = add_ftm_case(suite, "bad input");
  tcase_add_loop_test(tests, null_handles_and_zero_counts_are_named, 0, placement_count());
  tcase_add_loop_test(tests, bad_tensors_are_named, 0, placement_count());
  tcase_add_loop_test(tests, a_tensor_on_the_wrong_device_is_named, 0, placement_count());
  tcase_add_loop_test(tests, stale_and_doubled_leases_are_named, 0, placement_count());
  tcase_add_loop_test(tests, a_lease_of_a_mailbox_with_the_same_history_is_refused, 0, placement_count());
  tcase_add_test(tests, bad_options_are_named);
}
