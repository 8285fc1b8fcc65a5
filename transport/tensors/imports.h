/* The peers' exports that this rank has mapped. Each lender bounds its own, and withdraws those whose memory
 * is gone. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_IMPORTS_H
#define MFAB_TRANSPORT_IMPORTS_H

#include "transport/links/mesh.h"
#include "transport/tensors/remains.h"

typedef struct mfab_imports mfab_imports_t;

/* Close it after an error too. */
mfab_status_t mfab_imports_open(mfab_mesh_t *mesh, mfab_imports_t **imports);
mfab_status_t mfab_imports_close(mfab_imports_t *imports);

/* Where a peer's export is mapped here, or NULL. */
unsigned char *mfab_imports_find(const mfab_imports_t *imports, int peer, uint32_t slot, uint64_t generation,
                                 size_t *bytes);
/* Unmaps all of a peer whose tensors have ended for good. */
mfab_status_t mfab_imports_forget(mfab_imports_t *imports, int peer);

/* The same for one whose tensors may still be leased: the mappings go to `remains`. */
mfab_status_t mfab_imports_vacate(mfab_imports_t *imports, int peer, mfab_fifo_t *remains);

#endif
