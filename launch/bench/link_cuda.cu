#include "launch/bench/link_pattern.h"
#include "launch/gpu.h"

#include <mailfab/device.cuh>
#include <mailfab/lane.cuh>

#include <algorithm>

namespace {

constexpr unsigned BLOCK = 256;
constexpr unsigned LANE_BLOCK = 512;
constexpr unsigned POLLS_PER_CLOCK_READ = 1024;

unsigned blocks_for(size_t words) {
  return static_cast<unsigned>(std::clamp<size_t>(words / BLOCK / 4, 1, 8192));
}

__device__ void count_wrong(uint64_t *device_wrong, unsigned wrong) {
  if (wrong > 0)
    mfab_add(device_wrong, wrong);
}

__global__ void fill(uint64_t *words, size_t count, link_pattern_t pattern) {
  for (size_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK)
    words[i] = link_word(pattern, i);
}

/* Half a warp reads a record. */
__global__ void check(const uint64_t *words, size_t count, link_pattern_t pattern, uint64_t *device_wrong) {
  unsigned half = 0xffffU << (threadIdx.x & 16);
  for (size_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += gridDim.x * BLOCK)
    count_wrong(device_wrong,
                __any_sync(half, words[i] != link_word(pattern, i)) && i % LINK_RECORD_WORDS == 0);
}

template <bool Pushes>
__global__ void __launch_bounds__(LANE_BLOCK)
    move_bulk(mfab_lane_view_t view, void *records, uint64_t count, uint64_t *moved) {
  mfab::lane lane(view);
  mfab::grid all;
  count = Pushes ? lane.try_push_bulk(all, records, count) : lane.try_pop_bulk(all, records, count);
  if (all.rank() == 0)
    *moved = count;
}

/* A warp polls until `done`, or until the deadline. */
template <class Poll>
__device__ bool await(uint64_t deadline_ns, Poll done) {
  do {
#pragma unroll 1
    for (unsigned poll = 0; poll < POLLS_PER_CLOCK_READ; poll++)
      if (done())
        return true;
  } while (__all_sync(~0U, mfab_gpu_clock_ns() < deadline_ns));
  return false;
}

/* The record that a rank returns is made from the one that it got. */
__global__ void ping_pong_by_lane(mfab_lane_view_t view, link_ping_pong_t ping_pong) {
  __shared__ alignas(16) uint32_t record[32];
  mfab::lane lane(view);
  mfab::warp warp;
  uint64_t deadline_ns = mfab_gpu_clock_ns() + ping_pong.timeout_ns;
  unsigned wrong = 0;
  uint32_t trip = 0;
  for (; trip < ping_pong.trips; trip++) {
    uint32_t word = static_cast<uint32_t>(ping_pong.first_trip + trip) * 32 + threadIdx.x;
    if (ping_pong.sends_first) {
      record[threadIdx.x] = word;
      wrong += !lane.try_push(warp, record);
    }
    if (!await(deadline_ns, [&] { return lane.try_pop(warp, record); }))
      break;
    uint32_t got = record[threadIdx.x];
    if (!ping_pong.sends_first) {
      record[threadIdx.x] = ~got;
      wrong += !lane.try_push(warp, record);
    }
    wrong += __any_sync(~0U, got != (ping_pong.sends_first ? ~word : word));
  }
  if (threadIdx.x == 0)
    count_wrong(ping_pong.device_wrong, wrong + ping_pong.trips - trip);
}

__global__ void ping_pong_by_flag(const uint64_t *own_flag, uint64_t *peers_flag,
                                  link_ping_pong_t ping_pong) {
  uint64_t deadline_ns = mfab_gpu_clock_ns() + ping_pong.timeout_ns;
  uint32_t trip = 0;
  for (; trip < ping_pong.trips; trip++) {
    uint64_t value = ping_pong.first_trip + trip + 1;
    if (ping_pong.sends_first && threadIdx.x == 0)
      mfab_store_release_system(peers_flag, value);
    if (!await(deadline_ns, [&] { return __all_sync(~0U, mfab_load_acquire_system(own_flag) == value); }))
      break;
    if (!ping_pong.sends_first && threadIdx.x == 0)
      mfab_store_release_system(peers_flag, value);
  }
  if (threadIdx.x == 0)
    count_wrong(ping_pong.device_wrong, ping_pong.trips - trip);
}

} // namespace

mfab_status_t link_fill_cuda(uint64_t *words, size_t count, link_pattern_t pattern, mfab_stream_t stream) {
  fill<<<blocks_for(count), BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(words, count, pattern);
  return gpu_launched();
}

mfab_status_t link_check_cuda(const uint64_t *words, size_t count, link_pattern_t pattern,
                              uint64_t *device_wrong, mfab_stream_t stream) {
  check<<<blocks_for(count), BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(words, count, pattern,
                                                                            device_wrong);
  return gpu_launched();
}

mfab_status_t link_lane_bulk(mfab_lane_view_t lane, bool pushes, void *records, uint64_t count,
                             uint64_t *moved, int multiprocessors, mfab_stream_t stream) {
  auto kernel = pushes ? move_bulk<true> : move_bulk<false>;
  void *arguments[] = {&lane, &records, &count, &moved};
  int resident = 0;
  mfab_status_t status =
      gpu_check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, LANE_BLOCK, 0),
                "cudaOccupancyMaxActiveBlocksPerMultiprocessor");
  if (status < 0)
    return status;
  return gpu_check(cudaLaunchCooperativeKernel(reinterpret_cast<const void *>(kernel),
                                               multiprocessors * resident, LANE_BLOCK, arguments, 0,
                                               static_cast<cudaStream_t>(stream)),
                   "cudaLaunchCooperativeKernel");
}

mfab_status_t link_lane_ping_pong(mfab_lane_view_t lane, link_ping_pong_t ping_pong, mfab_stream_t stream) {
  ping_pong_by_lane<<<1, 32, 0, static_cast<cudaStream_t>(stream)>>>(lane, ping_pong);
  return gpu_launched();
}

mfab_status_t link_flag_ping_pong(const uint64_t *own_flag, uint64_t *peers_flag, link_ping_pong_t ping_pong,
                                  mfab_stream_t stream) {
  ping_pong_by_flag<<<1, 32, 0, static_cast<cudaStream_t>(stream)>>>(own_flag, peers_flag, ping_pong);
  return gpu_launched();
}
