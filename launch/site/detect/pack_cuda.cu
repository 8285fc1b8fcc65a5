#include "launch/gpu.h"
#include "launch/site/detect/pack.h"

namespace {

constexpr uint32_t THREADS = PACK_MOST_PIECES;
constexpr uint32_t BAND = 8; /* rows for each block */
static_assert(THREADS == 256, "each thread copies one byte's samples");

/* A block first lists the pieces that cross its band, so the list crosses the bus once for it. */
template <class Sample>
__global__ void __launch_bounds__(THREADS)
    pack(const __grid_constant__ pack_format_t format, pack_job_t job) {
  __shared__ placement_t crossing[PACK_MOST_PIECES];
  __shared__ Sample samples[3][256];
  __shared__ uint32_t count;
  uint32_t top = blockIdx.x * BAND;
  if (threadIdx.x == 0)
    count = 0;
  for (uint32_t channel = 0; channel < 3; channel++)
    samples[channel][threadIdx.x] = static_cast<Sample>(format.samples[channel][threadIdx.x]);
  __syncthreads();
  uint32_t mine = job.starts[blockIdx.y] + threadIdx.x;
  if (mine < job.starts[blockIdx.y + 1]) {
    placement_t piece = job.placements[mine];
    if (piece.y < top + BAND && piece.y + piece.height > top)
      crossing[atomicAdd(&count, 1)] = piece;
  }
  __syncthreads();

  size_t plane = size_t{format.width} * format.height;
  Sample *picture = static_cast<Sample *>(job.batch) + 3 * plane * blockIdx.y;
  uint32_t end = min(top + BAND, format.height) * format.width;
  for (uint32_t at = top * format.width + threadIdx.x; at < end; at += THREADS) {
    const uint8_t *pixel = nullptr;
    uint32_t piece_plane = 0;
    for (uint32_t i = 0; i < count; i++) {
      uint32_t x = at % format.width - crossing[i].x;
      uint32_t y = at / format.width - crossing[i].y;
      if (x < crossing[i].width && y < crossing[i].height) {
        pixel = crossing[i].rgb + y * crossing[i].width + x;
        piece_plane = uint32_t{crossing[i].width} * crossing[i].height;
      }
    }
    for (uint32_t channel = 0; channel < 3; channel++) {
      uint8_t byte = pixel ? pixel[(format.bgr ? 2 - channel : channel) * piece_plane] : format.padding;
      picture[format.channels_last ? 3 * size_t{at} + channel : channel * plane + at] =
          samples[channel][byte];
    }
  }
}

auto kernel_for(uint32_t sample_bytes) {
  return sample_bytes == 4 ? pack<uint32_t> : sample_bytes == 2 ? pack<uint16_t> : pack<uint8_t>;
}

} // namespace

mfab_status_t pack_pictures_cuda(const pack_format_t *format, const pack_job_t *job, mfab_stream_t stream) {
  dim3 grid((format->height + BAND - 1) / BAND, job->pictures);
  kernel_for(format->sample_bytes)<<<grid, THREADS, 0, static_cast<cudaStream_t>(stream)>>>(*format, *job);
  return gpu_launched();
}

mfab_status_t pack_load_cuda(void) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t bytes = 1; status >= 0 && bytes <= 4; bytes *= 2) {
    cudaFuncAttributes attributes;
    status = gpu_check(cudaFuncGetAttributes(&attributes, kernel_for(bytes)), "cudaFuncGetAttributes");
  }
  return status;
}
