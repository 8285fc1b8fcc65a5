#include "transport/tensors/staging.h"
#include "local/device/carve.h"
#include "local/device/memory.h"
#include "local/error.h"
#include "transport/fifo.h"
#include "transport/tensors/wire.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>
#include <sys/queue.h>

enum {
  LINGER_NS = 20000000, /* an empty block is kept this long, so that a stream of tensors asks only once */
  PACKED_AT_ONCE = 2,   /* parcels of the greatest size */
};

typedef enum tenure { TENURE_NONE, TENURE_ASKED, TENURE_HELD } tenure_t;

/* Mapping costs far more than asking, so a block stays mapped after it is given back. */
typedef struct mapping {
  uint32_t block;
  void *memory;
} mapping_t;

typedef struct peer {
  LIST_ENTRY(peer) link; /* while it holds a block */
  tenure_t tenure;
  bool crowded; /* others wait for the block, so it takes no parcel but its first */
  bool used;
  bool awaits_window;
  uint64_t used_ns;
  mfab_arena_t block;
  unsigned char *memory; /* the block, on a mapped link */
  mfab_fifo_t mappings;
  mfab_fifo_t packed; /* offsets in the shared space, of the parcels that await their receipts */
} peer_t;

typedef struct packing_space {
  mfab_memory_kind_t kind;
  unsigned char *memory; /* made when it is first needed */
  mfab_arena_t arena;
} packing_space_t;

struct mfab_staging {
  mfab_mesh_t *mesh;
  peer_t *peers;
  LIST_HEAD(, peer) holders;
  packing_space_t spaces[2]; /* by whether the link goes through the host */
};

static mfab_arena_t *window_at(const mfab_staging_t *staging, int rank) {
  return &staging->mesh->links[rank].arenas[MFAB_FLOW_TENSORS];
}

static packing_space_t *space_for(mfab_staging_t *staging, int rank) {
  return &staging->spaces[staging->mesh->links[rank].through_host];
}

static mfab_status_t request(const mfab_staging_t *staging, int rank, mfab_request_word_t word) {
  mfab_wire_request_t message = {word};
  return mfab_group_send(staging->mesh->group, rank, MFAB_MESSAGE_STAGING_REQUEST, &message, sizeof message);
}

static mfab_status_t map_block(mfab_staging_t *staging, int rank, const mfab_wire_grant_t *grant) {
  mfab_mesh_t *mesh = staging->mesh;
  peer_t *peer = &staging->peers[rank];
  for (size_t i = 0; i < peer->mappings.count; i++) {
    const mapping_t *known = mfab_fifo_at(&peer->mappings, i);
    peer->memory = known->memory;
    if (known->block == grant->number)
      return MFAB_OK;
  }
  if (!mfab_range_holds((mfab_range_t){0, grant->share.allocation_bytes},
                        (mfab_range_t){grant->share.offset, mesh->staging_bytes}))
    return mfab_fail_malformed(rank, "a staging block lies outside its allocation");
  mapping_t mapping = {.block = grant->number};
  mfab_status_t status = mfab_fifo_reserve(&peer->mappings, 1);
  if (status >= 0)
    status = mfab_memory_map(mesh->device, &grant->share, &mapping.memory);
  if (status == MFAB_EMPTY)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "cannot map staging space of rank %d: %s", rank,
                     mfab_last_error());
  peer->memory = mapping.memory;
  return status < 0 ? status : mfab_fifo_push(&peer->mappings, &mapping);
}

static mfab_status_t accept_block(mfab_staging_t *staging, int rank, const mfab_wire_grant_t *grant) {
  peer_t *peer = &staging->peers[rank];
  if (peer->tenure != TENURE_ASKED)
    return mfab_fail_malformed(rank, "it grants staging space that was not asked for");
  mfab_status_t status =
      mfab_link_is_mapped(&staging->mesh->links[rank]) ? map_block(staging, rank, grant) : MFAB_OK;
  if (status < 0)
    return status;
  peer->tenure = TENURE_HELD;
  peer->crowded = peer->used = false;
  peer->used_ns = mfab_clock_ns();
  LIST_INSERT_HEAD(&staging->holders, peer, link);
  return MFAB_OK;
}

mfab_status_t mfab_staging_await_window(mfab_staging_t *staging, int rank) {
  staging->peers[rank].awaits_window = true;
  return mfab_arena_take(window_at(staging, rank), window_at(staging, rank)->space, 1);
}

static mfab_status_t accept_window(mfab_staging_t *staging, int rank) {
  if (!staging->peers[rank].awaits_window)
    return mfab_fail_malformed(rank, "it grants a window that it had not withheld");
  staging->peers[rank].awaits_window = false;
  mfab_arena_release(window_at(staging, rank), window_at(staging, rank)->space.offset);
  return MFAB_OK;
}

void mfab_staging_free_packing(mfab_staging_t *staging, int rank, uint64_t offset) {
  mfab_arena_release(&space_for(staging, rank)->arena, offset);
}

static void free_packed(mfab_staging_t *staging, int rank, size_t count) {
  mfab_fifo_t *packed = &staging->peers[rank].packed;
  for (size_t i = 0; i < count; i++)
    mfab_staging_free_packing(staging, rank, *(uint64_t *)mfab_fifo_at(packed, i));
  mfab_fifo_drop(packed, count);
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_staging_t *staging = context;
  const mfab_wire_grant_t *grant = body;
  peer_t *peer = &staging->peers[rank];
  if (bytes != sizeof *grant || grant->word > MFAB_GRANT_RECEIPT ||
      (grant->word == MFAB_GRANT_RECEIPT && grant->number > peer->packed.count))
    return mfab_fail_malformed(rank, "its word on staging space is out of range");
  if (grant->word == MFAB_GRANT_WINDOW)
    return accept_window(staging, rank);
  if (grant->word == MFAB_GRANT_BLOCK)
    return accept_block(staging, rank, grant);
  if (grant->word == MFAB_GRANT_RECEIPT)
    free_packed(staging, rank, grant->number);
  else
    peer->crowded = grant->word == MFAB_GRANT_CROWDED;
  return MFAB_OK;
}

mfab_status_t mfab_staging_open(mfab_mesh_t *mesh, mfab_staging_t **staging) {
  mfab_staging_t *made = *staging = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the staging space");
  mfab_arena_t empty = {.space = {0, PACKED_AT_ONCE * mesh->staging_bytes}};
  *made = (mfab_staging_t){.mesh = mesh,
                           .peers = calloc((size_t)mesh->size, sizeof *made->peers),
                           .spaces = {{MFAB_MEMORY_DEVICE, NULL, empty}, {MFAB_MEMORY_PINNED, NULL, empty}}};
  if (!made->peers)
    return mfab_fail_memory("the staging space");
  for (int rank = 0; rank < mesh->size; rank++)
    made->peers[rank] = (peer_t){.block.space = {0, mesh->staging_bytes},
                                 .mappings = MFAB_FIFO_OF(mapping_t),
                                 .packed = MFAB_FIFO_OF(uint64_t)};
  mfab_group_listen(mesh->group, MFAB_MESSAGE_STAGING_GRANT, hear, made);
  return MFAB_OK;
}

mfab_status_t mfab_staging_close(mfab_staging_t *staging) {
  mfab_mesh_t *mesh = staging->mesh;
  mfab_status_t status = MFAB_OK;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_STAGING_GRANT, NULL, NULL);
  for (int rank = 0; staging->peers && rank < mesh->size; rank++) {
    peer_t *peer = &staging->peers[rank];
    for (size_t i = 0; i < peer->mappings.count; i++) {
      const mapping_t *mapping = mfab_fifo_at(&peer->mappings, i);
      status = mfab_first_error(status, mfab_memory_unmap(mesh->device, mapping->memory));
    }
    mfab_arena_free(&peer->block);
    mfab_fifo_free(&peer->mappings);
    mfab_fifo_free(&peer->packed);
  }
  for (size_t i = 0; i < sizeof staging->spaces / sizeof *staging->spaces; i++) {
    packing_space_t *space = &staging->spaces[i];
    if (space->kind != MFAB_MEMORY_PINNED || !mesh->mpi_unfinished)
      status = mfab_first_error(status, mfab_memory_free(mesh->device, space->kind, space->memory));
    mfab_arena_free(&space->arena);
  }
  free(staging->peers);
  free(staging);
  return status;
}

static bool must_give_back(const peer_t *peer) {
  return peer->crowded && peer->used;
}

mfab_status_t mfab_staging_find(mfab_staging_t *staging, int rank, uint64_t wanted, mfab_room_t *room) {
  peer_t *peer = &staging->peers[rank];
  const mfab_arena_t *window = window_at(staging, rank);
  *room = (mfab_room_t){.range = mfab_arena_room(window, wanted)};
  if (room->range.bytes >= wanted || window->space.bytes == staging->mesh->staging_bytes)
    return MFAB_OK;
  if (peer->tenure == TENURE_NONE) {
    peer->tenure = TENURE_ASKED;
    return request(staging, rank, MFAB_REQUEST_BLOCK);
  }
  if (peer->tenure == TENURE_ASKED || must_give_back(peer))
    return MFAB_OK;
  mfab_range_t in_block = mfab_arena_room(&peer->block, wanted);
  peer->used_ns = mfab_clock_ns();
  if (in_block.bytes > room->range.bytes)
    *room = (mfab_room_t){.range = in_block, .in_block = true};
  return MFAB_OK;
}

bool mfab_staging_awaits_block(const mfab_staging_t *staging, int rank) {
  const peer_t *peer = &staging->peers[rank];
  return peer->tenure == TENURE_ASKED || (peer->tenure == TENURE_HELD && must_give_back(peer));
}

static mfab_arena_t *arena_of(const mfab_staging_t *staging, int rank, mfab_room_t room) {
  return room.in_block ? &staging->peers[rank].block : window_at(staging, rank);
}

mfab_status_t mfab_staging_take(mfab_staging_t *staging, int rank, mfab_room_t parcel, uint32_t tensors) {
  staging->peers[rank].used |= parcel.in_block;
  return mfab_arena_take(arena_of(staging, rank, parcel),
                         (mfab_range_t){parcel.range.offset, mfab_padded(parcel.range.bytes)}, tensors);
}

void mfab_staging_release(mfab_staging_t *staging, int rank, mfab_room_t parcel) {
  mfab_arena_t *arena = arena_of(staging, rank, parcel);
  mfab_arena_release(arena, parcel.range.offset);
  if (parcel.in_block && arena->count == 0)
    staging->peers[rank].used_ns = mfab_clock_ns();
}

bool mfab_staging_packs_apart(const mfab_staging_t *staging, int rank, mfab_room_t room) {
  return room.in_block && !mfab_link_is_mapped(&staging->mesh->links[rank]);
}

void mfab_staging_limit_to_packing(const mfab_staging_t *staging, int rank, mfab_room_t *room) {
  const mfab_arena_t *arena = &staging->spaces[staging->mesh->links[rank].through_host].arena;
  if (mfab_staging_packs_apart(staging, rank, *room))
    room->range.bytes = mfab_min(room->range.bytes, mfab_arena_room(arena, room->range.bytes).bytes);
}

mfab_status_t mfab_staging_take_packing(mfab_staging_t *staging, int rank, uint64_t bytes, uint64_t *offset,
                                        unsigned char **to) {
  packing_space_t *space = space_for(staging, rank);
  uint64_t padded = mfab_padded(bytes);
  mfab_range_t gap = mfab_arena_room(&space->arena, padded);
  if (gap.bytes < padded)
    return MFAB_FULL;
  mfab_status_t status = MFAB_OK;
  if (!space->memory)
    status = mfab_memory_alloc(staging->mesh->device, space->kind, space->arena.space.bytes,
                               (void **)&space->memory);
  if (status < 0)
    return status;
  *offset = gap.offset;
  *to = space->memory + gap.offset;
  return mfab_arena_take(&space->arena, (mfab_range_t){gap.offset, padded}, 1);
}

mfab_status_t mfab_staging_begin_packing(mfab_staging_t *staging, int rank, mfab_room_t parcel,
                                         unsigned char **to) {
  peer_t *peer = &staging->peers[rank];
  if (!mfab_staging_packs_apart(staging, rank, parcel)) {
    *to = (parcel.in_block ? peer->memory : staging->mesh->links[rank].outgoing) + parcel.range.offset;
    return MFAB_OK;
  }
  uint64_t offset = 0;
  mfab_status_t status = mfab_staging_take_packing(staging, rank, parcel.range.bytes, &offset, to);
  return status < 0 ? status : mfab_fifo_push(&peer->packed, &offset);
}

static void end_tenure(peer_t *peer) {
  if (peer->tenure == TENURE_HELD)
    LIST_REMOVE(peer, link);
  peer->tenure = TENURE_NONE;
}

mfab_status_t mfab_staging_progress(mfab_staging_t *staging) {
  mfab_status_t status = MFAB_OK;
  for (peer_t *next, *peer = LIST_FIRST(&staging->holders); status >= 0 && peer; peer = next) {
    next = LIST_NEXT(peer, link);
    if (peer->block.count > 0 || (!must_give_back(peer) && mfab_clock_ns() - peer->used_ns < LINGER_NS))
      continue;
    end_tenure(peer);
    status = request(staging, (int)(peer - staging->peers), MFAB_REQUEST_GIVE_BACK);
  }
  return status;
}

void mfab_staging_forget(mfab_staging_t *staging, int rank) {
  end_tenure(&staging->peers[rank]);
  free_packed(staging, rank, staging->peers[rank].packed.count);
}

mfab_status_t mfab_staging_vacate(mfab_staging_t *staging, int rank, mfab_disposal_t *disposal) {
  peer_t *peer = &staging->peers[rank];
  mfab_status_t status = MFAB_OK;
  mfab_staging_forget(staging, rank);
  for (; peer->mappings.count > 0; mfab_fifo_drop(&peer->mappings, 1))
    status = mfab_first_error(
        status, mfab_disposal_unmap(disposal, ((mapping_t *)mfab_fifo_front(&peer->mappings))->memory));
  mfab_arena_free(&peer->block);
  peer->awaits_window = false;
  return status;
}
