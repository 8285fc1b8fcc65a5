/* The mpi and zmq links, whose parcels go by the group's carrier. A GPU rank's pass through pinned memory,
 * since the carrier may not know CUDA. */
#include "transport/fifo.h"
#include "transport/group/group_state.h"
#include "transport/links/windows.h"

#include <stdlib.h>

typedef struct piece {
  mfab_transfer_t transfer;
  mfab_landing_t place; /* or, for a send, where its bytes are */
  bool ends_parcel;
} piece_t;

typedef struct peer {
  mfab_fifo_t sends;
  mfab_fifo_t receives;
  uint64_t received;  /* parcels */
  uint64_t uploading; /* those that land when the event is reached */
} peer_t;

typedef struct mfab_host_links {
  unsigned char *memory;
  peer_t *peers;
  size_t pieces;
  mfab_event_t uploaded;
  bool unmarked; /* parcels were received since the event was recorded */
  bool marked;
} state_t;

static mfab_status_t open_links(mfab_mesh_t *mesh) {
  bool on_gpu = mfab_device_is_gpu(mesh->device);
  state_t *state = mesh->host_links = calloc(1, sizeof *state);
  if (!state || !(state->peers = calloc((size_t)mesh->size, sizeof *state->peers)))
    return mfab_fail_memory("the links through the host");
  for (int peer = 0; peer < mesh->size; peer++)
    state->peers[peer].sends = state->peers[peer].receives = MFAB_FIFO_OF(piece_t);
  mfab_status_t status = mfab_event_create(mesh->device, &state->uploaded);
  if (status >= 0)
    status = mfab_mesh_give_outgoing(mesh, mfab_host_link_kind(mesh->topology), MFAB_MEMORY_PINNED, on_gpu,
                                     &state->memory);
  for (int peer = 0; status >= 0 && on_gpu && peer < mesh->size; peer++)
    if (mesh->links[peer].ops == &mfab_link_host)
      mesh->links[peer].bounce = mesh->links[peer].outgoing + mesh->parcel_window_bytes;
  return status;
}

/* Sends that the peer has answered are done, and only need freeing. Receives remain only after a failure. */
static mfab_status_t abandon_all(mfab_mesh_t *mesh, int peer, mfab_fifo_t *pieces) {
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; i < pieces->count; i++) {
    piece_t *piece = mfab_fifo_at(pieces, i);
    if (piece->transfer.pending)
      status = mfab_first_error(status, mesh->group->carrier->abandon(mesh->group, peer, &piece->transfer));
    mesh->host_links->pieces -= !piece->transfer.pending;
  }
  mfab_fifo_free(pieces);
  return status;
}

static mfab_status_t forget(mfab_mesh_t *mesh, mfab_link_t *link) {
  peer_t *peer = &mesh->host_links->peers[link->peer];
  mfab_status_t status = abandon_all(mesh, link->peer, &peer->sends);
  return mfab_first_error(status, abandon_all(mesh, link->peer, &peer->receives));
}

static mfab_status_t expect_peer(mfab_mesh_t *mesh, mfab_link_t *link) {
  mesh->host_links->peers[link->peer] =
      (peer_t){.sends = MFAB_FIFO_OF(piece_t), .receives = MFAB_FIFO_OF(piece_t)};
  return MFAB_OK;
}

static mfab_status_t close_links(mfab_mesh_t *mesh) {
  state_t *state = mesh->host_links;
  if (!state)
    return MFAB_OK;
  mfab_status_t status = mfab_event_destroy(mesh->device, state->uploaded);
  for (int peer = 0; state->peers && peer < mesh->size; peer++)
    status = mfab_first_error(status, forget(mesh, &mesh->links[peer]));
  mesh->mpi_unfinished = state->pieces > 0 && mfab_group_health(mesh->group) < 0;
  if (!mesh->mpi_unfinished)
    status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, state->memory));
  free(state->peers);
  free(state);
  mesh->host_links = NULL;
  return status;
}

static mfab_status_t start(mfab_mesh_t *mesh, int peer, bool sends, mfab_landing_t parcel) {
  mfab_fifo_t *pieces =
      sends ? &mesh->host_links->peers[peer].sends : &mesh->host_links->peers[peer].receives;
  mfab_group_t *group = mesh->group;
  uint64_t most = group->carrier->most_parcel_bytes;
  mfab_status_t status = mfab_fifo_reserve(pieces, parcel.bytes / most + 1);
  for (uint64_t done = 0; status >= 0 && done < parcel.bytes; done += most) {
    bool last = parcel.bytes - done <= most;
    mfab_range_t part = {done, last ? parcel.bytes - done : most};
    piece_t piece = {.place = mfab_landing_part(parcel, part), .ends_parcel = last};
    unsigned char *at = piece.place.bounce ? piece.place.bounce : piece.place.memory;
    piece.transfer = (mfab_transfer_t){.place = at, .bytes = part.bytes};
    status = sends ? group->carrier->send(group, peer, MFAB_LOAD_PARCEL, at, part.bytes, &piece.transfer)
                   : group->carrier->receive(group, peer, &piece.transfer);
    if (status != MFAB_OK)
      continue;
    *(piece_t *)mfab_fifo_at(pieces, pieces->count++) = piece;
    mesh->host_links->pieces++;
  }
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t ship(mfab_mesh_t *mesh, mfab_link_t *link, const void *from, uint64_t bytes) {
  return start(mesh, link->peer, true, (mfab_landing_t){(unsigned char *)from, NULL, bytes});
}

static mfab_status_t expect(mfab_mesh_t *mesh, mfab_link_t *link, mfab_landing_t parcel) {
  return start(mesh, link->peer, false, parcel);
}

/* MFAB_OK if the oldest piece was done, and is now in `*piece`. */
static mfab_status_t take_done(mfab_mesh_t *mesh, int peer, mfab_fifo_t *pieces, piece_t *piece) {
  piece_t *oldest = mfab_fifo_front(pieces);
  mfab_status_t status = MFAB_OK;
  if (oldest && oldest->transfer.pending)
    status = mesh->group->carrier->test(mesh->group, peer, &oldest->transfer);
  if (oldest && (!oldest->transfer.pending || status != MFAB_OK)) {
    *piece = *oldest;
    mfab_fifo_drop(pieces, 1);
    mesh->host_links->pieces--;
    return status;
  }
  return MFAB_EMPTY;
}

static mfab_status_t accept_piece(mfab_mesh_t *mesh, mfab_link_t *link, piece_t piece) {
  if (piece.transfer.bytes != piece.place.bytes)
    return mfab_fail_malformed(link->peer, "a parcel is shorter than it announced");
  mesh->host_links->peers[link->peer].received += piece.ends_parcel;
  mesh->host_links->unmarked = true;
  if (!piece.place.bounce)
    return MFAB_OK;
  return mesh->device->ops.copy(piece.place.memory, piece.place.bounce, piece.place.bytes,
                                mesh->focus_stream);
}

static mfab_status_t receive(mfab_mesh_t *mesh, mfab_link_t *link) {
  for (;;) {
    piece_t piece = {0};
    mfab_status_t status = take_done(mesh, link->peer, &mesh->host_links->peers[link->peer].receives, &piece);
    if (status < 0)
      return mfab_fail(status, "receiving from rank %d: %s", link->peer, mfab_last_error());
    if (status != MFAB_OK)
      return MFAB_OK;
    status = accept_piece(mesh, link, piece);
    if (status < 0)
      return status;
  }
}

static mfab_status_t land_uploads(mfab_mesh_t *mesh) {
  state_t *state = mesh->host_links;
  mfab_status_t status = MFAB_OK;
  if (state->unmarked && !state->marked) {
    for (int peer = 0; peer < mesh->size; peer++)
      state->peers[peer].uploading = state->peers[peer].received;
    status = mesh->device->ops.event_record(state->uploaded, mesh->focus_stream);
    state->unmarked = false;
    state->marked = true;
  }
  if (status < 0 || !state->marked)
    return status;
  status = mesh->device->ops.event_query(state->uploaded);
  if (status != MFAB_OK)
    return status;
  state->marked = false;
  for (int peer = 0; peer < mesh->size; peer++)
    if (mesh->links[peer].ops == &mfab_link_host && !mesh->links[peer].lost)
      mesh->links[peer].landed = state->peers[peer].uploading;
  return MFAB_OK;
}

static mfab_status_t progress(mfab_mesh_t *mesh) {
  state_t *state = mesh->host_links;
  size_t pieces = state->pieces;
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && state->pieces > 0 && peer < mesh->size; peer++) {
    piece_t piece;
    do
      status = take_done(mesh, peer, &state->peers[peer].sends, &piece);
    while (status == MFAB_OK);
    if (status >= 0 && !mesh->group->members[peer].unreachable)
      status = receive(mesh, &mesh->links[peer]);
  }
  if (state->pieces < pieces)
    mfab_group_note_movement(mesh->group);
  return status < 0 ? status : land_uploads(mesh);
}

const mfab_link_ops_t mfab_link_host = {open_links, close_links, ship, expect, progress, forget, expect_peer};
