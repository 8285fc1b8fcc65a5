/* An analyser for `mailfab run --analyser FILE.so`: a tile's insight is the share of its first channel that
 * is bright. It copies rows to the host, to work on both backends; a real one would launch a kernel on the
 * stream. */
#include <mailfab/analyser.h>

static mfab_status_t open_analyser(mfab_device_t *device, void **state) {
  *state = device;
  return MFAB_OK;
}

static mfab_status_t analyse(void *device, const mfab_tile_t *tiles, uint32_t count, float *insights,
                             mfab_stream_t stream) {
  uint8_t row[MFAB_VISION_MAX_TILE];
  for (uint32_t i = 0; i < count; i++) {
    const mfab_tensor_t *pixels = &tiles[i].pixels;
    mfab_rect_t rect = tiles[i].rect;
    uint32_t bright = 0;
    for (uint32_t y = 0; y < rect.height; y++) {
      mfab_status_t status =
          mfab_memory_copy(device, row, (uint8_t *)pixels->data + y * pixels->strides[1], rect.width, stream);
      if (status < 0 || (status = mfab_stream_finish(device, stream)) < 0)
        return status;
      for (uint32_t x = 0; x < rect.width; x++)
        bright += row[x] > 200;
    }
    insights[i] = (float)bright / (float)(rect.width * rect.height);
  }
  return MFAB_OK;
}

const mfab_analyser_t mfab_analyser = {
    .size = sizeof mfab_analyser, .open = open_analyser, .analyse = analyse};
