/* Sizing a channel's rings, opening it and closing it. */
#include "local/error.h"
#include "local/ring/split_relink.h"
#include "transport/records/channel_state.h"

#include <stdlib.h>

/* The broadcast rings from all p2p and shm peers share the room of eight mailboxes, and so do the direct
 * ones: each GPU of a node gets whole ones. The rings to nccl, mpi and zmq peers share two. */
enum { MAPPED_MAILBOXES = 8, FORWARDED_MAILBOXES = 2, VOUCHERS = 8 };
enum { FEWEST_MAPPED_BYTES = 512 << 10, FEWEST_FORWARDED_RECORDS = 256 };

static uint64_t share_out(uint64_t space, uint64_t rings, uint64_t fewest, uint64_t most) {
  return mfab_min(mfab_max(space / mfab_max(rings, 1), fewest), most);
}

mfab_status_t mfab_channel_size(const mfab_mesh_t *mesh, const mfab_pbm_options_t *mailbox,
                                uint64_t lane_bytes, mfab_channel_options_t *options) {
  mfab_pbm_options_t chosen;
  mfab_status_t status = mfab_pbm_read_options(&chosen, mailbox);
  if (status < 0)
    return status;
  uint64_t near = 0;
  for (int peer = 0; peer < mesh->size; peer++)
    near += peer != mesh->rank && mfab_link_is_mapped(&mesh->links[peer]);
  /* A rank that comes back must fit the rings of its last life, so then no size depends on the links. */
  bool relinks = mfab_group_heals(mesh->group);
  uint64_t far = (uint64_t)mesh->size - 1 - (relinks ? 0 : near);
  near = relinks ? far : near;
  uint64_t lane = mfab_min(lane_bytes / chosen.record_bytes, MFAB_PBM_MAX_CAPACITY);
  uint64_t whole = mfab_max(chosen.capacity, lane);
  /* A capacity that was asked for holds for each sender, however many there are. */
  uint64_t fewest = mfab_max(mailbox->capacity, FEWEST_MAPPED_BYTES / chosen.record_bytes);
  uint64_t mapped = share_out(MAPPED_MAILBOXES * whole, near + 1, fewest, whole);
  *options = (mfab_channel_options_t){
      .flow = MFAB_FLOW_RECORDS,
      .record_bytes = chosen.record_bytes,
      .outbox_records = near > 0 ? mapped : chosen.capacity,
      .inbox_records = chosen.capacity,
      .direct_records = mapped,
      .forwarded_records = share_out(FORWARDED_MAILBOXES * whole, far, FEWEST_FORWARDED_RECORDS, lane),
      .listens = true,
      .relinks = relinks};
  return MFAB_OK;
}

/* What kernels tell the host, and the lists that they read. */
static mfab_status_t allocate_pinned(mfab_channel_t *channel) {
  size_t size = (size_t)channel->mesh->size;
  size_t words = MFAB_DIRECT_SENDS + MFAB_BROADCAST_FORWARDS + (2 + MFAB_BROADCAST_FORWARDS) * size;
  mfab_status_t status =
      mfab_memory_alloc(channel->mesh->device, MFAB_MEMORY_PINNED,
                        (size + 1) * sizeof(mfab_ring_answer_t) + words * sizeof(uint64_t), &channel->pinned);
  if (status < 0)
    return status;
  mfab_ring_answer_t *answers = channel->pinned;
  uint64_t *word = (uint64_t *)(answers + size + 1);
  channel->outbox.answer = answers + size;
  for (size_t rank = 0; rank < size; rank++) {
    channel->peers[rank].direct.answer = answers + rank;
    channel->peers[rank].forward.moved = word++;
    channel->peers[rank].delivery = word++;
  }
  for (size_t turn = 0; turn < MFAB_BROADCAST_FORWARDS; turn++)
    channel->forwards[turn].moved = word++;
  channel->sends_done = word;
  channel->mirrors = (unsigned char **)(word + MFAB_DIRECT_SENDS);
  return MFAB_OK;
}

static mfab_status_t allocate(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  size_t size = (size_t)mesh->size;
  channel->peers = calloc(size, sizeof *channel->peers);
  channel->attached = calloc(size, sizeof *channel->attached);
  if (!channel->peers || !channel->attached)
    return mfab_fail_memory("a channel");
  for (size_t rank = 0; rank < size; rank++) {
    channel->peers[rank].unanswered = MFAB_FIFO_OF(mfab_departure_t);
    channel->peers[rank].arrivals = MFAB_FIFO_OF(mfab_arrival_t);
  }
  mfab_status_t status = mfab_marks_init(&channel->marks, mesh->device, VOUCHERS);
  if (status >= 0)
    status = mfab_fifo_reserve(&channel->direct_sends, MFAB_DIRECT_SENDS);
  if (status >= 0)
    status = allocate_pinned(channel);
  if (status < 0)
    return status;
  return mfab_memory_alloc(mesh->device, MFAB_MEMORY_DEVICE, size * sizeof *channel->device_mirrors,
                           (void **)&channel->device_mirrors);
}

/* The host subscribes to the rings that it forwards. */
static mfab_status_t meet_peers(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_pbm_t *outbox = channel->set.rings.outbox;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < mesh->size; rank++) {
    mfab_channel_peer_t *peer = &channel->peers[rank];
    peer->mapped = mfab_link_is_mapped(&mesh->links[rank]);
    peer->lost = channel->set.is_absent[rank] || channel->set.sizes[rank].inbox == 0;
    peer->listens = rank != mesh->rank && channel->set.sizes[rank].listens && !peer->lost;
    peer->direct.ring = &channel->set.rings.peers[rank].direct;
    peer->idle.ring = &channel->set.rings.peers[rank].spare;
    channel->listeners += peer->listens;
    channel->far_listeners += peer->listens && !peer->mapped;
    mfab_outlet_t forwarded = {.ring = peer->mapped ? peer->idle.ring : peer->direct.ring};
    if (forwarded.ring->layout)
      status = mfab_pbm_change(
          outbox, (mfab_ring_change_t){.ring = mfab_outlet_reader(&forwarded), .order = MFAB_RING_JOIN},
          mesh->peripheral_stream);
    if (status >= 0 && channel->set.is_absent[rank])
      status = mfab_split_cut(&channel->set.rings, rank, mesh->peripheral_stream);
  }
  channel->outbox.ring = &outbox->ring;
  channel->outbox.bell = channel->set.bells ? channel->set.bells + mesh->size : NULL;
  if (status < 0 || channel->far_listeners == 0)
    return status;
  return mfab_pbm_subscribe(outbox, MFAB_DELIVERY_RELIABLE, &channel->subscription, mesh->peripheral_stream);
}

mfab_status_t mfab_channel_open(mfab_mesh_t *mesh, const mfab_channel_options_t *options,
                                mfab_status_t so_far, mfab_channel_t **channel) {
  mfab_channel_t *made = *channel = malloc(sizeof *made);
  if (!made)
    return mfab_group_abort(mesh->group, mfab_fail_memory("a channel"));
  *made = (mfab_channel_t){.mesh = mesh,
                           .options = *options,
                           .vouchers = MFAB_FIFO_OF(mfab_voucher_t),
                           .direct_sends = MFAB_FIFO_OF(mfab_direct_send_t)};
  mfab_ring_set_options_t rings = {
      .sizes = {options->outbox_records, options->direct_records, options->inbox_records, options->listens},
      .record_bytes = options->record_bytes,
      .forwarded = options->forwarded_records,
      .has_bells = !options->vouched,
      .awaits_absent = options->relinks};
  mfab_status_t status = mfab_ring_set_open(&made->set, mesh, &rings, so_far < 0 ? so_far : allocate(made));
  if (status < 0)
    return status;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_RECORDS + options->flow, mfab_channel_hear, made);
  return meet_peers(made);
}

mfab_status_t mfab_channel_close(mfab_channel_t *channel) {
  mfab_mesh_t *mesh = channel->mesh;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_RECORDS + channel->options.flow, NULL, NULL);
  mfab_status_t status = mfab_ring_set_close(&channel->set);
  status = mfab_first_error(status, mfab_marks_free(&channel->marks));
  status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, channel->pinned));
  status =
      mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_DEVICE, channel->device_mirrors));
  for (int rank = 0; channel->peers && rank < mesh->size; rank++) {
    mfab_arena_free(mfab_channel_arena(channel, rank));
    mfab_fifo_free(&channel->peers[rank].unanswered);
    mfab_fifo_free(&channel->peers[rank].arrivals);
  }
  mfab_fifo_free(&channel->vouchers);
  mfab_fifo_free(&channel->direct_sends);
  free(channel->attached);
  free(channel->peers);
  free(channel);
  return status;
}

mfab_pbm_t *mfab_channel_outbox(const mfab_channel_t *channel) {
  return channel->set.rings.outbox;
}

mfab_pbm_t *mfab_channel_inbox(const mfab_channel_t *channel) {
  return channel->set.rings.inbox;
}
