/* The nccl link.
 *
 * NCCL runs a communicator's groups in order, and each transfer waits for its match, so two ranks that both
 * sent first would deadlock. Instead each pair agrees on an exchange: which parcels go each way, and in which
 * turn. A rank with parcels makes an offer to all their receivers at once. An offer names the earliest turn
 * that its maker can give. The peer answers with its own offer, unless the two have crossed, and the later
 * turn stands. Each rank launches its exchanges in the order of their turns, and all those of one turn as one
 * group.
 *
 * No kernels wait in a circle. Both ends of a transfer lie in the same turn, so the earliest unfinished turn
 * waits only for itself, and NCCL orders one matched group safely. Two turns never share a group, because
 * NCCL would reorder them. An unanswered offer holds back the turns from its own on, so that no answer comes
 * too late.
 *
 * No offers wait in a circle. A rank delays an answer only until it has launched its last exchange with that
 * peer. The peer has launched that exchange already, so its turn is earlier than any that the offer holds
 * back: along a chain of waits, the turns fall.
 *
 * A death voids all offers and groups, and so does a rank that enters. The ranks make a new communicator, and
 * their next offers say which parcels to repeat. */
#include "local/error.h"
#include "transport/links/nccl_state.h"
#include "transport/links/windows.h"

#include <mailfab/detail/atomics.h>

#include <stdio.h>
#include <stdlib.h>

typedef mfab_nccl_state_t state_t;
typedef mfab_nccl_peer_t peer_t;

typedef struct transfer {
  void *memory;
  uint64_t bytes;
} transfer_t;

/* Once this group has finished, the peer's link has `landed` parcels. */
typedef struct landing {
  uint64_t group;
  uint64_t landed;
  int peer;
} landing_t;

static uint64_t shipped(const peer_t *peer) {
  return peer->sends_landed + peer->sends.count;
}

/* Joins the two offers, once both are there. */
static void agree(state_t *state, peer_t *peer) {
  if (peer->ours.turn == 0 || peer->theirs.turn == 0)
    return;
  mfab_fifo_drop(&peer->sends, peer->theirs.landed - peer->sends_landed);
  peer->sends_landed = peer->theirs.landed;
  peer->sends_queued = peer->theirs.wanted;
  peer->agreed.turn = mfab_max(peer->ours.turn, peer->theirs.turn);
  peer->agreed.sends_end = peer->ours.shipped;
  peer->agreed.receives_end = peer->theirs.shipped;
  peer->ours.turn = peer->theirs.turn = 0;
  state->latest_turn = mfab_max(state->latest_turn, peer->agreed.turn);
}

static mfab_status_t hear_offer(mfab_mesh_t *mesh, int rank, const mfab_nccl_offer_t *offer) {
  peer_t *peer = &mesh->nccl->peers[rank];
  if (mesh->links[rank].kind != MFAB_LINK_NCCL || peer->theirs.turn != 0 || offer->turn == 0 ||
      offer->turn > INT64_MAX)
    return mfab_fail_malformed(rank, "an NCCL exchange is out of turn");
  if (offer->shipped < mfab_max(peer->receives_queued, peer->agreed.receives_end) ||
      offer->shipped > mesh->links[rank].expected || offer->landed < peer->sends_landed ||
      offer->wanted < offer->landed ||
      offer->wanted > (peer->ours.turn != 0 ? peer->ours.shipped : shipped(peer)) ||
      (peer->agreed.turn != 0 && offer->landed > peer->sends_queued))
    return mfab_fail_malformed(rank, "an NCCL exchange has parcels that were not announced");
  peer->theirs = *offer;
  agree(mesh->nccl, peer);
  mesh->nccl->unsettled = true;
  return MFAB_OK;
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_mesh_t *mesh = context;
  state_t *state = mesh->nccl;
  const mfab_nccl_message_t *message = body;
  if (bytes == 0 && mesh->trial.running) {
    mesh->trial.given_up = true;
    return MFAB_OK;
  }
  if (bytes == sizeof *message && message->word == MFAB_NCCL_OFFER)
    return hear_offer(mesh, rank, &message->offer);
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
  if (state)
    state->peers = calloc((size_t)mesh->size, sizeof *state->peers);
  if (!state || !state->peers)
    return mfab_fail_memory("the nccl links");
  state->landings = MFAB_FIFO_OF(landing_t);
  for (int peer = 0; peer < mesh->size; peer++) {
    state->peers[peer].takes_part = !mesh->links[peer].lost && mfab_nccl_takes_part(mesh, peer);
    state->peers[peer].sends = state->peers[peer].receives = MFAB_FIFO_OF(transfer_t);
  }
  mfab_status_t status = mfab_stream_create(mesh->device, MFAB_STREAM_FOCUS, &state->stream);
  for (int i = 0; status >= 0 && i < MFAB_NCCL_GROUPS; i++)
    status = mfab_event_create(mesh->device, &state->done[i]);
  if (status < 0)
    return status;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_NCCL, hear, mesh);
  return mfab_mesh_give_outgoing(mesh, MFAB_LINK_NCCL, MFAB_MEMORY_DEVICE, 0, &state->memory);
}

static mfab_status_t open_links(mfab_mesh_t *mesh) {
  return mfab_nccl_connect(mesh, mfab_nccl_takes_part(mesh, mesh->rank) ? allocate(mesh) : MFAB_OK);
}

/* When all is well nothing is in flight, and an abort frees the communicator without waiting for a peer. */
static mfab_status_t close_links(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  if (!state)
    return MFAB_OK;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_NCCL, NULL, NULL);
  mfab_status_t status = mfab_nccl_thread_stop(state->thread);
  for (int i = 0; i < MFAB_NCCL_GROUPS; i++)
    status = mfab_first_error(status, mfab_event_destroy(mesh->device, state->done[i]));
  status = mfab_first_error(status, mfab_stream_destroy(mesh->device, state->stream));
  status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_DEVICE, state->memory));
  for (int peer = 0; state->peers && peer < mesh->size; peer++) {
    mfab_fifo_free(&state->peers[peer].sends);
    mfab_fifo_free(&state->peers[peer].receives);
  }
  mfab_fifo_free(&state->landings);
  free(state->peers);
  free(state);
  mesh->nccl = NULL;
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t ship(mfab_mesh_t *mesh, mfab_link_t *link, const void *from, uint64_t bytes) {
  mesh->nccl->unsettled = true;
  return mfab_fifo_push(&mesh->nccl->peers[link->peer].sends, &(transfer_t){(void *)from, bytes});
}

static mfab_status_t expect(mfab_mesh_t *mesh, mfab_link_t *link, mfab_landing_t parcel) {
  return mfab_fifo_push(&mesh->nccl->peers[link->peer].receives, &(transfer_t){parcel.memory, parcel.bytes});
}

/* An answer takes the peer's turn if it can. A first offer comes after all that is agreed, so it holds none
 * of that back. */
static mfab_status_t make_offer(mfab_mesh_t *mesh, int rank, uint64_t first_turn) {
  peer_t *peer = &mesh->nccl->peers[rank];
  peer->ours =
      (mfab_nccl_offer_t){.turn = peer->theirs.turn != 0 ? mesh->nccl->launched_turn + 1 : first_turn,
                          .shipped = shipped(peer),
                          .wanted = peer->receives_queued,
                          .landed = mesh->links[rank].landed};
  mfab_nccl_message_t message = {.word = MFAB_NCCL_OFFER, .offer = peer->ours};
  return mfab_group_send(mesh->group, rank, MFAB_MESSAGE_NCCL, &message, sizeof message);
}

static mfab_status_t negotiate(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  uint64_t first_turn = state->latest_turn + 1;
  state->unsettled = false;
  for (int rank = 0; rank < mesh->size; rank++) {
    peer_t *peer = &state->peers[rank];
    if (!peer->takes_part)
      continue;
    bool has_work = peer->theirs.turn != 0 || peer->sends_queued < shipped(peer);
    if (has_work && peer->ours.turn == 0 && peer->agreed.turn == 0) {
      mfab_status_t status = make_offer(mesh, rank, first_turn);
      if (status < 0)
        return status;
    }
    agree(state, peer);
    state->unsettled |= peer->ours.turn != 0 || peer->agreed.turn != 0;
  }
  return MFAB_OK;
}

/* The earliest agreed turn, unless an unanswered offer could still fall in it or before it. Else 0. */
static uint64_t ready_turn(const mfab_mesh_t *mesh) {
  uint64_t agreed = UINT64_MAX;
  uint64_t offered = UINT64_MAX;
  for (const peer_t *peer = mesh->nccl->peers; peer < mesh->nccl->peers + mesh->size; peer++) {
    if (peer->agreed.turn != 0 && peer->agreed.turn < agreed)
      agreed = peer->agreed.turn;
    if (peer->ours.turn != 0 && peer->ours.turn < offered)
      offered = peer->ours.turn;
  }
  return agreed < offered ? agreed : 0;
}

static mfab_status_t add_transfer(state_t *state, const peer_t *peer, const transfer_t *transfer,
                                  bool sends) {
  return mfab_nccl_thread_add(
      state->thread, &(mfab_nccl_transfer_t){transfer->memory, transfer->bytes, peer->nccl_rank, sends});
}

static mfab_status_t add_exchange(mfab_mesh_t *mesh, int rank) {
  state_t *state = mesh->nccl;
  peer_t *peer = &state->peers[rank];
  mfab_status_t status =
      mfab_fifo_push(&state->landings, &(landing_t){state->started, peer->agreed.receives_end, rank});
  for (; status >= 0 && peer->sends_queued < peer->agreed.sends_end; peer->sends_queued++)
    status =
        add_transfer(state, peer, mfab_fifo_at(&peer->sends, peer->sends_queued - peer->sends_landed), true);
  for (; status >= 0 && peer->receives_queued < peer->agreed.receives_end; peer->receives_queued++)
    status = add_transfer(
        state, peer, mfab_fifo_at(&peer->receives, peer->receives_queued - mesh->links[rank].landed), false);
  peer->agreed.turn = 0;
  return status;
}

static mfab_status_t launch_turn(mfab_mesh_t *mesh, uint64_t turn) {
  state_t *state = mesh->nccl;
  for (int rank = 0; rank < mesh->size; rank++) {
    mfab_status_t status = state->peers[rank].agreed.turn == turn ? add_exchange(mesh, rank) : MFAB_OK;
    if (status < 0)
      return status;
  }
  state->launched_turn = turn;
  mfab_nccl_thread_launch(state->thread, state->done[state->started++ % MFAB_NCCL_GROUPS]);
  return MFAB_OK;
}

static void land_oldest_group(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  const landing_t *landing = mfab_fifo_front(&state->landings);
  for (; landing && landing->group == state->finished; landing = mfab_fifo_front(&state->landings)) {
    mfab_link_t *link = &mesh->links[landing->peer];
    mfab_fifo_drop(&state->peers[landing->peer].receives, landing->landed - link->landed);
    link->landed = landing->landed;
    mfab_fifo_drop(&state->landings, 1);
  }
  state->finished++;
}

/* Call while the thread is idle, and so has recorded every event. */
static mfab_status_t land_finished_groups(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  while (state->finished < state->started) {
    mfab_status_t status = mesh->device->ops.event_query(state->done[state->finished % MFAB_NCCL_GROUPS]);
    if (status == MFAB_OK) /* a kernel also ends when NCCL fails, and its data is then worthless */
      status = mfab_nccl_thread_query(state->thread);
    if (status != MFAB_OK)
      return status;
    land_oldest_group(mesh);
  }
  return MFAB_OK;
}

static mfab_status_t run_exchanges(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  if (!state->thread || !mfab_mesh_awaits_nccl(mesh))
    return MFAB_OK;
  mfab_status_t status = state->unsettled ? negotiate(mesh) : MFAB_OK;
  if (status >= 0)
    status = mfab_nccl_thread_query(state->thread);
  if (status != MFAB_OK)
    return status;
  status = land_finished_groups(mesh);
  if (status < 0 || !state->unsettled || state->started - state->finished == MFAB_NCCL_GROUPS)
    return status;
  uint64_t turn = ready_turn(mesh);
  return turn != 0 ? launch_turn(mesh, turn) : MFAB_OK;
}

bool mfab_mesh_awaits_nccl(const mfab_mesh_t *mesh) {
  const state_t *state = mesh->nccl;
  return state && (state->phase != MFAB_NCCL_RUNNING || state->doubts || state->finished < state->started ||
                   (state->unsettled && state->thread));
}

/* NCCL may see a broken connection before MPI reports the death behind it. */
static mfab_status_t progress(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  if (state->doubts) {
    bool patient = mfab_clock_ns() - state->doubt.start_ns < state->doubt.span_ns;
    return patient ? MFAB_OK : mfab_fail(MFAB_ERR_NCCL, "%s", state->doubt_text);
  }
  mfab_status_t status = state->phase == MFAB_NCCL_RUNNING ? run_exchanges(mesh) : mfab_nccl_advance(mesh);
  if (status != MFAB_ERR_NCCL || mesh->trial.running || !mfab_group_tolerates_loss(mesh->group))
    return status < 0 ? status : MFAB_OK;
  (void)snprintf(state->doubt_text, sizeof state->doubt_text, "%s", mfab_last_error());
  state->doubts = true;
  state->doubt = mfab_deadline_after(mesh->device->info.timeout_s / 2);
  return MFAB_OK;
}

/* What has not landed is sent again on the new communicator. */
static mfab_status_t start_again(mfab_mesh_t *mesh) {
  state_t *state = mesh->nccl;
  state->doubts = false;
  state->unsettled = true;
  state->finished = state->started;
  mfab_fifo_drop(&state->landings, state->landings.count);
  for (int rank = 0; rank < mesh->size; rank++) {
    peer_t *peer = &state->peers[rank];
    peer->ours.turn = peer->theirs.turn = peer->agreed.turn = peer->agreed.receives_end = 0;
    peer->sends_queued = peer->sends_landed;
    peer->receives_queued = mesh->links[rank].landed;
  }
  return mfab_nccl_halt(mesh);
}

static mfab_status_t forget(mfab_mesh_t *mesh, mfab_link_t *link) {
  mesh->nccl->peers[link->peer].takes_part = false;
  return start_again(mesh);
}

/* It is taken to take part until its facts say otherwise. */
static mfab_status_t expect_peer(mfab_mesh_t *mesh, mfab_link_t *link) {
  peer_t *peer = &mesh->nccl->peers[link->peer];
  mfab_fifo_drop(&peer->sends, peer->sends.count);
  mfab_fifo_drop(&peer->receives, peer->receives.count);
  peer->sends_landed = 0;
  peer->takes_part = link->undescribed = true;
  return start_again(mesh);
}

const mfab_link_ops_t mfab_link_nccl = {open_links, close_links, ship, expect, progress, forget, expect_peer};
