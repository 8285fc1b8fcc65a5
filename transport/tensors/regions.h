/* Memory that this rank lends to its p2p and shm peers, and theirs that it has mapped. A region is mapped
 * once, when it is offered. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_REGIONS_H
#define MFAB_TRANSPORT_REGIONS_H

#include "local/device/tensor_layout.h"
#include "transport/links/mesh.h"
#include "transport/tensors/remains.h"

enum { MFAB_MAX_REGIONS = 4096 };

typedef enum mfab_loan {
  MFAB_LOAN_NONE,
  MFAB_LOAN_PENDING,
  MFAB_LOAN_MAPPED,
  MFAB_LOAN_REFUSED, /* only an export, which is offered again */
} mfab_loan_t;

typedef struct mfab_region {
  unsigned char *memory;
  size_t bytes;
  uint32_t index;
  uint64_t generation;
  uint64_t allocation_id;
  uint64_t tensors; /* in flight */
  bool shared;      /* its memory could be exported */
  bool retiring;
  uint8_t *loans;      /* by peer, as is the next */
  uint64_t *addresses; /* where the peer has mapped it */
} mfab_region_t;

typedef struct mfab_regions mfab_regions_t;

mfab_status_t mfab_regions_open(mfab_mesh_t *mesh, mfab_regions_t **regions);
mfab_status_t mfab_regions_close(mfab_regions_t *regions);
/* A dead peer borrows nothing. Its own regions stay mapped, since leases may be reading them. */
void mfab_regions_forget(mfab_regions_t *regions, int peer);
/* Moves those mappings to `remains`, to make way for its next life's. */
mfab_status_t mfab_regions_vacate(mfab_regions_t *regions, int peer, mfab_fifo_t *remains);
/* Offers every region to a peer that has just been linked. */
mfab_status_t mfab_regions_offer_all(mfab_regions_t *regions, int peer);

mfab_status_t mfab_region_add(mfab_regions_t *regions, void *memory, size_t bytes);
mfab_region_t *mfab_region_starting_at(mfab_regions_t *regions, const void *memory);
/* Takes the next step of removing a region. `*straggler` is the rank to wait for, or -1 once it is gone. */
mfab_status_t mfab_region_retire(mfab_regions_t *regions, mfab_region_t *region, int *straggler);

/* The region that holds the extent, or NULL. */
mfab_region_t *mfab_region_holding(mfab_regions_t *regions, const mfab_extent_t *extent);
/* False once its memory has been freed, also if new memory has the same address. */
bool mfab_region_is_current(const mfab_regions_t *regions, const mfab_region_t *region);

/* Where a peer's region is mapped here, or NULL. */
unsigned char *mfab_region_mapped(const mfab_regions_t *regions, int peer, uint32_t index,
                                  uint64_t generation, size_t *bytes);

#endif
