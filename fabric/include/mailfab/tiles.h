/* Tiles that one rank's kernels lend to another's. Kernels make their calls through <mailfab/tiles.cuh>. */
#ifndef MAILFAB_TILES_H
#define MAILFAB_TILES_H

#include <mailfab/fabric.h>

MFAB_BEGIN_DECLS

#define MFAB_TILES_MAX_SLOTS 1024
#define MFAB_TILES_MAX_REGIONS 64 /* attached at once */

/* Names the memory layout that a kernel was compiled for. */
#define MFAB_TILES_LAYOUT 0x4d540001U

/* What a kernel needs to lend the tiles of one region, and to borrow any. Pass it by value. It lasts until
 * the fabric closes. Its fields are the library's. */
typedef struct mfab_tiles_view {
  uint32_t layout;
  uint32_t on_gpu;
  uint32_t rank;
  uint32_t ranks;
  uint32_t slots;
  uint32_t log_depth;
  struct mfab_tiles_peer *peers;
  uint64_t *loans;
  uint64_t *queues;
  struct mfab_tile_entry *entries;
  uint64_t *carried_queues;
  struct mfab_tile_entry *carried_entries;
  uint64_t *carried_endings;
  uint64_t most_carried_bytes;
  const uint64_t *route;
  uint64_t region_id;
  uint64_t region_start;
  uint64_t region_bytes;
} mfab_tiles_view_t;

/* Collective, and once for a fabric. Each rank can then have `slots` loans out: 0 for 256, and the same on
 * all ranks. A set-up call, which may synchronise the GPU. */
MFAB_API mfab_status_t mfab_fabric_open_tiles(mfab_fabric_t *fabric, uint32_t slots);

/* Gives a view that lends from the fabric's pool or registered region around `memory`, or for NULL a view
 * that only borrows. Waits until the peers have mapped the region. Pass MFAB_TILES_LAYOUT as `layout`. */
MFAB_API mfab_status_t mfab_fabric_attach_tiles(mfab_fabric_t *fabric, const void *memory, uint32_t layout,
                                                mfab_tiles_view_t *view);

/* mfab::tiles::try_lend for the CPU backend. Any thread may call. It is refused on a GPU, as are the next
 * three. */
MFAB_API mfab_status_t mfab_tiles_try_lend(const mfab_tiles_view_t *view, int rank, uint32_t slot,
                                           const mfab_item_t *item);
/* mfab::tiles::try_pop for the CPU backend. */
MFAB_API mfab_status_t mfab_tiles_try_pop(const mfab_tiles_view_t *view, mfab_lease_t *lease);
/* mfab::tiles::release for the CPU backend. */
MFAB_API mfab_status_t mfab_tiles_release(const mfab_tiles_view_t *view, uint64_t lease_id, float insight);
/* mfab::tiles::try_reclaim for the CPU backend. */
MFAB_API mfab_status_t mfab_tiles_try_reclaim(const mfab_tiles_view_t *view, uint32_t slot,
                                              mfab_outcome_t *outcome, float *insight);

MFAB_END_DECLS
#endif
