/* The public calls for messages. A message leaves as its tensors, one empty item and an envelope, and the
 * receiver's focus mailbox puts those together. */
#include "fabric/envelopes.h"
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "transport/tensors/sender.h"

#include <stdlib.h>

/* A message, from its send until its last item has returned. */
typedef struct outgoing {
  mfab_envelopes_t *envelopes;
  int rank;
  size_t byte_count;
  mfab_ending_t ending;
  uint32_t items_out;
  mfab_item_t items[];
} outgoing_t;

/* A tensor that the reader has sent on may return after the head, so the owner hears with the last. */
static void hear_return(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  outgoing_t *message = context;
  mfab_ending_t *ending = &message->ending;
  if (!mfab_item_is_part(item)) {
    ending->outcome = outcome;
    ending->insight = insight;
  }
  if (--message->items_out > 0)
    return;
  mfab_envelopes_ended(message->envelopes, message->rank, message->byte_count);
  if (ending->owner.release)
    ending->owner.release(ending->owner.context, &ending->item, ending->outcome, ending->insight);
  free(message);
}

static void mark_items(outgoing_t *message, const mfab_contents_t *contents) {
  uint32_t number = mfab_envelopes_next_number(message->envelopes, message->rank);
  for (uint32_t i = 0; i < contents->tensor_count; i++)
    message->items[i] = (mfab_item_t){.tensor = contents->tensors[i], .reserved = {MFAB_MARK_PART, number}};
  mfab_item_t *head = &message->items[contents->tensor_count];
  *head = message->ending.item;
  head->reserved[0] = MFAB_MARK_HEAD;
  head->reserved[1] = number;
}

static mfab_status_t send_message(mfab_fabric_t *fabric, int rank, const mfab_item_t *head,
                                  const mfab_contents_t *contents, mfab_owner_t owner, mfab_stream_t stream) {
  uint32_t capacity = fabric->options.focus_capacity;
  if (contents->tensor_count >= capacity)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "the message has %u tensors, and focus_capacity %u allows %u; raise it, or send fewer",
                     contents->tensor_count, capacity, capacity - 1);
  if (!mfab_envelopes_have_room(fabric->envelopes, rank))
    return MFAB_FULL;
  uint32_t count = contents->tensor_count + 1;
  outgoing_t *message = malloc(sizeof *message + count * sizeof *message->items);
  if (!message)
    return mfab_fail_memory("a message");
  *message =
      (outgoing_t){fabric->envelopes, rank, contents->byte_count, {.owner = owner, .item = *head}, count};
  mark_items(message, contents);
  mfab_status_t status = mfab_sender_try_send_all(fabric->sender, rank, message->items, count,
                                                  (mfab_owner_t){hear_return, message}, stream);
  if (status != MFAB_OK) {
    free(message);
    return status;
  }
  /* The items are taken, so a failure here is the fabric's: the next progress call reports it. */
  status = mfab_envelopes_post(fabric->envelopes, rank, contents);
  if (status < 0)
    mfab_group_abort(fabric->group, status);
  return MFAB_OK;
}

mfab_status_t mfab_fabric_try_send_message(mfab_fabric_t *fabric, int rank, const mfab_item_t *item,
                                           const mfab_contents_t *contents, const mfab_owner_t *owner,
                                           mfab_stream_t stream) {
  if (!item || !contents)
    return mfab_fail_null(__func__, item ? "the message's contents" : "the item");
  if ((!contents->tensors && contents->tensor_count > 0) || (!contents->bytes && contents->byte_count > 0))
    return mfab_fail_null(__func__, "a buffer of the message");
  if (item->reserved[0] | item->reserved[1] | item->reserved[2])
    return mfab_fail(MFAB_ERR_ARGUMENT, "the item's reserved words are not zero");
  mfab_owner_t told = owner ? *owner : (mfab_owner_t){0};
  mfab_item_t head = *item;
  head.tensor = (mfab_tensor_t){.dtype = {MFAB_DTYPE_MESSAGE, 8, 1}, .ndim = 1, .strides = {1}};
  mfab_scope_t scope;
  mfab_status_t status = mfab_fabric_enter(fabric, &rank, __func__, &scope);
  if (status < 0)
    return status;
  status = mfab_refuse_capture(fabric->device, stream, "a send");
  if (status >= 0)
    status = send_message(fabric, rank, &head, contents, told, stream);
  status = mfab_fabric_leave(fabric, &scope, status);
  return status == MFAB_FULL ? mfab_refuse_rest(&head, 1, 0, told) : status;
}

mfab_status_t mfab_ftm_read_message(mfab_ftm_t *ftm, const mfab_lease_t *lease, mfab_contents_t *contents) {
  if (!ftm || !lease || !contents)
    return mfab_fail_null(__func__, !ftm     ? "the mailbox"
                                    : !lease ? "the lease"
                                             : "the place for the contents");
  const mfab_bundle_t *bundle = NULL;
  mfab_status_t status = mfab_ftm_find_bundle(ftm, lease, &bundle);
  if (status < 0)
    return status;
  if (!bundle)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the lease is of a tensor, and not of a message");
  *contents = (mfab_contents_t){bundle->tensors, bundle->part_count, bundle->bytes, bundle->byte_count};
  return MFAB_OK;
}
