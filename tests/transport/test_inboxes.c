/* Records between two ranks: what an inbox holds, and the views that kernels of the first release get. */
#include "tests/local/records.h"
#include "tests/transport/job.h"

#include <mailfab/detail/ring.h>

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { FIRST_LAYOUT = 0x4d460002, RECORD_BYTES = 128, DEFAULT_MAILBOX = 65536, SMALL_MAILBOX = 300 };

/* A loop's index has a bit for each choice. */
enum { OVER_MPI = 1, DIRECTED = 2, RELAYED = 4 };

static unsigned char *records;
static bool directed;

static void open_pair(int choices, uint64_t mailbox_records) {
  mfab_fabric_options_t options = {.mailbox_records = mailbox_records,
                                   .lane_bytes = mailbox_records * RECORD_BYTES};
  if (choices & OVER_MPI)
    options.transport = MFAB_LINK_MPI;
  job_open(options);
  directed = choices & DIRECTED;
  records = malloc((size_t)(DEFAULT_MAILBOX + 1) * RECORD_BYTES);
  ck_assert_ptr_nonnull(records);
}

static void close_pair(void) {
  job_barrier();
  job_close();
  free(records);
}

static mfab_subscription_t *subscribe(mfab_pbm_t *pbm, mfab_delivery_t delivery) {
  mfab_subscription_t *subscription = NULL;
  assert_ok(mfab_pbm_subscribe(pbm, delivery, &subscription, job.stream));
  return subscription;
}

static void attach_old_producer(void) {
  mfab_pbm_view_t view;
  assert_ok(mfab_pbm_attach(mfab_fabric_outbox(job.fabric), FIRST_LAYOUT, &view));
  ck_assert_uint_eq(view.layout, FIRST_LAYOUT);
  ck_assert_uint_eq(view.side, 0);
}

static void attach_old_consumer(mfab_subscription_t *subscription) {
  mfab_pbm_view_t view;
  assert_ok(mfab_subscription_attach(subscription, FIRST_LAYOUT, &view));
  ck_assert_uint_eq(view.layout, FIRST_LAYOUT);
  ck_assert_uint_ne(view.side, 0);
}

static mfab_pbm_stats_t pbm_stats(mfab_pbm_t *pbm) {
  mfab_pbm_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_pbm_get_stats(pbm, &stats, job.stream));
  return stats;
}

static mfab_subscription_stats_t subscription_stats(mfab_subscription_t *subscription) {
  mfab_subscription_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_subscription_get_stats(subscription, &stats, job.stream));
  return stats;
}

static uint64_t offer(uint64_t first_id, uint64_t count) {
  uint64_t taken = 0;
  for (uint64_t i = 0; i < count; i++)
    record_fill(records + i * RECORD_BYTES, RECORD_BYTES, first_id + i);
  mfab_status_t status =
      directed ? mfab_fabric_try_send_records(job.fabric, job.next, records, count, &taken, job.stream)
               : mfab_pbm_try_push_bulk(mfab_fabric_outbox(job.fabric), records, RECORD_BYTES, count, &taken,
                                        job.stream);
  assert_status(status, taken == count ? MFAB_OK : MFAB_FULL);
  assert_ok(mfab_stream_finish(job.device, job.stream));
  return taken;
}

static void send_all(uint64_t first_id, uint64_t count) {
  double start_s = job_now_s();
  for (uint64_t sent = offer(first_id, count); sent < count; sent += offer(first_id + sent, count - sent))
    job_poll(start_s);
}

/* One pop of all that there is. */
static uint64_t pop(mfab_subscription_t *subscription) {
  uint64_t popped = 0;
  mfab_status_t status =
      mfab_pbm_try_pop_bulk(subscription, records, DEFAULT_MAILBOX + 1, &popped, job.stream);
  assert_status(status, popped > 0 ? MFAB_OK : MFAB_EMPTY);
  return popped;
}

static void check_popped(uint64_t first_id, uint64_t count) {
  for (uint64_t i = 0; i < count; i++) {
    const unsigned char *record = records + i * RECORD_BYTES;
    if (!record_is_whole(record, RECORD_BYTES) || record_id(record) != first_id + i)
      ck_abort_msg("record %ju is damaged or out of order", (uintmax_t)(first_id + i));
  }
}

static void expect_only(mfab_subscription_t *subscription, uint64_t first_id, uint64_t count) {
  ck_assert_uint_eq(pop(subscription), count);
  check_popped(first_id, count);
}

/* Collective. */
static void deliver(void) {
  job_flush();
  job_barrier();
}

START_TEST(one_pop_gets_a_whole_mailbox_after_a_flush_and_a_barrier) {
  open_pair(_i, 0);
  mfab_subscription_t *reader = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  if (_i & RELAYED) {
    attach_old_producer();
    attach_old_consumer(reader);
  }
  for (uint64_t first_id = 0; first_id <= DEFAULT_MAILBOX; first_id += DEFAULT_MAILBOX) {
    job_barrier();
    send_all(first_id, DEFAULT_MAILBOX);
    deliver();
    expect_only(reader, first_id, DEFAULT_MAILBOX);
  }
  close_pair();
}
END_TEST

START_TEST(an_inbox_with_only_lossy_subscriptions_holds_no_sender_back) {
  enum { TOTAL = 20 * SMALL_MAILBOX };
  open_pair(_i, SMALL_MAILBOX);
  mfab_subscription_t *reader = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_LOSSY);
  if (_i & RELAYED)
    attach_old_consumer(reader);
  job_barrier();
  send_all(0, TOTAL);
  deliver();
  uint64_t popped = pop(reader);
  ck_assert_uint_ge(popped, SMALL_MAILBOX);
  check_popped(TOTAL - popped, popped);
  mfab_subscription_stats_t stats = subscription_stats(reader);
  ck_assert_uint_eq(stats.popped, popped);
  if (!(_i & RELAYED)) /* what is lost before a relay is not counted behind it */
    ck_assert_uint_eq(stats.missed, TOTAL - popped);
  close_pair();
}
END_TEST

/* Sends the records from `sent` on, and pops all `total` in order and no more. */
static void exchange_the_rest(mfab_subscription_t *reader, uint64_t sent, uint64_t total) {
  uint64_t heard = 0;
  for (double start_s = job_now_s(); sent < total || heard < total; job_poll(start_s)) {
    sent += sent < total ? offer(sent, total - sent) : 0;
    uint64_t popped = pop(reader);
    check_popped(heard, popped);
    heard += popped;
  }
  deliver();
  expect_only(reader, 0, 0);
}

/* Some records are on their way when the old kernels attach, and the rest pass through full rings. */
START_TEST(records_keep_their_order_through_views_of_the_first_release) {
  enum { EARLY = 100, TOTAL = 10 * SMALL_MAILBOX };
  open_pair(_i, SMALL_MAILBOX);
  mfab_subscription_t *reader = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  send_all(0, EARLY);
  deliver();
  attach_old_producer();
  attach_old_consumer(reader);
  ck_assert_uint_eq(subscription_stats(reader).depth, EARLY);
  job_barrier();
  exchange_the_rest(reader, EARLY, TOTAL);
  mfab_subscription_stats_t stats = subscription_stats(reader);
  ck_assert_uint_eq(stats.popped, TOTAL);
  ck_assert_uint_eq(stats.missed + stats.depth, 0);
  ck_assert_uint_eq(pbm_stats(mfab_fabric_outbox(job.fabric)).pushed, directed ? 0 : TOTAL);
  ck_assert_uint_eq(pbm_stats(mfab_fabric_inbox(job.fabric)).pushed, TOTAL);
  ck_assert_uint_eq(job_traffic().records_sent, TOTAL);
  ck_assert_uint_eq(job_traffic().records_received, TOTAL);
  close_pair();
}
END_TEST

/* Nobody pops, so the relay finds no room for what it holds. */
START_TEST(a_relay_without_room_holds_its_sender_back_and_loses_nothing) {
  enum { TURNS = 100, TOTAL = 20 * SMALL_MAILBOX };
  open_pair(_i, SMALL_MAILBOX);
  mfab_subscription_t *reader = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  attach_old_producer();
  attach_old_consumer(reader);
  job_barrier();
  uint64_t sent = 0;
  double start_s = job_now_s();
  for (int full_turns = 0; full_turns < TURNS; job_poll(start_s)) {
    sent += offer(sent, TOTAL - sent);
    ck_assert_uint_lt(sent, TOTAL);
    bool is_full = sent > SMALL_MAILBOX && subscription_stats(reader).depth >= SMALL_MAILBOX;
    uint64_t full_ranks = job_share(0, is_full);
    full_ranks += job_share(1, is_full);
    full_turns += full_ranks == 2;
  }
  job_barrier();
  exchange_the_rest(reader, sent, TOTAL);
  close_pair();
}
END_TEST

/* The first subscription's view is old, and the second has none. */
START_TEST(a_subscription_with_an_old_view_leaves_without_harm_to_the_others) {
  open_pair(_i, SMALL_MAILBOX);
  mfab_subscription_t *old = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *plain = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  attach_old_consumer(old);
  for (uint64_t lap = 0; lap < 4; lap++) {
    job_barrier();
    send_all(lap * SMALL_MAILBOX, SMALL_MAILBOX);
    deliver();
    expect_only(plain, lap * SMALL_MAILBOX, SMALL_MAILBOX);
    if (lap == 0) {
      ck_assert_uint_eq(subscription_stats(old).depth, SMALL_MAILBOX);
      assert_ok(mfab_pbm_unsubscribe(old, job.stream));
    }
  }
  close_pair();
}
END_TEST

START_TEST(a_rank_with_old_views_pops_its_own_pushes_with_no_call_between) {
  enum { COUNT = 7, TURNS = 20 };
  open_pair(_i, SMALL_MAILBOX);
  mfab_pbm_t *inbox = mfab_fabric_inbox(job.fabric);
  mfab_subscription_t *of_outbox = subscribe(mfab_fabric_outbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *of_inbox = subscribe(inbox, MFAB_DELIVERY_RELIABLE);
  attach_old_producer();
  attach_old_consumer(of_inbox);
  for (uint64_t turn = 0; turn < TURNS; turn++) {
    uint64_t pushed = 0;
    record_fill(records, RECORD_BYTES, turn);
    assert_ok(mfab_pbm_try_push(inbox, records, RECORD_BYTES, &pushed, job.stream));
    expect_only(of_inbox, turn, 1);
  }
  job_barrier();
  for (uint64_t turn = 0; turn < TURNS; turn++) {
    ck_assert_uint_eq(offer(turn * COUNT, COUNT), COUNT);
    expect_only(of_outbox, turn * COUNT, COUNT);
  }
  deliver();
  expect_only(of_inbox, 0, TURNS * COUNT);
  close_pair();
}
END_TEST

/* On the CPU backend the host can take a kernel's steps, and stop between them. */
typedef struct open_push {
  mfab_pbm_view_t ring;
  mfab_ring_span_t span;
} open_push_t;

static open_push_t begin_push(uint64_t first_id, uint32_t count) {
  open_push_t push;
  assert_ok(mfab_fabric_attach_peer(job.fabric, job.next, MFAB_RING_LAYOUT, &push.ring));
  push.span = mfab_sender_claim(&push.ring, mfab_team_alone(), &(mfab_ring_cursor_t){0}, count);
  ck_assert_uint_eq(push.span.count, count);
  for (uint32_t i = 0; i < count; i++)
    record_fill(mfab_ring_record(&push.ring, push.span, i), RECORD_BYTES, first_id + i);
  return push;
}

static void end_push(const open_push_t *push) {
  mfab_sender_finish(&push->ring, mfab_team_alone(), push->span);
}

static void *end_push_later(void *push) {
  (void)nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
  end_push(push);
  return NULL;
}

START_TEST(a_flush_covers_a_push_that_ended_beside_a_newer_claim) {
  pthread_t thread;
  open_pair(_i, DEFAULT_MAILBOX);
  mfab_subscription_t *subscription = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  open_push_t older = begin_push(0, 1);
  open_push_t newer = begin_push(1, 1);
  end_push(&older);
  ck_assert_int_eq(pthread_create(&thread, NULL, end_push_later, &newer), 0);
  deliver();
  uint64_t popped = pop(subscription);
  ck_assert_int_eq(pthread_join(thread, NULL), 0);
  ck_assert_uint_ge(popped, 1);
  check_popped(0, popped);
  deliver();
  close_pair();
}
END_TEST

START_TEST(a_stream_of_overlapping_pushes_moves_before_it_ends) {
  enum { COUNT = 2048 };
  open_pair(_i, DEFAULT_MAILBOX);
  mfab_subscription_t *subscription = subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE);
  open_push_t older = begin_push(0, COUNT);
  open_push_t newer = begin_push(COUNT, 1);
  end_push(&older);
  for (double start_s = job_now_s(); subscription_stats(subscription).depth < COUNT;)
    job_poll(start_s);
  expect_only(subscription, 0, COUNT);
  job_barrier();
  end_push(&newer);
  deliver();
  expect_only(subscription, COUNT, 1);
  close_pair();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("inboxes");
  TCase *tests = tcase_create("inboxes");
  job_start_mpi();
  tcase_add_loop_test(tests, one_pop_gets_a_whole_mailbox_after_a_flush_and_a_barrier, 0, 2 * RELAYED);
  tcase_add_loop_test(tests, an_inbox_with_only_lossy_subscriptions_holds_no_sender_back, 0, 2 * RELAYED);
  tcase_add_loop_test(tests, records_keep_their_order_through_views_of_the_first_release, 0, RELAYED);
  tcase_add_loop_test(tests, a_relay_without_room_holds_its_sender_back_and_loses_nothing, 0, RELAYED);
  tcase_add_loop_test(tests, a_subscription_with_an_old_view_leaves_without_harm_to_the_others, 0, RELAYED);
  tcase_add_loop_test(tests, a_rank_with_old_views_pops_its_own_pushes_with_no_call_between, 0, DIRECTED);
  if (test_backend == MFAB_BACKEND_CPU) {
    tcase_add_loop_test(tests, a_flush_covers_a_push_that_ended_beside_a_newer_claim, 0, DIRECTED);
    tcase_add_loop_test(tests, a_stream_of_overlapping_pushes_moves_before_it_ends, 0, DIRECTED);
  }
  suite_add_tcase(suite, tests);
  return suite;
}
