/* A proposal as ballots carry it. Each kind of change is a case of mfab_proposal_check and of
 * mfab_config_amend; the vote, the order of proposals and the agreed round do not depend on the kinds. */
#ifndef MFAB_CONSENSUS_PROPOSAL_H
#define MFAB_CONSENSUS_PROPOSAL_H

#include "consensus/config.h"

MFAB_BEGIN_DECLS

/* It is followed by its changes, and by its note, which zeros pad to 8 bytes. */
typedef struct mfab_packed_proposal {
  uint64_t made_in; /* the rounds that its proposer had decided */
  uint64_t version;
  uint32_t proposer;
  uint32_t change_count;
  uint32_t note_bytes;
  uint32_t reserved;
} mfab_packed_proposal_t;

/* Checks a proposal, and packs it into memory that the caller frees. */
mfab_status_t mfab_proposal_pack(const mfab_terms_t *terms, const mfab_proposal_t *proposal,
                                 uint32_t proposer, uint64_t made_in, mfab_packed_proposal_t **packed);
/* Refuses what is wrong whatever the producers are. All of its bytes must be readable. */
mfab_status_t mfab_proposal_check(const mfab_terms_t *terms, const mfab_packed_proposal_t *packed);
/* Replaces `*copy`, which is NULL or an earlier copy. */
mfab_status_t mfab_proposal_copy(mfab_packed_proposal_t **copy, const mfab_packed_proposal_t *packed);
uint64_t mfab_proposal_digest(const mfab_packed_proposal_t *packed);

static inline size_t mfab_proposal_bytes(const mfab_packed_proposal_t *packed) {
  return sizeof *packed + packed->change_count * sizeof(mfab_change_t) +
         ((size_t)packed->note_bytes + 7) / 8 * 8;
}

static inline const mfab_change_t *mfab_proposal_changes(const mfab_packed_proposal_t *packed) {
  return (const mfab_change_t *)(packed + 1);
}

static inline const void *mfab_proposal_note(const mfab_packed_proposal_t *packed) {
  return mfab_proposal_changes(packed) + packed->change_count;
}

/* The oldest goes first, so that no rank waits for ever. */
static inline bool mfab_proposal_precedes(const mfab_packed_proposal_t *a, const mfab_packed_proposal_t *b) {
  return a->made_in != b->made_in ? a->made_in < b->made_in : a->proposer < b->proposer;
}

MFAB_END_DECLS
#endif
