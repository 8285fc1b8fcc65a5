/* The fused kernel, from pixels to each patch's report. A team of lanes takes one patch, and a lane keeps up
 * to two quads in registers between the passes. A team is a warp, or a part of one for small tiles. */
#include "launch.cuh"
#include "quads.cuh"
#include "verdict.h"

namespace mfab::vision {
namespace {

constexpr int LANE_QUADS = 2;
constexpr int BLOCK_THREADS = 4 * WARP_LANES;

/* Each kind of layout has its own kernel, with colour and without, since what one needs would cost the others
 * registers. */
template <int LogSide, bool Marking, bool Tinted>
struct kind_t {
  static constexpr int LOG_SIDE = LogSide; /* of its largest patch */
  static constexpr int CELLS = 1 << 2 * LogSide;
  static constexpr int LANES = CELLS / QUAD_CELLS / LANE_QUADS;
  static constexpr int PATCHES = BLOCK_THREADS / LANES; /* of a block */
  static constexpr bool MARKING = Marking;
  static constexpr bool TINTED = Tinted;
  /* As many as leave each lane its registers. Colour and marks take more, and so do several teams in a warp,
   * whose plans cannot lie in uniform ones. */
  static constexpr int RESIDENT_BLOCKS = LANES < WARP_LANES || (Tinted && Marking) ? 5
                                         : Tinted || Marking                       ? 6
                                                                                   : 7;
};

struct held_quad_t {
  quad_t levels;
  quad_t means;
  quad_t spreads;
  quad_t recents;
  quad_t background_edges;
  quad_t tints;
  quad_t background_tints;
  uint32_t last_motions; /* a byte of its marks for each cell */

  __device__ cell_t get(int i) const {
    return {means.get(i), spreads.get(i), recents.get(i), background_tints.get(i)};
  }
  __device__ void set(int i, cell_t cell) {
    means.set(i, cell.mean);
    spreads.set(i, cell.spread);
    recents.set(i, cell.recent);
    background_tints.set(i, cell.tint);
  }
};

VISION_INLINE uint32_t motions_of(uint4 marks) {
  static_assert(MFAB_VISION_MOTION == 0, "motion is a mark's first byte");
  return __byte_perm(__byte_perm(marks.x, marks.y, 0x40), __byte_perm(marks.z, marks.w, 0x40), 0x5410);
}

/* On a GPU a solid patch is also read without a check, so that all of its loads are in flight together. */
VISION_INLINE bool is_solid(const camera_t &camera, const patch_t &patch, int32_t side) {
  return patch.columns == side && patch.rows == side && !camera.included && patch.x % QUAD_CELLS == 0 &&
         (patch.x + side) * MFAB_VISION_CELL <= camera.width &&
         (patch.y + side) * MFAB_VISION_CELL <= camera.height;
}

template <class Kind>
struct alignas(16) workspace_t {
  uint16_t levels[Kind::CELLS];
  uint16_t background[Kind::CELLS];
  uint16_t padding[Kind::LANES * QUAD_CELLS]; /* so that a warp's teams meet different banks */
};

/* The lanes that work on one patch. */
template <class Kind>
struct team_t {
  const layout_t &layout;
  const camera_t &camera;
  const conditions_t &conditions;
  const patch_t &patch;
  workspace_t<Kind> &work;
  held_quad_t held[LANE_QUADS];

  template <class Value>
  static __device__ __forceinline__ Value sum(Value value) {
    return sum_lanes<Kind::LANES>(value);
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

  /* The same in a real loop, which uses the quads up. Unrolled, a long job's copies would be interleaved, and
   * spill. */
  template <class Job>
  __device__ __forceinline__ void consume_quads(Job job) {
    static_assert(LANE_QUADS == 2, "one quad waits");
    int32_t first = static_cast<int32_t>(threadIdx.x % Kind::LANES) * QUAD_CELLS;
#pragma unroll 1
    for (int i = 0; i < LANE_QUADS && first < patch_cells(&patch); i++, first += Kind::LANES * QUAD_CELLS) {
      job(held[0], first);
      held[0] = held[1];
    }
  }

  __device__ __forceinline__ void share_cells() {
    for_quads([&](held_quad_t &quad, int32_t first) {
      for (int i = 0; !patch.solid && i < QUAD_CELLS; i++)
        quad.levels.set(i, quad.levels.get(i) & inside_mask(&patch, quad.spreads.get(i)));
      quad_at(work.background, first) = visible_quad(quad.means);
      quad_at(work.levels, first) = quad.levels;
    });
    __syncwarp(team_mask<Kind::LANES>());
  }

  __device__ __forceinline__ survey_t survey_cells(bool refits) {
    share_cells();
    survey_t mine = {};
    for_quads([&](held_quad_t &quad, int32_t first) {
      quad.background_edges = surroundings_t(work.background, patch, first, visible_quad(quad.means)).edges();
#pragma unroll
      for (int i = 0; i < QUAD_CELLS; i++) {
        int32_t inside = inside_mask(&patch, quad.spreads.get(i));
        survey_cell(&mine, quad.get(i),
                    {quad.levels.get(i), {}, quad.background_edges.get(i) & inside, inside, 0}, refits);
      }
    });
    return {sum(mine.count),      sum(mine.mean),        sum(mine.level), sum(mine.mean_mean),
            sum(mine.mean_level), sum(mine.level_level), sum(mine.edges), sum(mine.change_at_edges),
            sum(mine.spreads)};
  }

  /* A solid patch's planes have a constant size, so one pointer serves them all. */
  __device__ __forceinline__ quad_t &kept(uint32_t plane, int32_t first) {
    uint32_t plane_cells = patch.solid ? Kind::CELLS : layout.plane_cells;
    return quad_at(layout.planes + patch.index * PLANES * plane_cells + plane * plane_cells, first);
  }

  __device__ __forceinline__ void store(const held_quad_t &quad, int32_t first) {
    kept(PLANE_MEAN, first) = quad.means;
    kept(PLANE_SPREAD, first) = quad.spreads;
    kept(PLANE_RECENT, first) = quad.recents;
    if (Kind::TINTED)
      kept(PLANE_TINT, first) = quad.background_tints;
  }

  __device__ __forceinline__ bool has_marks(int32_t first) const {
    return Kind::MARKING && cell_column(&patch, first) < patch.columns;
  }

  __device__ __forceinline__ uint4 &kept_marks(int32_t first) {
    return *reinterpret_cast<uint4 *>(layout.marks + camera.first_cell +
                                      cell_in_frame(&camera, &patch, first));
  }

  __device__ __forceinline__ evidence_t judge_cells(const plan_t &plan) {
    evidence_t mine = {};
    marking_t marking = marking_of(&plan, &conditions);
    consume_quads([&](held_quad_t &quad, int32_t first) {
      surroundings_t around(work.levels, patch, first, quad.levels);
      uint32_t marks[QUAD_CELLS];
#pragma unroll
      for (int i = 0; i < QUAD_CELLS; i++) {
        int32_t inside = inside_mask(&patch, quad.spreads.get(i));
        sight_t sight = {quad.levels.get(i), around.relief(i, inside), quad.background_edges.get(i) & inside,
                         inside, quad.tints.get(i)};
        evidence_t evidence;
        quad.set(i, judge_cell(&evidence, &plan, quad.get(i), sight, Kind::TINTED));
        add_evidence(&mine, &evidence);
        marks[i] = next_marks(mark_of(quad.last_motions, i), &evidence, marking);
      }
      store(quad, first);
      if (has_marks(first))
        kept_marks(first) = {marks[0], marks[1], marks[2], marks[3]};
    });
    return {sum(mine.moved),
            sum(mine.unexplained),
            sum(mine.novel),
            sum(mine.brief),
            sum(mine.strands),
            Kind::TINTED ? sum(mine.coloured) : 0,
            sum(mine.fleeting),
            sum(mine.edges_gained),
            sum(mine.edges_lost),
            sum(mine.noise),
            Kind::TINTED ? sum(mine.tint_noise) : 0,
            sum(mine.flow_x),
            sum(mine.flow_y),
            sum(mine.slopes)};
  }

  __device__ __forceinline__ void load_cells(picture_t picture) {
    for_quads([&](held_quad_t &quad, int32_t first) {
      quad.means = kept(PLANE_MEAN, first);
      quad.spreads = kept(PLANE_SPREAD, first);
      quad.recents = kept(PLANE_RECENT, first);
      if (Kind::TINTED)
        quad.background_tints = kept(PLANE_TINT, first);
      if (has_marks(first))
        quad.last_motions = motions_of(kept_marks(first));
    });
    if (picture.format == PICTURE_LEVELS)
      for_quads([&](held_quad_t &quad, int32_t first) {
        quad.levels = read_summed_quad(picture.pixels, camera, patch, first);
        if (Kind::TINTED)
          quad.tints = read_summed_quad(picture.chroma[0], camera, patch, first);
      });
    else
      for_quads([&](held_quad_t &quad, int32_t first) {
        quad.levels = read_luma_quad(picture, camera, patch, first);
        if (Kind::TINTED)
          quad.tints = read_tint_quad(picture, camera, patch, first);
      });
  }

  __device__ __forceinline__ void start_cells(bool tinted_before) {
    if (conditions.first)
      for_quads([&](held_quad_t &quad, int32_t first) {
        for (int i = 0; i < QUAD_CELLS; i++)
          quad.set(i, first_cell(quad.levels.get(i), inside_at_first(&camera, &patch, first + i)));
      });
    if (Kind::TINTED && !tinted_before)
      for_quads([&](held_quad_t &quad, int32_t) {
        for (int i = 0; i < QUAD_CELLS; i++)
          quad.background_tints.set(i, quad.tints.get(i) & inside_mask(&patch, quad.spreads.get(i)));
      });
  }

  __device__ __forceinline__ void observe(picture_t picture, report_t &report) {
    bool leads = threadIdx.x % Kind::LANES == 0;
    patch_history_t history = layout.histories[patch.index];
    load_cells(picture);
    start_cells(history.tinted);
    if (conditions.first)
      return for_quads([&](held_quad_t &quad, int32_t first) { store(quad, first); });
    survey_t survey = survey_cells(history.refits);
    plan_t plan = plan_patch(&survey, &patch, &history, &conditions);
    if (leads)
      report.abstract = abstract_of(&survey, &plan);
    evidence_t evidence = judge_cells(plan);
    if (leads)
      report.evidence = evidence;
  }
};

/* Patches count along rows, across the tiles. */
VISION_INLINE patch_t patch_at(const layout_t &layout, const camera_t &camera, uint32_t number) {
  uint32_t parts = layout.tile_patches;
  if (parts == 1)
    return patch_of_tile(&layout, &camera, number, 0, 0);
  uint32_t column = number % camera.patch_columns;
  uint32_t row = number / camera.patch_columns;
  return patch_of_tile(&layout, &camera, row / parts * camera.tile_columns + column / parts, column % parts,
                       row % parts);
}

template <class Kind>
__global__ void __launch_bounds__(BLOCK_THREADS, Kind::RESIDENT_BLOCKS)
    observe(const __grid_constant__ launch_t launch) {
  __shared__ workspace_t<Kind> work[Kind::PATCHES];
  picture_t picture = launch.pictures[blockIdx.y];
  const camera_t &camera = launch.cameras[blockIdx.y];
  const conditions_t &conditions = launch.overviews[blockIdx.y].conditions;
  /* The shuffle tells the compiler that a warp shares its patch, whose values can then be uniform. */
  uint32_t team =
      Kind::LANES == WARP_LANES ? __shfl_sync(~0U, threadIdx.x / WARP_LANES, 0) : threadIdx.x / Kind::LANES;
  uint32_t number = blockIdx.x * Kind::PATCHES + team;
  if (!picture.pixels || is_tinted(picture) != Kind::TINTED || number >= camera.patches)
    return;
  patch_t patch = patch_at(launch.layout, camera, number);
  report_t &report = launch.reports[patch.index];
  if (is_solid(camera, patch, 1 << Kind::LOG_SIDE)) {
    patch_t solid = solid_patch(&patch, Kind::LOG_SIDE);
    team_t<Kind>{launch.layout, camera, conditions, solid, work[team], {}}.observe(picture, report);
  } else if (patch.columns > 0 && patch.rows > 0) {
    team_t<Kind>{launch.layout, camera, conditions, patch, work[team], {}}.observe(picture, report);
  }
}

struct kernel_t {
  void (*function)(launch_t);
  uint32_t block_patches;
};

template <class Kind>
constexpr kernel_t kernel_of = {observe<Kind>, Kind::PATCHES};

template <bool Tinted>
kernel_t kernel_for(const layout_t &layout) {
  using tiny_patches = kind_t<LOG_PATCH_SIDE - 2, false, Tinted>;
  using small_patches = kind_t<LOG_PATCH_SIDE - 1, false, Tinted>;
  using usual_patches = kind_t<LOG_PATCH_SIDE, false, Tinted>;
  using crop_marks = kind_t<LOG_PATCH_SIDE, true, Tinted>;
  return layout.marks                                 ? kernel_of<crop_marks>
         : layout.plane_cells <= tiny_patches::CELLS  ? kernel_of<tiny_patches>
         : layout.plane_cells <= small_patches::CELLS ? kernel_of<small_patches>
                                                      : kernel_of<usual_patches>;
}

/* Scores those of the launch's pictures that have colour, or those that have none. */
template <bool Tinted>
mfab_status_t score_pictures(launch_t &launch, const camera_t *cameras, cudaStream_t stream) {
  uint32_t patches = 0;
  for (uint32_t i = 0; i < launch.count; i++)
    if (launch.pictures[i].pixels && is_tinted(launch.pictures[i]) == Tinted)
      patches = max(patches, cameras[i].patches);
  kernel_t kernel = kernel_for<Tinted>(launch.layout);
  dim3 grid((patches + kernel.block_patches - 1) / kernel.block_patches, launch.count);
  return patches > 0 ? start(kernel.function, grid, BLOCK_THREADS, launch, stream) : MFAB_OK;
}

mfab_status_t launch_cameras(launch_t &launch, const mfab_vision_t *vision, uint32_t first,
                             cudaStream_t stream) {
  const camera_t *cameras = vision->cameras + first;
  launch.count = min(LAUNCH_CAMERAS, vision->camera_count - first);
  launch.cameras = vision->device_cameras + first;
  launch.overviews = vision->overviews + first;
  mfab_status_t status = bring_frames(vision, first, launch, stream);
  if (status < 0 || most_of(launch, cameras, [](const camera_t &camera) { return camera.tiles; }) == 0)
    return status;
  status = begin_frames(launch, stream);
  if (status >= 0)
    status = score_pictures<false>(launch, cameras, stream);
  if (status >= 0)
    status = score_pictures<true>(launch, cameras, stream);
  if (status >= 0)
    status = conclude_tiles(cameras, launch, stream);
  return status < 0 || !vision->crops ? status : find_crops(cameras, launch, stream);
}

mfab_status_t load_scoring(const layout_t &layout) {
  mfab_status_t status = load_conclusions();
  if (status >= 0)
    status = load(kernel_for<false>(layout).function);
  return status < 0 ? status : load(kernel_for<true>(layout).function);
}

} // namespace
} // namespace mfab::vision

mfab_status_t mfab_vision_cuda_load(const mfab_vision_t *vision) {
  using namespace mfab::vision;
  return on_gpu(vision->device, [&] {
    mfab_status_t status = load_scoring(vision->layout);
    if (status < 0 || (status = load_frames()) < 0 || (status = load_cut()) < 0)
      return status;
    return vision->crops ? load_crops() : MFAB_OK;
  });
}

mfab_status_t mfab_vision_cuda_observe(mfab_vision_t *vision, uint32_t round, const mfab_pbm_view_t *signals,
                                       mfab_stream_t stream) {
  using namespace mfab::vision;
  launch_t launch = {vision->layout,
                     *signals,
                     nullptr,
                     nullptr,
                     vision->overflowed,
                     vision->levels,
                     vision->reports,
                     corners_of_round(vision, round),
                     round,
                     0,
                     {}};
  return on_gpu(vision->device, [&] {
    mfab_status_t status = route_frames(vision);
    for (uint32_t first = 0; first < vision->camera_count && status == MFAB_OK; first += LAUNCH_CAMERAS)
      status = launch_cameras(launch, vision, first, static_cast<cudaStream_t>(stream));
    return status;
  });
}
