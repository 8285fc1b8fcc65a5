/* Sets the outputs up, and keeps them going while the site runs. */
#include "launch/first_error.h"
#include "launch/json.h"
#include "launch/now.h"
#include "launch/path.h"
#include "launch/site/outputs/muxer.h"
#include "launch/site/outputs/outputs_state.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HEALTHS_SHIFT = 8, MOST_BACKLOG = 4, NAP_NS = 50000 };

/* In seconds. The overlay's messages are large, and the rounds may be waiting for them. */
#define MESSAGE_GAP 0.05
#define OVERLAY_MESSAGE_GAP 0.0005
#define PROGRESS_GAP 0.2
#define TOTALS_GAP 0.25
#define METRICS_GAP 0.5

static mfab_status_t share_requests(const outputs_options_t *options, requested_t *requested) {
  const output_paths_t *paths = &options->paths;
  requested_t mine = {paths->metrics != NULL, paths->report != NULL, paths->overlay != NULL,
                      options->listen != NULL};
  *requested = mine;
  if (options->site->is_guest)
    return MFAB_OK;
  requested_t *all = calloc((size_t)options->site->ranks, sizeof *all);
  if (!all)
    return mfab_fabric_abort(options->fabric, out_of_host_memory());
  mfab_status_t status = mfab_fabric_allgather(options->fabric, &mine, sizeof mine, all);
  *requested = all[options->site->writer];
  free(all);
  return status;
}

static mfab_status_t check_files(outputs_t *outputs) {
  const outputs_options_t *options = &outputs->options;
  if (options->paths.summary && require_jansson("--summary") < 0)
    return MFAB_ERR_UNAVAILABLE;
  return paths_claim(&options->paths, options->inputs, &outputs->claims);
}

static mfab_status_t prepare_detections(outputs_t *outputs) {
  const outputs_options_t *options = &outputs->options;
  const snapshot_t *site = outputs->site;
  mfab_status_t status = labels_open(&site->detector.model, &outputs->labels);
  if (status >= 0)
    status = tally_open(site, outputs->labels, options->truth, &outputs->tally);
  outputs->detections = (detections_t){.names = &outputs->names,
                                       .labels = outputs->labels,
                                       .on_detections = options->on_detections,
                                       .context = options->detections_context};
  if (status >= 0)
    status =
        collector_open(site, options->messenger, &outputs->detections, outputs->tally, &outputs->collector);
  if (outputs->requested.report && jpeg_is_available())
    specimens_open(&outputs->specimens, site, options->messenger);
  outputs->totals.tally = outputs->tally;
  return status;
}

static void tell_from_web(void *context, bool is_warning, const char *text) {
  outputs_show(context, is_warning ? TEXT_WARNING : TEXT_NOTICE, text);
}

static void pass_round_to_web(void *context, const parcel_t *round) {
  web_add_round(context, round);
}

static mfab_status_t prepare_web(outputs_t *outputs) {
  const outputs_options_t *options = &outputs->options;
  web_options_t web = {.http = {.listen = options->listen, .token = options->token, .hosts = options->hosts},
                       .totals = &outputs->totals,
                       .history = outputs->history,
                       .tell = tell_from_web,
                       .context = outputs};
  mfab_status_t status = web_open(&web, &outputs->web);
  if (status >= 0 && outputs->collector)
    collector_listen(outputs->collector, pass_round_to_web, outputs->web);
  return status;
}

mfab_status_t outputs_check_listen(const char *listen, const char *token) {
  return listen ? http_check(&(http_options_t){.listen = listen, .token = token}) : MFAB_OK;
}

/* Touches no file. */
static mfab_status_t prepare(outputs_t *outputs) {
  const outputs_options_t *options = &outputs->options;
  const snapshot_t *site = outputs->site;
  requested_t requested = outputs->requested;
  outputs->schedule = (schedule_t){.progress = PROGRESS_GAP, .metrics = METRICS_GAP / 4};
  if (outputs_prepare_last_round(outputs) < 0)
    return MFAB_ERR_MEMORY;
  if ((requested.report || requested.listen) && (site->rank == 0 || site->survives)) {
    outputs->history = malloc(sizeof *outputs->history);
    if (!outputs->history)
      return out_of_host_memory();
    history_start(outputs->history, site->ranks);
  }
  outputs_prepare_service(outputs);
  mfab_status_t status = source_names_open(&outputs->names, site);
  if (status >= 0)
    status = totals_open(&outputs->totals, site, &outputs->names, options->fabric, options->messenger);
  if (status >= 0 && site->detector.name)
    status = prepare_detections(outputs);
  if (status >= 0 && site->rank == site->writer)
    status = check_files(outputs);
  if (status >= 0 && requested.listen)
    status = prepare_web(outputs);
  if (status >= 0 && (requested.report || requested.overlay))
    status = shrinker_open(site, mfab_fabric_device(options->fabric), &outputs->shrinker);
  if (status >= 0 && requested.report)
    status = gallery_open(&outputs->gallery, site, options->messenger, outputs->shrinker);
  if (status >= 0 && requested.overlay)
    status =
        overlay_open(site, options->paths.overlay, options->messenger, outputs->shrinker, &outputs->overlay);
  return status;
}

mfab_status_t outputs_open_documents(outputs_t *outputs) {
  const output_paths_t *paths = &outputs->options.paths;
  double timeout_s = snapshot_output_timeout_s(outputs->site);
  outputs->has_documents = true;
  mfab_status_t status = output_open_document(&outputs->summary, paths->summary, timeout_s);
  if (status >= 0 && outputs->requested.report)
    status = output_open_document(&outputs->report, paths->report, timeout_s);
  outputs->summary.interrupt = outputs->report.interrupt = outputs->site->stop_requested;
  return status;
}

static bool is_ordinary(const char *path) {
  return !path || path_is_ordinary(path);
}

/* Opens the streams of lines that go to ordinary files, or else the others. */
static mfab_status_t open_streams(outputs_t *outputs, bool ordinary) {
  const output_paths_t *paths = &outputs->options.paths;
  mfab_status_t status = MFAB_OK;
  if (is_ordinary(paths->decisions) == ordinary)
    status = decisions_open(&outputs->decisions, outputs->site, &outputs->names, paths->decisions);
  if (status >= 0 && outputs->collector && is_ordinary(paths->detections) == ordinary)
    status = stream_open(&outputs->detections.stream, outputs->site, paths->detections);
  return status;
}

static mfab_status_t start_overlay(outputs_t *outputs, claims_t *claims, const char *path) {
  char *backup = NULL;
  mfab_status_t status = paths_spare_footage(claims, &backup);
  if (backup) {
    char text[2 * PATH_MAX + 64];
    (void)snprintf(text, sizeof text, "--overlay writes %s, so the file that was there is now %s", path,
                   backup);
    outputs_show(outputs, TEXT_WARNING, text);
    free(backup);
  }
  return status < 0 ? status : overlay_start(outputs->overlay, path);
}

/* A video cannot be appended to, so the next writer begins one beside it. A still is simply replaced. */
static mfab_status_t start_next_overlay(outputs_t *outputs, char path[PATH_MAX]) {
  const char *first = outputs->options.paths.overlay;
  if (!first || !path_is_ordinary(first))
    return mfab_fail(MFAB_ERR_ARGUMENT, "rank %d was given no ordinary file for it", outputs->site->rank);
  const char *extension = path_extension(first);
  if (muxer_writes_stills(first))
    (void)snprintf(path, PATH_MAX, "%s", first);
  else
    (void)snprintf(path, PATH_MAX, "%.*s%srank%d%s", (int)(strlen(first) - strlen(extension)), first,
                   *extension ? "." : "-", outputs->site->rank, extension);
  claims_t claims;
  mfab_status_t status = paths_check(&(output_paths_t){.overlay = path}, (inputs_t){0}, &claims);
  if (status >= 0)
    status = start_overlay(outputs, &claims, path);
  paths_release(&claims);
  return status;
}

static void take_overlay_over(outputs_t *outputs) {
  char path[PATH_MAX];
  char text[2 * PATH_MAX];
  bool goes_on = start_next_overlay(outputs, path) >= 0;
  (void)snprintf(text, sizeof text, goes_on ? "the overlay goes on in %s" : "the overlay has ended: %s",
                 goes_on ? path : mfab_last_error());
  if (!goes_on)
    overlay_give_up(outputs->overlay);
  outputs_show(outputs, TEXT_WARNING, text);
}

/* A pipe without a reader shows only when it is opened, so the outputs that are pipes go first. */
static mfab_status_t open_files(outputs_t *outputs) {
  const output_paths_t *paths = &outputs->options.paths;
  const snapshot_t *site = outputs->site;
  bool writes = site->rank == site->writer;
  mfab_status_t status = writes ? outputs_open_documents(outputs) : MFAB_OK;
  if (status >= 0)
    status = open_streams(outputs, false);
  if (status >= 0 && writes && outputs->overlay)
    status = start_overlay(outputs, &outputs->claims, paths->overlay);
  if (status >= 0 && writes && paths->metrics)
    status = outputs_write_metrics(outputs);
  if (status >= 0)
    status = open_streams(outputs, true);
  if (status < 0 || !writes)
    return status;
  paths_claim_new_files(&outputs->claims);
  if (paths->report && !jpeg_is_available())
    outputs_show(outputs, TEXT_NOTICE,
                 "the report will have no pictures, since this build lacks FFmpeg's JPEG encoder");
  return MFAB_OK;
}

static mfab_status_t agree(const outputs_options_t *options, mfab_status_t status) {
  return options->site->is_guest ? status : mfab_fabric_agree(options->fabric, status);
}

mfab_status_t outputs_open(const outputs_options_t *options, outputs_t **outputs) {
  outputs_t *made = *outputs = calloc(1, sizeof *made);
  if (!made)
    return mfab_fabric_abort(options->fabric, out_of_host_memory());
  made->options = *options;
  made->site = options->site;
  made->writer = made->site->writer;
  mfab_status_t status = share_requests(options, &made->requested);
  if (status >= 0)
    status = agree(options, prepare(made));
  if (status >= 0)
    status = agree(options, open_files(made));
  return status >= 0 && made->web && !made->site->is_guest ? web_announce(made->web) : status;
}

/* Only a run that has failed leaves files open, and its own error is the one to tell. */
void outputs_close(outputs_t *outputs) {
  if (!outputs)
    return;
  collector_close(outputs->collector);
  web_close(outputs->web);
  (void)stream_close(&outputs->detections.stream);
  decisions_close(&outputs->decisions);
  (void)output_close(&outputs->summary);
  (void)output_close(&outputs->report);
  overlay_close(outputs->overlay);
  specimens_close(&outputs->specimens);
  gallery_close(&outputs->gallery);
  shrinker_close(outputs->shrinker);
  totals_close(&outputs->totals);
  tally_close(outputs->tally);
  labels_close(outputs->labels);
  paths_release(&outputs->claims);
  source_names_close(&outputs->names);
  free(outputs->history);
  free(outputs->drained);
  free(outputs);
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
    take_overlay_over(outputs);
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
  mfab_status_t status = mfab_fabric_get_telemetry(outputs->options.fabric, &agreed);
  if (status >= 0)
    outputs_show(outputs, TEXT_PROGRESS,
                 progress_describe(&outputs->progress, outputs->site, &agreed, seconds, outputs->healths));
  return status;
}

static mfab_status_t take_sample(outputs_t *outputs, double seconds) {
  mfab_telemetry_t agreed = {.size = sizeof agreed};
  mfab_status_t status = mfab_fabric_get_telemetry(outputs->options.fabric, &agreed);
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
  (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL); /* a signal only shortens it */
  outputs->schedule.messages = 0;
  mfab_status_t status = mfab_progress(outputs->options.fabric);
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
