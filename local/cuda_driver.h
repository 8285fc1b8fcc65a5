/* The few driver calls that the runtime has no form of. The driver is opened when first needed, so that the
 * library loads without one. */
#ifndef MFAB_LOCAL_CUDA_DRIVER_H
#define MFAB_LOCAL_CUDA_DRIVER_H

#include <mailfab/status.h>

#include <cuda.h>

typedef struct mfab_cuda_driver {
  CUresult (*get_context)(CUcontext *context);
  CUresult (*set_context)(CUcontext context);
  CUresult (*get_address_range)(CUdeviceptr *base, size_t *bytes, CUdeviceptr memory);
  CUresult (*get_pointer_attribute)(void *value, CUpointer_attribute attribute, CUdeviceptr memory);
  CUresult (*get_error_string)(CUresult result, const char **text);
} mfab_cuda_driver_t;

extern mfab_cuda_driver_t mfab_cuda_driver;

/* Loads the driver and counts the GPUs. MFAB_ERR_UNAVAILABLE says why there is none. */
mfab_status_t mfab_cuda_count_gpus(int *gpus);

mfab_status_t mfab_cuda_driver_check(CUresult result, const char *call);

#endif
