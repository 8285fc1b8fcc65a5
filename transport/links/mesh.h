/* The links from this rank to every rank.
 *
 * Each rank keeps a window of device memory for each peer. The sender owns the room in it: it writes a
 * parcel at `outgoing + offset`, ships it, and announces it in a message. The receiver expects it, and
 * reads it at `incoming + offset` once it has landed. Where the window is mapped, the write is all it takes.
 * Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_MESH_H
#define MFAB_TRANSPORT_MESH_H

#include "local/device/backend.h"
#include "local/error.h"
#include "transport/group/group.h"
#include "transport/links/arena.h"
#include "transport/topology/topology.h"

typedef struct mfab_link mfab_link_t;
typedef struct mfab_mesh mfab_mesh_t;

/* Each flow has its own space at every peer, so that none can hold up another. */
typedef enum mfab_flow { MFAB_FLOW_RECORDS, MFAB_FLOW_SIGNALS, MFAB_FLOW_TENSORS, MFAB_FLOWS } mfab_flow_t;

/* Where bytes from a peer go. */
typedef struct mfab_landing {
  unsigned char *memory;
  unsigned char *bounce; /* pinned memory that they pass through, on a link that has a `bounce` */
  uint64_t bytes;
} mfab_landing_t;

static inline mfab_landing_t mfab_landing_part(mfab_landing_t whole, mfab_range_t part) {
  return (mfab_landing_t){whole.memory + part.offset, whole.bounce ? whole.bounce + part.offset : NULL,
                          part.bytes};
}

/* What a kind of link does. Parcels land in the order in which they were shipped. */
typedef struct mfab_link_ops {
  /* Collective over all ranks, if any pair has this kind. Sets `outgoing` for its links. */
  mfab_status_t (*open)(mfab_mesh_t *mesh);
  mfab_status_t (*close)(mfab_mesh_t *mesh);
  /* `from` is complete, and stays as it is until the peer has answered. */
  mfab_status_t (*ship)(mfab_mesh_t *mesh, mfab_link_t *link, const void *from, uint64_t bytes);
  mfab_status_t (*expect)(mfab_mesh_t *mesh, mfab_link_t *link, mfab_landing_t parcel);
  /* Advances `landed`. */
  mfab_status_t (*progress)(mfab_mesh_t *mesh);
  /* A rank has died, whatever its link. */
  mfab_status_t (*forget)(mfab_mesh_t *mesh, mfab_link_t *link);
  /* A rank has entered, whatever its link is to be. */
  mfab_status_t (*expect_peer)(mfab_mesh_t *mesh, mfab_link_t *link);
} mfab_link_ops_t;

extern const mfab_link_ops_t mfab_link_mapped; /* self, p2p and shm */
extern const mfab_link_ops_t mfab_link_nccl;
extern const mfab_link_ops_t mfab_link_host; /* mpi and zmq */

struct mfab_link {
  int peer;
  mfab_link_kind_t kind;
  const mfab_link_ops_t *ops;
  unsigned char *outgoing;
  unsigned char *incoming;
  unsigned char *bounce; /* the pinned twin of `incoming`, on a GPU's mpi or zmq link */
  bool ships_in_place;   /* `from` may be any device memory */
  uint64_t packs_below;  /* unless 0, dense tensors this long ship sooner one by one than packed */
  bool through_host;
  bool lost;               /* its peer is absent. What is mapped of it stays mapped */
  bool undescribed;        /* its peer has entered, and has yet to give its facts */
  size_t window_bytes;     /* at `incoming` */
  unsigned char *twins[2]; /* of the window, for an nccl link and for one through the host */
  bool owns_twin[2];
  mfab_share_t share; /* of the peer's windows */
  void *mapping;
  mfab_arena_t arenas[MFAB_FLOWS];
  uint64_t expected;
  uint64_t landed;
};

typedef struct mfab_mesh_options {
  mfab_link_kind_t wanted;
  uint64_t lane_bytes;
  uint64_t staging_bytes;
} mfab_mesh_options_t;

enum { MFAB_PROOF_BYTES = 4096 };

/* While NCCL starts and is proved, its failure stops no rank, so that all can fall back together. */
typedef struct mfab_trial {
  bool running;
  bool given_up;                       /* here, or at a peer */
  char failure[MFAB_ERROR_TEXT_BYTES]; /* this rank's own, or empty */
} mfab_trial_t;

struct mfab_mesh {
  mfab_group_t *group;
  mfab_device_t *device;
  mfab_topology_t *topology;
  int rank;
  int size;
  mfab_link_t *links;

  /* A window starts with MFAB_PROOF_BYTES for the test at set-up. */
  mfab_range_t flows[MFAB_FLOWS];
  size_t parcel_window_bytes; /* to the end of the flows */
  /* Only a p2p link has a lane. That link ships no records or signals, so the lane lies over their flows. */
  mfab_range_t kernel_lane;
  uint64_t staging_bytes; /* of a staging block; the window's flow of tensors may be less */
  size_t windows_bytes;   /* peers map the windows whole; ranks that can map each other have the same size */
  unsigned char *windows;
  bool mpi_unfinished; /* after a failure: what MPI may still touch can never be freed */

  bool recovering; /* a kernel may still be reading what was shipped to a lost peer */
  mfab_trial_t trial;
  struct mfab_proof_scratch *scratch; /* kept in a group that heals, since a free would wait for kernels */
  struct mfab_nccl_state *nccl;
  struct mfab_host_links *host_links;
  mfab_stream_t peripheral_stream;
  mfab_stream_t focus_stream;
  mfab_fabric_stats_t traffic;
  struct mfab_pbm *retired; /* inboxes that peers may still have mapped */
};

/* Collective. Chooses each link, and proves it by writing and checking data. Close it after an error too. */
mfab_status_t mfab_mesh_open(mfab_group_t *group, mfab_device_t *device, mfab_topology_t *topology,
                             const mfab_mesh_options_t *options, mfab_mesh_t **mesh);
/* Lets go of the peers. Agree with them after this, and before the close frees what they have mapped. */
mfab_status_t mfab_mesh_disconnect(mfab_mesh_t *mesh);
mfab_status_t mfab_mesh_close(mfab_mesh_t *mesh);
mfab_status_t mfab_mesh_progress(mfab_mesh_t *mesh);
/* Whether the nccl links have work under way, which only mfab_mesh_progress moves on. */
bool mfab_mesh_awaits_nccl(const mfab_mesh_t *mesh);
/* Nothing more lands from this peer. */
mfab_status_t mfab_mesh_forget(mfab_mesh_t *mesh, int peer);

/* Whether a lost peer may still run, with this rank's memory mapped. What it may write to must not be freed,
 * since a GPU would give the same bytes to a new allocation. */
bool mfab_mesh_may_be_written_by(const mfab_mesh_t *mesh, int peer);

/* Checks a parcel that the peer announced. It has landed once `link->landed` reaches `*ticket`. */
mfab_status_t mfab_link_expect(mfab_mesh_t *mesh, mfab_link_t *link, mfab_flow_t flow, mfab_range_t parcel,
                               uint64_t *ticket);

/* The same for a parcel within any place. */
mfab_status_t mfab_link_expect_in(mfab_mesh_t *mesh, mfab_link_t *link, mfab_landing_t place,
                                  mfab_range_t parcel, uint64_t *ticket);

void mfab_link_set_kind(const mfab_mesh_t *mesh, mfab_link_t *link, mfab_link_kind_t kind);

static inline mfab_landing_t mfab_link_window(const mfab_mesh_t *mesh, const mfab_link_t *link) {
  return (mfab_landing_t){link->incoming, link->bounce, mesh->parcel_window_bytes};
}

/* On a GPU, MPI writes to the bounce instead. */
static inline bool mfab_mpi_may_write_device(const mfab_mesh_t *mesh) {
  return mesh->mpi_unfinished && !mfab_device_is_gpu(mesh->device);
}

static inline bool mfab_link_is_mapped(const mfab_link_t *link) {
  return link->ops == &mfab_link_mapped;
}

/* Collective. Each rank writes or ships a pattern to its peers, and checks theirs. A mapping that fails is
 * marked in the topology, so that all ranks choose again. NCCL's failure is MFAB_ERR_NCCL on every rank, with
 * its links closed and the group in good health. */
mfab_status_t mfab_prove_mappings(mfab_mesh_t *mesh);
mfab_status_t mfab_prove_packed_links(mfab_mesh_t *mesh, mfab_link_kind_t kind);
/* The same patterns for one pair. They need the mesh's scratch. */
mfab_status_t mfab_proof_keep_scratch(mfab_mesh_t *mesh);
mfab_status_t mfab_proof_write(mfab_mesh_t *mesh, int peer, uint32_t salt, void *to);
mfab_status_t mfab_proof_read(mfab_mesh_t *mesh, int peer, uint32_t salt, bool *intact);
/* Collective. Waits for NCCL to start. Its failure is MFAB_ERR_NCCL on every rank. */
mfab_status_t mfab_await_nccl(mfab_mesh_t *mesh);

enum { MFAB_NCCL_ID_BYTES = 128 };
mfab_status_t mfab_nccl_load(void);
/* Whether the rank is in NCCL's communicator. */
bool mfab_nccl_takes_part(const mfab_mesh_t *mesh, int rank);
/* Collective. Agrees on `status`, and then gives every rank the id of rank `root`. */
mfab_status_t mfab_nccl_share_id(mfab_mesh_t *mesh, mfab_status_t status, int root, char *id);

#endif
