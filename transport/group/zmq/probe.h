/* Finds out whether an address answers, and whether anything listens there. It connects, and says nothing. */
#ifndef MFAB_TRANSPORT_ZMQ_PROBE_H
#define MFAB_TRANSPORT_ZMQ_PROBE_H

#include "transport/group/zmq/addresses.h"

typedef enum mfab_probe_result {
  MFAB_PROBE_UNKNOWN, /* so far, or for good once the probe has ended */
  MFAB_PROBE_LISTENS,
  MFAB_PROBE_VACANT,
} mfab_probe_result_t;

/* Start it at zero. */
typedef struct mfab_probe {
  bool running;
  int socket;
  uint64_t started_ns;
} mfab_probe_t;

/* Neither waits. A result ends the probe. */
mfab_probe_result_t mfab_probe_start(mfab_probe_t *probe, const mfab_endpoint_t *endpoint, uint64_t now_ns);
mfab_probe_result_t mfab_probe_check(mfab_probe_t *probe);
void mfab_probe_stop(mfab_probe_t *probe);

#endif
