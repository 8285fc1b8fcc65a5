/* Records to one rank: the host's sends, and the view by which kernels push. A send says at once how many
 * records it takes, so it reserves its slots first, and fills them in stream order. */
#include "local/error.h"
#include "transport/records/channel_state.h"

enum { MOST_BYTES_BY_KERNEL = 64 << 10 }; /* the kernel has one block, so a copy is the faster beyond this */

static mfab_status_t ask_for_slots(mfab_channel_t *channel, mfab_channel_peer_t *peer, uint64_t count,
                                   mfab_ring_span_t *span) {
  mfab_ring_answer_t answer = {0};
  mfab_ring_query_t query = {.ring = *peer->direct.ring,
                             .question = MFAB_RING_RESERVE,
                             .position = peer->direct.claimed,
                             .count = count};
  mfab_status_t status =
      mfab_pbm_ask(channel->set.rings.outbox, query, &answer, NULL, channel->mesh->peripheral_stream);
  if (status < 0) /* the claim may yet be made, and would never be finished */
    return mfab_group_abort(channel->mesh->group, status);
  peer->limit = answer.limit;
  peer->watched = answer.span.watched;
  *span = answer.span;
  return MFAB_OK;
}

/* Until a kernel has the ring's view, the host knows where its slots are, and asks the device only for more
 * room. An nccl, mpi or zmq peer's answers tell it even that. */
static mfab_status_t reserve(mfab_channel_t *channel, int rank, uint64_t count, mfab_ring_span_t *span,
                             mfab_stream_t stream) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  const mfab_outlet_t *outlet = &peer->direct;
  uint64_t limit = peer->mapped ? peer->limit : peer->answered[MFAB_DIRECT] + outlet->ring->capacity;
  uint64_t room = mfab_excess(limit, outlet->claimed);
  if (outlet->bell || (peer->mapped && room < count))
    return ask_for_slots(channel, peer, count, span);
  *span = mfab_ring_span(outlet->ring, outlet->claimed, (uint32_t)mfab_min(count, room));
  span->watched = peer->watched;
  if (!peer->mapped)
    return MFAB_OK;
  span->records = channel->set.rings.peers[rank].direct_slots;
  span->kept = false;
  mfab_ring_query_t warning = {
      .ring = *outlet->ring, .question = MFAB_RING_WARN, .position = span->position, .count = span->count};
  return span->watched ? channel->set.rings.outbox->ops->query(&warning, stream) : MFAB_OK;
}

static mfab_status_t copy_to_slots(mfab_device_t *device, const mfab_ring_fill_t *fill,
                                   mfab_stream_t stream) {
  size_t bytes = (size_t)fill->span.count * fill->ring.record_bytes;
  size_t first_bytes = (size_t)mfab_ring_first_run(fill->span) * fill->ring.record_bytes;
  mfab_status_t status =
      device->ops.copy(mfab_ring_record(&fill->ring, fill->span, 0), fill->records, first_bytes, stream);
  if (status < 0 || first_bytes == bytes)
    return status;
  return device->ops.copy(fill->span.records, fill->records + first_bytes, bytes - first_bytes, stream);
}

static mfab_status_t fill_slots(mfab_channel_t *channel, mfab_ring_fill_t fill, mfab_location_t location,
                                mfab_stream_t stream) {
  mfab_device_t *device = channel->mesh->device;
  bool suits_kernel = location != MFAB_AT_PAGEABLE && (uintptr_t)fill.records % 16 == 0 &&
                      (size_t)fill.span.count * fill.ring.record_bytes <= MOST_BYTES_BY_KERNEL;
  *fill.done = 0;
  if (mfab_device_is_gpu(device) && !suits_kernel) {
    mfab_status_t status = copy_to_slots(device, &fill, stream);
    if (status < 0)
      return status;
    fill.records = NULL;
  }
  return channel->set.rings.outbox->ops->fill(&fill, stream);
}

mfab_status_t mfab_channel_try_send(mfab_channel_t *channel, int rank, const void *records,
                                    mfab_location_t location, uint64_t count, uint64_t *sent,
                                    mfab_stream_t stream) {
  mfab_outlet_t *outlet = &channel->peers[rank].direct;
  uint64_t started_ns = mfab_clock_ns();
  *sent = 0;
  mfab_direct_sends_progress(channel);
  if (channel->direct_sends.count == MFAB_DIRECT_SENDS)
    return MFAB_FULL;
  mfab_ring_fill_t fill = {.ring = *outlet->ring, .records = records};
  fill.done = &channel->sends_done[(channel->sends_ended + channel->direct_sends.count) % MFAB_DIRECT_SENDS];
  mfab_status_t status = reserve(channel, rank, count, &fill.span, stream);
  if (status < 0 || fill.span.count == 0)
    return status < 0 ? status : MFAB_FULL;
  outlet->claimed = fill.span.position + fill.span.count;
  mfab_direct_send_t send = {rank, !outlet->bell, outlet->claimed, started_ns};
  status = fill_slots(channel, fill, location, stream);
  if (status >= 0)
    status = mfab_fifo_push(&channel->direct_sends, &send);
  if (status >= 0 && !mfab_device_is_gpu(channel->mesh->device)) /* the records are published already */
    status = mfab_channel_progress(channel);
  if (status < 0) /* nothing behind a gap in the ring would ever arrive */
    return mfab_group_abort(channel->mesh->group, status);
  *sent = fill.span.count;
  channel->stats.sent_directly += *sent;
  return *sent == count ? MFAB_OK : MFAB_FULL;
}

void mfab_direct_sends_progress(mfab_channel_t *channel) {
  while (channel->direct_sends.count > 0 &&
         mfab_load_acquire(&channel->sends_done[channel->sends_ended % MFAB_DIRECT_SENDS])) {
    const mfab_direct_send_t *send = mfab_fifo_front(&channel->direct_sends);
    if (send->follows_on)
      mfab_outlet_learn(channel, &channel->peers[send->peer].direct, send->end, send->started_ns);
    mfab_fifo_drop(&channel->direct_sends, 1);
    channel->sends_ended++;
  }
}

mfab_status_t mfab_channel_attach(mfab_channel_t *channel, int rank, mfab_pbm_view_t *view) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  if (!peer->direct.bell) {
    mfab_ring_span_t none;
    mfab_status_t status = ask_for_slots(channel, peer, 0, &none); /* the counters catch up with the host */
    if (status < 0)
      return status;
    peer->direct.bell = channel->set.bells + rank;
    channel->attached[channel->attached_count++] = rank;
  }
  *view = *peer->direct.ring;
  return MFAB_OK;
}
