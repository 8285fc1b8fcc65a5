/* The GPU's own clock, which all its kernels share. Not a stable interface. */
#ifndef MAILFAB_DETAIL_CLOCK_CUH
#define MAILFAB_DETAIL_CLOCK_CUH

#include <stdint.h>

__device__ __forceinline__ uint64_t mfab_gpu_clock_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

#endif
