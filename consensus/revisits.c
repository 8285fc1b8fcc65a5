/* A producer of q * revisit + n tiles has q due in every round, and one more in an arc of n of the cycle's
 * rounds, which starts at its phase. A round's load is the number of arcs over it. */
#include "consensus/revisits.h"

#include "local/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A stretch of the cycle with one load. It ends where the next starts. */
typedef struct stretch {
  uint32_t start;
  uint32_t load;
} stretch_t;

typedef struct cycle {
  uint32_t rounds;
  uint32_t count;
  stretch_t *stretches;
} cycle_t;

static uint32_t length_of(const cycle_t *cycle, uint32_t i) {
  return (i + 1 < cycle->count ? cycle->stretches[i + 1].start : cycle->rounds) - cycle->stretches[i].start;
}

/* Returns the stretch that starts at `place`, and makes one if there is none. */
static uint32_t split_at(cycle_t *cycle, uint32_t place) {
  stretch_t *stretches = cycle->stretches;
  uint32_t i = cycle->count - 1;
  while (stretches[i].start > place)
    i--;
  if (stretches[i].start == place)
    return i;
  memmove(&stretches[i + 1], &stretches[i], (cycle->count++ - i) * sizeof *stretches);
  stretches[i + 1].start = place;
  return i + 1;
}

static void add_arc(cycle_t *cycle, uint32_t phase, uint32_t length) {
  if (length == 0)
    return;
  uint32_t end = (uint32_t)(((uint64_t)phase + length) % cycle->rounds);
  split_at(cycle, end);
  for (uint32_t i = split_at(cycle, phase); cycle->stretches[i].start != end; i = (i + 1) % cycle->count)
    cycle->stretches[i].load++;
}

static uint32_t highest_load(const cycle_t *cycle) {
  uint32_t highest = 0;
  for (uint32_t i = 0; i < cycle->count; i++)
    highest = cycle->stretches[i].load > highest ? cycle->stretches[i].load : highest;
  return highest;
}

/* Finds `length` rounds in a row whose loads are at most `level`. They may run round the cycle's end. */
static bool find_gap(const cycle_t *cycle, uint32_t level, uint32_t length, uint32_t *phase) {
  uint64_t run = 0;
  for (uint32_t step = 0; step < 2 * cycle->count; step++) {
    uint32_t i = step < cycle->count ? step : step - cycle->count;
    if (run == 0)
      *phase = cycle->stretches[i].start;
    run = cycle->stretches[i].load <= level ? run + length_of(cycle, i) : 0;
    if (run >= length)
      return true;
  }
  return false;
}

/* Where an arc meets the least load. */
static uint32_t quietest_phase(const cycle_t *cycle, uint32_t length) {
  uint32_t phase = 0;
  uint32_t low = 0;
  for (uint32_t high = highest_load(cycle); low < high;) {
    uint32_t middle = (low + high) / 2;
    if (find_gap(cycle, middle, length, &phase))
      high = middle;
    else
      low = middle + 1;
  }
  find_gap(cycle, low, length, &phase);
  return phase;
}

static mfab_status_t fit_newcomers(mfab_config_t *config) {
  uint32_t rounds = config->terms.revisit;
  cycle_t cycle = {rounds, 1, calloc(2 * (size_t)config->producers + 1, sizeof(stretch_t))};
  if (!cycle.stretches)
    return mfab_fail_memory("the revisits");
  mfab_holding_t *end = config->holdings + config->producers;
  uint64_t due = 0;
  for (const mfab_holding_t *holding = config->holdings; holding < end; holding++) {
    due += holding->tiles / rounds;
    if (holding->revisit_phase != MFAB_NO_PHASE)
      add_arc(&cycle, holding->revisit_phase, holding->tiles % rounds);
  }
  for (mfab_holding_t *holding = config->holdings; holding < end; holding++) {
    if (holding->revisit_phase != MFAB_NO_PHASE)
      continue;
    holding->revisit_phase = quietest_phase(&cycle, holding->tiles % rounds);
    add_arc(&cycle, holding->revisit_phase, holding->tiles % rounds);
  }
  due += highest_load(&cycle);
  free(cycle.stretches);
  if (due > config->terms.focus)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "a focus of %u cannot revisit the new tiles between the others, as %" PRIu64
                     " would be due in one round; raise the focus or revisit",
                     config->terms.focus, due);
  return MFAB_OK;
}

/* At the start the job's tiles take turns in the order of their ids, which leaves no gap. */
static void line_up(mfab_config_t *config) {
  uint64_t tiles = 0;
  for (uint32_t i = 0; i < config->producers; i++) {
    config->holdings[i].revisit_phase = (uint32_t)(tiles % config->terms.revisit);
    tiles += config->holdings[i].tiles;
  }
}

mfab_status_t mfab_revisits_schedule(mfab_config_t *config) {
  const mfab_terms_t *terms = &config->terms;
  uint64_t tiles = 0;
  for (uint32_t i = 0; i < config->producers; i++) {
    const mfab_holding_t *holding = &config->holdings[i];
    uint32_t cap = mfab_own_limit(holding->terms.cap, terms->cap);
    if (cap && holding->tiles > (uint64_t)cap * terms->revisit)
      return mfab_fail(
          MFAB_ERR_LIMIT,
          "a cap of %u cannot revisit the %u tiles of producer %u every %u rounds; raise the cap "
          "or revisit",
          cap, holding->tiles, holding->producer, terms->revisit);
    tiles += holding->tiles;
  }
  if (tiles > (uint64_t)terms->focus * terms->revisit)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "a focus of %u cannot revisit %" PRIu64
                     " tiles every %u rounds; raise the focus or revisit",
                     terms->focus, tiles, terms->revisit);
  if (config->version > 0)
    return fit_newcomers(config);
  line_up(config);
  return MFAB_OK;
}
