/* Seeded scenarios, and the proposals, scenes and paces that they are made of. */
#ifndef MFAB_TESTS_CONSENSUS_PLANS_H
#define MFAB_TESTS_CONSENSUS_PLANS_H

#include "tests/consensus/simulation.h"

/* About every other round some rank adds, removes, moves, resizes, replaces or limits a few producers. Some
 * of its proposals must be refused. */
uint32_t plan_at_random(const scenario_t *scenario, uint64_t round, uint32_t rank, const mfab_change_t *known,
                        mfab_change_t *changes);

/* Odd producers show nothing, and in the others things stand for a while. */
float some_stand_still(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile);
/* About a quarter of the ranks are six times slower. */
uint32_t some_ranks_are_slow(const scenario_t *scenario, uint32_t rank, uint64_t round);
/* A small job with any terms, which follows plan_at_random. */
scenario_t scenario_at_random(uint64_t seed);

#endif
