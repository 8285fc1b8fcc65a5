/* The ways in which records reach a mailbox from the host: kinds of memory, streams and the writer. */
#include "tests/local/cases.h"

#include "local/ring/pbm_state.h"

#include <stdlib.h>

enum { IN_DEVICE, IN_PINNED, IN_PAGEABLE, PLACES };

static void *alloc_in(int place, size_t bytes) {
  return place == IN_PAGEABLE ? host_alloc(bytes) : test_alloc((mfab_memory_kind_t)place, bytes);
}

static void free_in(int place, void *memory) {
  if (place == IN_PAGEABLE)
    free(memory);
  else
    test_free((mfab_memory_kind_t)place, memory);
}

static uint64_t read_count(const uint64_t *count) {
  uint64_t value = 0;
  test_copy(&value, count, sizeof value);
  return value;
}

/* The larger mailbox needs transfers above 128 KiB, and each of them wraps somewhere else. */
START_TEST(buffers_and_counts_may_lie_in_any_memory) {
  int buffer_place = _i % PLACES;
  int count_place = _i / PLACES % PLACES;
  uint64_t capacity = _i / PLACES / PLACES ? 5003 : 9;
  uint64_t offered = capacity + 1500;
  size_t bytes = offered * 128;
  bool queues =
      test_backend == MFAB_BACKEND_CUDA && buffer_place != IN_PAGEABLE && count_place != IN_PAGEABLE;
  mfab_pbm_t *pbm = make_pbm(capacity, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  unsigned char *records = host_alloc(bytes);
  unsigned char *buffer = alloc_in(buffer_place, bytes);
  uint64_t *count = alloc_in(count_place, sizeof *count);
  for (uint64_t next = 0; next < 3 * capacity; next += capacity) {
    fill_records(records, 128, next, offered);
    test_copy(buffer, records, bytes);
    assert_status(mfab_pbm_try_push_bulk(pbm, buffer, 128, offered, count, test_stream),
                  queues ? MFAB_QUEUED : MFAB_FULL);
    ck_assert_uint_eq(read_count(count), capacity);
    fill_records(records, 128, 1U << 30, offered);
    test_copy(buffer, records, bytes);
    assert_status(mfab_pbm_try_pop_bulk(reader, buffer, offered, count, test_stream),
                  queues ? MFAB_QUEUED : MFAB_OK);
    ck_assert_uint_eq(read_count(count), capacity);
    test_copy(records, buffer, bytes);
    assert_records(records, 128, next, capacity);
    assert_records(records + capacity * 128, 128, (1U << 30) + capacity, offered - capacity);
  }
  assert_status(mfab_pbm_try_pop(reader, buffer, count, test_stream), queues ? MFAB_QUEUED : MFAB_EMPTY);
  ck_assert_uint_eq(read_count(count), 0);
  ck_assert_uint_eq(pbm_stats(pbm).refused, 3 * (offered - capacity));
  free(records);
  free_in(buffer_place, buffer);
  free_in(count_place, count);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_long_push_of_short_payloads_is_padded) {
  enum { COUNT = 9000, BYTES = 48 };
  mfab_pbm_t *pbm = make_pbm(COUNT, 256);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  unsigned char *payloads = alloc_in(IN_PINNED + _i, COUNT * BYTES);
  unsigned char *records = host_alloc(COUNT * 256);
  const unsigned char zeros[256 - BYTES] = {0};
  uint64_t moved = 0;
  ck_assert_uint_eq(push_ids(pbm, 0, COUNT), COUNT);
  expect_ids(reader, COUNT, 0, COUNT);
  fill_records(payloads, BYTES, 0, COUNT);
  assert_ok(mfab_pbm_try_push_bulk(pbm, payloads, BYTES, COUNT, &moved, test_stream));
  assert_ok(mfab_pbm_try_pop_bulk(reader, records, COUNT, &moved, test_stream));
  ck_assert_uint_eq(moved, COUNT);
  for (size_t i = 0; i < COUNT; i++) {
    assert_records(records + i * 256, BYTES, i, 1);
    ck_assert_mem_eq(records + i * 256 + BYTES, zeros, sizeof zeros);
  }
  free(records);
  free_in(IN_PINNED + _i, payloads);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_consumer_stream_waits_for_a_push_by_event) {
  enum { COUNT = 100000, BYTES = COUNT * 128 };
  mfab_pbm_t *pbm = make_pbm(COUNT, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  unsigned char *sent = test_alloc(MFAB_MEMORY_PINNED, BYTES);
  unsigned char *received = test_alloc(MFAB_MEMORY_PINNED, BYTES);
  uint64_t *counts = test_alloc(MFAB_MEMORY_PINNED, 2 * sizeof *counts);
  mfab_stream_t producer = NULL;
  mfab_event_t pushed = NULL;
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_PERIPHERAL, &producer));
  assert_ok(mfab_event_create(test_device, &pushed));
  fill_records(sent, 128, 0, COUNT);
  ck_assert_int_ge(mfab_pbm_try_push_bulk(pbm, sent, 128, COUNT, &counts[0], producer), 0);
  assert_ok(mfab_event_record(test_device, pushed, producer));
  assert_ok(mfab_stream_wait_event(test_device, test_stream, pushed));
  finish_queued(mfab_pbm_try_pop_bulk(reader, received, COUNT, &counts[1], test_stream));
  ck_assert_uint_eq(counts[0], COUNT);
  ck_assert_uint_eq(counts[1], COUNT);
  assert_records(received, 128, 0, COUNT);
  assert_ok(mfab_event_destroy(test_device, pushed));
  assert_ok(mfab_stream_destroy(test_device, producer));
  test_free(MFAB_MEMORY_PINNED, sent);
  test_free(MFAB_MEMORY_PINNED, received);
  test_free(MFAB_MEMORY_PINNED, counts);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

static mfab_status_t write_id(mfab_pbm_writer_t *writer, uint64_t id) {
  uint64_t record[16];
  record_fill(record, sizeof record, id);
  return mfab_pbm_writer_try_push(writer, record, sizeof record);
}

static void flush_now(mfab_pbm_writer_t *writer) {
  assert_ok(mfab_pbm_writer_flush(writer, test_stream));
  assert_ok(mfab_stream_finish(test_device, test_stream));
}

START_TEST(a_writer_keeps_what_the_mailbox_refuses_in_order) {
  mfab_pbm_t *pbm = make_pbm(4, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_pbm_writer_t *writer = NULL;
  assert_ok(mfab_pbm_writer_create(pbm, 7, &writer));
  uint64_t written = 0;
  for (uint64_t read = 0; read < 60; read += 4) {
    while (written < read + 7)
      assert_ok(write_id(writer, written++));
    assert_status(write_id(writer, written), MFAB_FULL);
    expect_ids(reader, 1, 0, 0);
    flush_now(writer);
    flush_now(writer);
    ck_assert_uint_eq(mfab_pbm_writer_pending(writer), 3);
    expect_ids(reader, 7, read, 4);
  }
  assert_ok(mfab_pbm_writer_destroy(writer));
  expect_ids(reader, 1, 0, 0);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_writer_pads_and_its_flushes_on_two_streams_take_turns) {
  enum { COUNT = 3000 };
  mfab_pbm_t *pbm = make_pbm(COUNT, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_pbm_writer_t *writer = NULL;
  mfab_stream_t streams[2] = {test_stream};
  assert_ok(mfab_stream_create(test_device, MFAB_STREAM_FOCUS, &streams[1]));
  assert_ok(mfab_pbm_writer_create(pbm, COUNT, &writer));
  for (uint64_t id = 0; id < COUNT; id++) {
    assert_ok(write_id(writer, id));
    if (id % 100 == 99)
      assert_ok(mfab_pbm_writer_flush(writer, streams[id / 100 % 2]));
  }
  assert_ok(mfab_stream_finish(test_device, streams[1]));
  expect_ids(reader, COUNT, 0, COUNT);

  _Alignas(16) char record[128];
  const char expected[128] = "short";
  uint64_t popped = 0;
  assert_ok(mfab_pbm_writer_try_push(writer, "shorter", 5));
  flush_now(writer);
  assert_ok(mfab_pbm_try_pop(reader, record, &popped, test_stream));
  ck_assert_mem_eq(record, expected, sizeof record);
  assert_ok(mfab_pbm_writer_destroy(writer));
  assert_ok(mfab_stream_destroy(test_device, streams[1]));
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

START_TEST(a_flush_crosses_2_31_and_2_32) {
  uint64_t first = (1ULL << (31 + _i)) - 2;
  mfab_pbm_t *pbm = make_pbm(8, 128);
  mfab_subscription_t *reader = subscribe(pbm, MFAB_DELIVERY_RELIABLE);
  mfab_backlog_t backlog = {.ring = pbm->ring,
                            .records = test_alloc(MFAB_MEMORY_PINNED, 7 * 128),
                            .capacity = 7,
                            .written = first + 6,
                            .taken = test_alloc(MFAB_MEMORY_PINNED, sizeof(uint64_t))};
  *backlog.taken = first;
  for (uint64_t id = first; id < backlog.written; id++)
    record_fill(backlog.records + id % 7 * 128, 128, id);
  mfab_scope_t scope;
  assert_ok(mfab_device_enter(test_device, &scope));
  assert_ok(mfab_device_leave(test_device, &scope, pbm->ops->flush(&backlog, test_stream)));
  expect_ids(reader, 8, first, 6);
  ck_assert_uint_eq(*backlog.taken, backlog.written);
  test_free(MFAB_MEMORY_PINNED, backlog.records);
  test_free(MFAB_MEMORY_PINNED, backlog.taken);
  assert_ok(mfab_pbm_destroy(pbm));
}
END_TEST

void add_pbm_buffers(Suite *suite) {
  TCase *tests = tcase_create("buffers");
  tcase_add_loop_test(tests, buffers_and_counts_may_lie_in_any_memory, 0, 2 * PLACES * PLACES);
  tcase_add_loop_test(tests, a_long_push_of_short_payloads_is_padded, 0, 2);
  tcase_add_test(tests, a_consumer_stream_waits_for_a_push_by_event);
  tcase_add_test(tests, a_writer_keeps_what_the_mailbox_refuses_in_order);
  tcase_add_test(tests, a_writer_pads_and_its_flushes_on_two_streams_take_turns);
  tcase_add_loop_test(tests, a_flush_crosses_2_31_and_2_32, 0, 2);
  suite_add_tcase(suite, tests);
}
