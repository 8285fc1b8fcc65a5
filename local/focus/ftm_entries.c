/* An entry's way from a push to its owner's callback, which runs exactly once. */
#include "local/focus/ftm_state.h"

enum { BUSY_STREAMS = 8 };

mfab_entry_t *mfab_entry_begin(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t index) {
  mfab_entry_t *entry = TAILQ_FIRST(&ftm->free);
  if (entry)
    TAILQ_REMOVE(&ftm->free, entry, link);
  else
    entry = &ftm->entries[ftm->ever_used++];
  ftm->free_count--;
  entry->item = push->items[index];
  entry->owner = push->owner;
  entry->from_link = push->from_link;
  entry->orphaned = false;
  entry->bundle = push->bundle;
  entry->block = push->blocks ? push->blocks[index] : (mfab_block_t){0};
  mfab_block_hold(entry->block);
  if (!push->from_link && !entry->block.pool)
    mfab_forward_begin(ftm->device, &entry->item.tensor, &entry->forward);
  return entry;
}

static void recycle(mfab_ftm_t *ftm, mfab_entry_t *entry) {
  TAILQ_INSERT_HEAD(&ftm->free, entry, link);
  ftm->free_count++;
}

static void make_due(mfab_ftm_t *ftm, mfab_entry_t *entry) {
  mfab_mark_drop(&ftm->marks, entry->mark);
  entry->mark = NULL;
  mfab_block_let_go(entry->block);
  mfab_forward_end(&entry->forward);
  if (entry->bundle)
    mfab_bundle_end(entry->bundle, entry->owner, entry->outcome);
  entry->bundle = NULL;
  if (entry->from_link)
    entry->owner.release(entry->owner.context, &entry->item, entry->outcome, entry->insight);
  if (entry->owner.release && !entry->from_link)
    TAILQ_INSERT_TAIL(&ftm->due, entry, link);
  else
    recycle(ftm, entry);
}

void mfab_entry_end(mfab_ftm_t *ftm, mfab_entry_t *entry, mfab_outcome_t outcome, float insight) {
  entry->outcome = outcome;
  entry->insight = insight;
  if (!entry->mark || entry->mark->reached || !mfab_entry_owes(entry)) {
    make_due(ftm, entry);
    return;
  }
  TAILQ_INSERT_TAIL(&ftm->ending, entry, link);
  ftm->unswept++;
}

mfab_status_t mfab_entries_sweep(mfab_ftm_t *ftm, bool thorough) {
  /* A stream reaches its marks in order, so one busy mark speaks for the later ones. */
  mfab_stream_t busy[BUSY_STREAMS];
  size_t busy_count = 0;
  ftm->unswept = 0;
  for (mfab_entry_t *next, *entry = TAILQ_FIRST(&ftm->ending); entry; entry = next) {
    next = TAILQ_NEXT(entry, link);
    bool known_busy = false;
    for (size_t i = 0; i < busy_count; i++)
      known_busy |= busy[i] == entry->mark->stream;
    mfab_status_t status = known_busy ? MFAB_QUEUED : mfab_mark_query(&ftm->marks, entry->mark);
    if (status < 0)
      return status;
    if (status == MFAB_OK) {
      TAILQ_REMOVE(&ftm->ending, entry, link);
      make_due(ftm, entry);
    } else if (!thorough) {
      break;
    } else if (!known_busy && busy_count < BUSY_STREAMS) {
      busy[busy_count++] = entry->mark->stream;
    }
  }
  return MFAB_OK;
}

static uint32_t call_owners(const mfab_entries_t *due) {
  const mfab_entry_t *entry;
  uint32_t count = 0;
  TAILQ_FOREACH(entry, due, link) {
    entry->owner.release(entry->owner.context, &entry->item, entry->outcome, entry->insight);
    count++;
  }
  return count;
}

void mfab_entries_abandon(mfab_ftm_t *ftm) {
  for (uint32_t i = 0; i < ftm->ever_used; i++)
    if (ftm->entries[i].lease != 0)
      mfab_entry_end(ftm, &ftm->entries[i], MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
  for (mfab_entry_t *entry; (entry = TAILQ_FIRST(&ftm->ending));) {
    TAILQ_REMOVE(&ftm->ending, entry, link);
    make_due(ftm, entry);
  }
  call_owners(&ftm->due);
}

mfab_status_t mfab_ftm_unlock(mfab_ftm_t *ftm, const mfab_scope_t *scope, mfab_status_t status) {
  mfab_entries_t due = TAILQ_HEAD_INITIALIZER(due);
  mfab_device_t *device = ftm->device; /* with nothing due, a waiting destroy may free `ftm` at the unlock */
  /* A callback could overwrite the text of an error, so those that are due then wait for the next call. */
  if (status >= 0)
    TAILQ_CONCAT(&due, &ftm->due, link);
  pthread_mutex_unlock(&ftm->lock);
  status = mfab_device_leave(device, scope, status);
  if (TAILQ_EMPTY(&due))
    return status;

  uint32_t count = call_owners(&due);
  pthread_mutex_lock(&ftm->lock);
  TAILQ_CONCAT(&due, &ftm->free, link); /* the warm entries go first */
  TAILQ_CONCAT(&ftm->free, &due, link);
  ftm->free_count += count;
  pthread_mutex_unlock(&ftm->lock);
  return status;
}
