/* Times a cycle from frames to released leases. In `cycle` nothing overlaps, so its time is also its latency.
 * In `cycle.overlapped` the next round is signalled first, as in a run, and the time is from one end to the
 * next. The checks come after the last cycle, so that they do not empty the caches between two. */
#include "launch/bench/pipeline.h"
#include "launch/measure.h"
#include "launch/now.h"

#include <stdlib.h>
#include <string.h>

typedef struct scratch {
  mfab_tile_t tiles[SITE_MOST_FOCUS];
  measure_t measures[SITE_MOST_FOCUS];
} scratch_t;

/* What the worker saw of a tile. */
typedef struct receipt {
  uint32_t producer;
  uint32_t tile;
  float score;
  measure_t measure;
} receipt_t;

typedef struct cycle {
  site_t *site;
  uint32_t lead; /* rounds that are signalled ahead */
  watcher_t watcher;
  mfab_rounds_t *rounds;
  mfab_stream_t worker_stream;
  scratch_t *scratch; /* pinned */
  uint64_t wrong;
  uint64_t focus_bytes; /* read by the worker, in all rounds */
  mfab_item_t items[SITE_MOST_FOCUS];
  mfab_lease_t leases[SITE_MOST_FOCUS];
  uint32_t counts[SITE_WARM_UPS + SITE_MOST_REPEATS];
  receipt_t receipts[SITE_WARM_UPS + SITE_MOST_REPEATS][SITE_MOST_FOCUS];
} cycle_t;

static mfab_status_t view_tile(const cycle_t *cycle, uint8_t *frame, uint32_t tile, mfab_tensor_t *tensor) {
  int64_t pitch = cycle->site->width;
  mfab_rect_t rect = {0};
  mfab_status_t status = mfab_vision_tile_rect(cycle->site->width, cycle->site->height, 0, tile, &rect);
  *tensor = (mfab_tensor_t){.data = frame + rect.y * pitch + rect.x,
                            .dtype = {MFAB_DTYPE_UINT, 8, 1},
                            .ndim = 3,
                            .shape = {1, rect.height, rect.width},
                            .strides = {0, pitch, 1}};
  return status;
}

static mfab_status_t signal_round(cycle_t *cycle, uint32_t round) {
  uint64_t records = 0;
  mfab_status_t status =
      watcher_observe(&cycle->watcher, cycle->site, round, mfab_rounds_signals(cycle->rounds), &records);
  return status < 0 ? status : mfab_round_close(cycle->rounds, records, 0, cycle->site->stream);
}

static mfab_status_t hand_over(cycle_t *cycle, uint32_t round) {
  const mfab_decision_t *decision = NULL;
  mfab_status_t status = mfab_round_decide(cycle->rounds, &decision);
  if (status < 0)
    return status;
  cycle->counts[round] = decision->count;
  for (uint32_t i = 0; status >= 0 && i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    status = view_tile(cycle, site_frame(cycle->site, round, choice->producer), choice->tile,
                       &cycle->items[i].tensor);
  }
  return status < 0
             ? status
             : mfab_round_hand_over(cycle->rounds, cycle->items, decision->count, NULL, cycle->worker_stream);
}

static mfab_status_t work(cycle_t *cycle, uint32_t round) {
  site_t *site = cycle->site;
  mfab_ftm_t *focus = mfab_fabric_focus(site->fabric);
  mfab_stream_t stream = cycle->worker_stream;
  uint32_t count = cycle->counts[round];
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t have = 0, popped = 0; have < count; have += popped) {
    if (now_us() - start_us > site->timeout_s * 1e6)
      return mfab_fail(MFAB_ERR_TIMEOUT, "the chosen tiles did not reach the focus mailbox");
    if ((status = mfab_progress(site->fabric)) < 0 ||
        (status = mfab_ftm_try_pop_bulk(focus, cycle->leases + have, count - have, &popped, stream)) < 0)
      return status;
  }
  for (uint32_t i = 0; i < count; i++)
    cycle->scratch->tiles[i].pixels = cycle->leases[i].item.tensor;
  if (count == 0 ||
      (status = measure_tiles(site->backend, cycle->scratch->tiles, count, cycle->scratch->measures,
                              stream)) < 0 ||
      (status = mfab_stream_finish(site->device, stream)) < 0)
    return status;
  for (uint32_t i = 0; i < count; i++) {
    const mfab_item_t *item = &cycle->leases[i].item;
    cycle->receipts[round][i] =
        (receipt_t){item->producer, item->tile, item->score, cycle->scratch->measures[i]};
  }
  return mfab_ftm_release_bulk(focus, cycle->leases, count, NULL, stream);
}

static mfab_status_t play(cycle_t *cycle) {
  site_t *site = cycle->site;
  uint32_t rounds = SITE_WARM_UPS + site->repeats;
  mfab_status_t status = cycle->lead ? signal_round(cycle, 0) : MFAB_OK;
  for (uint32_t round = 0; status >= 0 && round < rounds; round++) {
    double start_us = now_us();
    if (round + cycle->lead < rounds)
      status = signal_round(cycle, round + cycle->lead);
    if (status >= 0 && (status = hand_over(cycle, round)) >= 0)
      status = work(cycle, round);
    if (round >= SITE_WARM_UPS)
      site->times_us[round - SITE_WARM_UPS] = now_us() - start_us;
  }
  return status;
}

/* With equal weights, the second lowest of the four. */
static float median_of(const cycle_t *cycle, uint32_t round, uint32_t camera, uint32_t tile) {
  const float *scores = watcher_expects(&cycle->watcher, round, camera, tile);
  float lowest = 1;
  float second = 1;
  for (int i = 0; i < MFAB_VISION_OBSERVERS; i++) {
    second = scores[i] < lowest ? lowest : scores[i] < second ? scores[i] : second;
    lowest = scores[i] < lowest ? scores[i] : lowest;
  }
  return second;
}

/* All K tiles must have reached the worker with the host's scores and pixels, and no better tile be left out.
 */
static mfab_status_t check_round(cycle_t *cycle, uint32_t round) {
  const site_t *site = cycle->site;
  const receipt_t *first = cycle->receipts[round];
  const receipt_t *end = first + cycle->counts[round];
  float cutoff = 1;
  for (const receipt_t *seen = first; seen < end; seen++)
    cutoff = seen->score < cutoff ? seen->score : cutoff;
  int64_t missed = 0;
  for (uint32_t scene = 0; scene < SITE_SCENES; scene++)
    for (uint32_t tile = 0; tile < cycle->watcher.camera.tiles; tile++)
      missed += median_of(cycle, round, scene, tile) > cutoff ? site->cameras / SITE_SCENES : 0;
  mfab_status_t status = MFAB_OK;
  for (const receipt_t *seen = first; status >= 0 && seen < end; seen++) {
    mfab_tile_t tile = {0};
    measure_t measure = {0};
    if ((status = view_tile(cycle, site_scene(site, round, seen->producer), seen->tile, &tile.pixels)) >= 0)
      status = measure_tiles(MFAB_BACKEND_CPU, &tile, 1, &measure, NULL);
    cycle->wrong += seen->score != median_of(cycle, round, seen->producer, seen->tile) ||
                    memcmp(&measure, &seen->measure, sizeof measure) != 0;
    missed -= seen->score > cutoff;
    cycle->focus_bytes += (uint64_t)(tile.pixels.shape[1] * tile.pixels.shape[2]) + 2 * sizeof(mfab_item_t);
  }
  cycle->wrong += site->focus - cycle->counts[round] + (uint64_t)llabs(missed);
  return status;
}

/* The ratio of the two share rows is a share of the bandwidth that the copy reaches, counting reads and
 * writes.
 */
static mfab_status_t report(bench_t *bench, cycle_t *cycle, const mfab_rounds_stats_t *stats) {
  site_t *site = cycle->site;
  bench_row_t timed = site_row(site, cycle->lead ? "cycle.overlapped" : "cycle", site->repeats, cycle->wrong);
  double signal_bytes = (double)(stats->signals_pushed + stats->signals_heard) * sizeof(mfab_signal_t);
  bench_row_t peripheral = {
      .name = "cycle.peripheral_share",
      .value = signal_bytes / (double)stats->rounds / timed.value / 1e3,
      .unit = "GB/s",
      .baseline = "memory bandwidth of the copy",
      .baseline_value = 2e-3 * site->cameras * (double)site_frame_bytes(site) / site->copy_us,
      .wrong = stats->signals_ignored + (stats->signals_pushed != stats->signals_heard)};
  bench_row_t focus = {.name = "cycle.focus_share",
                       .value = (double)cycle->focus_bytes / site->repeats / timed.value / 1e3,
                       .unit = "GB/s",
                       .baseline = peripheral.baseline,
                       .baseline_value = peripheral.baseline_value,
                       .wrong = cycle->wrong};
  mfab_status_t status = bench_report(bench, &timed);
  return status < 0 || cycle->lead || (status = bench_report(bench, &peripheral)) < 0
             ? status
             : bench_report(bench, &focus);
}

static mfab_status_t time_cycles(bench_t *bench, cycle_t *cycle) {
  site_t *site = cycle->site;
  mfab_producer_t producers[SITE_MOST_CAMERAS];
  for (uint32_t i = 0; i < site->cameras; i++)
    producers[i] = (mfab_producer_t){.id = i, .tiles = cycle->watcher.camera.tiles};
  mfab_rounds_options_t options = {.size = sizeof options,
                                   .producers = producers,
                                   .producer_count = site->cameras,
                                   .focus = site->focus,
                                   .observers = MFAB_VISION_OBSERVERS,
                                   .observer_weights = mfab_vision_weights(),
                                   .min_score = MFAB_VISION_MIN_SCORE};
  mfab_status_t status = mfab_rounds_create(site->fabric, &options, &cycle->rounds);
  if (status >= 0)
    status = play(cycle);
  for (uint32_t round = SITE_WARM_UPS; status >= 0 && round < SITE_WARM_UPS + site->repeats; round++)
    status = check_round(cycle, round);
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  if (status < 0 || (status = mfab_rounds_get_stats(cycle->rounds, &stats)) < 0 ||
      (status = mfab_rounds_destroy(cycle->rounds)) < 0)
    return status;
  return report(bench, cycle, &stats);
}

mfab_status_t pipeline_cycle(bench_t *bench, site_t *site, bool overlapped) {
  cycle_t *cycle = calloc(1, sizeof *cycle);
  if (!cycle)
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the benchmark");
  cycle->site = site;
  cycle->lead = overlapped;
  memset(cycle->receipts, 0xff, sizeof cycle->receipts); /* or their page faults would be timed */
  mfab_status_t status = watcher_open(&cycle->watcher, site, (view_t){0}, SITE_WARM_UPS + site->repeats);
  if (status >= 0 &&
      (status = mfab_stream_create(site->device, MFAB_STREAM_FOCUS, &cycle->worker_stream)) >= 0 &&
      (status = mfab_memory_alloc(site->device, MFAB_MEMORY_PINNED, sizeof *cycle->scratch,
                                  (void **)&cycle->scratch)) >= 0)
    status = time_cycles(bench, cycle);
  status = earlier_error(status, mfab_memory_free(site->device, MFAB_MEMORY_PINNED, cycle->scratch));
  status = earlier_error(status, mfab_stream_destroy(site->device, cycle->worker_stream));
  status = watcher_close(&cycle->watcher, status);
  free(cycle);
  return status;
}
