/* The staging blocks that a receiver shares among its senders. A sender whose window is too small asks for
 * one, and then owns its room as it owns the window's. Blocks are made as they are first needed, up to a
 * bound; past that a sender waits, and the holders are told to give theirs back. Calls run within the
 * device's scope.
 */
#ifndef MFAB_TRANSPORT_STAGING_POOL_H
#define MFAB_TRANSPORT_STAGING_POOL_H

#include "transport/tensors/buffer_pool.h"

/* Beside those that dead ranks hold, which leases may be reading. */
enum { MFAB_MOST_STAGING_BLOCKS = 16 };

typedef struct mfab_staging_pool mfab_staging_pool_t;

/* Close it after an error too, and only once the peers have unmapped its blocks. */
mfab_status_t mfab_staging_pool_open(mfab_mesh_t *mesh, mfab_staging_pool_t **pool);
/* The pool hears no more requests. */
void mfab_staging_pool_disconnect(mfab_staging_pool_t *pool);
mfab_status_t mfab_staging_pool_close(mfab_staging_pool_t *pool);

/* The receive buffers, which are opened, disconnected and closed with the blocks. */
mfab_buffer_pool_t *mfab_staging_pool_buffers(const mfab_staging_pool_t *pool);

/* The whole of the block that this sender holds; an empty place if it has none. */
mfab_landing_t mfab_staging_pool_block(const mfab_staging_pool_t *pool, int rank);
/* The sender is to hear once the parcel with this ticket has landed. */
mfab_status_t mfab_staging_pool_owe_receipt(mfab_staging_pool_t *pool, int rank, uint64_t ticket);
mfab_status_t mfab_staging_pool_progress(mfab_staging_pool_t *pool);
mfab_status_t mfab_staging_pool_forget(mfab_staging_pool_t *pool, int rank);

/* The sender's last life can write no more. Its blocks are free once no lease of its past lives is left,
 * which the second call says. */
void mfab_staging_pool_vacate(mfab_staging_pool_t *pool, int rank);
mfab_status_t mfab_staging_pool_reclaim(mfab_staging_pool_t *pool, int rank);
/* Lets a sender that has come back use its window. */
mfab_status_t mfab_staging_pool_grant_window(mfab_staging_pool_t *pool, int rank);

#endif
