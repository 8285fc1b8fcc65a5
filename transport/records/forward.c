/* Forwards runs of records from this rank's rings into the windows of its nccl, mpi and zmq peers, to all at
 * once. */
#include "transport/records/channel_state.h"

enum { EVERY_LISTENER = -1, OWN_TURN = MFAB_BROADCAST_FORWARDS };

/* One pop, for one rank or for every listener. `turn` says which of a peer's offsets it uses. */
typedef struct route {
  int rank;
  size_t turn;
  mfab_forward_t *forward;
} route_t;

static bool is_on(const mfab_channel_t *channel, route_t route, int rank) {
  const mfab_channel_peer_t *peer = &channel->peers[rank];
  return route.rank == EVERY_LISTENER ? peer->listens && !peer->mapped : !peer->lost;
}

static int first_rank(route_t route) {
  return route.rank == EVERY_LISTENER ? 0 : route.rank;
}

static int end_rank(const mfab_channel_t *channel, route_t route) {
  return route.rank == EVERY_LISTENER ? channel->mesh->size : route.rank + 1;
}

/* Half a lane at most, so that a peer reads one parcel while the next is written. */
static uint64_t find_room(mfab_channel_t *channel, route_t route, uint64_t records) {
  uint64_t record_bytes = channel->options.record_bytes;
  uint64_t half_a_lane = mfab_max(channel->mesh->flows[channel->options.flow].bytes / 2, record_bytes);
  uint64_t bytes = mfab_min(records * record_bytes, half_a_lane);
  for (int rank = first_rank(route); rank < end_rank(channel, route); rank++) {
    if (!is_on(channel, route, rank))
      continue;
    mfab_range_t room = mfab_arena_room(mfab_channel_arena(channel, rank), bytes);
    channel->peers[rank].forward_offsets[route.turn] = room.offset;
    bytes = mfab_min(bytes, room.bytes);
  }
  return bytes / record_bytes;
}

static mfab_status_t start(mfab_channel_t *channel, route_t route, const mfab_outlet_t *outlet,
                           mfab_pbm_view_t reader, uint64_t waiting) {
  mfab_mesh_t *mesh = channel->mesh;
  unsigned char **mirrors = channel->mirrors + route.turn % OWN_TURN * (size_t)mesh->size;
  mfab_transfer_t job = {.ring = reader,
                         .payload_bytes = reader.record_bytes,
                         .mirrors = mirrors,
                         .nearer_mirrors = channel->device_mirrors,
                         .count = find_room(channel, route, waiting),
                         .moved = route.forward->moved};
  for (int rank = first_rank(route); job.count > 0 && rank < end_rank(channel, route); rank++) {
    if (!is_on(channel, route, rank))
      continue;
    mfab_range_t parcel = {channel->peers[rank].forward_offsets[route.turn], job.count * reader.record_bytes};
    mfab_status_t status = mfab_arena_take(mfab_channel_arena(channel, rank), parcel, 1);
    if (status < 0)
      return status;
    if (job.buffer)
      mirrors[job.mirror_count++] = mesh->links[rank].outgoing + parcel.offset;
    else
      job.buffer = mesh->links[rank].outgoing + parcel.offset;
  }
  if (!job.buffer)
    return MFAB_OK;
  *route.forward = (mfab_forward_t){job.count, outlet->since_ns, job.moved};
  *job.moved = MFAB_STILL_MOVING;
  channel->forwarding++;
  return channel->set.rings.outbox->ops->transfer(channel->set.rings.outbox, &job, mesh->peripheral_stream);
}

/* With no listener left, the channel must not hold the outbox back. It may take some tries to find it quiet.
 */
static mfab_status_t stop_broadcasts(mfab_channel_t *channel) {
  mfab_status_t status = mfab_pbm_unsubscribe(channel->subscription, channel->mesh->peripheral_stream);
  if (status >= 0)
    channel->subscription = NULL;
  channel->has_news |= status == MFAB_ERR_STATE;
  return status == MFAB_ERR_STATE ? MFAB_OK : status;
}

/* A backlog queues a second forward, so that the link does not idle while the host hears of the first. */
static mfab_status_t start_broadcasts(mfab_channel_t *channel) {
  if (!channel->subscription || channel->newcomers > 0)
    return MFAB_OK;
  if (channel->far_listeners == 0)
    return stop_broadcasts(channel);
  uint64_t queued = channel->forwarded;
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status >= 0 && i < MFAB_BROADCAST_FORWARDS && queued < channel->outbox.published; i++) {
    size_t turn = (channel->oldest_forward + i) % MFAB_BROADCAST_FORWARDS;
    route_t route = {EVERY_LISTENER, turn, &channel->forwards[turn]};
    if (route.forward->most == 0)
      status = start(channel, route, &channel->outbox, channel->subscription->ring,
                     channel->outbox.published - queued);
    if (route.forward->most == 0)
      break;
    queued += route.forward->most;
  }
  return status;
}

static mfab_status_t start_directs(mfab_channel_t *channel) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < channel->mesh->size; rank++) {
    mfab_channel_peer_t *peer = &channel->peers[rank];
    uint64_t waiting = peer->direct.published - peer->sent[MFAB_DIRECT];
    if (!peer->mapped && waiting > 0 && peer->forward.most == 0)
      status = start(channel, (route_t){rank, OWN_TURN, &peer->forward}, &peer->direct,
                     mfab_outlet_reader(&peer->direct), waiting);
  }
  return status;
}

mfab_status_t mfab_forwards_start(mfab_channel_t *channel) {
  channel->broadcasts_first = !channel->broadcasts_first;
  mfab_status_t status = channel->broadcasts_first ? start_broadcasts(channel) : start_directs(channel);
  if (status < 0)
    return status;
  return channel->broadcasts_first ? start_directs(channel) : start_broadcasts(channel);
}

static mfab_status_t ship(mfab_channel_t *channel, int rank, mfab_departure_t departure) {
  mfab_link_t *link = &channel->mesh->links[rank];
  mfab_status_t status = mfab_arena_take(mfab_channel_arena(channel, rank), departure.parcel, 1);
  if (status >= 0)
    status = link->ops->ship(channel->mesh, link, link->outgoing + departure.parcel.offset,
                             departure.parcel.bytes);
  return status < 0 ? status : mfab_channel_depart(channel, rank, departure);
}

/* MFAB_QUEUED while the pop runs, or if there is none. A pop comes short if more were vouched for than
 * pushed. */
static mfab_status_t finish(mfab_channel_t *channel, route_t route) {
  uint64_t records = route.forward->most > 0 ? mfab_load_acquire(route.forward->moved) : MFAB_STILL_MOVING;
  if (records == MFAB_STILL_MOVING)
    return MFAB_QUEUED;
  mfab_departure_t departure = {.parcel.bytes = records * channel->options.record_bytes,
                                .started_ns = route.forward->started_ns};
  departure.records[route.rank == EVERY_LISTENER ? MFAB_BROADCAST : MFAB_DIRECT] = records;
  channel->forwarded += departure.records[MFAB_BROADCAST];
  channel->forwarding--;
  channel->has_news = true;
  route.forward->most = 0;
  if (route.rank != EVERY_LISTENER && channel->peers[route.rank].lost) /* the rest are for its next life */
    channel->peers[route.rank].sent[MFAB_DIRECT] += records;
  mfab_status_t status = MFAB_OK;
  for (int rank = first_rank(route); status >= 0 && rank < end_rank(channel, route); rank++) {
    if (!is_on(channel, route, rank))
      continue;
    departure.parcel.offset = channel->peers[rank].forward_offsets[route.turn];
    mfab_arena_release(mfab_channel_arena(channel, rank), departure.parcel.offset);
    status = records > 0 ? ship(channel, rank, departure) : MFAB_OK;
  }
  return status;
}

mfab_status_t mfab_forwards_finish(mfab_channel_t *channel) {
  mfab_status_t status = MFAB_OK;
  while (status == MFAB_OK) {
    size_t turn = channel->oldest_forward;
    status = finish(channel, (route_t){EVERY_LISTENER, turn, &channel->forwards[turn]});
    if (status == MFAB_OK)
      channel->oldest_forward = (turn + 1) % MFAB_BROADCAST_FORWARDS;
  }
  for (int rank = 0; status >= 0 && channel->forwarding > 0 && rank < channel->mesh->size; rank++)
    status = finish(channel, (route_t){rank, OWN_TURN, &channel->peers[rank].forward});
  return status < 0 ? status : MFAB_OK;
}
