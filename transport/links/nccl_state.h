/* The inside of the nccl link: link_nccl.c runs its exchanges, and nccl_communicator.c keeps it connected. */
#ifndef MFAB_TRANSPORT_NCCL_STATE_H
#define MFAB_TRANSPORT_NCCL_STATE_H

#include "local/error.h"
#include "transport/links/mesh.h"
#include "transport/links/nccl_thread.h"

enum { MFAB_NCCL_GROUPS = 16 }; /* in flight at once */

typedef enum mfab_nccl_word { MFAB_NCCL_OFFER, MFAB_NCCL_HALTED, MFAB_NCCL_ID } mfab_nccl_word_t;

/* One side's part in an exchange. The counts are of parcels between the pair, since the start. */
typedef struct mfab_nccl_offer {
  uint64_t turn; /* the earliest that it can give; 0 where there is no offer */
  uint64_t shipped;
  uint64_t wanted; /* the first that it has no receive for */
  uint64_t landed;
} mfab_nccl_offer_t;

/* MFAB_MESSAGE_NCCL. An empty message says that its sender has given NCCL up at set-up. */
typedef struct mfab_nccl_message {
  uint64_t word;
  mfab_nccl_offer_t offer;
  ncclUniqueId id;
} mfab_nccl_message_t;

typedef struct mfab_nccl_peer {
  bool takes_part;
  bool halted;
  int nccl_rank;
  mfab_fifo_t sends; /* kept until they have landed, since a new communicator must repeat them */
  uint64_t sends_landed;
  uint64_t sends_queued;
  mfab_fifo_t receives; /* from the link's `landed` on */
  uint64_t receives_queued;
  mfab_nccl_offer_t ours; /* each is kept until the other offer has come */
  mfab_nccl_offer_t theirs;
  struct {
    uint64_t turn; /* 0 where there is no exchange */
    uint64_t sends_end;
    uint64_t receives_end;
  } agreed; /* and not yet launched */
} mfab_nccl_peer_t;

typedef enum mfab_nccl_phase {
  MFAB_NCCL_RUNNING,
  MFAB_NCCL_HALTING,
  MFAB_NCCL_AWAITING_ID,
  MFAB_NCCL_STARTING,
} mfab_nccl_phase_t;

typedef struct mfab_nccl_state {
  mfab_nccl_thread_t *thread;
  mfab_nccl_phase_t phase;
  ncclUniqueId id;
  bool has_id;
  bool doubts; /* NCCL has failed, and a death may yet explain it */
  mfab_deadline_t doubt;
  char doubt_text[MFAB_ERROR_TEXT_BYTES];

  mfab_stream_t stream;
  unsigned char *memory;
  mfab_nccl_peer_t *peers;
  bool unsettled; /* a parcel, an offer or an exchange may be waiting for its launch */
  uint64_t launched_turn;
  uint64_t latest_turn; /* of any exchange agreed so far */
  mfab_event_t done[MFAB_NCCL_GROUPS];
  uint64_t started; /* groups */
  uint64_t finished;
  mfab_fifo_t landings; /* what the groups in flight bring, oldest first */
} mfab_nccl_state_t;

/* Collective over all ranks. Sets the start going. `status` is this rank's so far; without `mesh->nccl` the
 * rank only stands by. */
mfab_status_t mfab_nccl_connect(mfab_mesh_t *mesh, mfab_status_t status);
/* After a death, leaves the communicator. */
mfab_status_t mfab_nccl_halt(mfab_mesh_t *mesh);
/* Takes a step towards MFAB_NCCL_RUNNING, from the start or from a halt. */
mfab_status_t mfab_nccl_advance(mfab_mesh_t *mesh);

#endif
