/* A fixed pool of equal, reference-counted blocks of device memory, such as frames.
 * A tensor in a focus mailbox holds the block that it lies in. Any thread may call. Calls that
 * take a stream are refused under graph capture. */
#ifndef MAILFAB_POOL_H
#define MAILFAB_POOL_H

#include <mailfab/device.h>

MFAB_BEGIN_DECLS

#define MFAB_POOL_MAX_BLOCKS (1U << 20)

/* A pool of blocks. */
typedef struct mfab_pool mfab_pool_t;

/* Allocates all the blocks, aligned to 256 bytes. A set-up call, which may synchronise the GPU. For a pool
 * that peers can read, see mfab_fabric_create_pool. */
MFAB_API mfab_status_t mfab_pool_create(mfab_device_t *device, size_t block_bytes, uint32_t blocks,
                                        mfab_pool_t **pool);
/* Frees the blocks. Refused while a mailbox holds one of them, and for a fabric's pool. */
MFAB_API mfab_status_t mfab_pool_destroy(mfab_pool_t *pool);

/* The block is the caller's for work on `stream`. MFAB_EMPTY when every block is held. */
MFAB_API mfab_status_t mfab_pool_try_acquire(mfab_pool_t *pool, void **block, mfab_stream_t stream);
/* Gives up the caller's hold, after the work now on `stream`. */
MFAB_API mfab_status_t mfab_pool_release(mfab_pool_t *pool, void *block, mfab_stream_t stream);
/* The number of blocks that nothing holds. Does not wait. */
MFAB_API uint32_t mfab_pool_available(mfab_pool_t *pool);

MFAB_END_DECLS
#endif
