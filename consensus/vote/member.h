/* One rank's part in the agreement: events in, messages and decisions out. It has no clock and does no I/O,
 * so a simulation runs it as the product does. Ballots merge up a tree over the present ranks, and the tally
 * comes back down. After an error it can only be destroyed. */
#ifndef MFAB_CONSENSUS_MEMBER_H
#define MFAB_CONSENSUS_MEMBER_H

#include "consensus/decide/decide.h"
#include "consensus/vote/books.h"

MFAB_BEGIN_DECLS

enum { MFAB_TREE_FAN_OUT = 8 };

typedef enum mfab_post { MFAB_POST_BALLOT, MFAB_POST_TALLY } mfab_post_t;

/* Encodes `ballot` and sends it. Messages to one peer must arrive in order. */
typedef mfab_status_t (*mfab_send_t)(void *context, uint32_t peer, mfab_post_t post,
                                     const mfab_ballot_t *ballot);

typedef struct mfab_member mfab_member_t;

/* The charter outlives it. */
mfab_status_t mfab_member_create(const mfab_charter_t *charter, uint32_t rank, mfab_send_t send,
                                 void *context, mfab_member_t **member);
void mfab_member_destroy(mfab_member_t *member);

const mfab_decider_t *mfab_member_decider(const mfab_member_t *member);
/* As mfab_decider_count. */
void mfab_member_count(mfab_member_t *member);
/* Tell them of each tile that is handed over, before the next ballot, and of its end. */
mfab_books_t *mfab_member_books(mfab_member_t *member);

/* Whether it has cast a ballot whose tally it has yet to take. */
bool mfab_member_has_cast(const mfab_member_t *member);
/* Casts its next ballot: for a round, once mfab_books_ready, with the shortlist made under the decider's
 * present rules. The shortlist must stay unchanged while the decision that follows is in use. */
mfab_status_t mfab_member_cast(mfab_member_t *member, mfab_motion_t motion, uint32_t flags,
                               mfab_list_t shortlist);
mfab_status_t mfab_member_receive(mfab_member_t *member, uint32_t peer, mfab_post_t post, const void *body,
                                  size_t bytes);
bool mfab_member_has_tally(const mfab_member_t *member);
/* Applies the tally to the decider; MFAB_EMPTY while there is none. */
mfab_status_t mfab_member_take(mfab_member_t *member);

/* Only the ranks in `present`, this one among them, remain. Call it before passing on any message of
 * `epoch`. A tally that any of them holds stands; else the step is voted again. */
mfab_status_t mfab_member_regroup(mfab_member_t *member, uint32_t epoch, const bool *present);

/* The peer whose ballot or tally it awaits, or -1. */
int mfab_member_awaited(const mfab_member_t *member, mfab_post_t *post);

/* For a placed choice of the last decision whose home is this rank, until the next ballot is cast. */
mfab_errand_t mfab_member_errand(const mfab_member_t *member, uint32_t choice);

MFAB_END_DECLS
#endif
