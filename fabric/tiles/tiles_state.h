/* The host's side of the tiles that kernels lend; <mailfab/detail/tile_loans.h> has the protocol. The host
 * reaches the device's memory only by copies, which go ahead while a kernel spins. Calls need the fabric
 * locked, and run within the device's scope. */
#ifndef MFAB_FABRIC_TILES_STATE_H
#define MFAB_FABRIC_TILES_STATE_H

#include "fabric/fabric_state.h"
#include "transport/fifo.h"
#include "transport/tensors/regions.h"

#include <mailfab/detail/tile_loans.h>

/* A rank's shared memory. */
typedef struct mfab_tiles_block {
  mfab_tile_entry_t *entries;
  mfab_tiles_peer_t *peers;
  uint64_t *queues;
  uint64_t *loans;
  uint64_t *routes;
} mfab_tiles_block_t;

/* A carried loan at its borrower. */
typedef struct mfab_tile_arrival {
  mfab_item_t item;
  uint64_t landing_ticket;
  uint32_t cell;
} mfab_tile_arrival_t;

/* The carried loans to and from one rank. */
typedef struct mfab_tile_carrier {
  uint64_t sent; /* the head of the host's queue for that rank */
  mfab_fifo_t arrivals;
  mfab_fifo_t delivered;     /* the slots whose endings are awaited */
  mfab_tiles_peer_t *mirror; /* what that rank keeps for this one, if each maps the other */
} mfab_tile_carrier_t;

typedef enum mfab_tiles_phase {
  MFAB_TILES_OPENING,
  MFAB_TILES_OPEN,
  MFAB_TILES_CLOSED, /* no lease is held, and no more will be */
} mfab_tiles_phase_t;

struct mfab_tiles {
  mfab_fabric_t *fabric;
  mfab_tiles_phase_t phase;
  mfab_tiles_view_t view; /* with no region */
  void *shared_memory;
  void *pinned_memory;
  mfab_tiles_block_t shared;
  /* The pinned source of each copy into `shared`. A field is staged again only after a kernel has seen it, or
   * with a value that supersedes it. */
  mfab_tiles_block_t staged;
  mfab_tiles_peer_t *seen_peers; /* pinned, as is the next: what a wait saw last */
  uint64_t *seen_loans;
  uint64_t *closed_verdict; /* pinned: the source of what the close tells the peers */
  mfab_stream_t stream;
  mfab_tile_carrier_t *carriers; /* by rank */
  uint64_t *return_ids;          /* by lender and slot: the receiver's id of a carried loan, or 0 */
  mfab_region_t *regions[MFAB_TILES_MAX_REGIONS];
  uint32_t attachments; /* ever made */
};

/* Stores `*staged`, which is pinned, for the kernels, after all that was stored or copied before it. */
static inline mfab_status_t mfab_tiles_store(mfab_tiles_t *tiles, uint64_t *at, const uint64_t *staged) {
  if (tiles->view.on_gpu)
    return tiles->fabric->device->ops.copy(at, staged, sizeof *at, tiles->stream);
  mfab_store_release(at, *staged);
  return MFAB_OK;
}

/* Waits until every peer has mapped the region around `memory`, or has refused it. */
mfab_status_t mfab_tiles_await_answers(mfab_fabric_t *fabric, const void *memory);

/* The receiver's hook for carried loans. */
mfab_status_t mfab_tiles_hear(void *context, int rank, const mfab_item_t *item, uint32_t cell,
                              uint64_t landing_ticket);

#endif
