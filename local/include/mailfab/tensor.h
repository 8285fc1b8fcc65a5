/* Tensors, as the focus mailbox describes them. */
#ifndef MAILFAB_TENSOR_H
#define MAILFAB_TENSOR_H

#include <mailfab/status.h>

MFAB_BEGIN_DECLS

#define MFAB_MAX_DIMS 8

/* DLPack's type codes. Any other code passes through unchanged. */
enum {
  MFAB_DTYPE_INT = 0,
  MFAB_DTYPE_UINT = 1,
  MFAB_DTYPE_FLOAT = 2,
  MFAB_DTYPE_BFLOAT = 4,
  MFAB_DTYPE_COMPLEX = 5,
  MFAB_DTYPE_BOOL = 6,
  MFAB_DTYPE_FLOAT8_E4M3FN = 10,
  MFAB_DTYPE_FLOAT8_E5M2 = 12,
  MFAB_DTYPE_FLOAT4_E2M1FN = 17,
};

/* Laid out as DLPack's DLDataType. */
typedef struct mfab_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} mfab_dtype_t;

/* `data` points at the first element. Strides count elements, and may be zero or negative.
 * Elements that are not whole bytes must be dense. */
typedef struct mfab_tensor {
  void *data;
  mfab_dtype_t dtype;
  uint32_t ndim;
  int64_t shape[MFAB_MAX_DIMS];
  int64_t strides[MFAB_MAX_DIMS];
} mfab_tensor_t;

/* Describes a dense, row-major tensor. */
MFAB_API mfab_status_t mfab_tensor_dense(mfab_tensor_t *tensor, void *data, mfab_dtype_t dtype, uint32_t ndim,
                                         const int64_t *shape);

MFAB_END_DECLS
#endif
