#include "local/cuda_driver.h"
#include "local/cuda_check.h"

#include <dlfcn.h>
#include <pthread.h>

mfab_cuda_driver_t mfab_cuda_driver;

static bool loaded;

static void load(void) {
  mfab_cuda_driver_t *driver = &mfab_cuda_driver;
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    return;
  driver->get_context = dlsym(library, "cuCtxGetCurrent");
  driver->set_context = dlsym(library, "cuCtxSetCurrent");
  driver->get_address_range = dlsym(library, "cuMemGetAddressRange_v2");
  driver->get_pointer_attribute = dlsym(library, "cuPointerGetAttribute");
  driver->get_error_string = dlsym(library, "cuGetErrorString");
  loaded = driver->get_context && driver->set_context && driver->get_address_range &&
           driver->get_pointer_attribute && driver->get_error_string;
}

mfab_status_t mfab_cuda_count_gpus(int *gpus) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  /* The runtime would call a missing driver an insufficient one. */
  if (pthread_once(&once, load) != 0 || !loaded)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "there is no NVIDIA driver");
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
  if (mfab_cuda_driver.get_error_string(result, &text) != CUDA_SUCCESS)
    text = "unknown error";
  return mfab_fail(MFAB_ERR_CUDA, "%s failed: %s", call, text);
}
