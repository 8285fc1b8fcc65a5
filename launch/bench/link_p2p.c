/* The rows p2p.records, p2p.lane, p2p.latency and p2p.tiles, from rank 0 to rank 1. */
#include "launch/bench/link.h"
#include "launch/gpu.h"

#include <cuda_runtime_api.h>

#define CUDA(call, ...) gpu_check(call(__VA_ARGS__), #call)

enum { BATCH = 64, TILE_BYTES = 12 << 10, EVENTS_IN_FLIGHT = 16, COUNTER_BYTES = 128 };
/* Ranks that take turns on one GPU need milliseconds for a step, so a repeat is sized by a short one. */
enum { FEWEST_STEPS = 4, MOST_TRIPS = 2000, MOST_TILES = 100 * BATCH, TURNS_US = 50 };

typedef struct duel {
  unsigned char *mapped; /* the peer's source buffer */
  size_t bytes;
  mfab_lane_view_t lane;
  link_rally_t rally;

  uint32_t tiles;
  mfab_item_t items[BATCH];
  mfab_lease_t leases[BATCH];
  cudaEvent_t own_event;
  cudaEvent_t peers_event;
  uint64_t *own_counter; /* these two are in shared host memory */
  const uint64_t *peers_counter;
} duel_t;

static link_pattern_t pattern_of(const link_rig_t *rig) {
  return (link_pattern_t){0, rig->stamp, 0};
}

static mfab_status_t finish(link_rig_t *rig, mfab_status_t status) {
  return status < 0 ? status : mfab_stream_finish(rig->device, rig->stream);
}

static mfab_status_t fill_source(link_rig_t *rig, void *context) {
  return rig->rank == 0 ? link_fill(rig, rig->source, ((duel_t *)context)->bytes, pattern_of(rig)) : MFAB_OK;
}

static mfab_status_t copy_to_peer(link_rig_t *rig, void *context) {
  duel_t *duel = context;
  return rig->rank == 0
             ? finish(rig, mfab_memory_copy(rig->device, duel->mapped, rig->source, duel->bytes, rig->stream))
             : MFAB_OK;
}

static mfab_status_t fill_outbox(link_rig_t *rig, void *context) {
  uint64_t records = ((duel_t *)context)->bytes / LINK_RECORD_BYTES;
  if (rig->rank != 0)
    return MFAB_OK;
  return finish(rig, mfab_pbm_try_push_bulk(mfab_fabric_outbox(rig->fabric), rig->source, LINK_RECORD_BYTES,
                                            records, rig->count, rig->stream));
}

/* Rank 1 makes progress in the barrier that ends the repeat. */
static mfab_status_t flush_outbox(link_rig_t *rig, void *context) {
  (void)context;
  return rig->rank == 0 ? mfab_fabric_flush(rig->fabric, rig->stream) : MFAB_OK;
}

/* Checks what a pop has queued. */
static mfab_status_t check_popped(link_rig_t *rig, const duel_t *duel, mfab_status_t status) {
  if ((status = finish(rig, status)) < 0)
    return status;
  rig->wrong += duel->bytes / LINK_RECORD_BYTES - *rig->count;
  return link_check(rig, rig->sink, *rig->count * LINK_RECORD_BYTES, pattern_of(rig));
}

static mfab_status_t check_inbox(link_rig_t *rig, void *context) {
  duel_t *duel = context;
  if (rig->rank == 0)
    return MFAB_OK;
  return check_popped(
      rig, duel,
      mfab_pbm_try_pop_bulk(rig->inbox, rig->sink, duel->bytes / LINK_RECORD_BYTES, rig->count, rig->stream));
}

static mfab_status_t move_by_lane(link_rig_t *rig, const duel_t *duel, bool pushes) {
  return link_lane_bulk(duel->lane, pushes, pushes ? rig->source : rig->sink, duel->bytes / LINK_RECORD_BYTES,
                        rig->count, rig->info.multiprocessors, rig->stream);
}

static mfab_status_t push_to_lane(link_rig_t *rig, void *context) {
  return rig->rank == 0 ? finish(rig, move_by_lane(rig, context, true)) : MFAB_OK;
}

static mfab_status_t check_lane(link_rig_t *rig, void *context) {
  return rig->rank == 0 ? MFAB_OK : check_popped(rig, context, move_by_lane(rig, context, false));
}

static mfab_status_t compare_batches(link_rig_t *rig, duel_t *duel, const char *name, size_t bytes,
                                     link_trial_t ours) {
  duel->bytes = bytes;
  return link_compare(rig, &(link_contest_t){.name = name,
                                             .unit = "M/s",
                                             .amount = (double)bytes / LINK_RECORD_BYTES,
                                             .repeats = rig->bench->quick ? 7 : 50,
                                             .ours = ours,
                                             .baseline = "a copy into the peer's mapped memory",
                                             .theirs = {.prepare = fill_source, .run = copy_to_peer},
                                             .context = duel});
}

static link_rally_t next_rally(duel_t *duel) {
  link_rally_t rally = duel->rally;
  duel->rally.first_trip += rally.trips;
  return rally;
}

static mfab_status_t rally_by_lane(link_rig_t *rig, void *context) {
  return finish(rig, link_lane_rally(((duel_t *)context)->lane, next_rally(context), rig->stream));
}

static mfab_status_t rally_by_flag(link_rig_t *rig, void *context) {
  duel_t *duel = context;
  return finish(
      rig, link_flag_rally((uint64_t *)rig->source, (uint64_t *)duel->mapped, next_rally(duel), rig->stream));
}

static mfab_status_t find_whether_ranks_take_turns(link_rig_t *rig, duel_t *duel, bool *take_turns) {
  double step_us[2] = {0};
  double least_us = 1e9;
  mfab_status_t status = MFAB_OK;
  duel->rally =
      (link_rally_t){rig->rank == 0, FEWEST_STEPS, 0, (uint64_t)(rig->info.timeout_s * 0.5e9), rig->tally};
  for (int attempt = 0; status >= 0 && attempt < 4 && (status = link_barrier(rig)) >= 0; attempt++) {
    double start_us = now_us();
    status = rally_by_lane(rig, duel);
    double took_us = (now_us() - start_us) / (2 * FEWEST_STEPS);
    least_us = took_us < least_us ? took_us : least_us;
  }
  if (status >= 0)
    status = mfab_fabric_allgather(rig->fabric, &least_us, sizeof least_us, step_us);
  *take_turns = step_us[0] > TURNS_US;
  return status;
}

static mfab_status_t compare_latency(link_rig_t *rig, duel_t *duel, bool take_turns) {
  duel->rally.trips = take_turns ? FEWEST_STEPS : MOST_TRIPS;
  return link_compare(rig, &(link_contest_t){.name = "p2p.latency",
                                             .unit = "us",
                                             .amount = 2.0 * duel->rally.trips,
                                             .repeats = rig->bench->quick ? 7 : 50,
                                             .ours = {.run = rally_by_lane},
                                             .baseline = "a bare flag, released and acquired",
                                             .theirs = {.run = rally_by_flag},
                                             .context = duel});
}

static mfab_status_t send_tiles(link_rig_t *rig, duel_t *duel) {
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t total = 0, sent = 0; status >= 0 && total < duel->tiles; total += sent) {
    uint32_t first = total % BATCH;
    if ((status = mfab_fabric_try_send_tensors(rig->fabric, 1, duel->items + first, BATCH - first, NULL,
                                               &sent, rig->stream)) >= 0)
      status = link_poll(rig, start_us);
  }
  return status < 0 ? status : mfab_fabric_flush(rig->fabric, rig->stream);
}

/* Each view must lie at its tile, in order. check_tiles then reads the bytes there. */
static mfab_status_t release_tiles(link_rig_t *rig, duel_t *duel) {
  mfab_ftm_t *focus = mfab_fabric_focus(rig->fabric);
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t total = 0, popped = 0; status >= 0 && total < duel->tiles; total += popped) {
    if ((status = link_poll(rig, start_us)) < 0 ||
        (status = mfab_ftm_try_pop_bulk(focus, duel->leases, BATCH, &popped, rig->stream)) < 0)
      break;
    for (uint32_t i = 0; i < popped; i++) {
      const mfab_item_t *item = &duel->leases[i].item;
      rig->wrong +=
          item->tag != (total + i) % BATCH || item->tensor.data != duel->mapped + item->tag * TILE_BYTES;
    }
    if (popped > 0)
      status = mfab_ftm_release_bulk(focus, duel->leases, popped, NULL, rig->stream);
  }
  return status;
}

static mfab_status_t hand_tiles_over(link_rig_t *rig, void *context) {
  return rig->rank == 0 ? send_tiles(rig, context) : release_tiles(rig, context);
}

static mfab_status_t check_tiles(link_rig_t *rig, void *context) {
  duel_t *duel = context;
  mfab_status_t status =
      rig->rank == 0 ? MFAB_OK : finish(rig, link_check(rig, duel->mapped, duel->bytes, pattern_of(rig)));
  return status < 0 ? status : link_barrier(rig);
}

/* Each side waits for the other's event and records its own, and a shared counter carries the news. */
static mfab_status_t hand_over_by_events(link_rig_t *rig, void *context) {
  duel_t *duel = context;
  uint64_t first = *duel->own_counter;
  double start_us = now_us();
  mfab_status_t status = MFAB_OK;
  for (uint64_t tile = first + 1; status >= 0 && tile <= first + duel->tiles; tile++) {
    uint64_t needed = rig->rank == 0 ? mfab_excess(tile, EVENTS_IN_FLIGHT) : tile;
    while (status >= 0 && mfab_load_acquire(duel->peers_counter) < needed)
      status = link_pause(rig, start_us);
    if (status >= 0 && (status = CUDA(cudaStreamWaitEvent, rig->stream, duel->peers_event, 0)) >= 0)
      status = CUDA(cudaEventRecord, duel->own_event, rig->stream);
    mfab_store_release(duel->own_counter, tile);
  }
  return finish(rig, status);
}

static mfab_status_t share_events(link_rig_t *rig, duel_t *duel, MPI_Win *window) {
  cudaIpcEventHandle_t own;
  cudaIpcEventHandle_t handles[2];
  MPI_Aint bytes = 0;
  int unit = 0;
  mfab_status_t status =
      CUDA(cudaEventCreateWithFlags, &duel->own_event, cudaEventInterprocess | cudaEventDisableTiming);
  if (status < 0 || (status = CUDA(cudaIpcGetEventHandle, &own, duel->own_event)) < 0 ||
      (status = mfab_fabric_allgather(rig->fabric, &own, sizeof own, handles)) < 0 ||
      (status = CUDA(cudaIpcOpenEventHandle, &duel->peers_event, handles[1 - rig->rank])) < 0 ||
      (status = LINK_MPI(MPI_Win_allocate_shared, COUNTER_BYTES, 1, MPI_INFO_NULL, rig->comm,
                         &duel->own_counter, window)) < 0)
    return status;
  *duel->own_counter = 0;
  return LINK_MPI(MPI_Win_shared_query, *window, 1 - rig->rank, &bytes, &unit, &duel->peers_counter);
}

static mfab_status_t compare_tiles(link_rig_t *rig, duel_t *duel, bool take_turns) {
  MPI_Win window = MPI_WIN_NULL;
  duel->bytes = (size_t)BATCH * TILE_BYTES;
  duel->tiles = take_turns ? BATCH : MOST_TILES;
  for (size_t i = 0; i < BATCH; i++)
    duel->items[i] = (mfab_item_t){
        .tensor = {rig->source + i * TILE_BYTES, {MFAB_DTYPE_UINT, 8, 1}, 3, {3, 64, 64}, {4096, 64, 1}},
        .tag = i};
  link_contest_t contest = {.name = "p2p.tiles",
                            .unit = "M/s",
                            .amount = duel->tiles,
                            .repeats = rig->bench->quick ? 3 : 21,
                            .ends_everywhere = true,
                            .ours = {.prepare = fill_source, .run = hand_tiles_over, .check = check_tiles},
                            .baseline = "an interprocess event pair for each tile",
                            .theirs = {.run = hand_over_by_events},
                            .context = duel};
  mfab_status_t status = share_events(rig, duel, &window);
  if (status < 0 || (status = link_compare(rig, &contest)) < 0 ||
      (status = CUDA(cudaEventDestroy, duel->peers_event)) < 0 ||
      (status = LINK_MPI(MPI_Win_free, &window)) < 0)
    return status;
  return CUDA(cudaEventDestroy, duel->own_event);
}

/* A lent tensor shows where the peer's buffer is mapped, and it stays so while it is registered. */
static mfab_status_t find_mapping(link_rig_t *rig, duel_t *duel) {
  mfab_item_t item = {.tensor = {rig->source, {MFAB_DTYPE_UINT, 8, 1}, 1, {(int64_t)rig->source_bytes}, {1}}};
  mfab_lease_t *lease = duel->leases;
  uint32_t sent = 0;
  mfab_status_t status =
      mfab_fabric_try_send_tensors(rig->fabric, 1 - rig->rank, &item, 1, NULL, &sent, rig->stream);
  if (status < 0 || (status = mfab_fabric_wait_focus(rig->fabric)) < 0 ||
      (status = mfab_ftm_try_pop(mfab_fabric_focus(rig->fabric), lease, rig->stream)) < 0 ||
      (status = mfab_ftm_release(mfab_fabric_focus(rig->fabric), lease, MFAB_NO_INSIGHT, rig->stream)) < 0)
    return status;
  duel->mapped = lease->item.tensor.data;
  return mfab_fabric_flush(rig->fabric, rig->stream);
}

mfab_status_t link_p2p_rows(link_rig_t *rig) {
  duel_t duel = {0};
  bool take_turns = false;
  link_trial_t by_lane = {.prepare = fill_source, .run = push_to_lane, .check = check_lane};
  link_trial_t by_mailbox = {
      .prepare = fill_source, .start = fill_outbox, .run = flush_outbox, .check = check_inbox};
  mfab_status_t status = mfab_fabric_attach_lane(rig->fabric, 1 - rig->rank, MFAB_LANE_LAYOUT, &duel.lane);
  /* The outbox comes last: once it has been used, progress polls it with a kernel. */
  if (status < 0 || (status = find_mapping(rig, &duel)) < 0 ||
      (status = find_whether_ranks_take_turns(rig, &duel, &take_turns)) < 0 ||
      (status = compare_latency(rig, &duel, take_turns)) < 0 ||
      (status = compare_tiles(rig, &duel, take_turns)) < 0 ||
      (status = compare_batches(rig, &duel, "p2p.lane", duel.lane.capacity * LINK_RECORD_BYTES, by_lane)) < 0)
    return status;
  return compare_batches(rig, &duel, "p2p.records", rig->source_bytes, by_mailbox);
}
