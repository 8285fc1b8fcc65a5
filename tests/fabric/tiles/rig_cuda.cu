#include "tests/fabric/tiles/rig.h"

#include <mailfab/tiles.cuh>

static __global__ void make_call(mfab_tiles_view_t from, call_t *call) {
  mfab::tiles tiles(from);
  switch (call->kind) {
  case call_t::LEND:
    call->status = tiles.try_lend(call->rank, call->slot, call->lease.item);
    break;
  case call_t::POP:
    call->status = tiles.try_pop(&call->lease);
    break;
  case call_t::RELEASE:
    call->status = tiles.release(call->lease.id, call->insight);
    break;
  case call_t::RECLAIM:
    call->status = tiles.try_reclaim(call->slot, &call->outcome, &call->insight);
    break;
  }
}

mfab_status_t launch_call(const mfab_tiles_view_t *from, call_t *call, mfab_stream_t stream) {
  mfab_device_info_t info = {sizeof info};
  assert_ok(mfab_device_get_info(job.device, &info));
  cudaError_t error = cudaSetDevice(info.ordinal);
  make_call<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(*from, call);
  if (error == cudaSuccess)
    error = cudaGetLastError();
  return error == cudaSuccess ? MFAB_OK : mfab_fail(MFAB_ERR_CUDA, "%s", cudaGetErrorString(error));
}
