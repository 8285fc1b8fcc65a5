/* A rank that leaves a running job in order, and its peers' part in that. Calls need the fabric locked. */
#ifndef MFAB_FABRIC_PARTING_H
#define MFAB_FABRIC_PARTING_H

#include <mailfab/fabric.h>

typedef struct mfab_parting mfab_parting_t;

mfab_status_t mfab_parting_open(mfab_fabric_t *fabric, mfab_parting_t **parting);
/* Takes NULL. */
void mfab_parting_close(mfab_parting_t *parting);

/* Tells each rank that is leaving once nothing more is on its way there. */
mfab_status_t mfab_parting_progress(mfab_parting_t *parting);
void mfab_parting_forget(mfab_parting_t *parting, int rank);

/* Waits until the peers have stopped sending, and have heard all that this rank has said. */
mfab_status_t mfab_parting_finish(mfab_parting_t *parting);

#endif
