/* MPI finishes a long send only while its sender keeps calling MPI, and a rank that has its decision goes
 * off to work. So a ballot of middling size travels in pieces that are short enough to leave at once. */
#include "fabric/rounds/postbox.h"

#include "local/error.h"

#include <stdlib.h>
#include <string.h>

enum {
  PIECE_BYTES = 3968, /* under Open MPI's eager limit for shared memory, with its headers */
  MOST_SPLIT_BYTES = 16 * PIECE_BYTES,
  ASSEMBLIES = MFAB_TREE_FAN_OUT + 1,
};

typedef struct piece {
  uint32_t total_bytes;
  uint32_t offset;
  unsigned char body[];
} piece_t;

/* Without `encoded`, the piece is the whole ballot. */
static mfab_status_t send_piece(mfab_group_t *group, int peer, mfab_message_kind_t kind,
                                const mfab_ballot_t *ballot, const unsigned char *encoded, size_t offset) {
  size_t total = mfab_ballot_bytes(ballot);
  size_t bytes = encoded && total - offset > PIECE_BYTES ? PIECE_BYTES : total - offset;
  piece_t *piece = NULL;
  mfab_status_t status = mfab_group_draft(group, sizeof *piece + bytes, (void **)&piece);
  if (status != MFAB_OK)
    return status;
  *piece = (piece_t){(uint32_t)total, (uint32_t)offset};
  if (encoded)
    memcpy(piece->body, encoded + offset, bytes);
  else
    mfab_ballot_encode(ballot, piece->body);
  return mfab_group_post(group, peer, kind, sizeof *piece + bytes);
}

mfab_status_t mfab_postbox_send(void *context, uint32_t peer, mfab_post_t post, const mfab_ballot_t *ballot) {
  mfab_postbox_t *postbox = context;
  mfab_message_kind_t kind = post == MFAB_POST_BALLOT ? MFAB_MESSAGE_BALLOT : MFAB_MESSAGE_TALLY;
  size_t total = mfab_ballot_bytes(ballot);
  if (total <= PIECE_BYTES || total > MOST_SPLIT_BYTES)
    return send_piece(postbox->group, (int)peer, kind, ballot, NULL, 0);
  mfab_ballot_encode(ballot, postbox->outgoing);
  mfab_status_t status = MFAB_OK;
  for (size_t offset = 0; status == MFAB_OK && offset < total; offset += PIECE_BYTES)
    status = send_piece(postbox->group, (int)peer, kind, ballot, postbox->outgoing, offset);
  return status;
}

mfab_status_t mfab_postbox_follow_membership(mfab_postbox_t *postbox) {
  const mfab_group_t *group = postbox->group;
  if (!postbox->outgoing || postbox->epoch == mfab_group_epoch(group))
    return MFAB_OK;
  bool present[MFAB_MAX_RANKS];
  for (int rank = 0; rank < mfab_group_size(group); rank++)
    present[rank] = mfab_group_is_member(group, rank);
  for (size_t i = 0; i < ASSEMBLIES; i++)
    postbox->assemblies[i].bytes = 0;
  postbox->epoch = mfab_group_epoch(group);
  return mfab_member_regroup(postbox->member, postbox->epoch, present);
}

/* The peer's assembly, or else a free one, or NULL. */
static mfab_assembly_t *assembly_for(mfab_postbox_t *postbox, int peer) {
  mfab_assembly_t *found = NULL;
  for (mfab_assembly_t *assembly = postbox->assemblies; assembly < postbox->assemblies + ASSEMBLIES;
       assembly++) {
    if (assembly->bytes && assembly->peer == peer)
      return assembly;
    found = found || assembly->bytes ? found : assembly;
  }
  return found;
}

static mfab_status_t receive(mfab_postbox_t *postbox, int peer, mfab_post_t post, const piece_t *piece,
                             size_t bytes) {
  postbox->bytes_received += bytes;
  mfab_status_t status = bytes > sizeof *piece ? mfab_postbox_follow_membership(postbox)
                                               : mfab_ballot_malformed((uint32_t)peer, "it is empty");
  if (status != MFAB_OK)
    return status;
  bytes -= sizeof *piece;
  if (piece->offset == 0 && piece->total_bytes == bytes)
    return mfab_member_receive(postbox->member, (uint32_t)peer, post, piece->body, bytes);
  mfab_assembly_t *assembly = assembly_for(postbox, peer);
  if (!assembly || piece->offset != assembly->bytes || piece->total_bytes > MOST_SPLIT_BYTES ||
      piece->offset + bytes > piece->total_bytes)
    return mfab_ballot_malformed((uint32_t)peer, "its pieces do not fit together");
  memcpy(assembly->body + piece->offset, piece->body, bytes);
  assembly->peer = peer;
  assembly->bytes += (uint32_t)bytes;
  if (assembly->bytes < piece->total_bytes)
    return MFAB_OK;
  assembly->bytes = 0;
  return mfab_member_receive(postbox->member, (uint32_t)peer, post, assembly->body, piece->total_bytes);
}

static mfab_status_t on_ballot(void *context, int peer, const void *body, size_t bytes) {
  return receive(context, peer, MFAB_POST_BALLOT, body, bytes);
}

static mfab_status_t on_tally(void *context, int peer, const void *body, size_t bytes) {
  return receive(context, peer, MFAB_POST_TALLY, body, bytes);
}

mfab_status_t mfab_postbox_open(mfab_postbox_t *postbox, mfab_group_t *group, mfab_member_t *member) {
  *postbox = (mfab_postbox_t){.group = group, .member = member};
  postbox->outgoing = malloc((size_t)(1 + ASSEMBLIES) * MOST_SPLIT_BYTES);
  if (!postbox->outgoing)
    return mfab_fail_memory("ballots");
  for (size_t i = 0; i < ASSEMBLIES; i++)
    postbox->assemblies[i].body = postbox->outgoing + (1 + i) * MOST_SPLIT_BYTES;
  mfab_group_listen(group, MFAB_MESSAGE_BALLOT, on_ballot, postbox);
  mfab_group_listen(group, MFAB_MESSAGE_TALLY, on_tally, postbox);
  return MFAB_OK;
}

void mfab_postbox_close(mfab_postbox_t *postbox) {
  if (!postbox->outgoing)
    return;
  mfab_group_listen(postbox->group, MFAB_MESSAGE_BALLOT, NULL, NULL);
  mfab_group_listen(postbox->group, MFAB_MESSAGE_TALLY, NULL, NULL);
  free(postbox->outgoing);
  postbox->outgoing = NULL;
}
