/* Ranks that join the running rounds: a guest knocks, and each rank that takes the tally which seats it sends
 * it the state. See consensus/vote/newcomer.h. */
#ifndef MFAB_ROUNDS_SEATING_H
#define MFAB_ROUNDS_SEATING_H

#include "consensus/vote/newcomer.h"
#include "fabric/fabric_state.h"

enum { MFAB_SHARED_TERMS = 14 };

typedef struct mfab_seating {
  mfab_shared_value_t terms[MFAB_SHARED_TERMS]; /* that a guest must have too */
  mfab_newcomer_t *newcomer;                    /* on a guest, until it has its seat */
  uint64_t knocked_ns;
  int refuser; /* a rank whose terms differ from this guest's, and are in `refused`; or -1 */
  int64_t refused[MFAB_SHARED_TERMS];
  /* By pair of ranks. A lost rank's links may change before every rank has placed its last tiles. NULL unless
   * the fabric heals. */
  uint8_t *costs;
} mfab_seating_t;

/* Once `terms` is set. Close it after an error too. */
mfab_status_t mfab_seating_open(mfab_rounds_t *rounds);
void mfab_seating_close(mfab_rounds_t *rounds);

/* On a guest. Waits until the rounds have a voter. */
mfab_status_t mfab_seating_await(mfab_rounds_t *rounds, const mfab_terms_t *terms);
/* After each tally that is taken. */
mfab_status_t mfab_seating_follow(mfab_rounds_t *rounds);

/* For mfab_terms_t. `context` is the rounds. */
uint32_t mfab_seating_link_cost(const void *context, uint32_t from, uint32_t to);

#endif
