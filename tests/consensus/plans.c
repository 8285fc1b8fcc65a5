#include "tests/consensus/plans.h"

#include "tests/support/harness.h"

static uint32_t below(uint64_t *random, uint32_t bound) {
  return (uint32_t)(test_random(random) % bound);
}

static mfab_producer_terms_t draw_terms(uint64_t *random) {
  mfab_producer_terms_t terms = {0};
  if (below(random, 2)) {
    terms.floor = below(random, 2) ? MFAB_EXEMPT : 1 + below(random, 3);
    terms.cap = below(random, 2) ? MFAB_EXEMPT : 3 + below(random, 3);
  }
  if (below(random, 4) == 0) {
    terms.trust = (float)(1 + below(random, 16)) / 16;
    terms.dull = (float)below(random, 8) / 8;
  }
  return terms;
}

uint32_t plan_at_random(const scenario_t *scenario, uint64_t round, uint32_t rank, const mfab_change_t *known,
                        mfab_change_t *changes) {
  uint64_t random = scenario->seed << 40 ^ round << 16 ^ rank;
  uint32_t count = 0;
  if (below(&random, 2 * scenario->terms.ranks))
    return 0;
  for (uint32_t left = 1 + below(&random, SCENARIO_MOST_CHANGES / 2); left; left--) {
    mfab_change_t change = known[below(&random, scenario->producers + scenario->spare_ids)];
    if (change.kind == MFAB_CHANGE_UPDATE && below(&random, 3) == 0) {
      changes[count++] = (mfab_change_t){.kind = MFAB_CHANGE_REMOVE, .id = change.id};
      change.kind = MFAB_CHANGE_ADD;
      if (below(&random, 2))
        continue;
    }
    if (!change.tiles || below(&random, 3) == 0)
      change.tiles = below(&random, scenario->tiles + 1);
    if (below(&random, 2))
      change.home = (int32_t)below(&random, scenario->terms.ranks);
    change.terms = draw_terms(&random);
    changes[count++] = change;
  }
  return count;
}
