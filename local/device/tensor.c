#include "local/device/tensor_layout.h"
#include "local/error.h"

#define MOST_BYTES ((uint64_t)1 << 56)

static mfab_status_t fail_overflow(void) {
  mfab_fail(MFAB_ERR_ARGUMENT, "the tensor's shape and strides overflow the address space");
  return MFAB_ERR_ARGUMENT;
}

/* The product leaves out sides of 0, so that an empty tensor's strides cannot overflow either. */
static mfab_status_t count_elements(const mfab_tensor_t *tensor, uint64_t *elements) {
  uint64_t bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  if (tensor->ndim > MFAB_MAX_DIMS)
    return mfab_fail(MFAB_ERR_LIMIT, "the tensor has %u dimensions; the most is %d", tensor->ndim,
                     MFAB_MAX_DIMS);
  if (bits == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the tensor's dtype has a size of zero; set its bits and lanes");
  *elements = 1;
  for (uint32_t dim = 0; dim < tensor->ndim; dim++) {
    int64_t side = tensor->shape[dim];
    if (side < 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "the tensor's shape[%u] is negative", dim);
    if (side > 0 && (__builtin_mul_overflow(bits, (uint64_t)side, &bits) || bits > MOST_BYTES))
      return fail_overflow();
    *elements *= (uint64_t)side;
  }
  return MFAB_OK;
}

static mfab_status_t add_strides(const mfab_tensor_t *tensor, uint64_t element_bytes, mfab_extent_t *extent) {
  extent->high = extent->low + element_bytes;
  for (uint32_t dim = 0; dim < tensor->ndim; dim++) {
    int64_t stride = tensor->strides[dim];
    uint64_t reach = stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
    if (__builtin_mul_overflow(reach, (uint64_t)(tensor->shape[dim] - 1) * element_bytes, &reach) ||
        reach > MOST_BYTES || (stride < 0 && reach > extent->low))
      return fail_overflow();
    if (stride < 0)
      extent->low -= reach;
    else
      extent->high += reach;
  }
  return MFAB_OK;
}

static bool is_dense(const mfab_tensor_t *tensor) {
  int64_t expected = 1;
  for (uint32_t dim = tensor->ndim; dim-- > 0; expected *= tensor->shape[dim])
    if (tensor->shape[dim] != 1 && tensor->strides[dim] != expected)
      return false;
  return true;
}

mfab_status_t mfab_tensor_measure(const mfab_tensor_t *tensor, mfab_extent_t *extent) {
  uint64_t elements = 0;
  uintptr_t data = (uintptr_t)tensor->data;
  *extent = (mfab_extent_t){.low = data, .high = data, .dense = true};
  mfab_status_t status = count_elements(tensor, &elements);
  if (status < 0 || elements == 0)
    return status;
  if (!tensor->data)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the tensor's data is null");

  unsigned scalar_bytes = tensor->dtype.bits / (tensor->dtype.code == MFAB_DTYPE_COMPLEX ? 16U : 8U);
  unsigned alignment = scalar_bytes & (0 - scalar_bytes);
  if (alignment > 1 && (data & (alignment - 1)) != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the tensor's data is misaligned: its dtype needs %u bytes",
                     alignment);

  uint64_t bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  extent->dense_bytes = (elements * bits + 7) / 8;
  extent->dense = is_dense(tensor);
  if (extent->dense)
    extent->high = data + extent->dense_bytes;
  else if (bits % 8 != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a tensor of %u-bit elements must be dense", (unsigned)bits);
  else if (add_strides(tensor, bits / 8, extent) < 0)
    return MFAB_ERR_ARGUMENT;
  return extent->high > data ? MFAB_OK : fail_overflow();
}

void mfab_tensor_make_dense(mfab_tensor_t *tensor, void *data) {
  int64_t stride = 1;
  tensor->data = data;
  for (uint32_t dim = tensor->ndim; dim-- > 0;) {
    tensor->strides[dim] = stride;
    stride *= tensor->shape[dim] > 0 ? tensor->shape[dim] : 1;
  }
}

mfab_status_t mfab_tensor_dense(mfab_tensor_t *tensor, void *data, mfab_dtype_t dtype, uint32_t ndim,
                                const int64_t *shape) {
  if (!tensor || (ndim > 0 && !shape))
    return mfab_fail_null(__func__, tensor ? "the shape" : "the tensor");
  mfab_tensor_t dense = {.dtype = dtype, .ndim = ndim};
  uint64_t elements = 0;
  for (uint32_t dim = 0; dim < ndim && dim < MFAB_MAX_DIMS; dim++)
    dense.shape[dim] = shape[dim];
  mfab_status_t status = count_elements(&dense, &elements);
  if (status < 0)
    return status;
  mfab_tensor_make_dense(&dense, data);
  *tensor = dense;
  return MFAB_OK;
}
