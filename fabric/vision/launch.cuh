/* What the vision kernels' launchers share. */
#ifndef MFAB_VISION_LAUNCH_CUH
#define MFAB_VISION_LAUNCH_CUH

#include "backends.h"
#include "lanes.cuh"

#include <mailfab/device.cuh>

namespace mfab::vision {

constexpr uint32_t LAUNCH_CAMERAS = 96;

/* Frames travel as kernel parameters, so no table has to outlive the call. blockIdx.y is the camera. */
struct launch_t {
  layout_t layout;
  mfab_pbm_view_t signals;
  const camera_t *cameras;
  overview_t *overviews; /* the cameras', which a warp so loads without waiting for its camera */
  volatile uint32_t *overflowed;
  uint16_t *levels;
  struct report *reports;
  uint32_t *corners;
  uint32_t round;
  uint32_t count;
  picture_t pictures[LAUNCH_CAMERAS];
};
static_assert(sizeof(launch_t) <= 4096, "the parameters fit any driver's limit");

inline mfab_status_t check(cudaError_t result, const char *action) {
  if (result == cudaSuccess)
    return MFAB_OK;
  (void)cudaGetLastError(); /* or the caller's next launch would report it again */
  return mfab_fail(MFAB_ERR_CUDA, "vision: %s failed: %s", action, cudaGetErrorString(result));
}

template <class Job>
mfab_status_t on_gpu(mfab_device_t *device, Job job) {
  return mfab_device_call(
      device, [](void *context) { return (*static_cast<Job *>(context))(); }, &job);
}

template <class Parameters>
mfab_status_t load(void (*kernel)(Parameters)) {
  cudaFuncAttributes attributes;
  return check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(kernel)),
               "loading a kernel");
}

template <class Parameters>
mfab_status_t start(void (*kernel)(Parameters), dim3 grid, dim3 block, Parameters &parameters,
                    cudaStream_t stream) {
  void *arguments[] = {&parameters};
  return check(cudaLaunchKernel(reinterpret_cast<const void *>(kernel), grid, block, arguments, 0, stream),
               "launching a kernel");
}

/* The most of something that any of the launch's cameras with a frame has. */
template <class Measure>
uint32_t most_of(const launch_t &launch, const camera_t *cameras, Measure measure) {
  uint32_t most = 0;
  for (uint32_t i = 0; i < launch.count; i++)
    most = max(most, launch.pictures[i].pixels ? static_cast<uint32_t>(measure(cameras[i])) : 0U);
  return most;
}

/* Who can read some memory. Another GPU's is an error, unless this one has peer access to it. */
enum { GPU_READS = 1, HOST_READS = 2 };
mfab_status_t find_readers(int gpu, const void *memory, unsigned *readers);

/* Chooses each picture's route, or fails before any work is queued. */
mfab_status_t route_frames(mfab_vision_t *vision);
/* Fills the launch's pictures, and queues the work that sums those that need it. */
mfab_status_t bring_frames(const mfab_vision_t *vision, uint32_t first, launch_t &launch,
                           cudaStream_t stream);
/* Precedes the fused kernel. */
mfab_status_t begin_frames(launch_t &launch, cudaStream_t stream);
/* Follows the fused kernel, and pushes the records of a grid. */
mfab_status_t conclude_tiles(const camera_t *cameras, launch_t &launch, cudaStream_t stream);
/* Follows conclude_tiles, and pushes the records of crops. */
mfab_status_t find_crops(const camera_t *cameras, launch_t &launch, cudaStream_t stream);

mfab_status_t load_frames();
mfab_status_t load_conclusions();
mfab_status_t load_crops();
mfab_status_t load_cut();

} // namespace mfab::vision
#endif
