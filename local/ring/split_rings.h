/* One rank's outbox, inbox and rings to single peers, laid out so that the ranks that map each other's
 * inboxes push straight into them. It knows no transport: the caller shares the memory. Calls run within the
 * device's scope. */
#ifndef MFAB_LOCAL_SPLIT_RINGS_H
#define MFAB_LOCAL_SPLIT_RINGS_H

#include "local/ring/pbm_state.h"

MFAB_BEGIN_DECLS

/* What a rank chooses, in records, and every other must know. All zero for a rank that takes no part. */
typedef struct mfab_split_sizes {
  uint64_t outbox;  /* and so its source at each listener */
  uint64_t direct;  /* each source for records to this rank alone; may be 0 */
  uint64_t inbox;   /* the whole ring, which it fills itself */
  uint64_t listens; /* to broadcasts */
} mfab_split_sizes_t;

typedef struct mfab_split_plan {
  int rank;
  int size;
  uint32_t record_bytes;
  uint64_t first_position;
  const mfab_split_sizes_t *sizes; /* by rank */
  /* The same on all ranks, and both ways. A rank maps itself. */
  bool (*is_mapped)(const void *context, int rank, int peer);
  const void *context;
  uint64_t forwarded; /* the records of the ring to each unmapped peer, which the host empties; may be 0 */
  uint64_t *bells;    /* pinned: one for the ring to each rank, and then the outbox's. May be null */
  bool relinks;       /* peers may be cut off and come back, on any link; see split_relink.h */
} mfab_split_plan_t;

/* The two ways in which records go to a rank. */
enum { MFAB_BROADCAST, MFAB_DIRECT, MFAB_WAYS };

typedef struct mfab_split_peer {
  mfab_pbm_view_t direct; /* pushes to this peer alone; its layout is 0 if there is no such ring */
  mfab_ring_credit_t *credits[MFAB_WAYS];     /* that it gives this rank, or null */
  mfab_ring_credit_t *its_credits[MFAB_WAYS]; /* that this rank gives it, or null */
  unsigned char *direct_slots;                /* at a mapped peer */
  mfab_pbm_view_t sources[MFAB_WAYS];         /* its rings in this inbox, likewise */
  uint32_t target;                            /* its place among the outbox's targets */
  mfab_pbm_view_t spare; /* takes the place of `direct`, should a mapped peer come back unmapped */
} mfab_split_peer_t;

/* Stands in for the peers that are absent. */
typedef struct mfab_split_sink {
  unsigned char *records;
  mfab_ring_credit_t *gates[MFAB_WAYS]; /* open to broadcasts, and shut to the rest */
  mfab_ring_credit_t *unread;
} mfab_split_sink_t;

typedef struct mfab_split_rings {
  mfab_pbm_t *outbox; /* the caller destroys both. The inbox's memory is what peers map */
  mfab_pbm_t *inbox;
  mfab_split_peer_t *peers; /* the caller frees them */
  mfab_split_sink_t sink;
} mfab_split_rings_t;

static inline mfab_ring_target_t mfab_split_sink_target(const mfab_split_rings_t *rings, int way) {
  mfab_ring_target_t target = {rings->sink.records, rings->sink.records, rings->sink.gates[way]};
  return target;
}

/* What a split ring of this geometry takes at its receiver, and at its sender for each receiver. */
size_t mfab_split_source_bytes(const mfab_pbm_view_t *ring);
size_t mfab_split_credit_bytes(const mfab_pbm_view_t *ring);

/* What has been made stays in `rings` after an error too. */
mfab_status_t mfab_split_create(mfab_device_t *device, const mfab_split_plan_t *plan,
                                mfab_split_rings_t *rings);
size_t mfab_split_inbox_bytes(const mfab_split_plan_t *plan, int rank);
/* `inboxes` has the memory of each mapped rank's inbox, or null for one that is to be cut. No rank may push
 * until all have connected. */
mfab_status_t mfab_split_connect(mfab_split_rings_t *rings, const mfab_split_plan_t *plan,
                                 void *const *inboxes);

/* Opens a gate, at either end, so that the receiver holds its sender back no more. */
mfab_status_t mfab_split_open_gate(mfab_device_t *device, mfab_ring_credit_t *credit, mfab_stream_t stream);

MFAB_END_DECLS
#endif
