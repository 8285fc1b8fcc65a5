/* The reception checks the tensors that couriers announce, admits them to the focus mailbox once they have
 * landed, and returns them when they end. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_RECEPTION_H
#define MFAB_TRANSPORT_RECEPTION_H

#include "transport/tensors/regions.h"

#include <mailfab/ftm.h>

typedef struct mfab_reception mfab_reception_t;

/* `credits` is the couriers'. Close it after the focus mailbox, and after an error too. */
mfab_status_t mfab_reception_open(mfab_mesh_t *mesh, mfab_regions_t *regions, mfab_ftm_t *focus,
                                  uint32_t credits, mfab_reception_t **reception);
void mfab_reception_close(mfab_reception_t *reception);

mfab_status_t mfab_reception_progress(mfab_reception_t *reception);

/* A dead peer's tensors end, but for those that are leased: their release says that it is lost. */
mfab_status_t mfab_reception_forget(mfab_reception_t *reception, int rank);

/* From now on, tensors that are not leased return as MFAB_OUTCOME_CLOSED. */
void mfab_reception_turn_away(mfab_reception_t *reception);

#endif
