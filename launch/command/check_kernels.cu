#include "launch/command/check_kernels.h"
#include "launch/gpu.h"

#include <mailfab/device.cuh>
#include <mailfab/tiles.cuh>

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

__global__ void call_tiles(const __grid_constant__ mfab_tiles_view_t view, tile_call_t *call) {
  mfab::tiles tiles(view);
  if (call->verb == TILE_LEND)
    call->status = tiles.try_lend(call->peer, call->peer, call->lease.item);
  else if (call->verb == TILE_POP)
    call->status = tiles.try_pop(&call->lease);
  else if (call->verb == TILE_RELEASE)
    call->status = tiles.release(call->lease.id);
  else
    call->status = tiles.try_reclaim(call->peer, &call->outcome);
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

mfab_status_t check_tile_call_by_kernel(mfab_tiles_view_t view, tile_call_t *call, mfab_stream_t stream) {
  call_tiles<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(view, call);
  return gpu_launched();
}
