/* The cameras, as all ranks have agreed on them. Each has a slot, whose number is its source's. A service's
 * writer proposes to list and unlist cameras until the roster is what is wished. A home proposes its cameras'
 * producers, and says when a slot is vacant. A run has a roster only if it outlives a rank, for the sources
 * that move then. */
#ifndef MAILFAB_SITE_ROSTER_H
#define MAILFAB_SITE_ROSTER_H

#include "launch/site/site_state.h"

/* Sets `site->roster`. Close it after an error too. */
mfab_status_t roster_open(site_t *site);
void roster_close(site_t *site);

/* Call until it gives MFAB_OK, before `round` gets its frames. `is_caught_up` says that every closed round is
 * decided and handed over; MFAB_EMPTY waits for that. */
mfab_status_t roster_prepare_round(site_t *site, uint64_t round, bool is_caught_up);
/* Every rank calls this for each verdict, once its decision is handed over. */
mfab_status_t roster_hear(site_t *site, const mfab_reconfiguration_t *verdict);

#endif
