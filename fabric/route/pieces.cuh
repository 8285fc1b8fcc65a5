/* How a dispatch's warps carry the bytes of a row: as they are, or cast to fp8. */
#ifndef MFAB_ROUTE_PIECES_CUH
#define MFAB_ROUTE_PIECES_CUH

#include "fabric/route/kernels.cuh"

#include <cuda_fp8.h>

namespace mfab_route {
namespace {

constexpr uint32_t LANE_WORDS = 4;   /* that a lane has in flight */
constexpr uint32_t CAST_VALUES = 16; /* for each lane, so that 8 lanes share a scale */

/* A warp's piece of a row, which is loaded once and stored at each destination. */
template <class Word, bool STREAMS = false>
struct piece_t {
  static constexpr uint32_t BYTES = 32 * LANE_WORDS * sizeof(Word);
  Word words[LANE_WORDS];
  uint32_t first;
  uint32_t count;

  __device__ piece_t(const unsigned char *row, uint32_t row_bytes, uint32_t piece)
      : first(piece * 32 * LANE_WORDS + lane()), count(row_bytes / sizeof(Word)) {
    const Word *from = reinterpret_cast<const Word *>(row) + first;
#pragma unroll
    for (uint32_t i = 0; i < LANE_WORDS; i++)
      if (first + 32 * i < count)
        words[i] = STREAMS ? __ldcs(from + 32 * i) : __ldcg(from + 32 * i);
  }

  template <bool STREAMED = STREAMS>
  __device__ void store(unsigned char *row, float * = nullptr) const {
    Word *to = reinterpret_cast<Word *>(row) + first;
#pragma unroll
    for (uint32_t i = 0; i < LANE_WORDS; i++)
      if (first + 32 * i < count && STREAMED)
        __stcs(to + 32 * i, words[i]);
      else if (first + 32 * i < count)
        to[32 * i] = words[i];
  }

  /* The groups are several times the window's size, and would push it out of L2. */
  __device__ void stream(unsigned char *row) const {
    store<true>(row);
  }
};

/* A warp's piece of a row of bf16, which is cast to fp8. `width` counts values. */
template <bool ALIGNED>
struct cast_piece_t {
  static constexpr uint32_t BYTES = 32 * CAST_VALUES;
  alignas(16) __nv_fp8x2_storage_t pairs[CAST_VALUES / 2];
  float scale;
  uint32_t first;
  uint32_t width;

  __device__ cast_piece_t(const unsigned char *row, uint32_t row_width, uint32_t piece)
      : first(piece * BYTES + lane() * CAST_VALUES), width(row_width) {
    alignas(16) uint16_t values[CAST_VALUES] = {};
    const uint16_t *from = reinterpret_cast<const uint16_t *>(row) + first;
#pragma unroll
    for (uint32_t i = 0; i < CAST_VALUES; i += ALIGNED ? 8 : 1)
      if (ALIGNED && first < width)
        *reinterpret_cast<uint4 *>(values + i) = __ldcg(reinterpret_cast<const uint4 *>(from + i));
      else if (!ALIGNED && first + i < width)
        values[i] = from[i];
    float peak = ROUTE_FP8_LEAST_PEAK;
#pragma unroll
    for (uint32_t i = 0; i < CAST_VALUES; i++)
      peak = fmaxf(peak, fabsf(route_read(values, i, ROUTE_BFLOAT16)));
    for (uint32_t step = 1; step < MFAB_ROUTE_FP8_BLOCK / CAST_VALUES; step *= 2)
      peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, step));
    scale = peak / ROUTE_FP8_MOST;
    float gain = ROUTE_FP8_MOST / peak;
#pragma unroll
    for (uint32_t i = 0; i < CAST_VALUES; i += 2) {
      float2 pair = {route_read(values, i, ROUTE_BFLOAT16) * gain,
                     route_read(values, i + 1, ROUTE_BFLOAT16) * gain};
      pairs[i / 2] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    }
  }

  __device__ void store(unsigned char *row, float *scales) const {
    if (first >= width)
      return;
    if (first % MFAB_ROUTE_FP8_BLOCK == 0)
      scales[first / MFAB_ROUTE_FP8_BLOCK] = scale;
    if (ALIGNED)
      *reinterpret_cast<uint4 *>(row + first) = *reinterpret_cast<const uint4 *>(pairs);
#pragma unroll
    for (uint32_t i = 0; !ALIGNED && i < CAST_VALUES; i++)
      if (first + i < width)
        row[first + i] = pairs[i / 2] >> i % 2 * 8;
  }
};

} // namespace
} // namespace mfab_route

#endif
