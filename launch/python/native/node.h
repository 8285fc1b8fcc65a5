/* Nodes: the library's handles as a tree, so that no order of closing, dropping or threads leaves one
 * dangling. Python holds a node through a capsule. The GIL guards all of it. */
#ifndef MFAB_PYTHON_NODE_H
#define MFAB_PYTHON_NODE_H

#include "native.h"

#include <sys/queue.h>
#include <unistd.h>

typedef struct node node_t;

/* A parent closes its children in this order: mailboxes hold blocks, and loans are released on streams. */
typedef enum turn { TURN_FIRST, TURN_POOLS, TURN_STREAMS, TURNS } turn_t;

typedef struct kind {
  const char *name;
  /* Runs without the GIL. It sets `node->pointer` to NULL if it fails and the handle is gone all the same. */
  mfab_status_t (*destroy)(node_t *node);
  turn_t turn;
  bool one_thread; /* at a time */
  bool collective; /* so it is not closed just because it was dropped */
} kind_t;

extern const kind_t device_kind, fabric_kind, focus_kind, peripheral_kind, pool_kind;

struct node {
  const kind_t *kind;
  void *pointer; /* NULL once it is closed */
  node_t *parent;
  node_t *device; /* itself or an ancestor, as are the next two */
  node_t *fabric;
  node_t *gate; /* whose `holder` a call must be, if any */
  LIST_HEAD(, node) children;
  LIST_ENTRY(node) siblings;
  LIST_HEAD(, tensor) loans; /* leases or blocks that are out */
  size_t references;         /* from its capsule, children and tensors */
  size_t calls;              /* under way */
  unsigned long holder;      /* threads, or 0 */
  unsigned long closer;
  pid_t process;
  bool destroying;
  bool built_in; /* its parent's handle owns it */
  bool orphan;   /* nothing refers to it, and it holds no reference to its parent */

  int ordinal;              /* a device's; -1 on the CPU backend */
  mfab_event_t event;       /* a device's, for ordering one stream after another */
  bool on_gpu;              /* a focus mailbox's placement */
  unsigned long mpi_thread; /* a fabric's: the only thread that may call it, or 0 */
  PyObject *labeller;       /* a fabric's, while it has rounds */
};

/* Returns the capsule. The caller still has a call on the parent, or has not let go of the GIL since. */
PyObject *node_wrap(const kind_t *kind, void *pointer, node_t *parent, node_t **node);
PyObject *node_wrap_built_in(const kind_t *kind, void *pointer, node_t *parent);
/* With a NULL `kind`, any will do. */
node_t *node_of(PyObject *capsule, const kind_t *kind);
void node_drop(node_t *node);
/* It or an ancestor is closed, or being closed. */
bool node_is_closing(const node_t *node);

/* For the destroy calls that wait. */
static inline bool stays_open(mfab_status_t status) {
  return status == MFAB_ERR_TIMEOUT || status == MFAB_ERR_INTERRUPTED;
}

static inline node_t *node_share(node_t *node) {
  node->references++;
  return node;
}

/* Defines a converter for PyArg_ParseTuple's O&. */
#define NODE_CONVERTER(name)                                                                                 \
  static inline int to_##name(PyObject *capsule, void *node) {                                               \
    return (*(node_t **)node = node_of(capsule, &name##_kind)) != NULL;                                      \
  }
NODE_CONVERTER(device)
NODE_CONVERTER(fabric)
NODE_CONVERTER(focus)
NODE_CONVERTER(peripheral)

#endif
