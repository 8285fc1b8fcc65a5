/* Turns the chosen tiles of this rank's sources into tensors, and hands them over. */
#ifndef MAILFAB_SITE_HANDOVER_H
#define MAILFAB_SITE_HANDOVER_H

#include "launch/site/site_state.h"

/* Once every rank has the facts of the prepared cameras. Sets `site->handover`. Close it after an error too.
 */
mfab_status_t handover_open(site_t *site);
void handover_close(site_t *site);

/* A round's colour tiles are cut into one block, which is taken with its frames. */
bool handover_has_room(const site_t *site);
/* MFAB_EMPTY when no block is free. */
mfab_status_t handover_reserve(site_t *site, uint64_t round);

/* `tiles` has one for each choice. The round's frames are given up too. */
mfab_status_t handover_send(site_t *site, const mfab_decision_t *decision, const mfab_tile_t *tiles);
/* Waits until the tiles that were sent have been cut. */
mfab_status_t handover_finish(site_t *site);

#endif
