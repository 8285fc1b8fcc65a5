/* The input is a camera's state, whose checksum is put right, since no fuzzer could guess it. A state that
 * passes must come back unchanged, and must score frames within range. */
#include "fabric/vision/state.h"
#include "tests/fuzz/fuzz.h"

#include <mailfab/vision.h>

#include <stdlib.h>
#include <string.h>

enum { WIDTH = 37, HEIGHT = 22, FRAMES = 3, MOST_BYTES = 8192 };

static mfab_vision_t *vision;
static mfab_pbm_t *signals;
static mfab_subscription_t *subscription;

static void observe(uint32_t number) {
  uint8_t pixels[HEIGHT][WIDTH];
  for (uint32_t y = 0; y < HEIGHT; y++)
    for (uint32_t x = 0; x < WIDTH; x++)
      pixels[y][x] = x / 8 == number && y > 8 ? 250 : (uint8_t)(40 * ((x / 4 + y / 4) % 3));
  uint64_t records = 0;
  mfab_frame_t frame = {.data = pixels,
                        .chroma = {pixels, pixels},
                        .pitch = WIDTH,
                        .chroma_pitch = WIDTH,
                        .format = MFAB_PIXELS_I444};
  fuzz_require(mfab_vision_observe(vision, &frame, number, signals, &records, NULL) == MFAB_OK);
  mfab_signal_t record;
  for (uint64_t popped = 0; records; records--) {
    fuzz_require(mfab_pbm_try_pop(subscription, &record, &popped, NULL) == MFAB_OK);
    for (uint32_t i = 0; i < (uint32_t)record.tiles * record.observers; i++)
      fuzz_require(record.scores[i] == MFAB_NO_SCORE || (record.scores[i] >= 0 && record.scores[i] <= 1));
  }
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  uint8_t again[MOST_BYTES];
  uint8_t *state = fuzz_copy(data, bytes);
  if (bytes > sizeof(uint64_t)) {
    uint64_t checksum = mfab_vision_checksum(state + sizeof checksum, bytes - sizeof checksum);
    memcpy(state, &checksum, sizeof checksum);
  }
  mfab_status_t status = mfab_vision_import(vision, 0, state, bytes, NULL);
  if (status == MFAB_OK) {
    fuzz_require(mfab_vision_export(vision, 0, again, sizeof again, NULL) == MFAB_OK);
    fuzz_require(memcmp(again, state, bytes) == 0);
    for (uint32_t number = 0; number < FRAMES; number++)
      observe(number);
  }
  free(state);
  return status;
}

void fuzz_start(void) {
  mfab_device_t *device = NULL;
  mfab_device_options_t cpu = {.size = sizeof cpu, .backend = MFAB_BACKEND_CPU};
  mfab_camera_t camera = {.width = WIDTH, .height = HEIGHT};
  mfab_vision_options_t options = {
      .size = sizeof options, .cameras = &camera, .camera_count = 1, .crop_width = 16, .crop_height = 16};
  mfab_pbm_options_t mailbox = {.size = sizeof mailbox, .capacity = 16};
  mfab_camera_info_t info = {.size = sizeof info};
  fuzz_require(mfab_device_open(&cpu, &device) == MFAB_OK);
  fuzz_require(mfab_vision_create(device, &options, &vision) == MFAB_OK);
  fuzz_require(mfab_vision_get_camera(vision, 0, &info) == MFAB_OK);
  fuzz_require(mfab_pbm_create(device, &mailbox, &signals) == MFAB_OK);
  fuzz_require(mfab_pbm_subscribe(signals, MFAB_DELIVERY_RELIABLE, &subscription, NULL) == MFAB_OK);
  for (uint32_t seed = 0; seed < 2; seed++) { /* each seed is observed, so the second has learnt */
    uint8_t state[MOST_BYTES];
    fuzz_require(mfab_vision_export(vision, 0, state, sizeof state, NULL) == MFAB_OK);
    fuzz_seed(state, info.state_bytes);
  }
}
