/* Where the chosen tiles are placed. */
#include "consensus/decide/place.h"
#include "tests/support/harness.h"

enum { MOST_RANKS = 6, MOST_TILES = 8 };

typedef struct job {
  uint32_t boards[MOST_RANKS]; /* two boards make a host */
  mfab_terms_t terms;
  mfab_placer_t placer;
  uint16_t tags[MOST_TILES];
  mfab_choice_t choices[MOST_TILES];
  uint32_t given[MOST_RANKS];
} job_t;

static uint32_t link_cost(const void *context, uint32_t from, uint32_t to) {
  const uint32_t *boards = context;
  if (from == to)
    return 0;
  return boards[from] == boards[to] ? 1 : boards[from] / 2 == boards[to] / 2 ? 4 : 16;
}

static void open_job(job_t *job, uint32_t ranks) {
  *job = (job_t){.terms = {.ranks = ranks,
                           .focus = MOST_TILES,
                           .pin = 1,
                           .link_cost = link_cost,
                           .link_context = job->boards}};
  assert_ok(mfab_placer_init(&job->placer, &job->terms));

  for (uint32_t rank = 0; rank < ranks; rank++)
    job->placer.workers[rank] = (mfab_worker_t){.trust = MFAB_TRUST_ONE, .free_slots = MOST_TILES};
}

/* Adds to `given`. */
static uint32_t place(job_t *job, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    job->choices[i].rank = -1;
  uint32_t placed = mfab_place(&job->placer, job->tags, job->choices, count);
  for (uint32_t i = 0; i < count; i++) {
    if ((job->choices[i].rank >= 0) != (i < placed))
      ck_abort_msg("tile %u has rank %d, and %u were placed", i, job->choices[i].rank, placed);
    if (i < placed)
      job->given[job->choices[i].rank]++;
  }
  return placed;
}

/* Over every way to give the tiles the same ranks in another order. */
static uint32_t least_cost(const job_t *job, uint32_t placed) {
  uint32_t best[1 << MOST_TILES] = {0};
  for (uint32_t used = 1; used < 1U << placed; used++) {
    uint32_t home = (uint32_t)job->choices[__builtin_popcount(used) - 1].home;
    best[used] = UINT32_MAX;
    for (uint32_t slot = 0; slot < placed; slot++) {
      if (!(used >> slot & 1))
        continue;
      uint32_t cost =
          best[used ^ 1U << slot] + link_cost(job->boards, home, (uint32_t)job->choices[slot].rank);
      best[used] = cost < best[used] ? cost : best[used];
    }
  }
  return best[(1U << placed) - 1];
}

START_TEST(placement_fills_the_free_slots_at_the_least_cost) {
  uint64_t random = 1;
  for (int trial = 0; trial < 3000; trial++) {
    job_t job;
    uint32_t ranks = 1 + test_random(&random) % MOST_RANKS;
    uint32_t count = test_random(&random) % (MOST_TILES + 1);
    uint32_t slots = 0;
    open_job(&job, ranks);
    for (uint32_t rank = 0; rank < ranks; rank++) {
      mfab_worker_t *worker = &job.placer.workers[rank];
      job.boards[rank] = test_random(&random) % 4;
      worker->trust = test_random(&random) % 5 * (MFAB_TRUST_ONE / 4);
      worker->free_slots = test_random(&random) % 5;
      slots += worker->trust ? worker->free_slots : 0;
    }
    for (int round = 0; round < 4; round++) {
      for (uint32_t i = 0; i < count; i++)
        job.choices[i].home = (int32_t)(test_random(&random) % ranks);
      memset(job.given, 0, sizeof job.given);
      uint32_t placed = place(&job, count);
      uint32_t cost = 0;
      bool within_slots = true;
      for (uint32_t i = 0; i < placed; i++)
        cost += link_cost(job.boards, (uint32_t)job.choices[i].home, (uint32_t)job.choices[i].rank);
      for (const mfab_worker_t *worker = job.placer.workers; worker < job.placer.workers + ranks; worker++)
        within_slots &= job.given[worker - job.placer.workers] <= (worker->trust ? worker->free_slots : 0);
      if (!within_slots || placed != (count < slots ? count : slots) || cost != least_cost(&job, placed))
        ck_abort_msg("trial %d placed %u of %u tiles at cost %u", trial, placed, count, cost);
    }
    mfab_placer_free(&job.placer);
  }
}
END_TEST

START_TEST(remainders_carry_over_so_that_shares_follow_trust) {
  static const uint32_t parts[MOST_RANKS] = {16, 16, 9, 4, 2, 1};
  uint64_t random = 1;
  uint32_t tiles = 0;
  job_t job;
  open_job(&job, MOST_RANKS);
  for (uint32_t rank = 0; rank < MOST_RANKS; rank++)
    job.placer.workers[rank].trust = parts[rank] * (MFAB_TRUST_ONE / 16);
  for (int round = 0; round < 2000; round++)
    tiles += place(&job, test_random(&random) % 4);
  for (uint32_t rank = 0; rank < MOST_RANKS; rank++)
    ck_assert_double_eq_tol(job.given[rank], tiles * parts[rank] / 48.0, 1.5);
  mfab_placer_free(&job.placer);
}
END_TEST

START_TEST(a_pin_comes_before_the_home_but_within_the_quota) {
  job_t job;
  open_job(&job, 2);
  job.tags[0] = job.tags[1] = job.tags[3] = 2; /* rank 1 */
  place(&job, 4);
  static const int32_t expected[] = {1, 1, 0, 0};
  for (uint32_t i = 0; i < 4; i++)
    ck_assert_int_eq(job.choices[i].rank, expected[i]);
  mfab_placer_free(&job.placer);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("place");
  TCase *tests = tcase_create("place");
  tcase_add_test(tests, placement_fills_the_free_slots_at_the_least_cost);
  tcase_add_test(tests, remainders_carry_over_so_that_shares_follow_trust);
  tcase_add_test(tests, a_pin_comes_before_the_home_but_within_the_quota);
  suite_add_tcase(suite, tests);
  return suite;
}
