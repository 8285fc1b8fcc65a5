/* The rows that a host loop drives: single records through a writer, and focus handoffs. */
#include "launch/bench/local.h"

#include <stdio.h>

enum {
  RECORD_BYTES = 128,
  RECORD_WORDS = RECORD_BYTES / sizeof(word_t),
  WRITER_RECORDS = 4096,
  FLUSH_EVERY = 1024,
  STAGED_BATCHES = WRITER_RECORDS / FLUSH_EVERY,
  HANDOFFS = 200,
};

/* The time runs until the last record is in the mailbox. */
static mfab_status_t time_writer(local_t *local, mfab_pbm_writer_t *writer, uint32_t records,
                                 uint32_t first_id, double *elapsed_us) {
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t i = 0; status >= 0 && i < records; i++) {
    word_t record[RECORD_WORDS];
    for (uint32_t place = 0; place < RECORD_WORDS; place++)
      record[place] = word_of(first_id + i, place);
    while ((status = mfab_pbm_writer_try_push(writer, record, sizeof record)) == MFAB_FULL)
      if (now_us() - start_us > local->info.timeout_s * 1e6)
        return mfab_fail(MFAB_ERR_TIMEOUT, "the writer's flushes did not finish");
    if (status >= 0 && ((i + 1) % FLUSH_EVERY == 0 || i + 1 == records))
      status = mfab_pbm_writer_flush(writer, local->stream);
  }
  if (status >= 0)
    status = mfab_stream_finish(local->device, local->stream);
  *elapsed_us = now_us() - start_us;
  return status;
}

/* What a program does without a writer: it fills batches in pinned memory, and uploads each with one copy. */
typedef struct staging {
  word_t *records;
  mfab_event_t uploaded[STAGED_BATCHES];
} staging_t;

static mfab_status_t upload_batch(local_t *local, const staging_t *staging, uint32_t batch,
                                  uint32_t first_id) {
  size_t words = (size_t)FLUSH_EVERY * RECORD_WORDS;
  word_t *staged = staging->records + batch % STAGED_BATCHES * words;
  mfab_event_t uploaded = staging->uploaded[batch % STAGED_BATCHES];
  mfab_status_t status = mfab_event_finish(local->device, uploaded);
  if (status < 0)
    return status;
  for (uint32_t i = 0; i < FLUSH_EVERY; i++)
    for (uint32_t place = 0; place < RECORD_WORDS; place++)
      staged[i * RECORD_WORDS + place] = word_of(first_id + batch * FLUSH_EVERY + i, place);
  status = mfab_memory_copy(local->device, (word_t *)local->sink + batch * words, staged,
                            words * sizeof *staged, local->stream);
  return status < 0 ? status : mfab_event_record(local->device, uploaded, local->stream);
}

/* The time runs until the last record is in the sink. */
static mfab_status_t time_uploads(local_t *local, const staging_t *staging, uint32_t records,
                                  uint32_t first_id, double *elapsed_us) {
  mfab_status_t status = MFAB_OK;
  double start_us = now_us();
  for (uint32_t batch = 0; status >= 0 && batch < records / FLUSH_EVERY; batch++)
    status = upload_batch(local, staging, batch, first_id);
  if (status >= 0)
    status = mfab_stream_finish(local->device, local->stream);
  *elapsed_us = now_us() - start_us;
  return status;
}

static mfab_status_t measure_uploads(local_t *local, uint32_t records, bench_row_t *row) {
  double times_us[MOST_REPEATS];
  staging_t staging = {0};
  mfab_status_t status =
      mfab_memory_alloc(local->device, MFAB_MEMORY_PINNED, sizeof(word_t) * RECORD_WORDS * WRITER_RECORDS,
                        (void **)&staging.records);
  for (int i = 0; status >= 0 && i < STAGED_BATCHES; i++)
    status = mfab_event_create(local->device, &staging.uploaded[i]);
  for (uint32_t repeat = 0; status >= 0 && repeat < (uint32_t)local->repeats; repeat++) {
    status = time_uploads(local, &staging, records, repeat * records, &times_us[repeat]);
    if (status >= 0)
      status = local_check(local, RECORD_BYTES, records, repeat * records, &row->wrong);
  }
  if (status >= 0)
    row->baseline_value = records / bench_quantile(times_us, (size_t)local->repeats, 0.5);
  for (int i = 0; i < STAGED_BATCHES; i++)
    status = first_error(status, mfab_event_destroy(local->device, staging.uploaded[i]));
  return first_error(status, mfab_memory_free(local->device, MFAB_MEMORY_PINNED, staging.records));
}

static mfab_status_t measure_writer(local_t *local, mfab_pbm_t *pbm, uint32_t records, bench_row_t *row) {
  double times_us[MOST_REPEATS];
  mfab_subscription_t *subscription = NULL;
  mfab_pbm_writer_t *writer = NULL;
  mfab_status_t status = mfab_pbm_subscribe(pbm, MFAB_DELIVERY_RELIABLE, &subscription, local->stream);
  if (status >= 0)
    status = mfab_pbm_writer_create(pbm, WRITER_RECORDS, &writer);
  if (status < 0)
    return status;
  for (uint32_t repeat = 0; status >= 0 && repeat < (uint32_t)local->repeats; repeat++) {
    status = time_writer(local, writer, records, repeat * records, &times_us[repeat]);
    if (status >= 0)
      status = mfab_pbm_try_pop_bulk(subscription, local->sink, records, local->counts, local->stream);
    if (status >= 0)
      status = local_check(local, RECORD_BYTES, records, repeat * records, &row->wrong);
  }
  if (status >= 0)
    row->value = records / bench_quantile(times_us, (size_t)local->repeats, 0.5);
  return first_error(status, mfab_pbm_writer_destroy(writer));
}

static mfab_status_t bench_host_push(local_t *local) {
  uint32_t records = local->bench->quick ? 1 << 14 : 1 << 18;
  bench_row_t row = {"pbm.host_push", .unit = "M/s",
                     .baseline = "one copy from pinned memory for each batch"};
  mfab_pbm_options_t options = {sizeof options, records, RECORD_BYTES};
  mfab_pbm_t *pbm = NULL;
  mfab_status_t status = mfab_pbm_create(local->device, &options, &pbm);
  if (status < 0)
    return status;
  status = measure_writer(local, pbm, records, &row);
  status = first_error(status, mfab_pbm_destroy(pbm));
  if (status >= 0)
    status = measure_uploads(local, records, &row);
  return status < 0 ? status : bench_report(local->bench, &row);
}

static void count_release(void *count, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)item;
  (void)insight;
  *(uint64_t *)count += outcome == MFAB_OUTCOME_RELEASED;
}

/* The time covers the three calls, and the owner's callbacks once the streams have been let go. */
static mfab_status_t time_handoffs(local_t *local, mfab_ftm_t *ftm, mfab_item_t *item, uint64_t *released,
                                   double *each_us, uint64_t *wrong) {
  mfab_owner_t owner = {count_release, released};
  mfab_lease_t lease = {0};
  mfab_status_t status = local->on_gpu ? ON_GPU(local_gpu_occupy(local, true)) : MFAB_OK;
  *released = 0;
  double start_us = now_us();
  for (item->tag = 0; status >= 0 && item->tag < HANDOFFS; item->tag++) {
    if ((status = mfab_ftm_try_push(ftm, item, &owner, local->stream)) >= 0 &&
        (status = mfab_ftm_try_pop(ftm, &lease, local->other_stream)) >= 0)
      status = mfab_ftm_release(ftm, &lease, MFAB_NO_INSIGHT, local->other_stream);
    *wrong += lease.item.tensor.data != item->tensor.data || lease.item.tag != item->tag;
  }
  double calls_us = now_us() - start_us;
  *wrong += local->on_gpu ? *released : 0; /* no owner may hear while the reader's stream is busy */
  if (status < 0 || (local->on_gpu && (status = ON_GPU(local_gpu_occupy(local, false))) < 0))
    return status;
  start_us = now_us();
  status = mfab_ftm_progress(ftm);
  *each_us = (calls_us + now_us() - start_us) / HANDOFFS;
  *wrong += HANDOFFS - *released;
  return status;
}

static mfab_status_t time_copy(local_t *local, size_t bytes, double *elapsed_us) {
  mfab_status_t status = local_start_timer(local, elapsed_us);
  if (status < 0 ||
      (status = mfab_memory_copy(local->device, local->sink, local->source, bytes, local->stream)) < 0)
    return status;
  return local_stop_timer(local, elapsed_us);
}

/* The CPU backend has no launch to compare with, so there the baseline is the copy that a handoff spares. */
static mfab_status_t bench_handoff(local_t *local, const char *name, size_t bytes, double launch_us) {
  bench_row_t row = {.unit = "us", .baseline = local->on_gpu ? "one empty launch" : "a copy of the tensor"};
  double times_us[MOST_REPEATS];
  double copies_us[MOST_REPEATS];
  uint64_t released = 0;
  mfab_item_t item = {0};
  mfab_ftm_t *ftm = NULL;
  mfab_status_t status = mfab_tensor_dense(&item.tensor, local->source, (mfab_dtype_t){MFAB_DTYPE_UINT, 8, 1},
                                           1, (int64_t[]){(int64_t)bytes});
  if (status < 0 || (status = mfab_ftm_create(local->device, NULL, &ftm)) < 0)
    return status;
  for (int repeat = 0; status >= 0 && repeat < local->repeats; repeat++)
    if ((status = time_handoffs(local, ftm, &item, &released, &times_us[repeat], &row.wrong)) >= 0 &&
        !local->on_gpu)
      status = time_copy(local, bytes, &copies_us[repeat]);
  mfab_status_t destroyed = mfab_ftm_destroy(ftm);
  if (status < 0 || destroyed < 0)
    return status < 0 ? status : destroyed;
  (void)snprintf(row.name, sizeof row.name, "%s", name);
  row.value = bench_quantile(times_us, (size_t)local->repeats, 0.5);
  row.baseline_value = local->on_gpu ? launch_us : bench_quantile(copies_us, (size_t)local->repeats, 0.5);
  return bench_report(local->bench, &row);
}

mfab_status_t local_bench_host_calls(local_t *local) {
  double launch_us = 0;
  char largest[48];
  (void)snprintf(largest, sizeof largest, "ftm.handoff.%zuMiB", local->bytes >> 20);
  mfab_status_t status = bench_host_push(local);
  if (status >= 0 && local->on_gpu)
    status = ON_GPU(local_gpu_time_launch(local, &launch_us));
  if (status >= 0)
    status = bench_handoff(local, "ftm.handoff", 4096, launch_us);
  if (status < 0)
    return status;
  return bench_handoff(local, largest, local->bytes, launch_us);
}
