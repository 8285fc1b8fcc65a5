/* Tiles that kernels lend, over each wiring. Every rank lends to the next, unless a test says otherwise. */
#include "fabric/tiles/tiles_state.h"
#include "tests/fabric/tiles/rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct wiring {
  const char *name;
  mfab_backend_t backend; /* MFAB_BACKEND_AUTO for both */
  int ranks;
  mfab_link_kind_t transport;
  bool copies;
} wiring_t;

/* Four ranks pose as two hosts. */
static const wiring_t wirings[] = {
    {"self", MFAB_BACKEND_AUTO, 1, MFAB_LINK_AUTO, false},
    {"shm", MFAB_BACKEND_CPU, 2, MFAB_LINK_SHM, false},
    {"p2p", MFAB_BACKEND_CUDA, 2, MFAB_LINK_P2P, false},
    {"copy", MFAB_BACKEND_AUTO, 2, MFAB_LINK_AUTO, true},
    {"nccl", MFAB_BACKEND_CUDA, 2, MFAB_LINK_NCCL, false},
    {"mpi", MFAB_BACKEND_AUTO, 2, MFAB_LINK_MPI, false},
    {"mixed", MFAB_BACKEND_AUTO, 4, MFAB_LINK_AUTO, false},
};

/* Both are below the slots, so carried loans have to wait at the lender. */
enum { CREDITS = 5, STAGING_BYTES = 4 * TILE_BYTES };

static const wiring_t *wiring;

static bool is_carried_to(int rank) {
  mfab_link_kind_t kind = job_link(job.rank, rank).kind;
  return kind == MFAB_LINK_NCCL || kind == job_link_kind(MFAB_LINK_MPI) ||
         (wiring->copies && rank != job.rank);
}

static uint64_t seed_of(int rank, uint64_t number) {
  return number * 16 + (uint64_t)rank;
}

static mfab_lease_t expect_lease(int lender, uint64_t number) {
  mfab_lease_t lease = await_lease();
  ck_assert_int_eq(lease.item.origin, lender);
  job_expect_bytes(&lease.item, TILE_BYTES, seed_of(lender, number));
  return lease;
}

/* Each case starts with this test, because a fixture takes no argument. */
START_TEST(the_tiles_open_once_and_start_empty) {
  mfab_lease_t lease;
  wiring = &wirings[_i];
  ck_assert_int_eq(setenv("MAILFAB_HOST_ID", mfab_launcher_rank() < 2 ? "left" : "right", 1), 0);
  rig_open((mfab_fabric_options_t){.transport = wiring->transport,
                                   .copy_tensors = wiring->copies,
                                   .focus_capacity = CREDITS,
                                   .staging_bytes = STAGING_BYTES});
  assert_error(mfab_fabric_open_tiles(job.fabric, SLOTS), MFAB_ERR_STATE, "already");
  assert_status(try_pop(&lease), MFAB_EMPTY);
  job_barrier();
}
END_TEST

START_TEST(tiles_arrive_in_order_and_each_ends_once_with_its_insight) {
  mfab_fabric_stats_t before = job_traffic();
  for (uint32_t lap = 0; lap < 3; lap++) {
    for (uint32_t i = 0; i < SLOTS; i++)
      lend(job.next, i * 5 % SLOTS, seed_of(job.rank, lap * SLOTS + i));
    for (uint32_t i = 0; i < SLOTS; i++)
      assert_ok(release(expect_lease(job.previous, lap * SLOTS + i).id, (float)i / SLOTS));
    for (uint32_t i = 0; i < SLOTS; i++)
      await_ending(i * 5 % SLOTS, MFAB_OUTCOME_RELEASED, (float)i / SLOTS);
  }
  job_barrier();
  ck_assert_uint_eq(job_traffic().tensors_sent - before.tensors_sent,
                    is_carried_to(job.next) ? 3 * SLOTS : 0);
}
END_TEST

START_TEST(a_held_lease_holds_only_its_own_slot) {
  mfab_outcome_t outcome;
  float insight;
  mfab_item_t empty = job_bytes_item(region, 0, 0);
  assert_ok(try_lend(&region_view, job.next, 0, empty));
  mfab_lease_t held = await_lease();
  for (uint64_t i = 0; i < 20; i++) {
    lend(job.next, 1, seed_of(job.rank, i));
    assert_ok(release(expect_lease(job.previous, i).id, 1));
    await_ending(1, MFAB_OUTCOME_RELEASED, 1);
  }
  assert_status(try_lend(&region_view, job.next, 0, empty), MFAB_FULL);
  assert_status(try_reclaim(0, &outcome, &insight), MFAB_QUEUED);
  job_barrier();
  assert_ok(release(held.id, MFAB_NO_INSIGHT));
  job_flush();
  assert_status(try_lend(&region_view, job.next, 0, empty), MFAB_FULL);
  await_ending(0, MFAB_OUTCOME_RELEASED, MFAB_NO_INSIGHT);
}
END_TEST

START_TEST(a_strided_tile_keeps_its_fields_and_is_dense_only_when_copied) {
  enum { ROWS = 4, COLUMNS = 24, PITCH = 100 };
  uint8_t row[COLUMNS];
  mfab_item_t item = {.tensor = {region + PITCH * (size_t)(ROWS - 1),
                                 {MFAB_DTYPE_UINT, 8, 1},
                                 2,
                                 {ROWS, COLUMNS},
                                 {-PITCH, 1}},
                      .owner_tag = 1,
                      .round = 2,
                      .label = 3,
                      .tile = 4,
                      .producer = 5,
                      .score = 6};
  job_fill(region, TILE_BYTES, 7);
  assert_ok(try_lend(&region_view, job.next, 0, item));
  mfab_lease_t lease = await_lease();
  const mfab_item_t *got = &lease.item;
  ck_assert(got->owner_tag == 0 && got->round == 2 && got->label == 3 && got->tile == 4 &&
            got->producer == 5 && got->score == 6);
  ck_assert_int_eq(got->tensor.strides[0], is_carried_to(job.previous) ? COLUMNS : -PITCH);
  for (int64_t y = 0; y < ROWS; y++) {
    job_copy(row, (uint8_t *)got->tensor.data + y * got->tensor.strides[0], COLUMNS);
    for (int64_t x = 0; x < COLUMNS; x++)
      ck_assert_uint_eq(row[x], job_byte(7, (size_t)((ROWS - 1 - y) * PITCH + x)));
  }
  assert_ok(release(lease.id, 0));
  await_ending(0, MFAB_OUTCOME_RELEASED, 0);
}
END_TEST

START_TEST(bad_calls_are_refused_and_change_nothing) {
  mfab_tiles_view_t other = {0};
  mfab_item_t item = job_bytes_item(region, TILE_BYTES, 0);
  mfab_outcome_t outcome;
  float insight;
  assert_status(try_lend(&other, 0, 0, item), MFAB_ERR_STATE);
  assert_error(mfab_fabric_attach_tiles(job.fabric, region, 1, &other), MFAB_ERR_ARGUMENT, "layout");
  assert_error(mfab_fabric_attach_tiles(job.fabric, &item, MFAB_TILES_LAYOUT, &other), MFAB_ERR_ARGUMENT,
               "no pool");
  assert_ok(mfab_fabric_attach_tiles(job.fabric, NULL, MFAB_TILES_LAYOUT, &other));
  assert_status(try_lend(&other, 0, 0, item), MFAB_ERR_STATE);
  assert_status(try_lend(&region_view, -1, 0, item), MFAB_ERR_ARGUMENT);
  assert_status(try_lend(&region_view, job.ranks, 0, item), MFAB_ERR_ARGUMENT);
  assert_status(try_lend(&region_view, 0, SLOTS, item), MFAB_ERR_ARGUMENT);
  assert_status(try_lend(&region_view, 0, 0, job_bytes_item(region + 1, REGION_BYTES, 0)), MFAB_ERR_ARGUMENT);
  assert_status(try_reclaim(SLOTS, &outcome, &insight), MFAB_ERR_ARGUMENT);
  if (is_carried_to(job.next))
    assert_status(try_lend(&region_view, job.next, 0, job_bytes_item(region, STAGING_BYTES + 1, 0)),
                  MFAB_ERR_LIMIT);
  if (test_backend == MFAB_BACKEND_CUDA)
    assert_error(mfab_tiles_try_lend(&region_view, 0, 0, &item), MFAB_ERR_STATE, "kernel");
  uint64_t stale = 0;
  for (uint64_t i = 0; i < 2; i++) {
    lend(job.next, 0, seed_of(job.rank, i));
    mfab_lease_t lease = expect_lease(job.previous, i);
    assert_status(release(stale, 0), MFAB_ERR_ARGUMENT);
    assert_status(release(UINT64_MAX, 0), MFAB_ERR_ARGUMENT);
    assert_status(release(lease.id, 1.5F), MFAB_ERR_ARGUMENT);
    assert_ok(release(lease.id, 1));
    assert_status(release(lease.id, 0), MFAB_ERR_ARGUMENT);
    await_ending(0, MFAB_OUTCOME_RELEASED, 1);
    stale = lease.id;
  }
}
END_TEST

START_TEST(loans_and_sent_tensors_each_reach_their_own_mailbox) {
  mfab_item_t sent = job_bytes_item(region + (size_t)SLOTS * TILE_BYTES, TILE_BYTES, 99);
  job_fill(sent.tensor.data, TILE_BYTES, 99);
  lend(job.next, 0, seed_of(job.rank, 0));
  job_send(job.next, &sent, 1, NULL);
  lend(job.next, 1, seed_of(job.rank, 1));
  for (uint64_t i = 0; i < 2; i++)
    assert_ok(release(expect_lease(job.previous, i).id, 0));
  mfab_lease_t lease = job_pop();
  job_expect_bytes(&lease.item, TILE_BYTES, 99);
  job_release(&lease);
  job_flush();
  assert_status(mfab_ftm_try_pop(job.focus, &lease, job.stream), MFAB_EMPTY);
  for (uint32_t slot = 0; slot < 2; slot++)
    await_ending(slot, MFAB_OUTCOME_RELEASED, 0);
  job_barrier();
}
END_TEST

static mfab_status_t refuse_to_map(const mfab_share_t *share, void **memory) {
  (void)share;
  (void)memory;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "injected");
}

static void set_map(mfab_status_t (*map)(const mfab_share_t *, void **)) {
  mfab_fabric_lock(job.fabric);
  job.device->ops.map = map;
  mfab_fabric_unlock(job.fabric, MFAB_OK);
  job_barrier();
}

START_TEST(a_region_that_the_peer_cannot_map_is_carried_in_order_with_the_others) {
  mfab_backend_ops_t sound = job.device->ops;
  mfab_tiles_view_t unmapped;
  unsigned char *memory = job_alloc(MFAB_MEMORY_SHAREABLE, REGION_BYTES);
  job_barrier();
  set_map(refuse_to_map);
  assert_ok(mfab_fabric_register(job.fabric, memory, REGION_BYTES));
  assert_ok(mfab_fabric_attach_tiles(job.fabric, memory, MFAB_TILES_LAYOUT, &unmapped));
  job_barrier();
  set_map(sound.map);
  uint64_t sent = job_traffic().tensors_sent;
  for (uint32_t slot = 0; slot < 4; slot += 2) {
    mfab_item_t item =
        job_bytes_item(memory + (size_t)slot * TILE_BYTES, TILE_BYTES, seed_of(job.rank, slot));
    job_fill(item.tensor.data, TILE_BYTES, item.tag);
    assert_ok(try_lend(&unmapped, job.next, slot, item));
    lend(job.next, slot + 1, seed_of(job.rank, slot + 1));
  }
  for (uint32_t slot = 0; slot < 4; slot++)
    assert_ok(release(expect_lease(job.previous, slot).id, 0));
  for (uint32_t slot = 0; slot < 4; slot++)
    await_ending(slot, MFAB_OUTCOME_RELEASED, 0);
  ck_assert_uint_eq(job_traffic().tensors_sent - sent, is_carried_to(job.next) ? 4 : job.ranks > 1 ? 2 : 0);
  assert_ok(mfab_fabric_unregister(job.fabric, memory));
  job_free(MFAB_MEMORY_SHAREABLE, memory);
}
END_TEST

/* Rank 0 lends to rank 1, which is slow. */
START_TEST(flush_and_unregister_wait_for_a_loan) {
  mfab_tiles_view_t own;
  mfab_outcome_t outcome;
  float insight;
  void *memory = job_alloc(MFAB_MEMORY_SHAREABLE, TILE_BYTES);
  mfab_item_t item = job_bytes_item(memory, TILE_BYTES, seed_of(0, 0));
  job_fill(memory, TILE_BYTES, item.tag);
  job_barrier();
  if (job.rank == 0) {
    assert_ok(mfab_fabric_register(job.fabric, memory, TILE_BYTES));
    assert_ok(mfab_fabric_attach_tiles(job.fabric, memory, MFAB_TILES_LAYOUT, &own));
    assert_ok(try_lend(&own, 1, 0, item));
    job_flush();
    assert_ok(try_reclaim(0, &outcome, &insight));
    assert_ok(try_lend(&own, 1, 0, item));
    assert_ok(mfab_fabric_unregister(job.fabric, memory));
    assert_ok(try_reclaim(0, &outcome, &insight));
    assert_status(try_lend(&own, 1, 0, item), MFAB_ERR_STATE);
  }
  for (int i = 0; job.rank == 1 && i < 2; i++) {
    mfab_lease_t lease = expect_lease(0, 0);
    (void)usleep(100000);
    assert_ok(release(lease.id, 0));
  }
  job_barrier();
  job_free(MFAB_MEMORY_SHAREABLE, memory);
}
END_TEST

/* Rank 0 lends to rank 1, which releases one tile and closes. */
START_TEST(a_close_returns_the_tiles_that_were_never_popped) {
  int borrower = job.ranks > 1;
  job_barrier();
  for (uint32_t slot = 0; job.rank == 0 && slot < SLOTS; slot++)
    lend(borrower, slot, seed_of(0, slot));
  job_barrier();
  if (job.rank == borrower)
    assert_ok(release(expect_lease(0, 0).id, 1));
  if (job.rank == 0 && borrower != 0) {
    for (uint32_t slot = SLOTS - 1; slot > 0; slot--)
      await_ending(slot, MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
    await_ending(0, MFAB_OUTCOME_RELEASED, 1);
    lend(borrower, 0, 0);
    await_ending(0, MFAB_OUTCOME_CLOSED, MFAB_NO_INSIGHT);
  }
  rig_close();
}
END_TEST

enum { THREADS = 3, STREAMED = 1500 };

typedef struct streamer {
  pthread_t thread;
  uint32_t number;
  uint64_t sum; /* of the tags that it popped */
  uint64_t wrong;
} streamer_t;

static uint64_t popped;

static void borrow_one(streamer_t *streamer, uint64_t *last_tags) {
  mfab_lease_t lease;
  if (mfab_tiles_try_pop(&region_view, &lease) != MFAB_OK)
    return;
  uint64_t *last = &last_tags[(uint32_t)lease.item.origin * THREADS + lease.item.producer];
  streamer->wrong += *(uint64_t *)lease.item.tensor.data != lease.item.tag || lease.item.tag <= *last;
  streamer->sum += lease.item.tag;
  *last = lease.item.tag;
  streamer->wrong += mfab_tiles_release(&region_view, lease.id, 1) != MFAB_OK;
  mfab_add(&popped, 1);
}

/* Lends to every rank in turn, from its own slots, and borrows meanwhile. */
static void *stream(void *context) {
  streamer_t *streamer = context;
  uint64_t last_tags[4 * THREADS] = {0};
  uint64_t lent = 0;
  uint64_t ended = 0;
  for (double moved_s = job_now_s(); ended < STREAMED || mfab_load(&popped) < (uint64_t)THREADS * STREAMED;) {
    for (; lent < STREAMED && lent < ended + SLOTS / THREADS; lent++) {
      uint32_t slot = (uint32_t)(lent * THREADS + streamer->number) % SLOTS;
      mfab_item_t item = job_bytes_item(region + (size_t)slot * TILE_BYTES, sizeof lent, lent + 1);
      item.producer = streamer->number;
      *(uint64_t *)item.tensor.data = item.tag;
      streamer->wrong +=
          mfab_tiles_try_lend(&region_view, (job.rank + (int)lent) % job.ranks, slot, &item) != MFAB_OK;
    }
    borrow_one(streamer, last_tags);
    if (mfab_tiles_try_reclaim(&region_view, (uint32_t)(ended * THREADS + streamer->number) % SLOTS, NULL,
                               NULL) == MFAB_OK) {
      ended++;
      moved_s = job_now_s();
    } else {
      rig_pause(moved_s);
    }
  }
  return NULL;
}

/* Moves an idle fabric's counters to just short of where they wrap. */
static void skip_to_the_wrap(void) {
  uint64_t place = UINT32_MAX - 100;
  job_barrier();
  for (uint32_t rank = 0; rank < region_view.ranks; rank++) {
    region_view.peers[rank].tickets = place * MFAB_TICKET + place % MFAB_LAP;
    mfab_fabric_lock(job.fabric);
    job.fabric->tiles->carriers[rank].sent = place % MFAB_LAP;
    mfab_fabric_unlock(job.fabric, MFAB_OK);
    region_view.peers[rank].head = region_view.peers[rank].released = place;
    for (uint64_t lap = place - (1U << region_view.log_depth); lap < place; lap++)
      region_view.queues[mfab_cell_index(&region_view, rank, lap)] = mfab_cell(lap, 0);
  }
  job_barrier();
}

START_TEST(threads_lend_and_pop_at_once_while_the_places_wrap) {
  streamer_t streamers[THREADS] = {0};
  uint64_t sum = 0;
  popped = 0;
  skip_to_the_wrap();
  for (uint32_t i = 0; i < THREADS; i++) {
    streamers[i].number = i;
    ck_assert_int_eq(pthread_create(&streamers[i].thread, NULL, stream, &streamers[i]), 0);
  }
  for (uint32_t i = 0; i < THREADS; i++) {
    ck_assert_int_eq(pthread_join(streamers[i].thread, NULL), 0);
    ck_assert_uint_eq(streamers[i].wrong, 0);
    sum += streamers[i].sum;
  }
  ck_assert_uint_eq(sum, (uint64_t)THREADS * STREAMED * (STREAMED + 1) / 2);
  for (int rank = 0; rank < job.ranks; rank++)
    ck_assert_uint_lt(region_view.peers[rank].tickets % MFAB_TICKET, MFAB_LAP);
  job_barrier();
}
END_TEST

START_TEST(a_bad_request_opens_nothing) {
  job_open((mfab_fabric_options_t){0});
  assert_error(mfab_fabric_open_tiles(job.fabric, job.rank ? 1 : MFAB_TILES_MAX_SLOTS + 1), MFAB_ERR_LIMIT,
               "at most");
  if (job.ranks > 1)
    assert_error(mfab_fabric_open_tiles(job.fabric, 1 + (uint32_t)job.rank), MFAB_ERR_ARGUMENT, "slots");
  assert_error(mfab_fabric_attach_tiles(job.fabric, NULL, MFAB_TILES_LAYOUT, &region_view), MFAB_ERR_STATE,
               "not open");
  assert_ok(mfab_fabric_open_tiles(job.fabric, MFAB_TILES_MAX_SLOTS));
  job_close();
}
END_TEST

START_TEST(a_lease_that_is_never_released_ends_the_wait_at_the_deadline) {
  rig_open((mfab_fabric_options_t){.timeout_s = 2});
  lend(job.rank, 0, 0);
  await_lease();
  if (_i == 0)
    assert_error(mfab_fabric_flush(job.fabric, job.stream), MFAB_ERR_TIMEOUT, "that kernels lent");
  assert_error(rig_try_close(), MFAB_ERR_TIMEOUT, _i == 0 ? "that kernels lent" : "that its kernels popped");
}
END_TEST

START_TEST(lenders_take_turns) {
  rig_open((mfab_fabric_options_t){0});
  for (uint32_t slot = 0; slot < 3; slot++)
    lend(0, slot, seed_of(job.rank, slot));
  job_barrier();
  for (int i = 0; job.rank == 0 && i < 3 * job.ranks; i++)
    assert_ok(release(expect_lease(i % job.ranks, (uint64_t)(i / job.ranks)).id, 0));
  rig_close();
}
END_TEST

static TCase *case_for(int index) {
  TCase *tests = tcase_create(wirings[index].name);
  tcase_set_tags(tests, wirings[index].name);
  tcase_add_loop_test(tests, the_tiles_open_once_and_start_empty, index, index + 1);
  tcase_add_test(tests, tiles_arrive_in_order_and_each_ends_once_with_its_insight);
  tcase_add_test(tests, a_held_lease_holds_only_its_own_slot);
  tcase_add_test(tests, a_strided_tile_keeps_its_fields_and_is_dense_only_when_copied);
  tcase_add_test(tests, bad_calls_are_refused_and_change_nothing);
  tcase_add_test(tests, loans_and_sent_tensors_each_reach_their_own_mailbox);
  tcase_add_test(tests, a_region_that_the_peer_cannot_map_is_carried_in_order_with_the_others);
  if (job_ranks() > 1)
    tcase_add_test(tests, flush_and_unregister_wait_for_a_loan);
  if (test_backend == MFAB_BACKEND_CPU)
    tcase_add_test(tests, threads_lend_and_pop_at_once_while_the_places_wrap);
  tcase_add_test(tests, a_close_returns_the_tiles_that_were_never_popped);
  return tests;
}

Suite *test_suite(void) {
  Suite *suite = suite_create("tiles");
  TCase *alone = tcase_create("fabrics of their own");
  tcase_add_test(alone, a_bad_request_opens_nothing);
  tcase_add_test(alone, lenders_take_turns);
  if (job_ranks() == 1)
    tcase_add_loop_test(alone, a_lease_that_is_never_released_ends_the_wait_at_the_deadline, 0, 2);
  suite_add_tcase(suite, alone);
  for (int i = 0; i < (int)(sizeof wirings / sizeof *wirings); i++)
    if (wirings[i].ranks == job_ranks() && (!wirings[i].backend || wirings[i].backend == test_backend))
      suite_add_tcase(suite, case_for(i));
  return suite;
}
