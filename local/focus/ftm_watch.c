/* Descriptors that show when a focus mailbox has something for a reader. Each is an eventfd, which is written
 * and read only when its state changes, so a reader that is behind costs no system call. */
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "local/focus/ftm_state.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct mfab_watch {
  LIST_ENTRY(mfab_watch) link;
  mfab_match_t match;
  int descriptor;
  int64_t waiting; /* items that match */
  bool alerted;
  bool readable;
} watch_t;

/* The counter is only ever 0 or 1, so neither call can fail unless the user has read or closed it. */
static void update(const mfab_ftm_t *ftm, watch_t *watch) {
  bool readable = watch->waiting > 0 || watch->alerted || ftm->stopped;
  eventfd_t count;
  if (readable && !watch->readable)
    (void)eventfd_write(watch->descriptor, 1);
  if (!readable && watch->readable)
    (void)eventfd_read(watch->descriptor, &count);
  watch->readable = readable;
}

void mfab_watches_count(mfab_ftm_t *ftm, const mfab_item_t *item, int change) {
  for (watch_t *watch = LIST_FIRST(&ftm->watches); watch; watch = LIST_NEXT(watch, link)) {
    if (!mfab_matches(&watch->match, item))
      continue;
    watch->waiting += change;
    if (watch->waiting == 0) /* its reader may go straight back to its poll */
      (void)mfab_host_queue_await(ftm, &watch->match);
    update(ftm, watch);
  }
}

void mfab_watches_alert(mfab_ftm_t *ftm) {
  for (watch_t *watch = LIST_FIRST(&ftm->watches); watch; watch = LIST_NEXT(watch, link)) {
    watch->alerted = true;
    update(ftm, watch);
  }
}

static bool are_same(const mfab_match_t *a, const mfab_match_t *b) {
  return a->by_tag == b->by_tag && a->by_origin == b->by_origin && (!a->by_tag || a->tag == b->tag) &&
         (!a->by_origin || a->origin == b->origin);
}

void mfab_watches_calm(mfab_ftm_t *ftm, const mfab_match_t *match) {
  for (watch_t *watch = LIST_FIRST(&ftm->watches); watch; watch = LIST_NEXT(watch, link)) {
    if (!watch->alerted || !are_same(&watch->match, match))
      continue;
    watch->alerted = false;
    update(ftm, watch);
  }
}

bool mfab_watches_any_unmet(const mfab_ftm_t *ftm) {
  const watch_t *watch = LIST_FIRST(&ftm->watches);
  while (watch && watch->waiting > 0)
    watch = LIST_NEXT(watch, link);
  return watch != NULL;
}

static mfab_status_t free_watch(watch_t *watch) {
  mfab_status_t status = close(watch->descriptor) == 0 ? MFAB_OK : mfab_fail_system("closing a watch");
  free(watch);
  return status;
}

mfab_status_t mfab_watches_close(mfab_ftm_t *ftm) {
  mfab_status_t status = MFAB_OK;
  for (watch_t *next, *watch = LIST_FIRST(&ftm->watches); watch; watch = next) {
    next = LIST_NEXT(watch, link);
    status = mfab_first_error(status, free_watch(watch));
  }
  return status;
}

void mfab_ftm_stop_watches(mfab_ftm_t *ftm) {
  pthread_mutex_lock(&ftm->lock);
  ftm->stopped = true;
  mfab_watches_alert(ftm);
  pthread_mutex_unlock(&ftm->lock);
}

bool mfab_ftm_is_watched(mfab_ftm_t *ftm) {
  pthread_mutex_lock(&ftm->lock);
  bool watched = !LIST_EMPTY(&ftm->watches);
  pthread_mutex_unlock(&ftm->lock);
  return watched;
}

mfab_status_t mfab_ftm_watch(mfab_ftm_t *ftm, const mfab_match_t *match, int *descriptor) {
  if (!ftm || !descriptor)
    return mfab_fail_null(__func__, ftm ? "the place for the descriptor" : "the mailbox");
  if (ftm->options.placement != MFAB_PLACEMENT_HOST)
    return mfab_fail(MFAB_ERR_STATE,
                     "a focus mailbox on the GPU cannot be watched: a kernel wakes no thread");
  watch_t *watch = calloc(1, sizeof *watch);
  if (!watch)
    return mfab_fail_memory("a watch");
  watch->match = match ? *match : watch->match;
  watch->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (watch->descriptor < 0) {
    mfab_status_t status = mfab_fail_system("eventfd");
    free(watch);
    return status;
  }
  *descriptor = watch->descriptor;
  pthread_mutex_lock(&ftm->lock);
  for (const mfab_entry_t *entry = TAILQ_FIRST(&ftm->waiting); entry; entry = TAILQ_NEXT(entry, link))
    watch->waiting += mfab_matches(&watch->match, &entry->item);
  watch->alerted = watch->waiting == 0 && mfab_host_queue_await(ftm, &watch->match);
  LIST_INSERT_HEAD(&ftm->watches, watch, link);
  update(ftm, watch);
  pthread_mutex_unlock(&ftm->lock);
  return MFAB_OK;
}

mfab_status_t mfab_ftm_unwatch(mfab_ftm_t *ftm, int descriptor) {
  if (!ftm)
    return mfab_fail_null(__func__, "the mailbox");
  pthread_mutex_lock(&ftm->lock);
  watch_t *watch = LIST_FIRST(&ftm->watches);
  while (watch && watch->descriptor != descriptor)
    watch = LIST_NEXT(watch, link);
  if (watch)
    LIST_REMOVE(watch, link);
  pthread_mutex_unlock(&ftm->lock);
  if (!watch)
    return mfab_fail(MFAB_ERR_ARGUMENT, "descriptor %d does not watch this focus mailbox", descriptor);
  return free_watch(watch);
}
