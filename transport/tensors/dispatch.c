/* Lends queued tensors, or packs them into parcels, and announces them. */
#include "transport/tensors/sender_state.h"
#include "transport/tensors/wire.h"

enum { PACK_ALIGNMENT = 16 };

/* Loans stand alone, so any number of them can leave at once, and without the copies that pieces cost. */
enum { LOANS_PER_MESSAGE = (MFAB_EAGER_BYTES - sizeof(mfab_wire_tensors_t)) / sizeof(mfab_wire_tensor_t) };

typedef enum shipping {
  SHIPS_PACKED,
  SHIPS_IN_PLACE,  /* the tensors already lie as the parcel would have them */
  SHIPS_PIECEWISE, /* they are all long and dense */
} shipping_t;

/* The first queued sends that can leave together. */
typedef struct run {
  uint32_t count;
  uint64_t bytes; /* that they would pack into */
} run_t;

static mfab_wire_tensor_t describe(const mfab_sender_t *sender, const send_t *send, bool copied) {
  mfab_wire_tensor_t tensor = {.item = send->item, .region = MFAB_IN_PLACE, .cell = send->cell};
  tensor.item.owner_tag = send->id;
  if (copied) {
    mfab_tensor_make_dense(&tensor.item.tensor, NULL);
    tensor.region = MFAB_IN_PARCEL;
    tensor.offset = send->offset;
  } else if (send->peer != sender->mesh->rank) {
    tensor.item.tensor.data = NULL;
    tensor.region = send->loan->index;
    tensor.generation = send->loan->generation;
    tensor.offset = (uintptr_t)send->item.tensor.data - (uintptr_t)send->loan->memory;
  }
  return tensor;
}

/* Announces the first `count` queued sends: lent, or copied into `parcel`. */
static mfab_status_t announce(mfab_sender_t *sender, int rank, uint32_t count, const mfab_room_t *parcel) {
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
  peer_t *peer = &sender->peers[rank];
  *message = (mfab_wire_tensors_t){0};
  if (parcel && parcel->range.bytes > 0) {
    message->parcel = parcel->range;
    message->piecewise = !peer->parcel_source;
    message->buffer = (uint16_t)parcel->buffer;
    message->in_block = parcel->in_block;
    message->wants_receipt = peer->jobs > 0 && mfab_staging_packs_apart(sender->staging, rank, *parcel);
  }
  for (uint32_t i = 0; i < count; i++) {
    send_t *send = STAILQ_FIRST(&peer->queued);
    STAILQ_REMOVE_HEAD(&peer->queued, link);
    message->tensors[i] = describe(sender, send, parcel != NULL);
    send->announced = true;
    if (parcel)
      mfab_forward_end(&send->forward);
    if (parcel && send->bytes > 0)
      traffic->copies[send->loan ? MFAB_COPY_UNMAPPED : send->reason]++;
    *path_bytes += send->bytes;
    peer->announced_loads += send->ends_load;
  }
  peer->stall = (stall_t){0};
  sender->queued_count -= count;
  traffic->tensors_sent += count;
  return mfab_group_post(mesh->group, rank, MFAB_MESSAGE_TENSORS, bytes);
}

/* Finds the run of sends that are ready, go this way, and stay within `most`. */
static mfab_status_t find_run(mfab_sender_t *sender, int rank, way_t way, run_t most, run_t *run) {
  *run = (run_t){0};
  for (send_t *send = STAILQ_FIRST(&sender->peers[rank].queued);
       send && run->count < most.count && way_of(sender, send) == way; send = STAILQ_NEXT(send, link)) {
    mfab_status_t status = mfab_mark_query(&sender->marks, send->ready);
    if (status != MFAB_OK)
      return status;
    mfab_mark_drop(&sender->marks, send->ready);
    send->ready = NULL;
    send->offset = (run->bytes + PACK_ALIGNMENT - 1) & ~(uint64_t)(PACK_ALIGNMENT - 1);
    if (send->offset + send->bytes > most.bytes)
      break;
    *run = (run_t){run->count + 1, send->offset + send->bytes};
  }
  return MFAB_OK;
}

static mfab_status_t lend(mfab_sender_t *sender, int rank) {
  run_t run;
  mfab_status_t status = find_run(sender, rank, WAY_LEND, (run_t){UINT32_MAX, UINT64_MAX}, &run);
  for (uint32_t count, left = run.count; status >= 0 && left > 0; left -= count) {
    count = rank == sender->mesh->rank ? left : (uint32_t)mfab_min(left, LOANS_PER_MESSAGE);
    status = announce(sender, rank, count, NULL);
  }
  return status;
}

static mfab_status_t gather_parcel(mfab_sender_t *sender, int rank) {
  mfab_mesh_t *mesh = sender->mesh;
  peer_t *peer = &sender->peers[rank];
  const send_t *send = STAILQ_FIRST(&peer->queued);
  unsigned char *to = NULL;
  mfab_status_t status = mfab_staging_begin_packing(sender->staging, rank, peer->parcel, &to);
  peer->jobs = peer->packing;
  sender->jobs_in_use += peer->jobs;
  for (uint32_t left = peer->packing; status >= 0 && left > 0;) {
    mfab_gather_job_t *jobs = sender->jobs + sender->next_job;
    uint32_t count = (uint32_t)mfab_min(left, sender->job_count - sender->next_job);
    uint64_t largest = 0;
    for (uint32_t i = 0; i < count; i++, send = STAILQ_NEXT(send, link)) {
      jobs[i] = mfab_gather_plan(&send->item.tensor, send->bytes, to + send->offset);
      largest = mfab_max(largest, send->bytes);
    }
    status = mfab_gather(mesh->device, jobs, count, largest, mesh->focus_stream);
    sender->next_job = (sender->next_job + count) % sender->job_count;
    left -= count;
  }
  peer->parcel_source = to;
  return status < 0 ? status : mfab_mark_place(&sender->marks, mesh->focus_stream, &peer->packed);
}

static shipping_t choose_shipping(const mfab_sender_t *sender, int rank, uint32_t count) {
  const mfab_link_t *link = &sender->mesh->links[rank];
  const send_t *send = STAILQ_FIRST(&sender->peers[rank].queued);
  uintptr_t start = (uintptr_t)send->item.tensor.data;
  bool in_place = link->ships_in_place;
  bool piecewise = link->packs_below > 0;
  uint64_t unpadded = 0;
  for (uint32_t i = 0; i < count && (in_place || piecewise); i++, send = STAILQ_NEXT(send, link)) {
    bool shippable = can_ship_in_place(send);
    in_place &=
        shippable && send->offset == unpadded && (uintptr_t)send->item.tensor.data == start + unpadded;
    piecewise &= shippable && send->bytes >= link->packs_below;
    unpadded += send->bytes;
  }
  return in_place ? SHIPS_IN_PLACE : piecewise ? SHIPS_PIECEWISE : SHIPS_PACKED;
}

static mfab_status_t shorten_run(mfab_sender_t *sender, int rank, run_t most, run_t *run) {
  if (run->count <= most.count && run->bytes <= most.bytes)
    return MFAB_OK;
  most = (run_t){(uint32_t)mfab_min(most.count, run->count), mfab_min(most.bytes, run->bytes)};
  return find_run(sender, rank, WAY_COPY, most, run);
}

/* Finds the sends of the next parcel, and its room. The run is empty if none can leave yet. MFAB_FULL if the
 * staging space has no room for the first, which is ready. */
static mfab_status_t plan_parcel(mfab_sender_t *sender, int rank, run_t *run, mfab_room_t *room) {
  mfab_status_t status =
      find_run(sender, rank, WAY_COPY, (run_t){UINT32_MAX, sender->mesh->staging_bytes}, run);
  if (status >= 0)
    status = mfab_staging_find(sender->staging, rank, run->bytes, room);
  if (status >= 0)
    status = shorten_run(sender, rank, (run_t){UINT32_MAX, room->range.bytes}, run);
  if (status >= 0 && run->count == 0)
    return MFAB_FULL;
  if (status < 0 || run->bytes == 0 || choose_shipping(sender, rank, run->count) != SHIPS_PACKED)
    return status;
  mfab_staging_limit_to_packing(sender->staging, rank, room);
  return shorten_run(sender, rank, (run_t){sender->job_count - sender->jobs_in_use, room->range.bytes}, run);
}

/* Whether the peer should give more memory to this tensor. A reader that is only slow gets none. */
static bool deserves_buffer(const mfab_sender_t *sender, const send_t *send) {
  const peer_t *peer = &sender->peers[send->peer];
  bool block_will_do =
      send->bytes <= sender->mesh->staging_bytes && mfab_staging_awaits_block(sender->staging, send->peer);
  bool starved = peer->stall.report.starved;
  if (peer->announced_loads < UNBOUNDED_LOADS)
    return starved || !block_will_do;
  return starved && mfab_buffers_in_use(sender->buffers, send->peer) + send->bytes <= sender->most_bytes;
}

/* The first queued send is ready, and the staging space cannot take it now. */
static mfab_status_t seek_buffer(mfab_sender_t *sender, send_t *send) {
  int rank = send->peer;
  if (send->cell) /* the focus mailbox cannot tell whether a kernel is starved */
    return MFAB_OK;
  mfab_status_t status = mfab_buffers_take(sender->buffers, rank, send->bytes, &send->parcel);
  if (status != MFAB_FULL)
    return status;
  if (mfab_buffers_refusal(sender->buffers, rank) != MFAB_REFUSAL_CLOSING)
    return deserves_buffer(sender, send) ? mfab_buffers_ask(sender->buffers, rank, send->bytes)
                                         : mfab_sender_note_stall(sender, rank);
  STAILQ_REMOVE_HEAD(&sender->peers[rank].queued, link);
  sender->queued_count--;
  mfab_sender_end(sender, send, MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
  return MFAB_OK;
}

static mfab_status_t start_copy(mfab_sender_t *sender, int rank) {
  peer_t *peer = &sender->peers[rank];
  send_t *send = STAILQ_FIRST(&peer->queued);
  mfab_status_t status = mfab_mark_query(&sender->marks, send->ready);
  if (status != MFAB_OK)
    return status;
  run_t run;
  status = plan_parcel(sender, rank, &run, &peer->parcel);
  if (status == MFAB_FULL)
    return seek_buffer(sender, send);
  if (status < 0 || run.count == 0)
    return status;
  peer->parcel.range.bytes = run.bytes;
  if (run.bytes == 0)
    return announce(sender, rank, run.count, &peer->parcel);
  status = mfab_staging_take(sender->staging, rank, peer->parcel, run.count);
  if (status < 0)
    return status;
  shipping_t shipping = choose_shipping(sender, rank, run.count);
  peer->parcel_source = shipping == SHIPS_IN_PLACE ? send->item.tensor.data : NULL;
  for (peer->packing = 0; peer->packing < run.count; peer->packing++, send = STAILQ_NEXT(send, link))
    send->parcel = peer->parcel;
  return shipping == SHIPS_PACKED ? gather_parcel(sender, rank) : MFAB_OK;
}

/* The announcement goes first, so that the peer has made room by the time that the bytes come. */
static mfab_status_t ship_parcel(mfab_sender_t *sender, int rank, uint32_t count) {
  mfab_link_t *link = &sender->mesh->links[rank];
  const peer_t *peer = &sender->peers[rank];
  const send_t *send = STAILQ_FIRST(&peer->queued); /* announced sends stay linked until they return */
  mfab_status_t status = announce(sender, rank, count, &peer->parcel);
  if (status >= 0 && peer->parcel_source)
    return link->ops->ship(sender->mesh, link, peer->parcel_source, peer->parcel.range.bytes);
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
  status = ship_parcel(sender, rank, count);
  sender->jobs_in_use -= peer->jobs;
  peer->jobs = 0;
  return status;
}

static mfab_status_t fill_buffer(mfab_sender_t *sender, send_t *send) {
  mfab_status_t status = mfab_sender_move_pieces(sender, send);
  send->offset = 0;
  return status == MFAB_OK ? announce(sender, send->peer, 1, &send->parcel) : status;
}

mfab_status_t mfab_sender_dispatch(mfab_sender_t *sender, int rank) {
  peer_t *peer = &sender->peers[rank];
  mfab_status_t status = MFAB_OK;
  for (send_t *first = NULL;
       status >= 0 && !STAILQ_EMPTY(&peer->queued) && first != STAILQ_FIRST(&peer->queued);) {
    first = STAILQ_FIRST(&peer->queued);
    bool under_way = first->parcel.range.bytes > 0;
    way_t way = under_way ? WAY_NOT_YET : way_of(sender, first);
    if (way == WAY_LEND)
      status = lend(sender, rank);
    else if (way == WAY_COPY)
      status = start_copy(sender, rank);
    if (status >= 0 && peer->packing > 0)
      status = finish_parcel(sender, rank);
    else if (status >= 0 && first->parcel.buffer != 0)
      status = fill_buffer(sender, first);
  }
  return status < 0 ? status : MFAB_OK;
}
