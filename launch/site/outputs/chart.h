/* Charts over the time of a run, as SVG. */
#ifndef MAILFAB_OUTPUTS_CHART_H
#define MAILFAB_OUTPUTS_CHART_H

#include "launch/output.h"
#include "launch/site/outputs/history.h"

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
} chart_t;

void chart_write(const chart_t *chart, output_t *to);
/* A small square of the colour. */
void chart_write_swatch(pixel_t colour, output_t *to);

#endif
