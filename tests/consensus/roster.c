#include "tests/consensus/roster.h"

#include <stdlib.h>

static size_t bytes_of(const scenario_t *scenario) {
  return sizeof(roster_t) + roster_size(scenario) * sizeof(member_t);
}

static roster_t *allocate(const scenario_t *scenario) {
  roster_t *roster = calloc(1, bytes_of(scenario));
  if (!roster)
    abort();
  return roster;
}

roster_t *roster_create(const scenario_t *scenario) {
  roster_t *roster = allocate(scenario);
  int64_t tiles = 0;
  for (uint32_t i = 0; i < scenario->producers; i++) {
    float share = scenario->uneven ? scenario_noise(scenario, 0, i, 0, UINT8_MAX) : 1;
    roster->members[i] = (member_t){.exists = true,
                                    .tiles = (uint32_t)(share * (float)scenario->tiles),
                                    .home = i % scenario->homes,
                                    .terms = scenario->producer_terms ? scenario->producer_terms[i]
                                                                      : (mfab_producer_terms_t){0},
                                    .phase = tiles};
    tiles += roster->members[i].tiles;
  }
  return roster;
}

uint32_t roster_limit(uint32_t own, uint32_t jobs) {
  return own == MFAB_EXEMPT ? 0 : own ? own : jobs;
}

static bool apply(member_t *member, const mfab_change_t *change, uint64_t round, const bool *present) {
  if (member->exists == (change->kind == MFAB_CHANGE_ADD))
    return false;
  if (change->kind == MFAB_CHANGE_REMOVE) {
    member->exists = false;
    return true;
  }
  if (change->kind == MFAB_CHANGE_ADD)
    *member = (member_t){.exists = true, .tiles = UINT32_MAX, .home = UINT32_MAX, .trusted_in = round};
  if (member->home != (uint32_t)change->home && !present[change->home])
    return false;
  if (member->home != (uint32_t)change->home || member->tiles != change->tiles)
    member->since = round;
  if (member->tiles != change->tiles)
    member->phase = -1;
  member->tiles = change->tiles;
  member->home = (uint32_t)change->home;
  member->terms.cap = change->terms.cap;
  member->terms.floor = change->terms.floor;
  if (change->terms.trust > 0) {
    member->terms = change->terms;
    member->trusted_in = round;
  }
  return true;
}

static uint64_t tiles_at(const scenario_t *scenario, const roster_t *roster, uint32_t home) {
  uint64_t tiles = 0;
  for (const member_t *member = roster->members; member < roster->members + roster_size(scenario); member++)
    tiles += member->exists && member->home == home ? member->tiles : 0;
  return tiles;
}

static bool fits(const scenario_t *scenario, roster_t *roster) {
  const mfab_terms_t *terms = &scenario->terms;
  uint64_t tiles = 0;
  for (const member_t *member = roster->members; member < roster->members + roster_size(scenario); member++) {
    if (!member->exists)
      continue;
    uint64_t cap = roster_limit(member->terms.cap, terms->cap);
    uint64_t at_home = tiles_at(scenario, roster, member->home);
    if (terms->revisit && cap && member->tiles > cap * terms->revisit)
      return false;
    if (at_home > terms->max_tiles && at_home > tiles_at(scenario, roster_at(roster, 0), member->home))
      return false;
    tiles += member->tiles;
  }
  return !terms->revisit || tiles <= (uint64_t)terms->focus * terms->revisit;
}

roster_t *roster_amend(const scenario_t *scenario, roster_t *roster, const mfab_change_t *changes,
                       uint32_t count, uint64_t round, const bool *present) {
  roster_t *amended = memcpy(allocate(scenario), roster, bytes_of(scenario));
  amended->earlier = roster;
  amended->version++;
  amended->round = round;
  bool sound = true;
  for (uint32_t i = 0; sound && i < count; i++)
    sound = apply(&amended->members[changes[i].id / scenario->id_step], &changes[i], round, present);
  if (sound && fits(scenario, amended))
    return amended;
  free(amended);
  return NULL;
}

roster_t *roster_drop(roster_t *roster) {
  roster_t *earlier = roster->earlier;
  free(roster);
  return earlier;
}

roster_t *roster_at(roster_t *newest, uint64_t round) {
  while (newest->round > round)
    newest = newest->earlier;
  return newest;
}
