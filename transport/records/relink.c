#include "transport/records/relink.h"
#include "local/device/memory.h"
#include "transport/records/channel_state.h"

static bool is_sending_to(const mfab_channel_t *channel, int rank) {
  for (size_t i = 0; i < channel->direct_sends.count; i++)
    if (((const mfab_direct_send_t *)mfab_fifo_at(&channel->direct_sends, i))->peer == rank)
      return true;
  return channel->peers[rank].forward.most > 0;
}

mfab_status_t mfab_channel_vacate(mfab_channel_t *channel, int rank, mfab_channel_card_t *ours) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_channel_peer_t *peer = &channel->peers[rank];
  const mfab_pbm_t *inbox = channel->set.rings.inbox;
  if (peer->delivering || is_sending_to(channel, rank) || (peer->mapped && peer->arrivals.count > 0))
    return MFAB_QUEUED;
  channel->arrivals -= peer->arrivals.count;
  mfab_fifo_drop(&peer->arrivals, peer->arrivals.count);
  mfab_arena_free(mfab_channel_arena(channel, rank));
  mfab_status_t status = mfab_split_vacate(&channel->set.rings, rank, &ours->places, mesh->peripheral_stream);
  if (mesh->device->ops.share(mesh->device, inbox->memory, inbox->memory_bytes, &ours->inbox) < 0)
    ours->inbox = (mfab_share_t){0};
  return status;
}

/* No push or pop has been given the last life's inbox since its loss. A thread that was given it before may
 * have been held up, though, so the mapping stays for one more life. */
mfab_status_t mfab_channel_map(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                               void **retired) {
  mfab_ring_set_t *set = &channel->set;
  const mfab_share_t *share = &theirs->inbox;
  *retired = NULL;
  if (share->offset > share->allocation_bytes ||
      !mfab_split_places_fit(&set->rings, rank, &theirs->places, share->allocation_bytes - share->offset))
    return MFAB_EMPTY;
  if (set->inboxes[rank]) {
    *retired = set->last_inboxes[rank];
    set->last_inboxes[rank] = set->inboxes[rank];
    set->inboxes[rank] = NULL;
  }
  return mfab_memory_map(channel->mesh->device, share, &set->inboxes[rank]);
}

mfab_status_t mfab_channel_restart(mfab_channel_t *channel, uint64_t position) {
  mfab_split_rings_t *rings = &channel->set.rings;
  channel->first_broadcast = channel->outbox.claimed = channel->outbox.published = position;
  if (position == 0)
    return MFAB_OK;
  return mfab_split_restart(rings, &rings->outbox->ring, position, channel->mesh->peripheral_stream);
}

/* A peer that comes back on another kind of link gets the other ring. */
static void change_ring(mfab_channel_peer_t *peer) {
  mfab_idle_outlet_t idle = peer->idle;
  peer->idle = (mfab_idle_outlet_t){peer->direct.ring, peer->direct.claimed, peer->direct.published,
                                    peer->sent[MFAB_DIRECT]};
  peer->direct.ring = idle.ring;
  peer->direct.claimed = idle.claimed;
  peer->direct.published = idle.published;
  peer->sent[MFAB_DIRECT] = idle.sent;
  peer->mapped = !peer->mapped;
}

mfab_status_t mfab_channel_aim(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                               bool enters) {
  mfab_split_rings_t *rings = &channel->set.rings;
  mfab_channel_peer_t *peer = &channel->peers[rank];
  mfab_stream_t stream = channel->mesh->peripheral_stream;
  if (peer->direct.counting)
    return MFAB_QUEUED;
  if (peer->mapped != mfab_link_is_mapped(&channel->mesh->links[rank]))
    change_ring(peer);
  peer->direct.flush_records = peer->direct.flush_count = 0;
  if (!peer->mapped)
    return MFAB_OK;
  uint64_t end = theirs->places.ends[MFAB_DIRECT];
  mfab_status_t status =
      enters && end > 0 ? mfab_split_restart(rings, peer->direct.ring, end, stream) : MFAB_OK;
  return status < 0 ? status
                    : mfab_split_aim(rings, rank, channel->set.inboxes[rank], &theirs->places, false, stream);
}

static mfab_status_t count_claims(mfab_channel_t *channel, const mfab_outlet_t *outlet, uint64_t *claimed) {
  mfab_ring_answer_t answer = {0};
  mfab_ring_query_t count = {.ring = *outlet->ring, .question = MFAB_RING_COUNT};
  mfab_status_t status =
      mfab_pbm_ask(channel->set.rings.outbox, count, &answer, NULL, channel->mesh->peripheral_stream);
  *claimed = mfab_max(answer.claimed, outlet->claimed);
  return status;
}

/* With the gate shut, no push overwrites a record that is claimed from now on: [gate]. */
mfab_status_t mfab_channel_start(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                                 uint64_t positions[MFAB_WAYS]) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  if (!peer->mapped)
    return MFAB_OK;
  mfab_status_t status = mfab_split_aim(&channel->set.rings, rank, channel->set.inboxes[rank],
                                        &theirs->places, true, channel->mesh->peripheral_stream);
  if (status >= 0)
    status = count_claims(channel, &channel->outbox, &positions[MFAB_BROADCAST]);
  if (status >= 0)
    status = count_claims(channel, &peer->direct, &positions[MFAB_DIRECT]);
  peer->direct.claimed = peer->direct.published = positions[MFAB_DIRECT];
  peer->limit = 0;
  for (int way = 0; way < MFAB_WAYS; way++)
    peer->sent[way] = positions[way];
  return status;
}

static mfab_status_t subscribe(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_pbm_t *outbox = channel->set.rings.outbox;
  mfab_status_t status =
      mfab_pbm_subscribe(outbox, MFAB_DELIVERY_RELIABLE, &channel->subscription, mesh->peripheral_stream);
  if (status < 0)
    return status == MFAB_ERR_STATE ? MFAB_QUEUED : status;
  const uint64_t *origin = &outbox->ring.control->sides[channel->subscription->ring.side].origin;
  status = mesh->device->ops.copy(&channel->forwarded, origin, sizeof *origin, mesh->peripheral_stream);
  return status < 0 ? status : mfab_stream_drain(mesh->device, mesh->peripheral_stream);
}

/* A forward goes to the same listeners from its start to its end, so none starts until the peer is one. */
static mfab_status_t pause_broadcasts(mfab_channel_t *channel, int rank) {
  channel->newcomers += !channel->peers[rank].pauses_broadcasts;
  channel->peers[rank].pauses_broadcasts = true;
  for (size_t turn = 0; turn < MFAB_BROADCAST_FORWARDS; turn++)
    if (channel->forwards[turn].most > 0)
      return MFAB_QUEUED;
  return channel->subscription ? MFAB_OK : subscribe(channel);
}

mfab_status_t mfab_channel_resume(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                                  const uint64_t positions[MFAB_WAYS]) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  if (!peer->mapped)
    return pause_broadcasts(channel, rank);
  peer->records = positions[MFAB_BROADCAST] + positions[MFAB_DIRECT];
  mfab_status_t status = mfab_split_resume(&channel->set.rings, rank, channel->set.inboxes[rank],
                                           &theirs->places, positions, channel->mesh->peripheral_stream);
  return status == MFAB_OK && channel->discards ? mfab_channel_stop_delivery(channel) : status;
}

void mfab_channel_link(mfab_channel_t *channel, int rank) {
  mfab_channel_peer_t *peer = &channel->peers[rank];
  if (!peer->mapped)
    peer->sent[MFAB_BROADCAST] = channel->forwarded;
  for (int way = 0; way < MFAB_WAYS; way++)
    peer->answered[way] = peer->sent[way];
  channel->newcomers -= peer->pauses_broadcasts;
  channel->listeners++;
  channel->far_listeners += !peer->mapped;
  channel->has_news = true;
  peer->listens = true;
  peer->lost = peer->pauses_broadcasts = false;
}
