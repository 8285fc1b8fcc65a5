/* The receive buffers that a sender has at its peers, for copied tensors that the staging space cannot take.
 * The sender asks for each, owns the room in it, and gives it back once it has lain empty for a while. Calls
 * run within the device's scope. */
#ifndef MFAB_TRANSPORT_BUFFERS_H
#define MFAB_TRANSPORT_BUFFERS_H

#include "transport/tensors/staging.h"

typedef struct mfab_buffers mfab_buffers_t;

/* Why the last request to a peer gave no buffer. */
typedef enum mfab_refusal {
  MFAB_REFUSAL_NONE,
  MFAB_REFUSAL_NO_MEMORY,
  MFAB_REFUSAL_UNMAPPED,
  MFAB_REFUSAL_CLOSING,
} mfab_refusal_t;

/* Close it before the staging space, and after an error too. */
mfab_status_t mfab_buffers_open(mfab_mesh_t *mesh, mfab_staging_t *staging, mfab_buffers_t **buffers);
mfab_status_t mfab_buffers_close(mfab_buffers_t *buffers);

/* Takes room for one tensor until it is released, or gives MFAB_FULL. */
mfab_status_t mfab_buffers_take(mfab_buffers_t *buffers, int rank, uint64_t bytes, mfab_room_t *room);
void mfab_buffers_release(mfab_buffers_t *buffers, int rank, mfab_room_t room);
/* Where the room is mapped here, on a p2p or shm link. */
unsigned char *mfab_buffers_mapping(const mfab_buffers_t *buffers, int rank, mfab_room_t room);

/* Asks for a buffer that takes such a tensor, in place of those that are empty. It does nothing while a
 * request is open, or was refused a moment ago. */
mfab_status_t mfab_buffers_ask(mfab_buffers_t *buffers, int rank, uint64_t bytes);
mfab_refusal_t mfab_buffers_refusal(const mfab_buffers_t *buffers, int rank);
/* The size of the buffers at this peer that are not empty. */
uint64_t mfab_buffers_in_use(const mfab_buffers_t *buffers, int rank);

/* On an nccl, mpi or zmq link a tensor travels in pieces. Begins the next, or gives MFAB_FULL. Unless `to` is
 * null, the piece gets a place to be packed in, which it keeps until the peer's receipt. */
mfab_status_t mfab_buffers_begin_piece(mfab_buffers_t *buffers, int rank, uint64_t bytes, unsigned char **to);
/* Ships the piece that was begun last. */
mfab_status_t mfab_buffers_ship_piece(mfab_buffers_t *buffers, int rank, mfab_room_t piece, const void *from);

/* Gives back the buffers that are no longer needed. */
mfab_status_t mfab_buffers_progress(mfab_buffers_t *buffers);
/* This peer is dead. Its tensors have ended, and no work reads their pieces or writes to its buffers. */
mfab_status_t mfab_buffers_forget(mfab_buffers_t *buffers, int rank);

#endif
