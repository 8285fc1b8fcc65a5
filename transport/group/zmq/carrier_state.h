/* The inside of a group's ZeroMQ carrier. */
#ifndef MFAB_TRANSPORT_ZMQ_CARRIER_STATE_H
#define MFAB_TRANSPORT_ZMQ_CARRIER_STATE_H

#include "transport/group/background.h"
#include "transport/group/group_state.h"
#include "transport/group/zmq/forks.h"
#include "transport/group/zmq/lookup.h"
#include "transport/group/zmq/probe.h"
#include "transport/group/zmq/roster.h"
#include "transport/group/zmq/sockets.h"

/* The types after those of mfab_load_t. A listener takes greetings, expulsions and last words. */
enum {
  MFAB_FRAME_GREETING = MFAB_LOAD_PARCEL + 1,
  MFAB_FRAME_WELCOME,    /* the listener's incarnation; its traffic follows */
  MFAB_FRAME_REFUSAL,    /* a text */
  MFAB_FRAME_FAREWELL,   /* the sender has closed its group, so the end of the call is no death */
  MFAB_FRAME_EXPULSION,  /* the sender takes the receiver for dead */
  MFAB_FRAME_LAST_WORDS, /* why the sender has failed, so the end of the call is an abort */
  MFAB_FRAME_BEAT,
  MFAB_FRAME_FAILURE, /* the sender has failed, in a group that goes on without it */
};

enum { MFAB_LOOK_EVERY_NS = 2000000 };

typedef struct mfab_rank_set {
  uint8_t bits[MFAB_MAX_RANKS / 8];
} mfab_rank_set_t;

static inline bool mfab_rank_set_has(const mfab_rank_set_t *set, int rank) {
  return set->bits[rank / 8] >> rank % 8 & 1;
}

static inline void mfab_rank_set_add(mfab_rank_set_t *set, int rank) {
  set->bits[rank / 8] |= (uint8_t)(1 << rank % 8);
}

typedef struct mfab_beat {
  uint64_t version; /* MFAB_WIRE_VERSION, which covers this and all that makes a link */
  uint64_t evict_ns;
  uint64_t clock_ns;
  uint64_t echo_ns; /* the receiver's clock in its last beat, or 0 */
  uint64_t job;     /* 0 from a rank outside any */
  uint64_t digest;  /* of such a rank's `ranks` */
  uint32_t epoch;
  uint8_t ready;   /* outside: to found a job with `ranks`. Inside: to link to a rank that enters */
  uint8_t follows; /* outside: it has found a running job, and so will found none */
  uint8_t knocks;
  uint8_t has_nccl;
  mfab_rank_set_t ranks; /* outside: those that it would join. Inside: those in the job */
  mfab_rank_set_t accused;
  mfab_rank_set_t closed; /* whose lifelines have ended in order, which a newcomer has not seen */
} mfab_beat_t;

typedef struct mfab_greeting {
  uint64_t incarnation; /* random, and new with each open */
  int32_t from;
  int32_t to;
  int32_t ranks;
  uint32_t call; /* it grows when the sender calls afresh */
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
  uint32_t its_call;

  mfab_probe_t probe;
  bool is_gone; /* its call has ended, and its address is vacant or has a new process */

  /* In a group that heals; see eviction.c. */
  bool heard; /* since the group was last tended */
  bool has_beat;
  mfab_beat_t beat;
  uint64_t lease_ns; /* until then it does not accuse this rank */
  bool shunned;
  bool accused;
  bool has_failed; /* and so has left */
  mfab_lookup_t *lookup;
  uint64_t pledged_ns; /* the last time at which no process there could found another job */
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
  uint64_t ended_ns; /* when a call ended whose rank is yet to be marked as unreachable, or 0 */
  bool has_closed_routes;
  uint64_t next_look_ns;

  uint64_t tended_ns;
  uint64_t next_beat_ns;
  mfab_beat_t last_beat;
  uint64_t stirred_ns; /* when this rank began to listen, or was last greeted or refused */
  uint64_t job_seen_ns;
  bool has_parted;
  bool has_lapsed; /* its pledges ran out, so another job may have been founded */
} mfab_zmq_carrier_t;

/* Whether the calls between this rank and that one are final, so that their end is a loss. */
static inline bool mfab_zmq_is_settled(const mfab_group_t *group, int rank) {
  return group->zmq->joined && !(group->view && group->members[rank].lost);
}

/* Whether this rank and one process of that rank have each other's calls. */
bool mfab_zmq_is_connected(const mfab_group_t *group, int rank);
/* Waits until every peer is connected. A group that heals waits until it has founded a job, or found one. */
mfab_status_t mfab_zmq_await_peers(mfab_group_t *group);
/* These two are for the ranks that are not settled. */
mfab_status_t mfab_zmq_call_outsiders(mfab_group_t *group);
void mfab_zmq_take_event(mfab_zmq_peer_t *peer, bool connected);

/* Probes the rank after each pause, or at once if its call is broken. True once, as for mfab_probe_check. */
bool mfab_zmq_probe(mfab_group_t *group, int rank, uint64_t pause_ns, bool is_broken, uint64_t now_ns);

typedef enum mfab_vote { MFAB_VOTE_NONE, MFAB_VOTE_AGAINST, MFAB_VOTE_IN_A_TIE, MFAB_VOTE_FOR } mfab_vote_t;
typedef mfab_vote_t (*mfab_vote_of_t)(const mfab_group_t *group, int rank, uint64_t now_ns);
/* Of the ranks that have a vote. */
bool mfab_zmq_has_majority(const mfab_group_t *group, mfab_vote_of_t vote_of, uint64_t now_ns);

uint64_t mfab_beat_digest(const mfab_group_t *group, const mfab_rank_set_t *ranks);
/* The last beat of a peer that is connected, or NULL. */
const mfab_beat_t *mfab_beat_of(const mfab_group_t *group, int rank);
mfab_status_t mfab_beat_take(mfab_group_t *group, int rank, const mfab_frame_in_t *frame);
/* Sends the beat, with its clocks, if it has changed or is due. */
mfab_status_t mfab_beats_send(mfab_group_t *group, const mfab_beat_t *beat, uint64_t now_ns);

/* MFAB_EMPTY until this rank has founded a job, or has heard of one that runs. */
mfab_status_t mfab_entry_look_for_job(mfab_group_t *group, uint64_t now_ns);
mfab_status_t mfab_entry_knock(mfab_group_t *group, uint64_t now_ns);
/* Prepares the entry of a rank that knocks, if that is for this rank to do. */
void mfab_entry_sponsor(mfab_group_t *group, const mfab_beat_t *ours);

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
mfab_status_t mfab_zmq_deliver_last_words(mfab_group_t *group, int rank);
/* These are operations of the carrier. */
mfab_status_t mfab_zmq_tend(mfab_group_t *group);
bool mfab_zmq_is_in_doubt(const mfab_group_t *group, uint64_t now_ns);
void mfab_zmq_welcome(mfab_group_t *group, int rank);
mfab_status_t mfab_zmq_find_deaths(mfab_group_t *group);
mfab_status_t mfab_zmq_expel(mfab_group_t *group, int rank);
void mfab_zmq_flush(mfab_group_t *group);

mfab_route_t mfab_zmq_route_of_call(const mfab_group_t *group, int rank);
void mfab_zmq_drop_parcel(mfab_zmq_peer_t *peer);

#endif
