#include "launch/measure.h"

mfab_status_t measure_tiles(mfab_backend_t backend, const mfab_tile_t *tiles, uint32_t count,
                            measure_t *measures, mfab_stream_t stream) {
#if MAILFAB_HAS_CUDA
  if (backend == MFAB_BACKEND_CUDA)
    return measure_tiles_cuda(tiles, count, measures, stream);
#else
  (void)backend;
  (void)stream;
#endif
  for (uint32_t i = 0; i < count; i++) {
    mfab_tensor_t pixels = tiles[i].pixels;
    measure_t sums = {0};
    for (uint32_t channel = 0; channel < pixels.shape[0]; channel++)
      for (uint32_t y = 0; y < pixels.shape[1]; y++)
        measure_row(&pixels, channel, y, 0, 1, &sums);
    measures[i] = sums;
  }
  return MFAB_OK;
}
