/* The layout of DLPack 1.3's structs, and the names of its capsules. */
#ifndef MFAB_PYTHON_DLPACK_H
#define MFAB_PYTHON_DLPACK_H

#include <mailfab/tensor.h>

enum { DL_MAJOR = 1, DL_MINOR = 3 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_PINNED = 3, DL_CUDA_MANAGED = 13 };
enum { DL_READ_ONLY = 1, DL_PADDED_ELEMENTS = 4 };

/* In Python a stream is a number, and never 0. */
enum { DL_NO_ORDERING = -1, DL_DEFAULT_STREAM = 1 };

/* A consumer takes a tensor over by renaming its capsule. */
#define DL_CAPSULE "dltensor_versioned"
#define DL_USED_CAPSULE "used_dltensor_versioned"
#define DL_OLD_CAPSULE "dltensor"
#define DL_USED_OLD_CAPSULE "used_dltensor"
#define DL_EXCHANGE_CAPSULE "dlpack_exchange_api"

typedef struct dl_tensor {
  void *data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  mfab_dtype_t dtype;
  int64_t *shape;
  int64_t *strides; /* before 1.2, NULL for a dense tensor */
  uint64_t byte_offset;
} dl_tensor_t;

/* Under another major version, only the fields up to the deleter may be read. */
typedef struct dl_managed {
  uint32_t major;
  uint32_t minor;
  void *context;
  void (*deleter)(struct dl_managed *self); /* may be NULL */
  uint64_t flags;
  dl_tensor_t tensor;
} dl_managed_t;

typedef struct dl_old_managed {
  dl_tensor_t tensor;
  void *context;
  void (*deleter)(struct dl_old_managed *self);
} dl_old_managed_t;

/* A type's `__dlpack_c_exchange_api__`. Its functions order no streams, and return -1 with an exception. */
typedef struct dl_exchange {
  uint32_t major;
  uint32_t minor;
  const struct dl_exchange *older;
  void (*allocate)(void);
  int (*from_object)(void *object, dl_managed_t **tensor);
  int (*to_object)(dl_managed_t *tensor, void **object);
  void (*describe)(void);
  int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange_t;

_Static_assert(sizeof(dl_tensor_t) == 48 && sizeof(dl_managed_t) == 80 && sizeof(dl_exchange_t) == 56,
               "the layout of DLPack on a 64-bit machine");

#endif
