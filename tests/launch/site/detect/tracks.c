/* From boxes to sightings, and from sightings to objects with ids. */
#include "launch/site/detect/tracks.h"
#include "tests/support/harness.h"

#include <math.h>
#include <stdlib.h>

enum { SIDE = 640, CELL = 16, CELLS = SIDE / CELL };

static const area_t frame = {0, 0, SIDE, SIDE};
static tracks_t tracks;
static object_t objects[16];
static double time_s;

static void start(void) {
  tracks = (tracks_t){.least_confidence = 0.1F};
  time_s = 0;
}

static void stop(void) {
  tracks_free(&tracks);
}

static sighting_t person_at(float x, float confidence) {
  return (sighting_t){.area = area_around(x, 300, 30, 80), .confidence = confidence};
}

/* Plays a frame that has changed all over, and returns the number of its objects. */
static uint32_t play(bool looked, const sighting_t *sightings, uint32_t count) {
  static uint8_t cells[CELLS * CELLS];
  static const piece_t whole = {.region = {.rect = {0, 0, SIDE, SIDE}, .scale = 1},
                                .place = {0, 0, SIDE, SIDE}};
  const piece_t *looks[] = {&whole};
  memset(cells, CELL_WARM | CELL_MOVING, sizeof cells);
  evidence_t evidence = {{CELL, CELLS, CELLS}, cells};
  assert_ok(tracks_update(&tracks, &(outcome_t){time_s, frame, &evidence, looks, looked, sightings, count}));
  time_s += 0.1;
  return tracks_report(&tracks, frame, objects);
}

static float middle_of(const object_t *object) {
  return object->x + object->width / 2;
}

START_TEST(two_who_cross_keep_their_ids_and_the_hidden_one_stays_reported) {
  for (int step = 0; step < 60; step++) {
    sighting_t both[] = {person_at(170 + 5 * (float)step, 0.9F), person_at(470 - 5 * (float)step, 0.8F)};
    uint32_t count = play(true, both, abs(step - 30) < 3 ? 1 : 2);
    ck_assert(count == 2 || step == 30); /* when they are in one place */
    for (uint32_t i = 0; i < count; i++)
      ck_assert(objects[i].id == i + 1 && fabsf(middle_of(&objects[i]) - area_middle_x(both[i].area)) < 2);
  }
}
END_TEST

START_TEST(a_fast_object_keeps_its_id_and_is_predicted_where_it_is_not_shown) {
  for (int step = 0; step < 15; step++) {
    sighting_t runner = person_at(30 + 40 * (float)step, 0.9F);
    bool looked = step < 4 || step % 3 == 0;
    ck_assert_uint_eq(play(looked, &runner, looked), 1);
    ck_assert(objects[0].id == 1 && fabsf(middle_of(objects) - area_middle_x(runner.area)) < 3);
  }
  play(false, NULL, 0);
  ck_assert_uint_eq(play(false, NULL, 0), 0); /* it has left the frame */
}
END_TEST

START_TEST(a_still_object_is_remembered_until_looks_find_nothing) {
  sighting_t stander = person_at(300, 0.9F);
  for (int step = 0; step < 3000; step++) {
    ck_assert_uint_eq(play(step < 15, &stander, step < 15), 1);
    ck_assert(objects[0].id == 1 && objects[0].confidence > 0.8F && middle_of(objects) == 300);
  }
  for (int step = 0; step < 5; step++)
    play(true, NULL, 0);
  ck_assert(play(true, NULL, 0) == 0 && tracks.count == 0);
  ck_assert(play(true, &stander, 1) == 1 && objects[0].id == 2);
}
END_TEST

START_TEST(at_one_frame_a_second_a_walker_is_not_taken_to_stand) {
  for (int step = 0; step < 8; step++) {
    sighting_t walker = person_at(100 + 40 * (float)step, 0.9F);
    ck_assert(play(true, &walker, 1) == 1 && objects[0].id == 1 && !track_is_still(tracks.each));
    time_s += 0.9;
  }
}
END_TEST

START_TEST(a_class_that_wavers_makes_no_second_object_and_the_usual_one_is_reported) {
  for (int step = 0; step < 30; step++) {
    sighting_t van = person_at(100 + 4 * (float)step, 0.7F);
    van.class_id = step % 3 == 2 ? 7 : 2;
    ck_assert(play(true, &van, 1) == 1 && objects[0].id == 1 && objects[0].class_id == 2);
  }
}
END_TEST

START_TEST(a_box_comes_back_in_the_pixels_of_its_frame) {
  piece_t piece = {.region.rect = {1000, 0, 200, 400}, .source = 3, .place = {50, 20, 100, 200}};
  extent_t size = {1920, 1080};
  sighting_t seen;
  ck_assert(sighting_from_box(&(mfab_box_t){0, 5, 0.5F, 60, 15, 100, 120, 0}, &piece, size, &seen));
  ck_assert(seen.area.left == 1020 && seen.area.top == 0 && seen.area.right == 1100 &&
            seen.area.bottom == 200);
  ck_assert(seen.source == 3 && seen.class_id == 5 && !seen.cut); /* the frame ends at its top too */
  ck_assert(sighting_from_box(&(mfab_box_t){0, 5, 0.5F, 120, 40, 151, 120, 0}, &piece, size, &seen) &&
            seen.cut);
  ck_assert(!sighting_from_box(&(mfab_box_t){0, 5, 0.5F, 120, 40, 190, 120, 0}, &piece, size, &seen));
}
END_TEST

START_TEST(an_object_where_regions_meet_is_seen_once_whichever_answer_comes_first) {
  const sighting_t given[] = {
      {{100, 100, 112, 180}, 0.95F, 0, 0, 1, true}, /* a part of the next */
      {{100, 100, 140, 180}, 0.4F, 0, 0, 2, false},  {{102, 101, 141, 181}, 0.3F, 0, 0, 3, false},
      {{100, 100, 140, 180}, 0.6F, 0, 1, 4, false}, /* in another camera */
      {{101, 100, 140, 181}, 0.5F, 9, 1, 4, false}, /* the same, as another class */
      {{110, 130, 135, 160}, 0.5F, 24, 1, 4, false}, /* its backpack */};
  enum { COUNT = sizeof given / sizeof *given };
  for (int turn = 0; turn < COUNT; turn++) {
    sighting_t all[COUNT];
    for (int i = 0; i < COUNT; i++)
      all[i] = given[(i + turn) % COUNT];
    ck_assert_uint_eq(sightings_merge(all, COUNT, true), 3);
    ck_assert(all[0].source == 0 && all[0].area.right == 140 && !all[0].cut);
    ck_assert(all[1].source == 1 && all[1].class_id == 0 && all[2].class_id == 24);
  }
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("tracks");
  TCase *cases = tcase_create("tracks");
  tcase_add_checked_fixture(cases, start, stop);
  tcase_add_test(cases, two_who_cross_keep_their_ids_and_the_hidden_one_stays_reported);
  tcase_add_test(cases, a_fast_object_keeps_its_id_and_is_predicted_where_it_is_not_shown);
  tcase_add_test(cases, a_still_object_is_remembered_until_looks_find_nothing);
  tcase_add_test(cases, at_one_frame_a_second_a_walker_is_not_taken_to_stand);
  tcase_add_test(cases, a_class_that_wavers_makes_no_second_object_and_the_usual_one_is_reported);
  tcase_add_test(cases, a_box_comes_back_in_the_pixels_of_its_frame);
  tcase_add_test(cases, an_object_where_regions_meet_is_seen_once_whichever_answer_comes_first);
  suite_add_tcase(suite, cases);
  return suite;
}
