/* Merges, encodes and checks ballots. Merging is commutative and associative, so the order of arrival never
 * matters. */
#ifndef MFAB_CONSENSUS_BALLOT_H
#define MFAB_CONSENSUS_BALLOT_H

#include "consensus/tally.h"

MFAB_BEGIN_DECLS

/* A ballot that has room for any merge. */
typedef struct mfab_ballot_box {
  mfab_ballot_t ballot;
  uint64_t *keys;
  uint16_t *tags;
  mfab_entry_t *entries;
  uint64_t *labels;
  mfab_packed_proposal_t *proposal;
} mfab_ballot_box_t;

uint32_t mfab_ballot_most_entries(const mfab_config_t *config);

/* Free it also after a failure. */
mfab_status_t mfab_ballot_box_init(mfab_ballot_box_t *box, const mfab_config_t *config);
void mfab_ballot_box_free(mfab_ballot_box_t *box);
/* Makes room for the entries of a config with more producers, and keeps the ballot. */
mfab_status_t mfab_ballot_box_grow(mfab_ballot_box_t *box, const mfab_config_t *config);
mfab_status_t mfab_ballot_copy(mfab_ballot_box_t *box, const mfab_ballot_t *ballot);

/* `box` holds neither. Fails, naming `peer`, when `theirs` does not follow the same history as `ours`. */
mfab_status_t mfab_ballot_merge(const mfab_config_t *config, const mfab_ballot_t *ours,
                                const mfab_ballot_t *theirs, uint32_t peer, mfab_ballot_box_t *box);
mfab_status_t mfab_ballot_require_same_history(const mfab_ballot_head_t *ours,
                                               const mfab_ballot_head_t *theirs, uint32_t peer);

size_t mfab_ballot_bytes(const mfab_ballot_t *ballot);
void mfab_ballot_encode(const mfab_ballot_t *ballot, void *body);
/* Checks every field. `ballot` points into `body`, which is aligned to 8 bytes. */
mfab_status_t mfab_ballot_parse(const mfab_config_t *config, uint32_t peer, const void *body, size_t bytes,
                                mfab_ballot_t *ballot);

/* The error for a ballot that fails a check. */
mfab_status_t mfab_ballot_malformed(uint32_t peer, const char *why);

MFAB_END_DECLS
#endif
