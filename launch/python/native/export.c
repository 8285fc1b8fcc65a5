/* Gives tensors to the frameworks, by DLPack. */
#include "message.h"
#include "tensor.h"

/* What a framework holds until its view is gone. */
typedef struct export {
  union {
    dl_managed_t managed;
    dl_old_managed_t old_managed;
  };
  keepalive_t *memory;
  keepalive_t *loan; /* so that a loan does not end merely because only its views are left */
  unsigned references;
  int64_t shape[MFAB_MAX_DIMS];
  int64_t strides[MFAB_MAX_DIMS];
}
export_t;

static void drop_export(export_t *export) {
  if (__atomic_sub_fetch(&export->references, 1, __ATOMIC_ACQ_REL) > 0)
    return;
  keepalive_drop(export->memory);
  keepalive_drop(export->loan);
  free(export);
}

static void delete_managed(dl_managed_t *managed) {
  drop_export(managed->context);
}

static void delete_old_managed(dl_old_managed_t *managed) {
  drop_export(managed->context);
}

static int device_type_of(const tensor_t *tensor) {
  return tensor->on_host ? DL_CPU : DL_CUDA;
}

static int device_id_of(const tensor_t *tensor) {
  return tensor->on_host ? 0 : tensor->parent->device->ordinal;
}

static export_t *make_export(tensor_t *tensor, bool versioned) {
  if (!tensor_prepare(tensor))
    return NULL;
  bool read_only = tensor->keepalive && tensor->keepalive->read_only;
  if (read_only && !versioned)
    return (export_t *)PyErr_Format(PyExc_BufferError, "a read-only tensor needs DLPack 1.0 or later");
  export_t *export = malloc(sizeof *export);
  if (!export)
    return (export_t *)PyErr_NoMemory();
  export->references = 1;
  export->loan = NULL;
  if (tensor->on_loan || tensor->base) {
    if (!(export->loan = keepalive_new())) {
      free(export);
      return NULL;
    }
    export->loan->object = Py_NewRef((PyObject *)tensor);
  }
  export->memory = keepalive_share(tensor->keepalive);
  const mfab_tensor_t *described = &tensor->lease.item.tensor;
  memcpy(export->shape, described->shape, sizeof export->shape);
  memcpy(export->strides, described->strides, sizeof export->strides);
  dl_tensor_t view = {.data = tensor_bytes(described) > 0 ? described->data : NULL,
                      .device_type = device_type_of(tensor),
                      .device_id = device_id_of(tensor),
                      .ndim = (int32_t)described->ndim,
                      .dtype = described->dtype,
                      .shape = export->shape,
                      .strides = export->strides};
  if (versioned)
    export->managed =
        (dl_managed_t){DL_MAJOR, DL_MINOR, export, delete_managed, read_only ? DL_READ_ONLY : 0, view};
  else
    export->old_managed = (dl_old_managed_t){view, export, delete_old_managed};
  return export;
}

static void drop_unused_capsule(PyObject *capsule) {
  if (!PyCapsule_IsValid(capsule, DL_CAPSULE) && !PyCapsule_IsValid(capsule, DL_OLD_CAPSULE))
    return;
  saved_error_t error = save_error();
  drop_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
  restore_error(error);
}

static bool order_for_consumer(tensor_t *tensor, PyObject *given) {
  long long number = given == Py_None ? DL_DEFAULT_STREAM : PyLong_AsLongLong(given);
  if (number == DL_NO_ORDERING)
    return !PyErr_Occurred();
  if (tensor->on_host)
    return given == Py_None || REFUSE("a tensor in host memory has no streams; pass stream=None");
  if (number <= 0)
    return REFUSE("DLPack has no stream %lld; the default stream is 1", number);
  if (number == DL_DEFAULT_STREAM)
    return tensor_use(tensor, (stream_t){0}, false);
  stream_t stream;
  bool ordered = stream_choose(tensor->parent, given, &stream) && tensor_use(tensor, stream, false);
  stream_drop(stream);
  return ordered;
}

static bool check_request(const tensor_t *tensor, PyObject *device, PyObject *copy) {
  int type = device_type_of(tensor);
  int id = device_id_of(tensor);
  if (device != Py_None && !PyArg_Parse(device, "(ii)", &type, &id))
    return false;
  if (copy != Py_True && type == device_type_of(tensor) && id == device_id_of(tensor))
    return true;
  return PyErr_Format(PyExc_BufferError,
                      "mailfab gives only views on the tensor's own device; copy the view");
}

PyObject *tensor_dlpack(PyObject *self, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
  tensor_t *tensor = (tensor_t *)self;
  PyObject *stream = Py_None;
  PyObject *version = Py_None;
  PyObject *device = Py_None;
  PyObject *copy = Py_None;
  int major = 0;
  int minor = 0;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$OOOO:__dlpack__", names, &stream, &version,
                                   &device, &copy) ||
      (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor)) || !refuse_message(self) ||
      !check_request(tensor, device, copy) || !tensor_prepare(tensor) || !order_for_consumer(tensor, stream))
    return NULL;
  export_t *export = make_export(tensor, major >= DL_MAJOR);
  PyObject *capsule =
      export ? PyCapsule_New(export, major >= DL_MAJOR ? DL_CAPSULE : DL_OLD_CAPSULE, drop_unused_capsule)
             : NULL;
  if (export && !capsule)
    drop_export(export);
  return capsule;
}

PyObject *tensor_dlpack_device(PyObject *self, PyObject *Py_UNUSED(unused)) {
  return Py_BuildValue("ii", device_type_of((tensor_t *)self), device_id_of((tensor_t *)self));
}

static PyObject *export_by_exchange(tensor_t *tensor, const dl_exchange_t *exchange) {
  stream_t stream = {0};
  void *view = NULL;
  if (!tensor_prepare(tensor) ||
      (!tensor->on_host && (exchange->current_stream(DL_CUDA, device_id_of(tensor), &stream.handle) < 0 ||
                            !tensor_use(tensor, stream, false))))
    return NULL;
  export_t *export = make_export(tensor, true);
  if (!export)
    return NULL;
  export->references++; /* a framework that fails may or may not have called the deleter */
  if (exchange->to_object(&export->managed, &view) == 0) {
    drop_export(export);
    return view;
  }
  saved_error_t error = save_error();
  export->references = 1;
  drop_export(export);
  restore_error(error);
  return NULL;
}

static bool has_negative_stride(const mfab_tensor_t *tensor) {
  bool backwards = false;
  for (uint32_t dim = 0; dim < tensor->ndim; dim++)
    backwards |= tensor->strides[dim] < 0;
  return backwards;
}

/* torch.from_dlpack takes several microseconds, and its table of C functions less than one. The first view on
 * a device goes the long way, which makes the framework start that device and shows the type of its views. */
PyObject *tensor_to(PyObject *self, PyObject *framework) {
  static struct last_view {
    PyObject *framework;
    const dl_exchange_t *exchange;
    int ordinal;
  } lasts[2]; /* a message may have tensors on the GPU and on the host */
  if (is_message(self))
    return PyObject_CallFunctionObjArgs(hooks.unpack, self, framework, NULL);
  tensor_t *tensor = (tensor_t *)self;
  struct last_view *last = &lasts[tensor->on_host];
  int ordinal = tensor->on_host ? -1 : device_id_of(tensor);
  if (framework == last->framework && ordinal == last->ordinal &&
      !has_negative_stride(&tensor->lease.item.tensor))
    return export_by_exchange(tensor, last->exchange);
  PyObject *view = PyObject_CallFunctionObjArgs(hooks.view_in, framework, self, NULL);
  const dl_exchange_t *exchange = view ? exchange_of((PyObject *)Py_TYPE(view)) : NULL;
  if (exchange) {
    PyObject *replaced = last->framework;
    last->framework = Py_NewRef(framework);
    last->exchange = exchange;
    last->ordinal = ordinal;
    Py_XDECREF(replaced);
  }
  return view;
}
