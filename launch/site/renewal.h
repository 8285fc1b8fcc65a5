/* A service's next vision object. A thread makes it, since with many large cameras that takes longer than
 * their frames can wait. While there is a renewal, no camera's mask may be freed and none may become
 * prepared. */
#ifndef MAILFAB_SITE_RENEWAL_H
#define MAILFAB_SITE_RENEWAL_H

#include "launch/site/site_state.h"

/* Sets `site->renewal`, for the cameras that are to be observed now. */
mfab_status_t renewal_begin(site_t *site);
bool renewal_is_ready(const site_t *site);
/* Makes the object the site's, once no round is open: the old one locates and cuts their tiles. The cameras
 * that stay keep what they have learnt. If it could not be had, the old one goes on, and `refusal` says why.
 */
mfab_status_t renewal_finish(site_t *site, first_error_t *refusal);
/* Gives up the renewal, if there is one. */
void renewal_close(site_t *site);

#endif
