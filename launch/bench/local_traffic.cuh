/* The kernels that measure a mailbox's throughput. They use <mailfab/device.cuh> as a user's would. */
#ifndef MAILFAB_BENCH_LOCAL_TRAFFIC_CUH
#define MAILFAB_BENCH_LOCAL_TRAFFIC_CUH

#include "launch/bench/local_gpu.cuh"

constexpr unsigned TRAFFIC_BLOCK = 256;
constexpr int BLOCKS_PER_MULTIPROCESSOR = 3;
constexpr unsigned MOST_READERS = 4;

/* The sum of squares of the ids tells a lost record from a doubled one. */
struct delivery {
  unsigned long long records;
  unsigned long long squares;
  unsigned long long torn;
  alignas(128) int finished;
};

struct traffic_plan {
  mfab_pbm_view_t push;
  mfab_pbm_view_t pops[MOST_READERS];
  uint32_t readers;
  uint32_t batch;
  uint32_t each;        /* records from each pushing group */
  uint32_t pause_ns;    /* after a claim that got nothing */
  uint64_t end;         /* the position after the last record */
  delivery *deliveries; /* one for each reader */
};

template <class Group, uint32_t Words>
__device__ void produce(const traffic_plan &plan, uint32_t group_index) {
  Group group;
  mfab::producer out(plan.push);
  spin_limit limit;
  for (uint32_t id = group_index * plan.each, end = id + plan.each; id != end;) {
    mfab::span slots = out.claim(group, min(plan.batch, end - id));
    for (uint32_t record = group.rank() / Words; record < slots.count; record += group.size() / Words)
      static_cast<word_t *>(out.record(slots, record))[group.rank() % Words] =
          word_of(id + record, group.rank() % Words);
    out.publish(group, slots);
    id += slots.count;
    if (slots.count == 0) {
      if (anyone<Group>(limit.reached()))
        return;
      __nanosleep(plan.pause_ns);
    }
  }
}

template <class Group, uint32_t Words>
__device__ void check_span(const mfab::consumer &in, mfab::span slots, delivery &seen) {
  constexpr uint32_t DEPTH = 8;
  Group group;
  uint32_t step = group.size() / Words;
  uint32_t place = group.rank() % Words;
  for (uint32_t base = 0; base < slots.count; base += DEPTH * step) {
    word_t held[DEPTH];
#pragma unroll
    for (uint32_t i = 0; i < DEPTH; i++) /* past the end, it reads the last record again */
      held[i] = static_cast<const word_t *>(
          in.record(slots, min(base + i * step + group.rank() / Words, slots.count - 1)))[place];
#pragma unroll
    for (uint32_t i = 0; i < DEPTH; i++) {
      uint32_t id = __shfl_sync(~0U, held[i].parts[0], 0, Words);
      seen.torn += !word_is(held[i], id, place);
      if (place == 0 && base + i * step + group.rank() / Words < slots.count) {
        seen.records++;
        seen.squares += uint64_t{id} * id;
      }
    }
  }
}

template <class Group, uint32_t Words>
__device__ void consume(const traffic_plan &plan, uint32_t reader) {
  Group group;
  mfab::consumer in(plan.pops[reader]);
  delivery *total = plan.deliveries + reader;
  delivery seen = {};
  spin_limit limit;
  for (uint32_t misses = 0;;) {
    mfab::span slots = in.claim(group, plan.batch);
    check_span<Group, Words>(in, slots, seen);
    in.release(group, slots);
    if (slots.count > 0 && slots.position + slots.count == plan.end && group.rank() == 0)
      atomicExch(&total->finished, 1);
    misses = slots.count > 0 ? 0 : misses + 1;
    if (misses > 2 &&
        anyone<Group>(group.rank() == 0 && (*(volatile int *)&total->finished || limit.reached())))
      break;
    if (misses > 0)
      __nanosleep(plan.pause_ns);
  }
  for (unsigned distance = 16; distance > 0; distance /= 2) {
    seen.records += __shfl_down_sync(~0U, seen.records, distance);
    seen.squares += __shfl_down_sync(~0U, seen.squares, distance);
  }
  if (threadIdx.x % 32 == 0) {
    atomicAdd(&total->records, seen.records);
    atomicAdd(&total->squares, seen.squares);
  }
  if (seen.torn > 0)
    atomicAdd(&total->torn, seen.torn);
}

/* Of every `readers + 1` blocks, one pushes and each other pops for one subscription. All are resident. */
template <class Group, uint32_t Words>
__global__ void __launch_bounds__(TRAFFIC_BLOCK, BLOCKS_PER_MULTIPROCESSOR)
    traffic(const __grid_constant__ traffic_plan plan) {
  uint32_t role = blockIdx.x % (plan.readers + 1);
  if (role > 0)
    consume<Group, Words>(plan, role - 1);
  else
    produce<Group, Words>(plan,
                          (blockIdx.x / (plan.readers + 1) * TRAFFIC_BLOCK + threadIdx.x) / Group().size());
}

/* Each thread reads a record of its own from memory, as the copy does. */
static __global__ void __launch_bounds__(TRAFFIC_BLOCK, 4)
    push_each(mfab_pbm_view_t view, const word_t *records) {
  mfab::producer(view).try_push(records + size_t{blockIdx.x * TRAFFIC_BLOCK + threadIdx.x} * 8, 128);
}

#endif
