/* Messages and descriptors, from C. Each rank sends to the next. */
#include "fabric/envelopes.h"
#include "fabric/fabric_state.h"
#include "tests/transport/job.h"

#include <poll.h>
#include <sys/eventfd.h>

enum { TENSOR_BYTES = 1000, NOTE_BYTES = 200000, PATIENCE_MS = 60000 };

static bool turns_readable(int descriptor, int milliseconds) {
  struct pollfd wanted = {.fd = descriptor, .events = POLLIN};
  ck_assert_int_ge(poll(&wanted, 1, milliseconds), 0);
  return wanted.revents == POLLIN;
}

static mfab_status_t try_send(uint64_t tag, mfab_contents_t contents, ledger_t *ledger) {
  mfab_owner_t owner = ledger ? ledger_owner(ledger) : (mfab_owner_t){0};
  mfab_item_t item = {.tag = tag, .owner_tag = tag};
  return mfab_fabric_try_send_message(job.fabric, job.next, &item, &contents, &owner, job.stream);
}

START_TEST(a_message_arrives_whole_and_its_owner_hears_once) {
  static uint8_t note[NOTE_BYTES];
  ledger_t ledger = {0};
  job_open((mfab_fabric_options_t){
      .focus_capacity = 4, .copy_tensors = _i == 1, .transport = _i == 2 ? MFAB_LINK_MPI : MFAB_LINK_AUTO});
  unsigned char *memory = job_alloc(MFAB_MEMORY_SHAREABLE, 2 * (size_t)TENSOR_BYTES);
  assert_ok(mfab_fabric_register(job.fabric, memory, 2 * (size_t)TENSOR_BYTES));
  mfab_tensor_t tensors[2];
  for (size_t i = 0; i < 2; i++) {
    job_fill(memory + i * TENSOR_BYTES, TENSOR_BYTES, i);
    tensors[i] = job_bytes_item(memory + i * TENSOR_BYTES, TENSOR_BYTES, i).tensor;
  }
  for (size_t i = 0; i < NOTE_BYTES; i++)
    note[i] = job_byte(7, i);
  assert_ok(try_send(1, (mfab_contents_t){tensors, 2, note, NOTE_BYTES}, &ledger));
  assert_status(try_send(2, (mfab_contents_t){tensors, 1, note, 1}, &ledger), MFAB_FULL);
  ledger_expect(&ledger, 2, 1, MFAB_OUTCOME_REFUSED);

  mfab_lease_t lease = job_pop();
  mfab_contents_t got;
  ck_assert(mfab_lease_is_message(&lease) && lease.item.tag == 1 && lease.item.origin == job.previous);
  assert_ok(mfab_ftm_read_message(job.focus, &lease, &got));
  ck_assert(got.tensor_count == 2 && got.byte_count == NOTE_BYTES);
  ck_assert_mem_eq(got.bytes, note, NOTE_BYTES);
  for (uint32_t i = 0; i < 2; i++)
    job_expect_bytes(&(mfab_item_t){.tensor = got.tensors[i], .tag = i}, TENSOR_BYTES, i);
  assert_ok(mfab_ftm_release(job.focus, &lease, 0.5F, job.stream));
  assert_status(mfab_ftm_read_message(job.focus, &lease, &got), MFAB_ERR_STATE);
  job_flush();
  ledger_expect(&ledger, 1, 1, MFAB_OUTCOME_RELEASED);
  ck_assert_float_eq(ledger.insights[1], 0.5F);
  assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_free(MFAB_MEMORY_SHAREABLE, memory);
  job_close();
}
END_TEST

START_TEST(a_bad_message_is_refused_and_leaves_nothing) {
  ledger_t ledger = {0};
  mfab_tensor_t tensors[4] = {0};
  job_open((mfab_fabric_options_t){.focus_capacity = 4});
  assert_status(try_send(0, (mfab_contents_t){.tensor_count = 1}, &ledger), MFAB_ERR_ARGUMENT);
  assert_status(try_send(0, (mfab_contents_t){.byte_count = 1}, &ledger), MFAB_ERR_ARGUMENT);
  assert_status(try_send(0, (mfab_contents_t){tensors, 1, "x", 1}, &ledger), MFAB_ERR_ARGUMENT);
  assert_status(try_send(0, (mfab_contents_t){tensors, 4, "x", 1}, &ledger), MFAB_ERR_LIMIT);
  assert_ok(try_send(5, (mfab_contents_t){0}, NULL));
  mfab_lease_t lease = job_pop();
  mfab_contents_t got;
  assert_ok(mfab_ftm_read_message(job.focus, &lease, &got));
  ck_assert(lease.item.tag == 5 && got.tensor_count == 0 && got.byte_count == 0 && ledger.calls[0] == 0);
  job_release(&lease);
  job_close();
}
END_TEST

START_TEST(an_envelope_that_does_not_add_up_stops_the_fabric) {
  const mfab_wire_envelope_t bad[] = {{.tensor_count = 4}, {.byte_count = 8, .offset = 8}, {0}};
  job_open((mfab_fabric_options_t){.focus_capacity = 4});
  mfab_fabric_lock(job.fabric);
  mfab_status_t status =
      mfab_group_send(job.fabric->group, job.rank, MFAB_MESSAGE_ENVELOPE, &bad[_i], sizeof *bad - (_i == 2));
  assert_ok(mfab_fabric_unlock(job.fabric, status));
  assert_status(mfab_progress(job.fabric), MFAB_ERR_PEER);
  ck_assert_ptr_nonnull(strstr(mfab_last_error(), "envelope"));
  assert_status(job_try_close(), MFAB_ERR_PEER);
}
END_TEST

START_TEST(poll_alone_sees_a_message_and_a_record_come) {
  static _Alignas(16) uint8_t record[128];
  mfab_subscription_t *reader = NULL;
  int focus = -1;
  int inbox = -1;
  eventfd_t count;
  uint64_t moved = 0;
  job_open((mfab_fabric_options_t){.transport = _i ? MFAB_LINK_MPI : MFAB_LINK_AUTO});
  assert_ok(mfab_pbm_subscribe(mfab_fabric_inbox(job.fabric), MFAB_DELIVERY_RELIABLE, &reader, job.stream));
  assert_ok(mfab_ftm_watch(job.focus, NULL, &focus));
  assert_ok(mfab_fabric_watch_inbox(job.fabric, &inbox));
  ck_assert_int_eq(eventfd_read(inbox, &count), 0);
  ck_assert(!turns_readable(focus, 0) && !turns_readable(inbox, 0));
  job_barrier();
  for (uint8_t turn = 0; turn < 20; turn++) {
    mfab_lease_t lease;
    assert_ok(try_send(turn, (mfab_contents_t){0}, NULL));
    ck_assert(turns_readable(focus, PATIENCE_MS));
    assert_ok(mfab_ftm_try_pop(job.focus, &lease, job.stream));
    ck_assert_uint_eq(lease.item.tag, turn);
    assert_ok(mfab_ftm_release(job.focus, &lease, MFAB_NO_INSIGHT, job.stream));

    record[0] = turn;
    assert_ok(mfab_fabric_try_send_records(job.fabric, job.next, record, 1, &moved, job.stream));
    uint8_t heard[128];
    while (mfab_pbm_try_pop(reader, heard, &moved, job.stream) == MFAB_EMPTY)
      ck_assert(turns_readable(inbox, PATIENCE_MS) && eventfd_read(inbox, &count) == 0);
    ck_assert(moved == 1 && heard[0] == turn);
  }
  job_barrier();
  ck_assert(!turns_readable(focus, 0));
  job_close();
}
END_TEST

START_TEST(a_fabric_that_stops_wakes_its_pollers) {
  int focus = -1;
  int inbox = -1;
  job_open((mfab_fabric_options_t){0});
  assert_ok(mfab_ftm_watch(job.focus, NULL, &focus));
  assert_ok(mfab_fabric_watch_inbox(job.fabric, &inbox));
  ck_assert_int_eq(eventfd_read(inbox, &(eventfd_t){0}), 0);
  mfab_fabric_abort(job.fabric, mfab_fail(MFAB_ERR_PEER, "enough"));
  ck_assert(turns_readable(focus, PATIENCE_MS) && turns_readable(inbox, PATIENCE_MS));
  assert_status(mfab_progress(job.fabric), MFAB_ERR_PEER);
  assert_status(job_try_close(), MFAB_ERR_PEER);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("messages and descriptors");
  TCase *tests = tcase_create("calls");
  tcase_add_loop_test(tests, a_message_arrives_whole_and_its_owner_hears_once, 0, 3);
  tcase_add_test(tests, a_bad_message_is_refused_and_leaves_nothing);
  tcase_add_loop_test(tests, poll_alone_sees_a_message_and_a_record_come, 0, 2);
  if (job_ranks() == 1) { /* a fabric that stops would fail the whole MPI job */
    tcase_add_loop_test(tests, an_envelope_that_does_not_add_up_stops_the_fabric, 0, 3);
    tcase_add_test(tests, a_fabric_that_stops_wakes_its_pollers);
  }
  suite_add_tcase(suite, tests);
  return suite;
}
