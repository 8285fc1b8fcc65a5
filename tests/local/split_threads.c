/* Host threads on split rings at once. Rank 0 sends. Rank 1 has a reliable subscription and a lossy one, and
 * rank 2 only a lossy one. At each of those two, a visitor joins and leaves again and again. */
#include "tests/local/split_rig.h"

#include "local/clock.h"

#include <mailfab/detail/atomics.h>

#include <pthread.h>
#include <sched.h>

enum { RANKS = 3, PRODUCERS = 3, SHARERS = 2, SUBSCRIPTIONS = 3, VISITORS = 2 };
enum { WORKERS = PRODUCERS + SHARERS * SUBSCRIPTIONS + VISITORS, MOST_BATCH = 40, PATIENCE_S = 60 };

/* Two producers share the outbox. The last sends to rank 1 alone. */
static const route_t routes[PRODUCERS] = {{0, TO_ALL}, {0, TO_ALL}, {0, 1}};

typedef struct traffic {
  node_t node;
  uint64_t each; /* records from each producer */
  uint64_t producers_left;
} traffic_t;

typedef struct worker {
  pthread_t thread;
  void *(*job)(void *);
  traffic_t *traffic;
  caller_t caller;
  uint64_t number;
  uint64_t random;
  int rank;
  mfab_subscription_t *subscription;
  bool misses_none; /* it has a reliable subscription to itself */
  uint64_t next[PRODUCERS];
  uint64_t moved;
  uint64_t checksum;
  const char *fault;
} worker_t;

static void *produce(void *argument) {
  worker_t *self = argument;
  traffic_t *traffic = self->traffic;
  size_t bytes = traffic->node.record_bytes;
  mfab_deadline_t deadline = mfab_deadline_after(PATIENCE_S);
  while (!self->fault && self->moved < traffic->each) {
    uint64_t count = mfab_min(1 + test_random(&self->random) % MOST_BATCH, traffic->each - self->moved);
    uint64_t first_id = self->number << PRODUCER_SHIFT | self->moved;
    fill_records(self->caller.records, bytes, first_id, count);
    if (caller_push(&self->caller, routes[self->number], bytes, count) < 0)
      self->fault = "a push failed";
    uint64_t pushed = *self->caller.moved;
    for (uint64_t i = 0; i < pushed; i++)
      self->checksum += record_hash(first_id + i, 0);
    self->moved += pushed;
    if (pushed > 0)
      deadline = mfab_deadline_after(PATIENCE_S);
    else if (!mfab_deadline_pause(&deadline))
      self->fault = "the ring stayed full";
  }
  __atomic_sub_fetch(&traffic->producers_left, 1, __ATOMIC_RELEASE);
  return NULL;
}

static void take_in(worker_t *self, const void *record) {
  uint64_t producer = record_id(record) >> PRODUCER_SHIFT;
  uint64_t sequence = record_id(record) - (producer << PRODUCER_SHIFT);
  if (!record_is_whole(record, self->traffic->node.record_bytes) || producer >= PRODUCERS)
    self->fault = "a record is torn";
  else if (sequence < self->next[producer])
    self->fault = "a producer's records are out of order";
  else if (self->misses_none && self->next[producer] > 0 && sequence > self->next[producer])
    self->fault = "a reliable subscription missed a record";
  else
    self->next[producer] = sequence + 1;
  self->checksum += record_hash(record_id(record), 0);
}

/* False once the producers have ended and the pop is empty. */
static bool pop_some(worker_t *self) {
  bool last = mfab_load_acquire(&self->traffic->producers_left) == 0;
  if (caller_pop(&self->caller, self->subscription, 1 + test_random(&self->random) % MOST_BATCH) < 0)
    self->fault = "a pop failed";
  uint64_t popped = *self->caller.moved;
  for (uint64_t i = 0; i < popped; i++)
    take_in(self, self->caller.records + i * self->traffic->node.record_bytes);
  self->moved += popped;
  if (popped == 0)
    (void)sched_yield();
  return !self->fault && (popped > 0 || !last);
}

static void *consume(void *argument) {
  while (pop_some(argument)) {
  }
  return NULL;
}

static void *visit(void *argument) {
  worker_t *self = argument;
  mfab_pbm_t *inbox = self->traffic->node.rings[self->rank].inbox;
  for (bool goes_on = true; goes_on && !self->fault;) {
    self->misses_none = test_random(&self->random) % 4 > 0;
    memset(self->next, 0, sizeof self->next);
    if (mfab_pbm_subscribe(inbox, self->misses_none ? MFAB_DELIVERY_RELIABLE : MFAB_DELIVERY_LOSSY,
                           &self->subscription, self->caller.stream) < 0) {
      self->fault = "a subscription could not join";
      break;
    }
    for (uint64_t pops = 1 + test_random(&self->random) % 8; goes_on && pops > 0; pops--)
      goes_on = pop_some(self);
    if (mfab_pbm_unsubscribe(self->subscription, self->caller.stream) < 0)
      self->fault = "a subscription could not leave";
    (void)sched_yield();
  }
  return NULL;
}

static void cast(traffic_t *traffic, worker_t *workers) {
  static const int ranks[SUBSCRIPTIONS] = {1, 1, 2};
  worker_t *worker = workers;
  for (int i = 0; i < PRODUCERS; i++)
    *worker++ = (worker_t){.job = produce};
  for (int i = 0; i < SUBSCRIPTIONS; i++) {
    mfab_subscription_t *subscription =
        subscribe(traffic->node.rings[ranks[i]].inbox, i == 0 ? MFAB_DELIVERY_RELIABLE : MFAB_DELIVERY_LOSSY);
    for (int sharer = 0; sharer < SHARERS; sharer++)
      *worker++ = (worker_t){.job = consume, .rank = ranks[i], .subscription = subscription};
  }
  for (int i = 0; i < VISITORS; i++)
    *worker++ = (worker_t){.job = visit, .rank = 1 + i};
  for (int i = 0; i < WORKERS; i++) {
    workers[i].traffic = traffic;
    workers[i].number = workers[i].random = (uint64_t)i;
    workers[i].caller = caller_open(&traffic->node, MOST_BATCH);
  }
}

/* A pop may come short beside a rival's, so the sharers pop once more when all have ended. */
static void run(worker_t *workers) {
  for (int i = WORKERS; i-- > 0;)
    ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, workers[i].job, &workers[i]), 0);
  for (int i = 0; i < WORKERS; i++)
    ck_assert_int_eq(pthread_join(workers[i].thread, NULL), 0);
  for (int i = WORKERS; i-- > 0;) {
    if (workers[i].job == consume)
      consume(&workers[i]);
    ck_assert_msg(!workers[i].fault, "%s", workers[i].fault);
    caller_close(&workers[i].caller);
  }
}

static worker_t sum_of(const worker_t *workers, int count) {
  worker_t sum = {0};
  for (int i = 0; i < count; i++) {
    sum.moved += workers[i].moved;
    sum.checksum += workers[i].checksum;
  }
  return sum;
}

START_TEST(records_arrive_whole_once_and_in_order_while_subscriptions_come_and_go) {
  static const uint64_t capacities[] = {1, 5, 64, 600};
  /* Each call on a GPU waits for a kernel. */
  uint64_t each = mfab_min(600 * capacities[_i], 40000) / (test_backend == MFAB_BACKEND_CUDA ? 10 : 1);
  traffic_t traffic = {node_of_equals(RANKS, capacities[_i], 128U << _i % 2, UINT32_MAX - each / 2), each,
                       PRODUCERS};
  worker_t workers[WORKERS];
  cast(&traffic, workers);
  run(workers);
  for (int i = 0; i < SUBSCRIPTIONS; i++) {
    const worker_t *sharers = workers + PRODUCERS + i * SHARERS;
    worker_t sent = sum_of(workers, sharers->rank == 1 ? PRODUCERS : PRODUCERS - 1);
    worker_t popped = sum_of(sharers, SHARERS);
    mfab_subscription_stats_t stats = subscription_stats(sharers->subscription);
    ck_assert_uint_eq(stats.popped, popped.moved);
    ck_assert_uint_eq(stats.popped + stats.missed, sent.moved);
    if (i == 0)
      ck_assert_uint_eq(popped.checksum, sent.checksum);
  }
  node_close(&traffic.node);
}
END_TEST

void add_split_threads(Suite *suite) {
  TCase *tests = tcase_create("threads");
  tcase_add_loop_test(tests, records_arrive_whole_once_and_in_order_while_subscriptions_come_and_go, 0, 4);
  suite_add_tcase(suite, tests);
}
