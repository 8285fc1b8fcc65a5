/* Ranks that are lost and come back, in the simulation, which checks every round against the reference. */
#include "consensus/decide/transfer.h"
#include "tests/consensus/plans.h"
#include "tests/support/harness.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 60, SEEDS = 150 };

/* Returns the tiles that were lost. */
static uint64_t play(uint64_t seed, uint32_t faults, fault_counts_t *sum) {
  scenario_t scenario = scenario_at_random(seed);
  scenario.terms.ranks++;
  scenario.faults = faults;
  scenario.fault_ticks = 10 + (uint32_t)(seed % 7 * 15);
  simulation_t *simulation = simulation_create(&scenario, ROUNDS);
  simulation_settle(simulation);
  mfab_totals_t totals = simulation_decider(simulation)->totals;
  uint64_t chosen = 0;
  uint64_t analysed = 0;
  for (uint32_t round = 0; round < ROUNDS; round++)
    chosen += simulation_round(simulation, round)->decision.count;
  for (uint32_t rank = 0; rank < scenario.terms.ranks; rank++)
    analysed += simulation_analysed(simulation, rank);
  uint64_t ended = totals.ended[MFAB_ANALYSED] + totals.ended[MFAB_DEMOTED];
  if (chosen != ended + totals.lost || totals.in_flight || totals.ended[MFAB_ANALYSED] > analysed ||
      (!(faults & FAULT_KILL) && totals.ended[MFAB_ANALYSED] != analysed))
    ck_abort_msg("seed %d: the tiles do not add up", (int)seed);
  const fault_counts_t *own = simulation_faults(simulation);
  *sum = (fault_counts_t){sum->kills + own->kills,
                          sum->stops + own->stops,
                          sum->partitions + own->partitions,
                          sum->evictions + own->evictions,
                          sum->leaves + own->leaves,
                          sum->returns + own->returns,
                          sum->voted_again + own->voted_again};
  simulation_destroy(simulation);
  return totals.lost;
}

START_TEST(all_members_agree_through_kills_stops_partitions_returns_and_proposals) {
  fault_counts_t sum = {0};
  uint64_t lost = 0;
  for (uint64_t seed = 1; seed <= test_seeds(SEEDS); seed++)
    lost += play(seed, FAULT_ALL, &sum);
  printf("simulated: %d jobs had %d kills, %d stops, %d partitions, %d evictions, %d leaves and %d returns, "
         "and voted %d decisions again\n",
         (int)test_seeds(SEEDS), (int)sum.kills, (int)sum.stops, (int)sum.partitions, (int)sum.evictions,
         (int)sum.leaves, (int)sum.returns, (int)sum.voted_again);
  ck_assert(lost && sum.kills && sum.evictions && sum.leaves && sum.returns > test_seeds(SEEDS) &&
            sum.voted_again);
}
END_TEST

START_TEST(leaving_in_order_and_short_silences_lose_no_tile) {
  fault_counts_t sum = {0};
  for (uint64_t seed = 1; seed <= test_seeds(SEEDS); seed++)
    if (play(seed, FAULT_LEAVE | FAULT_STOP | FAULT_PARTITION, &sum))
      ck_abort_msg("seed %d lost tiles", (int)seed);
  ck_assert(sum.leaves > test_seeds(SEEDS) / 4 && sum.returns && sum.stops && sum.partitions);
}
END_TEST

static uint32_t tiles_at(const simulation_t *simulation, int rank, uint32_t first, uint32_t end) {
  uint32_t count = 0;
  for (uint32_t round = first; round < end; round++) {
    const mfab_decision_t *decision = &simulation_round(simulation, round)->decision;
    for (uint32_t i = 0; i < decision->count; i++)
      count += decision->choices[i].rank == rank;
  }
  return count;
}

START_TEST(a_rank_that_returns_earns_its_share_back) {
  enum { FOCUS = 12, SPAN = 4, LAST = 120 };
  scenario_t scenario = {.terms = {.ranks = 3, .focus = FOCUS}, .producers = 3, .tiles = 10, .latency = 1};
  simulation_t *simulation = simulation_create(&scenario, LAST);
  simulation_run(simulation, 10);
  simulation_kill(simulation, 0, 0);
  simulation_run(simulation, 20);
  simulation_revive(simulation, 0);
  simulation_settle(simulation);
  const mfab_seats_t *seats = &simulation_decider(simulation)->seats;
  uint32_t since = (uint32_t)seats->each[0].since;
  ck_assert(since > 20 && since < 25 && seats->order[2] == 0);
  ck_assert_uint_eq(tiles_at(simulation, 0, 12, since), 0);
  uint32_t at_first = tiles_at(simulation, 0, since, since + SPAN);
  ck_assert(at_first > 0 && at_first < SPAN * FOCUS / 6);
  ck_assert_uint_eq(tiles_at(simulation, 0, LAST - SPAN, LAST), SPAN * FOCUS / 3);
  simulation_destroy(simulation);
}
END_TEST

static mfab_status_t read_state(const mfab_terms_t *terms, const void *state, size_t bytes) {
  mfab_config_t *config = NULL;
  mfab_decider_t decider = {0};
  mfab_status_t status = mfab_transfer_read(terms, state, bytes, &config, &decider);
  mfab_decider_free(&decider);
  mfab_config_destroy(config);
  return status;
}

START_TEST(a_state_that_is_damaged_or_cut_is_refused) {
  scenario_t scenario = {.terms = {.ranks = 2, .focus = 3}, .producers = 2, .tiles = 5};
  simulation_t *simulation = simulation_create(&scenario, 5);
  simulation_settle(simulation);
  mfab_decider_t decider = *simulation_decider(simulation);
  decider.seats.newcomer = 1;
  unsigned char *state = NULL;
  size_t bytes = 0;
  assert_ok(mfab_transfer_write(&decider, 5, 1, (void **)&state, &bytes));
  assert_ok(read_state(&decider.config->terms, state, bytes));
  for (size_t at = 0; at < bytes; at++) {
    mfab_status_t cut = read_state(&decider.config->terms, state, at);
    state[at] ^= 1;
    if (cut != MFAB_ERR_PEER || read_state(&decider.config->terms, state, bytes) != MFAB_ERR_PEER)
      ck_abort_msg("damage at byte %zu went unseen", at);
    state[at] ^= 1;
  }
  free(state);
  simulation_destroy(simulation);
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("healing");
  TCase *tests = tcase_create("healing");
  tcase_add_test(tests, all_members_agree_through_kills_stops_partitions_returns_and_proposals);
  tcase_add_test(tests, leaving_in_order_and_short_silences_lose_no_tile);
  tcase_add_test(tests, a_rank_that_returns_earns_its_share_back);
  tcase_add_test(tests, a_state_that_is_damaged_or_cut_is_refused);
  suite_add_tcase(suite, tests);
  return suite;
}
