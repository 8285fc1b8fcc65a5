/* The split rings to and from a peer that is lost, and may come back. Its sources stay where they are, with
 * what is unread in them, and its next life goes on from their ends. Only for rings whose plan `relinks`.
 * Calls run within the device's scope, and wait for `stream`. */
#ifndef MFAB_LOCAL_SPLIT_RELINK_H
#define MFAB_LOCAL_SPLIT_RELINK_H

#include "local/ring/split_rings.h"

/* Where a peer's parts lie in an inbox's memory, and where the records of its last life end. */
typedef struct mfab_split_places {
  uint64_t records[MFAB_WAYS];
  uint64_t credits[MFAB_WAYS];
  uint64_t ends[MFAB_WAYS];
} mfab_split_places_t;

/* From now on nothing that the peer stores is read, and pushes to it go to a sink. */
mfab_status_t mfab_split_cut(mfab_split_rings_t *rings, int rank, mfab_stream_t stream);
/* The peer's last life can store no more. Makes the sources ready for its next. */
mfab_status_t mfab_split_vacate(mfab_split_rings_t *rings, int rank, mfab_split_places_t *places,
                                mfab_stream_t stream);
/* Whether the peer's places lie within an inbox of this size. */
bool mfab_split_places_fit(const mfab_split_rings_t *rings, int rank, const mfab_split_places_t *theirs,
                           uint64_t inbox_bytes);
/* Sends pushes to the peer's inbox. It holds no broadcast back until `gated`. */
mfab_status_t mfab_split_aim(mfab_split_rings_t *rings, int rank, unsigned char *inbox,
                             const mfab_split_places_t *theirs, bool gated, mfab_stream_t stream);
/* Starts a sender, which has had no push and no subscription, at another position. */
mfab_status_t mfab_split_restart(mfab_split_rings_t *rings, const mfab_pbm_view_t *sender, uint64_t position,
                                 mfab_stream_t stream);
/* Takes the peer's records from these positions on. Should one lie past its source's end, what is unread
 * there is missed. MFAB_QUEUED while a pop or a subscription is in the way; call it again. */
mfab_status_t mfab_split_resume(mfab_split_rings_t *rings, int rank, unsigned char *inbox,
                                const mfab_split_places_t *theirs, const uint64_t positions[MFAB_WAYS],
                                mfab_stream_t stream);

#endif
