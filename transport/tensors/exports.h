/* The cache of the program's own allocations that this rank lends to its p2p peers without a registration.
 *
 * An export is one whole allocation, or the run of chunks of virtual memory that a tensor spans. A peer maps
 * it when it is first sent a tensor there. Nobody tells the cache of a free, so each use compares the
 * memory's ids with the export's, and a sweep has the peers unmap what is gone. Calls run within the device's
 * scope. */
#ifndef MFAB_TRANSPORT_EXPORTS_H
#define MFAB_TRANSPORT_EXPORTS_H

#include "transport/tensors/regions.h"

typedef struct mfab_exports mfab_exports_t;

/* Close it after an error too. The peers unmap everything at their own close. */
mfab_status_t mfab_exports_open(mfab_mesh_t *mesh, mfab_exports_t **exports);
void mfab_exports_close(mfab_exports_t *exports);

/* Gives the export around an extent that is not empty, and has it offered to the peer. It lasts while its
 * `tensors` is above 0. Or gives NULL, and why. An error is the group's. */
mfab_status_t mfab_exports_find(mfab_exports_t *exports, int peer, const mfab_extent_t *extent,
                                mfab_region_t **found, mfab_copy_reason_t *reason);
mfab_status_t mfab_exports_progress(mfab_exports_t *exports);
/* A dead peer borrows nothing. */
void mfab_exports_forget(mfab_exports_t *exports, int peer);

#endif
