/* The vision object: its memory, and the checks before either backend runs. */
#include "backends.h"

#include <mailfab/ftm.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(MFAB_VISION_MAX_CAMERAS <= MFAB_MAX_PRODUCERS, "each camera can have its own producer");

static mfab_status_t check_options(const mfab_vision_options_t *options) {
  uint32_t tiles = 0;
  mfab_status_t status = mfab_vision_tile_count(1, 1, options->tile, &tiles);
  if (status < 0)
    return status;
  if ((options->crop_width || options->crop_height) &&
      (options->crop_width < MFAB_VISION_MIN_TILE || options->crop_width > MFAB_VISION_MAX_TILE ||
       options->crop_height < MFAB_VISION_MIN_TILE || options->crop_height > MFAB_VISION_MAX_TILE))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the crop is %u x %u; each side must be from %d to %d",
                     options->crop_width, options->crop_height, MFAB_VISION_MIN_TILE, MFAB_VISION_MAX_TILE);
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
    if (camera->reserved[0] || camera->reserved[1] || camera->reserved[2])
      return mfab_fail(MFAB_ERR_ARGUMENT, "camera %u: a reserved field is set", i);
    if (camera->mask && camera->mask_pitch && camera->mask_pitch < camera->width)
      return mfab_fail(MFAB_ERR_ARGUMENT, "camera %u: the mask's pitch is %u, which is below the width of %u",
                       i, camera->mask_pitch, camera->width);
    taken[camera->producer] = true;
  }
  return MFAB_OK;
}

/* A large tile splits into patches of about equal size, which start on whole quads. */
static layout_t plan_layout(const mfab_vision_options_t *options) {
  layout_t layout = {.tile_side = options->tile / MFAB_VISION_CELL,
                     .tile_width = options->crop_width ? options->crop_width : options->tile,
                     .tile_height = options->crop_height ? options->crop_height : options->tile,
                     .step_x = options->crop_width / (2 * MFAB_VISION_CELL),
                     .step_y = options->crop_height / (2 * MFAB_VISION_CELL)};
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

typedef struct totals {
  uint64_t patches;
  uint64_t cells;
} totals_t;

static totals_t plan_cameras(mfab_vision_t *vision, const mfab_vision_options_t *options) {
  const layout_t *layout = &vision->layout;
  uint32_t step_x = layout->step_x ? layout->step_x * MFAB_VISION_CELL : options->tile;
  uint32_t step_y = layout->step_y ? layout->step_y * MFAB_VISION_CELL : options->tile;
  totals_t totals = {0};
  for (uint32_t i = 0; i < options->camera_count; i++) {
    const mfab_camera_t *given = &options->cameras[i];
    camera_t *camera = &vision->cameras[i];
    *camera = (camera_t){.producer = given->producer,
                         .width = given->width,
                         .height = given->height,
                         .tile_columns = divide_up(given->width, options->tile),
                         .columns = divide_up(given->width, step_x),
                         .cell_pitch = divide_up(given->width, MFAB_VISION_CELL * QUAD_CELLS) * QUAD_CELLS,
                         .patch_columns = patches_along(layout, given->width),
                         .first_cell = totals.cells,
                         .first_crop = vision->crops,
                         .first_patch = totals.patches};
    camera->grid_tiles = camera->tile_columns * divide_up(given->height, options->tile);
    camera->tiles = camera->columns * divide_up(given->height, step_y);
    totals.patches += (uint64_t)camera->patch_columns * patches_along(layout, given->height);
    totals.cells += (uint64_t)camera->cell_pitch * divide_up(given->height, MFAB_VISION_CELL);
    vision->crops += layout->step_x ? camera->tiles : 0;
    vision->camera_numbers[given->producer] = (uint16_t)(i + 1);
  }
  return totals;
}

/* A cell counts only if all of its pixels do. */
static mfab_status_t read_mask(mfab_vision_t *vision, camera_t *camera, const mfab_camera_t *given) {
  size_t cells = (size_t)camera->cell_pitch * divide_up(camera->height, MFAB_VISION_CELL);
  size_t pitch = given->mask_pitch ? given->mask_pitch : given->width;
  mfab_status_t status =
      mfab_memory_alloc(vision->device, MFAB_MEMORY_PINNED, cells, (void **)&camera->included);
  if (status < 0)
    return status;
  memset(camera->included, 1, cells);
  for (size_t y = 0; y < camera->height; y++)
    for (size_t x = 0; x < camera->width; x++)
      if (!given->mask[y * pitch + x])
        camera->included[y / MFAB_VISION_CELL * camera->cell_pitch + x / MFAB_VISION_CELL] = 0;
  return MFAB_OK;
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
  vision->camera_numbers = calloc(MFAB_MAX_PRODUCERS, sizeof *vision->camera_numbers);
  vision->kept_rounds = calloc(options->camera_count, MFAB_VISION_KEPT_ROUNDS * sizeof *vision->kept_rounds);
  if (!vision->cameras || !vision->camera_numbers || !vision->kept_rounds)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %u cameras", options->camera_count);
  totals_t totals = plan_cameras(vision, options);
  uint64_t patches = totals.patches;
  status =
      mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, patches * PLANES * layout->plane_cells * sizeof(uint16_t),
                        (void **)&layout->planes);
  if (status >= 0)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, patches * sizeof(patch_history_t),
                               (void **)&layout->histories);
  if (status >= 0 && vision->crops)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, totals.cells * sizeof *layout->marks,
                               (void **)&layout->marks);
  if (status >= 0 && vision->crops)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED,
                               MFAB_VISION_KEPT_ROUNDS * vision->crops * sizeof *vision->corners,
                               (void **)&vision->corners);
  for (uint32_t i = 0; status >= 0 && i < options->camera_count; i++)
    if (options->cameras[i].mask)
      status = read_mask(vision, &vision->cameras[i], &options->cameras[i]);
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
  chosen.tile = chosen.tile && !chosen.crop_width ? chosen.tile : MFAB_VISION_DEFAULT_TILE;
  mfab_vision_t *made = malloc(sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "%s: out of memory", __func__);
  *made = (mfab_vision_t){.device = device,
                          .gpu = info.ordinal,
                          .avx2 = mfab_vision_cpu_has_avx2(),
                          .layout = plan_layout(&chosen),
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
  free_memory(vision->device, MFAB_MEMORY_DEVICE, vision->layout.marks, &status);
  free_memory(vision->device, MFAB_MEMORY_PINNED, vision->corners, &status);
  for (uint32_t i = 0; vision->cameras && i < vision->camera_count; i++)
    free_memory(vision->device, MFAB_MEMORY_PINNED, vision->cameras[i].included, &status);
  free(vision->kept_rounds);
  free(vision->camera_numbers);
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
    if (mfab_vision_check_frame(frame, &vision->cameras[i]) < 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "camera %u: %s", i, mfab_last_error());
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
  for (size_t i = 0; status >= 0 && i < vision->camera_count; i++)
    vision->kept_rounds[i * MFAB_VISION_KEPT_ROUNDS + round % MFAB_VISION_KEPT_ROUNDS] =
        frames[i].data ? round + 1
                       : vision->kept_rounds[i * MFAB_VISION_KEPT_ROUNDS + round % MFAB_VISION_KEPT_ROUNDS];
  *records = status < 0 ? 0 : count;
  return status;
}

const camera_t *mfab_vision_find_camera(const mfab_vision_t *vision, uint32_t producer) {
  if (vision->camera_count > 0 && producer < MFAB_MAX_PRODUCERS && vision->camera_numbers[producer] > 0)
    return &vision->cameras[vision->camera_numbers[producer] - 1];
  mfab_fail(MFAB_ERR_ARGUMENT, "no camera of this object has the producer %u", producer);
  return NULL;
}

mfab_status_t mfab_vision_get_camera(const mfab_vision_t *vision, uint32_t producer,
                                     mfab_camera_info_t *info) {
  if (!vision || !info)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the place for the answer is null", __func__);
  if (info->size < sizeof info->size)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: set the struct's size first", __func__);
  const camera_t *camera = mfab_vision_find_camera(vision, producer);
  if (!camera)
    return MFAB_ERR_ARGUMENT;
  mfab_camera_info_t known = {.size = info->size,
                              .width = camera->width,
                              .height = camera->height,
                              .tiles = camera->tiles,
                              .columns = camera->columns,
                              .tile_width = vision->layout.tile_width,
                              .tile_height = vision->layout.tile_height,
                              .records = divide_up(camera->tiles, TILES_PER_RECORD)};
  memcpy(info, &known, known.size < sizeof known ? known.size : sizeof known);
  return MFAB_OK;
}

mfab_status_t mfab_vision_locate(const mfab_vision_t *vision, uint32_t producer, uint32_t tile,
                                 uint64_t round, mfab_rect_t *rect) {
  if (!vision || !rect)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the place for the rectangle is null", __func__);
  const camera_t *camera = mfab_vision_find_camera(vision, producer);
  if (!camera)
    return MFAB_ERR_ARGUMENT;
  const layout_t *layout = &vision->layout;
  if (!vision->crops)
    return mfab_vision_tile_rect(camera->width, camera->height, layout->tile_width, tile, rect);
  if (tile >= camera->tiles)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no tile %u; producer %u has %u", tile, producer,
                     camera->tiles);
  size_t slot = round % MFAB_VISION_KEPT_ROUNDS;
  if (vision->kept_rounds[(size_t)(camera - vision->cameras) * MFAB_VISION_KEPT_ROUNDS + slot] != round + 1)
    return mfab_fail(MFAB_ERR_STATE,
                     "producer %u has no crops of round %" PRIu64 ": it gave no frame then, or the round is "
                     "not among the last %d",
                     producer, round, MFAB_VISION_KEPT_ROUNDS);
  uint32_t corner = vision->corners[slot * vision->crops + camera->first_crop + tile];
  *rect = (mfab_rect_t){corner & UINT16_MAX, corner >> 16,
                        (uint32_t)least((int32_t)layout->tile_width, (int32_t)camera->width),
                        (uint32_t)least((int32_t)layout->tile_height, (int32_t)camera->height)};
  return MFAB_OK;
}
