/* What the observers make of generated scenes. */
#include "rig.h"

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
  for (uint32_t tile = 0; tile < camera->tiles; tile++)
    if (tile != VISITED_TILE)
      ck_assert_float_gt(tile_score(camera, VISITED_TILE), 3 * tile_score(camera, tile));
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
    for (uint32_t tile = 0; frame >= 20 && tile < camera->tiles; tile++)
      if (tile != VISITED_TILE)
        ck_assert_float_gt(tile_score(camera, VISITED_TILE), 2.5F * tile_score(camera, tile));
  }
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
  tcase_add_loop_test(cases, what_a_mask_excludes_changes_no_score, 0, 2);
  tcase_add_loop_test(cases, the_last_corner_of_an_odd_frame_is_seen, 0,
                      sizeof tile_sides / sizeof *tile_sides);
  suite_add_tcase(suite, cases);
  return suite;
}
