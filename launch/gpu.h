/* The command's own use of CUDA. */
#ifndef MAILFAB_LAUNCH_GPU_H
#define MAILFAB_LAUNCH_GPU_H

#include <mailfab/device.h>

MFAB_BEGIN_DECLS

/* Makes the device's GPU current, for the command's own kernels. */
mfab_status_t gpu_use(mfab_device_t *device);
/* Takes a cudaError_t. */
mfab_status_t gpu_check(int result, const char *call);
mfab_status_t gpu_launched(void);

MFAB_END_DECLS
#endif
