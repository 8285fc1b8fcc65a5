#include "surface.h"

#include <cuda_runtime.h>

namespace {

constexpr uint32_t BLOCK_COLUMNS = 64;
constexpr uint32_t BLOCK_ROWS = 4;
constexpr uint32_t COMPARE_THREADS = 256;

/* The upright sample (x, y) of a plane, which is 0 for luma, 1 for U and 2 for V. */
__device__ __forceinline__ uint8_t read_sample(const surface_t &surface, orientation_t orientation,
                                               uint32_t plane, uint32_t x, uint32_t y, uint32_t width,
                                               uint32_t height) {
  x = orientation.flips_x ? width - 1 - x : x;
  y = orientation.flips_y ? height - 1 - y : y;
  uint32_t column = orientation.transposes ? y : x;
  uint32_t line = orientation.transposes ? x : y;
  const uint8_t *row = (plane == 0 ? surface.luma : surface.chroma) + line * surface.pitch;
  uint32_t at = plane == 0 ? column : 2 * column + plane - 1;
  uint32_t value = surface.depth > 8
                       ? __ldg(reinterpret_cast<const uint16_t *>(row) + at) >> (16 - surface.depth)
                       : __ldg(row + at);
  if (!surface.levels)
    return value;
  uint32_t square = (plane << surface.depth) + value;
  return __ldg(surface.levels + (square * LEVELS_SIDE + line % LEVELS_SIDE) * LEVELS_SIDE +
               column % LEVELS_SIDE);
}

/* A thread writes one sample of each chroma plane, and the four of luma that lie over them. */
__global__ void convert(surface_t surface, orientation_t orientation, source_frame_t to, uint32_t width,
                        uint32_t height) {
  uint32_t x = blockIdx.x * BLOCK_COLUMNS + threadIdx.x;
  uint32_t y = blockIdx.y * BLOCK_ROWS + threadIdx.y;
  uint32_t columns = (width + 1) / 2;
  uint32_t rows = (height + 1) / 2;
  if (x >= columns || y >= rows)
    return;
#pragma unroll
  for (uint32_t i = 0; i < 4; i++) {
    uint32_t luma_x = 2 * x + i % 2;
    uint32_t luma_y = 2 * y + i / 2;
    if (luma_x < width && luma_y < height)
      to.luma[luma_y * to.luma_pitch + luma_x] =
          read_sample(surface, orientation, 0, luma_x, luma_y, width, height);
  }
  to.chroma[0][y * to.chroma_pitch + x] = read_sample(surface, orientation, 1, x, y, columns, rows);
  to.chroma[1][y * to.chroma_pitch + x] = read_sample(surface, orientation, 2, x, y, columns, rows);
}

__global__ void compare(const uint4 *a, const uint4 *b, size_t count, uint32_t *differs) {
  size_t at = size_t{blockIdx.x} * COMPARE_THREADS + threadIdx.x;
  bool mine =
      at < count && (a[at].x != b[at].x || a[at].y != b[at].y || a[at].z != b[at].z || a[at].w != b[at].w);
  if (__syncthreads_or(mine) && threadIdx.x == 0)
    *differs = 1;
}

mfab_status_t launched() {
  cudaError_t result = cudaGetLastError();
  return result == cudaSuccess
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_CUDA, "launching a kernel failed: %s", cudaGetErrorString(result));
}

} // namespace

mfab_status_t surface_convert(const surface_t *surface, orientation_t orientation, const source_frame_t *to,
                              mfab_stream_t stream) {
  uint32_t width = orientation.transposes ? surface->height : surface->width;
  uint32_t height = orientation.transposes ? surface->width : surface->height;
  dim3 grid((width - 1) / (2 * BLOCK_COLUMNS) + 1, (height - 1) / (2 * BLOCK_ROWS) + 1);
  convert<<<grid, dim3(BLOCK_COLUMNS, BLOCK_ROWS), 0, static_cast<cudaStream_t>(stream)>>>(
      *surface, orientation, *to, width, height);
  return launched();
}

mfab_status_t surface_compare(const void *a, const void *b, size_t bytes, uint32_t *differs,
                              mfab_stream_t stream) {
  size_t count = bytes / sizeof(uint4);
  compare<<<(count - 1) / COMPARE_THREADS + 1, COMPARE_THREADS, 0, static_cast<cudaStream_t>(stream)>>>(
      static_cast<const uint4 *>(a), static_cast<const uint4 *>(b), count, differs);
  return launched();
}
