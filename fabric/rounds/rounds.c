/* The public calls of a round: their checks, and their waits. */
#include "fabric/rounds/rounds_state.h"

#include "local/device/backend.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"

#include <inttypes.h>

enum {
  SHORTLIST_SPIN_NS = 200000, /* a shortlist is too short a wait to give the core away for */
  BALLOTS_PER_DEADLINE = 8,   /* while settling, a busy home shows this often that its tiles are ending */
};

/* A board that awaits the decision of round r hears signals up to round r + MFAB_HEARD_ROUNDS already. */
_Static_assert(MFAB_RECONFIGURE_LAG > MFAB_HEARD_ROUNDS,
               "a board is prepared before it can hear a reconfiguration's first round");

mfab_pbm_t *mfab_rounds_signals(mfab_rounds_t *rounds) {
  if (!rounds)
    return NULL;
  rounds->outbox_in_use = true;
  return rounds->signals.outbox;
}

mfab_status_t mfab_rounds_set_interval(mfab_rounds_t *rounds, float interval_s) {
  if (!rounds || !(interval_s > 0))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the rounds are null, or the interval is not above 0", __func__);
  mfab_voter_set_interval(rounds->voter, interval_s);
  return MFAB_OK;
}

/* Past its checks, a call that fails leaves the peers waiting, so it stops them. */
static mfab_status_t stop_on_error(mfab_rounds_t *rounds, mfab_status_t status) {
  return status < 0 ? mfab_group_abort(rounds->fabric->group, status) : status;
}

/* Leaves the fabric locked unless it fails. */
static mfab_status_t begin_call(const mfab_rounds_t *rounds, const char *function) {
  if (!rounds)
    return mfab_fail_null(function, "the rounds' handle");
  mfab_status_t status = mfab_fabric_begin_collective(rounds->fabric, function);
  if (status < 0)
    return status;
  status = mfab_group_health(rounds->fabric->group);
  return status < 0 ? mfab_fabric_unlock(rounds->fabric, status) : MFAB_OK;
}

static mfab_status_t check_map(mfab_rounds_t *rounds, const float *map) {
  if (!map || (uintptr_t)map % sizeof *map)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_round_close_scores: the scores are %s",
                     map ? "misaligned" : "null");
  mfab_location_t location = MFAB_AT_DEVICE;
  mfab_status_t status = mfab_locate(rounds->fabric->device, map, "the map of scores", &location);
  if (status == MFAB_OK && location == MFAB_AT_PAGEABLE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the scores are in pageable host memory, which the GPU cannot read");
  return status;
}

static mfab_status_t close_in_scope(mfab_rounds_t *rounds, mfab_open_round_t round, uint64_t records,
                                    mfab_stream_t stream) {
  mfab_status_t status = mfab_refuse_capture(rounds->fabric->device, stream, "closing a round");
  if (status == MFAB_OK && round.by_map &&
      mfab_board_layout(rounds->board, rounds->signals.closed)->pass.field.tiles)
    status = check_map(rounds, round.map);
  if (status != MFAB_OK)
    return status;
  mfab_open_round_t *slot = &rounds->open[rounds->signals.closed % MFAB_OPEN_ROUNDS];
  round.phase = MFAB_PHASE_HEARING;
  round.ready = slot->ready;
  round.pushed = rounds->signals.pushed + records;
  round.untimed = records;
  round.closed_ns = records ? mfab_clock_ns() : 0;
  *slot = round;
  mfab_trace_step(&slot->range, "hear", rounds->signals.closed);
  status = mfab_signals_close_round(&rounds->signals, round.by_map, records, stream);
  if (status == MFAB_OK)
    status = mfab_relay_close_round(rounds->relay, stream);
  return stop_on_error(rounds, status == MFAB_OK ? mfab_rounds_admit(rounds, stream) : status);
}

static mfab_status_t try_close(const char *function, mfab_rounds_t *rounds, mfab_open_round_t round,
                               uint64_t records, mfab_stream_t stream) {
  if (mfab_rounds_are_settling(rounds))
    return mfab_fail(MFAB_ERR_STATE, "%s: poll mfab_rounds_try_settle until it is done first", function);
  if (rounds->signals.closed - mfab_rounds_taken(rounds) == MFAB_OPEN_ROUNDS)
    return MFAB_FULL;
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(rounds->fabric->device, &scope);
  if (status != MFAB_OK)
    return status;
  return mfab_device_leave(rounds->fabric->device, &scope, close_in_scope(rounds, round, records, stream));
}

static mfab_status_t close_round(const char *function, mfab_rounds_t *rounds, mfab_open_round_t round,
                                 uint64_t records, mfab_stream_t stream) {
  mfab_status_t status = begin_call(rounds, function);
  if (status != MFAB_OK)
    return status;
  return mfab_fabric_unlock(rounds->fabric, try_close(function, rounds, round, records, stream));
}

mfab_status_t mfab_round_close(mfab_rounds_t *rounds, uint64_t signals, uint32_t flags,
                               mfab_stream_t stream) {
  return close_round(__func__, rounds, (mfab_open_round_t){.flags = flags}, signals, stream);
}

mfab_status_t mfab_round_close_scores(mfab_rounds_t *rounds, const float *scores, uint32_t flags,
                                      mfab_stream_t stream) {
  return close_round(__func__, rounds, (mfab_open_round_t){.by_map = true, .map = scores, .flags = flags}, 0,
                     stream);
}

/* Names the step that this rank is in, and returns the rank that it waits for, or -1. */
static int explain_wait(mfab_rounds_t *rounds, const char **step) {
  mfab_post_t post = MFAB_POST_BALLOT;
  int awaited = mfab_voter_awaited(rounds->voter, &post);
  if (awaited >= 0 && mfab_rounds_are_settling(rounds)) {
    *step = "to settle its tiles";
    return awaited;
  }
  if (awaited >= 0) {
    *step = post == MFAB_POST_BALLOT ? "to cast its ballot" : "to return the tally of the ballots";
    return awaited;
  }
  const mfab_open_round_t *round = mfab_rounds_oldest(rounds);
  if (mfab_rounds_are_settling(rounds) || round->phase >= MFAB_PHASE_LEARNING) {
    *step = "to pop and release its tiles";
    return mfab_ledger_straggler(mfab_voter_ledger(rounds->voter));
  }
  awaited = round->by_map ? -1 : mfab_rounds_uncounted(rounds);
  if (awaited >= 0) {
    *step = "to close its round";
    return awaited;
  }
  *step = round->by_map ? "to finish the work on its stream, and its shortlist"
                        : "to deliver as many signals as the round was closed with";
  bool own = round->by_map || mfab_board_counts(rounds->board)->heard[MFAB_SOURCE_OWN] < round->pushed;
  return own ? mfab_fabric_rank(rounds->fabric) : -1;
}

/* Runs the deadline of a poll that found nothing, and returns MFAB_EMPTY until it passes. Long absences of
 * the caller do not count, and each tile of this home that ends starts it again. */
static mfab_status_t keep_waiting(mfab_rounds_t *rounds, bool may_sleep) {
  mfab_patience_t *patience = &rounds->patience;
  mfab_deadline_t *deadline = &patience->wait.deadline;
  uint64_t ended = mfab_handover_ended(rounds->handover);
  uint64_t now_ns = mfab_clock_ns();
  if (patience->polled_ns == 0 || ended != patience->tiles_ended) {
    patience->wait = mfab_wait_begin(rounds->fabric->group, "");
    now_ns = deadline->start_ns;
  } else if (now_ns - patience->polled_ns > deadline->span_ns / 2) {
    deadline->start_ns += now_ns - patience->polled_ns;
  }
  patience->tiles_ended = ended;
  patience->polled_ns = now_ns;
  if (rounds->pass_runs && now_ns - deadline->start_ns < SHORTLIST_SPIN_NS)
    return MFAB_EMPTY;
  int suspect = explain_wait(rounds, &patience->wait.step);
  mfab_status_t status =
      (may_sleep ? mfab_wait_pause : mfab_wait_check)(rounds->fabric->group, &patience->wait, suspect);
  return status < 0 ? status : MFAB_EMPTY;
}

/* MFAB_EMPTY while there is no tally. While the ranks settle, the oldest round is still open. */
static mfab_status_t step_and_take(mfab_rounds_t *rounds) {
  mfab_status_t status = mfab_fabric_step(rounds->fabric, MFAB_STEP_TO_DECIDE);
  if (status < 0 || !mfab_voter_has_tally(rounds->voter))
    return status < 0 ? status : MFAB_EMPTY;
  uint64_t number = mfab_rounds_taken(rounds);
  mfab_open_round_t *round = mfab_rounds_oldest(rounds);
  mfab_trace_step(&round->range, round->phase == MFAB_PHASE_AGREEING ? "decide" : NULL, number);
  status = mfab_voter_take(rounds->voter);
  if (status == MFAB_OK)
    status = mfab_seating_follow(rounds);
  mfab_trace_step(&round->range, NULL, number);
  round->phase = MFAB_PHASE_OPEN;
  return stop_on_error(rounds, status);
}

static mfab_status_t check_handed_over(const mfab_rounds_t *rounds, const char *function) {
  if (!rounds->tiles_due)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_STATE, "%s: hand over this rank's %u tiles of round %" PRIu64 " first", function,
                   rounds->tiles_due, rounds->decider->decision.round);
}

static mfab_status_t await_decision(const char *function, mfab_rounds_t *rounds, bool waits) {
  mfab_status_t status = check_handed_over(rounds, function);
  if (status != MFAB_OK)
    return status;
  if (mfab_rounds_oldest(rounds)->phase == MFAB_PHASE_OPEN)
    return mfab_fail(MFAB_ERR_STATE, "%s: close round %" PRIu64 " first", function, rounds->signals.closed);
  do {
    status = step_and_take(rounds);
    if (status != MFAB_EMPTY)
      return status;
    status = keep_waiting(rounds, waits);
  } while (waits && status == MFAB_EMPTY);
  return status;
}

static mfab_status_t prepare_board(void *context) {
  mfab_rounds_t *rounds = context;
  return mfab_board_prepare(rounds->board, rounds->decider->reconfigurer.coming,
                            (uint32_t)mfab_fabric_rank(rounds->fabric));
}

static mfab_status_t adopt_decision(mfab_rounds_t *rounds, const mfab_decision_t **decision) {
  const mfab_decision_t *taken = &rounds->decider->decision;
  int rank = mfab_fabric_rank(rounds->fabric);
  uint32_t own = 0;
  for (uint32_t i = 0; i < taken->count; i++)
    own += taken->choices[i].home == rank;
  rounds->tiles_due = own;
  rounds->patience.polled_ns = 0;
  mfab_board_pin(rounds->board, taken);
  *decision = taken;
  mfab_status_t status = mfab_ftm_age(rounds->fabric->focus);
  if (status >= 0 && rounds->decider->verdict && rounds->decider->verdict->status == MFAB_OK)
    status = mfab_device_call(rounds->fabric->device, prepare_board, rounds);
  return stop_on_error(rounds, status);
}

static mfab_status_t decide(const char *function, mfab_rounds_t *rounds, const mfab_decision_t **decision,
                            bool waits) {
  mfab_status_t status =
      decision ? begin_call(rounds, function) : mfab_fail_null(function, "the place for the decision");
  if (status != MFAB_OK)
    return status;
  status = await_decision(function, rounds, waits);
  if (status == MFAB_OK)
    status = adopt_decision(rounds, decision);
  return mfab_fabric_unlock(rounds->fabric, status);
}

mfab_status_t mfab_round_try_decide(mfab_rounds_t *rounds, const mfab_decision_t **decision) {
  return decide(__func__, rounds, decision, false);
}

mfab_status_t mfab_round_decide(mfab_rounds_t *rounds, const mfab_decision_t **decision) {
  return decide(__func__, rounds, decision, true);
}

static mfab_status_t hand_over_in_scope(mfab_rounds_t *rounds, const mfab_item_t *items,
                                        const mfab_owner_t *owner, mfab_stream_t stream) {
  mfab_status_t status = mfab_refuse_capture(rounds->fabric->device, stream, "a handover");
  if (status == MFAB_OK)
    status = mfab_handover_check(rounds->handover, items, rounds->tiles_due);
  if (status != MFAB_OK)
    return status;
  uint64_t range = 0;
  mfab_trace_step(&range, "hand over", rounds->decider->decision.round);
  status = stop_on_error(rounds, mfab_handover_send(rounds->handover, items, owner, stream));
  rounds->tiles_due = 0;
  mfab_callbacks_run_queued(rounds->fabric); /* for the demoted tiles */
  mfab_trace_step(&range, NULL, 0);
  return stop_on_error(rounds, status); /* again, since a callback may have overwritten the error's text */
}

static mfab_status_t hand_over(mfab_rounds_t *rounds, const mfab_item_t *items, uint32_t count,
                               const mfab_owner_t *owner, mfab_stream_t stream) {
  static const char function[] = "mfab_round_hand_over";
  if (count != rounds->tiles_due)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: %u items were given, and this rank has %u tiles to hand over",
                     function, count, rounds->tiles_due);
  if (count == 0)
    return MFAB_OK;
  if (!items)
    return mfab_fail_null(function, "the list of items");
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(rounds->fabric->device, &scope);
  if (status != MFAB_OK)
    return status;
  return mfab_device_leave(rounds->fabric->device, &scope, hand_over_in_scope(rounds, items, owner, stream));
}

mfab_status_t mfab_round_hand_over(mfab_rounds_t *rounds, const mfab_item_t *items, uint32_t count,
                                   const mfab_owner_t *owner, mfab_stream_t stream) {
  mfab_status_t status = begin_call(rounds, __func__);
  if (status != MFAB_OK)
    return status;
  return mfab_fabric_unlock(rounds->fabric, hand_over(rounds, items, count, owner, stream));
}

static mfab_status_t cast_to_settle(mfab_rounds_t *rounds) {
  uint64_t now_ns = mfab_clock_ns();
  double patience_ns = rounds->fabric->options.timeout_s * 1e9 / BALLOTS_PER_DEADLINE;
  if (!mfab_rounds_are_settling(rounds))
    rounds->settle_cast_ns = now_ns;
  if (mfab_voter_has_cast(rounds->voter) || (mfab_ledger_open(mfab_voter_ledger(rounds->voter)) &&
                                             (double)(now_ns - rounds->settle_cast_ns) < patience_ns))
    return MFAB_OK;
  rounds->settle_cast_ns = now_ns;
  return stop_on_error(rounds, mfab_voter_cast(rounds->voter, MFAB_MOTION_SETTLE, 0, (mfab_list_t){0}));
}

static mfab_status_t try_settle(const char *function, mfab_rounds_t *rounds) {
  mfab_status_t status = check_handed_over(rounds, function);
  if (status != MFAB_OK)
    return status;
  if (mfab_rounds_oldest(rounds)->phase != MFAB_PHASE_OPEN)
    return mfab_fail(MFAB_ERR_STATE, "%s: take the decision of round %" PRIu64 " first", function,
                     mfab_rounds_taken(rounds));
  /* The count is the same on every rank, so all of them vote or none. */
  const mfab_totals_t *totals = &rounds->decider->totals;
  uint64_t in_flight = totals->in_flight;
  if (!in_flight)
    return MFAB_OK;
  status = cast_to_settle(rounds);
  if (status >= 0)
    status = step_and_take(rounds);
  if (status < 0)
    return status;
  if (totals->in_flight < in_flight)
    rounds->patience.polled_ns = 0;
  if (totals->in_flight > 0)
    return keep_waiting(rounds, false);
  rounds->settle_cast_ns = 0;
  return MFAB_OK;
}

mfab_status_t mfab_rounds_try_settle(mfab_rounds_t *rounds) {
  mfab_status_t status = begin_call(rounds, __func__);
  return status != MFAB_OK ? status : mfab_fabric_unlock(rounds->fabric, try_settle(__func__, rounds));
}
