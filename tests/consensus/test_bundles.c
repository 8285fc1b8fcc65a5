/* A bundler's budget and bundles, through the public API on real ranks. */
#include "tests/support/harness.h"

#include <mailfab/mailfab.h>

enum { TILES = 8, FOCUS = 6, ROUNDS = 30, BUNDLES = 2 };

static mfab_fabric_t *fabric;
static mfab_rounds_t *rounds;
static float *scores;
static uint32_t first_bundle;

/* Leaves out every third of the offer, and deals the rest out. */
static void deal(void *context, const mfab_decision_t *offer, uint32_t *bundles) {
  ck_assert_ptr_eq(context, &first_bundle);
  ck_assert_uint_eq(offer->count, FOCUS);
  for (uint32_t i = 0; i < offer->count; i++) {
    ck_assert(bundles[i] == MFAB_NO_BUNDLE && offer->choices[i].rank == -1);
    if (i % 3 != 1)
      bundles[i] = first_bundle + i % BUNDLES;
  }
}

static uint64_t label(void *context, uint32_t producer, uint32_t tile, uint64_t round) {
  (void)context;
  return round << 16 | producer << 8 | tile;
}

static mfab_status_t open_rounds(bool live, uint32_t capacity, mfab_bundler_t bundle) {
  assert_ok(mfab_fabric_open(
      &(mfab_fabric_options_t){.size = sizeof(mfab_fabric_options_t), .focus_capacity = capacity}, &fabric));
  assert_ok(mfab_memory_alloc(mfab_fabric_device(fabric), MFAB_MEMORY_PINNED, TILES * sizeof *scores,
                              (void **)&scores));
  for (int tile = 0; tile < TILES; tile++)
    scores[tile] = (float)(1 + tile) / 16 + (float)mfab_fabric_rank(fabric) / 64;
  mfab_producer_t producer = {.id = (uint32_t)mfab_fabric_rank(fabric), .tiles = TILES};
  mfab_rounds_options_t options = {.size = sizeof options,
                                   .producers = &producer,
                                   .producer_count = 1,
                                   .focus = FOCUS,
                                   .live = live,
                                   .label = label,
                                   .bundle = mfab_fabric_rank(fabric) == 0 ? deal : bundle,
                                   .bundle_context = &first_bundle};
  return mfab_rounds_create(fabric, &options, &rounds);
}

static mfab_status_t close_fabric(void) {
  assert_ok(mfab_memory_free(mfab_fabric_device(fabric), MFAB_MEMORY_PINNED, scores));
  return mfab_fabric_close(fabric);
}

static uint32_t work(void) {
  mfab_lease_t lease;
  if (mfab_ftm_try_pop(mfab_fabric_focus(fabric), &lease, NULL) != MFAB_OK)
    return 0;
  ck_assert_uint_eq(lease.item.label, label(NULL, lease.item.producer, lease.item.tile, lease.item.round));
  assert_ok(mfab_ftm_release(mfab_fabric_focus(fabric), &lease, MFAB_NO_INSIGHT, NULL));
  return 1;
}

/* Returns the round's tiles that are this rank's to work on. Those that stay were places 0, 2, 3 and 5 of the
 * offer. */
static uint32_t check_and_hand_over(const mfab_decision_t *decision) {
  const mfab_choice_t *choices = decision->choices;
  uint32_t ranks = (uint32_t)mfab_fabric_ranks(fabric);
  mfab_item_t items[FOCUS] = {0};
  uint32_t own = 0;
  uint32_t given = 0;
  ck_assert_uint_eq(decision->count, 4);
  ck_assert(choices[0].rank == choices[1].rank && choices[2].rank == choices[3].rank);
  for (uint32_t i = 0; i < decision->count; i++) {
    uint32_t place = (uint32_t[]){0, 2, 3, 5}[i];
    ck_assert_uint_eq(choices[i].label,
                      label(NULL, ranks - 1 - place % ranks, TILES - 1 - place / ranks, decision->round));
    given += choices[i].rank == mfab_fabric_rank(fabric);
    if (choices[i].home == mfab_fabric_rank(fabric))
      assert_ok(mfab_tensor_dense(&items[own++].tensor, &scores[choices[i].tile],
                                  (mfab_dtype_t){MFAB_DTYPE_FLOAT, 32, 1}, 0, NULL));
  }
  assert_ok(mfab_round_hand_over(rounds, items, own, NULL, NULL));
  return given;
}

static mfab_rounds_stats_t play(bool works, uint32_t *given, uint32_t *worked) {
  mfab_status_t status = MFAB_OK;
  for (int round = 0; round < ROUNDS; round++) {
    const mfab_decision_t *decision = NULL;
    assert_ok(mfab_round_close_scores(rounds, scores, 0, NULL));
    while ((status = mfab_round_try_decide(rounds, &decision)) == MFAB_EMPTY)
      *worked += works ? work() : 0;
    assert_ok(status);
    *given += check_and_hand_over(decision);
  }
  while ((status = mfab_rounds_try_settle(rounds)) == MFAB_EMPTY)
    *worked += work();
  assert_ok(status);
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_rounds_get_stats(rounds, &stats));
  return stats;
}

START_TEST(tiles_without_a_bundle_drop_out_and_a_bundle_has_one_rank) {
  uint32_t given = 0;
  uint32_t worked = 0;
  assert_ok(open_rounds(false, FOCUS * MFAB_INSIGHT_LAG, deal));
  mfab_rounds_stats_t stats = play(true, &given, &worked);
  ck_assert(stats.chosen == 4 * ROUNDS && stats.analysed == stats.chosen);
  ck_assert(worked == given && given > 0);
  assert_ok(close_fabric());
}
END_TEST

START_TEST(a_live_worker_with_room_for_a_part_of_a_bundle_gets_none_of_it) {
  uint32_t given = 0;
  uint32_t worked = 0;
  assert_ok(open_rounds(true, 7, deal));
  mfab_rounds_stats_t stats = play(false, &given, &worked);
  ck_assert(given == 6 && worked == 6);
  ck_assert_uint_eq(stats.demoted, 4 * ROUNDS - 6 * mfab_fabric_ranks(fabric));
  assert_ok(close_fabric());
}
END_TEST

START_TEST(a_bundler_on_some_ranks_or_a_bundle_past_the_focus_is_an_error) {
  mfab_status_t status = open_rounds(true, FOCUS, NULL);
  if (mfab_fabric_ranks(fabric) > 1) {
    assert_error(status, MFAB_ERR_ARGUMENT, "whether there is a bundler");
  } else {
    const mfab_decision_t *decision = NULL;
    first_bundle = FOCUS - 1;
    assert_ok(mfab_round_close_scores(rounds, scores, 0, NULL));
    assert_error(mfab_round_decide(rounds, &decision), MFAB_ERR_ARGUMENT, "gave bundle 6");
  }
  (void)close_fabric(); /* it repeats the error of a fabric that has stopped */
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("bundles");
  TCase *cases = tcase_create("bundles");
  tcase_add_test(cases, tiles_without_a_bundle_drop_out_and_a_bundle_has_one_rank);
  tcase_add_test(cases, a_live_worker_with_room_for_a_part_of_a_bundle_gets_none_of_it);
  tcase_add_test(cases, a_bundler_on_some_ranks_or_a_bundle_past_the_focus_is_an_error);
  suite_add_tcase(suite, cases);
  return suite;
}
