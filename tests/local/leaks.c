/* Memory and events: none is taken by traffic, and all that set-up takes comes back. */
#include "tests/local/ftm_rig.h"

#include "local/device/backend.h"

#include <mailfab/pool.h>

#include <malloc.h>
#include <stdlib.h>
#if MAILFAB_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

enum { CYCLES = 100000, PLACEMENTS = 2 };

static mfab_backend_ops_t real;
static long taken;
static long returned;
static long fails_at; /* the taking that fails, counted from 1 */

static mfab_status_t count_alloc(mfab_device_t *device, mfab_memory_kind_t kind, size_t bytes,
                                 void **memory) {
  if (--fails_at == 0)
    return mfab_fail(MFAB_ERR_MEMORY, "an injected fault");
  taken++;
  return real.alloc(device, kind, bytes, memory);
}

static mfab_status_t count_free(mfab_device_t *device, mfab_memory_kind_t kind, void *memory) {
  returned++;
  return real.free(device, kind, memory);
}

static mfab_status_t count_event_create(mfab_event_t *event) {
  mfab_status_t status = real.event_create(event);
  taken += *event != NULL;
  return status;
}

static mfab_status_t count_event_destroy(mfab_event_t event) {
  returned++;
  return real.event_destroy(event);
}

static void set_up(void) {
  real = test_device->ops;
  taken = returned = fails_at = 0;
  test_device->ops.alloc = count_alloc;
  test_device->ops.free = count_free;
  test_device->ops.event_create = count_event_create;
  test_device->ops.event_destroy = count_event_destroy;
}

static void tear_down(void) {
  test_device->ops = real;
  ck_assert_int_eq(returned, taken);
}

typedef struct usage {
  size_t host_bytes;
  size_t gpu_bytes;
} usage_t;

static usage_t measure(void) {
  assert_ok(mfab_stream_finish(test_device, test_stream));
  struct mallinfo2 heap = mallinfo2();
  size_t free_bytes = 0;
  size_t bytes = 0;
#if MAILFAB_HAS_CUDA
  ck_assert(test_backend == MFAB_BACKEND_CPU || cudaMemGetInfo(&free_bytes, &bytes) == cudaSuccess);
#endif
  return (usage_t){heap.uordblks + heap.hblkhd, bytes - free_bytes};
}

/* The slack is for the caches of malloc and of the driver. */
static void assert_no_growth(usage_t before) {
  usage_t after = measure();
  ck_assert_uint_le(after.host_bytes,
                    before.host_bytes + (test_backend == MFAB_BACKEND_CPU ? 16384 : 524288));
  ck_assert_uint_le(after.gpu_bytes, before.gpu_bytes);
}

typedef struct site {
  mfab_pbm_t *pbm;
  mfab_pbm_writer_t *writer;
  mfab_pool_t *pool;
  mfab_ftm_t *ftms[PLACEMENTS];
} site_t;

static mfab_status_t open_site(site_t *site) {
  mfab_pbm_options_t ring = {.size = sizeof ring, .capacity = 64};
  mfab_status_t status = mfab_pbm_create(test_device, &ring, &site->pbm);
  if (status < 0 || (status = mfab_pbm_writer_create(site->pbm, 16, &site->writer)) < 0 ||
      (status = mfab_pool_create(test_device, 256, 4, &site->pool)) < 0)
    return status;
  mfab_ftm_options_t options[] = {
      {sizeof *options, 8, 4, MFAB_OVERFLOW_DEMOTE, MFAB_PLACEMENT_HOST, site->pbm, 0},
      {sizeof *options, 8, 4, MFAB_OVERFLOW_REFUSE, MFAB_PLACEMENT_GPU, NULL, 0}};
  for (int i = 0; status >= 0 && i < PLACEMENTS && i < placement_count(); i++)
    status = mfab_ftm_create(test_device, &options[i], &site->ftms[i]);
  return status;
}

static void close_site(const site_t *site) {
  for (int i = 0; i < PLACEMENTS && site->ftms[i]; i++)
    assert_ok(mfab_ftm_destroy(site->ftms[i]));
  if (site->pool)
    assert_ok(mfab_pool_destroy(site->pool));
  if (site->writer)
    assert_ok(mfab_pbm_writer_destroy(site->writer));
  if (site->pbm)
    assert_ok(mfab_pbm_destroy(site->pbm));
}

static void cycle(const site_t *site, mfab_subscription_t *reader, mfab_ftm_t *ftm, uint64_t *moved) {
  mfab_item_t item = item_tagged(0);
  assert_ok(mfab_pool_try_acquire(site->pool, &item.tensor.data, test_stream));
  assert_ok(mfab_pbm_writer_try_push(site->writer, &item, 64));
  assert_ok(mfab_pbm_writer_flush(site->writer, test_stream));
  mfab_status_t pushed = mfab_pbm_try_push(site->pbm, item.tensor.data, 128, moved, test_stream);
  mfab_status_t popped = mfab_pbm_try_pop_bulk(reader, item.tensor.data, 2, moved, test_stream);
  assert_status(pushed, test_backend == MFAB_BACKEND_CPU ? MFAB_OK : MFAB_QUEUED);
  assert_status(popped, pushed);
  assert_ok(push_item(ftm, item));
  assert_ok(mfab_pool_release(site->pool, item.tensor.data, test_stream));
  release_now(ftm, expect_tag(ftm, 0));
}

START_TEST(a_hundred_thousand_cycles_take_no_memory) {
  enum { WARM_UP = 1000 };
  site_t site = {0};
  assert_ok(open_site(&site));
  mfab_subscription_t *reader = subscribe(site.pbm, MFAB_DELIVERY_RELIABLE);
  uint64_t *moved = test_alloc(MFAB_MEMORY_PINNED, sizeof *moved);
  long taken_by_set_up = taken;
  usage_t before = {0};
  for (int i = -WARM_UP; i < CYCLES; i++) {
    if (i == 0)
      before = measure();
    cycle(&site, reader, site.ftms[i % 16 ? 0 : placement_count() - 1], moved);
  }
  assert_no_growth(before);
  ck_assert_int_eq(taken, taken_by_set_up);
  ck_assert_uint_eq(ledger.total, WARM_UP + CYCLES);
  ck_assert_uint_eq(subscription_stats(reader).popped, 2 * (WARM_UP + CYCLES));
  test_free(MFAB_MEMORY_PINNED, moved);
  close_site(&site);
}
END_TEST

START_TEST(mailboxes_return_all_that_they_took) {
  usage_t before = {0};
  for (int i = -10; i < (test_backend == MFAB_BACKEND_CPU ? 1000 : 30); i++) {
    site_t site = {0};
    if (i == 0)
      before = measure();
    assert_ok(open_site(&site));
    subscribe(site.pbm, MFAB_DELIVERY_LOSSY);
    assert_ok(push_item(site.ftms[0], item_tagged(0)));
    close_site(&site);
  }
  assert_no_growth(before);
}
END_TEST

START_TEST(a_set_up_that_runs_out_of_memory_returns_what_it_took) {
  long faults = 0;
  for (mfab_status_t status = MFAB_ERR_MEMORY; status < 0; faults++) {
    site_t site = {0};
    fails_at = faults + 1;
    if ((status = open_site(&site)) < 0)
      assert_error(status, MFAB_ERR_MEMORY, "injected");
    close_site(&site);
    ck_assert_int_eq(returned, taken);
  }
  ck_assert_int_gt(faults, 4);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("leaks");
  TCase *tests = add_ftm_case(suite, "leaks");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, a_hundred_thousand_cycles_take_no_memory);
  tcase_add_test(tests, mailboxes_return_all_that_they_took);
  tcase_add_test(tests, a_set_up_that_runs_out_of_memory_returns_what_it_took);
  return suite;
}
