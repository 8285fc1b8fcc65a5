/* --state: keeps what each camera has learnt, by its name, and gives it back. No trouble with a file ends a
 * run. Without that option these calls do nothing. */
#ifndef MAILFAB_SITE_LEARNT_H
#define MAILFAB_SITE_LEARNT_H

#include "launch/site/site_state.h"

/* Makes the folder. Sets `site->learnt`. Close it after an error too. */
mfab_status_t learnt_open(site_t *site);
void learnt_close(site_t *site);

/* Collective. Gives every rank the observers' skills that the writer finds, or zeros. */
mfab_status_t learnt_share_skills(site_t *site, float skills[MFAB_VISION_OBSERVERS]);
/* For a source of this rank that is new to the vision object. Sets its camera's trust too. */
void learnt_restore(site_t *site, uint32_t source);

/* For a source of this rank that is a producer. */
void learnt_save(site_t *site, uint32_t source);
/* Call between rounds. It saves one camera, if one is due. */
void learnt_step(site_t *site);
/* After the last round. Saves all, and waits for the disk. */
void learnt_finish(site_t *site);

#endif
