/* Kernels that were built against the first release know only whole rings. So an outbox or an inbox's
 * subscription that one attaches to gets a whole ring in front of it, which the host's calls then use too.
 * The fabric's progress moves the records between the two. */
#ifndef MFAB_LOCAL_RELAY_H
#define MFAB_LOCAL_RELAY_H

#include "local/ring/pbm_state.h"

MFAB_BEGIN_DECLS

/* Call these with the mailbox's lock held. A subscription's relay moves what is waiting at once. */
mfab_status_t mfab_relay_pushes(mfab_pbm_t *outbox);
mfab_status_t mfab_relay_pops(mfab_subscription_t *subscription);
/* Takes null too. */
mfab_status_t mfab_relay_destroy(mfab_pbm_t *pbm, struct mfab_relay *relay);

static inline bool mfab_has_relays(const mfab_pbm_t *pbm) {
  return __atomic_load_n(&pbm->relays, __ATOMIC_ACQUIRE) > 0;
}

/* Moves what `stream` has pushed to where the subscription reads. It does nothing for a pop that is only
 * queued, as its `count` tells. That is null for statistics. */
mfab_status_t mfab_relays_catch_up(mfab_subscription_t *subscription, const uint64_t *count,
                                   mfab_stream_t stream);

/* Moves the mailbox's relays on, within the device's scope. `*caught_up_ns` is a time before which every
 * record that was ready has been moved. If that is before `wanted_ns`, the relays do not pause. */
mfab_status_t mfab_relays_progress(mfab_pbm_t *pbm, uint64_t wanted_ns, uint64_t *caught_up_ns);

MFAB_END_DECLS
#endif
