#include "rig.h"

#include <stdlib.h>

enum { TILES_PER_RECORD = MFAB_SIGNAL_SCORES / MFAB_VISION_OBSERVERS };

static void *allocate(size_t count, size_t bytes) {
  void *memory = calloc(count ? count : 1, bytes);
  if (!memory)
    abort();
  return memory;
}

static size_t frame_bytes(const rig_camera_t *camera) {
  return (size_t)camera->pitch * (camera->shape.height - 1) + camera->shape.width;
}

static uint64_t records_of(const rig_camera_t *camera) {
  return (camera->tiles + TILES_PER_RECORD - 1) / TILES_PER_RECORD;
}

rig_t rig_open(mfab_device_t *device, const mfab_camera_t *cameras, uint32_t count, uint32_t tile,
               uint32_t skew) {
  rig_t rig = {.device = device, .round = UINT32_MAX - 2, .count = count};
  rig.cameras = allocate(count, sizeof *rig.cameras);
  mfab_pbm_options_t mailbox = {.size = sizeof mailbox};
  for (uint32_t i = 0; i < count; i++) {
    rig_camera_t *camera = &rig.cameras[i];
    *camera = (rig_camera_t){
        .shape = cameras[i], .pitch = (cameras[i].width + 15) / 16 * 16 + skew, .offset = skew};
    assert_ok(mfab_vision_tile_count(cameras[i].width, cameras[i].height, tile, &camera->tiles));
    assert_ok(
        mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, skew + frame_bytes(camera), (void **)&camera->memory));
    camera->canvas = allocate(cameras[i].width, cameras[i].height);
    camera->scores = allocate(camera->tiles, sizeof *camera->scores);
    mailbox.capacity += records_of(camera); /* exactly one round's */
  }
  mfab_vision_options_t options = {
      .size = sizeof options, .cameras = cameras, .camera_count = count, .tile = tile};
  assert_ok(mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &rig.stream));
  assert_ok(mfab_vision_create(device, &options, &rig.vision));
  assert_ok(mfab_pbm_create(device, &mailbox, &rig.signals));
  assert_ok(mfab_pbm_subscribe(rig.signals, MFAB_RELIABLE, &rig.subscription, rig.stream));
  return rig;
}

void rig_close(rig_t *rig) {
  assert_ok(mfab_vision_destroy(rig->vision));
  assert_ok(mfab_pbm_destroy(rig->signals));
  assert_ok(mfab_stream_destroy(rig->device, rig->stream));
  for (uint32_t i = 0; i < rig->count; i++) {
    assert_ok(mfab_memory_free(rig->device, MFAB_MEMORY_DEVICE, rig->cameras[i].memory));
    free(rig->cameras[i].canvas);
    free(rig->cameras[i].scores);
  }
  free(rig->cameras);
}

/* The bytes between rows change with each round, so reading them would show. */
static mfab_frame_t upload(const rig_t *rig, const rig_camera_t *camera) {
  uint8_t *rows = allocate(frame_bytes(camera), 1);
  memset(rows, rig->round % 2 ? 255 : 0, frame_bytes(camera));
  for (size_t y = 0; y < camera->shape.height; y++)
    memcpy(rows + y * camera->pitch, camera->canvas + y * camera->shape.width, camera->shape.width);
  uint8_t *pixels = camera->memory + camera->offset;
  assert_ok(mfab_memory_copy(rig->device, pixels, rows, frame_bytes(camera), rig->stream));
  assert_ok(mfab_stream_finish(rig->device, rig->stream));
  free(rows);
  return (mfab_frame_t){.data = pixels, .pitch = camera->pitch};
}

static uint32_t keep_scores(const rig_t *rig, const mfab_signal_t *record) {
  uint32_t index = 0;
  while (index + 1 < rig->count && rig->cameras[index].shape.producer != record->producer)
    index++;
  const rig_camera_t *camera = &rig->cameras[index];
  bool valid = camera->shape.producer == record->producer && !camera->absent &&
               record->round == (uint32_t)rig->round && record->first_observer == 0 &&
               record->observers == MFAB_VISION_OBSERVERS && record->tiles <= TILES_PER_RECORD &&
               record->first_tile + record->tiles <= camera->tiles;
  for (uint32_t i = 0; valid && i < record->tiles * record->observers; i++) {
    float *kept = &camera->scores[record->first_tile + i / MFAB_VISION_OBSERVERS][i % MFAB_VISION_OBSERVERS];
    valid = *kept < 0 && record->scores[i] >= 0 && record->scores[i] <= 1;
    *kept = record->scores[i];
  }
  if (!valid)
    ck_abort_msg("a bad or repeated record for producer %u, tile %u", record->producer, record->first_tile);
  return record->tiles;
}

void rig_observe(rig_t *rig) {
  mfab_frame_t *frames = allocate(rig->count, sizeof *frames);
  uint64_t tiles = 0;
  for (uint32_t i = 0; i < rig->count; i++) {
    rig_camera_t *camera = &rig->cameras[i];
    for (uint32_t at = 0; at < camera->tiles * MFAB_VISION_OBSERVERS; at++)
      camera->scores[at / MFAB_VISION_OBSERVERS][at % MFAB_VISION_OBSERVERS] = -1;
    if (!camera->absent) {
      frames[i] = upload(rig, camera);
      tiles += camera->tiles;
    }
  }
  uint64_t announced = 0;
  assert_ok(mfab_vision_observe(rig->vision, frames, rig->round, rig->signals, &announced, rig->stream));
  free(frames);

  mfab_signal_t *records = allocate(announced + 1, sizeof *records);
  uint64_t popped = 0;
  assert_status(mfab_pbm_try_pop_bulk(rig->subscription, records, announced + 1, &popped, rig->stream),
                announced ? MFAB_OK : MFAB_EMPTY);
  assert_ok(mfab_vision_check(rig->vision));
  ck_assert_uint_eq(popped, announced);
  for (uint64_t i = 0; i < popped; i++)
    tiles -= keep_scores(rig, &records[i]);
  ck_assert_uint_eq(tiles, 0);
  free(records);
  rig->round++;
}

float tile_score(const rig_camera_t *camera, uint32_t tile) {
  const float *weights = mfab_vision_weights();
  const float *scores = camera->scores[tile];
  float median = 1;
  for (int candidate = 0; candidate < MFAB_VISION_OBSERVERS; candidate++) {
    float balance = 0;
    for (int other = 0; other < MFAB_VISION_OBSERVERS; other++)
      balance += scores[other] <= scores[candidate] ? weights[other] : -weights[other];
    if (balance >= 0 && scores[candidate] < median)
      median = scores[candidate];
  }
  return median;
}

uint32_t count_active_tiles(const rig_camera_t *camera) {
  uint32_t count = 0;
  for (uint32_t tile = 0; tile < camera->tiles; tile++)
    count += tile_score(camera, tile) > MFAB_VISION_MIN_SCORE;
  return count;
}

void paint_ground(rig_camera_t *camera, uint32_t x, uint32_t y, uint32_t noise, uint64_t *seed) {
  uint8_t *pixel = camera->canvas;
  for (uint32_t row = y; row < y + camera->shape.height; row++) {
    for (uint32_t column = x; column < x + camera->shape.width; column++) {
      uint64_t block = (uint64_t)(row / 11) << 32 | column / 13;
      *pixel++ = (uint8_t)(60 + test_random(&block) % 96 + test_random(seed) % (2 * noise + 1) - noise);
    }
  }
}

void paint_light(rig_camera_t *camera, mfab_rect_t box, int gain_percent, int offset) {
  for (size_t y = box.y; y < box.y + box.height && y < camera->shape.height; y++) {
    for (size_t x = box.x; x < box.x + box.width && x < camera->shape.width; x++) {
      uint8_t *pixel = &camera->canvas[y * camera->shape.width + x];
      int lit = *pixel * gain_percent / 100 + offset;
      *pixel = (uint8_t)(lit > UINT8_MAX ? UINT8_MAX : lit);
    }
  }
}

void paint_box(rig_camera_t *camera, mfab_rect_t box, uint8_t shade) {
  paint_light(camera, box, 0, shade);
}
