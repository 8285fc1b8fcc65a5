/* Copied tensors of any size and layout, the memory that they take, and back-pressure by bytes, on each kind
 * of link. Rank 0 sends, and rank 1 reads. */
#include "fabric/fabric_state.h"
#include "tests/transport/meter.h"
#include "tests/transport/simulated_gpus.h"
#include "transport/tensors/sender.h"

#include <poll.h>
#include <stdlib.h>

enum {
  KIB = 1 << 10,
  MIB = 1 << 20,
  STAGING_BYTES = 64 * KIB,
  LARGE_BYTES = 3 * MIB + 5,
  BUFFER_BYTES = 4 * MIB
};
/* What a link may take for its pieces, at either end. */
enum { PIECES_BYTES = 2 * STAGING_BYTES };

typedef enum wiring { MAPPED, MPI, MPI_WITH_BOUNCE, NCCL, WIRINGS } wiring_t;

static wiring_t wiring;

/* A CPU rank's mpi link then works as a GPU's does. */
static void add_bounce(void) {
  static unsigned char bounce[32 * MIB];
  mfab_fabric_lock(job.fabric);
  mfab_link_t *link = &job.fabric->mesh->links[job.next];
  ck_assert_uint_le(job.fabric->mesh->parcel_window_bytes, sizeof bounce);
  link->bounce = bounce;
  link->ships_in_place = false;
  link->packs_below = 0;
  mfab_fabric_unlock(job.fabric, MFAB_OK);
  job_barrier();
}

static void open_with(mfab_fabric_options_t options) {
  bool on_cpu = test_backend == MFAB_BACKEND_CPU;
  mfab_device_info_t device = {.size = sizeof device};
  assert_ok(mfab_device_get_info(test_device, &device));
  simulated_machine = wiring == NCCL && on_cpu ? MACHINE_PEERS : MACHINE_NONE;
  options.transport = wiring == MAPPED ? MFAB_LINK_AUTO : wiring == NCCL ? MFAB_LINK_NCCL : MFAB_LINK_MPI;
  options.copy_tensors = true;
  options.gpu = on_cpu ? 0 : MFAB_GPU(device.ordinal); /* where the tensors are */
  meter_open_job(options);
  if (wiring == MPI_WITH_BOUNCE)
    add_bounce();
}

static void open_small(void) {
  open_with((mfab_fabric_options_t){.staging_bytes = STAGING_BYTES});
}

/* The memory is the test device's, so the meter does not count it. */
static mfab_item_t new_item(size_t bytes, uint64_t seed) {
  mfab_item_t item = job_bytes_item(test_alloc(MFAB_MEMORY_DEVICE, bytes), bytes, seed);
  job_fill(item.tensor.data, bytes, seed);
  return item;
}

static void send_times(mfab_item_t item, uint32_t times, ledger_t *ledger) {
  for (item.owner_tag = 0; job.rank == 0 && item.owner_tag < times; item.owner_tag++)
    job_send(1, &item, 1, ledger);
}

static void read_times(size_t bytes, uint64_t seed, int times) {
  for (int i = 0; job.rank == 1 && i < times; i++) {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, bytes, seed);
    job_release(&lease);
  }
}

static void finish(const mfab_item_t *item) {
  job_flush();
  job_barrier();
  meter_close_job();
  test_free(MFAB_MEMORY_DEVICE, item->tensor.data);
}

static mfab_tensor_backlog_t await_backlog(const char *text) {
  mfab_tensor_backlog_t backlog = {.size = sizeof backlog};
  for (double start_s = job_now_s(); !strstr(backlog.text, text); job_poll(start_s)) {
    ck_assert_msg(job_now_s() < start_s + 15, "'%s' is not in '%s'", text, backlog.text);
    assert_ok(mfab_fabric_get_backlog(job.fabric, 1, &backlog));
  }
  return backlog;
}

START_TEST(choose_the_wiring) {
  wiring = _i;
}
END_TEST

START_TEST(a_reader_holds_one_batch_while_it_takes_the_next_with_the_default_settings) {
  size_t bytes = _i ? 17 * MIB : 9 * MIB; /* above the staging space, and above half of it */
  mfab_lease_t held = {0};
  open_with((mfab_fabric_options_t){0});
  mfab_item_t item = new_item(bytes, 1);
  send_times(item, 4, NULL);
  for (int i = 0; job.rank == 1 && i < 4; i++) {
    mfab_lease_t lease = job_pop();
    if (i > 0) {
      job_expect_bytes(&held.item, bytes, 1);
      job_release(&held);
    }
    held = lease;
  }
  if (job.rank == 1)
    job_release(&held);
  finish(&item);
}
END_TEST

START_TEST(large_and_small_tensors_keep_their_order) {
  static const size_t sizes[] = {7, LARGE_BYTES, STAGING_BYTES, STAGING_BYTES + 1, 1, 5 * MIB, 300, MIB};
  enum { COUNT = sizeof sizes / sizeof *sizes };
  mfab_item_t items[COUNT];
  ledger_t ledger = {0};
  open_small();
  for (uint32_t i = 0; i < COUNT; i++) {
    items[i] = new_item(sizes[i], (uint64_t)job.rank * COUNT + i);
    items[i].owner_tag = i;
  }
  job_send(job.next, items, COUNT, &ledger);
  for (uint32_t i = 0; i < COUNT; i++) {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, sizes[i], (uint64_t)job.previous * COUNT + i);
    job_release(&lease);
  }
  job_flush();
  ledger_expect(&ledger, 0, COUNT, MFAB_OUTCOME_RELEASED);
  ck_assert_uint_eq(job_traffic().copies[wiring == MAPPED ? MFAB_COPY_ASKED : MFAB_COPY_LINK], COUNT);
  for (uint32_t i = 1; i < COUNT; i++)
    test_free(MFAB_MEMORY_DEVICE, items[i].tensor.data);
  finish(&items[0]);
}
END_TEST

/* A permutation of a box, some of whose sides are stepped, flipped or repeated. `data` is an offset. */
static mfab_tensor_t random_view(uint64_t *seed, size_t room) {
  static const uint16_t lanes[] = {1, 1, 2, 3, 4, 16, 300};
  mfab_tensor_t view = {.dtype = {MFAB_DTYPE_UINT, 8, lanes[test_random(seed) % 7]},
                        .ndim = 1 + (uint32_t)(test_random(seed) % 5)};
  int64_t span = 1;
  int64_t first = 0;
  for (uint32_t placed = 0; placed < view.ndim; placed++) {
    uint32_t dim = test_random(seed) % 2 ? view.ndim - 1 : (uint32_t)(test_random(seed) % view.ndim);
    while (view.shape[dim] != 0)
      dim = (dim + view.ndim - 1) % view.ndim;
    int64_t most = (int64_t)(room / view.dtype.lanes / mfab_max((uint64_t)span, 1));
    int64_t step = most > 1 && test_random(seed) % 4 == 0 ? 2 : 1;
    int64_t side =
        1 + (int64_t)(test_random(seed) % mfab_min((uint64_t)(most / step), 1200 / view.ndim / view.ndim));
    uint64_t twist = test_random(seed) % 8;
    view.shape[dim] = side;
    view.strides[dim] = twist == 0 ? 0 : twist == 1 ? -span * step : span * step;
    first += twist == 1 ? (side - 1) * span * step : 0;
    span *= side * step;
  }
  view.data = (void *)(uintptr_t)(first * view.dtype.lanes); /* NOLINT(performance-no-int-to-ptr) */
  return view;
}

static void expect_dense_copy(const mfab_tensor_t *got, const mfab_tensor_t *view, size_t room) {
  size_t bytes = view->dtype.lanes;
  size_t wrong = 0;
  uint8_t *data = malloc(room);
  ck_assert_ptr_nonnull(data);
  for (uint32_t dim = 0; dim < view->ndim; dim++)
    bytes *= (size_t)view->shape[dim];
  ck_assert_mem_eq(got->shape, view->shape, sizeof view->shape);
  job_copy(data, got->data, bytes);
  for (size_t i = 0; i < bytes; i++) {
    int64_t offset = 0;
    size_t element = i / view->dtype.lanes;
    for (uint32_t dim = view->ndim; dim-- > 0; element /= (size_t)view->shape[dim])
      offset += (int64_t)(element % (size_t)view->shape[dim]) * view->strides[dim];
    wrong += data[i] !=
             job_byte(0, (uintptr_t)view->data + (size_t)offset * view->dtype.lanes + i % view->dtype.lanes);
  }
  free(data);
  ck_assert_uint_eq(wrong, 0);
}

START_TEST(any_layout_is_cut_into_pieces_and_arrives_dense) {
  enum { VIEWS = 60, ROOM = 48 * KIB };
  uint64_t seed = 16;
  open_with((mfab_fabric_options_t){.staging_bytes = _i ? 4 * KIB : 256});
  mfab_item_t whole = new_item(ROOM, 0);
  for (int i = 0; i < VIEWS; i++) {
    mfab_item_t item = {.tensor = random_view(&seed, _i ? ROOM : ROOM / 8)};
    if (job.rank == 0) {
      item.tensor.data = (uint8_t *)whole.tensor.data + (uintptr_t)item.tensor.data;
      job_send(1, &item, 1, NULL);
      continue;
    }
    mfab_lease_t lease = job_pop();
    expect_dense_copy(&lease.item.tensor, &item.tensor, ROOM);
    job_release(&lease);
  }
  finish(&whole);
}
END_TEST

START_TEST(a_slow_reader_keeps_two_buffers_and_an_idle_one_none) {
  open_small();
  mfab_item_t item = new_item(LARGE_BYTES, 2);
  send_times(item, 5, NULL);
  if (job.rank == 0)
    await_backlog(
        "holds 2 tensors (6.0 MiB): 0 leased (0 bytes) and 2 waiting (6.0 MiB); 3 yet to leave (9.0 MiB)");
  job_progress_for(0.05);
  job_barrier();
  ck_assert_uint_le(meter_read().peak_bytes, (job.rank == 1 ? 2 * BUFFER_BYTES : 0) + PIECES_BYTES);
  job_barrier();
  read_times(LARGE_BYTES, 2, 5);
  job_flush();
  for (double start_s = job_now_s(); meter_read().bytes > PIECES_BYTES || meter_read().mappings > 0;)
    job_poll(start_s);
  finish(&item);
}
END_TEST

/* The reader's free waits, or else the sender's unmapping, before which the buffer must not be freed. */
START_TEST(tensors_pass_while_a_buffers_end_waits_for_a_kernel) {
  open_small();
  bool stalls = job.rank == (_i ? 0 : 1);
  mfab_item_t item = new_item(LARGE_BYTES, 9);
  meter_stall_frees(stalls);
  job_barrier();
  for (int turn = 0; turn < 2; turn++) {
    send_times(item, 1, NULL);
    read_times(LARGE_BYTES, 9, 1);
    job_flush();
    for (double start_s = job_now_s(); stalls && meter_read().stalled == 0;)
      job_poll(start_s);
    job_barrier();
    if (job.rank == 1)
      ck_assert_uint_ge(meter_read().bytes, (turn + 1) * (uint64_t)BUFFER_BYTES);
    job_barrier();
  }
  meter_stall_frees(false);
  for (double start_s = job_now_s(); meter_read().bytes > PIECES_BYTES || meter_read().mappings > 0;)
    job_poll(start_s);
  finish(&item);
}
END_TEST

/* The reader makes no pop until its descriptor is readable. */
START_TEST(a_reader_that_watches_for_a_tag_gets_it_past_the_tensors_that_fill_the_space) {
  struct pollfd watch = {.events = POLLIN};
  open_small();
  mfab_item_t item = new_item(LARGE_BYTES, 10);
  assert_ok(mfab_ftm_watch(job.focus, &(mfab_match_t){.by_tag = true, .tag = 11}, &watch.fd));
  job_barrier();
  send_times(item, 3, NULL);
  item.tag = 11;
  send_times(item, 1, NULL);
  for (double start_s = job_now_s(); job.rank == 1 && poll(&watch, 1, 0) != 1;)
    job_poll(start_s);
  for (int i = 0; job.rank == 1 && i < 4; i++) {
    mfab_lease_t lease = job_pop();
    ck_assert_uint_eq(lease.item.tag, i < 3 ? 10 : 11);
    job_release(&lease);
  }
  finish(&item);
}
END_TEST

START_TEST(a_reader_holds_many_times_the_staging_space) {
  enum { HELD = 12 };
  size_t bytes = _i ? MIB : STAGING_BYTES / 2;
  mfab_lease_t leases[HELD];
  open_small();
  mfab_item_t item = new_item(bytes, 3);
  send_times(item, HELD, NULL);
  for (int i = 0; job.rank == 1 && i < HELD; i++)
    leases[i] = job_pop();
  for (int i = 0; job.rank == 1 && i < HELD; i++) {
    job_expect_bytes(&leases[i].item, bytes, 3);
    job_release(&leases[i]);
  }
  ck_assert_uint_le(meter_read().peak_bytes, HELD * bytes + 2 * MIB + PIECES_BYTES);
  finish(&item);
}
END_TEST

static mfab_status_t send_all(const mfab_item_t *items, uint32_t count) {
  mfab_scope_t scope;
  assert_ok(mfab_fabric_enter(job.fabric, NULL, __func__, &scope));
  return mfab_fabric_leave(
      job.fabric, &scope,
      mfab_sender_try_send_all(job.fabric->sender, 1, items, count, (mfab_owner_t){0}, job.stream));
}

START_TEST(two_messages_pass_whole_though_each_exceeds_every_limit) {
  enum { PARTS = 3 };
  mfab_ftm_stats_t focus = {.size = sizeof focus};
  open_with((mfab_fabric_options_t){.staging_bytes = STAGING_BYTES, .focus_bytes = MIB});
  mfab_item_t item = new_item(LARGE_BYTES, 4);
  for (int i = 0; job.rank == 0 && i < 3; i++)
    assert_status(send_all((mfab_item_t[]){item, item, item}, PARTS), i < 2 ? MFAB_OK : MFAB_FULL);
  for (double start_s = job_now_s(); job.rank == 1 && focus.depth < 2 * PARTS; job_poll(start_s))
    assert_ok(mfab_ftm_get_stats(job.focus, &focus));
  job_barrier();
  read_times(LARGE_BYTES, 4, 2 * PARTS);
  finish(&item);
}
END_TEST

START_TEST(a_tensor_waits_while_its_reader_has_no_memory) {
  ledger_t ledger = {0};
  bool unmapped = _i == 1;
  open_small();
  mfab_item_t item = new_item(LARGE_BYTES, 5);
  meter_deny_memory(job.rank == 1 && !unmapped);
  meter_deny_mappings(unmapped);
  job_barrier();
  send_times(item, 1, &ledger);
  if (job.rank == 0)
    await_backlog(unmapped ? "1 yet to leave (3.0 MiB), since its receive buffer cannot be mapped"
                           : "1 yet to leave (3.0 MiB), for which it has no free memory");
  job_barrier();
  meter_deny_memory(false);
  meter_deny_mappings(false);
  read_times(LARGE_BYTES, 5, 1);
  job_flush();
  ledger_expect(&ledger, 0, job.rank == 0, MFAB_OUTCOME_RELEASED);
  finish(&item);
}
END_TEST

START_TEST(a_close_returns_the_tensors_that_are_on_their_way) {
  ledger_t ledger = {0};
  open_small();
  mfab_item_t item = new_item(LARGE_BYTES, 6);
  meter_deny_memory(job.rank == 1 && _i == 0);
  job_barrier();
  send_times(item, 4, &ledger);
  for (double start_s = job_now_s(); job.rank == 1 && _i == 1 && meter_read().bytes == 0;)
    job_poll(start_s);
  meter_close_job();
  ledger_expect(&ledger, 0, job.rank == 0 ? 4 : 0, MFAB_OUTCOME_CLOSED);
  test_free(MFAB_MEMORY_DEVICE, item.tensor.data);
}
END_TEST

/* Rank 1 releases each lease as soon as it has sent it back, and rank 0's next tensor wants the same room. */
START_TEST(a_large_lease_is_forwarded_intact) {
  enum { TURNS = 4 };
  mfab_item_t items[TURNS];
  open_small();
  for (uint64_t i = 0; i < TURNS; i++)
    items[i] = new_item(MIB, i);
  if (job.rank == 0)
    job_send(1, items, TURNS, NULL);
  for (uint64_t i = 0; i < TURNS; i++) {
    mfab_lease_t lease = job_pop();
    if (job.rank == 1)
      job_send(0, &lease.item, 1, NULL);
    else
      job_expect_bytes(&lease.item, MIB, i);
    job_release(&lease);
  }
  job_flush();
  for (uint64_t i = 1; i < TURNS; i++)
    test_free(MFAB_MEMORY_DEVICE, items[i].tensor.data);
  finish(&items[0]);
}
END_TEST

START_TEST(sends_stop_at_the_bytes_and_the_backlog_says_who_holds_them) {
  enum { OFFERED = 8, BYTES = 3000 };
  mfab_item_t items[OFFERED];
  uint32_t sent = 0;
  open_with((mfab_fabric_options_t){.focus_bytes = 5 * BYTES + 1});
  mfab_item_t item = new_item(BYTES, 7);
  for (int i = 0; i < OFFERED; i++)
    items[i] = item;
  assert_status(mfab_fabric_try_send_tensors(job.fabric, _i ? job.rank : job.next, items, OFFERED, NULL,
                                             &sent, job.stream),
                MFAB_FULL);
  ck_assert_uint_eq(sent, 5);
  mfab_lease_t leases[] = {job_pop(), job_pop()};
  if (job.rank == _i) {
    mfab_tensor_backlog_t backlog =
        await_backlog("rank 1 holds 5 tensors (14.6 KiB): 2 leased (5.9 KiB) and 3 waiting (8.8 KiB); "
                      "focus_capacity is 1024 and focus_bytes 14.6 KiB");
    ck_assert(backlog.reported && backlog.tensors == 5 && backlog.bytes == 5 * BYTES &&
              backlog.unsent_tensors == 0 && backlog.leased_tensors == 2 &&
              backlog.leased_bytes == 2 * BYTES && backlog.most_bytes == 5 * BYTES + 1);
  }
  job_barrier();
  assert_ok(mfab_ftm_release_bulk(job.focus, leases, 2, NULL, job.stream));
  if (job.rank == _i) {
    await_backlog("holds 3 tensors");
    assert_status(mfab_fabric_try_send_tensors(job.fabric, 1, items, OFFERED, NULL, &sent, job.stream),
                  MFAB_FULL);
    ck_assert_uint_eq(sent, 2);
  }
  job_barrier();
  meter_close_job();
  test_free(MFAB_MEMORY_DEVICE, item.tensor.data);
}
END_TEST

START_TEST(a_flush_that_times_out_says_what_the_reader_holds) {
  static const char text[] =
      "waiting for rank 1 to release its tensors: rank 1 holds 3 tensors (300 bytes): 1 "
      "leased (100 bytes) and 2 waiting (200 bytes)";
  open_with((mfab_fabric_options_t){.timeout_s = 4});
  mfab_item_t item = new_item(100, 8);
  send_times(item, 3, NULL);
  if (job.rank == 1)
    job_pop();
  job_barrier();
  if (job.rank == 0)
    assert_error(mfab_fabric_flush(job.fabric, job.stream), MFAB_ERR_TIMEOUT, text);
  job_await_failure(30);
  assert_error(job_try_close(), job.rank == 0 ? MFAB_ERR_TIMEOUT : MFAB_ERR_PEER, text);
  test_free(MFAB_MEMORY_DEVICE, item.tensor.data);
}
END_TEST

/* One byte, repeated, stands for each large tensor, which a rank lends to itself. */
START_TEST(the_default_limit_leaves_pools_alone_and_lets_two_tensors_pass) {
  mfab_item_t item = job_bytes_item(NULL, 600 * MIB, 0);
  uint32_t sent = 0;
  item.tensor.strides[0] = 0;
  open_small();
  item.tensor.data = job_pool_block(256);
  job_send(job.rank, (mfab_item_t[]){item, item, item}, 3, NULL);
  for (int i = 0; i < 3; i++) {
    mfab_lease_t lease = job_pop();
    job_release(&lease);
  }
  job_flush();
  item.tensor.data = test_alloc(MFAB_MEMORY_DEVICE, 1);
  assert_status(mfab_fabric_try_send_tensors(job.fabric, job.rank, (mfab_item_t[]){item, item, item}, 3, NULL,
                                             &sent, job.stream),
                MFAB_FULL);
  ck_assert_uint_eq(sent, 2);
  item.tensor.shape[0] = (int64_t)1 << 50;
  assert_error(mfab_fabric_try_send_tensors(job.fabric, job.next, &item, 1, NULL, &sent, job.stream),
               MFAB_ERR_LIMIT, "more than the device");
  meter_close_job();
  test_free(MFAB_MEMORY_DEVICE, item.tensor.data);
}
END_TEST

static void add_mapped_tests(TCase *tests) {
  tcase_add_loop_test(tests, tensors_pass_while_a_buffers_end_waits_for_a_kernel, 0, 2);
  tcase_add_test(tests, a_reader_that_watches_for_a_tag_gets_it_past_the_tensors_that_fill_the_space);
  tcase_add_loop_test(tests, a_tensor_waits_while_its_reader_has_no_memory, 1, 2);
  tcase_add_loop_test(tests, sends_stop_at_the_bytes_and_the_backlog_says_who_holds_them, 0, 2);
  tcase_add_test(tests, the_default_limit_leaves_pools_alone_and_lets_two_tensors_pass);
}

Suite *test_suite(void) {
  static const char *const names[] = {"mapped", "mpi", "bounce", "nccl"};
  const char *chosen = getenv("CK_RUN_CASE");
  bool on_cpu = test_backend == MFAB_BACKEND_CPU;
  if (on_cpu && (!chosen || strcmp(chosen, "nccl") == 0))
    simulated_require_nccl();
  Suite *suite = suite_create("sizes");
  if (chosen && strcmp(chosen, "timeout") == 0) {
    TCase *tests = tcase_create("timeout");
    job_start_mpi(); /* or the fabric's failure would be the process's */
    tcase_add_test(tests, a_flush_that_times_out_says_what_the_reader_holds);
    suite_add_tcase(suite, tests);
  }
  for (int i = 0; i < WIRINGS; i++) {
    if (i == MPI_WITH_BOUNCE && !on_cpu)
      continue;
    TCase *tests = tcase_create(names[i]);
    tcase_add_loop_test(tests, choose_the_wiring, i, i + 1); /* a fixture takes no argument */
    tcase_add_loop_test(tests, a_reader_holds_one_batch_while_it_takes_the_next_with_the_default_settings, 0,
                        2);
    tcase_add_test(tests, large_and_small_tensors_keep_their_order);
    tcase_add_loop_test(tests, any_layout_is_cut_into_pieces_and_arrives_dense, 0, 2);
    tcase_add_test(tests, a_slow_reader_keeps_two_buffers_and_an_idle_one_none);
    tcase_add_loop_test(tests, a_reader_holds_many_times_the_staging_space, 0, 2);
    tcase_add_test(tests, two_messages_pass_whole_though_each_exceeds_every_limit);
    tcase_add_loop_test(tests, a_tensor_waits_while_its_reader_has_no_memory, 0, 1);
    tcase_add_loop_test(tests, a_close_returns_the_tensors_that_are_on_their_way, 0, 2);
    tcase_add_test(tests, a_large_lease_is_forwarded_intact);
    if (i == MAPPED)
      add_mapped_tests(tests);
    suite_add_tcase(suite, tests);
  }
  return suite;
}
