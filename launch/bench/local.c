/* mailfab bench local: its set-up, its data and timers, and the bulk rows. */
#include "launch/bench/local.h"

#include <stdio.h>

enum { MOST_SUBSCRIPTIONS = 4 };

mfab_status_t local_fill(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id) {
  if (local->on_gpu)
    return ON_GPU(local_gpu_fill(local, record_bytes, records, first_id));
  word_t *to = local->source;
  for (uint32_t record = 0; record < records; record++)
    for (uint32_t place = 0; place < record_bytes / sizeof *to; place++)
      *to++ = word_of(first_id + record, place);
  return MFAB_OK;
}

mfab_status_t local_check(local_t *local, uint32_t record_bytes, uint64_t records, uint32_t first_id,
                          uint64_t *wrong) {
  if (local->on_gpu)
    return ON_GPU(local_gpu_check(local, record_bytes, records, first_id, wrong));
  const word_t *from = local->sink;
  for (uint32_t record = 0; record < records; record++) {
    bool right = true;
    for (uint32_t place = 0; place < record_bytes / sizeof *from; place++)
      right &= word_is(*from++, first_id + record, place);
    *wrong += !right;
  }
  return MFAB_OK;
}

mfab_status_t local_start_timer(local_t *local, double *timer) {
  *timer = now_us();
  return local->on_gpu ? ON_GPU(local_gpu_start_timer(local)) : MFAB_OK;
}

mfab_status_t local_stop_timer(local_t *local, double *timer) {
  *timer = now_us() - *timer;
  return local->on_gpu ? ON_GPU(local_gpu_stop_timer(local, timer)) : MFAB_OK;
}

mfab_status_t local_report_rate(local_t *local, const char *name, uint32_t record_bytes, uint64_t records,
                                double *times_us, uint64_t wrong) {
  double copies_us[MOST_REPEATS];
  mfab_status_t status = MFAB_OK;
  for (int repeat = 0; status >= 0 && repeat < local->repeats; repeat++)
    if ((status = local_start_timer(local, &copies_us[repeat])) >= 0 &&
        (status = mfab_memory_copy(local->device, local->sink, local->source, local->bytes, local->stream)) >=
            0)
      status = local_stop_timer(local, &copies_us[repeat]);
  if (status < 0)
    return status;
  size_t repeats = (size_t)local->repeats;
  bench_row_t row = {.value = (double)records / bench_quantile(times_us, repeats, 0.5),
                     .unit = "M/s",
                     .baseline = local->on_gpu ? "device-to-device copy" : "memcpy",
                     .baseline_value =
                         (double)local->bytes / record_bytes / bench_quantile(copies_us, repeats, 0.5),
                     .wrong = wrong};
  (void)snprintf(row.name, sizeof row.name, "%s", name);
  return bench_report(local->bench, &row);
}

typedef struct bulk {
  mfab_pbm_t *pbm;
  mfab_subscription_t *subscriptions[MOST_SUBSCRIPTIONS];
  int subscription_count;
  uint32_t record_bytes;
  uint64_t records;
  uint64_t wrong;
} bulk_t;

/* One lap with new data. `*pop_us` is for all the subscriptions together. */
static mfab_status_t time_lap(local_t *local, bulk_t *bulk, uint32_t first_id, double *push_us,
                              double *pop_us) {
  mfab_status_t status = local_fill(local, bulk->record_bytes, bulk->records, first_id);
  if (status < 0 || (status = local_start_timer(local, push_us)) < 0 ||
      (status = mfab_pbm_try_push_bulk(bulk->pbm, local->source, bulk->record_bytes, bulk->records,
                                       local->counts, local->stream)) < 0 ||
      (status = local_stop_timer(local, push_us)) < 0)
    return status;
  *pop_us = 0;
  for (int i = 0; status >= 0 && i < bulk->subscription_count; i++) {
    double timer = 0;
    if ((status = mfab_memory_fill(local->device, local->sink, 0, local->bytes, local->stream)) >= 0 &&
        (status = local_start_timer(local, &timer)) >= 0 &&
        (status = mfab_pbm_try_pop_bulk(bulk->subscriptions[i], local->sink, bulk->records, local->counts,
                                        local->stream)) >= 0 &&
        (status = local_stop_timer(local, &timer)) >= 0)
      status = local_check(local, bulk->record_bytes, bulk->records, first_id, &bulk->wrong);
    *pop_us += timer;
  }
  return status;
}

static mfab_status_t bench_bulk(local_t *local, uint32_t record_bytes, int subscriptions,
                                const char *suffix) {
  bulk_t bulk = {.subscription_count = subscriptions,
                 .record_bytes = record_bytes,
                 .records = local->bytes / record_bytes};
  mfab_pbm_options_t options = {sizeof options, bulk.records, record_bytes};
  double push_us[MOST_REPEATS];
  double pop_us[MOST_REPEATS];
  char names[2][48];
  mfab_status_t status = mfab_pbm_create(local->device, &options, &bulk.pbm);
  if (status < 0)
    return status;
  for (int i = 0; status >= 0 && i < subscriptions; i++)
    status = mfab_pbm_subscribe(bulk.pbm, MFAB_DELIVERY_RELIABLE, &bulk.subscriptions[i], local->stream);
  for (int repeat = 0; status >= 0 && repeat < local->repeats; repeat++)
    status = time_lap(local, &bulk, (uint32_t)repeat * 7919, &push_us[repeat], &pop_us[repeat]);
  (void)snprintf(names[0], sizeof names[0], "pbm.push_bulk%s", suffix);
  (void)snprintf(names[1], sizeof names[1], "pbm.pop_bulk%s", suffix);
  if (status >= 0 &&
      (status = local_report_rate(local, names[0], record_bytes, bulk.records, push_us, bulk.wrong)) >= 0)
    status = local_report_rate(local, names[1], record_bytes, bulk.records * (uint64_t)subscriptions, pop_us,
                               bulk.wrong);
  mfab_status_t destroyed = mfab_pbm_destroy(bulk.pbm);
  return status < 0 ? status : destroyed;
}

static mfab_status_t set_up(local_t *local) {
  mfab_device_t *device = local->device;
  mfab_status_t status = mfab_device_get_info(device, &local->info);
  local->on_gpu = local->info.backend == MFAB_BACKEND_CUDA;
  local->repeats = local->bench->quick ? 3 : local->on_gpu ? MOST_REPEATS : 7;
  local->bytes = (size_t)(local->bench->quick ? 16 : local->on_gpu ? 1024 : 256) << 20;
  if (status < 0 || (status = gpu_use(device)) < 0 ||
      (status = mfab_stream_create(device, MFAB_STREAM_PERIPHERAL, &local->stream)) < 0 ||
      (status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &local->other_stream)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, local->bytes, &local->source)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, local->bytes, &local->sink)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, 256, (void **)&local->counts)) < 0)
    return status;
  return local->on_gpu ? ON_GPU(local_gpu_open(local)) : MFAB_OK;
}

static mfab_status_t run_rows(local_t *local) {
  mfab_status_t status = bench_bulk(local, 128, 1, "");
  if (status < 0 || (status = bench_bulk(local, 256, 1, ".256B")) < 0 ||
      (status = bench_bulk(local, 128, MOST_SUBSCRIPTIONS, ".4subs")) < 0 ||
      (local->on_gpu && (status = ON_GPU(local_bench_kernels(local))) < 0))
    return status;
  return local_bench_host_calls(local);
}

mfab_status_t bench_local(bench_t *bench) {
  mfab_device_options_t options = {sizeof options, bench->options.backend, 0, bench->options.timeout_s};
  local_t local = {.bench = bench, .info.size = sizeof local.info};
  if (mfab_launcher_rank() != 0) /* more ranks would only disturb the one that measures */
    return MFAB_OK;
  mfab_status_t status = mfab_device_open(&options, &local.device);
  if (status < 0)
    return status;
  if ((status = set_up(&local)) >= 0)
    status = run_rows(&local);
#if MAILFAB_HAS_CUDA
  local_gpu_close(&local);
#endif
  /* A device that fails to free these also fails mfab_device_close, which reports it. */
  (void)mfab_memory_free(local.device, MFAB_MEMORY_DEVICE, local.source);
  (void)mfab_memory_free(local.device, MFAB_MEMORY_DEVICE, local.sink);
  (void)mfab_memory_free(local.device, MFAB_MEMORY_PINNED, local.counts);
  (void)mfab_stream_destroy(local.device, local.stream);
  (void)mfab_stream_destroy(local.device, local.other_stream);
  mfab_status_t closed = mfab_device_close(local.device);
  return status < 0 ? status : closed;
}
