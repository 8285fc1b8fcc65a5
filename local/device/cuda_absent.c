/* Built in place of the CUDA backend where there is no CUDA. */
#include "local/device/backend.h"

mfab_status_t mfab_cuda_open(mfab_device_t *device, int gpu) {
  (void)device;
  (void)gpu;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "this build has no CUDA");
}
