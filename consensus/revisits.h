/* When each producer's tiles are revisited: tile t is due in round r when `revisit` divides r + phase + t. */
#ifndef MFAB_CONSENSUS_REVISITS_H
#define MFAB_CONSENSUS_REVISITS_H

#include "consensus/config.h"

#define MFAB_NO_PHASE UINT32_MAX

/* Gives a phase to each holding that has MFAB_NO_PHASE, and leaves the others theirs. Refuses a schedule in
 * which a round would have more tiles due than the focus or a cap. */
mfab_status_t mfab_revisits_schedule(mfab_config_t *config);

#endif
