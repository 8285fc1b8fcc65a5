/* The CUDA backend. */
#include "local/device/backend.h"
#include "local/device/cuda_check.h"
#include "local/device/cuda_driver.h"
#include "local/device/cuda_preload.h"
#include "local/device/cuda_virtual.h"
#include "local/error.h"

#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(cudaIpcMemHandle_t) == sizeof((mfab_share_t *)0)->handle, "a share holds a handle");

/* Allocations and queries would break another thread's global-mode capture, unless this thread is relaxed. */
static mfab_status_t relax(int *previous_mode) {
  enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  mfab_status_t status = MFAB_CUDA(cudaThreadExchangeStreamCaptureMode, &mode);
  *previous_mode = (int)mode;
  return status;
}

static mfab_status_t unrelax(int previous_mode, mfab_status_t status) {
  enum cudaStreamCaptureMode mode = (enum cudaStreamCaptureMode)previous_mode;
  return mfab_first_error(status, MFAB_CUDA(cudaThreadExchangeStreamCaptureMode, &mode));
}

/* Contexts are switched, not devices: cudaSetDevice back to a default GPU 0 would make a context there. */
static mfab_status_t enter(mfab_device_t *device, mfab_scope_t *scope) {
  CUcontext previous = NULL;
  mfab_status_t status = MFAB_DRIVER(cuCtxGetCurrent, &previous);
  scope->previous_context = previous;
  if (status >= 0 && previous != device->context)
    status = MFAB_DRIVER(cuCtxSetCurrent, device->context);
  return status < 0 || scope->brief ? status : relax(&scope->previous_capture_mode);
}

static mfab_status_t leave(mfab_device_t *device, const mfab_scope_t *scope) {
  mfab_status_t status = scope->brief ? MFAB_OK : unrelax(scope->previous_capture_mode, MFAB_OK);
  if (scope->previous_context != device->context)
    status = mfab_first_error(status, MFAB_DRIVER(cuCtxSetCurrent, scope->previous_context));
  return status;
}

static mfab_status_t copy(void *to, const void *from, size_t bytes, mfab_stream_t stream) {
  return MFAB_CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream);
}

static mfab_status_t fill(void *to, int byte, size_t bytes, mfab_stream_t stream) {
  return MFAB_CUDA(cudaMemsetAsync, to, byte, bytes, stream);
}

static mfab_status_t free_memory(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  (void)device;
  return kind == MFAB_MEMORY_PINNED ? MFAB_CUDA(cudaFreeHost, memory) : MFAB_CUDA(cudaFree, memory);
}

static mfab_status_t clear(mfab_device_t *device, mfab_memory_kind_t kind, void *memory, size_t bytes) {
  if (kind == MFAB_MEMORY_PINNED) {
    memset(memory, 0, bytes);
    return MFAB_OK;
  }
  mfab_status_t status = fill(memory, 0, bytes, device->setup_stream);
  return status < 0 ? status : mfab_stream_drain(device, device->setup_stream);
}

static mfab_status_t alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes, void **memory) {
  void *made = NULL;
  mfab_status_t status = kind == MFAB_MEMORY_PINNED
                             ? MFAB_CUDA(cudaHostAlloc, &made, bytes, cudaHostAllocMapped)
                             : MFAB_CUDA(cudaMalloc, &made, bytes);
  if (status < 0)
    return mfab_fail(status, "cannot allocate %zu bytes: %s", bytes, mfab_last_error());
  status = clear(device, kind, made, bytes);
  if (status < 0)
    return mfab_first_error(status, free_memory(device, kind, made));
  *memory = made;
  return MFAB_OK;
}

/* The ordinal is that of the GPU where the memory physically lies, also for a peer's mapped memory. The
 * device pointer is null unless the current context can reach the memory. */
static mfab_status_t locate(mfab_device_t *device, const void *memory, mfab_location_t *location) {
  unsigned type = 0;
  unsigned managed = 0;
  int ordinal = 0;
  CUdeviceptr reached_at = 0;
  CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                     CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
  void *answers[] = {&type, &managed, &ordinal, &reached_at};
  mfab_status_t status = MFAB_DRIVER(cuPointerGetAttributes, 4, questions, answers, (uintptr_t)memory);
  bool reached = type != 0 && reached_at == (uintptr_t)memory;
  if (type != CU_MEMORYTYPE_DEVICE || managed)
    *location = reached ? MFAB_AT_PINNED : MFAB_AT_PAGEABLE;
  else if (ordinal == device->info.ordinal)
    *location = MFAB_AT_DEVICE;
  else
    *location = reached ? MFAB_AT_PEER_GPU : MFAB_AT_OTHER_GPU;
  return status;
}

/* A handle names a whole allocation, so the share also says where in it the memory lies. */
static mfab_status_t share_memory(mfab_device_t *device, const void *memory, size_t bytes,
                                  mfab_share_t *share) {
  mfab_location_t location = MFAB_AT_DEVICE;
  mfab_status_t status = locate(device, memory, &location);
  if (status < 0)
    return status;
  if (location == MFAB_AT_PEER_GPU) /* the links were proved only between the ranks' own GPUs */
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the memory lies on another GPU");
  CUdeviceptr base = 0;
  size_t allocation_bytes = 0;
  cudaIpcMemHandle_t handle;
  status = MFAB_DRIVER(cuMemGetAddressRange_v2, &base, &allocation_bytes, (uintptr_t)memory);
  if (status < 0)
    return status;
  size_t offset = (uintptr_t)memory - base;
  if (bytes > allocation_bytes - offset)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the memory spans several allocations");
  status = MFAB_CUDA(cudaIpcGetMemHandle, &handle, (char *)memory - offset);
  if (status < 0)
    return status;
  *share = (mfab_share_t){.offset = offset, .allocation_bytes = allocation_bytes};
  memcpy(share->handle, &handle, sizeof handle);
  return MFAB_OK;
}

static uint64_t allocation_id(mfab_device_t *device, const void *memory) {
  (void)device;
  unsigned long long id = 0;
  CUresult result =
      mfab_cuda_driver.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (uintptr_t)memory);
  return result == CUDA_SUCCESS ? id : 0;
}

static mfab_status_t map(const mfab_share_t *share, void **memory) {
  cudaIpcMemHandle_t handle;
  void *base = NULL;
  memcpy(&handle, share->handle, sizeof handle);
  mfab_status_t status = MFAB_CUDA(cudaIpcOpenMemHandle, &base, handle, cudaIpcMemLazyEnablePeerAccess);
  if (status >= 0)
    *memory = (char *)base + share->offset;
  return status;
}

static mfab_status_t unmap(const mfab_share_t *share, void *memory) {
  return MFAB_CUDA(cudaIpcCloseMemHandle, (char *)memory - share->offset);
}

static mfab_status_t stream_create(mfab_stream_kind_t kind, mfab_stream_t *stream) {
  int lowest = 0;
  int highest = 0;
  mfab_status_t status = MFAB_CUDA(cudaDeviceGetStreamPriorityRange, &lowest, &highest);
  if (status < 0)
    return status;
  return MFAB_CUDA(cudaStreamCreateWithPriority, (cudaStream_t *)stream, cudaStreamNonBlocking,
                   kind == MFAB_STREAM_FOCUS ? highest : lowest);
}

static mfab_status_t stream_destroy(mfab_stream_t stream) {
  return MFAB_CUDA(cudaStreamDestroy, stream);
}

static mfab_status_t answer(cudaError_t result, const char *what) {
  return result == cudaErrorNotReady ? MFAB_QUEUED : mfab_cuda_check(result, what);
}

/* The queries and event_create relax the thread themselves, since a brief scope does not. */
static mfab_status_t stream_query(mfab_stream_t stream) {
  int mode = 0;
  mfab_status_t status = relax(&mode);
  return status < 0 ? status : unrelax(mode, answer(cudaStreamQuery(stream), "work on a stream"));
}

static mfab_status_t event_query(mfab_event_t event) {
  int mode = 0;
  mfab_status_t status = relax(&mode);
  return status < 0 ? status : unrelax(mode, answer(cudaEventQuery(event), "work before an event"));
}

static mfab_status_t event_create(mfab_event_t *event) {
  int mode = 0;
  mfab_status_t status = relax(&mode);
  return status < 0 ? status
                    : unrelax(mode, MFAB_CUDA(cudaEventCreateWithFlags, (cudaEvent_t *)event,
                                              cudaEventDisableTiming));
}

static mfab_status_t stream_capturing(mfab_stream_t stream, bool *capturing) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = mfab_cuda_driver.cuStreamIsCapturing(stream, &capture);
  bool implicit =
      result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT; /* the null stream, while a blocking one captures */
  *capturing = implicit || capture != CU_STREAM_CAPTURE_STATUS_NONE;
  return implicit ? MFAB_OK : mfab_cuda_driver_check(result, "cuStreamIsCapturing");
}

static mfab_status_t stream_wait(mfab_stream_t stream, mfab_event_t event) {
  return MFAB_DRIVER(cuStreamWaitEvent, stream, event, 0);
}

static mfab_status_t stream_id(mfab_stream_t stream, uint64_t *id) {
  unsigned long long found = 0;
  mfab_status_t status = MFAB_DRIVER(cuStreamGetId, stream, &found);
  *id = found + 1;
  return status;
}

static mfab_status_t event_destroy(mfab_event_t event) {
  return MFAB_CUDA(cudaEventDestroy, event);
}

static mfab_status_t event_record(mfab_event_t event, mfab_stream_t stream) {
  return MFAB_DRIVER(cuEventRecord, event, stream);
}

static const mfab_backend_ops_t ops = {
    .enter = enter,
    .leave = leave,
    .alloc = alloc,
    .free = free_memory,
    .copy = copy,
    .fill = fill,
    .locate = locate,
    .share = share_memory,
    .allocation_id = allocation_id,
    .map = map,
    .unmap = unmap,
    .foreign = &mfab_cuda_foreign_ops,
    .frees_wait = true,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_query = stream_query,
    .stream_capturing = stream_capturing,
    .stream_wait = stream_wait,
    .stream_id = stream_id,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_query = event_query,
};

static mfab_status_t describe(mfab_device_info_t *info, int ordinal) {
  struct cudaDeviceProp facts;
  mfab_status_t status = MFAB_CUDA(cudaGetDeviceProperties, &facts, ordinal);
  if (status < 0)
    return status;
  info->backend = MFAB_BACKEND_CUDA;
  info->ordinal = ordinal;
  info->multiprocessors = facts.multiProcessorCount;
  info->compute_capability = facts.major * 10 + facts.minor;
  info->memory_bytes = facts.totalGlobalMem;
  info->shared_memory_bytes = facts.sharedMemPerBlockOptin;
  memcpy(info->uuid, &facts.uuid, sizeof info->uuid);
  (void)snprintf(info->name, sizeof info->name, "%.63s", facts.name);
  return MFAB_CUDA(cudaDeviceGetPCIBusId, info->pci_bus_id, sizeof info->pci_bus_id, ordinal);
}

static mfab_status_t preload(void) {
  int previous_mode = 0;
  mfab_status_t status = relax(&previous_mode);
  return status < 0 ? status : unrelax(previous_mode, mfab_preload_all());
}

mfab_status_t mfab_cuda_open(mfab_device_t *device, int gpu) {
  int gpus = 0;
  int ordinal = gpu > 0 ? gpu - 1 : 0;
  CUcontext previous = NULL;
  mfab_status_t status = mfab_cuda_count_gpus(&gpus);
  if (status < 0)
    return status;
  if (gpu < 0 || gpu > gpus)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no GPU %d; %d are visible", gpu - 1, gpus);
  status = MFAB_DRIVER(cuCtxGetCurrent, &previous);
  /* Without a context, the runtime would answer with the GPU of the last device that this thread opened. */
  if (status >= 0 && gpu == 0 && previous)
    status = MFAB_CUDA(cudaGetDevice, &ordinal);
  if (status >= 0)
    status = describe(&device->info, ordinal);
  if (status >= 0)
    status = MFAB_CUDA(cudaSetDevice, ordinal);
  if (status < 0)
    return status;
  device->ops = ops;
  status = MFAB_DRIVER(cuCtxGetCurrent, (CUcontext *)&device->context);
  if (status >= 0)
    status = preload();
  return mfab_first_error(status, MFAB_DRIVER(cuCtxSetCurrent, previous));
}
