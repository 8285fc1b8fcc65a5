/* The board on the backend under test gives the bits of the pure shortlist. */
#include "consensus/score/board.h"
#include "consensus/score/shortlist.h"
#include "local/device/backend.h"
#include "tests/support/harness.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_PRODUCERS = 300, FOREIGN_PRODUCER = 1, UNKNOWN_PRODUCER = 2 };

typedef enum pattern { UNIFORM, TIED, EQUAL, RISING, COLUMNS, SPARSE, PATTERNS } pattern_t;

typedef struct shape {
  uint32_t tiles; /* of each producer, less its index */
  uint32_t producers;
  uint32_t observers; /* 0 for a map */
  uint32_t focus, cap, floor, pin, revisit;
  bool holds;
} shape_t;

static const shape_t shapes[] = {
    {.tiles = 1, .producers = 1, .focus = 1},
    {.tiles = 108, .producers = 1, .observers = 4, .focus = 11, .pin = 3, .holds = true},
    {.tiles = 108, .producers = 2, .observers = 4, .focus = 0},
    {.tiles = 33, .producers = 7, .observers = 5, .focus = 500, .cap = 9, .floor = 2},
    {.tiles = 40,
     .producers = 30,
     .observers = 16,
     .focus = 20,
     .floor = 3,
     .pin = 1,
     .revisit = 100,
     .holds = true},
    {.tiles = 4096, .producers = 1, .focus = 256, .holds = true},
    {.tiles = 4096, .producers = 1, .observers = 1, .focus = 1024},
    {.tiles = 4096, .producers = 1, .focus = 1025},
    {.tiles = 4097, .producers = 1, .observers = 3, .focus = 7},
    {.tiles = 400,
     .producers = MOST_PRODUCERS,
     .observers = 2,
     .focus = 700,
     .cap = 5,
     .floor = 1,
     .pin = 2,
     .revisit = 150},
    {.tiles = 20000, .producers = 3, .focus = 5000, .cap = 2100},
    {.tiles = 1 << 20, .producers = 1, .focus = 1024},
    {.tiles = 70000, .producers = 3, .observers = 3, .focus = 300, .holds = true},
    {.tiles = 150000, .producers = 2, .focus = MFAB_MAX_FOCUS},
};

typedef struct rig {
  shape_t shape;
  mfab_config_t *config;
  mfab_selector_t selector;
  mfab_board_t *board;
  mfab_pbm_t *mailbox;
  mfab_scope_t scope;
  uint64_t random;
  uint64_t ignored;

  mfab_field_t field; /* on the host */
  mfab_plot_t plots[MOST_PRODUCERS];
  int16_t plot_of[MFAB_MAX_PRODUCERS];
  float *scores; /* pinned */
  uint32_t *readings;
  mfab_pin_t *pins;
  uint32_t *held;
  mfab_holds_t *holds[2]; /* the board takes the changes of one, and the test of the other */
  uint64_t *scratch;
  uint64_t *expected;
  mfab_choice_t *choices;
  mfab_signal_t *records;
} rig_t;

static rig_t rig;

static void open_rig(shape_t shape) {
  rig = (rig_t){.shape = shape, .random = shape.tiles};
  mfab_holding_t holdings[MOST_PRODUCERS + 1];
  uint32_t own[MOST_PRODUCERS] = {0};
  for (uint32_t i = 0; i < shape.producers; i++) {
    own[i] = MFAB_MAX_PRODUCERS - 1 - i * 41;
    holdings[i] = (mfab_holding_t){.producer = own[i], .tiles = shape.tiles - i};
    if (i % 3 == 2 && shape.cap)
      holdings[i].terms = (mfab_producer_terms_t){.cap = shape.cap + i, .floor = i % 2 ? MFAB_EXEMPT : 1};
  }
  holdings[shape.producers] = (mfab_holding_t){.producer = FOREIGN_PRODUCER, .tiles = 9, .home = 1};
  mfab_terms_t terms = {.ranks = 2,
                        .live = true,
                        .focus = shape.focus,
                        .min_score = 1000,
                        .cap = shape.cap,
                        .floor = shape.floor,
                        .pin = shape.pin,
                        .revisit = shape.revisit};
  static const float weights[MFAB_MAX_OBSERVERS] = {1, 2, 1, 0.5F, 0, 3, 1, 1, 1, 2, 1, 1, 4, 1, 1, 1};
  assert_ok(mfab_terms_weigh(&terms, shape.observers ? shape.observers : 1, weights));
  assert_ok(mfab_config_create(&terms, holdings, shape.producers + 1, &rig.config));
  assert_ok(mfab_selector_init(&rig.selector, rig.config));
  uint32_t tiles = 0;
  for (uint32_t i = 0; i < shape.producers; i++) {
    rig.plots[i] = mfab_config_plot(rig.config, holdings[i].producer, tiles);
    rig.plot_of[holdings[i].producer] = (int16_t)i;
    tiles += holdings[i].tiles;
  }
  size_t records = shape.observers ? (size_t)tiles + 16 : 16;
  rig.scores = test_alloc(MFAB_MEMORY_PINNED, tiles * sizeof(float));
  rig.records = test_alloc(MFAB_MEMORY_PINNED, records * sizeof *rig.records);
  rig.readings = calloc((size_t)tiles * terms.observers + 1, sizeof *rig.readings);
  rig.pins = calloc(tiles + 1, sizeof *rig.pins);
  rig.scratch = calloc(2 * (size_t)tiles + 1, sizeof *rig.scratch);
  rig.expected = calloc(shape.focus + 1, MFAB_LIST_BYTES_PER_TILE);
  rig.choices = calloc(shape.focus + 1, sizeof *rig.choices);
  rig.held = calloc(tiles + 1, sizeof *rig.held);
  for (int i = 0; i < 2; i++)
    assert_ok(mfab_holds_create(rig.config, 0, &rig.holds[i]));
  ck_assert(rig.held && rig.readings && rig.pins && rig.scratch && rig.expected && rig.choices);
  rig.field = (mfab_field_t){
      tiles,        shape.producers, rig.plots, rig.plot_of, shape.observers ? NULL : rig.scores,
      rig.readings, rig.pins,        rig.held};

  mfab_subscription_t *sources[MFAB_SOURCES] = {0};
  assert_ok(mfab_pbm_create(test_device, &(mfab_pbm_options_t){sizeof(mfab_pbm_options_t), records, 0},
                            &rig.mailbox));
  assert_ok(mfab_pbm_subscribe(rig.mailbox, MFAB_DELIVERY_RELIABLE, &sources[MFAB_SOURCE_OWN], test_stream));
  assert_ok(mfab_device_enter(test_device, &rig.scope));
  assert_ok(mfab_board_create(test_device, rig.config, own, shape.producers, sources, &rig.board));
}

static void close_rig(void) {
  assert_ok(mfab_device_leave(test_device, &rig.scope, mfab_board_destroy(rig.board)));
  assert_ok(mfab_pbm_destroy(rig.mailbox));
  test_free(MFAB_MEMORY_PINNED, rig.scores);
  test_free(MFAB_MEMORY_PINNED, rig.records);
  mfab_selector_free(&rig.selector);
  mfab_config_destroy(rig.config);
  free(rig.readings);
  free(rig.pins);
  free(rig.held);
  mfab_holds_destroy(rig.holds[0]);
  mfab_holds_destroy(rig.holds[1]);
  free(rig.scratch);
  free(rig.expected);
  free(rig.choices);
}

static float draw_score(pattern_t pattern, uint32_t index) {
  static const float tied[] = {0, 0.25F, 0.5F, 1, 1, NAN, MFAB_NO_SCORE, 2, -2, INFINITY};
  uint64_t random = test_random(&rig.random);
  float uniform = (float)(random >> 40) / (1 << 24);
  switch (pattern) {
  case TIED:
    return tied[random % (sizeof tied / sizeof *tied)];
  case EQUAL:
    return 1;
  case RISING:
    return (float)index / (float)rig.field.tiles;
  case COLUMNS:
    return index % 1024 < 3 ? 1 - uniform / 1000 : uniform / 1000;
  case SPARSE:
    return random % 3000 == 0 ? uniform : 0;
  default:
    return uniform;
  }
}

static void push(uint64_t count) {
  uint64_t pushed = 0;
  assert_ok(
      mfab_pbm_try_push_bulk(rig.mailbox, rig.records, sizeof *rig.records, count, &pushed, test_stream));
}

/* In records of random lengths, a few of which are left out. */
static void push_signals(pattern_t pattern, uint64_t round) {
  uint32_t observers = rig.shape.observers;
  uint64_t count = 0;
  memset(rig.readings, 0, (size_t)rig.field.tiles * observers * sizeof *rig.readings);
  for (const mfab_plot_t *plot = rig.plots; plot < rig.plots + rig.shape.producers; plot++) {
    for (uint32_t tile = 0, run = 0; tile < plot->tiles; tile += run) {
      run = 1 + test_random(&rig.random) % (MFAB_SIGNAL_SCORES / observers);
      run = run < plot->tiles - tile ? run : plot->tiles - tile;
      if (test_random(&rig.random) % 16 == 0)
        continue;
      mfab_signal_t *record = &rig.records[count++];
      *record =
          (mfab_signal_t){(uint32_t)round, plot->producer, tile, (uint16_t)run, 0, (uint8_t)observers, {0}};
      for (uint32_t at = 0; at < run * observers; at++) {
        uint32_t index = plot->first + tile + at / observers;
        uint32_t reading = mfab_reading(record->scores[at] = draw_score(pattern, index));
        rig.readings[at % observers * rig.field.tiles + index] = reading;
        rig.ignored += !reading && record->scores[at] != MFAB_NO_SCORE;
      }
    }
  }
  push(count);
}

static mfab_list_t run_pass(void) {
  mfab_pass_plan_t plan = {.round = rig.selector.rules.round,
                           .hears = {rig.shape.observers > 0},
                           .expected = rig.field.tiles / 8,
                           .selector = &rig.selector,
                           .map = rig.field.map,
                           .holds = rig.holds[0]};
  assert_ok(mfab_board_begin(rig.board, &plan, test_stream));
  assert_ok(mfab_stream_finish(test_device, test_stream));
  assert_ok(mfab_board_poll(rig.board));
  return mfab_board_shortlist(rig.board);
}

/* A miss, a find, or enough of them for a firm hold. */
static void look_at(const mfab_choice_t *choice) {
  uint64_t luck = test_random(&rig.random) % 3;
  mfab_look_t look = {0, choice->producer, choice->tile, mfab_reading(choice->score) - 1, luck > 0};
  for (int i = 0; i < (luck == 2 ? 2 * MFAB_BEATS_FOR_FIRM_HOLD : 2); i++)
    mfab_holds_learn(rig.holds[i % 2], look);
  for (uint32_t producer, tile, hold; mfab_holds_take_change(rig.holds[1], &producer, &tile, &hold);)
    rig.held[rig.plots[rig.plot_of[producer]].first + tile] = hold;
}

/* Takes the shortlist for the tally, pins it, and stirs the trust in producers. */
static void next_round(mfab_list_t list) {
  uint32_t count = list.count;
  mfab_ballot_head_t head = {.floor_turn = (uint16_t)rig.selector.rules.floor_turn, .candidates = count};
  mfab_decision_t decision = {.round = rig.selector.rules.round, .count = count, .choices = rig.choices};
  mfab_select(&rig.selector, &(mfab_ballot_t){.head = head, .keys = list.keys, .tags = list.tags},
              rig.choices);
  for (uint32_t i = 0; i < count; i++) {
    mfab_choice_t *choice = &rig.choices[i];
    mfab_pin_t *pin = &rig.pins[rig.plots[rig.plot_of[choice->producer]].first + choice->tile];
    pin->rank = (uint16_t)(choice->rank = (int32_t)(i % 2));
    if (choice->reason == MFAB_REASON_SCORE)
      pin->until = decision.round + 1 + rig.shape.pin;
    if (rig.shape.holds)
      look_at(choice);
  }
  mfab_board_pin(rig.board, &decision);
  if (rig.shape.producers == 1)
    return;
  for (uint32_t i = 0; i < rig.config->producers; i++)
    rig.selector.producers[i] = (mfab_producer_trust_t){
        (uint32_t)MFAB_TRUST_ONE >> test_random(&rig.random) % 5, test_random(&rig.random) % MFAB_SCORE_ONE};
  rig.selector.producer_version++;
  mfab_selector_weigh(&rig.selector, rig.plots, rig.shape.producers);
}

START_TEST(the_shortlist_is_the_pure_one_bit_for_bit) {
  open_rig(shapes[_i]);
  /* The ninth round explores. */
  for (uint64_t round = 0; round < 9; round++) {
    pattern_t pattern = (pattern_t)(round % PATTERNS);
    if (rig.shape.observers)
      push_signals(pattern, round);
    for (uint32_t index = 0; rig.field.map && index < rig.field.tiles; index++)
      rig.scores[index] = draw_score(pattern, index);
    mfab_list_t expected = mfab_shortlist(&rig.selector.rules, &rig.field, rig.scratch,
                                          rig.scratch + rig.field.tiles, rig.expected, &rig.ignored);
    mfab_list_t list = run_pass();
    ck_assert_uint_eq(list.count, expected.count);
    ck_assert_msg(memcmp(list.keys, expected.keys, (size_t)list.count * MFAB_LIST_BYTES_PER_TILE) == 0,
                  "round %d differs", (int)round);
    ck_assert_uint_eq(mfab_board_counts(rig.board)->ignored, rig.ignored);
    next_round(list);
  }
  close_rig();
}
END_TEST

START_TEST(bad_records_are_counted_and_early_ones_kept) {
  open_rig((shape_t){.tiles = 8, .producers = 1, .observers = 2, .focus = 8});
  uint32_t own = rig.plots[0].producer;
  const mfab_signal_t records[] = {
      {0, own, 1, 1, 0, 1, {0.25F}},
      {0, own, 1, 1, 0, 1, {0.5F}}, /* the higher of two counts */
      {1, own, 2, 1, 0, 1, {0.5F}},
      {2, own, 3, 1, 1, 1, {0.5F}},
      {0, FOREIGN_PRODUCER, 0, 1, 0, 1, {1}},
      {0, own, 0, 0, 0, 0, {1}},
      /* one of each is ignored */
      {3, own, 4, 1, 0, 1, {1}},
      {UINT32_MAX, own, 4, 1, 0, 1, {1}},
      {0, UNKNOWN_PRODUCER, 4, 1, 0, 1, {1}},
      {0, UINT32_MAX, 4, 1, 0, 1, {1}},
      {0, own, 4, 15, 0, 2, {1}},
      {0, own, 7, 2, 0, 1, {0, 1}},
      {0, own, 4, 1, 1, 2, {0, 1}},
      {0, own, 4, 1, 0, 1, {NAN}},
      {0, own, UINT32_MAX, 1, 0, 1, {1}},
  };
  memcpy(rig.records, records, sizeof records);
  push(sizeof records / sizeof records[0]);
  for (uint32_t round = 0; round < 2 * MFAB_SHEETS; round++) {
    mfab_list_t list = run_pass();
    ck_assert_uint_eq(list.count, round < 3);
    ck_assert(!list.count || list.keys[0] == mfab_key(MFAB_CLASS_SCORE, MFAB_SCORE_ONE / 2, own, round + 1));
    ck_assert_uint_eq(mfab_board_heard_through(rig.board, round), round < 2 ? 13 + round : 15);
    ck_assert_uint_eq(mfab_board_counts(rig.board)->ignored, 9);
    next_round(list);
  }
  close_rig();
}
END_TEST

START_TEST(the_most_tiles_of_a_rank_fit_a_key) {
  open_rig((shape_t){.tiles = MFAB_MAX_TILES, .producers = 1, .focus = 2000});
  for (uint32_t index = 0; index < MFAB_MAX_TILES; index++)
    rig.scores[index] = index >= MFAB_MAX_TILES - 1000 ? 1 : 0.5F;
  mfab_list_t list = run_pass();
  ck_assert_uint_eq(list.count, 2000);
  for (uint32_t i = 0; i < list.count; i++)
    ck_assert_uint_eq(mfab_key_tile(list.keys[i]), (MFAB_MAX_TILES - 1000 + i) % MFAB_MAX_TILES);
  close_rig();
}
END_TEST

/* The kernels deal the tiles into groups, and the best of each group sets a bound. With all the high scores
 * in a quarter of the groups, a quarter of the field reaches it. The deal is that of shortlisting.cuh. */
START_TEST(scores_that_cluster_in_few_groups_give_the_pure_shortlist) {
  enum { GROUPS = MFAB_GROUPS_PER_SET, ROWS = 32 };
  open_rig((shape_t){.tiles = GROUPS * ROWS, .producers = 1, .focus = GROUPS / 4});
  for (uint32_t row = 0; row < ROWS; row++) {
    uint32_t turn = (uint32_t)((uint64_t)(uint32_t)(row * 0x9e3779b9U) * GROUPS >> 32);
    for (uint32_t group = 0; group < GROUPS; group++)
      rig.scores[row * GROUPS + (group + turn) % GROUPS] = (float)(group + 1) / GROUPS;
  }
  mfab_list_t expected = mfab_shortlist(&rig.selector.rules, &rig.field, rig.scratch,
                                        rig.scratch + rig.field.tiles, rig.expected, &rig.ignored);
  mfab_list_t list = run_pass();
  ck_assert_uint_eq(list.count, rig.shape.focus);
  ck_assert_mem_eq(list.keys, expected.keys, (size_t)list.count * MFAB_LIST_BYTES_PER_TILE);
  close_rig();
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("board");
  TCase *tests = tcase_create("board");
  tcase_add_loop_test(tests, the_shortlist_is_the_pure_one_bit_for_bit, 0, sizeof shapes / sizeof shapes[0]);
  tcase_add_test(tests, the_most_tiles_of_a_rank_fit_a_key);
  tcase_add_test(tests, scores_that_cluster_in_few_groups_give_the_pure_shortlist);
  tcase_add_test(tests, bad_records_are_counted_and_early_ones_kept);
  suite_add_tcase(suite, tests);
  return suite;
}
