/* The main loop: signal a round, take a decision, hand over, and work, each whenever it is ready. */
#include "launch/nap.h"
#include "launch/now.h"
#include "launch/site/detection.h"
#include "launch/site/handover.h"
#include "launch/site/homes.h"
#include "launch/site/intake.h"
#include "launch/site/learnt.h"
#include "launch/site/roster.h"
#include "launch/site/welcome.h"
#include "launch/site/wishes.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>

enum { SPIN_US = 20, YIELD_US = 2000, SLEEP_NS = 30000, MOST_SLEEP_NS = 500000, SLEEP_NS_PER_IDLE_US = 250 };

enum { STALLED_STOP_US = 250000 }; /* and twice as long on a rank that is not the writer */

typedef struct play {
  site_t *site;
  uint64_t closed;
  uint64_t taken;
  bool has_drained; /* it is leaving, and has sent its last totals */
  double stop_us; /* when it was interrupted, or last took a decision since; INFINITY once it has given up on
                     that */
  intake_t intake;
  mfab_tile_t *tiles; /* those of one decision */
} play_t;

static mfab_status_t close_with_signals(site_t *site, uint64_t round, bool has_frames, uint32_t flags) {
  uint64_t records = 0;
  mfab_status_t status =
      has_frames ? cameras_observe(site, round, mfab_rounds_signals(site->rounds), &records) : MFAB_OK;
  return status < 0 ? status : mfab_round_close(site->rounds, records, flags, site->signal_stream);
}

static mfab_status_t signal_round(play_t *play) {
  site_t *site = play->site;
  if (play->closed - play->taken == MFAB_OPEN_ROUNDS || play->closed > site->last_round)
    return MFAB_EMPTY;
  mfab_status_t status = site->detection ? detection_await(site, play->closed) : MFAB_OK;
  if (status == MFAB_OK && site->roster)
    status = roster_prepare_round(site, play->closed, play->taken == play->closed);
  if (status != MFAB_OK)
    return status;
  bool interrupted = atomic_load(&site->stop_requested);
  uint32_t flags = interrupted ? ROUND_STOPS | ROUND_INTERRUPTED : ROUND_STOPS;
  bool stops = interrupted || site->stopping || site->last_round != UINT64_MAX;
  status = stops ? MFAB_OK : intake_gather(&play->intake, play->closed, &flags);
  if (status != MFAB_OK)
    return status;
  flags |= outputs_round_flags(site_outputs(site));
  if (site->options.service && atomic_exchange(&site->reload_requested, false))
    flags |= ROUND_RELOADS;
  return (site->detection ? detection_close_round : close_with_signals)(site, play->closed++,
                                                                        flags & ROUND_HAS_FRAMES, flags);
}

static void follow_flags(play_t *play, const mfab_decision_t *decision) {
  site_t *site = play->site;
  uint32_t flags = decision->flags;
  site->rounds_played += (flags & ROUND_HAS_FRAMES) != 0;
  site->interrupted |= (flags & ROUND_INTERRUPTED) != 0;
  intake_hear(&play->intake, flags);
  if (flags & ROUND_RELOADS)
    wishes_reload(site);
  if (flags & ROUND_RELOADS && site->writer == site->rank)
    outputs_reopen(site_outputs(site));
  /* A new home may have closed the next round before it knew of its source. */
  bool has_more = site->options.service ||
                  flags & (ROUND_HAS_FRAMES | ROUND_EXPECTS | ROUND_OUT | ROUND_ADOPTS) ||
                  (site->moved_round > 0 && decision->round + 1 < site->moved_round + MFAB_OPEN_ROUNDS);
  if (site->last_round != UINT64_MAX || (has_more && !(flags & ROUND_STOPS)))
    return;
  /* A peer may have closed the next rounds already, so all close them. */
  site->last_round = decision->round + MFAB_OPEN_ROUNDS - 1;
  if (flags & ROUND_SILENT && site->writer == site->rank)
    site_warn(site, "no source has come back in time, so the run ends");
}

static mfab_status_t take_decision(play_t *play) {
  site_t *site = play->site;
  const mfab_decision_t *decision = NULL;
  if (play->taken == play->closed) {
    mfab_status_t status = mfab_progress(site->fabric);
    return status < 0 ? status : MFAB_EMPTY;
  }
  mfab_status_t status = mfab_round_try_decide(site->rounds, &decision);
  if (status != MFAB_OK)
    return mfab_vision_check(site->vision) < 0 ? MFAB_ERR_LIMIT : status;
  site_stop_on_error(site, losses_notice(site));
  site->rounds_decided = decision->round + 1;
  if (site->roster)
    site_stop_on_error(site, homes_follow(site, decision->round));
  if (site->detection)
    detection_adopt(site, decision, play->tiles);
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    status =
        site->detection ? MFAB_OK : site_locate_tile(site, choice->producer, choice->label, &play->tiles[i]);
    if (status < 0)
      return status;
    if (site->rank == 0 || site->survives)
      truth_find(&site->truth, choice->producer, play->tiles[i].frame, play->tiles[i].rect, true);
  }
  play->taken++;
  follow_flags(play, decision);
  site_stop_on_error(site, outputs_on_decision(site_outputs(site), decision, play->tiles,
                                               site_frames(site, decision->round)));
  status = handover_send(site, decision, play->tiles);
  if (status >= 0 && mfab_rounds_verdict(site->rounds)) {
    status = roster_hear(site, mfab_rounds_verdict(site->rounds));
    intake_follow_sources(&play->intake);
  }
  if (status >= 0 && site->options.service)
    status = welcome_send(site, decision->round);
  learnt_step(site);
  if (status >= 0 && play->taken > site->last_round && !site->detection)
    site_stop_on_error(site, outputs_on_last_round(site_outputs(site)));
  return status;
}

/* MFAB_EMPTY until every tile has ended. A detector's last objects come only after that. */
static mfab_status_t settle(site_t *site) {
  mfab_status_t status = mfab_rounds_try_settle(site->rounds);
  if (status != MFAB_OK || !site->detection)
    return status;
  status = mfab_progress(site->fabric);
  if (status >= 0)
    status = detection_drain(site);
  if (status == MFAB_OK)
    site_stop_on_error(site, outputs_on_last_round(site_outputs(site)));
  return status;
}

/* NVDEC works ahead by several frames, so a rank that has only its decoders to wait for need not spin. */
static bool awaits_nvdec(const play_t *play) {
  const site_t *site = play->site;
  if (play->taken < play->closed || site->last_round != UINT64_MAX)
    return false;
  for (uint32_t own = 0; own < site->own_count; own++) {
    const reader_state_t *state = &site->feeds[site->own[own]].state;
    if (state->decoder == DECODED_ON_GPU && state->ready == 0 && !state->finished)
      return true;
  }
  return false;
}

/* A detector takes milliseconds, and may want the core. A service mostly waits for its cameras. */
static void rest(const play_t *play, double idle_us, bool simulating) {
  if (!simulating && idle_us > SPIN_US &&
      (play->site->detection || play->site->options.service || awaits_nvdec(play)))
    nap_ns((long)fmin(SLEEP_NS + idle_us * SLEEP_NS_PER_IDLE_US, MOST_SLEEP_NS));
  else if (simulating || idle_us > YIELD_US)
    nap_ns(SLEEP_NS);
  else if (idle_us > SPIN_US)
    (void)sched_yield();
}

static bool has_heir(const site_t *site) {
  for (int rank = 0; rank < site->ranks; rank++)
    if (rank != site->rank && !site->lost[rank] && !site->attendees[rank].seat.is_leaving)
      return true;
  return false;
}

/* MFAB_OK once this rank has neither a camera nor a tile, and has said all that it had to. */
static mfab_status_t try_leave(play_t *play) {
  site_t *site = play->site;
  if (!site->options.service || (site->ranks > 1 && !mfab_fabric_heals(site->fabric))) {
    site_warn(site, "only a service without MPI, and with --evict, can do without one of its ranks");
    atomic_store(&site->leave_requested, false);
    return MFAB_EMPTY;
  }
  if (!has_heir(site))
    mfab_site_stop(site);
  mfab_status_t status = mfab_rounds_try_leave(site->rounds);
  if (status != MFAB_OK || site->own_count > 0 || site->last_round != UINT64_MAX || !has_heir(site))
    return status < 0 ? status : MFAB_EMPTY;
  if (!play->has_drained)
    status = outputs_before_moves(site_outputs(site));
  play->has_drained = true;
  for (int rank = 0; status >= 0 && rank < site->ranks; rank++)
    if (messenger_is_sending(site->messenger, rank))
      return MFAB_EMPTY;
  return status;
}

/* What comes meanwhile is read, so that no peer waits for room. */
static mfab_status_t withdraw(site_t *site) {
  mfab_status_t status =
      mfab_rounds_destroy(site->rounds); /* or a round that is closed would call back later */
  site->rounds = NULL;
  messenger_follow(site->messenger, NULL);
  while (status >= 0 && (status = mfab_fabric_try_withdraw(site->fabric)) == MFAB_QUEUED) {
    status = messenger_receive(site->messenger);
    nap_ns(SLEEP_NS);
  }
  site->goes_alone = true;
  if (status >= 0)
    site_notify(site, "this rank has handed its cameras over, and leaves");
  return status < 0 ? status : MFAB_EMPTY;
}

/* When mpirun loses a host, it tells the other ranks to stop, kills them a second later, and may end with
 * status 0. The ranks of that host may never be reported dead, and one of them may be the writer. */
static void guard_summary(play_t *play, double now, bool has_decided) {
  site_t *site = play->site;
  if (play->stop_us == 0 || (has_decided && !isinf(play->stop_us)))
    play->stop_us = now;
  if (now - play->stop_us < STALLED_STOP_US * (site->writer == site->rank ? 1 : 2))
    return;
  play->stop_us = INFINITY;
  if (outputs_write_interim_summary(site_outputs(site)) < 0)
    site_warn(site, "%s", mfab_last_error());
}

static mfab_status_t loop(play_t *play) {
  site_t *site = play->site;
  for (double busy_us = now_us();;) {
    bool settling = play->taken > site->last_round;
    mfab_status_t left = atomic_load(&site->leave_requested) ? try_leave(play) : MFAB_EMPTY;
    if (left != MFAB_EMPTY)
      return left < 0 ? left : withdraw(site);
    mfab_status_t signalled = settling ? MFAB_EMPTY : signal_round(play);
    if (signalled < 0)
      return signalled;
    mfab_status_t decided = settling ? settle(site) : take_decision(play);
    if (decided < 0 || (settling && decided == MFAB_OK))
      return decided;
    site->interrupted |= atomic_load(&site->stop_requested);
    mfab_status_t worked = site->detection ? detection_step(site) : worker_step(site->worker);
    if (worked < 0)
      return worked;
    double now = now_us();
    site_stop_on_error(site, outputs_on_tick(site_outputs(site), now));
    if (site->interrupted && site->survives && site->ranks > 1 && !site->may_rejoin)
      guard_summary(play, now, decided == MFAB_OK);
    if (signalled == MFAB_OK || decided == MFAB_OK || worked == MFAB_OK)
      busy_us = now;
    else
      rest(play, now - busy_us, worked == MFAB_QUEUED);
  }
}

mfab_status_t site_play(site_t *site) {
  play_t play = {.site = site,
                 .closed = site->first_round,
                 .taken = site->first_round,
                 .tiles = calloc(site->options.focus + 1, sizeof *play.tiles)};
  double start_s = now_s();
  intake_start(&play.intake, site);
  if (site->first_round > site->last_round && !site->detection) /* the last decision seated this rank */
    site_stop_on_error(site, outputs_on_last_round(site_outputs(site)));
  mfab_status_t status = play.tiles ? loop(&play) : out_of_host_memory();
  free(play.tiles);
  site->seconds = now_s() - start_s;
  if (status >= 0)
    return status;
  site->goes_alone = site->options.service && mfab_fabric_heals(site->fabric);
  return (site->goes_alone ? mfab_fabric_resign : mfab_fabric_abort)(site->fabric, status);
}
