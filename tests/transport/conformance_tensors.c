#include "tests/transport/conformance.h"

enum { BUFFER_BYTES = 16384 };
enum { IN_POOL, REGISTERED, ELSEWHERE, PLACES };

typedef struct view {
  size_t offset;
  mfab_dtype_t dtype;
  uint32_t ndim;
  int64_t shape[MFAB_MAX_DIMS];
  int64_t strides[MFAB_MAX_DIMS];
} view_t;

static const view_t views[] = {
    {0, {MFAB_DTYPE_FLOAT, 32, 1}, 2, {16, 32}, {32, 1}},         /* dense */
    {259, {MFAB_DTYPE_UINT, 8, 1}, 3, {3, 9, 7}, {4096, 128, 1}}, /* a tile at an odd offset */
    {64, {MFAB_DTYPE_FLOAT, 16, 1}, 2, {20, 12}, {1, 20}},        /* transposed */
    {8000, {MFAB_DTYPE_INT, 64, 1}, 2, {5, 6}, {-40, -3}},        /* flipped both ways */
    {4096, {MFAB_DTYPE_UINT, 8, 1}, 2, {0, 5}, {5, 1}},           /* empty */
    {12, {MFAB_DTYPE_FLOAT, 32, 1}, 0, {0}, {0}},                 /* a scalar */
    {512, {MFAB_DTYPE_FLOAT, 32, 4}, 2, {6, 4}, {0, 2}},          /* one row of vectors, repeated */
    {1024, {MFAB_DTYPE_UINT, 8, 3}, 8, {2, 2, 1, 2, 2, 2, 2, 2}, {1, 700, 5, 300, 2, 90, 4, 20}},
};
enum { VIEWS = sizeof views / sizeof *views };

static size_t element_bytes(const view_t *view) {
  return (size_t)view->dtype.bits / 8 * view->dtype.lanes;
}

static size_t elements(const view_t *view) {
  size_t count = 1;
  for (uint32_t dim = 0; dim < view->ndim; dim++)
    count *= (size_t)view->shape[dim];
  return count;
}

static int64_t byte_offset(const view_t *view, const int64_t *strides, size_t element) {
  int64_t offset = 0;
  for (uint32_t dim = view->ndim; dim-- > 0; element /= (size_t)view->shape[dim])
    offset += (int64_t)(element % (size_t)view->shape[dim]) * strides[dim];
  return offset * (int64_t)element_bytes(view);
}

static void expect_view(const mfab_tensor_t *tensor, const view_t *view, uint64_t seed, bool lent) {
  uint8_t data[BUFFER_BYTES];
  size_t bytes = element_bytes(view);
  int64_t low = 0;
  int64_t high = 0;
  size_t wrong = 0;
  ck_assert_uint_eq(tensor->ndim, view->ndim);
  ck_assert_mem_eq(&tensor->dtype, &view->dtype, sizeof view->dtype);
  ck_assert_mem_eq(tensor->shape, view->shape, sizeof view->shape);
  for (size_t i = 0; i < elements(view); i++) {
    int64_t offset = byte_offset(view, tensor->strides, i);
    wrong += offset != (lent ? byte_offset(view, view->strides, i) : (int64_t)(i * bytes));
    low = offset < low ? offset : low;
    high = offset > high ? offset : high;
  }
  ck_assert_msg(wrong == 0, "a lent tensor keeps its strides, and a copied one is dense");
  if (elements(view) > 0)
    job_copy(data, (const uint8_t *)tensor->data + low, (size_t)(high - low) + bytes);
  for (size_t i = 0; i < elements(view) * bytes; i++)
    wrong += data[(size_t)(byte_offset(view, tensor->strides, i / bytes) - low) + i % bytes] !=
             job_byte(seed, view->offset + (size_t)byte_offset(view, view->strides, i / bytes) + i % bytes);
  ck_assert_uint_eq(wrong, 0);
}

static bool is_dense(const view_t *view) {
  for (size_t i = 0; i < elements(view); i++)
    if (byte_offset(view, view->strides, i) != (int64_t)(i * element_bytes(view)))
      return false;
  return true;
}

static bool is_lent(int from, int to, int place, const view_t *view) {
  mfab_link_kind_t kind = job_link(from, to).kind;
  bool mapped = kind == MFAB_LINK_P2P || kind == MFAB_LINK_SHM;
  bool reachable = place != ELSEWHERE || (kind == MFAB_LINK_P2P && is_dense(view));
  return from == to || (mapped && reachable && !conformance_options.copy_tensors);
}

static void send_views(uint8_t *memory, ledger_t *ledger) {
  mfab_item_t items[VIEWS];
  for (uint32_t i = 0; i < VIEWS; i++) {
    items[i] = (mfab_item_t){.tensor = {NULL, views[i].dtype, views[i].ndim, {0}, {0}},
                             .tag = 100 + i,
                             .owner_tag = i,
                             .label = ~(uint64_t)i,
                             .producer = 7,
                             .score = 0.5F};
    items[i].tensor.data = memory + views[i].offset;
    memcpy(items[i].tensor.shape, views[i].shape, sizeof views[i].shape);
    memcpy(items[i].tensor.strides, views[i].strides, sizeof views[i].strides);
  }
  job_send(job.next, items, VIEWS, ledger);
}

static void expect_traffic(mfab_fabric_stats_t before, int place) {
  uint64_t lent = 0;
  uint64_t copied = 0;
  for (const view_t *view = views; view < views + VIEWS; view++) {
    uint64_t *sum = is_lent(job.rank, job.next, place, view) ? &lent : &copied;
    *sum += elements(view) * element_bytes(view);
  }
  mfab_fabric_stats_t after = job_traffic();
  mfab_link_kind_t kind = job_link(job.rank, job.next).kind;
  bool through_host = kind == MFAB_LINK_MPI || kind == MFAB_LINK_ZMQ;
  ck_assert_uint_eq(after.tensors_sent - before.tensors_sent, VIEWS);
  ck_assert_uint_eq(after.tensors_received - before.tensors_received, VIEWS);
  ck_assert_uint_eq(after.bytes_zero_copy - before.bytes_zero_copy, lent);
  ck_assert_uint_eq(after.bytes_device_copy - before.bytes_device_copy, through_host ? 0 : copied);
  ck_assert_uint_eq(after.bytes_through_host - before.bytes_through_host, through_host ? copied : 0);
  if (lent == 0 || copied == 0) /* a tensor that waits for its mapping may part a mixed batch */
    ck_assert_uint_eq(after.parcels_sent - before.parcels_sent, copied > 0);
}

START_TEST(tensors_of_every_layout_arrive_by_the_expected_path) {
  mfab_pool_t *pool = NULL;
  void *memory = NULL;
  ledger_t ledger = {0};
  mfab_fabric_stats_t before = job_traffic();
  job_barrier();
  if (_i == IN_POOL) {
    assert_ok(mfab_fabric_create_pool(job.fabric, BUFFER_BYTES, 1, &pool));
    assert_ok(mfab_pool_try_acquire(pool, &memory, job.stream));
  } else {
    memory = job_alloc(MFAB_MEMORY_SHAREABLE, BUFFER_BYTES);
  }
  if (_i == REGISTERED)
    assert_ok(mfab_fabric_register(job.fabric, memory, BUFFER_BYTES));
  job_fill(memory, BUFFER_BYTES, (uint64_t)job.rank * PLACES + (uint64_t)_i);
  send_views(memory, &ledger);
  if (pool) {
    assert_ok(mfab_pool_release(pool, memory, job.stream));
    ck_assert_uint_eq(mfab_pool_available(pool), 0);
  }
  for (uint32_t i = 0; i < VIEWS; i++) {
    mfab_lease_t lease = job_pop();
    ck_assert_uint_eq(lease.item.label, ~(uint64_t)i);
    ck_assert(lease.item.tag == 100 + i && lease.item.origin == job.previous && lease.item.producer == 7 &&
              lease.item.score == 0.5F);
    expect_view(&lease.item.tensor, &views[i], (uint64_t)job.previous * PLACES + (uint64_t)_i,
                is_lent(job.previous, job.rank, _i, &views[i]));
    assert_ok(mfab_ftm_release(job.focus, &lease, (float)i / VIEWS, job.stream));
  }
  job_flush();
  ledger_expect(&ledger, 0, VIEWS, MFAB_OUTCOME_RELEASED);
  for (uint32_t i = 0; i < VIEWS; i++)
    ck_assert_float_eq(ledger.insights[i], (float)i / VIEWS);
  expect_traffic(before, _i);
  if (_i == REGISTERED)
    assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_barrier();
  if (pool)
    ck_assert_uint_eq(mfab_pool_available(pool), 1);
  else
    job_free(MFAB_MEMORY_SHAREABLE, memory);
}
END_TEST

START_TEST(more_bytes_than_the_staging_space_holds_arrive_in_order) {
  static const size_t sizes[] = {200 << 10, 48,        300 << 10, 512 << 10, 135001,
                                 140 << 10, 130 << 10, 400 << 10, 1,         700 << 10};
  enum { COUNT = sizeof sizes / sizeof *sizes };
  uint8_t *memory = job_alloc(MFAB_MEMORY_DEVICE, 3 << 20);
  mfab_item_t items[COUNT];
  for (size_t i = 0, offset = 0; i < COUNT; offset += sizes[i++]) {
    items[i] = job_bytes_item(memory + offset, sizes[i], (uint64_t)job.rank * COUNT + i);
    job_fill(memory + offset, sizes[i], items[i].tag);
  }
  job_send(job.next, items, COUNT, NULL);
  for (size_t i = 0; i < COUNT; i++) {
    mfab_lease_t lease = job_pop();
    job_expect_bytes(&lease.item, sizes[i], (uint64_t)job.previous * COUNT + i);
    job_release(&lease);
  }
  job_flush();
  job_barrier();
  job_free(MFAB_MEMORY_DEVICE, memory);
}
END_TEST

START_TEST(tensors_beyond_the_credit_are_refused_at_once) {
  enum { OFFERED = 20 };
  uint32_t credit = conformance_options.focus_capacity;
  uint8_t *memory = job_alloc(MFAB_MEMORY_DEVICE, OFFERED);
  mfab_item_t items[OFFERED];
  ledger_t ledger = {0};
  mfab_owner_t owner = ledger_owner(&ledger);
  uint32_t sent = 0;
  for (uint32_t i = 0; i < OFFERED; i++) {
    items[i] = job_bytes_item(memory + i, 1, i);
    items[i].owner_tag = i;
  }
  assert_status(mfab_fabric_try_send_tensors(job.fabric, job.next, items, OFFERED, &owner, &sent, job.stream),
                MFAB_FULL);
  ck_assert_uint_eq(sent, credit);
  ledger_expect(&ledger, credit, OFFERED - credit, MFAB_OUTCOME_REFUSED);
  assert_ok(mfab_fabric_wait_focus(job.fabric));
  job_barrier();
  assert_status(mfab_fabric_try_send_tensors(job.fabric, job.next, items, 1, NULL, &sent, job.stream),
                MFAB_FULL);
  job_barrier();
  for (uint32_t i = 0; i < credit; i++) {
    mfab_lease_t lease = job_pop();
    ck_assert_uint_eq(lease.item.tag, i);
    job_release(&lease);
  }
  job_flush();
  ledger_expect(&ledger, 0, credit, MFAB_OUTCOME_RELEASED);
  job_barrier();
  job_free(MFAB_MEMORY_DEVICE, memory);
}
END_TEST

/* Rank 0 unregisters at once, while its tensor is on its way to a reader that is slow, or is itself. */
START_TEST(unregister_waits_for_the_regions_tensors) {
  void *memory = job_alloc(MFAB_MEMORY_SHAREABLE, BUFFER_BYTES);
  mfab_item_t item = job_bytes_item(memory, BUFFER_BYTES, 0);
  ledger_t ledger = {0};
  if (job.rank == 0) {
    assert_ok(mfab_fabric_register(job.fabric, memory, BUFFER_BYTES));
    job_send(job.next, &item, 1, &ledger);
  }
  if (job.previous == 0) {
    mfab_lease_t lease = job_pop();
    job_progress_for(0.02);
    job_release(&lease);
  }
  if (job.rank == 0) {
    assert_ok(mfab_fabric_unregister(job.fabric, memory));
    ledger_expect(&ledger, 0, 1, MFAB_OUTCOME_RELEASED);
  }
  job_barrier();
  job_free(MFAB_MEMORY_SHAREABLE, memory);
}
END_TEST

START_TEST(a_held_view_stays_readable_after_its_region_is_unregistered) {
  void *memory = job_alloc(MFAB_MEMORY_SHAREABLE, BUFFER_BYTES);
  mfab_item_t item = job_bytes_item(memory, BUFFER_BYTES, 5);
  mfab_hold_t *hold = NULL;
  job_fill(memory, BUFFER_BYTES, 5);
  assert_ok(mfab_fabric_register(job.fabric, memory, BUFFER_BYTES));
  job_send(job.next, &item, 1, NULL);
  mfab_lease_t lease = job_pop();
  assert_ok(mfab_memory_hold(job.device, lease.item.tensor.data, &hold));
  ck_assert_ptr_nonnull(hold);
  job_release(&lease);
  assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_barrier();
  job_expect_bytes(&lease.item, BUFFER_BYTES, 5);
  assert_ok(mfab_memory_let_go(hold));
  job_barrier();
  job_free(MFAB_MEMORY_SHAREABLE, memory);
}
END_TEST

START_TEST(all_to_all_passes_through_focus_mailboxes_of_two) {
  enum { EACH = 7, TILE_BYTES = 200, MOST_RANKS = 4 };
  uint32_t sent[MOST_RANKS] = {0};
  uint32_t heard[MOST_RANKS] = {0};
  uint8_t *memory = job_pool_block((size_t)EACH * TILE_BYTES);
  for (uint64_t i = 0; i < EACH; i++)
    job_fill(memory + i * TILE_BYTES, TILE_BYTES, (uint64_t)job.rank * EACH + i);
  double start_s = job_now_s();
  for (int left = 2 * EACH * job.ranks; left > 0; job_poll(start_s)) {
    for (int to = 0; to < job.ranks; to++) {
      mfab_item_t item = job_bytes_item(memory + (size_t)sent[to] * TILE_BYTES, TILE_BYTES,
                                        (uint64_t)job.rank * EACH + sent[to]);
      uint32_t taken = 0;
      if (sent[to] < EACH &&
          mfab_fabric_try_send_tensors(job.fabric, to, &item, 1, NULL, &taken, job.stream) < 0)
        ck_abort_msg("%s", mfab_last_error());
      sent[to] += taken;
      left -= (int)taken;
    }
    mfab_lease_t lease;
    for (; mfab_ftm_try_pop(job.focus, &lease, job.stream) == MFAB_OK; left--) {
      job_expect_bytes(&lease.item, TILE_BYTES,
                       (uint64_t)lease.item.origin * EACH + heard[lease.item.origin]++);
      job_release(&lease);
    }
  }
  job_flush();
  job_barrier();
}
END_TEST

START_TEST(close_returns_the_tensors_that_nobody_popped) {
  enum { COUNT = 2 };
  ledger_t ledger = {0};
  void *memory = job_pool_block(256);
  for (uint32_t i = 0; i < COUNT * (uint32_t)job.ranks; i++) {
    mfab_item_t item = job_bytes_item(memory, 256, 0);
    item.owner_tag = i;
    job_send((int)(i / COUNT), &item, 1, &ledger);
  }
  job_close();
  ledger_expect(&ledger, 0, COUNT * (uint32_t)job.ranks, MFAB_OUTCOME_CLOSED);
}
END_TEST

void add_tensor_tests(TCase *roomy, TCase *tight) {
  tcase_add_loop_test(roomy, tensors_of_every_layout_arrive_by_the_expected_path, IN_POOL, PLACES);
  tcase_add_test(roomy, more_bytes_than_the_staging_space_holds_arrive_in_order);
  tcase_add_test(roomy, tensors_beyond_the_credit_are_refused_at_once);
  tcase_add_test(roomy, unregister_waits_for_the_regions_tensors);
  tcase_add_test(roomy, a_held_view_stays_readable_after_its_region_is_unregistered);
  tcase_add_test(roomy, close_returns_the_tensors_that_nobody_popped);
  tcase_add_test(tight, all_to_all_passes_through_focus_mailboxes_of_two);
  tcase_add_test(tight, close_returns_the_tensors_that_nobody_popped);
}
