/* What the observers make of generated scenes. */
#include "rig.h"

#include <stdlib.h>

enum { WIDTH = 320, HEIGHT = 192, TILE = 64, COLUMNS = WIDTH / TILE, NOISE = 6, LEARNING_FRAMES = 30 };

/* It lies within this tile. */
static const mfab_rect_t visitor = {140, 72, 22, 44};
enum { VISITED_TILE = COLUMNS + 2, VISITOR_SHADE = 235 };

static rig_t rig;
static rig_camera_t *camera;
static uint64_t seed;

static void open_camera(uint32_t width, uint32_t height, uint32_t tile) {
  rig = rig_open(test_device, &(mfab_camera_t)CAMERA(5, width, height), 1, (rig_setup_t){.tile = tile});
  camera = rig.cameras;
  seed = 1;
}

static void close_camera(void) {
  rig_close(&rig);
}

static void paint_still(void) {
  paint_ground(camera, 0, 0, NOISE, &seed);
}

static void watch_still(int frames) {
  for (int frame = 0; frame < frames; frame++) {
    paint_still();
    rig_observe(&rig);
  }
}

static void learn_scene(uint32_t width, uint32_t height, uint32_t tile) {
  open_camera(width, height, tile);
  watch_still(LEARNING_FRAMES);
}

static uint32_t best_tile(void) {
  uint32_t best = 0;
  for (uint32_t tile = 1; tile < camera->tiles; tile++)
    best = tile_score(camera, tile) > tile_score(camera, best) ? tile : best;
  return best;
}

static void assert_only_active(uint32_t tile) {
  ck_assert_uint_eq(count_active_tiles(camera), 1);
  ck_assert_uint_eq(best_tile(), tile);
}

static void assert_stands_out(uint32_t tile, float times) {
  for (uint32_t other = 0; other < camera->tiles; other++)
    if (other != tile)
      ck_assert_float_gt(tile_score(camera, tile), times * tile_score(camera, other));
}

START_TEST(a_still_scene_stays_below_the_least_score) {
  static const uint32_t noises[] = {0, NOISE, 20};
  open_camera(WIDTH, HEIGHT, TILE);
  for (int frame = 0; frame < 60; frame++) {
    paint_ground(camera, 0, 0, noises[_i], &seed);
    rig_observe(&rig);
    ck_assert_uint_eq(count_active_tiles(camera), 0);
  }
}
END_TEST

START_TEST(every_observer_follows_a_walker) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (uint32_t x = 0; x + visitor.width <= WIDTH; x += 5) {
    paint_still();
    paint_box(camera, (mfab_rect_t){x, visitor.y, visitor.width, visitor.height}, VISITOR_SHADE);
    rig_observe(&rig);
    uint32_t tile = COLUMNS + (x + visitor.width / 2) / TILE;
    for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
      ck_assert_float_gt(camera->scores[tile][observer], MFAB_VISION_MIN_SCORE);
    ck_assert_uint_le(count_active_tiles(camera), 2);
  }
}
END_TEST

START_TEST(a_larger_object_scores_higher) {
  learn_scene(WIDTH, HEIGHT, TILE);
  paint_box(camera, (mfab_rect_t){8, 8, 10, 10}, VISITOR_SHADE);
  paint_box(camera, (mfab_rect_t){72, 8, 20, 30}, VISITOR_SHADE);
  paint_box(camera, (mfab_rect_t){136, 8, 44, 48}, VISITOR_SHADE);
  rig_observe(&rig);
  ck_assert_float_gt(tile_score(camera, 0), MFAB_VISION_MIN_SCORE);
  ck_assert_float_gt(tile_score(camera, 1), tile_score(camera, 0));
  ck_assert_float_gt(tile_score(camera, 2), tile_score(camera, 1));
}
END_TEST

START_TEST(an_object_that_fills_a_tile_is_not_taken_for_light) {
  learn_scene(WIDTH, HEIGHT, TILE);
  paint_box(camera, (mfab_rect_t){2 * TILE, TILE, TILE, TILE}, VISITOR_SHADE);
  rig_observe(&rig);
  assert_only_active(VISITED_TILE);
}
END_TEST

static const struct {
  uint32_t width;
  int gain_percent;
  int offset;
} lights[] = {{WIDTH, 55, 0}, {WIDTH, 150, 0}, {WIDTH, 100, 50}, {2 * TILE, 55, 0}};

START_TEST(a_change_of_light_is_ignored_and_hides_nobody) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (int frame = 0; frame <= 3; frame++) {
    paint_still();
    if (frame == 3)
      paint_box(camera, visitor, VISITOR_SHADE);
    paint_light(camera, (mfab_rect_t){0, 0, lights[_i].width, HEIGHT}, lights[_i].gain_percent,
                lights[_i].offset);
    rig_observe(&rig);
    ck_assert_uint_eq(count_active_tiles(camera), frame == 3);
  }
  assert_only_active(VISITED_TILE);
}
END_TEST

START_TEST(a_visitor_stands_out_from_camera_shake) {
  open_camera(WIDTH, HEIGHT, TILE);
  for (int frame = 0; frame <= 60; frame++) {
    uint64_t shake = test_random(&seed);
    paint_ground(camera, shake % 5, shake / 5 % 5, NOISE, &seed);
    if (frame == 60)
      paint_box(camera, visitor, VISITOR_SHADE);
    rig_observe(&rig);
  }
  assert_stands_out(VISITED_TILE, 3);
}
END_TEST

START_TEST(a_visitor_who_stops_stays_for_a_while_and_then_fades) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (int frame = 0; frame < 400; frame++) {
    paint_still();
    paint_box(camera, visitor, VISITOR_SHADE);
    rig_observe(&rig);
    if (frame < 15)
      assert_only_active(VISITED_TILE);
  }
  ck_assert_uint_eq(count_active_tiles(camera), 0);
}
END_TEST

START_TEST(what_the_first_frame_showed_leaves_no_lasting_ghost) {
  open_camera(WIDTH, HEIGHT, TILE);
  paint_still();
  paint_box(camera, visitor, VISITOR_SHADE);
  rig_observe(&rig);
  ck_assert_uint_eq(count_active_tiles(camera), 0);
  watch_still(1);
  assert_only_active(VISITED_TILE);
  watch_still(50);
  ck_assert_uint_eq(count_active_tiles(camera), 0);
}
END_TEST

START_TEST(a_camera_that_was_turned_settles) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (int frame = 0; frame < 50; frame++) {
    paint_ground(camera, 500, 300, NOISE, &seed);
    rig_observe(&rig);
  }
  ck_assert_uint_eq(count_active_tiles(camera), 0);
}
END_TEST

START_TEST(a_walker_stands_out_from_a_pan) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (uint32_t frame = 0; frame < 40; frame++) {
    mfab_rect_t walker = {132 + frame % 2 * 30, visitor.y, visitor.width, visitor.height};
    paint_ground(camera, frame, 0, NOISE, &seed);
    paint_box(camera, walker, VISITOR_SHADE);
    rig_observe(&rig);
    if (frame >= 20)
      assert_stands_out(VISITED_TILE, 1.6F);
  }
}
END_TEST

static void paint_walker(uint32_t frame) {
  paint_box(camera, (mfab_rect_t){132 + frame % 8 * 4, visitor.y, visitor.width, visitor.height}, 15);
}

static const mfab_rect_t everything = {0, 0, WIDTH, HEIGHT};

START_TEST(a_walker_scores_at_night_about_as_by_day) {
  rig = rig_open(test_device, (mfab_camera_t[]){CAMERA(0, WIDTH, HEIGHT), CAMERA(1, WIDTH, HEIGHT)}, 2,
                 (rig_setup_t){0});
  camera = rig.cameras;
  for (uint32_t frame = 0; frame < LEARNING_FRAMES + 4; frame++) {
    paint_still();
    if (frame >= LEARNING_FRAMES)
      paint_walker(frame);
    memcpy(camera[1].canvas, camera->canvas, (size_t)WIDTH * HEIGHT);
    paint_light(&camera[1], everything, 10, _i * 100);
    rig_observe(&rig);
    ck_assert_uint_eq(count_active_tiles(&camera[1]), frame >= LEARNING_FRAMES);
  }
  ck_assert_float_eq_tol(tile_score(&camera[1], VISITED_TILE), tile_score(camera, VISITED_TILE), 0.1F);
}
END_TEST

START_TEST(a_walker_stands_out_from_rain) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (uint32_t frame = 0; frame < 50; frame++) {
    paint_still();
    for (int streak = 0; streak < 18; streak++)
      paint_box(camera, (mfab_rect_t){test_random(&seed) % WIDTH, test_random(&seed) % HEIGHT, 3, 50}, 250);
    if (frame >= 40)
      paint_walker(frame);
    rig_observe(&rig);
    if (frame >= 40)
      assert_stands_out(VISITED_TILE, 1.5F);
  }
}
END_TEST

/* Two threads cross each tile of the first column, and sway. */
START_TEST(a_walker_stands_out_from_a_web) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (uint32_t frame = 0; frame < 40; frame++) {
    uint32_t sway = (uint32_t)abs((int)frame % 24 - 12);
    paint_still();
    paint_box(camera, (mfab_rect_t){8 + sway, 0, 5, HEIGHT}, 255);
    paint_box(camera, (mfab_rect_t){48 - sway, 0, 5, HEIGHT}, 255);
    if (frame >= 30)
      paint_walker(frame);
    rig_observe(&rig);
    if (frame >= 30)
      assert_stands_out(VISITED_TILE, 1.5F);
  }
}
END_TEST

/* Each frame shows a third of a car anew, as it shows all of the rain. */
START_TEST(bright_and_fast_cars_are_no_rain) {
  enum { LENGTH = 96, STEP = 32 };
  learn_scene(WIDTH, HEIGHT, TILE);
  for (uint32_t frame = 0; frame < 40; frame++) {
    uint32_t front = frame % 14 * STEP;
    uint32_t back = front > LENGTH ? front - LENGTH : 0;
    paint_still();
    paint_box(camera, (mfab_rect_t){back, visitor.y, front - back, visitor.height}, VISITOR_SHADE);
    rig_observe(&rig);
    if (front <= WIDTH && front % TILE == STEP)
      ck_assert_float_gt(tile_score(camera, COLUMNS + front / TILE), 0.6F);
  }
}
END_TEST

START_TEST(a_faint_car_is_seen_in_steady_light) {
  open_camera(WIDTH, HEIGHT, TILE);
  for (int frame = 0; frame <= 100; frame++) {
    paint_still();
    paint_box(camera, (mfab_rect_t){0, TILE, WIDTH, TILE}, 140);
    if (frame == 100)
      paint_box(camera, (mfab_rect_t){2 * TILE + 4, TILE + 12, 56, 32}, 128);
    rig_observe(&rig);
  }
  assert_only_active(VISITED_TILE);
}
END_TEST

START_TEST(a_walker_stands_out_from_a_pool_of_light) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (uint32_t frame = 0; frame < 20; frame++) {
    paint_still();
    paint_walker(frame);
    for (int x = 0; x < WIDTH; x++)
      paint_light(
          camera, (mfab_rect_t){(uint32_t)x, 0, 1, HEIGHT},
          100 + (abs(x + 100 - 25 * (int)frame) < 100) * (100 - abs(x + 100 - 25 * (int)frame)) * 3 / 5, 0);
    rig_observe(&rig);
    assert_stands_out(VISITED_TILE, 1.5F);
  }
}
END_TEST

/* Another preset, a smear over the lower half, and the first keyframe after a grey start. */
static void paint_upheaval(int kind, bool after) {
  paint_ground(camera, kind == 0 && after ? 500 : 0, 0, NOISE, &seed);
  for (uint32_t y = HEIGHT / 2; kind == 1 && after && y < HEIGHT; y++)
    memcpy(camera->canvas + (size_t)y * WIDTH, camera->canvas, WIDTH);
  if (kind == 2 && !after)
    paint_box(camera, everything, 128);
}

START_TEST(a_new_picture_is_muted_after_one_frame_and_learnt_in_three) {
  open_camera(WIDTH, HEIGHT, TILE);
  for (int frame = -LEARNING_FRAMES; frame < 10; frame++) {
    paint_upheaval(_i, frame >= 0);
    rig_observe(&rig);
    if (frame > 0)
      ck_assert_float_le(tile_score(camera, best_tile()), frame < 3 ? 0.3F : MFAB_VISION_MIN_SCORE);
  }
  paint_upheaval(_i, true);
  paint_walker(0);
  rig_observe(&rig);
  assert_only_active(VISITED_TILE);
}
END_TEST

START_TEST(a_downpour_is_no_new_picture) {
  open_camera(WIDTH, HEIGHT, TILE);
  for (uint32_t frame = 0; frame < 60; frame++) {
    paint_still();
    for (int streak = 0; streak < 10 + 5 * _i; streak++)
      paint_box(camera, (mfab_rect_t){test_random(&seed) % WIDTH, test_random(&seed) % HEIGHT, 3, 50}, 250);
    if (frame >= 50)
      paint_walker(frame);
    rig_observe(&rig);
    if (frame >= 50)
      ck_assert_float_gt(tile_score(camera, VISITED_TILE), 0.2F);
  }
}
END_TEST

START_TEST(a_lorry_that_drives_in_is_no_new_picture) {
  learn_scene(WIDTH, HEIGHT, TILE);
  for (uint32_t front = 16; front < 200; front += 16) {
    paint_still();
    paint_box(camera, (mfab_rect_t){0, 30, front, 130}, VISITOR_SHADE);
    rig_observe(&rig);
    ck_assert_float_gt(tile_score(camera, COLUMNS + (front - 1) / TILE), 0.4F);
  }
}
END_TEST

START_TEST(an_object_that_differs_only_in_colour_is_seen) {
  rig = rig_open(test_device, &(mfab_camera_t)CAMERA(5, WIDTH, HEIGHT), 1,
                 (rig_setup_t){.format = _i, .chroma = true});
  camera = rig.cameras;
  watch_still(LEARNING_FRAMES);
  ck_assert_uint_eq(count_active_tiles(camera), 0);
  paint_hue(camera, visitor, 160);
  watch_still(1);
  assert_only_active(VISITED_TILE);
  camera->colourless = true;
  watch_still(1);
  ck_assert_uint_eq(count_active_tiles(camera), 0);
}
END_TEST

static float seconds_to_fade(int rate) {
  rig = rig_open(test_device, &(mfab_camera_t)CAMERA(5, WIDTH, HEIGHT), 1,
                 (rig_setup_t){.interval_s = 1.0F / (float)rate});
  camera = rig.cameras;
  watch_still(15 * rate);
  int frames = 0;
  do {
    paint_still();
    paint_box(camera, visitor, VISITOR_SHADE);
    rig_observe(&rig);
  } while (count_active_tiles(camera) > 0 && ++frames < 60 * rate);
  return (float)frames / (float)rate;
}

START_TEST(whoever_stops_fades_in_the_same_time_at_any_rate) {
  float at_ten = seconds_to_fade(10);
  ck_assert(at_ten > 1.5F && at_ten < 10);
  close_camera();
  ck_assert_float_eq_tol(seconds_to_fade(_i ? 30 : 5), at_ten, at_ten / 5);
}
END_TEST

/* Two cameras with one mask, which cuts through tiles and cells. Only the second has anything behind it. */
START_TEST(what_a_mask_excludes_changes_no_score) {
  enum { PITCH = WIDTH + 5, BORDER = 102 };
  static uint8_t mask[HEIGHT][PITCH];
  for (int y = 0; y < HEIGHT; y++)
    memset(&mask[y][BORDER], 1, WIDTH - BORDER);
  mfab_camera_t cameras[] = {{0, WIDTH, HEIGHT, PITCH, *mask, {0}}, {1, WIDTH, HEIGHT, PITCH, *mask, {0}}};
  rig = rig_open(test_device, cameras, 2,
                 (rig_setup_t){.crop_width = 64 * (uint32_t)_i, .crop_height = 64 * (uint32_t)_i});
  camera = rig.cameras;
  for (uint32_t frame = 0; frame <= LEARNING_FRAMES; frame++) {
    paint_still();
    if (frame == LEARNING_FRAMES)
      paint_box(camera, (mfab_rect_t){BORDER + 2, visitor.y, visitor.width, visitor.height}, VISITOR_SHADE);
    memcpy(camera[1].canvas, camera->canvas, (size_t)WIDTH * HEIGHT);
    paint_box(&camera[1], (mfab_rect_t){0, frame * 5, BORDER, 50}, frame % 2 ? 255 : 0);
    rig_observe(&rig);
    ck_assert_mem_eq(camera[0].scores, camera[1].scores, camera->tiles * sizeof *camera->scores);
    ck_assert_uint_eq(count_active_tiles(&camera[1]), frame == LEARNING_FRAMES);
  }
  uint32_t side = _i ? TILE / 2 : TILE; /* of a crop's home, or a tile */
  for (uint32_t tile = 0; tile < camera->tiles; tile++)
    ck_assert((tile_score(camera, tile) == MFAB_NO_SCORE) == ((tile % (WIDTH / side) + 1) * side <= BORDER));
}
END_TEST

static const uint32_t tile_sides[] = {8, 20, 32, 64, 68, 132, 1024};

START_TEST(the_last_corner_of_an_odd_frame_is_seen) {
  learn_scene(301, 183, tile_sides[_i]);
  paint_box(camera, (mfab_rect_t){301 - 27, 183 - 27, 27, 27}, VISITOR_SHADE);
  paint_box(camera, (mfab_rect_t){300, 0, 1, 183}, 0);
  rig_observe(&rig);
  ck_assert_float_gt(tile_score(camera, camera->tiles - 1), MFAB_VISION_MIN_SCORE);
  for (uint32_t tile = 0; tile < camera->tiles; tile++) {
    mfab_rect_t rect;
    assert_ok(mfab_vision_tile_rect(301, 183, tile_sides[_i], tile, &rect));
    if (rect.x + rect.width <= 301 - 27)
      ck_assert_float_le(tile_score(camera, tile), MFAB_VISION_MIN_SCORE);
  }
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("vision scenes");
  TCase *cases = tcase_create("scenes");
  tcase_add_checked_fixture(cases, NULL, close_camera);
  tcase_add_loop_test(cases, a_still_scene_stays_below_the_least_score, 0, 3);
  tcase_add_test(cases, every_observer_follows_a_walker);
  tcase_add_test(cases, a_larger_object_scores_higher);
  tcase_add_test(cases, an_object_that_fills_a_tile_is_not_taken_for_light);
  tcase_add_loop_test(cases, a_change_of_light_is_ignored_and_hides_nobody, 0,
                      sizeof lights / sizeof *lights);
  tcase_add_test(cases, a_visitor_stands_out_from_camera_shake);
  tcase_add_test(cases, a_visitor_who_stops_stays_for_a_while_and_then_fades);
  tcase_add_test(cases, what_the_first_frame_showed_leaves_no_lasting_ghost);
  tcase_add_test(cases, a_camera_that_was_turned_settles);
  tcase_add_test(cases, a_walker_stands_out_from_a_pan);
  tcase_add_loop_test(cases, a_walker_scores_at_night_about_as_by_day, 0, 2);
  tcase_add_test(cases, a_walker_stands_out_from_rain);
  tcase_add_test(cases, a_walker_stands_out_from_a_web);
  tcase_add_test(cases, bright_and_fast_cars_are_no_rain);
  tcase_add_test(cases, a_faint_car_is_seen_in_steady_light);
  tcase_add_test(cases, a_walker_stands_out_from_a_pool_of_light);
  tcase_add_loop_test(cases, a_new_picture_is_muted_after_one_frame_and_learnt_in_three, 0, 3);
  tcase_add_loop_test(cases, a_downpour_is_no_new_picture, 0, 4);
  tcase_add_test(cases, a_lorry_that_drives_in_is_no_new_picture);
  tcase_add_loop_test(cases, an_object_that_differs_only_in_colour_is_seen, MFAB_PIXELS_NV12,
                      MFAB_PIXELS_I444 + 1);
  tcase_add_loop_test(cases, whoever_stops_fades_in_the_same_time_at_any_rate, 0, 2);
  tcase_add_loop_test(cases, what_a_mask_excludes_changes_no_score, 0, 2);
  tcase_add_loop_test(cases, the_last_corner_of_an_odd_frame_is_seen, 0,
                      sizeof tile_sides / sizeof *tile_sides);
  suite_add_tcase(suite, cases);
  return suite;
}
