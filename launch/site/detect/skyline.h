/* Fits rectangles into one picture, each as high up as it can lie. Only the outline of what lies there is
 * kept. */
#ifndef MAILFAB_DETECT_SKYLINE_H
#define MAILFAB_DETECT_SKYLINE_H

#include "launch/site/detect/region.h"

enum {
  MOST_PICTURE_REGIONS = 256,
  REGION_GAP = 4 /* pixels of padding between regions, so that objects in two do not join */
};

typedef struct skyline {
  extent_t room; /* the picture, and a gap at its right and bottom */
  uint32_t free_pixels;
  uint32_t rectangles;
  uint32_t count;
  struct ledge {
    uint16_t left;
    uint16_t depth; /* the first free row, from there to the next ledge */
  } ledges[MOST_PICTURE_REGIONS + 2];
} skyline_t;

void skyline_start(skyline_t *skyline, extent_t picture);
/* Sets the corner of `rect`, or returns false. */
bool skyline_place(skyline_t *skyline, mfab_rect_t *rect);

#endif
