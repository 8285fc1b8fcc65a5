/* A channel forwards runs of its outbox into the peers' windows, and pushes landed parcels into its inbox.
 * It never reads a ring that it fills, so nothing echoes, and two full ranks cannot block each other. */
#include "transport/records/channel.h"
#include "local/device/marks.h"
#include "local/error.h"
#include "local/ring/pbm_state.h"
#include "transport/fifo.h"
#include "transport/tensors/wire.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>
#include <string.h>

/* A kernel's push or pop is invisible to the host. So an outbox in use is polled, ever more slowly while it
 * is empty, and so is an inbox while it is full. */
enum { FIRST_PAUSE_NS = 2000, LONGEST_PAUSE_NS = 200000, ANNOUNCED_PAUSE_NS = 20000000 };
enum { DIRECT_SENDS = 1024, FORWARDS = 2 };

typedef struct arrival {
  mfab_range_t parcel; /* what is left of it */
  uint64_t ticket;
} arrival_t;

typedef struct departure {
  mfab_range_t parcel;
  uint64_t started_ns;
} departure_t;

typedef struct direct_send {
  int peer;
  departure_t departure;
  mfab_mark_t *written;
} direct_send_t;

/* A pop from the outbox into the peers' windows. */
typedef struct forward {
  uint64_t most; /* records */
  uint64_t started_ns;
  mfab_mark_t *done;
} forward_t;

typedef struct peer {
  bool listens;
  uint64_t forward_offsets[FORWARDS];
  mfab_fifo_t unanswered; /* departures */
  mfab_fifo_t arrivals;
  bool delivering;
  uint64_t records; /* that it has announced */
} peer_t;

struct mfab_channel {
  mfab_mesh_t *mesh;
  mfab_channel_options_t options;
  uint64_t record_bytes;
  peer_t *peers;
  int listeners;
  mfab_marks_t marks;
  mfab_channel_stats_t stats;

  uint64_t *counts;               /* pinned: one for each peer's delivery, then for each forward */
  unsigned char **mirrors;        /* pinned, after them: a list for each forward */
  unsigned char **device_mirrors; /* their copy */

  mfab_subscription_t *subscription;
  forward_t forwards[FORWARDS];
  size_t oldest_forward;
  size_t forwarding; /* how many are queued */
  uint64_t announced;
  uint64_t forwarded;
  uint64_t pause_ns; /* 0 until the outbox is first used */
  uint64_t polled_ns;
  mfab_fifo_t direct_sends;

  bool delivering;
  bool discards;
  mfab_mark_t *delivery_done;
  size_t arrivals;
  int first_served;
  uint64_t delivered;
  uint64_t full_pause_ns; /* 0 unless the last delivery found no room */
  uint64_t found_full_ns;
};

static uint64_t longer(uint64_t pause_ns) {
  return mfab_min(2 * pause_ns + FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
}

static mfab_status_t tell(mfab_channel_t *channel, int peer, mfab_wire_records_t message) {
  return mfab_group_send(channel->mesh->group, peer, MFAB_MESSAGE_RECORDS + channel->options.flow, &message,
                         sizeof message);
}

static mfab_arena_t *arena_at(const mfab_channel_t *channel, int peer) {
  return &channel->mesh->links[peer].arenas[channel->options.flow];
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_channel_t *channel = context;
  const mfab_wire_records_t *message = body;
  peer_t *peer = &channel->peers[rank];
  if (bytes != sizeof *message || message->answered > peer->unanswered.count ||
      message->parcel.bytes % channel->record_bytes != 0 ||
      peer->arrivals.count > arena_at(channel, rank)->space.bytes / channel->record_bytes)
    return mfab_fail_malformed(rank, "its records or credits do not fit the lane");
  uint64_t now_ns = mfab_clock_ns();
  for (uint64_t i = 0; i < message->answered; i++) {
    const departure_t *departure = mfab_fifo_at(&peer->unanswered, i);
    mfab_arena_release(arena_at(channel, rank), departure->parcel.offset);
    channel->stats.transit_ns.counts[mfab_histogram_bucket(now_ns - departure->started_ns)] +=
        departure->parcel.bytes / channel->record_bytes;
  }
  mfab_fifo_drop(&peer->unanswered, message->answered);
  if (message->parcel.bytes == 0)
    return MFAB_OK;
  peer->records += message->parcel.bytes / channel->record_bytes;
  arrival_t arrival = {.parcel = message->parcel};
  mfab_status_t status = mfab_link_expect(channel->mesh, &channel->mesh->links[rank], channel->options.flow,
                                          arrival.parcel, &arrival.ticket);
  if (status >= 0 && (status = mfab_fifo_push(&peer->arrivals, &arrival)) >= 0)
    channel->arrivals++;
  return status;
}

static mfab_status_t fill_channel(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  size_t size = (size_t)mesh->size;
  if (!(channel->peers = calloc(size, sizeof *channel->peers)))
    return mfab_fail_memory("a channel");
  for (int rank = 0; rank < mesh->size; rank++) {
    peer_t *peer = &channel->peers[rank];
    peer->listens = rank != mesh->rank && !mesh->links[rank].lost &&
                    (!channel->options.listeners || channel->options.listeners[rank]);
    peer->unanswered = MFAB_FIFO_OF(departure_t);
    peer->arrivals = MFAB_FIFO_OF(arrival_t);
    channel->listeners += peer->listens;
  }
  size_t pointers = size * sizeof *channel->mirrors;
  mfab_status_t status = mfab_marks_init(&channel->marks, mesh->device, DIRECT_SENDS + FORWARDS + 1);
  if (status < 0 ||
      (status = mfab_memory_alloc(mesh->device, MFAB_MEMORY_PINNED,
                                  (size + FORWARDS) * sizeof(uint64_t) + FORWARDS * pointers,
                                  (void **)&channel->counts)) < 0 ||
      (status = mfab_memory_alloc(mesh->device, MFAB_MEMORY_DEVICE, pointers,
                                  (void **)&channel->device_mirrors)) < 0)
    return status;
  channel->mirrors = (unsigned char **)(channel->counts + size + FORWARDS);
  if (channel->listeners == 0)
    return MFAB_OK;
  return mfab_pbm_subscribe(channel->options.outbox, MFAB_DELIVERY_RELIABLE, &channel->subscription,
                            mesh->peripheral_stream);
}

mfab_status_t mfab_channel_open(mfab_mesh_t *mesh, const mfab_channel_options_t *options,
                                mfab_channel_t **channel) {
  mfab_channel_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a channel");
  *made = (mfab_channel_t){.mesh = mesh,
                           .options = *options,
                           .record_bytes = options->outbox->ring.record_bytes,
                           .direct_sends = MFAB_FIFO_OF(direct_send_t)};
  mfab_status_t status = fill_channel(made);
  if (status < 0)
    return mfab_first_error(status, mfab_channel_close(made));
  mfab_group_listen(mesh->group, MFAB_MESSAGE_RECORDS + options->flow, hear, made);
  *channel = made;
  return MFAB_OK;
}

mfab_status_t mfab_channel_close(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_RECORDS + channel->options.flow, NULL, NULL);
  mfab_status_t status = mfab_stream_finish(mesh->device, mesh->peripheral_stream);
  status = mfab_first_error(status, mfab_marks_free(&channel->marks));
  status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, channel->counts));
  status =
      mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_DEVICE, channel->device_mirrors));
  for (int rank = 0; channel->peers && rank < mesh->size; rank++) {
    mfab_arena_free(arena_at(channel, rank));
    mfab_fifo_free(&channel->peers[rank].unanswered);
    mfab_fifo_free(&channel->peers[rank].arrivals);
  }
  mfab_fifo_free(&channel->direct_sends);
  free(channel->peers);
  free(channel);
  return status;
}

/* The parcel is written, and holds its room. */
static mfab_status_t dispatch(mfab_channel_t *channel, int peer, departure_t departure) {
  mfab_range_t parcel = departure.parcel;
  mfab_link_t *link = &channel->mesh->links[peer];
  if (link->lost)
    return MFAB_OK;
  mfab_status_t status = mfab_fifo_push(&channel->peers[peer].unanswered, &departure);
  if (status < 0 ||
      (status = link->ops->ship(channel->mesh, link, link->outgoing + parcel.offset, parcel.bytes)) < 0)
    return status;
  channel->mesh->traffic.records_sent += parcel.bytes / channel->record_bytes;
  return tell(channel, peer, (mfab_wire_records_t){.parcel = parcel});
}

/* A known backlog queues a second forward, so that the link does not idle while the host hears of the first.
 */
static bool should_forward(mfab_channel_t *channel) {
  if (channel->forwarding > 0)
    return channel->forwarding < FORWARDS &&
           channel->forwarded + channel->forwards[channel->oldest_forward].most < channel->announced;
  if (mfab_pbm_take_stirred(channel->options.outbox))
    channel->pause_ns = 1;
  if (channel->forwarded < channel->announced)
    return true;
  return channel->pause_ns > 0 && mfab_clock_ns() - channel->polled_ns >= channel->pause_ns;
}

static mfab_status_t start_forward(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  size_t turn = (channel->oldest_forward + channel->forwarding) % FORWARDS;
  unsigned char **mirrors = channel->mirrors + turn * (size_t)mesh->size;
  /* Half a lane at most, so that the peer reads one parcel while the next is written. */
  uint64_t bytes = mfab_max(mesh->flows[channel->options.flow].bytes / 2, channel->record_bytes);
  for (int rank = 0; rank < mesh->size; rank++) {
    if (!channel->peers[rank].listens)
      continue;
    mfab_range_t room = mfab_arena_room(arena_at(channel, rank), bytes);
    channel->peers[rank].forward_offsets[turn] = room.offset;
    bytes = mfab_min(bytes, room.bytes);
  }
  mfab_transfer_t job = {.ring = channel->subscription->ring,
                         .payload_bytes = (uint32_t)channel->record_bytes,
                         .mirrors = mirrors,
                         .nearer_mirrors = channel->device_mirrors,
                         .count = bytes / channel->record_bytes,
                         .moved = channel->counts + mesh->size + turn};
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && job.count > 0 && rank < mesh->size; rank++) {
    uint64_t offset = channel->peers[rank].forward_offsets[turn];
    if (!channel->peers[rank].listens)
      continue;
    *(job.buffer ? &mirrors[job.mirror_count++] : &job.buffer) = mesh->links[rank].outgoing + offset;
    status = mfab_arena_take(arena_at(channel, rank),
                             (mfab_range_t){offset, job.count * channel->record_bytes}, 1);
  }
  mfab_pbm_t *outbox = channel->options.outbox;
  if (status < 0 || job.count == 0 ||
      (status = outbox->ops->transfer(outbox, &job, mesh->peripheral_stream)) < 0)
    return status;
  channel->forwarding++;
  channel->forwards[turn] = (forward_t){job.count, mfab_clock_ns(), NULL};
  return mfab_mark_place(&channel->marks, mesh->peripheral_stream, &channel->forwards[turn].done);
}

static mfab_status_t finish_forward(mfab_channel_t *channel) {
  size_t turn = channel->oldest_forward;
  uint64_t records = channel->counts[(size_t)channel->mesh->size + turn];
  bool expected = records == 0 || channel->forwarded + records <= channel->announced;
  mfab_mark_drop(&channel->marks, channel->forwards[turn].done);
  channel->oldest_forward = (turn + 1) % FORWARDS;
  channel->forwarding--;
  channel->forwarded += records;
  channel->polled_ns = mfab_clock_ns();
  if (!expected)
    channel->pause_ns = 1;
  else
    channel->pause_ns = channel->options.announced ? ANNOUNCED_PAUSE_NS : longer(channel->pause_ns);
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < channel->mesh->size; rank++) {
    mfab_range_t parcel = {channel->peers[rank].forward_offsets[turn], records * channel->record_bytes};
    if (!channel->peers[rank].listens)
      continue;
    mfab_arena_release(arena_at(channel, rank), parcel.offset);
    if (records > 0 && (status = mfab_arena_take(arena_at(channel, rank), parcel, 1)) >= 0)
      status = dispatch(channel, rank, (departure_t){parcel, channel->forwards[turn].started_ns});
  }
  return status;
}

/* With no listener left, the channel must not hold the outbox back. It may take some tries to find it quiet.
 */
static mfab_status_t stop_forwarding(mfab_channel_t *channel) {
  mfab_status_t status = mfab_pbm_unsubscribe(channel->subscription, channel->mesh->peripheral_stream);
  if (status >= 0)
    channel->subscription = NULL;
  return status == MFAB_ERR_STATE ? MFAB_OK : status;
}

static mfab_status_t forward(mfab_channel_t *channel) {
  mfab_status_t status = MFAB_OK;
  if (!channel->subscription)
    return MFAB_OK;
  if (channel->forwarding == 0 && channel->listeners == 0)
    return stop_forwarding(channel);
  if (channel->listeners > 0 && should_forward(channel))
    status = start_forward(channel);
  if (status >= 0 && channel->forwarding > 0 &&
      (status = mfab_mark_query(&channel->marks, channel->forwards[channel->oldest_forward].done)) == MFAB_OK)
    status = finish_forward(channel);
  return status;
}

static mfab_status_t dispatch_direct_sends(mfab_channel_t *channel) {
  for (direct_send_t *send; (send = mfab_fifo_front(&channel->direct_sends));) {
    mfab_status_t status = mfab_mark_query(&channel->marks, send->written);
    if (status != MFAB_OK || (status = dispatch(channel, send->peer, send->departure)) < 0)
      return status;
    mfab_mark_drop(&channel->marks, send->written);
    mfab_fifo_drop(&channel->direct_sends, 1);
  }
  return MFAB_OK;
}

mfab_status_t mfab_channel_try_send(mfab_channel_t *channel, int peer, const void *records, uint64_t count,
                                    uint64_t *sent, mfab_stream_t stream) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_range_t room = mfab_arena_room(arena_at(channel, peer), count * channel->record_bytes);
  uint64_t fit = mfab_min(count, room.bytes / channel->record_bytes);
  mfab_range_t parcel = {room.offset, fit * channel->record_bytes};
  direct_send_t send = {peer, {parcel, mfab_clock_ns()}, NULL};
  *sent = 0;
  if (fit == 0 || channel->direct_sends.count == DIRECT_SENDS)
    return MFAB_FULL;
  mfab_status_t status =
      mesh->device->ops.copy(mesh->links[peer].outgoing + room.offset, records, parcel.bytes, stream);
  if (status < 0 || (status = mfab_mark_place(&channel->marks, stream, &send.written)) < 0)
    return status;
  if ((status = mfab_arena_take(arena_at(channel, peer), parcel, 1)) < 0 ||
      (status = mfab_fifo_push(&channel->direct_sends, &send)) < 0 ||
      (status = dispatch_direct_sends(channel)) < 0)
    return mfab_group_abort(mesh->group, status);
  *sent = fit;
  channel->stats.sent_directly += fit;
  return fit == count ? MFAB_OK : MFAB_FULL;
}

/* The oldest landed parcels, as far as they lie side by side. */
static mfab_range_t landed_run(const mfab_channel_t *channel, int rank) {
  const mfab_fifo_t *arrivals = &channel->peers[rank].arrivals;
  mfab_range_t run = {0};
  for (size_t i = 0; i < arrivals->count; i++) {
    const arrival_t *arrival = mfab_fifo_at(arrivals, i);
    run.offset = i == 0 ? arrival->parcel.offset : run.offset;
    if (arrival->ticket > channel->mesh->links[rank].landed ||
        arrival->parcel.offset != run.offset + run.bytes)
      break;
    run.bytes += arrival->parcel.bytes;
  }
  return run;
}

static mfab_status_t start_delivery(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_pbm_t *inbox = channel->options.inbox;
  channel->first_served = (channel->first_served + 1) % mesh->size;
  for (int turn = 0; turn < mesh->size; turn++) {
    int rank = (channel->first_served + turn) % mesh->size;
    mfab_range_t run = landed_run(channel, rank);
    if (run.bytes == 0)
      continue;
    mfab_transfer_t job = {.ring = inbox->ring,
                           .buffer = mesh->links[rank].incoming + run.offset,
                           .payload_bytes = (uint32_t)channel->record_bytes,
                           .count = run.bytes / channel->record_bytes,
                           .moved = &channel->counts[rank]};
    *job.moved = job.count;
    mfab_status_t status =
        channel->discards ? MFAB_OK : inbox->ops->transfer(inbox, &job, mesh->peripheral_stream);
    if (status < 0)
      return status;
    channel->delivering = channel->peers[rank].delivering = true;
  }
  if (!channel->delivering)
    return MFAB_OK;
  return mfab_mark_place(&channel->marks, mesh->peripheral_stream, &channel->delivery_done);
}

static mfab_status_t finish_delivery(mfab_channel_t *channel, int rank) {
  peer_t *peer = &channel->peers[rank];
  uint64_t emptied = 0;
  peer->delivering = false;
  channel->delivered += channel->counts[rank];
  channel->mesh->traffic.records_received += channel->counts[rank];
  for (uint64_t bytes = channel->counts[rank] * channel->record_bytes; bytes > 0;) {
    mfab_range_t *parcel = &((arrival_t *)mfab_fifo_at(&peer->arrivals, emptied))->parcel;
    uint64_t taken = mfab_min(bytes, parcel->bytes);
    *parcel = (mfab_range_t){parcel->offset + taken, parcel->bytes - taken};
    bytes -= taken;
    emptied += parcel->bytes == 0;
  }
  mfab_fifo_drop(&peer->arrivals, emptied);
  channel->arrivals -= emptied;
  return emptied > 0 ? tell(channel, rank, (mfab_wire_records_t){.answered = emptied}) : MFAB_OK;
}

/* On the CPU a try costs no launch, so there is no reason to pause. */
static bool may_have_room(const mfab_channel_t *channel) {
  return mfab_pbm_has_subscribers(channel->options.inbox) &&
         (channel->full_pause_ns == 0 || !mfab_device_is_gpu(channel->mesh->device) ||
          mfab_clock_ns() - channel->found_full_ns >= channel->full_pause_ns);
}

static mfab_status_t deliver(mfab_channel_t *channel) {
  mfab_status_t status = MFAB_OK;
  uint64_t delivered = channel->delivered;
  if (!channel->delivering && channel->arrivals > 0 && (channel->discards || may_have_room(channel)))
    status = start_delivery(channel);
  if (status < 0 || !channel->delivering ||
      (status = mfab_mark_query(&channel->marks, channel->delivery_done)) != MFAB_OK)
    return status;
  mfab_mark_drop(&channel->marks, channel->delivery_done);
  channel->delivering = false;
  for (int rank = 0; status >= 0 && rank < channel->mesh->size; rank++)
    if (channel->peers[rank].delivering)
      status = finish_delivery(channel, rank);
  channel->full_pause_ns = channel->delivered > delivered ? 0 : longer(channel->full_pause_ns);
  channel->found_full_ns = mfab_clock_ns();
  return status;
}

mfab_status_t mfab_channel_progress(mfab_channel_t *channel) {
  mfab_status_t status = forward(channel);
  if (status >= 0 && (status = dispatch_direct_sends(channel)) >= 0)
    status = deliver(channel);
  return status < 0 ? status : MFAB_OK;
}

void mfab_channel_announce(mfab_channel_t *channel, uint64_t total) {
  channel->announced = mfab_max(channel->announced, total);
}

uint64_t mfab_channel_delivered(const mfab_channel_t *channel) {
  return channel->delivered;
}

const mfab_channel_stats_t *mfab_channel_stats(const mfab_channel_t *channel) {
  return &channel->stats;
}

uint64_t mfab_channel_forget(mfab_channel_t *channel, int rank) {
  peer_t *peer = &channel->peers[rank];
  channel->listeners -= peer->listens;
  peer->listens = false;
  mfab_fifo_drop(&peer->unanswered, peer->unanswered.count);
  for (; peer->arrivals.count > 0; peer->arrivals.count--, channel->arrivals--) {
    const arrival_t *newest = mfab_fifo_at(&peer->arrivals, peer->arrivals.count - 1);
    if (newest->ticket <= channel->mesh->links[rank].landed)
      break;
    peer->records -= newest->parcel.bytes / channel->record_bytes;
  }
  return peer->records;
}

void mfab_channel_stop_delivery(mfab_channel_t *channel) {
  channel->discards = true;
}

int mfab_channel_straggler(const mfab_channel_t *channel) {
  for (int rank = 0; rank < channel->mesh->size; rank++)
    if (channel->peers[rank].unanswered.count > 0)
      return rank;
  bool unsent =
      channel->direct_sends.count > 0 || (channel->subscription && channel->forwarded < channel->announced);
  return unsent ? channel->mesh->rank : -1;
}
