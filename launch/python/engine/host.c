#include "host.h"

#include "launch/first_error.h"

#include <stdatomic.h>

typedef struct host {
  mfab_detector_t detector;
  PyObject *object;
  PyObject *description; /* owns the texts of the model */
  const char **labels;
  /* The engine's thread keeps one state from the open to the close, and so keeps its thread-local values. */
  PyThreadState *thread;
  atomic_bool in_use;
} host_t;

/* Takes over the result of a call. For NULL, the exception becomes the thread's last error. */
static mfab_status_t status_of(const host_t *host, PyObject *result) {
  if (result) {
    Py_DECREF(result);
    return MFAB_OK;
  }
  saved_error_t error = save_error();
  PyErr_NormalizeException(&error.type, &error.value, &error.traceback);
  if (error.traceback)
    (void)PyException_SetTraceback(error.value, error.traceback); /* fails only for another type */
  PyObject *explained = PyObject_CallMethod(host->object, "explain", "(O)", error.value);
  int status = MFAB_ERR_STATE;
  const char *text = "the model raised an error that cannot be put in words";
  if (!explained || !PyArg_ParseTuple(explained, "iy", &status, &text))
    PyErr_Clear();
  mfab_fail(status, "%s", text);
  Py_XDECREF(explained);
  Py_XDECREF(error.type);
  Py_XDECREF(error.value);
  Py_XDECREF(error.traceback);
  return status;
}

static bool read_description(host_t *host, mfab_model_t *model) {
#define PART(name) FIELD(mfab_model_t, name)
  static const field_t fields[] = {PART(width),         PART(height),  PART(sample), PART(bgr),
                                   PART(channels_last), PART(runtime), {0}};
  PyObject *parts;
  PyObject *labels;
  if (!PyArg_ParseTuple(host->description, "O!b(fff)(fff)O!", &PyDict_Type, &parts, &model->padding,
                        &model->gain[0], &model->gain[1], &model->gain[2], &model->offset[0],
                        &model->offset[1], &model->offset[2], &PyTuple_Type, &labels) ||
      !fields_from_dict(fields, parts, model))
    return false;
  model->label_count = (uint32_t)PyTuple_Size(labels);
  host->labels = calloc(model->label_count + 1, sizeof *host->labels);
  if (!host->labels)
    return PyErr_NoMemory();
  for (uint32_t i = 0; i < model->label_count; i++)
    if (!PyArg_Parse(PyTuple_GetItem(labels, i), "y", &host->labels[i]))
      return false;
  model->labels = model->label_count > 0 ? host->labels : NULL;
  return true;
}

static void close_model(void *state) {
  host_t *host = state;
  PyEval_RestoreThread(host->thread);
  PyObject *closed = PyObject_CallMethod(host->object, "close", NULL);
  if (!closed)
    PyErr_WriteUnraisable(host->object);
  Py_XDECREF(closed);
  PyGILState_Release(PyGILState_UNLOCKED);
  host->in_use = false;
}

static mfab_status_t open_model(const char *Py_UNUSED(name), mfab_device_t *device, uint32_t passes,
                                mfab_model_t *model, void **state) {
  host_t *host = *state;
  mfab_device_info_t info = {.size = sizeof info};
  mfab_status_t status = mfab_device_get_info(device, &info);
  if (status < 0)
    return status;
  host->in_use = true;
  (void)PyGILState_Ensure();   /* the engine's thread is new to Python, so the state was "unlocked" */
  Py_CLEAR(host->description); /* a rank that joins its job again opens the model again */
  free(host->labels);
  host->labels = NULL;
  host->description = PyObject_CallMethod(host->object, "open", "NidI", PyLong_FromVoidPtr(device),
                                          info.ordinal, info.timeout_s, passes);
  status = host->description && read_description(host, model) ? MFAB_OK : status_of(host, NULL);
  host->thread = PyEval_SaveThread();
  if (status >= 0)
    return status;
  first_error_t error = {0};
  first_error_keep(&error, status);
  close_model(host);
  return first_error_raise(&error);
}

static bool copy_boxes(PyObject *found, size_t room, mfab_box_t *boxes, uint32_t *count) {
  char *bytes;
  Py_ssize_t length;
  if (PyBytes_AsStringAndSize(found, &bytes, &length) < 0)
    return false;
  *count = (uint32_t)((size_t)length / sizeof *boxes);
  if (*count > room)
    return PyErr_Format(PyExc_OverflowError, "%u boxes, with room for %zu", *count, room);
  memcpy(boxes, bytes, *count * sizeof *boxes);
  return true;
}

static mfab_status_t detect(void *state, const mfab_tensor_t *pictures, mfab_box_t *boxes, uint32_t *count) {
  host_t *host = state;
  PyEval_RestoreThread(host->thread);
  PyObject *found = PyObject_CallMethod(host->object, "detect", "NL", PyLong_FromVoidPtr(pictures->data),
                                        (long long)pictures->shape[0]);
  if (found && !copy_boxes(found, (size_t)pictures->shape[0] * MFAB_MAX_BOXES, boxes, count))
    Py_CLEAR(found);
  mfab_status_t status = status_of(host, found);
  host->thread = PyEval_SaveThread();
  return status;
}

mfab_detector_t *host_new(PyObject *object) {
  host_t *host = calloc(1, sizeof *host);
  if (!host)
    return (mfab_detector_t *)PyErr_NoMemory();
  host->object = Py_NewRef(object);
  host->detector = (mfab_detector_t){.size = sizeof host->detector,
                                     .open = open_model,
                                     .detect = detect,
                                     .close = close_model,
                                     .context = host};
  return &host->detector;
}

bool host_is_stuck(const mfab_detector_t *detector) {
  return ((const host_t *)detector->context)->in_use;
}

void host_free(mfab_detector_t *detector) {
  if (!detector || host_is_stuck(detector))
    return;
  host_t *host = detector->context;
  Py_DECREF(host->object);
  Py_XDECREF(host->description);
  free(host->labels);
  free(host);
}
