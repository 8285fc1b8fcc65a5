/* Puts the messages that come over a fabric's links together. A sender's items come in order, so only its
 * oldest bundle is ever being filled. */
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "local/focus/ftm_state.h"
#include "local/focus/item.h"

#include <stdlib.h>

mfab_bundle_t *mfab_bundle_create(uint32_t number, uint32_t part_count) {
  mfab_bundle_t *bundle = malloc(sizeof *bundle + part_count * (sizeof(mfab_item_t) + sizeof(mfab_tensor_t)));
  if (!bundle)
    return NULL;
  *bundle = (mfab_bundle_t){.number = number, .part_count = part_count};
  bundle->tensors = (mfab_tensor_t *)(bundle->parts + part_count);
  return bundle;
}

void mfab_bundle_free(mfab_bundle_t *bundle) {
  if (bundle)
    free(bundle->bytes);
  free(bundle);
}

void mfab_bundle_end(mfab_bundle_t *bundle, mfab_owner_t owner, mfab_outcome_t outcome) {
  for (uint32_t i = 0; i < bundle->parts_come; i++)
    owner.release(owner.context, &bundle->parts[i], outcome, MFAB_NO_INSIGHT);
  mfab_bundle_free(bundle);
}

static void discard_oldest(mfab_origin_t *origin, mfab_outcome_t outcome) {
  mfab_bundle_t *bundle = STAILQ_FIRST(&origin->bundles);
  STAILQ_REMOVE_HEAD(&origin->bundles, link);
  mfab_bundle_end(bundle, origin->owner, outcome);
}

void mfab_bundles_discard(mfab_origin_t *origin, mfab_outcome_t outcome) {
  while (!STAILQ_EMPTY(&origin->bundles))
    discard_oldest(origin, outcome);
}

/* NULL while the item's bundle has yet to come. An older bundle is of a message whose head was dropped. */
static mfab_bundle_t *bundle_of(mfab_origin_t *origin, const mfab_item_t *item) {
  while (!STAILQ_EMPTY(&origin->bundles) && STAILQ_FIRST(&origin->bundles)->number != item->reserved[1])
    discard_oldest(origin, MFAB_OUTCOME_DROPPED);
  return STAILQ_FIRST(&origin->bundles);
}

static mfab_status_t push_some(mfab_ftm_t *ftm, mfab_push_t push, uint32_t *taken) {
  push.room = push.count < ftm->free_count ? push.count : ftm->free_count;
  return ftm->ops->push(ftm, &push, taken);
}

/* `push` has one item, which is marked. */
static mfab_status_t admit_marked(mfab_ftm_t *ftm, mfab_push_t push, uint32_t *taken) {
  const mfab_item_t *item = push.items;
  mfab_origin_t *origin = mfab_ftm_origin(ftm, item->origin);
  mfab_bundle_t *bundle = origin ? bundle_of(origin, item) : NULL;
  if (!bundle)
    return MFAB_OK;
  origin->owner = push.owner;
  bool complete = bundle->parts_come == bundle->part_count;
  if (mfab_item_is_part(item) && complete)
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent more tensors than its message has", item->origin);
  if (mfab_item_is_part(item)) {
    bundle->held_bytes += mfab_item_bytes(item);
    bundle->tensors[bundle->parts_come] = item->tensor;
    bundle->parts[bundle->parts_come++] = *item;
    *taken = 1;
    return MFAB_OK;
  }
  if (!complete) { /* a part was dropped on its way, and nobody may see half a message */
    discard_oldest(origin, MFAB_OUTCOME_DROPPED);
    push.owner.release(push.owner.context, item, MFAB_OUTCOME_DROPPED, MFAB_NO_INSIGHT);
    *taken = 1;
    return MFAB_OK;
  }
  STAILQ_REMOVE_HEAD(&origin->bundles, link); /* first, since a push that sheds the message frees it */
  push.bundle = bundle;
  mfab_status_t status = push_some(ftm, push, taken);
  if (*taken == 0)
    STAILQ_INSERT_HEAD(&origin->bundles, bundle, link);
  return status;
}

mfab_status_t mfab_bundles_admit(mfab_ftm_t *ftm, const mfab_push_t *push, uint32_t *taken) {
  while (*taken < push->count) {
    mfab_push_t run = *push;
    run.items += *taken;
    run.count = 1;
    bool marked = mfab_item_is_marked(run.items);
    while (!marked && *taken + run.count < push->count && !mfab_item_is_marked(&run.items[run.count]))
      run.count++;
    uint32_t moved = 0;
    mfab_status_t status = marked ? admit_marked(ftm, run, &moved) : push_some(ftm, run, &moved);
    *taken += moved;
    if (status < 0 || moved < run.count)
      return status;
  }
  return MFAB_OK;
}

mfab_status_t mfab_ftm_link(mfab_ftm_t *ftm, int ranks) {
  ftm->origins = calloc((size_t)ranks, sizeof *ftm->origins);
  if (!ftm->origins)
    return mfab_fail_memory("a focus mailbox");
  for (int rank = 0; rank < ranks; rank++)
    STAILQ_INIT(&ftm->origins[rank].bundles);
  ftm->origin_count = ranks;
  return MFAB_OK;
}

void mfab_ftm_expect_message(mfab_ftm_t *ftm, int origin, mfab_bundle_t *bundle) {
  bundle->held_bytes = bundle->byte_count;
  pthread_mutex_lock(&ftm->lock);
  STAILQ_INSERT_TAIL(&ftm->origins[origin].bundles, bundle, link);
  pthread_mutex_unlock(&ftm->lock);
}

void mfab_ftm_forget_messages(mfab_ftm_t *ftm, int origin) {
  pthread_mutex_lock(&ftm->lock);
  mfab_bundles_discard(&ftm->origins[origin], MFAB_OUTCOME_LOST);
  pthread_mutex_unlock(&ftm->lock);
}

mfab_status_t mfab_ftm_find_bundle(mfab_ftm_t *ftm, const mfab_lease_t *lease, const mfab_bundle_t **bundle) {
  pthread_mutex_lock(&ftm->lock);
  const mfab_entry_t *entry = mfab_host_queue_leased(ftm, lease->id);
  *bundle = entry ? entry->bundle : NULL;
  pthread_mutex_unlock(&ftm->lock);
  if (!entry)
    return mfab_fail(MFAB_ERR_STATE, "the lease is stale: it was released already, or is not this mailbox's");
  return MFAB_OK;
}
