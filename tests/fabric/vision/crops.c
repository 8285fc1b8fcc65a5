/* Where crops go in generated scenes. */
#include "rig.h"

enum {
  WIDTH = 400,
  HEIGHT = 300,
  CROP_WIDTH = 64,
  CROP_HEIGHT = 96,
  NOISE = 6,
  SHADE = 235,
  MOST_CROPS = 200
};

static rig_t rig;
static rig_camera_t *camera;
static uint64_t seed;

static struct {
  uint32_t count;
  uint32_t ids[MOST_CROPS];
  mfab_rect_t rects[MOST_CROPS];
} active;

static bool holds(mfab_rect_t outer, mfab_rect_t inner) {
  return outer.x <= inner.x && inner.x + inner.width <= outer.x + outer.width && outer.y <= inner.y &&
         inner.y + inner.height <= outer.y + outer.height;
}

static bool is_held(mfab_rect_t box) {
  for (uint32_t i = 0; i < active.count; i++)
    if (holds(active.rects[i], box))
      return true;
  return false;
}

/* Also checks that every crop, with or without a score, has its size and lies inside the frame. */
static void watch(const mfab_rect_t *boxes, size_t count) {
  mfab_rect_t frame = {0, 0, camera->shape.width, camera->shape.height};
  paint_ground(camera, 0, 0, NOISE, &seed);
  for (size_t i = 0; i < count; i++)
    paint_box(camera, boxes[i], SHADE);
  rig_observe(&rig);
  active.count = 0;
  for (uint32_t tile = 0; tile < camera->tiles; tile++) {
    mfab_rect_t rect = rig_locate(&rig, camera, tile);
    if (!holds(frame, rect) || rect.width != (frame.width < CROP_WIDTH ? frame.width : CROP_WIDTH) ||
        rect.height != (frame.height < CROP_HEIGHT ? frame.height : CROP_HEIGHT))
      ck_abort_msg("crop %u is %u x %u at (%u, %u)", tile, rect.width, rect.height, rect.x, rect.y);
    if (tile_score(camera, tile) > MFAB_VISION_MIN_SCORE) {
      active.ids[active.count] = tile;
      active.rects[active.count++] = rect;
    }
  }
}

static void learn_scene(uint32_t width, uint32_t height) {
  rig = rig_open(test_device, &(mfab_camera_t)CAMERA(5, width, height), 1,
                 (rig_setup_t){.crop_width = CROP_WIDTH, .crop_height = CROP_HEIGHT});
  camera = rig.cameras;
  seed = 1;
  for (int frame = 0; frame < 20; frame++) {
    watch(NULL, 0);
    ck_assert_uint_eq(active.count, 0);
  }
}

static void close_camera(void) {
  rig_close(&rig);
}

START_TEST(one_crop_holds_a_walker_from_corner_to_corner) {
  learn_scene(WIDTH, HEIGHT);
  uint32_t changes = 0;
  uint32_t id = 0;
  for (mfab_rect_t walker = {0, 0, 30, 70}; walker.y + walker.height <= HEIGHT;
       walker.x += 8, walker.y += 5) {
    watch(&walker, 1);
    ck_assert_uint_eq(active.count, 1);
    ck_assert(holds(active.rects[0], walker));
    ck_assert(walker.x == 0 || active.ids[0] == id || tile_score(camera, id) == MFAB_NO_SCORE);
    changes += active.ids[0] != id;
    id = active.ids[0];
  }
  ck_assert_uint_le(changes, WIDTH / (CROP_WIDTH / 2) + HEIGHT / (CROP_HEIGHT / 2));
}
END_TEST

START_TEST(neighbours_each_get_a_crop) {
  learn_scene(WIDTH, HEIGHT);
  uint32_t x = 60 + 5 * (uint32_t)_i;
  mfab_rect_t people[] = {{x, 50, 24, 60}, {x + 48, 60, 24, 60}, {x + 96, 40, 24, 60}, {x + 10, 150, 24, 60}};
  watch(people, 4);
  ck_assert_uint_eq(active.count, 4);
  for (int i = 0; i < 4; i++)
    ck_assert(is_held(people[i]));
}
END_TEST

START_TEST(crops_tile_a_large_object) {
  learn_scene(WIDTH, HEIGHT);
  mfab_rect_t lorry = {50 + 7 * (uint32_t)_i, 40 + 9 * (uint32_t)_i, 260, 190};
  watch(&lorry, 1);
  uint32_t area = lorry.width * lorry.height;
  uint32_t covered = 0;
  for (uint32_t at = 0; at < area; at++)
    covered += is_held((mfab_rect_t){lorry.x + at % lorry.width, lorry.y + at / lorry.width, 1, 1});
  ck_assert_uint_ge(covered, area * 95 / 100);
  ck_assert_uint_le(active.count, 7 * 4); /* claims of 48 x 90, which start anywhere */
}
END_TEST

START_TEST(swaying_on_a_border_keeps_one_id) {
  learn_scene(WIDTH, HEIGHT);
  uint32_t id = 0;
  for (uint32_t frame = 0; frame < 10; frame++) {
    watch(&(mfab_rect_t){4 * CROP_WIDTH / 2 - 16 + frame % 2 * 8, 3 * CROP_HEIGHT / 2 - 30, 24, 60}, 1);
    id = frame == 0 ? active.ids[0] : id;
    ck_assert(active.count == 1 && active.ids[0] == id);
  }
}
END_TEST

START_TEST(a_crop_stays_on_whoever_has_faded) {
  learn_scene(WIDTH, HEIGHT);
  mfab_rect_t person = {117, 109, 30, 70};
  watch(&person, 1);
  uint32_t id = active.ids[0];
  for (int frame = 0; frame < 400 && active.count > 0; frame++)
    watch(&person, 1);
  ck_assert_uint_eq(active.count, 0);
  ck_assert(holds(rig_locate(&rig, camera, id), person));
}
END_TEST

START_TEST(idle_crops_cover_the_frame_for_revisits) {
  learn_scene(WIDTH + 1, HEIGHT + 3);
  for (uint32_t frame = 0; frame < 30; frame++)
    watch(&(mfab_rect_t){(uint32_t)(test_random(&seed) % WIDTH), (uint32_t)(test_random(&seed) % HEIGHT), 20,
                         20},
          1);
  for (active.count = 0; active.count < camera->tiles; active.count++)
    active.rects[active.count] = rig_locate(&rig, camera, active.count);
  for (uint32_t at = 0; at < (WIDTH + 1) * (HEIGHT + 3); at++)
    if (!is_held((mfab_rect_t){at % (WIDTH + 1), at / (WIDTH + 1), 1, 1}))
      ck_abort_msg("no crop covers pixel %u", at);
}
END_TEST

START_TEST(a_frame_may_be_smaller_than_the_crop) {
  learn_scene(_i ? 200 : 41, 53);
  mfab_rect_t box = {20, 20, 17, 17};
  watch(&box, 1);
  ck_assert(active.count == 1 && is_held(box));
}
END_TEST

START_TEST(the_last_rounds_keep_their_places) {
  learn_scene(WIDTH, HEIGHT);
  uint64_t round = rig.round;
  watch(&(mfab_rect_t){100, 100, 24, 60}, 1);
  uint32_t id = active.ids[0];
  mfab_rect_t first = active.rects[0];
  mfab_rect_t rect;
  for (uint32_t later = 1; later < MFAB_VISION_KEPT_ROUNDS; later++) {
    watch(&(mfab_rect_t){100 + 4 * later, 100, 24, 60}, 1);
    assert_ok(mfab_vision_locate(rig.vision, 5, id, round, &rect));
    ck_assert(rect.x == first.x && active.rects[0].x != first.x);
  }
  watch(NULL, 0);
  assert_error(mfab_vision_locate(rig.vision, 5, id, round, &rect), MFAB_ERR_STATE, "last 4");
  assert_error(mfab_vision_locate(rig.vision, 5, camera->tiles, round + 1, &rect), MFAB_ERR_ARGUMENT,
               "no tile");
  camera->absent = true;
  rig_observe(&rig);
  assert_error(mfab_vision_locate(rig.vision, 5, id, rig.round - 1, &rect), MFAB_ERR_STATE, "no frame");
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("vision crops");
  TCase *cases = tcase_create("crops");
  tcase_add_checked_fixture(cases, NULL, close_camera);
  tcase_add_test(cases, one_crop_holds_a_walker_from_corner_to_corner);
  tcase_add_loop_test(cases, neighbours_each_get_a_crop, 0, 6);
  tcase_add_loop_test(cases, crops_tile_a_large_object, 0, 5);
  tcase_add_test(cases, swaying_on_a_border_keeps_one_id);
  tcase_add_test(cases, a_crop_stays_on_whoever_has_faded);
  tcase_add_test(cases, idle_crops_cover_the_frame_for_revisits);
  tcase_add_loop_test(cases, a_frame_may_be_smaller_than_the_crop, 0, 2);
  tcase_add_test(cases, the_last_rounds_keep_their_places);
  suite_add_tcase(suite, cases);
  return suite;
}
