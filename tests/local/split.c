/* Split rings, a call at a time. A record's id is its sender above its place in the ring. */
#include "tests/local/split_rig.h"

enum { MOST_RECORDS = 24000 };

static const uint64_t capacities[] = {1, 2, 255, 256, 1000, 4097};

static node_t node;
static caller_t caller;

static void open_node(int ranks, uint64_t capacity, uint32_t record_bytes, uint64_t first_position) {
  node = node_of_equals(ranks, capacity, record_bytes, first_position);
  caller = caller_open(&node, MOST_RECORDS);
}

static void close_node(void) {
  caller_close(&caller);
  node_close(&node);
}

static mfab_subscription_t *listen_at(int rank, mfab_delivery_t delivery) {
  return subscribe(node.rings[rank].inbox, delivery);
}

static uint64_t id_of(int sender, uint64_t place) {
  return (uint64_t)sender << PRODUCER_SHIFT | place;
}

static uint64_t offer(route_t route, uint64_t first_id, uint64_t count) {
  fill_records(caller.records, node.record_bytes, first_id, count);
  assert_ok(caller_push(&caller, route, node.record_bytes, count));
  return *caller.moved;
}

/* One pop must get exactly these. */
static void expect_only(mfab_subscription_t *subscription, uint64_t first_id, uint64_t count) {
  assert_ok(caller_pop(&caller, subscription, MOST_RECORDS));
  ck_assert_uint_eq(*caller.moved, count);
  assert_records(caller.records, node.record_bytes, first_id, count);
}

/* A claim that stays open until it is given to `publish`. */
static mfab_ring_span_t reserve(route_t route, uint64_t count) {
  mfab_ring_query_t query = {.ring = *node_ring(&node, route), .question = MFAB_RING_RESERVE, .count = count};
  mfab_ring_answer_t answer = {0};
  mfab_scope_t scope;
  assert_ok(mfab_device_enter(test_device, &scope));
  mfab_status_t status = mfab_pbm_ask(node.rings[route.from].outbox, query, &answer, NULL, test_stream);
  assert_ok(mfab_device_leave(test_device, &scope, status));
  ck_assert_uint_eq(answer.span.count, count);
  return answer.span;
}

static void publish(route_t route, mfab_ring_span_t span, uint64_t first_id) {
  mfab_ring_fill_t fill = {*node_ring(&node, route), span, caller.records, caller.moved};
  mfab_scope_t scope;
  fill_records(caller.records, node.record_bytes, first_id, span.count);
  assert_ok(mfab_device_enter(test_device, &scope));
  mfab_status_t status = node.rings[route.from].outbox->ops->fill(&fill, test_stream);
  assert_ok(mfab_device_leave(test_device, &scope, status));
  assert_ok(mfab_stream_finish(test_device, test_stream));
}

START_TEST(records_wait_for_the_first_subscription_only) {
  uint64_t capacity = capacities[_i / 2];
  route_t route = {1, _i % 2 ? TO_ALL : 0};
  open_node(2, capacity, 128, 0);
  uint64_t pushed = offer(route, 0, 2 * capacity);
  ck_assert_uint_ge(pushed, capacity);
  ck_assert_uint_eq(offer(route, pushed, 1), 0);
  mfab_subscription_t *first = listen_at(0, MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *second = listen_at(0, MFAB_DELIVERY_RELIABLE);
  expect_only(second, 0, 0);
  ck_assert_uint_eq(offer(route, pushed, 1), 0);
  expect_only(first, 0, pushed);
  ck_assert_uint_eq(offer(route, pushed, capacity), capacity);
  expect_only(second, pushed, capacity);
  close_node();
}
END_TEST

/* Each lap fills the ring and empties it, and the laps meet the boundary at every offset that matters. */
START_TEST(positions_cross_2_31_and_2_32_full_and_empty) {
  uint64_t capacity = capacities[_i / 2];
  uint64_t boundary = 1ULL << (31 + _i % 2);
  const uint64_t leads[] = {1, capacity, capacity + 1, 2 * capacity + 1};
  for (int i = 0; i < COUNT_OF(leads); i++) {
    route_t route = {1, i % 2 ? TO_ALL : 0};
    open_node(2, capacity, 128U << i / 2, boundary - leads[i]);
    mfab_subscription_t *reliable = listen_at(0, MFAB_DELIVERY_RELIABLE);
    mfab_subscription_t *lossy = listen_at(0, MFAB_DELIVERY_LOSSY);
    uint64_t total = 0;
    for (int lap = 0; lap < 5; lap++) {
      expect_only(reliable, 0, 0);
      uint64_t pushed = offer(route, total, 2 * capacity);
      ck_assert_uint_ge(pushed, capacity);
      ck_assert_uint_eq(offer(route, total + pushed, 1), 0);
      ck_assert_uint_eq(pbm_stats(node.rings[0].inbox).depth, pushed);
      expect_only(reliable, total, pushed);
      expect_only(lossy, total, pushed);
      total += pushed;
    }
    ck_assert_uint_eq(pbm_stats(node.rings[0].inbox).pushed, total);
    ck_assert_uint_eq(subscription_stats(reliable).popped, total);
    close_node();
  }
}
END_TEST

/* With six ranks, the slow one is tried among a sender's near targets and beyond them. */
START_TEST(the_slowest_target_holds_a_broadcast_back) {
  enum { RANKS = 6, CAPACITY = 100 };
  mfab_subscription_t *readers[RANKS];
  route_t route = {0, TO_ALL};
  open_node(RANKS, CAPACITY, 256, 0);
  for (int rank = 0; rank < RANKS; rank++)
    readers[rank] = listen_at(rank, MFAB_DELIVERY_RELIABLE);
  for (int slow = 1; slow < RANKS; slow++) {
    uint64_t first_id = (uint64_t)slow * CAPACITY;
    ck_assert_uint_eq(offer(route, first_id, CAPACITY), CAPACITY);
    for (int rank = 0; rank < RANKS; rank++)
      if (rank != slow)
        expect_only(readers[rank], first_id, rank == route.from ? 0 : CAPACITY);
    ck_assert_uint_eq(offer(route, 0, 1), 0);
    expect_only(readers[slow], first_id, CAPACITY);
  }
  close_node();
}
END_TEST

START_TEST(one_pop_gathers_from_more_than_16_sources) {
  enum { EACH = 1100, SOURCES = 2 * MOST_RANKS - 1 };
  uint64_t next[2 * MOST_RANKS] = {0};
  open_node(MOST_RANKS, EACH, 128, 0);
  mfab_subscription_t *reader = listen_at(0, _i ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE);
  for (int source = 0; source < 2 * MOST_RANKS; source++)
    ck_assert_uint_eq(offer((route_t){source / 2, source % 2 ? TO_ALL : 0}, id_of(source, 0), EACH), EACH);
  assert_ok(caller_pop(&caller, reader, MOST_RECORDS));
  ck_assert_uint_eq(*caller.moved, SOURCES * EACH);
  for (uint64_t i = 0; i < *caller.moved; i++) {
    const unsigned char *record = caller.records + i * node.record_bytes;
    int source = (int)((record_id(record) >> PRODUCER_SHIFT) % COUNT_OF(next));
    assert_records(record, node.record_bytes, id_of(source, next[source]++), 1);
  }
  for (int source = 0; source < 2 * MOST_RANKS; source++)
    ck_assert_uint_eq(next[source], source == 1 ? 0 : EACH); /* that is rank 0's own broadcast */
  close_node();
}
END_TEST

START_TEST(single_pops_take_the_senders_in_turn) {
  enum { RANKS = 5, EACH = 4 };
  open_node(RANKS, EACH, 128, 0);
  mfab_subscription_t *reader = listen_at(0, MFAB_DELIVERY_RELIABLE);
  for (int rank = 0; rank < RANKS; rank++)
    ck_assert_uint_eq(offer((route_t){rank, rank ? 0 : TO_OWN_INBOX}, id_of(rank, 0), EACH), EACH);
  for (uint64_t turn = 0; turn < EACH; turn++) {
    unsigned served = 0;
    for (int i = 0; i < RANKS; i++) {
      assert_ok(caller_pop(&caller, reader, 1));
      ck_assert_uint_eq(*caller.moved, 1);
      int rank = (int)((record_id(caller.records) >> PRODUCER_SHIFT) % RANKS);
      assert_records(caller.records, node.record_bytes, id_of(rank, turn), 1);
      served |= 1U << rank;
    }
    ck_assert_uint_eq(served, (1U << RANKS) - 1);
  }
  close_node();
}
END_TEST

START_TEST(a_rank_with_only_lossy_subscriptions_holds_no_sender_back) {
  enum { LAPS = 9 };
  uint64_t capacity = capacities[_i];
  route_t route = {0, TO_ALL};
  open_node(3, capacity, 128, 0);
  mfab_subscription_t *lossy = listen_at(1, MFAB_DELIVERY_LOSSY);
  mfab_subscription_t *reliable = listen_at(2, MFAB_DELIVERY_RELIABLE);
  for (uint64_t lap = 0; lap < LAPS; lap++) {
    ck_assert_uint_eq(offer(route, lap * capacity, capacity), capacity);
    expect_only(reliable, lap * capacity, capacity);
  }
  uint64_t kept = node_ring(&node, route)->capacity;
  expect_only(lossy, LAPS * capacity - kept, kept);
  ck_assert_uint_eq(subscription_stats(lossy).missed, LAPS * capacity - kept);

  mfab_subscription_t *late = listen_at(1, MFAB_DELIVERY_RELIABLE);
  uint64_t pushed = offer(route, 0, 2 * capacity);
  expect_only(reliable, 0, pushed);
  ck_assert_uint_eq(offer(route, pushed, 1), 0);
  assert_ok(mfab_pbm_unsubscribe(late, test_stream));
  ck_assert_uint_eq(offer(route, pushed, capacity), capacity);
  close_node();
}
END_TEST

START_TEST(an_open_claim_blocks_only_its_own_source) {
  enum { CAPACITY = 1000, BEFORE = 3, OPEN = 2, AFTER = 50, LAPS = 4 };
  route_t stuck = {1, _i % 2 ? TO_ALL : 0};
  open_node(3, CAPACITY, 128, 0);
  mfab_subscription_t *reader = listen_at(0, _i / 2 ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE);
  ck_assert_uint_eq(offer(stuck, 0, BEFORE), BEFORE);
  mfab_ring_span_t claim = reserve(stuck, OPEN);
  ck_assert_uint_eq(offer(stuck, BEFORE + OPEN, AFTER), AFTER);
  expect_only(reader, 0, BEFORE);
  for (uint64_t lap = 0; lap < LAPS; lap++) {
    ck_assert_uint_eq(offer((route_t){2, 0}, id_of(2, lap * CAPACITY), CAPACITY), CAPACITY);
    expect_only(reader, id_of(2, lap * CAPACITY), CAPACITY);
  }
  ck_assert_uint_eq(pbm_stats(node.rings[0].inbox).pushed, BEFORE + LAPS * CAPACITY);
  mfab_subscription_t *late = listen_at(0, MFAB_DELIVERY_RELIABLE);
  publish(stuck, claim, BEFORE);
  expect_only(reader, BEFORE, OPEN + AFTER);
  expect_only(late, BEFORE, OPEN + AFTER);
  close_node();
}
END_TEST

START_TEST(a_lossy_reader_drops_the_records_that_an_open_claim_may_overwrite) {
  route_t route = {1, 0};
  open_node(2, _i ? 1000 : 100, 128, 0);
  mfab_subscription_t *reader = listen_at(0, MFAB_DELIVERY_LOSSY);
  const mfab_pbm_view_t *ring = node_ring(&node, route);
  uint64_t claimed_over = 20; /* whole segments in both rings */
  uint64_t open = ring->slots - ring->capacity + claimed_over;
  ck_assert_uint_eq(offer(route, 0, ring->capacity), ring->capacity);
  mfab_ring_span_t claim = reserve(route, open);
  expect_only(reader, claimed_over, ring->capacity - claimed_over);
  publish(route, claim, ring->capacity);
  expect_only(reader, ring->capacity, open);
  ck_assert_uint_eq(subscription_stats(reader).missed, claimed_over);
  close_node();
}
END_TEST

START_TEST(an_opened_gate_frees_the_sender_of_a_receiver_that_is_gone) {
  enum { CAPACITY = 7, LAPS = 4 };
  route_t route = {0, TO_ALL};
  mfab_scope_t scope;
  open_node(3, CAPACITY, 128, 0);
  listen_at(1, MFAB_DELIVERY_RELIABLE);
  mfab_subscription_t *survivor = listen_at(2, MFAB_DELIVERY_RELIABLE);
  ck_assert_uint_eq(offer(route, 0, CAPACITY), CAPACITY);
  expect_only(survivor, 0, CAPACITY);
  ck_assert_uint_eq(offer(route, CAPACITY, 1), 0);
  assert_ok(mfab_device_enter(test_device, &scope));
  mfab_status_t status =
      mfab_split_open_gate(test_device, node.rings[0].peers[1].credits[MFAB_BROADCAST], caller.stream);
  assert_ok(mfab_device_leave(test_device, &scope, status));
  for (uint64_t lap = 1; lap < LAPS; lap++) {
    ck_assert_uint_eq(offer(route, lap * CAPACITY, CAPACITY), CAPACITY);
    ck_assert_uint_eq(offer(route, 0, 1), 0);
    expect_only(survivor, lap * CAPACITY, CAPACITY);
  }
  close_node();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("split rings");
  TCase *tests = tcase_create("calls");
  tcase_add_loop_test(tests, records_wait_for_the_first_subscription_only, 0, 2 * COUNT_OF(capacities));
  tcase_add_loop_test(tests, positions_cross_2_31_and_2_32_full_and_empty, 0, 2 * COUNT_OF(capacities));
  tcase_add_test(tests, the_slowest_target_holds_a_broadcast_back);
  tcase_add_loop_test(tests, one_pop_gathers_from_more_than_16_sources, 0, 2);
  tcase_add_test(tests, single_pops_take_the_senders_in_turn);
  tcase_add_loop_test(tests, a_rank_with_only_lossy_subscriptions_holds_no_sender_back, 0,
                      COUNT_OF(capacities));
  tcase_add_loop_test(tests, an_open_claim_blocks_only_its_own_source, 0, 4);
  tcase_add_loop_test(tests, a_lossy_reader_drops_the_records_that_an_open_claim_may_overwrite, 0, 2);
  tcase_add_test(tests, an_opened_gate_frees_the_sender_of_a_receiver_that_is_gone);
  suite_add_tcase(suite, tests);
  add_split_model(suite);
  add_split_threads(suite);
  return suite;
}
