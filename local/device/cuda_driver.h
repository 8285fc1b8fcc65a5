/* The driver calls that the runtime has no form of, or that a handoff cannot afford the runtime's cost for.
 * The driver is opened when first needed, so that the library loads without one. */
#ifndef MFAB_LOCAL_CUDA_DRIVER_H
#define MFAB_LOCAL_CUDA_DRIVER_H

#include <mailfab/status.h>

#include <cuda.h>

#define MFAB_DRIVER_CALLS(X)                                                                                 \
  X(cuCtxGetCurrent)                                                                                         \
  X(cuCtxSetCurrent)                                                                                         \
  X(cuGetErrorString)                                                                                        \
  X(cuMemGetAddressRange_v2)                                                                                 \
  X(cuMemAddressFree)                                                                                        \
  X(cuMemAddressReserve)                                                                                     \
  X(cuMemExportToShareableHandle)                                                                            \
  X(cuMemGetAllocationPropertiesFromHandle)                                                                  \
  X(cuMemImportFromShareableHandle)                                                                          \
  X(cuMemMap)                                                                                                \
  X(cuMemRelease)                                                                                            \
  X(cuMemRetainAllocationHandle)                                                                             \
  X(cuMemSetAccess)                                                                                          \
  X(cuMemUnmap)                                                                                              \
  X(cuPointerGetAttribute)                                                                                   \
  X(cuPointerGetAttributes)                                                                                  \
  X(cuStreamIsCapturing)                                                                                     \
  X(cuStreamGetId)                                                                                           \
  X(cuStreamWaitEvent)                                                                                       \
  X(cuEventRecord)

#define MFAB_DRIVER_MEMBER(name) __typeof__(name) *(name);
typedef struct mfab_cuda_driver {
  MFAB_DRIVER_CALLS(MFAB_DRIVER_MEMBER)
} mfab_cuda_driver_t;

extern mfab_cuda_driver_t mfab_cuda_driver;

/* Loads the driver and counts the GPUs. MFAB_ERR_UNAVAILABLE says why there is none. */
mfab_status_t mfab_cuda_count_gpus(int *gpus);

mfab_status_t mfab_cuda_driver_check(CUresult result, const char *call);

#define MFAB_DRIVER(call, ...) mfab_cuda_driver_check(mfab_cuda_driver.call(__VA_ARGS__), #call)

#endif
