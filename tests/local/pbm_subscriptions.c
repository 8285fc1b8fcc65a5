/* Broadcast: readers that join, leave, lag and miss. */
#include "tests/local/cases.h"

START_TEST(sixteen_subscriptions_each_see_what_follows_their_joining) {
  mfab_pbm_t *pbm = make_pbm(300, 128);
  mfab_subscription_t *readers[MFAB_PBM_MAX_SUBSCRIPTIONS];
  uint64_t memory_bytes = pbm_stats(pbm).memory_bytes;
  for (uint64_t next = 0; next < 1000; next += 16 * 7) {
    for (int i = 0; i < 16; i++) {
      readers[i] = subscribe(pbm, i % 3 ? MFAB_DELIVERY_RELIABLE : MFAB_DELIVERY_LOSSY);
      ck_assert_uint_eq(push_ids(pbm, next + i * 7, 7), 7);
    }
    mfab_subscription_t *extra = NULL;
    assert_error(mfab_pbm_subscribe(pbm, MFAB_DELIVERY_LOSSY, &extra, test_stream), MFAB_ERR_LIMIT,
                 "at most 16");
    ck_assert_uint_eq(pbm_stats(pbm).subscriptions, 16);
    ck_assert_uint_eq(pbm_stats(pbm).memory_bytes, memory_bytes);
    for (int i = 0; i < 16; i++) {
      expect_ids(readers[i], 300, next + i * 7, (16 - i) * 7);
      assert_ok(mfab_pbm_unsubscribe(readers[i], test_stream));
    }
  }
  ck_assert_uint_eq(pbm_stats(pbm).subscriptions, 0);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(the_slowest_reader_holds_producers_back_until_it_leaves) {
  mfab_pbm_t *pbm = make_pbm(10, 128);
  mfab_subscription_t *fast = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *slow = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  ck_assert_uint_eq(push_ids(pbm, 0, 10), 10);
  expect_ids(fast, 10, 0, 10);
  ck_assert_uint_eq(push_ids(pbm, 10, 1), 0);
  expect_ids(slow, 3, 0, 3);
  ck_assert_uint_eq(push_ids(pbm, 10, 10), 3);
  ck_assert_uint_eq(pbm_stats(pbm).depth, 10);
  assert_ok(mfab_pbm_unsubscribe(slow, test_stream));
  ck_assert_uint_eq(pbm_stats(pbm).depth, 3);
  ck_assert_uint_eq(push_ids(pbm, 13, 10), 7);
  expect_ids(fast, 10, 10, 10);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_mailbox_with_no_reader_takes_records_and_keeps_none) {
  mfab_pbm_t *pbm = make_pbm(4, 128);
  for (uint64_t next = 0; next < 40; next += 4)
    ck_assert_uint_eq(push_ids(pbm, next, 4), 4);
  mfab_subscription_t *late = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  expect_ids(late, 4, 0, 0);
  ck_assert_uint_eq(push_ids(pbm, 40, 5), 4);
  expect_ids(late, 5, 40, 4);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_lossy_reader_holds_nobody_back_and_counts_what_it_missed) {
  uint64_t capacity = (uint64_t[]){1, 5, 700, 3000}[_i];
  uint64_t total = 7 * capacity;
  mfab_pbm_t *pbm = make_pbm(capacity, 256);
  mfab_subscription_t *lossy = subscribe(pbm, MFAB_DELIVERY_LOSSY);
  for (uint64_t next = 0; next < total; next += capacity)
    ck_assert_uint_eq(push_ids(pbm, next, capacity), capacity);
  ck_assert_uint_eq(subscription_stats(lossy).missed, total - capacity);
  ck_assert_uint_eq(subscription_stats(lossy).depth, capacity);
  expect_ids(lossy, capacity + 1, total - capacity, capacity);
  expect_ids(lossy, 1, 0, 0);
  mfab_subscription_stats_t stats = subscription_stats(lossy);
  ck_assert_uint_eq(stats.missed, total - capacity);
  ck_assert_uint_eq(stats.popped, capacity);
  ck_assert_uint_eq(stats.depth, 0);
  ck_assert_uint_eq(pbm_stats(pbm).refused, 0);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

void add_pbm_subscriptions(Suite *suite) {
  TCase *tests = tcase_create("subscriptions");
  tcase_add_test(tests, sixteen_subscriptions_each_see_what_follows_their_joining);
  tcase_add_test(tests, the_slowest_reader_holds_producers_back_until_it_leaves);
  tcase_add_test(tests, a_mailbox_with_no_reader_takes_records_and_keeps_none);
  tcase_add_loop_test(tests, a_lossy_reader_holds_nobody_back_and_counts_what_it_missed, 0, 4);
  suite_add_tcase(suite, tests);
}
