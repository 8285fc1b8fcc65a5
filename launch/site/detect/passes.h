/* The worker's side: gathers the pieces of this rank's pictures, has the detector see them, and answers their
 * homes. What a piece held is its insight. */
#ifndef MAILFAB_DETECT_PASSES_H
#define MAILFAB_DETECT_PASSES_H

#include "launch/site/detect/agenda.h"
#include "launch/site/detect/model.h"
#include "launch/site/detect/runner.h"
#include "launch/site/outputs/outputs.h"

typedef struct passes passes_t;

/* All that it points at outlives the passes. */
typedef struct passes_options {
  mfab_fabric_t *fabric;
  messenger_t *messenger;
  runner_t *runner;
  const agenda_t *agenda;
  const classes_t *const *classes; /* by source */
} passes_options_t;

/* Close them after an error too, and after the runner; that takes NULL. */
mfab_status_t passes_open(const passes_options_t *options, passes_t **passes);
void passes_close(passes_t *passes);
/* For a rank whose first round is not 0. */
void passes_begin_at(passes_t *passes, uint64_t round);

/* Does not wait. MFAB_OK if it did something, and MFAB_EMPTY otherwise. An error of the detector or the
 * outputs goes to `trouble`, and the run can still end in order. */
mfab_status_t passes_step(passes_t *passes, outputs_t *outputs, first_error_t *trouble);
/* A home whose pieces the oldest unsubmitted round lacks, or -1. */
int passes_awaited(const passes_t *passes);
/* The rounds that it is done with. */
uint64_t passes_rounds(const passes_t *passes);
work_totals_t passes_totals(const passes_t *passes);

#endif
