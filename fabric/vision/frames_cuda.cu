/* The fused kernel reads aligned grey, NV12 and I420 itself. Any other frame reaches it as the levels and
 * tints of its cells. */
#include "conditions.h"
#include "launch.cuh"

namespace mfab::vision {
namespace {

constexpr uint32_t SUM_THREADS = 256;

/* Words of a row from any address, by aligned loads. It touches up to 3 bytes before them and 4 after. */
template <int Words>
VISION_INLINE void load_words(uint32_t (&words)[Words], const uint8_t *from) {
  uint32_t skew = reinterpret_cast<uintptr_t>(from) % 4;
  const uint32_t *aligned = reinterpret_cast<const uint32_t *>(from - skew);
  uint32_t low = __ldg(aligned);
#pragma unroll
  for (int i = 0; i < Words; i++) {
    uint32_t high = __ldg(aligned + i + 1);
    words[i] = __funnelshift_r(low, high, 8 * skew);
    low = high;
  }
}

VISION_INLINE void sum_luma_quad(uint32_t *sums, picture_t picture, const camera_t &camera, int32_t x,
                                 int32_t y) {
#pragma unroll
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++) {
    uint32_t words[QUAD_CELLS];
    load_words(words, pixel_row(picture, &camera, y, line) + x * MFAB_VISION_CELL);
    for (int i = 0; i < QUAD_CELLS; i++)
      sums[i] = __dp4a(words[i], 0x01010101U, sums[i]);
  }
}

/* A cell's row is three words, whose bytes start on the first, second and third channel. */
VISION_INLINE void sum_packed_quad(uint32_t *sums, uint32_t *tints, picture_t picture, const camera_t &camera,
                                   int32_t x, int32_t y) {
  uint32_t first = picture.format == MFAB_PIXELS_RGB ? RED_SHARE : BLUE_SHARE;
  uint32_t last = RED_SHARE + BLUE_SHARE - first;
  uint32_t shares[] = {first * 0x01000001U | GREEN_SHARE << 8 | last << 16,
                       GREEN_SHARE * 0x01000001U | last << 8 | first << 16,
                       last * 0x01000001U | first << 8 | GREEN_SHARE << 16};
  bool is_last = tint_channel(picture.format, y) == 2;
  uint32_t picks[] = {is_last ? 0x00010000U : 0x01000001U, is_last ? 0x00000100U : 0x00010000U,
                      is_last ? 0x01000001U : 0x00000100U};
#pragma unroll
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++) {
    uint32_t words[3 * QUAD_CELLS];
    load_words(words, pixel_row(picture, &camera, y, line) + 3 * x * MFAB_VISION_CELL);
#pragma unroll
    for (int i = 0; i < 3 * QUAD_CELLS; i++) {
      sums[i / 3] = __dp4a(words[i], shares[i % 3], sums[i / 3]);
      tints[i / 3] = __dp4a(words[i], picks[i % 3], tints[i / 3]);
    }
  }
  for (int i = 0; i < QUAD_CELLS; i++) {
    sums[i] = (sums[i] + 128) >> 8;
    tints[i] = tint_of_sums(tints[i], sums[i]);
  }
}

/* A thread takes a quad. Only the two at the very ends of a frame could touch what is not the frame's. */
__global__ void __launch_bounds__(SUM_THREADS) sum_frames(const __grid_constant__ launch_t launch) {
  picture_t picture = launch.pictures[blockIdx.y];
  const camera_t camera = launch.cameras[blockIdx.y];
  uint32_t cell = (blockIdx.x * SUM_THREADS + threadIdx.x) * QUAD_CELLS;
  int32_t x = cell % camera.cell_pitch;
  int32_t y = cell / camera.cell_pitch;
  int32_t rows = divide_up(camera.height, MFAB_VISION_CELL);
  if (!picture.pixels || y >= rows)
    return;
  int32_t spare = static_cast<int32_t>(camera.width) - (x + QUAD_CELLS) * MFAB_VISION_CELL;
  uint32_t sums[QUAD_CELLS] = {};
  uint32_t tints[QUAD_CELLS] = {};
  bool plain = cell == 0 || spare < (y + 1 == rows ? 4 : 0);
  if (plain) {
    for (int i = 0; i < QUAD_CELLS; i++)
      sums[i] = sum_cell(picture, &camera, x + i, y);
  } else if (is_packed(picture.format)) {
    sum_packed_quad(sums, tints, picture, camera, x, y);
  } else {
    sum_luma_quad(sums, picture, camera, x, y);
  }
  uint16_t *levels = launch.levels + 2 * camera.first_cell + cell;
  *reinterpret_cast<uint2 *>(levels) = {(sums[0] | sums[1] << 16) * LEVELS_PER_SUM,
                                        (sums[2] | sums[3] << 16) * LEVELS_PER_SUM};
  if (!is_tinted(picture))
    return;
  if (plain || !is_packed(picture.format))
    for (int i = 0; i < QUAD_CELLS; i++)
      tints[i] = tint_of_cell(picture, &camera, x + i, y);
  *reinterpret_cast<uint2 *>(levels + size_t{camera.cell_pitch} * rows) = {tints[0] | tints[1] << 16,
                                                                           tints[2] | tints[3] << 16};
}

bool is_aligned(const uint8_t *plane, uint32_t pitch, uint32_t bytes) {
  return (reinterpret_cast<uintptr_t>(plane) | pitch) % bytes == 0;
}

bool is_direct(const layout_t &layout, picture_t picture) {
  if (layout.tile_side % QUAD_CELLS != 0 || !is_aligned(picture.pixels, picture.pitch, 16))
    return false;
  if (picture.format == MFAB_PIXELS_NV12)
    return is_aligned(picture.chroma[0], picture.chroma_pitch, 16);
  if (picture.format == MFAB_PIXELS_I420)
    return is_aligned(picture.chroma[0], picture.chroma_pitch, 8) && is_aligned(picture.chroma[1], 0, 8);
  return !is_tinted(picture);
}

/* Who can read all of a picture. Where nobody can, its chroma is left out, as if it had not been given. */
mfab_status_t find_picture_readers(int gpu, picture_t &picture, unsigned *readers) {
  mfab_status_t status = find_readers(gpu, picture.pixels, readers);
  unsigned of_all = *readers;
  int planes = !picture.chroma[0] ? 0 : picture.format == MFAB_PIXELS_NV12 ? 1 : 2;
  for (int plane = 0; status >= 0 && plane < planes; plane++) {
    unsigned of_plane = 0;
    status = find_readers(gpu, picture.chroma[plane], &of_plane);
    of_all &= of_plane;
  }
  if (of_all)
    *readers = of_all;
  else
    picture = {picture.pixels, {}, picture.pitch, 0, picture.format, picture.interval};
  return status;
}

picture_t summed_picture(const mfab_vision_t *vision, uint32_t index) {
  const camera_t *camera = &vision->cameras[index];
  const uint16_t *levels = vision->levels + 2 * camera->first_cell;
  const uint16_t *tints = is_tinted(vision->pictures[index]) ? levels + cells_of(camera) : nullptr;
  return {reinterpret_cast<const uint8_t *>(levels),
          {reinterpret_cast<const uint8_t *>(tints)},
          0,
          0,
          PICTURE_LEVELS,
          vision->pictures[index].interval};
}

/* Summing first leaves an eighth of the bytes to upload. */
mfab_status_t upload_levels(const mfab_vision_t *vision, uint32_t index, cudaStream_t stream) {
  const camera_t *camera = &vision->cameras[index];
  mfab_vision_cpu_read_levels(static_cast<uint16_t *>(vision->scratch), vision->pictures[index], camera);
  size_t planes = is_tinted(vision->pictures[index]) ? 2 : 1;
  return check(cudaMemcpyAsync(vision->levels + 2 * camera->first_cell, vision->scratch,
                               planes * cells_of(camera) * sizeof *vision->levels, cudaMemcpyHostToDevice,
                               stream),
               "uploading a frame");
}

} // namespace

mfab_status_t find_readers(int gpu, const void *memory, unsigned *readers) {
  cudaPointerAttributes place = {};
  mfab_status_t status = check(cudaPointerGetAttributes(&place, memory), "locating memory");
  /* A lent tensor reports the GPU where it lies. It has a device pointer if this GPU can reach it. */
  if (status >= 0 && place.type == cudaMemoryTypeDevice && place.device != gpu &&
      place.devicePointer != memory)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "the memory is on GPU %d, and the object on GPU %d, which has no peer access to it",
                     place.device, gpu);
  *readers = place.type == cudaMemoryTypeDevice || place.type == cudaMemoryTypeManaged ? GPU_READS
             : place.type == cudaMemoryTypeHost && place.devicePointer == memory ? GPU_READS | HOST_READS
                                                                                 : HOST_READS;
  return status;
}

mfab_status_t route_frames(mfab_vision_t *vision) {
  for (uint32_t i = 0; i < vision->camera_count; i++) {
    picture_t &picture = vision->pictures[i];
    unsigned readers = 0;
    mfab_status_t status = picture.pixels ? find_picture_readers(vision->gpu, picture, &readers) : MFAB_OK;
    if (status < 0)
      return mfab_fail(status, "camera %u: %s", i, mfab_last_error());
    vision->routes[i] = readers == HOST_READS                                   ? ROUTE_SUMMED_BY_HOST
                        : !picture.pixels || is_direct(vision->layout, picture) ? ROUTE_DIRECT
                                                                                : ROUTE_SUMMED_BY_GPU;
  }
  return MFAB_OK;
}

mfab_status_t bring_frames(const mfab_vision_t *vision, uint32_t first, launch_t &launch,
                           cudaStream_t stream) {
  const camera_t *cameras = vision->cameras + first;
  const route_t *routes = vision->routes + first;
  for (uint32_t i = 0; i < launch.count; i++)
    launch.pictures[i] = routes[i] == ROUTE_SUMMED_BY_GPU ? vision->pictures[first + i] : picture_t{};
  uint32_t quads =
      most_of(launch, cameras, [](const camera_t &camera) { return cells_of(&camera) / QUAD_CELLS; });
  dim3 grid((quads + SUM_THREADS - 1) / SUM_THREADS, launch.count);
  mfab_status_t status = quads > 0 ? start(sum_frames, grid, SUM_THREADS, launch, stream) : MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < launch.count; i++) {
    if (routes[i] == ROUTE_SUMMED_BY_HOST)
      status = upload_levels(vision, first + i, stream);
    launch.pictures[i] =
        routes[i] == ROUTE_DIRECT ? vision->pictures[first + i] : summed_picture(vision, first + i);
  }
  return status;
}

mfab_status_t load_frames() {
  return load(sum_frames);
}

} // namespace mfab::vision
