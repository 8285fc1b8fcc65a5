/* The arithmetic that both backends must do to the same bits. No product here feeds a sum but through fmaf,
 * so a compiler that fuses the two changes nothing. */
#ifndef MFAB_ROUTE_NUMBERS_H
#define MFAB_ROUTE_NUMBERS_H

#include <mailfab/tensor.h>

#include <math.h>
#include <string.h>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define ROUTE_INLINE static __device__ __forceinline__
#else
#define ROUTE_INLINE static inline
#endif

typedef enum route_type { ROUTE_BFLOAT16, ROUTE_FLOAT16, ROUTE_FLOAT32, ROUTE_NO_TYPE } route_type_t;

static inline route_type_t route_type_of(mfab_dtype_t dtype) {
  if (dtype.lanes == 1 && dtype.code == MFAB_DTYPE_BFLOAT && dtype.bits == 16)
    return ROUTE_BFLOAT16;
  if (dtype.lanes == 1 && dtype.code == MFAB_DTYPE_FLOAT && (dtype.bits == 16 || dtype.bits == 32))
    return dtype.bits == 16 ? ROUTE_FLOAT16 : ROUTE_FLOAT32;
  return ROUTE_NO_TYPE;
}

ROUTE_INLINE uint32_t route_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

ROUTE_INLINE float route_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* A GPU's arithmetic gives only this NaN. */
ROUTE_INLINE float route_canonical(float value) {
  return isnan(value) ? route_float(0x7fffffff) : value;
}

ROUTE_INLINE float route_from_half(uint16_t bits) {
#ifdef __CUDACC__
  return __half2float(__ushort_as_half(bits));
#else
  uint32_t rest = (uint32_t)(bits & 0x7fff) << 13;
  float magnitude = (bits & 0x7c00) == 0x7c00 ? route_float(0x7f800000 | rest) : route_float(rest) * 0x1p112F;
  return bits >> 15 ? -magnitude : magnitude;
#endif
}

ROUTE_INLINE float route_read(const void *values, size_t index, route_type_t type) {
  if (type == ROUTE_FLOAT32)
    return ((const float *)values)[index];
  uint16_t bits = ((const uint16_t *)values)[index];
  return type == ROUTE_BFLOAT16 ? route_float((uint32_t)bits << 16) : route_from_half(bits);
}

#define ROUTE_FP8_MOST 448.0F
#define ROUTE_FP8_LEAST_PEAK 1e-4F /* keeps the scale of a block of zeros above 0 */

/* Within 3 ulp. The libraries' expf differ between the backends. */
ROUTE_INLINE float route_sigmoid(float logit) {
  if (isnan(logit))
    return route_canonical(logit);
  float x = fminf(fmaxf(-logit, -87.0F), 87.0F);
  float power = rintf(x * 1.44269504F);
  float rest = fmaf(power, 2.12194440e-4F, fmaf(power, -0.693359375F, x));
  float series = 1.0F / 5040;
  series = fmaf(series, rest, 1.0F / 720);
  series = fmaf(series, rest, 1.0F / 120);
  series = fmaf(series, rest, 1.0F / 24);
  series = fmaf(series, rest, 1.0F / 6);
  series = fmaf(series, rest, 0.5F);
  series = fmaf(series, rest, 1.0F);
  series = fmaf(series, rest, 1.0F);
  return 1.0F / fmaf(series, route_float((uint32_t)((int)power + 127) << 23), 1.0F);
}

#endif
