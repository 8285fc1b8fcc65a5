/* Rounds in the simulation, on up to MAILFAB_TEST_RANKS ranks. measure.py reads the lines that it prints. */
#include "tests/consensus/simulation.h"
#include "tests/support/harness.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { FOCUS = 64, ROUNDS = MFAB_INSIGHT_LAG + 4, TILE_BYTES = 10 + 4 * sizeof(mfab_entry_t) };

static float odd_producers_are_empty(const scenario_t *scenario, uint64_t round, uint32_t producer,
                                     uint32_t tile) {
  return producer % 2 ? 0 : scenario_noise(scenario, round, producer, tile, 99);
}

static size_t heap_bytes(void) {
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

/* A tick is a microsecond. */
static round_record_t play(uint32_t ranks, uint32_t tiles, size_t *bytes_a_rank) {
  scenario_t scenario = {.seed = 1,
                         .terms = {.ranks = ranks, .focus = FOCUS},
                         .producers = ranks,
                         .tiles = tiles,
                         .latency = 5,
                         .bytes_per_tick = 3000,
                         .round_ticks = 400,
                         .insight = odd_producers_are_empty};
  size_t before = heap_bytes();
  simulation_t *simulation = simulation_create(&scenario, ROUNDS);
  simulation_run(simulation, ROUNDS);
  round_record_t last = *simulation_round(simulation, ROUNDS - 1);
  *bytes_a_rank = (heap_bytes() - before) / ranks;
  simulation_destroy(simulation);
  return last;
}

START_TEST(messages_grow_with_the_ranks_and_no_rank_gets_more_bytes) {
  const char *most = getenv("MAILFAB_TEST_RANKS");
  for (uint32_t ranks = 4; ranks <= (most ? strtoul(most, NULL, 10) : 1024); ranks *= most ? 2 : 4) {
    size_t memory = 0;
    round_record_t round = play(ranks, FOCUS, &memory);
    printf("simulated round: ranks %u messages %d bytes %d us %d cpu_ns %d memory %zu\n", ranks,
           (int)round.messages, (int)round.most_bytes, (int)(round.last_taken - round.last_cast),
           (int)(round.deciding_ns / ranks), memory);
    ck_assert_uint_eq(round.messages, 2 * (ranks - 1));
    ck_assert_uint_le(round.most_bytes, (MFAB_TREE_FAN_OUT + 1) * FOCUS * TILE_BYTES);
  }
}
END_TEST

START_TEST(bytes_do_not_grow_with_the_tiles) {
  size_t memory = 0;
  uint64_t few_tiles = play(2, FOCUS, &memory).most_bytes;
  ck_assert_uint_le(play(2, 100 * FOCUS, &memory).most_bytes, few_tiles + 4 * sizeof(mfab_entry_t));
}
END_TEST

Suite *test_suite(void) {
  Suite *suite = suite_create("scale");
  TCase *tests = tcase_create("scale");
  tcase_add_test(tests, messages_grow_with_the_ranks_and_no_rank_gets_more_bytes);
  tcase_add_test(tests, bytes_do_not_grow_with_the_tiles);
  suite_add_tcase(suite, tests);
  return suite;
}
