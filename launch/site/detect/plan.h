/* The plan of a round: which of the offered regions the detector sees, how large, and in which pictures. It
 * depends on the offer alone, so every rank makes the same. */
#ifndef MAILFAB_DETECT_PLAN_H
#define MAILFAB_DETECT_PLAN_H

#include "launch/site/detect/region.h"

#include <mailfab/decision.h>

/* A region with its place in a picture. */
typedef struct piece {
  region_t region;
  uint32_t source;
  uint64_t frame;
  bool owed; /* to its source, and so ahead of the others */

  uint32_t picture; /* MFAB_NO_BUNDLE when it is left out */
  mfab_rect_t place;

  int home;
  int worker;
} piece_t;

static inline float piece_scale(const piece_t *piece) {
  return (float)piece->place.height / (float)piece->region.rect.height;
}

/* The pieces that were placed, in the order of the decision's choices. */
typedef struct plan {
  uint64_t round;
  piece_t *pieces;
  uint32_t count;
} plan_t;

typedef struct planner planner_t;

/* For up to `most` regions of `sources` sources. Close it after an error too; that takes NULL. */
mfab_status_t planner_open(extent_t picture, uint32_t passes, uint32_t most, uint32_t sources,
                           planner_t **planner);
void planner_close(planner_t *planner);

/* Sets each piece's `picture` and `place`. They come by falling score. Pictures count from 0, with no gap. */
void planner_fit(planner_t *planner, piece_t *pieces, uint32_t count);

#endif
