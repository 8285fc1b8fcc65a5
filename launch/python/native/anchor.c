#include "anchor.h"

enum { DEEPEST_DROP = 16 };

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

static bool end_last_use(anchor_t *anchor) {
  return anchor && __atomic_sub_fetch(&anchor->uses, 1, __ATOMIC_ACQ_REL) == 0 && Py_IsInitialized();
}

/* Returns whether only its object is left. A DLPack deleter takes the GIL itself if it needs it. */
static bool let_go(anchor_t *anchor) {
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

static void drop_without_gil(anchor_t *anchor) {
  if (!let_go(anchor))
    return;
  anchor->next_dropped = __atomic_load_n(&dropped, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(&dropped, &anchor->next_dropped, anchor, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
}

/* A deleter may drop a view of a view, and so on, for longer than the stack lasts. */
void anchor_drop(anchor_t *anchor) {
  static _Thread_local unsigned depth;
  static _Thread_local anchor_t *postponed;
  if (!end_last_use(anchor))
    return;
  anchor->next_dropped = postponed;
  postponed = anchor;
  if (depth == DEEPEST_DROP)
    return;
  depth++;
  while ((anchor = postponed)) {
    postponed = anchor->next_dropped;
    drop_without_gil(anchor);
  }
  depth--;
}

static void drop_object(anchor_t *anchor) {
  Py_DECREF(anchor->object);
  free(anchor);
}

void anchor_drop_now(anchor_t *anchor) {
  if (!end_last_use(anchor))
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
