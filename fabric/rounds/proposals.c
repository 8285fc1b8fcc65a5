/* The public calls of the reconfigure motion, and those that read what can be given back to it. */
#include "fabric/rounds/rounds_state.h"

#include "local/error.h"

mfab_status_t mfab_rounds_propose(mfab_rounds_t *rounds, const mfab_proposal_t *proposal) {
  if (!rounds || !proposal)
    return mfab_fail_null(__func__, rounds ? "the proposal" : "the rounds' handle");
  mfab_proposal_t chosen;
  mfab_status_t status = mfab_options_read(&chosen, sizeof chosen, proposal);
  if (status == MFAB_OK)
    status = mfab_fabric_begin(rounds->fabric, NULL, __func__);
  if (status != MFAB_OK)
    return status;
  return mfab_fabric_unlock(rounds->fabric, mfab_voter_propose(rounds->voter, &chosen));
}

const mfab_reconfiguration_t *mfab_rounds_verdict(const mfab_rounds_t *rounds) {
  return rounds ? rounds->decider->verdict : NULL;
}

mfab_status_t mfab_rounds_get_producers(const mfab_rounds_t *rounds, uint64_t round,
                                        mfab_producer_state_t *producers, uint32_t capacity,
                                        uint32_t *count) {
  if (!rounds)
    return mfab_fail_null(__func__, "the rounds' handle");
  if (!count || (capacity && !producers))
    return mfab_fail_null(__func__, count ? "the place for the producers" : "the place for the count");
  mfab_fabric_lock(rounds->fabric);
  const mfab_config_t *config = mfab_decider_config(rounds->decider, round);
  const mfab_layout_t *layout = mfab_board_layout(rounds->board, config->round);
  for (uint32_t i = 0; i < config->producers && i < capacity; i++) {
    const mfab_holding_t *holding = &config->holdings[i];
    mfab_producer_trust_t trust = mfab_selector_trust(&rounds->decider->selector, config, holding);
    int plot = layout->plot_of[holding->producer];
    producers[i] = (mfab_producer_state_t){.id = holding->producer,
                                           .tiles = holding->tiles,
                                           .home = (int32_t)holding->home,
                                           .first = plot < 0 ? 0 : layout->plots[plot].first,
                                           .terms = {.cap = holding->terms.cap,
                                                     .floor = holding->terms.floor,
                                                     .trust = (float)trust.trust / MFAB_TRUST_ONE,
                                                     .dull = mfab_merit_as_score(trust.dull)}};
  }
  *count = config->producers;
  return mfab_fabric_unlock(rounds->fabric, *count > capacity ? MFAB_FULL : MFAB_OK);
}

mfab_status_t mfab_rounds_get_skills(const mfab_rounds_t *rounds, float skills[MFAB_MAX_OBSERVERS]) {
  if (!rounds || !skills)
    return mfab_fail_null(__func__, rounds ? "the place for the skills" : "the rounds' handle");
  mfab_fabric_lock(rounds->fabric);
  const int32_t *learnt = rounds->decider->selector.observers.skill;
  for (uint32_t o = 0; o < MFAB_MAX_OBSERVERS; o++)
    skills[o] = o < rounds->decider->config->terms.observers ? (float)learnt[o] / MFAB_TRUST_ONE : 0;
  return mfab_fabric_unlock(rounds->fabric, MFAB_OK);
}

uint64_t mfab_rounds_get_mark(const mfab_rounds_t *rounds, uint32_t producer) {
  const mfab_config_t *config = rounds ? rounds->decider->config : NULL;
  return config && mfab_config_knows(config, producer) ? rounds->decider->marks[config->index_of[producer]]
                                                       : 0;
}

mfab_status_t mfab_rounds_get_seat(const mfab_rounds_t *rounds, int rank, mfab_seat_t *seat) {
  if (!rounds)
    return mfab_fail_null(__func__, "the rounds' handle");
  const mfab_seats_t *seats = &rounds->decider->seats;
  if ((uint32_t)rank >= seats->ranks)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: there is no rank %d among %u", __func__, rank, seats->ranks);
  mfab_fabric_lock(rounds->fabric);
  mfab_seat_t ours = {.size = sizeof ours,
                      .since = seats->each[rank].since,
                      .is_agreed = mfab_seats_have(seats, (uint32_t)rank),
                      .is_leaving = seats->each[rank].leaving,
                      .is_seated = mfab_voter_is_seated(rounds->voter, (uint32_t)rank)};
  return mfab_fabric_unlock(rounds->fabric, mfab_sized_write(seat, &ours, sizeof ours));
}
