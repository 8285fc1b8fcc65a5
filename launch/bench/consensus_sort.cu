#include "launch/bench/consensus_sort.h"

#include <cub/device/device_radix_sort.cuh>

mfab_status_t bench_sort_on_gpu(bench_sort_t *sort, mfab_stream_t on) {
  cudaStream_t stream = static_cast<cudaStream_t>(on);
  cudaError_t result = cub::DeviceRadixSort::SortKeysDescending(
      sort->scratch, sort->scratch_bytes, sort->keys, sort->sorted, sort->count, 0, sort->key_bits, stream);
  if (result == cudaSuccess && sort->scratch)
    result = cudaMemcpyAsync(sort->best, sort->sorted, sort->wanted * sizeof *sort->best,
                             cudaMemcpyDeviceToHost, stream);
  if (result == cudaSuccess)
    result = cudaStreamSynchronize(stream);
  return result == cudaSuccess
             ? MFAB_OK
             : mfab_fail(MFAB_ERR_CUDA, "CUB's sort failed: %s", cudaGetErrorString(result));
}
