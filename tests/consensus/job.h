/* Plays a scenario through the public API on the real ranks, as a program would. */
#ifndef MFAB_TESTS_CONSENSUS_JOB_H
#define MFAB_TESTS_CONSENSUS_JOB_H

#include "tests/consensus/simulation.h"

#include <mailfab/mailfab.h>

enum {
  JOB_MOST_PRODUCERS = 8,
  JOB_KEPT_ROUNDS = 16,
  JOB_MOST_FOCUS = 64,
  JOB_OUTCOMES = MFAB_OUTCOME_LOST + 1
};

typedef struct job {
  mfab_fabric_t *fabric;
  mfab_rounds_t *rounds;
  scenario_t scenario;
  uint32_t rank;
  uint32_t ranks;
  mfab_producer_state_t producers[JOB_KEPT_ROUNDS][JOB_MOST_PRODUCERS]; /* by round and id; home -1 is none */
  bool idle;                                                            /* this rank pops nothing */

  uint64_t closed;
  float *maps; /* pinned, as are the records */
  mfab_signal_t *records;
  mfab_pool_t *frames; /* a tile is one word, which names its round, producer and tile */
  uint64_t handed_over;
  uint64_t outcomes[JOB_OUTCOMES];
  uint64_t reasons[MFAB_REASON_HOLD + 1];
  uint64_t analysed;
} job_t;

/* Collective. Producer i has the id i, and its home on rank i mod `homes`, or mod the ranks. */
void job_open(job_t *job, mfab_fabric_t *fabric, const scenario_t *scenario, uint32_t ttl);
void job_close(job_t *job);

/* Proposes what the scenario plans, once `round` decisions are taken. */
void job_propose(job_t *job, uint64_t round);

/* Observer o of a producer runs `spread` * o ranks after its home. */
void job_close_by_signals(job_t *job, uint32_t spread, uint32_t flags);
void job_close_by_map(job_t *job, uint32_t flags);
/* Analyses a tile, if one is waiting. */
void job_work(job_t *job);
/* These work on tiles while they wait. */
const mfab_decision_t *job_decide(job_t *job);
void job_hand_over(job_t *job, const mfab_decision_t *decision);
mfab_rounds_stats_t job_settle(job_t *job);

/* What a tile's label should be. */
uint64_t job_label(const job_t *job, uint64_t round, uint32_t producer, uint32_t tile);

/* Collective. */
uint64_t job_sum(const job_t *job, uint64_t own);

#endif
