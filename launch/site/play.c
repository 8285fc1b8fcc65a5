/* The main loop: signal a round, take a decision, hand over, and work, each whenever it is ready. */
#include "launch/now.h"
#include "launch/site/detection.h"
#include "launch/site/handover.h"
#include "launch/site/homes.h"
#include "launch/site/intake.h"
#include "launch/site/learnt.h"
#include "launch/site/roster.h"
#include "launch/site/wishes.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>

enum { SPIN_US = 20, YIELD_US = 2000, SLEEP_NS = 30000, MOST_SLEEP_NS = 500000, SLEEP_NS_PER_IDLE_US = 250 };

typedef struct play {
  site_t *site;
  uint64_t closed;
  uint64_t taken;
  uint64_t last_round; /* every rank closes up to this one; UINT64_MAX until they have agreed to stop */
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
  if (play->closed - play->taken == MFAB_OPEN_ROUNDS || play->closed > play->last_round)
    return MFAB_EMPTY;
  mfab_status_t status = site->detection ? detection_await(site, play->closed) : MFAB_OK;
  if (status == MFAB_OK && site->roster)
    status = roster_prepare_round(site, play->closed, play->taken == play->closed);
  if (status != MFAB_OK)
    return status;
  bool interrupted = atomic_load(&site->stop_requested);
  uint32_t flags = interrupted ? ROUND_STOPS | ROUND_INTERRUPTED : ROUND_STOPS;
  bool stops = interrupted || site->stopping || play->last_round != UINT64_MAX;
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
  if (play->last_round != UINT64_MAX || (has_more && !(flags & ROUND_STOPS)))
    return;
  /* A peer may have closed the next rounds already, so all close them. */
  play->last_round = decision->round + MFAB_OPEN_ROUNDS - 1;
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
  learnt_step(site);
  if (status >= 0 && play->taken > play->last_round && !site->detection)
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

static void sleep_for(double nanoseconds) {
  (void)nanosleep(&(struct timespec){.tv_nsec = (long)nanoseconds}, NULL); /* a signal only shortens it */
}

/* NVDEC works ahead by several frames, so a rank that has only its decoders to wait for need not spin. */
static bool awaits_nvdec(const play_t *play) {
  const site_t *site = play->site;
  if (play->taken < play->closed || play->last_round != UINT64_MAX)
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
    sleep_for(fmin(SLEEP_NS + idle_us * SLEEP_NS_PER_IDLE_US, MOST_SLEEP_NS));
  else if (simulating || idle_us > YIELD_US)
    sleep_for(SLEEP_NS);
  else if (idle_us > SPIN_US)
    (void)sched_yield();
}

static mfab_status_t loop(play_t *play) {
  site_t *site = play->site;
  for (double busy_us = now_us();;) {
    bool settling = play->taken > play->last_round;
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
    if (signalled == MFAB_OK || decided == MFAB_OK || worked == MFAB_OK)
      busy_us = now;
    else
      rest(play, now - busy_us, worked == MFAB_QUEUED);
  }
}

mfab_status_t site_play(site_t *site) {
  play_t play = {
      .site = site, .last_round = UINT64_MAX, .tiles = calloc(site->options.focus + 1, sizeof *play.tiles)};
  double start_s = now_s();
  intake_start(&play.intake, site);
  mfab_status_t status = play.tiles ? loop(&play) : out_of_host_memory();
  free(play.tiles);
  if (status < 0)
    return mfab_fabric_abort(site->fabric, status);
  site->seconds = now_s() - start_s;
  return MFAB_OK;
}
