#include "fields.h"

static PyObject *get_field(field_type_t type, const void *at) {
  switch (type) {
  case FIELD_BOOL:
    return PyBool_FromLong(*(const bool *)at);
  case FIELD_I32:
    return PyLong_FromLong(*(const int32_t *)at);
  case FIELD_U32:
    return PyLong_FromUnsignedLong(*(const uint32_t *)at);
  case FIELD_FLOAT:
    return PyFloat_FromDouble(*(const float *)at);
  case FIELD_DOUBLE:
    return PyFloat_FromDouble(*(const double *)at);
  case FIELD_TEXT:
    return text_of(at);
  case FIELD_STRING:
    return text_of(*(const char *const *)at);
  default:
    return PyLong_FromUnsignedLongLong(*(const uint64_t *)at);
  }
}

PyObject *fields_to_dict(const field_t *fields, const void *from) {
  PyObject *dict = PyDict_New();
  for (const field_t *field = fields; dict && field->name; field++) {
    PyObject *value = get_field(field->type, (const char *)from + field->offset);
    if (!value || PyDict_SetItemString(dict, field->name, value) < 0)
      Py_CLEAR(dict);
    Py_XDECREF(value);
  }
  return dict;
}

PyObject *fields_to_list(const field_t *fields, const void *from, size_t bytes, size_t count) {
  PyObject *list = PyList_New((Py_ssize_t)count);
  for (size_t i = 0; list && i < count; i++) {
    PyObject *dict = fields_to_dict(fields, (const char *)from + i * bytes);
    if (!dict || PyList_SetItem(list, (Py_ssize_t)i, dict) < 0)
      Py_CLEAR(list);
  }
  return list;
}

static bool set_field(const field_t *field, PyObject *value, void *at) {
  uint64_t number = 0;
  switch (field->type) {
  case FIELD_BOOL:
    *(bool *)at = PyObject_IsTrue(value) > 0;
    break;
  case FIELD_FLOAT:
    *(float *)at = (float)PyFloat_AsDouble(value);
    break;
  case FIELD_DOUBLE:
    *(double *)at = PyFloat_AsDouble(value);
    break;
  case FIELD_I32:
  case FIELD_U32:
    if (read_unsigned(value, field->type == FIELD_I32 ? INT32_MAX : UINT32_MAX, field->name, &number))
      *(uint32_t *)at = (uint32_t)number;
    break;
  case FIELD_STRING:
    return PyBytes_AsStringAndSize(value, at, NULL) == 0;
  case FIELD_ADDRESS:
    return to_address(value, at);
  default:
    return read_unsigned(value, UINT64_MAX, field->name, at);
  }
  return !PyErr_Occurred();
}

bool fields_from_dict(const field_t *fields, PyObject *dict, void *to) {
  for (const field_t *field = fields; field->name; field++) {
    PyObject *value = PyDict_GetItemString(dict, field->name);
    if (value && value != Py_None && !set_field(field, value, (char *)to + field->offset))
      return false;
  }
  return true;
}

void *fields_from_list(const field_t *fields, PyObject *list, size_t bytes, uint32_t *count) {
  Py_ssize_t length = PyList_Size(list);
  char *array = length < 0 ? NULL : calloc((size_t)length + 1, bytes);
  if (!array)
    return length < 0 ? NULL : PyErr_NoMemory();
  for (*count = 0; *count < length; ++*count)
    if (!fields_from_dict(fields, PyList_GetItem(list, *count), array + *count * bytes)) {
      free(array);
      return NULL;
    }
  return array;
}
