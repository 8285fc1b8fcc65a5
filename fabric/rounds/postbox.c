#include "fabric/rounds/postbox.h"

mfab_status_t mfab_postbox_send(void *context, uint32_t peer, mfab_post_t post, const mfab_ballot_t *ballot) {
  mfab_postbox_t *postbox = context;
  size_t bytes = mfab_ballot_bytes(ballot);
  void *body = NULL;
  mfab_status_t status = mfab_group_draft(postbox->group, bytes, &body);
  if (status != MFAB_OK)
    return status;
  mfab_ballot_encode(ballot, body);
  return mfab_group_post(postbox->group, (int)peer,
                         post == MFAB_POST_BALLOT ? MFAB_MESSAGE_BALLOT : MFAB_MESSAGE_TALLY, bytes);
}

mfab_status_t mfab_postbox_follow_membership(mfab_postbox_t *postbox) {
  const mfab_group_t *group = postbox->group;
  if (!group || postbox->epoch == mfab_group_epoch(group))
    return MFAB_OK;
  bool present[MFAB_MAX_RANKS];
  for (int rank = 0; rank < mfab_group_size(group); rank++)
    present[rank] = mfab_group_is_member(group, rank);
  postbox->epoch = mfab_group_epoch(group);
  return mfab_member_regroup(postbox->member, postbox->epoch, present);
}

static mfab_status_t receive(mfab_postbox_t *postbox, int peer, mfab_post_t post, const void *body,
                             size_t bytes) {
  postbox->bytes_received += bytes;
  mfab_status_t status = mfab_postbox_follow_membership(postbox);
  return status == MFAB_OK ? mfab_member_receive(postbox->member, (uint32_t)peer, post, body, bytes) : status;
}

static mfab_status_t on_ballot(void *context, int peer, const void *body, size_t bytes) {
  return receive(context, peer, MFAB_POST_BALLOT, body, bytes);
}

static mfab_status_t on_tally(void *context, int peer, const void *body, size_t bytes) {
  return receive(context, peer, MFAB_POST_TALLY, body, bytes);
}

void mfab_postbox_open(mfab_postbox_t *postbox, mfab_group_t *group, mfab_member_t *member) {
  *postbox = (mfab_postbox_t){.group = group, .member = member};
  mfab_group_listen(group, MFAB_MESSAGE_BALLOT, on_ballot, postbox);
  mfab_group_listen(group, MFAB_MESSAGE_TALLY, on_tally, postbox);
}

void mfab_postbox_close(mfab_postbox_t *postbox) {
  if (!postbox->group)
    return;
  mfab_group_listen(postbox->group, MFAB_MESSAGE_BALLOT, NULL, NULL);
  mfab_group_listen(postbox->group, MFAB_MESSAGE_TALLY, NULL, NULL);
  postbox->group = NULL;
}
