/* The rows p2p.records, p2p.lane, p2p.latency and p2p.tiles, from rank 0 to rank 1. */
#include "launch/bench/link.h"
#include "launch/gpu.h"

#include <cuda_runtime_api.h>

#define CUDA(call, ...) gpu_check(call(__VA_ARGS__), #call)

enum { BATCH = 64, TILE_BYTES = 12 << 10, COUNTER_BYTES = 128 };
enum { BATCHES_IN_FLIGHT = 16 }; /* what a focus mailbox of the default capacity holds */
/* Ranks that take turns on one GPU need milliseconds for a step, so a short ping-pong sizes the repeats. */
enum { FEWEST_STEPS = 4, MOST_TRIPS = 2000, MOST_TILES = 100 * BATCH, TIME_SLICED_US = 50 };

typedef struct p2p {
  unsigned char *mapped; /* the peer's source buffer */
  size_t bytes;
  mfab_lane_view_t lane;
  link_ping_pong_t ping_pong;

  uint32_t tiles;
  mfab_item_t items[BATCH];
  mfab_lease_t leases[BATCH];
  cudaEvent_t own_event;
  cudaEvent_t peers_event;
  uint64_t *own_counter; /* both counters are in shared host memory */
  const uint64_t *peers_counter;
} p2p_t;

static link_pattern_t pattern_of(const link_fixture_t *fixture) {
  return (link_pattern_t){0, fixture->generation, 0};
}

static mfab_status_t finish(link_fixture_t *fixture, mfab_status_t status) {
  return status < 0 ? status : mfab_stream_finish(fixture->device, fixture->stream);
}

static mfab_status_t fill_source(link_fixture_t *fixture, void *context) {
  return fixture->rank == 0
             ? link_fill(fixture, fixture->source, ((p2p_t *)context)->bytes, pattern_of(fixture))
             : MFAB_OK;
}

static mfab_status_t copy_to_peer(link_fixture_t *fixture, void *context) {
  p2p_t *p2p = context;
  return fixture->rank == 0 ? finish(fixture, mfab_memory_copy(fixture->device, p2p->mapped, fixture->source,
                                                               p2p->bytes, fixture->stream))
                            : MFAB_OK;
}

/* The push is what moves the records. Rank 1 confirms them in the barrier that ends the repeat. */
static mfab_status_t push_and_flush(link_fixture_t *fixture, void *context) {
  uint64_t records = ((p2p_t *)context)->bytes / LINK_RECORD_BYTES;
  if (fixture->rank != 0)
    return MFAB_OK;
  mfab_status_t status = mfab_pbm_try_push_bulk(mfab_fabric_outbox(fixture->fabric), fixture->source,
                                                LINK_RECORD_BYTES, records, fixture->count, fixture->stream);
  return status < 0 ? status : mfab_fabric_flush(fixture->fabric, fixture->stream);
}

/* Checks what a pop has queued. */
static mfab_status_t check_popped(link_fixture_t *fixture, const p2p_t *p2p, mfab_status_t status) {
  if ((status = finish(fixture, status)) < 0)
    return status;
  fixture->wrong += p2p->bytes / LINK_RECORD_BYTES - *fixture->count;
  return link_check(fixture, fixture->sink, *fixture->count * LINK_RECORD_BYTES, pattern_of(fixture));
}

static mfab_status_t check_inbox(link_fixture_t *fixture, void *context) {
  p2p_t *p2p = context;
  if (fixture->rank == 0)
    return MFAB_OK;
  return check_popped(fixture, p2p,
                      mfab_pbm_try_pop_bulk(fixture->inbox, fixture->sink, p2p->bytes / LINK_RECORD_BYTES,
                                            fixture->count, fixture->stream));
}

static mfab_status_t move_by_lane(link_fixture_t *fixture, const p2p_t *p2p, bool pushes) {
  return link_lane_bulk(p2p->lane, pushes, pushes ? fixture->source : fixture->sink,
                        p2p->bytes / LINK_RECORD_BYTES, fixture->count, fixture->info.multiprocessors,
                        fixture->stream);
}

static mfab_status_t push_to_lane(link_fixture_t *fixture, void *context) {
  return fixture->rank == 0 ? finish(fixture, move_by_lane(fixture, context, true)) : MFAB_OK;
}

static mfab_status_t check_lane(link_fixture_t *fixture, void *context) {
  return fixture->rank == 0 ? MFAB_OK : check_popped(fixture, context, move_by_lane(fixture, context, false));
}

static mfab_status_t compare_batches(link_fixture_t *fixture, p2p_t *p2p, const char *name, size_t bytes,
                                     link_method_t measured) {
  p2p->bytes = bytes;
  return link_compare(fixture,
                      &(link_comparison_t){.name = name,
                                           .unit = "M/s",
                                           .amount = (double)bytes / LINK_RECORD_BYTES,
                                           .repeats = fixture->bench->quick ? 7 : 50,
                                           .measured = measured,
                                           .baseline = "a copy into the peer's mapped memory",
                                           .reference = {.prepare = fill_source, .run = copy_to_peer},
                                           .context = p2p});
}

static link_ping_pong_t next_ping_pong(p2p_t *p2p) {
  link_ping_pong_t ping_pong = p2p->ping_pong;
  p2p->ping_pong.first_trip += ping_pong.trips;
  return ping_pong;
}

static mfab_status_t ping_pong_by_lane(link_fixture_t *fixture, void *context) {
  return finish(fixture,
                link_lane_ping_pong(((p2p_t *)context)->lane, next_ping_pong(context), fixture->stream));
}

static mfab_status_t ping_pong_by_flag(link_fixture_t *fixture, void *context) {
  p2p_t *p2p = context;
  return finish(fixture, link_flag_ping_pong((uint64_t *)fixture->source, (uint64_t *)p2p->mapped,
                                             next_ping_pong(p2p), fixture->stream));
}

static mfab_status_t detect_time_slicing(link_fixture_t *fixture, p2p_t *p2p, bool *time_sliced) {
  double step_us[2] = {0};
  double least_us = 1e9;
  mfab_status_t status = MFAB_OK;
  p2p->ping_pong = (link_ping_pong_t){fixture->rank == 0, FEWEST_STEPS, 0,
                                      (uint64_t)(fixture->info.timeout_s * 0.5e9), fixture->device_wrong};
  for (int attempt = 0; status >= 0 && attempt < 4 && (status = link_barrier(fixture)) >= 0; attempt++) {
    double start_us = now_us();
    status = ping_pong_by_lane(fixture, p2p);
    double took_us = (now_us() - start_us) / (2 * FEWEST_STEPS);
    least_us = took_us < least_us ? took_us : least_us;
  }
  if (status >= 0)
    status = mfab_fabric_allgather(fixture->fabric, &least_us, sizeof least_us, step_us);
  *time_sliced = step_us[0] > TIME_SLICED_US;
  return status;
}

static mfab_status_t compare_latency(link_fixture_t *fixture, p2p_t *p2p, bool time_sliced) {
  p2p->ping_pong.trips = time_sliced ? FEWEST_STEPS : MOST_TRIPS;
  return link_compare(fixture, &(link_comparison_t){.name = "p2p.latency",
                                                    .unit = "us",
                                                    .amount = 2.0 * p2p->ping_pong.trips,
                                                    .repeats = fixture->bench->quick ? 7 : 50,
                                                    .measured = {.run = ping_pong_by_lane},
                                                    .baseline = "a bare flag, released and acquired",
                                                    .reference = {.run = ping_pong_by_flag},
                                                    .context = p2p});
}

static mfab_status_t send_tiles(link_fixture_t *fixture, p2p_t *p2p) {
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t total = 0, sent = 0; status >= 0 && total < p2p->tiles; total += sent) {
    uint32_t first = total % BATCH;
    if ((status = mfab_fabric_try_send_tensors(fixture->fabric, 1, p2p->items + first, BATCH - first, NULL,
                                               &sent, fixture->stream)) >= 0)
      status = link_poll(fixture, start_us);
  }
  return status < 0 ? status : mfab_fabric_flush(fixture->fabric, fixture->stream);
}

/* Each view must lie at its tile, in order. check_tiles then reads the bytes there. */
static mfab_status_t release_tiles(link_fixture_t *fixture, p2p_t *p2p) {
  mfab_ftm_t *focus = mfab_fabric_focus(fixture->fabric);
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t total = 0, popped = 0; status >= 0 && total < p2p->tiles; total += popped) {
    if ((status = link_poll(fixture, start_us)) < 0 ||
        (status = mfab_ftm_try_pop_bulk(focus, p2p->leases, BATCH, &popped, fixture->stream)) < 0)
      break;
    for (uint32_t i = 0; i < popped; i++) {
      const mfab_item_t *item = &p2p->leases[i].item;
      fixture->wrong +=
          item->tag != (total + i) % BATCH || item->tensor.data != p2p->mapped + item->tag * TILE_BYTES;
    }
    if (popped > 0)
      status = mfab_ftm_release_bulk(focus, p2p->leases, popped, NULL, fixture->stream);
  }
  return status;
}

static mfab_status_t hand_tiles_over(link_fixture_t *fixture, void *context) {
  return fixture->rank == 0 ? send_tiles(fixture, context) : release_tiles(fixture, context);
}

static mfab_status_t check_tiles(link_fixture_t *fixture, void *context) {
  p2p_t *p2p = context;
  mfab_status_t status =
      fixture->rank == 0 ? MFAB_OK
                         : finish(fixture, link_check(fixture, p2p->mapped, p2p->bytes, pattern_of(fixture)));
  return status < 0 ? status : link_barrier(fixture);
}

/* For each batch, a rank waits for its peer's event and records its own. A shared counter announces the
 * record. */
static mfab_status_t hand_over_by_events(link_fixture_t *fixture, void *context) {
  p2p_t *p2p = context;
  uint64_t first = *p2p->own_counter;
  double start_us = now_us();
  mfab_status_t status = MFAB_OK;
  for (uint64_t batch = first + 1; status >= 0 && batch <= first + p2p->tiles / BATCH; batch++) {
    uint64_t needed = fixture->rank == 0 ? mfab_excess(batch, BATCHES_IN_FLIGHT) : batch;
    while (status >= 0 && mfab_load_acquire(p2p->peers_counter) < needed)
      status = link_pause(fixture, start_us);
    if (status >= 0)
      status = CUDA(cudaStreamWaitEvent, fixture->stream, p2p->peers_event, 0);
    if (status >= 0)
      status = CUDA(cudaEventRecord, p2p->own_event, fixture->stream);
    mfab_store_release(p2p->own_counter, batch);
  }
  return finish(fixture, status);
}

static mfab_status_t share_events(link_fixture_t *fixture, p2p_t *p2p, MPI_Win *window) {
  cudaIpcEventHandle_t own;
  cudaIpcEventHandle_t handles[2];
  MPI_Aint bytes = 0;
  int unit = 0;
  mfab_status_t status =
      CUDA(cudaEventCreateWithFlags, &p2p->own_event, cudaEventInterprocess | cudaEventDisableTiming);
  if (status < 0 || (status = CUDA(cudaIpcGetEventHandle, &own, p2p->own_event)) < 0 ||
      (status = mfab_fabric_allgather(fixture->fabric, &own, sizeof own, handles)) < 0 ||
      (status = CUDA(cudaIpcOpenEventHandle, &p2p->peers_event, handles[1 - fixture->rank])) < 0 ||
      (status = LINK_MPI(MPI_Win_allocate_shared, COUNTER_BYTES, 1, MPI_INFO_NULL, fixture->comm,
                         &p2p->own_counter, window)) < 0)
    return status;
  *p2p->own_counter = 0;
  return LINK_MPI(MPI_Win_shared_query, *window, 1 - fixture->rank, &bytes, &unit, &p2p->peers_counter);
}

static mfab_status_t compare_tiles(link_fixture_t *fixture, p2p_t *p2p, bool time_sliced) {
  MPI_Win window = MPI_WIN_NULL;
  p2p->bytes = (size_t)BATCH * TILE_BYTES;
  p2p->tiles = time_sliced ? BATCH : MOST_TILES;
  for (size_t i = 0; i < BATCH; i++)
    p2p->items[i] = (mfab_item_t){
        .tensor = {fixture->source + i * TILE_BYTES, {MFAB_DTYPE_UINT, 8, 1}, 3, {3, 64, 64}, {4096, 64, 1}},
        .tag = i};
  link_comparison_t comparison = {
      .name = "p2p.tiles",
      .unit = "M/s",
      .amount = p2p->tiles,
      .repeats = fixture->bench->quick ? 3 : 21,
      .ends_everywhere = true,
      .measured = {.prepare = fill_source, .run = hand_tiles_over, .check = check_tiles},
      .baseline = "an interprocess event pair for each batch",
      .reference = {.run = hand_over_by_events},
      .context = p2p};
  mfab_status_t status = share_events(fixture, p2p, &window);
  if (status < 0 || (status = link_compare(fixture, &comparison)) < 0 ||
      (status = CUDA(cudaEventDestroy, p2p->peers_event)) < 0 ||
      (status = LINK_MPI(MPI_Win_free, &window)) < 0)
    return status;
  return CUDA(cudaEventDestroy, p2p->own_event);
}

/* A lent tensor shows where the peer's buffer is mapped, and the mapping lasts while the buffer is
 * registered. */
static mfab_status_t find_mapping(link_fixture_t *fixture, p2p_t *p2p) {
  mfab_item_t item = {
      .tensor = {fixture->source, {MFAB_DTYPE_UINT, 8, 1}, 1, {(int64_t)fixture->source_bytes}, {1}}};
  mfab_lease_t *lease = p2p->leases;
  uint32_t sent = 0;
  mfab_status_t status = mfab_fabric_try_send_tensors(fixture->fabric, 1 - fixture->rank, &item, 1, NULL,
                                                      &sent, fixture->stream);
  if (status < 0 || (status = mfab_fabric_wait_focus(fixture->fabric)) < 0 ||
      (status = mfab_ftm_try_pop(mfab_fabric_focus(fixture->fabric), lease, fixture->stream)) < 0 ||
      (status =
           mfab_ftm_release(mfab_fabric_focus(fixture->fabric), lease, MFAB_NO_INSIGHT, fixture->stream)) < 0)
    return status;
  p2p->mapped = lease->item.tensor.data;
  return mfab_fabric_flush(fixture->fabric, fixture->stream);
}

mfab_status_t link_p2p_rows(link_fixture_t *fixture) {
  p2p_t p2p = {0};
  bool time_sliced = false;
  link_method_t by_lane = {.prepare = fill_source, .run = push_to_lane, .check = check_lane};
  link_method_t by_mailbox = {.prepare = fill_source, .run = push_and_flush, .check = check_inbox};
  mfab_status_t status =
      mfab_fabric_attach_lane(fixture->fabric, 1 - fixture->rank, MFAB_LANE_LAYOUT, &p2p.lane);
  if (status < 0 || (status = find_mapping(fixture, &p2p)) < 0 ||
      (status = detect_time_slicing(fixture, &p2p, &time_sliced)) < 0 ||
      (status = compare_latency(fixture, &p2p, time_sliced)) < 0 ||
      (status = compare_tiles(fixture, &p2p, time_sliced)) < 0 ||
      (status = compare_batches(fixture, &p2p, "p2p.lane", p2p.lane.capacity * LINK_RECORD_BYTES, by_lane)) <
          0)
    return status;
  return compare_batches(fixture, &p2p, "p2p.records", fixture->source_bytes, by_mailbox);
}
