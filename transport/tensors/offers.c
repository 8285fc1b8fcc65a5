/* Has a peer map an export. The chunks of virtual memory are mostly named by file descriptors, for which the
 * two ranks connect a pair of sockets when they first need one. */
#include "transport/tensors/exports_state.h"

enum { RETRY_NS = 1000000000 };

static mfab_wire_export_t about(const export_t *export, mfab_export_word_t word) {
  return (mfab_wire_export_t){.word = word,
                              .slot = slot_of(export),
                              .generation = export->region.generation,
                              .bytes = export->region.bytes};
}

static mfab_status_t tell(const mfab_exports_t *exports, int peer, mfab_wire_export_t message) {
  return mfab_group_send(exports->mesh->group, peer, MFAB_MESSAGE_EXPORT, &message, sizeof message);
}

static void note_refusal(export_t *export, int peer) {
  export->loans[peer] = MFAB_LOAN_REFUSED;
  export->retry_ns = mfab_clock_ns() + RETRY_NS;
}

/* Shares some chunks, and passes their descriptors to the peer. False if it cannot. */
static bool pass_chunks(const mfab_exports_t *exports, const export_t *export, int peer, size_t first,
                        size_t count, mfab_chunk_share_t *shares) {
  int descriptors[MFAB_MOST_DESCRIPTORS];
  size_t descriptor_count = 0;
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status >= 0 && i < count; i++) {
    const chunk_t *chunk = mfab_fifo_at(&export->chunks, first + i);
    shares[i] = (mfab_chunk_share_t){.bytes = chunk->bytes, .descriptor = -1};
    status = exports->mesh->device->ops.foreign->share_chunk(chunk->memory, &shares[i]);
    if (shares[i].descriptor >= 0)
      descriptors[descriptor_count++] = shares[i].descriptor;
  }
  if (status >= 0 && descriptor_count > 0)
    status = mfab_descriptors_send(exports->borrowers[peer].socket, descriptors, descriptor_count);
  mfab_descriptors_close(descriptors, descriptor_count);
  return status >= 0;
}

static mfab_status_t offer_chunks(const mfab_exports_t *exports, export_t *export, int peer) {
  mfab_wire_chunks_t message = {.head = about(export, MFAB_EXPORT_CHUNKS)};
  mfab_status_t status = MFAB_OK;
  export->loans[peer] = MFAB_LOAN_PENDING;
  for (size_t first = 0; status >= 0 && first < export->chunks.count; first += MFAB_MOST_DESCRIPTORS) {
    size_t count = mfab_min(export->chunks.count - first, MFAB_MOST_DESCRIPTORS);
    if (!pass_chunks(exports, export, peer, first, count, message.chunks)) {
      note_refusal(export, peer);
      return tell(exports, peer, about(export, MFAB_EXPORT_WITHDRAW));
    }
    const chunk_t *chunk = mfab_fifo_at(&export->chunks, first);
    message.head.offset = (uint64_t)(chunk->memory - export->region.memory);
    status = mfab_group_send(exports->mesh->group, peer, MFAB_MESSAGE_EXPORT, &message,
                             sizeof message.head + count * sizeof *message.chunks);
  }
  return status;
}

static mfab_status_t ask_for_socket(mfab_exports_t *exports, int peer) {
  borrower_t *borrower = &exports->borrowers[peer];
  mfab_wire_export_t message = {.word = MFAB_EXPORT_SOCKET};
  if (mfab_descriptor_socket_open(&borrower->socket, &message.socket) < 0)
    return MFAB_OK;
  borrower->state = SOCKET_ASKED;
  return tell(exports, peer, message);
}

mfab_status_t mfab_export_offer(mfab_exports_t *exports, export_t *export, int peer) {
  mfab_loan_t loan = export->loans[peer];
  if (loan != MFAB_LOAN_NONE && (loan != MFAB_LOAN_REFUSED || mfab_clock_ns() < export->retry_ns))
    return MFAB_OK;
  export->loans[peer] = MFAB_LOAN_PENDING;
  if (export->chunks.count == 0) {
    mfab_wire_export_t message = about(export, MFAB_EXPORT_WHOLE);
    message.share = export->share;
    return tell(exports, peer, message);
  }
  const borrower_t *borrower = &exports->borrowers[peer];
  mfab_status_t status = borrower->state == SOCKET_NONE ? ask_for_socket(exports, peer) : MFAB_OK;
  if (borrower->state == SOCKET_NONE)
    note_refusal(export, peer);
  return status >= 0 && borrower->state == SOCKET_SETTLED ? offer_chunks(exports, export, peer) : status;
}

mfab_status_t mfab_export_withdraw(const mfab_exports_t *exports, const export_t *export) {
  mfab_status_t status = MFAB_OK;
  for (int peer = 0; status >= 0 && peer < exports->mesh->size; peer++)
    if (export->loans[peer] == MFAB_LOAN_MAPPED)
      status = tell(exports, peer, about(export, MFAB_EXPORT_WITHDRAW));
  return status;
}

/* Every run of chunks that is pending with this peer has waited for the socket. */
static mfab_status_t hear_socket(mfab_exports_t *exports, int peer, const mfab_wire_import_t *answer) {
  borrower_t *borrower = &exports->borrowers[peer];
  if (borrower->state != SOCKET_ASKED)
    return mfab_fail_malformed(peer, "it names a socket that was not asked for");
  borrower->state = SOCKET_SETTLED;
  if (!answer->done || mfab_descriptor_socket_connect(borrower->socket, &answer->socket) < 0)
    mfab_descriptor_socket_close(&borrower->socket);
  mfab_status_t status = MFAB_OK;
  for (uint32_t slot = 0; status >= 0 && slot < MFAB_MOST_EXPORTS; slot++) {
    export_t *export = exports->slots[slot];
    if (export && export->chunks.count > 0 && export->loans[peer] == MFAB_LOAN_PENDING)
      status = offer_chunks(exports, export, peer);
  }
  return status;
}

mfab_status_t mfab_exports_hear(void *context, int peer, const void *body, size_t bytes) {
  mfab_exports_t *exports = context;
  const mfab_wire_import_t *answer = body;
  if (bytes != sizeof *answer || answer->slot > MFAB_SOCKET_SLOT)
    return mfab_fail_malformed(peer, "its word on an export is out of range");
  if (answer->slot == MFAB_SOCKET_SLOT)
    return hear_socket(exports, peer, answer);
  export_t *export = exports->slots[answer->slot];
  if (!export || export->region.generation != answer->generation || export->loans[peer] != MFAB_LOAN_PENDING)
    return mfab_fail_malformed(peer, "it answers for an export that was not offered");
  if (answer->done)
    export->loans[peer] = MFAB_LOAN_MAPPED;
  else
    note_refusal(export, peer);
  return MFAB_OK;
}
