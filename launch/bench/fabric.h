/* The rows of `mailfab bench fabric`. Each is collective, on a fixture whose links are all p2p. */
#ifndef MAILFAB_BENCH_FABRIC_H
#define MAILFAB_BENCH_FABRIC_H

#include "launch/bench/link.h"

/* One side of a latency row. `launch` queues this rank's kernel, which on a peer fills `ages_ns`. */
typedef mfab_status_t (*fabric_launch_t)(link_fixture_t *fixture, const void *context, uint32_t count,
                                         uint64_t gap_ns, uint32_t *ages_ns);

typedef struct fabric_latency {
  const char *name;
  fabric_launch_t measured;
  const char *baseline;
  fabric_launch_t reference;
  const void *context;
  const char *one_peer_name; /* of a second row, with the ages at the slowest peer alone; or null */
} fabric_latency_t;

/* Runs both sides while the hosts sleep. A step's time is its age at the peer that had it last. */
mfab_status_t fabric_compare_latency(link_fixture_t *fixture, const fabric_latency_t *latency);

mfab_status_t fabric_latency_row(link_fixture_t *fixture);
mfab_status_t fabric_tile_latency_row(link_fixture_t *fixture);

/* fabric.records on two ranks, and fabric.all_to_all on more. The fixture's source has `ranks` parts. */
mfab_status_t fabric_flood_row(link_fixture_t *fixture);

#endif
