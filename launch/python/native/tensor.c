/* The Tensor type: its life, its streams and its attributes. */
#include "tensor.h"
#include "call.h"
#include "request.h"

PyTypeObject *tensor_type;

static stream_t share_stream(stream_t stream) {
  Py_XINCREF(stream.owner);
  return stream;
}

tensor_t *tensor_new(PyTypeObject *type, node_t *parent, const mfab_tensor_t *described,
                     const stream_t *stream) {
  tensor_t *tensor = (tensor_t *)PyType_GenericAlloc(type, 0);
  if (!tensor)
    return NULL;
  tensor->lease.item.tensor = *described;
  tensor->parent = node_share(parent);
  tensor->on_host = parent->device->ordinal < 0;
  tensor->stream_count = stream && !tensor->on_host;
  if (tensor->stream_count > 0)
    tensor->first_stream = share_stream(*stream);
  return tensor;
}

/* A signal handler, or a collection, may drop a loan in the middle of a wait. The loan lives until the
 * deferred work runs. */
static bool postpone(PyObject *self) {
  saved_error_t error = save_error();
  keepalive_t *keepalive = keepalive_new();
  restore_error(error);
  if (!keepalive)
    return false;
  keepalive->object = Py_NewRef(self);
  keepalive_drop(keepalive);
  return true;
}

static void dealloc(PyObject *self) {
  tensor_t *tensor = (tensor_t *)self;
  PyTypeObject *type = Py_TYPE(self);
  if (tensor->on_loan && call_is_nested() && postpone(self))
    return;
  if (tensor->on_loan)
    loan_end_dropped(tensor);
  keepalive_drop_now(tensor->keepalive);
  for (uint32_t i = 0; i < tensor->stream_count; i++)
    stream_drop(*tensor_stream(tensor, i));
  free(tensor->other_streams);
  Py_XDECREF((PyObject *)tensor->base);
  node_drop(tensor->parent);
  PyObject_Free(self);
  Py_DECREF(type);
}

uint64_t tensor_bytes(const mfab_tensor_t *tensor) {
  uint64_t bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  for (uint32_t dim = 0; dim < tensor->ndim; dim++)
    bits *= (uint64_t)tensor->shape[dim];
  return (bits + 7) / 8;
}

static bool is_current(const tensor_t *tensor) {
  const tensor_t *loan = tensor->base ? tensor->base : tensor;
  if (!loan->returned)
    return true;
  if (node_is_closing(loan->parent))
    return raise_closed(loan->parent->kind->name);
  return RAISE(MFAB_ERR_STATE, "the %s was released", loan->parent->kind == &focus_kind ? "lease" : "block");
}

/* A loan's memory is either a tensor that this process has pushed, or the library's. */
bool tensor_keep_memory(tensor_t *tensor) {
  const mfab_tensor_t *described = &tensor->lease.item.tensor;
  if (tensor_bytes(described) == 0 ||
      (tensor->keepalive = keepalive_share(request_keepalive_at(described->data))))
    return true;
  if (!(tensor->keepalive = keepalive_new()))
    return false;
  mfab_status_t status =
      mfab_memory_hold(tensor->parent->device->pointer, described->data, &tensor->keepalive->hold);
  return status >= 0 || raise_status(status);
}

bool tensor_prepare(tensor_t *tensor) {
  return is_current(tensor) && (tensor->keepalive || !tensor->on_loan || tensor_keep_memory(tensor));
}

static bool note_stream(tensor_t *tensor, stream_t stream) {
  for (uint32_t i = 1; i < tensor->stream_count; i++)
    if (tensor_stream(tensor, i)->handle == stream.handle)
      return true;
  stream_t *others = realloc(tensor->other_streams, tensor->stream_count * sizeof *others);
  if (!others)
    return PyErr_NoMemory();
  tensor->other_streams = others;
  others[tensor->stream_count++ - 1] = share_stream(stream);
  return true;
}

bool tensor_use(tensor_t *tensor, stream_t stream, bool writes) {
  tensor = tensor->base ? tensor->base : tensor;
  stream_t first = tensor->first_stream;
  if (tensor->on_host || (tensor->stream_count > 0 && first.handle == stream.handle))
    return true;
  if (tensor->stream_count == 0 && !writes)
    return true;
  if (tensor->stream_count > 0 && !stream_order(tensor->parent->device, stream.handle, first.handle))
    return false;
  if (!writes)
    return !tensor->on_loan || note_stream(tensor, stream);
  tensor->first_stream = share_stream(stream); /* which now follows the one that it replaces */
  tensor->stream_count += tensor->stream_count == 0;
  stream_drop(first);
  return true;
}

bool tensor_read_shape(PyObject *shape, PyObject *dtype, mfab_tensor_t *dense) {
  uint64_t sides[MFAB_MAX_DIMS] = {0};
  mfab_dtype_t type;
  Py_ssize_t ndim = PyTuple_Size(shape);
  if (ndim < 0 || !dtype_read(dtype, &type))
    return false;
  for (Py_ssize_t dim = 0; dim < ndim && dim < MFAB_MAX_DIMS; dim++)
    if (!read_unsigned(PyTuple_GetItem(shape, dim), INT64_MAX, "a side", &sides[dim]))
      return false;
  mfab_status_t status = mfab_tensor_dense(dense, NULL, type, (uint32_t)ndim, (const int64_t *)sides);
  return status >= 0 || raise_status(status);
}

static const mfab_tensor_t *described_by(PyObject *self) {
  return &((tensor_t *)self)->lease.item.tensor;
}

static PyObject *tuple_of(const int64_t *values, uint32_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (uint32_t i = 0; tuple && i < count; i++) {
    PyObject *value = PyLong_FromLongLong(values[i]);
    if (!value || PyTuple_SetItem(tuple, i, value) < 0)
      Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
  return tuple_of(described_by(self)->shape, described_by(self)->ndim);
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(closure)) {
  return tuple_of(described_by(self)->strides, described_by(self)->ndim);
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
  return dtype_name(described_by(self)->dtype);
}

static PyObject *get_nbytes(PyObject *self, void *Py_UNUSED(closure)) {
  return PyLong_FromUnsignedLongLong(tensor_bytes(described_by(self)));
}

static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
  return is_current((tensor_t *)self) ? PyLong_FromVoidPtr(described_by(self)->data) : NULL;
}

static PyObject *represent(PyObject *self) {
  PyObject *type = PyType_GetName(Py_TYPE(self));
  PyObject *dtype = type ? get_dtype(self, NULL) : NULL;
  PyObject *shape = dtype ? get_shape(self, NULL) : NULL;
  PyObject *text = shape ? PyUnicode_FromFormat("<mailfab.%U %U %R%s>", type, dtype, shape,
                                                ((tensor_t *)self)->returned ? ", released" : "")
                         : NULL;
  Py_XDECREF(type);
  Py_XDECREF(dtype);
  Py_XDECREF(shape);
  return text;
}

static PyGetSetDef attributes[] = {
    {"shape", get_shape, NULL, "The length of each dimension.", NULL},
    {"strides", get_strides, NULL, "The step along each dimension, in elements.", NULL},
    {"dtype", get_dtype, NULL, "The name of its dtype, such as float32 or float8_e4m3fn.", NULL},
    {"nbytes", get_nbytes, NULL, "The bytes of its elements.", NULL},
    {"address", get_address, NULL, "The address of its first element.", NULL},
    {0}};

static PyMethodDef methods[] = {
    {"to", tensor_to, METH_O,
     "to($self, framework, /)\n--\n\nA view of it in torch, cupy, jax.numpy or numpy, on the current "
     "stream."},
    {"__dlpack__", (PyCFunction)(void (*)(void))tensor_dlpack, METH_VARARGS | METH_KEYWORDS,
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"},
    {"__dlpack_device__", tensor_dlpack_device, METH_NOARGS, "__dlpack_device__($self, /)\n--\n\n"},
    {0}};

bool tensor_add_type(PyObject *module) {
  PyType_Slot slots[] = {{Py_tp_doc, "Memory on a device, which any framework can view through DLPack."},
                         {Py_tp_dealloc, dealloc},
                         {Py_tp_repr, represent},
                         {Py_tp_getset, attributes},
                         {Py_tp_methods, methods},
                         {0}};
  PyType_Spec spec = {"mailfab.Tensor", sizeof(tensor_t), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  tensor_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return tensor_type && PyModule_AddType(module, tensor_type) == 0;
}

/* For Python code that passes addresses on: the result keeps the memory allocated. */
NATIVE(tensor_import) {
  node_t *device;
  PyObject *object;
  PyObject *given;
  int flags;
  stream_t stream;
  imported_t imported;
  if (!PyArg_ParseTuple(arguments, "O&OOi", to_device, &device, &object, &given, &flags) ||
      !stream_choose(device, given, &stream))
    return NULL;
  tensor_t *tensor = NULL;
  if (import_tensor(device, object, stream, flags, &imported)) {
    if ((tensor = tensor_new(tensor_type, device, &imported.tensor, &stream))) {
      tensor->keepalive = keepalive_share(imported.keepalive);
      tensor->on_host = imported.on_host;
    }
    keepalive_drop_now(imported.keepalive);
  }
  stream_drop(stream);
  return (PyObject *)tensor;
}

/* The address and the length of the memory from a tensor's lowest byte to its highest. */
NATIVE(tensor_span) {
  tensor_t *given;
  if (!PyArg_ParseTuple(arguments, "O!", tensor_type, &given))
    return NULL;
  const mfab_tensor_t *tensor = &given->lease.item.tensor;
  uint64_t element_bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
  uint64_t before = 0; /* in elements, as is the next */
  uint64_t from_first = 1;
  for (uint32_t dim = 0; dim < tensor->ndim; dim++) {
    uint64_t reach = (uint64_t)(tensor->shape[dim] - 1) * (uint64_t)tensor->strides[dim];
    if (tensor->strides[dim] < 0)
      before -= reach;
    else
      from_first += reach;
  }
  unsigned long long bytes = tensor_bytes(tensor) > 0 ? ((before + from_first) * element_bits + 7) / 8 : 0;
  return Py_BuildValue("KK", (unsigned long long)((uintptr_t)tensor->data - before * element_bits / 8),
                       bytes);
}

/* A dense part of a block, which keeps the block on loan. */
NATIVE(block_part) {
  tensor_t *block;
  uint64_t offset;
  PyObject *shape;
  PyObject *dtype;
  mfab_tensor_t dense;
  if (!PyArg_ParseTuple(arguments, "O!O&OU", block_type, &block, to_u64, &offset, &shape, &dtype) ||
      !tensor_read_shape(shape, dtype, &dense) || !tensor_prepare(block))
    return NULL;
  uint64_t room = tensor_bytes(&block->lease.item.tensor);
  if (offset > room || tensor_bytes(&dense) > room - offset)
    return RAISE(MFAB_ERR_ARGUMENT, "the part does not lie within its block");
  dense.data = (char *)block->lease.item.tensor.data + offset;
  tensor_t *part = tensor_new(tensor_type, block->parent, &dense, NULL);
  if (part) {
    part->keepalive = keepalive_share(block->keepalive);
    part->base = (tensor_t *)Py_NewRef((PyObject *)block);
  }
  return (PyObject *)part;
}

/* A dense tensor, ready on every stream, in memory of `owner`: another mfab_device_t on the same GPU. */
NATIVE(tensor_at) {
  node_t *device;
  mfab_device_t *owner;
  void *address;
  PyObject *shape;
  PyObject *dtype;
  mfab_tensor_t dense;
  if (!PyArg_ParseTuple(arguments, "O&O&O&OU", to_device, &device, to_address, &owner, to_address, &address,
                        &shape, &dtype) ||
      !tensor_read_shape(shape, dtype, &dense))
    return NULL;
  dense.data = address;
  tensor_t *tensor = tensor_new(tensor_type, device, &dense, NULL);
  if (!tensor)
    return NULL;
  tensor->keepalive = keepalive_new();
  if (!tensor->keepalive ||
      !CALL(device, CALL_QUICK, mfab_memory_hold(owner, address, &tensor->keepalive->hold)))
    Py_CLEAR(tensor);
  return (PyObject *)tensor;
}

PyMethodDef tensor_functions[] = {
    EXPORT(tensor_import), EXPORT(tensor_span), EXPORT(block_part), EXPORT(tensor_at), {0}};
