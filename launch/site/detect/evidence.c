#include "launch/site/detect/evidence.h"

#define HOT_SCORE 0.3F
#define MOVING_SCORE 0.1F

/* Whether the weighted lower median of the scores is above `bar`. */
static bool most_are_above(const float *scores, const float *weights, float bar) {
  float lead = 0;
  for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    lead += scores[observer] > bar ? weights[observer] : -weights[observer];
  return lead > 0;
}

static uint8_t flags_of(const float *scores, const float *weights) {
  if (scores[0] < 0)
    return CELL_MASKED;
  if (greater(greater(scores[0], scores[1]), greater(scores[2], scores[3])) <= MFAB_VISION_MIN_SCORE ||
      !most_are_above(scores, weights, MFAB_VISION_MIN_SCORE))
    return 0;
  return CELL_WARM | (most_are_above(scores, weights, HOT_SCORE) ? CELL_HOT : 0) |
         (scores[MFAB_VISION_MOTION] > MOVING_SCORE ? CELL_MOVING : 0);
}

void evidence_hear(evidence_t *evidence, const mfab_signal_t *signal, const float *weights) {
  _Static_assert(MFAB_VISION_OBSERVERS == 4, "flags_of reads four scores");
  uint8_t *cells = evidence->cells + signal->first_tile;
  for (uint32_t tile = 0; tile < signal->tiles; tile++)
    cells[tile] = flags_of(signal->scores + tile * MFAB_VISION_OBSERVERS, weights);
}

float evidence_share(const evidence_t *evidence, area_t area, uint8_t flag) {
  span_t span = grid_span(evidence->grid, area);
  uint32_t count = 0;
  for (uint32_t row = span.row; row < span.end_row; row++)
    for (uint32_t column = span.column; column < span.end_column; column++)
      count += (evidence->cells[row * evidence->grid.columns + column] & flag) != 0;
  return count > 0 ? (float)count / (float)((span.end_row - span.row) * (span.end_column - span.column)) : 0;
}
