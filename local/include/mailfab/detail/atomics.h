/* Every ordering primitive that the rings use, for host C and for CUDA. Not a stable interface. */
#ifndef MAILFAB_DETAIL_ATOMICS_H
#define MAILFAB_DETAIL_ATOMICS_H

#include <stdbool.h>
#include <stdint.h>

/* Unrolled, a loop over a small array leaves it in registers. Other short loops stay rolled, which saves
 * registers and compile time. */
#ifdef __CUDACC__
#define MFAB_UNROLLED _Pragma("unroll")
#define MFAB_ROLLED _Pragma("unroll 1")
#else
#define MFAB_UNROLLED
#define MFAB_ROLLED
#endif

#ifdef __CUDACC__

#define MFAB_INLINE __device__ __forceinline__

#define MFAB_DEFINE_LOAD(name, how)                                                                          \
  MFAB_INLINE uint64_t name(const uint64_t *at) {                                                            \
    uint64_t value;                                                                                          \
    asm volatile("ld." how ".global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");                      \
    return value;                                                                                            \
  }
#define MFAB_DEFINE_WRITE(name, instruction)                                                                 \
  MFAB_INLINE void name(uint64_t *at, uint64_t value) {                                                      \
    asm volatile(instruction ".u64 [%0], %1;" : : "l"(at), "l"(value) : "memory");                           \
  }
#define MFAB_DEFINE_FETCH(name, instruction)                                                                 \
  MFAB_INLINE uint64_t name(uint64_t *at, uint64_t value) {                                                  \
    uint64_t old;                                                                                            \
    asm volatile(instruction ".u64 %0, [%1], %2;" : "=l"(old) : "l"(at), "l"(value) : "memory");             \
    return old;                                                                                              \
  }

MFAB_DEFINE_LOAD(mfab_load, "relaxed.gpu")
MFAB_DEFINE_LOAD(mfab_load_acquire, "acquire.gpu")
MFAB_DEFINE_WRITE(mfab_add, "red.relaxed.gpu.global.add")
MFAB_DEFINE_WRITE(mfab_max_release, "red.release.gpu.global.max")
MFAB_DEFINE_WRITE(mfab_add_after_release_fence, "red.relaxed.gpu.global.add")
MFAB_DEFINE_FETCH(mfab_fetch_add, "atom.relaxed.gpu.global.add")
MFAB_DEFINE_FETCH(mfab_fetch_add_between_fences, "atom.relaxed.gpu.global.add")
MFAB_DEFINE_FETCH(mfab_fetch_max, "atom.relaxed.gpu.global.max")
MFAB_DEFINE_WRITE(mfab_store, "st.relaxed.gpu.global")

/* Only plain loads and stores reach the host or another GPU: PCIe has no atomics. */
MFAB_DEFINE_LOAD(mfab_load_system, "relaxed.sys")
MFAB_DEFINE_LOAD(mfab_load_acquire_system, "acquire.sys")
MFAB_DEFINE_WRITE(mfab_store_system, "st.relaxed.sys.global")
MFAB_DEFINE_WRITE(mfab_store_release_system, "st.release.sys.global")
MFAB_DEFINE_WRITE(mfab_store_after_system_fence, "st.relaxed.sys.global")

MFAB_INLINE void mfab_store_byte_system(uint8_t *at, uint8_t value) {
  asm volatile("st.relaxed.sys.global.u8 [%0], %1;" : : "l"(at), "r"(unsigned{value}) : "memory");
}

MFAB_INLINE bool mfab_swap_if(uint64_t *at, uint64_t expected, uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long *>(at), expected, value) == expected;
}

/* An acquire empties the L1 cache. So a poll has none, and is followed by one once it has found something. */
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
MFAB_DEFINE_LOAD(mfab_poll_system, "relaxed.sys")
MFAB_INLINE void mfab_acquire_polled(void) {
  asm volatile("fence.acquire.sys;" : : : "memory");
}
#else
MFAB_DEFINE_LOAD(mfab_poll_system, "acquire.sys")
MFAB_INLINE void mfab_acquire_polled(void) {}
#endif

MFAB_INLINE void mfab_fence(void) {
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
}

MFAB_INLINE void mfab_fence_system(void) {
  asm volatile("fence.acq_rel.sys;" : : : "memory");
}

/* Also orders a store before a later load. */
MFAB_INLINE void mfab_fence_total(void) {
  asm volatile("fence.sc.sys;" : : : "memory");
}

MFAB_INLINE uint64_t mfab_multiply_high(uint64_t a, uint64_t b) {
  return __umul64hi(a, b);
}

MFAB_INLINE unsigned mfab_lowest_bit(uint64_t bits) {
  return __ffsll((long long)bits) - 1;
}

MFAB_INLINE unsigned mfab_highest_bit(uint64_t bits) {
  return 63 - __clzll((long long)bits);
}

#else

#define MFAB_INLINE static inline __attribute__((always_inline))

MFAB_INLINE uint64_t mfab_load(const uint64_t *at) {
  return __atomic_load_n(at, __ATOMIC_RELAXED);
}

MFAB_INLINE uint64_t mfab_load_acquire(const uint64_t *at) {
  return __atomic_load_n(at, __ATOMIC_ACQUIRE);
}

MFAB_INLINE void mfab_store_release(uint64_t *at, uint64_t value) {
  __atomic_store_n(at, value, __ATOMIC_RELEASE);
}

MFAB_INLINE uint64_t mfab_fetch_add(uint64_t *at, uint64_t value) {
  return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}

MFAB_INLINE void mfab_add(uint64_t *at, uint64_t value) {
  mfab_fetch_add(at, value);
}

MFAB_INLINE uint64_t mfab_fetch_max(uint64_t *at, uint64_t value) {
  uint64_t old = mfab_load(at);
  while (old < value &&
         !__atomic_compare_exchange_n(at, &old, value, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
  }
  return old;
}

MFAB_INLINE void mfab_max_release(uint64_t *at, uint64_t value) {
  mfab_fetch_max(at, value);
}

/* ThreadSanitizer cannot follow fences, so on the host each access beside one carries the order itself. */
MFAB_INLINE void mfab_fence(void) {}

MFAB_INLINE void mfab_fence_system(void) {}

/* Also orders a store before a later load. */
MFAB_INLINE void mfab_fence_total(void) {
  __sync_synchronize();
}

MFAB_INLINE void mfab_add_after_release_fence(uint64_t *at, uint64_t value) {
  __atomic_fetch_add(at, value, __ATOMIC_RELEASE);
}

MFAB_INLINE uint64_t mfab_fetch_add_between_fences(uint64_t *at, uint64_t value) {
  return __atomic_fetch_add(at, value, __ATOMIC_ACQ_REL);
}

MFAB_INLINE void mfab_store(uint64_t *at, uint64_t value) {
  __atomic_store_n(at, value, __ATOMIC_RELAXED);
}

MFAB_INLINE uint64_t mfab_load_system(const uint64_t *at) {
  return mfab_load(at);
}

MFAB_INLINE uint64_t mfab_load_acquire_system(const uint64_t *at) {
  return mfab_load_acquire(at);
}

MFAB_INLINE uint64_t mfab_poll_system(const uint64_t *at) {
  return mfab_load_acquire(at);
}

MFAB_INLINE void mfab_acquire_polled(void) {}

MFAB_INLINE bool mfab_swap_if(uint64_t *at, uint64_t expected, uint64_t value) {
  return __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

MFAB_INLINE void mfab_store_system(uint64_t *at, uint64_t value) {
  mfab_store(at, value);
}

MFAB_INLINE void mfab_store_release_system(uint64_t *at, uint64_t value) {
  mfab_store_release(at, value);
}

MFAB_INLINE void mfab_store_after_system_fence(uint64_t *at, uint64_t value) {
  mfab_store_release(at, value);
}

MFAB_INLINE void mfab_store_byte_system(uint8_t *at, uint8_t value) {
  __atomic_store_n(at, value, __ATOMIC_RELAXED);
}

MFAB_INLINE uint64_t mfab_multiply_high(uint64_t a, uint64_t b) {
  return (uint64_t)(__extension__((unsigned __int128)a * b) >> 64);
}

MFAB_INLINE unsigned mfab_lowest_bit(uint64_t bits) {
  return (unsigned)__builtin_ctzll(bits);
}

MFAB_INLINE unsigned mfab_highest_bit(uint64_t bits) {
  return 63 - (unsigned)__builtin_clzll(bits);
}

#endif

MFAB_INLINE uint64_t mfab_min(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

MFAB_INLINE uint64_t mfab_max(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

/* a - b, or 0 when b is the larger. */
MFAB_INLINE uint64_t mfab_excess(uint64_t a, uint64_t b) {
  return a > b ? a - b : 0;
}

#endif
