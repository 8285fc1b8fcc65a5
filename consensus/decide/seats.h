/* Which ranks take part in the rounds, as the tallies tell. A rank loses its seat with the first tally that
 * it has no part in, and gets one by a tally in which every voter names it. */
#ifndef MFAB_CONSENSUS_SEATS_H
#define MFAB_CONSENSUS_SEATS_H

#include "consensus/tally.h"

MFAB_BEGIN_DECLS

typedef struct mfab_tenure {
  uint64_t since;   /* the first round that it had a part in, after it last returned */
  uint32_t voted;   /* in the last tally; 0 or 1, as is the next */
  uint32_t leaving; /* it gets no more tiles */
} mfab_tenure_t;

typedef struct mfab_seats {
  uint32_t ranks;
  int32_t newcomer; /* whom the last tally seated, or -1 */
  mfab_tenure_t *each;
  uint32_t *order; /* all ranks, the longest seated first */
} mfab_seats_t;

/* Free them also after a failure. */
mfab_status_t mfab_seats_init(mfab_seats_t *seats, uint32_t ranks);
void mfab_seats_free(mfab_seats_t *seats);

/* `present` marks the ranks that cast the tally, and `next_round` is the first that is undecided after it. */
void mfab_seats_follow(mfab_seats_t *seats, const mfab_ballot_t *tally, const bool *present,
                       uint64_t next_round);
/* Whether a rank may be given tiles: one that is leaving may only when all are. */
bool mfab_seats_employ(const mfab_seats_t *seats, uint32_t rank);

static inline bool mfab_seats_have(const mfab_seats_t *seats, uint32_t rank) {
  return seats->each[rank].voted || seats->newcomer == (int32_t)rank;
}

MFAB_END_DECLS
#endif
