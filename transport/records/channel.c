/* A channel's messages: a parcel for each run of records, and an answer once that is in the inbox. */
#include "local/error.h"
#include "local/ring/split_relink.h"
#include "transport/records/channel_state.h"

mfab_status_t mfab_channel_tell(mfab_channel_t *channel, int peer, mfab_wire_records_t message) {
  return mfab_group_send(channel->mesh->group, peer, MFAB_MESSAGE_RECORDS + channel->options.flow, &message,
                         sizeof message);
}

mfab_status_t mfab_channel_depart(mfab_channel_t *channel, int rank, mfab_departure_t departure) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  mfab_status_t status = mfab_fifo_push(&peer->unanswered, &departure);
  if (status < 0)
    return status;
  for (int way = 0; way < MFAB_WAYS; way++) {
    peer->sent[way] += departure.records[way];
    channel->mesh->traffic.records_sent += departure.records[way];
  }
  return mfab_channel_tell(channel, rank, (mfab_wire_records_t){.parcel = departure.parcel});
}

static void hear_answers(mfab_channel_t *channel, int rank, uint64_t count) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  uint64_t now_ns = mfab_clock_ns();
  for (uint64_t i = 0; i < count; i++) {
    const mfab_departure_t *departure = mfab_fifo_at(&peer->unanswered, i);
    if (!peer->mapped)
      mfab_arena_release(mfab_channel_arena(channel, rank), departure->parcel.offset);
    for (int way = 0; way < MFAB_WAYS; way++) {
      peer->answered[way] += departure->records[way];
      channel->stats.transit_ns.counts[mfab_histogram_bucket(now_ns - departure->started_ns)] +=
          departure->records[way];
    }
  }
  mfab_fifo_drop(&peer->unanswered, count);
  channel->has_news = true;
}

mfab_status_t mfab_channel_hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_channel_t *channel = context;
  const mfab_wire_records_t *message = body;
  const mfab_channel_peer_t *peer = &channel->peers[rank];
  uint64_t most_parcels =
      peer->mapped ? MFAB_MOST_NOTES
                   : mfab_channel_arena(channel, rank)->space.bytes / channel->options.record_bytes;
  if (bytes != sizeof *message || message->answered > peer->unanswered.count ||
      message->parcel.bytes % channel->options.record_bytes != 0 || peer->arrivals.count > most_parcels)
    return mfab_fail_malformed(rank, "its records or credits do not fit the lane");
  if (message->answered > 0)
    hear_answers(channel, rank, message->answered);
  return message->parcel.bytes > 0 ? mfab_arrivals_add(channel, rank, message->parcel) : MFAB_OK;
}

/* A mapped peer has its records already. While it does not answer, later ones gather into one parcel. */
static mfab_status_t note_records(mfab_channel_t *channel, int rank) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  uint64_t broadcast = peer->listens ? mfab_excess(channel->outbox.published, peer->sent[MFAB_BROADCAST]) : 0;
  uint64_t direct = peer->direct.published - peer->sent[MFAB_DIRECT];
  if (broadcast + direct == 0 || peer->unanswered.count == MFAB_MOST_NOTES || peer->lost)
    return MFAB_OK;
  mfab_departure_t note = {{0, (broadcast + direct) * channel->options.record_bytes},
                           {broadcast, direct},
                           direct > 0 ? peer->direct.since_ns : channel->outbox.since_ns};
  return mfab_channel_depart(channel, rank, note);
}

static mfab_status_t pass_news_on(mfab_channel_t *channel) {
  mfab_status_t status = MFAB_OK;
  channel->has_news = false;
  for (int rank = 0; status >= 0 && rank < channel->mesh->size; rank++)
    if (channel->peers[rank].mapped)
      status = note_records(channel, rank);
  return status < 0 ? status : mfab_forwards_start(channel);
}

mfab_status_t mfab_channel_progress(mfab_channel_t *channel) {
  mfab_direct_sends_progress(channel);
  mfab_status_t status = mfab_outlets_progress(channel);
  if (status >= 0 && channel->has_news)
    status = pass_news_on(channel);
  if (status >= 0 && channel->forwarding > 0)
    status = mfab_forwards_finish(channel);
  return status < 0 ? status : mfab_arrivals_progress(channel);
}

static bool is_owed(const mfab_channel_t *channel, const mfab_channel_peer_t *peer) {
  return (peer->listens && peer->answered[MFAB_BROADCAST] < channel->outbox.flush_records) ||
         peer->answered[MFAB_DIRECT] < peer->direct.flush_records || peer->direct.flush_count > 0;
}

/* While no peer has a parcel to answer, the wait is on this rank's own GPU. */
int mfab_channel_straggler(const mfab_channel_t *channel) {
  const mfab_mesh_t *mesh = channel->mesh;
  bool waits = channel->sends_ended < channel->flush_sends;
  for (int rank = 0; rank < mesh->size; rank++)
    waits |= !channel->peers[rank].lost && is_owed(channel, &channel->peers[rank]);
  for (int rank = 0; waits && rank < mesh->size; rank++)
    if (channel->peers[rank].unanswered.count > 0)
      return rank;
  return waits ? mesh->rank : -1;
}

bool mfab_channel_has_directs_for(const mfab_channel_t *channel, int rank) {
  const mfab_channel_peer_t *peer = &channel->peers[rank];
  return peer->answered[MFAB_DIRECT] < peer->direct.claimed;
}

uint64_t mfab_channel_delivered(const mfab_channel_t *channel) {
  return channel->delivered;
}

const mfab_channel_stats_t *mfab_channel_stats(const mfab_channel_t *channel) {
  return &channel->stats;
}

/* The ring to the dead peer alone stays shut, so that a kernel's pushes are refused rather than lost. */
mfab_status_t mfab_channel_forget(mfab_channel_t *channel, int rank, uint64_t *came) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_channel_peer_t *peer = &channel->peers[rank];
  bool was_lost = peer->lost;
  channel->newcomers -= peer->pauses_broadcasts;
  peer->pauses_broadcasts = false;
  peer->lost = true;
  channel->listeners -= peer->listens;
  channel->far_listeners -= peer->listens && !peer->mapped;
  channel->has_news = true;
  peer->listens = false;
  mfab_fifo_drop(&peer->unanswered, peer->unanswered.count);
  mfab_status_t status =
      mfab_group_heals(mesh->group) /* where the peer may only be stopped */
          ? mfab_split_cut(&channel->set.rings, rank, mesh->peripheral_stream)
          : mfab_split_open_gate(mesh->device, channel->set.rings.peers[rank].credits[MFAB_BROADCAST],
                                 mesh->peripheral_stream);
  if (status >= 0 && !was_lost)
    status = mfab_arrivals_forget(channel, rank);
  *came = was_lost ? 0 : peer->records;
  return status;
}

mfab_status_t mfab_channel_stop_delivery(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_scope_t scope;
  channel->discards = true;
  mfab_status_t status = mfab_device_enter(mesh->device, &scope);
  if (status < 0)
    return status;
  for (int rank = 0; rank < mesh->size; rank++)
    for (int way = 0; status >= 0 && way < MFAB_WAYS; way++)
      status = mfab_split_open_gate(mesh->device, channel->set.rings.peers[rank].its_credits[way],
                                    mesh->peripheral_stream);
  return mfab_device_leave(mesh->device, &scope, status);
}
