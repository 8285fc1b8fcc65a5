#include "tests/transport/job.h"

#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_S = 20, MOST_RANKS = 64 };

job_t job;

int job_ranks(void) {
  return mfab_launcher_ranks();
}

mfab_link_kind_t job_link_kind(mfab_link_kind_t wanted) {
  return wanted == MFAB_LINK_MPI && mfab_launcher() != MFAB_LAUNCHER_MPI ? MFAB_LINK_ZMQ : wanted;
}

static void finalise_mpi(void) {
  if (MPI_Finalize() != MPI_SUCCESS)
    _exit(EXIT_FAILURE);
}

void job_start_mpi(void) {
  int level = 0;
  if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SINGLE, &level) != MPI_SUCCESS || atexit(finalise_mpi) != 0)
    _exit(EXIT_FAILURE);
}

mfab_fabric_options_t job_options(mfab_fabric_options_t options) {
  options.size = sizeof options;
  if (options.timeout_s == 0 && !getenv("MAILFAB_TIMEOUT"))
    options.timeout_s = PATIENCE_S;
  return options;
}

void job_adopt(mfab_fabric_t *fabric) {
  int rank = mfab_fabric_rank(fabric);
  int ranks = mfab_fabric_ranks(fabric);
  job = (job_t){fabric,
                mfab_fabric_device(fabric),
                NULL,
                mfab_fabric_focus(fabric),
                rank,
                ranks,
                (rank + 1) % ranks,
                (rank + ranks - 1) % ranks};
  ck_assert_int_le(ranks, MOST_RANKS);
  assert_ok(mfab_stream_create(job.device, MFAB_STREAM_FOCUS, &job.stream));
}

void job_open(mfab_fabric_options_t options) {
  mfab_fabric_t *fabric = NULL;
  options = job_options(options);
  assert_ok(mfab_fabric_open(&options, &fabric));
  job_adopt(fabric);
}

mfab_status_t job_try_close(void) {
  mfab_fabric_t *fabric = job.fabric;
  job.fabric = NULL;
  assert_ok(mfab_stream_destroy(job.device, job.stream));
  return mfab_fabric_close(fabric);
}

void job_close(void) {
  if (job.fabric)
    assert_ok(job_try_close());
}

double job_now_s(void) {
  struct timespec now = {0, 0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now); /* cannot fail for this clock */
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void job_poll(double since_s) {
  assert_ok(mfab_progress(job.fabric));
  if (job_now_s() - since_s > PATIENCE_S)
    assert_ok(mfab_fabric_abort(job.fabric, mfab_fail(MFAB_ERR_TIMEOUT, "the test has stopped moving")));
  (void)sched_yield();
}

void job_progress_for(double seconds) {
  for (double start_s = job_now_s(); job_now_s() < start_s + seconds;)
    job_poll(start_s);
}

uint64_t job_share(int from, uint64_t value) {
  uint64_t all[MOST_RANKS];
  assert_ok(mfab_fabric_allgather(job.fabric, &value, sizeof value, all));
  return all[from];
}

void job_await_failure(double seconds) {
  for (double start_s = job_now_s(); mfab_progress(job.fabric) >= 0 && job_now_s() < start_s + seconds;)
    (void)sched_yield();
}

void job_barrier(void) {
  job_share(0, 0);
}

mfab_link_info_t job_link(int from, int to) {
  mfab_link_info_t link = {.size = sizeof link};
  assert_ok(mfab_fabric_get_link_info(job.fabric, from, to, &link));
  return link;
}

mfab_fabric_stats_t job_traffic(void) {
  mfab_fabric_stats_t traffic = {.size = sizeof traffic};
  assert_ok(mfab_fabric_get_stats(job.fabric, &traffic));
  return traffic;
}

void *job_alloc(mfab_memory_kind_t kind, size_t bytes) {
  void *memory = NULL;
  assert_ok(mfab_memory_alloc(job.device, kind, bytes, &memory));
  return memory;
}

void job_free(mfab_memory_kind_t kind, void *memory) {
  assert_ok(mfab_memory_free(job.device, kind, memory));
}

void *job_pool_block(size_t bytes) {
  mfab_pool_t *pool = NULL;
  void *block = NULL;
  assert_ok(mfab_fabric_create_pool(job.fabric, bytes, 1, &pool));
  assert_ok(mfab_pool_try_acquire(pool, &block, job.stream));
  return block;
}

void job_copy(void *to, const void *from, size_t bytes) {
  assert_ok(mfab_memory_copy(job.device, to, from, bytes, job.stream));
  assert_ok(mfab_stream_finish(job.device, job.stream));
}

uint8_t job_byte(uint64_t seed, size_t index) {
  uint64_t state = seed << 32 | index;
  return (uint8_t)test_random(&state);
}

void job_fill(void *memory, size_t bytes, uint64_t seed) {
  uint8_t *data = malloc(bytes);
  ck_assert_ptr_nonnull(data);
  for (size_t i = 0; i < bytes; i++)
    data[i] = job_byte(seed, i);
  job_copy(memory, data, bytes);
  free(data);
}

static void note(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  ledger_t *ledger = context;
  ledger->calls[item->owner_tag]++;
  ledger->outcomes[item->owner_tag] = outcome;
  ledger->insights[item->owner_tag] = insight;
}

mfab_owner_t ledger_owner(ledger_t *ledger) {
  return (mfab_owner_t){ledger ? note : NULL, ledger};
}

void ledger_expect(const ledger_t *ledger, uint32_t first, uint32_t count, mfab_outcome_t outcome) {
  for (uint32_t tag = first; tag < first + count; tag++)
    ck_assert_msg(ledger->calls[tag] == 1 && ledger->outcomes[tag] == outcome,
                  "the owner heard of item %u %u times, with outcome %d and not %d", tag, ledger->calls[tag],
                  ledger->outcomes[tag], outcome);
}

mfab_item_t job_bytes_item(void *memory, size_t bytes, uint64_t seed) {
  return (mfab_item_t){.tensor = {memory, {MFAB_DTYPE_UINT, 8, 1}, 1, {(int64_t)bytes}, {1}}, .tag = seed};
}

void job_send(int rank, const mfab_item_t *items, uint32_t count, ledger_t *ledger) {
  mfab_owner_t owner = ledger_owner(ledger);
  uint32_t sent = 0;
  assert_ok(mfab_fabric_try_send_tensors(job.fabric, rank, items, count, &owner, &sent, job.stream));
  ck_assert_uint_eq(sent, count);
}

mfab_lease_t job_pop(void) {
  mfab_lease_t lease;
  assert_ok(mfab_fabric_wait_focus(job.fabric));
  assert_ok(mfab_ftm_try_pop(job.focus, &lease, job.stream));
  return lease;
}

void job_release(const mfab_lease_t *lease) {
  assert_ok(mfab_ftm_release(job.focus, lease, MFAB_NO_INSIGHT, job.stream));
}

void job_expect_bytes(const mfab_item_t *item, size_t bytes, uint64_t seed) {
  uint8_t *data = malloc(bytes);
  size_t wrong = 0;
  ck_assert_ptr_nonnull(data);
  ck_assert_uint_eq(item->tag, seed);
  ck_assert_int_eq(item->tensor.shape[0], (int64_t)bytes);
  job_copy(data, item->tensor.data, bytes);
  for (size_t i = 0; i < bytes; i++)
    wrong += data[i] != job_byte(seed, i);
  free(data);
  ck_assert_uint_eq(wrong, 0);
}

void job_flush(void) {
  assert_ok(mfab_fabric_flush(job.fabric, job.stream));
}

bool job_pass_on(void *memory, size_t bytes) {
  static uint64_t passes;
  uint64_t first_seed = ++passes * MOST_RANKS;
  mfab_item_t item = job_bytes_item(memory, bytes, first_seed + (uint64_t)job.rank);
  mfab_fabric_stats_t before = job_traffic();
  job_fill(memory, bytes, item.tag);
  job_send(job.next, &item, 1, NULL);
  mfab_lease_t lease = job_pop();
  job_expect_bytes(&lease.item, bytes, first_seed + (uint64_t)job.previous);
  job_release(&lease);
  job_flush();
  job_barrier();
  mfab_fabric_stats_t after = job_traffic();
  uint64_t lent = after.bytes_zero_copy - before.bytes_zero_copy;
  ck_assert_uint_eq(lent + after.bytes_device_copy + after.bytes_through_host,
                    before.bytes_device_copy + before.bytes_through_host + bytes);
  return lent > 0;
}
