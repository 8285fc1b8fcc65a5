/* The evidence of a frame: a few flags for each cell, from the observers' signals. */
#ifndef MAILFAB_DETECT_EVIDENCE_H
#define MAILFAB_DETECT_EVIDENCE_H

#include "launch/site/detect/area.h"

enum {
  CELL_WARM = 1,   /* most observers see something */
  CELL_HOT = 2,    /* enough to stand alone */
  CELL_MOVING = 4, /* it is warm, and has changed lately */
  CELL_MASKED = 8
};

typedef struct evidence {
  grid_t grid;
  uint8_t *cells;
} evidence_t;

/* Sets the cells of a record from mfab_vision_observe. `weights` are the observers'. */
void evidence_hear(evidence_t *evidence, const mfab_signal_t *signal, const float *weights);

/* The share of the cells under `area` that have `flag`. */
float evidence_share(const evidence_t *evidence, area_t area, uint8_t flag);

#endif
