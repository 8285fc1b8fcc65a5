#include "consensus/config.h"

#include "consensus/revisits.h"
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

mfab_status_t mfab_terms_set_skills(mfab_terms_t *terms, const float *skills) {
  for (uint32_t o = 0; skills && o < terms->observers; o++) {
    if (!(skills[o] >= -1 && skills[o] <= 1))
      return mfab_fail(MFAB_ERR_ARGUMENT, "the skill of observer %u is %g; it runs from -1 to 1", o,
                       (double)skills[o]);
    terms->doubts[o] = (uint32_t)(MFAB_TRUST_ONE - (int32_t)(skills[o] * MFAB_TRUST_ONE));
  }
  return MFAB_OK;
}

mfab_status_t mfab_terms_check_producer(const mfab_terms_t *terms, uint32_t id,
                                        const mfab_producer_terms_t *own) {
  uint32_t most = mfab_own_limit(own->cap, terms->cap);
  uint32_t least = mfab_own_limit(own->floor, terms->floor);
  if (most && least > most)
    return mfab_fail(MFAB_ERR_ARGUMENT, "producer %u has a floor of %u slots, which is above its cap of %u",
                     id, least, most);
  if (!(own->trust >= 0 && own->trust <= 1))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the trust in producer %u is %g; it runs from 0 to 1", id,
                     (double)own->trust);
  if (!(own->dull >= 0))
    return mfab_fail(MFAB_ERR_ARGUMENT, "the dull level of producer %u is %g; it must be 0 or more", id,
                     (double)own->dull);
  if (own->reserved[0] | own->reserved[1])
    return mfab_fail(MFAB_ERR_ARGUMENT, "the reserved words in the terms of producer %u are not zero", id);
  return MFAB_OK;
}

static mfab_status_t check_terms(const mfab_terms_t *terms) {
  if (terms->ranks > MFAB_MAX_RANKS)
    return mfab_fail(MFAB_ERR_LIMIT, "%u ranks is past the limit of %d", terms->ranks, MFAB_MAX_RANKS);
  if (terms->focus > MFAB_MAX_FOCUS)
    return mfab_fail(MFAB_ERR_LIMIT, "a focus of %u tiles is past the limit of %u", terms->focus,
                     MFAB_MAX_FOCUS);
  if (terms->max_tiles > MFAB_MAX_TILES)
    return mfab_fail(MFAB_ERR_LIMIT, "max_tiles is %u, which is past the limit of %u", terms->max_tiles,
                     MFAB_MAX_TILES);
  if (terms->cap && terms->floor > terms->cap)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the floor of %u slots is above the cap of %u", terms->floor,
                     terms->cap);
  if (!terms->live && terms->slots < terms->focus * MFAB_INSIGHT_LAG)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "a lossless run with a focus of %u needs a focus_capacity of %u, and the fabric has %u",
                     terms->focus, terms->focus * MFAB_INSIGHT_LAG, terms->slots);
  return MFAB_OK;
}

/* Leaves each producer's index in `holdings` in `index_of`, and sets each rank's room. */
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
    mfab_status_t status = mfab_terms_check_producer(&config->terms, holding->producer, &holding->terms);
    if (status != MFAB_OK)
      return status;
  }
  uint32_t max_tiles = config->terms.max_tiles;
  for (uint32_t rank = 0; rank < config->terms.ranks; rank++)
    config->room[rank] = tiles_at[rank] > max_tiles ? (uint32_t)tiles_at[rank] : max_tiles;
  return MFAB_OK;
}

/* Takes the holdings that `index_of` points at, which are at most `count`. */
static mfab_status_t arrange(mfab_config_t *config, const mfab_holding_t *holdings, size_t count) {
  config->holdings = calloc(count + 1, sizeof *config->holdings);
  if (!config->holdings)
    return mfab_fail_memory("the producers");
  for (size_t id = 0; id < MFAB_MAX_PRODUCERS; id++) {
    if (config->index_of[id] < 0)
      continue;
    config->holdings[config->producers] = holdings[config->index_of[id]];
    config->tiles_of[id] = config->holdings[config->producers].tiles;
    config->home_of[id] = (uint16_t)config->holdings[config->producers].home;
    config->index_of[id] = (int16_t)config->producers++;
  }
  return config->terms.revisit ? mfab_revisits_schedule(config) : MFAB_OK;
}

static mfab_config_t *allocate(const mfab_terms_t *terms) {
  mfab_config_t *config = calloc(1, sizeof *config);
  uint32_t *room = calloc(terms->ranks + 1, sizeof *room);
  if (!config || !room) {
    free(config);
    free(room);
    return NULL;
  }
  config->terms = *terms;
  config->room = room;
  return config;
}

static mfab_status_t finish(mfab_config_t *made, mfab_status_t status, mfab_config_t **config) {
  if (status != MFAB_OK)
    mfab_config_destroy(made);
  *config = status == MFAB_OK ? made : NULL;
  return status;
}

mfab_status_t mfab_config_create(const mfab_terms_t *terms, const mfab_holding_t *holdings, size_t count,
                                 mfab_config_t **config) {
  mfab_config_t *made = allocate(terms);
  if (!made)
    return finish(NULL, mfab_fail_memory("the producers"), config);
  mfab_status_t status = check_terms(terms);
  if (status == MFAB_OK)
    status = check_holdings(made, holdings, count);
  if (status == MFAB_OK)
    status = arrange(made, holdings, count);
  return finish(made, status, config);
}

/* While a config is amended its holdings lie by id, so `index_of` has a known producer's own id. */
static mfab_status_t apply(mfab_config_t *config, mfab_holding_t *by_id, const mfab_change_t *change,
                           const bool *present) {
  bool adds = change->kind == MFAB_CHANGE_ADD;
  mfab_holding_t *holding = &by_id[change->id];
  if (adds && mfab_config_knows(config, change->id))
    return mfab_fail(MFAB_ERR_ARGUMENT, "producer %u cannot be added: rank %u has it already", change->id,
                     holding->home);
  if (!adds && !mfab_config_knows(config, change->id))
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no producer %u to %s", change->id,
                     change->kind == MFAB_CHANGE_REMOVE ? "remove" : "update");
  if (change->kind == MFAB_CHANGE_REMOVE) {
    config->index_of[change->id] = MFAB_UNKNOWN_PRODUCER;
    return MFAB_OK;
  }
  if (adds) {
    config->index_of[change->id] = (int16_t)change->id;
    *holding = (mfab_holding_t){.producer = change->id, .added_in = config->round};
  }
  bool moves = adds || holding->home != (uint32_t)change->home;
  bool resizes = adds || holding->tiles != change->tiles;
  if (moves && !present[change->home])
    return mfab_fail(MFAB_ERR_PEER, "rank %d is lost, and cannot be the home of producer %u", change->home,
                     change->id);
  if (moves || resizes)
    holding->since = config->round;
  if (resizes)
    holding->revisit_phase = MFAB_NO_PHASE;
  mfab_producer_terms_t terms = change->terms;
  if (terms.trust == 0) { /* an earlier change of this proposal may have given one */
    terms.trust = holding->terms.trust;
    terms.dull = holding->terms.dull;
  }
  holding->terms = terms;
  holding->tiles = change->tiles;
  holding->home = (uint32_t)change->home;
  return MFAB_OK;
}

static mfab_status_t check_room(const mfab_config_t *config) {
  uint64_t tiles_at[MFAB_MAX_RANKS] = {0};
  for (uint32_t i = 0; i < config->producers; i++)
    tiles_at[config->holdings[i].home] += config->holdings[i].tiles;
  for (uint32_t rank = 0; rank < config->terms.ranks; rank++)
    if (tiles_at[rank] > config->room[rank])
      return mfab_fail(MFAB_ERR_LIMIT,
                       "rank %u would have %" PRIu64 " tiles, and has room for %u; raise max_tiles", rank,
                       tiles_at[rank], config->room[rank]);
  return MFAB_OK;
}

static uint32_t highest_id(const mfab_config_t *config, const mfab_change_t *changes, uint32_t count) {
  uint32_t highest = config->producers ? config->holdings[config->producers - 1].producer : 0;
  for (uint32_t i = 0; i < count; i++)
    highest = changes[i].id > highest ? changes[i].id : highest;
  return highest;
}

mfab_status_t mfab_config_amend(const mfab_config_t *config, const mfab_change_t *changes, uint32_t count,
                                uint64_t round, const bool *present, mfab_config_t **amended) {
  mfab_config_t *made = allocate(&config->terms);
  mfab_holding_t *by_id = calloc(highest_id(config, changes, count) + 1, sizeof *by_id);
  if (!made || !by_id) {
    free(by_id);
    return finish(made, mfab_fail_memory("the producers"), amended);
  }
  made->version = config->version + 1;
  made->round = round;
  memcpy(made->room, config->room, config->terms.ranks * sizeof *made->room);
  memcpy(made->index_of, config->index_of, sizeof made->index_of);
  for (uint32_t i = 0; i < config->producers; i++) {
    uint32_t id = config->holdings[i].producer;
    made->index_of[id] = (int16_t)id;
    by_id[id] = config->holdings[i];
    by_id[id].terms.trust = 0;
  }
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status == MFAB_OK && i < count; i++)
    status = apply(made, by_id, &changes[i], present);
  if (status == MFAB_OK)
    status = arrange(made, by_id, config->producers + count);
  if (status == MFAB_OK)
    status = check_room(made);
  free(by_id);
  return finish(made, status, amended);
}

static bool is_restorable(const mfab_terms_t *terms, const mfab_holding_t *holdings, size_t count,
                          const uint32_t *room) {
  bool is_sound = true;
  for (size_t i = 0; i < count; i++)
    is_sound &=
        holdings[i].home < terms->ranks && (!terms->revisit || holdings[i].revisit_phase < terms->revisit);
  for (uint32_t rank = 0; rank < terms->ranks; rank++)
    is_sound &= room[rank] <= MFAB_MAX_TILES;
  return is_sound;
}

mfab_status_t mfab_config_restore(const mfab_terms_t *terms, const mfab_holding_t *holdings, size_t count,
                                  uint64_t version, uint64_t round, const uint32_t *room,
                                  mfab_config_t **config) {
  if (!is_restorable(terms, holdings, count, room))
    return finish(NULL, mfab_fail(MFAB_ERR_PEER, "its producers are out of range"), config);
  mfab_config_t *made = allocate(terms);
  if (!made)
    return finish(NULL, mfab_fail_memory("the producers"), config);
  made->version = version;
  made->round = round;
  mfab_status_t status = check_holdings(made, holdings, count);
  memcpy(made->room, room, terms->ranks * sizeof *room);
  if (status == MFAB_OK)
    status = arrange(made, holdings, count);
  if (status == MFAB_OK)
    status = check_room(made);
  return finish(made, status, config);
}

void mfab_config_destroy(mfab_config_t *config) {
  if (!config)
    return;
  free(config->holdings);
  free(config->room);
  free(config);
}

mfab_plot_t mfab_config_plot(const mfab_config_t *config, uint32_t producer, uint32_t first) {
  const mfab_holding_t *holding = mfab_config_holding(config, producer);
  return (mfab_plot_t){.producer = producer,
                       .first = first,
                       .tiles = holding->tiles,
                       .revisit_phase = holding->revisit_phase,
                       .trust = MFAB_TRUST_ONE,
                       .cap = mfab_holding_cap(holding, &config->terms),
                       .floor = mfab_holding_floor(holding, &config->terms)};
}
