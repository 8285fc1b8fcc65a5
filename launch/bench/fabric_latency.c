/* How long a kernel's record or tile takes to reach kernels on other ranks. */
#include "launch/bench/fabric.h"
#include "launch/bench/fabric_kernels.h"
#include "launch/bench/fabric_tiles.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { STEPS = 2000, QUICK_STEPS = 50, GAP_NS = 50000, SLEEP_AFTER_NS = 20000000 };

typedef struct times {
  double last_us[STEPS];    /* of each step, at the peer that had it last */
  double slowest_us[STEPS]; /* at the peer with the highest median */
} times_t;

/* `ages_ns` has `count` for each rank. */
static void gather_times(const uint32_t *ages_ns, int ranks, uint32_t count, times_t *times) {
  double peer_us[STEPS];
  memset(times, 0, sizeof *times);
  for (int rank = 0; rank < ranks; rank++, ages_ns += count) {
    for (uint32_t step = 0; step < count; step++) {
      peer_us[step] = ages_ns[step] / 1e3;
      times->last_us[step] = fmax(times->last_us[step], peer_us[step]);
    }
    if (bench_quantile(peer_us, count, 0.5) > bench_quantile(times->slowest_us, count, 0.5))
      memcpy(times->slowest_us, peer_us, count * sizeof *peer_us);
  }
}

/* The host is in no call of mailfab's until the kernels should have ended. */
static mfab_status_t time_side(link_fixture_t *fixture, const fabric_latency_t *latency,
                               fabric_launch_t launch, uint32_t count, times_t *times) {
  uint32_t *ages_ns = NULL;
  size_t bytes = count * sizeof *ages_ns;
  uint32_t *all = calloc((size_t)fixture->ranks, bytes);
  mfab_status_t status =
      all ? mfab_memory_alloc(fixture->device, MFAB_MEMORY_PINNED, bytes, (void **)&ages_ns)
          : mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the latencies");
  fixture->generation++;
  status = mfab_fabric_agree(fixture->fabric, status);
  if (status >= 0)
    status = launch(fixture, latency->context, count, GAP_NS, ages_ns);
  if (status >= 0) {
    (void)nanosleep(&(struct timespec){.tv_nsec = (long)count * GAP_NS + SLEEP_AFTER_NS}, NULL);
    status = mfab_stream_finish(fixture->device, fixture->stream);
  }
  if (status >= 0)
    status = mfab_fabric_allgather(fixture->fabric, ages_ns, bytes, all);
  if (all && status >= 0)
    gather_times(all, fixture->ranks, count, times);
  free(all);
  return first_error(status, mfab_memory_free(fixture->device, MFAB_MEMORY_PINNED, ages_ns));
}

static mfab_status_t report(bench_t *bench, bench_row_t row, const char *name, double *measured_us,
                            double *reference_us, uint32_t count) {
  (void)snprintf(row.name, sizeof row.name, "%s", name);
  row.value = row.p50_us = bench_quantile(measured_us, count, 0.5);
  row.p95_us = bench_quantile(measured_us, count, 0.95);
  row.p99_us = bench_quantile(measured_us, count, 0.99);
  row.baseline_value = bench_quantile(reference_us, count, 0.5);
  return bench_report(bench, &row);
}

mfab_status_t fabric_compare_latency(link_fixture_t *fixture, const fabric_latency_t *latency) {
  static times_t measured;
  static times_t reference;
  uint32_t count = fixture->bench->quick ? QUICK_STEPS : STEPS;
  bench_row_t row = {.unit = "us", .baseline = latency->baseline};
  mfab_status_t status =
      time_side(fixture, latency, latency->measured, QUICK_STEPS, &measured); /* to warm up */
  if (status >= 0)
    status = time_side(fixture, latency, latency->measured, count, &measured);
  if (status >= 0)
    status = time_side(fixture, latency, latency->reference, count, &reference);
  if (status >= 0)
    status = link_sum_wrong(fixture, &row.wrong);
  if (status >= 0)
    status = report(fixture->bench, row, latency->name, measured.last_us, reference.last_us, count);
  if (status >= 0 && latency->one_peer_name)
    status =
        report(fixture->bench, row, latency->one_peer_name, measured.slowest_us, reference.slowest_us, count);
  return status;
}

static fabric_pulses_t pulses_of(const link_fixture_t *fixture, uint32_t count, uint64_t gap_ns,
                                 uint32_t *ages_ns) {
  return (fabric_pulses_t){count,   fixture->generation,
                           gap_ns,  (uint64_t)(fixture->info.timeout_s * 1e9 / 2),
                           ages_ns, fixture->device_wrong};
}

static mfab_status_t by_mailboxes(link_fixture_t *fixture, const void *context, uint32_t count,
                                  uint64_t gap_ns, uint32_t *ages_ns) {
  (void)context;
  mfab_pbm_view_t view;
  mfab_status_t status = fixture->rank == 0
                             ? mfab_pbm_attach(mfab_fabric_outbox(fixture->fabric), MFAB_RING_LAYOUT, &view)
                             : mfab_subscription_attach(fixture->inbox, MFAB_RING_LAYOUT, &view);
  if (status < 0)
    return status;
  return (fixture->rank == 0 ? fabric_push_pulses : fabric_pop_pulses)(
      view, pulses_of(fixture, count, gap_ns, ages_ns), fixture->stream);
}

/* `context` is the number of peers, which are the ranks after the first. */
static mfab_status_t by_lanes(link_fixture_t *fixture, const void *context, uint32_t count, uint64_t gap_ns,
                              uint32_t *ages_ns) {
  const int *peers = context;
  if (fixture->rank > *peers)
    return MFAB_OK;
  fabric_pulses_t pulses = pulses_of(fixture, count, gap_ns, ages_ns);
  fabric_lanes_t lanes = {.count = fixture->rank == 0 ? (uint32_t)*peers : 1};
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < lanes.count; i++)
    status = mfab_fabric_attach_lane(fixture->fabric, fixture->rank == 0 ? (int)i + 1 : 0, MFAB_LANE_LAYOUT,
                                     &lanes.to[i]);
  if (status < 0)
    return status;
  return fixture->rank == 0 ? fabric_push_lane_pulses(lanes, pulses, fixture->stream)
                            : fabric_pop_lane_pulses(lanes.to[0], pulses, fixture->stream);
}

mfab_status_t fabric_latency_row(link_fixture_t *fixture) {
  int peers = fixture->ranks - 1;
  return fabric_compare_latency(fixture, &(fabric_latency_t){"fabric.latency", by_mailboxes,
                                                             "a kernel lane to each peer", by_lanes, &peers,
                                                             "fabric.latency.peer"});
}

static mfab_status_t by_tiles(link_fixture_t *fixture, const void *context, uint32_t count, uint64_t gap_ns,
                              uint32_t *ages_ns) {
  (void)context;
  mfab_tiles_view_t view;
  fabric_pulses_t pulses = pulses_of(fixture, count, gap_ns, ages_ns);
  mfab_status_t status = mfab_fabric_attach_tiles(fixture->fabric, fixture->source, MFAB_TILES_LAYOUT, &view);
  if (status < 0 || fixture->rank > 1)
    return status;
  return fixture->rank == 0 ? fabric_lend_pulses(view, 1, fixture->source, pulses, fixture->stream)
                            : fabric_borrow_pulses(view, pulses, fixture->stream);
}

mfab_status_t fabric_tile_latency_row(link_fixture_t *fixture) {
  int peers = 1;
  fabric_latency_t row = {
      "fabric.tile_latency", by_tiles, "a record through a kernel lane", by_lanes, &peers, NULL};
  if (fixture->source_bytes < (size_t)FABRIC_TILE_SLOTS * FABRIC_TILE_BYTES)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the fixture's source is too small for the tiles");
  mfab_status_t status = mfab_fabric_open_tiles(fixture->fabric, FABRIC_TILE_SLOTS);
  return status < 0 ? status : fabric_compare_latency(fixture, &row);
}
