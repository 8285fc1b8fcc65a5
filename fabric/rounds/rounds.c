/* The public calls of a round: their checks, and their waits. */
#include "fabric/rounds/rounds_state.h"

#include "local/device/backend.h"
#include "local/error.h"

#include <inttypes.h>

enum {
  SHORTLIST_SPIN_NS = 200000, /* a shortlist is too short a wait to give the core away for */
  BALLOTS_PER_DEADLINE = 8,   /* while settling, a busy home shows this often that its tiles are ending */
};

mfab_pbm_t *mfab_rounds_signals(mfab_rounds_t *rounds) {
  if (!rounds)
    return NULL;
  rounds->outbox_in_use = true;
  return rounds->signals.outbox;
}

/* Past its checks, a call that fails leaves the peers waiting, so it stops them. */
static mfab_status_t stop_on_error(mfab_rounds_t *rounds, mfab_status_t status) {
  return status < 0 ? mfab_group_abort(rounds->fabric->group, status) : status;
}

static mfab_status_t check_call(const mfab_rounds_t *rounds, const char *function) {
  if (!rounds)
    return mfab_fail_null(function, "the rounds' handle");
  if (rounds->fabric->progressing || rounds->handing_over)
    return mfab_fail(MFAB_ERR_STATE, "%s cannot be called from an owner's callback", function);
  return mfab_group_health(rounds->fabric->group);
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
  if (status == MFAB_OK && round.by_map && rounds->tiles)
    status = check_map(rounds, round.map);
  if (status != MFAB_OK)
    return status;
  mfab_open_round_t *slot = &rounds->open[rounds->signals.closed % MFAB_OPEN_ROUNDS];
  round.ready = slot->ready;
  round.pushed = rounds->signals.pushed + records;
  round.untimed = records;
  round.closed_ns = records ? mfab_clock_ns() : 0;
  *slot = round;
  mfab_trace_step(&slot->range, "hear", rounds->signals.closed);
  status = mfab_signals_close_round(&rounds->signals, round.by_map, records);
  return stop_on_error(rounds, status == MFAB_OK ? mfab_rounds_admit(rounds, stream) : status);
}

static mfab_status_t close_round(const char *function, mfab_rounds_t *rounds, mfab_open_round_t round,
                                 uint64_t records, mfab_stream_t stream) {
  mfab_status_t status = check_call(rounds, function);
  if (status != MFAB_OK)
    return status;
  if (rounds->settling)
    return mfab_fail(MFAB_ERR_STATE, "%s: poll mfab_rounds_try_settle until it is done first", function);
  if (rounds->signals.closed - mfab_rounds_taken(rounds) == MFAB_OPEN_ROUNDS)
    return MFAB_FULL;
  mfab_scope_t scope;
  if ((status = mfab_device_enter(rounds->fabric->device, &scope)) != MFAB_OK)
    return status;
  return mfab_device_leave(rounds->fabric->device, &scope, close_in_scope(rounds, round, records, stream));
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
  if (awaited >= 0 && rounds->settling) {
    *step = "to settle its tiles";
    return awaited;
  }
  if (awaited >= 0) {
    *step = post == MFAB_POST_BALLOT ? "to cast its ballot" : "to return the tally of the ballots";
    return awaited;
  }
  if (rounds->settling || rounds->signals.round > mfab_rounds_taken(rounds)) {
    *step = "to pop and release its tiles";
    return mfab_ledger_straggler(mfab_voter_ledger(rounds->voter));
  }
  const mfab_open_round_t *round = &rounds->open[rounds->signals.round % MFAB_OPEN_ROUNDS];
  if (!round->by_map && (awaited = mfab_signals_uncounted(&rounds->signals)) >= 0) {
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
  mfab_deadline_t *deadline = &rounds->wait.deadline;
  uint64_t ended = mfab_handover_ended(rounds->handover);
  uint64_t now_ns = mfab_clock_ns();
  if (!rounds->waiting || ended != rounds->ended_at_poll) {
    rounds->wait = mfab_wait_begin(rounds->fabric->group, "");
    now_ns = deadline->start_ns;
  } else if (now_ns - rounds->polled_ns > deadline->span_ns / 2) {
    deadline->start_ns += now_ns - rounds->polled_ns;
  }
  rounds->waiting = true;
  rounds->ended_at_poll = ended;
  rounds->polled_ns = now_ns;
  if (rounds->running && now_ns - deadline->start_ns < SHORTLIST_SPIN_NS)
    return MFAB_EMPTY;
  int suspect = explain_wait(rounds, &rounds->wait.step);
  mfab_status_t status =
      (may_sleep ? mfab_wait_pause : mfab_wait_check)(rounds->fabric->group, &rounds->wait, suspect);
  return status < 0 ? status : MFAB_EMPTY;
}

static mfab_status_t progress_and_take(mfab_rounds_t *rounds) {
  rounds->deciding = true;
  mfab_status_t status = mfab_progress(rounds->fabric);
  rounds->deciding = false;
  if (status < 0 || !mfab_voter_has_tally(rounds->voter))
    return status < 0 ? status : MFAB_EMPTY;
  uint64_t round = mfab_rounds_taken(rounds);
  uint64_t *range = &rounds->open[round % MFAB_OPEN_ROUNDS].range;
  mfab_trace_step(range, rounds->settling ? NULL : "decide", round);
  status = mfab_voter_take(rounds->voter);
  mfab_trace_step(range, NULL, round);
  return stop_on_error(rounds, status);
}

static mfab_status_t check_handed_over(const mfab_rounds_t *rounds, const char *function) {
  if (!rounds->tiles_due)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_STATE, "%s: hand over this rank's %u tiles of round %" PRIu64 " first", function,
                   rounds->tiles_due, rounds->decider->decision.round);
}

static mfab_status_t decide(const char *function, mfab_rounds_t *rounds, const mfab_decision_t **decision,
                            bool waits) {
  mfab_status_t status =
      decision ? check_call(rounds, function) : mfab_fail_null(function, "the place for the decision");
  if (status != MFAB_OK || (status = check_handed_over(rounds, function)) != MFAB_OK)
    return status;
  if (rounds->signals.closed == mfab_rounds_taken(rounds))
    return mfab_fail(MFAB_ERR_STATE, "%s: close round %" PRIu64 " first", function, rounds->signals.closed);
  while ((status = progress_and_take(rounds)) == MFAB_EMPTY)
    if ((status = keep_waiting(rounds, waits)) < 0 || !waits)
      return status;
  if (status < 0)
    return status;

  const mfab_decision_t *taken = &rounds->decider->decision;
  int rank = mfab_fabric_rank(rounds->fabric);
  uint32_t own = 0;
  for (uint32_t i = 0; i < taken->count; i++)
    own += taken->choices[i].home == rank;
  rounds->tiles_due = own;
  rounds->waiting = false;
  mfab_board_pin(rounds->board, taken);
  *decision = taken;
  return stop_on_error(rounds, mfab_ftm_tick(rounds->fabric->focus, 1));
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
  if (status != MFAB_OK ||
      (status = mfab_handover_check(rounds->handover, items, rounds->tiles_due)) != MFAB_OK)
    return status;
  uint64_t range = 0;
  mfab_trace_step(&range, "hand over", rounds->decider->decision.round);
  /* The owner may hear of demoted tiles meanwhile. */
  rounds->handing_over = true;
  status = mfab_handover_send(rounds->handover, items, owner, stream);
  rounds->handing_over = false;
  rounds->tiles_due = 0;
  mfab_trace_step(&range, NULL, 0);
  return stop_on_error(rounds, status);
}

mfab_status_t mfab_round_hand_over(mfab_rounds_t *rounds, const mfab_item_t *items, uint32_t count,
                                   const mfab_owner_t *owner, mfab_stream_t stream) {
  mfab_status_t status = check_call(rounds, __func__);
  if (status != MFAB_OK)
    return status;
  if (count != rounds->tiles_due)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: %u items were given, and this rank has %u tiles to hand over",
                     __func__, count, rounds->tiles_due);
  if (count == 0)
    return MFAB_OK;
  if (!items)
    return mfab_fail_null(__func__, "the list of items");
  mfab_scope_t scope;
  if ((status = mfab_device_enter(rounds->fabric->device, &scope)) != MFAB_OK)
    return status;
  return mfab_device_leave(rounds->fabric->device, &scope, hand_over_in_scope(rounds, items, owner, stream));
}

static mfab_status_t cast_to_settle(mfab_rounds_t *rounds) {
  uint64_t now_ns = mfab_clock_ns();
  double patience_ns = rounds->fabric->options.timeout_s * 1e9 / BALLOTS_PER_DEADLINE;
  if (!rounds->settling)
    rounds->settle_cast_ns = now_ns;
  rounds->settling = true;
  if (mfab_voter_has_cast(rounds->voter) || (mfab_ledger_open(mfab_voter_ledger(rounds->voter)) &&
                                             (double)(now_ns - rounds->settle_cast_ns) < patience_ns))
    return MFAB_OK;
  rounds->settle_cast_ns = now_ns;
  return stop_on_error(rounds, mfab_voter_cast(rounds->voter, MFAB_MOTION_SETTLE, 0, (mfab_list_t){0}));
}

mfab_status_t mfab_rounds_try_settle(mfab_rounds_t *rounds) {
  mfab_status_t status = check_call(rounds, __func__);
  if (status != MFAB_OK || (status = check_handed_over(rounds, __func__)) != MFAB_OK)
    return status;
  if (rounds->signals.closed != mfab_rounds_taken(rounds))
    return mfab_fail(MFAB_ERR_STATE, "%s: take the decision of round %" PRIu64 " first", __func__,
                     mfab_rounds_taken(rounds));
  /* The count is the same on every rank, so all of them vote or none. */
  const mfab_totals_t *totals = &rounds->decider->totals;
  uint64_t in_flight = totals->in_flight;
  if (!in_flight)
    return MFAB_OK;
  if ((status = cast_to_settle(rounds)) < 0 || (status = progress_and_take(rounds)) < 0)
    return status;
  if (totals->in_flight < in_flight)
    rounds->waiting = false;
  rounds->settling = totals->in_flight > 0;
  return rounds->settling ? keep_waiting(rounds, false) : MFAB_OK;
}
