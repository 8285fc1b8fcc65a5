/* The vision object: its memory, and the checks before either backend runs. */
#include "backends.h"

#include <mailfab/ftm.h>

#include <stdlib.h>

_Static_assert(MFAB_VISION_MAX_CAMERAS <= MFAB_MAX_PRODUCERS, "each camera can have its own producer");

static mfab_status_t check_options(const mfab_vision_options_t *options) {
  uint32_t tiles = 0;
  mfab_status_t status = mfab_vision_tile_count(1, 1, options->tile, &tiles);
  if (status < 0)
    return status;
  if (options->camera_count > MFAB_VISION_MAX_CAMERAS)
    return mfab_fail(MFAB_ERR_LIMIT, "%u cameras are above the limit of %d", options->camera_count,
                     MFAB_VISION_MAX_CAMERAS);
  if (options->camera_count && !options->cameras)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the list of cameras is null");
  bool taken[MFAB_MAX_PRODUCERS] = {0};
  for (uint32_t i = 0; i < options->camera_count; i++) {
    const mfab_camera_t *camera = &options->cameras[i];
    if ((status = mfab_vision_tile_count(camera->width, camera->height, options->tile, &tiles)) < 0)
      return mfab_fail(status, "camera %u: %s", i, mfab_last_error());
    if (camera->producer >= MFAB_MAX_PRODUCERS || taken[camera->producer])
      return mfab_fail(MFAB_ERR_ARGUMENT, "camera %u: its producer is %u; each must be unique and below %d",
                       i, camera->producer, MFAB_MAX_PRODUCERS);
    taken[camera->producer] = true;
  }
  return MFAB_OK;
}

/* A large tile splits into patches of about equal size, which start on whole quads. */
static layout_t plan_layout(uint32_t tile) {
  layout_t layout = {.tile_side = tile / MFAB_VISION_CELL};
  layout.tile_patches = divide_up(layout.tile_side, PATCH_SIDE);
  layout.patch_side = layout.tile_patches == 1
                          ? layout.tile_side
                          : divide_up(layout.tile_side, layout.tile_patches * QUAD_CELLS) * QUAD_CELLS;
  while ((1U << layout.log_stride) < layout.patch_side || (1U << layout.log_stride) < QUAD_CELLS)
    layout.log_stride++;
  layout.plane_cells = layout.patch_side << layout.log_stride;
  return layout;
}

static uint32_t patches_along(const layout_t *layout, uint32_t pixels) {
  uint32_t cells = divide_up(pixels, MFAB_VISION_CELL);
  return cells / layout->tile_side * layout->tile_patches +
         divide_up(cells % layout->tile_side, layout->patch_side);
}

/* Returns the number of patches of all cameras. */
static uint64_t plan_cameras(mfab_vision_t *vision, const mfab_vision_options_t *options) {
  uint64_t patches = 0;
  for (uint32_t i = 0; i < options->camera_count; i++) {
    const mfab_camera_t *given = &options->cameras[i];
    uint32_t tile_columns = divide_up(given->width, options->tile);
    vision->cameras[i] = (camera_t){.producer = given->producer,
                                    .width = given->width,
                                    .height = given->height,
                                    .tile_columns = tile_columns,
                                    .tiles = tile_columns * divide_up(given->height, options->tile),
                                    .patch_columns = patches_along(&vision->layout, given->width),
                                    .first_patch = patches};
    patches += (uint64_t)vision->cameras[i].patch_columns * patches_along(&vision->layout, given->height);
  }
  return patches;
}

static mfab_status_t upload_cameras(mfab_vision_t *vision) {
  size_t bytes = vision->camera_count * sizeof(camera_t);
  mfab_device_t *device = vision->device;
  mfab_stream_t stream = NULL;
  mfab_status_t status =
      mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, bytes, (void **)&vision->device_cameras);
  if (status < 0 || (status = mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &stream)) < 0)
    return status;
  status = mfab_memory_copy(device, vision->device_cameras, vision->cameras, bytes, stream);
  if (status >= 0)
    status = mfab_stream_finish(device, stream);
  mfab_status_t destroyed = mfab_stream_destroy(device, stream);
  return status < 0 ? status : destroyed;
}

static mfab_status_t set_up(mfab_vision_t *vision, const mfab_vision_options_t *options) {
  mfab_device_t *device = vision->device;
  layout_t *layout = &vision->layout;
  mfab_status_t status =
      mfab_memory_alloc(device, MFAB_MEMORY_PINNED, sizeof(uint32_t), (void **)&vision->overflowed);
  if (status < 0 || options->camera_count == 0)
    return status;
  vision->cameras = calloc(options->camera_count, sizeof *vision->cameras);
  if (!vision->cameras)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %u cameras", options->camera_count);
  uint64_t patches = plan_cameras(vision, options);
  status =
      mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, patches * PLANES * layout->plane_cells * sizeof(uint16_t),
                        (void **)&layout->planes);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, patches * sizeof(patch_history_t),
                               (void **)&layout->histories);
  if (status < 0 || vision->gpu < 0)
    return status;
  status = upload_cameras(vision);
#if MAILFAB_HAS_CUDA
  if (status >= 0)
    status = mfab_vision_cuda_load(vision);
#endif
  return status;
}

mfab_status_t mfab_vision_create(mfab_device_t *device, const mfab_vision_options_t *options,
                                 mfab_vision_t **vision) {
  if (!device || !vision)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: %s is null", __func__,
                     device ? "the place for the object" : "the device");
  *vision = NULL;
  mfab_vision_options_t chosen;
  mfab_device_info_t info = {.size = sizeof info};
  mfab_status_t status = mfab_options_read(&chosen, sizeof chosen, options);
  if (status < 0 || (status = check_options(&chosen)) < 0 ||
      (status = mfab_device_get_info(device, &info)) < 0)
    return status;
  chosen.tile = chosen.tile ? chosen.tile : MFAB_VISION_DEFAULT_TILE;
  mfab_vision_t *made = malloc(sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "%s: out of memory", __func__);
  *made = (mfab_vision_t){.device = device,
                          .gpu = info.ordinal,
                          .avx2 = mfab_vision_cpu_has_avx2(),
                          .layout = plan_layout(chosen.tile),
                          .camera_count = chosen.camera_count};
  if ((status = set_up(made, &chosen)) < 0) {
    (void)mfab_vision_destroy(made);
    return status;
  }
  *vision = made;
  return MFAB_OK;
}

static void free_memory(mfab_device_t *device, mfab_memory_t kind, void *memory, mfab_status_t *status) {
  mfab_status_t freed = memory ? mfab_memory_free(device, kind, memory) : MFAB_OK;
  if (freed < 0)
    *status = freed;
}

mfab_status_t mfab_vision_destroy(mfab_vision_t *vision) {
  mfab_status_t status = MFAB_OK;
  if (!vision)
    return status;
  free_memory(vision->device, MFAB_MEMORY_DEVICE, vision->device_cameras, &status);
  free_memory(vision->device, MFAB_MEMORY_DEVICE, vision->layout.histories, &status);
  free_memory(vision->device, MFAB_MEMORY_DEVICE, vision->layout.planes, &status);
  free_memory(vision->device, MFAB_MEMORY_PINNED, (void *)vision->overflowed, &status);
  free(vision->cameras);
  free(vision);
  return status;
}

mfab_status_t mfab_vision_check(const mfab_vision_t *vision) {
  if (!vision)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the vision object is null");
  if (*vision->overflowed)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "the signal mailbox had no room for some of the cameras' records; make it "
                     "larger, or pop it sooner");
  return MFAB_OK;
}

static mfab_status_t count_records(const mfab_vision_t *vision, const mfab_frame_t *frames,
                                   uint64_t *records) {
  for (uint32_t i = 0; i < vision->camera_count; i++) {
    const mfab_frame_t *frame = &frames[i];
    if (!frame->data)
      continue;
    if (frame->format != MFAB_PIXELS_LUMA || frame->reserved[0] || frame->reserved[1])
      return mfab_fail(MFAB_ERR_ARGUMENT,
                       "camera %u: the frame has an unknown format, or a reserved field set", i);
    if (frame->pitch < vision->cameras[i].width)
      return mfab_fail(MFAB_ERR_ARGUMENT, "camera %u: the pitch is %u, which is below the width of %u", i,
                       frame->pitch, vision->cameras[i].width);
    *records += divide_up(vision->cameras[i].tiles, TILES_PER_RECORD);
  }
  return MFAB_OK;
}

static mfab_status_t run_backend(mfab_vision_t *vision, const mfab_frame_t *frames, uint32_t round,
                                 mfab_pbm_t *signals, mfab_stream_t stream) {
  mfab_pbm_view_t view;
  mfab_status_t status = mfab_pbm_attach(signals, MFAB_RING_LAYOUT, &view);
  if (status < 0)
    return status;
  if (view.record_bytes != sizeof(mfab_signal_t))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the signal mailbox has records of %u bytes, and not %zu",
                     view.record_bytes, sizeof(mfab_signal_t));
#if MAILFAB_HAS_CUDA
  if (vision->gpu >= 0)
    return mfab_vision_cuda_observe(vision, frames, round, &view, stream);
#endif
  (void)stream;
  return mfab_vision_cpu_observe(vision, frames, round, signals);
}

mfab_status_t mfab_vision_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint64_t round,
                                  mfab_pbm_t *signals, uint64_t *records, mfab_stream_t stream) {
  if (!vision || !signals || !records || (!frames && vision->camera_count))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object, the frames, the mailbox or the count is null",
                     __func__);
  uint64_t count = 0;
  mfab_status_t status = mfab_vision_check(vision);
  if (status >= 0)
    status = count_records(vision, frames, &count);
  if (status >= 0)
    status = run_backend(vision, frames, (uint32_t)round, signals, stream);
  *records = status < 0 ? 0 : count;
  return status;
}
