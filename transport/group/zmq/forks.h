/* Keeps a group's sockets from the child of a fork, such as a DataLoader's worker. The child would hold the
 * connections of a dead rank open, so that no peer saw the death, and its address against a restart. */
#ifndef MFAB_TRANSPORT_ZMQ_FORKS_H
#define MFAB_TRANSPORT_ZMQ_FORKS_H

#include "transport/group/zmq/addresses.h"

#include <sys/queue.h>

/* A child closes every socket that has one of these at either end. */
typedef struct mfab_fork_guard {
  LIST_ENTRY(mfab_fork_guard) link;
  const mfab_endpoint_t *endpoints;
  int count;
  bool inherited; /* this process is such a child */
} mfab_fork_guard_t;

mfab_status_t mfab_fork_guard_add(mfab_fork_guard_t *guard, const mfab_endpoint_t *endpoints, int count);
/* Takes a guard that was never added too, if it is zeroed. */
void mfab_fork_guard_remove(mfab_fork_guard_t *guard);

#endif
