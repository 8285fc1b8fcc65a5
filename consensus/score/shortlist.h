/* A home's exact top K. The CPU's function is pure, and is the reference for the kernels. */
#ifndef MFAB_CONSENSUS_SHORTLIST_H
#define MFAB_CONSENSUS_SHORTLIST_H

#include "consensus/tile.h"

MFAB_BEGIN_DECLS

/* Returns the list, which lies in `memory`. `keys` and `heap` are scratch, each for the field's tiles.
 * Adds the bad scores of a map to `*ignored`. */
mfab_list_t mfab_shortlist(const mfab_rules_t *rules, const mfab_field_t *field, uint64_t *keys,
                           uint64_t *heap, uint64_t *memory, uint64_t *ignored);

MFAB_END_DECLS
#endif
