/* The kernels that measure a mailbox's latency. Two blocks pass one record back and forth, and block 0 notes
 * the cycles of each round trip. */
#ifndef MAILFAB_BENCH_LOCAL_ECHO_CUH
#define MAILFAB_BENCH_LOCAL_ECHO_CUH

#include "launch/bench/local_gpu.cuh"

struct echo_result {
  unsigned long long wrong;
  long long cycles; /* of the whole run, which the timer measures too */
};

/* A thread holds a whole record, and a warp a word in each lane. */
template <class Group>
struct echo_record {
  static constexpr uint32_t WORDS = std::is_same_v<Group, mfab::thread> ? 8 : 1;
  word_t words[WORDS];

  __device__ static uint32_t place(uint32_t i) { return WORDS > 1 ? i : threadIdx.x % 8; }
  __device__ void store(void *to) const {
    if (threadIdx.x >= 8)
      return;
#pragma unroll /* or the record leaves the registers */
    for (uint32_t i = 0; i < WORDS; i++)
      static_cast<word_t *>(to)[place(i)] = words[i];
  }
  __device__ void load(const void *from) {
    for (uint32_t i = 0; i < WORDS; i++)
      words[i] = static_cast<const word_t *>(from)[place(i)];
  }
};

template <class Group, class Send, class Receive>
__device__ void echo(uint32_t trips, uint32_t *cycles, echo_result *result, Send send, Receive receive) {
  long long begun = clock64();
  unsigned long long wrong = 0;
  for (uint32_t trip = 0; trip < trips; trip++) {
    long long start = clock64();
    echo_record<Group> record;
    for (uint32_t i = 0; i < record.WORDS; i++)
      record.words[i] = word_of(trip, record.place(i));
    if (blockIdx.x == 0)
      send(record, trip);
    if (!receive(record, trip)) {
      wrong += trips - trip;
      break;
    }
    if (blockIdx.x == 1)
      send(record, trip);
    for (uint32_t i = 0; i < record.WORDS; i++)
      wrong += !word_is(record.words[i], trip, record.place(i));
    if (blockIdx.x == 0 && threadIdx.x == 0)
      cycles[trip] = clock64() - start;
  }
  if (wrong > 0)
    atomicAdd(&result->wrong, wrong);
  if (blockIdx.x == 0 && threadIdx.x == 0)
    result->cycles = clock64() - begun;
}

struct echo_rings {
  mfab_pbm_view_t push[2];
  mfab_pbm_view_t pop[2];
};

template <class Group>
__global__ void echo_by_mailbox(const __grid_constant__ echo_rings rings, uint32_t trips, uint32_t *cycles,
                                echo_result *result) {
  mfab::producer out(rings.push[blockIdx.x]);
  mfab::consumer in(rings.pop[1 - blockIdx.x]);
  Group group;
  mfab::span held = {}; /* the record last read, which is released once the reply is on its way */
  spin_limit limit;
  auto send = [&](const echo_record<Group> &record, uint32_t) {
    mfab::span slot = out.claim(group, 1);
    if (slot.count > 0)
      record.store(out.record(slot, 0));
    out.publish(group, slot);
    in.release(group, held);
    held = {};
  };
  auto receive = [&](echo_record<Group> &record, uint32_t) {
    while ((held = in.claim(group, 1)).count == 0)
      if (anyone<Group>(limit.reached()))
        return false;
    record.load(in.record(held, 0));
    return true;
  };
  echo<Group>(trips, cycles, result, send, receive);
  in.release(group, held);
}

/* The least that can carry a record: a buffer and a flag for each direction. */
struct bare_slot {
  alignas(128) word_t record[8];
  alignas(128) uint64_t flag;
};

static __global__ void echo_by_flag(bare_slot *slots, uint32_t trips, uint32_t *cycles, echo_result *result) {
  bare_slot *out = slots + blockIdx.x;
  bare_slot *in = slots + (1 - blockIdx.x);
  spin_limit limit;
  auto send = [&](const echo_record<mfab::warp> &record, uint32_t trip) {
    record.store(out->record);
    __syncwarp();
    if (threadIdx.x == 0)
      asm volatile("st.release.gpu.global.u64 [%0], %1;"
                   :
                   : "l"(&out->flag), "l"(uint64_t{trip} + 1)
                   : "memory");
  };
  auto receive = [&](echo_record<mfab::warp> &record, uint32_t trip) {
    for (uint64_t flag = 0; flag != trip + 1;) {
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(flag) : "l"(&in->flag) : "memory");
      if (limit.reached())
        return false;
    }
    record.load(in->record);
    return true;
  };
  echo<mfab::warp>(trips, cycles, result, send, receive);
}

#endif
