/* A channel joins each rank's outbox to the inboxes of the ranks that listen, and has a ring to each single
 * rank.
 *
 * Over a p2p or shm link a push stores its records in the peer's inbox, and the host only tells the peer of
 * them afterwards, for its figures and for a flush. Over an nccl, mpi or zmq link they stay in the sender's
 * ring until the host forwards them. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_CHANNEL_H
#define MFAB_TRANSPORT_CHANNEL_H

#include "transport/links/mesh.h"

#include <mailfab/detail/histogram.h>
#include <mailfab/link.h>
#include <mailfab/pbm.h>

typedef struct mfab_channel mfab_channel_t;

typedef struct mfab_channel_options {
  mfab_flow_t flow;
  uint32_t record_bytes;
  uint64_t outbox_records;
  uint64_t inbox_records;     /* for what this rank pushes itself, and for its nccl, mpi and zmq peers' */
  uint64_t direct_records;    /* from each p2p or shm peer to this rank alone; 0 for no such rings */
  uint64_t forwarded_records; /* to each nccl, mpi or zmq peer alone */
  bool listens;
  bool relinks; /* see relink.h. Every rank must then have the same sizes */
  bool vouched; /* the host learns of pushes from mfab_channel_vouch alone, which spares it a launch for each
                 */
} mfab_channel_options_t;

typedef struct mfab_channel_stats {
  uint64_t sent_directly;
  mfab_histogram_t transit_ns; /* from the host's first knowledge of a record to the answer of each peer */
} mfab_channel_stats_t;

/* Divides a fabric's space for records among its links. */
mfab_status_t mfab_channel_size(const mfab_mesh_t *mesh, const mfab_pbm_options_t *mailbox,
                                uint64_t lane_bytes, mfab_channel_options_t *options);

/* Collective; any rank's error in `so_far` fails all. Agree with the peers before the first push. Unless
 * `*channel` stays null, close it after an error too. The mailboxes end with it. */
mfab_status_t mfab_channel_open(mfab_mesh_t *mesh, const mfab_channel_options_t *options,
                                mfab_status_t so_far, mfab_channel_t **channel);
mfab_status_t mfab_channel_close(mfab_channel_t *channel);

mfab_pbm_t *mfab_channel_outbox(const mfab_channel_t *channel);
mfab_pbm_t *mfab_channel_inbox(const mfab_channel_t *channel);

/* Call after the mesh's progress. */
mfab_status_t mfab_channel_progress(mfab_channel_t *channel);

/* The outbox has had `total` records in all, by the end of the work now on `*stream`, or already if that is
 * null. */
mfab_status_t mfab_channel_vouch(mfab_channel_t *channel, uint64_t total, const mfab_stream_t *stream);
/* Starts a flush, of the outbox's first `total` records and of all that has gone to single ranks. */
void mfab_channel_begin_flush(mfab_channel_t *channel, uint64_t total);
/* A peer that has yet to answer for the records of the last flush, or -1. */
int mfab_channel_straggler(const mfab_channel_t *channel);

/* Whether records to this peer alone, as far as the host knows them, have yet to reach its inbox. */
bool mfab_channel_has_directs_for(const mfab_channel_t *channel, int rank);

/* Records that are known to be in the inbox, or to have been: a pop that is queued now sees them. */
uint64_t mfab_channel_delivered(const mfab_channel_t *channel);
/* Records beyond those, which the CPU backend can see in its inbox before their senders tell of them. */
uint64_t mfab_channel_untold(const mfab_channel_t *channel);
const mfab_channel_stats_t *mfab_channel_stats(const mfab_channel_t *channel);

/* After mfab_mesh_forget. `*came` is the records from that peer in all; those still reach the inbox.
 * It is 0 for a peer that was forgotten before. */
mfab_status_t mfab_channel_forget(mfab_channel_t *channel, int rank, uint64_t *came);

/* From now on, arriving records are discarded, so that their senders can finish. It enters the scope itself.
 */
mfab_status_t mfab_channel_stop_delivery(mfab_channel_t *channel);

mfab_status_t mfab_channel_try_send(mfab_channel_t *channel, int rank, const void *records,
                                    mfab_location_t location, uint64_t count, uint64_t *sent,
                                    mfab_stream_t stream);
/* Lets kernels push to the peer alone. */
mfab_status_t mfab_channel_attach(mfab_channel_t *channel, int rank, mfab_pbm_view_t *view);

#endif
