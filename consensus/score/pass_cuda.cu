/* A pass on the GPU.
 *
 * A small field is shortlisted by one block in one launch. A large one takes three. Its tiles are dealt into
 * about 4 K groups, and the K-th highest of the groups' maxima bounds the K-th highest key from below.
 * Keys are unique, so that leaves little more than K survivors however the scores tie or cluster. Each then
 * counts those above it. For a long list that is too slow: a fourth launch sorts them in chunks, and each
 * finds its place by a search of the other chunks. */
#include "consensus/score/block_select.cuh"
#include "consensus/score/pass.h"
#include "local/device/cuda_check.h"

#include <mailfab/device.cuh>

#include <algorithm>

namespace {

using namespace mfab::select;

constexpr uint32_t SMALL_FIELD = 4 * BLOCK;
constexpr uint32_t SLACK = 48; /* sorting this many more keys is cheaper than another pass of selection */
constexpr unsigned NARROW_BLOCK = 256;
constexpr unsigned CLAIM_RECORDS = 32;
constexpr unsigned RECORD_WORDS = sizeof(mfab_signal_t) / sizeof(uint4);
constexpr unsigned DEPTH = 4; /* loads that a thread keeps in flight */

static_assert(CLAIM_RECORDS * RECORD_WORDS == NARROW_BLOCK, "a thread loads one word of a claim");
static_assert(BLOCK * MFAB_LIST_BYTES_PER_TILE <= SMALL_FIELD * sizeof(uint64_t),
              "the list reuses the keys' room");

#define PASS const __grid_constant__ mfab_pass_t pass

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

/* A kernel that launch_behind starts must call this before it touches global memory. */
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ void add_to(uint64_t *counter, uint32_t amount) {
  if (amount)
    atomicAdd(reinterpret_cast<unsigned long long *>(counter), amount);
}

__global__ void change_pins(mfab_pin_t *pins, const mfab_pin_change_t *changes, uint32_t count) {
  uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count)
    mfab_change_pin(pins, changes[i]);
}

__global__ void change_holds(uint32_t *holds, const mfab_hold_change_t *changes, uint32_t count) {
  uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count)
    holds[changes[i].index] = changes[i].hold;
}

/* Returns this thread's count of what was ignored. A score given twice counts at its highest. */
__device__ uint32_t hear_claim(const mfab_pass_t &pass, const mfab_signal_t *signals, uint32_t count) {
  for (uint32_t sheet = 0; threadIdx.x < WARP && sheet < MFAB_SHEETS; sheet++) {
    const mfab_signal_t *signal = &signals[threadIdx.x];
    bool on_sheet =
        threadIdx.x < count && mfab_signal_is_timely(&pass, signal) && signal->round % MFAB_SHEETS == sheet;
    unsigned records = __popc(__ballot_sync(ALL_LANES, on_sheet));
    add_to(&pass.workspace->counts.on_sheet[sheet], threadIdx.x == 0 ? records : 0);
  }
  uint32_t ignored = 0;
  for (uint32_t i = threadIdx.x; i < count * MFAB_SIGNAL_SCORES; i += NARROW_BLOCK) {
    const mfab_signal_t *signal = &signals[i / MFAB_SIGNAL_SCORES];
    bool bad = false;
    if (uint32_t *cell = mfab_signal_cell(&pass, signal, i % MFAB_SIGNAL_SCORES, &bad))
      atomicMax(cell, mfab_reading(signal->scores[i % MFAB_SIGNAL_SCORES]));
    ignored += bad;
  }
  return ignored;
}

__global__ void __launch_bounds__(NARROW_BLOCK)
    hear_signals(PASS, const __grid_constant__ mfab_hearing_t hearing) {
  __shared__ mfab_signal_t signals[CLAIM_RECORDS];
  uint32_t *stale = mfab_sheet(&pass, pass.rules.round + MFAB_HEARD_ROUNDS);
  size_t stale_words = hearing.wipes ? mfab_sheet_words(&pass) : 0;
  for (size_t i = blockIdx.x * NARROW_BLOCK + threadIdx.x; i < stale_words; i += gridDim.x * NARROW_BLOCK)
    stale[i] = 0;

  uint32_t ignored = 0;
  for (uint32_t source = 0; source < MFAB_SOURCES; source++) {
    if (!hearing.subscriptions[source])
      continue;
    mfab::consumer mailbox(hearing.views[source]);
    uint32_t heard = 0;
    for (uint32_t count = CLAIM_RECORDS;
         count == CLAIM_RECORDS && heard < mfab_most_heard(&hearing, source);) {
      count = mailbox.try_pop_bulk(mfab::block(), signals, CLAIM_RECORDS);
      ignored += hear_claim(pass, signals, count);
      heard += count;
      __syncthreads();
    }
    add_to(&pass.workspace->counts.heard[source], threadIdx.x == 0 ? heard : 0);
  }
  add_to(&pass.workspace->counts.ignored, ignored);
}

/* By one block, whose earlier writes to the host this also publishes. */
__device__ __forceinline__ void write_receipt(const mfab_pass_t &pass, uint32_t shortlisted) {
  constexpr unsigned COUNTS = sizeof(mfab_counts_t) / sizeof(uint64_t);
  if (threadIdx.x < COUNTS)
    reinterpret_cast<uint64_t *>(&pass.receipt->counts)[threadIdx.x] =
        __ldcg(reinterpret_cast<const uint64_t *>(&pass.workspace->counts) + threadIdx.x);
  if (threadIdx.x == COUNTS)
    pass.receipt->shortlisted = shortlisted;
  __syncthreads();
  if (threadIdx.x == 0)
    mfab_store_release_system(&pass.receipt->pass, pass.number);
}

__global__ void report_counts(PASS) {
  write_receipt(pass, 0);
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
  await_previous_kernel();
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
  await_previous_kernel();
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
  await_previous_kernel();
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
  await_previous_kernel();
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

mfab_status_t launched() {
  return mfab_cuda_check(cudaGetLastError(), "launching a consensus kernel");
}

unsigned blocks_for(uint64_t items, unsigned per_block, unsigned most) {
  return static_cast<unsigned>(std::clamp<uint64_t>((items + per_block - 1) / per_block, 1, most));
}

/* Lets the launch overlap the end of the stream's previous kernel, where the kernel can wait for that. */
template <class... Arguments>
mfab_status_t launch_behind(void (*kernel)(mfab_pass_t, Arguments...), unsigned blocks, unsigned threads,
                            cudaStream_t stream, const mfab_pass_t &pass, Arguments... arguments) {
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {blocks, threads, 0, stream, &overlap, pass.overlaps_launches ? 1U : 0U};
  return mfab_cuda_check(cudaLaunchKernelEx(&config, kernel, pass, arguments...),
                         "launching a consensus kernel");
}

/* A GPU may run code that was built for an older one, so the code is asked, and not the GPU. */
mfab_status_t prepare(mfab_pass_t *pass) {
  cudaFuncAttributes code = {};
  mfab_status_t status = MFAB_CUDA(cudaFuncGetAttributes, &code, sort_chunks);
  if (status < 0)
    return status;
  pass->overlaps_launches = code.ptxVersion >= 90;
  return mfab_cuda_load(change_pins, change_holds, hear_signals, report_counts, shortlist_small,
                        find_maxima<input::any>, find_maxima<input::plain_map>, limit_producers,
                        gather_survivors<input::any>, gather_survivors<input::plain_map>,
                        count_places<input::any>, count_places<input::plain_map>, write_shortlist);
}

mfab_status_t pin(mfab_pin_t *pins, const mfab_pin_change_t *changes, uint32_t count, mfab_stream_t stream) {
  change_pins<<<blocks_for(count, NARROW_BLOCK, count), NARROW_BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(
      pins, changes, count);
  return launched();
}

mfab_status_t hold(uint32_t *holds, const mfab_hold_change_t *changes, uint32_t count, mfab_stream_t stream) {
  change_holds<<<blocks_for(count, NARROW_BLOCK, count), NARROW_BLOCK, 0,
                 static_cast<cudaStream_t>(stream)>>>(holds, changes, count);
  return launched();
}

mfab_status_t hear(const mfab_pass_t *pass, const mfab_hearing_t *hearing, mfab_stream_t stream) {
  uint64_t wiped_records = hearing->wipes ? mfab_sheet_words(pass) / (4 * MFAB_SIGNAL_SCORES) : 0;
  unsigned blocks =
      blocks_for(std::max(hearing->expected + 1, wiped_records), CLAIM_RECORDS, 4 * pass->multiprocessors);
  hear_signals<<<blocks, NARROW_BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(*pass, *hearing);
  return launched();
}

mfab_status_t report(const mfab_pass_t *pass, mfab_stream_t stream) {
  report_counts<<<1, WARP, 0, static_cast<cudaStream_t>(stream)>>>(*pass);
  return launched();
}

template <input Input>
mfab_status_t shortlist_large(const mfab_pass_t &pass, uint32_t wanted, bool stored, cudaStream_t stream) {
  uint32_t sets = mfab_group_sets(wanted);
  uint32_t strands = mfab_strands(sets * MFAB_GROUPS_PER_SET, pass.field.tiles);
  unsigned most_blocks = pass.multiprocessors;
  find_maxima<Input><<<sets * MFAB_GROUPS_PER_SET / WARP, BLOCK, 0, stream>>>(
      pass, stored ? key_source::stored : key_source::computed);
  mfab_status_t status = launched();
  if (status >= 0)
    status = launch_behind(gather_survivors<Input>, blocks_for(strands, DEPTH * BLOCK, most_blocks), BLOCK,
                           stream, pass, sets, stored);
  if (status < 0)
    return status;
  if (wanted <= BLOCK) {
    uint32_t usual = wanted + wanted / 4 + 2 * SLACK; /* survivors, each of which takes a warp */
    return launch_behind(count_places<Input>, blocks_for(usual, BLOCK / WARP, most_blocks), BLOCK, stream,
                         pass);
  }
  uint32_t likely = std::min(2 * wanted + 2 * BLOCK, pass.field.tiles);
  status = launch_behind(sort_chunks, blocks_for(likely, BLOCK, most_blocks), BLOCK, stream, pass);
  if (status < 0)
    return status;
  return launch_behind(write_shortlist, blocks_for(likely, NARROW_BLOCK, 4 * most_blocks), NARROW_BLOCK,
                       stream, pass);
}

mfab_status_t shortlist(const mfab_pass_t *pass, mfab_stream_t on) {
  cudaStream_t stream = static_cast<cudaStream_t>(on);
  uint32_t tiles = pass->field.tiles;
  uint32_t wanted = std::min(pass->rules.focus, tiles);
  unsigned maxima_blocks = mfab_group_sets(wanted) * MFAB_GROUPS_PER_SET / WARP;
  bool stored = mfab_rules_limit_producers(&pass->rules);
  if (tiles && (stored || !wanted)) /* for the keys, or just for the count of bad scores */
    find_maxima<input::any><<<maxima_blocks, BLOCK, 0, stream>>>(*pass, key_source::computed_and_kept);
  if (!wanted)
    return report(pass, on);
  if (stored)
    limit_producers<<<pass->field.plot_count, BLOCK, 0, stream>>>(*pass);
  if (tiles <= SMALL_FIELD && wanted <= BLOCK) {
    shortlist_small<<<1, BLOCK, 0, stream>>>(*pass, stored);
    return launched();
  }
  if (pass->field.map && !stored)
    return shortlist_large<input::plain_map>(*pass, wanted, stored, stream);
  return shortlist_large<input::any>(*pass, wanted, stored, stream);
}

} // namespace

const mfab_pass_ops_t mfab_pass_ops_cuda = {prepare, pin, hold, hear, shortlist, report};
