/* Sends a home's chosen tiles to their workers, owns them while they are out, and enters their outcomes in
 * the ledger. Tiles that end here, unsent, go to the fabric's queue of callbacks, which the caller runs. */
#ifndef MFAB_ROUNDS_HANDOVER_H
#define MFAB_ROUNDS_HANDOVER_H

#include "consensus/vote/voter.h"
#include "fabric/fabric_state.h"

typedef struct mfab_handover mfab_handover_t;

/* The home has at most `tiles`. Tiles that have to wait for room are sent later on `stream`. */
mfab_status_t mfab_handover_create(mfab_fabric_t *fabric, mfab_voter_t *voter, uint32_t tiles, uint32_t ttl,
                                   mfab_stream_t stream, mfab_handover_t **handover);
/* Tiles that were not sent end as closed. Those that are out still return to their owners. */
mfab_status_t mfab_handover_destroy(mfab_handover_t *handover);

/* The rest run within the device's scope. `items` are for this home's choices in the voter's decision. */
mfab_status_t mfab_handover_check(const mfab_handover_t *handover, const mfab_item_t *items, uint32_t count);
mfab_status_t mfab_handover_send(mfab_handover_t *handover, const mfab_item_t *items,
                                 const mfab_owner_t *owner, mfab_stream_t stream);
mfab_status_t mfab_handover_progress(mfab_handover_t *handover);

/* The tiles that have ended so far. */
uint64_t mfab_handover_ended(const mfab_handover_t *handover);

#endif
