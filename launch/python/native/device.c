/* Devices and their memory. */
#include "call.h"
#include "fabric.h"
#include "fields.h"
#include "tensor.h"

static mfab_status_t destroy(node_t *node) {
  mfab_status_t status = mfab_event_destroy(node->pointer, node->event);
  mfab_status_t closed = node->built_in ? MFAB_OK : mfab_device_close(node->pointer);
  node->pointer = NULL;
  return status < 0 ? status : closed;
}

const kind_t device_kind = {"device", destroy, .close_phase = CLOSE_FIRST};

PyObject *device_wrap(mfab_device_t *device, node_t *fabric) {
  mfab_device_info_t info = {.size = sizeof info};
  node_t *node = NULL;
  PyObject *capsule = node_wrap(&device_kind, device, fabric, &node);
  if (!capsule)
    return NULL;
  node->built_in = fabric != NULL;
  if (CALL(node, CALL_QUICK, mfab_device_get_info(device, &info)) &&
      CALL(node, CALL_QUICK, mfab_event_create(device, &node->event)))
    node->ordinal = info.ordinal;
  else
    Py_CLEAR(capsule);
  return capsule;
}

NATIVE(device_open) {
  static const field_t fields[] = {FIELD(mfab_device_options_t, backend),
                                   FIELD(mfab_device_options_t, gpu),
                                   FIELD_AS("timeout", mfab_device_options_t, timeout_s),
                                   {0}};
  mfab_device_options_t options = {.size = sizeof options};
  mfab_device_t *device = NULL;
  PyObject *given;
  if (!PyArg_ParseTuple(arguments, "O!", &PyDict_Type, &given) ||
      !fields_from_dict(fields, given, &options) ||
      !CALL(NULL, CALL_WAITS, mfab_device_open(&options, &device)))
    return NULL;
  return device_wrap(device, NULL);
}

NATIVE(device_info) {
#define INFO(name) FIELD(mfab_device_info_t, name)
  static const field_t fields[] = {INFO(backend),
                                   INFO(ordinal),
                                   INFO(multiprocessors),
                                   INFO(compute_capability),
                                   INFO(memory_bytes),
                                   INFO(shared_memory_bytes),
                                   INFO(pci_bus_id),
                                   INFO(name),
                                   INFO(fallback),
                                   FIELD_AS("timeout", mfab_device_info_t, timeout_s),
                                   {0}};
  mfab_device_info_t info = {.size = sizeof info};
  node_t *device;
  if (!PyArg_ParseTuple(arguments, "O&", to_device, &device) ||
      !CALL(device, CALL_QUICK, mfab_device_get_info(device->pointer, &info)))
    return NULL;
  return Py_BuildValue("Ny#", fields_to_dict(fields, &info), info.uuid, (Py_ssize_t)sizeof info.uuid);
}

/* The memory is freed at once, so that it goes with the hold. */
static mfab_status_t allocate_held(mfab_device_t *device, size_t bytes, void **memory, mfab_hold_t **hold) {
  mfab_status_t status = mfab_memory_alloc(device, MFAB_MEMORY_SHAREABLE, bytes, memory);
  if (status < 0)
    return status;
  status = mfab_memory_hold(device, *memory, hold);
  mfab_status_t freed = mfab_memory_free(device, MFAB_MEMORY_SHAREABLE, *memory);
  return status < 0 ? status : freed;
}

NATIVE(device_zeros) {
  node_t *device;
  PyObject *shape;
  PyObject *dtype;
  mfab_tensor_t dense;
  if (!PyArg_ParseTuple(arguments, "O&OU", to_device, &device, &shape, &dtype) ||
      !tensor_read_shape(shape, dtype, &dense))
    return NULL;
  uint64_t bytes = tensor_bytes(&dense);
  keepalive_t *keepalive = keepalive_new();
  tensor_t *tensor = NULL;
  if (keepalive &&
      CALL(device, CALL_WAITS,
           bytes > 0 ? allocate_held(device->pointer, bytes, &dense.data, &keepalive->hold) : MFAB_OK))
    tensor = tensor_new(tensor_type, device, &dense, NULL);
  if (tensor)
    tensor->keepalive = keepalive_share(keepalive);
  keepalive_drop_now(keepalive);
  return end_with((PyObject *)tensor);
}

NATIVE(memory_copy) {
  node_t *device;
  void *to;
  void *from;
  uint64_t bytes;
  mfab_stream_t stream;
  return end_with_none(PyArg_ParseTuple(arguments, "O&O&O&O&O&", to_device, &device, to_address, &to,
                                        to_address, &from, to_u64, &bytes, to_address, &stream) &&
                       CALL(device, CALL_WAITS, mfab_memory_copy(device->pointer, to, from, bytes, stream)));
}

PyMethodDef device_functions[] = {
    EXPORT(device_open), EXPORT(device_info), EXPORT(device_zeros), EXPORT(memory_copy), {0}};
