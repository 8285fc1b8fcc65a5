/* Crops on the GPU. A thread opens each, and a warp takes each that has evidence. The first bids are spread
 * over the GPU; the passes are short, and a block takes each camera through them. */
#include "crops.h"
#include "launch.cuh"

namespace mfab::vision {
namespace {

constexpr uint32_t OPEN_THREADS = 256;
constexpr uint32_t PASS_THREADS = 512;

VISION_INLINE field_t field_of_warp(const launch_t &launch, const camera_t &camera) {
  return field_of(&launch.layout, &camera, threadIdx.x % WARP_LANES, WARP_LANES);
}

/* Of a run of crops as long as the block, each lane has one. Neighbours go to different warps, since an
 * object opens several. */
template <uint32_t Threads>
VISION_INLINE uint32_t own_tile(uint32_t first) {
  return first + threadIdx.x % WARP_LANES * (Threads / WARP_LANES) + threadIdx.x / WARP_LANES;
}

/* The warp takes a step for each of its lanes' crops that is still in play. True if any step was. */
template <class Step>
VISION_INLINE bool take_turns(const field_t &field, uint32_t tile, Step step) {
  bool plays = tile < field.camera->tiles && (field.crops[tile].stage == CROP_OPEN || field.crops[tile].wins);
  bool any = false;
  for (uint32_t turns = __ballot_sync(~0U, plays); turns; turns &= turns - 1)
    any |= step(__shfl_sync(~0U, tile, __ffs(static_cast<int>(turns)) - 1));
  return any;
}

__global__ void __launch_bounds__(OPEN_THREADS) open_crops(const __grid_constant__ launch_t launch) {
  const camera_t camera = launch.cameras[blockIdx.y];
  if (!launch.pictures[blockIdx.y].pixels)
    return;
  field_t alone = field_of(&launch.layout, &camera, 0, 1);
  uint32_t first = blockIdx.x * OPEN_THREADS;
  if (first + threadIdx.x < camera.tiles)
    open_crop(&alone, first + threadIdx.x);
  __syncthreads();
  field_t field = field_of_warp(launch, camera);
  take_turns(field, own_tile<OPEN_THREADS>(first),
             [&](uint32_t tile) { return make_bid(&field, tile), false; });
}

template <class Step>
VISION_INLINE bool for_crops(const field_t &field, Step step) {
  bool any = false;
  for (uint32_t first = 0; first < field.camera->tiles; first += PASS_THREADS)
    any |= take_turns(field, own_tile<PASS_THREADS>(first), step);
  return __syncthreads_or(any);
}

VISION_INLINE void push_records(const launch_t &launch, const field_t &field) {
  mfab::producer signals(launch.signals);
  for (uint32_t first = threadIdx.x * TILES_PER_RECORD; first < field.camera->tiles;
       first += PASS_THREADS * TILES_PER_RECORD) {
    mfab_signal_t record = {};
    address_record(&record, field.camera, launch.round, first);
#pragma unroll
    for (uint32_t i = 0; i < TILES_PER_RECORD; i++)
      if (i < record.tiles)
        score_crop(&field, first + i, &record.scores[i * MFAB_VISION_OBSERVERS]);
    if (!signals.try_push(&record, sizeof record))
      *launch.overflowed = 1;
  }
}

__global__ void __launch_bounds__(PASS_THREADS) place_crops(const __grid_constant__ launch_t launch) {
  const camera_t camera = launch.cameras[blockIdx.y];
  if (!launch.pictures[blockIdx.y].pixels)
    return;
  field_t field = field_of_warp(launch, camera);
  bool open = true;
  for (int pass = 0; pass < MOST_PASSES && open; pass++) {
    for_crops(field, [&](uint32_t tile) { return make_bid(&field, tile), false; });
    for_crops(field, [&](uint32_t tile) { return judge_bid(&field, tile), false; });
    open = for_crops(field, [&](uint32_t tile) { return settle_bid(&field, tile); });
  }
  for (uint32_t tile = threadIdx.x; tile < camera.tiles; tile += PASS_THREADS)
    launch.corners[camera.first_crop + tile] = crop_corner(&field, tile);
  __threadfence_system(); /* whoever has a record may ask the host where its crops lie */
  __syncthreads();
  push_records(launch, field);
}

} // namespace

mfab_status_t find_crops(const camera_t *cameras, launch_t &launch, cudaStream_t stream) {
  uint32_t most = most_of(launch, cameras, [](const camera_t &camera) { return camera.tiles; });
  mfab_status_t status = start(open_crops, dim3((most + OPEN_THREADS - 1) / OPEN_THREADS, launch.count),
                               OPEN_THREADS, launch, stream);
  return status < 0 ? status : start(place_crops, dim3(1, launch.count), PASS_THREADS, launch, stream);
}

mfab_status_t load_crops() {
  mfab_status_t status = load(open_crops);
  return status < 0 ? status : load(place_crops);
}

} // namespace mfab::vision
