/* Statuses become exceptions, and bad numbers become statuses. */
#include "native.h"

#include <inttypes.h>

PyObject *text_of(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *raise_made(PyObject *error) {
  if (error)
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return NULL;
}

PyObject *raise_status(mfab_status_t status) {
  PyObject *cause = text_of(mfab_last_error());
  raise_made(cause ? PyObject_CallFunction(hooks.error_for, "iO", status, cause) : NULL);
  Py_XDECREF(cause);
  return NULL;
}

PyObject *raise_closed(const char *what) {
  return PyErr_Format(hooks.closed_error, "the %s is closed", what);
}

void report_unraisable(PyObject *where) {
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
    PyErr_Clear();
    PyErr_SetInterrupt();
  } else {
    PyErr_WriteUnraisable(where);
  }
}

bool read_unsigned(PyObject *number, uint64_t most, const char *what, uint64_t *value) {
  PyObject *index = PyNumber_Index(number);
  if (!index) {
    if (PyErr_ExceptionMatches(PyExc_TypeError)) {
      PyErr_Clear();
      PyErr_Format(PyExc_TypeError, "%s must be an integer, not %R", what, (PyObject *)Py_TYPE(number));
    }
    return false;
  }
  *value = PyLong_AsUnsignedLongLong(index);
  Py_DECREF(index);
  if (*value <= most && (*value != UINT64_MAX || !PyErr_Occurred()))
    return true;
  PyErr_Clear();
  return REFUSE("%s must lie between 0 and %" PRIu64, what, most);
}

int to_u32(PyObject *number, void *value) {
  uint64_t wide = 0;
  bool read = read_unsigned(number, UINT32_MAX, "a count, id or size", &wide);
  *(uint32_t *)value = (uint32_t)wide;
  return read;
}

int to_u64(PyObject *number, void *value) {
  return read_unsigned(number, UINT64_MAX, "a count, id or size", value);
}

int to_address(PyObject *number, void *pointer) {
  return (*(void **)pointer = PyLong_AsVoidPtr(number)) || !PyErr_Occurred();
}
