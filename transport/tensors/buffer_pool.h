/* The receive buffers that a receiver has made for its senders, and the pieces that land in them. Calls run
 * within the device's scope. */
#ifndef MFAB_TRANSPORT_BUFFER_POOL_H
#define MFAB_TRANSPORT_BUFFER_POOL_H

#include "transport/links/mesh.h"
#include "transport/tensors/remains.h"

typedef struct mfab_buffer_pool mfab_buffer_pool_t;

/* Close it after an error too, and only once the peers have unmapped its buffers. */
mfab_status_t mfab_buffer_pool_open(mfab_mesh_t *mesh, mfab_buffer_pool_t **pool);
/* The pool hears no more requests. */
void mfab_buffer_pool_disconnect(mfab_buffer_pool_t *pool);
mfab_status_t mfab_buffer_pool_close(mfab_buffer_pool_t *pool);

/* The whole of a sender's buffer; an empty place if it has none of this number. */
mfab_landing_t mfab_buffer_pool_find(const mfab_buffer_pool_t *pool, int rank, uint32_t number);
/* Sends the receipts for the pieces that have landed. */
mfab_status_t mfab_buffer_pool_progress(mfab_buffer_pool_t *pool);

/* From now on the pool makes no buffer, and says that it is closing. */
void mfab_buffer_pool_turn_away(mfab_buffer_pool_t *pool);
/* Frees the buffers of a dead sender whose tensors have all ended. One that MPI was filling stays until the
 * close, since a transfer that has begun cannot be cancelled. */
mfab_status_t mfab_buffer_pool_forget(mfab_buffer_pool_t *pool, int rank);

/* Moves the buffers of a sender's last life to `remains`. No link writes to them any more. */
mfab_status_t mfab_buffer_pool_vacate(mfab_buffer_pool_t *pool, int rank, mfab_fifo_t *remains);

#endif
