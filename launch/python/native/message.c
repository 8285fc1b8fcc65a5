#include "message.h"
#include "call.h"
#include "request.h"
#include "tensor.h"

bool is_message(PyObject *object) {
  return Py_IS_TYPE(object, lease_type) && mfab_lease_is_message(&((tensor_t *)object)->lease);
}

bool refuse_message(PyObject *object) {
  if (!is_message(object))
    return true;
  PyErr_SetString(PyExc_TypeError, "the lease is of a message, and not of one tensor; unpack it first");
  return false;
}

PyObject *lease_get_is_message(PyObject *self, void *Py_UNUSED(closure)) {
  return PyBool_FromLong(is_message(self));
}

PyObject *lease_unpack(PyObject *self, PyObject *Py_UNUSED(unused)) {
  if (!is_message(self))
    return PyErr_Format(PyExc_TypeError, "the lease is of one tensor, and not of a message; call to(torch)");
  return PyObject_CallFunctionObjArgs(hooks.unpack, self, Py_None, NULL);
}

NATIVE(message_send) {
  node_t *device;
  int rank;
  PyObject *offer;
  const char *bytes;
  Py_ssize_t byte_count;
  if (!PyArg_ParseTuple(arguments, "O&iO!y#", to_device, &device, &rank, &PyTuple_Type, &offer, &bytes,
                        &byte_count))
    return NULL;
  return requests_send_message(device, rank, offer, bytes, (size_t)byte_count);
}

/* The part keeps its message on loan. */
static bool append_part(PyObject *list, tensor_t *lease, const mfab_tensor_t *described) {
  tensor_t *part = tensor_new(tensor_type, lease->parent, described, NULL);
  if (!part)
    return false;
  part->base = (tensor_t *)Py_NewRef((PyObject *)lease);
  bool appended = tensor_keep_memory(part) && PyList_Append(list, (PyObject *)part) == 0;
  Py_DECREF((PyObject *)part);
  return appended;
}

/* Returns a copy of the message's bytes, and a list of its tensors. Once the list is made, no Python code can
 * run, and so none can release the lease while the library's memory is read. */
NATIVE(message_read) {
  tensor_t *lease;
  mfab_contents_t contents = {0};
  PyObject *parts = PyArg_ParseTuple(arguments, "O!", lease_type, &lease) ? PyList_New(0) : NULL;
  bool read = parts && tensor_prepare(lease) &&
              CALL(lease->parent, CALL_QUICK,
                   mfab_ftm_read_message(lease->parent->pointer, &lease->lease, &contents));
  for (uint32_t i = 0; read && i < contents.tensor_count; i++)
    read = append_part(parts, lease, &contents.tensors[i]);
  PyObject *bytes =
      read ? PyByteArray_FromStringAndSize(contents.bytes, (Py_ssize_t)contents.byte_count) : NULL;
  PyObject *both = bytes ? PyTuple_Pack(2, bytes, parts) : NULL;
  Py_XDECREF(bytes);
  Py_XDECREF(parts);
  return both;
}

/* The elements of a tensor in host memory, in row-major order. */
NATIVE(host_tensor_bytes) {
  tensor_t *tensor;
  if (!PyArg_ParseTuple(arguments, "O!", tensor_type, &tensor) || !tensor_prepare(tensor))
    return NULL;
  if (!tensor->on_host)
    return RAISE(MFAB_ERR_ARGUMENT, "the tensor is not in host memory");
  const mfab_tensor_t *described = &tensor->lease.item.tensor;
  Py_ssize_t bits = (Py_ssize_t)described->dtype.bits * described->dtype.lanes;
  Py_ssize_t shape[MFAB_MAX_DIMS];
  Py_ssize_t strides[MFAB_MAX_DIMS];
  Py_buffer buffer = {.buf = described->data,
                      .len = (Py_ssize_t)tensor_bytes(described),
                      .format = "B",
                      .itemsize = bits / 8,
                      .ndim = (int)described->ndim,
                      .shape = shape,
                      .strides = strides};
  if (bits % 8 != 0) /* which must be dense, and the caller has checked that */
    return PyBytes_FromStringAndSize(buffer.buf, buffer.len);
  for (uint32_t dim = 0; dim < described->ndim; dim++) {
    shape[dim] = described->shape[dim];
    strides[dim] = described->strides[dim] * buffer.itemsize;
  }
  PyObject *bytes = PyBytes_FromStringAndSize(NULL, buffer.len);
  if (bytes && buffer.len > 0 && PyBuffer_ToContiguous(PyBytes_AsString(bytes), &buffer, buffer.len, 'C') < 0)
    Py_CLEAR(bytes);
  return bytes;
}

/* A dense tensor in part of a bytearray, on the lease's device. The bytearray cannot then be resized. */
NATIVE(host_tensor_at) {
  tensor_t *lease;
  PyObject *bytes;
  uint64_t offset;
  PyObject *shape;
  PyObject *dtype;
  mfab_tensor_t dense;
  if (!PyArg_ParseTuple(arguments, "O!YO&O!U", lease_type, &lease, &bytes, to_u64, &offset, &PyTuple_Type,
                        &shape, &dtype) ||
      !tensor_read_shape(shape, dtype, &dense))
    return NULL;
  uint64_t room = (uint64_t)PyByteArray_Size(bytes);
  if (offset > room || tensor_bytes(&dense) > room - offset)
    return RAISE(MFAB_ERR_ARGUMENT, "a tensor does not lie within the message");
  dense.data = PyByteArray_AsString(bytes) + offset;
  tensor_t *tensor = tensor_new(tensor_type, lease->parent->device, &dense, NULL);
  if (!tensor)
    return NULL;
  tensor->on_host = true;
  tensor->keepalive = keepalive_new();
  if (tensor->keepalive)
    tensor->keepalive->object = PyMemoryView_FromObject(bytes);
  if (!tensor->keepalive || !tensor->keepalive->object)
    Py_CLEAR(tensor);
  return (PyObject *)tensor;
}

PyMethodDef message_functions[] = {
    EXPORT(message_send), EXPORT(message_read), EXPORT(host_tensor_bytes), EXPORT(host_tensor_at), {0}};
