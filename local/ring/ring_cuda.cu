/* The kernels behind the host's pushes and pops. */
#include "local/device/cuda_check.h"
#include "local/ring/ring_queries.h"
#include "local/ring/ring_relink.h"

#include <mailfab/device.cuh>

#include <algorithm>

namespace {

using mfab::detail::copy_words;
using mfab::detail::span_words;

constexpr unsigned BLOCK = 512;
constexpr int COPY_DEPTH = 2; /* many short blocks keep DRAM busier than few deep ones */
constexpr size_t CHUNK_WORDS = BLOCK * COPY_DEPTH;
constexpr size_t ONE_BLOCK_BYTES = 128 << 10; /* beyond this, three launches beat one */
constexpr unsigned BLOCKS_PER_MULTIPROCESSOR = 512;
constexpr unsigned MOST_RESIDENT_BLOCKS = MFAB_RESIDENT_THREADS / BLOCK;
constexpr unsigned CLAIMS = 64;
constexpr unsigned MOST_SPANS = 16;

/* A long transfer is claimed by one kernel, copied by a second and finished by a third. Which place they
 * meet in is fixed at launch, so a replayed graph can find it taken; the first kernel then does it all. */
struct long_claim {
  unsigned long long owner;
  uint32_t span_count; /* only a pop from an inbox has more than one */
  mfab::span spans[MOST_SPANS];
};

/* `done` counts the records of the transfer before these slots. */
template <bool Sender>
struct pusher : mfab::producer {
  static constexpr bool MERGES = false;
  using producer::finish;
  using producer::producer;

  __device__ mfab::span begin(uint64_t count) { return claim_as<Sender>(mfab::block(), count); }

  template <int Depth>
  __device__ static void move(const mfab_transfer_t &job, mfab::span slots, uint64_t, size_t first,
                              size_t words) {
    if (Sender && slots.records != job.ring.records) /* the slots are the only target's */
      return pusher<false>::template move<Depth>(job, slots, 0, first, words);
    span_words ring(job.ring, slots);
    slot_store<Sender> store_slot(job.ring, slots);
    auto store = [&](size_t i, uint4 word) { store_slot(ring + (first + i), word); };
    if (job.payload_bytes == job.ring.record_bytes) {
      const uint4 *from = reinterpret_cast<const uint4 *>(job.buffer) + first;
      copy_words<Depth>(
          words, threadIdx.x, blockDim.x, [&](size_t i) { return from[i]; }, store);
      return;
    }
    unsigned log_words = job.ring.record_bytes == 128 ? 3 : 4;
    for (size_t i = threadIdx.x; i < words; i += blockDim.x)
      store(i, mfab::detail::padded_word(job.buffer + ((first + i) >> log_words) * job.payload_bytes,
                                         job.payload_bytes, (first + i) * 16 & (job.ring.record_bytes - 1)));
  }

  __device__ uint32_t end(const mfab_transfer_t &job, mfab::span slots, uint64_t) {
    this->template finish<Sender>(mfab::block(), slots);
    if (slots.count < job.count)
      mfab::block().lead([&](mfab_team_t team) { mfab_ring_count_unmet(&ring_, team, job.unoffered); });
    return slots.count;
  }
};

template <bool Inbox>
struct popper : mfab::consumer {
  static constexpr bool MERGES = Inbox;
  using consumer::consumer;

  __device__ mfab::span begin(uint64_t count) { return claim_as<Inbox>(mfab::block(), count); }

  __device__ static uint4 *place(const mfab_transfer_t &job, uint64_t done) {
    return reinterpret_cast<uint4 *>(job.buffer + done * job.ring.record_bytes);
  }

  template <int Depth>
  __device__ static void move(const mfab_transfer_t &job, mfab::span slots, uint64_t done, size_t first,
                              size_t words) {
    span_words ring(job.ring, slots);
    copy_words<Depth>(
        words, threadIdx.x, blockDim.x, [&](size_t i) { return mfab::detail::load_slot(ring + (first + i)); },
        [&](size_t i, uint4 word) {
          place(job, done)[first + i] = word;
          for (uint32_t mirror = 0; !Inbox && mirror < job.mirror_count; mirror++)
            reinterpret_cast<uint4 *>(job.nearer_mirrors[mirror])[first + i] = word;
        });
  }

  __device__ uint32_t end(const mfab_transfer_t &job, mfab::span slots, uint64_t done) {
    return release_copied<Inbox>(mfab::block(), slots, place(job, done));
  }
};

__device__ size_t words_of(const mfab_transfer_t &job, mfab::span slots) {
  return size_t{slots.count} * (job.ring.record_bytes / 16);
}

/* Moves `slots` with this block alone, and from an inbox what more there is. `done` records came before. */
template <class End>
__device__ void conclude_alone(End &side, const mfab_transfer_t &job, mfab::span slots, uint64_t done) {
  for (uint64_t left = job.count - done;; slots = side.begin(left)) {
    if (slots.count > 0)
      End::template move<4>(job, slots, done, 0, words_of(job, slots));
    done += side.end(job, slots, done);
    left -= slots.count;
    if (!End::MERGES || slots.count == 0 || left == 0)
      break;
  }
  __syncthreads();
  if (threadIdx.x == 0)
    mfab_store_release_system(job.moved, done);
}

template <class End>
__global__ void __launch_bounds__(BLOCK, 1)
    begin_transfer(const __grid_constant__ mfab_transfer_t job, long_claim *claim, uint64_t id) {
  End side(job.ring);
  for (uint32_t mirror = threadIdx.x; mirror < job.mirror_count; mirror += BLOCK)
    job.nearer_mirrors[mirror] = job.mirrors[mirror];
  mfab::span slots = side.begin(job.count);
  /* An overrun moves the records behind it, so a lossy pop shares out only its first span. */
  bool gathers = End::MERGES && !job.ring.lossy;
  bool is_long = gathers ? slots.count > 0 : words_of(job, slots) * 16 > ONE_BLOCK_BYTES;
  if (!__syncthreads_or(threadIdx.x == 0 && claim && is_long && atomicCAS(&claim->owner, 0, id) == 0))
    return conclude_alone(side, job, slots, 0);
  uint32_t count = 0;
  for (uint64_t left = job.count; slots.count > 0; slots = side.begin(left)) {
    if (threadIdx.x == 0)
      claim->spans[count] = slots;
    left -= slots.count;
    if (++count == MOST_SPANS || !gathers || left == 0)
      break;
  }
  if (threadIdx.x == 0)
    claim->span_count = count;
}

template <class End>
__global__ void __launch_bounds__(BLOCK, MOST_RESIDENT_BLOCKS)
    copy_transfer(const __grid_constant__ mfab_transfer_t job, const long_claim *claim, uint64_t id) {
  uint32_t span_count = End::MERGES ? claim->span_count : 1;
  mfab::span slots = claim->spans[0];
  if (claim->owner != id)
    return;
  uint64_t done = 0;
  for (uint32_t number = 1;; slots = claim->spans[number++]) {
    size_t words = words_of(job, slots);
    for (size_t first = blockIdx.x * CHUNK_WORDS; first < words; first += gridDim.x * CHUNK_WORDS)
      End::template move<COPY_DEPTH>(job, slots, done, first, mfab_min(CHUNK_WORDS, words - first));
    done += slots.count;
    if (number >= span_count)
      break;
  }
}

template <class End>
__global__ void __launch_bounds__(BLOCK, 1)
    end_transfer(const __grid_constant__ mfab_transfer_t job, long_claim *claim, uint64_t id) {
  uint32_t span_count = claim->span_count;
  if (claim->owner != id)
    return;
  End side(job.ring);
  uint64_t done = 0;
  for (uint32_t number = 0; number < span_count; number++)
    done += side.end(job, claim->spans[number], done);
  __syncthreads();
  if (threadIdx.x == 0)
    atomicExch(&claim->owner, 0);
  if constexpr (End::MERGES)
    if (done < job.count && (span_count == MOST_SPANS || job.ring.lossy))
      return conclude_alone(side, job, side.begin(job.count - done), done);
  if (threadIdx.x == 0)
    mfab_store_release_system(job.moved, done);
}

__global__ void __launch_bounds__(BLOCK, 1) fill_span(const __grid_constant__ mfab_ring_fill_t fill) {
  pusher<true> side(fill.ring);
  mfab_transfer_t job = {fill.ring, const_cast<unsigned char *>(fill.records), fill.ring.record_bytes};
  if (fill.records)
    pusher<true>::move<4>(job, fill.span, 0, 0, words_of(job, fill.span));
  side.finish<true>(mfab::block(), fill.span);
  __syncthreads();
  if (threadIdx.x == 0)
    mfab_store_release_system(fill.done, 1);
}

__global__ void answer_query(const __grid_constant__ mfab_ring_query_t query) {
  mfab_ring_answer(&query, mfab::warp().team);
}

template <bool Whole>
__global__ void __launch_bounds__(2 * BLOCK) flush_backlog(mfab_backlog_t backlog) {
  mfab::producer out(Whole ? mfab::detail::only_whole(backlog.ring) : backlog.ring);
  uint64_t taken = mfab::block().decide([&](mfab_team_t) { return mfab_load_system(backlog.taken); });
  for (bool room = true; room && taken < backlog.written;) {
    uint64_t slot = taken % backlog.capacity;
    uint64_t run = mfab_min(backlog.written - taken, backlog.capacity - slot);
    uint32_t pushed = out.try_push_bulk(mfab::block(), backlog.records + slot * out.record_bytes(), run);
    taken += pushed;
    room = pushed == run;
  }
  if (threadIdx.x == 0)
    mfab_store_release_system(backlog.taken, taken);
}

__global__ void apply_change(mfab_ring_change_t change) {
  bool accepted = mfab_ring_apply(&change, mfab::warp().team);
  if (threadIdx.x == 0)
    mfab_store_release_system(change.accepted, accepted);
}

mfab_status_t launched() {
  return mfab_cuda_check(cudaGetLastError(), "launching a mailbox kernel");
}

template <class... Ends>
mfab_status_t load_kernels() {
  return mfab_cuda_load(begin_transfer<Ends>..., copy_transfer<Ends>..., end_transfer<Ends>...,
                        flush_backlog<true>, flush_backlog<false>, fill_span, answer_query);
}

mfab_status_t prepare(mfab_pbm_t *pbm) {
  mfab_status_t status = load_kernels<pusher<false>, pusher<true>, popper<false>, popper<true>>();
  if (status < 0)
    return status;
  return mfab_memory_alloc(pbm->device, MFAB_MEMORY_DEVICE, CLAIMS * sizeof(long_claim), &pbm->claims);
}

mfab_status_t change_sides(const mfab_ring_change_t *change, mfab_stream_t stream) {
  apply_change<<<1, 32, 0, static_cast<cudaStream_t>(stream)>>>(*change);
  return launched();
}

template <class End>
mfab_status_t launch_transfer(mfab_pbm_t *pbm, const mfab_transfer_t &job, cudaStream_t stream) {
  uint64_t most = End::MERGES ? MFAB_PBM_MAX_CAPACITY : job.ring.capacity;
  size_t bytes = std::min(job.count, most) * job.ring.record_bytes;
  if (bytes <= ONE_BLOCK_BYTES) {
    begin_transfer<End><<<1, BLOCK, 0, stream>>>(job, nullptr, 0);
    return launched();
  }
  uint64_t id = __atomic_add_fetch(&pbm->transfers, 1, __ATOMIC_RELAXED);
  long_claim *claim = static_cast<long_claim *>(pbm->claims) + id % CLAIMS;
  size_t blocks = std::min<size_t>((bytes / 16 + CHUNK_WORDS - 1) / CHUNK_WORDS,
                                   pbm->device->info.multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
  begin_transfer<End><<<1, BLOCK, 0, stream>>>(job, claim, id);
  copy_transfer<End><<<blocks, BLOCK, 0, stream>>>(job, claim, id);
  end_transfer<End><<<1, BLOCK, 0, stream>>>(job, claim, id);
  return launched();
}

mfab_status_t transfer(mfab_pbm_t *pbm, const mfab_transfer_t *job, mfab_stream_t stream) {
  bool whole = job->ring.layout == MFAB_RING_WHOLE;
  auto push = whole ? launch_transfer<pusher<false>> : launch_transfer<pusher<true>>;
  auto pop = whole ? launch_transfer<popper<false>> : launch_transfer<popper<true>>;
  return (job->ring.side == MFAB_PUSH_SIDE ? push : pop)(pbm, *job, static_cast<cudaStream_t>(stream));
}

mfab_status_t flush(const mfab_backlog_t *backlog, mfab_stream_t stream) {
  auto kernel = backlog->ring.layout == MFAB_RING_WHOLE ? flush_backlog<true> : flush_backlog<false>;
  kernel<<<1, 2 * BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(*backlog);
  return launched();
}

mfab_status_t query(const mfab_ring_query_t *job, mfab_stream_t stream) {
  answer_query<<<1, 32, 0, static_cast<cudaStream_t>(stream)>>>(*job);
  return launched();
}

mfab_status_t fill(const mfab_ring_fill_t *job, mfab_stream_t stream) {
  size_t words = job->records ? size_t{job->span.count} * job->ring.record_bytes / 16 : job->span.count;
  unsigned threads = std::min<size_t>((words + 31) / 32 * 32, BLOCK);
  fill_span<<<1, threads, 0, static_cast<cudaStream_t>(stream)>>>(*job);
  return launched();
}

} // namespace

const mfab_ring_ops_t mfab_ring_ops_cuda = {prepare, change_sides, transfer, flush, query, fill};
