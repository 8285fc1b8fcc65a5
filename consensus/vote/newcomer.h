/* A rank that waits for a seat in the rounds. Each voter sends it the state once it has taken the tally that
 * seats it. One voter's word is not enough: if that voter is lost, the others may vote again. So the newcomer
 * starts only when all that remain have sent the same step, epoch and digest. It has no clock and does no
 * I/O. */
#ifndef MFAB_CONSENSUS_NEWCOMER_H
#define MFAB_CONSENSUS_NEWCOMER_H

#include "consensus/vote/voter.h"

MFAB_BEGIN_DECLS

typedef struct mfab_newcomer mfab_newcomer_t;

/* The terms outlive it. Create it before the first knock. */
mfab_status_t mfab_newcomer_create(const mfab_terms_t *terms, uint32_t rank, mfab_send_t send, void *context,
                                   mfab_newcomer_t **newcomer);
/* Takes NULL too. */
void mfab_newcomer_destroy(mfab_newcomer_t *newcomer);

/* As mfab_voter_lose. */
void mfab_newcomer_lose(mfab_newcomer_t *newcomer, uint32_t rank, uint32_t epoch);
/* `state` is from the peer's mfab_voter_describe. */
mfab_status_t mfab_newcomer_hear(mfab_newcomer_t *newcomer, uint32_t peer, const void *state, size_t bytes);
/* MFAB_EMPTY until it has its seat. Then gives the voter, regrouped for `epoch`, and is only to be destroyed.
 */
mfab_status_t mfab_newcomer_try_sit(mfab_newcomer_t *newcomer, uint32_t epoch, mfab_voter_t **voter);

MFAB_END_DECLS
#endif
