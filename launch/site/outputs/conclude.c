/* The end of a run: the totals are gathered, and the writer completes the outputs. */
#include "launch/first_error.h"
#include "launch/site/outputs/metrics.h"
#include "launch/site/outputs/outputs_state.h"
#include "launch/site/outputs/summary.h"

#include <inttypes.h>
#include <stdlib.h>

mfab_status_t outputs_on_settled(outputs_t *outputs) {
  return output_flush(&outputs->decisions.file);
}

mfab_status_t outputs_gather(outputs_t *outputs) {
  if (outputs->writer == outputs->site->rank)
    outputs_show(outputs, TEXT_PROGRESS, "");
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

/* One output that fails does not cost the others. */
mfab_status_t outputs_conclude(outputs_t *outputs, const char *failure) {
  const snapshot_t *site = outputs->site;
  const output_paths_t *paths = &outputs->options.paths;
  totals_t *totals = &outputs->totals;
  double timeout_s = snapshot_output_timeout_s(site);
  first_error_t error = {0};
  first_error_keep(&error, output_close(&outputs->decisions.file));
  if (site->rank != 0) {
    first_error_keep(&error, output_open(&outputs->summary, paths->summary, timeout_s));
    first_error_keep(&error,
                     output_open(&outputs->report, outputs->history ? paths->report : NULL, timeout_s));
  } else if (outputs->overlay) {
    first_error_keep(&error, overlay_finish(outputs->overlay));
  }
  mfab_status_t status = totals_add_up(totals);
  first_error_keep(&error, status);
  if (status < 0)
    return first_error_raise(&error);
  first_error_keep(&error, show_summary(outputs));
  summary_write_json(totals, &outputs->summary);
  first_error_keep(&error, output_close(&outputs->summary));
  if (outputs->requested.metrics && paths->metrics)
    first_error_keep(&error, metrics_write(totals, paths->metrics));
  if (outputs->report.path) {
    if (!failure && error.status < 0)
      failure = error.text;
    (void)history_add_sample(outputs->history, &totals->agreed, totals->seconds);
    report_write(totals, &outputs->gallery, outputs->history, failure, &outputs->report);
    first_error_keep(&error, output_close(&outputs->report));
  }
  if (totals->sum.work.wrong > 0)
    first_error_keep(&error,
                     mfab_fail(MFAB_ERR_STATE,
                               "%" PRIu64 " tiles reached their worker with other bytes than they left with",
                               totals->sum.work.wrong));
  return first_error_raise(&error);
}
