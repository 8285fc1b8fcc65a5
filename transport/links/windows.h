/* The layout and the memory of the windows that a rank keeps for its peers. */
#ifndef MFAB_TRANSPORT_WINDOWS_H
#define MFAB_TRANSPORT_WINDOWS_H

#include "transport/links/mesh.h"

/* Lays out and allocates the windows, and sets each link's `incoming` and arenas. Close after an error too.
 */
mfab_status_t mfab_windows_open(mfab_mesh_t *mesh, const mfab_mesh_options_t *options);
mfab_status_t mfab_windows_close(mfab_mesh_t *mesh);

/* This rank's window within the mapping of the peer's windows. */
unsigned char *mfab_window_at_peer(const mfab_mesh_t *mesh, const mfab_link_t *link);

/* Gives each link of this kind its part of one new allocation. `*memory` stays null if there is none. */
mfab_status_t mfab_mesh_give_outgoing(mfab_mesh_t *mesh, mfab_link_kind_t kind, mfab_memory_kind_t where,
                                      size_t extra_windows, unsigned char **memory);

#endif
