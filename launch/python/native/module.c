/* The module, and the calls that need no handle. */
#include "call.h"
#include "tensor.h"

#include <sched.h>

hooks_t hooks;

NATIVE(set_hooks) {
  hooks_t given;
  if (!PyArg_ParseTuple(arguments, "OOOOOO", &given.error_for, &given.closed_error, &given.choose_stream,
                        &given.ask_for_capsule, &given.view_in, &given.unpack))
    return NULL;
  Py_INCREF(arguments); /* keeps the hooks alive for the life of the process */
  hooks = given;
  return Py_NewRef(Py_None);
}

NATIVE(about) {
  (void)arguments;
  return Py_BuildValue("ss", mfab_version(), mfab_build_info());
}

NATIVE(launcher_rank) {
  (void)arguments;
  return PyLong_FromLong(mfab_launcher_rank());
}

NATIVE(setting_at) {
  uint32_t index;
  if (!PyArg_ParseTuple(arguments, "O&", to_u32, &index))
    return NULL;
  const mfab_setting_t *setting = mfab_setting_at(index);
  if (!setting)
    return Py_NewRef(Py_None);
  return Py_BuildValue("sNzzs", setting->name, text_of(mfab_setting_value(setting)), setting->fallback,
                       setting->choices, setting->meaning);
}

NATIVE(status_name) {
  int status;
  return PyArg_ParseTuple(arguments, "i", &status) ? text_of(mfab_status_name(status)) : NULL;
}

/* Unlike os.sched_yield before Python 3.12, this function lets go of the GIL. */
NATIVE(yield_core) {
  int gives_core;
  if (!PyArg_ParseTuple(arguments, "p", &gives_core))
    return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  if (gives_core)
    (void)sched_yield(); /* cannot fail on Linux */
  PyEval_RestoreThread(thread);
  return end_with_none(true);
}

static PyMethodDef functions[] = {EXPORT(set_hooks),
                                  EXPORT(about),
                                  EXPORT(launcher_rank),
                                  EXPORT(setting_at),
                                  EXPORT(status_name),
                                  EXPORT(yield_core),
                                  {0}};

PyMODINIT_FUNC PyInit__native(void);

/* The module's state is the process's, as CUDA's and MPI's are, so the module is made once. */
PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "mailfab._native", .m_size = -1,
                                   .m_methods = functions};
  PyMethodDef *const parts[] = {batch_functions, device_functions,     fabric_functions,    group_functions,
                                focus_functions, loan_functions,       message_functions,   monitor_functions,
                                node_functions,  peripheral_functions, pool_functions,      rounds_functions,
                                route_functions, stream_functions,     telemetry_functions, tensor_functions,
                                vision_functions};
  PyObject *module = PyModule_Create(&definition);
  bool made = module && tensor_add_type(module) && loans_add_types(module);
  for (size_t i = 0; made && i < sizeof parts / sizeof(PyMethodDef *); i++)
    made = PyModule_AddFunctions(module, parts[i]) == 0;
  if (!made)
    Py_CLEAR(module);
  return module;
}
