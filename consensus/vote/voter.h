/* One rank's part in the agreement: events in, messages and decisions out. It has no clock and does no I/O,
 * so a simulation runs it as the product does. Ballots merge up a tree over the present ranks, and the tally
 * comes back down. After an error it can only be destroyed. */
#ifndef MFAB_CONSENSUS_VOTER_H
#define MFAB_CONSENSUS_VOTER_H

#include "consensus/decide/decide.h"
#include "consensus/vote/ledger.h"

MFAB_BEGIN_DECLS

enum { MFAB_TREE_FAN_OUT = 8 };

typedef enum mfab_post { MFAB_POST_BALLOT, MFAB_POST_TALLY } mfab_post_t;

/* Encodes `ballot` and sends it. Messages to one peer must arrive in order. */
typedef mfab_status_t (*mfab_send_t)(void *context, uint32_t peer, mfab_post_t post,
                                     const mfab_ballot_t *ballot);

typedef struct mfab_voter mfab_voter_t;

/* The config outlives it. */
mfab_status_t mfab_voter_create(const mfab_config_t *config, uint32_t rank, mfab_send_t send, void *context,
                                mfab_voter_t **voter);
/* For a newcomer, from what mfab_voter_describe gave `peer`. Tell it of the losses that this rank knows of,
 * and then regroup it. */
mfab_status_t mfab_voter_restore(const mfab_terms_t *terms, uint32_t rank, mfab_send_t send, void *context,
                                 uint32_t peer, const void *state, size_t bytes, mfab_voter_t **voter);
void mfab_voter_destroy(mfab_voter_t *voter);

const mfab_decider_t *mfab_voter_decider(const mfab_voter_t *voter);
/* As mfab_decider_count. */
void mfab_voter_count(mfab_voter_t *voter);
/* Enter each tile in the ledger when it is handed over, before the next ballot, and again when it ends. */
mfab_ledger_t *mfab_voter_ledger(mfab_voter_t *voter);

/* Its ballots carry a copy until a decision has the verdict. MFAB_FULL while an earlier one has none. An
 * error changes nothing, and leaves the voter usable. */
mfab_status_t mfab_voter_propose(mfab_voter_t *voter, const mfab_proposal_t *proposal);

/* The seconds from one round to the next. Its holds go by it, and its ballots carry it from now on. */
void mfab_voter_set_interval(mfab_voter_t *voter, float interval_s);

/* For its next ballot, which must be a round's. Give own producers only, by rising id. */
void mfab_voter_mark(mfab_voter_t *voter, uint32_t producer, uint64_t mark);

/* Whether it has cast a ballot whose tally it has yet to take. */
bool mfab_voter_has_cast(const mfab_voter_t *voter);
/* Casts its next ballot: for a round, once mfab_ledger_ready, with the shortlist made under the decider's
 * present rules. The shortlist must stay unchanged while the decision that follows is in use. */
mfab_status_t mfab_voter_cast(mfab_voter_t *voter, mfab_motion_t motion, uint32_t flags,
                              mfab_list_t shortlist);
mfab_status_t mfab_voter_receive(mfab_voter_t *voter, uint32_t peer, mfab_post_t post, const void *body,
                                 size_t bytes);
bool mfab_voter_has_tally(const mfab_voter_t *voter);
/* Applies the tally to the decider; MFAB_EMPTY while there is none. */
mfab_status_t mfab_voter_take(mfab_voter_t *voter);

/* Another rank is gone from `epoch` on, whether or not it had a seat. Regroup before the next message. */
void mfab_voter_lose(mfab_voter_t *voter, uint32_t rank, uint32_t epoch);
/* Call it before passing on any message of `epoch`. A tally that any of the remaining ranks holds stands;
 * else the step is voted again. */
mfab_status_t mfab_voter_regroup(mfab_voter_t *voter, uint32_t epoch);
/* False from a rank's loss until this voter has taken a tally that seats it again. */
bool mfab_voter_is_seated(const mfab_voter_t *voter, uint32_t rank);

/* A rank asks for a seat. Ballots name the lowest that asks, once no config is coming. */
void mfab_voter_hear_knock(mfab_voter_t *voter, uint32_t rank);
/* After each tally that is taken: the rank that it seated, if that is still there, or -1. Send it the state.
 */
int mfab_voter_newcomer(const mfab_voter_t *voter);
/* The caller frees `*state`. */
mfab_status_t mfab_voter_describe(mfab_voter_t *voter, void **state, size_t *bytes);

/* Its ballots ask for no more tiles from now on. */
void mfab_voter_leave(mfab_voter_t *voter);
/* Whether it may go without loss: it has no tile out or in hand, and every rank has counted its last. */
bool mfab_voter_may_go(const mfab_voter_t *voter);

/* The peer whose ballot or tally it awaits, or -1. */
int mfab_voter_awaited(const mfab_voter_t *voter, mfab_post_t *post);

/* For a placed choice of the last decision whose home is this rank, until the next ballot is cast. */
mfab_assignment_t mfab_voter_assignment(const mfab_voter_t *voter, uint32_t choice);

MFAB_END_DECLS
#endif
