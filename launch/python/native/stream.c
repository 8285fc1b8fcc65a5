/* Streams and events. */
#include "stream.h"
#include "call.h"
#include "tensor.h"

/* Set once PyTorch has started CUDA. Its table gives the current stream ten times sooner than Python does. */
static const dl_exchange_t *pytorch;
static PyObject *cupy_name;

NATIVE(follow_pytorch) {
  PyObject *type;
  if (!PyArg_ParseTuple(arguments, "O", &type) ||
      (!cupy_name && !(cupy_name = PyUnicode_InternFromString("cupy"))))
    return NULL;
  pytorch = exchange_of(type);
  return Py_NewRef(Py_None);
}

bool stream_choose(const node_t *node, PyObject *given, stream_t *stream) {
  *stream = (stream_t){0};
  if (node->device->ordinal < 0)
    return true;
  if (given == Py_None && pytorch) {
    if (pytorch->current_stream(DL_CUDA, node->device->ordinal, &stream->handle) < 0)
      return false;
    if (stream->handle || !PyDict_GetItem(PyImport_GetModuleDict(), cupy_name))
      return true;
  }
  PyObject *chosen = PyObject_CallFunction(hooks.choose_stream, "Oi", given, node->device->ordinal);
  PyObject *owner = NULL;
  bool read = chosen && PyArg_ParseTuple(chosen, "O&O", to_address, &stream->handle, &owner);
  stream->owner = read && owner != Py_None ? Py_NewRef(owner) : NULL;
  Py_XDECREF(chosen);
  return read;
}

/* The GIL is held throughout, so one event serves every thread. */
bool stream_order(const node_t *device, mfab_stream_t later, mfab_stream_t earlier) {
  if (later == earlier)
    return true;
  if (device->destroying || !device->pointer)
    return raise_closed(device->kind->name);
  mfab_status_t status = mfab_event_record(device->pointer, device->event, earlier);
  if (status >= 0)
    status = mfab_stream_wait_event(device->pointer, later, device->event);
  return status >= 0 || raise_status(status);
}

/* The CPU backend's streams and events are NULL, which in a node would mean closed. */
static char absent;

static void *present(void *stream_or_event) {
  return stream_or_event ? stream_or_event : &absent;
}

static void *handle_of(const node_t *node) {
  return node->pointer == &absent ? NULL : node->pointer;
}

static mfab_status_t destroy_stream(node_t *node) {
  return mfab_stream_destroy(node->device->pointer, handle_of(node));
}

static mfab_status_t destroy_event(node_t *node) {
  return mfab_event_destroy(node->device->pointer, handle_of(node));
}

static const kind_t stream_kind = {"stream", destroy_stream, .close_phase = CLOSE_STREAMS};
static const kind_t event_kind = {"event", destroy_event, .close_phase = CLOSE_STREAMS};
NODE_CONVERTER(stream)
NODE_CONVERTER(event)

NATIVE(stream_create) {
  node_t *device;
  uint32_t kind;
  mfab_stream_t stream = NULL;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_device, &device, to_u32, &kind) ||
      !CALL(device, CALL_QUICK, mfab_stream_create(device->pointer, kind, &stream)))
    return NULL;
  return node_wrap(&stream_kind, present(stream), device, NULL);
}

NATIVE(stream_address) {
  node_t *stream;
  if (!PyArg_ParseTuple(arguments, "O&", to_stream, &stream) || !CALL(stream, CALL_QUICK, MFAB_OK))
    return NULL;
  return PyLong_FromVoidPtr(handle_of(stream));
}

NATIVE(stream_finish) {
  node_t *device;
  mfab_stream_t stream;
  return end_with_none(PyArg_ParseTuple(arguments, "O&O&", to_device, &device, to_address, &stream) &&
                       CALL(device, CALL_WAITS, mfab_stream_finish(device->pointer, stream)));
}

NATIVE(stream_follow) {
  node_t *device;
  mfab_stream_t later;
  mfab_stream_t earlier;
  return end_with_none(
      PyArg_ParseTuple(arguments, "O&O&O&", to_device, &device, to_address, &later, to_address, &earlier) &&
      CALL(device, CALL_QUICK, MFAB_OK) && stream_order(device, later, earlier));
}

NATIVE(event_create) {
  node_t *device;
  mfab_event_t event = NULL;
  if (!PyArg_ParseTuple(arguments, "O&", to_device, &device) ||
      !CALL(device, CALL_QUICK, mfab_event_create(device->pointer, &event)))
    return NULL;
  return node_wrap(&event_kind, present(event), device, NULL);
}

NATIVE(event_record) {
  node_t *event;
  mfab_stream_t stream;
  return end_with_none(
      PyArg_ParseTuple(arguments, "O&O&", to_event, &event, to_address, &stream) &&
      CALL(event, CALL_QUICK, mfab_event_record(event->device->pointer, handle_of(event), stream)));
}

NATIVE(event_is_done) {
  node_t *event;
  mfab_status_t status = MFAB_OK;
  if (!PyArg_ParseTuple(arguments, "O&", to_event, &event) ||
      !CALL(event, CALL_QUICK, status = mfab_event_query(event->device->pointer, handle_of(event))))
    return NULL;
  return PyBool_FromLong(status == MFAB_OK);
}

NATIVE(event_finish) {
  node_t *event;
  return end_with_none(PyArg_ParseTuple(arguments, "O&", to_event, &event) &&
                       CALL(event, CALL_WAITS, mfab_event_finish(event->device->pointer, handle_of(event))));
}

PyMethodDef stream_functions[] = {EXPORT(follow_pytorch), EXPORT(stream_create),
                                  EXPORT(stream_address), EXPORT(stream_finish),
                                  EXPORT(stream_follow),  EXPORT(event_create),
                                  EXPORT(event_record),   EXPORT(event_is_done),
                                  EXPORT(event_finish),   {0}};
