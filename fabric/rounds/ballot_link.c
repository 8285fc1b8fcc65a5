#include "fabric/rounds/ballot_link.h"

mfab_status_t mfab_ballot_link_send(void *context, uint32_t peer, mfab_post_t post,
                                    const mfab_ballot_t *ballot) {
  mfab_ballot_link_t *ballot_link = context;
  size_t bytes = mfab_ballot_bytes(ballot);
  void *body = NULL;
  mfab_status_t status = mfab_group_draft(ballot_link->group, bytes, &body);
  if (status != MFAB_OK)
    return status;
  mfab_ballot_encode(ballot, body);
  return mfab_group_post(ballot_link->group, (int)peer,
                         post == MFAB_POST_BALLOT ? MFAB_MESSAGE_BALLOT : MFAB_MESSAGE_TALLY, bytes);
}

mfab_status_t mfab_ballot_link_follow_membership(mfab_ballot_link_t *ballot_link) {
  const mfab_group_t *group = ballot_link->group;
  if (!group || ballot_link->epoch == mfab_group_epoch(group))
    return MFAB_OK;
  ballot_link->epoch = mfab_group_epoch(group);
  for (int rank = 0; rank < mfab_group_size(group); rank++)
    if (!mfab_group_is_member(group, rank) && mfab_voter_is_seated(ballot_link->voter, (uint32_t)rank))
      mfab_voter_lose(ballot_link->voter, (uint32_t)rank, ballot_link->epoch);
  return mfab_voter_regroup(ballot_link->voter, ballot_link->epoch);
}

static mfab_status_t receive(mfab_ballot_link_t *ballot_link, int peer, mfab_post_t post, const void *body,
                             size_t bytes) {
  ballot_link->bytes_received += bytes;
  mfab_status_t status = mfab_ballot_link_follow_membership(ballot_link);
  return status == MFAB_OK ? mfab_voter_receive(ballot_link->voter, (uint32_t)peer, post, body, bytes)
                           : status;
}

static mfab_status_t on_ballot(void *context, int peer, const void *body, size_t bytes) {
  return receive(context, peer, MFAB_POST_BALLOT, body, bytes);
}

static mfab_status_t on_tally(void *context, int peer, const void *body, size_t bytes) {
  return receive(context, peer, MFAB_POST_TALLY, body, bytes);
}

void mfab_ballot_link_open(mfab_ballot_link_t *ballot_link, mfab_group_t *group, mfab_voter_t *voter) {
  *ballot_link = (mfab_ballot_link_t){.group = group, .voter = voter, .epoch = UINT32_MAX};
  mfab_group_listen(group, MFAB_MESSAGE_BALLOT, on_ballot, ballot_link);
  mfab_group_listen(group, MFAB_MESSAGE_TALLY, on_tally, ballot_link);
}

void mfab_ballot_link_close(mfab_ballot_link_t *ballot_link) {
  if (!ballot_link->group)
    return;
  mfab_group_listen(ballot_link->group, MFAB_MESSAGE_BALLOT, NULL, NULL);
  mfab_group_listen(ballot_link->group, MFAB_MESSAGE_TALLY, NULL, NULL);
  ballot_link->group = NULL;
}
