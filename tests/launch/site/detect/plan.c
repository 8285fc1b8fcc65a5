/* Regions as labels, and their plans. */
#include "launch/site/detect/plan.h"
#include "launch/site/detect/skyline.h"
#include "launch/site/detect/sweeps.h"
#include "tests/support/harness.h"

enum { MOST = 600, SOURCES = 5 };

static const extent_t picture = {416, 416};
static const extent_t full_hd = {1920, 1080};
static piece_t pieces[MOST];

static uint32_t below(uint64_t *seed, uint32_t end) {
  return (uint32_t)(test_random(seed) % end);
}

static region_t any_region(uint64_t *seed, extent_t frame, uint32_t longest) {
  float left = (float)below(seed, frame.width);
  float top = (float)below(seed, frame.height);
  area_t area = {left, top, left + 1 + (float)below(seed, longest), top + 1 + (float)below(seed, longest)};
  region_t region = region_over(area, 0.02F + (float)below(seed, 200) / 100, frame, picture);
  region.worth = 0.01F + (float)below(seed, 300) / 100;
  region.filler = below(seed, 4) == 0;
  return region;
}

START_TEST(a_label_gives_back_a_region_that_holds_the_first) {
  uint64_t seed = 1;
  for (int trial = 0; trial < 20000; trial++) {
    extent_t frame = trial % 2 ? (extent_t){MFAB_VISION_MAX_SIDE, MFAB_VISION_MAX_SIDE}
                               : (extent_t){1 + below(&seed, 2000), 1 + below(&seed, 2000)};
    region_t region = any_region(&seed, frame, trial % 3 ? 300 : 40000);
    uint64_t number = test_random(&seed) >> 8;
    uint64_t label = region_label(&region, number + 30000);
    region_t back = region_from_label(label, frame, picture);
    area_t area = area_of_rect(back.rect);
    if (area_share_in(area_of_rect(region.rect), area) < 1 || area.right > (float)frame.width ||
        area.bottom > (float)frame.height || area_width(area) > 1.04F * (float)region.rect.width + 8 ||
        back.scale > region_fit(area, picture) || back.scale < 0.9F * region.scale ||
        back.scale > 1.05F * region.scale || back.filler != region.filler ||
        region_label_frame(label, number + below(&seed, 30001)) != number + 30000)
      ck_abort_msg("trial %d", trial);
  }
}
END_TEST

/* Checks the plan, and returns its pictures. */
static uint32_t fit(uint32_t count, uint32_t passes) {
  planner_t *planner = NULL;
  uint32_t sizes[MFAB_MAX_PASSES] = {0};
  uint32_t pictures = 0;
  assert_ok(planner_open(picture, passes, count, SOURCES, &planner));
  planner_fit(planner, pieces, count);
  planner_close(planner);
  for (const piece_t *piece = pieces; piece < pieces + count; piece++) {
    if (piece->picture == MFAB_NO_BUNDLE)
      continue;
    area_t place = area_of_rect(piece->place);
    ck_assert(piece->picture < passes && ++sizes[piece->picture] <= MOST_PICTURE_REGIONS);
    ck_assert(area_pixels(place) > 0 && place.right <= (float)picture.width &&
              place.bottom <= (float)picture.height);
    pictures = piece->picture >= pictures ? piece->picture + 1 : pictures;
    for (const piece_t *other = pieces; other < piece; other++)
      if (other->picture == piece->picture &&
          area_iou(area_grown(place, REGION_GAP), area_of_rect(other->place)) > 0)
        ck_abort_msg("pieces %td and %td touch", other - pieces, piece - pieces);
  }
  for (uint32_t i = 0; i < pictures; i++)
    ck_assert_uint_gt(sizes[i], 0);
  return pictures;
}

START_TEST(any_offer_gets_a_plan_within_the_budget_in_which_no_pieces_touch) {
  uint64_t seed = (uint64_t)_i;
  uint32_t count = _i == 0 ? 0 : 1 + below(&seed, MOST);
  for (uint32_t i = 0; i < count; i++) {
    pieces[i] = (piece_t){.region = any_region(&seed, full_hd, (uint32_t[]){6, 150, 900}[_i % 3]),
                          .source = i % SOURCES,
                          .owed = below(&seed, 50) == 0};
    if (i < SOURCES)
      pieces[i].region = (region_t){{0, 0, 1920, 1080}, 416.0F / 1920, 0.3F, REGION_FRAME, i > 0};
  }
  ck_assert_int_eq(fit(count, 1 + below(&seed, 9)) > 0, count > 0);
}
END_TEST

static piece_t person(uint32_t height, float worth) {
  return (piece_t){.region = {{0, 0, height * 2 / 3, height * 4 / 3},
                              (float)LIKED_SIDE / (float)height,
                              worth,
                              REGION_EVIDENCE,
                              false}};
}

static uint32_t count_placed(uint32_t count) {
  uint32_t placed = 0;
  for (uint32_t i = 0; i < count; i++)
    placed += pieces[i].picture != MFAB_NO_BUNDLE;
  return placed;
}

START_TEST(a_tight_budget_shrinks_regions_before_it_drops_the_poorest) {
  for (uint32_t i = 0; i < MOST; i++)
    pieces[i] = person(60, 1 - (float)i / 1000);
  ck_assert_uint_eq(fit(10, 8), 1);
  ck_assert(count_placed(10) == 10 && pieces[0].place.height == 117);
  fit(50, 1);
  ck_assert(count_placed(50) == 50 && pieces[0].place.height < 80);
  fit(MOST, 1);
  uint32_t placed = count_placed(MOST);
  ck_assert(placed > 80 && count_placed(placed) == placed);
  pieces[MOST - 1].owed = true;
  fit(MOST, 1);
  ck_assert_uint_eq(pieces[MOST - 1].picture, 0);
}
END_TEST

START_TEST(fillers_take_only_room_that_is_left_over) {
  for (uint32_t i = 0; i < 100; i++) {
    pieces[i] = person(60, 1);
    pieces[i].region.filler = true;
  }
  ck_assert_uint_eq(fit(100, 4), 0);
  pieces[99].region.filler = false;
  ck_assert_uint_eq(fit(100, 4), 1);
  ck_assert(pieces[99].place.height == 117 && count_placed(100) > 15);
}
END_TEST

START_TEST(the_whole_frame_stands_in_for_large_objects_and_not_for_small_ones) {
  pieces[0] = person(400, 1);
  pieces[1] = person(350, 1);
  pieces[2] = person(50, 1);
  pieces[3] = (piece_t){.region = {{0, 0, 1920, 1080}, 416.0F / 1920, 0.3F, REGION_FRAME, true}};
  fit(4, 1);
  ck_assert(count_placed(2) == 0 && pieces[2].picture == 0 && pieces[3].picture == 0 &&
            pieces[3].place.width == 416);
  pieces[0] = pieces[1] = person(80, 1);
  fit(4, 1);
  ck_assert(count_placed(3) == 3 && pieces[3].picture == MFAB_NO_BUNDLE);
}
END_TEST

START_TEST(some_slice_holds_any_small_object_whole) {
  uint64_t seed = 5;
  for (int trial = 0; trial < 300; trial++) {
    extent_t frame = {900 + below(&seed, 4000), 80 + below(&seed, 3000)};
    area_t object = area_around((float)(40 + below(&seed, frame.width - 80)),
                                (float)(40 + below(&seed, frame.height - 79)), 80, 80);
    sweeps_t sweeps;
    assert_ok(sweeps_init(&sweeps, frame, picture));
    uint32_t holders = 0;
    for (uint32_t i = 1; i < sweeps.count; i++)
      holders += sweeps.each[i].region.scale > 0.6F &&
                 area_share_in(object, area_of_rect(sweeps.each[i].region.rect)) == 1;
    ck_assert_uint_gt(holders, 0);
    sweeps_free(&sweeps);
  }
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("plans");
  TCase *cases = tcase_create("plans");
  tcase_add_test(cases, a_label_gives_back_a_region_that_holds_the_first);
  tcase_add_loop_test(cases, any_offer_gets_a_plan_within_the_budget_in_which_no_pieces_touch, 0, 60);
  tcase_add_test(cases, a_tight_budget_shrinks_regions_before_it_drops_the_poorest);
  tcase_add_test(cases, fillers_take_only_room_that_is_left_over);
  tcase_add_test(cases, the_whole_frame_stands_in_for_large_objects_and_not_for_small_ones);
  tcase_add_test(cases, some_slice_holds_any_small_object_whole);
  suite_add_tcase(suite, cases);
  return suite;
}
