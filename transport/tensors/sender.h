/* The sender takes tensors to other ranks, and keeps those that have returned for their owners. A tensor is
 * announced only once it is ready, so no rank's GPU ever waits for another's. Calls run within the device's
 * scope. */
#ifndef MFAB_TRANSPORT_SENDER_H
#define MFAB_TRANSPORT_SENDER_H

#include "local/focus/item.h"
#include "transport/tensors/disposal.h"
#include "transport/tensors/regions.h"

#include <mailfab/ftm.h>

typedef struct mfab_sender mfab_sender_t;

/* Each peer takes `credits` tensors in flight; all together take 65,536, or twice `credits` if that is more.
 * `focus_bytes` is as the fabric's option. Close it after an error too. */
mfab_status_t mfab_sender_open(mfab_mesh_t *mesh, mfab_regions_t *regions, uint32_t credits,
                               uint64_t focus_bytes, bool always_copy, mfab_sender_t **sender);
/* The tensors that are still out return as lost. Take them before the close. */
void mfab_sender_abandon(mfab_sender_t *sender);
mfab_status_t mfab_sender_close(mfab_sender_t *sender);

/* Takes the first items that it has credit for. The owner hears nothing of the rest. Only what lies in a pool
 * or a region is lent to a peer. */
mfab_status_t mfab_sender_try_send(mfab_sender_t *sender, int peer, const mfab_item_t *items, uint32_t count,
                                   mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream);
/* The same, but on a p2p link it lends other memory too, if there is an owner to hear when it is free. */
mfab_status_t mfab_sender_try_lend(mfab_sender_t *sender, int peer, const mfab_item_t *items, uint32_t count,
                                   mfab_owner_t owner, uint32_t *sent, mfab_stream_t stream);
/* As that, but takes all of the items, or none with MFAB_FULL. Once the first has left, the others wait for
 * the release of none of them. */
mfab_status_t mfab_sender_try_send_all(mfab_sender_t *sender, int peer, const mfab_item_t *items,
                                       uint32_t count, mfab_owner_t owner, mfab_stream_t stream);
/* Takes a tile that a kernel has lent, or gives MFAB_FULL. The tile is ready, and leaves with the next
 * progress. The owner is no user's, and hears as soon as the tile has ended. `cell` is not 0. */
mfab_status_t mfab_sender_try_carry(mfab_sender_t *sender, int peer, const mfab_item_t *item, uint32_t cell,
                                    mfab_owner_t owner);
mfab_status_t mfab_sender_progress(mfab_sender_t *sender);

/* The tensors that have returned, and have an owner to tell. The peer's credit is back already, but each
 * keeps its place among all sends until it is taken, oldest first. */
uint32_t mfab_sender_returned(const mfab_sender_t *sender);
void mfab_sender_take_returned(mfab_sender_t *sender, mfab_ending_t *ending);

/* Call while something waits for this peer's tensors, so that the peer is asked what it holds. */
mfab_status_t mfab_sender_note_stall(mfab_sender_t *sender, int rank);
void mfab_sender_describe_backlog(const mfab_sender_t *sender, int rank, mfab_tensor_backlog_t *backlog);

/* A rank that has yet to return a tensor; this rank while one waits to be taken; or -1. */
int mfab_sender_straggler(const mfab_sender_t *sender);

/* Whether a tensor has yet to be announced to this peer. */
bool mfab_sender_has_queued(const mfab_sender_t *sender, int rank);

/* Lets go of a peer's last life. MFAB_QUEUED until its tensors have returned as lost. */
mfab_status_t mfab_sender_vacate(mfab_sender_t *sender, int rank, mfab_disposal_t *disposal);
/* Call before the first send to its next, with what it says of this rank's past lives. */
mfab_status_t mfab_sender_link(mfab_sender_t *sender, int rank, const mfab_past_lives_t *past);

#endif
