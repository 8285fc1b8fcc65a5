#include "tests/fabric/tiles/rig.h"

#include <unistd.h>

enum { PATIENCE_S = 30, PAUSE_US = 50 };

mfab_tiles_view_t region_view;
unsigned char *region;
static call_t *pinned_call;

void rig_open(mfab_fabric_options_t options) {
  job_open(options);
  region = job_pool_block(REGION_BYTES);
  assert_ok(mfab_fabric_open_tiles(job.fabric, SLOTS));
  assert_ok(mfab_fabric_attach_tiles(job.fabric, region, MFAB_TILES_LAYOUT, &region_view));
  pinned_call = job_alloc(MFAB_MEMORY_PINNED, sizeof *pinned_call);
}

mfab_status_t rig_try_close(void) {
  job_free(MFAB_MEMORY_PINNED, pinned_call);
  return job_try_close();
}

void rig_close(void) {
  if (job.fabric)
    assert_ok(rig_try_close());
}

static call_t in_kernel(const mfab_tiles_view_t *from, call_t call) {
  *pinned_call = call;
#if MAILFAB_HAS_CUDA
  assert_ok(launch_call(from, pinned_call, job.stream));
#else
  (void)from;
#endif
  assert_ok(mfab_stream_finish(job.device, job.stream));
  return *pinned_call;
}

mfab_status_t try_lend(const mfab_tiles_view_t *from, int rank, uint32_t slot, mfab_item_t item) {
  if (test_backend == MFAB_BACKEND_CPU)
    return mfab_tiles_try_lend(from, rank, slot, &item);
  return in_kernel(from, (call_t){.kind = LEND, .rank = rank, .slot = slot, .lease.item = item}).status;
}

mfab_status_t try_pop(mfab_lease_t *lease) {
  if (test_backend == MFAB_BACKEND_CPU)
    return mfab_tiles_try_pop(&region_view, lease);
  call_t call = in_kernel(&region_view, (call_t){.kind = POP});
  *lease = call.lease;
  return call.status;
}

mfab_status_t release(uint64_t lease_id, float insight) {
  if (test_backend == MFAB_BACKEND_CPU)
    return mfab_tiles_release(&region_view, lease_id, insight);
  return in_kernel(&region_view, (call_t){.kind = RELEASE, .lease.id = lease_id, .insight = insight}).status;
}

mfab_status_t try_reclaim(uint32_t slot, mfab_outcome_t *outcome, float *insight) {
  if (test_backend == MFAB_BACKEND_CPU)
    return mfab_tiles_try_reclaim(&region_view, slot, outcome, insight);
  call_t call = in_kernel(&region_view, (call_t){.kind = RECLAIM, .slot = slot});
  *outcome = call.outcome;
  *insight = call.insight;
  return call.status;
}

void lend(int rank, uint32_t slot, uint64_t seed) {
  unsigned char *tile = region + (size_t)slot * TILE_BYTES;
  job_fill(tile, TILE_BYTES, seed);
  assert_ok(try_lend(&region_view, rank, slot, job_bytes_item(tile, TILE_BYTES, seed)));
}

void rig_pause(double since_s) {
  if (job_now_s() - since_s > PATIENCE_S)
    assert_ok(mfab_fabric_abort(job.fabric, mfab_fail(MFAB_ERR_TIMEOUT, "the test has stopped moving")));
  (void)usleep(PAUSE_US);
}

mfab_lease_t await_lease(void) {
  mfab_lease_t lease;
  mfab_status_t status = try_pop(&lease);
  for (double start_s = job_now_s(); status == MFAB_EMPTY; status = try_pop(&lease))
    rig_pause(start_s);
  assert_ok(status);
  return lease;
}

void await_ending(uint32_t slot, mfab_outcome_t outcome, float insight) {
  mfab_outcome_t got = MFAB_OUTCOME_REFUSED;
  float found = 2;
  mfab_status_t status = try_reclaim(slot, &got, &found);
  for (double start_s = job_now_s(); status == MFAB_QUEUED; status = try_reclaim(slot, &got, &found))
    rig_pause(start_s);
  assert_ok(status);
  ck_assert_int_eq(got, outcome);
  ck_assert_float_eq(found, insight);
  assert_status(try_reclaim(slot, &got, &found), MFAB_EMPTY);
}
