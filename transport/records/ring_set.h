/* A rank's split rings, joined to those of its p2p and shm peers. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_RING_SET_H
#define MFAB_TRANSPORT_RING_SET_H

#include "local/ring/split_rings.h"
#include "transport/links/mesh.h"

typedef struct mfab_ring_set_options {
  mfab_split_sizes_t sizes; /* this rank's */
  uint32_t record_bytes;
  uint64_t forwarded; /* as in mfab_split_plan_t */
  bool has_bells;
  bool awaits_absent; /* they get rings of this rank's sizes */
} mfab_ring_set_options_t;

typedef struct mfab_ring_set {
  mfab_mesh_t *mesh;
  mfab_split_rings_t rings;
  mfab_split_sizes_t *sizes; /* by rank, as are the next four */
  bool *is_absent;           /* at the open, though it has rings */
  void **inboxes;
  void **last_inboxes; /* of peers' past lives */
  uint64_t *bells;     /* and then the outbox's; pinned */
} mfab_ring_set_t;

/* Collective. `so_far` is this rank's status: any rank's error fails all. Close the set after an error too.
 */
mfab_status_t mfab_ring_set_open(mfab_ring_set_t *set, mfab_mesh_t *mesh,
                                 const mfab_ring_set_options_t *options, mfab_status_t so_far);
/* Not collective. Peers may still store into the inbox, so the mesh keeps that until they cannot. */
mfab_status_t mfab_ring_set_close(mfab_ring_set_t *set);

#endif
