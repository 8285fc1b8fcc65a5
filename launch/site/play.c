/* The main loop: signal a round, take a decision, hand over, and work, each whenever it is ready. */
#include "launch/now.h"
#include "launch/site/handover.h"
#include "launch/site/intake.h"
#include "launch/site/outputs/watch.h"

#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

enum { FLUSH_BYTES = 1 << 16, FLUSH_US = 200000, SPIN_US = 20, YIELD_US = 2000, SLEEP_NS = 30000 };

/* A peer can be one decision ahead of the writer, which writes each one before it takes part in the next. */
enum { UNSURE_ROUNDS = 4 };

typedef struct play {
  job_t *job;
  uint64_t closed;
  uint64_t taken;
  uint64_t last_round; /* every rank closes up to this one; UINT64_MAX until they have agreed to stop */
  double flushed_us;
  size_t line_bytes[UNSURE_ROUNDS]; /* of the latest rounds */
  intake_t intake;
  mfab_tile_t *tiles; /* those of one decision */
} play_t;

static volatile sig_atomic_t interrupted;

static void note_interrupt(int number) {
  (void)number;
  interrupted = 1;
}

static mfab_status_t signal_round(play_t *play) {
  job_t *job = play->job;
  if (play->closed - play->taken == MFAB_OPEN_ROUNDS || play->closed > play->last_round)
    return MFAB_EMPTY;
  uint32_t flags = interrupted ? ROUND_STOPS | ROUND_INTERRUPTED : ROUND_STOPS;
  bool stops = interrupted || job->stopping || play->last_round != UINT64_MAX;
  mfab_status_t status = stops ? MFAB_OK : intake_gather(&play->intake, play->closed, &flags);
  uint64_t records = 0;
  if (status == MFAB_OK && flags & ROUND_HAS_FRAMES)
    status = mfab_vision_observe(job->vision, job_frames(job, play->closed), play->closed,
                                 mfab_rounds_signals(job->rounds), &records, job->signal_stream);
  if (status != MFAB_OK)
    return status;
  play->closed++;
  return mfab_round_close(job->rounds, records, flags | watch_flags(job), job->signal_stream);
}

static void log_choice(job_t *job, const mfab_decision_t *decision, const mfab_choice_t *choice,
                       const mfab_tile_t *tile) {
  truth_find(&job->truth, tile->source, tile->frame, tile->rect, true);
  output_print(&job->decisions,
               "{\"round\":%" PRIu64 ",\"source\":%u,\"frame\":%" PRIu64
               ",\"x\":%u,\"y\":%u,\"w\":%u,\"h\":%u,"
               "\"score\":%.4f,\"rank\":%d,\"reason\":\"%s\"}\n",
               decision->round, tile->source, tile->frame, tile->rect.x, tile->rect.y, tile->rect.width,
               tile->rect.height, choice->score, choice->rank, mfab_reason_name(choice->reason));
}

static void end_lines(play_t *play, size_t bytes) {
  size_t *oldest = &play->line_bytes[play->taken % UNSURE_ROUNDS];
  output_pass(&play->job->decisions, *oldest);
  *oldest = bytes;
  if (play->job->survives)
    job_stop(play->job, output_flush(&play->job->decisions));
}

static void follow_flags(play_t *play, const mfab_decision_t *decision) {
  job_t *job = play->job;
  uint32_t flags = decision->flags;
  job->rounds_played += (flags & ROUND_HAS_FRAMES) != 0;
  job->interrupted |= (flags & ROUND_INTERRUPTED) != 0;
  intake_hear(&play->intake, flags);
  if (play->last_round != UINT64_MAX ||
      (flags & (ROUND_HAS_FRAMES | ROUND_EXPECTS | ROUND_OUT) && !(flags & ROUND_STOPS)))
    return;
  /* A peer may have closed the next rounds already, so all close them. */
  play->last_round = decision->round + MFAB_OPEN_ROUNDS - 1;
  if (flags & ROUND_SILENT && job->writer == job->rank)
    watch_warn(job, "no source has come back in time, so the run ends");
}

static mfab_status_t take_decision(play_t *play) {
  job_t *job = play->job;
  const mfab_decision_t *decision = NULL;
  if (play->taken == play->closed) {
    mfab_status_t status = mfab_progress(job->fabric);
    return status < 0 ? status : MFAB_EMPTY;
  }
  mfab_status_t status = mfab_round_try_decide(job->rounds, &decision);
  if (status != MFAB_OK)
    return mfab_vision_check(job->vision) < 0 ? MFAB_ERR_LIMIT : status;
  job_stop(job, losses_notice(job));
  size_t logged = job->decisions.length;
  for (uint32_t i = 0; i < decision->count; i++) {
    const mfab_choice_t *choice = &decision->choices[i];
    if ((status = job_locate_tile(job, choice->producer, choice->label, &play->tiles[i])) < 0)
      return status;
    job->cameras[choice->producer].known_frames = play->tiles[i].frame + 1;
    if (job->rank == 0 || job->survives)
      log_choice(job, decision, choice, &play->tiles[i]);
  }
  end_lines(play, job->decisions.length - logged);
  play->taken++;
  follow_flags(play, decision);
  job_stop(job, watch_decision(job, decision, play->tiles, job_frames(job, decision->round)));
  if ((status = handover_send(job, decision, play->tiles)) >= 0 && play->taken > play->last_round)
    job_stop(job, watch_drain(job));
  return status;
}

static void flush_decisions(play_t *play, double now) {
  output_t *decisions = &play->job->decisions;
  if (decisions->length < FLUSH_BYTES && now - play->flushed_us < FLUSH_US)
    return;
  play->flushed_us = now;
  job_stop(play->job, output_flush(decisions));
}

static void rest(double idle_us, bool simulating) {
  if (simulating || idle_us > YIELD_US)
    (void)nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL); /* a signal only shortens it */
  else if (idle_us > SPIN_US)
    (void)sched_yield();
}

static mfab_status_t loop(play_t *play) {
  job_t *job = play->job;
  for (double busy_us = now_us();;) {
    bool settling = play->taken > play->last_round;
    mfab_status_t signalled = settling ? MFAB_EMPTY : signal_round(play);
    if (signalled < 0)
      return signalled;
    mfab_status_t decided = settling ? mfab_rounds_try_settle(job->rounds) : take_decision(play);
    if (decided < 0 || (settling && decided == MFAB_OK))
      return decided;
    job->interrupted |= interrupted;
    mfab_status_t worked = worker_step(job->worker);
    if (worked < 0)
      return worked;
    double now = now_us();
    flush_decisions(play, now);
    job_stop(job, watch_step(job, now));
    if (signalled == MFAB_OK || decided == MFAB_OK || worked == MFAB_OK)
      busy_us = now;
    else
      rest(now - busy_us, worked == MFAB_QUEUED);
  }
}

mfab_status_t job_play(job_t *job) {
  struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
  if (sigaction(SIGINT, &action, NULL) != 0 || sigaction(SIGTERM, &action, NULL) != 0)
    return mfab_fabric_abort(job->fabric, mfab_fail(MFAB_ERR_SYSTEM, "cannot catch signals"));
  play_t play = {
      .job = job, .last_round = UINT64_MAX, .tiles = calloc(job->options->focus + 1, sizeof *play.tiles)};
  double start_us = now_us();
  intake_start(&play.intake, job);
  mfab_status_t status = play.tiles ? loop(&play) : job_out_of_memory();
  free(play.tiles);
  if (status < 0)
    return mfab_fabric_abort(job->fabric, status);
  job->seconds = (now_us() - start_us) / 1e6;
  job_stop(job, losses_notice(job));
  job_stop(job, output_flush(&job->decisions));
  return job_summarise(job, job->failure < 0 ? mfab_fail(job->failure, "%s", job->cause) : MFAB_OK);
}
