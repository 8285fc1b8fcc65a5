#include "nvdec.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <libavutil/hwcontext.h>
#include <libavutil/hwcontext_cuda.h>

#include <dlfcn.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

/* A decoder's surfaces and its source's buffers came to 24 frames for H.264, and 35 for HEVC. */
enum { MOST_CALLERS = 32, FRAMES_OF_A_DECODER = 36 };

struct nvdec {
  mfab_device_t *device;
  int ordinal;
  CUcontext context;
  void *library;
  size_t reserved_bytes; /* half of what was free at the start, or 0 for no limit */
  atomic_size_t claimed_bytes;
  sem_t turns;
};

struct nvdec_stream {
  nvdec_t *nvdec;
  mfab_stream_t stream;
  size_t claimed_bytes;
  uint8_t *levels;
  uint32_t *differs;
};

static mfab_status_t check(cudaError_t result, const char *call) {
  if (result == cudaSuccess)
    return MFAB_OK;
  (void)cudaGetLastError(); /* or the next launch would report the error again */
  return mfab_fail(MFAB_ERR_CUDA, "%s failed: %s", call, cudaGetErrorString(result));
}

/* Asked to take the primary context itself, libavutil refuses one whose flags a host program has chosen. */
static mfab_status_t find_primary_context(nvdec_t *nvdec, size_t *free_bytes) {
  size_t total_bytes = 0;
  mfab_status_t status = check(cudaSetDevice(nvdec->ordinal), "cudaSetDevice");
  if (status >= 0)
    status = check(cudaMemGetInfo(free_bytes, &total_bytes), "cudaMemGetInfo");
  if (status < 0)
    return status;
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  CUresult (*get_current)(CUcontext *) = NULL;
  if (driver)
    *(void **)&get_current = dlsym(driver, "cuCtxGetCurrent");
  bool found = get_current && get_current(&nvdec->context) == CUDA_SUCCESS && nvdec->context;
  if (driver)
    (void)dlclose(driver); /* the runtime keeps the driver loaded */
  return found ? MFAB_OK : mfab_fail(MFAB_ERR_UNAVAILABLE, "the driver does not give the GPU's context");
}

static mfab_status_t prepare(nvdec_t *nvdec, bool leaves_room) {
  /* Held open, so that the library is not loaded anew whenever the last decoder has closed. */
  nvdec->library = dlopen("libnvcuvid.so.1", RTLD_LAZY);
  if (!nvdec->library)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the driver lacks libnvcuvid.so.1; a container needs "
                                           "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video");
  size_t free_bytes = 0;
  mfab_status_t status = find_primary_context(nvdec, &free_bytes);
  nvdec->reserved_bytes = leaves_room ? free_bytes / 2 : 0;
  return status;
}

mfab_status_t nvdec_open(mfab_device_t *device, bool leaves_room, nvdec_t **nvdec) {
  mfab_device_info_t info = {.size = sizeof info};
  *nvdec = NULL;
  mfab_status_t status = mfab_device_get_info(device, &info);
  if (status < 0)
    return status;
  if (info.backend != MFAB_BACKEND_CUDA)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "the run is on the CPU backend");
  nvdec_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the decoders");
  made->device = device;
  made->ordinal = info.ordinal;
  (void)sem_init(&made->turns, 0, MOST_CALLERS); /* fails only for a count that is too high */
  status = prepare(made, leaves_room);
  if (status < 0)
    nvdec_close(made);
  else
    *nvdec = made;
  return status;
}

void nvdec_close(nvdec_t *nvdec) {
  if (!nvdec)
    return;
  if (nvdec->library)
    (void)dlclose(nvdec->library); /* fails only for a bad handle */
  (void)sem_destroy(&nvdec->turns);
  free(nvdec);
}

mfab_status_t nvdec_stream_open(nvdec_t *nvdec, nvdec_stream_t **stream) {
  *stream = calloc(1, sizeof **stream);
  if (!*stream)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a source");
  (*stream)->nvdec = nvdec;
  return MFAB_OK;
}

/* A device that fails here fails the fabric's close too, which reports it. */
void nvdec_stream_close(nvdec_stream_t *stream) {
  if (!stream)
    return;
  mfab_device_t *device = stream->nvdec->device;
  atomic_fetch_sub(&stream->nvdec->claimed_bytes, stream->claimed_bytes);
  if (stream->stream) {
    (void)mfab_stream_finish(device, stream->stream);
    (void)mfab_stream_destroy(device, stream->stream);
  }
  (void)mfab_memory_free(device, MFAB_MEMORY_DEVICE, stream->levels);
  (void)mfab_memory_free(device, MFAB_MEMORY_DEVICE, stream->differs);
  free(stream);
}

/* Makes the GPU the thread's current one, and the stream if this is its first use. */
static mfab_status_t use(nvdec_stream_t *stream) {
  mfab_status_t status = check(cudaSetDevice(stream->nvdec->ordinal), "cudaSetDevice");
  if (status < 0 || stream->stream)
    return status;
  return mfab_stream_create(stream->nvdec->device, MFAB_STREAM_PERIPHERAL, &stream->stream);
}

mfab_status_t nvdec_make_device(nvdec_stream_t *stream, AVBufferRef **device) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  mfab_status_t status = use(stream);
  if (status >= 0)
    status = check(cudaMemGetInfo(&free_bytes, &total_bytes), "cudaMemGetInfo");
  if (status < 0)
    return status;
  if (free_bytes < stream->nvdec->reserved_bytes) /* other ranks may share the GPU */
    return mfab_fail(MFAB_ERR_MEMORY, NVDEC_NO_ROOM);
  *device = av_hwdevice_ctx_alloc(AV_HWDEVICE_TYPE_CUDA);
  if (!*device)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "this FFmpeg was built without CUDA");
  AVCUDADeviceContext *cuda = ((AVHWDeviceContext *)(*device)->data)->hwctx;
  cuda->cuda_ctx = stream->nvdec->context;
  cuda->stream = stream->stream;
  if (av_hwdevice_ctx_init(*device) >= 0)
    return MFAB_OK;
  av_buffer_unref(device);
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "FFmpeg cannot use this version of the driver");
}

bool nvdec_claim(nvdec_stream_t *stream, size_t frame_bytes) {
  nvdec_t *nvdec = stream->nvdec;
  size_t bytes = FRAMES_OF_A_DECODER * frame_bytes;
  atomic_fetch_sub(&nvdec->claimed_bytes, stream->claimed_bytes);
  size_t all_bytes = atomic_fetch_add(&nvdec->claimed_bytes, bytes) + bytes;
  bool fits = nvdec->reserved_bytes == 0 || all_bytes <= nvdec->reserved_bytes;
  stream->claimed_bytes = fits ? bytes : 0;
  atomic_fetch_sub(&nvdec->claimed_bytes, bytes - stream->claimed_bytes);
  return fits;
}

void nvdec_enter(nvdec_stream_t *stream) {
  while (sem_wait(&stream->nvdec->turns) != 0) /* fails only for a signal */
    continue;
}

void nvdec_leave(nvdec_stream_t *stream) {
  (void)sem_post(&stream->nvdec->turns); /* fails only for a count that is too high */
}

mfab_status_t nvdec_load_levels(nvdec_stream_t *stream, const uint8_t *levels, size_t bytes,
                                const uint8_t **loaded) {
  mfab_device_t *device = stream->nvdec->device;
  mfab_status_t status = MFAB_OK;
  if (!stream->levels)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, levels_bytes(LEVELS_MOST_DEPTH),
                               (void **)&stream->levels);
  *loaded = stream->levels;
  return status < 0 ? status : nvdec_upload(stream, stream->levels, levels, bytes);
}

mfab_status_t nvdec_convert(nvdec_stream_t *stream, const surface_t *surface, orientation_t orientation,
                            const source_frame_t *to) {
  mfab_status_t status = use(stream);
  return status < 0 ? status : surface_convert(surface, orientation, to, stream->stream);
}

mfab_status_t nvdec_upload(nvdec_stream_t *stream, void *to, const void *from, size_t bytes) {
  mfab_status_t status = use(stream);
  return status < 0 ? status : mfab_memory_copy(stream->nvdec->device, to, from, bytes, stream->stream);
}

mfab_status_t nvdec_compare(nvdec_stream_t *stream, const void *a, const void *b, size_t bytes, bool *equal) {
  mfab_device_t *device = stream->nvdec->device;
  uint32_t differs = 0;
  mfab_status_t status = use(stream);
  if (status >= 0 && !stream->differs)
    status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sizeof differs, (void **)&stream->differs);
  if (status >= 0)
    status = mfab_memory_fill(device, stream->differs, 0, sizeof differs, stream->stream);
  if (status >= 0)
    status = surface_compare(a, b, bytes, stream->differs, stream->stream);
  if (status >= 0)
    status = mfab_stream_finish(device, stream->stream); /* the copy's own wait has no deadline */
  if (status >= 0) /* a copy to ordinary host memory is done when the call returns */
    status = mfab_memory_copy(device, &differs, stream->differs, sizeof differs, stream->stream);
  *equal = !differs;
  return status;
}

mfab_status_t nvdec_record(nvdec_stream_t *stream, mfab_event_t event) {
  return mfab_event_record(stream->nvdec->device, event, stream->stream);
}
