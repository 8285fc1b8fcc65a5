/* Links a rank that enters a running job to each rank there, pair by pair, while the others' traffic goes on.
 * Calls need the fabric locked, and all but the open and the wait run within the device's scope. */
#ifndef MFAB_FABRIC_LINKING_H
#define MFAB_FABRIC_LINKING_H

#include <mailfab/fabric.h>

typedef struct mfab_linking mfab_linking_t;

mfab_status_t mfab_linking_open(mfab_fabric_t *fabric, mfab_linking_t **linking);
/* Takes NULL. */
mfab_status_t mfab_linking_close(mfab_linking_t *linking);

mfab_status_t mfab_linking_begin(mfab_linking_t *linking, int rank);
void mfab_linking_forget(mfab_linking_t *linking, int rank);
mfab_status_t mfab_linking_progress(mfab_linking_t *linking);

/* For the open of a rank outside the job: waits until it is let in, and is linked to every rank. */
mfab_status_t mfab_linking_enter(mfab_linking_t *linking);

#endif
