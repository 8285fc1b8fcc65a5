/* The pipeline suite's cameras: their frames, the copy that is the baseline, and the reference scores. */
#include "launch/bench/pipeline.h"
#include "launch/gpu.h"
#include "launch/now.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WALKERS = 24, WALKER_WIDTH = 30, WALKER_HEIGHT = 80, COPIES = 21 };

static uint32_t mix(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t bits = a * 0x9e3779b1U ^ b * 0x85ebca6bU ^ c * 0xc2b2ae35U;
  bits = (bits ^ bits >> 15) * 0x2c1b3c6dU;
  return bits ^ bits >> 13;
}

static uint32_t moment_of(uint32_t round) {
  return round == 0 ? 0 : 1 + (round - 1) % (SITE_MOMENTS - 1);
}

size_t site_frame_bytes(const site_t *site) {
  return (size_t)site->width * site->height;
}

uint8_t *site_frame(const site_t *site, uint32_t round, uint32_t camera) {
  return site->frames + (moment_of(round) * site->cameras + camera) * site_frame_bytes(site);
}

uint8_t *site_scene(const site_t *site, uint32_t round, uint32_t camera) {
  return site->scenes + (moment_of(round) * SITE_SCENES + camera % SITE_SCENES) * site_frame_bytes(site);
}

/* Textured ground, fresh noise in every pixel, and walkers that have moved by more than their width. */
static void paint(const site_t *site, uint32_t moment, uint32_t scene) {
  uint8_t *pixels = site_scene(site, moment, scene);
  size_t width = site->width;
  for (uint32_t y = 0; y < site->height; y++)
    for (uint32_t x = 0; x < width; x++)
      pixels[y * width + x] = (uint8_t)(48 + mix(x / 16, y / 16, scene) % 64 + mix(x, y, moment + 99) % 8);
  for (uint32_t walker = 0; moment > 0 && walker < WALKERS; walker++) {
    size_t left = (mix(walker, scene, 1) + moment * 3 * WALKER_WIDTH / 2) % (width - WALKER_WIDTH);
    size_t top = mix(walker, scene, 2) % (site->height - WALKER_HEIGHT);
    for (size_t y = top; y < top + WALKER_HEIGHT; y++)
      memset(pixels + y * width + left, 200 + (int)walker, WALKER_WIDTH);
  }
}

static mfab_status_t time_copy(site_t *site) {
  size_t bytes = site->cameras * site_frame_bytes(site);
  void *copy = NULL;
  mfab_status_t status = mfab_memory_alloc(site->device, MFAB_MEMORY_DEVICE, bytes, &copy);
  for (uint32_t i = 0; status >= 0 && i < SITE_WARM_UPS + COPIES; i++) {
    double start_us = now_us();
    if ((status = mfab_memory_copy(site->device, copy, site_frame(site, i, 0), bytes, site->stream)) >= 0)
      status = mfab_stream_finish(site->device, site->stream);
    site->times_us[i] = now_us() - start_us;
  }
  site->copy_us = bench_quantile(site->times_us + SITE_WARM_UPS, COPIES, 0.5);
  return earlier_error(status, mfab_memory_free(site->device, MFAB_MEMORY_DEVICE, copy));
}

mfab_status_t site_open(site_t *site, bool quick) {
  mfab_device_info_t info = {.size = sizeof info};
  site->device = mfab_fabric_device(site->fabric);
  mfab_status_t status = mfab_device_get_info(site->device, &info);
  bool on_gpu = info.backend == MFAB_BACKEND_CUDA;
  site->backend = info.backend;
  site->timeout_s = info.timeout_s;
  site->cameras = on_gpu ? SITE_MOST_CAMERAS : 4 * SITE_SCENES;
  site->width = on_gpu ? 3840 : 1280;
  site->height = on_gpu ? 2160 : 720;
  site->focus = site->cameras * (SITE_MOST_FOCUS / SITE_MOST_CAMERAS);
  site->repeats = (on_gpu ? SITE_MOST_REPEATS : SITE_MOST_REPEATS / 2) / (quick ? 5 : 1);
  size_t bytes = site_frame_bytes(site);
  mfab_pool_t *pool = NULL;
  if (!(site->scenes = malloc(bytes * SITE_MOMENTS * SITE_SCENES)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the scenes");
  if (status < 0 || (status = gpu_use(site->device)) < 0 ||
      (status = mfab_stream_create(site->device, MFAB_STREAM_PERIPHERAL, &site->stream)) < 0 ||
      (status = mfab_fabric_create_pool(site->fabric, bytes * SITE_MOMENTS * site->cameras, 1, &pool)) < 0 ||
      (status = mfab_pool_try_acquire(pool, (void **)&site->frames, site->stream)) != MFAB_OK)
    return status;
  for (uint32_t i = 0; status >= 0 && i < SITE_MOMENTS * site->cameras; i++) {
    uint32_t moment = i / site->cameras;
    uint32_t camera = i % site->cameras;
    if (camera < SITE_SCENES)
      paint(site, moment, camera);
    const uint8_t *from = camera < SITE_SCENES ? site_scene(site, moment, camera)
                                               : site_frame(site, moment, camera % SITE_SCENES);
    status = mfab_memory_copy(site->device, site_frame(site, moment, camera), from, bytes, site->stream);
  }
  return status < 0 ? status : time_copy(site);
}

mfab_status_t site_close(site_t *site, mfab_status_t status) {
  free(site->scenes);
  return earlier_error(status, mfab_stream_destroy(site->device, site->stream));
}

bench_row_t site_row(site_t *site, const char *name, uint32_t count, uint64_t wrong) {
  bench_row_t row = {.unit = "us",
                     .baseline = site->backend == MFAB_BACKEND_CUDA ? "device-to-device copy" : "memcpy",
                     .baseline_value = site->copy_us,
                     .wrong = wrong,
                     .p95_us = bench_quantile(site->times_us, count, 0.95),
                     .p99_us = bench_quantile(site->times_us, count, 0.99)};
  row.value = row.p50_us = bench_quantile(site->times_us, count, 0.5);
  (void)snprintf(row.name, sizeof row.name, "%s", name);
  return row;
}

static mfab_status_t create_vision(const site_t *site, mfab_device_t *device, view_t view, uint32_t count,
                                   mfab_vision_t **vision) {
  mfab_camera_t cameras[SITE_MOST_CAMERAS];
  for (uint32_t i = 0; i < count; i++)
    cameras[i] = (mfab_camera_t){.producer = i, .width = site->width - view.skew, .height = site->height};
  mfab_vision_options_t options = {sizeof options, cameras,         count,
                                   view.tile,      view.crop_width, view.crop_height};
  return mfab_vision_create(device, &options, vision);
}

static size_t score_index(const watcher_t *watcher, uint32_t round, uint32_t camera, uint32_t tile) {
  return (((size_t)round * SITE_SCENES + camera % SITE_SCENES) * watcher->camera.tiles + tile) *
         MFAB_VISION_OBSERVERS;
}

const float *watcher_expects(const watcher_t *watcher, uint32_t round, uint32_t camera, uint32_t tile) {
  return watcher->expected + score_index(watcher, round, camera, tile);
}

static mfab_status_t score_scenes(watcher_t *watcher, const site_t *site, mfab_vision_t *vision,
                                  mfab_pbm_t *signals, uint32_t rounds) {
  mfab_subscription_t *reader = NULL;
  mfab_status_t status = mfab_pbm_subscribe(signals, MFAB_DELIVERY_RELIABLE, &reader, NULL);
  for (uint32_t round = 0; status >= 0 && round < rounds; round++) {
    mfab_frame_t frames[SITE_SCENES];
    mfab_signal_t record;
    uint64_t records = 0;
    for (uint32_t i = 0; i < SITE_SCENES; i++)
      frames[i] =
          (mfab_frame_t){.data = site_scene(site, round, i) + watcher->view.skew, .pitch = site->width};
    status = mfab_vision_observe(vision, frames, round, signals, &records, NULL);
    while (status == MFAB_OK && (status = mfab_pbm_try_pop(reader, &record, &records, NULL)) == MFAB_OK)
      memcpy(watcher->expected + score_index(watcher, round, record.producer, record.first_tile),
             record.scores, sizeof(float) * record.tiles * MFAB_VISION_OBSERVERS);
  }
  return status;
}

mfab_status_t watcher_open(watcher_t *watcher, const site_t *site, view_t view, uint32_t rounds) {
  *watcher = (watcher_t){.view = view, .camera.size = sizeof watcher->camera};
  mfab_status_t status = create_vision(site, site->device, view, site->cameras, &watcher->vision);
  if (status < 0 || (status = mfab_vision_get_camera(watcher->vision, 0, &watcher->camera)) < 0)
    return status;
  if (!(watcher->expected = calloc(score_index(watcher, rounds, 0, 1), sizeof *watcher->expected)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the reference scores");
  mfab_device_options_t on_cpu = {.size = sizeof on_cpu, .backend = MFAB_BACKEND_CPU};
  mfab_pbm_options_t mailbox = {.size = sizeof mailbox, .capacity = SITE_SCENES * watcher->camera.records};
  mfab_device_t *cpu = NULL;
  mfab_vision_t *twin = NULL;
  mfab_pbm_t *signals = NULL;
  if ((status = mfab_device_open(&on_cpu, &cpu)) < 0)
    return status;
  if ((status = create_vision(site, cpu, view, SITE_SCENES, &twin)) >= 0 &&
      (status = mfab_pbm_create(cpu, &mailbox, &signals)) >= 0) {
    status = score_scenes(watcher, site, twin, signals, rounds);
    status = earlier_error(status, mfab_pbm_destroy(signals));
  }
  status = earlier_error(status, mfab_vision_destroy(twin));
  return earlier_error(status, mfab_device_close(cpu));
}

mfab_status_t watcher_close(watcher_t *watcher, mfab_status_t status) {
  free(watcher->expected);
  return earlier_error(status, mfab_vision_destroy(watcher->vision));
}

mfab_status_t watcher_observe(const watcher_t *watcher, const site_t *site, uint32_t round,
                              mfab_pbm_t *signals, uint64_t *records) {
  mfab_frame_t frames[SITE_MOST_CAMERAS];
  for (uint32_t i = 0; i < site->cameras; i++)
    frames[i] = (mfab_frame_t){.data = site_frame(site, round, i) + watcher->view.skew, .pitch = site->width};
  return mfab_vision_observe(watcher->vision, frames, round, signals, records, site->stream);
}
