#include "tests/consensus/plans.h"

#include "tests/support/harness.h"

static mfab_producer_terms_t draw_terms(uint64_t *random) {
  mfab_producer_terms_t terms = {0};
  if (test_below(random, 2)) {
    terms.floor = test_below(random, 2) ? MFAB_EXEMPT : 1 + test_below(random, 3);
    terms.cap = test_below(random, 2) ? MFAB_EXEMPT : 3 + test_below(random, 3);
  }
  if (test_below(random, 4) == 0) {
    terms.trust = (float)(1 + test_below(random, 16)) / 16;
    terms.dull = (float)test_below(random, 8) / 8;
  }
  return terms;
}

uint32_t plan_at_random(const scenario_t *scenario, uint64_t round, uint32_t rank, const mfab_change_t *known,
                        mfab_change_t *changes) {
  uint64_t random = scenario->seed << 40 ^ round << 16 ^ rank;
  uint32_t count = 0;
  if (test_below(&random, 2 * scenario->terms.ranks))
    return 0;
  for (uint32_t left = 1 + test_below(&random, SCENARIO_MOST_CHANGES / 2); left; left--) {
    mfab_change_t change = known[test_below(&random, scenario->producers + scenario->spare_ids)];
    if (change.kind == MFAB_CHANGE_UPDATE && test_below(&random, 3) == 0) {
      changes[count++] = (mfab_change_t){.kind = MFAB_CHANGE_REMOVE, .id = change.id};
      change.kind = MFAB_CHANGE_ADD;
      if (test_below(&random, 2))
        continue;
    }
    if (!change.tiles || test_below(&random, 3) == 0)
      change.tiles = test_below(&random, scenario->tiles + 1);
    if (test_below(&random, 2))
      change.home = (int32_t)test_below(&random, scenario->terms.ranks);
    change.terms = draw_terms(&random);
    changes[count++] = change;
  }
  return count;
}

float some_stand_still(const scenario_t *scenario, uint64_t round, uint32_t producer, uint32_t tile) {
  bool found = scenario_noise(scenario, round / 40, producer, tile, 99) < 0.3F;
  return producer / scenario->id_step % 2 == 0 && found ? 1.0F : 0.0F;
}

uint32_t some_ranks_are_slow(const scenario_t *scenario, uint32_t rank, uint64_t round) {
  (void)round;
  return scenario_noise(scenario, 0, rank, 0, 98) < 0.25F ? 6 : 1;
}

scenario_t scenario_at_random(uint64_t seed) {
  uint64_t random = seed;
  scenario_t scenario = {.seed = seed,
                         .uneven = true,
                         .dawdles = true,
                         .latency = 1,
                         .insight = some_stand_still,
                         .work = some_ranks_are_slow,
                         .plan = plan_at_random};
  mfab_terms_t *terms = &scenario.terms;
  terms->ranks = 1 + test_below(&random, seed % 4 ? 5 : 20);
  scenario.homes = 1 + test_below(&random, terms->ranks);
  scenario.producers = test_below(&random, 6);
  scenario.spare_ids = 1 + test_below(&random, 4);
  scenario.id_step = 1 + test_below(&random, 1800);
  scenario.tiles = 1 + test_below(&random, 20);
  scenario.jitter = test_below(&random, 9);
  terms->max_tiles = scenario.tiles * (2 + test_below(&random, 6));
  terms->focus = 1 + test_below(&random, 12);
  terms->min_score = test_below(&random, 2) * (MFAB_SCORE_ONE / 2);
  terms->floor = test_below(&random, 2) * test_below(&random, 3);
  terms->cap = test_below(&random, 2) * (terms->floor + 1 + test_below(&random, 6));
  terms->pin = test_below(&random, 2) * test_below(&random, 5);
  terms->live = test_below(&random, 4) == 0;
  if (test_below(&random, 3) == 0)
    terms->revisit = scenario.tiles * (1 + scenario.producers / terms->focus);
  assert_ok(mfab_terms_weigh(terms, 1 + test_below(&random, 3), NULL));
  return scenario;
}
