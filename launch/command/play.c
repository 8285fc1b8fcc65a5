/* The main loop: signal a round, take a decision, hand over, and work, each whenever it is ready. */
#include "launch/command/job.h"
#include "launch/now.h"
#include "launch/watch/watch.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

enum { HAS_FRAMES = 1, STOPS = 2, INTERRUPTED = 4 }; /* a round's flags */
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
  /* A bad source or a full disk ends the run in order, with its summary, and is reported then. */
  mfab_status_t failure;
  char cause[1024];
} play_t;

static volatile sig_atomic_t interrupted;

static void note_interrupt(int number) {
  (void)number;
  interrupted = 1;
}

static void stop_in_order(play_t *play, mfab_status_t status) {
  if (status >= 0 || play->failure < 0)
    return;
  play->failure = status;
  (void)snprintf(play->cause, sizeof play->cause, "%s", mfab_last_error());
}

static bool frames_are_ready(play_t *play) {
  job_t *job = play->job;
  bool ready = true;
  for (uint32_t i = (uint32_t)job->rank; i < job->camera_count; i += (uint32_t)job->ranks) {
    mfab_status_t status = feed_poll(job->cameras[i].feed);
    stop_in_order(play, status);
    ready &= status != MFAB_QUEUED && (status != MFAB_OK || job->options->live ||
                                       mfab_pool_available(feed_pool(job->cameras[i].feed)) > 0);
  }
  return ready;
}

static mfab_status_t upload_frames(play_t *play, uint32_t *flags) {
  job_t *job = play->job;
  mfab_frame_t *frame = job->frames;
  for (uint32_t i = (uint32_t)job->rank; i < job->camera_count; i += (uint32_t)job->ranks, frame++) {
    camera_t *camera = &job->cameras[i];
    void **block = &camera->blocks[play->closed % MFAB_OPEN_ROUNDS];
    if (feed_poll(camera->feed) == MFAB_OK) {
      mfab_status_t status = feed_take(camera->feed, block, job->signal_stream);
      if (status < 0)
        return status;
      camera->facts.frames++;
      camera->facts.dropped += !*block;
      *flags |= HAS_FRAMES;
    } else if (losses_announce_end(job, i) < 0) {
      return mfab_fabric_abort(job->fabric, MFAB_ERR_PEER);
    }
    *frame = (mfab_frame_t){.data = *block, .pitch = feed_pitch(camera->feed)};
  }
  return MFAB_OK;
}

static mfab_status_t signal_round(play_t *play) {
  job_t *job = play->job;
  if (play->closed - play->taken == MFAB_OPEN_ROUNDS || play->closed > play->last_round)
    return MFAB_EMPTY;
  bool ready = frames_are_ready(play);
  uint32_t flags = interrupted                                           ? STOPS | INTERRUPTED
                   : play->failure < 0 || play->last_round != UINT64_MAX ? STOPS
                                                                         : 0;
  if (!ready && !flags)
    return MFAB_EMPTY;
  uint64_t records = 0;
  mfab_status_t status = flags ? MFAB_OK : upload_frames(play, &flags);
  if (status >= 0 && flags & HAS_FRAMES)
    status = mfab_vision_observe(job->vision, job->frames, play->closed, mfab_rounds_signals(job->rounds),
                                 &records, job->signal_stream);
  play->closed++;
  return status < 0 ? status
                    : mfab_round_close(job->rounds, records, flags | watch_flags(job), job->signal_stream);
}

static void log_choice(job_t *job, const mfab_decision_t *decision, const mfab_choice_t *choice,
                       const mfab_tile_t *tile) {
  job->cameras[tile->source].chosen++;
  truth_find(&job->truth, tile->source, tile->frame, tile->rect, true);
  output_print(&job->decisions,
               "{\"round\":%" PRIu64 ",\"source\":%u,\"frame\":%" PRIu64
               ",\"x\":%u,\"y\":%u,\"w\":%u,\"h\":%u,"
               "\"score\":%.4f,\"rank\":%d,\"reason\":\"%s\"}\n",
               decision->round, tile->source, tile->frame, tile->rect.x, tile->rect.y, tile->rect.width,
               tile->rect.height, choice->score, choice->rank, mfab_reason_name(choice->reason));
}

static mfab_tensor_t view_of(const camera_t *camera, uint64_t round, mfab_rect_t rect) {
  int64_t pitch = feed_pitch(camera->feed);
  return (mfab_tensor_t){.data =
                             (uint8_t *)camera->blocks[round % MFAB_OPEN_ROUNDS] + rect.y * pitch + rect.x,
                         .dtype = {MFAB_UINT, 8, 1},
                         .ndim = 3,
                         .shape = {1, rect.height, rect.width},
                         .strides = {pitch * camera->facts.height, pitch, 1}};
}

/* The round's signals have been heard, so its frames are complete, and the handover's stream is idle. */
static mfab_status_t hand_over(job_t *job, uint64_t round, uint32_t count) {
  mfab_stream_t stream = job->handover_stream;
  mfab_status_t status = MFAB_OK;
  if (count > 0 && job->options->verify &&
      (status = measure_tiles(job->device_info.backend, job->tiles, count, job->measures, stream)) >= 0)
    status = mfab_stream_finish(job->device, stream);
  for (uint32_t i = 0; i < count; i++)
    job->items[i] = (mfab_item_t){.tensor = job->tiles[i].pixels, .tag = job->measures[i].checksum};
  if (status >= 0)
    status = mfab_round_hand_over(job->rounds, job->items, count, NULL, stream);
  for (uint32_t i = (uint32_t)job->rank; status >= 0 && i < job->camera_count; i += (uint32_t)job->ranks) {
    void **block = &job->cameras[i].blocks[round % MFAB_OPEN_ROUNDS];
    if (*block)
      status = mfab_pool_release(feed_pool(job->cameras[i].feed), *block, stream);
    *block = NULL;
  }
  return status;
}

static void end_lines(play_t *play, size_t bytes) {
  size_t *oldest = &play->line_bytes[play->taken % UNSURE_ROUNDS];
  output_pass(&play->job->decisions, *oldest);
  *oldest = bytes;
  if (play->job->survives)
    stop_in_order(play, output_flush(&play->job->decisions));
}

static mfab_status_t show_decision(job_t *job, const mfab_decision_t *decision) {
  mfab_tile_t *tiles = calloc(decision->count + 1, sizeof *tiles);
  mfab_frame_t *frame = job->frames;
  for (uint32_t i = 0; i < decision->count; i++)
    job_locate_tile(job, decision->choices[i].producer, decision->choices[i].tile, decision->round,
                    &tiles[i]);
  for (uint32_t i = (uint32_t)job->rank; i < job->camera_count; i += (uint32_t)job->ranks)
    *frame++ = (mfab_frame_t){.data = job->cameras[i].blocks[decision->round % MFAB_OPEN_ROUNDS],
                              .pitch = feed_pitch(job->cameras[i].feed)};
  mfab_status_t status = watch_decision(job, decision, tiles, job->frames);
  free(tiles);
  return status;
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
  stop_in_order(play, losses_notice(job));
  size_t logged = job->decisions.length;
  uint32_t own = 0;
  for (const mfab_choice_t *choice = decision->choices; choice < decision->choices + decision->count;
       choice++) {
    mfab_tile_t *tile = &job->tiles[own];
    if ((status = job_locate_tile(job, choice->producer, choice->tile, decision->round, tile)) < 0)
      return status;
    if (job->rank == 0 || job->survives)
      log_choice(job, decision, choice, tile);
    if (choice->home == job->rank)
      job->tiles[own++].pixels = view_of(&job->cameras[choice->producer], decision->round, tile->rect);
  }
  end_lines(play, job->decisions.length - logged);
  play->taken++;
  job->rounds_played += (decision->flags & HAS_FRAMES) != 0;
  job->interrupted |= (decision->flags & INTERRUPTED) != 0;
  /* A peer may have closed the next rounds already, so all close them. */
  if (play->last_round == UINT64_MAX && (decision->flags & (HAS_FRAMES | STOPS)) != HAS_FRAMES)
    play->last_round = decision->round + MFAB_OPEN_ROUNDS - 1;
  stop_in_order(play, show_decision(job, decision));
  if ((status = hand_over(job, decision->round, own)) >= 0 && play->taken > play->last_round)
    stop_in_order(play, watch_drain(job));
  return status;
}

static void flush_decisions(play_t *play, double now) {
  output_t *decisions = &play->job->decisions;
  if (decisions->length < FLUSH_BYTES && now - play->flushed_us < FLUSH_US)
    return;
  play->flushed_us = now;
  stop_in_order(play, output_flush(decisions));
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
    stop_in_order(play, watch_step(job, now));
    if (signalled == MFAB_OK || decided == MFAB_OK || worked == MFAB_OK)
      busy_us = now;
    else
      rest(now - busy_us, worked == MFAB_QUEUED);
  }
}

mfab_status_t job_play(job_t *job) {
  struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
  play_t play = {.job = job, .last_round = UINT64_MAX};
  if (sigaction(SIGINT, &action, NULL) != 0 || sigaction(SIGTERM, &action, NULL) != 0)
    return mfab_fabric_abort(job->fabric, mfab_fail(MFAB_ERR_SYSTEM, "cannot catch signals"));
  double start_us = now_us();
  mfab_status_t status = loop(&play);
  if (status < 0)
    return mfab_fabric_abort(job->fabric, status);
  job->seconds = (now_us() - start_us) / 1e6;
  for (uint32_t i = (uint32_t)job->rank; i < job->camera_count; i += (uint32_t)job->ranks)
    if (feed_warning(job->cameras[i].feed))
      watch_warn(job, "%s", feed_warning(job->cameras[i].feed));
  stop_in_order(&play, losses_notice(job));
  stop_in_order(&play, output_flush(&job->decisions));
  return job_summarise(job, play.failure < 0 ? mfab_fail(play.failure, "%s", play.cause) : MFAB_OK);
}
