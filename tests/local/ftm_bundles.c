/* A fabric's mailbox puts messages together, in orders and with losses that links seldom show. */
#include "tests/local/cases.h"

#include "local/focus/ftm_link.h"
#include "local/focus/item.h"

static mfab_ftm_t *make_linked(mfab_ftm_options_t options) {
  mfab_ftm_t *ftm = make_ftm(options);
  assert_ok(mfab_ftm_link(ftm, 2));
  return ftm;
}

static void announce(mfab_ftm_t *ftm, int origin, uint32_t number, uint32_t parts) {
  mfab_bundle_t *bundle = mfab_bundle_create(number, parts);
  ck_assert_ptr_nonnull(bundle);
  mfab_ftm_expect_message(ftm, origin, bundle);
}

static bool admit(mfab_ftm_t *ftm, int origin, uint32_t number, uint32_t mark, uint64_t tag) {
  mfab_item_t item = item_tagged(tag);
  uint32_t taken = 0;
  item.origin = origin;
  item.reserved[0] = mark;
  item.reserved[1] = number;
  assert_ok(mfab_ftm_admit(ftm, &item, 1, ledger_owner, &taken));
  return taken == 1;
}

static void expect_message(mfab_ftm_t *ftm, uint64_t tag, uint32_t parts) {
  const mfab_bundle_t *bundle = NULL;
  mfab_lease_t lease = expect_tag(ftm, tag);
  assert_ok(mfab_ftm_find_bundle(ftm, &lease, &bundle));
  ck_assert(bundle->parts_come == parts && !mfab_item_is_marked(&lease.item));
  ck_assert_uint_eq(ftm_stats(ftm).leased_bytes, 64 * (uint64_t)parts);
  for (uint32_t i = 0; i < parts; i++)
    ck_assert_uint_eq(bundle->parts[i].tag, tag - parts + i);
  release_now(ftm, lease);
  for (uint64_t part = tag - parts; part <= tag; part++)
    assert_heard_once(part, MFAB_OUTCOME_RELEASED);
  assert_status(mfab_ftm_find_bundle(ftm, &lease, &bundle), MFAB_ERR_STATE);
}

START_TEST(interleaved_messages_pass_through_one_slot) {
  mfab_ftm_t *ftm = make_linked((mfab_ftm_options_t){.capacity = 1});
  ck_assert(!admit(ftm, 0, 0, MFAB_MARK_PART, 0)); /* its envelope has not come */
  announce(ftm, 0, 0, 3);
  announce(ftm, 1, 0, 3);
  for (uint64_t part = 0; part < 3; part++)
    ck_assert(admit(ftm, 0, 0, MFAB_MARK_PART, part) && admit(ftm, 1, 0, MFAB_MARK_PART, 10 + part));
  expect_no_item(ftm);
  ck_assert(admit(ftm, 1, 0, MFAB_MARK_HEAD, 13) && !admit(ftm, 0, 0, MFAB_MARK_HEAD, 3));
  expect_message(ftm, 13, 3);
  ck_assert(admit(ftm, 0, 0, MFAB_MARK_HEAD, 3));
  expect_message(ftm, 3, 3);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_message_that_lacks_a_part_or_its_head_is_dropped_whole) {
  mfab_ftm_t *ftm = make_linked((mfab_ftm_options_t){0});
  announce(ftm, 0, 0, 2);
  announce(ftm, 0, 1, 1);
  announce(ftm, 0, 2, 1);
  ck_assert(admit(ftm, 0, 0, MFAB_MARK_PART, 0) && admit(ftm, 0, 0, MFAB_MARK_HEAD, 1));
  ck_assert(admit(ftm, 0, 1, MFAB_MARK_PART, 2));
  ck_assert(admit(ftm, 0, 2, MFAB_MARK_PART, 3) && admit(ftm, 0, 2, MFAB_MARK_HEAD, 4));
  expect_message(ftm, 4, 1);
  for (uint64_t tag = 0; tag < 3; tag++)
    assert_heard_once(tag, MFAB_OUTCOME_DROPPED);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(half_a_message_ends_with_its_sender_or_the_mailbox) {
  mfab_ftm_t *ftm = make_linked((mfab_ftm_options_t){0});
  for (int origin = 0; origin < 2; origin++) {
    announce(ftm, origin, 0, 2);
    ck_assert(admit(ftm, origin, 0, MFAB_MARK_PART, (uint64_t)origin));
  }
  mfab_ftm_forget_messages(ftm, 1);
  assert_heard_once(1, MFAB_OUTCOME_LOST);
  expect_no_item(ftm);
  assert_ok(mfab_ftm_destroy(ftm));
  assert_heard_once(0, MFAB_OUTCOME_CLOSED);
}
END_TEST

START_TEST(a_full_mailbox_sheds_a_message_whole) {
  mfab_ftm_t *ftm = make_linked((mfab_ftm_options_t){.capacity = 1, .overflow = MFAB_OVERFLOW_DROP});
  announce(ftm, 0, 0, 1);
  ck_assert(admit(ftm, 1, 0, 0, 0) && admit(ftm, 0, 0, MFAB_MARK_PART, 1));
  ck_assert(admit(ftm, 0, 0, MFAB_MARK_HEAD, 2));
  assert_heard_once(1, MFAB_OUTCOME_DROPPED);
  assert_heard_once(2, MFAB_OUTCOME_DROPPED);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(a_part_too_many_is_the_peers_error) {
  mfab_ftm_t *ftm = make_linked((mfab_ftm_options_t){0});
  mfab_item_t item = item_tagged(0);
  item.reserved[0] = MFAB_MARK_PART;
  announce(ftm, 0, 0, 0);
  assert_status(mfab_ftm_admit(ftm, &item, 1, ledger_owner, &(uint32_t){0}), MFAB_ERR_PEER);
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

START_TEST(only_one_item_of_an_awaited_rank_passes_the_capacity) {
  mfab_ftm_t *ftm = make_linked((mfab_ftm_options_t){.capacity = 1});
  mfab_match_t match = {.by_origin = true, .origin = 1, .by_tag = true, .tag = 9};
  mfab_lease_t lease;
  ck_assert(admit(ftm, 0, 0, 0, 0) && !admit(ftm, 1, 0, 0, 1));
  assert_status(mfab_ftm_try_pop_matching(ftm, &match, &lease, 1, &(uint32_t){0}, test_stream), MFAB_EMPTY);
  ck_assert(!admit(ftm, 0, 0, 0, 2) && admit(ftm, 1, 0, 0, 1) && !admit(ftm, 1, 0, 0, 3));
  assert_status(mfab_ftm_try_pop_matching(ftm, &match, &lease, 1, &(uint32_t){0}, test_stream), MFAB_FULL);
  ck_assert(!admit(ftm, 1, 0, 0, 3));
  assert_ok(mfab_ftm_destroy(ftm));
}
END_TEST

void add_ftm_bundles(Suite *suite) {
  TCase *tests = add_ftm_case(suite, "bundles");
  tcase_add_test(tests, interleaved_messages_pass_through_one_slot);
  tcase_add_test(tests, a_message_that_lacks_a_part_or_its_head_is_dropped_whole);
  tcase_add_test(tests, half_a_message_ends_with_its_sender_or_the_mailbox);
  tcase_add_test(tests, a_full_mailbox_sheds_a_message_whole);
  tcase_add_test(tests, a_part_too_many_is_the_peers_error);
  tcase_add_test(tests, only_one_item_of_an_awaited_rank_passes_the_capacity);
}
