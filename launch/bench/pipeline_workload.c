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

static uint32_t step_of(uint32_t round) {
  return round == 0 ? 0 : 1 + (round - 1) % (WORKLOAD_STEPS - 1);
}

size_t workload_frame_bytes(const workload_t *workload) {
  return (size_t)workload->width * workload->height;
}

/* Of NV12 frames. */
static size_t whole_bytes(const workload_t *workload, uint32_t frames) {
  return workload_frame_bytes(workload) * frames * 3 / 2;
}

uint8_t *workload_frame(const workload_t *workload, uint32_t round, uint32_t camera) {
  return workload->frames + whole_bytes(workload, step_of(round) * workload->cameras) +
         camera * workload_frame_bytes(workload);
}

uint8_t *workload_scene(const workload_t *workload, uint32_t round, uint32_t camera) {
  return workload->scenes + whole_bytes(workload, step_of(round) * WORKLOAD_SCENES) +
         camera % WORKLOAD_SCENES * workload_frame_bytes(workload);
}

static uint8_t *frame_chroma(const workload_t *workload, uint32_t round, uint32_t camera) {
  return workload_frame(workload, round, workload->cameras) + camera * workload_frame_bytes(workload) / 2;
}

static uint8_t *scene_chroma(const workload_t *workload, uint32_t round, uint32_t camera) {
  return workload_scene(workload, round, 0) +
         (2 * WORKLOAD_SCENES + camera % WORKLOAD_SCENES) * workload_frame_bytes(workload) / 2;
}

static mfab_frame_t describe(const workload_t *workload, tiling_t tiling, const uint8_t *luma,
                             const uint8_t *chroma) {
  return (mfab_frame_t){.data = luma + tiling.skew,
                        .chroma = {chroma},
                        .pitch = workload->width,
                        .chroma_pitch = workload->width,
                        .format = tiling.format};
}

/* Textured ground, fresh noise in every pixel, and walkers that have moved by more than their width. */
static void paint(const workload_t *workload, uint32_t step, uint32_t scene) {
  uint8_t *pixels = workload_scene(workload, step, scene);
  uint8_t *chroma = scene_chroma(workload, step, scene);
  size_t width = workload->width;
  for (uint32_t y = 0; y < workload->height / 2; y++)
    for (uint32_t x = 0; x < width; x++)
      chroma[y * width + x] =
          (uint8_t)(112 + mix(x / 16, y / 8, scene + 2 + x % 2) % 28 + mix(x, y, step) % 4);
  for (uint32_t y = 0; y < workload->height; y++)
    for (uint32_t x = 0; x < width; x++)
      pixels[y * width + x] = (uint8_t)(48 + mix(x / 16, y / 16, scene) % 64 + mix(x, y, step + 99) % 8);
  for (uint32_t walker = 0; step > 0 && walker < WALKERS; walker++) {
    size_t left = (mix(walker, scene, 1) + step * 3 * WALKER_WIDTH / 2) % (width - WALKER_WIDTH);
    size_t top = mix(walker, scene, 2) % (workload->height - WALKER_HEIGHT);
    for (size_t y = top; y < top + WALKER_HEIGHT; y++) {
      memset(pixels + y * width + left, 200 + (int)walker, WALKER_WIDTH);
      memset(chroma + y / 2 * width + left, 60 + (int)walker, WALKER_WIDTH);
    }
  }
}

static mfab_status_t time_copy(workload_t *workload, size_t bytes, double *copy_us) {
  void *copy = NULL;
  mfab_status_t status = mfab_memory_alloc(workload->device, MFAB_MEMORY_DEVICE, bytes, &copy);
  for (uint32_t i = 0; status >= 0 && i < WORKLOAD_WARM_UPS + COPIES; i++) {
    double start_us = now_us();
    if ((status = mfab_memory_copy(workload->device, copy, workload_frame(workload, i, 0), bytes,
                                   workload->stream)) >= 0)
      status = mfab_stream_finish(workload->device, workload->stream);
    workload->times_us[i] = now_us() - start_us;
  }
  *copy_us = bench_quantile(workload->times_us + WORKLOAD_WARM_UPS, COPIES, 0.5);
  return first_error(status, mfab_memory_free(workload->device, MFAB_MEMORY_DEVICE, copy));
}

mfab_status_t workload_open(workload_t *workload, bool quick) {
  mfab_device_info_t info = {.size = sizeof info};
  workload->device = mfab_fabric_device(workload->fabric);
  mfab_status_t status = mfab_device_get_info(workload->device, &info);
  bool on_gpu = info.backend == MFAB_BACKEND_CUDA;
  workload->backend = info.backend;
  workload->timeout_s = info.timeout_s;
  workload->cameras = on_gpu ? WORKLOAD_MOST_CAMERAS : 4 * WORKLOAD_SCENES;
  workload->width = on_gpu ? 3840 : 1280;
  workload->height = on_gpu ? 2160 : 720;
  workload->focus = workload->cameras * (WORKLOAD_MOST_FOCUS / WORKLOAD_MOST_CAMERAS);
  workload->repeats = (on_gpu ? WORKLOAD_MOST_REPEATS : WORKLOAD_MOST_REPEATS / 2) / (quick ? 5 : 1);
  size_t bytes = workload_frame_bytes(workload);
  mfab_pool_t *pool = NULL;
  if (!(workload->scenes = malloc(whole_bytes(workload, WORKLOAD_STEPS * WORKLOAD_SCENES))))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the scenes");
  if (status < 0 || (status = gpu_use(workload->device)) < 0 ||
      (status = mfab_stream_create(workload->device, MFAB_STREAM_PERIPHERAL, &workload->stream)) < 0 ||
      (status = mfab_fabric_create_pool(
           workload->fabric, whole_bytes(workload, WORKLOAD_STEPS * workload->cameras), 1, &pool)) < 0 ||
      (status = mfab_pool_try_acquire(pool, (void **)&workload->frames, workload->stream)) != MFAB_OK)
    return status;
  for (uint32_t i = 0; status >= 0 && i < WORKLOAD_STEPS * workload->cameras; i++) {
    uint32_t step = i / workload->cameras;
    uint32_t camera = i % workload->cameras;
    if (camera < WORKLOAD_SCENES)
      paint(workload, step, camera);
    const uint8_t *from = camera < WORKLOAD_SCENES ? workload_scene(workload, step, camera)
                                                   : workload_frame(workload, step, camera % WORKLOAD_SCENES);
    status = mfab_memory_copy(workload->device, workload_frame(workload, step, camera), from, bytes,
                              workload->stream);
    from = camera < WORKLOAD_SCENES ? scene_chroma(workload, step, camera)
                                    : frame_chroma(workload, step, camera % WORKLOAD_SCENES);
    if (status >= 0)
      status = mfab_memory_copy(workload->device, frame_chroma(workload, step, camera), from, bytes / 2,
                                workload->stream);
  }
  if (status >= 0)
    status = time_copy(workload, workload->cameras * bytes, &workload->copy_us);
  return status < 0 ? status
                    : time_copy(workload, whole_bytes(workload, workload->cameras), &workload->whole_copy_us);
}

mfab_status_t workload_close(workload_t *workload, mfab_status_t status) {
  free(workload->scenes);
  return first_error(status, mfab_stream_destroy(workload->device, workload->stream));
}

bench_row_t workload_row(workload_t *workload, const char *name, uint32_t count, uint64_t wrong) {
  bench_row_t row = {.unit = "us",
                     .baseline = workload->backend == MFAB_BACKEND_CUDA ? "device-to-device copy" : "memcpy",
                     .baseline_value = workload->copy_us,
                     .wrong = wrong,
                     .p95_us = bench_quantile(workload->times_us, count, 0.95),
                     .p99_us = bench_quantile(workload->times_us, count, 0.99)};
  row.value = row.p50_us = bench_quantile(workload->times_us, count, 0.5);
  (void)snprintf(row.name, sizeof row.name, "%s", name);
  return row;
}

static mfab_status_t create_vision(const workload_t *workload, mfab_device_t *device, tiling_t tiling,
                                   uint32_t count, mfab_vision_t **vision) {
  mfab_camera_t cameras[WORKLOAD_MOST_CAMERAS];
  for (uint32_t i = 0; i < count; i++)
    cameras[i] =
        (mfab_camera_t){.producer = i, .width = workload->width - tiling.skew, .height = workload->height};
  mfab_vision_options_t options = {sizeof options, cameras,           count,
                                   tiling.tile,    tiling.crop_width, tiling.crop_height};
  return mfab_vision_create(device, &options, vision);
}

static size_t score_index(const scorer_t *scorer, uint32_t round, uint32_t camera, uint32_t tile) {
  return (((size_t)round * WORKLOAD_SCENES + camera % WORKLOAD_SCENES) * scorer->camera.tiles + tile) *
         MFAB_VISION_OBSERVERS;
}

const float *scorer_expected(const scorer_t *scorer, uint32_t round, uint32_t camera, uint32_t tile) {
  return scorer->expected + score_index(scorer, round, camera, tile);
}

static mfab_status_t score_scenes(scorer_t *scorer, const workload_t *workload, mfab_vision_t *vision,
                                  mfab_pbm_t *signals, uint32_t rounds) {
  mfab_subscription_t *reader = NULL;
  mfab_status_t status = mfab_pbm_subscribe(signals, MFAB_DELIVERY_RELIABLE, &reader, NULL);
  for (uint32_t round = 0; status >= 0 && round < rounds; round++) {
    mfab_frame_t frames[WORKLOAD_SCENES];
    mfab_signal_t record;
    uint64_t records = 0;
    for (uint32_t i = 0; i < WORKLOAD_SCENES; i++)
      frames[i] = describe(workload, scorer->tiling, workload_scene(workload, round, i),
                           scene_chroma(workload, round, i));
    status = mfab_vision_observe(vision, frames, round, signals, &records, NULL);
    while (status == MFAB_OK && (status = mfab_pbm_try_pop(reader, &record, &records, NULL)) == MFAB_OK)
      memcpy(scorer->expected + score_index(scorer, round, record.producer, record.first_tile), record.scores,
             sizeof(float) * record.tiles * MFAB_VISION_OBSERVERS);
  }
  return status;
}

mfab_status_t scorer_open(scorer_t *scorer, const workload_t *workload, tiling_t tiling, uint32_t rounds) {
  *scorer = (scorer_t){.tiling = tiling, .camera.size = sizeof scorer->camera};
  mfab_status_t status =
      create_vision(workload, workload->device, tiling, workload->cameras, &scorer->vision);
  if (status < 0 || (status = mfab_vision_get_camera(scorer->vision, 0, &scorer->camera)) < 0)
    return status;
  if (!(scorer->expected = calloc(score_index(scorer, rounds, 0, 1), sizeof *scorer->expected)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the reference scores");
  mfab_device_options_t on_cpu = {.size = sizeof on_cpu, .backend = MFAB_BACKEND_CPU};
  mfab_pbm_options_t mailbox = {.size = sizeof mailbox, .capacity = WORKLOAD_SCENES * scorer->camera.records};
  mfab_device_t *cpu = NULL;
  mfab_vision_t *reference = NULL;
  mfab_pbm_t *signals = NULL;
  if ((status = mfab_device_open(&on_cpu, &cpu)) < 0)
    return status;
  if ((status = create_vision(workload, cpu, tiling, WORKLOAD_SCENES, &reference)) >= 0 &&
      (status = mfab_pbm_create(cpu, &mailbox, &signals)) >= 0) {
    status = score_scenes(scorer, workload, reference, signals, rounds);
    status = first_error(status, mfab_pbm_destroy(signals));
  }
  status = first_error(status, mfab_vision_destroy(reference));
  return first_error(status, mfab_device_close(cpu));
}

mfab_status_t scorer_close(scorer_t *scorer, mfab_status_t status) {
  free(scorer->expected);
  return first_error(status, mfab_vision_destroy(scorer->vision));
}

mfab_status_t scorer_observe(const scorer_t *scorer, const workload_t *workload, uint32_t round,
                             mfab_pbm_t *signals, uint64_t *records) {
  mfab_frame_t frames[WORKLOAD_MOST_CAMERAS];
  for (uint32_t i = 0; i < workload->cameras; i++)
    frames[i] = describe(workload, scorer->tiling, workload_frame(workload, round, i),
                         frame_chroma(workload, round, i));
  return mfab_vision_observe(scorer->vision, frames, round, signals, records, workload->stream);
}
