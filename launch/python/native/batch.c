/* Stacks leases into a batch. */
#include "call.h"
#include "message.h"
#include "tensor.h"

#include <mailfab/batch.h>

/* A lease is released only after its streams' work, so the copy needs no other hold on it. The CPU backend
 * copies within the call, and keeps the GIL so that no other thread ends a lease meanwhile. */
static bool describe_all(PyObject *leases, stream_t stream, mfab_tensor_t *tensors, const node_t *device) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(leases); i++) {
    tensor_t *lease;
    if (!PyArg_Parse(PyTuple_GetItem(leases, i), "O!", lease_type, &lease) ||
        !refuse_message((PyObject *)lease) || (!lease->on_loan && !tensor_prepare(lease)))
      return false;
    if (lease->parent->device != device)
      return REFUSE("the leases are on different devices");
    if (!tensor_use(lease, stream, false))
      return false;
    tensors[i] = lease->lease.item.tensor;
  }
  return true;
}

NATIVE(batch_stack) {
  node_t *device;
  PyObject *leases;
  tensor_t *batch;
  PyObject *given;
  stream_t stream;
  if (!PyArg_ParseTuple(arguments, "O&O!O!O", to_device, &device, &PyTuple_Type, &leases, tensor_type, &batch,
                        &given) ||
      !stream_choose(device, given, &stream))
    return NULL;
  uint32_t count = (uint32_t)PyTuple_Size(leases);
  mfab_tensor_t *tensors = calloc(count + 1, sizeof *tensors);
  if (!tensors)
    PyErr_NoMemory();
  bool done =
      tensors && describe_all(leases, stream, tensors, device) &&
      CALL(device, CALL_QUICK,
           mfab_batch_stack(device->pointer, tensors, count, &batch->lease.item.tensor, stream.handle));
  free(tensors);
  stream_drop(stream);
  return end_with_none(done);
}

PyMethodDef batch_functions[] = {EXPORT(batch_stack), {0}};
