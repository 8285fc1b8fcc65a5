/* Moves the open rounds on: passes over the board, and then the ballot. */
#include "fabric/rounds/rounds_state.h"

#include "local/device/backend.h"

enum { LEAST_IDLE_NS = 1000000, MOST_IDLE_NS = 64000000 };

static mfab_open_round_t *next_to_shortlist(mfab_rounds_t *rounds) {
  return &rounds->open[rounds->signals.round % MFAB_OPEN_ROUNDS];
}

static uint64_t unheard_in_inbox(const mfab_rounds_t *rounds) {
  uint64_t delivered = mfab_signals_delivered(&rounds->signals);
  uint64_t heard = mfab_board_counts(rounds->board)->heard[MFAB_SOURCE_PEERS];
  return delivered > heard ? delivered - heard : 0;
}

static uint64_t unheard_in_outbox(const mfab_rounds_t *rounds, uint64_t pushed) {
  uint64_t heard = mfab_board_counts(rounds->board)->heard[MFAB_SOURCE_OWN];
  return pushed > heard ? pushed - heard : 0;
}

static bool rested_for(const mfab_rounds_t *rounds, uint64_t span_ns) {
  return mfab_clock_ns() - rounds->pass_ended_ns >= span_ns;
}

/* A pass hears and shortlists in one go, on the likelihood that it will find every record. Its receipt says
 * whether it did. */
static bool can_shortlist(mfab_rounds_t *rounds) {
  const mfab_signals_t *signals = &rounds->signals;
  const mfab_open_round_t *round = next_to_shortlist(rounds);
  if (rounds->running || signals->leaving || signals->round == signals->closed ||
      signals->round != mfab_rounds_taken(rounds))
    return false;
  if (round->by_map)
    return true;
  if (mfab_signals_uncounted(signals) >= 0 || mfab_signals_delivered(signals) < mfab_signals_due(signals))
    return false;
  return !round->attempted || unheard_in_inbox(rounds) || unheard_in_outbox(rounds, round->pushed) ||
         rested_for(rounds, LEAST_IDLE_NS);
}

static mfab_status_t begin_pass(mfab_rounds_t *rounds, mfab_pass_kind_t kind, bool hears_own,
                                mfab_stream_t stream) {
  uint64_t in_inbox = unheard_in_inbox(rounds);
  uint64_t in_outbox = unheard_in_outbox(rounds, rounds->signals.pushed);
  mfab_pass_plan_t plan = {.round = rounds->signals.round,
                           .hears = {[MFAB_SOURCE_OWN] = hears_own, [MFAB_SOURCE_PEERS] = in_inbox > 0},
                           .expected = in_inbox > in_outbox ? in_inbox : in_outbox};
  if (kind == MFAB_PASS_SHORTLIST) {
    plan.selector = &rounds->decider->selector;
    plan.map = next_to_shortlist(rounds)->map;
    plan.holds = mfab_ledger_holds(mfab_voter_ledger(rounds->voter));
  }
  rounds->running = kind;
  return mfab_board_begin(rounds->board, &plan, stream);
}

static mfab_status_t begin_shortlist(mfab_rounds_t *rounds, mfab_stream_t stream) {
  mfab_open_round_t *round = next_to_shortlist(rounds);
  mfab_status_t status =
      round->unordered ? rounds->fabric->device->ops.stream_wait(stream, round->ready) : MFAB_OK;
  round->unordered = false;
  if (!round->attempted)
    mfab_trace_step(&round->range, "shortlist", rounds->signals.round);
  round->attempted = true;
  if (status == MFAB_OK)
    status = begin_pass(rounds, MFAB_PASS_SHORTLIST, !round->by_map && round->pushed, stream);
  mfab_voter_count(rounds->voter); /* while the GPU works */
  return status;
}

static void time_signals(mfab_rounds_t *rounds, uint64_t heard_own) {
  for (mfab_open_round_t *round = rounds->open; round < rounds->open + MFAB_OPEN_ROUNDS; round++) {
    if (!round->untimed || heard_own < round->pushed)
      continue;
    rounds->hearing_ns.counts[mfab_histogram_bucket(rounds->pass_ended_ns - round->closed_ns)] +=
        round->untimed;
    round->untimed = 0;
  }
}

static mfab_status_t end_pass(mfab_rounds_t *rounds) {
  mfab_status_t status = rounds->running ? mfab_board_poll(rounds->board) : MFAB_QUEUED;
  if (status != MFAB_OK)
    return status < 0 ? status : MFAB_OK;
  mfab_signals_t *signals = &rounds->signals;
  mfab_open_round_t *round = next_to_shortlist(rounds);
  uint64_t heard_own = mfab_board_counts(rounds->board)->heard[MFAB_SOURCE_OWN];
  if (heard_own > signals->pushed && heard_own > signals->announced)
    rounds->idle_ns = 0;
  mfab_signals_forward(signals, heard_own);
  if (rounds->running == MFAB_PASS_SHORTLIST &&
      (round->by_map || mfab_board_heard_through(rounds->board, signals->round) >=
                            round->pushed + mfab_signals_due(signals))) {
    rounds->shortlist = mfab_board_shortlist(rounds->board);
    mfab_trace_step(&round->range, "learn", signals->round);
    mfab_signals_next_round(signals);
  }
  rounds->running = MFAB_PASS_NONE;
  rounds->pass_ended_ns = mfab_clock_ns();
  time_signals(rounds, heard_own);
  return MFAB_OK;
}

/* A full inbox would hold up the peers, and a full outbox this rank's observers before they can close their
 * round. Only a pass shows what is in the outbox, so that is looked at less and less often. */
static mfab_status_t make_room(mfab_rounds_t *rounds) {
  uint64_t in_inbox = unheard_in_inbox(rounds);
  if (in_inbox && (2 * in_inbox >= rounds->signals.inbox_records || rested_for(rounds, LEAST_IDLE_NS)))
    return begin_pass(rounds, MFAB_PASS_HEAR, rounds->outbox_in_use, rounds->stream);
  if (!rounds->outbox_in_use || rounds->deciding || !rested_for(rounds, rounds->idle_ns))
    return MFAB_OK;
  rounds->idle_ns = rounds->idle_ns < MOST_IDLE_NS / 2 ? 2 * rounds->idle_ns + LEAST_IDLE_NS : MOST_IDLE_NS;
  return begin_pass(rounds, MFAB_PASS_HEAR, true, rounds->stream);
}

static mfab_status_t run_passes(mfab_rounds_t *rounds) {
  mfab_status_t status = end_pass(rounds);
  if (status != MFAB_OK || rounds->running)
    return status;
  status = can_shortlist(rounds) ? begin_shortlist(rounds, rounds->stream) : make_room(rounds);
  return status == MFAB_OK ? end_pass(rounds) : status;
}

mfab_status_t mfab_rounds_admit(mfab_rounds_t *rounds, mfab_stream_t stream) {
  mfab_status_t status = end_pass(rounds);
  uint64_t newest = rounds->signals.closed - 1;
  if (status != MFAB_OK)
    return status;
  if (rounds->signals.round == newest && can_shortlist(rounds))
    return begin_shortlist(rounds, stream);
  mfab_open_round_t *round = &rounds->open[newest % MFAB_OPEN_ROUNDS];
  round->unordered = true;
  return rounds->fabric->device->ops.event_record(round->ready, stream);
}

static void label_shortlist(mfab_rounds_t *rounds, uint64_t round) {
  mfab_list_t *list = &rounds->shortlist;
  uint32_t floor_turn = rounds->decider->selector.rules.floor_turn;
  for (uint32_t i = 0; i < list->count; i++)
    rounds->labels[i] = rounds->label(rounds->label_context, mfab_key_producer(list->keys[i], floor_turn),
                                      mfab_key_tile(list->keys[i]), round);
  list->labels = rounds->labels;
}

static mfab_status_t cast_ballot(mfab_rounds_t *rounds) {
  uint64_t round = mfab_rounds_taken(rounds);
  if (rounds->signals.round == round || rounds->tiles_due || mfab_voter_has_cast(rounds->voter) ||
      !mfab_ledger_ready(mfab_voter_ledger(rounds->voter), round))
    return MFAB_OK;
  mfab_open_round_t *open = &rounds->open[round % MFAB_OPEN_ROUNDS];
  mfab_trace_step(&open->range, "agree", round);
  if (rounds->label)
    label_shortlist(rounds, round);
  return mfab_voter_cast(rounds->voter, MFAB_MOTION_ROUND, open->flags, rounds->shortlist);
}

void mfab_rounds_forget(mfab_rounds_t *rounds, int rank) {
  mfab_signals_forget(&rounds->signals, rank);
}

mfab_status_t mfab_rounds_progress(mfab_rounds_t *rounds) {
  bool leaving = rounds->signals.leaving;
  mfab_status_t status = mfab_ballot_link_follow_membership(&rounds->ballot_link);
  if (status == MFAB_OK)
    status = mfab_handover_progress(rounds->handover);
  if (status == MFAB_OK && rounds->signals.channel)
    status = mfab_channel_progress(rounds->signals.channel);
  if (status >= 0)
    status = run_passes(rounds);
  if (status == MFAB_OK && !leaving)
    status = cast_ballot(rounds);
  return status < 0 ? mfab_group_abort(rounds->fabric->group, status) : MFAB_OK;
}
