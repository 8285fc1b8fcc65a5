#include "launch/bench/consensus_signals.h"
#include "launch/gpu.h"

#include <mailfab/device.cuh>

namespace {

constexpr unsigned BLOCK = 64;

/* A record that is refused leaves the round short, and so times it out. */
__global__ void __launch_bounds__(BLOCK)
    signal(const __grid_constant__ mfab_pbm_view_t signals, bench_observer_t observer, uint32_t count) {
  uint32_t index = blockIdx.x * BLOCK + threadIdx.x;
  if (index >= count)
    return;
  mfab_signal_t record = bench_signal(&observer, index);
  mfab::producer(signals).try_push(&record, sizeof record);
}

} // namespace

mfab_status_t bench_signal_on_gpu(const bench_observer_t *observer, mfab_pbm_t *signals,
                                  mfab_stream_t stream) {
  mfab_pbm_view_t view;
  uint32_t count = bench_signal_count(observer);
  mfab_status_t status = mfab_pbm_attach(signals, MFAB_RING_LAYOUT, &view);
  if (status < 0)
    return status;
  signal<<<(count + BLOCK - 1) / BLOCK, BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(view, *observer,
                                                                                       count);
  return gpu_launched();
}
