/* What the kernels of a pass share. Only pass_cuda.cu compiles them. */
#ifndef MFAB_CONSENSUS_PASS_CUH
#define MFAB_CONSENSUS_PASS_CUH

#include "consensus/score/block_select.cuh"
#include "consensus/score/pass.h"
#include "local/device/cuda_check.h"

#include <mailfab/device.cuh>

namespace {

using namespace mfab::select;

constexpr unsigned NARROW_BLOCK = 256;

#define PASS const __grid_constant__ mfab_pass_t pass

__device__ void add_to(uint64_t *counter, uint32_t amount) {
  if (amount)
    atomicAdd(reinterpret_cast<unsigned long long *>(counter), amount);
}

/* By one block, whose earlier writes to the host this also publishes. */
__device__ __forceinline__ void write_receipt(const mfab_pass_t &pass, uint32_t shortlisted) {
  constexpr unsigned COUNTS = sizeof(mfab_counts_t) / sizeof(uint64_t);
  if (threadIdx.x < COUNTS)
    reinterpret_cast<uint64_t *>(&pass.receipt->counts)[threadIdx.x] =
        __ldcg(reinterpret_cast<const uint64_t *>(&pass.workspace->counts) + threadIdx.x);
  if (threadIdx.x == COUNTS)
    pass.receipt->shortlisted = shortlisted;
  __syncthreads();
  if (threadIdx.x == 0)
    mfab_store_release_system(&pass.receipt->pass, pass.number);
}

} // namespace

#endif
