/* Many rounds through the public API leave memory as it was. MAILFAB_SOAK_ROUNDS sets their number. */
#include "tests/faults/injector.h"
#include "tests/support/harness.h"

#include <mailfab/mailfab.h>

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#if MAILFAB_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

enum { TILES = 4, FOCUS = 4, FRAMES = 16, CPU_ROUNDS = 6000, GPU_ROUNDS = 600 };

/* Queues keep the size of their fullest moment, and MPI touches its shared pages as it first needs them. */
enum { HOST_SLACK_BYTES = 64 << 10, RESIDENT_SLACK_BYTES = 4 << 20 };

typedef struct soak {
  mfab_fabric_t *fabric;
  mfab_rounds_t *rounds;
  mfab_pool_t *frames;
  uint32_t rank;
  uint32_t ranks;
  uint64_t seed;
  uint64_t closed;
  uint64_t handed_over;
  uint64_t returned;
} soak_t;

typedef struct usage {
  holdings_t holdings;
  int64_t resident_bytes;
  int64_t gpu_bytes; /* of all processes */
} usage_t;

/* Check's own assertions write to a file each time that they pass. */
static mfab_status_t checked(mfab_status_t status) {
  if (status < 0)
    ck_abort_msg("%s", mfab_last_error());
  return status;
}

/* Each rank scores its own tiles as observer 0, and the next rank's as observer 1. */
static void signal_round(soak_t *soak) {
  mfab_signal_t records[2];
  for (uint8_t observer = 0; observer < 2; observer++) {
    records[observer] = (mfab_signal_t){
        (uint32_t)soak->closed, (soak->rank + observer) % soak->ranks, 0, TILES, observer, 1, {0}};
    for (int tile = 0; tile < TILES; tile++)
      records[observer].scores[tile] = (float)(1 + test_random(&soak->seed) % 999) / 1000;
  }
  for (uint64_t done = 0, pushed = 0; done < 2; done += pushed)
    if (checked(mfab_pbm_try_push_bulk(mfab_rounds_signals(soak->rounds), records + done, sizeof *records,
                                       2 - done, &pushed, test_stream)) == MFAB_FULL)
      checked(mfab_progress(soak->fabric));
  if (checked(mfab_round_close(soak->rounds, 2, 0, test_stream)) != MFAB_OK)
    ck_abort_msg("too many rounds are open");
  soak->closed++;
}

static void work(soak_t *soak) {
  mfab_ftm_t *focus = mfab_fabric_focus(soak->fabric);
  mfab_lease_t lease;
  while (checked(mfab_ftm_try_pop(focus, &lease, test_stream)) == MFAB_OK)
    checked(mfab_ftm_release(focus, &lease, lease.item.score, test_stream));
  (void)sched_yield();
}

static void count_return(void *context, const mfab_item_t *item, mfab_outcome_t outcome, float insight) {
  (void)item;
  (void)insight;
  ((soak_t *)context)->returned += outcome == MFAB_OUTCOME_RELEASED;
}

static void decide_and_hand_over(soak_t *soak) {
  const mfab_decision_t *decision = NULL;
  mfab_item_t items[FOCUS] = {0};
  uint32_t count = 0;
  uint32_t *frame = NULL;
  while (checked(mfab_round_try_decide(soak->rounds, &decision)) == MFAB_EMPTY)
    work(soak);
  if (checked(mfab_pool_try_acquire(soak->frames, (void **)&frame, test_stream)) == MFAB_EMPTY)
    ck_abort_msg("the frames have not come back by round %" PRIu64, decision->round);
  for (uint32_t i = 0; i < decision->count; i++)
    if (decision->choices[i].home == (int)soak->rank)
      checked(mfab_tensor_dense(&items[count++].tensor, frame + decision->choices[i].tile,
                                (mfab_dtype_t){MFAB_DTYPE_UINT, 32, 1}, 0, NULL));
  checked(mfab_round_hand_over(soak->rounds, items, count, &(mfab_owner_t){count_return, soak}, test_stream));
  checked(mfab_pool_release(soak->frames, frame, test_stream));
  soak->handed_over += count;
}

static void play(soak_t *soak, uint64_t rounds) {
  signal_round(soak);
  for (uint64_t round = 1; round <= rounds; round++) {
    if (round < rounds)
      signal_round(soak);
    decide_and_hand_over(soak);
  }
  while (checked(mfab_rounds_try_settle(soak->rounds)) == MFAB_EMPTY)
    work(soak);
}

static int64_t resident_bytes(void) {
  char line[256];
  FILE *file = fopen("/proc/self/statm", "re");
  ck_assert(file && fgets(line, sizeof line, file) && fclose(file) == 0);
  return strtoll(line + strcspn(line, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static usage_t measure(soak_t *soak) {
  assert_ok(mfab_fabric_agree(soak->fabric, MFAB_OK));
  size_t spare = 0;
  size_t total = 0;
#if MAILFAB_HAS_CUDA
  mfab_device_info_t device = {.size = sizeof device};
  assert_ok(mfab_device_get_info(mfab_fabric_device(soak->fabric), &device));
  ck_assert(device.ordinal < 0 ||
            (cudaSetDevice(device.ordinal) == cudaSuccess && cudaMemGetInfo(&spare, &total) == cudaSuccess));
#endif
  usage_t usage = {injector_holdings(), resident_bytes(), (int64_t)(total - spare)};
  assert_ok(mfab_fabric_agree(soak->fabric, MFAB_OK));
  return usage;
}

static void open_soak(soak_t *soak) {
  /* The rings are small, so that they lap often. The GPU is that of the test's stream. */
  mfab_device_info_t device = {.size = sizeof device};
  assert_ok(mfab_device_get_info(test_device, &device));
  mfab_fabric_options_t fabric = {.size = sizeof fabric,
                                  .gpu = MFAB_GPU(device.ordinal),
                                  .mailbox_records = 256,
                                  .lane_bytes = 8192,
                                  .staging_bytes = 8192,
                                  .focus_capacity = 64};
  assert_ok(mfab_fabric_open(&fabric, &soak->fabric));
  soak->rank = (uint32_t)mfab_fabric_rank(soak->fabric);
  soak->ranks = (uint32_t)mfab_fabric_ranks(soak->fabric);
  soak->seed = soak->rank;
  mfab_rounds_options_t rounds = {.size = sizeof rounds,
                                  .producers = &(mfab_producer_t){.id = soak->rank, .tiles = TILES},
                                  .producer_count = 1,
                                  .focus = FOCUS,
                                  .observers = 2};
  assert_ok(mfab_rounds_create(soak->fabric, &rounds, &soak->rounds));
  assert_ok(mfab_fabric_create_pool(soak->fabric, TILES * sizeof(uint32_t), FRAMES, &soak->frames));
}

static uint64_t rounds_wanted(void) {
  const char *given = getenv("MAILFAB_SOAK_ROUNDS");
  char *end = NULL;
  if (!given)
    return test_backend == MFAB_BACKEND_CPU ? CPU_ROUNDS : GPU_ROUNDS;
  uint64_t rounds = strtoull(given, &end, 10);
  ck_assert_msg(rounds >= 10 && !*end, "MAILFAB_SOAK_ROUNDS takes a whole number from 10");
  return rounds;
}

START_TEST(many_rounds_leave_memory_as_it_was) {
  uint64_t rounds = rounds_wanted();
  uint64_t warm_up = rounds; /* the rings of messages touch new pages until they have lapped */
  soak_t soak = {0};
  open_soak(&soak);
  play(&soak, warm_up);
  usage_t before = measure(&soak);
  play(&soak, rounds);
  usage_t after = measure(&soak);

  int64_t host_growth = after.holdings.of[HOST_BYTES] - before.holdings.of[HOST_BYTES];
  printf("rank %u grew in %" PRIu64 " rounds by: heap %" PRId64 " B, resident %" PRId64 " B, GPU %" PRId64
         " B\n",
         soak.rank, rounds, host_growth, after.resident_bytes - before.resident_bytes,
         after.gpu_bytes - before.gpu_bytes);
  ck_assert_int_le(host_growth, HOST_SLACK_BYTES);
  ck_assert_int_le(after.resident_bytes, before.resident_bytes + RESIDENT_SLACK_BYTES);
  ck_assert_int_le(after.gpu_bytes, before.gpu_bytes);
  for (resource_t resource = DEVICE_BLOCKS; resource <= DESCRIPTORS; resource++)
    ck_assert_msg(after.holdings.of[resource] == before.holdings.of[resource], "the %s have changed",
                  resource_names[resource]);

  mfab_rounds_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_rounds_get_stats(soak.rounds, &stats));
  ck_assert_uint_eq(stats.rounds, warm_up + rounds);
  ck_assert_uint_eq(stats.chosen, stats.rounds * FOCUS);
  ck_assert_uint_eq(stats.analysed, stats.chosen);
  ck_assert_uint_gt(soak.handed_over, 0);
  ck_assert_uint_eq(soak.returned, soak.handed_over);
  assert_ok(mfab_fabric_close(soak.fabric));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("soak");
  TCase *tests = tcase_create("soak");
  tcase_add_test(tests, many_rounds_leave_memory_as_it_was);
  suite_add_tcase(suite, tests);
  return suite;
}
