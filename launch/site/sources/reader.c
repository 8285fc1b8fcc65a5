#include "reader.h"

#include "launch/now.h"
#include "patience.h"
#include "secret.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NO_BUFFER = READER_BUFFERS, LOOK_AGAIN_MS = 20 };
#define FOR_EVER_S 1e9

/* The thread holds the lock except while it waits, opens or reads. */
struct reader {
  reader_options_t options;
  source_kind_t kind;
  atomic_bool closing;
  bool running;
  pthread_t thread;

  /* The thread's own. */
  source_t *source;
  patience_t patience;
  double connected_at_s;
  double due_s; /* when the next frame's turn comes, at the source's own rate */
  uint32_t previous;
  uint64_t frames;
  bool is_recording; /* as its connection said, which may have come after the start */

  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t changed;
  mfab_status_t opened; /* MFAB_QUEUED until it is known */
  source_info_t info;   /* fixed from the start on */
  bool started;
  source_frame_t buffers[READER_BUFFERS];
  bool in_use[READER_BUFFERS];
  read_frame_t ready[READER_BUFFERS];
  reader_state_t state;   /* its health is the connection's; the two times below add to it */
  double reading_since_s; /* 0 between reads */
  double changed_at_s;    /* of the last frame that differed from the one before */
  mfab_status_t end;
  char cause[READER_CAUSE_BYTES];
};

static bool reconnects(const reader_t *reader) {
  return reader->options.live && reader->kind == SOURCE_CAMERA;
}

static bool is_live_stream(const reader_t *reader) {
  return reader->options.live && !reader->is_recording;
}

static void note_connection(reader_t *reader) {
  const source_info_t *info = source_info(reader->source);
  reader->is_recording = info->is_recording;
  reader->state.interval_s = source_interval_s(info->rate_numerator, info->rate_denominator);
  reader->patience.wait_s = fmax(reader->patience.wait_s,
                                 patience_start(reader->state.interval_s, reader->options.timeout_s).wait_s);
}

static void note_cause(reader_t *reader, const char *cause) {
  (void)snprintf(reader->cause, sizeof reader->cause, "%s", cause);
}

static void wait_until(reader_t *reader, double time_s) {
  struct timespec end = {(time_t)time_s, (long)(fmod(time_s, 1) * 1e9)};
  (void)pthread_cond_clockwait(&reader->changed, &reader->lock, CLOCK_MONOTONIC,
                               &end); /* callers look again */
}

static mfab_status_t connect_source(reader_t *reader) {
  source_options_t options = {.timeout_s =
                                  reconnects(reader) ? reader->patience.connect_s : reader->options.silence_s,
                              .interrupt = &reader->closing,
                              .width = reader->info.width,
                              .height = reader->info.height};
  pthread_mutex_unlock(&reader->lock);
  mfab_status_t status = source_open(reader->options.name, &options, &reader->source);
  pthread_mutex_lock(&reader->lock);
  reader->connected_at_s = now_s();
  if (status >= 0)
    note_connection(reader);
  if (status == MFAB_ERR_TIMEOUT)
    reader->patience.connect_s = patience_doubled(&reader->patience, reader->patience.connect_s);
  return status;
}

/* The oldest frame is never the previous one, which the next is compared with. */
static uint32_t claim_buffer(reader_t *reader) {
  reader->due_s =
      reader->state.ready == 0 ? now_s() : fmin(now_s(), reader->due_s + reader->state.interval_s);
  while (!reader->closing) {
    for (uint32_t buffer = 0; buffer < READER_BUFFERS; buffer++)
      if (!reader->in_use[buffer] && buffer != reader->previous)
        return buffer;
    if (!is_live_stream(reader)) {
      pthread_cond_wait(&reader->changed, &reader->lock);
    } else if (reader->state.ready > 1 && now_s() > reader->due_s + MOST_LAG_S) {
      reader->in_use[reader->ready[0].buffer] = false;
      memmove(reader->ready, reader->ready + 1, --reader->state.ready * sizeof *reader->ready);
      reader->state.dropped++;
    } else {
      wait_until(reader, now_s() + LOOK_AGAIN_MS / 1e3);
    }
  }
  return NO_BUFFER;
}

static bool repeats_previous(const reader_t *reader, const source_frame_t *frame) {
  return is_live_stream(reader) && reader->previous != NO_BUFFER &&
         memcmp(frame->luma, reader->buffers[reader->previous].luma,
                frame->luma_pitch * reader->info.height) == 0;
}

static mfab_status_t read_frame(reader_t *reader) {
  uint32_t buffer = claim_buffer(reader);
  if (buffer == NO_BUFFER)
    return MFAB_EMPTY;
  if (reader->options.live)
    source_set_timeout(reader->source, reconnects(reader) ? reader->patience.wait_s : FOR_EVER_S);
  reader->reading_since_s = now_s();
  pthread_mutex_unlock(&reader->lock);
  mfab_status_t status = source_read(reader->source, &reader->buffers[buffer]);
  bool repeats = status == MFAB_OK && repeats_previous(reader, &reader->buffers[buffer]);
  pthread_mutex_lock(&reader->lock);
  reader->reading_since_s = 0;
  if (status != MFAB_OK)
    return status;
  reader->in_use[buffer] = true;
  reader->previous = buffer;
  reader->ready[reader->state.ready++] =
      (read_frame_t){buffer, source_info(reader->source)->colour, reader->frames++};
  reader->changed_at_s = repeats ? reader->changed_at_s : now_s();
  reader->state.health = now_s() > reader->changed_at_s + fmax(FROZEN_S, stall_s(reader->state.interval_s))
                             ? HEALTH_FROZEN
                             : HEALTH_OK;
  return MFAB_OK;
}

static bool is_frozen_too_long(const reader_t *reader) {
  return reconnects(reader) && reader->state.health == HEALTH_FROZEN &&
         now_s() > fmax(reader->changed_at_s, reader->connected_at_s) + reader->patience.wait_s;
}

/* Ends the connection that failed, pauses, and tries once. */
static mfab_status_t reconnect(reader_t *reader, health_t health) {
  reader->state.health = health;
  if (reader->source && patience_is_earned_back(&reader->patience, now_s() - reader->connected_at_s))
    reader->patience = patience_start(reader->state.interval_s, reader->options.timeout_s);
  pthread_mutex_unlock(&reader->lock);
  source_close(reader->source);
  pthread_mutex_lock(&reader->lock);
  reader->source = NULL;
  for (double end_s = now_s() + reader->patience.pause_s; !reader->closing && now_s() < end_s;)
    wait_until(reader, end_s);
  if (reader->closing)
    return MFAB_EMPTY;
  reader->patience.pause_s = fmin(2 * reader->patience.pause_s, MOST_PAUSE_S);
  if (health != HEALTH_DOWN)
    reader->patience.wait_s = patience_doubled(&reader->patience, reader->patience.wait_s);
  reader->state.retries++;
  return connect_source(reader);
}

/* Whether the end is a failure, as a camera's is. A recording would only repeat its damage. */
static bool note_end(reader_t *reader) {
  const char *warning = source_warning(reader->source);
  bool broke = reconnects(reader) && (!reader->is_recording || source_was_cut_off(reader->source));
  note_cause(reader, warning ? warning : "");
  if (broke && !warning)
    (void)snprintf(reader->cause, sizeof reader->cause, "%s: the stream ended", reader->info.name);
  return broke;
}

/* `status` is that of the first opening. */
static mfab_status_t read_all(reader_t *reader, mfab_status_t status) {
  while (!reader->closing && reader->frames < reader->options.most_frames) {
    if (status == MFAB_OK)
      status = is_frozen_too_long(reader) ? reconnect(reader, HEALTH_FROZEN) : read_frame(reader);
    else if (status == MFAB_EMPTY ? !note_end(reader) : !reconnects(reader))
      return status;
    else
      status = reconnect(reader, status == MFAB_ERR_TIMEOUT && reader->source ? HEALTH_STALLED : HEALTH_DOWN);
    if (status < 0)
      note_cause(reader, mfab_last_error());
  }
  note_cause(reader, "");
  return MFAB_EMPTY;
}

static void *run(void *context) {
  reader_t *reader = context;
  pthread_mutex_lock(&reader->lock);
  mfab_status_t status = connect_source(reader);
  const char *name = reader->info.name;
  if (status >= 0)
    reader->info = *source_info(reader->source);
  else
    note_cause(reader, mfab_last_error());
  reader->info.name = name;
  bool absent = reconnects(reader) && (status == MFAB_ERR_ARGUMENT || status == MFAB_ERR_TIMEOUT);
  reader->opened = absent ? MFAB_EMPTY : status;
  reader->state.health = absent ? HEALTH_DOWN : HEALTH_OK;
  pthread_cond_broadcast(&reader->changed);
  while (!reader->started && !reader->closing)
    pthread_cond_wait(&reader->changed, &reader->lock);
  reader->end = read_all(reader, status);
  reader->state.finished = true;
  pthread_mutex_unlock(&reader->lock);
  return NULL;
}

mfab_status_t reader_open(const reader_options_t *options, reader_t **reader) {
  reader_t *made = *reader = malloc(sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a source");
  *made = (reader_t){.options = *options,
                     .kind = source_kind(options->name),
                     .patience = patience_start(0, options->timeout_s),
                     .previous = NO_BUFFER,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER,
                     .opened = MFAB_QUEUED,
                     .info.name = name_for_display(source_spoken_name(options->name))};
  made->options.most_frames = options->most_frames ? options->most_frames : UINT64_MAX;
  if (options->patient)
    made->patience.connect_s = options->timeout_s / 2; /* peers wait for the opening too */
  if (!made->info.name)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a source");
  int cause = pthread_create(&made->thread, NULL, run, made);
  made->running = cause == 0;
  return made->running ? MFAB_OK : mfab_fail(MFAB_ERR_SYSTEM, "cannot start a reader: %s", strerror(cause));
}

void reader_close(reader_t *reader) {
  if (!reader)
    return;
  if (reader->running) {
    pthread_mutex_lock(&reader->lock);
    reader->closing = true;
    pthread_cond_broadcast(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
    pthread_join(reader->thread, NULL);
  }
  source_close(reader->source);
  free((char *)reader->info.name);
  free(reader);
}

mfab_status_t reader_await(reader_t *reader) {
  pthread_mutex_lock(&reader->lock);
  while (reader->opened == MFAB_QUEUED)
    pthread_cond_wait(&reader->changed, &reader->lock);
  mfab_status_t status = reader->opened < 0 ? mfab_fail(reader->opened, "%s", reader->cause) : reader->opened;
  pthread_mutex_unlock(&reader->lock);
  return status;
}

void reader_assume(reader_t *reader, uint32_t width, uint32_t height) {
  reader->info.width = width;
  reader->info.height = height;
  reader->info.format = MFAB_PIXELS_I420;
}

const source_info_t *reader_info(const reader_t *reader) {
  return &reader->info;
}

void reader_start(reader_t *reader, const source_frame_t buffers[READER_BUFFERS]) {
  pthread_mutex_lock(&reader->lock);
  memcpy(reader->buffers, buffers, sizeof reader->buffers);
  reader->started = true;
  pthread_cond_broadcast(&reader->changed);
  pthread_mutex_unlock(&reader->lock);
}

mfab_status_t reader_poll(reader_t *reader, reader_state_t *state) {
  pthread_mutex_lock(&reader->lock);
  *state = reader->state;
  bool spent = state->finished && state->ready == 0;
  if (spent)
    state->health = reader->end < 0 && reader->options.live ? HEALTH_DOWN : HEALTH_ENDED;
  else if (reader->options.live && reader->reading_since_s > 0 && state->health != HEALTH_DOWN &&
           now_s() > reader->reading_since_s + stall_s(reader->state.interval_s))
    state->health = HEALTH_STALLED;
  mfab_status_t status = spent && reader->end < 0 ? mfab_fail(reader->end, "%s", reader->cause) : MFAB_OK;
  pthread_mutex_unlock(&reader->lock);
  return status;
}

read_frame_t reader_take(reader_t *reader) {
  pthread_mutex_lock(&reader->lock);
  read_frame_t frame = reader->ready[0];
  memmove(reader->ready, reader->ready + 1, --reader->state.ready * sizeof *reader->ready);
  pthread_mutex_unlock(&reader->lock);
  return frame;
}

void reader_recycle(reader_t *reader, uint32_t buffer) {
  pthread_mutex_lock(&reader->lock);
  reader->in_use[buffer] = false;
  pthread_cond_broadcast(&reader->changed);
  pthread_mutex_unlock(&reader->lock);
}

void reader_get_cause(reader_t *reader, char cause[READER_CAUSE_BYTES]) {
  pthread_mutex_lock(&reader->lock);
  memcpy(cause, reader->cause, sizeof reader->cause);
  pthread_mutex_unlock(&reader->lock);
}
