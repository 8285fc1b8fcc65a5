#include "anchor.h"

static anchor_t *dropped;

anchor_t *anchor_new(void) {
  anchor_t *anchor = malloc(sizeof *anchor);
  if (!anchor)
    return (anchor_t *)PyErr_NoMemory();
  *anchor = (anchor_t){.uses = 1};
  return anchor;
}

anchor_t *anchor_share(anchor_t *anchor) {
  if (anchor)
    __atomic_add_fetch(&anchor->uses, 1, __ATOMIC_RELAXED);
  return anchor;
}

/* Returns whether only its object is left. A DLPack deleter takes the GIL itself if it needs it. */
static bool let_go(anchor_t *anchor) {
  if (!anchor || __atomic_sub_fetch(&anchor->uses, 1, __ATOMIC_ACQ_REL) > 0 || !Py_IsInitialized())
    return false;
  if (anchor->managed && anchor->managed->deleter)
    anchor->managed->deleter(anchor->managed);
  if (anchor->old_managed && anchor->old_managed->deleter)
    anchor->old_managed->deleter(anchor->old_managed);
  (void)mfab_memory_let_go(anchor->hold); /* there is nobody to tell */
  if (anchor->object)
    return true;
  free(anchor);
  return false;
}

void anchor_drop(anchor_t *anchor) {
  if (!let_go(anchor))
    return;
  anchor->next_dropped = __atomic_load_n(&dropped, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(&dropped, &anchor->next_dropped, anchor, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
}

static void drop_object(anchor_t *anchor) {
  Py_DECREF(anchor->object);
  free(anchor);
}

void anchor_drop_now(anchor_t *anchor) {
  if (!anchor)
    return;
  set_aside_t error = set_error_aside();
  if (let_go(anchor))
    drop_object(anchor);
  restore_error(error);
}

bool anchors_settle(void) {
  if (!__atomic_load_n(&dropped, __ATOMIC_RELAXED))
    return false;
  for (anchor_t *next, *anchor = __atomic_exchange_n(&dropped, NULL, __ATOMIC_ACQUIRE); anchor;
       anchor = next) {
    next = anchor->next_dropped;
    drop_object(anchor);
  }
  return true;
}
