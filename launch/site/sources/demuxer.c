#include "demuxer.h"

#include "container.h"
#include "wait.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { QUEUE_PACKETS = 16, QUEUE_BYTES = 1 << 20, MEASURED_PACKETS = 5 };
#define MOST_MEASURING_S 0.5
#define MOST_CLOSING_S 1.0 /* libavformat's sockets look at the interrupt ten times a second */

typedef struct queued {
  AVPacket *packet;
  bool after_loss;
} queued_t;

struct demuxer {
  atomic_bool closing;
  bool running;
  pthread_t thread;
  container_t container;   /* the thread's own */
  demuxed_stream_t stream; /* fixed before the first packet is queued */

  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t changed;
  queued_t queue[QUEUE_PACKETS];
  uint64_t added;
  uint64_t taken;
  size_t queued_bytes;
  int64_t first_times[MEASURED_PACKETS];
  int time_count;
  char complaint[LIBAV_LINE_BYTES];
  bool cut_off;
  mfab_status_t end; /* MFAB_OK until the last packet is queued */
  char cause[1024];
  bool exited;
  bool abandoned; /* the thread then frees the demuxer */
};

static void destroy(demuxer_t *demuxer) {
  for (; demuxer->taken < demuxer->added; demuxer->taken++)
    av_packet_free(&demuxer->queue[demuxer->taken % QUEUE_PACKETS].packet);
  avcodec_parameters_free(&demuxer->stream.parameters);
  free(demuxer);
}

static bool is_full(const demuxer_t *demuxer) {
  return demuxer->added - demuxer->taken == QUEUE_PACKETS || demuxer->queued_bytes >= QUEUE_BYTES;
}

/* A full queue drains by half before the thread wakes, so that a file costs few switches. */
static bool is_half_empty(const demuxer_t *demuxer) {
  return demuxer->added - demuxer->taken <= QUEUE_PACKETS / 2 && demuxer->queued_bytes < QUEUE_BYTES;
}

static void publish_log(demuxer_t *demuxer) {
  if (!*demuxer->complaint && *demuxer->container.log.complaint)
    container_get_complaint(&demuxer->container, demuxer->complaint);
  demuxer->cut_off = demuxer->container.log.cut_off;
}

static void add(demuxer_t *demuxer, queued_t queued) {
  pthread_mutex_lock(&demuxer->lock);
  demuxer->queue[demuxer->added++ % QUEUE_PACKETS] = queued;
  demuxer->queued_bytes += (size_t)queued.packet->size;
  if (queued.packet->dts != AV_NOPTS_VALUE && demuxer->time_count < MEASURED_PACKETS)
    demuxer->first_times[demuxer->time_count++] = queued.packet->dts;
  publish_log(demuxer);
  pthread_cond_broadcast(&demuxer->changed);
  while (is_full(demuxer) && !demuxer->closing)
    pthread_cond_wait(&demuxer->changed, &demuxer->lock);
  pthread_mutex_unlock(&demuxer->lock);
}

static mfab_status_t read_all(demuxer_t *demuxer) {
  container_t *container = &demuxer->container;
  mfab_status_t status = container_open(container);
  while (status == MFAB_OK) {
    uint64_t faults = container->log.errors + container->log.losses;
    AVPacket *packet = av_packet_alloc();
    if (!packet)
      return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
    status = container_read(container, packet);
    if (status == MFAB_OK && !demuxer->stream.parameters)
      status = container_describe(container, &demuxer->stream);
    if (status == MFAB_OK)
      add(demuxer, (queued_t){packet, container->log.errors + container->log.losses > faults});
    else
      av_packet_free(&packet);
  }
  return status;
}

static void *run(void *context) {
  demuxer_t *demuxer = context;
  (void)libav_log_listen(&demuxer->container.log);
  mfab_status_t end = read_all(demuxer);
  (void)libav_log_listen(NULL);
  pthread_mutex_lock(&demuxer->lock);
  publish_log(demuxer);
  demuxer->end = end;
  (void)snprintf(demuxer->cause, sizeof demuxer->cause, "%s", end < 0 ? mfab_last_error() : "");
  pthread_cond_broadcast(&demuxer->changed);
  pthread_mutex_unlock(&demuxer->lock);

  container_close(&demuxer->container);
  pthread_mutex_lock(&demuxer->lock);
  demuxer->exited = true;
  bool abandoned = demuxer->abandoned;
  pthread_cond_broadcast(&demuxer->changed);
  pthread_mutex_unlock(&demuxer->lock);
  if (abandoned)
    destroy(demuxer);
  return NULL;
}

mfab_status_t demuxer_open(const video_target_t *target, bool live, demuxer_t **demuxer) {
  container_t container = {.route = target->route,
                           .name = strdup(target->name),
                           .fd = target->route == VIDEO_PIPE ? target->fd : -1,
                           .live = live};
  demuxer_t *made = *demuxer = container.name ? malloc(sizeof *made) : NULL;
  if (!made) {
    container_close(&container);
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  }
  container.closing = &made->closing;
  *made = (demuxer_t){
      .container = container, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  int cause = pthread_create(&made->thread, NULL, run, made);
  made->running = cause == 0;
  if (made->running)
    return MFAB_OK;
  container_close(&made->container);
  return mfab_fail(MFAB_ERR_SYSTEM, "cannot start a thread to read it: %s", strerror(cause));
}

void demuxer_close(demuxer_t *demuxer) {
  if (!demuxer)
    return;
  if (demuxer->running) {
    pthread_t thread = demuxer->thread;
    pthread_mutex_lock(&demuxer->lock);
    demuxer->closing = true;
    pthread_cond_broadcast(&demuxer->changed);
    for (double end_s = now_s() + MOST_CLOSING_S; !demuxer->exited && now_s() < end_s;)
      wait_until(&demuxer->changed, &demuxer->lock, end_s);
    bool abandoned = demuxer->abandoned = !demuxer->exited;
    pthread_mutex_unlock(&demuxer->lock);
    if (abandoned) {
      (void)pthread_detach(thread); /* the thread is ours, and joinable */
      return;
    }
    (void)pthread_join(thread, NULL);
  }
  destroy(demuxer);
}

static mfab_status_t await_packet(demuxer_t *demuxer, const source_options_t *options) {
  for (double end_s = now_s() + options->timeout_s; demuxer->taken == demuxer->added;) {
    if (demuxer->end != MFAB_OK)
      return demuxer->end < 0 ? mfab_fail(demuxer->end, "%s", demuxer->cause) : demuxer->end;
    if (source_check_interrupt(options) < 0)
      return MFAB_ERR_STATE;
    if (now_s() >= end_s)
      return source_fail_silent(options);
    wait_until(&demuxer->changed, &demuxer->lock, fmin(end_s, now_s() + SOURCE_LOOK_AGAIN_S));
  }
  return MFAB_OK;
}

mfab_status_t demuxer_next(demuxer_t *demuxer, const source_options_t *options, AVPacket **packet,
                           bool *after_loss) {
  pthread_mutex_lock(&demuxer->lock);
  mfab_status_t status = await_packet(demuxer, options);
  if (status == MFAB_OK) {
    queued_t queued = demuxer->queue[demuxer->taken++ % QUEUE_PACKETS];
    demuxer->queued_bytes -= (size_t)queued.packet->size;
    *packet = queued.packet;
    *after_loss = queued.after_loss;
    if (is_half_empty(demuxer))
      pthread_cond_broadcast(&demuxer->changed);
  }
  pthread_mutex_unlock(&demuxer->lock);
  return status;
}

bool demuxer_is_dry(demuxer_t *demuxer) {
  pthread_mutex_lock(&demuxer->lock);
  bool is_dry = demuxer->taken == demuxer->added;
  pthread_mutex_unlock(&demuxer->lock);
  return is_dry;
}

const demuxed_stream_t *demuxer_stream(const demuxer_t *demuxer) {
  return &demuxer->stream;
}

AVRational demuxer_measure_rate(demuxer_t *demuxer) {
  pthread_mutex_lock(&demuxer->lock);
  double end_s = now_s() + MOST_MEASURING_S;
  while (demuxer->added <= MEASURED_PACKETS && demuxer->end == MFAB_OK && !is_full(demuxer) &&
         now_s() < end_s)
    wait_until(&demuxer->changed, &demuxer->lock, end_s);
  int steps = demuxer->time_count - 1;
  double ticks = steps > 0 ? (double)demuxer->first_times[steps] - (double)demuxer->first_times[0] : 0;
  pthread_mutex_unlock(&demuxer->lock);
  double span_s = ticks * av_q2d(demuxer->stream.time_base);
  return span_s > 0 ? av_d2q(steps / span_s, 1 << 16) : (AVRational){0, 0};
}

void demuxer_get_complaint(demuxer_t *demuxer, char *complaint, size_t bytes) {
  pthread_mutex_lock(&demuxer->lock);
  (void)snprintf(complaint, bytes, "%s", demuxer->complaint);
  pthread_mutex_unlock(&demuxer->lock);
}

bool demuxer_was_cut_off(const demuxer_t *demuxer) {
  return demuxer->cut_off;
}
