#ifndef MAILFAB_OUTPUTS_OUTPUTS_STATE_H
#define MAILFAB_OUTPUTS_OUTPUTS_STATE_H

#include "launch/site/outputs/collector.h"
#include "launch/site/outputs/decisions.h"
#include "launch/site/outputs/outputs.h"
#include "launch/site/outputs/overlay.h"
#include "launch/site/outputs/progress.h"
#include "launch/site/outputs/report.h"
#include "launch/site/outputs/web.h"

#include <mailfab/members.h>

/* The outputs that need every rank. The first writer's options decide for all. */
typedef struct requested {
  bool metrics;
  bool report;
  bool overlay;
  bool listen;
} requested_t;

/* Each is the second of the run at which that task is next due. */
typedef struct schedule {
  double messages;
  double progress;
  double totals;
  double metrics;
  double sample;
} schedule_t;

enum { TROUBLE_DECISIONS, TROUBLE_DETECTIONS, TROUBLE_METRICS, TROUBLES };

typedef struct trouble {
  bool is_told;
  double quiet_until; /* a second of the run */
} trouble_t;

struct outputs {
  outputs_options_t options;
  const snapshot_t *site;
  requested_t requested;
  int writer;      /* where this rank sends its pictures and totals */
  double start_us; /* 0 until the first tick */
  double due_us;   /* the earliest of the schedule */
  schedule_t schedule;
  uint32_t healths;  /* as progress_describe takes them */
  bool *drained;     /* for each rank: its last message has come */
  bool has_sent_all; /* and has told the writer so */
  int done_writer;   /* a writer that has said that it has everything, or -1 */
  bool heard_done;   /* from that writer itself */

  trouble_t troubles[TROUBLES]; /* of a service's files */

  source_names_t names;
  claims_t claims;
  progress_t progress;
  totals_t totals;
  decisions_t decisions;
  shrinker_t *shrinker;
  overlay_t *overlay;
  gallery_t gallery;
  history_t *history; /* for a report or a dashboard, on the ranks that may come to write */
  bool has_documents; /* the next two are open */
  output_t summary;
  output_t report;
  web_t *web; /* on every rank, with --listen */

  /* These are for a run with a detector. */
  labels_t *labels;
  tally_t *tally;
  detections_t detections;
  collector_t *collector;
  specimens_t specimens;
};

void outputs_prepare_schedule(outputs_t *outputs);
mfab_status_t outputs_prepare_last_round(outputs_t *outputs);
/* Tells the writer that this rank has sent everything. */
mfab_status_t outputs_send_last(outputs_t *outputs);
/* One turn of a wait that keeps the fabric and the outputs going. The wait outlasts an output that fails,
 * since peers are waiting too, so that error goes to `error` and only the fabric's is returned. */
mfab_status_t outputs_take_turn(outputs_t *outputs, first_error_t *error);
/* On the writer, takes turns until the overlay has at most this many rounds to encode. */
mfab_status_t outputs_limit_backlog(outputs_t *outputs, uint32_t most, first_error_t *error);
/* Turns to the next writer, if the last has gone. */
mfab_status_t outputs_follow_writer(outputs_t *outputs);
/* On a new writer: begins its overlay or gives that up, and warns of which. */
void outputs_take_overlay_over(outputs_t *outputs);
/* In a service: gives the totals the lines that were lost, and warns when a file begins or ceases to fail. */
void outputs_note_lost_lines(outputs_t *outputs);
/* In a service, a failure is only a warning. */
mfab_status_t outputs_write_metrics(outputs_t *outputs);
void outputs_prepare_service(outputs_t *outputs);
/* Opens the summary and the report, which leaves earlier ones as they are. */
mfab_status_t outputs_open_documents(outputs_t *outputs);

/* Fails only on a rank that is out of the job, which must not replace the next writer's files. A run that has
 * failed in any other way still writes what it can. */
static inline mfab_status_t outputs_refuse_evicted(const outputs_t *outputs) {
  mfab_status_t status = mfab_fabric_confirm_membership(outputs->site->fabric);
  return status == MFAB_ERR_EVICTED ? status : MFAB_OK;
}

static inline void outputs_show(const outputs_t *outputs, outputs_text_t kind, const char *text) {
  outputs->options.show(outputs->options.context, kind, text);
}

#endif
