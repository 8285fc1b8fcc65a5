#include "transport/tensors/buffer_pool.h"
#include "local/focus/borrowed.h"
#include "transport/fifo.h"
#include "transport/tensors/disposal.h"
#include "transport/tensors/wire.h"

#include <stdlib.h>

typedef struct buffer {
  unsigned char *memory; /* null for a number that is free */
  uint64_t bytes;
  uint64_t ticket; /* of its last piece */
} buffer_t;

typedef struct peer {
  mfab_fifo_t buffers; /* by number; only ever added to */
  size_t held;
  unsigned char *bounce; /* a place for each piece in flight, while a link that needs one has buffers */
  uint64_t pieces_heard;
  uint64_t pieces_answered;
  uint64_t tickets[MFAB_PIECES_IN_FLIGHT];
} peer_t;

struct mfab_buffer_pool {
  mfab_mesh_t *mesh;
  peer_t *peers;
  uint64_t unanswered;
  bool turns_away;
  mfab_disposal_t disposal;
};

static buffer_t *find(const peer_t *peer, uint32_t number) {
  buffer_t *buffer =
      number >= 1 && number <= peer->buffers.count ? mfab_fifo_at(&peer->buffers, number - 1) : NULL;
  return buffer && buffer->memory ? buffer : NULL;
}

static mfab_status_t tell(const mfab_buffer_pool_t *pool, int rank, mfab_wire_buffer_grant_t message) {
  return mfab_group_send(pool->mesh->group, rank, MFAB_MESSAGE_BUFFER_GRANT, &message, sizeof message);
}

static mfab_status_t free_bounce(mfab_buffer_pool_t *pool, peer_t *peer) {
  unsigned char *bounce = peer->bounce;
  peer->bounce = NULL;
  return mfab_disposal_free(&pool->disposal, MFAB_MEMORY_PINNED, bounce);
}

static mfab_status_t free_buffer(mfab_buffer_pool_t *pool, peer_t *peer, buffer_t *buffer) {
  mfab_borrowed_remove(pool->mesh->device->borrowed, buffer->memory);
  mfab_status_t status = mfab_disposal_free(&pool->disposal, MFAB_MEMORY_SHAREABLE, buffer->memory);
  *buffer = (buffer_t){0};
  peer->held--;
  return peer->held > 0 ? status : mfab_first_error(status, free_bounce(pool, peer));
}

/* MFAB_FULL if the memory cannot be had. */
static mfab_status_t make_buffer(mfab_buffer_pool_t *pool, int rank, buffer_t *buffer, uint64_t bytes,
                                 mfab_share_t *share) {
  mfab_mesh_t *mesh = pool->mesh;
  mfab_device_t *device = mesh->device;
  const mfab_link_t *link = &mesh->links[rank];
  peer_t *peer = &pool->peers[rank];
  if (mfab_memory_alloc(device, MFAB_MEMORY_SHAREABLE, bytes, (void **)&buffer->memory) < 0)
    return MFAB_FULL;
  buffer->bytes = bytes;
  peer->held++;
  mfab_status_t status = mfab_borrowed_add(device->borrowed, buffer->memory, bytes);
  if (status >= 0 && link->bounce && !peer->bounce)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED,
                               MFAB_PIECES_IN_FLIGHT * mfab_piece_bytes(mesh->staging_bytes),
                               (void **)&peer->bounce);
  if (status >= 0 && mfab_link_is_mapped(link))
    status = device->ops.share(device, buffer->memory, bytes, share);
  return status >= 0 ? MFAB_OK : mfab_first_error(MFAB_FULL, free_buffer(pool, peer, buffer));
}

static mfab_status_t hear_ask(mfab_buffer_pool_t *pool, int rank, const mfab_wire_buffer_request_t *request) {
  peer_t *peer = &pool->peers[rank];
  if (request->buffer == 0 || request->buffer > mfab_min(peer->buffers.count + 1, MFAB_MOST_BUFFERS) ||
      find(peer, request->buffer))
    return mfab_fail_malformed(rank, "its request for a receive buffer is out of turn");
  mfab_status_t status =
      request->buffer > peer->buffers.count ? mfab_fifo_push(&peer->buffers, &(buffer_t){0}) : MFAB_OK;
  if (status < 0)
    return status;
  mfab_wire_buffer_grant_t grant = {.word = MFAB_BUFFER_CLOSING};
  if (!pool->turns_away) {
    buffer_t *buffer = mfab_fifo_at(&peer->buffers, request->buffer - 1);
    status = make_buffer(pool, rank, buffer, request->range.bytes, &grant.share);
    grant.word = status == MFAB_OK ? MFAB_BUFFER_GRANTED : MFAB_BUFFER_NO_MEMORY;
  }
  return status < 0 ? status : tell(pool, rank, grant);
}

static mfab_status_t hear_piece(mfab_buffer_pool_t *pool, int rank, buffer_t *buffer, mfab_range_t piece) {
  mfab_mesh_t *mesh = pool->mesh;
  mfab_link_t *link = &mesh->links[rank];
  peer_t *peer = &pool->peers[rank];
  uint64_t most_bytes = mfab_piece_bytes(mesh->staging_bytes);
  if (mfab_link_is_mapped(link) || peer->pieces_heard - peer->pieces_answered == MFAB_PIECES_IN_FLIGHT ||
      piece.bytes > most_bytes || !mfab_range_holds((mfab_range_t){0, buffer->bytes}, piece))
    return mfab_fail_malformed(rank, "a piece is out of turn, or lies outside its receive buffer");
  size_t slot = peer->pieces_heard % MFAB_PIECES_IN_FLIGHT;
  mfab_landing_t place = {buffer->memory + piece.offset,
                          peer->bounce ? peer->bounce + slot * most_bytes : NULL, piece.bytes};
  mfab_status_t status =
      mfab_link_expect_in(mesh, link, place, (mfab_range_t){0, piece.bytes}, &buffer->ticket);
  if (status < 0)
    return status;
  peer->tickets[slot] = buffer->ticket;
  peer->pieces_heard++;
  pool->unanswered++;
  return MFAB_OK;
}

static bool is_filling(const mfab_buffer_pool_t *pool, int rank, const buffer_t *buffer) {
  return buffer->ticket > pool->mesh->links[rank].landed;
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_buffer_pool_t *pool = context;
  const mfab_wire_buffer_request_t *request = body;
  peer_t *peer = &pool->peers[rank];
  if (bytes != sizeof *request || request->word > MFAB_BUFFER_GIVE_BACK || rank == pool->mesh->rank)
    return mfab_fail_malformed(rank, "its word on a receive buffer is out of range");
  if (request->word == MFAB_BUFFER_ASK)
    return hear_ask(pool, rank, request);
  buffer_t *buffer = find(peer, request->buffer);
  if (!buffer)
    return mfab_fail_malformed(rank, "it names a receive buffer that it does not hold");
  if (request->word == MFAB_BUFFER_PIECE)
    return hear_piece(pool, rank, buffer, request->range);
  if (is_filling(pool, rank, buffer))
    return mfab_fail_malformed(rank, "it gives back a receive buffer that it is filling");
  return free_buffer(pool, peer, buffer);
}

mfab_status_t mfab_buffer_pool_open(mfab_mesh_t *mesh, mfab_buffer_pool_t **pool) {
  mfab_buffer_pool_t *made = *pool = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the receive buffers");
  *made = (mfab_buffer_pool_t){.mesh = mesh, .peers = calloc((size_t)mesh->size, sizeof *made->peers)};
  mfab_disposal_open(&made->disposal, mesh->device);
  if (!made->peers)
    return mfab_fail_memory("the receive buffers");
  for (int rank = 0; rank < mesh->size; rank++)
    made->peers[rank].buffers = MFAB_FIFO_OF(buffer_t);
  mfab_group_listen(mesh->group, MFAB_MESSAGE_BUFFER_REQUEST, hear, made);
  return MFAB_OK;
}

void mfab_buffer_pool_disconnect(mfab_buffer_pool_t *pool) {
  mfab_group_listen(pool->mesh->group, MFAB_MESSAGE_BUFFER_REQUEST, NULL, NULL);
}

static mfab_status_t free_buffers(mfab_buffer_pool_t *pool, int rank, bool link_may_write) {
  peer_t *peer = &pool->peers[rank];
  mfab_status_t status = MFAB_OK;
  for (uint32_t number = 1; number <= peer->buffers.count; number++) {
    buffer_t *buffer = find(peer, number);
    if (buffer && !(link_may_write && is_filling(pool, rank, buffer)))
      status = mfab_first_error(status, free_buffer(pool, peer, buffer));
  }
  return status;
}

mfab_status_t mfab_buffer_pool_close(mfab_buffer_pool_t *pool) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; pool->peers && rank < pool->mesh->size; rank++) {
    status = mfab_first_error(status, free_buffers(pool, rank, pool->mesh->mpi_unfinished));
    mfab_fifo_free(&pool->peers[rank].buffers);
  }
  status = mfab_first_error(status, mfab_disposal_close(&pool->disposal));
  free(pool->peers);
  free(pool);
  return status;
}

mfab_status_t mfab_buffer_pool_forget(mfab_buffer_pool_t *pool, int rank) {
  peer_t *peer = &pool->peers[rank];
  pool->unanswered -= peer->pieces_heard - peer->pieces_answered;
  peer->pieces_answered = peer->pieces_heard;
  return free_buffers(pool, rank, pool->mesh->links[rank].through_host);
}

mfab_status_t mfab_buffer_pool_vacate(mfab_buffer_pool_t *pool, int rank, mfab_fifo_t *remains) {
  peer_t *peer = &pool->peers[rank];
  for (; peer->buffers.count > 0; mfab_fifo_drop(&peer->buffers, 1)) {
    const buffer_t *buffer = mfab_fifo_front(&peer->buffers);
    mfab_status_t status = mfab_remains_add(remains, (mfab_remnant_t){buffer->memory, buffer->memory, false});
    if (status < 0)
      return status;
  }
  peer->held = 0;
  return mfab_first_error(mfab_buffer_pool_forget(pool, rank), free_bounce(pool, peer));
}

mfab_landing_t mfab_buffer_pool_find(const mfab_buffer_pool_t *pool, int rank, uint32_t number) {
  const buffer_t *buffer = find(&pool->peers[rank], number);
  return buffer ? (mfab_landing_t){buffer->memory, NULL, buffer->bytes} : (mfab_landing_t){0};
}

mfab_status_t mfab_buffer_pool_progress(mfab_buffer_pool_t *pool) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && pool->unanswered > 0 && rank < pool->mesh->size; rank++) {
    peer_t *peer = &pool->peers[rank];
    uint32_t landed = 0;
    while (peer->pieces_answered < peer->pieces_heard &&
           peer->tickets[peer->pieces_answered % MFAB_PIECES_IN_FLIGHT] <= pool->mesh->links[rank].landed) {
      peer->pieces_answered++;
      landed++;
    }
    pool->unanswered -= landed;
    if (landed > 0)
      status = tell(pool, rank, (mfab_wire_buffer_grant_t){.word = MFAB_BUFFER_RECEIPT, .pieces = landed});
  }
  return status;
}

void mfab_buffer_pool_turn_away(mfab_buffer_pool_t *pool) {
  pool->turns_away = true;
}
