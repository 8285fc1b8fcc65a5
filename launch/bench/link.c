/* mailfab bench link: size sweeps over all ranks, and then the named rows, each between rank 0 and a peer. */
#include "launch/bench/link.h"

#include <stdio.h>

enum {
  MOST_RECORDS = 1 << 16,
  MOST_TENSOR_BYTES = 4 << 20,
  SINK_BYTES = MOST_RECORDS * LINK_RECORD_BYTES,
  NOBODY = -1
};

static const uint32_t record_counts[] = {1, 64, 4096, MOST_RECORDS};
static const size_t tensor_sizes[] = {4 << 10, 64 << 10, 1 << 20, MOST_TENSOR_BYTES};

/* The rate counts what all ranks receive. */
static mfab_status_t sweep_step(link_fixture_t *fixture, const char *prefix, link_exchange_t exchange,
                                bool records) {
  int pairs = exchange.shape == LINK_PAIR
                  ? 1
                  : (fixture->ranks - 1) * (exchange.shape == LINK_BROADCAST ? 1 : fixture->ranks);
  size_t bytes = exchange.pieces * exchange.piece_bytes;
  char name[48];
  exchange.pitch = exchange.piece_bytes;
  (void)snprintf(name, sizeof name, records ? "%s.records.%zu" : "%s.tensor.%zuK", prefix,
                 records ? exchange.pieces : bytes >> 10);
  link_comparison_t comparison = {.name = name,
                                  .unit = records ? "M/s" : "GB/s",
                                  .amount = (double)pairs * (double)(records ? exchange.pieces : bytes),
                                  .repeats = fixture->bench->quick ? 5
                                             : bytes > 1 << 20     ? 30
                                                                   : 100,
                                  .measured = records ? link_records : link_tensors};
  return link_compare_with_mpi(fixture, comparison, exchange);
}

static mfab_status_t sweep(link_fixture_t *fixture, const char *prefix, link_shape_t shape, int peer) {
  size_t step = fixture->bench->quick ? 2 : 1;
  uint32_t senders = shape == LINK_ALL_TO_ALL ? (uint32_t)fixture->ranks - 1 : 1;
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status >= 0 && i < sizeof record_counts / sizeof *record_counts; i += step)
    if (record_counts[i] * senders <= MOST_RECORDS)
      status = sweep_step(
          fixture, prefix,
          (link_exchange_t){
              .shape = shape, .peer = peer, .pieces = record_counts[i], .piece_bytes = LINK_RECORD_BYTES},
          true);
  for (size_t i = 0; status >= 0 && i < sizeof tensor_sizes / sizeof *tensor_sizes; i += step)
    status = sweep_step(
        fixture, prefix,
        (link_exchange_t){.shape = shape, .peer = peer, .pieces = 1, .piece_bytes = tensor_sizes[i]}, false);
  return status;
}

static int first_peer_by(const link_fixture_t *fixture, mfab_link_kind_t kind) {
  for (int peer = 0; peer < fixture->ranks; peer++)
    if (link_kind(fixture, 0, peer) == kind)
      return peer;
  return NOBODY;
}

static mfab_status_t sweep_all(link_fixture_t *fixture) {
  mfab_status_t status = MFAB_OK;
  for (mfab_link_kind_t kind = MFAB_LINK_P2P; status >= 0 && kind <= MFAB_LINK_SELF; kind++) {
    char prefix[16];
    (void)snprintf(prefix, sizeof prefix, "pair.%s", mfab_link_name(kind));
    if (first_peer_by(fixture, kind) != NOBODY && (kind != MFAB_LINK_SELF || fixture->ranks == 1))
      status = sweep(fixture, prefix, LINK_PAIR, first_peer_by(fixture, kind));
  }
  if (status < 0 || fixture->ranks == 1 || (status = sweep(fixture, "broadcast", LINK_BROADCAST, 0)) < 0)
    return status;
  return sweep(fixture, "all-to-all", LINK_ALL_TO_ALL, 0);
}

typedef struct pair {
  int peer;
  mfab_fabric_options_t options;
  size_t buffer_bytes;
  mfab_status_t (*rows)(link_fixture_t *fixture);
} pair_t;

static mfab_status_t run_on_pair(link_fixture_t *job, MPI_Comm comm, const pair_t *pair) {
  link_fixture_t fixture;
  mfab_status_t status =
      link_fixture_open(&fixture, job->bench, comm, &pair->options, pair->buffer_bytes, pair->buffer_bytes);
  if (status == MFAB_ERR_UNAVAILABLE && !fixture.fabric) {
    if (job->rank == 0)
      (void)fprintf(stderr, "mailfab: rows left out: %s\n", mfab_last_error());
    return MFAB_OK;
  }
  return link_fixture_close(&fixture, status < 0 ? status : pair->rows(&fixture));
}

/* Rank 0 and the peer open a fabric of their own, on the GPUs that they have, while the others wait. */
static mfab_status_t split_off_pair(link_fixture_t *job, pair_t pair) {
  MPI_Comm comm = MPI_COMM_NULL;
  if (pair.peer == NOBODY)
    return MFAB_OK;
  int colour = job->rank == 0 || job->rank == pair.peer ? 0 : MPI_UNDEFINED;
  pair.options.gpu = pair.options.backend == MFAB_BACKEND_CPU ? 0 : MFAB_GPU(job->info.ordinal);
  mfab_status_t status = LINK_MPI(MPI_Comm_split, job->comm, colour, job->rank, &comm);
  if (status >= 0 && comm != MPI_COMM_NULL && (status = run_on_pair(job, comm, &pair)) >= 0)
    status = LINK_MPI(MPI_Comm_free, &comm);
  return status < 0 ? status : link_barrier(job);
}

static mfab_status_t mpi_rows(link_fixture_t *fixture) {
  link_exchange_t exchange = link_bulk_exchange();
  link_comparison_t comparison = {.name = "mpi.bulk",
                                  .unit = "GB/s",
                                  .amount = (double)(exchange.pieces * exchange.piece_bytes),
                                  .repeats = fixture->bench->quick ? 3 : 21,
                                  .measured = link_tensors};
  return link_compare_with_mpi(fixture, comparison, exchange);
}

static pair_t bulk_pair(const link_fixture_t *job, int peer, mfab_link_kind_t kind,
                        mfab_status_t (*rows)(link_fixture_t *)) {
  link_exchange_t exchange = link_bulk_exchange();
  pair_t pair = {peer, job->bench->options, exchange.pieces * exchange.pitch, rows};
  pair.options.backend = kind == MFAB_LINK_MPI ? MFAB_BACKEND_CPU : MFAB_BACKEND_CUDA;
  pair.options.transport = kind;
  pair.options.staging_bytes = exchange.pieces * exchange.piece_bytes;
  return pair;
}

#if MAILFAB_HAS_CUDA
/* A batch is far larger than any L2 cache, unless the GPU is small. */
static mfab_status_t run_p2p_pair(link_fixture_t *job) {
  uint64_t memories[MFAB_MAX_RANKS];
  pair_t pair = {first_peer_by(job, MFAB_LINK_P2P), job->bench->options, 512 << 20, link_p2p_rows};
  mfab_status_t status =
      mfab_fabric_allgather(job->fabric, &job->info.memory_bytes, sizeof *memories, memories);
  if (status < 0 || pair.peer == NOBODY)
    return status;
  while (pair.buffer_bytes > mfab_min(memories[0], memories[pair.peer]) / 64)
    pair.buffer_bytes /= 2;
  pair.options.transport = MFAB_LINK_P2P;
  pair.options.mailbox_records = pair.buffer_bytes / LINK_RECORD_BYTES;
  pair.options.lane_bytes = pair.buffer_bytes / 2;
  return split_off_pair(job, pair);
}
#endif

#if LINK_HAS_NCCL
/* Unless p2p was asked for, a pair with a p2p link is made to use NCCL too. */
static int nccl_peer(const link_fixture_t *job) {
  int peer = first_peer_by(job, MFAB_LINK_NCCL);
  return peer != NOBODY || job->bench->options.transport == MFAB_LINK_P2P ? peer
                                                                          : first_peer_by(job, MFAB_LINK_P2P);
}
#endif

static mfab_status_t named_rows(link_fixture_t *job) {
  int peer = first_peer_by(job, MFAB_LINK_MPI);
  mfab_status_t status = split_off_pair(job, bulk_pair(job, peer, MFAB_LINK_MPI, mpi_rows));
#if MAILFAB_HAS_CUDA
  status = status < 0 ? status : run_p2p_pair(job);
#endif
#if LINK_HAS_NCCL
  status = status < 0 ? status
                      : split_off_pair(job, bulk_pair(job, nccl_peer(job), MFAB_LINK_NCCL, link_nccl_rows));
#endif
  return status;
}

mfab_status_t bench_link(bench_t *bench) {
  link_fixture_t job;
  mfab_fabric_options_t options = bench->options;
  options.focus_capacity = MFAB_MAX_RANKS; /* a rank holds a tensor from each of the others */
  mfab_status_t status = link_fixture_open(&job, bench, MPI_COMM_NULL, &options, SINK_BYTES, SINK_BYTES);
  if (status >= 0 && (status = sweep_all(&job)) >= 0)
    status = named_rows(&job);
  return link_fixture_close(&job, status);
}
