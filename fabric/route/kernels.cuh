/* What the router's kernels share: the meeting, and how they are launched.
 *
 * Only a meeting spins, and it takes one block. So a rank that waits leaves its GPU to other work, which may
 * be the very work that it waits for. */
#ifndef MFAB_ROUTE_KERNELS_CUH
#define MFAB_ROUTE_KERNELS_CUH

#include "fabric/route/notes.h"
#include "local/device/cuda_check.h"

#include <mailfab/detail/clock.cuh>

#include <algorithm>

namespace mfab_route {

constexpr unsigned ALL_LANES = ~0U;
constexpr uint32_t THREADS = 512;
constexpr uint64_t ONE_BLOCK_BYTES = 32 << 10; /* up to here, a launch less is worth more than more blocks */
constexpr uint64_t STREAMING_BYTES = 16 << 20; /* so many rows cannot stay in L2, and had best leave first */

mfab_status_t launch_meeting(const route_job_t *job, mfab_stream_t stream);
mfab_status_t launch_answers(const route_job_t *job, mfab_stream_t stream);
mfab_status_t launch_sums(const route_job_t *job, mfab_stream_t stream);
mfab_status_t load_combine();

using kernel_t = void (*)(route_job_t);

/* The kernel may start early, so it must call mfab_await_previous_kernel. */
inline mfab_status_t launch(kernel_t kernel, uint32_t blocks, uint32_t threads, const route_job_t *job,
                            mfab_stream_t stream) {
  void *arguments[] = {const_cast<route_job_t *>(job)};
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {dim3(blocks), dim3(threads),    0, static_cast<cudaStream_t>(stream),
                               &early,       job->starts_early};
  return MFAB_CUDA(cudaLaunchKernelExC, &config, reinterpret_cast<const void *>(kernel), arguments);
}

template <class... Values>
bool are_aligned(Values... values) {
  return (... | uint64_t(values)) % sizeof(uint4) == 0;
}

__host__ __device__ inline uint32_t divide_up(uint32_t count, uint32_t step) {
  return (count + step - 1) / step;
}

struct span_t {
  uint32_t begin;
  uint32_t end;
};

/* This block's run of `count` rows. */
__device__ inline span_t block_span(uint32_t count) {
  uint32_t each = count / gridDim.x;
  uint32_t longer = count % gridDim.x;
  uint32_t begin = blockIdx.x * each + min(blockIdx.x, longer);
  return {begin, begin + each + (blockIdx.x < longer)};
}

__device__ inline uint32_t lane() {
  return threadIdx.x % 32;
}

__device__ inline uint32_t warp() {
  return threadIdx.x / 32;
}

__device__ inline uint32_t warps() {
  return blockDim.x / 32;
}

__device__ inline uint32_t bits_below(uint32_t bit) {
  return (1U << bit) - 1;
}

__device__ inline uint32_t warp_prefix_sum(uint32_t value) {
  for (uint32_t step = 1; step < 32; step *= 2) {
    uint32_t earlier = __shfl_up_sync(ALL_LANES, value, step);
    value += lane() >= step ? earlier : 0;
  }
  return value;
}

/* The rows that have arrived, numbered through all senders. */
struct arrivals_t {
  uint32_t starts[MFAB_ROUTE_MAX_RANKS + 1];

  /* By the whole block. */
  __device__ void count(const route_job_t &job) {
    if (warp() == 0) {
      const int32_t *counts = route_flight(&job)->counts;
      uint32_t low = counts[lane()];
      uint32_t high = counts[lane() + 32];
      low = warp_prefix_sum(low);
      high = warp_prefix_sum(high) + __shfl_sync(ALL_LANES, low, 31);
      starts[lane() + 1] = low;
      starts[lane() + 33] = high;
      if (lane() == 0)
        starts[0] = 0;
    }
    __syncthreads();
  }

  __device__ uint32_t total() const { return starts[MFAB_ROUTE_MAX_RANKS]; }

  /* Searches on from `sender`. */
  __device__ uint32_t sender_of(uint32_t row, uint32_t sender = 0) const {
    while (row >= starts[sender + 1])
      sender++;
    return sender;
  }
};

static __device__ __noinline__ uint64_t await_slowly(const route_job_t &job, uint32_t peer, uint32_t stamp) {
  const route_post_t *post = route_post(&job, job.rank, peer);
  uint64_t start_ns = mfab_gpu_clock_ns();
  uint64_t *seen = &route_flight(&job)->stalls[peer];
  for (bool said = false; mfab_load_system(&post->gone) == 0; __nanosleep(200)) {
    uint64_t note = mfab_poll_system(&post->notes[job.flight][job.phase]);
    uint64_t stalled = mfab_load_system(&post->stalled);
    if (route_note_stamp(note) == stamp) {
      *seen = stalled;
      return note;
    }
    uint64_t waited_ns = mfab_excess(mfab_gpu_clock_ns(), start_ns);
    if (route_is_late(&job, waited_ns, stalled != *seen))
      break;
    if (said || waited_ns < job.timeout_ns / 2)
      continue;
    said = true;
    for (uint32_t other = 0; other < job.ranks; other++)
      if (route_is_mapped(&job, other) && other != peer)
        mfab_store_system(&route_post(&job, other, job.rank)->stalled, start_ns);
  }
  return ROUTE_NO_NOTE;
}

/* Partner: [note]. */
__device__ inline uint64_t await(const route_job_t &job, uint32_t peer, uint32_t stamp) {
  constexpr int QUICK_POLLS = 256;
  const route_post_t *post = route_post(&job, job.rank, peer);
  for (int poll = 0; poll < QUICK_POLLS; poll++) {
    uint64_t gone = mfab_load_system(&post->gone);
    uint64_t note = mfab_poll_system(&post->notes[job.flight][job.phase]);
    uint64_t stalled = mfab_load_system(&post->stalled);
    if (gone != 0 || route_note_stamp(note) == stamp) {
      route_flight(&job)->stalls[peer] = stalled;
      return gone != 0 ? ROUTE_NO_NOTE : note;
    }
  }
  return await_slowly(job, peer, stamp);
}

/* By a whole block of at least 64 threads, with one for each peer. */
__device__ inline void meet(const route_job_t &job) {
  uint32_t peer = threadIdx.x;
  bool absent = false;
  uint32_t stamp = 0;
  if (peer < job.ranks) {
    absent = mfab_load(&job.state->absent) >> peer & 1;
    stamp = job.tells ? route_tell(&job, peer, absent) : route_flight(&job)->stamps[peer];
  }
  __syncwarp(); /* no lane may spin while another has yet to tell */
  if (peer >= job.ranks || !job.hears)
    return;
  uint64_t note = ROUTE_NO_NOTE;
  if (job.hosted)
    note = mfab_load_system(&job.board->incoming[job.flight][job.phase][peer]);
  else if (!absent)
    note = await(job, peer, stamp);
  mfab_acquire_polled();
  route_hear(&job, peer, absent, note);
}

} // namespace mfab_route

#endif
