/* Seeded random operations on split rings, against a plain model in which each ring is a count of records. */
#include "tests/local/split_rig.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>

enum { SEEDS = 42, STEPS = 1200, MOST_POPPED = 12000 };
enum { RINGS = MOST_RANKS * DESTINATIONS, INBOX_READERS = 3, READERS = INBOX_READERS + 1 };

/* A record's id holds its payload's length, its ring, and its place in that. */
enum { RING_SHIFT = 32, LENGTH_SHIFT = 48 };

typedef struct reader {
  mfab_subscription_t *subscription;
  int rank;
  bool of_outbox;
  bool lossy;
  uint64_t next[RINGS];
  uint64_t popped;
  uint64_t missed;
} reader_t;

typedef struct model {
  node_t node;
  caller_t caller;
  uint64_t random;
  uint64_t pushed[RINGS];
  uint64_t refused[RINGS];
  uint64_t parked[MOST_RANKS][RINGS]; /* where the records start that wait for a first subscription */
  reader_t readers[MOST_RANKS][READERS];
} model_t;

static int ring_of(route_t route) {
  return route.from * DESTINATIONS + route.to;
}

static route_t route_of(int ring) {
  return (route_t){ring / DESTINATIONS, ring % DESTINATIONS};
}

static uint64_t below(model_t *model, uint64_t bound) {
  return test_random(&model->random) % bound;
}

static bool reaches_inbox(const model_t *model, int ring, int rank) {
  route_t route = route_of(ring);
  if (route.from >= model->node.ranks)
    return false;
  if (route.to == TO_ALL)
    return route.from != rank && model->node.sizes[rank].listens;
  return rank == (route.to == TO_OWN_INBOX ? route.from : route.to);
}

static bool reads(const model_t *model, const reader_t *reader, int ring) {
  if (!reader->subscription)
    return false;
  return reader->of_outbox ? ring == ring_of((route_t){reader->rank, TO_ALL})
                           : reaches_inbox(model, ring, reader->rank);
}

static int inbox_subscriptions(const model_t *model, int rank) {
  int count = 0;
  for (int i = 0; i < INBOX_READERS; i++)
    count += model->readers[rank][i].subscription != NULL;
  return count;
}

/* Only a source keeps records for a first subscription. */
static bool is_parked(const model_t *model, int ring, int rank) {
  return reaches_inbox(model, ring, rank) && route_of(ring).to != TO_OWN_INBOX &&
         inbox_subscriptions(model, rank) == 0;
}

/* The records of a ring that someone still holds. */
static uint64_t held(const model_t *model, int ring) {
  uint64_t slowest = model->pushed[ring];
  for (int rank = 0; rank < model->node.ranks; rank++) {
    if (is_parked(model, ring, rank))
      slowest = mfab_min(slowest, model->parked[rank][ring]);
    for (const reader_t *reader = model->readers[rank]; reader < model->readers[rank] + READERS; reader++)
      if (reads(model, reader, ring) && !reader->lossy)
        slowest = mfab_min(slowest, reader->next[ring]);
  }
  return model->pushed[ring] - slowest;
}

static uint64_t behind(const model_t *model, const reader_t *reader) {
  uint64_t records = 0;
  for (int ring = 0; ring < RINGS; ring++)
    records += reads(model, reader, ring) ? model->pushed[ring] - reader->next[ring] : 0;
  return records;
}

static uint64_t promised_capacity(const model_t *model, route_t route) {
  const mfab_split_sizes_t *sizes = model->node.sizes;
  if (route.to == TO_ALL)
    return sizes[route.from].outbox;
  return route.to == TO_OWN_INBOX ? sizes[route.from].inbox : sizes[route.to].direct;
}

static void write_record(unsigned char *to, size_t bytes, uint64_t id) {
  uint64_t whole[256 / sizeof(uint64_t)];
  record_fill(whole, sizeof whole, id);
  memcpy(to, whole, bytes);
}

static void lap_lossy_readers(model_t *model, int ring, uint64_t capacity) {
  for (int rank = 0; rank < model->node.ranks; rank++) {
    for (reader_t *reader = model->readers[rank]; reader < model->readers[rank] + READERS; reader++) {
      if (!reads(model, reader, ring) || !reader->lossy)
        continue;
      uint64_t missed = mfab_excess(model->pushed[ring] - reader->next[ring], capacity);
      reader->next[ring] += missed;
      reader->missed += missed;
    }
  }
}

/* Credits come by segments, so the room lies between the promised capacity and the ring's own. */
static void push(model_t *model, route_t route) {
  int ring = ring_of(route);
  uint64_t promised = promised_capacity(model, route);
  uint64_t capacity = node_ring(&model->node, route)->capacity;
  uint64_t count = 1 + below(model, below(model, 4) ? 5 : capacity + 2);
  size_t bytes = below(model, 4) ? model->node.record_bytes : 8 + below(model, model->node.record_bytes - 8);
  uint64_t first_id = (uint64_t)bytes << LENGTH_SHIFT | (uint64_t)ring << RING_SHIFT | model->pushed[ring];
  for (uint64_t i = 0; i < count; i++)
    write_record(model->caller.records + i * bytes, bytes, first_id + i);
  assert_ok(caller_push(&model->caller, route, bytes, count));
  uint64_t pushed = *model->caller.moved;
  ck_assert_uint_ge(pushed, mfab_min(count, mfab_excess(promised, held(model, ring))));
  ck_assert_uint_le(pushed, mfab_min(count, capacity - held(model, ring)));
  model->pushed[ring] += pushed;
  model->refused[ring] += count - pushed;
  lap_lossy_readers(model, ring, capacity);
}

static void take_in(const model_t *model, reader_t *reader, const unsigned char *record) {
  unsigned char expected[256] = {0};
  uint64_t id = record_id(record);
  int ring = (uint16_t)(id >> RING_SHIFT);
  size_t bytes = id >> LENGTH_SHIFT;
  if (ring >= RINGS || bytes > model->node.record_bytes || !reads(model, reader, ring))
    ck_abort_msg("rank %d popped %#jx, which is not for it", reader->rank, (uintmax_t)id);
  if ((uint32_t)id != reader->next[ring])
    ck_abort_msg("found record %u of ring %d for %ju", (uint32_t)id, ring, (uintmax_t)reader->next[ring]);
  write_record(expected, bytes, id);
  if (memcmp(record, expected, model->node.record_bytes) != 0)
    ck_abort_msg("record %#jx is damaged, or not padded with zeros", (uintmax_t)id);
  reader->next[ring]++;
  reader->popped++;
}

static void pop(model_t *model, reader_t *reader) {
  uint64_t most = 1 + below(model, (uint64_t[]){4, 40, MOST_POPPED}[below(model, 3)]);
  assert_ok(caller_pop(&model->caller, reader->subscription, most));
  ck_assert_uint_eq(*model->caller.moved, mfab_min(most, behind(model, reader)));
  for (uint64_t i = 0; i < *model->caller.moved; i++)
    take_in(model, reader, model->caller.records + i * model->node.record_bytes);
}

static mfab_pbm_t *mailbox_of(const model_t *model, const reader_t *reader) {
  const mfab_split_rings_t *rings = &model->node.rings[reader->rank];
  return reader->of_outbox ? rings->outbox : rings->inbox;
}

static void join(model_t *model, int rank, int index) {
  reader_t *reader = &model->readers[rank][index];
  *reader = (reader_t){.rank = rank, .of_outbox = index == INBOX_READERS, .lossy = below(model, 2)};
  for (int ring = 0; ring < RINGS; ring++) {
    bool waited = !reader->of_outbox && is_parked(model, ring, rank);
    reader->next[ring] = waited ? model->parked[rank][ring] : model->pushed[ring];
  }
  reader->subscription =
      subscribe(mailbox_of(model, reader), reader->lossy ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE);
}

static void leave(model_t *model, reader_t *reader) {
  assert_ok(mfab_pbm_unsubscribe(reader->subscription, test_stream));
  reader->subscription = NULL;
  if (!reader->of_outbox)
    memcpy(model->parked[reader->rank], model->pushed, sizeof model->pushed);
}

static void compare_statistics(const model_t *model, const reader_t *reader) {
  mfab_subscription_stats_t own = subscription_stats(reader->subscription);
  ck_assert_uint_eq(own.popped, reader->popped);
  ck_assert_uint_eq(own.missed, reader->missed);
  ck_assert_uint_eq(own.depth, behind(model, reader));

  uint64_t pushed = 0;
  uint64_t depth = 0;
  for (int ring = 0; ring < RINGS; ring++)
    pushed += reads(model, reader, ring) ? model->pushed[ring] : 0;
  const reader_t *others = model->readers[reader->rank];
  for (const reader_t *other = others; other < others + READERS; other++)
    if (other->of_outbox == reader->of_outbox && !other->lossy)
      depth = mfab_max(depth, behind(model, other));
  route_t own_pushes = {reader->rank, reader->of_outbox ? TO_ALL : TO_OWN_INBOX};
  mfab_pbm_stats_t stats = pbm_stats(mailbox_of(model, reader));
  ck_assert_uint_eq(stats.pushed, pushed);
  ck_assert_uint_eq(stats.refused, model->refused[ring_of(own_pushes)]);
  ck_assert_uint_eq(stats.depth, depth);
}

/* Half of all steps are at rank 0, so that its inbox has records from many senders at once. */
static int some_rank(model_t *model) {
  return below(model, 2) ? 0 : (int)below(model, (uint64_t)model->node.ranks);
}

static void step(model_t *model) {
  int rank = some_rank(model);
  int index = (int)below(model, READERS);
  reader_t *reader = &model->readers[rank][index];
  int sender = (int)below(model, (uint64_t)model->node.ranks);
  uint64_t choice = below(model, 100);
  if (choice < 45)
    push(model, (route_t){sender, choice < 22 ? TO_ALL : choice < 41 ? rank : TO_OWN_INBOX});
  else if (!reader->subscription && choice < 60)
    join(model, rank, index);
  else if (reader->subscription && choice < 85)
    pop(model, reader);
  else if (reader->subscription && choice < 92)
    compare_statistics(model, reader);
  else if (reader->subscription)
    leave(model, reader);
}

START_TEST(random_operations_match_the_model) {
  static const int rank_counts[] = {1, 2, 3, 4, 5, 6, MOST_RANKS};
  model_t *model = host_alloc(sizeof *model);
  uint64_t largest = (uint64_t[]){3, 60, 2500}[_i % 3];
  model->random = (uint64_t)_i;
  model->node = (node_t){.ranks = rank_counts[_i % COUNT_OF(rank_counts)],
                         .record_bytes = 128U << _i % 2,
                         .first_position = _i % 5 ? (1ULL << 32) - 1 - below(model, 3 * largest) : 0};
  for (int rank = 0; rank < model->node.ranks; rank++)
    model->node.sizes[rank] = (mfab_split_sizes_t){1 + below(model, largest), 1 + below(model, largest),
                                                   1 + below(model, largest), below(model, 8) > 0};
  node_open(&model->node);
  model->caller = caller_open(&model->node, MOST_POPPED);
  for (int i = 0; i < STEPS; i++)
    step(model);
  caller_close(&model->caller);
  node_close(&model->node);
  free(model);
}
END_TEST

void add_split_model(Suite *suite) {
  TCase *tests = tcase_create("model");
  tcase_add_loop_test(tests, random_operations_match_the_model, 0, SEEDS);
  suite_add_tcase(suite, tests);
}
