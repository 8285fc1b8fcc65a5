/* The holds that mailboxes and links take on a pool's blocks. */
#ifndef MFAB_LOCAL_POOL_HOLDS_H
#define MFAB_LOCAL_POOL_HOLDS_H

#include "local/device/tensor_layout.h"

#include <mailfab/pool.h>

typedef struct mfab_block {
  mfab_pool_t *pool; /* null for memory in no pool */
  uint32_t index;
} mfab_block_t;

/* Finds the block that a tensor lies in. It is an error if the block is free, or the tensor leaves it. */
mfab_status_t mfab_block_find(mfab_device_t *device, const mfab_extent_t *extent, mfab_block_t *block);

/* Holding and letting go do nothing for memory in no pool. Let go only when no queued work needs the block.
 */
void mfab_block_hold(mfab_block_t block);
void mfab_block_let_go(mfab_block_t block);

void *mfab_pool_memory(const mfab_pool_t *pool, size_t *bytes);

/* Peers have mapped a fabric's pool, so only the fabric may destroy it. */
void mfab_pool_adopt(mfab_pool_t *pool);
mfab_status_t mfab_pool_destroy_adopted(mfab_pool_t *pool);

#endif
