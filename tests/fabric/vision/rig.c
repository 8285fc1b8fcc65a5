#include "rig.h"

#include <stdlib.h>

enum { TILES_PER_RECORD = MFAB_SIGNAL_SCORES / MFAB_VISION_OBSERVERS, UNSCORED = -2 };

static void *allocate(size_t count, size_t bytes) {
  void *memory = calloc(count ? count : 1, bytes);
  if (!memory)
    abort();
  return memory;
}

static uint32_t pixel_bytes(const rig_t *rig) {
  return rig->setup.format >= MFAB_PIXELS_RGB ? 3 : 1;
}

static size_t frame_bytes(const rig_t *rig, const rig_camera_t *camera) {
  return (size_t)camera->pitch * (camera->shape.height - 1) + (size_t)camera->shape.width * pixel_bytes(rig);
}

typedef struct chroma_shape {
  uint32_t across; /* pixels to a sample */
  uint32_t down;
  uint32_t sample_bytes;
  uint32_t pitch;
  size_t bytes; /* of a plane */
} chroma_shape_t;

static chroma_shape_t chroma_shape(const rig_t *rig, const rig_camera_t *camera) {
  mfab_pixel_format_t format = rig->setup.format;
  chroma_shape_t shape = {.across = format == MFAB_PIXELS_I444 ? 1 : 2,
                          .down = format >= MFAB_PIXELS_I422 ? 1 : 2,
                          .sample_bytes = format == MFAB_PIXELS_NV12 ? 2 : 1};
  uint32_t row_bytes = (camera->shape.width + shape.across - 1) / shape.across * shape.sample_bytes;
  shape.pitch = (row_bytes + 15) / 16 * 16 + rig->setup.skew;
  shape.bytes = (size_t)shape.pitch * ((camera->shape.height - 1) / shape.down) + row_bytes;
  return shape;
}

static mfab_memory_kind_t memory_kind(const rig_t *rig) {
  return rig->setup.place == IN_PINNED ? MFAB_MEMORY_PINNED : MFAB_MEMORY_DEVICE;
}

uint8_t *rig_allocate(const rig_t *rig, size_t bytes) {
  void *memory = NULL;
  if (rig->setup.place == ON_HEAP)
    return allocate(bytes, 1);
  assert_ok(mfab_memory_alloc(rig->device, memory_kind(rig), bytes, &memory));
  return memory;
}

void rig_free(const rig_t *rig, void *memory) {
  if (rig->setup.place == ON_HEAP)
    free(memory);
  else
    assert_ok(mfab_memory_free(rig->device, memory_kind(rig), memory));
}

void rig_copy(const rig_t *rig, void *to, const void *from, size_t bytes) {
  assert_ok(mfab_memory_copy(rig->device, to, from, bytes, rig->stream));
  assert_ok(mfab_stream_finish(rig->device, rig->stream));
}

mfab_rect_t rig_locate(const rig_t *rig, const rig_camera_t *camera, uint32_t tile) {
  mfab_rect_t rect = {0};
  if (mfab_vision_locate(rig->vision, camera->shape.producer, tile, rig->round - 1, &rect) != MFAB_OK)
    ck_abort_msg("%s", mfab_last_error());
  return rect;
}

rig_t rig_open(mfab_device_t *device, const mfab_camera_t *cameras, uint32_t count, rig_setup_t setup) {
  rig_t rig = {.device = device, .setup = setup, .round = UINT32_MAX - 2, .count = count};
  mfab_vision_options_t options = {sizeof options, cameras,          count,
                                   setup.tile,     setup.crop_width, setup.crop_height};
  assert_ok(mfab_vision_create(device, &options, &rig.vision));
  rig.cameras = allocate(count, sizeof *rig.cameras);
  mfab_pbm_options_t mailbox = {.size = sizeof mailbox};
  for (uint32_t i = 0; i < count; i++) {
    rig_camera_t *camera = &rig.cameras[i];
    mfab_camera_info_t info = {.size = sizeof info};
    assert_ok(mfab_vision_get_camera(rig.vision, cameras[i].producer, &info));
    *camera = (rig_camera_t){.shape = cameras[i],
                             .tiles = info.tiles,
                             .pitch = (cameras[i].width * pixel_bytes(&rig) + 15) / 16 * 16 + setup.skew};
    camera->memory = rig_allocate(&rig, setup.skew + frame_bytes(&rig, camera));
    camera->canvas = allocate(cameras[i].width, cameras[i].height);
    camera->hues = allocate(cameras[i].width, cameras[i].height);
    memset(camera->hues, 128, (size_t)cameras[i].width * cameras[i].height);
    for (int plane = 0; setup.chroma && plane < 2; plane++)
      camera->chroma[plane] = rig_allocate(&rig, setup.skew + chroma_shape(&rig, camera).bytes);
    camera->scores = allocate(camera->tiles, sizeof *camera->scores);
    mailbox.capacity += info.records; /* exactly one round's */
  }
  assert_ok(mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &rig.stream));
  assert_ok(mfab_pbm_create(device, &mailbox, &rig.signals));
  assert_ok(mfab_pbm_subscribe(rig.signals, MFAB_DELIVERY_RELIABLE, &rig.subscription, rig.stream));
  return rig;
}

void rig_close(rig_t *rig) {
  assert_ok(mfab_vision_destroy(rig->vision));
  assert_ok(mfab_pbm_destroy(rig->signals));
  assert_ok(mfab_stream_destroy(rig->device, rig->stream));
  for (uint32_t i = 0; i < rig->count; i++) {
    rig_free(rig, rig->cameras[i].memory);
    for (int plane = 0; rig->setup.chroma && plane < 2; plane++)
      rig_free(rig, rig->cameras[i].chroma[plane]);
    free(rig->cameras[i].hues);
    free(rig->cameras[i].canvas);
    free(rig->cameras[i].scores);
  }
  free(rig->cameras);
}

static void pack_row(const rig_t *rig, uint8_t *to, const uint8_t *shades, size_t width) {
  size_t red = rig->setup.format == MFAB_PIXELS_RGB ? 0 : 2;
  for (size_t x = 0; x < width; x++, to += 3) {
    to[red] = rig->setup.tinted ? (uint8_t)(255 - shades[x]) : shades[x];
    to[1] = shades[x];
    to[2 - red] = rig->setup.tinted ? (uint8_t)(shades[x] / 2 + x % 7) : shades[x];
  }
}

static void upload_chroma(const rig_t *rig, const rig_camera_t *camera, mfab_frame_t *frame) {
  chroma_shape_t shape = chroma_shape(rig, camera);
  uint8_t *u = allocate(2, shape.bytes);
  uint8_t *v = shape.sample_bytes == 2 ? u + 1 : u + shape.bytes;
  memset(u, rig->round % 2 ? 255 : 0, 2 * shape.bytes);
  for (size_t y = 0; y < camera->shape.height; y += shape.down) {
    for (size_t x = 0; x < camera->shape.width; x += shape.across) {
      size_t at = y / shape.down * shape.pitch + x / shape.across * shape.sample_bytes;
      v[at] = camera->hues[y / 2 * 2 * camera->shape.width + x / 2 * 2];
      u[at] = (uint8_t)(255 - v[at]);
    }
  }
  for (size_t plane = 0; plane < 2 / shape.sample_bytes; plane++) {
    rig_copy(rig, camera->chroma[plane] + rig->setup.skew, u + plane * shape.bytes, shape.bytes);
    frame->chroma[plane] = camera->chroma[plane] + rig->setup.skew;
  }
  frame->chroma_pitch = shape.pitch;
  free(u);
}

/* The bytes between rows change with each round, so reading them would show. */
static mfab_frame_t upload(const rig_t *rig, const rig_camera_t *camera) {
  uint8_t *rows = allocate(frame_bytes(rig, camera), 1);
  size_t width = camera->shape.width;
  memset(rows, rig->round % 2 ? 255 : 0, frame_bytes(rig, camera));
  for (size_t y = 0; y < camera->shape.height; y++) {
    if (pixel_bytes(rig) == 1)
      memcpy(rows + y * camera->pitch, camera->canvas + y * width, width);
    else
      pack_row(rig, rows + y * camera->pitch, camera->canvas + y * width, width);
  }
  uint8_t *pixels = camera->memory + rig->setup.skew;
  rig_copy(rig, pixels, rows, frame_bytes(rig, camera));
  free(rows);
  mfab_frame_t frame = {.data = pixels,
                        .pitch = camera->pitch,
                        .format = rig->setup.format,
                        .interval_s = rig->setup.interval_s};
  if (rig->setup.chroma && !camera->colourless)
    upload_chroma(rig, camera, &frame);
  return frame;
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
    float score = record->scores[i];
    valid = *kept == UNSCORED && (score == MFAB_NO_SCORE || (score >= 0 && score <= 1));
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
      camera->scores[at / MFAB_VISION_OBSERVERS][at % MFAB_VISION_OBSERVERS] = UNSCORED;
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

void paint_hue(rig_camera_t *camera, mfab_rect_t box, uint8_t hue) {
  rig_camera_t of_hues = {.shape = camera->shape, .canvas = camera->hues};
  paint_box(&of_hues, box, hue);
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
