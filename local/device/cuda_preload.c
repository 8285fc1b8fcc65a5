#include "local/device/cuda_preload.h"
#include "local/device/cuda_check.h"

static const mfab_preload_t *entries;

void mfab_preload_add(mfab_preload_t *entry) {
  entry->next = entries;
  entries = entry;
}

mfab_status_t mfab_preload_all(void) {
  for (const mfab_preload_t *entry = entries; entry; entry = entry->next) {
    struct cudaFuncAttributes attributes;
    cudaError_t result = cudaFuncGetAttributes(&attributes, entry->kernel);
    /* A GPU that this build has no code for still has its memory and streams. A launch says what is wrong. */
    if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction)
      (void)cudaGetLastError();
    else if (result != cudaSuccess)
      return mfab_cuda_check(result, "loading the kernels");
  }
  return MFAB_OK;
}
