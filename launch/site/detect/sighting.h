/* Sightings are the detector's boxes in a frame's own pixels, before they are followed. */
#ifndef MAILFAB_DETECT_SIGHTING_H
#define MAILFAB_DETECT_SIGHTING_H

#include "launch/site/detect/plan.h"

#include <mailfab/detector.h>

enum { CUT_LEFT = 1, CUT_TOP = 2, CUT_RIGHT = 4, CUT_BOTTOM = 8 };

/* Workers send these to the homes as bytes. */
typedef struct sighting {
  area_t area;
  float confidence;
  uint32_t class_id;
  uint32_t source;
  uint32_t piece; /* its index in the plan */
  uint32_t cut;   /* the edges at which its region ends, while the frame goes on */
} sighting_t;

/* False if the box does not belong to the piece. Leaves `piece` unset. */
bool sighting_from_box(const mfab_box_t *box, const piece_t *piece, extent_t frame, sighting_t *sighting);

mfab_box_t sighting_as_box(const sighting_t *sighting, const piece_t *piece);

/* Sorts by source, best first, and keeps one sighting of each object. Returns their number. A worker merges
 * only within each piece, or the result would depend on which pieces share a rank. */
uint32_t sightings_merge(sighting_t *sightings, uint32_t count, bool across_pieces);

#endif
