/* A monitor is a child of its fabric, and so is closed before it. */
#include "call.h"

#include "monitor.h"

static const monitor_calls_t *calls;

static mfab_status_t destroy(node_t *node) {
  calls->close(node->pointer);
  return MFAB_OK;
}

static const kind_t monitor_kind = {"monitor", destroy, .close_phase = CLOSE_FIRST};

NATIVE(monitor_open) {
  node_t *fabric;
  PyObject *capsule;
  mfab_monitor_options_t options = {.size = sizeof options};
  mfab_monitor_t *monitor = NULL;
  if (!PyArg_ParseTuple(arguments, "O&Ozzz", to_fabric, &fabric, &capsule, &options.listen, &options.token,
                        &options.hosts))
    return NULL;
  const monitor_calls_t *given = PyCapsule_GetPointer(capsule, MONITOR_CALLS);
  if (!given)
    return NULL;
  calls = given;
  if (!CALL(fabric, CALL_WAITS, calls->open(fabric->pointer, &options, &monitor)))
    return end_with(NULL);
  PyObject *handle = node_wrap(&monitor_kind, monitor, fabric, NULL);
  return end_with(handle ? Py_BuildValue("Ns", handle, calls->url(monitor)) : NULL);
}

PyMethodDef monitor_functions[] = {EXPORT(monitor_open), {0}};
