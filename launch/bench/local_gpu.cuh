/* What the GPU files of `bench local` share. */
#ifndef MAILFAB_BENCH_LOCAL_GPU_CUH
#define MAILFAB_BENCH_LOCAL_GPU_CUH

#include "launch/bench/local.h"
#include "launch/gpu.h"

#include <mailfab/device.cuh>

#include <type_traits>

/* Ends a spin after a second or two. */
class spin_limit {
public:
  __device__ spin_limit() { start_ = clock64(); }
  __device__ bool reached() const { return clock64() - start_ > 3000000000LL; }

private:
  long long start_;
};

template <class Group>
__device__ bool anyone(bool value) {
  if (std::is_same_v<Group, mfab::thread>)
    return value;
  return std::is_same_v<Group, mfab::block> ? __syncthreads_or(value) : __any_sync(~0U, value);
}

inline cudaStream_t stream_of(const local_t *local) {
  return static_cast<cudaStream_t>(local->stream);
}

inline mfab_status_t finish_launch(local_t *local) {
  mfab_status_t status = gpu_launched();
  return status < 0 ? status : mfab_stream_finish(local->device, local->stream);
}

#endif
