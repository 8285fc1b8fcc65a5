/* Keeps the outputs going while the site runs: the engine's events, and the tasks that come due. */
#include "launch/first_error.h"
#include "launch/nap.h"
#include "launch/now.h"
#include "launch/site/outputs/outputs_state.h"

#include <math.h>

enum { HEALTHS_SHIFT = 8, MOST_BACKLOG = 4, NAP_NS = 50000 };

/* In seconds. The overlay's messages are large, and the rounds may be waiting for them. */
#define MESSAGE_GAP 0.05
#define OVERLAY_MESSAGE_GAP 0.0005
#define PROGRESS_GAP 0.2
#define TOTALS_GAP 0.25
#define METRICS_GAP 0.5

void outputs_prepare_schedule(outputs_t *outputs) {
  outputs->schedule = (schedule_t){.progress = PROGRESS_GAP, .metrics = METRICS_GAP / 4};
}

uint32_t outputs_round_flags(const outputs_t *outputs) {
  const snapshot_t *site = outputs->site;
  uint32_t healths = 0;
  for (uint32_t i = 0; site->live && i < site->source_count; i++)
    healths |= site->names[i] && snapshot_is_home(site, i) ? 1U << site->sources[i].health : 0;
  return healths << HEALTHS_SHIFT & OUTPUTS_FLAGS;
}

/* Pictures and objects that went to a writer that has died go again to the next. */
mfab_status_t outputs_follow_writer(outputs_t *outputs) {
  const snapshot_t *site = outputs->site;
  int writer = messenger_writer(outputs->options.messenger);
  if (writer == outputs->writer)
    return MFAB_OK;
  outputs->writer = writer;
  if (outputs->overlay)
    overlay_follow(outputs->overlay, writer);
  if (outputs->overlay && writer == site->rank)
    outputs_take_overlay_over(outputs);
  first_error_t error = {0};
  if (outputs->collector)
    first_error_keep(&error, collector_follow(outputs->collector, outputs->writer));
  if (outputs->requested.report)
    first_error_keep(&error, gallery_send_again(&outputs->gallery, outputs->writer));
  first_error_keep(&error, specimens_send_again(&outputs->specimens, outputs->writer));
  if (outputs->has_sent_all)
    first_error_keep(&error, outputs_send_last(outputs));
  return first_error_raise(&error);
}

static mfab_status_t exchange_messages(outputs_t *outputs, double seconds) {
  int rank = outputs->site->rank;
  mfab_status_t status = messenger_push(outputs->options.messenger);
  bool gathers = outputs->writer == rank && (outputs->requested.metrics || outputs->shrinker);
  if (status >= 0 && (gathers || outputs->collector || outputs->web || outputs->site->service))
    status = messenger_receive(outputs->options.messenger);
  if (status >= 0 && outputs->web)
    status = web_step(outputs->web, outputs->writer);
  return status >= 0 && outputs->overlay ? overlay_step(outputs->overlay, seconds) : status;
}

static mfab_status_t show_progress(outputs_t *outputs, double seconds) {
  mfab_telemetry_t agreed = {.size = sizeof agreed};
  mfab_status_t status = mfab_fabric_get_telemetry(outputs->site->fabric, &agreed);
  if (status >= 0)
    outputs_show(outputs, TEXT_PROGRESS,
                 progress_describe(&outputs->progress, outputs->site, &agreed, seconds, outputs->healths));
  return status;
}

static mfab_status_t take_sample(outputs_t *outputs, double seconds) {
  mfab_telemetry_t agreed = {.size = sizeof agreed};
  mfab_status_t status = mfab_fabric_get_telemetry(outputs->site->fabric, &agreed);
  outputs->schedule.sample = status < 0 ? INFINITY : history_add_sample(outputs->history, &agreed, seconds);
  return status;
}

static mfab_status_t send_totals(outputs_t *outputs) {
  outputs_note_lost_lines(outputs);
  return totals_send(&outputs->totals, outputs->writer);
}

static bool is_due(outputs_t *outputs, double *at, double gap) {
  double seconds = outputs->totals.seconds;
  bool due = seconds >= *at;
  *at = due ? seconds + gap : *at;
  outputs->due_us = fmin(outputs->due_us, outputs->start_us + *at * 1e6);
  return due;
}

/* The messages come first: whatever else fails, a peer may be waiting for them. */
static mfab_status_t run_due_tasks(outputs_t *outputs, double now_us) {
  schedule_t *schedule = &outputs->schedule;
  outputs->start_us = outputs->start_us > 0 ? outputs->start_us : now_us;
  outputs->due_us = INFINITY;
  double seconds = outputs->totals.seconds = (now_us - outputs->start_us) / 1e6;
  mfab_status_t status = outputs_follow_writer(outputs);
  bool writes = outputs->writer == outputs->site->rank;
  if (is_due(outputs, &schedule->messages, outputs->overlay ? OVERLAY_MESSAGE_GAP : MESSAGE_GAP) &&
      status >= 0)
    status = exchange_messages(outputs, seconds);
  if (outputs->history && outputs->requested.report &&
      is_due(outputs, &schedule->sample, outputs->history->gap / 2) && status >= 0)
    status = take_sample(outputs, seconds);
  if (writes && is_due(outputs, &schedule->progress, PROGRESS_GAP) && status >= 0)
    status = show_progress(outputs, seconds);
  if ((outputs->requested.metrics || outputs->web || outputs->site->service) &&
      is_due(outputs, &schedule->totals, TOTALS_GAP) && status >= 0)
    status = send_totals(outputs);
  if (writes && outputs->requested.metrics && outputs->options.paths.metrics &&
      is_due(outputs, &schedule->metrics, METRICS_GAP) && status >= 0)
    status = outputs_write_metrics(outputs);
  return status;
}

mfab_status_t outputs_on_tick(outputs_t *outputs, double now_us) {
  mfab_status_t status = now_us < outputs->due_us ? MFAB_OK : run_due_tasks(outputs, now_us);
  if (status >= 0 && outputs->collector)
    status = collector_step(outputs->collector);
  if (status >= 0 && outputs->collector)
    status = stream_flush_if_due(&outputs->detections.stream, now_us);
  return status < 0 ? status : stream_flush_if_due(&outputs->decisions.stream, now_us);
}

mfab_status_t outputs_take_turn(outputs_t *outputs, first_error_t *error) {
  nap_ns(NAP_NS);
  outputs->schedule.messages = 0;
  mfab_status_t status = mfab_progress(outputs->site->fabric);
  if (status >= 0)
    first_error_keep(error, run_due_tasks(outputs, now_us()));
  return status;
}

/* Holding the writer back holds the rounds back, and so bounds the messages that wait on every rank. A run
 * that was told to stop has only a few rounds left, and its summary must not wait for the encoder. */
mfab_status_t outputs_limit_backlog(outputs_t *outputs, uint32_t most, first_error_t *error) {
  overlay_t *overlay = outputs->overlay;
  mfab_status_t status = MFAB_OK;
  while (status >= 0 && overlay && overlay_backlog(overlay) > most && !*outputs->site->stop_requested)
    status = outputs_take_turn(outputs, error);
  return status;
}

static mfab_status_t take_pictures(outputs_t *outputs, const mfab_decision_t *decision,
                                   const mfab_tile_t *tiles, const mfab_frame_t *frames,
                                   first_error_t *error) {
  if (outputs->history) {
    history_add_decision(outputs->history, decision);
    gallery_add_tiles(&outputs->gallery, tiles, decision->count);
  }
  if (outputs->web)
    first_error_keep(error,
                     wall_add_decision(web_wall(outputs->web), decision, tiles, frames, outputs->writer));
  mfab_status_t status = outputs->overlay ? overlay_draw(outputs->overlay, decision, tiles, frames) : MFAB_OK;
  if (status >= 0 && outputs->requested.report)
    status = gallery_add_frames(&outputs->gallery, decision->round, frames, outputs->writer);
  return status < 0 ? status : outputs_limit_backlog(outputs, MOST_BACKLOG, error);
}

mfab_status_t outputs_on_decision(outputs_t *outputs, const mfab_decision_t *decision,
                                  const mfab_tile_t *tiles, const mfab_frame_t *frames) {
  outputs->healths = (decision->flags & OUTPUTS_FLAGS) >> HEALTHS_SHIFT;
  totals_add_decision(&outputs->totals, decision);
  mfab_status_t status = decisions_add(&outputs->decisions, decision, tiles);
  if (!outputs->shrinker && !outputs->web)
    return status;
  first_error_t error = {0};
  first_error_keep(&error, status);
  first_error_keep(&error, outputs_follow_writer(outputs));
  first_error_keep(&error, take_pictures(outputs, decision, tiles, frames, &error));
  return first_error_raise(&error);
}

mfab_status_t outputs_on_findings(outputs_t *outputs, const findings_t *findings) {
  first_error_t error = {0};
  first_error_keep(&error, collector_add(outputs->collector, findings));
  first_error_keep(&error, collector_step(outputs->collector));
  if (outputs->web)
    first_error_keep(&error, wall_add_findings(web_wall(outputs->web), findings, outputs->writer));
  if (outputs->overlay)
    first_error_keep(&error, overlay_draw_objects(outputs->overlay, findings, outputs->labels));
  if (outputs->requested.report)
    first_error_keep(&error, gallery_add_findings(&outputs->gallery, findings, outputs->writer));
  return first_error_raise(&error);
}

bool outputs_wants_pass(outputs_t *outputs, uint64_t round) {
  return specimens_want(&outputs->specimens, round);
}

mfab_status_t outputs_on_pass(outputs_t *outputs, const pass_t *pass) {
  return specimens_add(&outputs->specimens, pass, outputs->writer);
}

mfab_status_t outputs_on_take_over(outputs_t *outputs) {
  /* The claims ended with the rank that died. The files were good at the start, so this rank writes them even
   * if it cannot claim them. */
  (void)paths_claim(&outputs->options.paths, (inputs_t){0}, &outputs->claims);
  return decisions_take_over(&outputs->decisions);
}
