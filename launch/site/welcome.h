/* What a rank that joins a running service needs, beside the rounds' own state: the roster, the homes, and
 * the counts so far. Every rank sends it after the decision that seats the newcomer, so one that dies just
 * then does no harm. */
#ifndef MAILFAB_SITE_WELCOME_H
#define MAILFAB_SITE_WELCOME_H

#include "launch/site/site_state.h"

/* Call once the decision of `round` and its verdict have been followed. Does nothing unless it seated a rank.
 */
mfab_status_t welcome_send(site_t *site, uint64_t round);
/* On a guest that has its seat. Waits for a welcome, takes its state over, and opens the outputs. */
mfab_status_t welcome_await(site_t *site);

#endif
