/* The inside of the nccl link: link_nccl.c runs its exchanges, and nccl_communicator.c keeps it connected. */
#ifndef MFAB_TRANSPORT_NCCL_STATE_H
#define MFAB_TRANSPORT_NCCL_STATE_H

#include "local/error.h"
#include "transport/fifo.h"
#include "transport/links/mesh.h"
#include "transport/links/nccl_library.h"

enum { MFAB_NCCL_EXCHANGES = 16, MFAB_NOBODY = -1 };

typedef enum mfab_nccl_word { MFAB_NCCL_EXCHANGE, MFAB_NCCL_HALTED, MFAB_NCCL_ID } mfab_nccl_word_t;

/* MFAB_MESSAGE_NCCL. The counts are of parcels between the pair, since the start. */
typedef struct mfab_nccl_message {
  uint64_t word;
  uint64_t shipped;
  uint64_t wanted; /* the first that it has no receive for */
  uint64_t landed;
  ncclUniqueId id;
} mfab_nccl_message_t;

typedef struct mfab_nccl_peer {
  bool takes_part;
  int nccl_rank;
  mfab_fifo_t sends; /* kept until they have landed, since a new communicator must repeat them */
  uint64_t sends_landed;
  uint64_t sends_queued;
  mfab_fifo_t receives; /* from the link's `landed` on */
  uint64_t receives_queued;
  bool has_spoken; /* its proposal or acceptance awaits our group */
  uint64_t its_shipped;
  bool halted;
} mfab_nccl_peer_t;

typedef enum mfab_nccl_phase {
  MFAB_NCCL_RUNNING,
  MFAB_NCCL_HALTING,
  MFAB_NCCL_AWAITING_ID,
  MFAB_NCCL_STARTING,
} mfab_nccl_phase_t;

typedef struct mfab_nccl_state {
  ncclComm_t comm;
  mfab_nccl_phase_t phase;
  ncclUniqueId id;
  bool has_id;
  bool doubts; /* NCCL has failed, and a death may yet explain it */
  mfab_deadline_t doubt;
  char doubt_text[MFAB_ERROR_TEXT_BYTES];

  mfab_stream_t stream;
  unsigned char *memory;
  mfab_nccl_peer_t *peers;
  int proposed_to;
  uint64_t proposed_shipped;
  int next_peer;  /* so that the peers take turns */
  bool launching; /* NCCL has yet to queue the newest exchange */
  struct mfab_nccl_exchange {
    mfab_event_t done;
    int peer;
    uint64_t lands;
  } exchanges[MFAB_NCCL_EXCHANGES];
  uint64_t started;
  uint64_t finished;
} mfab_nccl_state_t;

/* MFAB_QUEUED while NCCL is busy with the last call. */
mfab_status_t mfab_nccl_query(const mfab_nccl_state_t *state);

/* Collective over all ranks. `status` is this rank's so far; without `mesh->nccl` it only stands by. */
mfab_status_t mfab_nccl_connect(mfab_mesh_t *mesh, mfab_status_t status);
/* After a death, leaves the communicator. mfab_nccl_reconnect then makes a new one, a step at a time. */
mfab_status_t mfab_nccl_halt(mfab_mesh_t *mesh);
mfab_status_t mfab_nccl_reconnect(mfab_mesh_t *mesh);

#endif
