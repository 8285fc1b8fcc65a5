#include "launch/gpu.h"

#if MAILFAB_HAS_CUDA
#include <cuda_runtime_api.h>

mfab_status_t gpu_check(int result, const char *call) {
  if (result == cudaSuccess)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_CUDA, "%s failed: %s", call, cudaGetErrorString((cudaError_t)result));
}

mfab_status_t gpu_launched(void) {
  return gpu_check(cudaGetLastError(), "launching a kernel");
}
#endif

mfab_status_t gpu_use(mfab_device_t *device) {
  mfab_device_info_t info = {.size = sizeof info};
  mfab_status_t status = mfab_device_get_info(device, &info);
#if MAILFAB_HAS_CUDA
  if (status >= 0 && info.backend == MFAB_BACKEND_CUDA)
    status = gpu_check(cudaSetDevice(info.ordinal), "cudaSetDevice");
#endif
  return status;
}
