/* The checks on an item that a kernel lends. They pass no item that the host would refuse to send. Not a
 * stable interface. */
#ifndef MAILFAB_DETAIL_TILE_CHECK_H
#define MAILFAB_DETAIL_TILE_CHECK_H

#include <mailfab/detail/atomics.h>
#include <mailfab/ftm.h>

#define MFAB_TILE_TOO_LARGE (((uint64_t)1 << 56) + 1)

/* a * b, or MFAB_TILE_TOO_LARGE if that is less. */
MFAB_INLINE uint64_t mfab_tile_times(uint64_t a, uint64_t b) {
  return mfab_multiply_high(a, b) ? MFAB_TILE_TOO_LARGE : mfab_min(a * b, MFAB_TILE_TOO_LARGE);
}

/* In elements. The first three leave out sides of 0. */
typedef struct mfab_tile_reach {
  uint64_t count;
  uint64_t before; /* the first element */
  uint64_t after;
  bool empty;
  bool dense;
} mfab_tile_reach_t;

/* A negative side counts as too large. */
MFAB_INLINE mfab_tile_reach_t mfab_tile_reach(const mfab_tensor_t *tensor) {
  mfab_tile_reach_t reach = {1, 0, 0, false, true};
  MFAB_UNROLLED
  for (int dim = MFAB_MAX_DIMS - 1; dim >= 0; dim--) {
    if ((uint32_t)dim >= tensor->ndim)
      continue;
    uint64_t side = (uint64_t)tensor->shape[dim];
    uint64_t stride = (uint64_t)tensor->strides[dim];
    bool backwards = tensor->strides[dim] < 0;
    uint64_t span = mfab_tile_times(backwards ? 0 - stride : stride, mfab_excess(side, 1));
    reach.before += backwards ? span : 0;
    reach.after += backwards ? 0 : span;
    reach.empty |= side == 0;
    reach.dense &= side == 1 || stride == reach.count;
    reach.count = mfab_tile_times(reach.count, mfab_max(side, 1));
  }
  return reach;
}

/* Whether the item is well formed, and its tensor lies in the region. `*dense_bytes` is what a copy takes. */
MFAB_INLINE bool mfab_tile_check(const mfab_item_t *item, uint64_t region_start, uint64_t region_bytes,
                                 uint64_t *dense_bytes) {
  const mfab_tensor_t *tensor = &item->tensor;
  mfab_tile_reach_t reach = mfab_tile_reach(tensor);
  uint64_t bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  uint64_t dense_bits = mfab_tile_times(reach.count, bits);
  uint64_t offset = (uintptr_t)tensor->data - region_start;
  *dense_bytes = reach.empty ? 0 : (dense_bits + 7) / 8;
  if (tensor->ndim > MFAB_MAX_DIMS || bits == 0 || dense_bits == MFAB_TILE_TOO_LARGE || offset > region_bytes)
    return false;
  bool scored = item->score <= 0 || item->score > 0; /* not NaN */
  if (item->producer >= MFAB_MAX_PRODUCERS || !scored ||
      (item->reserved[0] | item->reserved[1] | item->reserved[2]) != 0)
    return false;
  if (reach.empty)
    return true;
  uint64_t scalar_bytes = tensor->dtype.bits / (tensor->dtype.code == MFAB_DTYPE_COMPLEX ? 16U : 8U);
  uint64_t alignment = mfab_max(scalar_bytes & (0 - scalar_bytes), 1);
  if (((uintptr_t)tensor->data & (alignment - 1)) != 0 || (bits % 8 != 0 && !reach.dense))
    return false;
  return mfab_tile_times(reach.before, bits) / 8 <= offset &&
         (mfab_tile_times(reach.after + 1, bits) + 7) / 8 <= region_bytes - offset;
}

#endif
