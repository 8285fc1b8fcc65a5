/* Which rank gets each chosen tile. */
#ifndef MFAB_CONSENSUS_PLACE_H
#define MFAB_CONSENSUS_PLACE_H

#include "consensus/config.h"
#include "consensus/sort.h"

MFAB_BEGIN_DECLS

typedef struct mfab_worker {
  uint32_t trust; /* set before each round; 0 for a rank that has left */
  uint32_t free_slots;

  int64_t credit; /* the share that it is owed, carried from round to round */
  uint32_t quota;
  uint32_t waiting;       /* its own tiles that have no rank yet, */
  uint32_t first_waiting; /* as a list */
  bool filled;
} mfab_worker_t;

typedef struct mfab_placer {
  const mfab_terms_t *terms;
  mfab_worker_t *workers;
  uint32_t *next_waiting;
  mfab_ranked_t *by_credit;
  uint32_t *open;      /* the ranks whose quota is not used up */
  uint32_t first_home; /* homes take turns to pick first, so that a worker has many raters */
} mfab_placer_t;

/* Free it also after a failure. */
mfab_status_t mfab_placer_init(mfab_placer_t *placer, const mfab_terms_t *terms);
void mfab_placer_free(mfab_placer_t *placer);

/* Gives a rank to as many of the first choices as there are free slots, and returns their number.
 * The choices come with rank -1, and with a tag each. */
uint32_t mfab_place(mfab_placer_t *placer, const uint16_t *tags, mfab_choice_t *choices, uint32_t count);

MFAB_END_DECLS
#endif
