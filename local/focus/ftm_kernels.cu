#include "local/device/cuda_check.h"
#include "local/focus/ftm_kernels.h"

#include <mailfab/device.cuh>

namespace {

struct host_side : mfab::focus {
  using focus::count_offers;
  using focus::focus;
  using focus::try_push_noticed;
};

template <class Job>
__device__ void run_request(mfab_ftm_request_t *request, uint64_t serial, Job job) {
  if (mfab_load_system(&request->serial) != serial) /* the host may have made a later request by now */
    return;
  mfab_store_system(&request->begun, serial);
  __threadfence_system();
  if (mfab_load_system(&request->serial) == serial)
    request->moved = job();
  mfab_store_release_system(&request->ended, serial);
}

__global__ void push_items(mfab_ftm_view_t view, mfab_ftm_request_t *request, uint64_t serial, uint32_t count,
                           uint32_t offered) {
  run_request(request, serial, [&] {
    host_side mailbox(view);
    uint32_t pushed = 0;
    while (pushed < count && mailbox.try_push_noticed(request->leases[pushed].item, request->notices[pushed]))
      pushed++;
    if (pushed < count || count == 0)
      mailbox.count_offers(0, offered - pushed - (count > 0));
    return pushed;
  });
}

__global__ void pop_items(mfab_ftm_view_t view, mfab_ftm_request_t *request, uint64_t serial, uint32_t most) {
  run_request(request, serial, [&] {
    mfab::focus mailbox(view);
    uint32_t popped = 0;
    while (popped < most && mailbox.try_pop(&request->leases[popped]))
      popped++;
    return popped;
  });
}

__global__ void release_leases(mfab_ftm_view_t view, mfab_ftm_returns_t returns) {
  mfab::focus(view).release(returns.ids[threadIdx.x], returns.insights[threadIdx.x]);
}

mfab_status_t launched() {
  return mfab_cuda_check(cudaGetLastError(), "launching a focus mailbox kernel");
}

} // namespace

mfab_status_t mfab_ftm_kernels_load(void) {
  return mfab_cuda_load(push_items, pop_items, release_leases);
}

mfab_status_t mfab_ftm_launch_push(const mfab_ftm_view_t *view, mfab_ftm_request_t *request, uint32_t count,
                                   uint32_t offered, mfab_stream_t stream) {
  push_items<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(*view, request, request->serial, count, offered);
  return launched();
}

mfab_status_t mfab_ftm_launch_pop(const mfab_ftm_view_t *view, mfab_ftm_request_t *request, uint32_t most,
                                  mfab_stream_t stream) {
  pop_items<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(*view, request, request->serial, most);
  return launched();
}

mfab_status_t mfab_ftm_launch_release(const mfab_ftm_view_t *view, const mfab_ftm_returns_t *returns,
                                      mfab_stream_t stream) {
  release_leases<<<1, returns->count, 0, static_cast<cudaStream_t>(stream)>>>(*view, *returns);
  return launched();
}
