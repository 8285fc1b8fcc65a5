/* Tensor, and its two subtypes that are on loan from a mailbox or a pool: Lease and Block. */
#ifndef MFAB_PYTHON_TENSOR_H
#define MFAB_PYTHON_TENSOR_H

#include "keepalive.h"
#include "stream.h"

typedef struct tensor {
  PyObject ob_base;
  mfab_lease_t lease;     /* only a Lease uses more than its `item.tensor` */
  node_t *parent;         /* the device, mailbox or pool */
  keepalive_t *keepalive; /* a loan has none until it is first read */
  struct tensor *base;    /* the loan that this tensor is a part of, or NULL */
  bool on_host;
  bool on_loan;
  bool returned;
  LIST_ENTRY(tensor) loans;

  /* The tensor is ready on the first stream. A loan also notes the others that it was used on. */
  uint32_t stream_count;
  stream_t first_stream;
  stream_t *other_streams;
} tensor_t;

extern PyTypeObject *tensor_type, *lease_type, *block_type;

bool tensor_add_type(PyObject *module);
bool loans_add_types(PyObject *module);

/* Runs no Python code. With a NULL `stream` the tensor is ready on every stream. */
tensor_t *tensor_new(PyTypeObject *type, node_t *parent, const mfab_tensor_t *described,
                     const stream_t *stream);
/* Raises for a loan that has ended. Otherwise sets the keepalive, unless the tensor is empty. */
bool tensor_prepare(tensor_t *tensor);
/* Sets the keepalive of a tensor in memory that is on loan, unless the tensor is empty. */
bool tensor_keep_memory(tensor_t *tensor);
/* Orders `stream` after the tensor's making, and the end of a loan after `stream`. */
bool tensor_use(tensor_t *tensor, stream_t stream, bool writes);
bool tensor_read_shape(PyObject *shape, PyObject *dtype, mfab_tensor_t *dense);
uint64_t tensor_bytes(const mfab_tensor_t *tensor);

static inline const stream_t *tensor_stream(const tensor_t *tensor, uint32_t index) {
  return index == 0 ? &tensor->first_stream : &tensor->other_streams[index - 1];
}

/* loan.c */
tensor_t *loan_new(PyTypeObject *type, node_t *parent, const mfab_lease_t *lease, stream_t stream);
/* For a loan that nothing refers to any more. */
void loan_end_dropped(tensor_t *loan);
void loans_end_all(node_t *parent);

/* dtype.c */
PyObject *dtype_name(mfab_dtype_t dtype);
bool dtype_read(PyObject *name, mfab_dtype_t *dtype);
/* For a format of the buffer protocol. Raises nothing. */
bool dtype_of_format(const char *format, size_t bytes, mfab_dtype_t *dtype);

/* export.c: Tensor's methods. */
PyObject *tensor_dlpack(PyObject *self, PyObject *arguments, PyObject *keywords);
PyObject *tensor_dlpack_device(PyObject *self, PyObject *unused);
PyObject *tensor_to(PyObject *self, PyObject *framework);

/* import.c */
enum {
  IMPORT_ON_HOST = 1, /* host memory will do for a GPU too */
  IMPORT_WRITES = 2,
  IMPORT_STRUCTS = 4, /* a buffer of structs gets a last dimension of bytes */
};

typedef struct imported {
  mfab_tensor_t tensor;
  keepalive_t *keepalive; /* the caller's; NULL for some empty tensors */
  bool on_host;
} imported_t;

/* Later work on `stream` may use the tensor. */
bool import_tensor(const node_t *device, PyObject *object, stream_t stream, int flags, imported_t *imported);
/* Undoes an import whose tensor was not used, if `object` is a capsule, which could not be offered again. */
void import_undo(PyObject *object, keepalive_t *keepalive);
/* The type's table, or NULL. Raises nothing. */
const dl_exchange_t *exchange_of(PyObject *type);

#endif
