/* The plans of the rounds that are decided and not yet done with. Every rank has the same. */
#ifndef MAILFAB_DETECT_AGENDA_H
#define MAILFAB_DETECT_AGENDA_H

#include "launch/site/detect/plan.h"

typedef struct standing {
  uint64_t frame;     /* the number of the last that offered a region */
  uint64_t owed_from; /* the round from which the source has waited too long for a look */
  uint32_t floor;     /* the regions of evidence that it is owed in every round; the caller sets it */
  uint32_t offered;   /* regions of evidence, in the round that is being planned */
} standing_t;

typedef struct agenda {
  extent_t picture;
  uint32_t passes;
  uint32_t most_pieces; /* of a plan */
  uint32_t source_count;
  extent_t *frames;      /* by source; the caller fills them */
  standing_t *standings; /* by source */
  planner_t *planner;
  plan_t plans[DETECT_LAG];
  uint64_t rounds; /* whose plans are complete */
} agenda_t;

/* Free it after an error too. */
mfab_status_t agenda_init(agenda_t *agenda, extent_t picture, uint32_t passes, uint32_t most_pieces,
                          uint32_t sources);
void agenda_free(agenda_t *agenda);

/* The rounds' bundler: a bundle is a picture. `context` is the agenda. */
void agenda_bundle(void *context, const mfab_decision_t *offer, uint32_t *bundles);
/* Completes the round's plan with the ranks that the decision gave. */
const plan_t *agenda_adopt(agenda_t *agenda, const mfab_decision_t *decision);

static inline const plan_t *agenda_plan(const agenda_t *agenda, uint64_t round) {
  return &agenda->plans[round % DETECT_LAG];
}

#endif
