/* The kernels of a dispatch. A row's slot is the number of earlier rows with the same destination. Each block
 * counts those for itself, which costs little beside the rows' bytes, and so no block waits for another. */
#include "fabric/route/kernels.cuh"

#include <cuda_fp8.h>

namespace mfab_route {
namespace {

constexpr uint32_t TILE_ROWS = 32;   /* a lane for each */
constexpr uint32_t LANE_WORDS = 4;   /* that a lane has in flight */
constexpr uint32_t CAST_VALUES = 16; /* for each lane, so that 8 lanes share a scale */

/* A warp's piece of a row, which is loaded once and stored at each destination. */
template <class Word, bool STREAMS = false>
struct piece_t {
  static constexpr uint32_t BYTES = 32 * LANE_WORDS * sizeof(Word);
  Word words[LANE_WORDS];
  uint32_t first;
  uint32_t count;

  __device__ piece_t(const unsigned char *row, uint32_t row_bytes, uint32_t piece)
      : first(piece * 32 * LANE_WORDS + lane()), count(row_bytes / sizeof(Word)) {
    const Word *from = reinterpret_cast<const Word *>(row) + first;
#pragma unroll
    for (uint32_t i = 0; i < LANE_WORDS; i++)
      if (first + 32 * i < count)
        words[i] = STREAMS ? __ldcs(from + 32 * i) : __ldcg(from + 32 * i);
  }

  template <bool STREAMED = STREAMS>
  __device__ void store(unsigned char *row, float * = nullptr) const {
    Word *to = reinterpret_cast<Word *>(row) + first;
#pragma unroll
    for (uint32_t i = 0; i < LANE_WORDS; i++)
      if (first + 32 * i < count && STREAMED)
        __stcs(to + 32 * i, words[i]);
      else if (first + 32 * i < count)
        to[32 * i] = words[i];
  }

  /* The groups are several times the window's size, and would push it out of L2. */
  __device__ void stream(unsigned char *row) const {
    store<true>(row);
  }
};

/* The same for a piece of bf16 that is cast. `width` counts values. */
template <bool ALIGNED>
struct cast_piece_t {
  static constexpr uint32_t BYTES = 32 * CAST_VALUES;
  alignas(16) __nv_fp8x2_storage_t pairs[CAST_VALUES / 2];
  float scale;
  uint32_t first;
  uint32_t width;

  __device__ cast_piece_t(const unsigned char *row, uint32_t row_width, uint32_t piece)
      : first(piece * BYTES + lane() * CAST_VALUES), width(row_width) {
    alignas(16) uint16_t values[CAST_VALUES] = {};
    const uint16_t *from = reinterpret_cast<const uint16_t *>(row) + first;
#pragma unroll
    for (uint32_t i = 0; i < CAST_VALUES; i += ALIGNED ? 8 : 1)
      if (ALIGNED && first < width)
        *reinterpret_cast<uint4 *>(values + i) = __ldcg(reinterpret_cast<const uint4 *>(from + i));
      else if (!ALIGNED && first + i < width)
        values[i] = from[i];
    float peak = ROUTE_FP8_LEAST_PEAK;
#pragma unroll
    for (uint32_t i = 0; i < CAST_VALUES; i++)
      peak = fmaxf(peak, fabsf(route_read(values, i, ROUTE_BFLOAT16)));
    for (uint32_t step = 1; step < MFAB_ROUTE_FP8_BLOCK / CAST_VALUES; step *= 2)
      peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, step));
    scale = peak / ROUTE_FP8_MOST;
    float gain = ROUTE_FP8_MOST / peak;
#pragma unroll
    for (uint32_t i = 0; i < CAST_VALUES; i += 2) {
      float2 pair = {route_read(values, i, ROUTE_BFLOAT16) * gain,
                     route_read(values, i + 1, ROUTE_BFLOAT16) * gain};
      pairs[i / 2] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    }
  }

  __device__ void store(unsigned char *row, float *scales) const {
    if (first >= width)
      return;
    if (first % MFAB_ROUTE_FP8_BLOCK == 0)
      scales[first / MFAB_ROUTE_FP8_BLOCK] = scale;
    if (ALIGNED)
      *reinterpret_cast<uint4 *>(row + first) = *reinterpret_cast<const uint4 *>(pairs);
#pragma unroll
    for (uint32_t i = 0; !ALIGNED && i < CAST_VALUES; i++)
      if (first + i < width)
        row[first + i] = pairs[i / 2] >> i % 2 * 8;
  }
};

/* A bit for each rank that owns one of the row's ids. */
__device__ uint64_t owners_of(const route_job_t &job, uint32_t row) {
  uint64_t owners = 0;
#pragma unroll 8
  for (uint32_t k = 0; k < job.top_k; k++) {
    int owner = route_owner(&job, route_id(&job, row, k));
    owners |= owner < 0 ? 0 : 1ULL << owner;
  }
  return owners;
}

/* The slots of a tile of rows. */
struct slots_t {
  uint32_t firsts[MFAB_ROUTE_MAX_RANKS];
  uint32_t takers[MFAB_ROUTE_MAX_RANKS]; /* a bit for each row that goes there */
  uint64_t owners[TILE_ROWS];
  unsigned char *rows[MFAB_ROUTE_MAX_RANKS]; /* this rank's share there */

  __device__ uint32_t slot(uint32_t rank, uint32_t row) const {
    return firsts[rank] + __popc(takers[rank] & bits_below(row));
  }

  /* By warp 0. */
  __device__ void plan(const route_job_t &job, span_t tile, uint64_t present) {
    uint32_t row = tile.begin + lane();
    uint64_t own = owners[lane()] = row < tile.end ? owners_of(job, row) & present : 0;
    for (uint32_t rank = 0; rank < job.ranks; rank++) {
      uint32_t votes = __ballot_sync(ALL_LANES, own >> rank & 1);
      if (lane() == 0)
        takers[rank] = votes;
    }
  }

  /* By the other warps. */
  __device__ void count_before(const route_job_t &job, uint32_t end, uint64_t present) {
    uint32_t low = 0;
    uint32_t high = 0;
    for (uint32_t start = (warp() - 1) * 32; start < end; start += blockDim.x - 32) {
      uint64_t own = start + lane() < end ? owners_of(job, start + lane()) & present : 0;
      for (uint32_t rank = 0; rank < job.ranks; rank++) {
        uint32_t count = __popc(__ballot_sync(ALL_LANES, own >> rank & 1));
        low += rank == lane() ? count : 0;
        high += rank == lane() + 32 ? count : 0;
      }
    }
    if (low > 0)
      atomicAdd(&firsts[lane()], low);
    if (high > 0)
      atomicAdd(&firsts[lane() + 32], high);
  }
};

template <class Type>
__device__ Type *part_at(const route_job_t &job, uint32_t rank, route_part_t part, size_t index) {
  return reinterpret_cast<Type *>(route_share_at(&job, rank, part)) + index;
}

__device__ uint32_t take_lowest(uint64_t &bits) {
  uint32_t lowest = mfab_lowest_bit(bits);
  bits &= bits - 1;
  return lowest;
}

/* By a warp: all of a row but its values. */
__device__ void send_labels(const route_job_t &job, const slots_t &slots, uint32_t row, uint32_t in_tile) {
  const mfab_rows_t &rows = job.rows;
  bool has_id = lane() < job.top_k;
  size_t entry = size_t{row} * job.top_k + lane();
  int64_t id = has_id ? route_id(&job, row, lane()) : -1;
  float weight = has_id && rows.weights ? rows.weights[entry] : 1;
  for (uint32_t i = lane(); i < rows.scale_count; i += 64) {
    const float *from = rows.scales + row * rows.scale_strides[0] + i * rows.scale_strides[1];
    bool has_second = i + 32 < rows.scale_count;
    float first = *from;
    float second = has_second ? from[32 * rows.scale_strides[1]] : 0;
    for (uint64_t left = slots.owners[in_tile]; left != 0;) {
      uint32_t rank = take_lowest(left);
      float *to =
          part_at<float>(job, rank, ROUTE_SCALES, size_t{slots.slot(rank, in_tile)} * job.scale_count + i);
      to[0] = first;
      if (has_second)
        to[32] = second;
    }
  }
  int owner = route_owner(&job, id);
  bool repeats = __match_any_sync(ALL_LANES, owner) & bits_below(lane());
  if (!has_id)
    return;
  if (owner < 0 && id != -1)
    route_note_bad_id(&job, row, id);
  job.places[entry] = owner < 0 ? int32_t{ROUTE_NOWHERE}
                                : owner << ROUTE_OWNER_SHIFT | (repeats ? ROUTE_REPEAT : 0) |
                                      int32_t(slots.slot(owner, in_tile));
  int32_t expert = owner < 0 ? -1 : int32_t(id - route_first_expert(&job, owner));
  for (uint64_t left = slots.owners[in_tile]; left != 0;) {
    uint32_t rank = take_lowest(left);
    size_t slot = slots.slot(rank, in_tile);
    *part_at<int32_t>(job, rank, ROUTE_EXPERTS, slot * job.top_k + lane()) = owner == int(rank) ? expert : -1;
    *part_at<float>(job, rank, ROUTE_WEIGHTS, slot * job.top_k + lane()) = owner == int(rank) ? weight : 0;
    if (lane() == 0)
      *part_at<int32_t>(job, rank, ROUTE_ORIGINS, slot) = int32_t(row);
  }
}

template <class Piece>
__device__ void send_tile(const route_job_t &job, const slots_t &slots, span_t tile) {
  uint32_t tasks = divide_up(job.row_bytes, Piece::BYTES) + 1; /* for each row; the first is its labels */
  for (uint32_t task = warp(); task < (tile.end - tile.begin) * tasks; task += warps()) {
    uint32_t in_tile = task / tasks;
    uint32_t row = tile.begin + in_tile;
    if (task % tasks == 0) {
      send_labels(job, slots, row, in_tile);
      continue;
    }
    Piece piece(static_cast<const unsigned char *>(job.rows.data) + row * job.rows.pitch, job.row_bytes,
                task % tasks - 1);
    for (uint64_t left = slots.owners[in_tile]; left != 0;) {
      uint32_t rank = take_lowest(left);
      size_t slot = slots.slot(rank, in_tile);
      piece.store(slots.rows[rank] + slot * job.row_bytes,
                  part_at<float>(job, rank, ROUTE_SCALES, slot * job.scale_count));
    }
  }
}

/* A grid of one block meets too, which saves a launch. */
template <class Piece>
__global__ void __launch_bounds__(THREADS, 2) send(const __grid_constant__ route_job_t job) {
  __shared__ slots_t slots;
  span_t span = block_span(job.rows.count);
  await_last_kernel();
  uint64_t present = ~mfab_load(&job.state->absent);
  if (threadIdx.x < job.ranks) {
    slots.firsts[threadIdx.x] = 0;
    slots.rows[threadIdx.x] = route_share_at(&job, threadIdx.x, ROUTE_ROWS);
  }
  __syncthreads();
  if (warp() > 0)
    slots.count_before(job, span.begin, present);
  for (uint32_t begin = span.begin; begin < span.end; begin += TILE_ROWS) {
    span_t tile = {begin, min(begin + TILE_ROWS, span.end)};
    if (warp() == 0)
      slots.plan(job, tile, present);
    __syncthreads();
    send_tile<Piece>(job, slots, tile);
    __syncthreads();
    for (uint32_t rank = lane(); warp() == 0 && rank < job.ranks; rank += 32)
      slots.firsts[rank] += __popc(slots.takers[rank]);
    __syncwarp();
  }
  if (blockIdx.x < gridDim.x - 1)
    return;
  __syncthreads();
  if (threadIdx.x < job.ranks)
    route_flight(&job)->sent[threadIdx.x] = slots.firsts[threadIdx.x];
  if (gridDim.x == 1)
    meet(job);
}

__global__ void meeting(const __grid_constant__ route_job_t job) {
  await_last_kernel();
  meet(job);
}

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
  await_last_kernel();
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

/* By whether the rows are cast, and whether they are aligned. */
const kernel_t SEND_KERNELS[2][2] = {{send<piece_t<uint8_t>>, send<piece_t<uint4>>},
                                     {send<cast_piece_t<false>>, send<cast_piece_t<true>>}};
const kernel_t STREAMING_SEND = send<piece_t<uint4, true>>;
const kernel_t GROUP_KERNELS[2] = {group<piece_t<uint8_t>>, group<piece_t<uint4>>};

mfab_status_t launch_send(const route_job_t *job, mfab_stream_t stream) {
  const mfab_rows_t &rows = job->rows;
  uint64_t bytes = uint64_t{rows.count} * rows.row_bytes;
  bool aligned = are_aligned(rows.data, rows.pitch, job->row_bytes);
  kernel_t kernel = aligned && !rows.to_fp8 && bytes >= STREAMING_BYTES ? STREAMING_SEND
                                                                        : SEND_KERNELS[rows.to_fp8][aligned];
  uint32_t blocks = bytes <= ONE_BLOCK_BYTES ? 1 : std::min(rows.count, 2 * job->multiprocessors);
  mfab_status_t status = launch(kernel, blocks, THREADS, job, stream);
  return status < 0 || blocks == 1 ? status : launch_meeting(job, stream);
}

mfab_status_t launch_groups(const route_job_t *job, mfab_stream_t stream) {
  uint32_t blocks = std::min(job->ranks * job->max_rows, 2 * job->multiprocessors);
  return launch(GROUP_KERNELS[are_aligned(job->groups.rows, job->row_bytes)], blocks, THREADS, job, stream);
}

/* Only code for sm_90 and later can await the last kernel, and only CUDA 12.3 and later can capture that. */
mfab_status_t load(bool *starts_early) {
  cudaFuncAttributes attributes = {};
  int driver = 0;
  mfab_status_t status =
      mfab_cuda_load(SEND_KERNELS[0][0], SEND_KERNELS[0][1], SEND_KERNELS[1][0], SEND_KERNELS[1][1],
                     STREAMING_SEND, GROUP_KERNELS[0], GROUP_KERNELS[1]);
  if (status >= 0)
    status = MFAB_CUDA(cudaFuncGetAttributes, &attributes, meeting);
  if (status >= 0)
    status = MFAB_CUDA(cudaDriverGetVersion, &driver);
  *starts_early = attributes.ptxVersion >= 90 && std::min(driver, CUDART_VERSION) >= 12030;
  return status < 0 ? status : load_combine();
}

mfab_status_t finish() {
  return mfab_cuda_check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

} // namespace

mfab_status_t launch_meeting(const route_job_t *job, mfab_stream_t stream) {
  return launch(meeting, 1, MFAB_ROUTE_MAX_RANKS, job, stream);
}

} // namespace mfab_route

const route_steps_t mfab_route_cuda = {mfab_route::launch_send,   mfab_route::launch_meeting,
                                       mfab_route::launch_groups, mfab_route::launch_answers,
                                       mfab_route::launch_sums,   mfab_route::load,
                                       mfab_route::finish};
