/* A camera's learnt state, moved to another object or through the host. */
#include "fabric/vision/state.h"

#include "fabric/vision/layout.h"
#include "local/device/backend.h"
#include "rig.h"

#include <stdlib.h>

enum { WIDTH = 150, HEIGHT = 101, ID = 7, LEARNT = 41, FRAMES = 70 };

static const rig_setup_t setups[] = {{0},
                                     {.tile = 24, .format = MFAB_PIXELS_NV12, .chroma = true},
                                     {.tile = 128},
                                     {.crop_width = 32, .crop_height = 48}};
enum { SETUPS = sizeof setups / sizeof *setups };

static uint8_t mask[HEIGHT][WIDTH];

static mfab_camera_t masked_camera(uint32_t producer, uint32_t excluded_rows) {
  memset(mask, 1, sizeof mask);
  memset(mask, 0, (size_t)excluded_rows * WIDTH);
  return (mfab_camera_t){.producer = producer, .width = WIDTH, .height = HEIGHT, .mask = mask[0]};
}

/* An object crosses, and the view pans while the state is moved, so that every part of the state matters. */
static void observe(rig_t *rig, uint32_t frame) {
  uint32_t pan = frame < LEARNT - 8 ? 0 : (frame < LEARNT + 4 ? frame : LEARNT + 4) - (LEARNT - 8);
  for (uint32_t i = 0; i < rig->count; i++) {
    uint64_t seed = frame;
    paint_ground(&rig->cameras[i], pan, 0, 2, &seed);
    paint_box(&rig->cameras[i], (mfab_rect_t){3 * frame % WIDTH, 50, 14, 30}, 250);
    paint_hue(&rig->cameras[i], (mfab_rect_t){0, 0, WIDTH, HEIGHT}, 128);
    paint_hue(&rig->cameras[i], (mfab_rect_t){2 * frame, 20, 9, 20}, 200);
  }
  rig_observe(rig);
}

static bool see_alike(const rig_t *a, uint32_t in_a, const rig_t *b, uint32_t in_b) {
  const rig_camera_t *ours = &a->cameras[in_a];
  const rig_camera_t *theirs = &b->cameras[in_b];
  bool same = memcmp((char *)ours->scores, (char *)theirs->scores, ours->tiles * sizeof *ours->scores) == 0;
  for (uint32_t tile = 0; same && tile < ours->tiles; tile++) {
    mfab_rect_t rects[] = {rig_locate(a, ours, tile), rig_locate(b, theirs, tile)};
    same = rects[0].x == rects[1].x && rects[0].y == rects[1].y;
  }
  return same;
}

static rig_t open_and_learn(const mfab_camera_t *cameras, uint32_t count, rig_setup_t setup) {
  rig_t rig = rig_open(test_device, cameras, count, setup);
  for (uint32_t frame = 0; frame < LEARNT; frame++)
    observe(&rig, frame);
  return rig;
}

static uint8_t *export_state(const rig_t *rig, uint32_t producer, size_t *bytes) {
  mfab_camera_info_t info = {.size = sizeof info};
  assert_ok(mfab_vision_get_camera(rig->vision, producer, &info));
  *bytes = info.state_bytes;
  uint8_t *state = malloc(*bytes);
  if (!state)
    abort();
  assert_error(mfab_vision_export(rig->vision, producer, state, *bytes - 1, rig->stream), MFAB_ERR_ARGUMENT,
               "room");
  assert_ok(mfab_vision_export(rig->vision, producer, state, *bytes, rig->stream));
  return state;
}

/* The restart is on the CPU backend, under another id, among other cameras, and at another round. */
START_TEST(a_restored_camera_scores_as_an_unbroken_one) {
  mfab_device_t *cpu = test_open_cpu();
  rig_t unbroken = open_and_learn((mfab_camera_t[]){CAMERA(1, 64, 40), masked_camera(ID, 9)}, 2, setups[_i]);
  const mfab_camera_t later[] = {masked_camera(2, 9), masked_camera(3, 9)};
  rig_t restored[] = {rig_open(cpu, later, 2, setups[_i]), rig_open(test_device, later, 2, setups[_i])};
  size_t bytes = 0;
  uint8_t *state = export_state(&unbroken, ID, &bytes);
  for (rig_t *rig = restored; rig < restored + 2; rig++)
    assert_ok(mfab_vision_import(rig->vision, 2, state, bytes, rig->stream));
  for (uint32_t frame = LEARNT; frame < FRAMES; frame++) {
    observe(&unbroken, frame);
    for (rig_t *rig = restored; rig < restored + 2; rig++) {
      observe(rig, frame);
      ck_assert_msg(see_alike(&unbroken, 1, rig, 0), "frame %u differs", frame);
      ck_assert(!see_alike(&unbroken, 1, rig, 1));
    }
  }
  free(state);
  rig_close(&unbroken);
  rig_close(&restored[0]);
  rig_close(&restored[1]);
  assert_ok(mfab_device_close(cpu));
}
END_TEST

START_TEST(a_camera_that_stays_is_untouched_by_those_that_come_go_and_grow) {
  const mfab_camera_t before[] = {CAMERA(1, 64, 40), CAMERA(2, 90, 70), CAMERA(ID, WIDTH, HEIGHT)};
  const mfab_camera_t after[] = {CAMERA(4, 33, 21), CAMERA(ID, WIDTH, HEIGHT), CAMERA(2, 200, 120)};
  rig_t old = open_and_learn(before, 3, setups[_i]);
  rig_t heir = rig_open(test_device, after, 3, setups[_i]);
  assert_ok(mfab_vision_inherit(heir.vision, old.vision, ID, heir.stream));
  assert_error(mfab_vision_inherit(heir.vision, old.vision, 2, heir.stream), MFAB_ERR_ARGUMENT, "90 x 70");
  assert_error(mfab_vision_inherit(heir.vision, old.vision, 4, heir.stream), MFAB_ERR_ARGUMENT, "producer 4");
  assert_error(mfab_vision_inherit(heir.vision, heir.vision, ID, heir.stream), MFAB_ERR_ARGUMENT,
               "two objects");
  assert_ok(mfab_stream_finish(test_device, heir.stream));
  rig_t alone = rig_open(test_device, &after[2], 1, setups[_i]);
  for (uint32_t frame = LEARNT; frame < FRAMES; frame++) {
    observe(&old, frame);
    observe(&heir, frame);
    observe(&alone, frame);
    ck_assert_msg(see_alike(&old, 2, &heir, 1) && see_alike(&alone, 0, &heir, 2), "frame %u differs", frame);
  }
  rig_close(&old);
  rig_close(&heir);
  rig_close(&alone);
}
END_TEST

static void assert_unfit(const uint8_t *state, size_t bytes, mfab_camera_t camera, rig_setup_t setup,
                         const char *text) {
  rig_t rig = rig_open(test_device, &camera, 1, setup);
  assert_error(mfab_vision_import(rig.vision, ID, state, bytes, rig.stream), MFAB_ERR_ARGUMENT, text);
  rig_close(&rig);
}

START_TEST(the_state_of_another_size_mask_or_tile_is_refused) {
  rig_t rig = open_and_learn((mfab_camera_t[]){masked_camera(ID, 9)}, 1, (rig_setup_t){0});
  size_t bytes = 0;
  uint8_t *state = export_state(&rig, ID, &bytes);
  assert_unfit(state, bytes, (mfab_camera_t)CAMERA(ID, WIDTH + 1, HEIGHT), rig.setup, "150 x 101");
  assert_unfit(state, bytes, (mfab_camera_t)CAMERA(ID, WIDTH, HEIGHT), rig.setup, "mask");
  assert_unfit(state, bytes, masked_camera(ID, 13), rig.setup, "mask");
  assert_unfit(state, bytes, masked_camera(ID, 9), (rig_setup_t){.tile = 32}, "tiles of 32 x 32");
  assert_unfit(state, bytes, masked_camera(ID, 9), (rig_setup_t){.crop_width = 64, .crop_height = 64},
               "crops of 64");
  assert_unfit(state, bytes, masked_camera(ID + 1, 9), rig.setup, "producer 7");
  state[offsetof(state_head_t, version)]++;
  assert_unfit(state, bytes, masked_camera(ID, 9), rig.setup, "version");
  free(state);
  rig_close(&rig);
}
END_TEST

static void seal(uint8_t *state, size_t bytes) {
  uint64_t checksum = mfab_vision_checksum(state + sizeof checksum, bytes - sizeof checksum);
  memcpy(state, &checksum, sizeof checksum);
}

START_TEST(any_cut_or_changed_byte_is_refused_and_changes_nothing) {
  rig_t rig = open_and_learn((mfab_camera_t[]){CAMERA(ID, 60, 90)}, 1, setups[SETUPS - 1]);
  size_t bytes = 0;
  uint8_t *state = export_state(&rig, ID, &bytes);
  for (size_t at = 0; at < bytes; at++) {
    bool refused = mfab_vision_import(rig.vision, ID, state, at, rig.stream) == MFAB_ERR_ARGUMENT;
    state[at] ^= 1U << at % 8;
    refused &= mfab_vision_import(rig.vision, ID, state, bytes, rig.stream) == MFAB_ERR_ARGUMENT;
    state[at] ^= 1U << at % 8;
    if (!refused)
      ck_abort_msg("damage at byte %zu passed", at);
  }
  uint8_t *again = export_state(&rig, ID, &bytes);
  ck_assert(memcmp(state, again, bytes) == 0);

  /* A sound checksum does not excuse a value that a kernel would use as an index. */
  const size_t fields[] = {bytes - sizeof(crop_t) + offsetof(crop_t, rest_x) + 1,
                           bytes - sizeof(crop_t) + offsetof(crop_t, rest_y) + 1,
                           bytes - sizeof(crop_t) + offsetof(crop_t, held)};
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
    memcpy(again, state, bytes);
    again[fields[i]] = 2;
    seal(again, bytes);
    assert_error(mfab_vision_import(rig.vision, ID, again, bytes, rig.stream), MFAB_ERR_ARGUMENT,
                 "out of range");
  }
  seal(state, bytes - 8);
  assert_error(mfab_vision_import(rig.vision, ID, state, bytes - 8, rig.stream), MFAB_ERR_ARGUMENT,
               "its size");
  free(again);
  free(state);
  rig_close(&rig);
}
END_TEST

static mfab_status_t always_captures(mfab_stream_t stream, bool *capturing) {
  (void)stream;
  *capturing = true;
  return MFAB_OK;
}

/* A captured copy would run later, on memory that the caller has freed. */
START_TEST(a_stream_that_cannot_be_waited_for_gets_no_copy) {
  const mfab_camera_t camera = CAMERA(ID, 60, 90);
  rig_t learnt = open_and_learn(&camera, 1, setups[0]);
  rig_t fresh = rig_open(test_device, &camera, 1, setups[0]);
  size_t bytes = 0;
  uint8_t *state = export_state(&learnt, ID, &bytes);
  uint8_t *blank = export_state(&fresh, ID, &bytes);
  mfab_backend_ops_t ops = test_device->ops;
  test_device->ops.stream_capturing = always_captures;
  mfab_status_t imported = mfab_vision_import(fresh.vision, ID, state, bytes, fresh.stream);
  mfab_status_t exported = mfab_vision_export(learnt.vision, ID, blank, bytes, learnt.stream);
  test_device->ops = ops;
  ck_assert(imported == MFAB_ERR_STATE && exported == MFAB_ERR_STATE);
  uint8_t *after = export_state(&fresh, ID, &bytes);
  ck_assert(memcmp(after, blank, bytes) == 0 && memcmp(after, state, bytes) != 0);
  free(after);
  free(blank);
  free(state);
  rig_close(&learnt);
  rig_close(&fresh);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("vision_state");
  TCase *tests = tcase_create("state");
  tcase_add_loop_test(tests, a_restored_camera_scores_as_an_unbroken_one, 0, SETUPS);
  tcase_add_loop_test(tests, a_camera_that_stays_is_untouched_by_those_that_come_go_and_grow, 0, SETUPS);
  tcase_add_test(tests, the_state_of_another_size_mask_or_tile_is_refused);
  tcase_add_test(tests, any_cut_or_changed_byte_is_refused_and_changes_nothing);
  tcase_add_test(tests, a_stream_that_cannot_be_waited_for_gets_no_copy);
  suite_add_tcase(suite, tests);
  return suite;
}
