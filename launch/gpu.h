/* The use of CUDA that the command and the site library share. */
#ifndef MAILFAB_LAUNCH_GPU_H
#define MAILFAB_LAUNCH_GPU_H

#include <mailfab/device.h>

MFAB_BEGIN_DECLS

/* Makes the device's GPU current, for the caller's own kernels. */
mfab_status_t gpu_use(mfab_device_t *device);
/* Takes a cudaError_t. */
mfab_status_t gpu_check(int result, const char *call);
mfab_status_t gpu_launched(void);

static inline const char *backend_name(mfab_backend_t backend) {
  return backend == MFAB_BACKEND_CUDA ? "cuda" : "cpu";
}

MFAB_END_DECLS
#endif
