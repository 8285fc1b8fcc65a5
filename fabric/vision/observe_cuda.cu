/* The fused kernel, from pixels to signal records. A team of lanes scores one tile, and a lane keeps up to
 * two quads of a patch in registers between the passes. A team is a warp, or a quarter of one for small
 * tiles. */
#include "launch.cuh"
#include "model.h"

namespace mfab::vision {
namespace {

constexpr int WARP_LANES = 32;
constexpr int LANE_QUADS = 2;
constexpr int BLOCK_THREADS = TILES_PER_RECORD * WARP_LANES;

/* Each kind of layout has its own kernel, since what one needs would cost the others registers. */
template <int LogSide, bool Split, bool Marking>
struct kind_t {
  static constexpr int LOG_SIDE = LogSide; /* of its largest patch */
  static constexpr int CELLS = 1 << 2 * LogSide;
  static constexpr int LANES = CELLS / QUAD_CELLS / LANE_QUADS;
  static constexpr int RECORDS = WARP_LANES / LANES; /* of a block */
  static constexpr int TILES = RECORDS * TILES_PER_RECORD;
  static constexpr bool SPLIT = Split;
  static constexpr bool MARKING = Marking;
};
using small_tiles = kind_t<LOG_PATCH_SIDE - 1, false, false>;
using usual_tiles = kind_t<LOG_PATCH_SIDE, false, false>;
using large_tiles = kind_t<LOG_PATCH_SIDE, true, false>;
using crop_marks = kind_t<LOG_PATCH_SIDE, false, true>;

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

struct held_quad_t {
  quad_t levels;
  quad_t means;
  quad_t spreads;
  quad_t recents;
  quad_t background_edges;

  __device__ cell_t get(int i) const { return {means.get(i), spreads.get(i), recents.get(i)}; }
  __device__ void set(int i, cell_t cell) {
    means.set(i, cell.mean);
    spreads.set(i, cell.spread);
    recents.set(i, cell.recent);
  }
};

VISION_INLINE quad_t &quad_at(uint16_t *cells, int32_t first) {
  return *reinterpret_cast<quad_t *>(cells + first);
}

/* `rows` is less than a cell's only at the bottom of the frame, whose last row then repeats. */
VISION_INLINE quad_t read_aligned_quad(picture_t picture, int32_t x, int32_t y, int32_t rows) {
  constexpr uint32_t weights = 0x01010101U * LEVELS_PER_SUM;
  const uint8_t *row =
      picture.pixels + size_t{picture.pitch} * uint32_t(y * MFAB_VISION_CELL) + x * MFAB_VISION_CELL;
  uint4 sums = {};
#pragma unroll
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++) {
    uint4 pixels = __ldg(reinterpret_cast<const uint4 *>(row));
    sums = {__dp4a(pixels.x, weights, sums.x), __dp4a(pixels.y, weights, sums.y),
            __dp4a(pixels.z, weights, sums.z), __dp4a(pixels.w, weights, sums.w)};
    row += line + 1 < rows ? picture.pitch : 0;
  }
  return {sums.x | sums.y << 16, sums.z | sums.w << 16};
}

VISION_INLINE quad_t read_luma_quad(picture_t picture, const camera_t &camera, const patch_t &patch,
                                    int32_t first) {
  int32_t column = cell_column(&patch, first);
  int32_t x = patch.x + column;
  int32_t y = patch.y + (first >> patch.log_stride);
  if (patch.solid)
    return read_aligned_quad(picture, x, y, MFAB_VISION_CELL);
  if (column + QUAD_CELLS <= whole_columns(&patch, &camera))
    return read_aligned_quad(picture, x, y, static_cast<int32_t>(camera.height) - y * MFAB_VISION_CELL);
  picture.format = MFAB_PIXELS_GREY;
  uint64_t packed = 0;
#pragma unroll 1
  for (int32_t i = 0; i < least(QUAD_CELLS, patch.columns - column); i++)
    packed |= uint64_t{sum_cell(picture, &camera, x + i, y) * LEVELS_PER_SUM} << (16 * i);
  return {uint32_t(packed), uint32_t(packed >> 32)};
}

VISION_INLINE quad_t read_summed_quad(picture_t picture, const camera_t &camera, const patch_t &patch,
                                      int32_t first) {
  const auto *levels =
      reinterpret_cast<const uint16_t *>(picture.pixels) + cell_in_frame(&camera, &patch, first);
  if (patch.solid)
    return *reinterpret_cast<const quad_t *>(levels);
  quad_t quad = {};
  for (int i = 0; i < QUAD_CELLS; i++)
    quad.set(i, cell_column(&patch, first) + i < patch.columns ? levels[i] : 0);
  return quad;
}

/* On a GPU a solid patch is also read without a check, so that all of its loads are in flight together. */
VISION_INLINE bool is_solid(const camera_t &camera, const patch_t &patch, int32_t side) {
  return patch.columns == side && patch.rows == side && !camera.included && patch.x % QUAD_CELLS == 0 &&
         (patch.x + side) * MFAB_VISION_CELL <= camera.width &&
         (patch.y + side) * MFAB_VISION_CELL <= camera.height;
}

template <class Kind>
struct alignas(16) workspace_t {
  patch_history_t history; /* it would take registers that the passes need */
  uint16_t levels[HALO + Kind::CELLS + HALO];
  uint16_t background[HALO + Kind::CELLS + HALO];
};

/* The lanes that work on one patch. */
template <class Kind>
struct team_t {
  const layout_t &layout;
  const camera_t &camera;
  const patch_t &patch;
  workspace_t<Kind> &work;
  held_quad_t held[LANE_QUADS];

  static __device__ __forceinline__ unsigned lanes() {
    return ~0U >> (WARP_LANES - Kind::LANES) << (threadIdx.x % WARP_LANES / Kind::LANES * Kind::LANES);
  }

  template <class Value>
  static __device__ __forceinline__ Value sum(Value value) {
#if __CUDA_ARCH__ >= 800
    if constexpr (Kind::LANES == WARP_LANES)
      value = __reduce_add_sync(~0U, value);
    else
#endif
      for (int distance = Kind::LANES / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(lanes(), value, distance);
    return value;
  }

  /* Calls job(quad, its first cell) for each of this lane's quads that the patch has. */
  template <class Job>
  __device__ __forceinline__ void for_quads(Job job) {
#pragma unroll
    for (int i = 0; i < LANE_QUADS; i++) {
      int32_t first = (i * Kind::LANES + static_cast<int32_t>(threadIdx.x % Kind::LANES)) * QUAD_CELLS;
      if (first < patch_cells(&patch))
        job(held[i], first);
    }
  }

  __device__ __forceinline__ void share_cells() {
    for_quads([&](held_quad_t &quad, int32_t first) {
      quad_t background = {};
      for (int i = 0; i < QUAD_CELLS; i++) {
        background.set(i, visible(quad.means.get(i)));
        if (!patch.solid)
          quad.levels.set(i, quad.levels.get(i) & inside_mask(&patch, quad.spreads.get(i)));
      }
      quad_at(work.background + HALO, first) = background;
      quad_at(work.levels + HALO, first) = quad.levels;
    });
    __syncwarp(lanes());
  }

  __device__ __forceinline__ survey_t survey_cells() {
    share_cells();
    survey_t mine = {};
    for_quads([&](held_quad_t &quad, int32_t first) {
#pragma unroll
      for (int i = 0; i < QUAD_CELLS; i++) {
        int32_t inside = inside_mask(&patch, quad.spreads.get(i));
        int32_t edge = edge_of(steps_at(work.background + HALO, &patch, first + i, inside));
        quad.background_edges.set(i, edge);
        survey_cell(&mine, quad.get(i), {quad.levels.get(i), {}, edge, inside});
      }
    });
    return {sum(mine.count),      sum(mine.mean),        sum(mine.level), sum(mine.mean_mean),
            sum(mine.mean_level), sum(mine.level_level), sum(mine.edges), sum(mine.change_at_edges)};
  }

  __device__ __forceinline__ evidence_t judge_cells(const plan_t &plan) {
    evidence_t mine = {};
    for_quads([&](held_quad_t &quad, int32_t first) {
      bool marking = Kind::MARKING && cell_column(&patch, first) < patch.columns;
      auto *kept =
          reinterpret_cast<uint4 *>(layout.marks + camera.first_cell + cell_in_frame(&camera, &patch, first));
      uint4 last = marking ? *kept : uint4{};
      uint32_t marks[] = {last.x, last.y, last.z, last.w};
#pragma unroll
      for (int i = 0; i < QUAD_CELLS; i++) {
        int32_t inside = inside_mask(&patch, quad.spreads.get(i));
        sight_t sight = {quad.levels.get(i), steps_at(work.levels + HALO, &patch, first + i, inside),
                         quad.background_edges.get(i), inside};
        evidence_t evidence;
        quad.set(i, judge_cell(&evidence, &plan, quad.get(i), sight));
        add_evidence(&mine, &evidence);
        marks[i] = next_marks(marks[i], &evidence);
      }
      if (marking)
        *kept = {marks[0], marks[1], marks[2], marks[3]};
    });
    return {sum(mine.moved),      sum(mine.unexplained), sum(mine.novel),  sum(mine.edges_gained),
            sum(mine.edges_lost), sum(mine.flow_x),      sum(mine.flow_y), sum(mine.slopes)};
  }

  /* Returns the age that the patch had. */
  __device__ __forceinline__ uint32_t observe(verdict_t *verdict, picture_t picture) {
    uint16_t *means = patch_plane(&layout, &patch, PLANE_MEAN);
    uint16_t *spreads = patch_plane(&layout, &patch, PLANE_SPREAD);
    uint16_t *recents = patch_plane(&layout, &patch, PLANE_RECENT);
    patch_history_t history = layout.histories[patch.index];
    uint32_t age = history.age;
    for_quads([&](held_quad_t &quad, int32_t first) {
      quad.means = quad_at(means, first);
      quad.spreads = quad_at(spreads, first);
      quad.recents = quad_at(recents, first);
    });
    if (picture.format == PICTURE_LEVELS)
      for_quads([&](held_quad_t &quad, int32_t first) {
        quad.levels = read_summed_quad(picture, camera, patch, first);
      });
    else
      for_quads([&](held_quad_t &quad, int32_t first) {
        quad.levels = read_luma_quad(picture, camera, patch, first);
      });
    __syncwarp(lanes()); /* the patch before has been read */
    if (age == 0) {
      for_quads([&](held_quad_t &quad, int32_t first) {
        for (int i = 0; i < QUAD_CELLS; i++)
          quad.set(i, first_cell(quad.levels.get(i), inside_at_first(&camera, &patch, first + i)));
      });
      history.age = next_age(0);
    } else {
      if (threadIdx.x % Kind::LANES == 0)
        work.history = history;
      poll_t last_poll = camera.polls[(age - 1) % POLLS];
      survey_t survey = survey_cells();
      plan_t plan = plan_patch(&survey, &patch, work.history, last_poll);
      evidence_t evidence = judge_cells(plan);
      history = conclude_patch(verdict, &plan, &evidence, work.history);
    }
    for_quads([&](held_quad_t &quad, int32_t first) {
      quad_at(means, first) = quad.means;
      quad_at(spreads, first) = quad.spreads;
      quad_at(recents, first) = quad.recents;
    });
    __syncwarp(lanes()); /* every lane has read the history */
    if (threadIdx.x % Kind::LANES == 0)
      layout.histories[patch.index] = history;
    return age;
  }
};

template <class Kind>
VISION_INLINE uint32_t observe_tile(verdict_t *verdict, const layout_t &layout, const camera_t &camera,
                                    picture_t picture, uint32_t tile, workspace_t<Kind> &work) {
  uint32_t patches = Kind::SPLIT ? layout.tile_patches : 1;
  uint32_t age = 0;
  for (uint32_t down = 0; down < patches; down++) {
    for (uint32_t across = 0; across < patches; across++) {
      patch_t patch = patch_of_tile(&layout, &camera, tile, across, down);
      if (is_solid(camera, patch, 1 << Kind::LOG_SIDE)) {
        patch_t solid = solid_patch(&patch, Kind::LOG_SIDE);
        age = team_t<Kind>{layout, camera, solid, work, {}}.observe(verdict, picture);
      } else if (patch.columns > 0 && patch.rows > 0) {
        age = team_t<Kind>{layout, camera, patch, work, {}}.observe(verdict, picture);
      }
    }
  }
  return age;
}

/* The first warp's part: its first team has a tile, so it knows the age. */
template <class Kind>
VISION_INLINE void cast_votes(const camera_t &camera, const verdict_t *verdicts, uint32_t age) {
  poll_t votes = threadIdx.x < Kind::TILES ? verdicts[threadIdx.x].votes : 0;
  for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
    votes += __shfl_down_sync(~0U, votes, distance);
  if (threadIdx.x == 0 && votes > 0)
    atomicAdd(&camera.polls[age % POLLS], votes);
  if (threadIdx.x == 0 && blockIdx.x == 0)
    camera.polls[(age + 1) % POLLS] = 0;
}

VISION_INLINE void push_record(const launch_t &launch, const camera_t &camera, const verdict_t *verdicts,
                               uint32_t first_tile, mfab_signal_t &record) {
  uint32_t lane = threadIdx.x % WARP_LANES;
  if (lane < MFAB_SIGNAL_SCORES)
    record.scores[lane] =
        is_hidden(&camera, first_tile + lane / MFAB_VISION_OBSERVERS)
            ? MFAB_NO_SCORE
            : score_of(verdicts[lane / MFAB_VISION_OBSERVERS].totals[lane % MFAB_VISION_OBSERVERS],
                       launch.layout.tile_side);
  if (lane == 0)
    address_record(&record, &camera, launch.round, first_tile);
  __syncwarp();
  if (!mfab::producer(launch.signals).try_push(mfab::warp(), &record, sizeof record))
    *launch.overflowed = 1;
}

template <class Kind>
__global__ void __launch_bounds__(BLOCK_THREADS, Kind::SPLIT ? 3 : 4)
    observe(const __grid_constant__ launch_t launch) {
  __shared__ workspace_t<Kind> work[Kind::TILES];
  __shared__ verdict_t verdicts[Kind::TILES];
  __shared__ mfab_signal_t records[Kind::RECORDS];
  picture_t picture = launch.pictures[blockIdx.y];
  const camera_t &camera = launch.cameras[blockIdx.y];
  uint32_t first_tile = blockIdx.x * Kind::TILES;
  if (!picture.pixels || first_tile >= camera.grid_tiles)
    return;

  /* The shuffle tells the compiler that a warp shares its tile, whose values can then be uniform. */
  uint32_t team =
      Kind::LANES == WARP_LANES ? __shfl_sync(~0U, threadIdx.x / WARP_LANES, 0) : threadIdx.x / Kind::LANES;
  uint32_t age = 0;
  verdict_t verdict = {};
  if (first_tile + team < camera.grid_tiles)
    age = observe_tile<Kind>(&verdict, launch.layout, camera, picture, first_tile + team, work[team]);
  if (threadIdx.x % Kind::LANES == 0)
    verdicts[team] = verdict;
  __syncthreads();

  uint32_t warp = threadIdx.x / WARP_LANES;
  uint32_t record = warp - 1;
  if (warp == 0)
    cast_votes<Kind>(camera, verdicts, age);
  else if (!Kind::MARKING && record < Kind::RECORDS && first_tile + record * TILES_PER_RECORD < camera.tiles)
    push_record(launch, camera, verdicts + record * TILES_PER_RECORD, first_tile + record * TILES_PER_RECORD,
                records[record]);
}

struct kernel_t {
  void (*function)(launch_t);
  uint32_t block_tiles;
};

template <class Kind>
constexpr kernel_t kernel_of = {observe<Kind>, Kind::TILES};

kernel_t kernel_for(const layout_t &layout) {
  return layout.marks                               ? kernel_of<crop_marks>
         : layout.tile_patches > 1                  ? kernel_of<large_tiles>
         : layout.plane_cells <= small_tiles::CELLS ? kernel_of<small_tiles>
                                                    : kernel_of<usual_tiles>;
}

mfab_status_t launch_cameras(launch_t &launch, const mfab_vision_t *vision, uint32_t first,
                             cudaStream_t stream) {
  const camera_t *cameras = vision->cameras + first;
  launch.count = min(LAUNCH_CAMERAS, vision->camera_count - first);
  launch.cameras = vision->device_cameras + first;
  mfab_status_t status = bring_frames(vision, first, launch, stream);
  uint32_t tiles = most_of(launch, cameras, [](const camera_t &camera) { return camera.grid_tiles; });
  if (status < 0 || tiles == 0)
    return status;
  kernel_t kernel = kernel_for(vision->layout);
  dim3 grid((tiles + kernel.block_tiles - 1) / kernel.block_tiles, launch.count);
  status = start(kernel.function, grid, BLOCK_THREADS, launch, stream);
  return status < 0 || !vision->crops ? status : find_crops(cameras, launch, stream);
}

} // namespace
} // namespace mfab::vision

mfab_status_t mfab_vision_cuda_load(const mfab_vision_t *vision) {
  using namespace mfab::vision;
  return on_gpu(vision->device, [&] {
    mfab_status_t status = load(kernel_for(vision->layout).function);
    if (status < 0 || (status = load_frames()) < 0 || (status = load_cut()) < 0)
      return status;
    return vision->crops ? load_crops() : MFAB_OK;
  });
}

mfab_status_t mfab_vision_cuda_observe(mfab_vision_t *vision, uint32_t round, const mfab_pbm_view_t *signals,
                                       mfab_stream_t stream) {
  using namespace mfab::vision;
  launch_t launch = {
      vision->layout, *signals, nullptr, vision->overflowed, vision->levels, corners_of_round(vision, round),
      round,          0,        {}};
  return on_gpu(vision->device, [&] {
    mfab_status_t status = route_frames(vision);
    for (uint32_t first = 0; first < vision->camera_count && status == MFAB_OK; first += LAUNCH_CAMERAS)
      status = launch_cameras(launch, vision, first, static_cast<cudaStream_t>(stream));
    return status;
  });
}
