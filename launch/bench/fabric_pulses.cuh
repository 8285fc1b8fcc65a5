/* How the fabric suite's kernels pace their pulses and their polls. */
#ifndef MAILFAB_BENCH_FABRIC_PULSES_CUH
#define MAILFAB_BENCH_FABRIC_PULSES_CUH

#include "launch/bench/fabric_kernels.h"

#include <mailfab/device.cuh>

constexpr unsigned POLLS_PER_CLOCK_READ = 256;
constexpr uint64_t HEAD_START_NS = 5000000; /* for the peers' kernels to be running */

__device__ inline void await_pulse(const fabric_pulses_t &pulses, uint64_t start_ns, uint32_t pulse) {
  while (mfab_gpu_clock_ns() < start_ns + HEAD_START_NS + pulse * pulses.gap_ns) {
  }
}

#endif
