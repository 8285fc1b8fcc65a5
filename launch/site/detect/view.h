/* A camera as its home sees it: it turns evidence and tracks into regions, and learns from what they held. */
#ifndef MAILFAB_DETECT_VIEW_H
#define MAILFAB_DETECT_VIEW_H

#include "launch/site/detect/blobs.h"
#include "launch/site/detect/sweeps.h"

enum { MOST_VIEW_REGIONS = 256 }; /* that one camera offers in a round */

typedef struct view {
  extent_t frame;
  extent_t picture;
  tracks_t tracks;
  places_t places;
  sweeps_t sweeps;
  uint64_t offers;
  uint64_t frames; /* that it has learnt from */
  uint64_t looks;
  uint64_t next_round; /* after that of the last offer */
} view_t;

/* Free it after an error too. */
mfab_status_t view_init(view_t *view, extent_t frame, extent_t picture, float least_confidence);
void view_free(view_t *view);

typedef struct moment {
  uint64_t round;
  double time_s;
  const evidence_t *evidence;
  uint32_t passes;
} moment_t;

/* Writes at most MOST_VIEW_REGIONS, and returns their number. */
uint32_t view_offer(view_t *view, const moment_t *moment, blob_finder_t *finder, region_t *regions);
mfab_status_t view_learn(view_t *view, const outcome_t *outcome);

#endif
