/* Carries a member's ballots and tallies over the group. */
#ifndef MFAB_ROUNDS_POSTBOX_H
#define MFAB_ROUNDS_POSTBOX_H

#include "consensus/vote/member.h"
#include "transport/group/group.h"

typedef struct mfab_postbox {
  mfab_group_t *group; /* NULL unless it is open */
  mfab_member_t *member;
  uint32_t epoch;
  uint64_t bytes_received;
} mfab_postbox_t;

/* Agree with the peers before the first ballot. */
void mfab_postbox_open(mfab_postbox_t *postbox, mfab_group_t *group, mfab_member_t *member);
/* Later messages are discarded. It may be zeroed, or closed already. */
void mfab_postbox_close(mfab_postbox_t *postbox);

/* An mfab_send_t, whose context is the postbox. */
mfab_status_t mfab_postbox_send(void *context, uint32_t peer, mfab_post_t post, const mfab_ballot_t *ballot);
/* Tells the member when the group's epoch has changed. */
mfab_status_t mfab_postbox_follow_membership(mfab_postbox_t *postbox);

#endif
