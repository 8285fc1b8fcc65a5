/* The gate's kernel: a warp for each row. */
#include "fabric/route/gate.h"
#include "local/device/cuda_check.h"
#include "local/device/cuda_preload.h"

namespace {

constexpr uint32_t BLOCK_ROWS = 4;

__host__ __device__ uint32_t scratch_floats(const mfab_gate_t &gate) {
  return gate.experts + gate.groups + gate.top_k;
}

__global__ void choose(const __grid_constant__ gate_job_t job) {
  extern __shared__ float scratch[];
  uint32_t warp = threadIdx.x / 32;
  size_t row = size_t{blockIdx.x} * BLOCK_ROWS + warp;
  if (row < job.gate.count)
    gate_row(&job, row, scratch + warp * scratch_floats(job.gate));
}

MFAB_PRELOAD(choose)

} // namespace

mfab_status_t mfab_gate_cuda(const gate_job_t *job, mfab_stream_t stream) {
  void *arguments[] = {const_cast<gate_job_t *>(job)};
  return MFAB_CUDA(cudaLaunchKernel, reinterpret_cast<const void *>(choose),
                   dim3((job->gate.count - 1) / BLOCK_ROWS + 1), dim3(32 * BLOCK_ROWS), arguments,
                   BLOCK_ROWS * scratch_floats(job->gate) * sizeof(float), static_cast<cudaStream_t>(stream));
}
