#include "local/error.h"
#include "transport/tensors/sender_state.h"
#include "transport/tensors/wire.h"

#include <stdlib.h>

enum { INDEX_BITS = 22, AMPLE_SENDS = 1 << 16, AMPLE_JOBS = 4096, DEFAULT_FOCUS_BYTES = 1 << 30 };
_Static_assert(2 * MFAB_FTM_MAX_CAPACITY <= 1U << INDEX_BITS, "an id holds its send's index");

typedef enum manner {
  SOME_FROM_REGIONS, /* as mfab_sender_try_send */
  SOME,              /* as mfab_sender_try_lend */
  ALL,               /* as mfab_sender_try_send_all */
} manner_t;

static void recycle(mfab_sender_t *sender, send_t *send) {
  if (send->region)
    send->region->tensors--;
  sender->free_count++;
  STAILQ_INSERT_HEAD(&sender->free, send, link);
}

void mfab_sender_end(mfab_sender_t *sender, send_t *send, mfab_outcome_t outcome, float insight) {
  peer_t *peer = &sender->peers[send->peer];
  if (send->parcel.buffer != 0)
    mfab_buffers_release(sender->buffers, send->peer, send->parcel);
  else if (send->parcel.range.bytes > 0)
    mfab_staging_release(sender->staging, send->peer, send->parcel);
  mfab_forward_end(&send->forward);
  if (send->loan && send->loan != send->region)
    send->loan->tensors--;
  peer->in_flight--;
  peer->loads -= send->ends_load;
  peer->announced_loads -= send->ends_load && send->announced;
  peer->bytes -= send->bytes;
  peer->counted_bytes -= send->counted_bytes;
  peer->stall = (stall_t){0};
  send->id = 0;
  if (send->cell)
    send->owner.release(send->owner.context, &send->item, outcome, insight);
  if (send->cell || !send->owner.release) {
    mfab_block_let_go(send->block);
    recycle(sender, send);
    return;
  }
  send->outcome = outcome;
  send->insight = insight;
  sender->returned_count++;
  STAILQ_INSERT_TAIL(&sender->returned, send, link);
}

uint32_t mfab_sender_returned(const mfab_sender_t *sender) {
  return sender->returned_count;
}

void mfab_sender_take_returned(mfab_sender_t *sender, mfab_ending_t *ending) {
  send_t *send = STAILQ_FIRST(&sender->returned);
  STAILQ_REMOVE_HEAD(&sender->returned, link);
  sender->returned_count--;
  *ending = (mfab_ending_t){send->owner, send->item, send->outcome, send->insight, send->block};
  recycle(sender, send);
}

static mfab_status_t hear_returns(void *context, int peer, const void *body, size_t bytes) {
  mfab_sender_t *sender = context;
  const mfab_wire_return_t *returns = body;
  if (bytes % sizeof *returns != 0)
    return mfab_fail_malformed(peer, "a list of returns is cut short");
  for (const mfab_wire_return_t *back = returns; back < returns + bytes / sizeof *returns; back++) {
    uint64_t index = back->id & ((1U << INDEX_BITS) - 1);
    send_t *send = index < sender->ever_used ? &sender->sends[index] : NULL;
    if (!send || back->id == 0 || send->id != back->id || send->peer != peer || !send->announced)
      return mfab_fail_malformed(peer, "it returns a tensor that it does not hold");
    if (back->outcome > MFAB_OUTCOME_LOST ||
        (back->insight != MFAB_NO_INSIGHT && !(back->insight >= 0 && back->insight <= 1)))
      return mfab_fail_malformed(peer, "an outcome or an insight is out of range");
    mfab_sender_end(sender, send, (mfab_outcome_t)back->outcome, back->insight);
  }
  return MFAB_OK;
}

mfab_status_t mfab_sender_open(mfab_mesh_t *mesh, mfab_regions_t *regions, uint32_t credits,
                               uint64_t focus_bytes, bool always_copy, mfab_sender_t **sender) {
  mfab_sender_t *made = *sender = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the sender");
  *made = (mfab_sender_t){.mesh = mesh,
                          .regions = regions,
                          .credits = credits,
                          .most_bytes = focus_bytes > 0 ? focus_bytes : DEFAULT_FOCUS_BYTES,
                          .counts_regions = focus_bytes > 0,
                          .always_copy = always_copy};
  STAILQ_INIT(&made->free);
  STAILQ_INIT(&made->returned);
  made->peers = calloc((size_t)mesh->size, sizeof *made->peers);
  size_t sends = mfab_max(2 * (uint64_t)credits, mfab_min((uint64_t)mesh->size * credits, AMPLE_SENDS));
  made->sends = calloc(sends, sizeof *made->sends);
  if (!made->peers || !made->sends)
    return mfab_fail_memory("the sender");
  made->free_count = made->send_count = (uint32_t)sends;
  made->job_count = (uint32_t)mfab_min(sends, AMPLE_JOBS);
  for (int peer = 0; peer < mesh->size; peer++)
    STAILQ_INIT(&made->peers[peer].queued);
  mfab_group_listen(mesh->group, MFAB_MESSAGE_RETURNS, hear_returns, made);
  mfab_group_listen(mesh->group, MFAB_MESSAGE_BACKLOG_REPORT, mfab_sender_hear_report, made);
  mfab_status_t status = mfab_marks_init(&made->marks, mesh->device, made->send_count);
  if (status >= 0)
    status = mfab_staging_open(mesh, &made->staging);
  if (status >= 0)
    status = mfab_buffers_open(mesh, made->staging, &made->buffers);
  if (status >= 0)
    status = mfab_exports_open(mesh, &made->exports);
  if (status < 0 || mesh->size == 1)
    return status;
  return mfab_memory_alloc(mesh->device, MFAB_MEMORY_PINNED, made->job_count * sizeof *made->jobs,
                           (void **)&made->jobs);
}

void mfab_sender_abandon(mfab_sender_t *sender) {
  mfab_group_listen(sender->mesh->group, MFAB_MESSAGE_RETURNS, NULL, NULL);
  mfab_group_listen(sender->mesh->group, MFAB_MESSAGE_BACKLOG_REPORT, NULL, NULL);
  for (uint32_t i = 0; i < sender->ever_used; i++)
    if (sender->sends[i].id != 0)
      mfab_sender_end(sender, &sender->sends[i], MFAB_OUTCOME_LOST, MFAB_NO_INSIGHT);
}

mfab_status_t mfab_sender_close(mfab_sender_t *sender) {
  mfab_status_t status = mfab_marks_free(&sender->marks);
  status = mfab_first_error(status, mfab_memory_free(sender->mesh->device, MFAB_MEMORY_PINNED, sender->jobs));
  if (sender->exports)
    mfab_exports_close(sender->exports);
  if (sender->buffers)
    status = mfab_first_error(status, mfab_buffers_close(sender->buffers));
  if (sender->staging)
    status = mfab_first_error(status, mfab_staging_close(sender->staging));
  free(sender->peers);
  free(sender->sends);
  free(sender);
  return status;
}

/* Returns a dead peer's tensors to their owners, once no work of this rank's needs them. */
static mfab_status_t write_off(mfab_sender_t *sender, int rank) {
  peer_t *peer = &sender->peers[rank];
  mfab_status_t status =
      sender->mesh->recovering ? MFAB_QUEUED : mfab_mark_query(&sender->marks, peer->packed);
  if (status != MFAB_OK)
    return status;
  for (send_t *send; (send = STAILQ_FIRST(&peer->queued));) {
    status = mfab_mark_query(&sender->marks, send->ready);
    if (status != MFAB_OK)
      return status;
    mfab_mark_drop(&sender->marks, send->ready);
    STAILQ_REMOVE_HEAD(&peer->queued, link);
    sender->queued_count--;
  }
  mfab_mark_drop(&sender->marks, peer->packed);
  peer->packed = NULL;
  sender->jobs_in_use -= peer->jobs;
  peer->jobs = 0;
  mfab_staging_forget(sender->staging, rank);
  for (uint32_t i = 0; peer->in_flight > 0 && i < sender->ever_used; i++)
    if (sender->sends[i].id != 0 && sender->sends[i].peer == rank)
      mfab_sender_end(sender, &sender->sends[i], MFAB_OUTCOME_LOST, MFAB_NO_INSIGHT);
  mfab_exports_forget(sender->exports, rank);
  return mfab_buffers_forget(sender->buffers, rank);
}

mfab_status_t mfab_sender_vacate(mfab_sender_t *sender, int rank, mfab_disposal_t *disposal) {
  peer_t *peer = &sender->peers[rank];
  if (peer->in_flight > 0)
    return MFAB_QUEUED;
  *peer = (peer_t){0};
  STAILQ_INIT(&peer->queued);
  mfab_exports_forget(sender->exports, rank);
  mfab_status_t status = mfab_buffers_forget(sender->buffers, rank);
  return status < 0 ? status : mfab_staging_vacate(sender->staging, rank, disposal);
}

mfab_status_t mfab_sender_link(mfab_sender_t *sender, int rank, const mfab_past_lives_t *past) {
  sender->sequence = mfab_max(sender->sequence, past->newest_id >> INDEX_BITS);
  return past->holds_window ? mfab_staging_await_window(sender->staging, rank) : MFAB_OK;
}

bool mfab_sender_has_queued(const mfab_sender_t *sender, int rank) {
  return !STAILQ_EMPTY(&sender->peers[rank].queued);
}

mfab_status_t mfab_sender_progress(mfab_sender_t *sender) {
  const mfab_mesh_t *mesh = sender->mesh;
  bool has_losses = mfab_group_epoch(mesh->group) > 0;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && (sender->queued_count > 0 || has_losses) && rank < mesh->size; rank++)
    if (sender->peers[rank].in_flight > 0)
      status = mesh->links[rank].lost ? write_off(sender, rank) : mfab_sender_dispatch(sender, rank);
  if (status >= 0)
    status = mfab_buffers_progress(sender->buffers);
  if (status >= 0)
    status = mfab_exports_progress(sender->exports);
  return status < 0 ? status : mfab_staging_progress(sender->staging);
}

/* Fills what `send` knows of the item, and changes nothing else. `*trusted` is the region last verified. */
static mfab_status_t examine(mfab_sender_t *sender, int peer, const mfab_item_t *item, send_t *send,
                             const mfab_region_t **trusted) {
  mfab_mesh_t *mesh = sender->mesh;
  mfab_extent_t extent;
  mfab_status_t status = mfab_item_check(mesh->device, item, &extent, &send->block);
  if (status < 0)
    return status;
  send->bytes = extent.dense_bytes;
  send->extent = extent;
  send->region = send->bytes > 0 ? mfab_region_holding(sender->regions, &extent) : NULL;
  if (send->region && send->region != *trusted && !mfab_region_is_current(sender->regions, send->region))
    send->region = NULL;
  *trusted = send->region;
  if (!send->region && !send->block.pool && send->bytes > 0)
    status = mfab_item_check_location(mesh->device, item);
  if (status < 0)
    return status;
  send->peer = peer;
  bool set_aside = send->region || send->block.pool;
  send->counted_bytes = set_aside && !sender->counts_regions ? 0 : send->bytes;
  /* Only a view that repeats its elements can be so large. */
  if (send->bytes > mesh->device->info.memory_bytes && peer != mesh->rank && !send->region)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "the tensor has %llu bytes when it is dense, which is more than the device",
                     (unsigned long long)send->bytes);
  return MFAB_OK;
}

/* Sets what the peer is to read the tensor in, or why it cannot. A region that could not be shared as one
 * allocation may still be virtual memory. */
static mfab_status_t choose_loan(mfab_sender_t *sender, send_t *send, manner_t manner) {
  const mfab_link_t *link = &sender->mesh->links[send->peer];
  bool may_export = link->kind == MFAB_LINK_P2P && !send->cell && send->bytes > 0;
  send->loan = NULL;
  if (!mfab_link_is_mapped(link))
    send->reason = MFAB_COPY_LINK;
  else if (sender->always_copy)
    send->reason = MFAB_COPY_ASKED;
  else if (send->region && send->region->shared)
    send->loan = send->region;
  else if (send->forward.borrowed)
    send->reason = MFAB_COPY_FORWARDED;
  else if (send->region ? !may_export : !may_export || manner == SOME_FROM_REGIONS)
    send->reason = send->region ? MFAB_COPY_UNSHAREABLE : MFAB_COPY_UNREGISTERED;
  else if (!send->region && !send->owner.release)
    send->reason = MFAB_COPY_NO_OWNER;
  else if (!send->region && !send->extent.dense && manner != ALL)
    send->reason = MFAB_COPY_STRIDED;
  else
    return mfab_exports_find(sender->exports, send->peer, &send->extent, &send->loan, &send->reason);
  return MFAB_OK;
}

/* Queues the first free send, which has been examined. */
static mfab_status_t enqueue(mfab_sender_t *sender, const mfab_item_t *item, mfab_owner_t owner,
                             uint32_t cell, mfab_mark_t *ready, manner_t manner, bool ends_load) {
  send_t *send = STAILQ_FIRST(&sender->free);
  peer_t *peer = &sender->peers[send->peer];
  STAILQ_REMOVE_HEAD(&sender->free, link);
  STAILQ_INSERT_TAIL(&peer->queued, send, link);
  sender->free_count--;
  sender->queued_count++;
  peer->in_flight++;
  peer->loads += ends_load;
  peer->bytes += send->bytes;
  peer->counted_bytes += send->counted_bytes;
  send->id = ++sender->sequence << INDEX_BITS | (uint64_t)(send - sender->sends);
  send->item = *item;
  send->owner = owner;
  send->cell = cell;
  send->ready = mfab_mark_share(ready);
  send->ends_load = ends_load;
  send->announced = false;
  send->parcel = (mfab_room_t){0};
  mfab_block_hold(send->block);
  if (send->region)
    send->region->tensors++;
  if (!send->block.pool && !(send->region && send->region->shared))
    mfab_forward_begin(sender->mesh->device, &item->tensor, &send->forward);
  mfab_status_t status = choose_loan(sender, send, manner);
  if (send->loan && send->loan != send->region)
    send->loan->tensors++;
  return status;
}

/* Sends join the free list only when it runs short, so memory is touched as the job needs it. */
static void list_free_sends(mfab_sender_t *sender, uint32_t wanted) {
  while (sender->free_count - (sender->send_count - sender->ever_used) < wanted) {
    send_t *send = &sender->sends[sender->ever_used++];
    STAILQ_INSERT_TAIL(&sender->free, send, link);
  }
}

/* How many of the first `room` free sends stay within the peer's bytes, as loads of their own or as one. */
static uint32_t count_within_bytes(const mfab_sender_t *sender, const peer_t *peer, uint32_t room,
                                   bool whole) {
  const send_t *send = STAILQ_FIRST(&sender->free);
  uint64_t bytes = peer->counted_bytes;
  for (uint32_t i = 0; i < room; i++, send = STAILQ_NEXT(send, link)) {
    bytes += send->counted_bytes;
    bool over = send->counted_bytes > 0 && bytes > sender->most_bytes;
    if (over && peer->loads + (whole ? 0 : i) >= UNBOUNDED_LOADS)
      return i;
  }
  return room;
}

/* Checks every item, and gives the number that can be taken now. */
static mfab_status_t examine_all(mfab_sender_t *sender, int rank, const mfab_item_t *items, uint32_t count,
                                 bool whole, uint32_t *taken) {
  const peer_t *peer = &sender->peers[rank];
  uint32_t room = (uint32_t)mfab_min(count, mfab_min(sender->free_count, sender->credits - peer->in_flight));
  const mfab_region_t *trusted = NULL;
  list_free_sends(sender, room);
  send_t *next_free = STAILQ_FIRST(&sender->free);
  send_t refused;
  for (uint32_t i = 0; i < count; i++) {
    mfab_status_t status = examine(sender, rank, &items[i], i < room ? next_free : &refused, &trusted);
    if (status < 0)
      return status;
    next_free = i < room ? STAILQ_NEXT(next_free, link) : NULL;
  }
  room = count_within_bytes(sender, peer, room, whole);
  *taken = whole && room < count ? 0 : room;
  return MFAB_OK;
}

static mfab_status_t take(mfab_sender_t *sender, int peer, const mfab_item_t *items, uint32_t count,
                          manner_t manner, mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream) {
  mfab_mark_t *ready = NULL;
  uint32_t room = 0;
  *sent = 0;
  mfab_status_t status = examine_all(sender, peer, items, count, manner == ALL, &room);
  if (status >= 0 && room > 0)
    status = mfab_mark_place(&sender->marks, stream, &ready);
  if (status < 0)
    return status;
  /* The items are taken, so a failure from here on is the fabric's: the next progress call reports it. */
  for (; *sent < room; ++*sent) {
    bool ends_load = manner != ALL || *sent + 1 == room;
    status = mfab_first_error(status, enqueue(sender, &items[*sent], owner, 0, ready, manner, ends_load));
  }
  mfab_mark_drop(&sender->marks, ready);
  if (status >= 0)
    status = room > 0 ? mfab_sender_dispatch(sender, peer) : mfab_sender_note_stall(sender, peer);
  if (status < 0)
    mfab_group_abort(sender->mesh->group, status);
  return MFAB_OK;
}

mfab_status_t mfab_sender_try_send(mfab_sender_t *sender, int peer, const mfab_item_t *items, uint32_t count,
                                   mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream) {
  return take(sender, peer, items, count, SOME_FROM_REGIONS, owner, sent, stream);
}

mfab_status_t mfab_sender_try_lend(mfab_sender_t *sender, int peer, const mfab_item_t *items, uint32_t count,
                                   mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream) {
  return take(sender, peer, items, count, SOME, owner, sent, stream);
}

mfab_status_t mfab_sender_try_send_all(mfab_sender_t *sender, int peer, const mfab_item_t *items,
                                       uint32_t count, mfab_owner_t owner, mfab_stream_t stream) {
  uint32_t sent = 0;
  mfab_status_t status = take(sender, peer, items, count, ALL, owner, &sent, stream);
  return status >= 0 && sent < count ? MFAB_FULL : status;
}

mfab_status_t mfab_sender_try_carry(mfab_sender_t *sender, int peer, const mfab_item_t *item, uint32_t cell,
                                    mfab_owner_t owner) {
  mfab_extent_t extent;
  if (sender->free_count == 0 || sender->peers[peer].in_flight == sender->credits)
    return MFAB_FULL;
  mfab_status_t status = mfab_item_check_fields(item, &extent);
  if (status < 0)
    return status;
  list_free_sends(sender, 1);
  send_t *send = STAILQ_FIRST(&sender->free);
  send->peer = peer;
  send->bytes = extent.dense_bytes;
  send->extent = extent;
  send->counted_bytes = 0;
  send->block = (mfab_block_t){0}; /* a kernel's loan holds no block */
  send->region = send->bytes > 0 ? mfab_region_holding(sender->regions, &extent) : NULL;
  return enqueue(sender, item, owner, cell, NULL, SOME_FROM_REGIONS, true);
}

int mfab_sender_straggler(const mfab_sender_t *sender) {
  for (int rank = 0; sender->free_count < sender->send_count && rank < sender->mesh->size; rank++)
    if (sender->peers[rank].in_flight > 0)
      return rank;
  return sender->returned_count > 0 ? sender->mesh->rank : -1;
}
