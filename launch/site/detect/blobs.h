/* Blobs are groups of warm cells that touch, and that no followed object explains. */
#ifndef MAILFAB_DETECT_BLOBS_H
#define MAILFAB_DETECT_BLOBS_H

#include "launch/site/detect/places.h"

typedef struct blob {
  area_t area;
  float pixels;   /* of its cells */
  float distrust; /* their mean. A blob's places are all distrusted, or none is */
} blob_t;

/* Scratch memory, which the cameras of a rank share. */
typedef struct blob_finder {
  uint8_t *open; /* for each cell: its flags, until it is explained or in a blob */
  uint32_t *stack;
  grid_t grid;
  size_t next;
} blob_finder_t;

/* Free it after an error too. */
mfab_status_t blob_finder_init(blob_finder_t *finder, size_t most_cells);
void blob_finder_free(blob_finder_t *finder);

void blobs_begin(blob_finder_t *finder, const evidence_t *evidence);
void blobs_explain(blob_finder_t *finder, area_t area);
/* False when there are no more. */
bool blobs_next(blob_finder_t *finder, const places_t *places, blob_t *blob);

#endif
