/* The fused kernel, from pixels to signal records. A block makes one record, a warp scores one tile, and a
 * lane keeps up to two quads of a patch in registers between the passes. */
#include "backends.h"
#include "model.h"

#include <mailfab/device.cuh>

namespace {

constexpr int WARP_LANES = 32;
constexpr int LANE_QUADS = PATCH_CELLS / QUAD_CELLS / WARP_LANES;
constexpr int BLOCK_THREADS = TILES_PER_RECORD * WARP_LANES;
constexpr unsigned ALL_LANES = ~0U;
constexpr uint32_t LAUNCH_CAMERAS = 224;

/* Frames travel as kernel parameters, so no table has to outlive the call. */
struct launch_t {
  layout_t layout;
  mfab_pbm_view_t signals;
  const camera_t *cameras;
  volatile uint32_t *overflowed;
  uint32_t round;
  picture_t pictures[LAUNCH_CAMERAS];
};
static_assert(sizeof(launch_t) <= 4096, "the parameters fit any driver's limit");

/* Four 16-bit cells in two registers; as an array they would take four. */
struct alignas(8) quad_t {
  uint32_t low;
  uint32_t high;

  __device__ int32_t get(int i) const { return __byte_perm(i < 2 ? low : high, 0, i % 2 ? 0x4432 : 0x4410); }
  __device__ void set(int i, int32_t cell) {
    uint32_t &pair = i < 2 ? low : high;
    pair = __byte_perm(pair, cell, i % 2 ? 0x5410 : 0x3254);
  }
};

struct alignas(16) workspace_t {
  uint16_t levels[HALOED_CELLS];
  uint16_t background[HALOED_CELLS];
};

struct held_quad_t {
  quad_t levels;
  quad_t means;
  quad_t spreads;
  quad_t recents;
  quad_t background_edges;
};

VISION_INLINE uint32_t warp_sum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(ALL_LANES, value);
#else
  for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
#endif
}

VISION_INLINE quad_t &quad_at(uint16_t *cells, int32_t first) {
  return *reinterpret_cast<quad_t *>(cells + first);
}

/* Calls job(quad, its first cell) for each of this lane's quads that the patch has. */
template <class Job>
VISION_INLINE void for_quads(const patch_t &patch, held_quad_t *held, Job job) {
#pragma unroll
  for (int i = 0; i < LANE_QUADS; i++) {
    int32_t first = (i * WARP_LANES + static_cast<int32_t>(threadIdx.x)) * QUAD_CELLS;
    if (first < patch_cells(&patch))
      job(held[i], first);
  }
}

VISION_INLINE quad_t read_aligned_quad(picture_t picture, const camera_t &camera, int32_t x, int32_t y) {
  constexpr uint32_t weights = 0x01010101U * LEVELS_PER_SUM;
  uint4 sums = {};
#pragma unroll
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++) {
    uint4 pixels =
        __ldg(reinterpret_cast<const uint4 *>(pixel_row(picture, &camera, y, line) + x * MFAB_VISION_CELL));
    sums = {__dp4a(pixels.x, weights, sums.x), __dp4a(pixels.y, weights, sums.y),
            __dp4a(pixels.z, weights, sums.z), __dp4a(pixels.w, weights, sums.w)};
  }
  return {sums.x | sums.y << 16, sums.z | sums.w << 16};
}

VISION_INLINE quad_t read_quad(picture_t picture, const camera_t &camera, const patch_t &patch,
                               int32_t first) {
  int32_t column = cell_column(&patch, first);
  int32_t x = patch.x + column;
  int32_t y = patch.y + (first >> patch.log_stride);
  bool aligned =
      ((reinterpret_cast<uintptr_t>(picture.pixels) + x * MFAB_VISION_CELL) | picture.pitch) % 16 == 0;
  if (aligned && column + QUAD_CELLS <= whole_columns(&patch, &camera))
    return read_aligned_quad(picture, camera, x, y);
  uint64_t packed = 0;
#pragma unroll 1
  for (int32_t i = 0; i < least(QUAD_CELLS, patch.columns - column); i++)
    packed |= uint64_t{sum_cell(picture, &camera, x + i, y) * LEVELS_PER_SUM} << (16 * i);
  return {uint32_t(packed), uint32_t(packed >> 32)};
}

VISION_INLINE cell_t get_cell(const held_quad_t &quad, int i) {
  return {quad.means.get(i), quad.spreads.get(i), quad.recents.get(i)};
}

VISION_INLINE void set_cell(held_quad_t &quad, int i, cell_t cell) {
  quad.means.set(i, cell.mean);
  quad.spreads.set(i, cell.spread);
  quad.recents.set(i, cell.recent);
}

VISION_INLINE survey_t survey_cells(const patch_t &patch, held_quad_t *held, workspace_t &work) {
  __syncwarp(); /* the patch before has been read */
  for_quads(patch, held, [&](held_quad_t &quad, int32_t first) {
    quad_t background = {};
    for (int i = 0; i < QUAD_CELLS; i++)
      background.set(i, visible(quad.means.get(i)));
    quad_at(work.background + HALO, first) = background;
    quad_at(work.levels + HALO, first) = quad.levels;
  });
  __syncwarp();
  survey_t mine = {};
  for_quads(patch, held, [&](held_quad_t &quad, int32_t first) {
#pragma unroll
    for (int i = 0; i < QUAD_CELLS; i++) {
      int32_t edge = edge_at(work.background + HALO, &patch, first + i);
      quad.background_edges.set(i, edge);
      survey_cell(&mine, get_cell(quad, i), {quad.levels.get(i), 0, edge, inside_mask(&patch, first + i)});
    }
  });
  return {warp_sum(mine.count),     warp_sum(mine.mean),           warp_sum(mine.level),
          warp_sum(mine.mean_mean), warp_sum(mine.mean_level),     warp_sum(mine.level_level),
          warp_sum(mine.edges),     warp_sum(mine.change_at_edges)};
}

VISION_INLINE evidence_t judge_cells(const patch_t &patch, const plan_t &plan, held_quad_t *held,
                                     const workspace_t &work) {
  evidence_t mine = {};
  for_quads(patch, held, [&](held_quad_t &quad, int32_t first) {
#pragma unroll
    for (int i = 0; i < QUAD_CELLS; i++) {
      sight_t sight = {quad.levels.get(i), edge_at(work.levels + HALO, &patch, first + i),
                       quad.background_edges.get(i), inside_mask(&patch, first + i)};
      set_cell(quad, i, judge_cell(&mine, &plan, get_cell(quad, i), sight));
    }
  });
  return {warp_sum(mine.moved), warp_sum(mine.unexplained), warp_sum(mine.novel), warp_sum(mine.edges_gained),
          warp_sum(mine.edges_lost)};
}

VISION_INLINE void observe_patch(uint32_t *totals, const layout_t &layout, const camera_t &camera,
                                 picture_t picture, const patch_t &patch, workspace_t &work) {
  uint16_t *means = patch_plane(&layout, &patch, PLANE_MEAN);
  uint16_t *spreads = patch_plane(&layout, &patch, PLANE_SPREAD);
  uint16_t *recents = patch_plane(&layout, &patch, PLANE_RECENT);
  patch_history_t history = layout.histories[patch.index];
  held_quad_t held[LANE_QUADS] = {};
  for_quads(patch, held, [&](held_quad_t &quad, int32_t first) {
    quad.means = quad_at(means, first);
    quad.spreads = quad_at(spreads, first);
    quad.recents = quad_at(recents, first);
    quad.levels = read_quad(picture, camera, patch, first);
  });
  if (history.age == 0) {
    for_quads(patch, held, [&](held_quad_t &quad, int32_t first) {
      for (int i = 0; i < QUAD_CELLS; i++)
        set_cell(quad, i, first_cell(quad.levels.get(i), inside_mask(&patch, first + i)));
    });
    history.age = next_age(0);
  } else {
    survey_t survey = survey_cells(patch, held, work);
    evidence_t evidence = judge_cells(patch, plan_patch(&survey, &patch, history), held, work);
    history = conclude_patch(totals, &evidence, history);
  }
  for_quads(patch, held, [&](held_quad_t &quad, int32_t first) {
    quad_at(means, first) = quad.means;
    quad_at(spreads, first) = quad.spreads;
    quad_at(recents, first) = quad.recents;
  });
  __syncwarp(); /* every lane has read the history */
  if (threadIdx.x == 0)
    layout.histories[patch.index] = history;
}

template <bool Split>
VISION_INLINE void observe_tile(uint32_t *totals, const layout_t &layout, const camera_t &camera,
                                picture_t picture, uint32_t tile, workspace_t &work) {
  uint32_t patches = Split ? layout.tile_patches : 1;
  for (uint32_t down = 0; down < patches; down++) {
    for (uint32_t across = 0; across < patches; across++) {
      patch_t patch = patch_of_tile(&layout, &camera, tile, across, down);
      if (patch.columns == PATCH_SIDE && patch.rows == PATCH_SIDE) {
        /* With its shape as constants, the usual patch sheds most masks. */
        patch_t full = {patch.x, patch.y, PATCH_SIDE, PATCH_SIDE, LOG_PATCH_SIDE, patch.index};
        observe_patch(totals, layout, camera, picture, full, work);
      } else if (patch.columns > 0 && patch.rows > 0) {
        observe_patch(totals, layout, camera, picture, patch, work);
      }
    }
  }
}

/* The loop over a split tile's patches costs registers, so tiles of one patch get a copy without it. */
template <bool Split>
__global__ void __launch_bounds__(BLOCK_THREADS, Split ? 2 : 4)
    observe(const __grid_constant__ launch_t launch) {
  __shared__ workspace_t work[TILES_PER_RECORD];
  __shared__ uint32_t record_totals[MFAB_SIGNAL_SCORES];
  __shared__ mfab_signal_t record;
  picture_t picture = launch.pictures[blockIdx.y];
  camera_t camera = launch.cameras[blockIdx.y];
  uint32_t first_tile = blockIdx.x * TILES_PER_RECORD;
  if (!picture.pixels || first_tile >= camera.tiles)
    return;

  uint32_t totals[MFAB_VISION_OBSERVERS] = {};
  if (first_tile + threadIdx.y < camera.tiles)
    observe_tile<Split>(totals, launch.layout, camera, picture, first_tile + threadIdx.y, work[threadIdx.y]);
  if (threadIdx.x == 0)
    for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
      record_totals[threadIdx.y * MFAB_VISION_OBSERVERS + observer] = totals[observer];
  __syncthreads();
  if (threadIdx.y != 0)
    return;

  if (threadIdx.x < MFAB_SIGNAL_SCORES)
    record.scores[threadIdx.x] = score_of(record_totals[threadIdx.x], &launch.layout);
  if (threadIdx.x == 0)
    address_record(&record, &camera, launch.round, first_tile);
  __syncwarp();
  if (!mfab::producer(launch.signals).try_push(mfab::warp(), &record, sizeof record))
    *launch.overflowed = 1;
}

const void *kernel_for(const layout_t &layout) {
  return reinterpret_cast<const void *>(layout.tile_patches > 1 ? observe<true> : observe<false>);
}

mfab_status_t check(cudaError_t result, const char *action) {
  if (result == cudaSuccess)
    return MFAB_OK;
  (void)cudaGetLastError(); /* or the caller's next launch would report it again */
  return mfab_fail(MFAB_ERR_CUDA, "vision: %s failed: %s", action, cudaGetErrorString(result));
}

template <class Job>
mfab_status_t on_gpu(int gpu, Job job) {
  int callers = 0;
  mfab_status_t status = check(cudaGetDevice(&callers), "cudaGetDevice");
  if (status < 0 || callers == gpu)
    return status < 0 ? status : job();
  if ((status = check(cudaSetDevice(gpu), "cudaSetDevice")) < 0)
    return status;
  status = job();
  cudaError_t restored = cudaSetDevice(callers);
  return status < 0 ? status : check(restored, "cudaSetDevice");
}

mfab_status_t launch_cameras(launch_t &launch, const mfab_vision_t *vision, const mfab_frame_t *frames,
                             uint32_t first, cudaStream_t stream) {
  uint32_t count = min(LAUNCH_CAMERAS, vision->camera_count - first);
  uint32_t most_tiles = 0;
  for (uint32_t i = 0; i < count; i++) {
    const mfab_frame_t &frame = frames[first + i];
    launch.pictures[i] = {static_cast<const uint8_t *>(frame.data), frame.pitch, frame.format};
    most_tiles = max(most_tiles, frame.data ? vision->cameras[first + i].tiles : 0U);
  }
  if (most_tiles == 0)
    return MFAB_OK;
  launch.cameras = vision->device_cameras + first;
  void *arguments[] = {&launch};
  dim3 grid((most_tiles + TILES_PER_RECORD - 1) / TILES_PER_RECORD, count);
  return check(cudaLaunchKernel(kernel_for(vision->layout), grid, dim3(WARP_LANES, TILES_PER_RECORD),
                                arguments, 0, stream),
               "launching the kernel");
}

} // namespace

mfab_status_t mfab_vision_cuda_load(const mfab_vision_t *vision) {
  cudaFuncAttributes attributes;
  return on_gpu(vision->gpu, [&] {
    return check(cudaFuncGetAttributes(&attributes, kernel_for(vision->layout)), "loading the kernel");
  });
}

mfab_status_t mfab_vision_cuda_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint32_t round,
                                       const mfab_pbm_view_t *signals, mfab_stream_t stream) {
  launch_t launch = {vision->layout, *signals, nullptr, vision->overflowed, round, {}};
  return on_gpu(vision->gpu, [&] {
    mfab_status_t status = MFAB_OK;
    for (uint32_t first = 0; first < vision->camera_count && status == MFAB_OK; first += LAUNCH_CAMERAS)
      status = launch_cameras(launch, vision, frames, first, static_cast<cudaStream_t>(stream));
    return status;
  });
}
