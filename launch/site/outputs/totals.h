/* The figures of the whole job, from which the summary, the metrics and the report are all written. */
#ifndef MAILFAB_OUTPUTS_TOTALS_H
#define MAILFAB_OUTPUTS_TOTALS_H

#include "launch/output.h"
#include "launch/site/outputs/messenger.h"
#include "launch/site/outputs/source_names.h"
#include "launch/site/outputs/tally.h"

typedef enum mailbox_class { MAILBOX_PERIPHERAL, MAILBOX_FOCUS, MAILBOX_CLASSES } mailbox_class_t;

typedef struct frame_totals {
  uint64_t given;
  uint64_t dropped;
  uint64_t lost;
  uint64_t damaged;
  uint64_t dropped_records;
} frame_totals_t;

/* The lines that a service could not write. */
typedef struct lost_lines {
  uint64_t decisions;
  uint64_t detections;
} lost_lines_t;

typedef struct rank_totals {
  work_totals_t work;
  frame_totals_t frames; /* of every camera that the rank has been home to */
  lost_lines_t lost_lines;
  mfab_telemetry_t telemetry; /* without its lists; all zeros for a rank that is lost or not yet heard */
} rank_totals_t;

typedef struct totals {
  const snapshot_t *site;
  const source_names_t *names;
  messenger_t *messenger;
  rank_totals_t *ranks;     /* and one more, with the counts of the ranks' former stays */
  struct account *accounts; /* for each slot */
  frame_totals_t own_frames;
  lost_lines_t own_lost_lines;
  double *heard_at;     /* the second of the run at which each rank last gave its totals */
  const tally_t *tally; /* NULL without a detector */
  double seconds;       /* of this stay */
  double earlier_s;     /* that the service had run before it */
  bool final;           /* the run has ended */

  /* The rest are set by totals_add_up. */
  uint32_t *present; /* the slots that have a camera */
  uint32_t present_count;
  source_facts_t *sources;                             /* by slot, as is the next */
  mfab_producer_telemetry_t *producers;                /* only `chosen`, `share` and `trust` */
  mfab_telemetry_t agreed;                             /* for the rounds' figures and the list of ranks */
  mfab_mailbox_telemetry_t mailboxes[MAILBOX_CLASSES]; /* sums, with the highest of the ranks' latencies */
  accuracy_t accuracy;                                 /* at the end, with a detector and a truth */
  struct sums {
    work_totals_t work;
    frame_totals_t frames;
    lost_lines_t lost_lines;
    uint64_t carried;
    uint64_t ignored;
    uint64_t bytes_zero_copy;
    uint64_t bytes_device_copy;
    uint64_t bytes_through_host;
    double gpu_share;
  } sum;
} totals_t;

typedef struct health_counts {
  uint32_t sources_ok;
  int ranks_ok;
  bool is_degraded; /* a rank or a source is in trouble, which one that has ended is not */
} health_counts_t;

/* Close it after an error too. */
mfab_status_t totals_open(totals_t *totals, const snapshot_t *site, const source_names_t *names,
                          messenger_t *messenger);
void totals_close(totals_t *totals);

void totals_add_decision(totals_t *totals, const mfab_decision_t *decision);
/* Call once the names are renewed. */
void totals_follow_change(totals_t *totals);

/* The rank has returned. */
void totals_retire(totals_t *totals, int rank);

/* For a rank that joins. */
size_t totals_bytes(const totals_t *totals);
void totals_export(const totals_t *totals, output_t *to);
void totals_import(totals_t *totals, const char *from);

/* While running: sends this rank's part to `writer`, unless that has yet to take earlier messages. */
mfab_status_t totals_send(totals_t *totals, int writer);
/* While running: adds up, with this rank's part as it is now. */
mfab_status_t totals_renew(totals_t *totals);
/* Collective, at the end: every rank's part. */
mfab_status_t totals_gather(totals_t *totals);
mfab_status_t totals_add_up(totals_t *totals);

const char *mailbox_name(mailbox_class_t mailbox);
const mfab_mailbox_telemetry_t *mailbox_of(const rank_totals_t *rank, mailbox_class_t mailbox);
/* How long the job has run, which is the time that its counts cover. */
double totals_age_s(const totals_t *totals);
double totals_rate(const totals_t *totals, uint64_t count);
double totals_passes_a_round(const totals_t *totals);
/* Whether its home has told of the camera that now has the slot. */
bool totals_source_is_heard(const totals_t *totals, uint32_t source);
bool totals_source_is_lost(const totals_t *totals, uint32_t source);
/* A health's name, or "lost". */
const char *totals_health(const totals_t *totals, uint32_t source);
/* "ok", "lost", or "silent" for a rank whose totals have not come for a while. */
const char *totals_rank_health(const totals_t *totals, int rank);
bool totals_misses_beats(const totals_t *totals, int rank);
health_counts_t totals_count_healths(const totals_t *totals);
mfab_link_kind_t totals_link(const totals_t *totals, int from, int to);

#endif
