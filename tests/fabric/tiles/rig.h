/* A fabric with tiles open and one region attached, and the tiles' calls on either backend. */
#ifndef MFAB_TESTS_TILES_RIG_H
#define MFAB_TESTS_TILES_RIG_H

#include "tests/transport/job.h"

MFAB_BEGIN_DECLS

enum { SLOTS = 12, TILE_BYTES = 1024, REGION_BYTES = 2 * SLOTS * TILE_BYTES };

extern mfab_tiles_view_t region_view;
extern unsigned char *region;

/* Collective, as are the next two. */
void rig_open(mfab_fabric_options_t options);
mfab_status_t rig_try_close(void);
void rig_close(void);

/* On a GPU, each of these is a kernel of one thread. */
mfab_status_t try_lend(const mfab_tiles_view_t *from, int rank, uint32_t slot, mfab_item_t item);
mfab_status_t try_pop(mfab_lease_t *lease);
mfab_status_t release(uint64_t lease_id, float insight);
mfab_status_t try_reclaim(uint32_t slot, mfab_outcome_t *outcome, float *insight);

/* Fills the slot's tile from `seed`, and lends it. */
void lend(int rank, uint32_t slot, uint64_t seed);

/* These wait, and call nothing of the fabric's: whatever is carried, the progress thread carries. */
mfab_lease_t await_lease(void);
void await_ending(uint32_t slot, mfab_outcome_t outcome, float insight);
/* Call between polls. Fails the test once it has waited too long. */
void rig_pause(double since_s);

typedef struct call {
  enum { LEND, POP, RELEASE, RECLAIM } kind;
  int rank;
  uint32_t slot;
  mfab_lease_t lease;
  mfab_outcome_t outcome;
  float insight;
  mfab_status_t status;
} call_t;

/* `call` is pinned. */
mfab_status_t launch_call(const mfab_tiles_view_t *from, call_t *call, mfab_stream_t stream);

MFAB_END_DECLS
#endif
