/* The receiver checks the tensors that senders announce, admits them to the focus mailbox once they have
 * landed, and returns them when they end. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_RECEIVER_H
#define MFAB_TRANSPORT_RECEIVER_H

#include "transport/tensors/regions.h"
#include "transport/tensors/staging_pool.h"

#include <mailfab/ftm.h>

typedef struct mfab_receiver mfab_receiver_t;

/* `credits` is the senders'. Close it after the focus mailbox, and after an error too. */
mfab_status_t mfab_receiver_open(mfab_mesh_t *mesh, mfab_regions_t *regions, mfab_staging_pool_t *staging,
                                 mfab_ftm_t *focus, uint32_t credits, mfab_receiver_t **receiver);
mfab_status_t mfab_receiver_close(mfab_receiver_t *receiver);

mfab_status_t mfab_receiver_progress(mfab_receiver_t *receiver);

/* The tiles that kernels lent go to `hear_loan` as they are announced, and not to the focus mailbox. One has
 * landed once its link has reached `landing_ticket`. Its `owner_tag` is the id by which to return it. */
typedef mfab_status_t (*mfab_loan_listener_t)(void *context, int rank, const mfab_item_t *item, uint32_t cell,
                                              uint64_t landing_ticket);
void mfab_receiver_divert_loans(mfab_receiver_t *receiver, mfab_loan_listener_t hear_loan, void *context);
void mfab_receiver_return_loan(mfab_receiver_t *receiver, int rank, uint64_t id, mfab_outcome_t outcome,
                               float insight);

/* A dead peer's tensors end, but for those that are leased: their release says that it is lost. */
mfab_status_t mfab_receiver_forget(mfab_receiver_t *receiver, int rank);

/* Makes way for that peer's next life. What its leases may be reading is kept until they end. With `for_good`
 * its regions stay mapped until the close. */
mfab_status_t mfab_receiver_vacate(mfab_receiver_t *receiver, int rank, bool for_good,
                                   mfab_past_lives_t *past);
/* Whether a tensor that was announced has yet to enter the focus mailbox. */
bool mfab_receiver_has_waiting(const mfab_receiver_t *receiver);

/* From now on, tensors that are not leased return as MFAB_OUTCOME_CLOSED. */
void mfab_receiver_turn_away(mfab_receiver_t *receiver);

#endif
