/* Seeded random operations against a plain model, in which a record's id is its place in the order. */
#include "tests/local/cases.h"

enum { SEEDS = 24, STEPS = 1000, READERS = MFAB_PBM_MAX_SUBSCRIPTIONS };

typedef struct reader {
  mfab_subscription_t *subscription;
  bool lossy;
  uint64_t next;
  uint64_t popped;
  uint64_t missed;
} reader_t;

typedef struct model {
  mfab_pbm_t *pbm;
  uint64_t random;
  uint64_t capacity;
  uint64_t pushed;
  uint64_t refused;
  reader_t readers[READERS];
} model_t;

static uint64_t least(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static uint64_t depth(const model_t *model) {
  uint64_t slowest = model->pushed;
  for (const reader_t *reader = model->readers; reader < model->readers + READERS; reader++)
    if (reader->subscription && !reader->lossy)
      slowest = least(slowest, reader->next);
  return model->pushed - slowest;
}

static uint64_t some_count(model_t *model) {
  uint64_t most = test_random(&model->random) % 4 ? least(5, model->capacity) : model->capacity;
  return 1 + test_random(&model->random) % most;
}

static void push(model_t *model) {
  uint64_t count = some_count(model);
  uint64_t fit = least(count, model->capacity - depth(model));
  ck_assert_uint_eq(push_ids(model->pbm, model->pushed, count), fit);
  model->pushed += fit;
  model->refused += count - fit;
  for (reader_t *reader = model->readers; reader < model->readers + READERS; reader++)
    for (; reader->subscription && model->pushed - reader->next > model->capacity; reader->next++)
      reader->missed++;
}

static void pop(model_t *model, reader_t *reader) {
  uint64_t most = some_count(model) * 2 - 1;
  uint64_t count = least(most, model->pushed - reader->next);
  expect_ids(reader->subscription, most, reader->next, count);
  reader->next += count;
  reader->popped += count;
}

static void compare_counters(const model_t *model, const reader_t *reader) {
  mfab_pbm_stats_t stats = pbm_stats(model->pbm);
  mfab_subscription_stats_t own = subscription_stats(reader->subscription);
  ck_assert_uint_eq(stats.pushed, model->pushed);
  ck_assert_uint_eq(stats.refused, model->refused);
  ck_assert_uint_eq(stats.depth, depth(model));
  ck_assert_uint_eq(own.popped, reader->popped);
  ck_assert_uint_eq(own.missed, reader->missed);
  ck_assert_uint_eq(own.depth, model->pushed - reader->next);
}

START_TEST(random_operations_match_the_model) {
  model_t model = {.random = (uint64_t)_i};
  model.capacity = 1 + test_random(&model.random) % (uint64_t[]){4, 60, 2500}[_i % 3];
  model.pbm = make_pbm_at(model.capacity, 128U << _i % 2, (1ULL << 32) - 5 * model.capacity);
  uint64_t readers = 1 + test_random(&model.random) % (_i % 4 ? 3 : READERS);
  for (int step = 0; step < STEPS; step++) {
    reader_t *reader = &model.readers[test_random(&model.random) % readers];
    uint64_t choice = test_random(&model.random) % 100;
    if (choice < 40) {
      push(&model);
    } else if (!reader->subscription) {
      *reader = (reader_t){.lossy = choice % 2, .next = model.pushed};
      reader->subscription =
          subscribe(model.pbm, reader->lossy ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE);
    } else if (choice < 88) {
      pop(&model, reader);
    } else {
      compare_counters(&model, reader);
      if (choice >= 97) {
        assert_ok(mfab_pbm_unsubscribe(reader->subscription, test_stream));
        reader->subscription = NULL;
      }
    }
  }
  assert_ok(mfab_pbm_destroy(model.pbm));
}
END_TEST

void add_pbm_model(Suite *suite) {
  TCase *tests = tcase_create("model");
  tcase_add_loop_test(tests, random_operations_match_the_model, 0, SEEDS);
  suite_add_tcase(suite, tests);
}
