#include "keepalive.h"

enum { DEEPEST_DROP = 16 };

static keepalive_t *dropped;

keepalive_t *keepalive_new(void) {
  keepalive_t *keepalive = malloc(sizeof *keepalive);
  if (!keepalive)
    return (keepalive_t *)PyErr_NoMemory();
  *keepalive = (keepalive_t){.references = 1};
  return keepalive;
}

keepalive_t *keepalive_share(keepalive_t *keepalive) {
  if (keepalive)
    __atomic_add_fetch(&keepalive->references, 1, __ATOMIC_RELAXED);
  return keepalive;
}

static bool end_last_use(keepalive_t *keepalive) {
  return keepalive && __atomic_sub_fetch(&keepalive->references, 1, __ATOMIC_ACQ_REL) == 0 &&
         Py_IsInitialized();
}

/* Returns whether only the keepalive's Python object is left. A DLPack deleter takes the GIL itself if it
 * needs it. */
static bool release_memory(keepalive_t *keepalive) {
  if (keepalive->managed && keepalive->managed->deleter)
    keepalive->managed->deleter(keepalive->managed);
  if (keepalive->old_managed && keepalive->old_managed->deleter)
    keepalive->old_managed->deleter(keepalive->old_managed);
  (void)mfab_memory_let_go(keepalive->hold); /* there is nobody to tell */
  if (keepalive->object)
    return true;
  free(keepalive);
  return false;
}

static void drop_without_gil(keepalive_t *keepalive) {
  if (!release_memory(keepalive))
    return;
  keepalive->next_dropped = __atomic_load_n(&dropped, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(&dropped, &keepalive->next_dropped, keepalive, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
}

/* A deleter may drop a view of a view, and so on, for longer than the stack lasts. */
void keepalive_drop(keepalive_t *keepalive) {
  static _Thread_local unsigned depth;
  static _Thread_local keepalive_t *postponed;
  if (!end_last_use(keepalive))
    return;
  keepalive->next_dropped = postponed;
  postponed = keepalive;
  if (depth == DEEPEST_DROP)
    return;
  depth++;
  while ((keepalive = postponed)) {
    postponed = keepalive->next_dropped;
    drop_without_gil(keepalive);
  }
  depth--;
}

static void drop_object(keepalive_t *keepalive) {
  Py_DECREF(keepalive->object);
  free(keepalive);
}

void keepalive_drop_now(keepalive_t *keepalive) {
  if (!end_last_use(keepalive))
    return;
  saved_error_t error = save_error();
  if (release_memory(keepalive))
    drop_object(keepalive);
  restore_error(error);
}

bool keepalives_are_dropped(void) {
  return __atomic_load_n(&dropped, __ATOMIC_RELAXED) != NULL;
}

bool keepalives_release_dropped(void) {
  if (!keepalives_are_dropped())
    return false;
  for (keepalive_t *next, *keepalive = __atomic_exchange_n(&dropped, NULL, __ATOMIC_ACQUIRE); keepalive;
       keepalive = next) {
    next = keepalive->next_dropped;
    drop_object(keepalive);
  }
  return true;
}
