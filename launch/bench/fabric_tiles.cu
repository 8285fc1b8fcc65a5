#include "launch/bench/fabric_pulses.cuh"
#include "launch/bench/fabric_tiles.h"
#include "launch/gpu.h"

#include <mailfab/tiles.cuh>

namespace {

constexpr unsigned WARP = 32;
constexpr uint32_t TILE_WORDS = FABRIC_TILE_BYTES / 8;

__device__ uint64_t tile_word(const fabric_pulses_t &pulses, uint32_t pulse, uint32_t word) {
  return link_word({0, pulses.generation, uint64_t{pulse} * TILE_WORDS}, word);
}

/* False unless the slot's loan comes back released, in time. */
__device__ bool await_release(const mfab::tiles &tiles, uint32_t slot, uint64_t deadline_ns) {
  mfab_outcome_t outcome = MFAB_OUTCOME_LOST;
  while (tiles.try_reclaim(slot, &outcome) == MFAB_QUEUED && mfab_gpu_clock_ns() < deadline_ns) {
  }
  return outcome == MFAB_OUTCOME_RELEASED;
}

/* A warp fills each tile, and its first lane lends it with the time as its tag. */
__global__ void lend_pulses(const __grid_constant__ mfab_tiles_view_t view, int peer, uint64_t *memory,
                            fabric_pulses_t pulses) {
  mfab::tiles tiles(view);
  uint64_t start_ns = mfab_gpu_clock_ns();
  uint32_t wrong = 0;
  for (uint32_t pulse = 0; pulse < pulses.count + FABRIC_TILE_SLOTS; pulse++) {
    uint32_t slot = pulse % FABRIC_TILE_SLOTS;
    uint64_t *tile = memory + slot * TILE_WORDS;
    if (threadIdx.x == 0 && pulse >= FABRIC_TILE_SLOTS)
      wrong += !await_release(tiles, slot, start_ns + pulses.timeout_ns);
    __syncwarp();
    if (pulse >= pulses.count)
      continue;
    for (uint32_t word = threadIdx.x; word < TILE_WORDS; word += WARP)
      tile[word] = tile_word(pulses, pulse, word);
    __syncwarp();
    if (threadIdx.x != 0)
      continue;
    mfab_item_t item = {{tile, {MFAB_DTYPE_UINT, 64, 1}, 2, {TILE_WORDS / WARP, WARP}, {WARP, 1}}};
    await_pulse(pulses, start_ns, pulse);
    item.tag = mfab_gpu_clock_ns();
    wrong += tiles.try_lend(peer, slot, item) != MFAB_OK;
  }
  mfab_add(pulses.device_wrong, wrong);
}

__device__ bool await_lease(const mfab::tiles &tiles, mfab_lease_t *lease, uint64_t deadline_ns) {
  for (unsigned polls = 1; tiles.try_pop(lease) != MFAB_OK; polls++)
    if (polls % POLLS_PER_CLOCK_READ == 0 && mfab_gpu_clock_ns() > deadline_ns)
      return false;
  return true;
}

/* The first lane pops. The clock is read once the warp has the whole lease, in shared memory. */
__global__ void borrow_pulses(const __grid_constant__ mfab_tiles_view_t view, fabric_pulses_t pulses) {
  __shared__ mfab_lease_t lease;
  mfab::tiles tiles(view);
  uint64_t deadline_ns = mfab_gpu_clock_ns() + pulses.timeout_ns;
  uint32_t wrong = 0;
  uint32_t pulse = 0;
  for (; pulse < pulses.count; pulse++) {
    if (!__syncthreads_or(threadIdx.x == 0 && await_lease(tiles, &lease, deadline_ns)))
      break;
    uint64_t age_ns = mfab_gpu_clock_ns() - lease.item.tag;
    const uint64_t *tile = static_cast<const uint64_t *>(lease.item.tensor.data);
    bool intact = true;
    for (uint32_t word = threadIdx.x; word < TILE_WORDS; word += WARP)
      intact &= tile[word] == tile_word(pulses, pulse, word);
    intact = __syncthreads_and(intact);
    if (threadIdx.x == 0) {
      wrong += tiles.release(lease.id) != MFAB_OK || !intact;
      pulses.ages_ns[pulse] = mfab_min(age_ns, UINT32_MAX);
    }
  }
  if (threadIdx.x == 0)
    mfab_add(pulses.device_wrong, wrong + pulses.count - pulse);
}

} // namespace

mfab_status_t fabric_lend_pulses(mfab_tiles_view_t view, int peer, void *memory, fabric_pulses_t pulses,
                                 mfab_stream_t stream) {
  lend_pulses<<<1, WARP, 0, static_cast<cudaStream_t>(stream)>>>(view, peer, static_cast<uint64_t *>(memory),
                                                                 pulses);
  return gpu_launched();
}

mfab_status_t fabric_borrow_pulses(mfab_tiles_view_t view, fabric_pulses_t pulses, mfab_stream_t stream) {
  borrow_pulses<<<1, WARP, 0, static_cast<cudaStream_t>(stream)>>>(view, pulses);
  return gpu_launched();
}
