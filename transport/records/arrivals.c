/* Brings the parcels of nccl, mpi and zmq peers into the inbox, and answers every peer for those that are
 * there. The host never reads a ring that it fills, so nothing echoes, and two full ranks cannot block each
 * other. */
#include "local/ring/relay.h"
#include "transport/records/channel_state.h"

#include <mailfab/detail/split.h>

mfab_status_t mfab_arrivals_add(mfab_channel_t *channel, int rank, mfab_range_t parcel) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  mfab_arrival_t arrival = {.parcel = parcel};
  mfab_status_t status = MFAB_OK;
  if (!peer->mapped)
    status = mfab_link_expect(channel->mesh, &channel->mesh->links[rank], channel->options.flow, parcel,
                              &arrival.ticket);
  if (status >= 0)
    status = mfab_fifo_push(&peer->arrivals, &arrival);
  if (status < 0)
    return status;
  peer->records += parcel.bytes / channel->options.record_bytes;
  channel->arrivals++;
  return MFAB_OK;
}

/* The oldest landed parcels, as far as they lie side by side. */
static mfab_range_t landed_run(const mfab_channel_t *channel, int rank) {
  const mfab_fifo_t *arrivals = &channel->peers[rank].arrivals;
  mfab_range_t run = {0};
  for (size_t i = 0; i < arrivals->count; i++) {
    const mfab_arrival_t *arrival = mfab_fifo_at(arrivals, i);
    run.offset = i == 0 ? arrival->parcel.offset : run.offset;
    if (arrival->ticket > channel->mesh->links[rank].landed ||
        arrival->parcel.offset != run.offset + run.bytes)
      break;
    run.bytes += arrival->parcel.bytes;
  }
  return run;
}

static uint64_t noted_bytes(const mfab_channel_peer_t *peer) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < peer->arrivals.count; i++)
    bytes += ((const mfab_arrival_t *)mfab_fifo_at(&peer->arrivals, i))->parcel.bytes;
  return bytes;
}

/* On the CPU a try costs no launch, so there is no reason to pause. */
static bool may_have_room(const mfab_channel_t *channel) {
  return mfab_pbm_has_subscribers(channel->set.rings.inbox) &&
         (channel->full_pause_ns == 0 || !mfab_device_is_gpu(channel->mesh->device) ||
          mfab_clock_ns() - channel->found_full_ns >= channel->full_pause_ns);
}

/* A mapped peer's records need no push, and so are delivered at once. */
static mfab_status_t start_delivery(mfab_channel_t *channel, int rank, bool has_room) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_channel_peer_t *peer = &channel->peers[rank];
  mfab_pbm_t *inbox = channel->set.rings.inbox;
  mfab_range_t run = peer->mapped ? (mfab_range_t){0, noted_bytes(peer)} : landed_run(channel, rank);
  bool pushes = !peer->mapped && !channel->discards;
  if (run.bytes == 0 || (pushes && !has_room))
    return MFAB_OK;
  peer->delivering = true;
  peer->delivered_ns = 0;
  channel->delivering++;
  *peer->delivery = pushes ? MFAB_STILL_MOVING : run.bytes / channel->options.record_bytes;
  if (!pushes)
    return MFAB_OK;
  mfab_transfer_t job = {.ring = inbox->ring,
                         .buffer = mesh->links[rank].incoming + run.offset,
                         .payload_bytes = channel->options.record_bytes,
                         .count = run.bytes / channel->options.record_bytes,
                         .moved = peer->delivery};
  return inbox->ops->transfer(inbox, &job, mesh->peripheral_stream);
}

/* A subscription that is joining or leaving has the inbox's lock, and needs it quiet. */
static mfab_status_t start_deliveries(mfab_channel_t *channel) {
  int size = channel->mesh->size;
  pthread_mutex_t *lock = &channel->set.rings.inbox->lock;
  if (pthread_mutex_trylock(lock) != 0)
    return MFAB_OK;
  bool has_room = may_have_room(channel);
  int first = channel->first_served;
  mfab_status_t status = MFAB_OK;
  for (int turn = 0; status >= 0 && turn < size; turn++) {
    int rank = (first + turn) % size;
    if (!channel->peers[rank].delivering)
      status = start_delivery(channel, rank, has_room);
  }
  pthread_mutex_unlock(lock);
  return status;
}

static mfab_status_t answer(mfab_channel_t *channel, int rank, uint64_t records) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  uint64_t emptied = 0;
  peer->delivering = false;
  channel->delivering--;
  channel->delivered += records;
  channel->mesh->traffic.records_received += records;
  for (uint64_t bytes = records * channel->options.record_bytes; bytes > 0;) {
    mfab_range_t *parcel = &((mfab_arrival_t *)mfab_fifo_at(&peer->arrivals, emptied))->parcel;
    uint64_t taken = mfab_min(bytes, parcel->bytes);
    *parcel = (mfab_range_t){parcel->offset + taken, parcel->bytes - taken};
    bytes -= taken;
    emptied += parcel->bytes == 0;
  }
  mfab_fifo_drop(&peer->arrivals, emptied);
  channel->arrivals -= emptied;
  return emptied > 0 ? mfab_channel_tell(channel, rank, (mfab_wire_records_t){.answered = emptied}) : MFAB_OK;
}

/* A subscription with a relay has its records only once that has caught up with them. */
static mfab_status_t finish_delivery(mfab_channel_t *channel, int rank, uint64_t caught_up_ns) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  uint64_t records = peer->delivering ? mfab_load_acquire(peer->delivery) : MFAB_STILL_MOVING;
  if (records == MFAB_STILL_MOVING)
    return MFAB_OK;
  if (peer->delivered_ns == 0)
    channel->newest_delivery_ns = peer->delivered_ns = mfab_clock_ns();
  if (caught_up_ns < peer->delivered_ns && records > 0 && !channel->discards)
    return MFAB_OK;
  if (!peer->mapped) {
    channel->full_pause_ns = records > 0 ? 0 : mfab_longer_pause(channel->full_pause_ns);
    channel->found_full_ns = peer->delivered_ns;
    channel->first_served = records > 0 ? rank + 1 : channel->first_served;
  }
  return answer(channel, rank, records);
}

mfab_status_t mfab_arrivals_progress(mfab_channel_t *channel) {
  uint64_t caught_up_ns = 0;
  mfab_status_t status =
      mfab_relays_progress(channel->set.rings.inbox, channel->newest_delivery_ns, &caught_up_ns);
  if (status >= 0 && channel->arrivals > 0)
    status = start_deliveries(channel);
  for (int rank = 0; status >= 0 && channel->delivering > 0 && rank < channel->mesh->size; rank++)
    status = finish_delivery(channel, rank, caught_up_ns);
  return status;
}

uint64_t mfab_channel_untold(const mfab_channel_t *channel) {
  uint64_t untold = 0;
  for (int rank = 0; !mfab_device_is_gpu(channel->mesh->device) && rank < channel->mesh->size; rank++) {
    const mfab_channel_peer_t *peer = &channel->peers[rank];
    const mfab_pbm_view_t *sources = channel->set.rings.peers[rank].sources;
    if (!peer->mapped)
      continue;
    uint64_t published = 0;
    for (int way = 0; way < MFAB_WAYS; way++)
      published += sources[way].layout ? mfab_source_frontier(&sources[way], mfab_team_alone()) : 0;
    untold += mfab_excess(published + noted_bytes(peer) / channel->options.record_bytes, peer->records);
  }
  return untold;
}

/* A mapped peer may have published records that it never told of. */
static mfab_status_t count_last_records(mfab_channel_t *channel, int rank) {
  const mfab_pbm_view_t *sources = channel->set.rings.peers[rank].sources;
  uint64_t published = 0;
  for (int way = 0; way < MFAB_WAYS; way++) {
    mfab_ring_answer_t answer = {0};
    mfab_ring_query_t count = {.ring = sources[way], .question = MFAB_RING_COUNT};
    mfab_status_t status = sources[way].layout ? mfab_pbm_ask(channel->set.rings.inbox, count, &answer, NULL,
                                                              channel->mesh->peripheral_stream)
                                               : MFAB_OK;
    if (status < 0)
      return status;
    published += answer.published;
  }
  uint64_t untold = mfab_excess(published, channel->peers[rank].records);
  return untold > 0
             ? mfab_arrivals_add(channel, rank, (mfab_range_t){0, untold * channel->options.record_bytes})
             : MFAB_OK;
}

mfab_status_t mfab_arrivals_forget(mfab_channel_t *channel, int rank) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  if (peer->mapped)
    return count_last_records(channel, rank);
  for (; peer->arrivals.count > 0; peer->arrivals.count--, channel->arrivals--) {
    const mfab_arrival_t *newest = mfab_fifo_at(&peer->arrivals, peer->arrivals.count - 1);
    if (newest->ticket <= channel->mesh->links[rank].landed)
      break;
    peer->records -= newest->parcel.bytes / channel->options.record_bytes;
  }
  for (size_t i = 0; i < peer->arrivals.count; i++) /* the link counts afresh for the peer's next life */
    ((mfab_arrival_t *)mfab_fifo_at(&peer->arrivals, i))->ticket = 0;
  return MFAB_OK;
}
