#include "group.h"
#include "call.h"

#include <mailfab/mpi.h>

typedef struct gatherer {
  PyObject *function;
  int ranks;
  saved_error_t error; /* the function's own, which says more than a status */
} gatherer_t;

static mfab_status_t call_gatherer(void *context, const void *mine, size_t bytes, void *all) {
  gatherer_t *gatherer = context;
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *result = PyObject_CallFunction(gatherer->function, "y#", (const char *)mine, (Py_ssize_t)bytes);
  char *data = NULL;
  Py_ssize_t length = 0;
  mfab_status_t status = MFAB_OK;
  if (!result || PyBytes_AsStringAndSize(result, &data, &length) != 0) {
    gatherer->error = save_error();
    status = mfab_fail(MFAB_ERR_PEER, "the allgather failed");
  } else if ((size_t)length != bytes * (size_t)gatherer->ranks) {
    status = mfab_fail(MFAB_ERR_PEER, "the ranks bring different sizes to the open; use one mailfab on all");
  } else {
    memcpy(all, data, (size_t)length);
  }
  Py_XDECREF(result);
  PyGILState_Release(state);
  return status;
}

static bool open_without_mpi(PyObject *whom, const mfab_fabric_options_t *options, mfab_fabric_t **fabric) {
  mfab_group_options_t group = {.size = sizeof group};
  gatherer_t gatherer = {0};
  if (!PyArg_ParseTuple(whom, "iizzzO", &group.rank, &group.ranks, &group.name, &group.peers, &group.secret,
                        &gatherer.function))
    return false;
  gatherer.ranks = group.ranks;
  group.allgather = gatherer.function == Py_None ? NULL : call_gatherer;
  group.context = &gatherer;
  mfab_fabric_options_t with_group = *options;
  with_group.group = &group;
  bool opened = CALL(NULL, CALL_WAITS, mfab_fabric_open(&with_group, fabric));
  if (gatherer.error.type)
    restore_error(gatherer.error);
  return opened;
}

static mfab_status_t open_on_communicator(MPI_Fint comm, const mfab_fabric_options_t *options,
                                          mfab_fabric_t **fabric) {
  int started = 0;
  int finalised = 0;
  if (MPI_Initialized(&started) != MPI_SUCCESS || MPI_Finalized(&finalised) != MPI_SUCCESS || !started ||
      finalised)
    return mfab_fail(MFAB_ERR_STATE,
                     "the communicator's MPI is not running, or is not the one that mailfab was "
                     "built with; install mpi4py against that one");
  return mfab_fabric_open_mpi(MPI_Comm_f2c(comm), options, fabric);
}

static bool mpi_takes_any_thread(void) {
  int level = MPI_THREAD_SINGLE;
  return MPI_Query_thread(&level) == MPI_SUCCESS && level >= MPI_THREAD_SERIALIZED;
}

bool group_open_fabric(PyObject *whom, const mfab_fabric_options_t *options, mfab_fabric_t **fabric,
                       bool *any_thread) {
  MPI_Fint comm = 0;
  bool by_mpi = false;
  bool opened = false;
  if (whom == Py_None) {
    by_mpi = mfab_launcher() == MFAB_LAUNCHER_MPI;
    opened = CALL(NULL, CALL_WAITS, mfab_fabric_open(options, fabric));
  } else if (PyTuple_Check(whom)) {
    opened = open_without_mpi(whom, options, fabric);
  } else {
    by_mpi = true;
    opened =
        PyArg_Parse(whom, "i", &comm) && CALL(NULL, CALL_WAITS, open_on_communicator(comm, options, fabric));
  }
  *any_thread = opened && (!by_mpi || mfab_fabric_ranks(*fabric) == 1 || mpi_takes_any_thread());
  return opened;
}

NATIVE(launcher) {
  (void)arguments;
  return Py_BuildValue("ii", (int)mfab_launcher(), mfab_launcher_ranks());
}

PyMethodDef group_functions[] = {EXPORT(launcher), {0}};
