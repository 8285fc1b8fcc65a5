/* The backend under test (the kernel, or the CPU's AVX2 loops) gives the portable loops' bits. */
#include "rig.h"

#include "fabric/vision/backends.h"

typedef struct trial {
  uint32_t tile;
  uint32_t skew;
  uint32_t frames;
} trial_t;

/* Noise, shake, objects, light and the extremes of the range take turns, to reach every branch. */
static void paint_eventful(rig_camera_t *camera, uint32_t frame, uint64_t *seed) {
  mfab_rect_t all = {0, 0, camera->shape.width, camera->shape.height};
  uint32_t shake = frame / 8 % 2 ? frame % 4 : 0;
  paint_ground(camera, shake, shake / 2, frame % 16 == 15 ? 59 : 4, seed);
  paint_box(camera, (mfab_rect_t){frame * 7 % all.width, frame * 3 % all.height, 25, 40}, 240);
  paint_box(camera, (mfab_rect_t){all.width / 2, all.height / 2, frame % 32 > 4 ? 30 : 0, 30}, 5);
  if (frame % 12 >= 6)
    paint_light(camera, all, 40 + (int)(frame / 12 % 4) * 65, (int)(frame / 24 % 2) * 30);
  if (frame % 40 >= 37)
    paint_box(camera, all, frame % 2 ? 255 : 0);
}

static void compare(const mfab_camera_t *cameras, uint32_t count, trial_t trial) {
  mfab_device_t *cpu = NULL;
  assert_ok(mfab_device_open(
      &(mfab_device_options_t){.size = sizeof(mfab_device_options_t), .backend = MFAB_BACKEND_CPU}, &cpu));
  rig_t tested = rig_open(test_device, cameras, count, trial.tile, trial.skew);
  rig_t reference = rig_open(cpu, cameras, count, trial.tile, 7);
  reference.vision->avx2 = false;
  uint64_t seed = trial.tile;
  uint64_t active = 0;
  for (uint32_t frame = 0; frame < trial.frames; frame++) {
    for (uint32_t i = 0; i < count; i++) {
      paint_eventful(&tested.cameras[i], frame + i, &seed);
      memcpy(reference.cameras[i].canvas, tested.cameras[i].canvas,
             (size_t)cameras[i].width * cameras[i].height);
      tested.cameras[i].absent = reference.cameras[i].absent = test_random(&seed) % 9 == 0;
    }
    rig_observe(&tested);
    rig_observe(&reference);
    for (uint32_t i = 0; i < count; i++) {
      const rig_camera_t *expected = &reference.cameras[i];
      if (memcmp((const void *)tested.cameras[i].scores, (const void *)expected->scores,
                 expected->tiles * sizeof *expected->scores) != 0)
        ck_abort_msg("camera %u differs in frame %u", i, frame);
      active += count_active_tiles(expected);
    }
  }
  ck_assert_uint_gt(active, trial.frames / 2);
  rig_close(&tested);
  rig_close(&reference);
  assert_ok(mfab_device_close(cpu));
}

static const trial_t trials[] = {{64, 0, 90},  {64, 1, 45},  {8, 0, 45},   {12, 4, 45},
                                 {32, 0, 45},  {48, 16, 45}, {60, 0, 45},  {68, 0, 45},
                                 {128, 0, 45}, {260, 3, 45}, {1024, 0, 45}};

START_TEST(cameras_of_any_size_match) {
  static const mfab_camera_t cameras[] = {CAMERA(9, 320, 192), CAMERA(0, 273, 131), CAMERA(16383, 1, 1),
                                          CAMERA(4, 3, 70), CAMERA(2, 1030, 9)};
  compare(cameras, sizeof cameras / sizeof *cameras, trials[_i]);
}
END_TEST

START_TEST(the_longest_sides_match) {
  static const mfab_camera_t cameras[] = {CAMERA(0, MFAB_VISION_MAX_SIDE, 5),
                                          CAMERA(1, 5, MFAB_VISION_MAX_SIDE)};
  compare(cameras, 2, (trial_t){64, 0, 5});
}
END_TEST

START_TEST(a_4k_frame_matches) {
  compare(&(mfab_camera_t)CAMERA(0, 3840, 2160), 1, (trial_t){64, 0, 7});
}
END_TEST

START_TEST(more_cameras_than_one_launch_takes_match) {
  enum { CAMERAS = 500 };
  mfab_camera_t cameras[CAMERAS];
  for (uint32_t i = 0; i < CAMERAS; i++)
    cameras[i] = (mfab_camera_t)CAMERA(CAMERAS - i, 20 + i % 50, 17 + i % 23);
  compare(cameras, CAMERAS, (trial_t){16, 0, 4});
}
END_TEST

START_TEST(a_run_past_the_wrap_of_the_age_matches) {
  compare(&(mfab_camera_t)CAMERA(0, 64, 64), 1, (trial_t){64, 0, 2400});
}
END_TEST

Suite *test_suite(void) {
  if (test_backend == MFAB_BACKEND_CPU && !mfab_vision_cpu_has_avx2())
    test_skip("this CPU has no AVX2, so there is only the portable path");
  Suite *suite = suite_create("vision twin");
  TCase *cases = tcase_create("twin");
  tcase_add_loop_test(cases, cameras_of_any_size_match, 0, sizeof trials / sizeof *trials);
  tcase_add_test(cases, the_longest_sides_match);
  tcase_add_test(cases, a_4k_frame_matches);
  tcase_add_test(cases, more_cameras_than_one_launch_takes_match);
  tcase_add_test(cases, a_run_past_the_wrap_of_the_age_matches);
  suite_add_tcase(suite, cases);
  return suite;
}
