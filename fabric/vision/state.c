/* Moves what a camera has learnt to another object, or to and from the host. */
#include "state.h"

#include "backends.h"

#include <string.h>

static const char magic[8] = "mfabview";

enum { PART_OVERVIEW, PART_HISTORIES, PART_PLANES, PART_MARKS, PART_CROPS, PARTS };

typedef struct part {
  void *memory; /* on the device */
  size_t bytes;
} part_t;

typedef struct state {
  const camera_t *camera;
  state_head_t head; /* but for its checksum */
  part_t parts[PARTS];
  size_t bytes;
} state_t;

uint64_t mfab_vision_checksum(const void *data, size_t bytes) {
  uint64_t sum = bytes;
  for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    if (bytes - at >= sizeof word)
      memcpy(&word, (const char *)data + at, sizeof word);
    else
      memcpy(&word, (const char *)data + at, bytes - at);
    sum = (sum ^ sum >> 32 ^ word) * 0x9e3779b97f4a7c15U + 1;
  }
  return sum;
}

static state_t state_of(const mfab_vision_t *vision, const camera_t *camera) {
  const layout_t *layout = &vision->layout;
  size_t index = (size_t)(camera - vision->cameras);
  size_t patches = camera->patches;
  size_t patch_cells = (size_t)PLANES * layout->plane_cells;
  state_t state = {.camera = camera,
                   .head = {.version = MFAB_VISION_STATE_VERSION,
                            .width = camera->width,
                            .height = camera->height,
                            .tile_width = layout->tile_width,
                            .tile_height = layout->tile_height,
                            .has_crops = vision->crops > 0,
                            .mask = vision->mask_checksums[index]},
                   .bytes = sizeof state.head};
  memcpy(state.head.magic, magic, sizeof magic);
  part_t *parts = state.parts;
  parts[PART_OVERVIEW] = (part_t){camera->overview, offsetof(overview_t, conditions)};
  parts[PART_HISTORIES] =
      (part_t){layout->histories + camera->first_patch, patches * sizeof(patch_history_t)};
  parts[PART_PLANES] =
      (part_t){layout->planes + camera->first_patch * patch_cells, patches * patch_cells * sizeof(uint16_t)};
  if (vision->crops) {
    parts[PART_MARKS] = (part_t){layout->marks + camera->first_cell, cells_of(camera) * sizeof(uint32_t)};
    parts[PART_CROPS] = (part_t){layout->crops + camera->first_crop, camera->tiles * sizeof(crop_t)};
  }
  for (size_t i = 0; i < PARTS; i++)
    state.bytes += parts[i].bytes;
  return state;
}

size_t mfab_vision_state_bytes(const mfab_vision_t *vision, const camera_t *camera) {
  return state_of(vision, camera).bytes;
}

static mfab_status_t check_fit(const state_head_t *ours, const state_head_t *theirs, uint32_t producer) {
  if (theirs->width != ours->width || theirs->height != ours->height)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the state is of a camera of %u x %u, and producer %u is %u x %u",
                     theirs->width, theirs->height, producer, ours->width, ours->height);
  if (theirs->tile_width != ours->tile_width || theirs->tile_height != ours->tile_height ||
      theirs->has_crops != ours->has_crops)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the state is for %s of %u x %u, and producer %u has %s of %u x %u",
                     theirs->has_crops ? "crops" : "tiles", theirs->tile_width, theirs->tile_height, producer,
                     ours->has_crops ? "crops" : "tiles", ours->tile_width, ours->tile_height);
  if (theirs->mask != ours->mask)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the state was learnt with another mask than producer %u has",
                     producer);
  return MFAB_OK;
}

mfab_status_t mfab_vision_inherit(mfab_vision_t *vision, const mfab_vision_t *from, uint32_t producer,
                                  mfab_stream_t stream) {
  if (!vision || !from)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: one of the objects is null", __func__);
  if (vision == from || vision->device != from->device)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: it needs two objects on one device", __func__);
  const camera_t *heir = mfab_vision_find_camera(vision, producer);
  const camera_t *camera = mfab_vision_find_camera(from, producer);
  if (!heir || !camera)
    return MFAB_ERR_ARGUMENT;
  state_t ours = state_of(vision, heir);
  state_t theirs = state_of(from, camera);
  mfab_status_t status = check_fit(&ours.head, &theirs.head, producer);
  for (size_t i = 0; status >= 0 && i < PARTS && ours.parts[i].bytes; i++)
    status = mfab_memory_copy(vision->device, ours.parts[i].memory, theirs.parts[i].memory,
                              ours.parts[i].bytes, stream);
  return status;
}

static uint64_t checksum_of(const void *state, size_t bytes) {
  return mfab_vision_checksum((const char *)state + sizeof(uint64_t), bytes - sizeof(uint64_t));
}

/* Export and import wait before they copy too. A copy of pageable memory would wait for the stream without a
 * deadline, and a captured one would outlive the caller's memory. */
mfab_status_t mfab_vision_export(const mfab_vision_t *vision, uint32_t producer, void *state, size_t bytes,
                                 mfab_stream_t stream) {
  if (!vision || !state)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the place for the state is null", __func__);
  const camera_t *camera = mfab_vision_find_camera(vision, producer);
  if (!camera)
    return MFAB_ERR_ARGUMENT;
  state_t ours = state_of(vision, camera);
  if (bytes < ours.bytes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the state of producer %u takes %zu bytes, and there is room for %zu",
                     producer, ours.bytes, bytes);
  mfab_status_t status = mfab_stream_finish(vision->device, stream);
  if (status < 0)
    return status;
  memcpy(state, &ours.head, sizeof ours.head);
  char *next = (char *)state + sizeof ours.head;
  for (size_t i = 0; status >= 0 && i < PARTS && ours.parts[i].bytes; next += ours.parts[i++].bytes)
    status = mfab_memory_copy(vision->device, next, ours.parts[i].memory, ours.parts[i].bytes, stream);
  if (status >= 0)
    status = mfab_stream_finish(vision->device, stream);
  if (status < 0)
    return status;
  uint64_t checksum = checksum_of(state, ours.bytes);
  memcpy(state, &checksum, sizeof checksum);
  return MFAB_OK;
}

/* The kernels use a crop's place as an index. Any other value can only spoil scores. */
static bool is_in_range(const state_t *ours, const unsigned char *state) {
  const camera_t *camera = ours->camera;
  const unsigned char *end = state + ours->bytes;
  for (const unsigned char *at = end - ours->parts[PART_CROPS].bytes; at < end; at += sizeof(crop_t)) {
    if (at[offsetof(crop_t, held)] > 1 || at[offsetof(crop_t, wins)] > 1)
      return false;
    crop_t crop;
    memcpy(&crop, at, sizeof crop);
    if (crop.rest_x > divide_up(camera->width, MFAB_VISION_CELL) * MFAB_VISION_CELL ||
        crop.rest_y > divide_up(camera->height, MFAB_VISION_CELL) * MFAB_VISION_CELL)
      return false;
  }
  return true;
}

static mfab_status_t check_state(const state_t *ours, const void *state, size_t bytes) {
  state_head_t head = {0};
  if (bytes >= sizeof head)
    memcpy(&head, state, sizeof head);
  if (memcmp(head.magic, magic, sizeof magic) != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the %zu bytes are not a camera's state", bytes);
  if (head.version != MFAB_VISION_STATE_VERSION)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the state has version %u, and this library reads version %d",
                     head.version, MFAB_VISION_STATE_VERSION);
  if (head.checksum != checksum_of(state, bytes))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the state is damaged: its checksum is wrong");
  mfab_status_t status = check_fit(&ours->head, &head, ours->camera->producer);
  if (status == MFAB_OK && (bytes != ours->bytes || !is_in_range(ours, state)))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the state is damaged: its size or a value is out of range");
  return status;
}

mfab_status_t mfab_vision_import(mfab_vision_t *vision, uint32_t producer, const void *state, size_t bytes,
                                 mfab_stream_t stream) {
  if (!vision || !state)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the object or the state is null", __func__);
  const camera_t *camera = mfab_vision_find_camera(vision, producer);
  if (!camera)
    return MFAB_ERR_ARGUMENT;
  state_t ours = state_of(vision, camera);
  mfab_status_t status = check_state(&ours, state, bytes);
  if (status >= 0)
    status = mfab_stream_finish(vision->device, stream);
  const char *next = (const char *)state + sizeof ours.head;
  for (size_t i = 0; status >= 0 && i < PARTS && ours.parts[i].bytes; next += ours.parts[i++].bytes)
    status = mfab_memory_copy(vision->device, ours.parts[i].memory, next, ours.parts[i].bytes, stream);
  return status < 0 ? status : mfab_stream_finish(vision->device, stream);
}
