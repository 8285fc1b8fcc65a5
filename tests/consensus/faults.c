/* Each loss and each start is an epoch, of which the ranks learn in order and one by one. As in the group, a
 * majority evicts those that have been silent for too long, and until then they go on as best they can. */
#include "tests/consensus/simulation_state.h"

enum { EVICT_TICKS = 30 };

static void begin_epoch(simulation_t *simulation, uint32_t lost) {
  require(simulation->epoch + 1 < MOST_EPOCHS);
  simulation->lost_in[++simulation->epoch] = lost;
  uint32_t spread = 4 * (simulation->scenario.latency + simulation->scenario.jitter) + 1;
  for (uint32_t id = 0; id < simulation->scenario.terms.ranks; id++)
    if (simulation->ranks[id].epoch + 1 == simulation->epoch)
      simulation->ranks[id].regroup_at = simulation->now + test_below(&simulation->random, spread);
}

void faults_follow(simulation_t *simulation, rank_t *rank) {
  if (rank->epoch == simulation->epoch || simulation->now < rank->regroup_at || rank->is_cut_off)
    return;
  do {
    uint32_t lost = simulation->lost_in[++rank->epoch];
    if (lost != NO_RANK && rank->voter)
      mfab_voter_lose(rank->voter, lost, rank->epoch);
    else if (lost != NO_RANK)
      mfab_newcomer_lose(rank->newcomer, lost, rank->epoch);
  } while (rank->epoch < simulation->epoch && test_below(&simulation->random, 2));
  require(!rank->voter || mfab_voter_regroup(rank->voter, rank->epoch) == MFAB_OK);
}

void faults_remove(simulation_t *simulation, rank_t *rank) {
  simulation->alive[rank->id] = false;
  begin_epoch(simulation, rank->id);
  referee_forget_unshared_decision(simulation);
  if (rank->in_hand)
    TAILQ_INSERT_TAIL(&rank->tiles, rank->in_hand, link);
  rank->in_hand = NULL;
  TAILQ_CONCAT(&rank->tiles, &rank->inbox, link);
  for (message_t *next, *message = TAILQ_FIRST(&rank->tiles); message; message = next) {
    next = TAILQ_NEXT(message, link);
    if (message->kind == TILE)
      simulation_return_tile(simulation, rank, message, LOST);
    else
      free(message);
  }
  TAILQ_INIT(&rank->tiles);
  rank->return_at =
      simulation->now + test_below(&simulation->random, 2 * simulation->scenario.fault_ticks + 1);
  rank->evict_at = rank->stopped_until = 0;
  rank->is_cut_off = false;
}

void simulation_revive(simulation_t *simulation, uint32_t id) {
  rank_t *rank = &simulation->ranks[id];
  begin_epoch(simulation, NO_RANK);
  simulation->alive[id] = true;
  mfab_voter_destroy(rank->voter);
  mfab_newcomer_destroy(rank->newcomer);
  rank->voter = NULL;
  rank->born_in = rank->epoch = simulation->epoch;
  rank->unreported = 0;
  require(mfab_newcomer_create(&simulation->scenario.terms, id, simulation_send_ballot, rank,
                               &rank->newcomer) == MFAB_OK);
}

/* The job needs one rank that has the state, and that no fault is about to take. */
static bool may_lose(const simulation_t *simulation, const rank_t *victim) {
  for (uint32_t id = 0; id < simulation->scenario.terms.ranks; id++)
    if (id != victim->id && is_seated(simulation, id) && !simulation->ranks[id].evict_at)
      return true;
  return false;
}

/* Returns when the silence ends. */
static uint64_t silence(simulation_t *simulation, rank_t *rank, uint32_t ticks) {
  if (ticks > EVICT_TICKS && simulation->scenario.faults & FAULT_EVICTION && may_lose(simulation, rank))
    rank->evict_at = simulation->now + EVICT_TICKS;
  return simulation->now + ticks;
}

static void partition(simulation_t *simulation) {
  uint32_t ranks = simulation->scenario.terms.ranks;
  uint32_t ticks = 1 + test_below(&simulation->random, 2 * EVICT_TICKS);
  for (uint32_t left = 1 + test_below(&simulation->random, (ranks + 1) / 2); left > 0; left--) {
    rank_t *rank = &simulation->ranks[test_below(&simulation->random, ranks)];
    rank->is_cut_off = simulation->alive[rank->id];
    if (rank->is_cut_off)
      simulation->heal_at = silence(simulation, rank, ticks);
  }
  simulation->faults.partitions++;
}

static void strike(simulation_t *simulation, rank_t *rank, uint32_t fault) {
  if (fault == FAULT_KILL && may_lose(simulation, rank)) {
    faults_remove(simulation, rank);
    simulation->faults.kills++;
  } else if (fault == FAULT_STOP) {
    rank->stopped_until = silence(simulation, rank, 1 + test_below(&simulation->random, 2 * EVICT_TICKS));
    simulation->faults.stops++;
  } else if (fault == FAULT_PARTITION && !simulation->heal_at) {
    partition(simulation);
  } else if (fault == FAULT_LEAVE && rank->voter) {
    mfab_voter_leave(rank->voter);
  }
}

static void tend(simulation_t *simulation, rank_t *rank) {
  rank->is_cut_off &= simulation->heal_at != 0;
  if (!simulation->alive[rank->id]) {
    if (simulation->now >= rank->return_at && !simulation->settling)
      simulation_revive(simulation, rank->id);
  } else if (rank->evict_at && simulation->now >= rank->evict_at) {
    faults_remove(simulation, rank);
    simulation->faults.evictions++;
  } else if (rank->voter && mfab_voter_may_go(rank->voter) && may_lose(simulation, rank)) {
    faults_remove(simulation, rank);
    simulation->faults.leaves++;
  }
}

void faults_strike(simulation_t *simulation) {
  const scenario_t *scenario = &simulation->scenario;
  simulation->heal_at = simulation->now < simulation->heal_at ? simulation->heal_at : 0;
  for (uint32_t id = 0; id < scenario->terms.ranks; id++)
    tend(simulation, &simulation->ranks[id]);
  if (simulation->epoch > MOST_EPOCHS / 2 || test_below(&simulation->random, scenario->fault_ticks))
    return;
  do {
    rank_t *rank = &simulation->ranks[test_below(&simulation->random, scenario->terms.ranks)];
    uint32_t fault = 1U << test_below(&simulation->random, 4);
    if (simulation->alive[rank->id] && scenario->faults & fault)
      strike(simulation, rank, fault);
  } while (test_below(&simulation->random, 3) == 0);
}
