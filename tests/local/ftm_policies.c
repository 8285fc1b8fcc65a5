/* What a focus mailbox does with items that wait too long, or do not fit. */
#include "tests/local/cases.h"

#include "local/ring/pbm_state.h"

static mfab_status_t push_scored(mfab_ftm_t *ftm, uint64_t tag, float score) {
  mfab_item_t item = item_tagged(tag);
  item.score = score;
  item.round = 11;
  item.label = 14;
  item.tile = 12;
  item.producer = 13;
  return push_item(ftm, item);
}

static void push_mortal(mfab_ftm_t *ftm, uint64_t tag, uint32_t ttl) {
  mfab_item_t item = item_tagged(tag);
  item.ttl = ttl;
  assert_ok(push_item(ftm, item));
}

START_TEST(an_item_expires_after_exactly_its_ttl) {
  mfab_ftm_t *ftm = make_placed_ftm(8, _i % placement_count());
  /* The later runs cross 2^31 and 2^32 ticks. */
  assert_ok(mfab_ftm_tick(ftm, (uint32_t[]){0, INT32_MAX, UINT32_MAX}[_i / placement_count()]));
  push_mortal(ftm, 0, 3);
  push_mortal(ftm, 1, 4);
  push_mortal(ftm, 2, UINT32_MAX);
  push_mortal(ftm, 3, 0);
  assert_ok(mfab_ftm_tick(ftm, 2));
  assert_ok(mfab_ftm_tick(ftm, 1));
  release_now(ftm, expect_tag(ftm, 1));
  assert_heard_once(0, MFAB_OUTCOME_EXPIRED);
  assert_ok(mfab_ftm_tick(ftm, UINT32_MAX));
  release_now(ftm, expect_tag(ftm, 3));
  assert_heard_once(2, MFAB_OUTCOME_EXPIRED);
  ck_assert_uint_eq(ftm_stats(ftm).expired, 2);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(ttl_never_frees_a_leased_tensor) {
  mfab_ftm_t *ftm = make_placed_ftm(2, _i);
  push_mortal(ftm, 0, 1);
  mfab_lease_t lease = expect_tag(ftm, 0);
  assert_ok(mfab_ftm_tick(ftm, 100));
  expect_no_item(ftm);
  ck_assert_uint_eq(ledger.total, 0);
  release_now(ftm, lease);
  assert_heard_once(0, MFAB_OUTCOME_RELEASED);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_full_mailbox_drops_the_lowest_score_that_is_not_leased) {
  mfab_ftm_t *ftm = make_ftm((mfab_ftm_options_t){.capacity = 3, .overflow = MFAB_OVERFLOW_DROP});
  const float scores[] = {0.1F, 0.5F, 0.3F, 0.4F, 0.2F, 0.4F};
  assert_ok(push_scored(ftm, 0, scores[0]));
  mfab_lease_t lease = expect_tag(ftm, 0);
  for (int tag = 1; tag < COUNT_OF(scores); tag++)
    assert_ok(push_scored(ftm, tag, scores[tag]));
  assert_heard_once(2, MFAB_OUTCOME_DROPPED);
  assert_heard_once(4, MFAB_OUTCOME_DROPPED);
  assert_heard_once(5, MFAB_OUTCOME_DROPPED);
  release_now(ftm, lease);
  release_now(ftm, expect_tag(ftm, 1));
  release_now(ftm, expect_tag(ftm, 3));
  ck_assert_uint_eq(ftm_stats(ftm).dropped, 3);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

static void expect_demoted(mfab_subscription_t *reader, uint64_t tag, float score) {
  _Alignas(16) unsigned char record[128];
  uint64_t popped = 0;
  assert_ok(mfab_stream_finish(test_device, test_device->setup_stream));
  assert_ok(mfab_pbm_try_pop(reader, record, &popped, test_stream));
  mfab_demoted_t found;
  memcpy(&found, record, sizeof found);
  ck_assert_uint_eq(found.tag, tag);
  ck_assert_float_eq(found.score, score);
  ck_assert(found.round == 11 && found.label == 14 && found.tile == 12 && found.producer == 13);
}

static mfab_ftm_t *make_demoting(mfab_pbm_t *pbm) {
  return make_ftm((mfab_ftm_options_t){.capacity = 1, .overflow = MFAB_OVERFLOW_DEMOTE, .demote_to = pbm});
}

START_TEST(a_demoted_item_becomes_a_record_once_there_is_room) {
  mfab_pbm_t *pbm = make_pbm(1, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_ftm_t *ftm = make_demoting(pbm);
  assert_ok(push_scored(ftm, 0, 0.5F));
  assert_ok(push_scored(ftm, 1, 0.75F));
  assert_ok(push_scored(ftm, 2, 0.25F));
  assert_heard_once(0, MFAB_OUTCOME_DEMOTED);
  assert_heard_once(2, MFAB_OUTCOME_DEMOTED);
  expect_demoted(reader, 0, 0.5F);
  settle(ftm);
  expect_demoted(reader, 2, 0.25F);
  ck_assert_uint_eq(ftm_stats(ftm).demoted, 2);
  assert_ok(mfab_ftm_destroy(ftm));
  assert_heard_once(1, MFAB_OUTCOME_CLOSED);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(items_are_dropped_when_too_many_demotions_wait) {
  mfab_pbm_t *pbm = make_pbm(1, 128);
  subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  ck_assert_uint_eq(push_ids(pbm, 0, 1), 1);
  mfab_ftm_t *ftm = make_demoting(pbm);
  for (uint64_t tag = 0; tag < 1 + 4096 + 5; tag++)
    assert_ok(push_scored(ftm, tag, 0));
  ck_assert_uint_eq(ftm_stats(ftm).demoted, 4096);
  ck_assert_uint_eq(ftm_stats(ftm).dropped, 5);
  assert_heard_once(4097, MFAB_OUTCOME_DROPPED);
  assert_ok(mfab_ftm_destroy(ftm));
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

static mfab_status_t fail_to_wait(mfab_stream_t stream, mfab_event_t event) {
  (void)stream;
  (void)event;
  return mfab_fail(MFAB_ERR_CUDA, "an injected fault");
}

START_TEST(a_push_that_took_its_item_succeeds_though_a_demotion_cannot_leave) {
  mfab_pbm_t *pbm = make_pbm(4, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_ftm_t *ftm = make_demoting(pbm);
  mfab_backend_ops_t real = test_device->ops;
  assert_ok(push_scored(ftm, 0, 0.25F));
  test_device->ops.stream_wait = fail_to_wait;
  mfab_status_t pushed = push_scored(ftm, 1, 0.5F);
  mfab_status_t progressed = mfab_ftm_progress(ftm);
  test_device->ops = real;
  assert_ok(pushed);
  assert_error(progressed, MFAB_ERR_CUDA, "injected");
  settle(ftm);
  expect_demoted(reader, 0, 0.25F);
  assert_ok(mfab_ftm_destroy(ftm));
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_flooding_producer_leaves_room_for_the_others) {
  mfab_ftm_t *ftm = make_ftm((mfab_ftm_options_t){.capacity = 6, .producer_cap = 2, .placement = _i});
  for (uint64_t tag = 0; tag < 30; tag++) {
    mfab_item_t item = item_tagged(tag);
    item.producer = (uint32_t)tag / 10;
    assert_status(push_item(ftm, item), tag % 10 < 2 ? MFAB_OK : MFAB_FULL);
  }
  release_now(ftm, expect_tag(ftm, 0));
  mfab_lease_t held = expect_tag(ftm, 1);
  mfab_item_t other = item_tagged(30);
  other.producer = 1;
  assert_status(push_item(ftm, other), MFAB_FULL);
  assert_ok(push_item(ftm, item_tagged(31)));
  release_now(ftm, held);
  release_now(ftm, expect_tag(ftm, 10));
  ck_assert_uint_eq(ftm_stats(ftm).refused, 25);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

void add_ftm_policies(Suite *suite) {
  TCase *tests = add_ftm_case(suite, "policies");
  tcase_add_loop_test(tests, an_item_expires_after_exactly_its_ttl, 0, 3 * placement_count());
  tcase_add_loop_test(tests, ttl_never_frees_a_leased_tensor, 0, placement_count());
  tcase_add_test(tests, a_full_mailbox_drops_the_lowest_score_that_is_not_leased);
  tcase_add_test(tests, a_demoted_item_becomes_a_record_once_there_is_room);
  tcase_add_test(tests, items_are_dropped_when_too_many_demotions_wait);
  tcase_add_test(tests, a_push_that_took_its_item_succeeds_though_a_demotion_cannot_leave);
  tcase_add_loop_test(tests, a_flooding_producer_leaves_room_for_the_others, 0, placement_count());
}
