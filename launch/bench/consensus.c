/* Times a whole round, from scores in device memory to the decision on the host. One rank gives round.small
 * and round.large; several give round.ranks, the large round on each, and round.whole, which goes from
 * signals to the last lease. */
#include "launch/bench/bench.h"
#include "launch/bench/consensus_signals.h"
#include "launch/bench/consensus_sort.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  MOST_FOCUS = 1024,
  MOST_REPEATS = 500,
  WARM_UPS = 4,
  MAPS = 4, /* rounds take turns among them, so that a stale answer is wrong */
  SCORE_BITS = 24,
  TILE_BITS = 20,
  RANK_BITS = 11,
  TILE_BYTES = 12 << 10,
};

typedef struct round_size {
  const char *name;
  uint32_t focus;
  uint32_t tiles;
  bool whole;
} round_size_t;

typedef struct trial {
  mfab_fabric_t *fabric;
  mfab_device_t *device;
  mfab_stream_t stream;
  round_size_t size;
  uint32_t rank;
  uint32_t ranks;
  uint32_t repeats;
  bool on_gpu;
  float *maps;
  mfab_pool_t *pool;
  unsigned char *pixels; /* of a whole round's tiles */
  mfab_rounds_t *rounds;
  bench_sort_t sort;

  uint64_t expected[MAPS][MOST_FOCUS];
  uint64_t own_best[MOST_FOCUS]; /* of map 0 */
  uint64_t wrong;
  double times_us[MOST_REPEATS];
  mfab_item_t items[MOST_FOCUS];
  mfab_lease_t leases[MOST_FOCUS];
  uint64_t *keys; /* on the host, for one map and a focus more */
} trial_t;

static uint32_t fixed_score(uint32_t map, uint32_t rank, uint32_t tile) {
  uint64_t bits = ((uint64_t)map << 48 | (uint64_t)rank << 32 | tile) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
  return (uint32_t)((bits ^ bits >> 32) * 0xd6e8feb86659fd93U >> (64 - SCORE_BITS));
}

/* Ties go to the lower producer and tile. Each rank is home to the producer of its own number. */
static uint64_t key_of(uint32_t score, uint32_t rank, uint32_t tile) {
  uint64_t ids = (1U << (RANK_BITS + TILE_BITS)) - 1;
  return (uint64_t)score << (RANK_BITS + TILE_BITS) | (ids - (rank << TILE_BITS | tile));
}

static int falling(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left;
  uint64_t b = *(const uint64_t *)right;
  return (a < b) - (a > b);
}

/* Merges a rank's map into the `best` so far. */
static void add_best(trial_t *trial, uint32_t map, uint32_t rank, uint64_t *best) {
  uint32_t focus = trial->size.focus;
  for (uint32_t tile = 0; tile < trial->size.tiles;) {
    uint32_t count = focus;
    memcpy(trial->keys, best, focus * sizeof *best);
    for (; tile < trial->size.tiles && count < 2 * focus; tile++) {
      trial->keys[count] = key_of(fixed_score(map, rank, tile), rank, tile);
      count += trial->keys[count] > best[focus - 1];
    }
    qsort(trial->keys, count, sizeof *trial->keys, falling);
    memcpy(best, trial->keys, focus * sizeof *best);
  }
}

static mfab_status_t upload(trial_t *trial, void *to, const void *from, size_t bytes) {
  mfab_status_t status = mfab_memory_copy(trial->device, to, from, bytes, trial->stream);
  return status < 0 ? status : mfab_stream_finish(trial->device, trial->stream);
}

static mfab_status_t make_maps(trial_t *trial) {
  uint32_t tiles = trial->size.tiles;
  float *scores = malloc(tiles * sizeof *scores);
  trial->keys = malloc((tiles + trial->size.focus) * sizeof *trial->keys);
  if (!scores || !trial->keys) {
    free(scores);
    mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the scores");
    return MFAB_ERR_MEMORY;
  }
  mfab_status_t status = mfab_memory_alloc(trial->device, MFAB_MEMORY_DEVICE, sizeof *scores * MAPS * tiles,
                                           (void **)&trial->maps);
  for (uint32_t map = 0; status >= 0 && map < MAPS; map++) {
    for (uint32_t rank = 0; rank < trial->ranks; rank++)
      add_best(trial, map, rank, trial->expected[map]);
    for (uint32_t tile = 0; tile < tiles; tile++)
      scores[tile] = (float)fixed_score(map, trial->rank, tile) / (1 << SCORE_BITS);
    status = upload(trial, trial->maps + (size_t)map * tiles, scores, tiles * sizeof *scores);
  }
  add_best(trial, 0, trial->rank, trial->own_best);
  free(scores);
  return status;
}

static void check_decision(trial_t *trial, const mfab_decision_t *decision, uint32_t map) {
  trial->wrong += trial->size.focus - decision->count;
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    uint64_t key = key_of((uint32_t)(choice->score * (1 << SCORE_BITS)), choice->producer, choice->tile);
    trial->wrong += key != trial->expected[map][i] || choice->rank < 0;
  }
}

/* A tile's pixels are at its place in the decision, which is also its tag. */
static mfab_status_t hand_over(trial_t *trial, const mfab_decision_t *decision) {
  uint32_t own = 0;
  for (uint32_t i = 0; i < decision->count; i++) {
    if (decision->choices[i].home != (int)trial->rank)
      continue;
    mfab_item_t *item = &trial->items[own++];
    *item = (mfab_item_t){.tensor = {NULL, {MFAB_DTYPE_UINT, 8, 1}, 1, {0}, {1}}, .tag = i};
    if (trial->pixels) {
      item->tensor.data = trial->pixels + (size_t)i * TILE_BYTES;
      item->tensor.shape[0] = TILE_BYTES;
    }
  }
  return mfab_round_hand_over(trial->rounds, trial->items, own, NULL, trial->stream);
}

/* Sees the tiles through their workers. */
static mfab_status_t settle(trial_t *trial) {
  mfab_status_t status = MFAB_OK;
  mfab_ftm_t *focus = mfab_fabric_focus(trial->fabric);
  while (status >= 0 && (status = mfab_rounds_try_settle(trial->rounds)) == MFAB_EMPTY) {
    uint32_t popped = 0;
    status = mfab_ftm_try_pop_bulk(focus, trial->leases, MOST_FOCUS, &popped, trial->stream);
    if (status == MFAB_OK)
      status = mfab_ftm_release_bulk(focus, trial->leases, popped, NULL, trial->stream);
    else
      (void)sched_yield();
  }
  return status;
}

static mfab_status_t time_round(trial_t *trial, uint32_t repeat, double *time_us) {
  const mfab_decision_t *decision = NULL;
  uint32_t map = repeat % MAPS;
  double start_us = now_us();
  mfab_status_t status =
      mfab_round_close_scores(trial->rounds, trial->maps + (size_t)map * trial->size.tiles, 0, trial->stream);
  if (status < 0 || (status = mfab_round_decide(trial->rounds, &decision)) < 0)
    return status;
  *time_us = now_us() - start_us;
  check_decision(trial, decision, map);
  status = hand_over(trial, decision);
  return status < 0 ? status : settle(trial);
}

static mfab_status_t signal_scores(trial_t *trial, const bench_observer_t *observer) {
  mfab_pbm_t *signals = mfab_rounds_signals(trial->rounds);
#if MAILFAB_HAS_CUDA
  if (trial->on_gpu)
    return bench_signal_on_gpu(observer, signals, trial->stream);
#endif
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < bench_signal_count(observer); i++) {
    mfab_signal_t record = bench_signal(observer, i);
    status = mfab_pbm_try_push(signals, &record, sizeof record, &(uint64_t){0}, trial->stream);
  }
  return status;
}

static mfab_status_t pop_leases(trial_t *trial, const mfab_decision_t *decision, uint32_t *count) {
  uint32_t due = 0;
  for (uint32_t i = 0; i < decision->count; i++)
    due += decision->choices[i].rank == (int)trial->rank;
  mfab_status_t status = MFAB_OK;
  for (uint32_t popped = 0; status >= 0 && *count < due; *count += popped) {
    popped = 0;
    status = mfab_fabric_wait_focus(trial->fabric);
    if (status >= 0)
      status = mfab_ftm_try_pop_bulk(mfab_fabric_focus(trial->fabric), trial->leases + *count, due - *count,
                                     &popped, trial->stream);
  }
  return status;
}

/* Each lease is the tile that the decision gave this rank, and ends with the byte that its home put there. */
static mfab_status_t check_leases(trial_t *trial, const mfab_decision_t *decision, uint32_t count) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < count; i++) {
    const mfab_item_t *item = &trial->leases[i].item;
    const mfab_choice_t *choice = &decision->choices[item->tag % decision->count];
    uint8_t last = 0;
    if (i == decision->round % count) /* a copy for each would outlast the round */
      status = upload(trial, &last, (const uint8_t *)item->tensor.data + TILE_BYTES - 1, 1);
    trial->wrong += choice->rank != (int)trial->rank || choice->tile != item->tile ||
                    choice->home != item->origin ||
                    (i == decision->round % count && last != (uint8_t)(item->tag + choice->producer));
  }
  return status;
}

static mfab_status_t time_whole_round(trial_t *trial, uint32_t repeat, double *time_us) {
  const mfab_decision_t *decision = NULL;
  uint32_t map = repeat % MAPS;
  uint32_t count = 0;
  bench_observer_t observer = {trial->maps + (size_t)map * trial->size.tiles, trial->size.tiles, trial->rank,
                               repeat};
  double start_us = now_us();
  mfab_status_t status = signal_scores(trial, &observer);
  if (status >= 0)
    status = mfab_round_close(trial->rounds, bench_signal_count(&observer), 0, trial->stream);
  if (status >= 0)
    status = mfab_round_decide(trial->rounds, &decision);
  if (!decision)
    return status;
  status = hand_over(trial, decision);
  if (status >= 0)
    status = pop_leases(trial, decision, &count);
  *time_us = now_us() - start_us;
  check_decision(trial, decision, map);
  if (status >= 0)
    status = check_leases(trial, decision, count);
  if (status >= 0 && count > 0)
    status =
        mfab_ftm_release_bulk(mfab_fabric_focus(trial->fabric), trial->leases, count, NULL, trial->stream);
  return status < 0 ? status : settle(trial);
}

static mfab_status_t make_pixels(trial_t *trial) {
  mfab_pool_t *pool = NULL;
  mfab_status_t status =
      mfab_fabric_create_pool(trial->fabric, (size_t)trial->size.focus * TILE_BYTES, 1, &pool);
  if (status >= 0)
    status = mfab_pool_try_acquire(pool, (void **)&trial->pixels, trial->stream);
  for (uint32_t i = 0; status >= 0 && i < trial->size.focus; i++)
    status = mfab_memory_fill(trial->device, trial->pixels + (size_t)i * TILE_BYTES,
                              (uint8_t)(i + trial->rank), TILE_BYTES, trial->stream);
  trial->pool = pool;
  return status < 0 ? status : gpu_use(trial->device);
}

static void make_keys(trial_t *trial) {
  for (uint32_t tile = 0; tile < trial->size.tiles; tile++)
    trial->keys[tile] = key_of(fixed_score(0, trial->rank, tile), trial->rank, tile);
}

static mfab_status_t time_qsort(trial_t *trial, uint32_t repeat, double *time_us) {
  (void)repeat;
  make_keys(trial);
  double start_us = now_us();
  qsort(trial->keys, trial->size.tiles, sizeof *trial->keys, falling);
  *time_us = now_us() - start_us;
  trial->wrong += memcmp(trial->keys, trial->own_best, trial->size.focus * sizeof *trial->keys) != 0;
  return MFAB_OK;
}

#if MAILFAB_HAS_CUDA
static mfab_status_t prepare_radix_sort(trial_t *trial) {
  bench_sort_t *sort = &trial->sort;
  mfab_device_t *device = trial->device;
  size_t bytes = trial->size.tiles * sizeof *sort->keys;
  *sort = (bench_sort_t){.count = trial->size.tiles,
                         .key_bits = SCORE_BITS + RANK_BITS + TILE_BITS,
                         .wanted = trial->size.focus};
  make_keys(trial);
  mfab_status_t status = gpu_use(device);
  if (status < 0 || (status = bench_sort_on_gpu(sort, trial->stream)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, bytes, (void **)&sort->keys)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, bytes, (void **)&sort->sorted)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sort->scratch_bytes, &sort->scratch)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, sizeof trial->own_best, (void **)&sort->best)) <
          0)
    return status;
  return upload(trial, sort->keys, trial->keys, bytes);
}

static mfab_status_t time_radix_sort(trial_t *trial, uint32_t repeat, double *time_us) {
  mfab_status_t status = repeat == 0 ? prepare_radix_sort(trial) : MFAB_OK;
  double start_us = now_us();
  if (status < 0 || (status = bench_sort_on_gpu(&trial->sort, trial->stream)) < 0)
    return status;
  *time_us = now_us() - start_us;
  trial->wrong += memcmp(trial->sort.best, trial->own_best, trial->size.focus * sizeof *trial->keys) != 0;
  return MFAB_OK;
}
#endif

typedef mfab_status_t (*timing_t)(trial_t *trial, uint32_t repeat, double *time_us);

/* The ranks start each repeat together, and its time is that of the slowest. */
static mfab_status_t repeat_timing(trial_t *trial, timing_t time_one, uint32_t warm_ups) {
  mfab_status_t status = MFAB_OK;
  double times_us[MFAB_MAX_RANKS];
  for (uint32_t repeat = 0; status >= 0 && repeat < warm_ups + trial->repeats; repeat++) {
    double own_us = 0;
    if ((status = mfab_fabric_agree(trial->fabric, time_one(trial, repeat, &own_us))) >= 0 &&
        (status = mfab_fabric_allgather(trial->fabric, &own_us, sizeof own_us, times_us)) >= 0 &&
        repeat >= warm_ups)
      trial->times_us[repeat - warm_ups] = bench_quantile(times_us, trial->ranks, 1);
  }
  return status;
}

static mfab_status_t measure(bench_t *bench, trial_t *trial, bool on_gpu) {
  mfab_producer_t producer = {.id = trial->rank, .tiles = trial->size.tiles};
  mfab_rounds_options_t options = {
      .size = sizeof options, .producers = &producer, .producer_count = 1, .focus = trial->size.focus};
  bench_row_t row = {.unit = "us", .baseline = on_gpu ? "CUB radix sort" : "qsort"};
  (void)snprintf(row.name, sizeof row.name, "%s", trial->size.name);
  mfab_status_t status = make_maps(trial);
  status = mfab_fabric_agree(trial->fabric, status >= 0 && trial->size.whole ? make_pixels(trial) : status);
  if (status < 0 || (status = mfab_rounds_create(trial->fabric, &options, &trial->rounds)) < 0 ||
      (status = repeat_timing(trial, trial->size.whole ? time_whole_round : time_round, WARM_UPS)) < 0 ||
      (status = mfab_rounds_destroy(trial->rounds)) < 0)
    return status;
  row.value = row.p50_us = bench_quantile(trial->times_us, trial->repeats, 0.5);
  row.p95_us = bench_quantile(trial->times_us, trial->repeats, 0.95);
  row.p99_us = bench_quantile(trial->times_us, trial->repeats, 0.99);

  timing_t baseline = time_qsort;
#if MAILFAB_HAS_CUDA
  baseline = on_gpu ? time_radix_sort : baseline;
#endif
  uint64_t wrong[MFAB_MAX_RANKS];
  if ((status = repeat_timing(trial, baseline, on_gpu ? WARM_UPS : 0)) < 0 ||
      (status = mfab_fabric_allgather(trial->fabric, &trial->wrong, sizeof trial->wrong, wrong)) < 0)
    return status;
  row.baseline_value = bench_quantile(trial->times_us, trial->repeats, 0.5);
  for (uint32_t rank = 0; rank < trial->ranks; rank++)
    row.wrong += wrong[rank];
  return bench_report(bench, &row);
}

static mfab_status_t run_trial(bench_t *bench, mfab_fabric_t *fabric, round_size_t size) {
  mfab_device_t *device = mfab_fabric_device(fabric);
  mfab_device_info_t info = {.size = sizeof info};
  trial_t *trial = calloc(1, sizeof *trial);
  if (!trial)
    return mfab_fabric_abort(fabric, mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the benchmark"));
  trial->fabric = fabric;
  trial->device = device;
  trial->size = size;
  trial->rank = (uint32_t)mfab_fabric_rank(fabric);
  trial->ranks = (uint32_t)mfab_fabric_ranks(fabric);
  mfab_status_t status = mfab_device_get_info(device, &info);
  bool on_gpu = info.backend == MFAB_BACKEND_CUDA;
  trial->on_gpu = on_gpu;
  trial->repeats = (on_gpu ? MOST_REPEATS : MOST_REPEATS / 50) / (bench->quick ? 5 : 1);
  if (status >= 0 && (status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &trial->stream)) >= 0) {
    status = measure(bench, trial, on_gpu);
    if (trial->pixels)
      status = first_error(status, mfab_pool_release(trial->pool, trial->pixels, trial->stream));
    status = first_error(status, mfab_stream_destroy(device, trial->stream));
  }
  void *on_device[] = {trial->maps, trial->sort.keys, trial->sort.sorted, trial->sort.scratch};
  for (size_t i = 0; i < sizeof on_device / sizeof on_device[0]; i++)
    status = first_error(status, mfab_memory_free(device, MFAB_MEMORY_DEVICE, on_device[i]));
  status = first_error(status, mfab_memory_free(device, MFAB_MEMORY_PINNED, trial->sort.best));
  free(trial->keys);
  free(trial);
  return status;
}

mfab_status_t bench_consensus(bench_t *bench) {
  mfab_fabric_options_t options = bench->options;
  mfab_fabric_t *fabric = NULL;
  options.size = sizeof options;
  options.focus_capacity = MOST_FOCUS * MFAB_INSIGHT_LAG;
  mfab_status_t status = mfab_fabric_open(&options, &fabric);
  if (status < 0)
    return status;
  bool alone = mfab_fabric_ranks(fabric) == 1;
  if (alone)
    status = run_trial(bench, fabric, (round_size_t){"round.small", 256, 4096, false});
  if (status >= 0)
    status =
        run_trial(bench, fabric,
                  (round_size_t){alone ? "round.large" : "round.ranks", MOST_FOCUS, 1U << TILE_BITS, false});
  if (status >= 0 && !alone)
    status = run_trial(bench, fabric, (round_size_t){"round.whole", 256, 65536, true});
  return first_error(status, mfab_fabric_close(fabric));
}
