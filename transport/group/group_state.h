/* The inside of a group. */
#ifndef MFAB_TRANSPORT_GROUP_STATE_H
#define MFAB_TRANSPORT_GROUP_STATE_H

#include "local/error.h"
#include "transport/group/group.h"
#include "transport/group/launcher.h"

#include <mailfab/link.h>

#include <mpi.h>
#include <sys/queue.h>

enum { MFAB_WIRE_MAGIC = 0x4d46, MFAB_WIRE_VERSION = 1 };
enum { MFAB_TAG_MESSAGE = 1, MFAB_TAG_PARCEL = 2 };

typedef struct mfab_wire_header {
  uint16_t magic;
  uint8_t version;
  uint8_t kind;
  uint32_t epoch;
} mfab_wire_header_t;

/* MFAB_MESSAGE_PIECE: some bytes of a longer message, its header included. */
typedef struct mfab_wire_piece {
  uint32_t total_bytes;
  uint32_t offset;
  unsigned char bytes[];
} mfab_wire_piece_t;

typedef struct mfab_message {
  TAILQ_ENTRY(mfab_message) link;
  MPI_Request request;
  int peer;
  size_t bytes; /* with the header */
  size_t capacity;
  mfab_wire_header_t *header; /* the body follows it */
} mfab_message_t;

typedef TAILQ_HEAD(mfab_messages, mfab_message) mfab_messages_t;

typedef struct mfab_member {
  bool unreachable; /* MPI has said so; the member is lost at the next progress call */
  bool lost;
  uint64_t stalled_in_pass; /* later messages wait behind one that is still arriving */
  bool answered;            /* since the last ping */
  uint64_t gathers;         /* its contributions so far; it is at most one gather ahead */
  void *gathered[2];
  size_t gathered_bytes[2];
  void *assembly; /* of a message that is coming in pieces */
  uint32_t assembled_bytes;
  uint32_t assembly_bytes;
} mfab_member_t;

struct mfab_group {
  MPI_Comm comm; /* MPI_COMM_NULL for a group of one */
  int rank;
  int size;
  uint32_t epoch;
  double timeout_s;
  mfab_member_t *members;
  bool tolerates_loss;
  uint64_t next_look_ns; /* for deaths */
  mfab_status_t (*on_loss)(void *context, int rank);
  void *loss_context;

  struct {
    mfab_listener_t call;
    void *context;
  } listeners[MFAB_MESSAGE_KINDS];
  mfab_messages_t sending;
  mfab_messages_t arriving;
  mfab_messages_t spare;
  mfab_message_t *draft;
  uint64_t pass;
  uint64_t movements; /* messages delivered, and pieces of parcels finished */

  uint64_t gathers;
  mfab_status_t (*on_wait)(void *context);
  void *wait_context;

  mfab_status_t failure;
  char failure_text[MFAB_ERROR_TEXT_BYTES];
};

/* Checks a message's header, and gives its body to the listener. */
mfab_status_t mfab_group_deliver(mfab_group_t *group, int peer, const mfab_wire_header_t *header,
                                 size_t bytes);

/* As mfab_mpi_check, but a death is noted and gives MFAB_EMPTY. `peer` is negative where it is not known. */
mfab_status_t mfab_group_check_mpi(mfab_group_t *group, int peer, int result, const char *call);
#define MFAB_MPI_WITH(group, peer, call, ...)                                                                \
  (mfab_mpi_has_ended() ? mfab_mpi_fail_ended() : mfab_group_check_mpi(group, peer, call(__VA_ARGS__), #call))

mfab_status_t mfab_membership_progress(mfab_group_t *group);
mfab_status_t mfab_membership_hear(mfab_group_t *group, int peer, const void *body, size_t bytes);

/* Sets the listeners for pings and gathers. */
void mfab_collectives_listen(mfab_group_t *group);

#endif
