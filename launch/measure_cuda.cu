#include "launch/gpu.h"
#include "launch/measure.h"

namespace {

constexpr unsigned ROWS = 32;

__global__ void __launch_bounds__(32 * ROWS) measure_each(const mfab_tile_t *tiles, measure_t *measures) {
  __shared__ mfab_tensor_t pixels;
  __shared__ unsigned long long totals[2];
  unsigned rank = threadIdx.y * 32 + threadIdx.x;
  if (rank < sizeof pixels / 8) /* one read across the bus */
    reinterpret_cast<uint64_t *>(&pixels)[rank] =
        reinterpret_cast<const uint64_t *>(&tiles[blockIdx.x].pixels)[rank];
  if (rank < 2)
    totals[rank] = 0;
  __syncthreads();
  measure_t sums = {};
  for (uint32_t channel = 0; channel < pixels.shape[0]; channel++)
    for (uint32_t y = threadIdx.y; y < pixels.shape[1]; y += ROWS)
      measure_row(&pixels, channel, y, threadIdx.x, 32, &sums);
  for (unsigned distance = 16; distance > 0; distance /= 2) {
    sums.edges += __shfl_down_sync(~0U, sums.edges, distance);
    sums.checksum += __shfl_down_sync(~0U, sums.checksum, distance);
  }
  if (threadIdx.x == 0) {
    atomicAdd(&totals[0], sums.edges);
    atomicAdd(&totals[1], sums.checksum);
  }
  __syncthreads();
  if (rank == 0)
    measures[blockIdx.x] = {totals[0], totals[1]};
}

} // namespace

mfab_status_t measure_tiles_cuda(const mfab_tile_t *tiles, uint32_t count, measure_t *measures,
                                 mfab_stream_t stream) {
  measure_each<<<count, dim3(32, ROWS), 0, static_cast<cudaStream_t>(stream)>>>(tiles, measures);
  return gpu_launched();
}
