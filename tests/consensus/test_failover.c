/* The reconfigure motion when ranks die. Four ranks start, and three kill themselves, each at another step of
 * a proposal of its own. The last rank takes their producers over. */
#include "tests/consensus/job.h"
#include "tests/support/harness.h"

#include <signal.h>

enum { RANKS = 4, HEIR = RANKS - 1, FOCUS = 8, ROUNDS_A_LIFE = 24, PROPOSES_IN = 12 };

static float finds_little(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  return 0.4F * scenario_noise(scenario, round, producer, tile, 99);
}

static void propose(const job_t *job, mfab_change_t change) {
  mfab_proposal_t proposal = {.size = sizeof proposal, .changes = &change, .change_count = 1};
  assert_ok(mfab_rounds_propose(job->rounds, &proposal));
}

static mfab_producer_state_t state_of(const job_t *job, uint32_t id) {
  mfab_producer_state_t producers[JOB_MOST_PRODUCERS];
  uint32_t count = 0;
  assert_ok(mfab_rounds_get_producers(job->rounds, job->closed, producers, JOB_MOST_PRODUCERS, &count));
  for (uint32_t i = 0; i < count; i++)
    if (producers[i].id == id)
      return producers[i];
  return (mfab_producer_state_t){.home = -1};
}

static const mfab_decision_t *play_round(job_t *job, bool dies) {
  job_close_by_signals(job, 0, 0);
  if (dies) {
    assert_ok(mfab_progress(job->fabric));
    ck_assert_int_eq(raise(SIGKILL), 0);
  }
  const mfab_decision_t *decision = job_decide(job);
  job_hand_over(job, decision);
  return decision;
}

/* Rank 0, the root, dies while its proposal is voted on, rank 1 before its own is in force, and rank 2 in the
 * first round that has it. */
static void outlive(job_t *job, uint32_t victim) {
  static const uint32_t dies_in[] = {PROPOSES_IN, PROPOSES_IN + 2, PROPOSES_IN + MFAB_RECONFIGURE_LAG};
  bool accepted = false;
  for (uint32_t round = 0; round < ROUNDS_A_LIFE; round++) {
    if (job->rank == victim && round == PROPOSES_IN)
      propose(job, (mfab_change_t){.id = RANKS + victim, .tiles = 9, .home = HEIR});
    play_round(job, job->rank == victim && round == dies_in[victim]);
    accepted |= mfab_rounds_verdict(job->rounds) != NULL;
  }
  ck_assert(mfab_fabric_is_lost(job->fabric, (int)victim) && (accepted || victim == 0));
  ck_assert_int_eq(state_of(job, RANKS + victim).home, accepted ? HEIR : -1);
}

static void take_over(job_t *job, uint32_t victim) {
  mfab_producer_state_t orphan = state_of(job, victim);
  ck_assert_float_lt(orphan.terms.trust, 0.9F);
  if (job->rank == HEIR)
    propose(job, (mfab_change_t){.id = JOB_MOST_PRODUCERS - 1, .tiles = 1, .home = (int32_t)victim});
  play_round(job, false);
  const mfab_reconfiguration_t *verdict = mfab_rounds_verdict(job->rounds);
  ck_assert(verdict && verdict->status == MFAB_ERR_PEER && strstr(verdict->refusal, "is lost"));
  if (job->rank == HEIR)
    propose(job,
            (mfab_change_t){.kind = MFAB_CHANGE_UPDATE, .id = victim, .tiles = orphan.tiles, .home = HEIR});
  for (uint32_t round = 0; round <= MFAB_RECONFIGURE_LAG; round++) {
    const mfab_decision_t *decision = play_round(job, false);
    bool chosen = false;
    for (uint32_t i = 0; i < decision->count; i++)
      chosen |= decision->choices[i].producer == victim;
    ck_assert(chosen == (round == MFAB_RECONFIGURE_LAG));
  }
  ck_assert(state_of(job, victim).terms.trust == orphan.terms.trust);
}

START_TEST(the_survivors_agree_and_take_the_producers_over) {
  mfab_fabric_t *fabric = NULL;
  assert_ok(mfab_fabric_open(NULL, &fabric));
  ck_assert(mfab_fabric_tolerates_loss(fabric) && mfab_fabric_ranks(fabric) == RANKS);
  scenario_t scenario = {.terms = {.focus = FOCUS, .floor = 1},
                         .producers = RANKS,
                         .tiles = 10,
                         .score = scenario_noise,
                         .insight = finds_little};
  assert_ok(mfab_terms_weigh(&scenario.terms, 2, NULL));
  job_t job;
  job_open(&job, fabric, &scenario, 0);
  for (uint32_t victim = 0; victim < HEIR; victim++) {
    outlive(&job, victim);
    take_over(&job, victim);
  }
  mfab_status_t status = MFAB_EMPTY;
  while ((status = mfab_rounds_try_settle(job.rounds)) == MFAB_EMPTY)
    job_work(&job);
  assert_ok(status);
  mfab_rounds_stats_t stats = {.size = sizeof stats};
  assert_ok(mfab_rounds_get_stats(job.rounds, &stats));
  ck_assert_uint_eq(stats.chosen, job.closed * FOCUS);
  ck_assert_uint_le(stats.lost, HEIR * FOCUS * MFAB_INSIGHT_LAG);
  ck_assert_uint_eq(job.outcomes[MFAB_OUTCOME_RELEASED], job.handed_over);
  job_close(&job);
  assert_ok(mfab_fabric_close(fabric));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("failover");
  TCase *tests = tcase_create("failover");
  tcase_add_test(tests, the_survivors_agree_and_take_the_producers_over);
  suite_add_tcase(suite, tests);
  return suite;
}
