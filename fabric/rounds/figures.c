/* What the rounds tell of themselves. */
#include "fabric/rounds/rounds_state.h"

#include "local/error.h"

static float trust_of(uint32_t fixed) {
  return (float)fixed / MFAB_TRUST_ONE;
}

static float share_of(uint64_t part, uint64_t whole) {
  return whole ? (float)((double)part / (double)whole) : 0;
}

static void describe_trust(mfab_rounds_t *rounds, mfab_telemetry_t *telemetry) {
  const mfab_config_t *config = rounds->decider->config;
  const mfab_decider_t *decider = rounds->decider;
  telemetry->observer_count = config->terms.observers;
  telemetry->producer_count = config->producers;
  telemetry->rank_count = config->terms.ranks;
  telemetry->producers = rounds->producer_figures;
  telemetry->ranks = rounds->rank_figures;
  for (uint32_t o = 0; o < config->terms.observers; o++)
    telemetry->observer_trust[o] = trust_of(decider->selector.observers.trust[o]);
  for (uint32_t i = 0; i < config->producers; i++)
    rounds->producer_figures[i] =
        (mfab_producer_telemetry_t){.id = config->holdings[i].producer,
                                    .home = (int32_t)config->holdings[i].home,
                                    .chosen = decider->chosen_of[i],
                                    .share = share_of(decider->chosen_of[i], telemetry->chosen),
                                    .trust = trust_of(decider->selector.producers[i].trust)};
  for (uint32_t rank = 0; rank < config->terms.ranks; rank++)
    rounds->rank_figures[rank] =
        (mfab_rank_telemetry_t){.analysed = decider->analysed_by[rank],
                                .share = share_of(decider->analysed_by[rank], telemetry->analysed),
                                .trust = trust_of(decider->ranks[rank].trust)};
}

mfab_status_t mfab_rounds_describe(mfab_rounds_t *rounds, mfab_telemetry_t *telemetry) {
  if (!rounds->decider)
    return MFAB_OK;
  mfab_voter_count(rounds->voter);
  const mfab_totals_t *totals = &rounds->decider->totals;
  const mfab_counts_t *counts = mfab_board_counts(rounds->board);
  mfab_status_t status = mfab_telemetry_count(rounds->fabric, rounds->signals.outbox, &telemetry->signals);
  mfab_telemetry_rate(&telemetry->signals, rounds->created_ns);
  mfab_telemetry_time(&telemetry->signals, &rounds->hearing_ns);
  telemetry->signals_heard = counts->heard[MFAB_SOURCE_OWN] + counts->heard[MFAB_SOURCE_PEERS];
  telemetry->signals_ignored = counts->ignored;
  telemetry->rounds = mfab_rounds_taken(rounds);
  telemetry->chosen = totals->chosen;
  telemetry->analysed = totals->ended[MFAB_ANALYSED];
  telemetry->expired = totals->ended[MFAB_EXPIRED];
  telemetry->demoted_no_slot = totals->unplaced;
  telemetry->demoted_no_room = totals->ended[MFAB_DEMOTED] - totals->unplaced;
  telemetry->lost = totals->lost;
  telemetry->in_flight = totals->in_flight;
  telemetry->churn = totals->churn;
  describe_trust(rounds, telemetry);
  return status;
}

mfab_status_t mfab_rounds_get_stats(const mfab_rounds_t *rounds, mfab_rounds_stats_t *stats) {
  if (!rounds)
    return mfab_fail_null(__func__, "the rounds' handle");
  mfab_fabric_lock(rounds->fabric);
  mfab_voter_count(rounds->voter);
  const mfab_totals_t *totals = &rounds->decider->totals;
  const mfab_counts_t *counts = mfab_board_counts(rounds->board);
  mfab_rounds_stats_t ours = {.size = sizeof ours,
                              .rounds = mfab_rounds_taken(rounds),
                              .chosen = totals->chosen,
                              .analysed = totals->ended[MFAB_ANALYSED],
                              .expired = totals->ended[MFAB_EXPIRED],
                              .demoted = totals->ended[MFAB_DEMOTED],
                              .lost = totals->lost,
                              .in_flight = totals->in_flight,
                              .churn = totals->churn,
                              .signals_pushed = rounds->signals.pushed,
                              .signals_heard =
                                  counts->heard[MFAB_SOURCE_OWN] + counts->heard[MFAB_SOURCE_PEERS],
                              .signals_ignored = counts->ignored,
                              .ballot_bytes = rounds->ballot_link.bytes_received};
  return mfab_fabric_unlock(rounds->fabric, mfab_sized_write(stats, &ours, sizeof ours));
}
