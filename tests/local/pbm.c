/* The peripheral mailbox with one reader: capacity, order, padding and the range of its counters. */
#include "tests/local/cases.h"

#include "local/ring/pbm_state.h"

#include <stdlib.h>

START_TEST(a_new_mailbox_is_empty_and_has_the_default_shape) {
  mfab_pbm_t *pbm = NULL;
  assert_ok(mfab_pbm_create(test_device, NULL, &pbm));
  expect_ids(subscribe(pbm, MFAB_DELIVERY_RELIABLE), 1, 0, 0);
  mfab_pbm_stats_t stats = pbm_stats(pbm);
  ck_assert_uint_eq(stats.capacity, 65536);
  ck_assert_uint_eq(stats.record_bytes, 128);
  ck_assert_uint_eq(stats.subscriptions, 1);
  ck_assert_uint_eq(stats.pushed + stats.refused + stats.depth, 0);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

static const uint64_t capacities[] = {1, 2, 3, 7, 100, 255, 256, 257, 1000, 4099};

START_TEST(capacity_is_exact_on_every_lap) {
  uint64_t capacity = capacities[_i / 2];
  mfab_pbm_t *pbm = make_pbm(capacity, 128U << _i % 2);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  for (uint64_t lap = 0, next = 0; lap < 5; lap++, next += capacity + 1) {
    ck_assert_uint_eq(push_ids(pbm, next, capacity + 3), capacity);
    ck_assert_uint_eq(push_ids(pbm, 0, 1), 0);
    ck_assert_uint_eq(pbm_stats(pbm).depth, capacity);
    expect_ids(reader, 1, next, 1);
    ck_assert_uint_eq(push_ids(pbm, next + capacity, 2), 1);
    expect_ids(reader, capacity + 3, next + 1, capacity);
    expect_ids(reader, 1, 0, 0);
  }
  ck_assert_uint_eq(pbm_stats(pbm).pushed, 5 * (capacity + 1));
  ck_assert_uint_eq(pbm_stats(pbm).refused, 5 * (3 + 1 + 1));
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(single_and_bulk_calls_keep_one_order) {
  mfab_pbm_t *pbm = make_pbm(50, 128U << _i);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  for (uint64_t next = 0; next < 400; next += 20) {
    ck_assert_uint_eq(push_ids(pbm, next, 1) + push_ids(pbm, next + 1, 18) + push_ids(pbm, next + 19, 1), 20);
    expect_ids(reader, 7, next, 7);
    expect_ids(reader, 1, next + 7, 1);
    expect_ids(reader, 50, next + 8, 12);
  }
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

/* The slots are dirty, and the payloads start at an odd address. */
static void check_padding(mfab_pbm_t *pbm, mfab_subscription_t *reader, unsigned char *pinned, size_t bytes) {
  size_t record_bytes = pbm->ring.record_bytes;
  uint64_t *moved = (uint64_t *)pinned;
  unsigned char *payloads = pinned + (bytes < record_bytes ? 17 : 16);
  unsigned char *records = pinned + 1024;
  for (int lap = 0; lap < 2; lap++) {
    ck_assert_uint_eq(push_ids(pbm, 1, 3), 3);
    expect_ids(reader, 3, 1, 3);
  }
  for (size_t i = 0; i < 3 * record_bytes; i++)
    payloads[i] = (unsigned char)(i % 255 + 1);
  finish_queued(mfab_pbm_try_push_bulk(pbm, payloads, bytes, 3, moved, test_stream));
  finish_queued(mfab_pbm_try_pop_bulk(reader, records, 3, moved, test_stream));
  ck_assert_uint_eq(*moved, 3);
  for (size_t i = 0; i < 3; i++) {
    unsigned char expected[256] = {0};
    memcpy(expected, payloads + i * bytes, bytes);
    ck_assert_mem_eq(records + i * record_bytes, expected, record_bytes);
  }
}

START_TEST(payloads_of_every_length_are_padded_with_zeros) {
  uint32_t record_bytes = 128U << _i % 2;
  mfab_pbm_t *pbm = make_pbm(3, record_bytes);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  unsigned char *pinned = test_alloc(MFAB_MEMORY_PINNED, 2048);
  if (_i / 2 == 1)
    subscribe(pbm, MFAB_DELIVERY_LOSSY); /* pushes then store in another way */
  for (size_t bytes = 1; bytes <= record_bytes; bytes++)
    check_padding(pbm, reader, pinned, bytes);
  test_free(MFAB_MEMORY_PINNED, pinned);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(records_are_aligned_to_128_bytes) {
  mfab_pbm_t *pbm = make_pbm(capacities[_i], 128U << _i % 2);
  ck_assert_uint_eq((uintptr_t)push_view(pbm).records % 128, 0);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(bookkeeping_takes_under_5_percent_above_1_mib) {
  uint32_t record_bytes = 128U << _i;
  for (uint64_t bytes = 1 << 20; bytes <= 32 << 20; bytes *= 2)
    for (int step = 0; step < 3; step++) {
      uint64_t least = bytes / record_bytes;
      uint64_t capacity = (uint64_t[]){least + 1, least * 3 / 2 + 1, least * 2 - 1}[step];
      mfab_pbm_t *pbm = make_pbm(capacity, record_bytes);
      uint64_t memory_bytes = pbm_stats(pbm).memory_bytes;
      ck_assert_uint_ge(memory_bytes, capacity * record_bytes);
      ck_assert_uint_lt(memory_bytes * 100, capacity * record_bytes * 105);
      assert_ok(mfab_pbm_destroy(pbm));
    }
}
END_TEST

/* Further on, the numbers of segments and of laps cross 2^32, and the tallies wrap. */
static const int boundary_bits[] = {31, 32, 34, 41, 42, 62};

START_TEST(counters_cross_2_31_and_2_32_full_and_empty) {
  uint64_t capacity = _i % 2 ? 600 : 3;
  uint64_t boundary = 1ULL << boundary_bits[_i / 2];
  uint64_t leads[] = {0, 1, capacity, capacity + 1, 2 * capacity};
  for (int lead = 0; lead < COUNT_OF(leads); lead++) {
    mfab_pbm_t *pbm = make_pbm_at(capacity, 128, boundary - leads[lead]);
    mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
    mfab_subscription_t *lossy = subscribe(pbm, MFAB_DELIVERY_LOSSY);
    for (uint64_t next = 0; next < 4 * capacity; next += capacity) {
      expect_ids(reader, 1, 0, 0);
      ck_assert_uint_eq(push_ids(pbm, next, capacity + 1), capacity);
      ck_assert_uint_eq(push_ids(pbm, 0, 1), 0);
      expect_ids(reader, capacity + 1, next, capacity);
    }
    expect_ids(lossy, capacity, 3 * capacity, capacity);
    ck_assert_uint_eq(subscription_stats(lossy).missed, 3 * capacity);
    ck_assert_uint_eq(subscription_stats(reader).popped, 4 * capacity);
    ck_assert_uint_eq(pbm_stats(pbm).pushed, 4 * capacity);
    assert_ok(mfab_pbm_destroy(pbm));
  }
}
END_TEST

START_TEST(the_count_of_refusals_crosses_2_32) {
  mfab_pbm_t *pbm = make_pbm(1, 128);
  subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  ck_assert_uint_eq(push_ids(pbm, 0, 1), 1);
  /* A full mailbox reads none of what it is offered. */
  uint64_t *pushed = test_alloc(MFAB_MEMORY_PINNED, 256);
  finish_queued(mfab_pbm_try_push_bulk(pbm, pushed + 2, 1, (1ULL << 32) + 5, pushed, test_stream));
  ck_assert_uint_eq(*pushed, 0);
  ck_assert_uint_eq(pbm_stats(pbm).refused, (1ULL << 32) + 5);
  test_free(MFAB_MEMORY_PINNED, pushed);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("peripheral mailbox");
  TCase *tests = tcase_create("ring");
  tcase_add_test(tests, a_new_mailbox_is_empty_and_has_the_default_shape);
  tcase_add_loop_test(tests, capacity_is_exact_on_every_lap, 0, 2 * COUNT_OF(capacities));
  tcase_add_loop_test(tests, single_and_bulk_calls_keep_one_order, 0, 2);
  tcase_add_loop_test(tests, payloads_of_every_length_are_padded_with_zeros, 0, 4);
  tcase_add_loop_test(tests, records_are_aligned_to_128_bytes, 0, COUNT_OF(capacities));
  tcase_add_loop_test(tests, bookkeeping_takes_under_5_percent_above_1_mib, 0, 2);
  tcase_add_loop_test(tests, counters_cross_2_31_and_2_32_full_and_empty, 0, 2 * COUNT_OF(boundary_bits));
  tcase_add_test(tests, the_count_of_refusals_crosses_2_32);
  suite_add_tcase(suite, tests);
  add_pbm_subscriptions(suite);
  add_pbm_buffers(suite);
  add_pbm_model(suite);
  add_pbm_bad_input(suite);
  return suite;
}
