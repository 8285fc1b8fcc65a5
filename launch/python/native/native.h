/* What every file of the extension shares. The extension is the private half of the package: the classes,
 * their arguments and most waits are in Python. A result of false or NULL means that an exception is set. */
#ifndef MFAB_PYTHON_NATIVE_H
#define MFAB_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <mailfab/mailfab.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A module function, under its name in C. */
#define NATIVE(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *arguments)
#define EXPORT(name)                                                                                         \
  { #name, name, METH_VARARGS, NULL }

extern PyMethodDef batch_functions[], device_functions[], fabric_functions[], focus_functions[],
    group_functions[], loan_functions[], message_functions[], monitor_functions[], node_functions[],
    peripheral_functions[], pool_functions[], rounds_functions[], route_functions[], stream_functions[],
    telemetry_functions[], tensor_functions[], vision_functions[];

/* The package's Python objects that the extension calls. The package sets them before any other call, so
 * that the extension imports none of the modules that import it. */
typedef struct hooks {
  PyObject *error_for;
  PyObject *closed_error;
  PyObject *choose_stream;
  PyObject *ask_for_capsule;
  PyObject *view_in;
  PyObject *unpack;
} hooks_t;
extern hooks_t hooks;

/* Raises the package's exception for `status`, with the library's last error. Returns NULL. */
PyObject *raise_status(mfab_status_t status);
#define RAISE(status, ...) raise_status(mfab_fail(status, __VA_ARGS__))
#define REFUSE(...) (RAISE(MFAB_ERR_ARGUMENT, __VA_ARGS__), false)
PyObject *raise_closed(const char *what);

/* An exception that is set aside while other Python code runs. */
typedef struct saved_error {
  PyObject *type;
  PyObject *value;
  PyObject *traceback;
} saved_error_t;

static inline saved_error_t save_error(void) {
  saved_error_t error;
  PyErr_Fetch(&error.type, &error.value, &error.traceback);
  return error;
}

static inline void restore_error(saved_error_t error) {
  PyErr_Restore(error.type, error.value, error.traceback);
}

/* Reports the exception of code that has no caller, such as a destructor. Ctrl-C is raised again later. */
void report_unraisable(PyObject *where);

/* `what` names the value in the error for one that is out of range. */
bool read_unsigned(PyObject *number, uint64_t most, const char *what, uint64_t *value);
/* Converters for PyArg_ParseTuple's O&. */
int to_u32(PyObject *number, void *value);
int to_u64(PyObject *number, void *value);
int to_address(PyObject *number, void *pointer);

/* The library's text, which may hold bytes that are not UTF-8. */
PyObject *text_of(const char *text);

#endif
