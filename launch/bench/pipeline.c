/* Times the way from frames in device memory to signal records in a mailbox, and then a whole cycle. */
#include "launch/bench/pipeline.h"
#include "launch/now.h"

#include <stdlib.h>
#include <string.h>

static const view_t views[] = {
    {.name = "signals"},
    {.name = "signals.tile32", .tile = 32},
    {.name = "signals.unaligned", .skew = 1},
    {.name = "signals.crops", .crop_width = 64, .crop_height = 128},
};

typedef struct trial {
  site_t *site;
  watcher_t watcher;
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
  const mfab_camera_info_t *camera = &trial->watcher.camera;
  uint64_t right = 0;
  memset(trial->seen, 0, trial->count * sizeof *trial->seen);
  for (const mfab_signal_t *record = trial->records; record < trial->records + popped; record++) {
    if (record->round != round || record->producer >= trial->site->cameras ||
        record->first_tile >= camera->tiles)
      continue;
    uint32_t left = camera->tiles - record->first_tile;
    bool *seen = &trial->seen[record->producer * camera->records + record->first_tile / TILES_PER_RECORD];
    const float *expected = watcher_expects(&trial->watcher, round, record->producer, record->first_tile);
    right += !*seen && record->tiles == (left < TILES_PER_RECORD ? left : TILES_PER_RECORD) &&
             memcmp((const void *)record->scores, (const void *)expected,
                    sizeof *expected * record->tiles * MFAB_VISION_OBSERVERS) == 0;
    *seen = true;
  }
  trial->wrong += trial->count - right;
}

static mfab_status_t time_signals(trial_t *trial) {
  site_t *site = trial->site;
  mfab_status_t status =
      mfab_pbm_subscribe(trial->signals, MFAB_DELIVERY_RELIABLE, &trial->reader, site->stream);
  for (uint32_t round = 0; status >= 0 && round < SITE_WARM_UPS + trial->repeats; round++) {
    uint64_t records = 0;
    double start_us = now_us();
    if ((status = watcher_observe(&trial->watcher, site, round, trial->signals, &records)) < 0 ||
        (status = mfab_stream_finish(site->device, site->stream)) < 0)
      return status;
    if (round >= SITE_WARM_UPS)
      site->times_us[round - SITE_WARM_UPS] = now_us() - start_us;
    if ((status =
             mfab_pbm_try_pop_bulk(trial->reader, trial->records, trial->count, &records, site->stream)) >= 0)
      check_records(trial, round, records);
  }
  return status;
}

static mfab_status_t measure_signals(bench_t *bench, trial_t *trial) {
  site_t *site = trial->site;
  trial->count = site->cameras * trial->watcher.camera.records;
  trial->records = malloc(trial->count * sizeof *trial->records);
  trial->seen = malloc(trial->count * sizeof *trial->seen);
  if (!trial->records || !trial->seen)
    return mfab_fail(MFAB_ERR_MEMORY, "out of host memory for the records");
  mfab_pbm_options_t mailbox = {.size = sizeof mailbox, .capacity = trial->count};
  mfab_status_t status = mfab_pbm_create(site->device, &mailbox, &trial->signals);
  if (status < 0)
    return status;
  status = time_signals(trial);
  if ((status = earlier_error(status, mfab_pbm_destroy(trial->signals))) < 0)
    return status;
  bench_row_t row = site_row(site, trial->watcher.view.name, trial->repeats, trial->wrong);
  return bench_report(bench, &row);
}

static mfab_status_t run_signals(bench_t *bench, site_t *site, view_t view) {
  trial_t trial = {.site = site, .repeats = site->repeats / 8};
  mfab_status_t status = watcher_open(&trial.watcher, site, view, SITE_WARM_UPS + trial.repeats);
  if (status >= 0)
    status = measure_signals(bench, &trial);
  free(trial.records);
  free(trial.seen);
  return watcher_close(&trial.watcher, status);
}

mfab_status_t bench_pipeline(bench_t *bench) {
  mfab_fabric_options_t options = bench->options;
  site_t site = {0};
  options.size = sizeof options;
  options.focus_capacity = SITE_MOST_FOCUS * MFAB_INSIGHT_LAG;
  mfab_status_t status = mfab_fabric_open(&options, &site.fabric);
  if (status < 0)
    return status;
  if (mfab_fabric_ranks(site.fabric) > 1) {
    (void)mfab_fabric_close(site.fabric); /* the usage is the error to tell */
    return mfab_fail(MFAB_ERR_ARGUMENT, "bench pipeline times one rank; start it without mpirun");
  }
  status = site_open(&site, bench->quick);
  for (size_t i = 0; status >= 0 && i < sizeof views / sizeof *views; i++)
    status = run_signals(bench, &site, views[i]);
  if (status >= 0 && (status = pipeline_cycle(bench, &site, false)) >= 0)
    status = pipeline_cycle(bench, &site, true);
  status = site_close(&site, status);
  return earlier_error(status, mfab_fabric_close(site.fabric));
}
