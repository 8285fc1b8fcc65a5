/* Cutting tiles on the GPU. The list travels as kernel parameters, so no table has to outlive the call. */
#include "launch.cuh"

namespace mfab::vision {
namespace {

constexpr uint32_t CUT_THREADS = 256;
constexpr uint32_t BLOCK_PIXELS = 8 * CUT_THREADS;
constexpr uint32_t MOST_BLOCKS = 1024; /* for one cut */

/* A long list costs its size to launch, and needs the 32 KiB of parameters that came with CUDA 12.1. */
constexpr uint32_t SHORT_LIST = 64;
constexpr uint32_t LONG_LIST = CUDART_VERSION >= 12010 ? 512 : SHORT_LIST;

template <uint32_t Length>
struct list_t {
  cutting_t cuttings[Length];
};

template <bool Scaled>
__device__ rgb_t result_pixel(const cutting_t &cutting, const matrix_t &matrix, uint32_t x, uint32_t y) {
  if (Scaled)
    return scaled_pixel(&cutting, &matrix, cutting.format, taps_at(x, cutting.width, cutting.full_width),
                        taps_at(y, cutting.height, cutting.full_height));
  return x < cutting.width && y < cutting.height ? cut_pixel(&cutting, &matrix, cutting.format, x, y)
                                                 : rgb_t{};
}

template <uint32_t Length, bool Scaled>
__global__ void __launch_bounds__(CUT_THREADS) cut(const __grid_constant__ list_t<Length> list) {
  const cutting_t cutting = list.cuttings[blockIdx.y];
  matrix_t matrix = matrix_of(cutting.colour);
  size_t plane = size_t{cutting.full_width} * cutting.full_height;
  for (uint32_t at = blockIdx.x * CUT_THREADS + threadIdx.x; at < plane; at += gridDim.x * CUT_THREADS) {
    uint32_t x = at % cutting.full_width;
    uint32_t y = at / cutting.full_width;
    rgb_t rgb = result_pixel<Scaled>(cutting, matrix, x, y);
    cutting.rgb[at] = rgb.red;
    cutting.rgb[plane + at] = rgb.green;
    cutting.rgb[2 * plane + at] = rgb.blue;
  }
}

/* Who can read all of a frame's planes. */
mfab_status_t find_frame_readers(int gpu, const mfab_frame_t &frame, unsigned *readers) {
  bool grey_or_packed =
      frame.format == MFAB_PIXELS_GREY || frame.format == MFAB_PIXELS_RGB || frame.format == MFAB_PIXELS_BGR;
  int planes = grey_or_packed ? 1 : frame.format == MFAB_PIXELS_NV12 ? 2 : 3;
  *readers = GPU_READS | HOST_READS;
  for (int plane = 0; plane < planes; plane++) {
    unsigned these = 0;
    mfab_status_t status = find_readers(gpu, plane == 0 ? frame.data : frame.chroma[plane - 1], &these);
    if (status < 0)
      return status;
    *readers &= these;
  }
  return *readers ? MFAB_OK
                  : mfab_fail(MFAB_ERR_ARGUMENT,
                              "some of the frame's planes are on the GPU, and some on the host");
}

mfab_status_t check_places(int gpu, const mfab_cut_t *cuts, uint32_t count, bool *any_for_host) {
  for (uint32_t i = 0; i < count; i++) {
    unsigned readers = 0;
    mfab_status_t status = find_readers(gpu, cuts[i].rgb, &readers);
    if (status >= 0 && readers == HOST_READS)
      status = mfab_fail(MFAB_ERR_ARGUMENT, "the place for the result is not in device memory");
    if (status >= 0 && (i == 0 || cuts[i].frame != cuts[i - 1].frame))
      status = find_frame_readers(gpu, *cuts[i].frame, &readers);
    if (status < 0)
      return mfab_fail(status, "cut %u: %s", i, mfab_last_error());
    *any_for_host |= readers == HOST_READS;
  }
  return MFAB_OK;
}

mfab_status_t cut_on_host(const mfab_vision_t *vision, const cutting_t &cutting, cudaStream_t stream) {
  uint32_t band = CUT_SCRATCH_BYTES / 3 / cutting.full_width;
  size_t plane = size_t{cutting.full_width} * cutting.full_height;
  mfab_status_t status = MFAB_OK;
  for (uint32_t first = 0; status >= 0 && first < cutting.full_height; first += band) {
    uint32_t rows = min(band, cutting.full_height - first);
    size_t bytes = size_t{rows} * cutting.full_width;
    mfab_vision_cpu_cut_rows(&cutting, first, rows, static_cast<uint8_t *>(vision->scratch));
    status = check(cudaMemcpy2DAsync(cutting.rgb + size_t{first} * cutting.full_width, plane, vision->scratch,
                                     bytes, bytes, 3, cudaMemcpyDefault, stream),
                   "uploading a tile");
  }
  return status;
}

template <uint32_t Length>
mfab_status_t cut_list(const mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count, bool scaled,
                       bool any_for_host, cudaStream_t stream) {
  list_t<Length> list;
  uint32_t listed = 0;
  uint32_t most_pixels = 0;
  for (uint32_t i = 0; i < count; i++) {
    cutting_t cutting = mfab_vision_plan_cut(&cuts[i], scaled);
    unsigned readers = GPU_READS;
    mfab_status_t status = any_for_host ? find_frame_readers(vision->gpu, *cuts[i].frame, &readers) : MFAB_OK;
    if (status < 0 || (readers == HOST_READS && (status = cut_on_host(vision, cutting, stream)) < 0))
      return status;
    if (readers != HOST_READS) {
      list.cuttings[listed++] = cutting;
      most_pixels = max(most_pixels, uint32_t{cutting.full_width} * cutting.full_height);
    }
  }
  dim3 grid(min((most_pixels + BLOCK_PIXELS - 1) / BLOCK_PIXELS, MOST_BLOCKS), listed);
  return listed > 0 ? start(scaled ? cut<Length, true> : cut<Length, false>, grid, CUT_THREADS, list, stream)
                    : MFAB_OK;
}

} // namespace

mfab_status_t load_cut() {
  mfab_status_t status = load(cut<SHORT_LIST, false>);
  if (status >= 0)
    status = load(cut<SHORT_LIST, true>);
  if (status >= 0)
    status = load(cut<LONG_LIST, false>);
  return status < 0 ? status : load(cut<LONG_LIST, true>);
}

} // namespace mfab::vision

mfab_status_t mfab_vision_cuda_cut(const mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count,
                                   bool scaled, mfab_stream_t stream) {
  using namespace mfab::vision;
  return on_gpu(vision->device, [&] {
    bool any_for_host = false;
    mfab_status_t status = check_places(vision->gpu, cuts, count, &any_for_host);
    for (uint64_t first = 0; status >= 0 && first < count; first += LONG_LIST) {
      uint32_t listed = min(LONG_LIST, static_cast<uint32_t>(count - first));
      status = (listed <= SHORT_LIST ? cut_list<SHORT_LIST>
                                     : cut_list<LONG_LIST>)(vision, cuts + first, listed, scaled,
                                                            any_for_host, static_cast<cudaStream_t>(stream));
    }
    return status;
  });
}
