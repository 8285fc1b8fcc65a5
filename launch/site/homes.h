/* Which rank plays each source. A decision tells every rank alike who has gone, come or is leaving, and how
 * far each source has been decided, so all work out the same new homes. A new home then opens the source, and
 * proposes to take its producer over, which keeps its trust. */
#ifndef MAILFAB_SITE_HOMES_H
#define MAILFAB_SITE_HOMES_H

#include "launch/site/site_state.h"

/* Every rank calls this with each decision, before its verdict. */
mfab_status_t homes_follow(site_t *site, uint64_t round);
/* For a slot that has just got a camera, and `is_fresh` if that is its first. Every rank calls it at the same
 * round. */
void homes_assign(site_t *site, uint32_t source, bool is_fresh);

/* On the home, for the round that is about to be closed. */
void homes_note_frame(site_t *site, uint32_t source, uint64_t round);
void homes_note_end(site_t *site, uint32_t source, uint64_t round);
/* The rounds' marker. `context` is the site. */
uint64_t homes_mark(void *context, uint32_t source, uint64_t round);

#endif
