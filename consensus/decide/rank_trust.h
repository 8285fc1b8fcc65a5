/* Trust in ranks as workers, learnt from how late their tiles return. It decides where tiles go. */
#ifndef MFAB_CONSENSUS_RANK_TRUST_H
#define MFAB_CONSENSUS_RANK_TRUST_H

#include "consensus/tally.h"

MFAB_BEGIN_DECLS

typedef struct mfab_rating {
  uint32_t sitting;
  uint16_t rater;
  uint16_t age; /* the mean age of the tiles, in 256ths of a round */
} mfab_rating_t;

typedef struct mfab_rank_trust {
  uint32_t trust;
  uint32_t standing; /* the slow-moving part of it */
  uint32_t age;      /* the panel's verdict */
  uint64_t rated_in; /* the round of the newest rating */
  uint32_t sittings; /* the rounds in which it was rated */
  uint32_t seated;
  mfab_rating_t panel[MFAB_PANEL_SEATS]; /* of different raters, the newest first */
} mfab_rank_trust_t;

void mfab_rank_trust_init(mfab_rank_trust_t *ranks, uint32_t count);
/* A rank that returns starts with little trust, and earns the rest by returning its tiles on time. */
void mfab_rank_trust_restart(mfab_rank_trust_t *worker);
/* Takes an entry of MFAB_ACCOUNT_RATING about `worker`. */
void mfab_rank_trust_rate(mfab_rank_trust_t *worker, uint32_t rater, const mfab_entry_t *entry,
                          uint64_t round);
/* Once a round. Ranks that are not `present` have no trust. */
void mfab_rank_trust_update(mfab_rank_trust_t *ranks, const bool *present, uint32_t count, uint64_t round);

MFAB_END_DECLS
#endif
