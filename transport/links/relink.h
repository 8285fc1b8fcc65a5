/* Makes the link to a peer's next life, in a group that heals. Both ranks take these steps in this order, and
 * tell each other after each. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_LINKS_RELINK_H
#define MFAB_TRANSPORT_LINKS_RELINK_H

#include "transport/links/mesh.h"

/* What a peer must know to choose the link, and to write into its window here. */
typedef struct mfab_link_card {
  mfab_rank_facts_t facts;
  mfab_share_t windows;
  uint64_t window_offset;
  uint64_t window_bytes;
  uint64_t salt; /* tells the peer's pattern from one that its last life left */
} mfab_link_card_t;

/* The rank has entered the job, or this one has. */
mfab_status_t mfab_mesh_expect_peer(mfab_mesh_t *mesh, int peer);
mfab_status_t mfab_mesh_take_card(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs);
/* No work of this rank's needs the last life any more. The caller unmaps `*retired`, which may be null. */
mfab_status_t mfab_mesh_vacate(mfab_mesh_t *mesh, int peer, mfab_link_card_t *ours, void **retired);
/* Maps the peer's windows and writes a pattern there. MFAB_EMPTY if that is no way for this pair. */
mfab_status_t mfab_mesh_try_mapping(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs);
/* Whether the peer's pattern is in its window here. */
mfab_status_t mfab_mesh_check_pattern(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *ours,
                                      bool *intact);
/* Gives the link its kind. `proven` says that both mappings work. A link of another kind then expects a
 * pattern. MFAB_ERR_UNAVAILABLE if the transport that was asked for cannot be had. */
mfab_status_t mfab_mesh_choose(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs, bool proven);
mfab_status_t mfab_mesh_ship_pattern(mfab_mesh_t *mesh, int peer, const mfab_link_card_t *theirs);

/* Collective. Each member learns which mappings failed between the others, and so chooses their links alike.
 */
mfab_status_t mfab_mesh_compare_links(mfab_mesh_t *mesh);

#endif
