/* The decider's state as bytes, for a rank that joins the rounds. */
#ifndef MFAB_CONSENSUS_TRANSFER_H
#define MFAB_CONSENSUS_TRANSFER_H

#include "consensus/decide/decide.h"

MFAB_BEGIN_DECLS

/* The first three name the tally that seated the newcomer, and so the history before it. */
typedef struct mfab_transfer_head {
  uint64_t step; /* the next */
  uint64_t digest;
  uint32_t epoch;
  uint32_t producers;
  uint64_t version; /* of the config, as is the next */
  uint64_t config_round;
  uint32_t choices; /* of the last decision */
  uint32_t ranks;
  uint64_t checksum; /* of all else */
} mfab_transfer_head_t;

/* For a decider that is counted, and has no config coming. The caller frees `*body`, which starts with its
 * head. */
mfab_status_t mfab_transfer_write(const mfab_decider_t *decider, uint64_t step, uint32_t epoch, void **body,
                                  size_t *bytes);
/* Sets the checksum of a body that has a whole head. */
void mfab_transfer_seal(void *body, size_t bytes);
/* Checks every field of `body`, which is aligned to 8 bytes. `*config` must outlive the decider. Free both
 * also after a failure; the decider starts zeroed. */
mfab_status_t mfab_transfer_read(const mfab_terms_t *terms, const void *body, size_t bytes,
                                 mfab_config_t **config, mfab_decider_t *decider);

MFAB_END_DECLS
#endif
