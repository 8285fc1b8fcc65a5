/* What a fabric needs of its focus mailbox, which is on the host, beyond the public calls. Unless it says so,
 * no call here runs a user's callback: those that fall due wait for the next public call. */
#ifndef MFAB_LOCAL_FTM_LINK_H
#define MFAB_LOCAL_FTM_LINK_H

#include <mailfab/ftm.h>

/* Pushes checked items whose tensors are ready. The owner hears nothing of those that are not taken, and of
 * the others as soon as they end, on any thread and with the mailbox locked. */
mfab_status_t mfab_ftm_admit(mfab_ftm_t *ftm, const mfab_item_t *items, uint32_t count, mfab_owner_t owner,
                             uint32_t *taken);
/* Ends the items whose queued work is done. */
mfab_status_t mfab_ftm_collect(mfab_ftm_t *ftm);
/* Advances the clock of TTLs by one tick. */
mfab_status_t mfab_ftm_age(mfab_ftm_t *ftm);
/* Ends the waiting items as MFAB_OUTCOME_CLOSED. */
mfab_status_t mfab_ftm_close_waiting(mfab_ftm_t *ftm);
/* This owner's rank has died: ends its waiting items, and marks its leases. */
mfab_status_t mfab_ftm_orphan(mfab_ftm_t *ftm, mfab_owner_t owner);

uint64_t mfab_ftm_depth(mfab_ftm_t *ftm);
mfab_status_t mfab_ftm_peek_stats(mfab_ftm_t *ftm, mfab_ftm_stats_t *stats);
/* Whether mfab_ftm_progress has callbacks to run. */
bool mfab_ftm_owes_callbacks(mfab_ftm_t *ftm);

/* The wait of mfab_ftm_destroy, which runs callbacks. */
mfab_status_t mfab_ftm_empty(mfab_ftm_t *ftm);
/* Destroys the mailbox without waiting, and runs every callback that is still owed. */
mfab_status_t mfab_ftm_abandon(mfab_ftm_t *ftm);

#endif
