/* The short kernels around the fused one: a thread for each camera before it, and one for each tile after it.
 * Within the fused kernel this work would keep whole blocks waiting on one warp. */
#include "launch.cuh"
#include "verdict.h"

namespace mfab::vision {
namespace {

constexpr uint32_t BLOCK_RECORDS = WARP_LANES;
constexpr uint32_t BLOCK_TILES = BLOCK_RECORDS * TILES_PER_RECORD;
constexpr int RESIDENT_BLOCKS = 4;

__global__ void __launch_bounds__(WARP_LANES) begin(const __grid_constant__ launch_t launch) {
  uint32_t camera = blockIdx.x * WARP_LANES + threadIdx.x;
  if (camera < launch.count && launch.pictures[camera].pixels)
    begin_frame(&launch.overviews[camera], launch.pictures[camera].interval, launch.layout.marks != nullptr);
}

VISION_INLINE verdict_t conclude_tile(const launch_t &launch, const camera_t &camera, uint32_t tile) {
  const conditions_t conditions = launch.overviews[blockIdx.y].conditions;
  verdict_t verdict = {};
  for (uint32_t down = 0; down < launch.layout.tile_patches; down++) {
    for (uint32_t across = 0; across < launch.layout.tile_patches; across++) {
      patch_t patch = patch_of_tile(&launch.layout, &camera, tile, across, down);
      if (patch.columns <= 0 || patch.rows <= 0)
        continue;
      patch_history_t history = launch.layout.histories[patch.index];
      report_t report = launch.reports[patch.index];
      history.tinted = is_tinted(launch.pictures[blockIdx.y]);
      if (!conditions.first)
        history = conclude_patch(&verdict, patch.columns * patch.rows, &report, history, &conditions);
      launch.layout.histories[patch.index] = history;
    }
  }
  return verdict;
}

/* Each lane ends with the warp's sum of one word. */
VISION_INLINE void add_to_poll(overview_t &overview, const verdict_t &verdict) {
  uint32_t lane = threadIdx.x % WARP_LANES;
  poll_t mine = 0;
#pragma unroll
  for (uint32_t word = 0; word < POLL_WORDS; word++) {
    uint32_t part = verdict.poll[word]; /* in halves, since the largest tiles' sum can pass 32 bits */
    poll_t sum = (poll_t{sum_lanes(part >> 16)} << 16) + sum_lanes(part & UINT16_MAX);
    mine = word == lane ? sum : mine;
  }
  if (mine > 0)
    atomicAdd(&overview.poll[lane], mine);
}

__global__ void __launch_bounds__(BLOCK_TILES, RESIDENT_BLOCKS)
    conclude(const __grid_constant__ launch_t launch) {
  __shared__ mfab_signal_t records[BLOCK_RECORDS];
  const camera_t &camera = launch.cameras[blockIdx.y];
  uint32_t first_tile = blockIdx.x * BLOCK_TILES;
  if (!launch.pictures[blockIdx.y].pixels || first_tile >= camera.grid_tiles)
    return;
  uint32_t tile = first_tile + threadIdx.x;
  verdict_t verdict = tile < camera.grid_tiles ? conclude_tile(launch, camera, tile) : verdict_t{};
  add_to_poll(launch.overviews[blockIdx.y], verdict);
  if (launch.layout.marks)
    return;

  float *scores =
      records[threadIdx.x / TILES_PER_RECORD].scores + threadIdx.x % TILES_PER_RECORD * MFAB_VISION_OBSERVERS;
  for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    scores[observer] = is_hidden(&camera, tile) ? MFAB_NO_SCORE
                                                : score_of(verdict.totals[observer], launch.layout.tile_side);
  if (threadIdx.x % TILES_PER_RECORD == 0)
    address_record(&records[threadIdx.x / TILES_PER_RECORD], &camera, launch.round, tile);
  __syncthreads();
  uint32_t count = min(BLOCK_RECORDS, divide_up(camera.tiles - first_tile, TILES_PER_RECORD));
  if (threadIdx.x < WARP_LANES &&
      mfab::producer(launch.signals).try_push_bulk(mfab::warp(), records, count) < count)
    *launch.overflowed = 1;
}

} // namespace

mfab_status_t begin_frames(launch_t &launch, cudaStream_t stream) {
  return start(begin, (launch.count + WARP_LANES - 1) / WARP_LANES, WARP_LANES, launch, stream);
}

mfab_status_t conclude_tiles(const camera_t *cameras, launch_t &launch, cudaStream_t stream) {
  uint32_t tiles = most_of(launch, cameras, [](const camera_t &camera) { return camera.grid_tiles; });
  return start(conclude, dim3((tiles + BLOCK_TILES - 1) / BLOCK_TILES, launch.count), BLOCK_TILES, launch,
               stream);
}

mfab_status_t load_conclusions() {
  mfab_status_t status = load(begin);
  return status < 0 ? status : load(conclude);
}

} // namespace mfab::vision
