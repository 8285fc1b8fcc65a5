/* mailfab bench fabric: kernels that push and pop across p2p links, with no host between them. */
#include "launch/bench/fabric.h"
#include "launch/bench/fabric_kernels.h"

#include <stdio.h>
#include <string.h>

#if MAILFAB_HAS_CUDA
enum {
  MAILBOX_RECORDS = 1 << 19,
  SOURCE_BYTES = 256 << 20,
  QUICK_SOURCE_BYTES = 8 << 20,
  SINK_BYTES = 1 << 16
};

static mfab_status_t require_p2p(const link_fixture_t *fixture) {
  bool fits = fixture->ranks > 1 && fixture->ranks <= FABRIC_MOST_PEERS + 1;
  for (int from = 0; from < fixture->ranks; from++)
    for (int to = 0; to < from; to++)
      fits &= link_kind(fixture, from, to) == MFAB_LINK_P2P;
  if (fits)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "bench fabric needs 2 to %d ranks, with p2p links between all",
                   FABRIC_MOST_PEERS + 1);
}

/* Latencies compare the clocks of two kernels, and each GPU has its own. */
static mfab_status_t find_whether_gpu_is_shared(link_fixture_t *fixture, bool *shared) {
  uint8_t uuids[FABRIC_MOST_PEERS + 1][sizeof fixture->info.uuid];
  mfab_status_t status = mfab_fabric_allgather(fixture->fabric, fixture->info.uuid, sizeof *uuids, uuids);
  *shared = status >= 0;
  for (int rank = 1; *shared && rank < fixture->ranks; rank++)
    *shared = memcmp(uuids[0], uuids[rank], sizeof *uuids) == 0;
  return status;
}

static mfab_status_t latency_rows(link_fixture_t *fixture) {
  bool shared = false;
  mfab_status_t status = require_p2p(fixture);
  if (status >= 0)
    status = find_whether_gpu_is_shared(fixture, &shared);
  if (status < 0)
    return status;
  if (shared) {
    status = fabric_latency_row(fixture);
    return status < 0 ? status : fabric_tile_latency_row(fixture);
  }
  if (fixture->rank == 0)
    (void)fprintf(stderr, "mailfab: rows left out: the latencies need one clock, and so one GPU\n");
  return MFAB_OK;
}

static mfab_status_t run(bench_t *bench, const mfab_fabric_options_t *options, size_t source_bytes,
                         mfab_status_t (*rows)(link_fixture_t *), int *ranks) {
  link_fixture_t fixture;
  mfab_status_t status = link_fixture_open(&fixture, bench, MPI_COMM_NULL, options, source_bytes, SINK_BYTES);
  *ranks = fixture.ranks;
  return link_fixture_close(&fixture, status < 0 ? status : rows(&fixture));
}

/* The latencies have the default mailboxes. A flood needs room for what all its blocks have claimed. */
mfab_status_t bench_fabric(bench_t *bench) {
  mfab_fabric_options_t options = bench->options;
  int ranks = 0;
  mfab_status_t status = run(bench, &options, SINK_BYTES, latency_rows, &ranks);
  options.mailbox_records = MAILBOX_RECORDS;
  size_t part_bytes = bench->quick ? QUICK_SOURCE_BYTES : SOURCE_BYTES;
  return status < 0 ? status : run(bench, &options, part_bytes * (size_t)ranks, fabric_flood_row, &ranks);
}
#else
mfab_status_t bench_fabric(bench_t *bench) {
  (void)bench;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "bench fabric needs a GPU, and this build has no CUDA");
}
#endif
