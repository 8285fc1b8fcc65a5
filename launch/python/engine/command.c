/* `mailfab run` within Python, which it needs only for the model. */
#include "host.h"

#include "launch/command/commands.h"

#include <unistd.h>

typedef struct hosting {
  PyObject *make_host;
  mfab_detector_t *detector;
} hosting_t;

static mfab_status_t dispatch(const options_t *options, void *context) {
  hosting_t *hosting = context;
  const run_options_t *run = &options->run;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *host = PyObject_CallFunction(hosting->make_host, "yy(II)y", run->site.detector, run->layout,
                                         run->picture[0], run->picture[1], run->labels);
  hosting->detector = host ? host_new(host) : NULL;
  Py_XDECREF(host);
  if (!hosting->detector)
    PyErr_Print();
  PyGILState_Release(gil);
  if (hosting->detector)
    return command_run(options, hosting->detector);
  mfab_fail(MFAB_ERR_STATE, "Python cannot host the model");
  return command_refuse();
}

/* Takes the words as bytes, and returns the exit status. */
NATIVE(command) {
  PyObject *words;
  hosting_t hosting = {0};
  if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &words, &hosting.make_host))
    return NULL;
  int count = (int)PyTuple_Size(words);
  char **argv = calloc((size_t)count + 1, sizeof *argv);
  if (!argv)
    return PyErr_NoMemory();
  for (int i = 0; i < count; i++)
    if (PyBytes_AsStringAndSize(PyTuple_GetItem(words, i), &argv[i], NULL) < 0) {
      free(argv);
      return NULL;
    }
  PyThreadState *thread = PyEval_SaveThread();
  int status = command_main(count, argv, dispatch, &hosting);
  /* A model that is stuck may hold the GIL, and no library can be taken down under it. */
  if (hosting.detector && host_is_stuck(hosting.detector))
    _exit(status);
  PyEval_RestoreThread(thread);
  host_free(hosting.detector);
  free(argv);
  return PyLong_FromLong(status);
}

PyMethodDef command_functions[] = {EXPORT(command), {0}};
