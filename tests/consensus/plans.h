/* Seeded proposals, for a scenario's `plan`. */
#ifndef MFAB_TESTS_CONSENSUS_PLANS_H
#define MFAB_TESTS_CONSENSUS_PLANS_H

#include "tests/consensus/simulation.h"

/* About every other round some rank adds, removes, moves, resizes, replaces or limits a few producers. Some
 * of its proposals must be refused. */
uint32_t plan_at_random(const scenario_t *scenario, uint64_t round, uint32_t rank, const mfab_change_t *known,
                        mfab_change_t *changes);

#endif
