/* Finds out whether a rank's process has closed. A probe connects to its address, and says nothing.
 *
 * A firewall can reset a connection and refuse a new one, just as the host of a dead process does. But only
 * the host ends a connection in order. So the last probe that was answered stays open, as the lifeline, and a
 * refusal counts only if that has ended in order. A Unix socket has no firewall, and needs no lifeline. */
#ifndef MFAB_TRANSPORT_ZMQ_PROBE_H
#define MFAB_TRANSPORT_ZMQ_PROBE_H

#include "transport/group/zmq/addresses.h"

/* Well before ZeroMQ closes a connection that says nothing, which is after 30 s. */
#define MFAB_RENEW_LIFELINE_NS 10000000000ULL

typedef enum mfab_lifeline {
  MFAB_LIFELINE_NONE,
  MFAB_LIFELINE_OPEN,
  MFAB_LIFELINE_CLOSED,
  MFAB_LIFELINE_BROKEN,
} mfab_lifeline_t;

/* Start it at zero. */
typedef struct mfab_probe {
  bool running;
  int socket;
  uint64_t started_ns;
  mfab_lifeline_t lifeline;
  int lifeline_socket;
  uint64_t refused_ns; /* when a probe was first refused beside the open lifeline, or 0 */
} mfab_probe_t;

static inline bool mfab_probe_needs_lifeline(const mfab_endpoint_t *endpoint) {
  return endpoint->socket.ss_family != AF_UNIX;
}

/* Neither waits. Each returns true once, if the address was vacant at or after `started_ns`. */
bool mfab_probe_start(mfab_probe_t *probe, const mfab_endpoint_t *endpoint, uint64_t now_ns);
bool mfab_probe_check(mfab_probe_t *probe);
void mfab_probe_close(mfab_probe_t *probe);

#endif
