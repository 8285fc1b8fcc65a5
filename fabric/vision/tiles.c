/* The grid of tiles, labels, and the observers' names and weights: all that needs no device. */
#include "layout.h"

mfab_status_t mfab_vision_tile_count(uint32_t width, uint32_t height, uint32_t tile, uint32_t *count) {
  tile = tile ? tile : MFAB_VISION_DEFAULT_TILE;
  if (!count)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the place for the count is null", __func__);
  if (tile < MFAB_VISION_MIN_TILE || tile > MFAB_VISION_MAX_TILE || tile % MFAB_VISION_CELL != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the tile side is %u; it must be a multiple of %d from %d to %d",
                     tile, MFAB_VISION_CELL, MFAB_VISION_MIN_TILE, MFAB_VISION_MAX_TILE);
  if (width == 0 || height == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a frame of %u x %u has no pixels", width, height);
  if (width > MFAB_VISION_MAX_SIDE || height > MFAB_VISION_MAX_SIDE)
    return mfab_fail(MFAB_ERR_LIMIT, "a frame of %u x %u is above the limit of %d pixels a side", width,
                     height, MFAB_VISION_MAX_SIDE);
  *count = divide_up(width, tile) * divide_up(height, tile);
  return MFAB_OK;
}

mfab_status_t mfab_vision_tile_rect(uint32_t width, uint32_t height, uint32_t tile, uint32_t index,
                                    mfab_rect_t *rect) {
  tile = tile ? tile : MFAB_VISION_DEFAULT_TILE;
  uint32_t count = 0;
  mfab_status_t status = mfab_vision_tile_count(width, height, tile, &count);
  if (status < 0)
    return status;
  if (!rect)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the place for the rectangle is null", __func__);
  if (index >= count)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no tile %u; a frame of %u x %u has %u", index, width,
                     height, count);
  uint32_t x = index % divide_up(width, tile) * tile;
  uint32_t y = index / divide_up(width, tile) * tile;
  *rect = (mfab_rect_t){x, y, width - x < tile ? width - x : tile, height - y < tile ? height - y : tile};
  return MFAB_OK;
}

enum { CORNER_BITS = 14, CORNER_MASK = (1 << CORNER_BITS) - 1 };
_Static_assert(MFAB_VISION_MAX_SIDE <= 1 << CORNER_BITS, "a label holds any corner");

uint64_t mfab_vision_label(uint64_t frame, mfab_rect_t rect) {
  return (frame << CORNER_BITS | (rect.x & CORNER_MASK)) << CORNER_BITS | (rect.y & CORNER_MASK);
}

uint64_t mfab_vision_label_frame(uint64_t label) {
  return label >> 2 * CORNER_BITS;
}

static uint32_t cut_to(uint32_t side, uint32_t start, uint32_t end) {
  return start >= end ? 0 : end - start < side ? end - start : side;
}

mfab_rect_t mfab_vision_label_rect(uint64_t label, uint32_t width, uint32_t height, uint32_t tile_width,
                                   uint32_t tile_height) {
  uint32_t x = label >> CORNER_BITS & CORNER_MASK;
  uint32_t y = label & CORNER_MASK;
  return (mfab_rect_t){x, y, cut_to(tile_width, x, width), cut_to(tile_height, y, height)};
}

/* Equal weights make the lower median the second lowest score: three observers must agree. */
const float *mfab_vision_weights(void) {
  static const float weights[MFAB_VISION_OBSERVERS] = {0.25F, 0.25F, 0.25F, 0.25F};
  return weights;
}

const char *mfab_vision_observer_name(uint32_t observer) {
  static const char *const names[MFAB_VISION_OBSERVERS] = {"motion", "light", "novelty", "conflict"};
  return observer < MFAB_VISION_OBSERVERS ? names[observer] : NULL;
}
