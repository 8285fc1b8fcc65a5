/* Times a cycle from frames to released leases. In `cycle` nothing overlaps, so its time is also its latency.
 * In `cycle.overlapped` the next round is signalled first, as in a run, and the time is from one end to the
 * next. The checks come after the last cycle, so that they do not empty the caches between two. */
#include "launch/bench/pipeline.h"
#include "launch/measure.h"
#include "launch/now.h"

#include <stdlib.h>
#include <string.h>

typedef struct pinned {
  mfab_tile_t tiles[WORKLOAD_MOST_FOCUS];
  measure_t measures[WORKLOAD_MOST_FOCUS];
} pinned_t;

/* What the worker saw of a tile. */
typedef struct result {
  uint32_t producer;
  uint32_t tile;
  float score;
  measure_t measure;
} result_t;

typedef struct cycle {
  workload_t *workload;
  uint32_t lookahead; /* rounds that are signalled ahead */
  scorer_t scorer;
  mfab_rounds_t *rounds;
  mfab_stream_t worker_stream;
  pinned_t *pinned;
  uint64_t wrong;
  uint64_t focus_bytes; /* read by the worker, in all rounds */
  mfab_item_t items[WORKLOAD_MOST_FOCUS];
  mfab_lease_t leases[WORKLOAD_MOST_FOCUS];
  uint32_t counts[WORKLOAD_WARM_UPS + WORKLOAD_MOST_REPEATS];
  result_t results[WORKLOAD_WARM_UPS + WORKLOAD_MOST_REPEATS][WORKLOAD_MOST_FOCUS];
} cycle_t;

static mfab_status_t view_tile(const cycle_t *cycle, uint8_t *frame, uint32_t tile, mfab_tensor_t *tensor) {
  int64_t pitch = cycle->workload->width;
  mfab_rect_t rect = {0};
  mfab_status_t status =
      mfab_vision_tile_rect(cycle->workload->width, cycle->workload->height, 0, tile, &rect);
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
      scorer_observe(&cycle->scorer, cycle->workload, round, mfab_rounds_signals(cycle->rounds), &records);
  return status < 0 ? status : mfab_round_close(cycle->rounds, records, 0, cycle->workload->stream);
}

static mfab_status_t hand_over(cycle_t *cycle, uint32_t round) {
  const mfab_decision_t *decision = NULL;
  mfab_status_t status = mfab_round_decide(cycle->rounds, &decision);
  if (status < 0)
    return status;
  cycle->counts[round] = decision->count;
  for (uint32_t i = 0; status >= 0 && i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    status = view_tile(cycle, workload_frame(cycle->workload, round, choice->producer), choice->tile,
                       &cycle->items[i].tensor);
  }
  return status < 0
             ? status
             : mfab_round_hand_over(cycle->rounds, cycle->items, decision->count, NULL, cycle->worker_stream);
}

static mfab_status_t work(cycle_t *cycle, uint32_t round) {
  workload_t *workload = cycle->workload;
  mfab_ftm_t *focus = mfab_fabric_focus(workload->fabric);
  mfab_stream_t stream = cycle->worker_stream;
  uint32_t count = cycle->counts[round];
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t have = 0, popped = 0; have < count; have += popped) {
    if (now_us() - start_us > workload->timeout_s * 1e6)
      return mfab_fail(MFAB_ERR_TIMEOUT, "the chosen tiles did not reach the focus mailbox");
    if ((status = mfab_progress(workload->fabric)) < 0 ||
        (status = mfab_ftm_try_pop_bulk(focus, cycle->leases + have, count - have, &popped, stream)) < 0)
      return status;
  }
  for (uint32_t i = 0; i < count; i++)
    cycle->pinned->tiles[i].pixels = cycle->leases[i].item.tensor;
  if (count == 0 ||
      (status = measure_tiles(workload->backend, cycle->pinned->tiles, count, cycle->pinned->measures,
                              stream)) < 0 ||
      (status = mfab_stream_finish(workload->device, stream)) < 0)
    return status;
  for (uint32_t i = 0; i < count; i++) {
    const mfab_item_t *item = &cycle->leases[i].item;
    cycle->results[round][i] =
        (result_t){item->producer, item->tile, item->score, cycle->pinned->measures[i]};
  }
  return mfab_ftm_release_bulk(focus, cycle->leases, count, NULL, stream);
}

static mfab_status_t play(cycle_t *cycle) {
  workload_t *workload = cycle->workload;
  uint32_t rounds = WORKLOAD_WARM_UPS + workload->repeats;
  mfab_status_t status = cycle->lookahead ? signal_round(cycle, 0) : MFAB_OK;
  for (uint32_t round = 0; status >= 0 && round < rounds; round++) {
    double start_us = now_us();
    if (round + cycle->lookahead < rounds)
      status = signal_round(cycle, round + cycle->lookahead);
    if (status >= 0 && (status = hand_over(cycle, round)) >= 0)
      status = work(cycle, round);
    if (round >= WORKLOAD_WARM_UPS)
      workload->times_us[round - WORKLOAD_WARM_UPS] = now_us() - start_us;
  }
  return status;
}

/* With equal weights, a tile's median is the second lowest of its four scores. */
static float median_of(const cycle_t *cycle, uint32_t round, uint32_t camera, uint32_t tile) {
  const float *scores = scorer_expected(&cycle->scorer, round, camera, tile);
  float lowest = 1;
  float second = 1;
  for (int i = 0; i < MFAB_VISION_OBSERVERS; i++) {
    second = scores[i] < lowest ? lowest : scores[i] < second ? scores[i] : second;
    lowest = scores[i] < lowest ? scores[i] : lowest;
  }
  return second;
}

/* All K tiles must reach the worker with the host's scores and pixels, and no better tile be left out. */
static mfab_status_t check_round(cycle_t *cycle, uint32_t round) {
  const workload_t *workload = cycle->workload;
  const result_t *first = cycle->results[round];
  const result_t *end = first + cycle->counts[round];
  float cutoff = 1;
  for (const result_t *seen = first; seen < end; seen++)
    cutoff = seen->score < cutoff ? seen->score : cutoff;
  int64_t missed = 0;
  for (uint32_t scene = 0; scene < WORKLOAD_SCENES; scene++)
    for (uint32_t tile = 0; tile < cycle->scorer.camera.tiles; tile++)
      missed += median_of(cycle, round, scene, tile) > cutoff ? workload->cameras / WORKLOAD_SCENES : 0;
  mfab_status_t status = MFAB_OK;
  for (const result_t *seen = first; status >= 0 && seen < end; seen++) {
    mfab_tile_t tile = {0};
    measure_t measure = {0};
    if ((status = view_tile(cycle, workload_scene(workload, round, seen->producer), seen->tile,
                            &tile.pixels)) >= 0)
      status = measure_tiles(MFAB_BACKEND_CPU, &tile, 1, &measure, NULL);
    cycle->wrong += seen->score != median_of(cycle, round, seen->producer, seen->tile) ||
                    memcmp(&measure, &seen->measure, sizeof measure) != 0;
    missed -= seen->score > cutoff;
    cycle->focus_bytes += (uint64_t)(tile.pixels.shape[1] * tile.pixels.shape[2]) + 2 * sizeof(mfab_item_t);
  }
  cycle->wrong += workload->focus - cycle->counts[round] + (uint64_t)llabs(missed);
  return status;
}

/* The ratio of the two share rows is a share of the bandwidth that the copy reaches, counting reads and
 * writes. */
static mfab_status_t report(bench_t *bench, cycle_t *cycle, const mfab_rounds_stats_t *stats) {
  workload_t *workload = cycle->workload;
  bench_row_t timed = workload_row(workload, cycle->lookahead ? "cycle.overlapped" : "cycle",
                                   workload->repeats, cycle->wrong);
  double signal_bytes = (double)(stats->signals_pushed + stats->signals_heard) * sizeof(mfab_signal_t);
  bench_row_t peripheral = {
      .name = "cycle.peripheral_share",
      .value = signal_bytes / (double)stats->rounds / timed.value / 1e3,
      .unit = "GB/s",
      .baseline = "memory bandwidth of the copy",
      .baseline_value = 2e-3 * workload->cameras * (double)workload_frame_bytes(workload) / workload->copy_us,
      .wrong = stats->signals_ignored + (stats->signals_pushed != stats->signals_heard)};
  bench_row_t focus = {.name = "cycle.focus_share",
                       .value = (double)cycle->focus_bytes / workload->repeats / timed.value / 1e3,
                       .unit = "GB/s",
                       .baseline = peripheral.baseline,
                       .baseline_value = peripheral.baseline_value,
                       .wrong = cycle->wrong};
  mfab_status_t status = bench_report(bench, &timed);
  return status < 0 || cycle->lookahead || (status = bench_report(bench, &peripheral)) < 0
             ? status
             : bench_report(bench, &focus);
}

static mfab_status_t time_cycles(bench_t *bench, cycle_t *cycle) {
  workload_t *workload = cycle->workload;
  mfab_producer_t producers[WORKLOAD_MOST_CAMERAS];
  for (uint32_t i = 0; i < workload->cameras; i++)
    producers[i] = (mfab_producer_t){.id = i, .tiles = cycle->scorer.camera.tiles};
  mfab_rounds_options_t options = {.size = sizeof options,
                                   .producers = producers,
                                   .producer_count = workload->cameras,
                                   .focus = workload->focus,
                                   .observers = MFAB_VISION_OBSERVERS,
                                   .observer_weights = mfab_vision_weights(),
                                   .min_score = MFAB_VISION_MIN_SCORE};
  mfab_status_t status = mfab_rounds_create(workload->fabric, &options, &cycle->rounds);
  if (status >= 0)
    status = play(cycle);
  for (uint32_t round = WORKLOAD_WARM_UPS; status >= 0 && round < WORKLOAD_WARM_UPS + workload->repeats;
       round++)
    status = check_round(cycle, round);
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  if (status < 0 || (status = mfab_rounds_get_stats(cycle->rounds, &stats)) < 0 ||
      (status = mfab_rounds_destroy(cycle->rounds)) < 0)
    return status;
  return report(bench, cycle, &stats);
}

mfab_status_t pipeline_cycle(bench_t *bench, workload_t *workload, bool overlapped) {
  cycle_t *cycle = calloc(1, sizeof *cycle);
  if (!cycle)
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the benchmark");
  cycle->workload = workload;
  cycle->lookahead = overlapped;
  memset(cycle->results, 0xff, sizeof cycle->results); /* keeps page faults out of the timing */
  mfab_status_t status =
      scorer_open(&cycle->scorer, workload, (tiling_t){0}, WORKLOAD_WARM_UPS + workload->repeats);
  if (status >= 0 &&
      (status = mfab_stream_create(workload->device, MFAB_STREAM_FOCUS, &cycle->worker_stream)) >= 0 &&
      (status = mfab_memory_alloc(workload->device, MFAB_MEMORY_PINNED, sizeof *cycle->pinned,
                                  (void **)&cycle->pinned)) >= 0)
    status = time_cycles(bench, cycle);
  status = first_error(status, mfab_memory_free(workload->device, MFAB_MEMORY_PINNED, cycle->pinned));
  status = first_error(status, mfab_stream_destroy(workload->device, cycle->worker_stream));
  status = scorer_close(&cycle->scorer, status);
  free(cycle);
  return status;
}
