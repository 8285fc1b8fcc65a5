/* Reads every sample of uint8 [C, h, w] tiles, on the device that holds them: the edges analyser, and
 * --verify's checksum. Both are sums over pixels, so every backend gives the same bits. */
#ifndef MAILFAB_LAUNCH_MEASURE_H
#define MAILFAB_LAUNCH_MEASURE_H

#include <mailfab/analyser.h>

MFAB_BEGIN_DECLS

#ifdef __CUDACC__
#define MEASURE_INLINE __device__ __forceinline__
#else
#define MEASURE_INLINE static inline
#endif

typedef struct measure {
  uint64_t edges; /* the absolute differences between neighbours, across and down */
  uint64_t checksum;
} measure_t;

/* Every `step`th sample of a row, from `first`. A sample's weight in the checksum depends on its place. */
MEASURE_INLINE void measure_row(const mfab_tensor_t *pixels, uint32_t channel, uint32_t y, uint32_t first,
                                uint32_t step, measure_t *sums) {
  const uint8_t *row = (const uint8_t *)pixels->data + channel * pixels->strides[0] + y * pixels->strides[1];
  const uint8_t *next = y + 1 < pixels->shape[1] ? row + pixels->strides[1] : row;
  int64_t stride = pixels->strides[2];
  uint32_t width = (uint32_t)pixels->shape[2];
  uint32_t edges = 0;
  uint64_t checksum = 0;
  for (uint32_t x = first; x < width; x += step) {
    int sample = row[x * stride];
    int left = row[(x > 0 ? x - 1 : 0) * stride] - sample;
    int below = next[x * stride] - sample;
    uint32_t place = (channel << 28 | y << 14 | x) * 0x9e3779b1U;
    edges += (uint32_t)((left < 0 ? -left : left) + (below < 0 ? -below : below));
    checksum += (uint64_t)((place ^ place >> 15) | 1) * (uint32_t)(sample + 1);
  }
  sums->edges += edges;
  sums->checksum += checksum;
}

/* Both arrays are in pinned memory. The results are there once the stream's work is done. */
mfab_status_t measure_tiles(mfab_backend_t backend, const mfab_tile_t *tiles, uint32_t count,
                            measure_t *measures, mfab_stream_t stream);
mfab_status_t measure_tiles_cuda(const mfab_tile_t *tiles, uint32_t count, measure_t *measures,
                                 mfab_stream_t stream);

MFAB_END_DECLS
#endif
