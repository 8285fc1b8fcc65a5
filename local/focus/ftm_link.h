/* What a fabric needs of its focus mailbox, which is on the host, beyond the public calls. Unless it says so,
 * no call here runs a user's callback: those that fall due wait for the next public call. */
#ifndef MFAB_LOCAL_FTM_LINK_H
#define MFAB_LOCAL_FTM_LINK_H

#include "local/focus/bundle.h"

/* Makes it the mailbox of a fabric of so many ranks. Call before any item is admitted. */
mfab_status_t mfab_ftm_link(mfab_ftm_t *ftm, int ranks);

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

/* Takes over the bundle of the next message from `origin`, whose items are not admitted before it. */
void mfab_ftm_expect_message(mfab_ftm_t *ftm, int origin, mfab_bundle_t *bundle);
/* Ends the messages of a dead rank that have come only in part. */
void mfab_ftm_forget_messages(mfab_ftm_t *ftm, int origin);
/* Finds the bundle of a lease that is out, which lasts until the release. NULL for a tensor. */
mfab_status_t mfab_ftm_find_bundle(mfab_ftm_t *ftm, const mfab_lease_t *lease, const mfab_bundle_t **bundle);

/* The fabric has failed: makes the watches' descriptors readable for good. */
void mfab_ftm_stop_watches(mfab_ftm_t *ftm);
bool mfab_ftm_is_watched(mfab_ftm_t *ftm);

uint64_t mfab_ftm_depth(mfab_ftm_t *ftm);
mfab_status_t mfab_ftm_peek_stats(mfab_ftm_t *ftm, mfab_ftm_stats_t *stats);
/* Whether mfab_ftm_progress has callbacks to run. */
bool mfab_ftm_owes_callbacks(mfab_ftm_t *ftm);

/* The wait of mfab_ftm_destroy, which runs callbacks. */
mfab_status_t mfab_ftm_empty(mfab_ftm_t *ftm);
/* Destroys the mailbox without waiting, and runs every callback that is still owed. */
mfab_status_t mfab_ftm_abandon(mfab_ftm_t *ftm);

#endif
