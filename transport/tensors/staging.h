/* The room that a sender has at its peers for copied tensors: its window at each, and at times one of the
 * peer's staging blocks. A block has no twin at the sender, as a window has on an nccl, mpi or zmq link. So a
 * parcel for it is packed in a space that those links share, until the peer's receipt says that it has
 * landed. Calls run within the device's scope. */
#ifndef MFAB_TRANSPORT_STAGING_H
#define MFAB_TRANSPORT_STAGING_H

#include "transport/links/mesh.h"
#include "transport/tensors/disposal.h"

typedef struct mfab_staging mfab_staging_t;

typedef struct mfab_room {
  mfab_range_t range;
  bool in_block;   /* or else in the window */
  uint32_t buffer; /* unless 0, it is in neither, but in this receive buffer */
} mfab_room_t;

/* Close it after an error too. */
mfab_status_t mfab_staging_open(mfab_mesh_t *mesh, mfab_staging_t **staging);
mfab_status_t mfab_staging_close(mfab_staging_t *staging);

/* Room for `wanted` bytes if there is any, else the most that there is; it then asks for a block. */
mfab_status_t mfab_staging_find(mfab_staging_t *staging, int rank, uint64_t wanted, mfab_room_t *room);
/* Whether a block is asked for, or must go back before it can be asked for again. */
bool mfab_staging_awaits_block(const mfab_staging_t *staging, int rank);
/* Takes the room of a parcel, until it has been released once for each of its tensors. */
mfab_status_t mfab_staging_take(mfab_staging_t *staging, int rank, mfab_room_t parcel, uint32_t tensors);
void mfab_staging_release(mfab_staging_t *staging, int rank, mfab_room_t parcel);

/* Whether a parcel in this room would be packed in the shared space, and so needs a receipt. */
bool mfab_staging_packs_apart(const mfab_staging_t *staging, int rank, mfab_room_t room);
/* Shortens `room` to what can be packed now. */
void mfab_staging_limit_to_packing(const mfab_staging_t *staging, int rank, mfab_room_t *room);
/* Where to pack a parcel whose room was limited so. */
mfab_status_t mfab_staging_begin_packing(mfab_staging_t *staging, int rank, mfab_room_t parcel,
                                         unsigned char **to);

/* A place in the shared space for a piece of a tensor, or MFAB_FULL. Its offset frees it. */
mfab_status_t mfab_staging_take_packing(mfab_staging_t *staging, int rank, uint64_t bytes, uint64_t *offset,
                                        unsigned char **to);
void mfab_staging_free_packing(mfab_staging_t *staging, int rank, uint64_t offset);

/* Gives back the blocks that are no longer needed. */
mfab_status_t mfab_staging_progress(mfab_staging_t *staging);
/* No work reads what was packed for this dead peer any more. */
void mfab_staging_forget(mfab_staging_t *staging, int rank);

/* Unmaps the blocks of a peer's last life. */
mfab_status_t mfab_staging_vacate(mfab_staging_t *staging, int rank, mfab_disposal_t *disposal);
/* The window at this peer has no room until the peer grants it. */
mfab_status_t mfab_staging_await_window(mfab_staging_t *staging, int rank);

#endif
