#include "call.h"
#include "keepalive.h"
#include "request.h"

#include <time.h>

enum { YIELD_NS = 20000 };

static _Thread_local call_t *current;
static _Thread_local bool in_signal_handler;
static _Thread_local bool settling;

bool call_is_nested(void) {
  return current && !current->suspended;
}

bool call_forbids_closing(const node_t *node) {
  for (const call_t *call = current; call; call = call->outer)
    if (!call->suspended || (node->fabric && (node->kind->collective || node->kind == &device_kind)))
      return true;
  return false;
}

bool call_yield(void) {
  PyThreadState *thread = PyEval_SaveThread();
  (void)nanosleep(&(struct timespec){.tv_nsec = YIELD_NS}, NULL); /* a signal only shortens it */
  PyEval_RestoreThread(thread);
  return PyErr_CheckSignals() == 0;
}

static bool is_open_for(const call_t *call) {
  const node_t *node = call->node;
  if (!node || (call->flags & CALL_CLOSES ? node->pointer != NULL : !node_is_closing(node)))
    return true;
  return raise_closed(node->kind->name);
}

/* The library polls this hook during a wait. The exception that ends the wait stays set. */
static bool is_interrupted(void *context) {
  call_t *call = context;
  PyEval_RestoreThread(call->thread);
  in_signal_handler = true;
  bool interrupted =
      PyErr_Occurred() || PyErr_CheckSignals() < 0 || (!(call->flags & CALL_CLOSES) && !is_open_for(call));
  in_signal_handler = false;
  call->thread = PyEval_SaveThread();
  return interrupted;
}

static bool take_lock(call_t *call, node_t *lock) {
  unsigned long thread = PyThread_get_thread_ident();
  if (lock->mpi_thread && lock->mpi_thread != thread)
    return RAISE(MFAB_ERR_STATE, "MPI's thread level lets only the thread that opened the fabric call it");
  if (lock->lock_owner == thread && call->outer && call->outer->suspended)
    return true;
  if (lock->lock_owner == thread)
    return RAISE(MFAB_ERR_STATE, "a labeller cannot call the %s", call->node->kind->name);
  while (lock->lock_owner)
    if (!call_yield() || !is_open_for(call))
      return false;
  lock->lock_owner = thread;
  call->has_lock = true;
  return true;
}

void call_start_waiting(call_t *call) {
  call->flags |= CALL_WAITS;
  call->thread = PyEval_SaveThread();
  mfab_set_interrupt(is_interrupted, call);
}

bool call_begin(call_t *call, node_t *node, int flags) {
  *call = (call_t){.node = node, .flags = flags, .outer = current};
  if (in_signal_handler) /* the wait that it broke into may hold the library's locks */
    return RAISE(MFAB_ERR_STATE, "a signal handler cannot call mailfab during this wait; raise instead");
  if (!is_open_for(call) || (node && node->lock && !take_lock(call, node->lock)))
    return false;
  if (node)
    node->calls++;
  current = call;
  if (flags & CALL_WAITS)
    call_start_waiting(call);
  return true;
}

bool call_end(call_t *call, mfab_status_t status) {
  node_t *node = call->node;
  current = call->outer;
  if (call->flags & CALL_WAITS) {
    bool still_waits = current && current->flags & CALL_WAITS;
    mfab_set_interrupt(still_waits ? is_interrupted : NULL, current);
    PyEval_RestoreThread(call->thread);
  }
  bool raised = PyErr_Occurred();
  if (node && raised && status >= 0 && node->lock && node->lock == node->fabric && node->fabric->pointer)
    (void)mfab_fabric_abort(node->fabric->pointer, mfab_fail(MFAB_ERR_STATE, "its labeller raised"));
  if (node && node->lock && call->has_lock)
    node->lock->lock_owner = 0;
  if (node)
    node->calls--;
  return !raised && (status >= 0 || raise_status(status));
}

static void run_all_deferred(void) {
  bool was_settling = settling;
  settling = true;
  do
    requests_complete();
  while (keepalives_release_dropped());
  settling = was_settling;
}

void run_deferred(void) {
  if (!current && !settling)
    run_all_deferred();
}

void run_deferred_in_wait(void *unused) {
  (void)unused;
  call_t *call = current;
  if (!call || call->flags != CALL_WAITS || !(requests_have_ended() || keepalives_are_dropped()))
    return;
  mfab_set_interrupt(NULL, NULL);
  PyEval_RestoreThread(call->thread);
  call->flags = CALL_QUICK;
  call->suspended = true;
  if (!PyErr_Occurred())
    run_all_deferred();
  call->suspended = false;
  call_start_waiting(call);
}

PyObject *end_with(PyObject *result) {
  saved_error_t error = result ? (saved_error_t){0} : save_error();
  run_deferred();
  if (!result)
    restore_error(error);
  return result;
}
