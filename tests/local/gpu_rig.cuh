/* What the suites with kernels share. */
#ifndef MFAB_TESTS_GPU_RIG_CUH
#define MFAB_TESTS_GPU_RIG_CUH

#include "tests/local/ftm_rig.h"

#include <mailfab/detail/clock.cuh>
#include <mailfab/device.cuh>

#define assert_cuda(call)                                                                                    \
  do {                                                                                                       \
    cudaError_t cuda_result = (call);                                                                        \
    ck_assert_msg(cuda_result == cudaSuccess, "%s: %s", #call, cudaGetErrorString(cuda_result));             \
  } while (0)

void add_kernel_pbm(Suite *suite);
void add_kernel_focus(Suite *suite);
void add_graphs(Suite *suite);

inline cudaStream_t cuda_stream() {
  return static_cast<cudaStream_t>(test_stream);
}

/* Runs a kernel to its end. Every kernel here bounds its own loops. */
template <class... Parameters, class... Arguments>
void run(void (*kernel)(Parameters...), dim3 grid, dim3 block, Arguments... arguments) {
  kernel<<<grid, block, 0, cuda_stream()>>>(arguments...);
  assert_cuda(cudaGetLastError());
  assert_cuda(cudaStreamSynchronize(cuda_stream()));
}

/* Zeroed GPU memory. A failed check jumps past the destructor, which only leaks it. */
template <class T>
class on_gpu {
public:
  explicit on_gpu(size_t count = 1)
      : at_(static_cast<T *>(test_alloc(MFAB_MEMORY_DEVICE, count * sizeof(T)))) {}
  on_gpu(const on_gpu &) = delete;
  ~on_gpu() { test_free(MFAB_MEMORY_DEVICE, at_); }

  T *get() const { return at_; }
  T read(size_t index = 0) const {
    T value;
    test_copy(&value, at_ + index, sizeof value);
    return value;
  }

private:
  T *at_;
};

__device__ inline uint64_t count_up(uint64_t *counter, uint64_t by = 1) {
  return atomicAdd(reinterpret_cast<unsigned long long *>(counter), by);
}

/* Gives up when nothing has moved for seconds, so that a broken ring fails its test and does not hang. */
class patience {
public:
  __device__ bool lasts(bool moved) {
    uint64_t now_ns = moved ? 0 : mfab_gpu_clock_ns();
    if (moved || since_ns_ == 0)
      since_ns_ = now_ns;
    return now_ns - since_ns_ < 10'000'000'000;
  }

private:
  uint64_t since_ns_ = 0;
};

#endif
