/* What the files of the link suite share. */
#ifndef MAILFAB_BENCH_LINK_H
#define MAILFAB_BENCH_LINK_H

#include "launch/bench/bench.h"
#include "launch/bench/link_pattern.h"

#include <mailfab/mpi.h>

enum { LINK_RECORD_BYTES = 128, LINK_MOST_REPEATS = 200, LINK_MOST_TILES = 256 };

/* A fabric, and the buffers that its rows use. The fabric's rank 0 is the job's rank 0. */
typedef struct link_fixture {
  bench_t *bench;
  MPI_Comm comm; /* the fabric's ranks, for the baselines; MPI_COMM_NULL for a lone process */
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_device_info_t info;
  mfab_stream_t stream;
  mfab_subscription_t *inbox;
  int rank;
  int ranks;
  size_t source_bytes;
  unsigned char *source; /* registered */
  unsigned char *sink;
  uint64_t *count;        /* pinned */
  uint64_t wrong;         /* wrong records that the host has found since the last row */
  uint64_t *device_wrong; /* wrong records that kernels have found, in device memory */
  uint64_t records_popped;
  uint32_t generation; /* new for each repeat, so that stale data is wrong */
} link_fixture_t;

/* Collective. Close the fixture after an error too: closing passes `status` and its text on. */
mfab_status_t link_fixture_open(link_fixture_t *fixture, bench_t *bench, MPI_Comm comm,
                                const mfab_fabric_options_t *options, size_t source_bytes, size_t sink_bytes);
mfab_status_t link_fixture_close(link_fixture_t *fixture, mfab_status_t status);
mfab_link_kind_t link_kind(const link_fixture_t *fixture, int from, int to);
mfab_status_t link_barrier(link_fixture_t *fixture);
/* Call between polls. Fails once the deadline has passed since `since_us`. */
mfab_status_t link_pause(const link_fixture_t *fixture, double since_us);
/* link_pause, and then mfab_progress. */
mfab_status_t link_poll(link_fixture_t *fixture, double since_us);
mfab_status_t link_mpi_check(int result, const char *call);
#define LINK_MPI(call, ...) link_mpi_check(call(__VA_ARGS__), #call)

/* Both queue their work on the fixture's stream. link_check counts the 128-byte records that are wrong. */
mfab_status_t link_fill(link_fixture_t *fixture, void *memory, size_t bytes, link_pattern_t pattern);
mfab_status_t link_check(link_fixture_t *fixture, const void *memory, size_t bytes, link_pattern_t pattern);

/* Collective. Adds what all ranks and their kernels have found wrong since the last row. */
mfab_status_t link_sum_wrong(link_fixture_t *fixture, uint64_t *sum);

/* One side of a comparison. Every rank runs the steps of each repeat, and rank 0 times `run`. The other
 * steps may be null. */
typedef struct link_method {
  mfab_status_t (*prepare)(link_fixture_t *fixture, void *context);
  mfab_status_t (*run)(link_fixture_t *fixture, void *context);
  mfab_status_t (*check)(link_fixture_t *fixture, void *context);
} link_method_t;

typedef struct link_comparison {
  const char *name;
  const char *unit;
  double amount; /* bytes, records or tiles in a repeat; for a time, the steps */
  int repeats;
  bool ends_everywhere; /* the time runs until every rank has finished, not only rank 0 */
  link_method_t measured;
  const char *baseline;
  link_method_t reference;
  void *context;
} link_comparison_t;

/* Collective. Runs the two sides in turn, and reports their medians as a row. */
mfab_status_t link_compare(link_fixture_t *fixture, const link_comparison_t *comparison);

/* Who sends to whom. */
typedef enum link_shape { LINK_PAIR, LINK_BROADCAST, LINK_ALL_TO_ALL } link_shape_t;

/* Each sender gives each of its receivers `pieces` records, or tensors that lie `pitch` bytes apart. */
typedef struct link_exchange {
  link_shape_t shape;
  int peer; /* of rank 0, in a pair */
  uint32_t pieces;
  size_t piece_bytes;
  size_t pitch;
  mfab_lease_t *leases; /* room for all that a rank receives */
  void *baseline_state;
} link_exchange_t;

bool link_sends(const link_exchange_t *exchange, int from, int to);
/* mailfab's methods. Their context is a link_exchange_t. */
extern const link_method_t link_records;
extern const link_method_t link_tensors;

/* Collective. Times the exchange against raw MPI between host buffers, or on one rank against a copy. */
mfab_status_t link_compare_with_mpi(link_fixture_t *fixture, link_comparison_t comparison,
                                    link_exchange_t exchange);

/* The named rows, each on a fixture of two ranks. */
mfab_status_t link_p2p_rows(link_fixture_t *fixture);
mfab_status_t link_nccl_rows(link_fixture_t *fixture);
/* 64 MiB of tiles that do not lie side by side. */
link_exchange_t link_bulk_exchange(void);

#endif
