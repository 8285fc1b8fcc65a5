/* A seeded simulation of a job. Each rank runs the product's voter, shortlist and ledger; the network, the
 * workers and the clock are simulated. It fails the test as soon as a round breaks an invariant:
 * the tiles are the reference's, all ranks hold the same bits, and no rank is above its slots. */
#ifndef MFAB_TESTS_CONSENSUS_SIMULATION_H
#define MFAB_TESTS_CONSENSUS_SIMULATION_H

#include "consensus/vote/voter.h"

typedef struct simulation simulation_t;

enum { SCENARIO_MOST_CHANGES = 6 };

/* A stop or a partition may end in time, or else in an eviction, unless FAULT_EVICTION is left out. */
enum {
  FAULT_KILL = 1,
  FAULT_STOP = 2,
  FAULT_PARTITION = 4,
  FAULT_LEAVE = 8,
  FAULT_EVICTION = 16,
  FAULT_ALL = 31
};

typedef struct fault_counts {
  uint64_t kills;
  uint64_t stops;
  uint64_t partitions;
  uint64_t evictions;
  uint64_t leaves;
  uint64_t returns;     /* that got a seat */
  uint64_t voted_again; /* decisions that only the lost had taken */
} fault_counts_t;

/* A function that is NULL gives the default. Time is in ticks. */
typedef struct scenario {
  uint64_t seed;
  mfab_terms_t terms; /* by default one observer, room for a lossless run, and hosts of 8 ranks */
  uint32_t producers; /* producer i has the id i * id_step, and its home on rank i mod `homes` */
  uint32_t spare_ids; /* after theirs, for producers that are added */
  const mfab_producer_terms_t *producer_terms;
  uint32_t id_step;
  uint32_t homes;
  uint32_t tiles; /* no producer ever has more */
  bool labelled;  /* the tiles of the even ranks have labels */
  bool uneven;    /* producers have from 0 to `tiles` tiles */

  float interval_s; /* of a round, as rank 0 alone knows it; 0 if none does */

  uint32_t latency;
  uint32_t jitter;
  uint32_t bytes_per_tick; /* that a rank can send; 0 is no limit */
  uint32_t round_ticks;    /* the least time between rounds */
  bool deaf_at_work;       /* a rank does nothing else while it works on a tile */
  bool dawdles;            /* ranks propose, and take their tallies, after seeded delays */
  uint32_t fault_ticks;    /* the mean time between the faults below, and between a loss and its return */
  uint32_t faults;         /* a set of FAULT_ bits */

  const void *context;
  float (*score)(const struct scenario *, uint64_t round, uint32_t producer, uint32_t tile,
                 uint32_t observer);
  float (*insight)(const struct scenario *, uint64_t round, uint32_t producer, uint32_t tile);
  bool (*silent)(uint64_t round, uint32_t producer); /* it has no frame, and gets no signals */
  uint32_t (*work)(const struct scenario *, uint32_t rank, uint64_t round);
  /* The age that `home` reports for a tile. */
  uint64_t (*rating)(const struct scenario *, uint32_t home, uint32_t worker, uint64_t age);
  /* The changes that `rank` proposes when it has decided `round` rounds, unless its last have no verdict yet;
   * returns their number. For each id, `known` has the update that would change nothing, or else an addition.
   */
  uint32_t (*plan)(const struct scenario *, uint64_t round, uint32_t rank, const mfab_change_t *known,
                   mfab_change_t *changes);
} scenario_t;

typedef struct round_record {
  mfab_decision_t decision;
  int proposer;          /* or -1 */
  mfab_status_t verdict; /* or MFAB_EMPTY */
  uint64_t digest;
  mfab_totals_t totals;
  uint64_t last_cast;
  uint64_t last_taken;
  uint64_t most_bytes;  /* that one rank received */
  uint64_t messages;    /* ballots and tallies */
  uint64_t deciding_ns; /* of CPU, on all ranks together */
} round_record_t;

/* A number from 0 up to 1 that depends on the seed and the arguments alone. */
float scenario_noise(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile,
                     uint32_t stream);

simulation_t *simulation_create(const scenario_t *given, uint32_t most_rounds);
void simulation_destroy(simulation_t *simulation);

/* The rank dies after `ticks`, and what it has sent but not delivered is lost. The others learn of it one
 * by one. One death at a time may be pending. */
void simulation_kill(simulation_t *simulation, uint32_t rank, uint64_t ticks);
/* A rank that is dead starts again. */
void simulation_revive(simulation_t *simulation, uint32_t id);
/* Runs until every living rank has taken this many decisions. Ranks go no further than `most_rounds`. */
void simulation_run(simulation_t *simulation, uint32_t rounds);
/* After the last round, runs until no tile is in flight. */
void simulation_settle(simulation_t *simulation);

const round_record_t *simulation_round(const simulation_t *simulation, uint32_t round);
/* That of the first living rank. */
const mfab_decider_t *simulation_decider(const simulation_t *simulation);
const fault_counts_t *simulation_faults(const simulation_t *simulation);
uint64_t simulation_now(const simulation_t *simulation);
/* The tiles that a rank has finished. */
uint64_t simulation_analysed(const simulation_t *simulation, uint32_t rank);

#endif
