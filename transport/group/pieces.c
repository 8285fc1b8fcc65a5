/* Messages of middling size, cut to what MPI sends at once; see MFAB_EAGER_BYTES. */
#include "transport/group/group_state.h"

#include <stdlib.h>
#include <string.h>

mfab_status_t mfab_pieces_hear(void *context, int peer, const void *body, size_t bytes) {
  mfab_group_t *group = context;
  mfab_member_t *member = &group->members[peer];
  const mfab_wire_piece_t *piece = body;
  if (bytes <= sizeof *piece || piece->offset != member->assembled_bytes ||
      piece->total_bytes > sizeof(mfab_wire_header_t) + MFAB_MOST_CUT_BYTES ||
      (piece->offset > 0 && piece->total_bytes != member->assembly_bytes) ||
      piece->offset + bytes - sizeof *piece > piece->total_bytes)
    return mfab_fail_malformed(peer, "its pieces do not fit together");
  if (!member->assembly && !(member->assembly = malloc(piece->total_bytes)))
    return mfab_fail_memory("a message");
  memcpy((char *)member->assembly + piece->offset, piece->bytes, bytes - sizeof *piece);
  member->assembly_bytes = piece->total_bytes;
  member->assembled_bytes += (uint32_t)(bytes - sizeof *piece);
  if (member->assembled_bytes < member->assembly_bytes)
    return MFAB_OK;
  mfab_wire_header_t *whole = member->assembly;
  member->assembly = NULL;
  member->assembled_bytes = 0;
  mfab_status_t status = piece->total_bytes >= sizeof *whole && whole->kind == MFAB_MESSAGE_PIECE
                             ? mfab_fail_malformed(peer, "its pieces make another piece")
                             : mfab_group_deliver(group, peer, whole, piece->total_bytes);
  free(whole);
  return status;
}

mfab_status_t mfab_pieces_post(mfab_group_t *group, int peer, mfab_message_kind_t kind, size_t bytes) {
  enum { ROOM = MFAB_EAGER_BYTES - sizeof(mfab_wire_piece_t) };
  mfab_message_t *whole = group->draft;
  size_t total = sizeof *whole->header + bytes;
  mfab_status_t status = MFAB_OK;
  *whole->header = mfab_wire_header(group, kind);
  group->draft = NULL;
  for (size_t offset = 0; status >= 0 && offset < total; offset += ROOM) {
    size_t part = total - offset < ROOM ? total - offset : ROOM;
    mfab_wire_piece_t *piece = NULL;
    status = mfab_group_draft(group, sizeof *piece + part, (void **)&piece);
    if (!piece)
      break;
    *piece = (mfab_wire_piece_t){(uint32_t)total, (uint32_t)offset};
    memcpy(piece->bytes, (const char *)whole->header + offset, part);
    status = mfab_group_post(group, peer, MFAB_MESSAGE_PIECE, sizeof *piece + part);
  }
  TAILQ_INSERT_HEAD(&group->spare, whole, link);
  return status;
}
