#include "transport/tensors/buffers.h"
#include "local/device/carve.h"
#include "local/device/memory.h"
#include "transport/fifo.h"
#include "transport/tensors/disposal.h"
#include "transport/tensors/wire.h"

#include <stdlib.h>

enum {
  LINGER_NS = 1000000000, /* an empty buffer is kept this long, since making and mapping one is slow */
  SWEEP_NS = 50000000,
  RETRY_NS = 100000000,
  PAGE_BYTES = 2 << 20, /* a GPU's */
  SIZE_STEPS = 8,       /* between two powers of two, so that tensors of about one size share buffers */
  MOST_OVERSIZE = 4,    /* or small tensors would keep a large buffer for ever */
};

#define NOT_PACKED UINT64_MAX

typedef struct buffer {
  mfab_arena_t arena; /* its space is empty unless the buffer is held or asked for */
  void *mapping;
  bool held;
  bool leaving; /* it goes back once it is unmapped, since its peer must not free it before */
  uint64_t used_ns;
} buffer_t;

typedef struct peer {
  mfab_fifo_t buffers; /* by number; only ever added to */
  uint32_t asked;      /* the number of the open request, or 0 */
  mfab_refusal_t refusal;
  uint64_t retry_ns;
  mfab_fifo_t pieces; /* where those that await their receipts were packed */
} peer_t;

struct mfab_buffers {
  mfab_mesh_t *mesh;
  mfab_staging_t *staging;
  peer_t *peers;
  size_t held;
  size_t leaving;
  uint64_t sweep_ns;
  mfab_disposal_t disposal;
};

static buffer_t *buffer_at(const peer_t *peer, uint32_t number) {
  return mfab_fifo_at(&peer->buffers, number - 1);
}

/* Tensors that are smaller than the staging space share a buffer of about its size. */
static uint64_t size_for(const mfab_mesh_t *mesh, uint64_t tensor_bytes) {
  uint64_t padded = mfab_padded(tensor_bytes);
  uint64_t bytes = padded * mfab_max(mesh->staging_bytes / padded, 1);
  uint64_t power_of_two = (uint64_t)1 << (63 - __builtin_clzll(bytes));
  return mfab_round_up(bytes, mfab_max(power_of_two / SIZE_STEPS, PAGE_BYTES));
}

static mfab_status_t request(const mfab_buffers_t *buffers, int rank, mfab_wire_buffer_request_t message) {
  return mfab_group_send(buffers->mesh->group, rank, MFAB_MESSAGE_BUFFER_REQUEST, &message, sizeof message);
}

static mfab_status_t let_go(mfab_buffers_t *buffers, buffer_t *buffer) {
  mfab_status_t status = mfab_disposal_unmap(&buffers->disposal, buffer->mapping);
  buffers->held -= buffer->held;
  buffers->leaving -= buffer->leaving;
  mfab_arena_free(&buffer->arena);
  *buffer = (buffer_t){0};
  return status;
}

static mfab_status_t give_back(mfab_buffers_t *buffers, int rank, uint32_t number) {
  buffer_t *buffer = buffer_at(&buffers->peers[rank], number);
  bool was_mapped = buffer->mapping != NULL;
  mfab_status_t status = let_go(buffers, buffer);
  buffer->leaving = was_mapped && !mfab_disposal_is_done(&buffers->disposal);
  buffers->leaving += buffer->leaving;
  if (status < 0 || buffer->leaving)
    return status;
  return request(buffers, rank,
                 (mfab_wire_buffer_request_t){.word = MFAB_BUFFER_GIVE_BACK, .buffer = number});
}

static mfab_status_t give_back_empty(mfab_buffers_t *buffers, int rank, uint64_t empty_since_ns) {
  const peer_t *peer = &buffers->peers[rank];
  mfab_status_t status = MFAB_OK;
  for (uint32_t number = 1; status >= 0 && number <= peer->buffers.count; number++) {
    const buffer_t *buffer = buffer_at(peer, number);
    if (buffer->held && buffer->arena.count == 0 && buffer->used_ns <= empty_since_ns)
      status = give_back(buffers, rank, number);
  }
  return status;
}

static mfab_status_t give_back_unmapped(mfab_buffers_t *buffers) {
  mfab_status_t status = MFAB_OK;
  if (buffers->leaving == 0 || !mfab_disposal_is_done(&buffers->disposal))
    return MFAB_OK;
  for (int rank = 0; rank < buffers->mesh->size; rank++)
    for (uint32_t number = 1; status >= 0 && number <= buffers->peers[rank].buffers.count; number++)
      if (buffer_at(&buffers->peers[rank], number)->leaving)
        status = give_back(buffers, rank, number);
  return status;
}

static void note_refusal(peer_t *peer, mfab_refusal_t refusal) {
  peer->refusal = refusal;
  peer->retry_ns = mfab_clock_ns() + RETRY_NS;
}

static mfab_status_t accept_buffer(mfab_buffers_t *buffers, int rank, uint32_t number,
                                   const mfab_share_t *share) {
  mfab_mesh_t *mesh = buffers->mesh;
  peer_t *peer = &buffers->peers[rank];
  buffer_t *buffer = buffer_at(peer, number);
  mfab_status_t status = MFAB_OK;
  if (mfab_link_is_mapped(&mesh->links[rank])) {
    if (!mfab_range_holds((mfab_range_t){0, share->allocation_bytes},
                          (mfab_range_t){share->offset, buffer->arena.space.bytes}))
      return mfab_fail_malformed(rank, "a receive buffer lies outside its allocation");
    status = mfab_memory_map(mesh->device, share, &buffer->mapping);
  }
  if (status == MFAB_EMPTY) {
    note_refusal(peer, MFAB_REFUSAL_UNMAPPED);
    return give_back(buffers, rank, number);
  }
  if (status < 0)
    return status;
  buffer->held = true;
  buffer->used_ns = mfab_clock_ns();
  buffers->held++;
  peer->refusal = MFAB_REFUSAL_NONE;
  return MFAB_OK;
}

static void free_pieces(mfab_buffers_t *buffers, int rank, size_t count) {
  mfab_fifo_t *pieces = &buffers->peers[rank].pieces;
  for (size_t i = 0; i < count; i++) {
    uint64_t offset = *(uint64_t *)mfab_fifo_at(pieces, i);
    if (offset != NOT_PACKED)
      mfab_staging_free_packing(buffers->staging, rank, offset);
  }
  mfab_fifo_drop(pieces, count);
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_buffers_t *buffers = context;
  const mfab_wire_buffer_grant_t *grant = body;
  peer_t *peer = &buffers->peers[rank];
  if (bytes != sizeof *grant || grant->word > MFAB_BUFFER_RECEIPT || grant->pieces > peer->pieces.count)
    return mfab_fail_malformed(rank, "its word on a receive buffer is out of range");
  if (grant->word == MFAB_BUFFER_RECEIPT) {
    free_pieces(buffers, rank, grant->pieces);
    return MFAB_OK;
  }
  uint32_t number = peer->asked;
  if (number == 0)
    return mfab_fail_malformed(rank, "it answers for a receive buffer that was not asked for");
  peer->asked = 0;
  if (grant->word == MFAB_BUFFER_GRANTED)
    return accept_buffer(buffers, rank, number, &grant->share);
  note_refusal(peer, grant->word == MFAB_BUFFER_CLOSING ? MFAB_REFUSAL_CLOSING : MFAB_REFUSAL_NO_MEMORY);
  return let_go(buffers, buffer_at(peer, number));
}

mfab_status_t mfab_buffers_open(mfab_mesh_t *mesh, mfab_staging_t *staging, mfab_buffers_t **buffers) {
  mfab_buffers_t *made = *buffers = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the receive buffers");
  *made = (mfab_buffers_t){
      .mesh = mesh, .staging = staging, .peers = calloc((size_t)mesh->size, sizeof *made->peers)};
  mfab_disposal_open(&made->disposal, mesh->device);
  if (!made->peers)
    return mfab_fail_memory("the receive buffers");
  for (int rank = 0; rank < mesh->size; rank++)
    made->peers[rank] = (peer_t){.buffers = MFAB_FIFO_OF(buffer_t), .pieces = MFAB_FIFO_OF(uint64_t)};
  mfab_group_listen(mesh->group, MFAB_MESSAGE_BUFFER_GRANT, hear, made);
  return MFAB_OK;
}

mfab_status_t mfab_buffers_forget(mfab_buffers_t *buffers, int rank) {
  peer_t *peer = &buffers->peers[rank];
  mfab_status_t status = MFAB_OK;
  for (uint32_t number = 1; number <= peer->buffers.count; number++)
    status = mfab_first_error(status, let_go(buffers, buffer_at(peer, number)));
  free_pieces(buffers, rank, peer->pieces.count);
  mfab_fifo_free(&peer->buffers);
  mfab_fifo_free(&peer->pieces);
  *peer = (peer_t){.buffers = MFAB_FIFO_OF(buffer_t), .pieces = MFAB_FIFO_OF(uint64_t)};
  return status;
}

mfab_status_t mfab_buffers_close(mfab_buffers_t *buffers) {
  mfab_status_t status = MFAB_OK;
  mfab_group_listen(buffers->mesh->group, MFAB_MESSAGE_BUFFER_GRANT, NULL, NULL);
  for (int rank = 0; buffers->peers && rank < buffers->mesh->size; rank++)
    status = mfab_first_error(status, mfab_buffers_forget(buffers, rank));
  status = mfab_first_error(status, mfab_disposal_close(&buffers->disposal));
  free(buffers->peers);
  free(buffers);
  return status;
}

/* The lowest number wins, so that the buffers that a burst added fall empty. */
mfab_status_t mfab_buffers_take(mfab_buffers_t *buffers, int rank, uint64_t bytes, mfab_room_t *room) {
  const peer_t *peer = &buffers->peers[rank];
  uint64_t padded = mfab_padded(bytes);
  uint64_t largest = MOST_OVERSIZE * size_for(buffers->mesh, bytes);
  for (uint32_t number = 1; number <= peer->buffers.count; number++) {
    buffer_t *buffer = buffer_at(peer, number);
    mfab_range_t gap = mfab_arena_room(&buffer->arena, padded);
    if (!buffer->held || gap.bytes < padded || buffer->arena.space.bytes > largest)
      continue;
    mfab_status_t status = mfab_arena_take(&buffer->arena, (mfab_range_t){gap.offset, padded}, 1);
    if (status >= 0)
      *room = (mfab_room_t){.range = {gap.offset, bytes}, .buffer = number};
    return status;
  }
  return MFAB_FULL;
}

void mfab_buffers_release(mfab_buffers_t *buffers, int rank, mfab_room_t room) {
  buffer_t *buffer = buffer_at(&buffers->peers[rank], room.buffer);
  mfab_arena_release(&buffer->arena, room.range.offset);
  buffer->used_ns = mfab_clock_ns();
}

unsigned char *mfab_buffers_mapping(const mfab_buffers_t *buffers, int rank, mfab_room_t room) {
  return (unsigned char *)buffer_at(&buffers->peers[rank], room.buffer)->mapping + room.range.offset;
}

mfab_status_t mfab_buffers_ask(mfab_buffers_t *buffers, int rank, uint64_t bytes) {
  peer_t *peer = &buffers->peers[rank];
  if (peer->asked != 0 || mfab_clock_ns() < peer->retry_ns)
    return MFAB_OK;
  mfab_status_t status = give_back_empty(buffers, rank, UINT64_MAX);
  uint32_t number = 1;
  while (number <= peer->buffers.count && (buffer_at(peer, number)->held || buffer_at(peer, number)->leaving))
    number++;
  if (status < 0 || number > MFAB_MOST_BUFFERS)
    return status;
  if (number > peer->buffers.count)
    status = mfab_fifo_push(&peer->buffers, &(buffer_t){0});
  if (status < 0)
    return status;
  mfab_range_t space = {0, size_for(buffers->mesh, bytes)};
  buffer_at(peer, number)->arena.space = space;
  peer->asked = number;
  return request(buffers, rank, (mfab_wire_buffer_request_t){MFAB_BUFFER_ASK, number, space});
}

mfab_refusal_t mfab_buffers_refusal(const mfab_buffers_t *buffers, int rank) {
  return buffers->peers[rank].refusal;
}

uint64_t mfab_buffers_in_use(const mfab_buffers_t *buffers, int rank) {
  const peer_t *peer = &buffers->peers[rank];
  uint64_t bytes = 0;
  for (uint32_t number = 1; number <= peer->buffers.count; number++) {
    const mfab_arena_t *arena = &buffer_at(peer, number)->arena;
    bytes += arena->count > 0 ? arena->space.bytes : 0;
  }
  return bytes;
}

mfab_status_t mfab_buffers_begin_piece(mfab_buffers_t *buffers, int rank, uint64_t bytes,
                                       unsigned char **to) {
  mfab_fifo_t *pieces = &buffers->peers[rank].pieces;
  uint64_t offset = NOT_PACKED;
  if (pieces->count == MFAB_PIECES_IN_FLIGHT)
    return MFAB_FULL;
  mfab_status_t status = to ? mfab_staging_take_packing(buffers->staging, rank, bytes, &offset, to) : MFAB_OK;
  return status != MFAB_OK ? status : mfab_fifo_push(pieces, &offset);
}

/* The message goes first, so that the peer expects the bytes by the time that they come. */
mfab_status_t mfab_buffers_ship_piece(mfab_buffers_t *buffers, int rank, mfab_room_t piece,
                                      const void *from) {
  mfab_link_t *link = &buffers->mesh->links[rank];
  mfab_status_t status =
      request(buffers, rank, (mfab_wire_buffer_request_t){MFAB_BUFFER_PIECE, piece.buffer, piece.range});
  return status < 0 ? status : link->ops->ship(buffers->mesh, link, from, piece.range.bytes);
}

mfab_status_t mfab_buffers_progress(mfab_buffers_t *buffers) {
  mfab_status_t status = give_back_unmapped(buffers);
  if (status < 0 || buffers->held == 0)
    return status;
  uint64_t now_ns = mfab_clock_ns();
  if (now_ns < mfab_max(buffers->sweep_ns, LINGER_NS))
    return MFAB_OK;
  buffers->sweep_ns = now_ns + SWEEP_NS;
  for (int rank = 0; status >= 0 && rank < buffers->mesh->size; rank++)
    status = give_back_empty(buffers, rank, now_ns - LINGER_NS);
  return status;
}
