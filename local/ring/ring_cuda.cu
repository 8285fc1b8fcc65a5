/* The kernels behind the host's pushes and pops. */
#include "local/device/cuda_check.h"
#include "local/ring/ring_sides.h"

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
constexpr unsigned CLAIMS = 64;

/* A long transfer is claimed by one kernel, copied by a second and finished by a third. Which place they
 * meet in is fixed at launch, so a replayed graph can find it taken; the first kernel then does it all. */
struct long_claim {
  unsigned long long owner;
  mfab::span slots;
};

struct pusher : mfab::producer {
  using producer::producer;

  template <int Depth>
  __device__ static void move(const mfab_transfer_t &job, const span_words &ring, size_t first,
                              size_t words) {
    auto store = [&](size_t i, uint4 word) { mfab::detail::store_slot(ring + (first + i), word); };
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

  __device__ uint32_t end(const mfab_transfer_t &job, mfab::span slots) {
    publish(mfab::block(), slots);
    if (slots.count < job.count)
      mfab::block().lead([&](mfab_team_t team) { mfab_ring_count_unmet(&ring_, team, job.unoffered); });
    return slots.count;
  }
};

struct popper : mfab::consumer {
  using consumer::consumer;

  template <int Depth>
  __device__ static void move(const mfab_transfer_t &job, const span_words &ring, size_t first,
                              size_t words) {
    copy_words<Depth>(
        words, threadIdx.x, blockDim.x, [&](size_t i) { return mfab::detail::load_slot(ring + (first + i)); },
        [&](size_t i, uint4 word) {
          reinterpret_cast<uint4 *>(job.buffer)[first + i] = word;
          for (uint32_t mirror = 0; mirror < job.mirror_count; mirror++)
            reinterpret_cast<uint4 *>(job.nearer_mirrors[mirror])[first + i] = word;
        });
  }

  __device__ uint32_t end(const mfab_transfer_t &job, mfab::span slots) {
    return release_copied(mfab::block(), slots, reinterpret_cast<uint4 *>(job.buffer));
  }
};

template <class End>
__device__ void conclude(End &side, const mfab_transfer_t &job, mfab::span slots) {
  uint32_t moved = side.end(job, slots);
  if (threadIdx.x == 0)
    mfab_store_release_system(job.moved, moved);
}

template <class End>
__global__ void __launch_bounds__(BLOCK) begin_transfer(mfab_transfer_t job, long_claim *claim, uint64_t id) {
  End side(job.ring);
  for (uint32_t mirror = threadIdx.x; mirror < job.mirror_count; mirror += BLOCK)
    job.nearer_mirrors[mirror] = job.mirrors[mirror];
  mfab::span slots = side.claim(mfab::block(), job.count);
  span_words ring(job.ring, slots);
  bool hands_on =
      threadIdx.x == 0 && claim && ring.count * 16 > ONE_BLOCK_BYTES && atomicCAS(&claim->owner, 0, id) == 0;
  if (hands_on)
    claim->slots = slots;
  if (__syncthreads_or(hands_on))
    return;
  End::template move<4>(job, ring, 0, ring.count);
  conclude(side, job, slots);
}

template <class End>
__global__ void __launch_bounds__(BLOCK)
    copy_transfer(mfab_transfer_t job, const long_claim *claim, uint64_t id) {
  long_claim found = *claim;
  if (found.owner != id)
    return;
  span_words ring(job.ring, found.slots);
  for (size_t first = blockIdx.x * CHUNK_WORDS; first < ring.count; first += gridDim.x * CHUNK_WORDS)
    End::template move<COPY_DEPTH>(job, ring, first, mfab_min(CHUNK_WORDS, ring.count - first));
}

template <class End>
__global__ void __launch_bounds__(BLOCK) end_transfer(mfab_transfer_t job, long_claim *claim, uint64_t id) {
  long_claim found = *claim;
  if (found.owner != id)
    return;
  End side(job.ring);
  conclude(side, job, found.slots);
  if (threadIdx.x == 0)
    atomicExch(&claim->owner, 0);
}

__global__ void __launch_bounds__(2 * BLOCK) flush_backlog(mfab_backlog_t backlog) {
  mfab::producer out(backlog.ring);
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

mfab_status_t prepare(mfab_pbm_t *pbm) {
  mfab_status_t status =
      mfab_cuda_load(begin_transfer<pusher>, copy_transfer<pusher>, end_transfer<pusher>,
                     begin_transfer<popper>, copy_transfer<popper>, end_transfer<popper>, flush_backlog);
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
  size_t bytes = std::min<uint64_t>(job.count, job.ring.capacity) * job.ring.record_bytes;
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
  auto launch = job->ring.side == MFAB_PUSH_SIDE ? launch_transfer<pusher> : launch_transfer<popper>;
  return launch(pbm, *job, static_cast<cudaStream_t>(stream));
}

mfab_status_t flush(const mfab_backlog_t *backlog, mfab_stream_t stream) {
  flush_backlog<<<1, 2 * BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(*backlog);
  return launched();
}

} // namespace

const mfab_ring_ops_t mfab_ring_ops_cuda = {prepare, change_sides, transfer, flush};
