/* The kernels of mailfab check. None waits. A push or a pop stores how many records it moved in `*moved`. */
#ifndef MAILFAB_COMMAND_CHECK_KERNELS_H
#define MAILFAB_COMMAND_CHECK_KERNELS_H

#include <mailfab/tiles.h>

MFAB_BEGIN_DECLS

mfab_status_t check_push_by_kernel(mfab_pbm_view_t view, const void *records, uint64_t count, uint64_t *moved,
                                   mfab_stream_t stream);
mfab_status_t check_pop_by_kernel(mfab_pbm_view_t view, void *records, uint64_t most, uint64_t *moved,
                                  mfab_stream_t stream);

typedef enum tile_verb { TILE_LEND, TILE_POP, TILE_RELEASE, TILE_RECLAIM } tile_verb_t;

/* One call of mfab::tiles, with its arguments and results. */
typedef struct tile_call {
  tile_verb_t verb;
  int peer; /* the borrower, and the loan's slot */
  mfab_lease_t lease;
  mfab_outcome_t outcome;
  mfab_status_t status;
} tile_call_t;

mfab_status_t check_tile_call_by_kernel(mfab_tiles_view_t view, tile_call_t *call, mfab_stream_t stream);

MFAB_END_DECLS
#endif
