#include "local/device/backend.h"
#include "local/device/carve.h"
#include "local/device/pool_holds.h"
#include "local/error.h"

#include <stdlib.h>

typedef struct block_state {
  uint32_t holds; /* the caller's, and one for each tensor in a mailbox */
  bool acquired;
  mfab_event_t released;
} block_state_t;

/* The device's lock guards all of its pools. */
struct mfab_pool {
  mfab_pool_t *next;
  mfab_device_t *device;
  unsigned char *memory;
  size_t block_bytes;
  uint32_t blocks;
  block_state_t *states;
  uint32_t *free_blocks; /* a queue, so that the block whose release is oldest goes out first */
  uint32_t first_free;
  uint32_t free_count;
  bool adopted; /* by a fabric */
};

static mfab_status_t free_pool(mfab_pool_t *pool) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; pool->states && i < pool->blocks; i++)
    status = mfab_first_error(status, mfab_event_destroy(pool->device, pool->states[i].released));
  status = mfab_first_error(status, mfab_memory_free(pool->device, MFAB_MEMORY_SHAREABLE, pool->memory));
  free(pool->states);
  free(pool->free_blocks);
  free(pool);
  return status;
}

static mfab_status_t fill_pool(mfab_pool_t *pool) {
  pool->states = calloc(pool->blocks, sizeof *pool->states);
  pool->free_blocks = calloc(pool->blocks, sizeof *pool->free_blocks);
  if (!pool->states || !pool->free_blocks)
    return mfab_fail_memory("a pool");
  mfab_status_t status = mfab_memory_alloc(pool->device, MFAB_MEMORY_SHAREABLE,
                                           pool->block_bytes * pool->blocks, (void **)&pool->memory);
  for (uint32_t i = 0; status >= 0 && i < pool->blocks; i++) {
    pool->free_blocks[pool->free_count++] = i;
    status = mfab_event_create(pool->device, &pool->states[i].released);
  }
  return status;
}

mfab_status_t mfab_pool_create(mfab_device_t *device, size_t block_bytes, uint32_t blocks,
                               mfab_pool_t **pool) {
  if (!device || !pool)
    return mfab_fail_null(__func__, device ? "the place for the pool" : "the device");
  if (block_bytes == 0 || blocks == 0 || block_bytes > (size_t)1 << 40)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a pool cannot have %u blocks with a size of %zu bytes", blocks,
                     block_bytes);
  if (blocks > MFAB_POOL_MAX_BLOCKS)
    return mfab_fail(MFAB_ERR_LIMIT, "a pool has at most %u blocks, not %u", MFAB_POOL_MAX_BLOCKS, blocks);
  mfab_pool_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a pool");
  *made = (mfab_pool_t){.device = device, .block_bytes = mfab_padded(block_bytes), .blocks = blocks};
  mfab_status_t status = fill_pool(made);
  if (status < 0)
    return mfab_first_error(status, free_pool(made));
  pthread_mutex_lock(&device->lock);
  made->next = device->pools;
  device->pools = made;
  pthread_mutex_unlock(&device->lock);
  *pool = made;
  return MFAB_OK;
}

void mfab_pool_adopt(mfab_pool_t *pool) {
  pool->adopted = true;
}

mfab_status_t mfab_pool_destroy_adopted(mfab_pool_t *pool) {
  pool->adopted = false;
  return mfab_pool_destroy(pool);
}

mfab_status_t mfab_pool_destroy(mfab_pool_t *pool) {
  if (!pool)
    return mfab_fail_null(__func__, "the pool");
  if (pool->adopted)
    return mfab_fail(MFAB_ERR_STATE, "the pool belongs to a fabric, which destroys it when it closes");
  uint32_t lent = 0;
  pthread_mutex_lock(&pool->device->lock);
  for (uint32_t i = 0; i < pool->blocks; i++)
    lent += pool->states[i].holds > pool->states[i].acquired;
  mfab_pool_t **link = &pool->device->pools;
  while (*link != pool)
    link = &(*link)->next;
  if (lent == 0)
    *link = pool->next;
  pthread_mutex_unlock(&pool->device->lock);
  if (lent > 0)
    return mfab_fail(MFAB_ERR_STATE, "a mailbox still holds %u of the pool's blocks", lent);
  return free_pool(pool);
}

static void let_go(mfab_pool_t *pool, uint32_t index) {
  if (--pool->states[index].holds == 0)
    pool->free_blocks[(pool->first_free + pool->free_count++) % pool->blocks] = index;
}

static mfab_status_t acquire(mfab_pool_t *pool, void **block, mfab_stream_t stream) {
  if (pool->free_count == 0)
    return MFAB_EMPTY;
  uint32_t index = pool->free_blocks[pool->first_free];
  block_state_t *state = &pool->states[index];
  mfab_status_t status = pool->device->ops.stream_wait(stream, state->released);
  if (status < 0)
    return status;
  pool->first_free = (pool->first_free + 1) % pool->blocks;
  pool->free_count--;
  state->holds = 1;
  state->acquired = true;
  *block = pool->memory + index * pool->block_bytes;
  return MFAB_OK;
}

static mfab_status_t release(mfab_pool_t *pool, void **block, mfab_stream_t stream) {
  size_t offset = (uintptr_t)*block - (uintptr_t)pool->memory;
  size_t index = offset / pool->block_bytes;
  if (index >= pool->blocks || offset % pool->block_bytes != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%p is not a block of this pool", *block);
  if (!pool->states[index].acquired)
    return mfab_fail(MFAB_ERR_STATE, "the block at %p was released already", *block);
  mfab_status_t status = pool->device->ops.event_record(pool->states[index].released, stream);
  if (status < 0)
    return status;
  pool->states[index].acquired = false;
  let_go(pool, (uint32_t)index);
  return MFAB_OK;
}

static mfab_status_t locked(mfab_status_t (*step)(mfab_pool_t *, void **, mfab_stream_t), mfab_pool_t *pool,
                            void **block, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(pool->device, &scope);
  if (status < 0)
    return status;
  status = mfab_refuse_capture(pool->device, stream, "the use of a pool");
  if (status >= 0) {
    pthread_mutex_lock(&pool->device->lock);
    status = step(pool, block, stream);
    pthread_mutex_unlock(&pool->device->lock);
  }
  return mfab_device_leave(pool->device, &scope, status);
}

mfab_status_t mfab_pool_try_acquire(mfab_pool_t *pool, void **block, mfab_stream_t stream) {
  if (!pool || !block)
    return mfab_fail_null(__func__, pool ? "the place for the block" : "the pool");
  return locked(acquire, pool, block, stream);
}

mfab_status_t mfab_pool_release(mfab_pool_t *pool, void *block, mfab_stream_t stream) {
  return pool ? locked(release, pool, &block, stream) : mfab_fail_null(__func__, "the pool");
}

uint32_t mfab_pool_available(mfab_pool_t *pool) {
  if (!pool)
    return 0;
  pthread_mutex_lock(&pool->device->lock);
  uint32_t available = pool->free_count;
  pthread_mutex_unlock(&pool->device->lock);
  return available;
}

void *mfab_pool_memory(const mfab_pool_t *pool, size_t *bytes) {
  *bytes = pool->block_bytes * pool->blocks;
  return pool->memory;
}

static mfab_status_t find(mfab_pool_t *pool, const mfab_extent_t *extent, mfab_block_t *block) {
  while (pool && extent->low - (uintptr_t)pool->memory >= pool->block_bytes * pool->blocks)
    pool = pool->next;
  if (!pool)
    return MFAB_OK;
  *block = (mfab_block_t){pool, (uint32_t)((extent->low - (uintptr_t)pool->memory) / pool->block_bytes)};
  if (pool->states[block->index].holds == 0)
    return mfab_fail(MFAB_ERR_STATE, "the tensor lies in a pool block that was released");
  if (!mfab_extent_within(extent, pool->memory + block->index * pool->block_bytes, pool->block_bytes))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the tensor runs past the end of its pool block");
  return MFAB_OK;
}

mfab_status_t mfab_block_find(mfab_device_t *device, const mfab_extent_t *extent, mfab_block_t *block) {
  *block = (mfab_block_t){0};
  if (extent->dense_bytes == 0)
    return MFAB_OK;
  pthread_mutex_lock(&device->lock);
  mfab_status_t status = find(device->pools, extent, block);
  pthread_mutex_unlock(&device->lock);
  return status;
}

void mfab_block_hold(mfab_block_t block) {
  if (!block.pool)
    return;
  pthread_mutex_lock(&block.pool->device->lock);
  block.pool->states[block.index].holds++;
  pthread_mutex_unlock(&block.pool->device->lock);
}

void mfab_block_let_go(mfab_block_t block) {
  if (!block.pool)
    return;
  pthread_mutex_lock(&block.pool->device->lock);
  let_go(block.pool, block.index);
  pthread_mutex_unlock(&block.pool->device->lock);
}
