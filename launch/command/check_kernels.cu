#include "launch/command/check_kernels.h"
#include "launch/gpu.h"

#include <mailfab/device.cuh>

namespace {

constexpr unsigned BLOCK = 128;

__global__ void push(mfab_pbm_view_t view, const void *records, uint64_t count, uint64_t *moved) {
  uint32_t pushed = mfab::producer(view).try_push_bulk(mfab::block(), records, count);
  if (threadIdx.x == 0)
    *moved = pushed;
}

__global__ void pop(mfab_pbm_view_t view, void *records, uint64_t most, uint64_t *moved) {
  uint32_t popped = mfab::consumer(view).try_pop_bulk(mfab::block(), records, most);
  if (threadIdx.x == 0)
    *moved = popped;
}

} // namespace

mfab_status_t check_push_by_kernel(mfab_pbm_view_t view, const void *records, uint64_t count, uint64_t *moved,
                                   mfab_stream_t stream) {
  push<<<1, BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(view, records, count, moved);
  return gpu_launched();
}

mfab_status_t check_pop_by_kernel(mfab_pbm_view_t view, void *records, uint64_t most, uint64_t *moved,
                                  mfab_stream_t stream) {
  pop<<<1, BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(view, records, most, moved);
  return gpu_launched();
}
