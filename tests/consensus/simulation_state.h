/* The inside of a simulation: simulation.c plays the ranks, faults.c takes them away and brings them back,
 * and referee.c checks their decisions. */
#ifndef MFAB_TESTS_CONSENSUS_SIMULATION_STATE_H
#define MFAB_TESTS_CONSENSUS_SIMULATION_STATE_H

#include "consensus/vote/newcomer.h"
#include "tests/consensus/reference.h"
#include "tests/consensus/roster.h"
#include "tests/support/harness.h"

#include <stdlib.h>
#include <sys/queue.h>

typedef enum kind {
  BALLOT = MFAB_POST_BALLOT,
  TALLY = MFAB_POST_TALLY,
  KNOCK,
  STATE,
  TILE,
  ANALYSED,
  LOST
} kind_t;

typedef struct message {
  TAILQ_ENTRY(message) link;
  kind_t kind;
  uint32_t from;
  uint32_t epoch;
  uint64_t due;
  mfab_assignment_t assignment;
  uint32_t home;
  uint32_t home_born_in;
  size_t bytes;
  uint64_t body[];
} message_t;

#define NO_RANK UINT32_MAX
enum { MOST_EPOCHS = 4096, MOST_SETTLING_STEPS = 256 };

typedef TAILQ_HEAD(queue, message) queue_t;

/* What travels with a proposal. */
typedef struct note {
  uint64_t serial;
  uint64_t round;
} note_t;

typedef struct rank {
  simulation_t *simulation;
  uint32_t id;
  mfab_voter_t *voter; /* NULL while it waits for a seat */
  mfab_newcomer_t *newcomer;
  uint32_t born_in; /* the epoch in which it last started */
  uint64_t knock_at;
  uint64_t stopped_until;
  uint64_t evict_at; /* 0 for never */
  uint64_t return_at;
  bool is_cut_off;
  uint32_t unreported; /* its own tiles that were analysed since its last ballot */
  uint64_t step;       /* the tallies that it has taken, or was told of */
  queue_t inbox;
  queue_t tiles;
  uint32_t epoch;
  uint64_t regroup_at;
  uint64_t sending_until;
  uint64_t working_until;
  message_t *in_hand;
  uint64_t analysed;
  uint64_t bytes;
  uint32_t held;

  uint64_t planned; /* the rounds for which it has asked the plan */
  uint64_t proposals;
  uint64_t verdicts;
  mfab_change_t changes[SCENARIO_MOST_CHANGES]; /* its last proposal */
  uint32_t change_count;

  uint64_t version; /* of the config that its field has */
  mfab_field_t field;
  mfab_plot_t *plots;
  uint32_t *readings;
  mfab_pin_t *pins;
  uint32_t *holds;
  uint64_t *shortlist;
} rank_t;

struct simulation {
  scenario_t scenario;
  mfab_config_t *config;
  roster_t *roster; /* the newest */
  rank_t *ranks;
  bool *alive;
  uint32_t epoch;
  uint32_t *lost_in; /* by epoch: the rank that was lost, or NO_RANK */
  uint64_t heal_at;  /* the partition; 0 if there is none */
  fault_counts_t faults;
  uint32_t *reported; /* by step and rank: the analysed tiles in its ballot */
  uint64_t now;
  uint64_t random;
  uint32_t doomed;
  uint64_t doom_at;
  bool settling;

  uint32_t most_rounds;
  uint32_t prepared;
  uint32_t recorded;
  round_record_t *records;
  uint32_t tile_count;                 /* that there could be */
  int16_t plot_of[MFAB_MAX_PRODUCERS]; /* for the rank that is casting */
  uint64_t *pinned_until;              /* by tile; its second half is as it was before the last decision */
  uint64_t *scratch;
  mfab_rules_t rules; /* of the round that is prepared */
  reference_tile_t *reference;
  uint32_t entry_count;  /* in the reference */
  uint32_t *first_entry; /* by member */
};

static inline void *zeroed(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory)
    abort();
  return memory;
}

/* Check's own assertions write to a pipe each time that they pass. */
#define require(condition)                                                                                   \
  ((condition) ? (void)0                                                                                     \
               : ck_abort_msg("seed %llu, tick %llu: %s is false (%s)",                                      \
                              (unsigned long long)simulation->scenario.seed,                                 \
                              (unsigned long long)simulation->now, #condition, mfab_last_error()))

static inline uint32_t tile_number(const simulation_t *simulation, uint32_t producer, uint32_t tile) {
  return producer / simulation->scenario.id_step * simulation->scenario.tiles + tile;
}

static inline const member_t *member_at(const simulation_t *simulation, uint64_t round, uint32_t producer) {
  return &roster_at(simulation->roster, round)->members[producer / simulation->scenario.id_step];
}

static inline const mfab_plot_t *plot_of(const rank_t *home, uint32_t producer) {
  for (uint32_t i = 0; i < home->field.plot_count; i++)
    if (home->plots[i].producer == producer)
      return &home->plots[i];
  abort();
}

static inline bool is_seated(const simulation_t *simulation, uint32_t id) {
  return simulation->alive[id] && simulation->ranks[id].voter;
}

void simulation_post(simulation_t *simulation, uint32_t from, uint32_t to, message_t *message);
mfab_status_t simulation_send_ballot(void *context, uint32_t peer, mfab_post_t kind,
                                     const mfab_ballot_t *ballot);
void simulation_return_tile(simulation_t *simulation, rank_t *worker, message_t *message, kind_t kind);

/* Once a tick. */
void faults_strike(simulation_t *simulation);
/* The rank is gone, for whatever cause. */
void faults_remove(simulation_t *simulation, rank_t *rank);
/* The rank learns of the next epoch, if it is time. */
void faults_follow(simulation_t *simulation, rank_t *rank);

/* The first rank to reach a round draws its scores. */
void referee_prepare(simulation_t *simulation, const mfab_selector_t *selector);
/* Each rank's decision must be the first one's, and that the reference's. */
void referee_check(simulation_t *simulation, rank_t *rank, const mfab_decider_t *decider);
/* After any tally that a rank takes: it counts each tile that its voters have reported, once. */
void referee_check_count(simulation_t *simulation, const rank_t *rank, uint64_t analysed_before);
/* A decision that only the dead have taken is voted again. */
void referee_forget_unshared_decision(simulation_t *simulation);

#endif
