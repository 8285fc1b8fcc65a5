/* Selection and sorting of unique 64-bit keys by one block of BLOCK threads, all of which make each call. */
#ifndef MFAB_CONSENSUS_BLOCK_SELECT_CUH
#define MFAB_CONSENSUS_BLOCK_SELECT_CUH

#include <stdint.h>

namespace mfab::select {

constexpr unsigned DIGIT_BITS = 10;
constexpr unsigned BLOCK = 1U << DIGIT_BITS; /* a thread for each value of a digit */
constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = ~0U;

__device__ __forceinline__ uint32_t warp_running_sum(uint32_t value) {
#pragma unroll
  for (unsigned reach = 1; reach < WARP; reach *= 2) {
    uint32_t earlier = __shfl_up_sync(ALL_LANES, value, reach);
    value += threadIdx.x % WARP >= reach ? earlier : 0;
  }
  return value;
}

/* Synchronise the block between two calls. */
__device__ __forceinline__ uint32_t block_running_sum(uint32_t value) {
  __shared__ uint32_t warp_sums[BLOCK / WARP];
  uint32_t sum = warp_running_sum(value);
  if (threadIdx.x % WARP == WARP - 1)
    warp_sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  uint32_t warp_sum = warp_sums[threadIdx.x % WARP];
  return sum + __shfl_sync(ALL_LANES, warp_running_sum(warp_sum) - warp_sum, threadIdx.x / WARP);
}

/* A bound that `wanted` keys reach, or up to `slack` more; 1 when fewer are above 0. `wanted` is not 0.
 * It fixes one digit a pass, from the top. A thread reads only the keys at its own index plus a multiple of
 * BLOCK, so those that it wrote itself need no barrier. */
__device__ __forceinline__ uint64_t find_bound(const uint64_t *keys, uint32_t count, uint32_t wanted,
                                               uint32_t slack) {
  __shared__ uint32_t histogram[BLOCK];
  __shared__ struct { uint32_t digit, above, equal; } found;
  uint64_t prefix = 0;
  uint64_t fixed = 0;
  for (unsigned shift = 64 - DIGIT_BITS;; shift = shift > DIGIT_BITS ? shift - DIGIT_BITS : 0) {
    histogram[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < count; i += BLOCK) {
      uint64_t key = keys[i];
      if (key && (key & fixed) == prefix)
        atomicAdd(&histogram[(key >> shift) % BLOCK], 1);
    }
    __syncthreads();
    uint32_t digit = BLOCK - 1 - threadIdx.x;
    uint32_t equal = histogram[digit];
    uint32_t above = block_running_sum(equal) - equal;
    if (above < wanted && (above + equal >= wanted || digit == 0))
      found = {digit, above, equal};
    __syncthreads();
    prefix |= uint64_t{found.digit} << shift;
    fixed |= uint64_t{BLOCK - 1} << shift;
    wanted -= found.above;
    if (found.equal <= wanted + slack || shift == 0)
      return prefix ? prefix : 1;
  }
}

/* The first `count` threads bring a key each, and the others 0. Thread i gets the i-th highest.
 * `exchange` is shared memory for 2 * BLOCK keys; synchronise before it is used for anything else. */
__device__ __forceinline__ uint64_t sort_falling(uint64_t key, uint32_t count, uint64_t *exchange) {
  bool takes_part = threadIdx.x / WARP * WARP < 1U << (32 - __clz(max(count, 1U) - 1));
  auto keep = [&](uint64_t other, unsigned run, unsigned reach) {
    bool wants_higher = ((threadIdx.x & run) == 0) == ((threadIdx.x & reach) == 0);
    key = (other > key) == wants_higher ? other : key;
  };
  unsigned half = 0;
#pragma unroll
  for (unsigned run = 2; run <= BLOCK; run *= 2) {
    if (run / 2 >= count)
      break;
#pragma unroll
    for (unsigned reach = run / 2; reach >= WARP; reach /= 2, half ^= BLOCK) {
      if (takes_part)
        exchange[half + threadIdx.x] = key;
      __syncthreads();
      if (takes_part)
        keep(exchange[half + (threadIdx.x ^ reach)], run, reach);
    }
    if (takes_part) {
#pragma unroll
      for (unsigned reach = run < WARP ? run / 2 : WARP / 2; reach; reach /= 2)
        keep(__shfl_xor_sync(ALL_LANES, key, reach), run, reach);
    }
  }
  return key;
}

/* Every lane of the warp calls. Those that `add` append their value to `list`, in no order. */
template <class Value>
__device__ __forceinline__ void append(Value *list, uint32_t *count, Value value, bool add) {
  unsigned adders = __ballot_sync(ALL_LANES, add);
  if (!adders)
    return;
  unsigned lane = threadIdx.x % WARP;
  uint32_t first = __shfl_sync(ALL_LANES, lane == 0 ? atomicAdd(count, __popc(adders)) : 0, 0);
  if (add)
    list[first + __popc(adders & ((1U << lane) - 1))] = value;
}

} // namespace mfab::select
#endif
