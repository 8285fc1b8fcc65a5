/* A channel carries the records of each rank's outbox to the inboxes of the ranks that listen. */
#ifndef MFAB_TRANSPORT_CHANNEL_H
#define MFAB_TRANSPORT_CHANNEL_H

#include "transport/links/mesh.h"

#include <mailfab/detail/histogram.h>
#include <mailfab/link.h>
#include <mailfab/pbm.h>

typedef struct mfab_channel mfab_channel_t;

typedef struct mfab_channel_options {
  mfab_flow_t flow;
  mfab_pbm_t *outbox;    /* the channel subscribes to it, if any peer listens */
  mfab_pbm_t *inbox;     /* with the same size of record */
  const bool *listeners; /* by rank, and the same on all; NULL for every rank */
  bool announced;        /* forward only after mfab_channel_announce, and so spare idle launches */
} mfab_channel_options_t;

typedef struct mfab_channel_stats {
  uint64_t sent_directly;
  mfab_histogram_t transit_ns; /* from the outbox or the send to the answer of each peer, by record */
} mfab_channel_stats_t;

/* Not collective, but agree with the peers before the first push, and before the close. */
mfab_status_t mfab_channel_open(mfab_mesh_t *mesh, const mfab_channel_options_t *options,
                                mfab_channel_t **channel);
mfab_status_t mfab_channel_close(mfab_channel_t *channel);

/* Call within the device's scope, after the mesh's progress. */
mfab_status_t mfab_channel_progress(mfab_channel_t *channel);

/* The outbox has had, or is about to have, `total` records in all. */
void mfab_channel_announce(mfab_channel_t *channel, uint64_t total);
/* Records that are in the inbox, or have been: a pop that is queued now sees them. */
uint64_t mfab_channel_delivered(const mfab_channel_t *channel);
const mfab_channel_stats_t *mfab_channel_stats(const mfab_channel_t *channel);
/* A peer that has yet to take records that were announced or sent, or -1. */
int mfab_channel_straggler(const mfab_channel_t *channel);

/* After mfab_mesh_forget. Returns the records that came from that peer in all; those still reach the inbox.
 */
uint64_t mfab_channel_forget(mfab_channel_t *channel, int rank);

/* From now on, arriving records are discarded, so that their senders can finish. */
void mfab_channel_stop_delivery(mfab_channel_t *channel);

mfab_status_t mfab_channel_try_send(mfab_channel_t *channel, int peer, const void *records, uint64_t count,
                                    uint64_t *sent, mfab_stream_t stream);

#endif
