/* Times the way from frames in device memory to signal records in a mailbox, and then a whole cycle. */
#include "launch/bench/pipeline.h"
#include "launch/now.h"

#include <stdlib.h>
#include <string.h>

static const tiling_t tilings[] = {
    {.name = "signals"},
    {.name = "signals.nv12", .format = MFAB_PIXELS_NV12},
    {.name = "signals.tile32", .tile = 32},
    {.name = "signals.unaligned", .skew = 1},
    {.name = "signals.crops", .crop_width = 64, .crop_height = 128},
};

typedef struct trial {
  workload_t *workload;
  scorer_t scorer;
  uint32_t repeats;
  mfab_pbm_t *signals;
  mfab_subscription_t *reader;
  mfab_signal_t *records;
  bool *seen; /* for each record of a round */
  uint64_t count;
  uint64_t wrong;
} trial_t;

/* Each record must come once, with the CPU backend's bits. */
static void check_records(trial_t *trial, uint32_t round, uint64_t popped) {
  enum { TILES_PER_RECORD = MFAB_SIGNAL_SCORES / MFAB_VISION_OBSERVERS };
  const mfab_camera_info_t *camera = &trial->scorer.camera;
  uint64_t right = 0;
  memset(trial->seen, 0, trial->count * sizeof *trial->seen);
  for (const mfab_signal_t *record = trial->records; record < trial->records + popped; record++) {
    if (record->round != round || record->producer >= trial->workload->cameras ||
        record->first_tile >= camera->tiles)
      continue;
    uint32_t left = camera->tiles - record->first_tile;
    bool *seen = &trial->seen[record->producer * camera->records + record->first_tile / TILES_PER_RECORD];
    const float *expected = scorer_expected(&trial->scorer, round, record->producer, record->first_tile);
    right += !*seen && record->tiles == (left < TILES_PER_RECORD ? left : TILES_PER_RECORD) &&
             memcmp((const void *)record->scores, (const void *)expected,
                    sizeof *expected * record->tiles * MFAB_VISION_OBSERVERS) == 0;
    *seen = true;
  }
  trial->wrong += trial->count - right;
}

static mfab_status_t time_signals(trial_t *trial) {
  workload_t *workload = trial->workload;
  mfab_status_t status =
      mfab_pbm_subscribe(trial->signals, MFAB_DELIVERY_RELIABLE, &trial->reader, workload->stream);
  for (uint32_t round = 0; status >= 0 && round < WORKLOAD_WARM_UPS + trial->repeats; round++) {
    uint64_t records = 0;
    double start_us = now_us();
    if ((status = scorer_observe(&trial->scorer, workload, round, trial->signals, &records)) < 0 ||
        (status = mfab_stream_finish(workload->device, workload->stream)) < 0)
      return status;
    if (round >= WORKLOAD_WARM_UPS)
      workload->times_us[round - WORKLOAD_WARM_UPS] = now_us() - start_us;
    if ((status = mfab_pbm_try_pop_bulk(trial->reader, trial->records, trial->count, &records,
                                        workload->stream)) >= 0)
      check_records(trial, round, records);
  }
  return status;
}

static mfab_status_t measure_signals(bench_t *bench, trial_t *trial) {
  workload_t *workload = trial->workload;
  trial->count = workload->cameras * trial->scorer.camera.records;
  trial->records = malloc(trial->count * sizeof *trial->records);
  trial->seen = malloc(trial->count * sizeof *trial->seen);
  if (!trial->records || !trial->seen)
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the records");
  mfab_pbm_options_t mailbox = {.size = sizeof mailbox, .capacity = trial->count};
  mfab_status_t status = mfab_pbm_create(workload->device, &mailbox, &trial->signals);
  if (status < 0)
    return status;
  status = time_signals(trial);
  if ((status = first_error(status, mfab_pbm_destroy(trial->signals))) < 0)
    return status;
  bench_row_t row = workload_row(workload, trial->scorer.tiling.name, trial->repeats, trial->wrong);
  if (trial->scorer.tiling.format == MFAB_PIXELS_NV12)
    row.baseline_value = workload->whole_copy_us;
  return bench_report(bench, &row);
}

static mfab_status_t run_signals(bench_t *bench, workload_t *workload, tiling_t tiling) {
  trial_t trial = {.workload = workload, .repeats = workload->repeats / 8};
  mfab_status_t status = scorer_open(&trial.scorer, workload, tiling, WORKLOAD_WARM_UPS + trial.repeats);
  if (status >= 0)
    status = measure_signals(bench, &trial);
  free(trial.records);
  free(trial.seen);
  return scorer_close(&trial.scorer, status);
}

mfab_status_t bench_pipeline(bench_t *bench) {
  mfab_fabric_options_t options = bench->options;
  workload_t workload = {0};
  options.size = sizeof options;
  options.focus_capacity = WORKLOAD_MOST_FOCUS * MFAB_INSIGHT_LAG;
  mfab_status_t status = mfab_fabric_open(&options, &workload.fabric);
  if (status < 0)
    return status;
  if (mfab_fabric_ranks(workload.fabric) > 1) {
    (void)mfab_fabric_close(workload.fabric); /* the usage is the error to tell */
    return mfab_fail(MFAB_ERR_ARGUMENT, "bench pipeline times one rank; start it without mpirun");
  }
  status = workload_open(&workload, bench->quick);
  for (size_t i = 0; status >= 0 && i < sizeof tilings / sizeof *tilings; i++)
    status = run_signals(bench, &workload, tilings[i]);
  if (status >= 0 && (status = pipeline_cycle(bench, &workload, false)) >= 0)
    status = pipeline_cycle(bench, &workload, true);
  status = workload_close(&workload, status);
  return first_error(status, mfab_fabric_close(workload.fabric));
}
