/* Checks a tensor, and finds the memory that it covers. */
#ifndef MFAB_LOCAL_TENSOR_LAYOUT_H
#define MFAB_LOCAL_TENSOR_LAYOUT_H

#include <mailfab/tensor.h>

MFAB_BEGIN_DECLS

typedef struct mfab_extent {
  uintptr_t low; /* its lowest byte, and one past its highest; equal for an empty tensor */
  uintptr_t high;
  uint64_t dense_bytes;
  bool dense; /* row-major with no gaps */
} mfab_extent_t;

mfab_status_t mfab_tensor_measure(const mfab_tensor_t *tensor, mfab_extent_t *extent);

static inline bool mfab_extent_within(const mfab_extent_t *extent, const void *memory, size_t bytes) {
  return extent->low >= (uintptr_t)memory && extent->high - (uintptr_t)memory <= bytes;
}

/* Gives the tensor row-major strides, at `data`. Its shape must have passed mfab_tensor_measure. */
void mfab_tensor_make_dense(mfab_tensor_t *tensor, void *data);

MFAB_END_DECLS
#endif
