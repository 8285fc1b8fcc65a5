/* The kernels that shortlist a field's best tiles.
 *
 * A small field is shortlisted by one block in one launch. A large one takes three. Its tiles are dealt into
 * about 4 K groups, and the K-th highest of the groups' maxima bounds the K-th highest key from below.
 * Keys are unique, so that leaves little more than K survivors however the scores tie or cluster. Each then
 * counts those above it. For a long list that is too slow: a fourth launch sorts them in chunks, and each
 * finds its place by a search of the other chunks. */
#ifndef MFAB_CONSENSUS_SHORTLISTING_CUH
#define MFAB_CONSENSUS_SHORTLISTING_CUH

#include "consensus/score/pass.cuh"

namespace {

constexpr uint32_t SMALL_FIELD = 4 * BLOCK;
constexpr uint32_t SLACK = 48; /* sorting this many more keys is cheaper than another pass of selection */
constexpr unsigned DEPTH = 4;  /* loads that a thread keeps in flight */

static_assert(BLOCK * MFAB_LIST_BYTES_PER_TILE <= SMALL_FIELD * sizeof(uint64_t),
              "the list reuses the keys' room");

/* What a kernel is built for. Without the observers' medians it needs half the registers, so that two blocks
 * fit a multiprocessor. A plain map is one whose keys are not stored. */
enum class input { any, plain_map };

#define KERNEL_FOR(input_kind)                                                                               \
  __launch_bounds__(BLOCK, (input_kind) == input::plain_map ? MFAB_RESIDENT_THREADS / BLOCK : 1)

/* Shows the compiler that a map has no observers. */
template <input Input>
__device__ __forceinline__ decltype(auto) pruned(const mfab_pass_t &pass) {
  if constexpr (Input == input::plain_map) {
    mfab_pass_t copy = pass;
    copy.rules.observers = 0;
    return copy;
  } else {
    return pass;
  }
}

/* Fills `keys` for up to DEPTH tiles; those past the field get 0. */
__device__ __forceinline__ void load_keys(const mfab_pass_t &pass, bool stored,
                                          const uint32_t (&indices)[DEPTH], uint64_t (&keys)[DEPTH]) {
  const mfab_field_t &field = pass.field;
  if (stored) {
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++)
      keys[i] = indices[i] < field.tiles ? pass.keys[indices[i]] : 0;
    return;
  }
  uint32_t readings[DEPTH] = {};
  if (field.map) {
    float scores[DEPTH];
    uint32_t ignored = 0;
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++)
      scores[i] = indices[i] < field.tiles ? field.map[indices[i]] : 0;
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++) {
      readings[i] = mfab_reading(scores[i]);
      ignored += mfab_score_is_bad(scores[i]);
    }
    add_to(&pass.workspace->counts.ignored, ignored);
  } else {
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++)
      readings[i] = indices[i] < field.tiles ? mfab_fuse(&pass.rules, &field, indices[i]) : 0;
  }
#pragma unroll
  for (unsigned i = 0; i < DEPTH; i++)
    keys[i] = indices[i] < field.tiles ? mfab_tile_key(&pass.rules, &field, indices[i], readings[i]) : 0;
}

__global__ void __launch_bounds__(BLOCK) shortlist_small(PASS, bool stored) {
  static_assert(SMALL_FIELD == DEPTH * BLOCK, "each thread loads its keys at once");
  __shared__ uint64_t scratch[SMALL_FIELD];
  __shared__ uint64_t survivors[BLOCK];
  __shared__ uint32_t survivor_count;
  uint32_t indices[DEPTH];
  uint64_t keys[DEPTH];
#pragma unroll
  for (unsigned i = 0; i < DEPTH; i++)
    indices[i] = i * BLOCK + threadIdx.x;
  load_keys(pass, stored, indices, keys);
#pragma unroll
  for (unsigned i = 0; i < DEPTH; i++)
    scratch[indices[i]] = keys[i];
  if (threadIdx.x == 0)
    survivor_count = 0;

  uint32_t wanted = min(pass.rules.focus, BLOCK);
  uint64_t bound = find_bound(scratch, pass.field.tiles, wanted, min(SLACK, BLOCK - wanted));
#pragma unroll
  for (unsigned i = 0; i < DEPTH; i++)
    append(survivors, &survivor_count, keys[i], keys[i] >= bound);
  __syncthreads();
  uint64_t key =
      sort_falling(threadIdx.x < survivor_count ? survivors[threadIdx.x] : 0, survivor_count, scratch);
  uint32_t count = min(survivor_count, wanted);
  __syncthreads();

  /* Staged, so that the bus carries whole lines. */
  if (threadIdx.x < count)
    mfab_enlist(&pass.rules, &pass.field, mfab_list_in(scratch, count), threadIdx.x, key);
  __syncthreads();
  for (uint32_t i = threadIdx.x; i * sizeof(uint64_t) < count * MFAB_LIST_BYTES_PER_TILE; i += BLOCK)
    pass.shortlist[i] = scratch[i];
  write_receipt(pass, count);
}

/* The tiles lie in rows of one for each group. Each row is turned by its own amount, so that a column of an
 * image does not fall into one group. Every 32nd row of a group makes a strand. */
__device__ __forceinline__ uint32_t tile_in(uint32_t groups, uint32_t group, uint32_t row) {
  uint32_t column = group + __umulhi(row * 0x9e3779b9U, groups);
  return row * groups + (column < groups ? column : column - groups);
}

enum class key_source { computed, computed_and_kept, stored };

/* Stores the maximum of each group, and after those of each strand. A thread takes a strand. */
template <input Input>
__global__ void KERNEL_FOR(Input) find_maxima(const __grid_constant__ mfab_pass_t given, key_source source) {
  static_assert(MFAB_STRANDS_PER_GROUP == BLOCK / WARP, "each warp takes a strand of the block's groups");
  __shared__ uint64_t maxima[WARP][WARP + 1];
  const mfab_pass_t &pass = pruned<Input>(given);
  source = Input == input::plain_map ? key_source::computed : source;
  uint32_t groups = gridDim.x * WARP;
  unsigned lane = threadIdx.x % WARP;
  unsigned warp = threadIdx.x / WARP;
  uint32_t group = blockIdx.x * WARP + lane;
  uint64_t highest = 0;
  for (uint32_t first_row = warp; first_row * groups < pass.field.tiles; first_row += DEPTH * WARP) {
    uint32_t indices[DEPTH];
    uint64_t keys[DEPTH];
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++)
      indices[i] = tile_in(groups, group, first_row + i * WARP);
    load_keys(pass, source == key_source::stored, indices, keys);
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++) {
      if (source == key_source::computed_and_kept && indices[i] < pass.field.tiles)
        pass.keys[indices[i]] = keys[i];
      highest = max(highest, keys[i]);
    }
  }
  if (warp * groups < pass.field.tiles)
    pass.maxima[(1 + warp) * groups + group] = highest;
  maxima[lane][warp] = highest;
  __syncthreads();
  highest = maxima[warp][lane];
#pragma unroll
  for (unsigned reach = WARP / 2; reach; reach /= 2)
    highest = max(highest, __shfl_xor_sync(ALL_LANES, highest, reach));
  if (lane == 0)
    pass.maxima[blockIdx.x * WARP + warp] = highest;
}

/* A block for each producer applies its cap, and its floor or exploration, to the stored keys. */
__global__ void __launch_bounds__(BLOCK) limit_producers(PASS) {
  mfab_plot_t plot = pass.field.plots[blockIdx.x];
  uint64_t *keys = pass.keys + plot.first;
  uint32_t cap = plot.cap < plot.tiles ? plot.cap : 0;
  uint32_t promotions = mfab_promotions(&pass.rules, &plot);
  if (!cap && !promotions)
    return;
  uint64_t kept = cap ? find_bound(keys, plot.tiles, cap, 0) : 1;
  uint64_t promoted = promotions ? find_bound(keys, plot.tiles, promotions, 0) : UINT64_MAX;
#pragma unroll 4
  for (uint32_t tile = threadIdx.x; tile < plot.tiles; tile += BLOCK)
    keys[tile] = mfab_limit_key(&pass.rules, &plot, keys[tile], kept, promoted);
}

/* Reads again only the strands whose maximum reaches the bound. Every block works the bound out for itself,
 * which is quicker than another launch. */
template <input Input>
__global__ void KERNEL_FOR(Input)
    gather_survivors(const __grid_constant__ mfab_pass_t given, uint32_t sets, bool stored) {
  __shared__ uint32_t hits[DEPTH * BLOCK];
  __shared__ uint32_t hit_count;
  const mfab_pass_t &pass = pruned<Input>(given);
  stored &= Input != input::plain_map;
  mfab_await_previous_kernel();
  const mfab_field_t &field = pass.field;
  uint32_t groups = sets * MFAB_GROUPS_PER_SET;
  uint32_t strands = mfab_strands(groups, field.tiles);
  uint32_t strand_rows =
      (field.tiles + MFAB_STRANDS_PER_GROUP * groups - 1) / (MFAB_STRANDS_PER_GROUP * groups);
  uint32_t wanted = (min(pass.rules.focus, field.tiles) + sets - 1) / sets;
  uint64_t bound = UINT64_MAX;
  for (uint32_t set = 0; set < sets; set++)
    bound =
        min(bound, find_bound(pass.maxima + set * MFAB_GROUPS_PER_SET, MFAB_GROUPS_PER_SET, wanted, SLACK));

  static_assert(MFAB_GROUPS_PER_SET % (DEPTH * BLOCK) == 0, "a block's share of the strands is whole");
  for (uint32_t first = blockIdx.x * DEPTH * BLOCK; first < strands; first += gridDim.x * DEPTH * BLOCK) {
    uint64_t maxima[DEPTH];
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++)
      maxima[i] = pass.maxima[groups + first + i * BLOCK + threadIdx.x];
    if (threadIdx.x == 0)
      hit_count = 0;
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++)
      append(hits, &hit_count, first + i * BLOCK + threadIdx.x, maxima[i] >= bound);
    __syncthreads();
    uint32_t suspects = hit_count * strand_rows;
    for (uint32_t i = threadIdx.x; i / WARP * WARP < suspects; i += BLOCK) {
      uint32_t index = UINT32_MAX;
      if (i < suspects) {
        uint32_t strand = hits[i / strand_rows];
        index = tile_in(groups, strand % groups, strand / groups + i % strand_rows * MFAB_STRANDS_PER_GROUP);
      }
      uint64_t key = 0;
      if (index < field.tiles)
        key = stored ? pass.keys[index]
                     : mfab_tile_key(&pass.rules, &field, index, mfab_fuse(&pass.rules, &field, index));
      append(pass.survivors, &pass.workspace->survivors, key, key >= bound);
    }
    __syncthreads();
  }
}

__global__ void __launch_bounds__(BLOCK) sort_chunks(PASS) {
  __shared__ uint64_t exchange[2 * BLOCK];
  mfab_await_previous_kernel();
  uint32_t survivors = pass.workspace->survivors;
  for (uint32_t first = blockIdx.x * BLOCK; first < survivors; first += gridDim.x * BLOCK) {
    uint32_t count = min(survivors - first, BLOCK);
    uint64_t key =
        sort_falling(threadIdx.x < count ? pass.survivors[first + threadIdx.x] : 0, count, exchange);
    if (threadIdx.x < count)
      pass.survivors[first + threadIdx.x] = key;
    __syncthreads();
  }
}

/* The keys above survivor `index`, or any number from `most` up. */
__device__ uint32_t place_of(const uint64_t *sorted, uint32_t survivors, uint32_t index, uint32_t most) {
  uint64_t key = sorted[index];
  uint32_t place = index % BLOCK;
  for (uint32_t first = 0; first < survivors && place < most; first += BLOCK) {
    if (first == index / BLOCK * BLOCK)
      continue;
    uint32_t count = min(survivors - first, BLOCK);
    uint32_t above = 0;
    for (uint32_t step = 1U << (31 - __clz(count)); step; step /= 2)
      above += above + step <= count && sorted[first + above + step - 1] > key ? step : 0;
    place += above;
  }
  return place;
}

/* The last block to finish sends the list to the host, so that the bus carries whole lines. */
template <int Depth>
__device__ __forceinline__ void send_list(const mfab_pass_t &pass, uint32_t count) {
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&pass.workspace->blocks_done, 1) == gridDim.x - 1))
    return;
  __threadfence();
  mfab::detail::copy_words<Depth>(
      (count * MFAB_LIST_BYTES_PER_TILE + sizeof(uint4) - 1) / sizeof(uint4), threadIdx.x, blockDim.x,
      [&](size_t i) { return __ldcg(reinterpret_cast<const uint4 *>(pass.staged) + i); },
      [&](size_t i, uint4 word) { reinterpret_cast<uint4 *>(pass.shortlist)[i] = word; });
  if (threadIdx.x == 0)
    pass.workspace->survivors = pass.workspace->blocks_done = 0;
  write_receipt(pass, count);
}

__global__ void __launch_bounds__(NARROW_BLOCK) write_shortlist(PASS) {
  mfab_await_previous_kernel();
  uint32_t survivors = pass.workspace->survivors;
  uint32_t count = min(survivors, pass.rules.focus);
  for (uint32_t i = blockIdx.x * NARROW_BLOCK + threadIdx.x; i < survivors; i += gridDim.x * NARROW_BLOCK) {
    uint32_t place = place_of(pass.survivors, survivors, i, count);
    if (place < count)
      mfab_enlist(&pass.rules, &pass.field, mfab_list_in(pass.staged, count), place, pass.survivors[i]);
  }
  send_list<8>(pass, count);
}

/* For a list of at most BLOCK tiles. Every block takes a copy of the best survivors, and each warp finds a
 * survivor's place by counting those above it. */
template <input Input>
__global__ void KERNEL_FOR(Input) count_places(const __grid_constant__ mfab_pass_t given) {
  __shared__ uint64_t rivals[2 * BLOCK];
  __shared__ uint32_t rival_count;
  const mfab_pass_t &pass = pruned<Input>(given);
  mfab_await_previous_kernel();
  uint32_t survivors = pass.workspace->survivors;
  uint32_t count = min(survivors, pass.rules.focus);
  uint64_t bound = survivors > 2 * BLOCK ? find_bound(pass.survivors, survivors, count, BLOCK) : 1;
  if (threadIdx.x == 0)
    rival_count = 0;
  __syncthreads();
  for (uint32_t i = threadIdx.x; i / WARP * WARP < survivors; i += BLOCK) {
    uint64_t key = i < survivors ? pass.survivors[i] : 0;
    append(rivals, &rival_count, key, key >= bound);
  }
  __syncthreads();
  for (uint32_t i = (blockIdx.x * BLOCK + threadIdx.x) / WARP; i < survivors; i += gridDim.x * BLOCK / WARP) {
    uint64_t key = pass.survivors[i];
    if (key < bound)
      continue;
    uint32_t above = 0;
    for (uint32_t rival = threadIdx.x % WARP; rival < rival_count; rival += WARP)
      above += rivals[rival] > key;
    uint32_t place = warp_running_sum(above);
    if (threadIdx.x % WARP == WARP - 1 && place < count)
      mfab_enlist(&pass.rules, &pass.field, mfab_list_in(pass.staged, count), place, key);
  }
  send_list<2>(pass, count);
}

} // namespace

#endif
