/* Host threads on one focus mailbox and one pool at once. */
#include "tests/local/ftm_rig.h"

#include "local/clock.h"

#include <mailfab/detail/atomics.h>
#include <mailfab/pool.h>

#include <pthread.h>
#include <time.h>

enum { WORKERS = 4, BLOCKS = 12 };

static mfab_ftm_t *ftm;
static mfab_pool_t *pool;
static uint64_t next_tag;
static uint64_t tags;
static uint64_t faults;

static bool passes(mfab_status_t status) {
  mfab_add(&faults, status < 0);
  return status == MFAB_OK;
}

/* The tensor holds the low byte of its tag. */
static void offer(uint64_t tag, mfab_stream_t stream) {
  mfab_item_t item = item_tagged(tag);
  item.score = (float)(tag % 7);
  item.ttl = tag % 3;
  mfab_deadline_t deadline = mfab_deadline_after(60);
  while (!passes(mfab_pool_try_acquire(pool, &item.tensor.data, stream)))
    if (!passes(mfab_ftm_progress(ftm)) ||
        !passes(mfab_deadline_pause(&deadline) ? MFAB_OK : MFAB_ERR_TIMEOUT))
      return;
  passes(mfab_memory_fill(test_device, item.tensor.data, (int)(tag % 256), 64, stream));
  passes(mfab_ftm_try_push(ftm, &item, &ledger_owner, stream));
  passes(mfab_pool_release(pool, item.tensor.data, stream));
}

static void read_one(mfab_stream_t stream) {
  mfab_lease_t lease;
  unsigned char seen = 0;
  if (!passes(mfab_ftm_try_pop(ftm, &lease, stream)))
    return;
  passes(mfab_memory_copy(test_device, &seen, lease.item.tensor.data, 1, stream));
  passes(mfab_ftm_release(ftm, &lease, 0, stream));
  passes(mfab_stream_finish(test_device, stream));
  mfab_add(&faults, seen != lease.item.tag % 256);
}

static void *work(void *stream) {
  for (uint64_t tag; (tag = mfab_fetch_add(&next_tag, 1)) < tags;) {
    offer(tag, stream);
    if (tag % 3 != 0)
      read_one(stream);
    if (tag % 11 == 0)
      passes(mfab_ftm_tick(ftm, 1));
  }
  return NULL;
}

START_TEST(every_owner_hears_once_and_no_block_is_reused_early) {
  pthread_t threads[WORKERS];
  mfab_stream_t streams[WORKERS];
  ftm = make_ftm((mfab_ftm_options_t){.capacity = 5,
                                      .overflow = _i == 1 ? MFAB_OVERFLOW_DROP : MFAB_OVERFLOW_REFUSE,
                                      .placement = _i == 2 ? MFAB_PLACEMENT_GPU : MFAB_PLACEMENT_HOST});
  next_tag = faults = 0;
  tags = test_backend == MFAB_BACKEND_CPU ? LEDGER_TAGS : 2000;
  assert_ok(mfab_pool_create(test_device, 64, BLOCKS, &pool));
  for (int i = 0; i < WORKERS; i++) {
    assert_ok(mfab_stream_create(test_device, MFAB_STREAM_FOCUS, &streams[i]));
    ck_assert_int_eq(pthread_create(&threads[i], NULL, work, streams[i]), 0);
  }
  for (int i = 0; i < WORKERS; i++)
    ck_assert_int_eq(pthread_join(threads[i], NULL), 0);
  ck_assert_uint_eq(faults, 0);
  ck_assert_uint_eq(ftm_stats(ftm).offered, tags);
  assert_ok(mfab_ftm_destroy(ftm));
  for (uint64_t tag = 0; tag < tags; tag++)
    ck_assert_uint_eq(ledger.calls[tag], 1);
  ck_assert_uint_eq(mfab_pool_available(pool), BLOCKS);
  assert_ok(mfab_pool_destroy(pool));
  for (int i = 0; i < WORKERS; i++)
    assert_ok(mfab_stream_destroy(test_device, streams[i]));
}
END_TEST

static void *release_late(void *lease) {
  (void)nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
  passes(mfab_ftm_release(ftm, lease, 0, test_stream));
  return NULL;
}

START_TEST(destroying_waits_for_a_release_on_another_thread) {
  faults = 0;
  for (uint64_t tag = 0; tag < 20; tag++) {
    pthread_t thread;
    mfab_item_t item = item_tagged(tag);
    ftm = make_placed_ftm(1, _i);
    assert_ok(mfab_ftm_try_push(ftm, &item, tag % 2 ? &ledger_owner : NULL, test_stream));
    mfab_lease_t lease = expect_tag(ftm, tag);
    ck_assert_int_eq(pthread_create(&thread, NULL, release_late, &lease), 0);
    assert_ok(mfab_ftm_destroy(ftm));
    ck_assert_uint_eq(ledger.calls[tag], tag % 2);
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
  }
  ck_assert_uint_eq(faults, 0);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("focus threads");
  TCase *tests = add_ftm_case(suite, "threads");
  tcase_add_loop_test(tests, every_owner_hears_once_and_no_block_is_reused_early, 0, 1 + placement_count());
  tcase_add_loop_test(tests, destroying_waits_for_a_release_on_another_thread, 0, placement_count());
  return suite;
}
