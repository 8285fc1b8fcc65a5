/* Stream order in the focus mailbox: step by step on staged streams, and by its effect on real ones. */
#include "local/device/backend.h"
#include "tests/local/cases.h"
#include "tests/local/staged_streams.h"

#include <mailfab/pool.h>

static mfab_device_t *device;
static mfab_ftm_t *ftm;
static staged_stream_t producer;
static staged_stream_t reader;

static void set_up(void) {
  mfab_ftm_options_t options = {.size = sizeof options, .capacity = 4, .overflow = MFAB_OVERFLOW_DROP};
  device = open_staged_device(0.02);
  producer = reader = (staged_stream_t){0};
  assert_ok(mfab_ftm_create(device, &options, &ftm));
}

static void tear_down(void) {
  producer.finished = producer.queued;
  reader.finished = reader.queued;
  device->info.timeout_s = 20; /* the short one is for the waits that must fail */
  assert_ok(mfab_ftm_destroy(ftm));
  assert_ok(mfab_device_close(device));
}

static mfab_status_t push(mfab_item_t item) {
  return mfab_ftm_try_push(ftm, &item, &ledger_owner, &producer);
}

static mfab_lease_t pop(void) {
  mfab_lease_t lease = {0};
  assert_ok(mfab_ftm_try_pop(ftm, &lease, &reader));
  return lease;
}

static void release(mfab_lease_t lease, staged_stream_t *stream) {
  assert_ok(mfab_ftm_release(ftm, &lease, MFAB_NO_INSIGHT, stream));
}

static unsigned callbacks(void) {
  assert_ok(mfab_ftm_progress(ftm));
  return ledger.total;
}

START_TEST(idle_streams_need_no_event) {
  assert_ok(push(item_tagged(0)));
  release(pop(), &reader);
  assert_heard_once(0, MFAB_OUTCOME_RELEASED);
  ck_assert_uint_eq(producer.events + reader.waits + reader.events, 0);
}
END_TEST

START_TEST(a_reader_waits_once_for_the_work_before_a_batch) {
  mfab_item_t items[] = {item_tagged(0), item_tagged(1), item_tagged(2)};
  mfab_lease_t leases[3];
  uint32_t moved = 0;
  producer.queued = 5;
  assert_ok(mfab_ftm_try_push_bulk(ftm, items, 3, &ledger_owner, &moved, &producer));
  producer.queued = reader.queued = 9;
  assert_ok(mfab_ftm_try_pop_bulk(ftm, leases, 3, &moved, &reader));
  assert_ok(mfab_ftm_release_bulk(ftm, leases, 3, NULL, &reader));
  ck_assert(reader.awaited == &producer && reader.awaited_job == 5);
  ck_assert(producer.events == 1 && reader.waits == 1 && reader.events == 1);
}
END_TEST

START_TEST(an_owner_hears_only_after_its_own_readers_work) {
  staged_stream_t other = {.queued = 1};
  assert_ok(push(item_tagged(0)));
  assert_ok(push(item_tagged(1)));
  reader.queued = 2;
  release(pop(), &reader);
  release(pop(), &other);
  reader.queued = 3;
  reader.finished = 1;
  ck_assert_uint_eq(callbacks(), 0);
  other.finished = 1;
  ck_assert_uint_eq(callbacks(), 1);
  assert_heard_once(1, MFAB_OUTCOME_RELEASED);
  reader.finished = 2;
  ck_assert_uint_eq(callbacks(), 2);
  assert_heard_once(0, MFAB_OUTCOME_RELEASED);
}
END_TEST

START_TEST(an_unread_tensor_is_not_freed_while_it_is_being_written) {
  producer.queued = 1;
  for (uint64_t tag = 0; tag < 5; tag++) {
    mfab_item_t item = item_tagged(tag);
    item.ttl = tag == 0;
    assert_ok(push(item));
  }
  assert_ok(mfab_ftm_tick(ftm, 1));
  ck_assert_uint_eq(callbacks(), 0);
  producer.finished = 1;
  ck_assert_uint_eq(callbacks(), 2);
  assert_heard_once(0, MFAB_OUTCOME_EXPIRED);
  assert_heard_once(4, MFAB_OUTCOME_DROPPED);
}
END_TEST

START_TEST(a_reader_whose_stream_is_stuck_holds_producers_back) {
  uint64_t taken = 0;
  reader.queued = 1;
  for (; taken < 1000 && push(item_tagged(taken)) == MFAB_OK; taken++)
    release(pop(), &reader);
  ck_assert_uint_lt(taken, 1000);
  ck_assert_uint_eq(callbacks(), 1);
  assert_heard_once(taken, MFAB_OUTCOME_REFUSED);
  reader.finished = 1;
  assert_ok(push(item_tagged(taken + 1)));
  for (uint64_t tag = 0; tag < taken; tag++)
    assert_heard_once(tag, MFAB_OUTCOME_RELEASED);
}
END_TEST

START_TEST(destroying_waits_for_leases_and_their_work_up_to_the_deadline) {
  assert_ok(push(item_tagged(0)));
  assert_ok(push(item_tagged(1)));
  mfab_lease_t lease = pop();
  assert_error(mfab_ftm_destroy(ftm), MFAB_ERR_TIMEOUT, "stays open");
  reader.queued = 1;
  release(lease, &reader);
  release(pop(), &reader);
  assert_error(mfab_ftm_destroy(ftm), MFAB_ERR_TIMEOUT, "stays open");
  ck_assert_uint_eq(ledger.total, 0);
  assert_error(mfab_stream_finish(device, &reader), MFAB_ERR_TIMEOUT, "work to finish");
}
END_TEST

START_TEST(a_call_whose_event_fails_changes_nothing) {
  mfab_lease_t lease;
  producer.queued = reader.queued = 1;
  producer.refuses_events = reader.refuses_events = true;
  assert_error(push(item_tagged(0)), MFAB_ERR_CUDA, "injected");
  ck_assert_uint_eq(ftm_stats(ftm).offered, 0);
  producer.refuses_events = false;
  assert_ok(push(item_tagged(0)));
  assert_error(mfab_ftm_try_pop(ftm, &lease, &reader), MFAB_ERR_CUDA, "injected");
  assert_ok(mfab_ftm_try_pop(ftm, &lease, &producer));
  assert_error(mfab_ftm_release(ftm, &lease, 0, &reader), MFAB_ERR_CUDA, "injected");
  ck_assert_uint_eq(callbacks(), 0);
  release(lease, NULL);
  assert_heard_once(0, MFAB_OUTCOME_RELEASED);
}
END_TEST

START_TEST(a_block_is_reused_only_after_its_reader_and_its_last_holder) {
  mfab_pool_t *pool = NULL;
  mfab_item_t item = item_tagged(0);
  staged_stream_t next = {0};
  assert_ok(mfab_pool_create(device, 256, 1, &pool));
  assert_ok(mfab_pool_try_acquire(pool, &item.tensor.data, &producer));
  assert_ok(mfab_ftm_try_push(ftm, &item, NULL, &producer));
  producer.queued = 7;
  assert_ok(mfab_pool_release(pool, item.tensor.data, &producer));
  reader.queued = 1;
  release(pop(), &reader);
  assert_ok(mfab_ftm_progress(ftm));
  assert_status(mfab_pool_try_acquire(pool, &item.tensor.data, &next), MFAB_EMPTY);
  reader.finished = 1;
  assert_ok(mfab_ftm_progress(ftm));
  assert_ok(mfab_pool_try_acquire(pool, &item.tensor.data, &next));
  ck_assert(next.awaited == &producer && next.awaited_job == 7);
  assert_ok(mfab_pool_destroy(pool));
}
END_TEST

/* The mark is written last, behind enough work that a reader which did not wait would miss it. */
START_TEST(a_reader_on_another_stream_sees_a_delayed_fill) {
  enum { BYTES = 32 << 20 };
  int fills = test_backend == MFAB_BACKEND_CUDA ? 200 : 1;
  mfab_ftm_t *real = make_placed_ftm(1, _i);
  unsigned char *scratch = test_alloc(MFAB_MEMORY_DEVICE, BYTES);
  mfab_stream_t writer = NULL;
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_PERIPHERAL, &writer));
  for (int mark = 1; mark <= 3; mark++) {
    mfab_item_t item = item_tagged(mark);
    unsigned char seen = 0;
    for (int fill = 0; fill < fills; fill++)
      assert_ok(mfab_memory_fill(test_device, scratch, fill, BYTES, writer));
    assert_ok(mfab_memory_fill(test_device, item.tensor.data, mark, 64, writer));
    assert_ok(mfab_ftm_try_push(real, &item, &ledger_owner, writer));
    mfab_lease_t lease = expect_tag(real, mark);
    test_copy(&seen, lease.item.tensor.data, 1);
    ck_assert_int_eq(seen, mark);
    release_now(real, lease);
  }
  assert_ok(mfab_stream_destroy(test_device, writer));
  test_free(MFAB_MEMORY_DEVICE, scratch);
  assert_ok(mfab_ftm_destroy(real));
}
END_TEST

void add_ftm_order(Suite *suite) {
  TCase *staged = add_ftm_case(suite, "staged streams");
  tcase_add_checked_fixture(staged, set_up, tear_down);
  tcase_add_test(staged, idle_streams_need_no_event);
  tcase_add_test(staged, a_reader_waits_once_for_the_work_before_a_batch);
  tcase_add_test(staged, an_owner_hears_only_after_its_own_readers_work);
  tcase_add_test(staged, an_unread_tensor_is_not_freed_while_it_is_being_written);
  tcase_add_test(staged, a_reader_whose_stream_is_stuck_holds_producers_back);
  tcase_add_test(staged, destroying_waits_for_leases_and_their_work_up_to_the_deadline);
  tcase_add_test(staged, a_call_whose_event_fails_changes_nothing);
  tcase_add_test(staged, a_block_is_reused_only_after_its_reader_and_its_last_holder);
  TCase *real = add_ftm_case(suite, "real streams");
  tcase_add_loop_test(real, a_reader_on_another_stream_sees_a_delayed_fill, 0, placement_count());
}
