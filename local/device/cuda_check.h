/* For files that are built only with CUDA: its results as statuses, and what all kernels' launches need. */
#ifndef MFAB_LOCAL_CUDA_CHECK_H
#define MFAB_LOCAL_CUDA_CHECK_H

#include <mailfab/status.h>

#include <cuda_runtime_api.h>

static inline mfab_status_t mfab_cuda_check(cudaError_t result, const char *call) {
  if (result == cudaSuccess)
    return MFAB_OK;
  (void)cudaGetLastError(); /* or the next launch would report it again */
  mfab_status_t status = result == cudaErrorMemoryAllocation ? MFAB_ERR_MEMORY : MFAB_ERR_CUDA;
  mfab_fail(status, "%s failed: %s", call, cudaGetErrorString(result));
  return status;
}

#define MFAB_CUDA(call, ...) mfab_cuda_check(call(__VA_ARGS__), #call)

#ifdef __CUDACC__
/* The threads that a multiprocessor is sure to hold, for launch bounds. The data centres' GPUs hold more. */
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr unsigned MFAB_RESIDENT_THREADS = 2048;
#else
constexpr unsigned MFAB_RESIDENT_THREADS = 1024;
#endif

/* A kernel that may start before the previous one ends calls this before it touches global memory. */
__device__ __forceinline__ void mfab_await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

/* Loads kernels at set-up. A load at the first launch can wait for the GPU, and so deadlock with a user's
 * polling kernel. */
template <class... Kernels>
mfab_status_t mfab_cuda_load(Kernels... kernels) {
  cudaFuncAttributes attributes;
  cudaError_t result = cudaSuccess;
  (void)(... && ((result = cudaFuncGetAttributes(&attributes, kernels)) == cudaSuccess));
  return mfab_cuda_check(result, "loading the kernels");
}
#endif

#endif
