/* The sender takes tensors to other ranks, and tells their owners when they return. A tensor is announced
 * only once it is ready, so no rank's GPU ever waits for another's. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_SENDER_H
#define MFAB_TRANSPORT_SENDER_H

#include "transport/tensors/regions.h"

#include <mailfab/ftm.h>

typedef struct mfab_sender mfab_sender_t;

/* Each peer takes `credits` tensors in flight; all together take 65,536, or twice `credits` if that is more.
 * Close it after an error too. */
mfab_status_t mfab_sender_open(mfab_mesh_t *mesh, mfab_regions_t *regions, uint32_t credits, bool always_copy,
                               mfab_sender_t **sender);
/* Tensors that have not returned are lost. */
mfab_status_t mfab_sender_close(mfab_sender_t *sender);

/* Takes the first items that it has credit for. The owner hears nothing of the rest. */
mfab_status_t mfab_sender_try_send(mfab_sender_t *sender, int peer, const mfab_item_t *items, uint32_t count,
                                   mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream);
mfab_status_t mfab_sender_progress(mfab_sender_t *sender);

/* A rank that has yet to return a tensor, or -1. */
int mfab_sender_straggler(const mfab_sender_t *sender);

#endif
