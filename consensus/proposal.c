#include "consensus/proposal.h"

#include "local/error.h"

#include <stdlib.h>

_Static_assert(sizeof(mfab_packed_proposal_t) == 32 && sizeof(mfab_change_t) == 40,
               "the wire format has no padding, and keeps what follows aligned");

static mfab_status_t check_size(uint32_t change_count, uint32_t note_bytes) {
  if (change_count > MFAB_MAX_CHANGES)
    return mfab_fail(MFAB_ERR_LIMIT, "%u changes is past the limit of %u", change_count, MFAB_MAX_CHANGES);
  if (note_bytes > MFAB_MAX_NOTE_BYTES)
    return mfab_fail(MFAB_ERR_LIMIT, "a note of %u bytes is past the limit of %u", note_bytes,
                     MFAB_MAX_NOTE_BYTES);
  return MFAB_OK;
}

static mfab_status_t check_change(const mfab_terms_t *terms, const mfab_change_t *change) {
  if ((unsigned)change->kind > MFAB_CHANGE_UPDATE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the change of producer %u has the unknown kind %d", change->id,
                     (int)change->kind);
  if (change->id >= MFAB_MAX_PRODUCERS)
    return mfab_fail(MFAB_ERR_LIMIT, "producer id %u is past the limit of %d", change->id,
                     MFAB_MAX_PRODUCERS - 1);
  if (change->kind == MFAB_CHANGE_REMOVE)
    return MFAB_OK;
  if ((uint32_t)change->home >= terms->ranks)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the home of producer %u is rank %d, and there are %u ranks",
                     change->id, change->home, terms->ranks);
  if (change->tiles > MFAB_MAX_TILES)
    return mfab_fail(MFAB_ERR_LIMIT, "producer %u has more tiles than the limit of %u", change->id,
                     MFAB_MAX_TILES);
  return mfab_terms_check_producer(terms, change->id, &change->terms);
}

mfab_status_t mfab_proposal_check(const mfab_terms_t *terms, const mfab_packed_proposal_t *packed) {
  if (packed->proposer >= terms->ranks || packed->reserved)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the proposal's head is out of range");
  mfab_status_t status = check_size(packed->change_count, packed->note_bytes);
  for (uint32_t i = 0; status == MFAB_OK && i < packed->change_count; i++)
    status = check_change(terms, &mfab_proposal_changes(packed)[i]);
  return status;
}

mfab_status_t mfab_proposal_pack(const mfab_terms_t *terms, const mfab_proposal_t *proposal,
                                 uint32_t proposer, uint64_t made_in, mfab_packed_proposal_t **packed) {
  if (proposal->change_count && !proposal->changes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the proposal's list of changes is null");
  if (proposal->note_bytes && !proposal->note)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the proposal's note is null");
  mfab_status_t status = check_size(proposal->change_count, proposal->note_bytes);
  if (status != MFAB_OK)
    return status;
  mfab_packed_proposal_t head = {.made_in = made_in,
                                 .version = proposal->version,
                                 .proposer = proposer,
                                 .change_count = proposal->change_count,
                                 .note_bytes = proposal->note_bytes};
  mfab_packed_proposal_t *made = calloc(1, mfab_proposal_bytes(&head));
  if (!made)
    return mfab_fail_memory("a proposal");
  *made = head;
  if (head.change_count)
    memcpy(made + 1, proposal->changes, head.change_count * sizeof(mfab_change_t));
  if (head.note_bytes)
    memcpy((void *)mfab_proposal_note(made), proposal->note, head.note_bytes);
  status = mfab_proposal_check(terms, made);
  if (status == MFAB_OK)
    *packed = made;
  else
    free(made);
  return status;
}

mfab_status_t mfab_proposal_copy(mfab_packed_proposal_t **copy, const mfab_packed_proposal_t *packed) {
  mfab_packed_proposal_t *made = realloc(*copy, mfab_proposal_bytes(packed));
  if (!made)
    return mfab_fail_memory("a proposal");
  *copy = memcpy(made, packed, mfab_proposal_bytes(packed));
  return MFAB_OK;
}

uint64_t mfab_proposal_digest(const mfab_packed_proposal_t *packed) {
  uint64_t digest = 0;
  for (size_t at = 0; at < mfab_proposal_bytes(packed); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    memcpy(&word, (const char *)packed + at, sizeof word);
    digest = mfab_scramble(digest + word + 1);
  }
  return digest;
}
