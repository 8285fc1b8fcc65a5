#include "fabric/envelopes.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"

#include <mailfab/detail/atomics.h>

#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = MFAB_MOST_CUT_BYTES - sizeof(mfab_wire_envelope_t), BYTES_IN_FLIGHT = 1 << 30 };

typedef struct peer {
  uint32_t posted;
  uint32_t out; /* posted, and not ended */
  uint64_t bytes_out;
  mfab_bundle_t *arriving; /* NULL between envelopes */
  uint64_t announced_bytes;
  size_t room; /* in the arriving bundle's bytes */
} peer_t;

struct mfab_envelopes {
  mfab_group_t *group;
  mfab_ftm_t *focus;
  uint32_t credits;
  peer_t peers[];
};

/* Memory grows with what has come, and not with what the peer says will come. */
static mfab_status_t append(peer_t *peer, const unsigned char *bytes, size_t count) {
  mfab_bundle_t *bundle = peer->arriving;
  size_t needed = bundle->byte_count + count;
  if (count == 0)
    return MFAB_OK;
  if (needed > peer->room) {
    size_t room = mfab_min(2 * needed, peer->announced_bytes);
    unsigned char *grown = realloc(bundle->bytes, room);
    if (!grown)
      return mfab_fail_memory("a message");
    bundle->bytes = grown;
    peer->room = room;
  }
  memcpy(bundle->bytes + bundle->byte_count, bytes, count);
  bundle->byte_count = needed;
  return MFAB_OK;
}

static bool continues(const peer_t *peer, const mfab_wire_envelope_t *piece, size_t count) {
  const mfab_bundle_t *bundle = peer->arriving;
  return piece->number == bundle->number && piece->tensor_count == bundle->part_count &&
         piece->byte_count == peer->announced_bytes && piece->offset == bundle->byte_count &&
         count <= piece->byte_count - piece->offset;
}

static mfab_status_t hear(void *context, int rank, const void *body, size_t bytes) {
  mfab_envelopes_t *envelopes = context;
  const mfab_wire_envelope_t *piece = body;
  peer_t *peer = &envelopes->peers[rank];
  if (bytes < sizeof *piece || piece->tensor_count >= envelopes->credits)
    return mfab_fail_malformed(rank, "an envelope is cut short, or lists more tensors than can come");
  if (!peer->arriving) {
    peer->arriving = mfab_bundle_create(piece->number, piece->tensor_count);
    peer->announced_bytes = piece->byte_count;
    peer->room = 0;
  }
  if (!peer->arriving)
    return mfab_fail_memory("a message");
  if (!continues(peer, piece, bytes - sizeof *piece))
    return mfab_fail_malformed(rank, "the pieces of an envelope do not fit together");
  mfab_status_t status = append(peer, piece->bytes, bytes - sizeof *piece);
  if (status < 0 || peer->arriving->byte_count < peer->announced_bytes)
    return status;
  mfab_ftm_expect_message(envelopes->focus, rank, peer->arriving);
  peer->arriving = NULL;
  return MFAB_OK;
}

mfab_status_t mfab_envelopes_open(mfab_group_t *group, mfab_ftm_t *focus, uint32_t credits,
                                  mfab_envelopes_t **envelopes) {
  int ranks = mfab_group_size(group);
  mfab_envelopes_t *made = calloc(1, sizeof *made + (size_t)ranks * sizeof(peer_t));
  if (!made)
    return mfab_fail_memory("a fabric");
  *made = (mfab_envelopes_t){group, focus, credits};
  *envelopes = made;
  mfab_status_t status = mfab_ftm_link(focus, ranks);
  if (status >= 0)
    mfab_group_listen(group, MFAB_MESSAGE_ENVELOPE, hear, made);
  return status;
}

void mfab_envelopes_close(mfab_envelopes_t *envelopes) {
  if (!envelopes)
    return;
  mfab_group_listen(envelopes->group, MFAB_MESSAGE_ENVELOPE, NULL, NULL);
  for (int rank = 0; rank < mfab_group_size(envelopes->group); rank++)
    mfab_bundle_free(envelopes->peers[rank].arriving);
  free(envelopes);
}

uint32_t mfab_envelopes_next_number(const mfab_envelopes_t *envelopes, int peer) {
  return envelopes->peers[peer].posted;
}

/* Two always pass, so that a reader can hold one message of any size while it takes the next. */
bool mfab_envelopes_have_room(const mfab_envelopes_t *envelopes, int peer) {
  return envelopes->peers[peer].out < 2 || envelopes->peers[peer].bytes_out < BYTES_IN_FLIGHT;
}

mfab_status_t mfab_envelopes_post(mfab_envelopes_t *envelopes, int peer, const mfab_contents_t *contents) {
  mfab_wire_envelope_t header = {envelopes->peers[peer].posted++, contents->tensor_count,
                                 contents->byte_count, 0};
  envelopes->peers[peer].out++;
  envelopes->peers[peer].bytes_out += contents->byte_count;
  do {
    size_t count = mfab_min(contents->byte_count - header.offset, PIECE_BYTES);
    mfab_wire_envelope_t *piece = NULL;
    mfab_status_t status = mfab_group_draft(envelopes->group, sizeof *piece + count, (void **)&piece);
    if (status < 0)
      return status;
    *piece = header;
    if (count > 0)
      memcpy(piece->bytes, (const unsigned char *)contents->bytes + header.offset, count);
    status = mfab_group_post(envelopes->group, peer, MFAB_MESSAGE_ENVELOPE, sizeof *piece + count);
    if (status < 0)
      return status;
    header.offset += count;
  } while (header.offset < contents->byte_count);
  return MFAB_OK;
}

void mfab_envelopes_ended(mfab_envelopes_t *envelopes, int peer, size_t byte_count) {
  envelopes->peers[peer].out--;
  envelopes->peers[peer].bytes_out -= byte_count;
}

void mfab_envelopes_forget(mfab_envelopes_t *envelopes, int peer) {
  mfab_bundle_free(envelopes->peers[peer].arriving);
  envelopes->peers[peer].arriving = NULL;
  mfab_ftm_forget_messages(envelopes->focus, peer);
}
