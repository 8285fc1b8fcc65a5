/* Charts over the time of a run or its last minutes, as SVG. */
#ifndef MAILFAB_OUTPUTS_CHART_H
#define MAILFAB_OUTPUTS_CHART_H

#include "launch/output.h"
#include "launch/site/outputs/history.h"
#include "launch/site/outputs/words.h"

typedef struct chart {
  const char *id;
  const char *title;
  const char *unit;
  bool stacked; /* each value holds from the time before until its own; otherwise lines join values up to 1 */
  uint32_t points;
  int series;
  double seconds[HISTORY_SAMPLES + 1];
  double values[HISTORY_SAMPLES + 1][HISTORY_BANDS];
  pixel_t colours[HISTORY_BANDS];
  char names[HISTORY_BANDS][32];
  double window; /* above 0 for a small chart of these last seconds, which ends now */
  bool holds_durations;
} chart_t;

/* These give the chart a series for each band of ranks, or for each cause of shedding. */
void chart_name_ranks(chart_t *chart, int ranks);
void chart_name_shed_causes(chart_t *chart);
/* The ranks in one of at most `bands` bands. */
words_t band_words(int ranks, int bands, int band);

void chart_write(const chart_t *chart, output_t *to);
/* A small square of the colour. */
void chart_write_swatch(pixel_t colour, output_t *to);

#endif
