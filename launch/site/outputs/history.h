/* For the report: the ranks' load and trust over time, and who sent tiles to whom. Its size is fixed: a
 * longer run has its samples further apart, and a larger job has neighbouring ranks in bands. */
#ifndef MAILFAB_OUTPUTS_HISTORY_H
#define MAILFAB_OUTPUTS_HISTORY_H

#include "launch/site/outputs/picture.h"

enum { HISTORY_SAMPLES = 128, HISTORY_BANDS = RANK_COLOURS, MATRIX_BANDS = 16 };

typedef enum shed_cause { SHED_EXPIRED, SHED_NO_SLOT, SHED_NO_ROOM, SHED_LOST, SHED_CAUSES } shed_cause_t;

/* Counts are since the start, so that any sample can be left out. */
typedef struct sample {
  double seconds;
  uint64_t analysed[HISTORY_BANDS];
  uint64_t shed[SHED_CAUSES];
  float trust[HISTORY_BANDS]; /* the lowest in the band */
} sample_t;

typedef struct history {
  int ranks;
  uint32_t count;
  double gap;
  sample_t samples[HISTORY_SAMPLES + 1];
  uint64_t sent[MATRIX_BANDS][MATRIX_BANDS]; /* tiles, by home and worker */
} history_t;

/* The ranks in each of at most `bands` bands. */
static inline int band_size(int ranks, int bands) {
  return (ranks + bands - 1) / bands;
}

static inline int band_count(int ranks, int bands) {
  return band_size(ranks, band_size(ranks, bands));
}

sample_t history_sample(int ranks, const mfab_telemetry_t *agreed, double seconds);

void history_start(history_t *history, int ranks);
void history_add_decision(history_t *history, const mfab_decision_t *decision);
/* Returns the second at which the next sample is due. */
double history_add_sample(history_t *history, const mfab_telemetry_t *agreed, double seconds);

#endif
