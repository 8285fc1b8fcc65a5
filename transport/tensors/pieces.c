/* Copies one tensor into a receive buffer: by one gather on a mapped link, and else in pieces, so that the
 * memory for packing and for bounces does not grow with the tensor. */
#include "transport/tensors/sender_state.h"
#include "transport/tensors/wire.h"

/* The longest part of a gather that starts `done` bytes in, has at most `most`, and is itself a box. */
static mfab_gather_job_t cut_piece(const mfab_gather_job_t *whole, uint64_t done, uint64_t most) {
  mfab_gather_job_t piece = *whole;
  uint64_t within_run = done % whole->run_bytes;
  piece.from = mfab_gather_run_start(whole, done / whole->run_bytes) + within_run;
  if (whole->dims == 0 || whole->run_bytes >= most) {
    piece.dims = 0;
    piece.bytes = piece.run_bytes = mfab_min(most, whole->run_bytes - within_run);
    return piece;
  }
  uint32_t dim = 0;
  uint64_t slab_bytes = whole->run_bytes;
  while (dim + 1 < whole->dims && whole->sides[dim] <= most / slab_bytes)
    slab_bytes *= whole->sides[dim++];
  uint64_t slabs_left = whole->sides[dim] - done / slab_bytes % whole->sides[dim];
  piece.dims = dim + 1;
  piece.bytes = mfab_min(most / slab_bytes, slabs_left) * slab_bytes;
  return piece;
}

static mfab_status_t gather_piece(mfab_sender_t *sender, peer_t *peer, const mfab_gather_job_t *piece) {
  mfab_mesh_t *mesh = sender->mesh;
  mfab_gather_job_t *job = &sender->jobs[sender->next_job];
  *job = *piece;
  sender->next_job = (sender->next_job + 1) % sender->job_count;
  sender->jobs_in_use++;
  peer->jobs = 1;
  mfab_status_t status = mfab_gather(mesh->device, job, 1, job->bytes, mesh->focus_stream);
  return status < 0 ? status : mfab_mark_place(&sender->marks, mesh->focus_stream, &peer->packed);
}

static mfab_status_t begin_piece(mfab_sender_t *sender, const send_t *send) {
  const mfab_link_t *link = &sender->mesh->links[send->peer];
  peer_t *peer = &sender->peers[send->peer];
  bool in_place = link->ships_in_place && can_ship_in_place(send);
  if (!in_place && sender->jobs_in_use == sender->job_count)
    return MFAB_FULL;
  mfab_gather_job_t piece = mfab_gather_plan(&send->item.tensor, send->bytes, NULL);
  mfab_status_t status = MFAB_OK;
  if (mfab_link_is_mapped(link)) {
    piece.to = mfab_buffers_mapping(sender->buffers, send->peer, send->parcel);
  } else {
    piece = cut_piece(&piece, peer->moved_bytes, mfab_piece_bytes(sender->mesh->staging_bytes));
    status = mfab_buffers_begin_piece(sender->buffers, send->peer, piece.bytes, in_place ? NULL : &piece.to);
  }
  if (status != MFAB_OK)
    return status;
  peer->piece_bytes = piece.bytes;
  peer->parcel_source = in_place ? piece.from : piece.to;
  return in_place ? MFAB_OK : gather_piece(sender, peer, &piece);
}

static mfab_status_t finish_piece(mfab_sender_t *sender, const send_t *send) {
  peer_t *peer = &sender->peers[send->peer];
  mfab_status_t status = mfab_mark_query(&sender->marks, peer->packed);
  if (status != MFAB_OK)
    return status;
  mfab_mark_drop(&sender->marks, peer->packed);
  peer->packed = NULL;
  sender->jobs_in_use -= peer->jobs;
  peer->jobs = 0;
  mfab_room_t piece = send->parcel;
  piece.range = (mfab_range_t){piece.range.offset + peer->moved_bytes, peer->piece_bytes};
  peer->moved_bytes += peer->piece_bytes;
  peer->piece_bytes = 0;
  sender->mesh->traffic.parcels_sent++;
  if (mfab_link_is_mapped(&sender->mesh->links[send->peer]))
    return MFAB_OK;
  return mfab_buffers_ship_piece(sender->buffers, send->peer, piece, peer->parcel_source);
}

mfab_status_t mfab_sender_move_pieces(mfab_sender_t *sender, const send_t *send) {
  peer_t *peer = &sender->peers[send->peer];
  mfab_status_t status = MFAB_OK;
  while (status == MFAB_OK && peer->moved_bytes < send->bytes)
    status = peer->piece_bytes == 0 ? begin_piece(sender, send) : finish_piece(sender, send);
  if (status == MFAB_OK)
    peer->moved_bytes = 0;
  return status;
}
