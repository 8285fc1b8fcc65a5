/* Sets the outputs up, and keeps them going while the job runs. */
#include "launch/now.h"
#include "launch/site/outputs/metrics.h"
#include "launch/site/outputs/paths.h"
#include "launch/site/outputs/watch_state.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

enum { AILING_SHIFT = 8, MOST_BACKLOG = 4, NAP_NS = 50000 };

/* In seconds. The overlay's letters are large, and the rounds may be waiting for them. */
#define POST_GAP 0.05
#define OVERLAY_POST_GAP 0.0005
#define PROGRESS_GAP 0.2
#define TOTALS_GAP 0.25
#define METRICS_GAP 0.5

static mfab_status_t share_wishes(job_t *job, wishes_t *wishes) {
  const options_t *options = job->options;
  wishes_t *all = calloc((size_t)job->ranks, sizeof *all);
  if (!all)
    return mfab_fabric_abort(job->fabric, job_out_of_memory());
  wishes_t mine = {options->metrics != NULL, options->report != NULL, options->overlay != NULL};
  mfab_status_t status = mfab_fabric_allgather(job->fabric, &mine, sizeof mine, all);
  *wishes = all[0];
  free(all);
  return status;
}

static mfab_status_t read_last_letter(void *context, int from, const void *body, size_t bytes) {
  (void)body, (void)bytes;
  ((watch_t *)context)->drained[from] = true;
  return MFAB_OK;
}

/* Touches no output. */
static mfab_status_t prepare(job_t *job, wishes_t wishes) {
  watch_t *watch = job->watch = calloc(1, sizeof *watch);
  if (!watch)
    return job_out_of_memory();
  watch->wishes = wishes;
  watch->schedule = (schedule_t){.progress = PROGRESS_GAP, .metrics = METRICS_GAP / 4};
  progress_open(&watch->progress);
  post_listen(job->post, LETTER_LAST, read_last_letter, watch);
  if (!(watch->drained = calloc((size_t)job->ranks, sizeof *watch->drained)) ||
      (wishes.report && (job->rank == 0 || job->survives) &&
       !(watch->history = malloc(sizeof *watch->history))))
    return job_out_of_memory();
  if (watch->history)
    history_start(watch->history, job->ranks);
  mfab_status_t status = totals_open(&watch->totals, job);
  if (status >= 0 && job->rank == 0)
    status = paths_check(job->options);
  if (status >= 0 && (wishes.report || wishes.overlay))
    status = shrinker_open(job, &watch->shrinker);
  if (status >= 0 && wishes.report)
    status = gallery_open(&watch->gallery, job, watch->shrinker);
  if (status >= 0 && wishes.overlay)
    status = overlay_open(job, watch->shrinker, &watch->overlay);
  return status;
}

static mfab_status_t write_metrics(job_t *job) {
  totals_t *totals = &job->watch->totals;
  mfab_status_t status = totals_send(totals, job->rank);
  if (status < 0 || (status = totals_add_up(totals)) < 0)
    return status;
  return metrics_write(totals, job->options->metrics);
}

/* The overlay goes first, since a pipe without a reader shows only when it is opened. */
static mfab_status_t open_outputs(job_t *job) {
  const options_t *options = job->options;
  watch_t *watch = job->watch;
  if (job->rank != 0) {
    output_stand_by(&job->decisions, job->survives ? options->decisions : NULL);
    return MFAB_OK;
  }
  mfab_status_t status = watch->overlay ? overlay_start(watch->overlay) : MFAB_OK;
  if (status < 0 || (options->metrics && (status = write_metrics(job)) < 0) ||
      (status = output_open(&job->decisions, options->decisions, job_patience_s(job))) < 0 ||
      (status = output_open(&watch->summary, options->summary, job_patience_s(job))) < 0)
    return status;
  return output_open(&watch->report, options->report, job_patience_s(job));
}

mfab_status_t watch_open(job_t *job) {
  wishes_t wishes = {0};
  mfab_status_t status = share_wishes(job, &wishes);
  if (status < 0 || (status = mfab_fabric_agree(job->fabric, prepare(job, wishes))) < 0)
    return status;
  return mfab_fabric_agree(job->fabric, open_outputs(job));
}

/* Only a run that has failed leaves the outputs open. */
void watch_close(job_t *job) {
  watch_t *watch = job->watch;
  if (!watch)
    return;
  progress_close(&watch->progress);
  (void)output_close(&job->decisions);
  (void)output_close(&watch->summary);
  (void)output_close(&watch->report);
  overlay_close(watch->overlay);
  gallery_close(&watch->gallery);
  shrinker_close(watch->shrinker);
  totals_close(&watch->totals);
  free(watch->history);
  free(watch->drained);
  free(watch);
  job->watch = NULL;
}

uint32_t watch_flags(job_t *job) {
  uint32_t ailing = 0;
  for (uint32_t i = (uint32_t)job->rank; job->options->live && i < job->camera_count;
       i += (uint32_t)job->ranks)
    ailing |= 1U << job->cameras[i].facts.health;
  return ailing << AILING_SHIFT & WATCH_FLAGS;
}

/* What went to a writer that has died goes again to the next. */
static mfab_status_t follow_writer(job_t *job) {
  watch_t *watch = job->watch;
  if (!mfab_fabric_is_lost(job->fabric, watch->writer))
    return MFAB_OK;
  while (mfab_fabric_is_lost(job->fabric, watch->writer))
    watch->writer++;
  if (watch->overlay && watch->writer == job->rank)
    watch_warn(job, "the overlay has ended with rank 0, which wrote it");
  return watch->wishes.report ? gallery_send_again(&watch->gallery, watch->writer) : MFAB_OK;
}

static mfab_status_t exchange_letters(job_t *job, double seconds) {
  watch_t *watch = job->watch;
  bool writes = watch->writer == job->rank;
  mfab_status_t status = post_push(job->post);
  if (status >= 0 && writes && (watch->wishes.metrics || watch->shrinker))
    status = post_collect(job->post);
  return status >= 0 && watch->overlay && job->rank == 0 ? overlay_step(watch->overlay, seconds) : status;
}

static mfab_status_t show_progress(job_t *job, double seconds) {
  mfab_telemetry_t agreed = {.size = sizeof agreed};
  mfab_status_t status = mfab_fabric_get_telemetry(job->fabric, &agreed);
  if (status >= 0)
    progress_show(&job->watch->progress, job, &agreed, seconds, job->watch->ailing);
  return status;
}

static mfab_status_t take_sample(job_t *job, double seconds) {
  mfab_telemetry_t agreed = {.size = sizeof agreed};
  mfab_status_t status = mfab_fabric_get_telemetry(job->fabric, &agreed);
  job->watch->schedule.sample =
      status < 0 ? INFINITY : history_add_sample(job->watch->history, &agreed, seconds);
  return status;
}

static bool is_due(watch_t *watch, double *at, double gap) {
  double seconds = watch->totals.seconds;
  bool due = seconds >= *at;
  *at = due ? seconds + gap : *at;
  watch->due_us = fmin(watch->due_us, watch->start_us + *at * 1e6);
  return due;
}

/* The letters come first: whatever else fails, a peer may be waiting for them. */
mfab_status_t watch_step(job_t *job, double now_us) {
  watch_t *watch = job->watch;
  if (now_us < watch->due_us)
    return MFAB_OK;
  schedule_t *schedule = &watch->schedule;
  watch->start_us = watch->start_us > 0 ? watch->start_us : now_us;
  watch->due_us = INFINITY;
  double seconds = watch->totals.seconds = (now_us - watch->start_us) / 1e6;
  mfab_status_t status = follow_writer(job);
  bool writes = watch->writer == job->rank;
  if (is_due(watch, &schedule->post, watch->overlay ? OVERLAY_POST_GAP : POST_GAP) && status >= 0)
    status = exchange_letters(job, seconds);
  if (watch->history && is_due(watch, &schedule->sample, watch->history->gap / 2) && status >= 0)
    status = take_sample(job, seconds);
  if (writes && watch->progress.terminal >= 0 && is_due(watch, &schedule->progress, PROGRESS_GAP) &&
      status >= 0)
    status = show_progress(job, seconds);
  if (!writes && watch->wishes.metrics && is_due(watch, &schedule->totals, TOTALS_GAP) && status >= 0 &&
      !post_is_waiting(job->post, watch->writer))
    status = totals_send(&watch->totals, watch->writer);
  if (writes && watch->wishes.metrics && job->options->metrics &&
      is_due(watch, &schedule->metrics, METRICS_GAP) && status >= 0)
    status = write_metrics(job);
  return status;
}

/* One turn of a wait that keeps the fabric and the outputs going. It outlasts an output that fails, since
 * peers are waiting too. */
static mfab_status_t take_turn(job_t *job) {
  (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL); /* a signal only shortens it */
  job->watch->due_us = job->watch->schedule.post = 0;
  mfab_status_t status = mfab_progress(job->fabric);
  if (status >= 0)
    job_stop(job, watch_step(job, now_us()));
  return status;
}

/* Holding rank 0 back holds the rounds back, and so bounds the letters that wait on every rank. */
static mfab_status_t limit_backlog(job_t *job, uint32_t most) {
  overlay_t *overlay = job->watch->overlay;
  mfab_status_t status = MFAB_OK;
  while (status >= 0 && overlay && job->rank == 0 && overlay_backlog(overlay) > most)
    status = take_turn(job);
  return status;
}

mfab_status_t watch_decision(job_t *job, const mfab_decision_t *decision, const mfab_tile_t *tiles,
                             const mfab_frame_t *frames) {
  watch_t *watch = job->watch;
  watch->ailing = (decision->flags & WATCH_FLAGS) >> AILING_SHIFT;
  if (!watch->shrinker)
    return MFAB_OK;
  if (watch->history) {
    history_add_decision(watch->history, decision);
    gallery_add_tiles(&watch->gallery, tiles, decision->count);
  }
  mfab_status_t status = watch->overlay ? overlay_draw(watch->overlay, decision, tiles, frames) : MFAB_OK;
  if (status >= 0 && watch->wishes.report)
    status = gallery_add_frames(&watch->gallery, frames, watch->writer);
  return status < 0 ? status : limit_backlog(job, MOST_BACKLOG);
}

static bool awaits(const job_t *job, int rank) {
  if (job->rank != 0)
    return rank == 0 && post_is_waiting(job->post, 0);
  return !job->watch->drained[rank] && !mfab_fabric_is_lost(job->fabric, rank);
}

/* A writer that has taken over does not wait, since its peers may have drained already. */
mfab_status_t watch_drain(job_t *job) {
  if (!job->watch->shrinker)
    return MFAB_OK;
  mfab_status_t status = post_send(job->post, 0, LETTER_LAST, NULL, 0);
  double deadline_us = now_us() + job->device_info.timeout_s * 1e6;
  for (int rank = 0; rank < job->ranks; rank++)
    while (status >= 0 && awaits(job, rank))
      status = now_us() < deadline_us
                   ? take_turn(job)
                   : mfab_fail(MFAB_ERR_TIMEOUT,
                               "timed out after %g s waiting for rank %d to pass the last pictures",
                               job->device_info.timeout_s, rank);
  return status < 0 ? status : limit_backlog(job, 0);
}

void watch_warn(const job_t *job, const char *format, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  bool covers = job->watch && job->watch->progress.terminal >= 0;
  (void)fprintf(stderr, "%smailfab: warning: %s\n", covers ? "\r\033[K" : "", text);
}
