/* The end of a run: the totals are gathered, and the lowest rank that lives completes the outputs. */
#include "launch/site/outputs/metrics.h"
#include "launch/site/outputs/summary.h"
#include "launch/site/outputs/watch_state.h"

#include <inttypes.h>

/* One output that fails does not cost the others. */
typedef struct outcome {
  mfab_status_t status;
  char cause[1024];
} outcome_t;

static void note(outcome_t *outcome, mfab_status_t status) {
  if (status >= 0 || outcome->status < 0)
    return;
  outcome->status = status;
  (void)snprintf(outcome->cause, sizeof outcome->cause, "%s", mfab_last_error());
}

static void write_outputs(job_t *job, outcome_t *outcome) {
  watch_t *watch = job->watch;
  totals_t *totals = &watch->totals;
  const options_t *options = job->options;
  note(outcome, losses_count_frames(job));
  note(outcome, output_close(&job->decisions));
  if (job->rank != 0) {
    note(outcome, output_open(&watch->summary, options->summary, job_patience_s(job)));
    note(outcome, output_open(&watch->report, watch->history ? options->report : NULL, job_patience_s(job)));
  } else if (watch->overlay) {
    note(outcome, overlay_finish(watch->overlay));
  }
  mfab_status_t status = totals_add_up(totals);
  note(outcome, status);
  if (status < 0)
    return;
  totals->recall = recall_score(job);
  summary_print(totals);
  summary_write_json(totals, &watch->summary);
  note(outcome, output_close(&watch->summary));
  if (watch->wishes.metrics && options->metrics)
    note(outcome, metrics_write(totals, options->metrics));
  if (watch->report.path) {
    (void)history_add_sample(watch->history, &totals->agreed, totals->seconds);
    report_write(totals, &watch->gallery, watch->history, outcome->status < 0 ? outcome->cause : NULL,
                 &watch->report);
    note(outcome, output_close(&watch->report));
  }
  if (totals->sum.work.wrong > 0)
    note(outcome, mfab_fail(MFAB_ERR_STATE,
                            "%" PRIu64 " tiles reached their worker with other bytes than they left with",
                            totals->sum.work.wrong));
}

/* Writes if this rank is the writer, and has not yet. Returns the first error, from `outcome`'s on. */
static mfab_status_t write_if_due(job_t *job, outcome_t outcome) {
  note(&outcome, losses_notice(job));
  if (job->writer == job->rank && !job->watch->concluded) {
    job->watch->concluded = true;
    write_outputs(job, &outcome);
  }
  return outcome.status < 0 ? mfab_fail(outcome.status, "%s", outcome.cause) : MFAB_OK;
}

mfab_status_t job_summarise(job_t *job, mfab_status_t so_far) {
  outcome_t agreed = {0};
  /* The writer learns of any rank's failure first, so that the report can name it. */
  note(&agreed, mfab_fabric_agree(job->fabric, so_far));
  progress_close(&job->watch->progress);
  mfab_status_t status = totals_gather(&job->watch->totals);
  if (status < 0)
    return status;
  note(&agreed, mfab_fabric_agree(job->fabric, write_if_due(job, agreed)));
  /* The second try is for a writer that died before it could say that it had written. */
  return write_if_due(job, agreed);
}
