/* Host threads on one peripheral mailbox at once, each with a stream of its own. */
#include "tests/local/pbm_rig.h"

#include "local/clock.h"

#include <mailfab/detail/ring.h>

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { PRODUCERS = 3, SHARERS = 2, MOST_SUBSCRIPTIONS = 3, MOST_BATCH = 40, PATIENCE_S = 60 };

typedef struct plan {
  uint64_t capacity;
  uint32_t record_bytes;
  int reliable;
  int lossy;
  uint64_t each;   /* records from each producer */
  bool as_kernels; /* the workers keep cursors and move the frontier, which the host's calls do not */
} plan_t;

typedef struct worker {
  pthread_t thread;
  const plan_t *plan;
  mfab_pbm_t *pbm;
  mfab_subscription_t *subscription; /* null for a producer */
  mfab_stream_t stream;
  uint64_t number;
  uint64_t *times_seen; /* of its subscription, by record */
  uint64_t moved;
  mfab_pbm_view_t view;
  mfab_ring_cursor_t cursor;
  const char *fault;
} worker_t;

static uint64_t producers_left;

static uint64_t move_as_a_kernel(worker_t *self, unsigned char *records, uint64_t count) {
  size_t bytes = self->view.record_bytes;
  mfab_ring_span_t span = mfab_ring_claim(&self->view, mfab_team_alone(), &self->cursor, count);
  if (span.count == 0)
    return 0;
  for (uint32_t i = 0; i < span.count; i++) {
    unsigned char *slot = mfab_ring_record(&self->view, span, i);
    unsigned char *own = records + i * bytes;
    memcpy(self->subscription ? own : slot, self->subscription ? slot : own, bytes);
  }
  mfab_ring_finish(&self->view, mfab_team_alone(), span);
  if (mfab_ring_should_hasten(&self->view, span))
    mfab_ring_hasten(&self->view, mfab_team_alone(), span);
  return span.count;
}

static void *produce(void *argument) {
  worker_t *self = argument;
  size_t bytes = self->plan->record_bytes;
  _Alignas(16) unsigned char records[MOST_BATCH * 256];
  mfab_deadline_t deadline = mfab_deadline_after(PATIENCE_S);
  for (uint64_t random = self->number; !self->fault && self->moved < self->plan->each;) {
    uint64_t most = mfab_min(MOST_BATCH, self->plan->capacity + 1);
    uint64_t count = mfab_min(1 + test_random(&random) % most, self->plan->each - self->moved);
    uint64_t pushed = 0;
    fill_records(records, bytes, self->number << PRODUCER_SHIFT | self->moved, count);
    if (self->plan->as_kernels)
      pushed = move_as_a_kernel(self, records, count);
    else if (mfab_pbm_try_push_bulk(self->pbm, records, bytes, count, &pushed, self->stream) < 0)
      self->fault = "a push failed";
    self->moved += pushed;
    if (pushed > 0)
      deadline = mfab_deadline_after(PATIENCE_S);
    else if (!mfab_deadline_pause(&deadline))
      self->fault = "the mailbox stayed full";
  }
  __atomic_sub_fetch(&producers_left, 1, __ATOMIC_RELEASE);
  return NULL;
}

static void take_in(worker_t *self, const void *record, uint64_t *next) {
  uint64_t producer = record_id(record) >> PRODUCER_SHIFT;
  uint64_t sequence = record_id(record) - (producer << PRODUCER_SHIFT);
  if (!record_is_whole(record, self->plan->record_bytes) || producer >= PRODUCERS ||
      sequence >= self->plan->each)
    self->fault = "a record is torn";
  else if (sequence < next[producer])
    self->fault = "a producer's records are out of order";
  else if (mfab_fetch_add(&self->times_seen[producer * self->plan->each + sequence], 1) != 0)
    self->fault = "a record came twice";
  else
    next[producer] = sequence + 1;
}

/* Ends at the first empty pop after the producers have. What rivals leave is drained afterwards. */
static void *consume(void *argument) {
  worker_t *self = argument;
  _Alignas(16) unsigned char records[MOST_BATCH * 256];
  uint64_t next[PRODUCERS] = {0};
  for (uint64_t random = self->number; !self->fault;) {
    bool last = mfab_load_acquire(&producers_left) == 0;
    uint64_t popped = 0;
    uint64_t most = 1 + test_random(&random) % MOST_BATCH;
    if (self->plan->as_kernels)
      popped = move_as_a_kernel(self, records, most);
    else if (mfab_pbm_try_pop_bulk(self->subscription, records, most, &popped, self->stream) < 0)
      self->fault = "a pop failed";
    for (uint64_t i = 0; i < popped; i++)
      take_in(self, records + i * self->plan->record_bytes, next);
    self->moved += popped;
    if (popped == 0 && last)
      break;
    if (popped == 0)
      (void)sched_yield();
  }
  return NULL;
}

static void run_workers(worker_t *workers, int count) {
  producers_left = PRODUCERS;
  for (int i = count; i-- > 0;) {
    workers[i].number = (uint64_t)i;
    assert_ok(mfab_stream_create(test_device, MFAB_STREAM_PERIPHERAL, &workers[i].stream));
    ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, i < PRODUCERS ? produce : consume, &workers[i]),
                     0);
  }
  for (int i = 0; i < count; i++)
    ck_assert_int_eq(pthread_join(workers[i].thread, NULL), 0);
  for (int i = 0; i < count; i++) {
    if (i >= PRODUCERS)
      consume(&workers[i]);
    ck_assert_msg(!workers[i].fault, "%s", workers[i].fault);
    assert_ok(mfab_stream_destroy(test_device, workers[i].stream));
  }
}

static void check_traffic(plan_t plan) {
  worker_t workers[PRODUCERS + SHARERS * MOST_SUBSCRIPTIONS];
  /* Each call on a GPU waits for a kernel. */
  plan.each /= test_backend == MFAB_BACKEND_CUDA ? 40 : 1;
  uint64_t total = PRODUCERS * plan.each;
  worker_t model = {.plan = &plan,
                    .pbm = make_pbm_at(plan.capacity, plan.record_bytes, UINT32_MAX - total / 2)};
  model.view = push_view(model.pbm);
  int count = 0;
  while (count < PRODUCERS)
    workers[count++] = model;
  for (int i = 0; i < plan.reliable + plan.lossy; i++) {
    model.subscription =
        subscribe(model.pbm, i < plan.reliable ? MFAB_DELIVERY_RELIABLE : MFAB_DELIVERY_LOSSY);
    model.view = pop_view(model.subscription);
    model.times_seen = host_alloc(total * sizeof *model.times_seen);
    for (int sharer = 0; sharer < SHARERS; sharer++)
      workers[count++] = model;
  }
  run_workers(workers, count);
  ck_assert_uint_eq(pbm_stats(model.pbm).pushed, total);
  for (int first = PRODUCERS; first < count; first += SHARERS) {
    mfab_subscription_stats_t stats = subscription_stats(workers[first].subscription);
    uint64_t popped = 0;
    for (int sharer = 0; sharer < SHARERS; sharer++)
      popped += workers[first + sharer].moved;
    ck_assert_uint_eq(stats.popped, popped);
    ck_assert_uint_eq(stats.popped + stats.missed + stats.depth, total);
    if (first < PRODUCERS + SHARERS * plan.reliable)
      ck_assert_uint_eq(popped, total);
    free(workers[first].times_seen);
  }
  assert_ok(mfab_pbm_destroy(model.pbm));
}

START_TEST(no_record_is_seen_before_its_payload_in_a_tiny_ring) {
  check_traffic((plan_t){1 + _i, 128U << _i % 2, 1, 0, 4000, false});
}
END_TEST

START_TEST(every_subscription_gets_each_producers_records_once_and_in_order) {
  check_traffic((plan_t){_i % 2 ? 1001 : 64, 128, 2, _i / 2, 40000, false});
}
END_TEST

START_TEST(lossy_readers_that_are_overrun_return_no_torn_record) {
  check_traffic((plan_t){_i ? 300 : 8, 256, 0, 1, 100000, false});
}
END_TEST

START_TEST(callers_that_keep_their_cursors_get_each_record_once) {
  check_traffic((plan_t){_i ? 1001 : 5, 128, 2, 0, _i ? 40000 : 4000, true});
}
END_TEST

/* Its polls inflate `asked`, and its limit goes unstored, but neither may outlast the call. */
START_TEST(a_reader_with_no_rival_leaves_the_ring_exact_for_the_next) {
  mfab_pbm_t *pbm = make_pbm(8, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  worker_t lone = {.subscription = reader, .view = pop_view(reader)};
  _Alignas(16) unsigned char records[3 * 128];
  for (uint64_t id = 0; id < 70; id += 7) {
    ck_assert_uint_eq(push_ids(pbm, id, 2), 2);
    ck_assert_uint_eq(move_as_a_kernel(&lone, records, 1), 1);
    ck_assert_uint_eq(move_as_a_kernel(&lone, records + 128, 2), 1);
    assert_records(records, 128, id, 2);
    ck_assert_uint_eq(move_as_a_kernel(&lone, records, 3), 0);
    ck_assert(lone.cursor.eager);
    ck_assert_uint_eq(push_ids(pbm, id + 2, 5), 5);
    expect_ids(reader, 2, id + 2, 2);
    ck_assert_uint_eq(move_as_a_kernel(&lone, records, 1), 1);
    ck_assert(!lone.cursor.eager);
    assert_records(records, 128, id + 4, 1);
    expect_ids(reader, 8, id + 5, 2);
  }
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

/* The reader is stopped between the steps of a pop. */
START_TEST(a_mailbox_of_two_is_full_while_a_delayed_reader_holds_a_slot) {
  mfab_pbm_t *pbm = make_pbm(2, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_pbm_view_t view = pop_view(reader);
  ck_assert_uint_eq(push_ids(pbm, 0, 2), 2);
  mfab_ring_span_t held = mfab_ring_claim(&view, mfab_team_alone(), &(mfab_ring_cursor_t){0}, 1);
  expect_ids(reader, 1, 1, 1);
  ck_assert_uint_eq(push_ids(pbm, 2, 2), 0);
  assert_error(mfab_pbm_unsubscribe(reader, test_stream), MFAB_ERR_STATE, "in flight");
  assert_records(mfab_ring_record(&view, held, 0), 128, 0, 1);
  mfab_ring_finish(&view, mfab_team_alone(), held);
  ck_assert_uint_eq(push_ids(pbm, 2, 3), 2);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("ring threads");
  TCase *tests = tcase_create("threads");
  tcase_add_loop_test(tests, no_record_is_seen_before_its_payload_in_a_tiny_ring, 0, 3);
  tcase_add_loop_test(tests, every_subscription_gets_each_producers_records_once_and_in_order, 0, 4);
  tcase_add_loop_test(tests, lossy_readers_that_are_overrun_return_no_torn_record, 0, 2);
  if (test_backend == MFAB_BACKEND_CPU) {
    tcase_add_loop_test(tests, callers_that_keep_their_cursors_get_each_record_once, 0, 2);
    tcase_add_test(tests, a_reader_with_no_rival_leaves_the_ring_exact_for_the_next);
    tcase_add_test(tests, a_mailbox_of_two_is_full_while_a_delayed_reader_holds_a_slot);
  }
  suite_add_tcase(suite, tests);
  return suite;
}
