/* Moves the oldest round through its phases, and keeps the signals' mailboxes from filling meanwhile. */
#include "fabric/rounds/rounds_state.h"

#include "local/device/backend.h"

#include <mailfab/detail/atomics.h>

enum { LEAST_IDLE_NS = 1000000, MOST_IDLE_NS = 64000000 };

/* A pass also hears records that their sender has not told of yet, so its count alone could hide later ones.
 */
static uint64_t unheard_in_inbox(const mfab_rounds_t *rounds) {
  uint64_t delivered = mfab_signals_delivered(&rounds->signals);
  uint64_t heard = mfab_board_counts(rounds->board)->heard[MFAB_SOURCE_PEERS];
  return mfab_excess(delivered, mfab_min(heard, rounds->delivered_at_pass));
}

static uint64_t unheard_in_outbox(const mfab_rounds_t *rounds, uint64_t pushed) {
  return mfab_excess(pushed, mfab_board_counts(rounds->board)->heard[MFAB_SOURCE_OWN]);
}

static bool rested_for(const mfab_rounds_t *rounds, uint64_t span_ns) {
  return mfab_clock_ns() - rounds->pass_ended_ns >= span_ns;
}

/* A pass hears and shortlists in one go, on the likelihood that it will find every record. Its receipt says
 * whether it did. */
static bool can_shortlist(const mfab_rounds_t *rounds, const mfab_open_round_t *round) {
  const mfab_signals_t *signals = &rounds->signals;
  if (rounds->pass_runs || signals->leaving)
    return false;
  if (round->by_map)
    return true;
  if (mfab_rounds_uncounted(rounds) >= 0 || mfab_signals_delivered(signals) < mfab_signals_due(signals))
    return false;
  return round->phase == MFAB_PHASE_HEARING || unheard_in_inbox(rounds) ||
         unheard_in_outbox(rounds, round->pushed) || rested_for(rounds, LEAST_IDLE_NS);
}

/* Without a `round` to shortlist, the pass only hears. */
static mfab_status_t begin_pass(mfab_rounds_t *rounds, const mfab_open_round_t *round, bool hears_own,
                                mfab_stream_t stream) {
  uint64_t in_inbox = unheard_in_inbox(rounds);
  uint64_t in_outbox = unheard_in_outbox(rounds, rounds->signals.pushed);
  rounds->delivered_at_pass = mfab_signals_delivered(&rounds->signals);
  mfab_pass_plan_t plan = {
      .round = rounds->signals.round,
      .hears = {[MFAB_SOURCE_OWN] = hears_own, [MFAB_SOURCE_PEERS] = rounds->delivered_at_pass > 0},
      .expected = in_inbox > in_outbox ? in_inbox : in_outbox};
  if (round) {
    plan.selector = &rounds->decider->selector;
    plan.map = round->map;
    plan.holds = mfab_ledger_holds(mfab_voter_ledger(rounds->voter));
  }
  rounds->pass_runs = true;
  return mfab_board_begin(rounds->board, &plan, stream);
}

/* `stream` is ordered after the work that the round was closed after. */
static mfab_status_t begin_shortlist(mfab_rounds_t *rounds, mfab_open_round_t *round, mfab_stream_t stream) {
  if (round->phase == MFAB_PHASE_HEARING)
    mfab_trace_step(&round->range, "shortlist", rounds->signals.round);
  round->phase = MFAB_PHASE_SHORTLISTING;
  mfab_status_t status = begin_pass(rounds, round, !round->by_map && round->pushed, stream);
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

static void end_shortlist(mfab_rounds_t *rounds, mfab_open_round_t *round) {
  mfab_signals_t *signals = &rounds->signals;
  if (!round->by_map &&
      mfab_board_heard_through(rounds->board, signals->round) < round->pushed + mfab_signals_due(signals)) {
    round->phase = MFAB_PHASE_INCOMPLETE;
    return;
  }
  round->phase = MFAB_PHASE_LEARNING;
  rounds->shortlist = mfab_board_shortlist(rounds->board);
  mfab_trace_step(&round->range, "learn", signals->round);
  mfab_signals_next_round(signals);
}

static mfab_status_t poll_pass(mfab_rounds_t *rounds) {
  mfab_status_t status = rounds->pass_runs ? mfab_board_poll(rounds->board) : MFAB_QUEUED;
  if (status != MFAB_OK)
    return status < 0 ? status : MFAB_OK;
  mfab_signals_t *signals = &rounds->signals;
  mfab_open_round_t *round = mfab_rounds_oldest(rounds);
  uint64_t heard_own = mfab_board_counts(rounds->board)->heard[MFAB_SOURCE_OWN];
  if (heard_own > signals->pushed && heard_own > signals->announced)
    rounds->idle_ns = 0;
  status = mfab_signals_forward(signals, heard_own);
  if (round->phase == MFAB_PHASE_SHORTLISTING)
    end_shortlist(rounds, round);
  rounds->pass_runs = false;
  rounds->pass_ended_ns = mfab_clock_ns();
  time_signals(rounds, heard_own);
  return status;
}

/* The room that this makes in the outbox lets observers overwrite what the relay has not read. */
static mfab_status_t begin_hearing(mfab_rounds_t *rounds) {
  mfab_status_t status = mfab_relay_forward(rounds->relay);
  return status < 0 ? status : begin_pass(rounds, NULL, rounds->outbox_in_use, rounds->stream);
}

/* A full inbox would hold up the peers, and a full outbox this rank's observers before they can close their
 * round. Only a pass shows what is in the outbox, so that is looked at less and less often. */
static mfab_status_t make_room(mfab_rounds_t *rounds, mfab_step_t purpose) {
  uint64_t in_inbox = unheard_in_inbox(rounds);
  if (in_inbox && (2 * in_inbox >= rounds->signals.inbox_records || rested_for(rounds, LEAST_IDLE_NS)))
    return begin_hearing(rounds);
  if (!rounds->outbox_in_use || purpose == MFAB_STEP_TO_DECIDE || !rested_for(rounds, rounds->idle_ns))
    return MFAB_OK;
  rounds->idle_ns = rounds->idle_ns < MOST_IDLE_NS / 2 ? 2 * rounds->idle_ns + LEAST_IDLE_NS : MOST_IDLE_NS;
  return begin_hearing(rounds);
}

mfab_status_t mfab_rounds_admit(mfab_rounds_t *rounds, mfab_stream_t stream) {
  mfab_open_round_t *round = &rounds->open[(rounds->signals.closed - 1) % MFAB_OPEN_ROUNDS];
  mfab_status_t status = poll_pass(rounds);
  if (status != MFAB_OK)
    return status;
  if (round == mfab_rounds_oldest(rounds) && can_shortlist(rounds, round))
    return begin_shortlist(rounds, round, stream);
  return rounds->fabric->device->ops.event_record(round->ready, stream);
}

static mfab_status_t label_shortlist(void *context) {
  mfab_rounds_t *rounds = context;
  mfab_list_t *list = &rounds->shortlist;
  uint64_t round = mfab_rounds_taken(rounds);
  uint32_t floor_turn = rounds->decider->selector.rules.floor_turn;
  for (uint32_t i = 0; i < list->count; i++)
    rounds->labels[i] = rounds->label(rounds->label_context, mfab_key_producer(list->keys[i], floor_turn),
                                      mfab_key_tile(list->keys[i]), round);
  list->labels = rounds->labels;
  return MFAB_OK;
}

static mfab_status_t mark_producers(void *context) {
  mfab_rounds_t *rounds = context;
  const mfab_config_t *config = rounds->decider->config;
  uint32_t rank = (uint32_t)mfab_fabric_rank(rounds->fabric);
  for (const mfab_holding_t *holding = config->holdings; holding < config->holdings + config->producers;
       holding++) {
    uint64_t mark = holding->home == rank
                        ? rounds->mark(rounds->mark_context, holding->producer, mfab_rounds_taken(rounds))
                        : 0;
    if (mark)
      mfab_voter_mark(rounds->voter, holding->producer, mark);
  }
  return MFAB_OK;
}

static bool can_cast(mfab_rounds_t *rounds) {
  return !rounds->signals.leaving && !rounds->tiles_due &&
         mfab_ledger_ready(mfab_voter_ledger(rounds->voter), mfab_rounds_taken(rounds));
}

static mfab_status_t cast_ballot(mfab_rounds_t *rounds, mfab_open_round_t *round) {
  round->phase = MFAB_PHASE_AGREEING;
  mfab_trace_step(&round->range, "agree", mfab_rounds_taken(rounds));
  mfab_status_t status =
      rounds->label ? mfab_callbacks_run(rounds->fabric, label_shortlist, rounds) : MFAB_OK;
  if (status == MFAB_OK && rounds->mark)
    status = mfab_callbacks_run(rounds->fabric, mark_producers, rounds);
  if (status != MFAB_OK)
    return status;
  return mfab_voter_cast(rounds->voter, MFAB_MOTION_ROUND, round->flags, rounds->shortlist);
}

/* Takes the round to its next phase, if it can go. Only the caller takes it out of OPEN and AGREEING. */
static mfab_status_t advance(mfab_rounds_t *rounds, mfab_open_round_t *round) {
  mfab_status_t status = MFAB_OK;
  switch (round->phase) {
  case MFAB_PHASE_HEARING:
    if (!can_shortlist(rounds, round))
      return MFAB_OK;
    status = rounds->fabric->device->ops.stream_wait(rounds->stream, round->ready);
    return status == MFAB_OK ? begin_shortlist(rounds, round, rounds->stream) : status;
  case MFAB_PHASE_INCOMPLETE:
    return can_shortlist(rounds, round) ? begin_shortlist(rounds, round, rounds->stream) : MFAB_OK;
  case MFAB_PHASE_SHORTLISTING:
    return poll_pass(rounds);
  case MFAB_PHASE_LEARNING:
    return can_cast(rounds) ? cast_ballot(rounds, round) : MFAB_OK;
  case MFAB_PHASE_OPEN:
  case MFAB_PHASE_AGREEING:
    break;
  }
  return MFAB_OK;
}

mfab_status_t mfab_rounds_step(mfab_rounds_t *rounds, mfab_step_t purpose) {
  if (!rounds->decider)
    return MFAB_OK;
  mfab_open_round_t *round = mfab_rounds_oldest(rounds);
  mfab_status_t status = mfab_handover_progress(rounds->handover);
  if (status == MFAB_OK)
    status = mfab_relay_deliver(rounds->relay);
  if (status == MFAB_OK && round->phase != MFAB_PHASE_SHORTLISTING)
    status = poll_pass(rounds);
  for (mfab_phase_t before = MFAB_PHASE_OPEN; status == MFAB_OK && round->phase > before;) {
    before = round->phase;
    status = advance(rounds, round);
  }
  if (status == MFAB_OK)
    status = mfab_relay_finish_rounds(rounds->relay);
  if (status != MFAB_OK || rounds->pass_runs)
    return status;
  status = make_room(rounds, purpose);
  return status == MFAB_OK ? poll_pass(rounds) : status;
}

mfab_status_t mfab_rounds_move_links(mfab_rounds_t *rounds) {
  mfab_status_t status = mfab_ballot_link_follow_membership(&rounds->ballot_link);
  if (status == MFAB_OK && rounds->signals.channel)
    status = mfab_channel_progress(rounds->signals.channel);
  return status;
}

mfab_status_t mfab_rounds_forget(mfab_rounds_t *rounds, int rank) {
  uint32_t epoch = mfab_group_epoch(rounds->fabric->group);
  if (rounds->voter)
    mfab_voter_lose(rounds->voter, (uint32_t)rank, epoch);
  else if (rounds->seating.newcomer)
    mfab_newcomer_lose(rounds->seating.newcomer, (uint32_t)rank, epoch);
  mfab_relay_forget(rounds->relay, rank);
  return mfab_signals_forget(&rounds->signals, rank);
}
