/* The backend under test (the kernel, or the CPU's AVX2 loops) gives the portable loops' bits. */
#include "rig.h"

#include "fabric/vision/backends.h"

typedef struct trial {
  rig_setup_t setup;
  uint32_t frames;
  bool masked;
} trial_t;

/* Noise, shake, a pan, objects, light and the extremes of the range take turns, to reach every branch. */
static void paint_eventful(rig_camera_t *camera, uint32_t frame, uint64_t *seed) {
  mfab_rect_t all = {0, 0, camera->shape.width, camera->shape.height};
  uint32_t shake = frame / 8 % 2 ? frame % 4 : 0;
  paint_ground(camera, frame % 64 > 24 ? frame % 64 - 24 : shake, shake / 2, frame % 16 == 15 ? 59 : 4, seed);
  paint_box(camera, (mfab_rect_t){frame * 7 % all.width, frame * 3 % all.height, 25, 40}, 240);
  paint_box(camera, (mfab_rect_t){all.width / 2, all.height / 2, frame % 32 > 4 ? 30 : 0, 30}, 5);
  if (frame % 12 >= 6)
    paint_light(camera, all, 40 + (int)(frame / 12 % 4) * 65, (int)(frame / 24 % 2) * 30);
  if (frame % 40 >= 37)
    paint_box(camera, all, frame % 2 ? 255 : 0);
  for (size_t i = 0; i < (size_t)all.width * all.height; i++)
    camera->hues[i] = (uint8_t)(frame % 40 >= 37 ? camera->canvas[i] : 100 + camera->canvas[i] / 8);
  paint_hue(camera, (mfab_rect_t){frame * 5 % all.width, frame * 9 % all.height, 31, 27},
            (uint8_t)(frame * 50));
}

static void compare(const mfab_camera_t *cameras, uint32_t count, trial_t trial) {
  mfab_device_t *cpu = test_open_cpu();
  rig_setup_t plain = trial.setup;
  plain.skew = 7;
  plain.format = plain.tinted ? MFAB_PIXELS_RGB : plain.chroma ? MFAB_PIXELS_I444 : MFAB_PIXELS_GREY;
  rig_t tested = rig_open(test_device, cameras, count, trial.setup);
  rig_t reference = rig_open(cpu, cameras, count, plain);
  reference.vision->avx2 = false;
  uint64_t seed = trial.setup.tile;
  uint64_t active = 0;
  for (uint32_t frame = 0; frame < trial.frames; frame++) {
    for (uint32_t i = 0; i < count; i++) {
      paint_eventful(&tested.cameras[i], frame + i, &seed);
      memcpy(reference.cameras[i].canvas, tested.cameras[i].canvas,
             (size_t)cameras[i].width * cameras[i].height);
      memcpy(reference.cameras[i].hues, tested.cameras[i].hues, (size_t)cameras[i].width * cameras[i].height);
      tested.cameras[i].colourless = reference.cameras[i].colourless = test_random(&seed) % 13 == 0;
      tested.cameras[i].absent = reference.cameras[i].absent = test_random(&seed) % 9 == 0;
    }
    rig_observe(&tested);
    rig_observe(&reference);
    for (uint32_t i = 0; i < count; i++) {
      const rig_camera_t *expected = &reference.cameras[i];
      if (memcmp((const void *)tested.cameras[i].scores, (const void *)expected->scores,
                 expected->tiles * sizeof *expected->scores) != 0)
        ck_abort_msg("camera %u differs in frame %u", i, frame);
      for (uint32_t tile = 0; plain.crop_width && !expected->absent && tile < expected->tiles; tile++) {
        mfab_rect_t rects[] = {rig_locate(&tested, &tested.cameras[i], tile),
                               rig_locate(&reference, expected, tile)};
        if (memcmp(&rects[0], &rects[1], sizeof *rects) != 0)
          ck_abort_msg("crop %u of camera %u differs in frame %u", tile, i, frame);
      }
      active += count_active_tiles(expected);
    }
  }
  ck_assert_uint_gt(active, trial.frames / 2);
  rig_close(&tested);
  rig_close(&reference);
  assert_ok(mfab_device_close(cpu));
}

static const trial_t trials[] = {
    {{.tile = 64}, 90, false},
    {{.tile = 64, .skew = 1, .format = MFAB_PIXELS_NV12}, 45, true},
    {{.tile = 64, .format = MFAB_PIXELS_RGB}, 20, false},
    {{.tile = 64, .skew = 3, .format = MFAB_PIXELS_BGR, .tinted = true}, 20, false},
    {{.tile = 64, .format = MFAB_PIXELS_I420, .place = ON_HEAP}, 20, false},
    {{.tile = 64, .place = IN_PINNED}, 20, true},
    {{.tile = 32, .skew = 2, .format = MFAB_PIXELS_RGB, .place = ON_HEAP, .tinted = true}, 20, true},
    {{.tile = 64, .format = MFAB_PIXELS_NV12, .chroma = true}, 45, false},
    {{.tile = 64, .format = MFAB_PIXELS_I420, .chroma = true, .interval_s = 1.0F / 30}, 45, true},
    {{.tile = 32, .format = MFAB_PIXELS_I420, .chroma = true, .interval_s = 9}, 20, false},
    {{.tile = 16, .format = MFAB_PIXELS_NV12, .chroma = true, .interval_s = 1e-6F}, 20, true},
    {{.tile = 20, .skew = 1, .format = MFAB_PIXELS_NV12, .chroma = true}, 20, false},
    {{.tile = 64, .format = MFAB_PIXELS_I422, .chroma = true}, 20, false},
    {{.tile = 64, .format = MFAB_PIXELS_I420, .chroma = true, .place = ON_HEAP}, 20, false},
    {{.tile = 144, .format = MFAB_PIXELS_NV12, .chroma = true, .interval_s = 0.2F}, 20, false},
    {{.crop_width = 64, .crop_height = 96, .format = MFAB_PIXELS_I420, .chroma = true}, 20, false},
    {{.tile = 8}, 45, false},
    {{.tile = 12, .skew = 4}, 45, true},
    {{.tile = 16}, 20, false},
    {{.tile = 32}, 64, false},
    {{.tile = 36}, 20, false},
    {{.tile = 48, .skew = 16}, 45, false},
    {{.tile = 60}, 45, false},
    {{.tile = 68}, 45, false},
    {{.tile = 128}, 45, true},
    {{.tile = 260, .skew = 3}, 45, false},
    {{.tile = 1024}, 45, false},
    {{.crop_width = 64, .crop_height = 128}, 64, false},
    {{.crop_width = 8, .crop_height = 15, .skew = 1}, 20, true},
    {{.crop_width = 1024, .crop_height = 333, .format = MFAB_PIXELS_BGR}, 20, false},
};

START_TEST(cameras_of_any_size_match) {
  static uint8_t mask[1030 * 192];
  mfab_camera_t cameras[] = {CAMERA(9, 320, 192), CAMERA(0, 273, 131), CAMERA(16383, 1, 1), CAMERA(4, 3, 70),
                             CAMERA(2, 1030, 9)};
  for (size_t i = 0; i < sizeof mask; i++)
    mask[i] = i % 1030 < 200 || i / 1030 > 50;
  for (size_t i = 0; trials[_i].masked && i < 2; i++) {
    cameras[i].mask = mask;
    cameras[i].mask_pitch = 1030;
  }
  compare(cameras, sizeof cameras / sizeof *cameras, trials[_i]);
}
END_TEST

static const rig_setup_t grid_and_crops[] = {{.tile = 16}, {.crop_width = 48, .crop_height = 64, .skew = 1}};

START_TEST(the_longest_sides_match) {
  static const mfab_camera_t cameras[] = {CAMERA(0, MFAB_VISION_MAX_SIDE, 5),
                                          CAMERA(1, 5, MFAB_VISION_MAX_SIDE)};
  compare(cameras, 2, (trial_t){grid_and_crops[_i], 5, false});
}
END_TEST

START_TEST(a_4k_frame_matches) {
  compare(&(mfab_camera_t)CAMERA(0, 3840, 2160), 1,
          (trial_t){_i ? grid_and_crops[1] : (rig_setup_t){0}, 5, false});
}
END_TEST

START_TEST(more_cameras_than_one_launch_takes_match) {
  enum { CAMERAS = 500 };
  mfab_camera_t cameras[CAMERAS];
  for (uint32_t i = 0; i < CAMERAS; i++)
    cameras[i] = (mfab_camera_t)CAMERA(CAMERAS - i, 20 + i % 50, 17 + i % 23);
  compare(cameras, CAMERAS, (trial_t){grid_and_crops[_i], 4, false});
}
END_TEST

START_TEST(a_long_run_matches) {
  compare(&(mfab_camera_t)CAMERA(0, 64, 64), 1, (trial_t){.frames = 2400});
}
END_TEST

Suite *test_suite(void) {
  if (test_backend == MFAB_BACKEND_CPU && !mfab_vision_cpu_has_avx2())
    test_skip("this CPU has no AVX2, so there is only the portable path");
  Suite *suite = suite_create("vision twin");
  TCase *cases = tcase_create("twin");
  tcase_add_loop_test(cases, cameras_of_any_size_match, 0, sizeof trials / sizeof *trials);
  tcase_add_loop_test(cases, the_longest_sides_match, 0, 2);
  tcase_add_loop_test(cases, a_4k_frame_matches, 0, 2);
  tcase_add_loop_test(cases, more_cameras_than_one_launch_takes_match, 0, 2);
  tcase_add_test(cases, a_long_run_matches);
  suite_add_tcase(suite, cases);
  return suite;
}
