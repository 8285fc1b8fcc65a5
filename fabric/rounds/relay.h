/* Signals to and from a rank that took its seat later. The signals' channel was made without it, so the host
 * reads them from the outbox, and sends each to its producer's home as a message of the group. */
#ifndef MFAB_ROUNDS_RELAY_H
#define MFAB_ROUNDS_RELAY_H

#include "fabric/fabric_state.h"

#include <mailfab/rounds.h>

typedef struct mfab_relay mfab_relay_t;

/* These three run within the device's scope. Open it once the signals are, in a fabric that heals. Close it
 * after an error too. All but the open and the link take NULL. */
mfab_status_t mfab_relay_open(mfab_rounds_t *rounds, mfab_relay_t **relay);
mfab_status_t mfab_relay_close(mfab_relay_t *relay);
/* The newest closed round has its signals in the outbox by the end of the work on `stream`. */
mfab_status_t mfab_relay_close_round(mfab_relay_t *relay, mfab_stream_t stream);

/* From the next round to be decided, this rank and that one relay to each other. */
void mfab_relay_link(mfab_relay_t *relay, int rank);
void mfab_relay_forget(mfab_relay_t *relay, int rank);

/* Sends what the outbox has had. */
mfab_status_t mfab_relay_forward(mfab_relay_t *relay);
/* Sends the rest of each closed round whose work has ended, and says so. */
mfab_status_t mfab_relay_finish_rounds(mfab_relay_t *relay);
/* Moves what has come into the inbox. */
mfab_status_t mfab_relay_deliver(mfab_relay_t *relay);
/* A rank whose signals for the next round to be fused are not all in the inbox, or -1. */
int mfab_relay_straggler(const mfab_relay_t *relay);

#endif
