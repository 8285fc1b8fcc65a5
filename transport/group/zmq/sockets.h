/* A rank's ZeroMQ sockets, with CURVE. Each rank listens, and calls every peer. The traffic runs against the
 * calls: a rank sends by its listener, and receives by its caller. So a listener takes only short greetings,
 * the sender of a message is whoever was called, and the end of a call comes behind the last message on it.
 * Nothing here waits. */
#ifndef MFAB_TRANSPORT_ZMQ_SOCKETS_H
#define MFAB_TRANSPORT_ZMQ_SOCKETS_H

#include "transport/group/zmq/addresses.h"
#include "transport/group/zmq/keys.h"
#include "transport/group/zmq/library.h"

enum { MFAB_MOST_GREETING_BYTES = 1024, MFAB_LINGER_MS = 1000 };

/* ZeroMQ's routing id of a connection. */
typedef struct mfab_route {
  unsigned char bytes[15];
  uint8_t length; /* 0 for none */
} mfab_route_t;

/* What one ZeroMQ message holds: a type in one byte, and a body. */
typedef struct mfab_frame_in {
  mfab_route_t route;
  uint8_t type; /* 0 for one that is malformed */
  const unsigned char *body;
  size_t bytes;
  zmq_msg_t message;
} mfab_frame_in_t;

typedef struct mfab_call_event {
  int peer;
  bool connected;
} mfab_call_event_t;

typedef struct mfab_sockets {
  void *context;
  void *listener;
  void *caller;
  void *monitor; /* of the caller */
  void *doorman; /* answers ZeroMQ's question whether a key may pass */
  unsigned char caller_key[MFAB_KEY_BYTES];
} mfab_sockets_t;

/* Takes `*listener` over, and then sets it to -1. Close them after an error too. */
mfab_status_t mfab_sockets_open(mfab_sockets_t *sockets, const mfab_keys_t *keys, const mfab_endpoint_t *own,
                                int *listener, int64_t most_message_bytes);
/* Waits up to `linger_ms` for what was sent to leave. May be called again. */
mfab_status_t mfab_sockets_close(mfab_sockets_t *sockets, int linger_ms);

/* ZeroMQ connects again and again, until the call is hung up. A route serves one call, ever. */
mfab_status_t mfab_sockets_call(mfab_sockets_t *sockets, const mfab_endpoint_t *peer,
                                const mfab_route_t *route);
/* What was sent on it has MFAB_LINGER_MS to leave. */
mfab_status_t mfab_sockets_hang_up(mfab_sockets_t *sockets, const mfab_endpoint_t *peer);
/* The next start or end of a connection to one of `peers`, or MFAB_EMPTY. An end may come without a start. */
mfab_status_t mfab_sockets_next_event(mfab_sockets_t *sockets, const mfab_endpoint_t *peers, int count,
                                      mfab_call_event_t *event);
/* Lets in the connections that have the job's key, and no other. */
mfab_status_t mfab_sockets_check_keys(mfab_sockets_t *sockets);

/* MFAB_EMPTY if the route's connection has closed. */
mfab_status_t mfab_frame_send(void *socket, const mfab_route_t *route, uint8_t type, const void *body,
                              size_t bytes);
/* MFAB_EMPTY if none has come. After MFAB_OK, release the frame. */
mfab_status_t mfab_frame_receive(void *socket, mfab_frame_in_t *frame);
void mfab_frame_release(mfab_frame_in_t *frame);

#endif
