/* A region is a part of a frame that its home offers to the detector, with the scale at which to show it. It
 * travels to every rank as a tile's label and score. */
#ifndef MAILFAB_DETECT_REGION_H
#define MAILFAB_DETECT_REGION_H

#include "launch/site/detect/area.h"

enum {
  LIKED_SIDE = 88, /* of an object in a picture, in pixels: what the scales aim at */
  MOST_SCALE = 2,
  REGIONS_PER_PASS = 64, /* in the top K, by default */
  DETECT_LAG = 3         /* a round's regions are drawn up from the boxes of the round this much earlier */
};

typedef struct extent {
  uint32_t width;
  uint32_t height;
} extent_t;

typedef enum region_kind {
  REGION_EVIDENCE, /* around objects that are followed, and around change */
  REGION_SWEEP,    /* a slice in which to look for what has never moved */
  REGION_FRAME,    /* the whole frame: a sweep too, and it may stand in for regions of large objects */
} region_kind_t;

typedef struct region {
  mfab_rect_t rect;
  float scale; /* at most what fits in a picture */
  float worth; /* one object that is followed is worth about 1 */
  region_kind_t kind;
  bool filler; /* it may take room that is left over, and is not worth a pass */
} region_t;

/* The greatest scale at which the area fits in the picture. */
float region_fit(area_t area, extent_t picture);

/* The region that covers `area`, which lies at least partly in the frame. */
region_t region_over(area_t area, float scale, extent_t frame, extent_t picture);

/* Rounds the rectangle outwards and the scale to a step. `worth` is left out. */
uint64_t region_label(const region_t *region, uint64_t frame);
region_t region_from_label(uint64_t label, extent_t frame, extent_t picture);
/* A label has the low bits of a frame's number. This is the first frame from `earliest` that has them. */
uint64_t region_label_frame(uint64_t label, uint64_t earliest);

/* A score is worth for each area, so the consensus takes the regions that give most for their room. */
float region_score(const region_t *region);
float region_worth(const region_t *region, float score);

/* How well a detector sees an object at `share` of LIKED_SIDE, from 0 to 1. */
static inline float region_clarity(float share) {
  float blur = 0.27F / share;
  return 1 / (1 + blur * blur * blur);
}

#endif
