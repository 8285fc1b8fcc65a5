/* Reads quads from a frame, and finds their neighbours. A quad is a lane's four cells, side by side. */
#ifndef MFAB_VISION_QUADS_CUH
#define MFAB_VISION_QUADS_CUH

#include "model.h"
#include "pixels.h"

namespace mfab::vision {

/* Four 16-bit cells in two registers; as an array they would take four. */
struct alignas(8) quad_t {
  uint32_t low;
  uint32_t high;

  __device__ int32_t get(int i) const { return __byte_perm(i < 2 ? low : high, 0, i % 2 ? 0x4432 : 0x4410); }
  __device__ void set(int i, int32_t cell) {
    uint32_t &pair = i < 2 ? low : high;
    pair = __byte_perm(pair, cell, i % 2 ? 0x5410 : 0x3254);
  }
};

VISION_INLINE quad_t &quad_at(uint16_t *cells, int32_t first) {
  return *reinterpret_cast<quad_t *>(cells + first);
}

/* The neighbours of a quad's cells. Edges are found two cells at a time. */
class surroundings_t {
public:
  __device__ __forceinline__ surroundings_t(uint16_t *cells, const patch_t &patch, int32_t first,
                                            quad_t centre)
      : centre_(centre) {
    int32_t stride = 1 << patch.log_stride;
    int32_t column = cell_column(&patch, first);
    above_ = quad_at(cells, first >= stride ? first - stride : first);
    below_ = quad_at(cells, first + stride < patch_cells(&patch) ? first + stride : first);
    uint32_t before = cells[column > 0 ? first - 1 : first];
    uint32_t after = cells[column + QUAD_CELLS < patch.columns ? first + QUAD_CELLS : first + QUAD_CELLS - 1];
    left_ = {__byte_perm(before, centre.low, 0x5410), __byte_perm(centre.low, centre.high, 0x5432)};
    right_ = {left_.high, __byte_perm(centre.high, after, 0x5432)};
    for (int i = 0; !patch.solid && i < QUAD_CELLS - 1; i++)
      right_.set(i, column + i + 1 < patch.columns ? right_.get(i) : centre.get(i));
  }

  __device__ __forceinline__ quad_t edges() const {
    return {edges_of(&quad_t::low), edges_of(&quad_t::high)};
  }

  __device__ __forceinline__ relief_t relief(int i, int32_t inside) const {
    int32_t peak = 4 * centre_.get(i) - left_.get(i) - right_.get(i) - above_.get(i) - below_.get(i);
    return {edges().get(i) & inside, (right_.get(i) - left_.get(i)) & inside,
            (below_.get(i) - above_.get(i)) & inside, peak & inside};
  }

private:
  /* With the centre among the extremes, neither half of a difference borrows from the other. */
  __device__ __forceinline__ uint32_t edges_of(uint32_t quad_t::*pair) const {
    uint32_t centre = centre_.*pair;
    uint32_t most =
        __vimax3_u16x2(__vimax3_u16x2(centre, left_.*pair, right_.*pair), above_.*pair, below_.*pair);
    uint32_t least =
        __vimin3_u16x2(__vimin3_u16x2(centre, left_.*pair, right_.*pair), above_.*pair, below_.*pair);
    return __vmaxu2(most - centre, centre - least);
  }

  quad_t centre_;
  quad_t left_;
  quad_t right_;
  quad_t above_;
  quad_t below_;
};

VISION_INLINE quad_t visible_quad(quad_t means) {
  constexpr uint32_t whites = 0x10001U * WHITE;
  return {__vminu2(means.low, whites), __vminu2(means.high, whites)};
}

/* Adds the weighted bytes of each word to its cell's sum. */
VISION_INLINE uint4 add_bytes(uint4 sums, uint4 words, uint32_t weights) {
  return {__dp4a(words.x, weights, sums.x), __dp4a(words.y, weights, sums.y),
          __dp4a(words.z, weights, sums.z), __dp4a(words.w, weights, sums.w)};
}

/* `rows` is less than a cell's only at the bottom of the frame, whose last row then repeats. */
VISION_INLINE quad_t read_aligned_quad(picture_t picture, int32_t x, int32_t y, int32_t rows) {
  constexpr uint32_t weights = 0x01010101U * LEVELS_PER_SUM;
  const uint8_t *row =
      picture.pixels + size_t{picture.pitch} * uint32_t(y * MFAB_VISION_CELL) + x * MFAB_VISION_CELL;
  uint4 sums = {};
#pragma unroll
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++) {
    sums = add_bytes(sums, __ldg(reinterpret_cast<const uint4 *>(row)), weights);
    row += line + 1 < rows ? picture.pitch : 0;
  }
  return {sums.x | sums.y << 16, sums.z | sums.w << 16};
}

VISION_INLINE quad_t read_luma_quad(picture_t picture, const camera_t &camera, const patch_t &patch,
                                    int32_t first) {
  int32_t column = cell_column(&patch, first);
  int32_t x = patch.x + column;
  int32_t y = patch.y + (first >> patch.log_stride);
  if (patch.solid)
    return read_aligned_quad(picture, x, y, MFAB_VISION_CELL);
  if (column + QUAD_CELLS <= whole_columns(&patch, &camera))
    return read_aligned_quad(picture, x, y, static_cast<int32_t>(camera.height) - y * MFAB_VISION_CELL);
  picture.format = MFAB_PIXELS_GREY;
  uint64_t packed = 0;
#pragma unroll 1
  for (int32_t i = 0; i < least(QUAD_CELLS, patch.columns - column); i++)
    packed |= uint64_t{sum_cell(picture, &camera, x + i, y) * LEVELS_PER_SUM} << (16 * i);
  return {uint32_t(packed), uint32_t(packed >> 32)};
}

/* The 8 x 2 samples of U or V under a quad, from NV12 or I420. */
VISION_INLINE quad_t read_aligned_tints(picture_t picture, const camera_t &camera, int32_t x, int32_t y) {
  constexpr uint32_t weight = 4 * LEVELS_PER_SUM;
  uint4 sums = {};
#pragma unroll
  for (int32_t line = 0; line < MFAB_VISION_CELL / 2; line++) {
    const uint8_t *row = chroma_row(picture, &camera, y, line);
    if (picture.format == MFAB_PIXELS_NV12) {
      uint4 pairs = __ldg(reinterpret_cast<const uint4 *>(row - y % 2 + x * MFAB_VISION_CELL));
      sums = add_bytes(sums, pairs, 0x00010001U * weight << y % 2 * 8);
    } else {
      uint2 samples = __ldg(reinterpret_cast<const uint2 *>(row + x * MFAB_VISION_CELL / 2));
      constexpr uint32_t low = 0x0101U * weight;
      sums = {__dp4a(samples.x, low, sums.x), __dp4a(samples.x, low << 16, sums.y),
              __dp4a(samples.y, low, sums.z), __dp4a(samples.y, low << 16, sums.w)};
    }
  }
  return {sums.x | sums.y << 16, sums.z | sums.w << 16};
}

VISION_INLINE quad_t read_tint_quad(picture_t picture, const camera_t &camera, const patch_t &patch,
                                    int32_t first) {
  int32_t column = cell_column(&patch, first);
  int32_t x = patch.x + column;
  int32_t y = patch.y + (first >> patch.log_stride);
  if (patch.solid || column + QUAD_CELLS <= whole_columns(&patch, &camera))
    return read_aligned_tints(picture, camera, x, y);
  uint64_t packed = 0;
#pragma unroll 1
  for (int32_t i = 0; i < least(QUAD_CELLS, patch.columns - column); i++)
    packed |= uint64_t{tint_of_cell(picture, &camera, x + i, y)} << (16 * i);
  return {uint32_t(packed), uint32_t(packed >> 32)};
}

VISION_INLINE quad_t read_summed_quad(const uint8_t *plane, const camera_t &camera, const patch_t &patch,
                                      int32_t first) {
  const auto *levels = reinterpret_cast<const uint16_t *>(plane) + cell_in_frame(&camera, &patch, first);
  if (patch.solid)
    return *reinterpret_cast<const quad_t *>(levels);
  quad_t quad = {};
  for (int i = 0; i < QUAD_CELLS; i++)
    quad.set(i, cell_column(&patch, first) + i < patch.columns ? levels[i] : 0);
  return quad;
}

} // namespace mfab::vision
#endif
