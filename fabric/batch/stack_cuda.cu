/* Stacking on the GPU. A row of blocks fills one slot, by the widest words that its tensor allows. */
#include "plan.h"

#include "local/device/cuda_check.h"
#include "local/device/cuda_preload.h"

#include <algorithm>

namespace {

constexpr uint32_t BLOCK_THREADS = 256;
constexpr uint32_t BLOCK_BYTES = 8 << 10;
constexpr uint32_t MOST_BLOCKS = 8192;

static_assert(sizeof(stack_plan_t) <= 4096, "the parameters fit any driver's limit");

template <class Word>
__device__ void fill_slot(const stack_layout_t &layout, const unsigned char *tensor, unsigned char *slot,
                          uint32_t slot_bytes) {
  uint32_t words = slot_bytes / sizeof(Word);
  uint32_t run_words = layout.run_bytes / sizeof(Word);
  uint32_t slot_run_words = layout.slot_run_bytes / sizeof(Word);
  for (uint32_t word = blockIdx.x * BLOCK_THREADS + threadIdx.x; word < words;
       word += gridDim.x * BLOCK_THREADS) {
    int64_t offset = 0;
    uint32_t column = word % slot_run_words;
    bool inside = stack_find_run(&layout, word / slot_run_words, &offset) && column < run_words;
    reinterpret_cast<Word *>(slot)[word] =
        inside ? reinterpret_cast<const Word *>(tensor + offset)[column] : Word{};
  }
}

__global__ void __launch_bounds__(BLOCK_THREADS) stack(const __grid_constant__ stack_plan_t plan) {
  const stack_layout_t &layout = plan.layouts[plan.layout_of[blockIdx.y]];
  const unsigned char *tensor = plan.tensors[blockIdx.y];
  unsigned char *slot = plan.slots + uint64_t{blockIdx.y} * plan.slot_bytes;
  uint64_t alignments = reinterpret_cast<uintptr_t>(tensor) | reinterpret_cast<uintptr_t>(slot) |
                        layout.run_bytes | layout.slot_run_bytes;
  for (int64_t step : layout.steps)
    alignments |= step;
  if (alignments % 16 == 0)
    fill_slot<uint4>(layout, tensor, slot, plan.slot_bytes);
  else if (alignments % 4 == 0)
    fill_slot<uint32_t>(layout, tensor, slot, plan.slot_bytes);
  else if (alignments % 2 == 0)
    fill_slot<uint16_t>(layout, tensor, slot, plan.slot_bytes);
  else
    fill_slot<uint8_t>(layout, tensor, slot, plan.slot_bytes);
}

MFAB_PRELOAD(stack)

struct job_t {
  const stack_plan_t *plan;
  cudaStream_t stream;
};

mfab_status_t launch(void *job) {
  auto [plan, stream] = *static_cast<job_t *>(job);
  void *arguments[] = {const_cast<stack_plan_t *>(plan)};
  const void *kernel = reinterpret_cast<const void *>(stack);
  dim3 grid(std::clamp(plan->slot_bytes / BLOCK_BYTES, 1U, MOST_BLOCKS / plan->count), plan->count);
  return MFAB_CUDA(cudaLaunchKernel, kernel, grid, dim3(BLOCK_THREADS), arguments, 0, stream);
}

} // namespace

mfab_status_t mfab_stack_cuda(const stack_plan_t *plan, mfab_device_t *device, mfab_stream_t stream) {
  job_t job = {plan, static_cast<cudaStream_t>(stream)};
  return mfab_device_call(device, launch, &job);
}
