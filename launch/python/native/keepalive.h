/* A keepalive keeps a tensor's memory allocated. Frameworks drop theirs on any thread, without the GIL, and
 * even after the interpreter has ended, so dropping one touches no Python object. */
#ifndef MFAB_PYTHON_KEEPALIVE_H
#define MFAB_PYTHON_KEEPALIVE_H

#include "dlpack.h"
#include "native.h"

/* A keepalive owns whichever of its members are set. */
typedef struct keepalive {
  dl_managed_t *managed;
  dl_old_managed_t *old_managed;
  mfab_hold_t *hold;
  PyObject *object; /* released by a later keepalives_release_dropped */
  bool read_only;
  size_t references;
  struct keepalive *next_dropped;
} keepalive_t;

/* Returns an empty keepalive with one reference. Needs the GIL. */
keepalive_t *keepalive_new(void);
/* Sharing and dropping accept NULL. */
keepalive_t *keepalive_share(keepalive_t *keepalive);
void keepalive_drop(keepalive_t *keepalive);
/* Drops a reference with the GIL held, and perhaps with an exception set, which a framework's deleter must
 * not see. */
void keepalive_drop_now(keepalive_t *keepalive);

/* Releases the Python objects of dropped keepalives, and returns whether there were any. Needs the GIL. */
bool keepalives_release_dropped(void);
/* Whether there would be. Needs no GIL. */
bool keepalives_are_dropped(void);

#endif
