/* Reads every pixel of tiles, on the device that holds them: the edges analyser, and --verify's checksum.
 * Both are sums over pixels, so every backend gives the same bits. */
#ifndef MAILFAB_COMMAND_MEASURE_H
#define MAILFAB_COMMAND_MEASURE_H

#include <mailfab/analyser.h>

MFAB_BEGIN_DECLS

#ifdef __CUDACC__
#define MEASURE_INLINE __device__ __forceinline__
#else
#define MEASURE_INLINE static inline
#endif

typedef struct measure {
  uint64_t edges; /* the absolute differences to the right and below */
  uint64_t checksum;
} measure_t;

MEASURE_INLINE void measure_pixel(const mfab_tensor_t *pixels, uint32_t x, uint32_t y, measure_t *sums) {
  const uint8_t *at = (const uint8_t *)pixels->data + y * pixels->strides[1] + x * pixels->strides[2];
  int right = x + 1 < pixels->shape[2] ? at[pixels->strides[2]] - *at : 0;
  int below = y + 1 < pixels->shape[1] ? at[pixels->strides[1]] - *at : 0;
  uint32_t place = (y << 16 | x) * 0x9e3779b1U;
  sums->edges += (uint32_t)((right < 0 ? -right : right) + (below < 0 ? -below : below));
  sums->checksum += (uint64_t)((place ^ place >> 15) | 1) * (*at + 1U);
}

/* Both arrays are in pinned memory. The results are there once the stream's work is done. */
mfab_status_t measure_tiles(mfab_backend_t backend, const mfab_tile_t *tiles, uint32_t count,
                            measure_t *measures, mfab_stream_t stream);
mfab_status_t measure_tiles_cuda(const mfab_tile_t *tiles, uint32_t count, measure_t *measures,
                                 mfab_stream_t stream);

MFAB_END_DECLS
#endif
