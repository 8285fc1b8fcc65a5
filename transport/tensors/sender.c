#include "transport/tensors/sender.h"
#include "local/device/marks.h"
#include "local/error.h"
#include "local/focus/borrowed.h"
#include "local/focus/item.h"
#include "transport/links/gather.h"
#include "transport/tensors/wire.h"

#include <stdlib.h>
#include <sys/queue.h>

enum { INDEX_BITS = 22, PACK_ALIGNMENT = 16, AMPLE_SENDS = 1 << 16 };
_Static_assert(2 * MFAB_FTM_MAX_CAPACITY <= 1U << INDEX_BITS, "an id holds its send's index");

/* Loans stand alone, so any number of them can leave at once, and without the copies that pieces cost. */
enum { LOANS_PER_MESSAGE = (MFAB_EAGER_BYTES - sizeof(mfab_wire_tensors_t)) / sizeof(mfab_wire_tensor_t) };

typedef struct send {
  STAILQ_ENTRY(send) link;
  uint64_t id; /* 0 unless the tensor is out */
  int peer;
  mfab_item_t item;
  mfab_owner_t owner;
  mfab_block_t block;
  mfab_forward_t forward; /* until the tensor is copied, or else until it returns */
  mfab_region_t *region;
  uint64_t bytes;
  bool dense;
  mfab_mark_t *ready;
  bool announced;
  bool packed;
  uint64_t parcel_offset;
  uint64_t offset; /* within the parcel */
  mfab_outcome_t outcome;
  float insight;
} send_t;

typedef STAILQ_HEAD(sends, send) sends_t;

typedef struct peer {
  sends_t queued;
  uint32_t in_flight;
  /* The first `packing` of the queued are being gathered. Later ones wait, so that all keep their order. */
  uint32_t packing;
  mfab_range_t parcel;
  const void *parcel_source; /* null if each tensor ships from where it lies */
  mfab_mark_t *packed;
} peer_t;

struct mfab_sender {
  mfab_mesh_t *mesh;
  mfab_regions_t *regions;
  uint32_t credits;
  bool always_copy;
  peer_t *peers;
  send_t *sends;
  uint32_t send_count;
  uint32_t free_count;
  uint32_t queued_count;
  uint32_t returned_count;
  sends_t free;
  sends_t returned;
  struct {
    int peer;
    uint64_t bytes; /* 0 if there is none to report */
  } dropped;
  uint64_t sequence;
  mfab_marks_t marks;
  /* A circular buffer. Gathers run in order, and each job belongs to a live send, so it cannot overrun. */
  mfab_gather_job_t *jobs;
  uint32_t next_job;
};

typedef enum way { WAY_NOT_YET, WAY_LEND, WAY_COPY } way_t;

static void recycle(mfab_sender_t *sender, send_t *send) {
  if (send->region)
    send->region->tensors--;
  sender->free_count++;
  STAILQ_INSERT_HEAD(&sender->free, send, link);
}

static void end_send(mfab_sender_t *sender, send_t *send, mfab_outcome_t outcome, float insight) {
  if (send->packed)
    mfab_arena_release(&sender->mesh->links[send->peer].arenas[MFAB_FLOW_TENSORS], send->parcel_offset);
  mfab_forward_end(&send->forward);
  sender->peers[send->peer].in_flight--;
  send->id = 0;
  if (!send->owner.release) {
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
    send_t *send = index < sender->send_count ? &sender->sends[index] : NULL;
    if (!send || back->id == 0 || send->id != back->id || send->peer != peer || !send->announced)
      return mfab_fail_malformed(peer, "it returns a tensor that it does not hold");
    if (back->outcome > MFAB_OUTCOME_LOST ||
        (back->insight != MFAB_NO_INSIGHT && !(back->insight >= 0 && back->insight <= 1)))
      return mfab_fail_malformed(peer, "an outcome or an insight is out of range");
    end_send(sender, send, (mfab_outcome_t)back->outcome, back->insight);
  }
  return MFAB_OK;
}

mfab_status_t mfab_sender_open(mfab_mesh_t *mesh, mfab_regions_t *regions, uint32_t credits, bool always_copy,
                               mfab_sender_t **sender) {
  mfab_sender_t *made = *sender = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the sender");
  *made = (mfab_sender_t){.mesh = mesh, .regions = regions, .credits = credits, .always_copy = always_copy};
  STAILQ_INIT(&made->free);
  STAILQ_INIT(&made->returned);
  made->peers = calloc((size_t)mesh->size, sizeof *made->peers);
  size_t sends = mfab_max(2 * (uint64_t)credits, mfab_min((uint64_t)mesh->size * credits, AMPLE_SENDS));
  made->sends = calloc(sends, sizeof *made->sends);
  if (!made->peers || !made->sends)
    return mfab_fail_memory("the sender");
  made->free_count = made->send_count = (uint32_t)sends;
  for (uint32_t i = 0; i < made->send_count; i++)
    STAILQ_INSERT_TAIL(&made->free, &made->sends[i], link);
  for (int peer = 0; peer < mesh->size; peer++)
    STAILQ_INIT(&made->peers[peer].queued);
  mfab_group_listen(mesh->group, MFAB_MESSAGE_RETURNS, hear_returns, made);
  mfab_status_t status = mfab_marks_init(&made->marks, mesh->device, made->send_count);
  if (status < 0 || mesh->size == 1)
    return status;
  return mfab_memory_alloc(mesh->device, MFAB_MEMORY_PINNED, made->send_count * sizeof *made->jobs,
                           (void **)&made->jobs);
}

void mfab_sender_abandon(mfab_sender_t *sender) {
  mfab_group_listen(sender->mesh->group, MFAB_MESSAGE_RETURNS, NULL, NULL);
  for (uint32_t i = 0; i < sender->send_count; i++)
    if (sender->sends[i].id != 0)
      end_send(sender, &sender->sends[i], MFAB_OUTCOME_LOST, MFAB_NO_INSIGHT);
}

mfab_status_t mfab_sender_close(mfab_sender_t *sender) {
  mfab_status_t status = mfab_marks_free(&sender->marks);
  status = mfab_first_error(status, mfab_memory_free(sender->mesh->device, MFAB_MEMORY_PINNED, sender->jobs));
  free(sender->peers);
  free(sender->sends);
  free(sender);
  return status;
}

static way_t way_of(const mfab_sender_t *sender, const send_t *send) {
  if (send->peer == sender->mesh->rank)
    return WAY_LEND;
  mfab_loan_t loan = send->region && !sender->always_copy ? send->region->loans[send->peer] : MFAB_LOAN_NONE;
  return loan == MFAB_LOAN_MAPPED ? WAY_LEND : loan == MFAB_LOAN_PENDING ? WAY_NOT_YET : WAY_COPY;
}

static mfab_status_t fail_too_large(const mfab_sender_t *sender, int peer, uint64_t bytes) {
  return mfab_fail(MFAB_ERR_LIMIT,
                   "a tensor of %llu bytes must be copied to rank %d, and the staging space is %llu; raise "
                   "staging_bytes or MAILFAB_STAGING_BYTES",
                   (unsigned long long)bytes, peer,
                   (unsigned long long)sender->mesh->flows[MFAB_FLOW_TENSORS].bytes);
}

mfab_status_t mfab_sender_report_drop(mfab_sender_t *sender) {
  uint64_t bytes = sender->dropped.bytes;
  if (bytes == 0)
    return MFAB_OK;
  sender->dropped.bytes = 0;
  mfab_status_t status = fail_too_large(sender, sender->dropped.peer, bytes);
  return mfab_fail(status, "a tensor was dropped, since its region could not be mapped: %s",
                   mfab_last_error());
}

/* The first queued tensor is too large to copy, and the peer has refused its region since the send. */
static mfab_status_t drop_first(mfab_sender_t *sender, int rank) {
  send_t *send = STAILQ_FIRST(&sender->peers[rank].queued);
  mfab_status_t status = mfab_mark_query(&sender->marks, send->ready);
  if (status != MFAB_OK)
    return status;
  mfab_mark_drop(&sender->marks, send->ready);
  STAILQ_REMOVE_HEAD(&sender->peers[rank].queued, link);
  sender->queued_count--;
  if (!send->owner.release) {
    sender->dropped.peer = rank;
    sender->dropped.bytes = send->bytes;
  }
  end_send(sender, send, MFAB_OUTCOME_DROPPED, MFAB_NO_INSIGHT);
  return MFAB_OK;
}

static mfab_wire_tensor_t describe(const mfab_sender_t *sender, const send_t *send, bool copied) {
  mfab_wire_tensor_t tensor = {.item = send->item, .region = MFAB_IN_PLACE};
  tensor.item.owner_tag = send->id;
  if (copied) {
    mfab_tensor_make_dense(&tensor.item.tensor, NULL);
    tensor.region = MFAB_IN_PARCEL;
    tensor.offset = send->offset;
  } else if (send->peer != sender->mesh->rank) {
    tensor.item.tensor.data = NULL;
    tensor.region = send->region->index;
    tensor.generation = send->region->generation;
    tensor.offset = (uintptr_t)send->item.tensor.data - (uintptr_t)send->region->memory;
  }
  return tensor;
}

/* Announces the first `count` queued sends: lent, or copied into `parcel`. */
static mfab_status_t announce(mfab_sender_t *sender, int rank, uint32_t count, const mfab_range_t *parcel) {
  mfab_mesh_t *mesh = sender->mesh;
  mfab_fabric_stats_t *traffic = &mesh->traffic;
  uint64_t *path_bytes = !parcel                          ? &traffic->bytes_zero_copy
                         : mesh->links[rank].through_host ? &traffic->bytes_through_host
                                                          : &traffic->bytes_device_copy;
  mfab_wire_tensors_t *message = NULL;
  size_t bytes = sizeof *message + count * sizeof *message->tensors;
  mfab_status_t status = mfab_group_draft(mesh->group, bytes, (void **)&message);
  if (status < 0)
    return status;
  message->parcel = parcel ? *parcel : (mfab_range_t){0};
  message->piecewise = message->parcel.bytes > 0 && !sender->peers[rank].parcel_source;
  for (uint32_t i = 0; i < count; i++) {
    send_t *send = STAILQ_FIRST(&sender->peers[rank].queued);
    STAILQ_REMOVE_HEAD(&sender->peers[rank].queued, link);
    message->tensors[i] = describe(sender, send, parcel != NULL);
    send->announced = true;
    if (parcel)
      mfab_forward_end(&send->forward);
    *path_bytes += send->bytes;
  }
  sender->queued_count -= count;
  traffic->tensors_sent += count;
  return mfab_group_post(mesh->group, rank, MFAB_MESSAGE_TENSORS, bytes);
}

/* Counts the first queued sends that are ready and go this way, and the bytes that they would pack into. */
static mfab_status_t count_ready(mfab_sender_t *sender, int rank, way_t way, uint64_t room, uint32_t *count,
                                 uint64_t *bytes) {
  *count = 0;
  *bytes = 0;
  for (send_t *send = STAILQ_FIRST(&sender->peers[rank].queued); send && way_of(sender, send) == way;
       send = STAILQ_NEXT(send, link)) {
    mfab_status_t status = mfab_mark_query(&sender->marks, send->ready);
    if (status != MFAB_OK)
      return status;
    mfab_mark_drop(&sender->marks, send->ready);
    send->ready = NULL;
    send->offset = (*bytes + PACK_ALIGNMENT - 1) & ~(uint64_t)(PACK_ALIGNMENT - 1);
    if (send->offset + send->bytes > room)
      break;
    *bytes = send->offset + send->bytes;
    ++*count;
  }
  return MFAB_OK;
}

static mfab_status_t lend(mfab_sender_t *sender, int rank) {
  uint64_t bytes = 0;
  uint32_t left = 0;
  mfab_status_t status = count_ready(sender, rank, WAY_LEND, UINT64_MAX, &left, &bytes);
  for (uint32_t count; status >= 0 && left > 0; left -= count) {
    count = rank == sender->mesh->rank ? left : (uint32_t)mfab_min(left, LOANS_PER_MESSAGE);
    status = announce(sender, rank, count, NULL);
  }
  return status;
}

static mfab_status_t gather_parcel(mfab_sender_t *sender, int rank) {
  mfab_mesh_t *mesh = sender->mesh;
  peer_t *peer = &sender->peers[rank];
  unsigned char *to = mesh->links[rank].outgoing + peer->parcel.offset;
  const send_t *send = STAILQ_FIRST(&peer->queued);
  mfab_status_t status = MFAB_OK;
  for (uint32_t left = peer->packing; status >= 0 && left > 0;) {
    mfab_gather_job_t *jobs = sender->jobs + sender->next_job;
    uint32_t count = (uint32_t)mfab_min(left, sender->send_count - sender->next_job);
    uint64_t largest = 0;
    for (uint32_t i = 0; i < count; i++, send = STAILQ_NEXT(send, link)) {
      jobs[i] = mfab_gather_plan(&send->item.tensor, send->bytes, to + send->offset);
      largest = mfab_max(largest, send->bytes);
    }
    status = mfab_gather(mesh->device, jobs, count, largest, mesh->focus_stream);
    sender->next_job = (sender->next_job + count) % sender->send_count;
    left -= count;
  }
  peer->parcel_source = to;
  return status < 0 ? status : mfab_mark_place(&sender->marks, mesh->focus_stream, &peer->packed);
}

/* There is no gather for tensors that already lie as the parcel would have them, or are all long and dense.
 */
static mfab_status_t pack_parcel(mfab_sender_t *sender, int rank) {
  const mfab_link_t *link = &sender->mesh->links[rank];
  peer_t *peer = &sender->peers[rank];
  send_t *send = STAILQ_FIRST(&peer->queued);
  void *start = send->item.tensor.data;
  bool in_place = link->ships_in_place;
  bool piecewise = link->packs_below > 0;
  uint64_t unpadded = 0;
  for (uint32_t i = 0; i < peer->packing; i++, send = STAILQ_NEXT(send, link)) {
    /* A link would read a forwarded tensor until it returned, and a ring of ranks would then hold every
     * lease. */
    bool shippable = send->dense && !send->forward.borrowed;
    in_place &= shippable && send->offset == unpadded &&
                (uintptr_t)send->item.tensor.data == (uintptr_t)start + send->offset;
    piecewise &= shippable && send->bytes >= link->packs_below;
    unpadded += send->bytes;
    send->packed = true;
    send->parcel_offset = peer->parcel.offset;
  }
  peer->parcel_source = in_place ? start : NULL;
  return in_place || piecewise ? MFAB_OK : gather_parcel(sender, rank);
}

static mfab_status_t start_parcel(mfab_sender_t *sender, int rank) {
  mfab_link_t *link = &sender->mesh->links[rank];
  mfab_arena_t *arena = &link->arenas[MFAB_FLOW_TENSORS];
  peer_t *peer = &sender->peers[rank];
  uint64_t bytes = 0;
  uint32_t count = 0;
  const send_t *first = STAILQ_FIRST(&peer->queued);
  if (first->bytes > arena->space.bytes && way_of(sender, first) == WAY_COPY)
    return drop_first(sender, rank);
  mfab_status_t status = count_ready(sender, rank, WAY_COPY, arena->space.bytes, &count, &bytes);
  mfab_range_t room = mfab_arena_room(arena, bytes);
  if (status >= 0 && room.bytes < bytes)
    status = count_ready(sender, rank, WAY_COPY, room.bytes, &count, &bytes);
  if (status < 0 || count == 0)
    return status;
  peer->parcel = (mfab_range_t){room.offset, bytes};
  if (bytes == 0)
    return announce(sender, rank, count, &peer->parcel);
  peer->packing = count;
  status = mfab_arena_take(arena, (mfab_range_t){room.offset, (bytes + 255) & ~(uint64_t)255}, count);
  return status < 0 ? status : pack_parcel(sender, rank);
}

/* The announcement goes first, so that the peer has made room by the time that the bytes come. */
static mfab_status_t ship_parcel(mfab_sender_t *sender, int rank, uint32_t count) {
  mfab_link_t *link = &sender->mesh->links[rank];
  const peer_t *peer = &sender->peers[rank];
  const send_t *send = STAILQ_FIRST(&peer->queued); /* announced sends stay linked until they return */
  mfab_status_t status = announce(sender, rank, count, &peer->parcel);
  if (status >= 0 && peer->parcel_source)
    return link->ops->ship(sender->mesh, link, peer->parcel_source, peer->parcel.bytes);
  for (uint32_t i = 0; status >= 0 && i < count; i++, send = STAILQ_NEXT(send, link))
    status = link->ops->ship(sender->mesh, link, send->item.tensor.data, send->bytes);
  return status;
}

static mfab_status_t finish_parcel(mfab_sender_t *sender, int rank) {
  peer_t *peer = &sender->peers[rank];
  uint32_t count = peer->packing;
  mfab_status_t status = mfab_mark_query(&sender->marks, peer->packed);
  if (status != MFAB_OK)
    return status;
  mfab_mark_drop(&sender->marks, peer->packed);
  peer->packed = NULL;
  peer->packing = 0;
  sender->mesh->traffic.parcels_sent++;
  return ship_parcel(sender, rank, count);
}

static mfab_status_t dispatch(mfab_sender_t *sender, int rank) {
  peer_t *peer = &sender->peers[rank];
  mfab_status_t status = MFAB_OK;
  for (const send_t *first = NULL; status >= 0 && first != STAILQ_FIRST(&peer->queued);) {
    if (!(first = STAILQ_FIRST(&peer->queued)))
      break;
    if (peer->packing == 0 && way_of(sender, first) == WAY_LEND) {
      status = lend(sender, rank);
    } else if (peer->packing == 0) {
      status = start_parcel(sender, rank);
    }
    if (status >= 0 && peer->packing > 0)
      status = finish_parcel(sender, rank);
  }
  return status < 0 ? status : MFAB_OK;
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
  for (uint32_t i = 0; peer->in_flight > 0 && i < sender->send_count; i++)
    if (sender->sends[i].id != 0 && sender->sends[i].peer == rank)
      end_send(sender, &sender->sends[i], MFAB_OUTCOME_LOST, MFAB_NO_INSIGHT);
  return MFAB_OK;
}

mfab_status_t mfab_sender_progress(mfab_sender_t *sender) {
  const mfab_mesh_t *mesh = sender->mesh;
  bool has_losses = mfab_group_epoch(mesh->group) > 0;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && (sender->queued_count > 0 || has_losses) && rank < mesh->size; rank++)
    if (sender->peers[rank].in_flight > 0)
      status = mesh->links[rank].lost ? write_off(sender, rank) : dispatch(sender, rank);
  return status < 0 ? status : MFAB_OK;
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
  send->dense = extent.dense;
  send->region = send->bytes > 0 ? mfab_region_holding(sender->regions, &extent) : NULL;
  if (send->region && send->region != *trusted && !mfab_region_is_current(sender->regions, send->region))
    send->region = NULL;
  *trusted = send->region;
  if (!send->region && !send->block.pool && send->bytes > 0)
    status = mfab_item_check_location(mesh->device, item);
  if (status < 0)
    return status;
  send->peer = peer;
  bool fits = way_of(sender, send) != WAY_COPY || send->bytes <= mesh->flows[MFAB_FLOW_TENSORS].bytes;
  return fits ? MFAB_OK : fail_too_large(sender, peer, send->bytes);
}

static void enqueue(mfab_sender_t *sender, const mfab_item_t *item, mfab_owner_t owner, mfab_mark_t *ready) {
  send_t *send = STAILQ_FIRST(&sender->free);
  STAILQ_REMOVE_HEAD(&sender->free, link);
  STAILQ_INSERT_TAIL(&sender->peers[send->peer].queued, send, link);
  sender->free_count--;
  sender->queued_count++;
  sender->peers[send->peer].in_flight++;
  send->id = ++sender->sequence << INDEX_BITS | (uint64_t)(send - sender->sends);
  send->item = *item;
  send->owner = owner;
  send->ready = mfab_mark_share(ready);
  send->announced = send->packed = false;
  mfab_block_hold(send->block);
  if (send->region)
    send->region->tensors++;
  else if (!send->block.pool)
    mfab_forward_begin(sender->mesh->device, &item->tensor, &send->forward);
}

mfab_status_t mfab_sender_try_send(mfab_sender_t *sender, int peer, const mfab_item_t *items, uint32_t count,
                                   mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream) {
  uint32_t room = (uint32_t)mfab_min(
      count, mfab_min(sender->free_count, sender->credits - sender->peers[peer].in_flight));
  const mfab_region_t *trusted = NULL;
  mfab_mark_t *ready = NULL;
  mfab_status_t status = MFAB_OK;
  send_t *next_free = STAILQ_FIRST(&sender->free);
  send_t refused;
  *sent = 0;
  for (uint32_t i = 0; status >= 0 && i < count; i++) {
    status = examine(sender, peer, &items[i], i < room ? next_free : &refused, &trusted);
    next_free = i < room ? STAILQ_NEXT(next_free, link) : NULL;
  }
  if (status < 0 || room == 0)
    return status;
  status = mfab_mark_place(&sender->marks, stream, &ready);
  if (status < 0)
    return status;
  for (; *sent < room; ++*sent)
    enqueue(sender, &items[*sent], owner, ready);
  mfab_mark_drop(&sender->marks, ready);
  /* The items are taken, so a failure here is the fabric's: the next progress call reports it. */
  status = dispatch(sender, peer);
  if (status < 0)
    mfab_group_abort(sender->mesh->group, status);
  return MFAB_OK;
}

int mfab_sender_straggler(const mfab_sender_t *sender) {
  for (int rank = 0; sender->free_count < sender->send_count && rank < sender->mesh->size; rank++)
    if (sender->peers[rank].in_flight > 0)
      return rank;
  return sender->returned_count > 0 ? sender->mesh->rank : -1;
}
