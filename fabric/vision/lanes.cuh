/* Sums over a team of lanes: a warp, or an aligned part of one. */
#ifndef MFAB_VISION_LANES_CUH
#define MFAB_VISION_LANES_CUH

namespace mfab::vision {

constexpr int WARP_LANES = 32;

template <int Lanes>
__device__ __forceinline__ unsigned team_mask() {
  return ~0U >> (WARP_LANES - Lanes) << (threadIdx.x % WARP_LANES / Lanes * Lanes);
}

/* Every lane of the team gets the sum of a 32-bit value. */
template <int Lanes = WARP_LANES, class Value>
__device__ __forceinline__ Value sum_lanes(Value value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Lanes == WARP_LANES)
    value = __reduce_add_sync(~0U, value);
  else
#endif
    for (int distance = Lanes / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(team_mask<Lanes>(), value, distance);
  return value;
}

} // namespace mfab::vision
#endif
