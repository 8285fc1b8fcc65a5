/* Carries a voter's ballots and tallies over the group. */
#ifndef MFAB_ROUNDS_BALLOT_LINK_H
#define MFAB_ROUNDS_BALLOT_LINK_H

#include "consensus/vote/voter.h"
#include "transport/group/group.h"

typedef struct mfab_ballot_link {
  mfab_group_t *group; /* NULL unless it is open */
  mfab_voter_t *voter;
  uint32_t epoch;
  uint64_t bytes_received;
} mfab_ballot_link_t;

/* Agree with the peers before the first ballot. */
void mfab_ballot_link_open(mfab_ballot_link_t *ballot_link, mfab_group_t *group, mfab_voter_t *voter);
/* Later messages are discarded. It may be zeroed, or closed already. */
void mfab_ballot_link_close(mfab_ballot_link_t *ballot_link);

/* An mfab_send_t, whose context is the link. */
mfab_status_t mfab_ballot_link_send(void *context, uint32_t peer, mfab_post_t post,
                                    const mfab_ballot_t *ballot);
/* Tells the voter when the group's epoch has changed. */
mfab_status_t mfab_ballot_link_follow_membership(mfab_ballot_link_t *ballot_link);

#endif
