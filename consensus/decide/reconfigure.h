/* The verdict on a tally's proposal, and the configs that accepted proposals make. */
#ifndef MFAB_CONSENSUS_RECONFIGURE_H
#define MFAB_CONSENSUS_RECONFIGURE_H

#include "consensus/proposal.h"

MFAB_BEGIN_DECLS

enum { MFAB_REFUSAL_BYTES = 256 };

/* It starts zeroed. */
typedef struct mfab_reconfigurer {
  mfab_config_t *coming;  /* accepted, and not in force yet */
  mfab_config_t *current; /* NULL while the first config is in force */
  mfab_config_t *former;  /* kept, since state is carried over from its order */
  mfab_packed_proposal_t *proposal;
  mfab_reconfiguration_t verdict;
  char refusal[MFAB_REFUSAL_BYTES];
} mfab_reconfigurer_t;

void mfab_reconfigurer_free(mfab_reconfigurer_t *reconfigurer);

/* Sets `verdict` and, unless that is a refusal, `coming`. `config` is in force in `round`, whose tally the
 * ranks in `present` cast. */
mfab_status_t mfab_reconfigurer_judge(mfab_reconfigurer_t *reconfigurer, const mfab_config_t *config,
                                      const mfab_packed_proposal_t *proposal, uint64_t round,
                                      const bool *present);
/* Puts the coming config in force. */
const mfab_config_t *mfab_reconfigurer_enact(mfab_reconfigurer_t *reconfigurer);

MFAB_END_DECLS
#endif
