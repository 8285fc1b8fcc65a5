/* What the transport needs of a focus mailbox beyond the public calls. */
#ifndef MFAB_LOCAL_FTM_LINK_H
#define MFAB_LOCAL_FTM_LINK_H

#include <mailfab/ftm.h>

/* Pushes checked items whose tensors are ready. The owner hears nothing of those that are not taken. */
mfab_status_t mfab_ftm_admit(mfab_ftm_t *ftm, const mfab_item_t *items, uint32_t count, mfab_owner_t owner,
                             uint32_t *taken);
/* For a mailbox placed on the host. */
uint64_t mfab_ftm_depth(mfab_ftm_t *ftm);
/* Ends the waiting items as MFAB_OUTCOME_CLOSED. */
mfab_status_t mfab_ftm_close_waiting(mfab_ftm_t *ftm);
/* This owner's rank has died: ends its waiting items, and marks its leases. For a mailbox on the host. */
mfab_status_t mfab_ftm_orphan(mfab_ftm_t *ftm, mfab_owner_t owner);
/* Destroys the mailbox without waiting, after a failure. Every owner hears at once. */
mfab_status_t mfab_ftm_abandon(mfab_ftm_t *ftm);

#endif
