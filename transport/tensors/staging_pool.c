#include "transport/tensors/staging_pool.h"
#include "local/error.h"
#include "local/focus/borrowed.h"
#include "transport/fifo.h"
#include "transport/tensors/wire.h"

#include <stdlib.h>

enum { NOBODY = -1, THE_DEAD = -2, THE_GONE = -3, NO_BLOCK = -1 };

typedef struct block {
  unsigned char *memory;
  unsigned char *bounce; /* made once an mpi or zmq link needs it */
  mfab_share_t share;    /* made once a mapped link needs it */
  int holder;            /* THE_DEAD may only be stopped, and write again. THE_GONE cannot */
  int last_holder;
} block_t;

typedef struct peer {
  int block;
  bool waits;
  mfab_fifo_t receipts; /* tickets */
} peer_t;

struct mfab_staging_pool {
  mfab_mesh_t *mesh;
  mfab_buffer_pool_t *buffers;
  peer_t *peers;
  mfab_fifo_t blocks;  /* only ever added to */
  size_t usable;       /* those that no dead rank holds */
  size_t most_usable;  /* lowered when memory runs out */
  mfab_fifo_t waiters; /* ranks, some of which may have died since */
  bool crowded;        /* as the holders were last told */
  size_t receipts;
};

static block_t *block_at(const mfab_staging_pool_t *pool, size_t index) {
  return mfab_fifo_at(&pool->blocks, index);
}

static mfab_status_t tell(const mfab_staging_pool_t *pool, int rank, mfab_wire_grant_t message) {
  return mfab_group_send(pool->mesh->group, rank, MFAB_MESSAGE_STAGING_GRANT, &message, sizeof message);
}

/* When memory runs out the blocks that there are must do, if there are any. */
static mfab_status_t make_block(mfab_staging_pool_t *pool) {
  mfab_mesh_t *mesh = pool->mesh;
  block_t block = {.holder = NOBODY};
  mfab_status_t status = mfab_fifo_reserve(&pool->blocks, 1);
  if (status >= 0)
    status =
        mfab_memory_alloc(mesh->device, MFAB_MEMORY_SHAREABLE, mesh->staging_bytes, (void **)&block.memory);
  if (status == MFAB_ERR_MEMORY && pool->usable > 0) {
    pool->most_usable = pool->usable;
    return MFAB_OK;
  }
  if (status < 0)
    return mfab_fail(status, "%s; lower MAILFAB_STAGING_BYTES", mfab_last_error());
  *block_at(pool, pool->blocks.count++) = block;
  pool->usable++;
  return mfab_borrowed_add(mesh->device->borrowed, block.memory, mesh->staging_bytes);
}

static int free_block(const mfab_staging_pool_t *pool) {
  for (size_t index = 0; index < pool->blocks.count; index++)
    if (block_at(pool, index)->holder == NOBODY)
      return (int)index;
  return NO_BLOCK;
}

static mfab_status_t grant(mfab_staging_pool_t *pool, int rank, int index) {
  mfab_mesh_t *mesh = pool->mesh;
  mfab_device_t *device = mesh->device;
  const mfab_link_t *link = &mesh->links[rank];
  block_t *block = block_at(pool, (size_t)index);
  mfab_status_t status = MFAB_OK;
  if (link->bounce && !block->bounce)
    status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, mesh->staging_bytes, (void **)&block->bounce);
  if (mfab_link_is_mapped(link) && block->share.allocation_bytes == 0)
    status = device->ops.share(device, block->memory, mesh->staging_bytes, &block->share);
  if (status < 0)
    return status;
  block->holder = block->last_holder = rank;
  pool->peers[rank].block = index;
  pool->peers[rank].waits = false;
  mfab_wire_grant_t message = {.word = MFAB_GRANT_BLOCK, .number = (uint32_t)index, .share = block->share};
  status = tell(pool, rank, message);
  return status >= 0 && pool->crowded ? tell(pool, rank, (mfab_wire_grant_t){.word = MFAB_GRANT_CROWDED})
                                      : status;
}

static mfab_status_t tell_holders(mfab_staging_pool_t *pool, bool crowded) {
  mfab_wire_grant_t message = {.word = crowded ? MFAB_GRANT_CROWDED : MFAB_GRANT_ROOMY};
  mfab_status_t status = MFAB_OK;
  pool->crowded = crowded;
  for (size_t index = 0; status >= 0 && index < pool->blocks.count; index++)
    if (block_at(pool, index)->holder >= 0)
      status = tell(pool, block_at(pool, index)->holder, message);
  return status;
}

/* Senders are served in the order in which they asked. */
static mfab_status_t serve_waiters(mfab_staging_pool_t *pool) {
  for (const int *rank; (rank = mfab_fifo_front(&pool->waiters)); mfab_fifo_drop(&pool->waiters, 1)) {
    if (!pool->peers[*rank].waits)
      continue;
    bool may_grow = free_block(pool) == NO_BLOCK && pool->usable < pool->most_usable;
    mfab_status_t status = may_grow ? make_block(pool) : MFAB_OK;
    if (status < 0)
      return status;
    if (free_block(pool) == NO_BLOCK)
      break;
    status = grant(pool, *rank, free_block(pool));
    if (status < 0)
      return status;
  }
  bool crowded = pool->waiters.count > 0;
  return crowded == pool->crowded ? MFAB_OK : tell_holders(pool, crowded);
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_staging_pool_t *pool = context;
  const mfab_wire_request_t *request = body;
  peer_t *peer = &pool->peers[rank];
  if (bytes != sizeof *request || request->word > MFAB_REQUEST_GIVE_BACK || peer->waits ||
      rank == pool->mesh->rank || (request->word == MFAB_REQUEST_BLOCK) != (peer->block == NO_BLOCK))
    return mfab_fail_malformed(rank, "its request for staging space is out of turn");
  if (request->word == MFAB_REQUEST_GIVE_BACK) {
    block_at(pool, (size_t)peer->block)->holder = NOBODY;
    peer->block = NO_BLOCK;
    return serve_waiters(pool);
  }
  peer->waits = true;
  mfab_status_t status = mfab_fifo_push(&pool->waiters, &rank);
  return status < 0 ? status : serve_waiters(pool);
}

mfab_status_t mfab_staging_pool_open(mfab_mesh_t *mesh, mfab_staging_pool_t **pool) {
  mfab_staging_pool_t *made = *pool = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the staging space");
  *made = (mfab_staging_pool_t){.mesh = mesh,
                                .peers = calloc((size_t)mesh->size, sizeof *made->peers),
                                .blocks = MFAB_FIFO_OF(block_t),
                                .most_usable = MFAB_MOST_STAGING_BLOCKS,
                                .waiters = MFAB_FIFO_OF(int)};
  if (!made->peers)
    return mfab_fail_memory("the staging space");
  for (int rank = 0; rank < mesh->size; rank++)
    made->peers[rank] = (peer_t){.block = NO_BLOCK, .receipts = MFAB_FIFO_OF(uint64_t)};
  mfab_group_listen(mesh->group, MFAB_MESSAGE_STAGING_REQUEST, hear, made);
  return mfab_buffer_pool_open(mesh, &made->buffers);
}

void mfab_staging_pool_disconnect(mfab_staging_pool_t *pool) {
  mfab_group_listen(pool->mesh->group, MFAB_MESSAGE_STAGING_REQUEST, NULL, NULL);
  if (pool->buffers)
    mfab_buffer_pool_disconnect(pool->buffers);
}

mfab_status_t mfab_staging_pool_close(mfab_staging_pool_t *pool) {
  mfab_mesh_t *mesh = pool->mesh;
  mfab_status_t status = pool->buffers ? mfab_buffer_pool_close(pool->buffers) : MFAB_OK;
  for (size_t index = 0; index < pool->blocks.count; index++) {
    const block_t *block = block_at(pool, index);
    if (!mfab_mpi_may_write_device(mesh))
      status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_SHAREABLE, block->memory));
    if (!mesh->mpi_unfinished)
      status = mfab_first_error(status, mfab_memory_free(mesh->device, MFAB_MEMORY_PINNED, block->bounce));
  }
  for (int rank = 0; pool->peers && rank < mesh->size; rank++)
    mfab_fifo_free(&pool->peers[rank].receipts);
  mfab_fifo_free(&pool->blocks);
  mfab_fifo_free(&pool->waiters);
  free(pool->peers);
  free(pool);
  return status;
}

mfab_buffer_pool_t *mfab_staging_pool_buffers(const mfab_staging_pool_t *pool) {
  return pool->buffers;
}

mfab_landing_t mfab_staging_pool_block(const mfab_staging_pool_t *pool, int rank) {
  if (pool->peers[rank].block == NO_BLOCK)
    return (mfab_landing_t){0};
  const block_t *block = block_at(pool, (size_t)pool->peers[rank].block);
  return (mfab_landing_t){block->memory, pool->mesh->links[rank].bounce ? block->bounce : NULL,
                          pool->mesh->staging_bytes};
}

mfab_status_t mfab_staging_pool_owe_receipt(mfab_staging_pool_t *pool, int rank, uint64_t ticket) {
  mfab_status_t status = mfab_fifo_push(&pool->peers[rank].receipts, &ticket);
  pool->receipts += status >= 0;
  return status;
}

mfab_status_t mfab_staging_pool_progress(mfab_staging_pool_t *pool) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && pool->receipts > 0 && rank < pool->mesh->size; rank++) {
    mfab_fifo_t *tickets = &pool->peers[rank].receipts;
    uint32_t landed = 0;
    while (landed < tickets->count &&
           *(uint64_t *)mfab_fifo_at(tickets, landed) <= pool->mesh->links[rank].landed)
      landed++;
    if (landed == 0)
      continue;
    mfab_fifo_drop(tickets, landed);
    pool->receipts -= landed;
    status = tell(pool, rank, (mfab_wire_grant_t){.word = MFAB_GRANT_RECEIPT, .number = landed});
  }
  return status;
}

mfab_status_t mfab_staging_pool_forget(mfab_staging_pool_t *pool, int rank) {
  peer_t *peer = &pool->peers[rank];
  if (peer->block != NO_BLOCK) {
    block_at(pool, (size_t)peer->block)->holder = THE_DEAD;
    pool->usable--;
  }
  pool->receipts -= peer->receipts.count;
  mfab_fifo_drop(&peer->receipts, peer->receipts.count);
  peer->block = NO_BLOCK;
  peer->waits = false;
  return serve_waiters(pool);
}

void mfab_staging_pool_vacate(mfab_staging_pool_t *pool, int rank) {
  for (size_t index = 0; index < pool->blocks.count; index++)
    if (block_at(pool, index)->holder == THE_DEAD && block_at(pool, index)->last_holder == rank)
      block_at(pool, index)->holder = THE_GONE;
}

mfab_status_t mfab_staging_pool_reclaim(mfab_staging_pool_t *pool, int rank) {
  for (size_t index = 0; index < pool->blocks.count; index++)
    if (block_at(pool, index)->holder == THE_GONE && block_at(pool, index)->last_holder == rank) {
      block_at(pool, index)->holder = NOBODY;
      pool->usable++;
    }
  return serve_waiters(pool);
}

mfab_status_t mfab_staging_pool_grant_window(mfab_staging_pool_t *pool, int rank) {
  return tell(pool, rank, (mfab_wire_grant_t){.word = MFAB_GRANT_WINDOW});
}
