#include "local/device/cuda_check.h"
#include "local/device/cuda_preload.h"
#include "transport/links/gather.h"

#include <algorithm>

namespace {

constexpr unsigned BLOCK = 256;
constexpr uint64_t BLOCK_BYTES = 32 << 10;
constexpr uint64_t MOST_BLOCKS = 2048; /* for a job, or for all jobs together where they are many */

template <class Word>
__device__ void copy_job(const mfab_gather_job_t &job) {
  uint64_t words = job.bytes / sizeof(Word);
  uint64_t run_words = job.run_bytes / sizeof(Word);
  Word *__restrict__ to = reinterpret_cast<Word *>(job.to);
#pragma unroll 4
  for (uint64_t word = blockIdx.y * BLOCK + threadIdx.x; word < words; word += gridDim.y * BLOCK) {
    uint64_t run = job.dims > 0 ? word / run_words : 0;
    to[word] = reinterpret_cast<const Word *>(mfab_gather_run_start(&job, run))[word - run * run_words];
  }
}

__global__ void __launch_bounds__(BLOCK) gather(const mfab_gather_job_t *jobs) {
  __shared__ mfab_gather_job_t job;
  if (threadIdx.x < sizeof job / 8) /* one read across the bus */
    reinterpret_cast<uint64_t *>(&job)[threadIdx.x] =
        reinterpret_cast<const uint64_t *>(jobs + blockIdx.x)[threadIdx.x];
  __syncthreads();
  switch (job.word_bytes) {
  case 16:
    return copy_job<uint4>(job);
  case 8:
    return copy_job<uint64_t>(job);
  case 4:
    return copy_job<uint32_t>(job);
  case 2:
    return copy_job<uint16_t>(job);
  default:
    return copy_job<uint8_t>(job);
  }
}

MFAB_PRELOAD(gather)

} // namespace

mfab_status_t mfab_gather_cuda(const mfab_gather_job_t *jobs, uint32_t count, uint64_t largest_bytes,
                               mfab_stream_t stream) {
  uint64_t blocks =
      std::clamp<uint64_t>(largest_bytes / BLOCK_BYTES, 1, std::max<uint64_t>(MOST_BLOCKS / count, 32));
  gather<<<dim3(count, blocks), BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(jobs);
  return mfab_cuda_check(cudaGetLastError(), "launching the gather kernel");
}
