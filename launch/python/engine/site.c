/* The calls of <mailfab/site.h>. mailfab.Site makes one at a time, except for the stop. */
#include "host.h"

#include <mailfab/vision.h>

#define CAPSULE "mailfab.site"
#define CONFIG_CAPSULE "mailfab.config"

typedef struct handle {
  mfab_site_t *site; /* NULL until the open, and from the start of the close */
  mfab_site_options_t options;
  mfab_fabric_options_t fabric;
  mfab_source_t *sources; /* NULL if they are a config's */
  float weights[MFAB_VISION_OBSERVERS];
  PyObject *given;      /* owns the texts of the options */
  PyObject *on_message; /* these two are borrowed, for the length of a call */
  PyObject *on_round;
} handle_t;

static int to_handle(PyObject *capsule, void *handle) {
  *(handle_t **)handle = PyCapsule_GetPointer(capsule, CAPSULE);
  return *(handle_t **)handle != NULL;
}

/* Closing is collective, so the garbage collector leaves an open site alone. */
static void drop_handle(PyObject *capsule) {
  handle_t *handle = PyCapsule_GetPointer(capsule, CAPSULE);
  if (handle->site)
    return;
  host_free((mfab_detector_t *)handle->options.plug_in);
  free(handle->sources);
  Py_XDECREF(handle->given);
  free(handle);
}

/* The package's callbacks keep their users' exceptions, so one that comes this far is the package's own. */
static void end_callback(handle_t *handle, PyObject *result) {
  if (!result) {
    report_unraisable(NULL);
    mfab_site_stop(handle->site);
  }
  Py_XDECREF(result);
}

static void on_message(void *context, mfab_site_message_t kind, const char *text) {
  handle_t *handle = context;
  if (!handle->on_message)
    return;
  PyGILState_STATE gil = PyGILState_Ensure();
  end_callback(handle, PyObject_CallFunction(handle->on_message, "iN", (int)kind, text_of(text)));
  PyGILState_Release(gil);
}

static void on_detections(void *context, const mfab_detection_t *detections, uint32_t count) {
#define PART(name) FIELD(mfab_detection_t, name)
  static const field_t fields[] = {PART(source), PART(name),     PART(frame), PART(time),
                                   PART(id),     PART(class_id), PART(label), PART(confidence),
                                   PART(x),      PART(y),        PART(width), PART(height),
                                   {0}};
  handle_t *handle = context;
  if (handle->on_round == Py_None)
    return;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *found = fields_to_list(fields, detections, sizeof *detections, count);
  end_callback(handle, PyObject_CallFunction(handle->on_round, "N", found));
  PyGILState_Release(gil);
}

static void drop_config(PyObject *capsule) {
  mfab_site_free_config(PyCapsule_GetPointer(capsule, CONFIG_CAPSULE));
}

/* Returns the config, and what it says of the model and the summary. */
NATIVE(read_config) {
  const char *path;
  mfab_site_config_t *config = NULL;
  if (!PyArg_ParseTuple(arguments, "y", &path))
    return NULL;
  mfab_status_t status = mfab_site_read_config(path, &config);
  if (status < 0)
    return raise_status(status);
  PyObject *capsule = PyCapsule_New(config, CONFIG_CAPSULE, drop_config);
  if (!capsule) {
    mfab_site_free_config(config);
    return NULL;
  }
  return Py_BuildValue("Nyy(II)yy", capsule, config->options->detector, config->layout, config->picture_width,
                       config->picture_height, config->labels, config->options->summary);
}

static mfab_source_t *read_sources(PyObject *sources, uint32_t *count) {
#define SOURCE(name) FIELD(mfab_source_t, name)
  static const field_t fields[] = {SOURCE(location), SOURCE(mask),      SOURCE(name),
                                   SOURCE(classes),  SOURCE(cap),       SOURCE(floor),
                                   SOURCE(rate),     SOURCE(is_secret), {0}};
  return fields_from_list(fields, sources, sizeof(mfab_source_t), count);
}

/* `config` may be NULL. */
static bool read_options(handle_t *handle, PyObject *given, PyObject *sources,
                         const mfab_site_config_t *config) {
#define OPTION(name) FIELD(mfab_site_options_t, name)
  static const field_t site_fields[] = {OPTION(decoder),     OPTION(mask),       OPTION(frames),
                                        OPTION(live),        OPTION(tile),       OPTION(crop_width),
                                        OPTION(crop_height), OPTION(focus),      OPTION(pin),
                                        OPTION(ttl),         OPTION(cap),        OPTION(floor),
                                        OPTION(revisit),     OPTION(analyser),   OPTION(truth),
                                        OPTION(work_us),     OPTION(verify),     OPTION(detector),
                                        OPTION(passes),      OPTION(confidence), OPTION(classes),
                                        OPTION(decisions),   OPTION(summary),    OPTION(report),
                                        OPTION(metrics),     OPTION(overlay),    OPTION(detections),
                                        OPTION(listen),      OPTION(token),      OPTION(hosts),
                                        OPTION(state),       OPTION(service),    {0}};
  static const field_t fabric_fields[] = {FIELD(mfab_fabric_options_t, backend),
                                          FIELD(mfab_fabric_options_t, gpu),
                                          FIELD(mfab_fabric_options_t, transport),
                                          FIELD(mfab_fabric_options_t, bind_cores),
                                          FIELD_AS("timeout", mfab_fabric_options_t, timeout_s),
                                          FIELD_AS("evict", mfab_fabric_options_t, evict_s),
                                          {0}};
  mfab_site_options_t *options = &handle->options;
  handle->fabric = config ? *config->options->fabric : (mfab_fabric_options_t){.size = sizeof handle->fabric};
  *options = config ? *config->options : (mfab_site_options_t){.size = sizeof *options};
  options->fabric = &handle->fabric;
  options->on_message = on_message;
  options->context = handle;
  if (!fields_from_dict(site_fields, given, options) ||
      !fields_from_dict(fabric_fields, given, &handle->fabric))
    return false;
  options->on_detections = options->detector ? on_detections : NULL;
  if (!config)
    options->sources = handle->sources = read_sources(sources, &options->source_count);
  return options->sources;
}

static bool read_weights(handle_t *handle, PyObject *given) {
  _Static_assert(MFAB_VISION_OBSERVERS == 4, "the format below");
  float *to = handle->weights;
  handle->options.weights = to;
  return PyArg_Parse(given, "(ffff);weights takes four numbers", &to[0], &to[1], &to[2], &to[3]);
}

/* Only reads the options, so that a rank with a bad one can still tell the others. */
NATIVE(site_new) {
  PyObject *given;
  PyObject *sources;
  PyObject *weights;
  PyObject *host;
  PyObject *file;
  if (!PyArg_ParseTuple(arguments, "O!O!OOO", &PyDict_Type, &given, &PyList_Type, &sources, &weights, &host,
                        &file))
    return NULL;
  const mfab_site_config_t *config = file == Py_None ? NULL : PyCapsule_GetPointer(file, CONFIG_CAPSULE);
  if (PyErr_Occurred())
    return NULL;
  handle_t *handle = calloc(1, sizeof *handle);
  if (!handle)
    return PyErr_NoMemory();
  PyObject *capsule = PyCapsule_New(handle, CAPSULE, drop_handle);
  if (!capsule) {
    free(handle);
    return NULL;
  }
  handle->given = Py_NewRef(arguments);
  bool read =
      read_options(handle, given, sources, config) && (weights == Py_None || read_weights(handle, weights));
  if (read && host != Py_None)
    handle->options.plug_in = host_new(host);
  if (PyErr_Occurred())
    Py_CLEAR(capsule);
  return capsule;
}

/* The library polls this during a wait. The exception that ends the wait stays set. */
static bool is_interrupted(void *Py_UNUSED(context)) {
  PyGILState_STATE gil = PyGILState_Ensure();
  bool interrupted = PyErr_Occurred() || PyErr_CheckSignals() < 0;
  PyGILState_Release(gil);
  return interrupted;
}

static PyThreadState *begin_wait(void) {
  mfab_set_interrupt(is_interrupted, NULL);
  return PyEval_SaveThread();
}

static PyObject *end_wait(handle_t *handle, PyThreadState *thread, mfab_status_t status) {
  PyEval_RestoreThread(thread);
  mfab_set_interrupt(NULL, NULL);
  handle->on_message = NULL;
  if (PyErr_Occurred())
    return NULL;
  return status < 0 ? raise_status(status) : Py_NewRef(Py_None);
}

/* Returns this rank, and the number of ranks. */
NATIVE(site_open) {
  handle_t *handle;
  PyObject *callback;
  mfab_site_t *site = NULL;
  if (!PyArg_ParseTuple(arguments, "O&O", to_handle, &handle, &callback))
    return NULL;
  handle->on_message = callback;
  PyThreadState *thread = begin_wait();
  PyObject *opened = end_wait(handle, thread, mfab_site_open(&handle->options, &site));
  handle->site = site;
  if (!opened)
    return NULL;
  Py_DECREF(opened);
  const mfab_fabric_t *fabric = mfab_site_fabric(site);
  return Py_BuildValue("ii", mfab_fabric_rank(fabric), mfab_fabric_ranks(fabric));
}

/* For a thread other than the main one, so it listens for no signal. */
NATIVE(site_run) {
  handle_t *handle;
  PyObject *callbacks[2];
  if (!PyArg_ParseTuple(arguments, "O&OO", to_handle, &handle, &callbacks[0], &callbacks[1]))
    return NULL;
  handle->on_message = callbacks[0];
  handle->on_round = callbacks[1];
  PyThreadState *thread = PyEval_SaveThread();
  return end_wait(handle, thread, mfab_site_run(handle->site));
}

NATIVE(site_stop) {
  handle_t *handle;
  if (!PyArg_ParseTuple(arguments, "O&", to_handle, &handle))
    return NULL;
  mfab_site_stop(handle->site);
  return Py_NewRef(Py_None);
}

NATIVE(site_reload) {
  handle_t *handle;
  if (!PyArg_ParseTuple(arguments, "O&", to_handle, &handle))
    return NULL;
  mfab_site_reload(handle->site);
  return Py_NewRef(Py_None);
}

NATIVE(site_leave) {
  handle_t *handle;
  if (!PyArg_ParseTuple(arguments, "O&", to_handle, &handle))
    return NULL;
  mfab_site_leave(handle->site);
  return Py_NewRef(Py_None);
}

/* It keeps the GIL, so that no close can begin meanwhile. */
NATIVE(site_set_sources) {
  handle_t *handle;
  PyObject *given;
  uint32_t count = 0;
  if (!PyArg_ParseTuple(arguments, "O&O!", to_handle, &handle, &PyList_Type, &given))
    return NULL;
  mfab_source_t *sources = read_sources(given, &count);
  if (!sources)
    return NULL;
  mfab_status_t status = mfab_site_set_sources(handle->site, sources, count);
  free(sources);
  return status < 0 ? raise_status(status) : Py_NewRef(Py_None);
}

/* With a cause, the other ranks fail with it, and the close waits for none. */
NATIVE(site_close) {
  handle_t *handle;
  const char *cause;
  if (!PyArg_ParseTuple(arguments, "O&z", to_handle, &handle, &cause))
    return NULL;
  mfab_site_t *site = handle->site;
  handle->site = NULL;
  PyThreadState *thread = begin_wait();
  if (mfab_site_fabric(site) && cause) /* mfab_fabric_abort returns the error that it was given */
    (void)mfab_fabric_abort(mfab_site_fabric(site), mfab_fail(MFAB_ERR_PEER, "%s", cause));
  return end_wait(handle, thread, mfab_site_close(site));
}

NATIVE(site_sources) {
#define STATUS(name) FIELD(mfab_source_status_t, name)
  static const field_t fields[] = {
      STATUS(name),   STATUS(health), STATUS(decoder), STATUS(home),    STATUS(width),
      STATUS(height), STATUS(frames), STATUS(dropped), STATUS(outages), {0}};
  handle_t *handle;
  if (!PyArg_ParseTuple(arguments, "O&", to_handle, &handle))
    return NULL;
  uint32_t count = handle->site ? mfab_site_source_count(handle->site) : 0;
  mfab_source_status_t *each = calloc(count + 1, sizeof *each);
  if (!each)
    return PyErr_NoMemory();
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < count; i++) {
    each[i].size = sizeof *each;
    status = mfab_site_get_source(handle->site, i, &each[i]);
  }
  PyObject *list = status < 0 ? raise_status(status) : fields_to_list(fields, each, sizeof *each, count);
  free(each);
  return list;
}

PyMethodDef site_functions[] = {EXPORT(read_config),
                                EXPORT(site_new),
                                EXPORT(site_open),
                                EXPORT(site_run),
                                EXPORT(site_stop),
                                EXPORT(site_reload),
                                EXPORT(site_leave),
                                EXPORT(site_set_sources),
                                EXPORT(site_close),
                                EXPORT(site_sources),
                                {0}};
