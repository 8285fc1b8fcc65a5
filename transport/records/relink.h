/* Joins a channel to the next life of a peer that it has forgotten. Both ranks take these steps in this
 * order, and tell each other after each. Calls run within the device's scope. Those that give MFAB_QUEUED are
 * to be called again. */
#ifndef MFAB_TRANSPORT_RECORDS_RELINK_H
#define MFAB_TRANSPORT_RECORDS_RELINK_H

#include "local/ring/split_relink.h"
#include "transport/records/channel.h"

/* What a peer must know to push into this rank's inbox. */
typedef struct mfab_channel_card {
  mfab_share_t inbox;
  mfab_split_places_t places; /* zeros if it has no rings there */
} mfab_channel_card_t;

/* Ends what was under way with the last life. Records of its that have yet to enter the inbox are dropped. */
mfab_status_t mfab_channel_vacate(mfab_channel_t *channel, int rank, mfab_channel_card_t *ours);
/* MFAB_EMPTY if the peer's inbox cannot be mapped. `*retired` is a mapping for the caller to unmap, or null.
 */
mfab_status_t mfab_channel_map(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                               void **retired);
/* Only a rank that enters, before its first aim: its broadcasts go on from where its last life's ended. */
mfab_status_t mfab_channel_restart(mfab_channel_t *channel, uint64_t position);
/* Call once the link has its kind. Pushes of kernels that were running before it may still go astray. */
mfab_status_t mfab_channel_aim(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                               bool enters);
/* Call once those kernels have ended. The peer gets every record from `positions` on. */
mfab_status_t mfab_channel_start(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                                 uint64_t positions[MFAB_WAYS]);
/* Takes the peer's records from its positions on. */
mfab_status_t mfab_channel_resume(mfab_channel_t *channel, int rank, const mfab_channel_card_t *theirs,
                                  const uint64_t positions[MFAB_WAYS]);
/* The peer has resumed too. */
void mfab_channel_link(mfab_channel_t *channel, int rank);

#endif
