/* The kernel that sends rows to the ranks of their experts. A row's slot is the number of earlier rows with
 * the same destination. Each block counts those for itself, which costs little beside the rows' bytes, and so
 * no block waits for another. */
#ifndef MFAB_ROUTE_SEND_CUH
#define MFAB_ROUTE_SEND_CUH

#include "fabric/route/kernels.cuh"

namespace mfab_route {
namespace {

constexpr uint32_t TILE_ROWS = 32; /* a lane for each */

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
  mfab_await_previous_kernel();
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

} // namespace
} // namespace mfab_route

#endif
