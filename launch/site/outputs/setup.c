/* Sets the outputs up, opens their files, and takes them down. */
#include "launch/first_error.h"
#include "launch/json.h"
#include "launch/path.h"
#include "launch/site/outputs/muxer.h"
#include "launch/site/outputs/outputs_state.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static mfab_status_t share_requests(const outputs_options_t *options, requested_t *requested) {
  const output_paths_t *paths = &options->paths;
  requested_t mine = {paths->metrics != NULL, paths->report != NULL, paths->overlay != NULL,
                      options->listen != NULL};
  *requested = mine;
  if (options->site->is_guest)
    return MFAB_OK;
  requested_t *all = calloc((size_t)options->site->ranks, sizeof *all);
  if (!all)
    return mfab_fabric_abort(options->site->fabric, out_of_host_memory());
  mfab_status_t status = mfab_fabric_allgather(options->site->fabric, &mine, sizeof mine, all);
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
  outputs_prepare_schedule(outputs);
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
    status = totals_open(&outputs->totals, site, &outputs->names, options->messenger);
  if (status >= 0 && site->detector.name)
    status = prepare_detections(outputs);
  if (status >= 0 && site->rank == site->writer)
    status = check_files(outputs);
  if (status >= 0 && requested.listen)
    status = prepare_web(outputs);
  if (status >= 0 && (requested.report || requested.overlay))
    status = shrinker_open(site, mfab_fabric_device(site->fabric), &outputs->shrinker);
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

void outputs_take_overlay_over(outputs_t *outputs) {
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
  return options->site->is_guest ? status : mfab_fabric_agree(options->site->fabric, status);
}

mfab_status_t outputs_open(const outputs_options_t *options, outputs_t **outputs) {
  outputs_t *made = *outputs = calloc(1, sizeof *made);
  if (!made)
    return mfab_fabric_abort(options->site->fabric, out_of_host_memory());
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
