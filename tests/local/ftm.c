/* The focus mailbox: tensors pass unchanged and in order, and their owners hear of them exactly once. */
#include "tests/local/cases.h"

#include "local/clock.h"
#include "local/focus/ftm_link.h"

#include <mailfab/detail/histogram.h>

#include <time.h>

START_TEST(a_new_mailbox_is_empty_and_has_the_default_capacity) {
  mfab_ftm_t *ftm = NULL;
  assert_ok(mfab_ftm_create(test_device, NULL, &ftm));
  expect_no_item(ftm);
  mfab_ftm_stats_t stats = ftm_stats(ftm);
  ck_assert_uint_eq(stats.capacity, 1024);
  ck_assert_uint_eq(stats.offered, 0);
  ck_assert_double_eq(stats.latency_p99_us, 0);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(any_strided_tensor_arrives_as_it_was_pushed) {
  unsigned char *data = tensor_memory + 1024;
  const mfab_tensor_t tensors[] = {
      {data, {MFAB_DTYPE_FLOAT, 64, 1}, 0, {0}, {0}},
      {NULL, {MFAB_DTYPE_FLOAT, 32, 1}, 2, {3, 0}, {0, 1}},
      {data, {MFAB_DTYPE_BFLOAT, 16, 1}, 2, {5, 7}, {1, 5}},
      {data + 1, {MFAB_DTYPE_FLOAT8_E4M3FN, 8, 1}, 2, {8, 8}, {-100, 3}},
      {data, {MFAB_DTYPE_FLOAT8_E5M2, 8, 1}, 2, {1000000, 4}, {0, 1}},
      {data, {MFAB_DTYPE_FLOAT4_E2M1FN, 4, 1}, 2, {3, 5}, {5, 1}},
      {data + 4, {MFAB_DTYPE_COMPLEX, 64, 1}, 1, {9}, {2}},
      {data, {MFAB_DTYPE_UINT, 8, 3}, 2, {4, 4}, {64, 1}},
      {data, {200, 16, 1}, 1, {4}, {1}},
      {data, {MFAB_DTYPE_INT, 16, 1}, 8, {2, 2, 2, 2, 2, 2, 2, 2}, {1, 2, 4, 8, 16, 32, 64, 128}},
  };
  mfab_ftm_t *ftm = make_placed_ftm(2, _i);
  for (int i = 0; i < COUNT_OF(tensors); i++) {
    mfab_item_t item = {
        tensors[i], i, UINT64_MAX - i, 1ULL << 40, 1ULL << 63, 5, MFAB_MAX_PRODUCERS - 1, 0.25F, 9, 3, {0}};
    assert_ok(push_item(ftm, item));
    mfab_lease_t lease = expect_tag(ftm, i);
    ck_assert_mem_eq(&lease.item, &item, sizeof item);
    release_now(ftm, lease);
    assert_heard_once(i, MFAB_OUTCOME_RELEASED);
  }
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_dense_tensor_is_row_major) {
  mfab_tensor_t tensor;
  assert_ok(mfab_tensor_dense(&tensor, tensor_memory, (mfab_dtype_t){MFAB_DTYPE_INT, 8, 1}, 3,
                              (int64_t[]){2, 3, 5}));
  ck_assert_ptr_eq(tensor.data, tensor_memory);
  ck_assert_mem_eq(tensor.strides, ((int64_t[]){15, 5, 1}), 3 * sizeof(int64_t));
}
END_TEST

START_TEST(bulk_calls_take_the_first_that_fit_and_keep_the_order) {
  enum { CAPACITY = 150, OFFERED = 230 };
  static mfab_item_t items[OFFERED];
  static mfab_lease_t leases[OFFERED];
  float insights[OFFERED];
  uint32_t moved = 0;
  mfab_ftm_t *ftm = make_placed_ftm(CAPACITY, _i);
  for (int i = 0; i < OFFERED; i++) {
    items[i] = item_tagged(i);
    insights[i] = (float)i / OFFERED;
  }
  assert_status(mfab_ftm_try_push_bulk(ftm, items, OFFERED, &ledger_owner, &moved, test_stream), MFAB_FULL);
  ck_assert_uint_eq(moved, CAPACITY);
  ck_assert_uint_eq(ledger.total, OFFERED - CAPACITY);
  assert_ok(mfab_ftm_try_pop_bulk(ftm, leases, OFFERED, &moved, test_stream));
  ck_assert_uint_eq(moved, CAPACITY);
  assert_ok(mfab_ftm_release_bulk(ftm, leases, CAPACITY, insights, test_stream));
  settle(ftm);
  for (int i = 0; i < OFFERED; i++) {
    assert_heard_once(i, i < CAPACITY ? MFAB_OUTCOME_RELEASED : MFAB_OUTCOME_REFUSED);
    ck_assert_float_eq(ledger.insights[i], i < CAPACITY ? insights[i] : MFAB_NO_INSIGHT);
    ck_assert(i >= CAPACITY || leases[i].item.tag == (uint64_t)i);
  }
  ck_assert_uint_eq(ftm_stats(ftm).refused, OFFERED - CAPACITY);
  ck_assert_uint_eq(ftm_stats(ftm).released, CAPACITY);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_leased_item_keeps_its_slot_and_its_tensor) {
  mfab_ftm_t *ftm = make_placed_ftm(2, _i);
  assert_ok(push_item(ftm, item_tagged(0)));
  assert_ok(push_item(ftm, item_tagged(1)));
  mfab_lease_t lease = expect_tag(ftm, 0);
  assert_status(push_item(ftm, item_tagged(2)), MFAB_FULL);
  settle(ftm);
  ck_assert_uint_eq(ledger.calls[0], 0);
  ck_assert_uint_eq(ftm_stats(ftm).leased, 1);
  ck_assert_uint_eq(ftm_stats(ftm).depth, 1);
  release_now(ftm, lease);
  assert_heard_once(0, MFAB_OUTCOME_RELEASED);
  assert_ok(push_item(ftm, item_tagged(3)));
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(items_that_are_never_popped_are_released_once) {
  mfab_ftm_t *ftm = make_placed_ftm(3, _i);
  mfab_item_t mortal = item_tagged(0);
  mortal.ttl = 1;
  assert_ok(push_item(ftm, mortal));
  assert_ok(mfab_ftm_tick(ftm, 1));
  expect_no_item(ftm);
  for (uint64_t tag = 1; tag <= 4; tag++)
    assert_status(push_item(ftm, item_tagged(tag)), tag < 4 ? MFAB_OK : MFAB_FULL);
  assert_ok(mfab_ftm_destroy(ftm));
  assert_heard_once(0, MFAB_OUTCOME_EXPIRED);
  for (uint64_t tag = 1; tag <= 4; tag++)
    assert_heard_once(tag, tag < 4 ? MFAB_OUTCOME_CLOSED : MFAB_OUTCOME_REFUSED);
}
END_TEST

START_TEST(items_whose_reader_is_gone_are_released_once) {
  mfab_ftm_t *ftm = make_placed_ftm(3, _i);
  assert_ok(push_item(ftm, item_tagged(0)));
  assert_ok(push_item(ftm, item_tagged(1)));
  expect_tag(ftm, 0);
  assert_ok(mfab_ftm_abandon(ftm));
  assert_heard_once(0, MFAB_OUTCOME_CLOSED);
  assert_heard_once(1, MFAB_OUTCOME_CLOSED);
}
END_TEST

static void push_the_next(void *ftm, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)insight;
  if (outcome == MFAB_OUTCOME_RELEASED)
    assert_ok(push_item(ftm, item_tagged(item->tag + 1)));
}

START_TEST(a_callback_may_use_the_mailbox) {
  mfab_ftm_t *ftm = make_placed_ftm(1, _i);
  mfab_item_t item = item_tagged(0);
  assert_ok(mfab_ftm_try_push(ftm, &item, &(mfab_owner_t){push_the_next, ftm}, test_stream));
  release_now(ftm, expect_tag(ftm, 0));
  release_now(ftm, expect_tag(ftm, 1));
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

/* Of 100 items, 10 wait through a pause, 2 of those through two, and the rest through none. */
START_TEST(latency_percentiles_tell_the_slow_items_from_the_rest) {
  const struct timespec pause = {.tv_nsec = 20000000};
  mfab_ftm_t *ftm = make_placed_ftm(16, _i);
  uint64_t start_ns = mfab_clock_ns();
  for (uint64_t tag = 0; tag < 10; tag++) {
    assert_ok(push_item(ftm, item_tagged(tag)));
    if (tag == 1 || tag == 9)
      ck_assert_int_eq(nanosleep(&pause, NULL), 0);
  }
  for (uint64_t tag = 0; tag < 100; tag++) {
    if (tag >= 10)
      assert_ok(push_item(ftm, item_tagged(tag)));
    release_now(ftm, expect_tag(ftm, tag));
  }
  mfab_ftm_stats_t stats = ftm_stats(ftm);
  ck_assert_double_lt(stats.latency_p50_us, stats.latency_p95_us);
  ck_assert_double_ge(stats.latency_p95_us, 20000 * 0.93);
  ck_assert_double_ge(stats.latency_p99_us, 40000 * 0.93);
  ck_assert_double_le(stats.latency_p99_us, (double)(mfab_clock_ns() - start_ns) / 1e3 * 1.07);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(the_histogram_is_within_7_percent_at_every_scale) {
  for (uint64_t value = 1; value < UINT64_MAX / 2; value += value / 13 + 1) {
    mfab_histogram_t histogram = {0};
    histogram.counts[mfab_histogram_bucket(0)] += 49;
    histogram.counts[mfab_histogram_bucket(value)] += 1;
    histogram.counts[mfab_histogram_bucket(UINT64_MAX)] += 50;
    ck_assert_double_eq_tol(mfab_histogram_quantile(&histogram, 0.5) / (double)value, 1, 0.07);
  }
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("focus mailbox");
  TCase *tests = add_ftm_case(suite, "handoff");
  tcase_add_test(tests, a_new_mailbox_is_empty_and_has_the_default_capacity);
  tcase_add_loop_test(tests, any_strided_tensor_arrives_as_it_was_pushed, 0, placement_count());
  tcase_add_test(tests, a_dense_tensor_is_row_major);
  tcase_add_loop_test(tests, bulk_calls_take_the_first_that_fit_and_keep_the_order, 0, placement_count());
  tcase_add_loop_test(tests, a_leased_item_keeps_its_slot_and_its_tensor, 0, placement_count());
  tcase_add_loop_test(tests, items_that_are_never_popped_are_released_once, 0, placement_count());
  tcase_add_loop_test(tests, items_whose_reader_is_gone_are_released_once, 0, placement_count());
  tcase_add_loop_test(tests, a_callback_may_use_the_mailbox, 0, placement_count());
  tcase_add_loop_test(tests, latency_percentiles_tell_the_slow_items_from_the_rest, 0, placement_count());
  tcase_add_test(tests, the_histogram_is_within_7_percent_at_every_scale);
  add_ftm_policies(suite);
  add_ftm_order(suite);
  add_ftm_pools(suite);
  add_ftm_model(suite);
  add_ftm_bad_input(suite);
  add_ftm_matching(suite);
  add_ftm_bundles(suite);
  return suite;
}
