/* A source that is cut from its sender, and given to that sender's next life. Rank 1 sends, and rank 0 pops.
 */
#include "local/ring/split_relink.h"
#include "tests/support/harness.h"

#include <stdlib.h>

enum { RANKS = 2, CAPACITY = 300, WORDS = 128 / sizeof(uint64_t) };

static const mfab_split_sizes_t sizes[RANKS] = {{CAPACITY, CAPACITY, CAPACITY, true},
                                                {CAPACITY, CAPACITY, CAPACITY, true}};
static mfab_split_rings_t reader;
static mfab_split_rings_t sender;
static mfab_scope_t scope;
static uint64_t records[2 * CAPACITY][WORDS];

static bool is_mapped(const void *context, int rank, int peer) {
  (void)context;
  (void)rank;
  (void)peer;
  return true;
}

static void open_alone(mfab_split_rings_t *rings, int rank) {
  mfab_split_plan_t plan = {.rank = rank,
                            .size = RANKS,
                            .record_bytes = sizeof *records,
                            .sizes = sizes,
                            .is_mapped = is_mapped,
                            .relinks = true};
  void *inboxes[RANKS] = {0};
  assert_ok(mfab_split_create(test_device, &plan, rings));
  inboxes[rank] = rings->inbox->memory;
  assert_ok(mfab_split_connect(rings, &plan, inboxes));
  assert_ok(mfab_split_cut(rings, 1 - rank, test_stream));
}

static void close_rings(mfab_split_rings_t *rings) {
  assert_ok(mfab_pbm_destroy(rings->outbox));
  assert_ok(mfab_pbm_destroy(rings->inbox));
  free(rings->peers);
}

/* A new life of the sender, whose broadcasts begin `gap` past the end of its last one's. */
static void start_sender(uint64_t gap) {
  mfab_split_places_t at_reader;
  mfab_split_places_t at_sender;
  open_alone(&sender, 1);
  assert_ok(mfab_split_vacate(&reader, 1, &at_reader, test_stream));
  assert_ok(mfab_split_vacate(&sender, 0, &at_sender, test_stream));
  ck_assert(mfab_split_places_fit(&sender, 0, &at_reader, reader.inbox->memory_bytes));
  ck_assert(!mfab_split_places_fit(&sender, 0, &at_reader, at_reader.records[MFAB_DIRECT]));
  uint64_t positions[MFAB_WAYS] = {at_reader.ends[MFAB_BROADCAST] + gap, 0};
  assert_ok(mfab_split_restart(&sender, &sender.outbox->ring, positions[MFAB_BROADCAST], test_stream));
  assert_ok(mfab_split_aim(&sender, 0, reader.inbox->memory, &at_reader, true, test_stream));
  assert_ok(mfab_split_resume(&reader, 1, sender.inbox->memory, &at_sender, positions, test_stream));
}

static uint64_t push(uint64_t first, uint64_t count) {
  uint64_t pushed = 0;
  for (uint64_t i = 0; i < count; i++)
    records[i][0] = records[i][WORDS - 1] = first + i;
  ck_assert_int_ge(
      mfab_pbm_try_push_bulk(sender.outbox, records, sizeof *records, count, &pushed, test_stream), 0);
  return pushed;
}

/* The next records are these, and unless `has_more` there are no others. */
static void expect(mfab_subscription_t *subscription, uint64_t first, uint64_t count, bool has_more) {
  uint64_t popped = 0;
  ck_assert_int_ge(mfab_pbm_try_pop_bulk(subscription, records, count + !has_more, &popped, test_stream), 0);
  ck_assert_uint_eq(popped, count);
  for (uint64_t i = 0; i < count; i++)
    ck_assert(records[i][0] == first + i && records[i][WORDS - 1] == first + i);
}

static mfab_subscription_t *subscribe(mfab_delivery_t delivery) {
  mfab_subscription_t *subscription = NULL;
  assert_ok(mfab_pbm_subscribe(reader.inbox, delivery, &subscription, test_stream));
  return subscription;
}

static uint64_t missed_by(mfab_subscription_t *subscription) {
  mfab_subscription_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_subscription_get_stats(subscription, &stats, test_stream));
  return stats.missed;
}

/* The sender wakes, and pushes records that must never be seen. */
static void evict_and_restart(uint64_t gap) {
  assert_ok(mfab_split_cut(&reader, 1, test_stream));
  ck_assert_uint_gt(push(900000, 20), 0);
  close_rings(&sender);
  start_sender(gap);
}

static void set_up(void) {
  assert_ok(mfab_device_enter(test_device, &scope));
  open_alone(&reader, 0);
  start_sender(0);
}

static void tear_down(void) {
  close_rings(&sender);
  close_rings(&reader);
  assert_ok(mfab_device_leave(test_device, &scope, MFAB_OK));
}

START_TEST(a_sealed_source_ends_where_it_was_cut) {
  mfab_subscription_t *subscription = subscribe(MFAB_DELIVERY_RELIABLE);
  ck_assert_uint_eq(push(0, 7), 7);
  assert_ok(mfab_split_cut(&reader, 1, test_stream));
  ck_assert_uint_eq(push(7, 50), 50);
  expect(subscription, 0, 7, false);
}
END_TEST

START_TEST(the_next_life_overwrites_no_unread_record) {
  mfab_subscription_t *subscription = subscribe(MFAB_DELIVERY_RELIABLE);
  uint64_t next = 0;
  for (uint64_t life = 0; life < 9; life++) {
    uint64_t unread = push(next, 101 + 17 * life);
    ck_assert_uint_eq(unread, 101 + 17 * life);
    evict_and_restart(0);
    expect(subscription, next, 1, true);
    uint64_t more = push(next + unread, sizeof records / sizeof *records);
    ck_assert_uint_ge(unread - 1 + more, CAPACITY);
    expect(subscription, next + 1, unread - 1 + more, false);
    next += unread + more;
  }
  ck_assert_uint_eq(missed_by(subscription), 0);
}
END_TEST

START_TEST(records_wait_across_lives_for_the_first_subscription) {
  ck_assert_uint_eq(push(0, 33), 33);
  evict_and_restart(0);
  ck_assert_uint_eq(push(33, 5), 5);
  expect(subscribe(MFAB_DELIVERY_RELIABLE), 0, 38, false);
}
END_TEST

START_TEST(a_gap_is_skipped_and_what_was_unread_is_missed) {
  static const uint64_t gaps[] = {1, 21, 100 * CAPACITY + 1};
  mfab_subscription_t *quick = subscribe(MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *slow = subscribe(_i % 2 ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE);
  ck_assert_uint_eq(push(0, 41), 41);
  expect(quick, 0, 41, false);
  expect(slow, 0, 30, true);
  evict_and_restart(gaps[_i / 2]);
  for (uint64_t lap = 0; lap < 3; lap++) {
    ck_assert_uint_eq(push(1000 * lap, CAPACITY), CAPACITY);
    expect(quick, 1000 * lap, CAPACITY, false);
    expect(slow, 1000 * lap, CAPACITY, false);
  }
  ck_assert_uint_eq(missed_by(quick), 0);
  ck_assert_uint_eq(missed_by(slow), 11);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("relink");
  TCase *sources = tcase_create("sources");
  tcase_add_checked_fixture(sources, set_up, tear_down);
  tcase_add_test(sources, a_sealed_source_ends_where_it_was_cut);
  tcase_add_test(sources, the_next_life_overwrites_no_unread_record);
  tcase_add_test(sources, records_wait_across_lives_for_the_first_subscription);
  tcase_add_loop_test(sources, a_gap_is_skipped_and_what_was_unread_is_missed, 0, 6);
  suite_add_tcase(suite, sources);
  return suite;
}
