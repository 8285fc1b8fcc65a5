#include "local/device/cuda_driver.h"
#include "local/device/cuda_check.h"

#include <dlfcn.h>
#include <pthread.h>

mfab_cuda_driver_t mfab_cuda_driver;

static bool found;
static bool loaded;

static void load(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  found = loaded = library != NULL;
  if (!library)
    return;
#define FIND(call)                                                                                           \
  mfab_cuda_driver.call = dlsym(library, #call);                                                             \
  loaded &= mfab_cuda_driver.call != NULL;
  MFAB_DRIVER_CALLS(FIND)
}

mfab_status_t mfab_cuda_count_gpus(int *gpus) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  /* The runtime would call a missing driver an insufficient one. */
  if (pthread_once(&once, load) != 0 || !loaded)
    return mfab_fail(MFAB_ERR_UNAVAILABLE,
                     found ? "the NVIDIA driver is older than CUDA 12" : "there is no NVIDIA driver");
  cudaError_t result = cudaGetDeviceCount(gpus);
  if (result == cudaSuccess && *gpus > 0)
    return MFAB_OK;
  (void)cudaGetLastError();
  if (result == cudaSuccess || result == cudaErrorNoDevice)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "no GPU is visible");
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "CUDA cannot start: %s", cudaGetErrorString(result));
}

mfab_status_t mfab_cuda_driver_check(CUresult result, const char *call) {
  const char *text = NULL;
  if (result == CUDA_SUCCESS)
    return MFAB_OK;
  if (mfab_cuda_driver.cuGetErrorString(result, &text) != CUDA_SUCCESS)
    text = "unknown error";
  return mfab_fail(MFAB_ERR_CUDA, "%s failed: %s", call, text);
}
