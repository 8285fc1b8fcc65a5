#include "consensus/config.h"

#include "local/error.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

_Static_assert(MFAB_MAX_PRODUCERS == 1 << MFAB_PRODUCER_BITS, "a key holds every producer id");
_Static_assert(MFAB_MAX_TILES == 1 << MFAB_TILE_BITS, "a key holds every tile");

mfab_status_t mfab_terms_weigh(mfab_terms_t *terms, uint32_t observers, const float *weights) {
  if (observers > MFAB_MAX_OBSERVERS)
    return mfab_fail(MFAB_ERR_LIMIT, "%u observers is past the limit of %d", observers, MFAB_MAX_OBSERVERS);
  float heaviest = weights ? 0.0F : 1.0F;
  for (uint32_t o = 0; weights && o < observers; o++) {
    if (!isfinite(weights[o]) || weights[o] < 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "the weight of observer %u is %g; it must be 0 or more", o,
                       (double)weights[o]);
    heaviest = fmaxf(heaviest, weights[o]);
  }
  if (heaviest == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "every observer's weight is 0; give at least one a weight");

  /* Scaling by a power of two keeps ties such as 1 + 2 = 3 exact. */
  int exponent = 0;
  (void)frexpf(heaviest, &exponent);
  terms->observers = observers;
  for (uint32_t o = 0; o < observers; o++) {
    float weight = weights ? weights[o] : 1.0F;
    terms->weights[o] = (uint32_t)ceil(ldexp(weight, -exponent) * MFAB_TRUST_ONE);
  }
  return MFAB_OK;
}

static mfab_status_t check_terms(const mfab_terms_t *terms) {
  if (terms->ranks > MFAB_MAX_RANKS)
    return mfab_fail(MFAB_ERR_LIMIT, "%u ranks is past the limit of %d", terms->ranks, MFAB_MAX_RANKS);
  if (terms->focus > MFAB_MAX_FOCUS)
    return mfab_fail(MFAB_ERR_LIMIT, "a focus of %u tiles is past the limit of %u", terms->focus,
                     MFAB_MAX_FOCUS);
  if (terms->cap && terms->floor > terms->cap)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the floor of %u slots is above the cap of %u", terms->floor,
                     terms->cap);
  if (!terms->live && terms->slots < terms->focus * MFAB_INSIGHT_LAG)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "a lossless run with a focus of %u needs a focus_capacity of %u, and the fabric has %u",
                     terms->focus, terms->focus * MFAB_INSIGHT_LAG, terms->slots);
  return MFAB_OK;
}

/* Leaves each producer's index in `holdings` in `index_of`. */
static mfab_status_t check_holdings(mfab_config_t *config, const mfab_holding_t *holdings, size_t count) {
  uint64_t tiles_at[MFAB_MAX_RANKS] = {0};
  for (size_t id = 0; id < MFAB_MAX_PRODUCERS; id++)
    config->index_of[id] = MFAB_UNKNOWN_PRODUCER;
  for (size_t i = 0; i < count; i++) {
    const mfab_holding_t *holding = &holdings[i];
    if (holding->producer >= MFAB_MAX_PRODUCERS)
      return mfab_fail(MFAB_ERR_LIMIT, "producer id %u on rank %u is past the limit of %d", holding->producer,
                       holding->home, MFAB_MAX_PRODUCERS - 1);
    int earlier = config->index_of[holding->producer];
    if (earlier >= 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "producer %u is declared twice, on ranks %u and %u",
                       holding->producer, holdings[earlier].home, holding->home);
    config->index_of[holding->producer] = (int16_t)i;
    tiles_at[holding->home] += holding->tiles;
    if (tiles_at[holding->home] > MFAB_MAX_TILES)
      return mfab_fail(MFAB_ERR_LIMIT, "rank %u has more tiles than the limit of %u", holding->home,
                       MFAB_MAX_TILES);
  }
  return MFAB_OK;
}

/* The job's tiles, in the order of their ids, take turns to be revisited. */
static mfab_status_t schedule_revisits(mfab_config_t *config) {
  const mfab_terms_t *terms = &config->terms;
  uint64_t tiles = 0;
  for (uint32_t i = 0; i < config->producers; i++) {
    const mfab_holding_t *holding = &config->holdings[i];
    if (terms->cap && holding->tiles > (uint64_t)terms->cap * terms->revisit)
      return mfab_fail(
          MFAB_ERR_LIMIT,
          "a cap of %u cannot revisit the %u tiles of producer %u every %u rounds; raise the cap "
          "or revisit",
          terms->cap, holding->tiles, holding->producer, terms->revisit);
    config->revisit_phases[i] = (uint32_t)(tiles % terms->revisit);
    tiles += holding->tiles;
  }
  if (tiles > (uint64_t)terms->focus * terms->revisit)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "a focus of %u cannot revisit %" PRIu64
                     " tiles every %u rounds; raise the focus or revisit",
                     terms->focus, tiles, terms->revisit);
  return MFAB_OK;
}

static mfab_status_t fill(mfab_config_t *config, const mfab_holding_t *holdings, size_t count) {
  mfab_status_t status = check_terms(&config->terms);
  if (status == MFAB_OK)
    status = check_holdings(config, holdings, count);
  if (status != MFAB_OK)
    return status;
  config->holdings = calloc(count + 1, sizeof *config->holdings);
  config->revisit_phases = calloc(count + 1, sizeof *config->revisit_phases);
  if (!config->holdings || !config->revisit_phases)
    return mfab_fail_memory("the producers");
  for (size_t id = 0; id < MFAB_MAX_PRODUCERS; id++) {
    if (config->index_of[id] < 0)
      continue;
    config->holdings[config->producers] = holdings[config->index_of[id]];
    config->tiles_of[id] = config->holdings[config->producers].tiles;
    config->home_of[id] = (uint16_t)config->holdings[config->producers].home;
    config->index_of[id] = (int16_t)config->producers++;
  }
  return config->terms.revisit ? schedule_revisits(config) : MFAB_OK;
}

mfab_status_t mfab_config_create(const mfab_terms_t *terms, const mfab_holding_t *holdings, size_t count,
                                 mfab_config_t **config) {
  *config = calloc(1, sizeof **config);
  if (!*config)
    return mfab_fail_memory("the producers");
  (*config)->terms = *terms;
  mfab_status_t status = fill(*config, holdings, count);
  if (status != MFAB_OK) {
    mfab_config_destroy(*config);
    *config = NULL;
  }
  return status;
}

void mfab_config_destroy(mfab_config_t *config) {
  if (!config)
    return;
  free(config->holdings);
  free(config->revisit_phases);
  free(config);
}

mfab_plot_t mfab_config_plot(const mfab_config_t *config, uint32_t producer, uint32_t first) {
  return (mfab_plot_t){.producer = producer,
                       .first = first,
                       .tiles = mfab_config_holding(config, producer)->tiles,
                       .revisit_phase = config->revisit_phases[config->index_of[producer]],
                       .trust = MFAB_TRUST_ONE};
}
