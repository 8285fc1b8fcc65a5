/* A sort for the rounds, in which qsort would allocate. */
#ifndef MFAB_CONSENSUS_SORT_H
#define MFAB_CONSENSUS_SORT_H

#include <stdint.h>

typedef struct mfab_ranked {
  uint64_t key;
  uint32_t index;
} mfab_ranked_t;

/* By falling key; equal keys keep their order. `list` has room for twice `count`, and the result is in one
 * of its halves. */
const mfab_ranked_t *mfab_sort(mfab_ranked_t *list, uint32_t count);

#endif
