/* An anchor keeps a tensor's memory allocated. Frameworks drop theirs on any thread, without the GIL, and
 * even after the interpreter has ended, so dropping one touches no Python object. */
#ifndef MFAB_PYTHON_ANCHOR_H
#define MFAB_PYTHON_ANCHOR_H

#include "dlpack.h"
#include "native.h"

/* It owns whichever of its members are set. */
typedef struct anchor {
  dl_managed_t *managed;
  dl_old_managed_t *old_managed;
  mfab_hold_t *hold;
  PyObject *object; /* let go of by a later anchors_settle */
  bool read_only;
  size_t uses;
  struct anchor *next_dropped;
} anchor_t;

/* An empty one with one use. Needs the GIL. */
anchor_t *anchor_new(void);
/* Both take NULL. */
anchor_t *anchor_share(anchor_t *anchor);
void anchor_drop(anchor_t *anchor);
/* The same with the GIL, and perhaps with an exception set, which a framework's deleter must not see. */
void anchor_drop_now(anchor_t *anchor);

/* Needs the GIL. Returns whether there was anything to do. */
bool anchors_settle(void);

#endif
