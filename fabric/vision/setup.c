/* The vision object: its options, its layout and its memory. */
#include "backends.h"
#include "state.h"
#include "verdict.h"

#include <mailfab/ftm.h>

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
  uint64_t most_cells; /* of one camera */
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
    camera->patches = camera->patch_columns * patches_along(layout, given->height);
    totals.patches += camera->patches;
    totals.cells += cells_of(camera);
    totals.most_cells = cells_of(camera) > totals.most_cells ? cells_of(camera) : totals.most_cells;
    vision->crops += layout->step_x ? camera->tiles : 0;
    vision->camera_numbers[given->producer] = (uint16_t)(i + 1);
  }
  return totals;
}

/* Allocates device memory, and fills it. */
static mfab_status_t upload(mfab_device_t *device, const void *from, size_t bytes, void **to) {
  mfab_stream_t stream = NULL;
  mfab_status_t status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, bytes, to);
  if (status < 0 || (status = mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &stream)) < 0)
    return status;
  status = mfab_memory_copy(device, *to, from, bytes, stream);
  if (status >= 0)
    status = mfab_stream_finish(device, stream);
  mfab_status_t destroyed = mfab_stream_destroy(device, stream);
  return status < 0 ? status : destroyed;
}

/* A cell counts only if all of its pixels do. */
static mfab_status_t read_mask(const mfab_vision_t *vision, camera_t *camera, const mfab_camera_t *given) {
  const layout_t *layout = &vision->layout;
  size_t cells = cells_of(camera);
  size_t pitch = given->mask_pitch ? given->mask_pitch : given->width;
  uint8_t *included = calloc(cells + camera->tiles, 1);
  if (!included)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a camera's mask");
  memset(included, 1, cells);
  for (size_t y = 0; y < camera->height; y++)
    for (size_t x = 0; x < camera->width; x++)
      included[y / MFAB_VISION_CELL * camera->cell_pitch + x / MFAB_VISION_CELL] &=
          given->mask[y * pitch + x] != 0;
  size_t step_x = layout->step_x ? layout->step_x : layout->tile_side;
  size_t step_y = layout->step_y ? layout->step_y : layout->tile_side;
  for (size_t y = 0; y < divide_up(camera->height, MFAB_VISION_CELL); y++)
    for (size_t x = 0; x < divide_up(camera->width, MFAB_VISION_CELL); x++)
      included[cells + y / step_y * camera->columns + x / step_x] |= included[y * camera->cell_pitch + x];
  vision->mask_checksums[camera - vision->cameras] = mfab_vision_checksum(included, cells);
  mfab_status_t status = upload(vision->device, included, cells + camera->tiles, (void **)&camera->included);
  camera->visible = status < 0 ? NULL : camera->included + cells;
  free(included);
  return status;
}

/* Does nothing after a failure, so that a list of these needs one check. */
static void allocate(const mfab_vision_t *vision, mfab_memory_kind_t kind, size_t bytes, void *pointer,
                     mfab_status_t *status) {
  if (*status >= 0)
    *status = mfab_memory_alloc(vision->device, kind, bytes, (void **)pointer);
}

static mfab_status_t prepare_gpu(mfab_vision_t *vision, totals_t totals) {
  size_t level_bytes = 2 * totals.most_cells * sizeof *vision->levels;
  if (!(vision->scratch = calloc(1, level_bytes > CUT_SCRATCH_BYTES ? level_bytes : CUT_SCRATCH_BYTES)))
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the cameras' frames");
  mfab_status_t status = upload(vision->device, vision->cameras, vision->camera_count * sizeof(camera_t),
                                (void **)&vision->device_cameras);
  allocate(vision, MFAB_MEMORY_DEVICE, 2 * totals.cells * sizeof *vision->levels, (void *)&vision->levels,
           &status);
  allocate(vision, MFAB_MEMORY_DEVICE, totals.patches * sizeof *vision->reports, (void *)&vision->reports,
           &status);
#if MAILFAB_HAS_CUDA
  if (status >= 0)
    status = mfab_vision_cuda_load(vision);
#endif
  return status;
}

static mfab_status_t set_up(mfab_vision_t *vision, const mfab_vision_options_t *options) {
  layout_t *layout = &vision->layout;
  size_t count = options->camera_count;
  mfab_status_t status = MFAB_OK;
  allocate(vision, MFAB_MEMORY_PINNED, sizeof *vision->overflowed, (void *)&vision->overflowed, &status);
  if (status < 0 || count == 0)
    return status;
  vision->cameras = calloc(count, sizeof *vision->cameras);
  vision->pictures = calloc(count, sizeof *vision->pictures);
  vision->routes = calloc(count, sizeof *vision->routes);
  vision->camera_numbers = calloc(MFAB_MAX_PRODUCERS, sizeof *vision->camera_numbers);
  vision->kept_rounds = calloc(count, MFAB_VISION_KEPT_ROUNDS * sizeof *vision->kept_rounds);
  vision->mask_checksums = calloc(count, sizeof *vision->mask_checksums);
  if (!vision->cameras || !vision->mask_checksums || !vision->pictures || !vision->routes ||
      !vision->camera_numbers || !vision->kept_rounds)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %zu cameras", count);
  totals_t totals = plan_cameras(vision, options);
  allocate(vision, MFAB_MEMORY_DEVICE, totals.patches * PLANES * layout->plane_cells * sizeof *layout->planes,
           (void *)&layout->planes, &status);
  allocate(vision, MFAB_MEMORY_DEVICE, totals.patches * sizeof *layout->histories, (void *)&layout->histories,
           &status);
  allocate(vision, MFAB_MEMORY_DEVICE, count * sizeof *vision->overviews, (void *)&vision->overviews,
           &status);
  if (vision->crops) {
    allocate(vision, MFAB_MEMORY_DEVICE, totals.cells * sizeof *layout->marks, (void *)&layout->marks,
             &status);
    allocate(vision, MFAB_MEMORY_DEVICE, vision->crops * sizeof *layout->crops, (void *)&layout->crops,
             &status);
    allocate(vision, MFAB_MEMORY_PINNED, MFAB_VISION_KEPT_ROUNDS * vision->crops * sizeof *vision->corners,
             (void *)&vision->corners, &status);
  }
  for (size_t i = 0; status >= 0 && i < count; i++) {
    vision->cameras[i].overview = vision->overviews + i;
    if (options->cameras[i].mask)
      status = read_mask(vision, &vision->cameras[i], &options->cameras[i]);
  }
  return status < 0 || vision->gpu < 0 ? status : prepare_gpu(vision, totals);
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

static void free_memory(mfab_device_t *device, mfab_memory_kind_t kind, void *memory, mfab_status_t *status) {
  mfab_status_t freed = memory ? mfab_memory_free(device, kind, memory) : MFAB_OK;
  if (freed < 0)
    *status = freed;
}

mfab_status_t mfab_vision_destroy(mfab_vision_t *vision) {
  mfab_status_t status = MFAB_OK;
  if (!vision)
    return status;
  const layout_t *layout = &vision->layout;
  void *on_device[] = {layout->planes,    layout->histories, layout->marks,          layout->crops,
                       vision->overviews, vision->levels,    vision->device_cameras, vision->reports};
  for (size_t i = 0; i < sizeof on_device / sizeof *on_device; i++)
    free_memory(vision->device, MFAB_MEMORY_DEVICE, on_device[i], &status);
  free_memory(vision->device, MFAB_MEMORY_PINNED, (void *)vision->overflowed, &status);
  free_memory(vision->device, MFAB_MEMORY_PINNED, vision->corners, &status);
  for (uint32_t i = 0; vision->cameras && i < vision->camera_count; i++)
    free_memory(vision->device, MFAB_MEMORY_DEVICE, vision->cameras[i].included, &status);
  free(vision->scratch);
  free(vision->routes);
  free(vision->pictures);
  free(vision->kept_rounds);
  free(vision->mask_checksums);
  free(vision->camera_numbers);
  free(vision->cameras);
  free(vision);
  return status;
}
