#include "node.h"
#include "call.h"
#include "tensor.h"

static const char CAPSULE_NAME[] = "mailfab.handle";

static void drop_capsule(PyObject *capsule) {
  node_drop(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

PyObject *node_wrap(const kind_t *kind, void *pointer, node_t *parent, node_t **node) {
  node_t *made = calloc(1, sizeof *made);
  if (!made)
    return PyErr_NoMemory();
  *made = (node_t){.kind = kind, .pointer = pointer, .references = 1, .process = getpid(), .ordinal = -1};
  if (parent) {
    made->parent = node_share(parent);
    made->device = parent->device;
    made->fabric = parent->fabric;
    LIST_INSERT_HEAD(&parent->children, made, siblings);
  }
  made->device = kind == &device_kind ? made : made->device;
  made->fabric = kind == &fabric_kind ? made : made->fabric;
  made->lock = kind->collective ? made->fabric : kind->one_thread ? made : NULL;
  PyObject *capsule = PyCapsule_New(made, CAPSULE_NAME, drop_capsule);
  if (!capsule)
    node_drop(made);
  else if (node)
    *node = made;
  return capsule;
}

PyObject *node_wrap_built_in(const kind_t *kind, void *pointer, node_t *parent) {
  node_t *node = NULL;
  PyObject *capsule = node_wrap(kind, pointer, parent, &node);
  if (node)
    node->built_in = true;
  return capsule;
}

node_t *node_of(PyObject *capsule, const kind_t *kind) {
  node_t *node = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  if (!node || !kind || node->kind == kind)
    return node;
  PyErr_Format(PyExc_TypeError, "a %s is needed here, not a %s", kind->name, node->kind->name);
  return NULL;
}

bool node_is_closing(const node_t *node) {
  for (; node; node = node->parent)
    if (!node->pointer || node->closer)
      return true;
  return false;
}

static bool close_node(node_t *node);

static node_t *next_to_close(const node_t *node, close_phase_t close_phase) {
  node_t *child;
  LIST_FOREACH(child, &node->children, siblings)
  if (child->kind->close_phase <= close_phase)
    break;
  return child;
}

static bool close_children(node_t *node) { /* NOLINT(misc-no-recursion): the tree is five deep */
  for (close_phase_t close_phase = CLOSE_FIRST; close_phase < CLOSE_PHASES; close_phase++)
    for (node_t *child; (child = next_to_close(node, close_phase));) {
      node->references += child->orphan;
      child->orphan = false;
      bool closed = close_node(node_share(child));
      node_drop(child);
      if (!closed)
        return false;
    }
  return true;
}

static bool destroy(node_t *node) {
  call_t call;
  if (!(node->destroying = call_begin(&call, node, CALL_CLOSES)))
    return false;
  call_start_waiting(&call);
  mfab_status_t status = node->kind->destroy(node);
  bool destroyed = call_end(&call, status);
  node->destroying = false;
  if (status >= 0 || !node->pointer) {
    node->pointer = NULL;
    if (node->parent)
      LIST_REMOVE(node, siblings);
    Py_CLEAR(node->label_callback);
  }
  return destroyed;
}

/* Calls that are under way on other threads notice `closer`, and end. */
static bool close_node(node_t *node) { /* NOLINT(misc-no-recursion) */
  unsigned long thread = PyThread_get_thread_ident();
  if (node->pointer && (node->closer == thread || call_forbids_closing(node)))
    return RAISE(MFAB_ERR_STATE, "the %s cannot be closed from within a call on mailfab", node->kind->name);
  while (node->closer)
    if (!call_yield())
      return false;
  if (!node->pointer)
    return true;
  node->closer = thread;
  bool usable = true;
  while (usable && node->calls > 0)
    usable = call_yield();
  if ((usable = usable && close_children(node)))
    loans_end_all(node);
  usable = usable && destroy(node);
  node->closer = 0;
  return usable;
}

static void close_dropped(node_t *node) { /* NOLINT(misc-no-recursion) */
  if ((node->kind->collective && node->parent) || call_forbids_closing(node) || node->process != getpid())
    return;
  saved_error_t error = save_error();
  if (!close_node(node) && node->pointer && node->parent)
    PyErr_Clear(); /* the parent's close will try again */
  else if (PyErr_Occurred())
    report_unraisable(NULL);
  run_deferred();
  restore_error(error);
}

void node_drop(node_t *node) { /* NOLINT(misc-no-recursion) */
  /* At exit the process frees everything, and the frameworks may be gone already. */
  while (node && Py_IsInitialized()) {
    if (node->references == 1 && node->pointer)
      close_dropped(node);
    if (--node->references > 0)
      return;
    node_t *parent = node->parent;
    if (node->pointer)
      node->orphan = true;
    else
      free(node);
    node = parent;
  }
}

NATIVE(close_handle) {
  PyObject *capsule;
  node_t *node = PyArg_ParseTuple(arguments, "O", &capsule) ? node_of(capsule, NULL) : NULL;
  if (node && node->built_in && node->pointer)
    return RAISE(MFAB_ERR_STATE, "this %s is part of the %s, and closes with it", node->kind->name,
                 node->parent->kind->collective ? node->parent->kind->name : "fabric");
  return end_with(node && close_node(node) ? Py_NewRef(Py_None) : NULL);
}

NATIVE(is_closed) {
  PyObject *capsule;
  node_t *node = PyArg_ParseTuple(arguments, "O", &capsule) ? node_of(capsule, NULL) : NULL;
  return node ? PyBool_FromLong(!node->pointer) : NULL;
}

PyMethodDef node_functions[] = {EXPORT(close_handle), EXPORT(is_closed), {0}};
