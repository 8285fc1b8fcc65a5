/* Sweeps find what stood in a view from the start, or came unnoticed: the whole frame now and then, and more
 * rarely its slices, where the whole frame would shrink small objects away. */
#ifndef MAILFAB_DETECT_SWEEPS_H
#define MAILFAB_DETECT_SWEEPS_H

#include "launch/site/detect/tracks.h"

typedef struct sweep {
  region_t region;
  double looked_s;
  uint64_t next_round; /* before this, the last offer may still be with the detector */
} sweep_t;

typedef struct sweeps {
  sweep_t *each; /* the whole frame, and then the slices */
  uint32_t count;
} sweeps_t;

/* Free them after an error too. */
mfab_status_t sweeps_init(sweeps_t *sweeps, extent_t frame, extent_t picture);
void sweeps_free(sweeps_t *sweeps);

/* The whole frame is always offered, since it may stand in for regions. It is due sooner when the camera is
 * `puzzled` by change that may be part of something large. */
region_t sweeps_offer_frame(sweeps_t *sweeps, uint64_t round, double time_s, bool puzzled);
/* Writes up to `most` slices that are due, and returns their number. */
uint32_t sweeps_offer_slices(sweeps_t *sweeps, uint64_t round, double time_s, region_t *regions,
                             uint32_t most);
void sweeps_learn(sweeps_t *sweeps, const outcome_t *outcome);

/* Slice `index` of those that cover `area` with pictures at `scale`. They overlap by an object's size. */
uint32_t slice_count(area_t area, float scale, extent_t picture);
area_t slice_at(area_t area, float scale, extent_t picture, uint32_t index);

#endif
