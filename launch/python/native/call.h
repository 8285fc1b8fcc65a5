/* A call into the library. A call keeps its node open, takes a lock where one thread at a time may call, and
 * for a wait lets go of the GIL and listens for Ctrl-C. */
#ifndef MFAB_PYTHON_CALL_H
#define MFAB_PYTHON_CALL_H

#include "node.h"

enum {
  CALL_QUICK = 0,
  CALL_WAITS = 1,  /* no Python object may be touched until the end */
  CALL_CLOSES = 2, /* part of closing, so allowed while the node closes */
};

typedef struct call {
  node_t *node; /* may be NULL */
  int flags;
  bool has_lock;  /* false if an outer call holds its node's */
  bool suspended; /* deferred work is running in the midst of its wait */
  PyThreadState *thread;
  struct call *outer;
} call_t;

bool call_begin(call_t *call, node_t *node, int flags);
/* Turns a quick call into one that waits. */
void call_start_waiting(call_t *call);
/* Raises for an error. */
bool call_end(call_t *call, mfab_status_t status);

/* An expression: whether `function`, an expression too, has run and succeeded. */
#define CALL(node, flags, function)                                                                          \
  __extension__({                                                                                            \
    call_t call_;                                                                                            \
    call_begin(&call_, node, flags) && call_end(&call_, function);                                           \
  })

/* Whether this thread is in a label callback or a signal handler, within the library. */
bool call_is_nested(void);
/* Whether a call that this thread is within keeps the node from being closed. */
bool call_forbids_closing(const node_t *node);
/* Lets other threads run for a moment. False after Ctrl-C. */
bool call_yield(void);

/* Runs what had to wait for the GIL, or for the library to return: owners' callbacks and dropped references.
 * That is any Python code, so it comes last. No exception may be set. */
void run_deferred(void);
/* A fabric's wait hook. The wait may depend on deferred work, such as a release in an on_end. */
void run_deferred_in_wait(void *unused);
/* Runs the deferred work, and passes a function's result or exception on. */
PyObject *end_with(PyObject *result);

static inline PyObject *end_with_none(bool done) {
  return end_with(done ? Py_NewRef(Py_None) : NULL);
}

#endif
