/* The grid of tiles, bad input, and a mailbox without room. */
#include "rig.h"

#include <mailfab/ftm.h>

static mfab_status_t try_create(const mfab_camera_t *cameras, uint32_t count, uint32_t tile) {
  mfab_vision_options_t options = {
      .size = sizeof options, .cameras = cameras, .camera_count = count, .tile = tile};
  mfab_vision_t *vision = NULL;
  mfab_status_t status = mfab_vision_create(test_device, &options, &vision);
  return status < 0 ? status : mfab_vision_destroy(vision);
}

START_TEST(tiles_cover_a_frame_once) {
  enum { WIDTH = 131, HEIGHT = 65 };
  uint8_t covered[HEIGHT][WIDTH] = {0};
  uint32_t count = 0;
  mfab_rect_t rect;
  assert_ok(mfab_vision_tile_count(WIDTH, HEIGHT, 0, &count));
  ck_assert_uint_eq(count, 6);
  for (uint32_t tile = 0; tile < count; tile++) {
    assert_ok(mfab_vision_tile_rect(WIDTH, HEIGHT, 0, tile, &rect));
    ck_assert(rect.x == tile % 3 * 64 && rect.x + rect.width <= WIDTH && rect.y + rect.height <= HEIGHT);
    for (uint32_t at = 0; at < rect.width * rect.height; at++)
      covered[rect.y + at / rect.width][rect.x + at % rect.width]++;
  }
  for (uint32_t at = 0; at < WIDTH * HEIGHT; at++)
    ck_assert_uint_eq(covered[at / WIDTH][at % WIDTH], 1);
  assert_error(mfab_vision_tile_rect(WIDTH, HEIGHT, 0, count, &rect), MFAB_ERR_ARGUMENT, "no tile 6");
}
END_TEST

START_TEST(no_observer_decides_alone) {
  float total = 0;
  for (uint32_t observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    total += mfab_vision_weights()[observer];
  for (uint32_t observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    ck_assert_float_lt(2 * mfab_vision_weights()[observer], total);
  ck_assert_str_eq(mfab_vision_observer_name(MFAB_VISION_NOVELTY), "novelty");
  ck_assert_ptr_null(mfab_vision_observer_name(MFAB_VISION_OBSERVERS));
}
END_TEST

START_TEST(bad_options_are_refused) {
  const mfab_camera_t twice[] = {CAMERA(3, 64, 64), CAMERA(3, 64, 64)};
  assert_ok(try_create(twice, 1, 0));
  assert_error(try_create(twice, 2, 0), MFAB_ERR_ARGUMENT, "camera 1: its producer is 3");
  assert_error(try_create(twice, 1, 4), MFAB_ERR_ARGUMENT, "from 8 to 1024");
  assert_error(try_create(twice, 1, 50), MFAB_ERR_ARGUMENT, "multiple of 4");
  assert_error(try_create(twice, 1, 1028), MFAB_ERR_ARGUMENT, "1028");
  assert_error(try_create(NULL, 1, 0), MFAB_ERR_ARGUMENT, "null");
  assert_error(try_create(twice, MFAB_VISION_MAX_CAMERAS + 1, 0), MFAB_ERR_LIMIT, "cameras");
  assert_error(try_create(&(mfab_camera_t)CAMERA(0, 0, 64), 1, 0), MFAB_ERR_ARGUMENT, "no pixels");
  assert_error(try_create(&(mfab_camera_t)CAMERA(0, 64, 16385), 1, 0), MFAB_ERR_LIMIT, "16384");
  assert_error(try_create(&(mfab_camera_t)CAMERA(MFAB_MAX_PRODUCERS, 8, 8), 1, 0), MFAB_ERR_ARGUMENT,
               "producer");
}
END_TEST

START_TEST(bad_masks_and_crops_are_refused) {
  static const uint8_t mask[64 * 64];
  mfab_camera_t camera = {.width = 64, .height = 64, .mask = mask, .mask_pitch = 63};
  assert_error(try_create(&camera, 1, 0), MFAB_ERR_ARGUMENT, "mask's pitch is 63");
  camera = (mfab_camera_t){.width = 64, .height = 64, .reserved = {0, 0, 1}};
  assert_error(try_create(&camera, 1, 0), MFAB_ERR_ARGUMENT, "reserved");
  static const uint32_t sizes[][2] = {{64, 0}, {0, 64}, {7, 64}, {64, 1025}};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    mfab_vision_options_t options = {
        .size = sizeof options, .crop_width = sizes[i][0], .crop_height = sizes[i][1]};
    mfab_vision_t *vision = NULL;
    assert_error(mfab_vision_create(test_device, &options, &vision), MFAB_ERR_ARGUMENT, "from 8 to 1024");
  }
}
END_TEST

START_TEST(a_label_gives_back_the_frame_and_the_rectangle) {
  enum { SIDE = MFAB_VISION_MAX_SIDE - 3 };
  rig_t rig =
      rig_open(test_device, (mfab_camera_t[]){CAMERA(7, SIDE, 70), CAMERA(3, 70, SIDE)}, 2, (rig_setup_t){0});
  for (const rig_camera_t *camera = rig.cameras; camera < rig.cameras + 2; camera++) {
    for (uint32_t tile = 0; tile < camera->tiles; tile++) {
      uint64_t frame = (UINT64_C(1) << 36) - 1 - tile;
      mfab_rect_t rect = rig_locate(&rig, camera, tile);
      uint64_t label = mfab_vision_label(frame, rect);
      mfab_rect_t back = mfab_vision_label_rect(label, camera->shape.width, camera->shape.height, 64, 64);
      ck_assert(mfab_vision_label_frame(label) == frame && memcmp(&back, &rect, sizeof rect) == 0);
    }
  }
  mfab_camera_info_t info = {.size = offsetof(mfab_camera_info_t, columns), .columns = 99};
  assert_ok(mfab_vision_get_camera(rig.vision, 3, &info));
  ck_assert(info.height == SIDE && info.tiles == 512 && info.columns == 99);
  assert_error(mfab_vision_get_camera(rig.vision, 4, &info), MFAB_ERR_ARGUMENT, "producer 4");
  assert_error(mfab_vision_get_camera(rig.vision, UINT32_MAX, &info), MFAB_ERR_ARGUMENT, "producer");
  rig_close(&rig);
}
END_TEST

START_TEST(bad_frames_are_refused_and_push_nothing) {
  rig_t rig =
      rig_open(test_device, (mfab_camera_t[]){CAMERA(0, 64, 64), CAMERA(1, 64, 64)}, 2, (rig_setup_t){0});
  mfab_frame_t good = {.data = rig.cameras[0].memory, .pitch = 64};
  mfab_frame_t frames[] = {good, good};
  uint64_t records = 0;
  frames[1].pitch = 63;
  assert_error(mfab_vision_observe(rig.vision, frames, 0, rig.signals, &records, rig.stream),
               MFAB_ERR_ARGUMENT, "camera 1: the pitch is 63");
  frames[1] = good;
  frames[1].format = MFAB_PIXELS_BGR;
  assert_error(mfab_vision_observe(rig.vision, frames, 0, rig.signals, &records, rig.stream),
               MFAB_ERR_ARGUMENT, "192 bytes");
  frames[1].format = (mfab_pixel_format_t)(MFAB_PIXELS_BGR + 1);
  assert_error(mfab_vision_observe(rig.vision, frames, 0, rig.signals, &records, rig.stream),
               MFAB_ERR_ARGUMENT, "unknown format");
  frames[1] = good;
  frames[1].interval_s = -1;
  assert_error(mfab_vision_observe(rig.vision, frames, 0, rig.signals, &records, rig.stream),
               MFAB_ERR_ARGUMENT, "interval");
  frames[1].interval_s = 0;
  frames[1].reserved[1] = 1;
  assert_error(mfab_vision_observe(rig.vision, frames, 0, rig.signals, &records, rig.stream),
               MFAB_ERR_ARGUMENT, "reserved");
  frames[1] = good;
  assert_error(mfab_vision_observe(rig.vision, NULL, 0, rig.signals, &records, rig.stream), MFAB_ERR_ARGUMENT,
               "null");

  mfab_pbm_t *wide = NULL;
  assert_ok(mfab_pbm_create(test_device, &(mfab_pbm_options_t){sizeof(mfab_pbm_options_t), 16, 256}, &wide));
  assert_error(mfab_vision_observe(rig.vision, frames, 0, wide, &records, rig.stream), MFAB_ERR_ARGUMENT,
               "256 bytes");
  assert_ok(mfab_pbm_destroy(wide));
  rig_observe(&rig);
  rig_close(&rig);
}
END_TEST

START_TEST(no_frames_make_no_records) {
  rig_t rig = rig_open(test_device, &(mfab_camera_t)CAMERA(0, 64, 64), (uint32_t)_i, (rig_setup_t){0});
  rig.cameras[0].absent = true;
  rig_observe(&rig);
  rig_close(&rig);
}
END_TEST

START_TEST(a_full_mailbox_is_an_error) {
  rig_t rig = rig_open(test_device, &(mfab_camera_t)CAMERA(0, 640, 128), 1, (rig_setup_t){0});
  mfab_frame_t frame = {.data = rig.cameras[0].memory, .pitch = 640};
  uint64_t records = 0;
  assert_ok(mfab_vision_observe(rig.vision, &frame, 0, rig.signals, &records, rig.stream));
  ck_assert_uint_eq(records, 3);
  assert_ok(mfab_stream_finish(test_device, rig.stream));
  assert_ok(mfab_vision_check(rig.vision));

  assert_status(mfab_vision_observe(rig.vision, &frame, 1, rig.signals, &records, rig.stream),
                test_backend == MFAB_BACKEND_CPU ? MFAB_ERR_LIMIT : MFAB_OK);
  assert_ok(mfab_stream_finish(test_device, rig.stream));
  assert_error(mfab_vision_check(rig.vision), MFAB_ERR_LIMIT, "no room");
  assert_error(mfab_vision_observe(rig.vision, &frame, 2, rig.signals, &records, rig.stream), MFAB_ERR_LIMIT,
               "no room");
  rig_close(&rig);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("vision api");
  TCase *cases = tcase_create("api");
  tcase_add_test(cases, tiles_cover_a_frame_once);
  tcase_add_test(cases, no_observer_decides_alone);
  tcase_add_test(cases, bad_options_are_refused);
  tcase_add_test(cases, bad_masks_and_crops_are_refused);
  tcase_add_test(cases, a_label_gives_back_the_frame_and_the_rectangle);
  tcase_add_test(cases, bad_frames_are_refused_and_push_nothing);
  tcase_add_loop_test(cases, no_frames_make_no_records, 0, 2);
  tcase_add_test(cases, a_full_mailbox_is_an_error);
  suite_add_tcase(suite, cases);
  return suite;
}
