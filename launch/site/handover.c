#include "launch/site/handover.h"

#include "launch/measure.h"
#include "launch/site/detection.h"

#include <stdlib.h>

enum { COLOURS = 3, TILE_ALIGNMENT = 16 };

struct handover {
  mfab_stream_t stream;
  mfab_pool_t *pool; /* null when no colour tile can be chosen here */
  void *blocks[MFAB_OPEN_ROUNDS];

  /* Room for one round. `tiles` and `measures` are pinned. */
  mfab_tile_t *tiles;
  measure_t *measures;
  mfab_cut_t *cuts;
  mfab_item_t *items;
};

static uint64_t least(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static uint64_t rgb_bytes(uint64_t width, uint64_t height) {
  return (COLOURS * width * height + TILE_ALIGNMENT - 1) / TILE_ALIGNMENT * TILE_ALIGNMENT;
}

/* After a death any source may come here. */
static bool may_play(const site_t *site, uint32_t source) {
  return site->survives || site_is_home(site, source);
}

static uint64_t rgb_bytes_of_a_round(const site_t *site) {
  if (site->detection) {
    const mfab_model_t *model = detection_model(site);
    uint64_t pictures = site->options.passes * rgb_bytes(model->width, model->height);
    return site->own_count > 0 || site->roster ? pictures + (uint64_t)site->options.focus * TILE_ALIGNMENT
                                               : 0;
  }
  if (site->options.service)
    return rgb_bytes(site->tile_width, site->tile_height) * site->options.focus;
  uint64_t largest = 0;
  uint64_t all = 0;
  for (uint32_t i = 0; i < site->camera_count; i++) {
    const source_facts_t *facts = &site->facts[i];
    if (facts->is_grey || !may_play(site, i))
      continue;
    uint64_t bytes =
        rgb_bytes(least(site->tile_width, facts->width), least(site->tile_height, facts->height));
    largest = bytes > largest ? bytes : largest;
    all += bytes * facts->tiles;
  }
  return least(all, largest * site->options.focus);
}

static size_t most_own_choices(const site_t *site) {
  uint64_t tiles = 0;
  for (uint32_t i = 0; i < site->camera_count; i++)
    tiles += may_play(site, i) ? site->facts[i].tiles : 0;
  return site->detection || site->options.service ? site->options.focus : least(tiles, site->options.focus);
}

mfab_status_t handover_open(site_t *site) {
  size_t most = most_own_choices(site) + 1;
  uint64_t bytes = rgb_bytes_of_a_round(site);
  handover_t *made = site->handover = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->cuts = calloc(most, sizeof *made->cuts);
  made->items = calloc(most, sizeof *made->items);
  if (!made->cuts || !made->items)
    return out_of_host_memory();
  mfab_status_t status = mfab_stream_create(site->device, MFAB_STREAM_FOCUS, &made->stream);
  if (status >= 0)
    status = mfab_memory_alloc(site->device, MFAB_MEMORY_PINNED, most * sizeof *made->tiles,
                               (void **)&made->tiles);
  if (status >= 0)
    status = mfab_memory_alloc(site->device, MFAB_MEMORY_PINNED, most * sizeof *made->measures,
                               (void **)&made->measures);
  if (status < 0 || bytes == 0)
    return status;
  return mfab_fabric_create_pool(site->fabric, bytes, site_blocks_for_tiles(site, bytes), &made->pool);
}

/* A device that fails here fails the fabric's close too, which reports it. */
void handover_close(site_t *site) {
  handover_t *handover = site->handover;
  if (!handover)
    return;
  if (handover->stream)
    (void)mfab_stream_finish(site->device, handover->stream);
  (void)mfab_memory_free(site->device, MFAB_MEMORY_PINNED, handover->tiles);
  (void)mfab_memory_free(site->device, MFAB_MEMORY_PINNED, handover->measures);
  (void)mfab_stream_destroy(site->device, handover->stream);
  free(handover->cuts);
  free(handover->items);
  free(handover);
}

mfab_status_t handover_finish(site_t *site) {
  return mfab_stream_finish(site->device, site->handover->stream);
}

bool handover_has_room(const site_t *site) {
  return !site->handover->pool || mfab_pool_available(site->handover->pool) > 0;
}

mfab_status_t handover_reserve(site_t *site, uint64_t round) {
  handover_t *handover = site->handover;
  return handover->pool ? mfab_pool_try_acquire(handover->pool, &handover->blocks[round % MFAB_OPEN_ROUNDS],
                                                handover->stream)
                        : MFAB_OK;
}

static mfab_tensor_t planes_of(void *data, int64_t planes, mfab_rect_t rect, int64_t pitch) {
  return (mfab_tensor_t){.data = data,
                         .dtype = {MFAB_DTYPE_UINT, 8, 1},
                         .ndim = 3,
                         .shape = {planes, rect.height, rect.width},
                         .strides = {pitch * rect.height, pitch, 1}};
}

/* The round's signals have been heard, so its frames are complete. An item's tag is its choice's index. */
static mfab_status_t make_tensors(site_t *site, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                                  uint32_t *count) {
  handover_t *handover = site->handover;
  uint8_t *rgb = handover->blocks[decision->round % MFAB_OPEN_ROUNDS];
  uint32_t cuts = 0;
  for (uint32_t i = 0; i < decision->count; i++) {
    if (decision->choices[i].home != site->rank)
      continue;
    const mfab_frame_t *frame = site_frames(site, decision->round) + tiles[i].source;
    mfab_rect_t rect = tiles[i].rect;
    handover->items[*count].tag = i;
    mfab_tile_t *tile = &handover->tiles[(*count)++];
    if (!frame->data)
      return mfab_fail(MFAB_ERR_STATE, "a tile was chosen from source %u, which gave no frame",
                       tiles[i].source);
    if (site_lends_views(site, &site->feeds[tiles[i].source])) {
      tile->pixels =
          planes_of((uint8_t *)frame->data + (size_t)rect.y * frame->pitch + rect.x, 1, rect, frame->pitch);
      continue;
    }
    mfab_rect_t result = site->detection ? detection_place(site, decision, i) : rect;
    tile->pixels = planes_of(rgb, COLOURS, result, result.width);
    handover->cuts[cuts++] = (mfab_cut_t){.frame = frame,
                                          .producer = tiles[i].source,
                                          .rect = rect,
                                          .width = result.width,
                                          .height = result.height,
                                          .rgb = rgb};
    rgb += rgb_bytes(result.width, result.height);
  }
  if (cuts == 0)
    return MFAB_OK;
  return (site->detection ? mfab_vision_resize : mfab_vision_cut)(site->vision, handover->cuts, cuts,
                                                                  handover->stream);
}

static mfab_status_t release_blocks(site_t *site, uint64_t round) {
  handover_t *handover = site->handover;
  mfab_frame_t *frames = site_frames(site, round);
  void **block = &handover->blocks[round % MFAB_OPEN_ROUNDS];
  mfab_status_t status = *block ? mfab_pool_release(handover->pool, *block, handover->stream) : MFAB_OK;
  *block = NULL;
  for (uint32_t own = 0; status >= 0 && own < site->own_count; own++) {
    uint32_t source = site->own[own];
    if (frames[source].data)
      status = feed_release(&site->feeds[source], &frames[source], handover->stream);
    frames[source] = (mfab_frame_t){0};
  }
  return status;
}

static mfab_status_t take_checksums(const site_t *site, uint32_t count) {
  handover_t *handover = site->handover;
  mfab_status_t status =
      measure_tiles(site->device_info.backend, handover->tiles, count, handover->measures, handover->stream);
  return status < 0 ? status : mfab_stream_finish(site->device, handover->stream);
}

mfab_status_t handover_send(site_t *site, const mfab_decision_t *decision, const mfab_tile_t *tiles) {
  handover_t *handover = site->handover;
  uint32_t count = 0;
  mfab_status_t status = make_tensors(site, decision, tiles, &count);
  if (status >= 0 && count > 0 && site->options.verify)
    status = take_checksums(site, count);
  for (uint32_t i = 0; i < count; i++) {
    handover->items[i].tensor = handover->tiles[i].pixels;
    if (site->options.verify)
      handover->items[i].tag = handover->measures[i].checksum;
  }
  if (status >= 0)
    status = mfab_round_hand_over(site->rounds, handover->items, count, NULL, handover->stream);
  return status < 0 ? status : release_blocks(site, decision->round);
}
