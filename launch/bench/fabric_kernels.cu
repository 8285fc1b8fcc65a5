#include "launch/bench/fabric_kernels.h"
#include "launch/bench/fabric_pulses.cuh"
#include "launch/gpu.h"

#include <mailfab/device.cuh>
#include <mailfab/lane.cuh>

namespace {

constexpr unsigned FLOOD_BLOCK = 256;
constexpr unsigned RECORD_QUADS = 8;

/* Word 0 is the time. */
__device__ uint64_t pulse_word(const fabric_pulses_t &pulses, uint32_t pulse, uint32_t word) {
  return link_word({0, pulses.generation, uint64_t{pulse} * LINK_RECORD_WORDS}, word);
}

__global__ void push_pulses(const __grid_constant__ mfab_pbm_view_t view, fabric_pulses_t pulses) {
  mfab::producer outbox(view);
  uint64_t start_ns = mfab_gpu_clock_ns();
  for (uint32_t pulse = 0; pulse < pulses.count; pulse++) {
    alignas(16) uint64_t record[LINK_RECORD_WORDS];
#pragma unroll
    for (uint32_t word = 1; word < LINK_RECORD_WORDS; word++)
      record[word] = pulse_word(pulses, pulse, word);
    await_pulse(pulses, start_ns, pulse);
    record[0] = mfab_gpu_clock_ns();
    if (!outbox.try_push(record, sizeof record))
      mfab_add(pulses.device_wrong, 1);
  }
}

/* `pop` gives a whole record to this thread. */
template <class Pop>
__device__ __forceinline__ void time_pulses(const fabric_pulses_t &pulses, const uint64_t *record, Pop pop) {
  uint64_t deadline_ns = mfab_gpu_clock_ns() + pulses.timeout_ns;
  uint32_t wrong = 0;
  uint32_t pulse = 0;
  for (unsigned polls = 1; pulse < pulses.count; polls++) {
    if (!pop()) {
      if (polls % POLLS_PER_CLOCK_READ == 0 && __any_sync(__activemask(), mfab_gpu_clock_ns() > deadline_ns))
        break;
      continue;
    }
    uint64_t age_ns = mfab_gpu_clock_ns() - record[0];
    bool intact = true;
#pragma unroll
    for (uint32_t word = 1; word < LINK_RECORD_WORDS; word++)
      intact &= record[word] == pulse_word(pulses, pulse, word);
    wrong += !intact;
    if (threadIdx.x == 0)
      pulses.ages_ns[pulse] = mfab_min(age_ns, UINT32_MAX);
    pulse++;
  }
  if (threadIdx.x == 0)
    mfab_add(pulses.device_wrong, wrong + pulses.count - pulse);
}

__global__ void pop_pulses(const __grid_constant__ mfab_pbm_view_t view, fabric_pulses_t pulses) {
  __shared__ alignas(16) uint64_t record[LINK_RECORD_WORDS];
  mfab::consumer inbox(view);
  time_pulses(pulses, record, [&] { return inbox.try_pop(record); });
}

/* A warp for each lane. */
__global__ void push_lane_pulses(const __grid_constant__ fabric_lanes_t lanes, fabric_pulses_t pulses) {
  __shared__ alignas(16) uint64_t records[FABRIC_MOST_PEERS][LINK_RECORD_WORDS];
  uint64_t *record = records[threadIdx.x / 32];
  uint32_t word = threadIdx.x % 32;
  mfab::lane lane(lanes.to[threadIdx.x / 32]);
  uint64_t start_ns = mfab_gpu_clock_ns();
  for (uint32_t pulse = 0; pulse < pulses.count; pulse++) {
    await_pulse(pulses, start_ns, pulse);
    __syncwarp();
    if (word < LINK_RECORD_WORDS)
      record[word] = word == 0 ? mfab_gpu_clock_ns() : pulse_word(pulses, pulse, word);
    __syncwarp();
    if (!lane.try_push(mfab::warp(), record) && word == 0)
      mfab_add(pulses.device_wrong, 1);
  }
}

__global__ void pop_lane_pulses(mfab_lane_view_t view, fabric_pulses_t pulses) {
  __shared__ alignas(16) uint64_t record[LINK_RECORD_WORDS];
  mfab::lane lane(view);
  time_pulses(pulses, record, [&] {
    __syncwarp();
    return lane.try_pop(mfab::warp(), record);
  });
}

/* Call between the polls of a block. False once the deadline has passed. */
__device__ bool pause(uint64_t deadline_ns) {
  __nanosleep(500);
  return !__syncthreads_or(mfab_gpu_clock_ns() > deadline_ns);
}

/* The blocks take their batches from a counter, so that none has to be resident. */
__device__ void push_flood(const fabric_flood_t &flood, uint64_t deadline_ns) {
  __shared__ uint64_t batch;
  mfab::producer outbox(flood.outbox);
  for (uint64_t next = threadIdx.x == 0 ? mfab_fetch_add(&flood.progress->next_batch, 1) : 0;;) {
    if (threadIdx.x == 0) {
      batch = next;
      next = mfab_fetch_add(&flood.progress->next_batch, 1);
    }
    __syncthreads();
    uint64_t first = batch * flood.batch;
    if (first >= flood.to_push)
      return;
    const uint4 *records =
        static_cast<const uint4 *>(flood.source) + first % flood.source_records * RECORD_QUADS;
    for (uint32_t pushed = 0; pushed < flood.batch;) {
      uint32_t taken =
          outbox.try_push_bulk(mfab::block(), records + pushed * RECORD_QUADS, flood.batch - pushed);
      pushed += taken;
      if (taken == 0 && !pause(deadline_ns))
        return;
    }
  }
}

struct sums {
  uint64_t squares;
  uint32_t popped;
  uint32_t torn;
};

/* Eight lanes read a record. Its first word says what the others must be. Streaming loads free the L2 cache
 * for the records that are still unread. */
__device__ void check_span(const mfab::consumer &inbox, mfab::span slots, uint32_t generation, sums &seen) {
  constexpr uint32_t DEPTH = 8;
  constexpr uint32_t STEP = FLOOD_BLOCK / RECORD_QUADS;
  uint32_t quad = threadIdx.x % RECORD_QUADS;
  for (uint32_t base = threadIdx.x / RECORD_QUADS; base - threadIdx.x / RECORD_QUADS < slots.count;
       base += DEPTH * STEP) {
    ulonglong2 held[DEPTH];
#pragma unroll
    for (uint32_t i = 0; i < DEPTH; i++) /* past the end, it reads the last record again */
      held[i] = __ldcs(
          static_cast<const ulonglong2 *>(inbox.record(slots, min(base + i * STEP, slots.count - 1))) + quad);
#pragma unroll
    for (uint32_t i = 0; i < DEPTH; i++) {
      uint64_t first = __shfl_sync(~0U, held[i].x, 0, RECORD_QUADS);
      seen.torn += held[i].x != first + 2 * quad || held[i].y != first + 2 * quad + 1 ||
                   (first >> 32 & 0xfffff) != (generation & 0xfffff);
      if (quad == 0 && base + i * STEP < slots.count) {
        seen.popped++;
        seen.squares += first * first;
      }
    }
  }
}

__device__ void pop_flood(const fabric_flood_t &flood, uint64_t deadline_ns) {
  mfab::consumer inbox(flood.inbox);
  fabric_progress_t *progress = flood.progress;
  sums seen = {};
  for (;;) {
    mfab::span slots = inbox.claim(mfab::block(), flood.pop_batch);
    check_span(inbox, slots, flood.generation, seen);
    inbox.release(mfab::block(), slots);
    if (slots.count > 0 && slots.position + slots.count == flood.pop_end && threadIdx.x == 0)
      mfab_store(&progress->finished, 1);
    if (slots.count == 0 &&
        (__syncthreads_or(threadIdx.x == 0 && mfab_load(&progress->finished)) || !pause(deadline_ns)))
      break;
  }
  for (unsigned distance = 16; distance >= RECORD_QUADS; distance /= 2) {
    seen.popped += __shfl_down_sync(~0U, seen.popped, distance);
    seen.squares += __shfl_down_sync(~0U, seen.squares, distance);
  }
  if (threadIdx.x % 32 == 0) {
    mfab_add(&progress->popped, seen.popped);
    mfab_add(&progress->squares, seen.squares);
  }
  if (seen.torn > 0)
    mfab_add(flood.device_wrong, seen.torn);
}

/* The pushing blocks are spread evenly among the others. */
__global__ void __launch_bounds__(FLOOD_BLOCK, 3) run_flood(const __grid_constant__ fabric_flood_t flood) {
  uint64_t deadline_ns = mfab_gpu_clock_ns() + flood.timeout_ns;
  if (blockIdx.x * flood.pushing_blocks % gridDim.x < flood.pushing_blocks)
    push_flood(flood, deadline_ns);
  else
    pop_flood(flood, deadline_ns);
}

cudaStream_t on(mfab_stream_t stream) {
  return static_cast<cudaStream_t>(stream);
}

} // namespace

mfab_status_t fabric_push_pulses(mfab_pbm_view_t outbox, fabric_pulses_t pulses, mfab_stream_t stream) {
  push_pulses<<<1, 1, 0, on(stream)>>>(outbox, pulses);
  return gpu_launched();
}

mfab_status_t fabric_pop_pulses(mfab_pbm_view_t inbox, fabric_pulses_t pulses, mfab_stream_t stream) {
  pop_pulses<<<1, 1, 0, on(stream)>>>(inbox, pulses);
  return gpu_launched();
}

mfab_status_t fabric_push_lane_pulses(fabric_lanes_t lanes, fabric_pulses_t pulses, mfab_stream_t stream) {
  push_lane_pulses<<<1, 32 * lanes.count, 0, on(stream)>>>(lanes, pulses);
  return gpu_launched();
}

mfab_status_t fabric_pop_lane_pulses(mfab_lane_view_t lane, fabric_pulses_t pulses, mfab_stream_t stream) {
  pop_lane_pulses<<<1, 32, 0, on(stream)>>>(lane, pulses);
  return gpu_launched();
}

mfab_status_t fabric_flood(const fabric_flood_t *flood, mfab_stream_t stream) {
  run_flood<<<flood->pushing_blocks + flood->popping_blocks, FLOOD_BLOCK, 0, on(stream)>>>(*flood);
  return gpu_launched();
}
