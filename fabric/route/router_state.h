/* The host's side of a router. job.h has its memory, and notes.h its protocol. */
#ifndef MFAB_ROUTE_ROUTER_STATE_H
#define MFAB_ROUTE_ROUTER_STATE_H

#include "fabric/fabric_state.h"
#include "fabric/route/notes.h"
#include "local/error.h"

/* Which call a flight is due. */
typedef enum route_stage {
  ROUTE_IDLE,
  ROUTE_ROWS_SENT,
  ROUTE_ROWS_RECEIVED,
  ROUTE_ANSWERS_SENT,
} route_stage_t;

/* A note that a host has carried. Its parcels are in once the link has landed `ticket`. */
typedef struct route_arrival {
  bool waiting;
  uint64_t note;
  uint64_t ticket;
} route_arrival_t;

/* The fabric's lock guards a peer. */
typedef struct route_peer {
  bool lost;     /* the fabric has lost it, or never had it */
  bool parted;   /* one of the two has given the other up */
  bool closing;  /* it will send no more notes */
  bool released; /* it has let go of this rank's memory */
  bool let_go;   /* this rank has told it the same */
  uint64_t stalls;
  uint64_t stalls_seen[MFAB_ROUTE_MAX_FLIGHTS]; /* when its last note was heard */
  uint64_t last_ticket;
  route_arrival_t arrivals[MFAB_ROUTE_MAX_FLIGHTS][ROUTE_PHASES];
  void *mapping;
  /* For a peer that is not mapped, two windows of one share. The first stands in for the peer's. The second
   * has what leaves as answers, and on a link that needs one the bounce of the rows that come. */
  unsigned char *stand_in;
  unsigned char *spare;
  mfab_memory_kind_t kind;
  bool bounces;
} route_peer_t;

struct mfab_router {
  mfab_fabric_t *fabric;
  mfab_router_t *next;
  uint64_t id; /* the same on every rank, and never used again */
  mfab_router_options_t options;
  const route_steps_t *steps;
  bool closed;          /* it stays on the fabric's list while a peer may still reach its memory */
  uint64_t members;     /* at the open */
  uint64_t share_bytes; /* of all parts and flights */
  uint64_t memory_bytes;
  unsigned char *window;
  unsigned char *private_memory;
  route_board_t *board;
  mfab_stream_t stream;
  route_stage_t stages[MFAB_ROUTE_MAX_FLIGHTS];
  route_job_t jobs[MFAB_ROUTE_MAX_FLIGHTS];
  route_peer_t peers[MFAB_ROUTE_MAX_RANKS];
};

typedef enum route_word {
  ROUTE_WORD_NOTE,
  ROUTE_WORD_STALLED,
  ROUTE_WORD_GIVEN_UP,
  ROUTE_WORD_CLOSING,
  ROUTE_WORD_LET_GO,
} route_word_t;

/* MFAB_MESSAGE_ROUTE. A parcel follows for each part that has bytes. */
typedef struct route_message {
  uint64_t router;
  uint32_t word;
  uint16_t flight;
  uint16_t phase;
  uint64_t note;
  uint64_t bytes[ROUTE_PARTS];
} route_message_t;

/* A list of these ends with a row of zeros. */
typedef struct route_memory {
  const char *name;
  const void *address;
  size_t alignment;
  bool needed;
} route_memory_t;

/* Call within the device's scope. */
mfab_status_t mfab_route_check_memory(mfab_device_t *device, const route_memory_t *memory);
mfab_status_t mfab_route_check_flight(const mfab_router_t *router, uint32_t flight, const char *function);
/* The fault on the board, once; or else whether a rank is absent. */
mfab_status_t mfab_route_report(mfab_router_t *router);

/* These need the fabric locked, and run within the device's scope. */

mfab_status_t mfab_route_hear(void *fabric, int rank, const void *body, size_t bytes);
mfab_status_t mfab_route_say(mfab_router_t *router, uint32_t peer, route_word_t word);
/* Carries the notes that the job has told, and their parcels. The job's stream has finished. */
mfab_status_t mfab_route_carry(mfab_router_t *router, const route_job_t *job);
/* Waits for the job's notes, and puts them on the board. */
mfab_status_t mfab_route_await_notes(mfab_router_t *router, const route_job_t *job);
/* Moves the fabric until `done` or for a while, which is well within the fabric's own deadline. */
mfab_status_t mfab_route_wait_a_while(mfab_router_t *router, bool (*done)(void *subject), void *subject);
/* Takes the closed routers as far towards their end as they can go. */
mfab_status_t mfab_routers_tidy(mfab_fabric_t *fabric);
/* Tells a peer that this rank has let go of it, once that is so. */
mfab_status_t mfab_route_let_go(mfab_router_t *router, uint32_t rank);
mfab_status_t mfab_route_unmap(mfab_router_t *router);
/* Takes the router off the list too. */
mfab_status_t mfab_route_free(mfab_router_t *router);

#endif
