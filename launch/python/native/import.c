/* Takes tensors from the frameworks: by DLPack's table of C functions, by __dlpack__, or as a buffer. */
#include "tensor.h"

const dl_exchange_t *exchange_of(PyObject *type) {
  static PyObject *last_type;
  static const dl_exchange_t *last_exchange;
  if (type == last_type)
    return last_exchange;
  PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
  const dl_exchange_t *exchange = capsule ? PyCapsule_GetPointer(capsule, DL_EXCHANGE_CAPSULE) : NULL;
  PyErr_Clear();
  Py_XDECREF(capsule);
  while (exchange && exchange->major != DL_MAJOR)
    exchange = exchange->older;
  PyObject *replaced = last_type;
  last_type = Py_NewRef(type);
  last_exchange = exchange;
  Py_XDECREF(replaced);
  return exchange;
}

static bool is_on_gpu(int device_type) {
  return device_type == DL_CUDA || device_type == DL_CUDA_MANAGED;
}

static bool check_device(const node_t *device, int type, int id, int flags) {
  char wanted[32] = "the CPU backend";
  bool on_host = type == DL_CPU || type == DL_CUDA_PINNED;
  bool gpu = device->ordinal >= 0;
  if (on_host ? !gpu || flags & IMPORT_ON_HOST
              : gpu && (type == DL_CUDA_MANAGED || (type == DL_CUDA && id == device->ordinal)))
    return true;
  if (gpu)
    (void)snprintf(wanted, sizeof wanted, "GPU %d", device->ordinal);
  if (on_host)
    return REFUSE("the tensor is on the wrong device: it is in host memory, and this is %s", wanted);
  if (is_on_gpu(type))
    return REFUSE("the tensor is on the wrong device: it is on GPU %d, and this is %s", id, wanted);
  return REFUSE("the tensor is on the wrong device: DLPack's device type %d is not supported", type);
}

static bool describe(const dl_tensor_t *given, imported_t *imported) {
  mfab_tensor_t *tensor = &imported->tensor;
  char *data = given->data ? (char *)given->data + given->byte_offset : NULL;
  mfab_status_t status = mfab_tensor_dense(tensor, data, given->dtype, (uint32_t)given->ndim, given->shape);
  if (status < 0)
    return raise_status(status);
  if (given->strides)
    memcpy(tensor->strides, given->strides, tensor->ndim * sizeof *given->strides);
  imported->on_host = !is_on_gpu(given->device_type);
  return data || tensor_bytes(tensor) == 0 || REFUSE("the tensor has no memory");
}

static bool read_managed(const node_t *device, int flags, imported_t *imported) {
  const dl_managed_t *managed = imported->keepalive->managed;
  if (managed && managed->major != DL_MAJOR)
    return REFUSE("the tensor has DLPack version %u; mailfab reads version %d", managed->major, DL_MAJOR);
  const dl_tensor_t *given = managed ? &managed->tensor : &imported->keepalive->old_managed->tensor;
  if (managed && managed->flags & DL_PADDED_ELEMENTS && given->dtype.bits < 8)
    return REFUSE("the tensor's dtype is not supported: its %u-bit elements are padded", given->dtype.bits);
  imported->keepalive->read_only = managed && managed->flags & DL_READ_ONLY;
  return check_device(device, given->device_type, given->device_id, flags) && describe(given, imported);
}

static bool take_capsule(PyObject *capsule, keepalive_t *keepalive) {
  if (PyCapsule_IsValid(capsule, DL_CAPSULE)) {
    keepalive->managed = PyCapsule_GetPointer(capsule, DL_CAPSULE);
    return PyCapsule_SetName(capsule, DL_USED_CAPSULE) == 0;
  }
  if (!PyCapsule_IsValid(capsule, DL_OLD_CAPSULE))
    return REFUSE("the DLPack capsule was used already, or is not one");
  keepalive->old_managed = PyCapsule_GetPointer(capsule, DL_OLD_CAPSULE);
  return PyCapsule_SetName(capsule, DL_USED_OLD_CAPSULE) == 0;
}

void import_undo(PyObject *object, keepalive_t *keepalive) {
  if (!PyCapsule_CheckExact(object) || !keepalive ||
      __atomic_load_n(&keepalive->references, __ATOMIC_ACQUIRE) > 1 ||
      !(keepalive->managed || keepalive->old_managed))
    return;
  (void)PyCapsule_SetName(object,
                          keepalive->managed ? DL_CAPSULE : DL_OLD_CAPSULE); /* it is a valid capsule */
  keepalive->managed = NULL;
  keepalive->old_managed = NULL;
}

static bool import_by_method(const node_t *device, PyObject *object, stream_t stream, int flags,
                             imported_t *imported) {
  int type = 0;
  int id = 0;
  PyObject *place = PyObject_CallMethod(object, "__dlpack_device__", NULL);
  bool usable = place && PyArg_Parse(place, "(ii)", &type, &id) && check_device(device, type, id, flags);
  Py_XDECREF(place);
  unsigned long long number = stream.handle ? (uintptr_t)stream.handle : DL_DEFAULT_STREAM;
  PyObject *capsule = !usable           ? NULL
                      : is_on_gpu(type) ? PyObject_CallFunction(hooks.ask_for_capsule, "OK", object, number)
                                        : PyObject_CallFunction(hooks.ask_for_capsule, "OO", object, Py_None);
  usable = capsule && take_capsule(capsule, imported->keepalive);
  Py_XDECREF(capsule);
  return usable && read_managed(device, flags, imported);
}

/* Records that were popped over Python's references would crash it. A field's name lies between colons. */
static bool holds_objects(const char *format) {
  for (bool in_name = false; *format; format++) {
    in_name ^= *format == ':';
    if (*format == 'O' && !in_name)
      return true;
  }
  return false;
}

static bool describe_buffer(const Py_buffer *buffer, int flags, imported_t *imported) {
  int64_t shape[MFAB_MAX_DIMS] = {0};
  int64_t strides[MFAB_MAX_DIMS] = {0};
  dl_tensor_t given = {buffer->buf, DL_CPU, .ndim = buffer->ndim, .shape = shape, .strides = strides};
  const char *format = buffer->format ? buffer->format : "B";
  bool structs = !dtype_of_format(format, (size_t)buffer->itemsize, &given.dtype);
  if (structs && (!(flags & IMPORT_STRUCTS) || holds_objects(format)))
    return REFUSE("the tensor's dtype is not supported: its buffer has the format \"%.64s\"", format);
  if (buffer->ndim + structs > MFAB_MAX_DIMS)
    return RAISE(MFAB_ERR_LIMIT, "the tensor has more than %d dimensions", MFAB_MAX_DIMS);
  Py_ssize_t element_bytes = structs ? 1 : buffer->itemsize;
  for (int dim = 0; dim < buffer->ndim; dim++) {
    if (buffer->strides[dim] % element_bytes != 0)
      return REFUSE("the tensor's strides are not whole elements");
    shape[dim] = buffer->shape[dim];
    strides[dim] = buffer->strides[dim] / element_bytes;
  }
  if (structs) {
    given.dtype = (mfab_dtype_t){MFAB_DTYPE_UINT, 8, 1};
    shape[given.ndim] = buffer->itemsize;
    strides[given.ndim++] = 1;
  }
  imported->keepalive->read_only = buffer->readonly;
  return describe(&given, imported);
}

static bool import_buffer(const node_t *device, PyObject *object, int flags, imported_t *imported) {
  Py_buffer buffer;
  if (!check_device(device, DL_CPU, 0, flags))
    return false;
  /* While a memoryview lives, a bytearray cannot move its bytes. */
  if (!(imported->keepalive->object = PyMemoryView_FromObject(object))) {
    PyErr_Clear();
    return REFUSE("the tensor's dtype is not supported: neither DLPack nor a buffer can describe it");
  }
  if (PyObject_GetBuffer(imported->keepalive->object, &buffer, PyBUF_RECORDS_RO) < 0)
    return false;
  bool described = describe_buffer(&buffer, flags, imported);
  PyBuffer_Release(&buffer);
  return described;
}

/* Returns 0 for a tensor that __dlpack__ must judge: PyTorch's table would lose a lazy conjugation. */
static int import_by_exchange(const node_t *device, PyObject *object, const dl_exchange_t *exchange,
                              stream_t stream, int flags, imported_t *imported) {
  dl_managed_t *managed = NULL;
  void *current = NULL;
  if (exchange->from_object(object, &managed) < 0) {
    PyErr_Clear();
    return 0;
  }
  if (managed->major == DL_MAJOR && managed->tensor.dtype.code == MFAB_DTYPE_COMPLEX) {
    if (managed->deleter)
      managed->deleter(managed);
    return 0;
  }
  imported->keepalive->managed = managed;
  if (!read_managed(device, flags, imported))
    return -1;
  return imported->on_host || (exchange->current_stream(DL_CUDA, device->ordinal, &current) == 0 &&
                               stream_order(device, stream.handle, current))
             ? 1
             : -1;
}

static bool import_foreign(const node_t *device, PyObject *object, stream_t stream, int flags,
                           imported_t *imported) {
  if (PyCapsule_CheckExact(object))
    return take_capsule(object, imported->keepalive) && read_managed(device, flags, imported);
  const dl_exchange_t *exchange = exchange_of((PyObject *)Py_TYPE(object));
  int exchanged = exchange ? import_by_exchange(device, object, exchange, stream, flags, imported) : 0;
  if (exchanged != 0)
    return exchanged > 0;
  bool is_buffer = PyObject_CheckBuffer(object);
  if (PyObject_HasAttrString(object, "__dlpack__")) {
    if (import_by_method(device, object, stream, flags, imported))
      return true;
    /* NumPy exports no structs by DLPack, and before 2.1 nothing that is read-only. */
    if (!is_buffer || !(PyErr_ExceptionMatches(PyExc_BufferError) || PyErr_ExceptionMatches(PyExc_TypeError)))
      return false;
    PyErr_Clear();
  }
  if (is_buffer)
    return import_buffer(device, object, flags, imported);
  PyErr_Format(PyExc_TypeError, "%R is not a tensor: it has no __dlpack__", (PyObject *)Py_TYPE(object));
  return false;
}

static bool import_own(const node_t *device, tensor_t *tensor, stream_t stream, int flags,
                       imported_t *imported) {
  if (!check_device(device, tensor->on_host ? DL_CPU : DL_CUDA, tensor->parent->device->ordinal, flags) ||
      !tensor_prepare(tensor))
    return false;
  *imported = (imported_t){tensor->lease.item.tensor, keepalive_share(tensor->keepalive), tensor->on_host};
  return tensor_use(tensor, stream, flags & IMPORT_WRITES);
}

bool import_tensor(const node_t *device, PyObject *object, stream_t stream, int flags, imported_t *imported) {
  PyTypeObject *type = Py_TYPE(object);
  imported->keepalive = NULL;
  if (node_is_closing(device))
    return raise_closed(device->fabric ? "fabric" : "device");
  bool done = type == tensor_type || type == lease_type || type == block_type
                  ? import_own(device, (tensor_t *)object, stream, flags, imported)
                  : (imported->keepalive = keepalive_new()) &&
                        import_foreign(device, object, stream, flags, imported);
  if (done && flags & IMPORT_WRITES && imported->keepalive && imported->keepalive->read_only)
    done = REFUSE("the tensor is read-only, and must be written");
  if (!done) {
    import_undo(object, imported->keepalive);
    keepalive_drop_now(imported->keepalive);
  }
  return done;
}
