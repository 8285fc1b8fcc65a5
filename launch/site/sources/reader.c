#include "reader.h"

#include "cores.h"
#include "pace.h"
#include "patience.h"
#include "refusal.h"
#include "secret.h"
#include "wait.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NO_BUFFER = READER_MOST_BUFFERS, LOOK_AGAIN_MS = 20, MOST_DECODER_THREADS = 16 };
#define FOR_EVER_S 1e9

/* The thread holds the lock except while it waits, opens or reads. */
struct reader {
  reader_options_t options;
  source_kind_t kind;
  atomic_bool closing;
  atomic_bool exited;
  bool running;
  pthread_t thread;

  /* The thread's own. */
  source_t *source;
  nvdec_stream_t *nvdec;
  patience_t patience;
  double connected_at_s;
  double due_s;      /* when the next frame's turn comes, at the source's own rate */
  bool is_caught_up; /* the last frame had to be waited for, so it came as late as its sender was */
  uint32_t previous;
  uint64_t frames;
  double credit; /* frames that the rate allows */
  double credited_at_s;
  bool is_recording;      /* as its connection said, which may have come after the start */
  source_report_t report; /* of this connection, as last seen */

  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t changed;
  mfab_status_t opened; /* MFAB_QUEUED until it is known, and MFAB_EMPTY for a camera that is down */
  source_info_t info;   /* fixed while the reader has buffers, as `on_gpu` is */
  bool on_gpu;
  bool started;
  reader_buffer_t buffers[READER_MOST_BUFFERS];
  bool in_use[READER_MOST_BUFFERS];
  read_frame_t ready[READER_MOST_BUFFERS];
  reader_state_t state; /* its health is the connection's; the times below add to it */
  pace_t pace;
  uint64_t packets; /* of this connection */
  double arrived_s; /* of the last packet of this read, or 0 */
  double first_packet_at_s;
  double waiting_since_s; /* for a packet; 0 between reads */
  double changed_at_s;    /* of the last frame that differed from the one before */
  mfab_status_t end;
  char cause[READER_CAUSE_BYTES];
  char reason[DECODER_REASON_BYTES];
};

static bool reconnects(const reader_t *reader) {
  return reader->options.live && reader->kind == SOURCE_CAMERA;
}

static bool is_live_stream(const reader_t *reader) {
  return reader->options.live && !reader->is_recording;
}

static void note_cause(reader_t *reader, const char *cause) {
  (void)snprintf(reader->cause, sizeof reader->cause, "%s", cause);
  char *complaint = reader->options.alias ? strstr(reader->cause, "ffmpeg says") : NULL;
  if (complaint)
    hide_path(complaint, reader->options.name);
  /* A config's password was encoded for its user. */
  char *advice = reader->options.alias ? strstr(reader->cause, REFUSAL_ADVICE_START) : NULL;
  if (advice)
    *advice = '\0';
}

/* A camera that sends is in good health, even while its packets give no picture. */
static void note_packet(void *context) {
  reader_t *reader = context;
  pthread_mutex_lock(&reader->lock);
  double now = now_s();
  if (reader->packets++ == 0) {
    reader->first_packet_at_s = now;
  } else {
    pace_note_wait(&reader->pace, now - reader->waiting_since_s);
    reader->state.health = reader->state.health == HEALTH_FROZEN ? HEALTH_FROZEN : HEALTH_OK;
  }
  reader->waiting_since_s = now;
  reader->arrived_s = now_since_1970_s();
  pthread_mutex_unlock(&reader->lock);
}

static void note_report(reader_t *reader) {
  source_report_t report;
  source_get_report(reader->source, &report);
  reader->state.lost_frames += report.lost_frames - reader->report.lost_frames;
  reader->state.damaged_frames += report.damaged_frames - reader->report.damaged_frames;
  reader->state.decoder = report.decoder;
  reader->report = report;
  if (strcmp(reader->reason, report.reason) == 0)
    return;
  memcpy(reader->reason, report.reason, sizeof reader->reason);
  reader->state.reasons++;
}

static void note_connection(reader_t *reader) {
  const source_info_t *info = source_info(reader->source);
  reader->is_recording = info->is_recording;
  reader->pace.declared_s = source_interval_s(info->rate_numerator, info->rate_denominator);
  reader->due_s = now_s();
  reader->report = (source_report_t){0};
  note_report(reader);
}

/* Each thread holds frames of its own, so many sources get one each. */
static uint32_t decoder_threads(const reader_t *reader) {
  double cores = count_cores();
  return (uint32_t)fmin(ceil(2 * cores / reader->options.sources), fmin(cores, MOST_DECODER_THREADS));
}

static mfab_status_t connect_source(reader_t *reader) {
  /* Buffers in host memory stay there, so a camera that began on the CPU comes back to it. */
  bool keeps_to_cpu = reader->nvdec && reader->info.width > 0 && !reader->on_gpu;
  source_options_t options = {.timeout_s =
                                  reconnects(reader) ? reader->patience.connect_s : reader->options.silence_s,
                              .interrupt = &reader->closing,
                              .live = reconnects(reader),
                              .on_packet = reader->options.live ? note_packet : NULL,
                              .context = reader,
                              .nvdec = keeps_to_cpu ? NULL : reader->nvdec,
                              .cpu_reason = keeps_to_cpu ? reader->reason : reader->options.cpu_reason,
                              .needs_gpu = reader->options.needs_gpu,
                              .alias = reader->options.alias,
                              .keeps_size = reader->options.keeps_size && reader->kind != SOURCE_FILE,
                              .threads = decoder_threads(reader)};
  reader->packets = 0;
  pthread_mutex_unlock(&reader->lock);
  mfab_status_t status = source_open(reader->options.name, &options, &reader->source);
  pthread_mutex_lock(&reader->lock);
  reader->waiting_since_s = 0;
  reader->connected_at_s = now_s();
  if (status >= 0)
    note_connection(reader);
  if (status == MFAB_ERR_TIMEOUT)
    reader->patience.connect_s = patience_doubled(&reader->patience, reader->patience.connect_s);
  return status;
}

/* The oldest frame is never the previous one, which the next is compared with. */
static uint32_t claim_buffer(reader_t *reader) {
  reader->due_s = reader->is_caught_up ? now_s() : fmin(now_s(), reader->due_s + reader->pace.declared_s);
  while (!reader->closing) {
    for (uint32_t buffer = 0; buffer < reader_buffer_count(reader); buffer++)
      if (!reader->in_use[buffer] && buffer != reader->previous)
        return buffer;
    if (!is_live_stream(reader)) {
      pthread_cond_wait(&reader->changed, &reader->lock);
    } else if (reader->state.ready > 1 && now_s() > reader->due_s + MOST_LAG_S) {
      reader->in_use[reader->ready[0].buffer] = false;
      memmove(reader->ready, reader->ready + 1, --reader->state.ready * sizeof *reader->ready);
      reader->state.dropped++;
    } else {
      wait_until(&reader->changed, &reader->lock, now_s() + LOOK_AGAIN_MS / 1e3);
    }
  }
  return NO_BUFFER;
}

static mfab_status_t compare_with_previous(const reader_t *reader, const source_frame_t *frame,
                                           bool *repeats) {
  const uint8_t *previous = reader->buffers[reader->previous].planes.luma;
  size_t bytes = frame->luma_pitch * reader->info.height;
  if (frame->on_gpu)
    return nvdec_compare(reader->nvdec, frame->luma, previous, bytes, repeats);
  *repeats = memcmp(frame->luma, previous, bytes) == 0;
  return MFAB_OK;
}

/* Call without the lock. */
static mfab_status_t fill_buffer(reader_t *reader, const reader_buffer_t *buffer, bool *repeats) {
  source_set_size(reader->source, reader->info.width, reader->info.height);
  mfab_status_t status = source_read(reader->source, &buffer->planes);
  if (status != MFAB_OK)
    return status;
  if (buffer->planes.on_gpu)
    status = nvdec_record(reader->nvdec, buffer->written);
  if (status >= 0 && is_live_stream(reader) && reader->previous != NO_BUFFER)
    status = compare_with_previous(reader, &buffer->planes, repeats);
  return status < 0 ? mfab_fail(status, "%s: %s", reader->info.name, mfab_last_error()) : MFAB_OK;
}

static double wait_s(const reader_t *reader) {
  return patience_wait_s(&reader->patience, pace_stall_s(&reader->pace));
}

/* A recording goes by its own time, so that it repeats. A stream may declare a wrong rate, and goes by the
 * clock; it saves up to a second's frames, for a burst. */
static bool is_within_rate(reader_t *reader) {
  double rate = reader->options.rate;
  double passed_s = is_live_stream(reader) ? now_s() - reader->credited_at_s : reader->pace.declared_s;
  reader->credited_at_s = now_s();
  bool is_first = reader->previous == NO_BUFFER;
  reader->credit = rate == 0 || is_first ? 1 : fmin(reader->credit + rate * passed_s, fmax(2, rate));
  bool is_within = reader->credit > 1 - 1e-6;
  reader->credit -= is_within;
  return is_within;
}

static void await_start(reader_t *reader) {
  while (!reader->started && !reader->closing)
    pthread_cond_wait(&reader->changed, &reader->lock);
}

static bool has_new_size(const reader_t *reader) {
  const source_info_t *info = source_info(reader->source);
  return info->width != reader->info.width || info->height != reader->info.height ||
         info->format != reader->info.format;
}

static mfab_status_t read_frame(reader_t *reader) {
  if (reader->options.keeps_size && has_new_size(reader)) {
    reader->state.wants_buffers = true;
    reader->state.health = HEALTH_OK;
    reader->started = false;
    await_start(reader);
  }
  uint32_t buffer = claim_buffer(reader);
  if (buffer == NO_BUFFER)
    return MFAB_EMPTY;
  if (reader->options.live)
    source_set_timeout(reader->source, reconnects(reader) ? wait_s(reader) : FOR_EVER_S);
  reader->is_caught_up =
      reader->previous == NO_BUFFER || (is_live_stream(reader) && source_is_dry(reader->source));
  reader->waiting_since_s = now_s();
  reader->arrived_s = 0;
  bool repeats = false;
  pthread_mutex_unlock(&reader->lock);
  mfab_status_t status = fill_buffer(reader, &reader->buffers[buffer], &repeats);
  pthread_mutex_lock(&reader->lock);
  reader->waiting_since_s = 0;
  note_report(reader);
  if (status != MFAB_OK)
    return status == MFAB_FULL ? MFAB_OK : status;
  if (reader->frames >= reader->options.first_given && is_within_rate(reader)) {
    reader->in_use[buffer] = true;
    reader->previous = buffer;
    reader->ready[reader->state.ready++] =
        (read_frame_t){buffer, source_info(reader->source)->colour, reader->frames,
                       reader->arrived_s > 0 ? reader->arrived_s : now_since_1970_s()};
  }
  reader->frames++;
  reader->changed_at_s = repeats ? reader->changed_at_s : now_s();
  bool is_frozen = now_s() > reader->changed_at_s + fmax(FROZEN_S, pace_stall_s(&reader->pace));
  reader->state.health = is_frozen ? HEALTH_FROZEN : HEALTH_OK;
  return MFAB_OK;
}

static bool is_frozen_too_long(const reader_t *reader) {
  return reconnects(reader) && reader->state.health == HEALTH_FROZEN &&
         now_s() > fmax(reader->changed_at_s, reader->connected_at_s) + wait_s(reader);
}

/* Ends the connection that failed, pauses, and tries once. */
static mfab_status_t reconnect(reader_t *reader, health_t health) {
  reader->state.failures += reader->state.health == HEALTH_OK;
  reader->state.health = health;
  if (reader->source && patience_is_earned_back(&reader->patience, now_s() - reader->connected_at_s))
    reader->patience = patience_start(reader->options.timeout_s);
  pthread_mutex_unlock(&reader->lock);
  source_close(reader->source);
  pthread_mutex_lock(&reader->lock);
  reader->source = NULL;
  for (double end_s = now_s() + reader->patience.pause_s; !reader->closing && now_s() < end_s;)
    wait_until(&reader->changed, &reader->lock, end_s);
  if (reader->closing)
    return MFAB_EMPTY;
  reader->patience.pause_s = fmin(2 * reader->patience.pause_s, MOST_PAUSE_S);
  if (health != HEALTH_DOWN)
    reader->patience.wait_s = patience_doubled(&reader->patience, wait_s(reader));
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
  /* A stream's losses are warned of as they come, and a recording's when it stops. */
  const char *warning = reader->source && reader->is_recording ? source_warning(reader->source) : NULL;
  note_cause(reader, warning ? warning : "");
  return MFAB_EMPTY;
}

static void adopt_info(reader_t *reader) {
  const char *name = reader->info.name;
  reader->info = *source_info(reader->source);
  reader->info.name = name;
  reader->on_gpu = reader->state.decoder == DECODED_ON_GPU;
}

static void note_opening(reader_t *reader, mfab_status_t status) {
  if (status < 0)
    note_cause(reader, mfab_last_error());
  if (status >= 0 && reader->info.width == 0 && !reader->options.keeps_size)
    adopt_info(reader);
  bool absent = reconnects(reader) && (status == MFAB_ERR_ARGUMENT || status == MFAB_ERR_TIMEOUT);
  reader->opened = absent ? MFAB_EMPTY : status;
  reader->state.health = absent ? HEALTH_DOWN : HEALTH_OK;
  reader->state.failures += absent;
}

static void *run(void *context) {
  reader_t *reader = context;
  pthread_mutex_lock(&reader->lock);
  mfab_status_t status = connect_source(reader);
  note_opening(reader, status);
  await_start(reader);
  reader->end = read_all(reader, status);
  reader->state.finished = true;
  /* A camera closes early, since others may want it. But closing a decoder on the GPU stalls its other work.
   */
  while (!reader->closing && (reader->kind != SOURCE_CAMERA || reader->on_gpu))
    pthread_cond_wait(&reader->changed, &reader->lock);
  pthread_mutex_unlock(&reader->lock);
  source_close(reader->source);
  reader->exited = true;
  return NULL;
}

mfab_status_t reader_open(const reader_options_t *options, reader_t **reader) {
  reader_t *made = *reader = malloc(sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a source");
  *made = (reader_t){.options = *options,
                     .kind = source_kind(options->name),
                     .patience = patience_start(options->timeout_s),
                     .previous = NO_BUFFER,
                     .frames = options->first_frame,
                     .started = options->keeps_size,
                     .pace.declared_s = source_interval_s(0, 0),
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER,
                     .opened = MFAB_QUEUED,
                     .info.name = options->alias ? strdup(options->alias)
                                                 : name_for_display(source_spoken_name(options->name))};
  made->options.name = options->name ? strdup(options->name) : NULL;
  made->options.alias = options->alias ? made->info.name : NULL;
  made->options.most_frames = options->most_frames ? options->most_frames : UINT64_MAX;
  if (options->patient)
    made->patience.connect_s = options->timeout_s / 2; /* peers wait for the opening too */
  if (!made->info.name || (options->name && !made->options.name))
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for a source");
  mfab_status_t status = options->nvdec ? nvdec_stream_open(options->nvdec, &made->nvdec) : MFAB_OK;
  if (status < 0)
    return status;
  int cause = pthread_create(&made->thread, NULL, run, made);
  made->running = cause == 0;
  return made->running ? MFAB_OK : mfab_fail(MFAB_ERR_SYSTEM, "cannot start a reader: %s", strerror(cause));
}

void reader_stop(reader_t *reader) {
  if (!reader)
    return;
  pthread_mutex_lock(&reader->lock);
  reader->closing = true;
  pthread_cond_broadcast(&reader->changed);
  pthread_mutex_unlock(&reader->lock);
}

bool reader_has_exited(reader_t *reader) {
  return !reader || !reader->running || reader->exited;
}

void reader_close(reader_t *reader) {
  if (!reader)
    return;
  reader_stop(reader);
  if (reader->running)
    (void)pthread_join(reader->thread, NULL); /* the thread is ours, and joinable */
  nvdec_stream_close(reader->nvdec);
  free((char *)reader->info.name);
  free((char *)reader->options.name);
  free(reader);
}

mfab_status_t reader_poll_opening(reader_t *reader, opening_t *opening) {
  pthread_mutex_lock(&reader->lock);
  /* After one packet, the reader may only be waiting its turn for a decoder. */
  double heard_s = reader->packets > 1 ? now_s() - reader->first_packet_at_s : 0;
  if (reader->opened != MFAB_QUEUED) {
    *opening = reader->opened == MFAB_EMPTY ? OPENING_DOWN : OPENING_DONE;
  } else if (reconnects(reader) && heard_s > patience_start(reader->options.timeout_s).connect_s) {
    *opening = OPENING_AWAITS_KEYFRAME;
    (void)snprintf(reader->cause, sizeof reader->cause, "%.800s: " SOURCE_NO_KEYFRAME, reader->info.name,
                   round(heard_s));
  } else {
    *opening = OPENING_CONNECTS;
  }
  mfab_status_t status = reader->opened < 0 ? mfab_fail(reader->opened, "%s", reader->cause) : MFAB_OK;
  pthread_mutex_unlock(&reader->lock);
  return status;
}

void reader_assume(reader_t *reader, uint32_t width, uint32_t height) {
  pthread_mutex_lock(&reader->lock);
  reader->info.width = width;
  reader->info.height = height;
  reader->info.format = MFAB_PIXELS_I420;
  reader->on_gpu = reader->nvdec != NULL;
  pthread_mutex_unlock(&reader->lock);
}

void reader_accept_size(reader_t *reader) {
  pthread_mutex_lock(&reader->lock);
  adopt_info(reader);
  memset(reader->in_use, 0, sizeof reader->in_use);
  reader->previous = NO_BUFFER;
  reader->state.wants_buffers = false;
  pthread_mutex_unlock(&reader->lock);
}

void reader_set_rate(reader_t *reader, double rate) {
  if (rate == reader->options.rate)
    return;
  pthread_mutex_lock(&reader->lock);
  reader->options.rate = rate;
  pthread_mutex_unlock(&reader->lock);
}

const source_info_t *reader_info(const reader_t *reader) {
  return &reader->info;
}

bool reader_is_on_gpu(const reader_t *reader) {
  return reader->on_gpu;
}

uint32_t reader_buffer_count(const reader_t *reader) {
  return reader->on_gpu ? READER_GPU_BUFFERS : READER_HOST_BUFFERS;
}

void reader_start(reader_t *reader, const reader_buffer_t *buffers) {
  pthread_mutex_lock(&reader->lock);
  memcpy(reader->buffers, buffers, reader_buffer_count(reader) * sizeof *buffers);
  reader->started = true;
  pthread_cond_broadcast(&reader->changed);
  pthread_mutex_unlock(&reader->lock);
}

mfab_status_t reader_poll(reader_t *reader, reader_state_t *state) {
  pthread_mutex_lock(&reader->lock);
  *state = reader->state;
  state->interval_s = reader_interval_s(reader->pace.declared_s, reader->options.rate);
  bool spent = state->finished && state->ready == 0;
  if (spent)
    state->health = reader->end < 0 && reader->options.live ? HEALTH_DOWN : HEALTH_ENDED;
  else if (reader->options.live && reader->waiting_since_s > 0 && state->health != HEALTH_DOWN &&
           now_s() > reader->waiting_since_s + pace_stall_s(&reader->pace))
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

void reader_get_reason(reader_t *reader, char reason[DECODER_REASON_BYTES]) {
  pthread_mutex_lock(&reader->lock);
  memcpy(reason, reader->reason, sizeof reader->reason);
  pthread_mutex_unlock(&reader->lock);
}
