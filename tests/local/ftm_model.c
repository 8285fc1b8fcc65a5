/* Seeded random operations against a plain model: an array of every item, searched from the start. */
#include "tests/local/cases.h"

enum { SEEDS = 12, STEPS = 1200, BATCH = 4, PRODUCERS = 3 };
enum { WAITING = MFAB_OUTCOME_LOST + 1, LEASED, FATES };

typedef struct life {
  int fate; /* one of the two above, or an outcome */
  mfab_lease_t lease;
  uint64_t pushed_tick;
} life_t;

static struct {
  mfab_ftm_t *ftm;
  mfab_ftm_options_t options;
  uint64_t random;
  uint64_t tick;
  life_t *oldest; /* everything before it has ended */
  life_t *end;
  life_t lives[STEPS * BATCH];
} model;

static uint32_t below(uint32_t limit) {
  return test_below(&model.random, limit);
}

static bool is_inside(const life_t *life) {
  return life->fate == WAITING || life->fate == LEASED;
}

static bool is_overdue(const life_t *life) {
  return life->fate == WAITING && life->lease.item.ttl &&
         model.tick - life->pushed_tick >= life->lease.item.ttl;
}

/* On the GPU, a slot comes free only after those before it. */
static uint32_t taken_slots(void) {
  uint32_t slots = 0;
  for (const life_t *life = model.oldest; life < model.end; life++)
    slots += is_inside(life) || (model.options.placement == MFAB_PLACEMENT_GPU && slots > 0 &&
                                 life->fate != MFAB_OUTCOME_REFUSED);
  return slots;
}

static bool admits(const mfab_item_t *item) {
  uint32_t held = 0;
  for (const life_t *life = model.oldest; life < model.end; life++)
    held += is_inside(life) && life->lease.item.producer == item->producer;
  return (!model.options.producer_cap || held < model.options.producer_cap) &&
         (model.options.overflow != MFAB_OVERFLOW_REFUSE || taken_slots() < model.options.capacity);
}

static void shed_the_lowest(void) {
  life_t *lowest = model.end - 1;
  for (life_t *life = model.end; life-- > model.oldest;)
    if (life->fate == WAITING && life->lease.item.score < lowest->lease.item.score)
      lowest = life;
  lowest->fate = model.options.overflow == MFAB_OVERFLOW_DROP ? MFAB_OUTCOME_DROPPED : MFAB_OUTCOME_DEMOTED;
}

static void push(void) {
  mfab_item_t items[BATCH];
  uint32_t count = 1 + below(BATCH);
  uint32_t expected = 0;
  uint32_t pushed = 0;
  for (uint32_t i = 0; i < count; i++) {
    items[i] = item_tagged(model.end - model.lives);
    items[i].producer = below(PRODUCERS);
    items[i].score = (float)below(8);
    items[i].ttl = below(4);
    bool taken = expected == i && admits(&items[i]);
    expected += taken;
    *model.end++ = (life_t){taken ? WAITING : MFAB_OUTCOME_REFUSED, {items[i], 0}, model.tick};
    if (taken_slots() > model.options.capacity)
      shed_the_lowest();
  }
  assert_status(mfab_ftm_try_push_bulk(model.ftm, items, count, &ledger_owner, &pushed, test_stream),
                expected == count ? MFAB_OK : MFAB_FULL);
  ck_assert_uint_eq(pushed, expected);
}

static void pop(void) {
  mfab_lease_t leases[BATCH] = {0};
  uint32_t most = 1 + below(BATCH);
  uint32_t expected = 0;
  uint32_t popped = 0;
  mfab_status_t status = mfab_ftm_try_pop_bulk(model.ftm, leases, most, &popped, test_stream);
  for (life_t *life = model.oldest; life < model.end && expected < most; life++) {
    if (is_overdue(life))
      life->fate = MFAB_OUTCOME_EXPIRED;
    if (life->fate != WAITING)
      continue;
    ck_assert_uint_eq(leases[expected].item.tag, life->lease.item.tag);
    life->lease = leases[expected++];
    life->fate = LEASED;
  }
  assert_status(status, expected ? MFAB_OK : MFAB_EMPTY);
  ck_assert_uint_eq(popped, expected);
}

static void release(uint32_t percent) {
  for (life_t *life = model.oldest; life < model.end; life++) {
    if (life->fate != LEASED || below(100) >= percent)
      continue;
    assert_ok(mfab_ftm_release(model.ftm, &life->lease, 1, test_stream));
    assert_error(mfab_ftm_release(model.ftm, &life->lease, 1, test_stream), MFAB_ERR_STATE, "stale");
    life->fate = MFAB_OUTCOME_RELEASED;
  }
}

/* On the GPU, an item expires when a pop meets it. */
static void tick(void) {
  model.tick++;
  assert_ok(mfab_ftm_tick(model.ftm, 1));
  for (life_t *life = model.oldest; life < model.end; life++)
    if (model.options.placement == MFAB_PLACEMENT_HOST && is_overdue(life))
      life->fate = MFAB_OUTCOME_EXPIRED;
}

static void compare(void) {
  uint64_t counts[FATES] = {0};
  settle(model.ftm);
  for (const life_t *life = model.lives; life < model.end; life++) {
    counts[life->fate]++;
    if (!is_inside(life))
      assert_heard_once(life->lease.item.tag, (mfab_outcome_t)life->fate);
  }
  mfab_ftm_stats_t stats = ftm_stats(model.ftm);
  ck_assert_uint_eq(ledger.total, stats.offered - counts[WAITING] - counts[LEASED]);
  ck_assert_uint_eq(stats.depth, counts[WAITING]);
  ck_assert_uint_eq(stats.leased, counts[LEASED]);
  ck_assert_uint_eq(stats.refused, counts[MFAB_OUTCOME_REFUSED]);
  ck_assert_uint_eq(stats.released, counts[MFAB_OUTCOME_RELEASED]);
  ck_assert_uint_eq(stats.expired, counts[MFAB_OUTCOME_EXPIRED]);
  ck_assert_uint_eq(stats.dropped, counts[MFAB_OUTCOME_DROPPED]);
  ck_assert_uint_eq(stats.demoted, counts[MFAB_OUTCOME_DEMOTED]);
  while (model.oldest < model.end && !is_inside(model.oldest))
    model.oldest++;
}

START_TEST(random_operations_match_the_model) {
  bool on_gpu = _i >= 3 * SEEDS;
  model.random = (uint64_t)_i;
  model.tick = 0;
  model.oldest = model.end = model.lives;
  model.options = (mfab_ftm_options_t){.capacity = 1 + below(_i % 2 ? 4 : 40),
                                       .overflow = on_gpu ? MFAB_OVERFLOW_REFUSE : _i / SEEDS,
                                       .placement = on_gpu ? MFAB_PLACEMENT_GPU : MFAB_PLACEMENT_HOST,
                                       .demote_to = make_pbm(STEPS * BATCH, 128)};
  model.options.producer_cap = _i % 3 ? 0 : 1 + model.options.capacity / 3;
  model.ftm = make_ftm(model.options);
  for (int step = 0; step < STEPS; step++) {
    uint32_t choice = below(100);
    if (choice < 45)
      push();
    else if (choice < 70)
      pop();
    else if (choice < 90)
      release(60);
    else if (choice < 95)
      tick();
    else
      compare();
  }
  release(100);
  compare();
  uint64_t demoted = ftm_stats(model.ftm).demoted;
  assert_ok(mfab_ftm_destroy(model.ftm));
  for (const life_t *life = model.lives; life < model.end; life++)
    assert_heard_once(life->lease.item.tag,
                      is_inside(life) ? MFAB_OUTCOME_CLOSED : (mfab_outcome_t)life->fate);
  ck_assert_uint_eq(pbm_stats(model.options.demote_to).pushed, demoted);
  assert_ok(mfab_pbm_destroy(model.options.demote_to));
}
END_TEST

void add_ftm_model(Suite *suite) {
  TCase *tests = add_ftm_case(suite, "model");
  tcase_add_loop_test(tests, random_operations_match_the_model, 0, (2 + placement_count()) * SEEDS);
}
