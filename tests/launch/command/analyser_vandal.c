/* Changes the first pixel of the next tile in the frame, which --verify must notice. */
#include <mailfab/analyser.h>

static mfab_status_t open_analyser(mfab_device_t *device, void **state) {
  *state = device;
  return MFAB_OK;
}

static mfab_status_t analyse(void *device, const mfab_tile_t *tiles, uint32_t count, float *insights,
                             mfab_stream_t stream) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < count; i++) {
    insights[i] = 0;
    if (tiles[i].rect.x == 0)
      status = mfab_memory_fill(device, (uint8_t *)tiles[i].pixels.data + tiles[i].rect.width, 0, 1, stream);
  }
  return status;
}

const mfab_analyser_t mfab_analyser = {
    .size = sizeof mfab_analyser, .open = open_analyser, .analyse = analyse};
