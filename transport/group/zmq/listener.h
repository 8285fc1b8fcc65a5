/* A rank's listening socket. ZeroMQ's own bind would neither resolve a name nor tell why it failed. */
#ifndef MFAB_TRANSPORT_ZMQ_LISTENER_H
#define MFAB_TRANSPORT_ZMQ_LISTENER_H

#include "transport/group/zmq/addresses.h"

/* Listens at `address` only. A port of 0 becomes a free one. */
mfab_status_t mfab_listener_open(mfab_address_t *address, int rank, int *listener);

#endif
