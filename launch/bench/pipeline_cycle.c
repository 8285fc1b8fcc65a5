/* Times a cycle from frames to released leases. Nothing overlaps, so its time is also its latency. */
#include "launch/bench/pipeline.h"
#include "launch/measure.h"
#include "launch/now.h"

#include <stdlib.h>
#include <string.h>

typedef struct desk {
  mfab_tile_t tiles[SITE_MOST_FOCUS];
  measure_t measures[SITE_MOST_FOCUS];
} desk_t;

typedef struct cycle {
  site_t *site;
  watcher_t watcher;
  mfab_rounds_t *rounds;
  desk_t *desk; /* pinned */
  const mfab_decision_t *decision;
  uint32_t popped;
  uint64_t wrong;
  uint64_t focus_bytes; /* read by the worker, in all rounds */
  mfab_item_t items[SITE_MOST_FOCUS];
  mfab_lease_t leases[SITE_MOST_FOCUS];
} cycle_t;

static mfab_status_t view_tile(const cycle_t *cycle, uint8_t *frame, const mfab_choice_t *choice,
                               mfab_tensor_t *tensor) {
  int64_t pitch = cycle->site->width;
  mfab_rect_t rect = {0};
  mfab_status_t status = mfab_vision_locate(cycle->watcher.vision, choice->producer, choice->tile,
                                            cycle->decision->round, &rect);
  *tensor = (mfab_tensor_t){.data = frame + rect.y * pitch + rect.x,
                            .dtype = {MFAB_DTYPE_UINT, 8, 1},
                            .ndim = 3,
                            .shape = {1, rect.height, rect.width},
                            .strides = {0, pitch, 1}};
  return status;
}

static mfab_status_t work(cycle_t *cycle) {
  site_t *site = cycle->site;
  mfab_ftm_t *focus = mfab_fabric_focus(site->fabric);
  mfab_status_t status = MFAB_OK;
  for (double start_us = now_us(); cycle->popped < cycle->decision->count;) {
    uint32_t popped = 0;
    if (now_us() - start_us > site->timeout_s * 1e6)
      return mfab_fail(MFAB_ERR_TIMEOUT, "the chosen tiles did not reach the focus mailbox");
    if ((status = mfab_progress(site->fabric)) < 0 ||
        (status = mfab_ftm_try_pop_bulk(focus, cycle->leases + cycle->popped, site->focus - cycle->popped,
                                        &popped, site->stream)) < 0)
      return status;
    cycle->popped += popped;
  }
  if (cycle->popped == 0)
    return MFAB_OK;
  for (uint32_t i = 0; i < cycle->popped; i++)
    cycle->desk->tiles[i].pixels = cycle->leases[i].item.tensor;
  if ((status = measure_tiles(site->backend, cycle->desk->tiles, cycle->popped, cycle->desk->measures,
                              site->stream)) < 0 ||
      (status = mfab_stream_finish(site->device, site->stream)) < 0)
    return status;
  return mfab_ftm_release_bulk(focus, cycle->leases, cycle->popped, NULL, site->stream);
}

static mfab_status_t turn(cycle_t *cycle, uint32_t round) {
  site_t *site = cycle->site;
  uint64_t records = 0;
  cycle->popped = 0;
  mfab_status_t status =
      watcher_observe(&cycle->watcher, site, round, mfab_rounds_signals(cycle->rounds), &records);
  if (status < 0 || (status = mfab_round_close(cycle->rounds, records, 0, site->stream)) < 0 ||
      (status = mfab_round_decide(cycle->rounds, &cycle->decision)) < 0)
    return status;
  for (uint32_t i = 0; status >= 0 && i < cycle->decision->count; i++) {
    const mfab_choice_t *choice = &cycle->decision->choices[i];
    cycle->items[i].tag = i;
    status = view_tile(cycle, site_frame(site, round, choice->producer), choice, &cycle->items[i].tensor);
  }
  if (status >= 0)
    status = mfab_round_hand_over(cycle->rounds, cycle->items, cycle->decision->count, NULL, site->stream);
  return status < 0 ? status : work(cycle);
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
static mfab_status_t check_turn(cycle_t *cycle, uint32_t round) {
  const site_t *site = cycle->site;
  const mfab_decision_t *decision = cycle->decision;
  float cutoff = decision->count > 0 ? decision->choices[decision->count - 1].score : 0;
  int64_t missed = 0;
  for (uint32_t scene = 0; scene < SITE_SCENES; scene++)
    for (uint32_t tile = 0; tile < cycle->watcher.camera.tiles; tile++)
      missed += median_of(cycle, round, scene, tile) > cutoff ? site->cameras / SITE_SCENES : 0;
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < cycle->popped; i++) {
    const mfab_choice_t *choice = &decision->choices[cycle->leases[i].item.tag];
    mfab_tile_t tile = {0};
    measure_t measure = {0};
    if ((status = view_tile(cycle, site_scene(site, round, choice->producer), choice, &tile.pixels)) >= 0)
      status = measure_tiles(MFAB_BACKEND_CPU, &tile, 1, &measure, NULL);
    cycle->wrong += choice->score != median_of(cycle, round, choice->producer, choice->tile) ||
                    memcmp(&measure, &cycle->desk->measures[i], sizeof measure) != 0;
    missed -= choice->score > cutoff;
    cycle->focus_bytes += (uint64_t)(tile.pixels.shape[1] * tile.pixels.shape[2]) + 2 * sizeof(mfab_item_t);
  }
  cycle->wrong += site->focus - cycle->popped + (uint64_t)llabs(missed);
  return status;
}

/* The ratio of these two rows is a share of the bandwidth that the copy reaches, counting reads and writes.
 */
static mfab_status_t report(bench_t *bench, cycle_t *cycle, const mfab_rounds_stats_t *stats) {
  site_t *site = cycle->site;
  bench_row_t timed = site_row(site, "cycle", site->repeats, cycle->wrong);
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
  return status < 0 || (status = bench_report(bench, &peripheral)) < 0 ? status : bench_report(bench, &focus);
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
  for (uint32_t round = 0; status >= 0 && round < SITE_WARM_UPS + site->repeats; round++) {
    double start_us = now_us();
    if ((status = turn(cycle, round)) >= 0 && round >= SITE_WARM_UPS) {
      site->times_us[round - SITE_WARM_UPS] = now_us() - start_us;
      status = check_turn(cycle, round);
    }
  }
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  if (status < 0 || (status = mfab_rounds_get_stats(cycle->rounds, &stats)) < 0 ||
      (status = mfab_rounds_destroy(cycle->rounds)) < 0)
    return status;
  return report(bench, cycle, &stats);
}

mfab_status_t pipeline_cycle(bench_t *bench, site_t *site) {
  cycle_t *cycle = calloc(1, sizeof *cycle);
  if (!cycle)
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the benchmark");
  cycle->site = site;
  mfab_status_t status = watcher_open(&cycle->watcher, site, (view_t){0}, SITE_WARM_UPS + site->repeats);
  if (status >= 0 && (status = mfab_memory_alloc(site->device, MFAB_MEMORY_PINNED, sizeof *cycle->desk,
                                                 (void **)&cycle->desk)) >= 0)
    status = time_cycles(bench, cycle);
  status = earlier_error(status, mfab_memory_free(site->device, MFAB_MEMORY_PINNED, cycle->desk));
  status = watcher_close(&cycle->watcher, status);
  free(cycle);
  return status;
}
