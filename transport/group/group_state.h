/* The inside of a group. */
#ifndef MFAB_TRANSPORT_GROUP_STATE_H
#define MFAB_TRANSPORT_GROUP_STATE_H

#include "local/error.h"
#include "transport/fifo.h"
#include "transport/group/allgather.h"
#include "transport/group/carrier.h"
#include "transport/group/group.h"
#include "transport/group/rings.h"
#include "transport/group/view.h"

#include <mailfab/device.h>
#include <mailfab/link.h>

#include <limits.h>
#include <sys/queue.h>

enum { MFAB_WIRE_MAGIC = 0x4d46, MFAB_WIRE_VERSION = 5, MFAB_MOST_BODY_BYTES = INT_MAX / 2 };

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
  mfab_transfer_t transfer;
  int peer;
  bool dropped;
  size_t bytes; /* with the header */
  size_t capacity;
  uint64_t moved;             /* into a ring or out of one */
  mfab_wire_header_t *header; /* the body follows it */
} mfab_message_t;

typedef TAILQ_HEAD(mfab_messages, mfab_message) mfab_messages_t;

typedef struct mfab_member {
  bool unreachable; /* the carrier has said so; the member is lost at the next progress call */
  bool lost;
  bool entering; /* it has been let in, and has yet to link to every rank */
  bool linking;  /* to this one */
  bool enrolled;
  bool leaving;
  mfab_member_state_t state; /* unless it is absent */
  uint32_t losses;
  mfab_member_change_kind_t last_loss;
  uint64_t heard_ns;        /* 0 in a group that does not heal */
  uint64_t stalled_in_pass; /* later messages wait behind one that is still arriving */
  bool answered;            /* since the last ping */
  bool asked;               /* it has sent a ping that is still to be answered */
  mfab_allgather_peer_t allgather;
  void *assembly; /* of a message that is coming in pieces */
  uint32_t assembled_bytes;
  uint32_t assembly_bytes;

  void *mapping;          /* of a neighbour's rings */
  mfab_ring_end_t writer; /* each end has no ring until its direction has left the carrier */
  mfab_ring_end_t reader;
  mfab_messages_t backlog; /* waits for room in the ring */
  mfab_message_t *inbound; /* is partly read */
} mfab_member_t;

struct mfab_group {
  const mfab_carrier_t *carrier; /* NULL for a group of one */
  bool uses_mpi;
  MPI_Comm comm;
  struct mfab_zmq_carrier *zmq;
  int rank;
  int size;
  uint32_t epoch;
  double timeout_s;
  mfab_member_t *members;
  bool tolerates_loss;
  bool bars_threads;      /* only the program may call the carrier */
  bool needs_carrier;     /* some messages to or from a peer go by the carrier */
  uint64_t next_probe_ns; /* while none does */
  bool asked;             /* by any member */
  uint64_t next_look_ns;  /* for deaths */
  mfab_status_t (*on_loss)(void *context, int rank);
  mfab_status_t (*on_arrival)(void *context, int rank);
  void (*on_exit)(void *context);
  void *loss_context;
  mfab_fifo_t changes;
  uint32_t member_losses;

  uint64_t evict_ns; /* this and the rest are for a group that heals */
  bool starts_with_majority;
  mfab_view_t *view; /* null in any other */
  mfab_view_t *next_view;
  mfab_view_t *last_view;
  bool holds;     /* back its messages, since a majority may have evicted this rank */
  bool stops_all; /* its failure is to stop the peers */
  bool has_nccl;
  int leavers;
  uint64_t awaited_ns; /* when a member's ping said that it waits for this rank's program, or 0 */
  int awaited_by;

  struct {
    mfab_listener_t call;
    void *context;
  } listeners[MFAB_MESSAGE_KINDS];
  mfab_messages_t sending;
  mfab_messages_t arriving;
  mfab_messages_t spare;
  mfab_message_t *draft;
  uint64_t pass;
  uint64_t movements;
  mfab_allgather_state_t allgather;

  mfab_device_t *host; /* a CPU device of the group's own, for the rings */
  void *rings;
  int *readers; /* the peers whose messages come through them */
  int reader_count;
  size_t backlog_count;

  mfab_status_t (*on_wait)(void *context);
  void *wait_context;
  mfab_status_t (*on_pause)(void *context);
  void *pause_context;

  mfab_status_t failure;
  char failure_text[MFAB_ERROR_TEXT_BYTES];
};

static inline mfab_wire_header_t mfab_wire_header(const mfab_group_t *group, mfab_message_kind_t kind) {
  return (mfab_wire_header_t){MFAB_WIRE_MAGIC, MFAB_WIRE_VERSION, (uint8_t)kind, group->epoch};
}

/* Gives `message`, or else a spare or new one, room for `bytes`. NULL when out of memory. */
mfab_message_t *mfab_message_fit(mfab_group_t *group, mfab_message_t *message, size_t bytes);

/* Adds a message to `arriving`, for the caller to fill. NULL when out of memory. */
mfab_message_t *mfab_message_arrive(mfab_group_t *group, int peer, size_t bytes);
/* Adds an abort that came another way. It goes in line behind what the peer sent before it. */
mfab_status_t mfab_message_arrive_abort(mfab_group_t *group, int peer, const void *cause, size_t bytes);

/* Call once the size is known. */
mfab_status_t mfab_group_make_members(mfab_group_t *group);

/* Checks a message's header, and gives its body to the listener. */
mfab_status_t mfab_group_deliver(mfab_group_t *group, int peer, const mfab_wire_header_t *header,
                                 size_t bytes);

/* Posts the draft in pieces, which the listener puts together. */
mfab_status_t mfab_pieces_post(mfab_group_t *group, int peer, mfab_message_kind_t kind, size_t bytes);
mfab_status_t mfab_pieces_hear(void *context, int peer, const void *body, size_t bytes);

mfab_status_t mfab_membership_progress(mfab_group_t *group);
mfab_status_t mfab_membership_hear(mfab_group_t *group, int peer, const void *body, size_t bytes);

mfab_status_t mfab_membership_hear_standing(void *context, int peer, const void *body, size_t bytes);
void mfab_group_note_change(mfab_group_t *group, int rank, mfab_member_change_kind_t kind);
/* The group's own part in a change. The layers above hear of it afterwards. */
mfab_status_t mfab_member_lose(mfab_group_t *group, int rank, mfab_member_change_kind_t loss);
mfab_status_t mfab_member_arrive(mfab_group_t *group, int rank);
mfab_status_t mfab_member_tell_standing(mfab_group_t *group, int peer);
/* What has come from the rank so far is never delivered, even once it is back. */
void mfab_group_drop_arrivals(mfab_group_t *group, int rank);

/* Sets the listeners for pings and gathers. */
void mfab_collectives_listen(mfab_group_t *group);
mfab_status_t mfab_collectives_answer_pings(mfab_group_t *group);

/* Sends the draft, which is complete, to a peer that has a writer. */
mfab_status_t mfab_neighbour_post(mfab_group_t *group);
/* Writes what has waited for room, and adds what has come to `arriving`. */
mfab_status_t mfab_neighbours_progress(mfab_group_t *group);
/* Messages to and from a rank's new life go by the carrier at first. */
mfab_status_t mfab_neighbour_renew(mfab_group_t *group, int peer);
mfab_status_t mfab_neighbours_close(mfab_group_t *group);

#endif
