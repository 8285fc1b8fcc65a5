/* The engine's side of the outputs: their snapshot, the text for the user, and the order of a run's end. */
#include "launch/site/detection.h"
#include "launch/site/learnt.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void tell(const site_t *site, mfab_site_message_t kind, const char *text) {
  if (site->options.on_message)
    site->options.on_message(site->options.context, kind, text);
}

__attribute__((format(printf, 3, 0))) static void tell_formatted(const site_t *site, mfab_site_message_t kind,
                                                                 const char *format, va_list arguments) {
  char text[2048];
  (void)vsnprintf(text, sizeof text, format, arguments);
  tell(site, kind, text);
}

void site_warn(const site_t *site, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tell_formatted(site, MFAB_SITE_WARNING, format, arguments);
  va_end(arguments);
}

void site_notify(const site_t *site, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tell_formatted(site, MFAB_SITE_NOTICE, format, arguments);
  va_end(arguments);
}

static void show(void *context, outputs_text_t kind, const char *text) {
  static const mfab_site_message_t kinds[] = {[TEXT_NOTICE] = MFAB_SITE_NOTICE,
                                              [TEXT_WARNING] = MFAB_SITE_WARNING,
                                              [TEXT_PROGRESS] = MFAB_SITE_PROGRESS,
                                              [TEXT_SUMMARY] = MFAB_SITE_SUMMARY};
  tell(context, kinds[kind], text);
}

static void tell_notices(const site_t *site) {
  if (*site->device_info.fallback)
    site_notify(site, "running on the CPU backend, since %s", site->device_info.fallback);
  for (int rank = 0; rank < site->ranks; rank++)
    if (site->lost[rank])
      site_warn(site, "the service starts without rank %d, which may join later", rank);
  for (int rank = 0; rank < site->ranks; rank++) {
    mfab_rank_info_t info = {.size = sizeof info};
    if (mfab_fabric_get_rank_info(site->fabric, rank, &info) >= 0 && *info.advice) {
      site_notify(site, "rank %d: %s", rank, info.advice);
      return;
    }
  }
}

/* The caller frees the names, which are null without memory. */
static inputs_t list_inputs(const mfab_site_options_t *options) {
  const char **names = calloc(2 * (size_t)options->source_count + 4, sizeof *names);
  if (!names)
    return (inputs_t){0};
  size_t count = 0;
  names[count++] = options->config ? options->config->path : NULL;
  names[count++] = options->truth;
  names[count++] = options->detector;
  if (strcmp(options->analyser, "edges") != 0 && strcmp(options->analyser, "truth") != 0)
    names[count++] = options->analyser;
  for (uint32_t i = 0; i < options->source_count; i++) {
    names[count++] = options->sources[i].location;
    names[count++] = options->sources[i].mask;
  }
  return (inputs_t){names, count};
}

static bool has_names(const mfab_site_options_t *options) {
  bool is_named = false;
  for (uint32_t i = 0; i < options->source_count; i++)
    is_named |= options->sources[i].name != NULL;
  return is_named;
}

static snapshot_t first_snapshot(const site_t *site) {
  const mfab_site_options_t *options = &site->options;
  return (snapshot_t){.fabric = site->fabric,
                      .device_info = site->device_info,
                      .rank = site->rank,
                      .ranks = site->ranks,
                      .survives = site->survives,
                      .is_guest = site->is_guest,
                      .live = options->live,
                      .service = options->service,
                      .named = has_names(options),
                      .source_capacity = options->service ? site->capacity : 0,
                      .verify = options->verify,
                      .crops = options->crop_width > 0,
                      .has_truth = options->truth != NULL,
                      .focus = options->focus,
                      .tile_width = site->tile_width,
                      .tile_height = site->tile_height,
                      .most_frames = options->frames,
                      .analyser = site->detection ? "detector" : options->analyser,
                      .detector = {options->detector, options->passes, options->confidence,
                                   site->detection ? *detection_model(site) : (mfab_model_t){0}},
                      .source_count = site->camera_count,
                      .names = (const char *const *)site->names,
                      .homes = site->homes,
                      .sources = site->facts,
                      .writer = site->writer,
                      .lost = site->lost,
                      .stop_requested = &site->stop_requested};
}

static output_paths_t list_outputs(const mfab_site_options_t *options) {
  return (output_paths_t){options->decisions, options->summary, options->metrics,
                          options->report,    options->overlay, options->detections};
}

mfab_status_t site_check_outputs(const mfab_site_options_t *options) {
  output_paths_t paths = list_outputs(options);
  inputs_t inputs = list_inputs(options);
  if (!inputs.names)
    return out_of_host_memory();
  claims_t claims;
  mfab_status_t status = paths_check(&paths, inputs, &claims);
  paths_release(&claims);
  free((void *)inputs.names);
  return status;
}

mfab_status_t site_open_outputs(site_t *site) {
  const mfab_site_options_t *given = &site->options;
  outputs_options_t options = {.site = &site->snapshot,
                               .paths = list_outputs(given),
                               .inputs = list_inputs(given),
                               .messenger = site->messenger,
                               .show = show,
                               .context = site,
                               .truth = &site->truth,
                               .on_detections = given->on_detections,
                               .detections_context = given->context,
                               .listen = given->listen,
                               .token = given->token,
                               .hosts = given->hosts};
  mfab_status_t status = site_agree(site, options.inputs.names ? MFAB_OK : out_of_host_memory());
  site->snapshot = first_snapshot(site);
  if (status >= 0)
    status = outputs_open(&options, &site->outputs);
  free((void *)options.inputs.names);
  if (status < 0 || site->rank != site->writer)
    return status;
  tell_notices(site);
  recall_warn_of_missing_sources(site);
  return MFAB_OK;
}

outputs_t *site_outputs(site_t *site) {
  snapshot_t *snapshot = &site->snapshot;
  snapshot->vision = site->vision;
  snapshot->source_count = site->camera_count;
  snapshot->writer = site->writer;
  snapshot->rounds_played = site->rounds_played;
  snapshot->work = site->detection ? detection_totals(site) : worker_totals(site->worker);
  snapshot->interrupted = site->interrupted;
  snapshot->seconds = site->seconds;
  return site->outputs;
}

void site_fail_later(site_t *site, mfab_status_t status) {
  first_error_keep(&site->failure, status);
}

void site_stop_on_error(site_t *site, mfab_status_t status) {
  site_fail_later(site, status);
  site->stopping |= status < 0;
}

/* Writes if this rank is the writer, and has not yet. Returns the first error, from `error`'s on. */
static mfab_status_t write_if_due(site_t *site, first_error_t error) {
  first_error_keep(&error, losses_notice(site));
  if (site->writer != site->rank || site->concluded)
    return first_error_raise(&error);
  site->concluded = true;
  site->snapshot.recall = recall_score(site);
  recall_warn_of_missing_frames(site);
  return outputs_conclude(site_outputs(site), error);
}

mfab_status_t site_conclude(site_t *site) {
  site_fail_later(site, losses_notice(site));
  learnt_finish(site);
  site_fail_later(site, outputs_on_settled(site_outputs(site)));
  /* The writer learns of any rank's failure first, so that the report can name it. */
  first_error_t agreed = {0};
  first_error_keep(&agreed, mfab_fabric_agree(site->fabric, first_error_raise(&site->failure)));
  mfab_status_t status = cameras_share_facts(site);
  if (status >= 0)
    status = outputs_gather(site_outputs(site));
  if (status < 0)
    return status;
  first_error_keep(&agreed, mfab_fabric_agree(site->fabric, write_if_due(site, agreed)));
  /* The second try is for a writer that died before it could say that it had written. */
  return write_if_due(site, agreed);
}
