/* The end of a run: the totals are gathered, and the writer completes the outputs. */
#include "launch/first_error.h"
#include "launch/path.h"
#include "launch/site/outputs/outputs_state.h"
#include "launch/site/outputs/summary.h"

#include <inttypes.h>
#include <stdlib.h>

mfab_status_t outputs_write_interim_summary(outputs_t *outputs) {
  const char *path = outputs->options.paths.summary;
  if (!path || !path_is_ordinary(path))
    return MFAB_OK;
  output_t file;
  first_error_t error = {0};
  first_error_keep(&error, output_open_document(&file, path, 0));
  first_error_keep(&error, totals_renew(&outputs->totals));
#if MAILFAB_HAS_JANSSON
  if (error.status >= 0)
    summary_write_json(&outputs->totals, &file);
#endif
  first_error_keep(&error, output_close(&file));
  return first_error_raise(&error);
}

mfab_status_t outputs_on_settled(outputs_t *outputs) {
  first_error_t error = {0};
  if (outputs->collector) {
    first_error_keep(&error, outputs_follow_writer(outputs));
    first_error_keep(&error, stream_flush(&outputs->detections.stream));
  }
  first_error_keep(&error, decisions_finish(&outputs->decisions));
  return first_error_raise(&error);
}

mfab_status_t outputs_gather(outputs_t *outputs) {
  if (outputs->writer == outputs->site->rank)
    outputs_show(outputs, TEXT_PROGRESS, "");
  outputs_note_lost_lines(outputs);
  return totals_gather(&outputs->totals);
}

static mfab_status_t show_summary(const outputs_t *outputs) {
  char *text = summary_describe(&outputs->totals);
  if (!text)
    return out_of_host_memory();
  outputs_show(outputs, TEXT_SUMMARY, text);
  free(text);
  return MFAB_OK;
}

static mfab_status_t write_report(outputs_t *outputs, const char *failure) {
  if (!outputs->report.path)
    return MFAB_OK;
  report_write(&outputs->totals, &outputs->gallery, &outputs->specimens, outputs->history, failure,
               &outputs->report);
  return output_publish(&outputs->report);
}

/* One output that fails does not cost the others. */
static void write_documents(outputs_t *outputs, first_error_t *error) {
  const output_paths_t *paths = &outputs->options.paths;
  totals_t *totals = &outputs->totals;
  if (!outputs->has_documents)
    first_error_keep(error, outputs_open_documents(outputs));
#if MAILFAB_HAS_JANSSON
  summary_write_json(totals, &outputs->summary);
#endif
  first_error_keep(error, output_publish(&outputs->summary));
  if (outputs->requested.metrics && paths->metrics)
    first_error_keep(error, outputs_write_metrics(outputs));
  if (outputs->history)
    (void)history_add_sample(outputs->history, &totals->agreed, totals->seconds);
  first_error_keep(error, write_report(outputs, error->status < 0 ? error->text : NULL));
  first_error_keep(error, show_summary(outputs));
}

/* Objects are left only if a rank has died or failed near the end. */
static void collect_the_rest(outputs_t *outputs, first_error_t *error) {
  first_error_keep(error, outputs_follow_writer(outputs));
  first_error_keep(error, messenger_receive(outputs->options.messenger));
  first_error_keep(error, collector_finish(outputs->collector));
}

/* These do not wait, and the summary counts the lines that they could not write. */
static void close_journals(outputs_t *outputs) {
  (void)stream_close(&outputs->detections.stream); /* a journal's close does not fail */
  (void)stream_close(&outputs->decisions.stream);
  outputs_note_lost_lines(outputs);
  outputs->totals.ranks[outputs->site->rank].lost_lines = outputs->totals.own_lost_lines;
}

/* mpirun kills its ranks about a second after it has told them to stop. So the documents go first, and the
 * outputs that may wait for an encoder or a reader go last. */
mfab_status_t outputs_conclude(outputs_t *outputs, first_error_t error) {
  totals_t *totals = &outputs->totals;
  if (outputs->collector)
    collect_the_rest(outputs, &error);
  if (outputs->site->service)
    close_journals(outputs);
  mfab_status_t added = outputs_refuse_evicted(outputs);
  if (added >= 0)
    added = totals_add_up(totals);
  first_error_keep(&error, added);
  if (added >= 0 && outputs->web)
    web_conclude(outputs->web);
  if (added >= 0)
    write_documents(outputs, &error);
  bool reported_success = error.status >= 0;
  first_error_keep(&error, output_close(&outputs->summary));
  first_error_keep(&error, stream_close(&outputs->detections.stream));
  first_error_keep(&error, stream_close(&outputs->decisions.stream));
  if (outputs->overlay)
    first_error_keep(&error, overlay_finish(outputs->overlay));
  if (reported_success && error.status < 0 && outputs->report.is_document)
    (void)write_report(outputs, error.text); /* if this fails too, the first report stands */
  first_error_keep(&error, output_close(&outputs->report));
  if (totals->sum.work.wrong > 0)
    first_error_keep(&error,
                     mfab_fail(MFAB_ERR_STATE,
                               "%" PRIu64 " tiles reached their worker with other bytes than they left with",
                               totals->sum.work.wrong));
  return first_error_raise(&error);
}
