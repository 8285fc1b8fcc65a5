/* Nodes: the library's handles as a tree, so that no order of closing, dropping or threads leaves one
 * dangling. Python holds a node through a capsule. The GIL guards the tree. */
#ifndef MFAB_PYTHON_NODE_H
#define MFAB_PYTHON_NODE_H

#include "native.h"

#include <sys/queue.h>
#include <unistd.h>

typedef struct node node_t;

/* A parent closes its children in this order: mailboxes hold blocks, and loans are released on streams. */
typedef enum close_phase { CLOSE_FIRST, CLOSE_POOLS, CLOSE_STREAMS, CLOSE_PHASES } close_phase_t;

typedef struct kind {
  const char *name;
  /* Runs without the GIL. Sets `node->pointer` to NULL if it fails and the handle is gone all the same. */
  mfab_status_t (*destroy)(node_t *node);
  close_phase_t close_phase;
  bool one_thread; /* only one thread at a time may call */
  bool collective; /* closing is collective, so dropping the node does not close it */
} kind_t;

extern const kind_t device_kind, fabric_kind, focus_kind, peripheral_kind, pool_kind;

struct node {
  const kind_t *kind;
  void *pointer; /* the library's handle; NULL once closed */
  node_t *parent;
  node_t *device; /* this node or an ancestor, as are `fabric` and `lock` */
  node_t *fabric;
  node_t *lock; /* the node whose lock a call must hold, or NULL */
  LIST_HEAD(, node) children;
  LIST_ENTRY(node) siblings;
  LIST_HEAD(, tensor) loans; /* leases or blocks that are out */
  size_t references;         /* from its capsule, children and tensors */
  size_t calls;              /* calls under way */
  unsigned long lock_owner;  /* the thread that holds the lock, or 0 */
  unsigned long closer;      /* the thread that is closing the node, or 0 */
  pid_t process;
  bool destroying;
  bool built_in; /* the parent's handle owns this one */
  bool orphan;   /* the node is unreferenced, and holds no reference to its parent */

  int ordinal;              /* a device's; -1 on the CPU backend */
  mfab_event_t event;       /* a device's, for ordering one stream after another */
  bool on_gpu;              /* a focus mailbox's placement */
  unsigned long mpi_thread; /* a fabric's: the only thread that may call it, or 0 */
  PyObject *label_callback; /* a fabric's, while it has rounds */
};

/* Returns the capsule. The caller still has a call on the parent, or has not let go of the GIL since. */
PyObject *node_wrap(const kind_t *kind, void *pointer, node_t *parent, node_t **node);
PyObject *node_wrap_built_in(const kind_t *kind, void *pointer, node_t *parent);
/* With a NULL `kind`, any will do. */
node_t *node_of(PyObject *capsule, const kind_t *kind);
void node_drop(node_t *node);
/* Whether the node or an ancestor is closed, or being closed. */
bool node_is_closing(const node_t *node);

/* Whether a destroy call that waits has left its handle open. */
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
