/* What the files of the link suite share. */
#ifndef MAILFAB_BENCH_LINK_H
#define MAILFAB_BENCH_LINK_H

#include "launch/bench/bench.h"
#include "launch/bench/link_pattern.h"

#include <mailfab/mpi.h>

enum { LINK_RECORD_BYTES = 128, LINK_MOST_REPEATS = 200, LINK_MOST_TILES = 256 };

/* A fabric and what its trials need. Rank 0 of it is rank 0 of the job. */
typedef struct link_rig {
  bench_t *bench;
  MPI_Comm comm; /* its ranks, for the baselines; MPI_COMM_NULL for a process that is alone */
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
  uint64_t *count; /* pinned */
  uint64_t wrong;  /* what the host has found since the last row */
  uint64_t *tally; /* and what kernels have, in device memory */
  uint64_t records_popped;
  uint32_t stamp; /* new for each repeat, so that stale data is wrong */
} link_rig_t;

/* Collective. Close it after an error too: the close passes `status` and its text on. */
mfab_status_t link_rig_open(link_rig_t *rig, bench_t *bench, MPI_Comm comm,
                            const mfab_fabric_options_t *options, size_t source_bytes, size_t sink_bytes);
mfab_status_t link_rig_close(link_rig_t *rig, mfab_status_t status);
mfab_link_kind_t link_kind(const link_rig_t *rig, int from, int to);
mfab_status_t link_barrier(link_rig_t *rig);
/* Call between polls. Fails once the deadline has passed since `since_us`. */
mfab_status_t link_pause(const link_rig_t *rig, double since_us);
/* The same, and makes progress. */
mfab_status_t link_poll(link_rig_t *rig, double since_us);
mfab_status_t link_mpi_check(int result, const char *call);
#define LINK_MPI(call, ...) link_mpi_check(call(__VA_ARGS__), #call)

/* These queue their work on the rig's stream. The check counts the records, or 128 bytes, that are wrong. */
mfab_status_t link_fill(link_rig_t *rig, void *memory, size_t bytes, link_pattern_t pattern);
mfab_status_t link_check(link_rig_t *rig, const void *memory, size_t bytes, link_pattern_t pattern);

/* One side of a comparison. Every rank runs the steps of each repeat, and rank 0 times `run`. The others
 * may be null. Only in `start` is the fabric sure to make no progress before the clock runs. */
typedef struct link_trial {
  mfab_status_t (*prepare)(link_rig_t *rig, void *context);
  mfab_status_t (*start)(link_rig_t *rig, void *context);
  mfab_status_t (*run)(link_rig_t *rig, void *context);
  mfab_status_t (*check)(link_rig_t *rig, void *context);
} link_trial_t;

typedef struct link_contest {
  const char *name;
  const char *unit;
  double amount; /* bytes, records or tiles in a repeat; for a time, the steps */
  int repeats;
  bool ends_everywhere; /* the time runs until every rank has finished, not only rank 0 */
  link_trial_t ours;
  const char *baseline;
  link_trial_t theirs;
  void *context;
} link_contest_t;

/* Collective. Runs the two sides in turn, and reports their medians as a row. */
mfab_status_t link_compare(link_rig_t *rig, const link_contest_t *contest);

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
  void *rival;          /* the baseline's own state */
} link_exchange_t;

bool link_sends(const link_exchange_t *exchange, int from, int to);
/* The context of these is an exchange. */
extern const link_trial_t link_records;
extern const link_trial_t link_tensors;

/* Collective. Times the exchange against raw MPI between host buffers, or on one rank against a copy. */
mfab_status_t link_compare_with_mpi(link_rig_t *rig, link_contest_t contest, link_exchange_t exchange);

/* The named rows, each on a rig of two ranks. */
mfab_status_t link_p2p_rows(link_rig_t *rig);
mfab_status_t link_nccl_rows(link_rig_t *rig);
/* 64 MiB of tiles that do not lie side by side. */
link_exchange_t link_bulk_exchange(void);

#endif
