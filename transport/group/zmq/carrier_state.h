/* The inside of a group's ZeroMQ carrier. */
#ifndef MFAB_TRANSPORT_ZMQ_CARRIER_STATE_H
#define MFAB_TRANSPORT_ZMQ_CARRIER_STATE_H

#include "transport/group/group_state.h"
#include "transport/group/zmq/forks.h"
#include "transport/group/zmq/roster.h"
#include "transport/group/zmq/sockets.h"

/* The types after those of mfab_load_t. A listener takes greetings, and the last two. */
enum {
  MFAB_FRAME_GREETING = MFAB_LOAD_PARCEL + 1,
  MFAB_FRAME_WELCOME,    /* the listener's incarnation; its traffic follows */
  MFAB_FRAME_REFUSAL,    /* a text */
  MFAB_FRAME_FAREWELL,   /* the sender has closed its group, so the end of the call is no death */
  MFAB_FRAME_EXPULSION,  /* the sender takes the receiver for dead */
  MFAB_FRAME_LAST_WORDS, /* why the sender has failed, so the end of the call is an abort */
};

typedef struct mfab_greeting {
  uint64_t incarnation; /* random, and new with each open */
  int32_t from;
  int32_t to;
  int32_t ranks;
  uint32_t zero;
} mfab_greeting_t;

typedef struct mfab_parcel {
  STAILQ_ENTRY(mfab_parcel) link;
  zmq_msg_t message; /* the whole frame */
} mfab_parcel_t;

typedef enum mfab_call_state {
  MFAB_CALL_NONE,
  MFAB_CALL_RINGING,
  MFAB_CALL_WELCOMED,
  MFAB_CALL_LEFT,  /* in order */
  MFAB_CALL_ENDED, /* without a farewell */
} mfab_call_state_t;

typedef struct mfab_zmq_peer {
  /* This rank's call, by which it receives. */
  mfab_call_state_t state;
  uint32_t calls;
  bool connected;
  uint64_t next_try_ns; /* to call afresh, or once connected to greet again */
  uint64_t called_incarnation;
  char trouble[160]; /* why the last call failed, or empty */
  STAILQ_HEAD(, mfab_parcel) parcels;
  char *last_words;

  /* The peer's call, by which this rank sends. */
  mfab_route_t route;
  uint64_t calling_incarnation;
  uint64_t route_closed_ns; /* when a send first found it closed, or 0 */
} mfab_zmq_peer_t;

typedef struct mfab_zmq_carrier {
  mfab_roster_t roster;
  mfab_sockets_t sockets;
  mfab_endpoint_t *endpoints; /* a peer's is empty until its name has been resolved */
  mfab_zmq_peer_t *peers;
  mfab_fork_guard_t guard;
  uint64_t incarnation;
  bool joined;
  bool expelled;
  bool has_ended_calls; /* whose ranks are yet to be marked as unreachable */
  bool has_closed_routes;
  uint64_t next_look_ns;
} mfab_zmq_carrier_t;

/* Waits until this rank and every peer have each other's calls. */
mfab_status_t mfab_zmq_await_peers(mfab_group_t *group);

/* A frame to a connection that has closed is dropped. */
mfab_status_t mfab_zmq_send(mfab_group_t *group, int rank, uint8_t type, const void *body, size_t bytes);
/* Takes the keys and frames that have come to the listener. */
mfab_status_t mfab_zmq_hear_callers(mfab_group_t *group);
/* Takes up to `most` frames from the calls. */
mfab_status_t mfab_zmq_receive(mfab_group_t *group, size_t most);
/* Hangs up, and forgets the parcels. What the peer sent no longer counts. */
mfab_status_t mfab_zmq_hang_up(mfab_group_t *group, int rank);

mfab_status_t mfab_zmq_notice_ends(mfab_group_t *group);
/* Says farewell, and waits until the peers have. */
mfab_status_t mfab_zmq_take_leave(mfab_group_t *group);
/* These three are operations of the carrier. */
mfab_status_t mfab_zmq_find_deaths(mfab_group_t *group);
mfab_status_t mfab_zmq_expel(mfab_group_t *group, int rank);
void mfab_zmq_flush(mfab_group_t *group);

mfab_route_t mfab_zmq_route_of_call(const mfab_group_t *group, int rank);
void mfab_zmq_drop_parcel(mfab_zmq_peer_t *peer);

#endif
