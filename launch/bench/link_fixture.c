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

static mfab_status_t allocate_buffers(link_fixture_t *fixture, size_t sink_bytes) {
  mfab_device_t *device = fixture->device;
  mfab_status_t status = mfab_device_get_info(device, &fixture->info);
  if (status < 0 || (status = gpu_use(device)) < 0 ||
      (status = mfab_stream_create(device, MFAB_STREAM_FOCUS, &fixture->stream)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_SHAREABLE, fixture->source_bytes,
                                  (void **)&fixture->source)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sink_bytes, (void **)&fixture->sink)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, sizeof *fixture->count,
                                  (void **)&fixture->count)) < 0 ||
      (status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, sizeof *fixture->device_wrong,
                                  (void **)&fixture->device_wrong)) < 0 ||
      (status = mfab_fabric_register(fixture->fabric, fixture->source, fixture->source_bytes)) < 0)
    return status;
  return mfab_pbm_subscribe(mfab_fabric_inbox(fixture->fabric), MFAB_DELIVERY_RELIABLE, &fixture->inbox,
                            fixture->stream);
}

mfab_status_t link_fixture_open(link_fixture_t *fixture, bench_t *bench, MPI_Comm comm,
                                const mfab_fabric_options_t *options, size_t source_bytes,
                                size_t sink_bytes) {
  *fixture = (link_fixture_t){
      .bench = bench, .comm = comm, .info.size = sizeof fixture->info, .source_bytes = source_bytes};
  mfab_fabric_options_t own = *options;
  if (mfab_launcher() != MFAB_LAUNCHER_NONE && mfab_launcher() != MFAB_LAUNCHER_MPI)
    own.abstain =
        "this benchmark times MPI beside the fabric, so start it by mpirun; mailfab check needs no MPI";
  mfab_status_t status = comm == MPI_COMM_NULL ? mfab_fabric_open(&own, &fixture->fabric)
                                               : mfab_fabric_open_mpi(comm, options, &fixture->fabric);
  if (status < 0)
    return status;
  fixture->device = mfab_fabric_device(fixture->fabric);
  fixture->rank = mfab_fabric_rank(fixture->fabric);
  fixture->ranks = mfab_fabric_ranks(fixture->fabric);
  if (comm == MPI_COMM_NULL && fixture->ranks > 1)
    fixture->comm = MPI_COMM_WORLD;
  return mfab_fabric_agree(fixture->fabric, allocate_buffers(fixture, sink_bytes));
}

static mfab_status_t free_buffers(link_fixture_t *fixture) {
  mfab_status_t status = mfab_fabric_unregister(fixture->fabric, fixture->source);
  if (status < 0 ||
      (status = mfab_memory_free(fixture->device, MFAB_MEMORY_SHAREABLE, fixture->source)) < 0 ||
      (status = mfab_memory_free(fixture->device, MFAB_MEMORY_DEVICE, fixture->sink)) < 0 ||
      (status = mfab_memory_free(fixture->device, MFAB_MEMORY_PINNED, fixture->count)) < 0 ||
      (status = mfab_memory_free(fixture->device, MFAB_MEMORY_DEVICE, fixture->device_wrong)) < 0)
    return status;
  return mfab_stream_destroy(fixture->device, fixture->stream);
}

/* After a failure a peer or a baseline may still use the memory, so it is not freed. */
mfab_status_t link_fixture_close(link_fixture_t *fixture, mfab_status_t status) {
  if (!fixture->fabric)
    return status;
  if (status < 0 || (status = free_buffers(fixture)) < 0)
    mfab_fabric_abort(fixture->fabric, status);
  char text[1024];
  (void)snprintf(text, sizeof text, "%s", mfab_last_error());
  mfab_status_t closed = mfab_fabric_close(fixture->fabric);
  return status < 0 ? mfab_fail(status, "%s", text) : closed;
}

mfab_link_kind_t link_kind(const link_fixture_t *fixture, int from, int to) {
  mfab_link_info_t link = {.size = sizeof link};
  return mfab_fabric_get_link_info(fixture->fabric, from, to, &link) < 0 ? MFAB_LINK_AUTO : link.kind;
}

mfab_status_t link_barrier(link_fixture_t *fixture) {
  char nothing = 0;
  return mfab_fabric_allgather(fixture->fabric, &nothing, 0, &nothing);
}

mfab_status_t link_pause(const link_fixture_t *fixture, double since_us) {
  double waited_us = now_us() - since_us;
  if (waited_us > fixture->info.timeout_s * 1e6)
    return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting for a peer's data",
                     fixture->info.timeout_s);
  if (waited_us > SPIN_US) /* ranks may share a core */
    (void)sched_yield();
  return MFAB_OK;
}

mfab_status_t link_poll(link_fixture_t *fixture, double since_us) {
  mfab_status_t status = link_pause(fixture, since_us);
  return status < 0 ? status : mfab_progress(fixture->fabric);
}

mfab_status_t link_fill(link_fixture_t *fixture, void *memory, size_t bytes, link_pattern_t pattern) {
  uint64_t *words = memory;
#if MAILFAB_HAS_CUDA
  if (fixture->info.backend == MFAB_BACKEND_CUDA)
    return link_fill_cuda(words, bytes / sizeof *words, pattern, fixture->stream);
#else
  (void)fixture;
#endif
  for (size_t i = 0; i < bytes / sizeof *words; i++)
    words[i] = link_word(pattern, i);
  return MFAB_OK;
}

mfab_status_t link_check(link_fixture_t *fixture, const void *memory, size_t bytes, link_pattern_t pattern) {
  const uint64_t *words = memory;
#if MAILFAB_HAS_CUDA
  if (fixture->info.backend == MFAB_BACKEND_CUDA)
    return link_check_cuda(words, bytes / sizeof *words, pattern, fixture->device_wrong, fixture->stream);
#endif
  for (size_t first = 0; first < bytes / sizeof *words; first += LINK_RECORD_WORDS)
    fixture->wrong += link_record_is_wrong(words + first, pattern, first);
  return MFAB_OK;
}

mfab_status_t link_sum_wrong(link_fixture_t *fixture, uint64_t *sum) {
  uint64_t all[MFAB_MAX_RANKS] = {0};
  mfab_status_t status = mfab_memory_copy(fixture->device, fixture->count, fixture->device_wrong,
                                          sizeof *fixture->device_wrong, fixture->stream);
  if (status < 0 ||
      (status = mfab_memory_fill(fixture->device, fixture->device_wrong, 0, sizeof *fixture->device_wrong,
                                 fixture->stream)) < 0 ||
      (status = mfab_stream_finish(fixture->device, fixture->stream)) < 0)
    return status;
  fixture->wrong += *fixture->count;
  status = mfab_fabric_allgather(fixture->fabric, &fixture->wrong, sizeof fixture->wrong, all);
  for (int rank = 0; rank < fixture->ranks; rank++)
    *sum += all[rank];
  fixture->wrong = 0;
  return status;
}

static mfab_status_t repeat_once(link_fixture_t *fixture, const link_comparison_t *comparison,
                                 const link_method_t *method, double *time_us) {
  fixture->generation++;
  mfab_status_t status = method->prepare ? method->prepare(fixture, comparison->context) : MFAB_OK;
  /* A rank that has waited long is asleep, and the second barrier finds it awake. */
  if (status < 0 || (status = mfab_stream_finish(fixture->device, fixture->stream)) < 0 ||
      (status = link_barrier(fixture)) < 0 || (status = link_barrier(fixture)) < 0)
    return status;
  double start_us = now_us();
  if ((status = method->run(fixture, comparison->context)) < 0 ||
      (comparison->ends_everywhere && (status = link_barrier(fixture)) < 0))
    return status;
  *time_us = now_us() - start_us;
  if (!comparison->ends_everywhere && (status = link_barrier(fixture)) < 0)
    return status;
  return method->check ? method->check(fixture, comparison->context) : MFAB_OK;
}

static double in_unit(const link_comparison_t *comparison, double time_us) {
  if (strcmp(comparison->unit, "us") == 0)
    return time_us / comparison->amount;
  return comparison->amount / time_us / (strcmp(comparison->unit, "GB/s") == 0 ? 1e3 : 1);
}

mfab_status_t link_compare(link_fixture_t *fixture, const link_comparison_t *comparison) {
  double measured_us[LINK_MOST_REPEATS];
  double reference_us[LINK_MOST_REPEATS];
  size_t repeats = (size_t)comparison->repeats;
  mfab_status_t status = MFAB_OK;
  for (int i = -WARM_UPS; status >= 0 && i < comparison->repeats; i++)
    if ((status = repeat_once(fixture, comparison, &comparison->measured, &measured_us[i < 0 ? 0 : i])) >= 0)
      status = repeat_once(fixture, comparison, &comparison->reference, &reference_us[i < 0 ? 0 : i]);
  bench_row_t row = {.unit = comparison->unit, .baseline = comparison->baseline};
  if (status < 0 || (status = link_sum_wrong(fixture, &row.wrong)) < 0)
    return status;
  double steps = strcmp(comparison->unit, "us") == 0 ? comparison->amount : 1;
  (void)snprintf(row.name, sizeof row.name, "%s", comparison->name);
  row.value = in_unit(comparison, bench_quantile(measured_us, repeats, 0.5));
  row.baseline_value = in_unit(comparison, bench_quantile(reference_us, repeats, 0.5));
  row.p50_us = bench_quantile(measured_us, repeats, 0.5) / steps;
  row.p95_us = bench_quantile(measured_us, repeats, 0.95) / steps;
  row.p99_us = bench_quantile(measured_us, repeats, 0.99) / steps;
  return bench_report(fixture->bench, &row);
}
