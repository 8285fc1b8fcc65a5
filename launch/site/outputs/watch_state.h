#ifndef MAILFAB_WATCH_STATE_H
#define MAILFAB_WATCH_STATE_H

#include "launch/site/outputs/overlay.h"
#include "launch/site/outputs/progress.h"
#include "launch/site/outputs/report.h"
#include "launch/site/outputs/watch.h"

/* Rank 0's options say what every rank takes part in. */
typedef struct wishes {
  bool metrics;
  bool report;
  bool overlay;
} wishes_t;

/* Each is the second of the run at which that is next done. */
typedef struct schedule {
  double post;
  double progress;
  double totals;
  double metrics;
  double sample;
} schedule_t;

struct watch {
  wishes_t wishes;
  int writer;
  double start_us; /* 0 until the first step */
  double due_us;   /* the earliest of the schedule */
  schedule_t schedule;
  uint32_t ailing; /* as progress_show takes it */

  bool *drained; /* for each rank: its last letter has come */
  bool concluded;

  progress_t progress;
  totals_t totals;
  shrinker_t *shrinker;
  overlay_t *overlay;
  gallery_t gallery;
  history_t *history; /* for a report, on the ranks that may come to write it */
  output_t summary;
  output_t report;
};

#endif
