/* The kernel that copies the rows that have arrived into a group for each local expert. */
#ifndef MFAB_ROUTE_GROUPING_CUH
#define MFAB_ROUTE_GROUPING_CUH

#include "fabric/route/kernels.cuh"

namespace mfab_route {
namespace {

/* Where each expert's rows lie in the groups. */
struct layout_t {
  uint32_t counts[MFAB_ROUTE_MAX_LOCAL_EXPERTS];
  uint32_t next[MFAB_ROUTE_MAX_LOCAL_EXPERTS]; /* for this block's rows, from the expert's start */
  uint32_t starts[MFAB_ROUTE_MAX_LOCAL_EXPERTS + 1];

  /* By the whole block, whose first row is `begin`. */
  __device__ void count(const route_job_t &job, const arrivals_t &arrivals, uint32_t begin) {
    constexpr uint32_t AT_ONCE = 4;
    const int32_t *experts = reinterpret_cast<const int32_t *>(route_share_of(&job, 0, ROUTE_EXPERTS));
    uint32_t total = arrivals.total() * job.top_k;
    uint32_t sender = 0;
    for (uint32_t first = threadIdx.x; first < total; first += AT_ONCE * blockDim.x) {
      uint32_t found[AT_ONCE];
#pragma unroll
      for (uint32_t i = 0; i < AT_ONCE; i++) {
        uint32_t id = first + i * blockDim.x;
        while (id < total && id >= arrivals.starts[sender + 1] * job.top_k)
          sender++;
        found[i] =
            id < total ? experts[id + (sender * job.max_rows - arrivals.starts[sender]) * job.top_k] : -1;
      }
#pragma unroll
      for (uint32_t i = 0; i < AT_ONCE; i++)
        if (found[i] < job.local_experts)
          atomicAdd(first + i * blockDim.x < begin * job.top_k ? &next[found[i]] : &counts[found[i]], 1);
    }
    __syncthreads();
    if (warp() == 0)
      find_starts(job);
    __syncthreads();
  }

  __device__ void find_starts(const route_job_t &job) {
    uint32_t start = 0;
    for (uint32_t first = 0; first < job.local_experts; first += 32) {
      uint32_t expert = first + lane();
      uint32_t count = expert < job.local_experts ? counts[expert] += next[expert] : 0;
      uint32_t padded = divide_up(count, job.groups.alignment) * job.groups.alignment;
      uint32_t end = start + warp_prefix_sum(padded);
      if (expert < job.local_experts)
        starts[expert] = end - padded;
      start = __shfl_sync(ALL_LANES, end, 31);
    }
    if (lane() == 0)
      starts[job.local_experts] = start;
  }

  __device__ bool is_padding(const route_job_t &job, uint32_t position) const {
    if (position >= starts[job.local_experts])
      return true;
    uint32_t low = 0;
    for (uint32_t high = job.local_experts; high - low > 1;) {
      uint32_t middle = (low + high) / 2;
      low = starts[middle] <= position ? middle : low;
      high = starts[middle] <= position ? high : middle;
    }
    return position - starts[low] >= counts[low];
  }
};

__device__ void label(const mfab_groups_t &groups, uint32_t position, int32_t expert, int32_t entry,
                      float weight) {
  if (groups.experts)
    groups.experts[position] = expert;
  if (groups.entries)
    groups.entries[position] = entry;
  if (groups.weights)
    groups.weights[position] = weight;
}

/* Groups that do not fit are all left empty. */
__device__ void describe_groups(const route_job_t &job, const layout_t &layout, bool fits) {
  const mfab_groups_t &groups = job.groups;
  uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t threads = gridDim.x * blockDim.x;
  if (thread == 0)
    route_flight(&job)->overflow = fits ? 0 : layout.starts[job.local_experts];
  for (uint32_t expert = thread; expert <= job.local_experts; expert += threads) {
    if (groups.counts && expert < job.local_experts)
      groups.counts[expert] = fits ? layout.counts[expert] : 0;
    if (groups.starts)
      groups.starts[expert] = fits ? layout.starts[expert] : 0;
  }
  span_t span = block_span(groups.capacity);
  for (uint32_t position = span.begin + threadIdx.x; position < span.end; position += blockDim.x)
    if (!fits || layout.is_padding(job, position))
      label(groups, position, -1, -1, 0);
}

/* By the whole block. `positions` holds each id's expert, and then its position. One warp takes them in
 * order. */
__device__ void place_tile(const route_job_t &job, const arrivals_t &arrivals, layout_t &layout, span_t tile,
                           bool fits, int32_t *positions) {
  const int32_t *experts = reinterpret_cast<const int32_t *>(route_share_of(&job, 0, ROUTE_EXPERTS));
  const float *weights = reinterpret_cast<const float *>(route_share_of(&job, 0, ROUTE_WEIGHTS));
  uint32_t count = (tile.end - tile.begin) * job.top_k;
  uint32_t entry = 0;
  int32_t expert = -1;
  float weight = 0;
  if (threadIdx.x < count) {
    uint32_t row = tile.begin + threadIdx.x / job.top_k;
    uint32_t sender = arrivals.sender_of(row);
    entry = (sender * job.max_rows + row - arrivals.starts[sender]) * job.top_k + threadIdx.x % job.top_k;
    expert = experts[entry];
    weight = weights[entry];
    positions[threadIdx.x] = fits && uint32_t(expert) < job.local_experts ? expert : -1;
  }
  __syncthreads();
  for (uint32_t first = 0; warp() == 0 && first < count; first += 32) {
    int32_t own = first + lane() < count ? positions[first + lane()] : -1;
    uint32_t alike = __match_any_sync(ALL_LANES, own);
    if (own >= 0)
      positions[first + lane()] = layout.starts[own] + layout.next[own] + __popc(alike & bits_below(lane()));
    __syncwarp();
    if (own >= 0 && (alike & bits_below(lane())) == 0)
      layout.next[own] += __popc(alike);
    __syncwarp();
  }
  __syncthreads();
  if (threadIdx.x >= count)
    return;
  job.positions[entry] = positions[threadIdx.x];
  if (positions[threadIdx.x] >= 0)
    label(job.groups, positions[threadIdx.x], expert, entry, weight);
}

__device__ void copy_scales(const route_job_t &job, const float *scales, const int32_t *positions) {
  const mfab_groups_t &groups = job.groups;
  size_t row_step = groups.scales_by_column ? 1 : job.scale_count;
  size_t column_step = groups.scales_by_column ? groups.capacity : 1;
  for (uint32_t i = lane(); groups.scales && i < job.scale_count; i += 32) {
    float scale = scales[i];
    for (uint32_t k = 0; k < job.top_k; k++)
      if (positions[k] >= 0)
        groups.scales[positions[k] * row_step + i * column_step] = scale;
  }
}

template <class Piece>
__device__ void copy_tile(const route_job_t &job, const arrivals_t &arrivals, span_t tile,
                          const int32_t *positions) {
  uint32_t tasks = divide_up(job.row_bytes, Piece::BYTES) + 1; /* for each row; the first is its scales */
  for (uint32_t task = warp(); task < (tile.end - tile.begin) * tasks; task += warps()) {
    uint32_t row = tile.begin + task / tasks;
    uint32_t sender = arrivals.sender_of(row);
    size_t slot = row - arrivals.starts[sender];
    const int32_t *own = positions + task / tasks * job.top_k;
    if (task % tasks == 0) {
      auto *scales = reinterpret_cast<const float *>(route_share_of(&job, sender, ROUTE_SCALES));
      copy_scales(job, scales + slot * job.scale_count, own);
      continue;
    }
    Piece piece(route_share_of(&job, sender, ROUTE_ROWS) + slot * job.row_bytes, job.row_bytes,
                task % tasks - 1);
    for (uint32_t k = 0; k < job.top_k; k++)
      if (own[k] >= 0)
        piece.stream(static_cast<unsigned char *>(job.groups.rows) + size_t(own[k]) * job.row_bytes);
  }
}

template <class Piece>
__global__ void __launch_bounds__(THREADS, 2) group(const __grid_constant__ route_job_t job) {
  __shared__ arrivals_t arrivals;
  __shared__ layout_t layout;
  __shared__ int32_t positions[THREADS];
  for (uint32_t expert = threadIdx.x; expert < job.local_experts; expert += blockDim.x)
    layout.counts[expert] = layout.next[expert] = 0;
  mfab_await_previous_kernel();
  arrivals.count(job);
  span_t span = block_span(arrivals.total());
  layout.count(job, arrivals, span.begin);
  bool fits = layout.starts[job.local_experts] <= job.groups.capacity;
  uint32_t tile_rows = blockDim.x / job.top_k;
  for (uint32_t begin = span.begin; begin < span.end; begin += tile_rows) {
    span_t tile = {begin, min(begin + tile_rows, span.end)};
    place_tile(job, arrivals, layout, tile, fits, positions);
    copy_tile<Piece>(job, arrivals, tile, positions);
    __syncthreads();
  }
  describe_groups(job, layout, fits);
}

} // namespace
} // namespace mfab_route

#endif
