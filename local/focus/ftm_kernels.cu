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
__device__ void run_errand(mfab_ftm_desk_t *desk, uint64_t errand, Job job) {
  if (mfab_load_system(&desk->errand) != errand) /* the desk may be another errand's by now */
    return;
  mfab_store_system(&desk->begun, errand);
  __threadfence_system();
  if (mfab_load_system(&desk->errand) == errand)
    desk->moved = job();
  mfab_store_release_system(&desk->ended, errand);
}

__global__ void push_items(mfab_ftm_view_t view, mfab_ftm_desk_t *desk, uint64_t errand, uint32_t count,
                           uint32_t offered) {
  run_errand(desk, errand, [&] {
    host_side mailbox(view);
    uint32_t pushed = 0;
    while (pushed < count && mailbox.try_push_noticed(desk->leases[pushed].item, desk->notices[pushed]))
      pushed++;
    if (pushed < count || count == 0)
      mailbox.count_offers(0, offered - pushed - (count > 0));
    return pushed;
  });
}

__global__ void pop_items(mfab_ftm_view_t view, mfab_ftm_desk_t *desk, uint64_t errand, uint32_t most) {
  run_errand(desk, errand, [&] {
    mfab::focus mailbox(view);
    uint32_t popped = 0;
    while (popped < most && mailbox.try_pop(&desk->leases[popped]))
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

mfab_status_t mfab_ftm_launch_push(const mfab_ftm_view_t *view, mfab_ftm_desk_t *desk, uint32_t count,
                                   uint32_t offered, mfab_stream_t stream) {
  push_items<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(*view, desk, desk->errand, count, offered);
  return launched();
}

mfab_status_t mfab_ftm_launch_pop(const mfab_ftm_view_t *view, mfab_ftm_desk_t *desk, uint32_t most,
                                  mfab_stream_t stream) {
  pop_items<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(*view, desk, desk->errand, most);
  return launched();
}

mfab_status_t mfab_ftm_launch_release(const mfab_ftm_view_t *view, const mfab_ftm_returns_t *returns,
                                      mfab_stream_t stream) {
  release_leases<<<1, returns->count, 0, static_cast<cudaStream_t>(stream)>>>(*view, *returns);
  return launched();
}
