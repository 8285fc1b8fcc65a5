#include "engine.h"

#include "launch/python/native/monitor.h"

hooks_t hooks;

NATIVE(set_error_hook) {
  if (!PyArg_ParseTuple(arguments, "O", &hooks.error_for))
    return NULL;
  Py_INCREF(hooks.error_for);
  return Py_NewRef(Py_None);
}

NATIVE(writes_json) {
  (void)arguments;
  return PyBool_FromLong(MAILFAB_HAS_JANSSON);
}

NATIVE(monitor_calls) {
  static monitor_calls_t calls = {mfab_monitor_open, mfab_monitor_close, mfab_monitor_url};
  (void)arguments;
  return PyCapsule_New(&calls, MONITOR_CALLS, NULL);
}

static PyMethodDef functions[] = {EXPORT(monitor_calls), EXPORT(set_error_hook), EXPORT(writes_json), {0}};

PyMODINIT_FUNC PyInit__engine(void);

PyMODINIT_FUNC PyInit__engine(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "mailfab._engine", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  if (module && (PyModule_AddFunctions(module, command_functions) < 0 ||
                 PyModule_AddFunctions(module, site_functions) < 0))
    Py_CLEAR(module);
  return module;
}
