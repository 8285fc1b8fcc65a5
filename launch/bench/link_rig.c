/* The link suite's fabric, its data, and how a row is timed. */
#include "launch/bench/link.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WARM_UPS = 1, SPIN_US = 200 };

mfab_status_t link_mpi_check(int result, const char *call) {
  return result == MPI_SUCCESS ? MFAB_OK : mfab_fail(MFAB_ERR_MPI, "%s failed with code %d", call, result);
}

static mfab_status_t equip(link_rig_t *rig, size_t sink_bytes) {
  mfab_device_t *device = rig->device;
  mfab_status_t status = mfab_device_get_info(device, &rig->info);
  if (status < 0 || (status = gpu_use(device)) < 0 ||
      (status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &rig->stream)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_SHAREABLE, rig->source_bytes, (void **)&rig->source)) <
          0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sink_bytes, (void **)&rig->sink)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, sizeof *rig->count, (void **)&rig->count)) <
          0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sizeof *rig->tally, (void **)&rig->tally)) <
          0 ||
      (status = mfab_fabric_register(rig->fabric, rig->source, rig->source_bytes)) < 0)
    return status;
  return mfab_pbm_subscribe(mfab_fabric_inbox(rig->fabric), MFAB_DELIVERY_RELIABLE, &rig->inbox, rig->stream);
}

mfab_status_t link_rig_open(link_rig_t *rig, bench_t *bench, MPI_Comm comm,
                            const mfab_fabric_options_t *options, size_t source_bytes, size_t sink_bytes) {
  *rig =
      (link_rig_t){.bench = bench, .comm = comm, .info.size = sizeof rig->info, .source_bytes = source_bytes};
  mfab_status_t status = comm == MPI_COMM_NULL ? mfab_fabric_open(options, &rig->fabric)
                                               : mfab_fabric_open_mpi(comm, options, &rig->fabric);
  if (status < 0)
    return status;
  rig->device = mfab_fabric_device(rig->fabric);
  rig->rank = mfab_fabric_rank(rig->fabric);
  rig->ranks = mfab_fabric_ranks(rig->fabric);
  if (comm == MPI_COMM_NULL && rig->ranks > 1)
    rig->comm = MPI_COMM_WORLD;
  return mfab_fabric_agree(rig->fabric, equip(rig, sink_bytes));
}

static mfab_status_t unequip(link_rig_t *rig) {
  mfab_status_t status = mfab_fabric_unregister(rig->fabric, rig->source);
  if (status < 0 || (status = mfab_memory_free(rig->device, MFAB_MEMORY_SHAREABLE, rig->source)) < 0 ||
      (status = mfab_memory_free(rig->device, MFAB_MEMORY_DEVICE, rig->sink)) < 0 ||
      (status = mfab_memory_free(rig->device, MFAB_MEMORY_PINNED, rig->count)) < 0 ||
      (status = mfab_memory_free(rig->device, MFAB_MEMORY_DEVICE, rig->tally)) < 0)
    return status;
  return mfab_stream_destroy(rig->device, rig->stream);
}

/* After a failure a peer or a baseline may still use the memory, so that is left to the process's end. */
mfab_status_t link_rig_close(link_rig_t *rig, mfab_status_t status) {
  if (!rig->fabric)
    return status;
  if (status < 0 || (status = unequip(rig)) < 0)
    mfab_fabric_abort(rig->fabric, status);
  char text[1024];
  (void)snprintf(text, sizeof text, "%s", mfab_last_error());
  mfab_status_t closed = mfab_fabric_close(rig->fabric);
  return status < 0 ? mfab_fail(status, "%s", text) : closed;
}

mfab_link_kind_t link_kind(const link_rig_t *rig, int from, int to) {
  mfab_link_info_t link = {.size = sizeof link};
  return mfab_fabric_get_link_info(rig->fabric, from, to, &link) < 0 ? MFAB_LINK_AUTO : link.kind;
}

mfab_status_t link_barrier(link_rig_t *rig) {
  char nothing = 0;
  return mfab_fabric_allgather(rig->fabric, &nothing, 0, &nothing);
}

mfab_status_t link_pause(const link_rig_t *rig, double since_us) {
  double waited_us = now_us() - since_us;
  if (waited_us > rig->info.timeout_s * 1e6)
    return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting for a peer's data", rig->info.timeout_s);
  if (waited_us > SPIN_US) /* ranks may share a core */
    (void)sched_yield();
  return MFAB_OK;
}

mfab_status_t link_poll(link_rig_t *rig, double since_us) {
  mfab_status_t status = link_pause(rig, since_us);
  return status < 0 ? status : mfab_progress(rig->fabric);
}

mfab_status_t link_fill(link_rig_t *rig, void *memory, size_t bytes, link_pattern_t pattern) {
  uint64_t *words = memory;
#if MAILFAB_HAS_CUDA
  if (rig->info.backend == MFAB_BACKEND_CUDA)
    return link_fill_cuda(words, bytes / sizeof *words, pattern, rig->stream);
#else
  (void)rig;
#endif
  for (size_t i = 0; i < bytes / sizeof *words; i++)
    words[i] = link_word(pattern, i);
  return MFAB_OK;
}

mfab_status_t link_check(link_rig_t *rig, const void *memory, size_t bytes, link_pattern_t pattern) {
  const uint64_t *words = memory;
#if MAILFAB_HAS_CUDA
  if (rig->info.backend == MFAB_BACKEND_CUDA)
    return link_check_cuda(words, bytes / sizeof *words, pattern, rig->tally, rig->stream);
#endif
  for (size_t first = 0; first < bytes / sizeof *words; first += LINK_RECORD_WORDS)
    rig->wrong += link_record_is_wrong(words + first, pattern, first);
  return MFAB_OK;
}

static mfab_status_t sum_wrong(link_rig_t *rig, uint64_t *sum) {
  uint64_t all[MFAB_MAX_RANKS] = {0};
  mfab_status_t status =
      mfab_memory_copy(rig->device, rig->count, rig->tally, sizeof *rig->tally, rig->stream);
  if (status < 0 ||
      (status = mfab_memory_fill(rig->device, rig->tally, 0, sizeof *rig->tally, rig->stream)) < 0 ||
      (status = mfab_stream_finish(rig->device, rig->stream)) < 0)
    return status;
  rig->wrong += *rig->count;
  status = mfab_fabric_allgather(rig->fabric, &rig->wrong, sizeof rig->wrong, all);
  for (int rank = 0; rank < rig->ranks; rank++)
    *sum += all[rank];
  rig->wrong = 0;
  return status;
}

static mfab_status_t repeat_once(link_rig_t *rig, const link_contest_t *contest, const link_trial_t *trial,
                                 double *time_us) {
  rig->stamp++;
  mfab_status_t status = trial->prepare ? trial->prepare(rig, contest->context) : MFAB_OK;
  /* A rank that has waited long is asleep, and the second barrier finds it awake. */
  if (status < 0 || (status = mfab_stream_finish(rig->device, rig->stream)) < 0 ||
      (status = link_barrier(rig)) < 0 || (status = link_barrier(rig)) < 0 ||
      (trial->start && (status = trial->start(rig, contest->context)) < 0))
    return status;
  double start_us = now_us();
  if ((status = trial->run(rig, contest->context)) < 0 ||
      (contest->ends_everywhere && (status = link_barrier(rig)) < 0))
    return status;
  *time_us = now_us() - start_us;
  if (!contest->ends_everywhere && (status = link_barrier(rig)) < 0)
    return status;
  return trial->check ? trial->check(rig, contest->context) : MFAB_OK;
}

static double in_unit(const link_contest_t *contest, double time_us) {
  if (strcmp(contest->unit, "us") == 0)
    return time_us / contest->amount;
  return contest->amount / time_us / (strcmp(contest->unit, "GB/s") == 0 ? 1e3 : 1);
}

mfab_status_t link_compare(link_rig_t *rig, const link_contest_t *contest) {
  double ours_us[LINK_MOST_REPEATS];
  double theirs_us[LINK_MOST_REPEATS];
  size_t repeats = (size_t)contest->repeats;
  mfab_status_t status = MFAB_OK;
  for (int i = -WARM_UPS; status >= 0 && i < contest->repeats; i++)
    if ((status = repeat_once(rig, contest, &contest->ours, &ours_us[i < 0 ? 0 : i])) >= 0)
      status = repeat_once(rig, contest, &contest->theirs, &theirs_us[i < 0 ? 0 : i]);
  bench_row_t row = {.unit = contest->unit, .baseline = contest->baseline};
  if (status < 0 || (status = sum_wrong(rig, &row.wrong)) < 0)
    return status;
  double steps = strcmp(contest->unit, "us") == 0 ? contest->amount : 1;
  (void)snprintf(row.name, sizeof row.name, "%s", contest->name);
  row.value = in_unit(contest, bench_quantile(ours_us, repeats, 0.5));
  row.baseline_value = in_unit(contest, bench_quantile(theirs_us, repeats, 0.5));
  row.p50_us = bench_quantile(ours_us, repeats, 0.5) / steps;
  row.p95_us = bench_quantile(ours_us, repeats, 0.95) / steps;
  row.p99_us = bench_quantile(ours_us, repeats, 0.99) / steps;
  return bench_report(rig->bench, &row);
}
