/* The courier takes tensors to other ranks, and tells their owners when they return. A tensor is announced
 * only once it is ready, so no rank's GPU ever waits for another's. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_COURIER_H
#define MFAB_TRANSPORT_COURIER_H

#include "transport/tensors/regions.h"

#include <mailfab/ftm.h>

typedef struct mfab_courier mfab_courier_t;

/* Each peer takes `credits` tensors in flight; all together take 65,536, or twice `credits` if that is more.
 * Close it after an error too. */
mfab_status_t mfab_courier_open(mfab_mesh_t *mesh, mfab_regions_t *regions, uint32_t credits,
                                bool always_copy, mfab_courier_t **courier);
/* Tensors that have not returned are lost. */
mfab_status_t mfab_courier_close(mfab_courier_t *courier);

/* Takes the first items that it has credit for. The owner hears nothing of the rest. */
mfab_status_t mfab_courier_try_send(mfab_courier_t *courier, int peer, const mfab_item_t *items,
                                    uint32_t count, mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream);
mfab_status_t mfab_courier_progress(mfab_courier_t *courier);

/* A rank that has yet to return a tensor, or -1. */
int mfab_courier_laggard(const mfab_courier_t *courier);

#endif
