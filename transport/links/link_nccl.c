/* The nccl link.
 *
 * NCCL runs a communicator's calls in order, and each waits for its match, so two ranks that both sent
 * first would deadlock. Instead a pair agrees on an exchange: the lower rank proposes, the higher accepts,
 * each says how many parcels it has shipped, and both then queue one group of sends and receives. A rank
 * queues nothing else while its proposal is open, so all ranks see exchanges in one order. Proposals only
 * go upwards, so they cannot wait on each other in a circle. */
#include "local/error.h"
#include "transport/links/nccl_state.h"
#include "transport/links/windows.h"

#include <stdio.h>
#include <stdlib.h>

typedef mfab_nccl_state_t state_t;
typedef mfab_nccl_peer_t peer_t;

typedef struct transfer {
  void *memory;
  uint64_t bytes;
} transfer_t;

static uint64_t shipped(const peer_t *peer) {
  return peer->sends_landed + peer->sends.count;
}

static mfab_status_t hear_exchange(mfab_mesh_t *mesh, int rank, const mfab_nccl_message_t *message) {
  peer_t *peer = &mesh->nccl->peers[rank];
  if (mesh->links[rank].kind != MFAB_LINK_NCCL || peer->has_spoken ||
      (rank > mesh->rank && rank != mesh->nccl->proposed_to))
    return mfab_fail_malformed(rank, "an NCCL exchange is out of turn");
  if (message->shipped < peer->receives_queued || message->shipped > mesh->links[rank].expected ||
      message->landed < peer->sends_landed || message->wanted < message->landed ||
      message->wanted > (rank > mesh->rank ? mesh->nccl->proposed_shipped : shipped(peer)))
    return mfab_fail_malformed(rank, "an NCCL exchange has parcels that were not announced");
  mfab_fifo_drop(&peer->sends, message->landed - peer->sends_landed);
  peer->sends_landed = message->landed;
  peer->sends_queued = message->wanted;
  peer->its_shipped = message->shipped;
  peer->has_spoken = true;
  return MFAB_OK;
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_mesh_t *mesh = context;
  state_t *state = mesh->nccl;
  const mfab_nccl_message_t *message = body;
  if (bytes == sizeof *message && message->word == MFAB_NCCL_EXCHANGE)
    return hear_exchange(mesh, rank, message);
  if (bytes != sizeof *message || message->word > MFAB_NCCL_ID || state->phase == MFAB_NCCL_RUNNING)
    return mfab_fail_malformed(rank, "an NCCL exchange is out of turn");
  state->peers[rank].halted = true;
  if (message->word == MFAB_NCCL_ID) {
    state->id = message->id;
    state->has_id = true;
  }
  return MFAB_OK;
}

static mfab_status_t allocate(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl = calloc(1, sizeof *state);
  if (!state || !(state->peers = calloc((size_t)mesh->size, sizeof *state->peers)))
    return mfab_fail_memory("the nccl links");
  state->proposed_to = MFAB_NOBODY;
  for (int peer = 0; peer < mesh->size; peer++) {
    state->peers[peer].takes_part = mfab_has_link(mesh->topology, peer, MFAB_LINK_NCCL);
    state->peers[peer].sends = state->peers[peer].receives = MFAB_FIFO_OF(transfer_t);
    mesh->links[peer].ships_in_place |= mesh->links[peer].kind == MFAB_LINK_NCCL;
  }
  mfab_status_t status = mfab_stream_create(mesh->device, MFAB_STREAM_FOCUS, &state->stream);
  for (int i = 0; status >= 0 && i < MFAB_NCCL_EXCHANGES; i++)
    status = mfab_event_create(mesh->device, &state->exchanges[i].done);
  if (status < 0)
    return status;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_NCCL, hear, mesh);
  return mfab_mesh_give_outgoing(mesh, MFAB_LINK_NCCL, MFAB_MEMORY_DEVICE, 0, &state->memory);
}

static mfab_status_t open_links(mfab_mesh_t *mesh) {
  return mfab_nccl_connect(mesh, mfab_has_link(mesh->topology, mesh->rank, MFAB_LINK_NCCL) ? allocate(mesh)
                                                                                           : MFAB_OK);
}

/* When all is well nothing is in flight, and an abort frees the communicator without waiting for a peer. */
static mfab_status_t close_links(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  if (!state)
    return MFAB_OK;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_NCCL, NULL, NULL);
  mfab_status_t status = state->comm ? MFAB_NCCL(ncclCommAbort, state->comm) : MFAB_OK;
  for (int i = 0; i < MFAB_NCCL_EXCHANGES; i++)
    status = mfab_first_error(status, mfab_event_destroy(mesh->device, state->exchanges[i].done));
  status = mfab_first_error(status, mfab_stream_destroy(mesh->device, state->stream));
  status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_DEVICE, state->memory));
  for (int peer = 0; state->peers && peer < mesh->size; peer++) {
    mfab_fifo_free(&state->peers[peer].sends);
    mfab_fifo_free(&state->peers[peer].receives);
  }
  free(state->peers);
  free(state);
  mesh->nccl = NULL;
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t ship(mfab_mesh_t *mesh, mfab_link_t *link, const void *from, uint64_t bytes) {
  return mfab_fifo_push(&mesh->nccl->peers[link->peer].sends, &(transfer_t){(void *)from, bytes});
}

static mfab_status_t expect(mfab_mesh_t *mesh, mfab_link_t *link, mfab_range_t parcel) {
  return mfab_fifo_push(&mesh->nccl->peers[link->peer].receives,
                        &(transfer_t){link->incoming + parcel.offset, parcel.bytes});
}

static mfab_status_t start_exchange(mfab_mesh_t *mesh, int rank, uint64_t sends_end) {
  state_t *state = mesh->nccl;
  peer_t *peer = &state->peers[rank];
  mfab_status_t status = mfab_nccl_check(mfab_nccl.ncclGroupStart(), "ncclGroupStart");
  if (status < 0)
    return status;
  for (; status >= 0 && peer->sends_queued < sends_end; peer->sends_queued++) {
    const transfer_t *send = mfab_fifo_at(&peer->sends, peer->sends_queued - peer->sends_landed);
    status = MFAB_NCCL(ncclSend, send->memory, send->bytes, ncclUint8, peer->nccl_rank, state->comm,
                       state->stream);
  }
  for (; status >= 0 && peer->receives_queued < peer->its_shipped; peer->receives_queued++) {
    const transfer_t *receive =
        mfab_fifo_at(&peer->receives, peer->receives_queued - mesh->links[rank].landed);
    status = MFAB_NCCL(ncclRecv, receive->memory, receive->bytes, ncclUint8, peer->nccl_rank, state->comm,
                       state->stream);
  }
  peer->has_spoken = false;
  state->exchanges[state->started % MFAB_NCCL_EXCHANGES].peer = rank;
  state->exchanges[state->started % MFAB_NCCL_EXCHANGES].lands = peer->receives_queued;
  state->launching = true;
  return mfab_first_error(status, mfab_nccl_check(mfab_nccl.ncclGroupEnd(), "ncclGroupEnd"));
}

static mfab_status_t speak(mfab_mesh_t *mesh, int rank) {
  const peer_t *peer = &mesh->nccl->peers[rank];
  mfab_nccl_message_t message = {.word = MFAB_NCCL_EXCHANGE,
                                 .shipped = shipped(peer),
                                 .wanted = peer->receives_queued,
                                 .landed = mesh->links[rank].landed};
  return mfab_group_send(mesh->group, rank, MFAB_MESSAGE_NCCL, &message, sizeof message);
}

static mfab_status_t negotiate(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  int rank = state->proposed_to;
  if (rank != MFAB_NOBODY) {
    if (!state->peers[rank].has_spoken)
      return MFAB_OK;
    state->proposed_to = MFAB_NOBODY;
    return start_exchange(mesh, rank, state->proposed_shipped);
  }
  for (int tried = 0; tried < mesh->size; tried++) {
    rank = state->next_peer = (state->next_peer + 1) % mesh->size;
    const peer_t *peer = &state->peers[rank];
    if (peer->has_spoken) {
      mfab_status_t status = speak(mesh, rank);
      return status < 0 ? status : start_exchange(mesh, rank, shipped(peer));
    }
    if (rank > mesh->rank && mesh->links[rank].kind == MFAB_LINK_NCCL && !mesh->links[rank].lost &&
        (peer->sends_queued < shipped(peer) || peer->receives_queued < mesh->links[rank].expected)) {
      state->proposed_to = rank;
      state->proposed_shipped = shipped(peer);
      return speak(mesh, rank);
    }
  }
  return MFAB_OK;
}

static mfab_status_t run_exchanges(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  const mfab_backend_ops_t *ops = &mesh->device->ops;
  mfab_status_t status = MFAB_OK;
  if (!state->launching && state->started - state->finished < MFAB_NCCL_EXCHANGES)
    status = negotiate(mesh);
  if (status >= 0 && (state->launching || state->finished < state->started))
    status = mfab_nccl_query(state);
  if (status == MFAB_OK && state->launching) {
    state->launching = false;
    status = ops->event_record(state->exchanges[state->started++ % MFAB_NCCL_EXCHANGES].done, state->stream);
  }
  while (status >= 0 && state->finished < state->started) {
    const struct mfab_nccl_exchange *exchange = &state->exchanges[state->finished % MFAB_NCCL_EXCHANGES];
    mfab_link_t *link = &mesh->links[exchange->peer];
    /* A kernel also ends when NCCL fails, and its data is then worthless. */
    if ((status = ops->event_query(exchange->done)) != MFAB_OK || (status = mfab_nccl_query(state)) < 0)
      break;
    mfab_fifo_drop(&state->peers[exchange->peer].receives, exchange->lands - link->landed);
    link->landed = exchange->lands;
    state->finished++;
  }
  return status;
}

/* NCCL may see a broken connection before MPI reports the death behind it. */
static mfab_status_t progress(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  if (state->doubts) {
    bool patient = mfab_clock_ns() - state->doubt.start_ns < state->doubt.span_ns;
    return patient ? MFAB_OK : mfab_fail(MFAB_ERR_NCCL, "%s", state->doubt_text);
  }
  mfab_status_t status = state->phase == MFAB_NCCL_RUNNING ? run_exchanges(mesh) : mfab_nccl_reconnect(mesh);
  if (status != MFAB_ERR_NCCL || !mfab_group_tolerates_loss(mesh->group))
    return status < 0 ? status : MFAB_OK;
  (void)snprintf(state->doubt_text, sizeof state->doubt_text, "%s", mfab_last_error());
  state->doubts = true;
  state->doubt = mfab_deadline_after(mesh->device->info.timeout_s / 2);
  return MFAB_OK;
}

/* What has not landed is sent again on the new communicator. */
static mfab_status_t forget(mfab_mesh_t *mesh, mfab_link_t *link) {
  state_t *state = mesh->nccl;
  state->peers[link->peer].takes_part = false;
  state->proposed_to = MFAB_NOBODY;
  state->launching = state->doubts = false;
  state->finished = state->started;
  for (int rank = 0; rank < mesh->size; rank++) {
    peer_t *peer = &state->peers[rank];
    peer->has_spoken = false;
    peer->sends_queued = peer->sends_landed;
    peer->receives_queued = mesh->links[rank].landed;
  }
  return mfab_nccl_halt(mesh);
}

const mfab_link_ops_t mfab_link_nccl = {open_links, close_links, ship, expect, progress, forget};
