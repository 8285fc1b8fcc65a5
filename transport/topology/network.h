/* What this host's network interfaces tell. */
#ifndef MFAB_TRANSPORT_NETWORK_H
#define MFAB_TRANSPORT_NETWORK_H

#include <mailfab/status.h>

/* Bytes a second of the fastest Ethernet or InfiniBand port that is up, or 0. `classes` is /sys/class. */
uint64_t mfab_fastest_network(const char *classes);

/* Returns `status`. If that is a timeout, and MPI was left to choose among several interfaces, the error's
 * text gains their names and the option that chooses one. */
mfab_status_t mfab_explain_open_timeout(mfab_status_t status);

#endif
