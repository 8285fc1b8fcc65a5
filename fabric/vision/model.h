/* The background model and the four observers, in integers. The kernel and its CPU twin share all of it.
 *
 * A patch takes two passes over its cells. The survey fits the light and gauges the camera's shake;
 * plan_patch() draws the conclusions; the second pass judges each cell and learns from it. */
#ifndef MFAB_VISION_MODEL_H
#define MFAB_VISION_MODEL_H

#include "layout.h"

enum {
  /* Brightness is in levels, 128 to a grey step. */
  GREY = 128,
  WHITE = 255 * GREY,
  LEVELS_PER_SUM = GREY / (MFAB_VISION_CELL * MFAB_VISION_CELL),
  FIRST_SPREAD = 3 * GREY,
  THRESHOLD_FLOOR = 10 * GREY,
  FULL_EVIDENCE = 20 * GREY, /* a cell this far past its threshold counts fully, and no cell counts more */
  EVIDENCE_PER_MARK = 32,
  FULL_MARK = FULL_EVIDENCE / EVIDENCE_PER_MARK,

  /* Gains and rates are fractions of ONE. */
  FRACTION_BITS = 10,
  ONE = 1 << FRACTION_BITS,
  LEAST_GAIN = ONE * 2 / 5,
  MOST_GAIN = ONE * 5 / 2,
  BACKGROUND_RATE = ONE / 128,
  FOREGROUND_MEAN_RATE = ONE / 256,
  FOREGROUND_SPREAD_RATE = ONE / 512,
  ABSORBING_RATE = ONE / 12,
  SHAKE_ALLOWANCE = ONE * 7 / 16,
  MOST_HASTE = ONE / 2,

  /* A patch votes if its mean edge is this high, and for drift only above these flows and shakes. */
  VOTING_EDGE = 4 * GREY,
  DRIFTING_FLOW = ONE / 32,
  DRIFTING_SHAKE = SHAKE_ALLOWANCE / 14,
  FLOW_SHIFT = 5, /* so that a patch's squared steps fit 32 bits */

  /* A background with less variance than this, in squared sums, cannot tell a gain from an offset. */
  FLAT_VARIANCE = 160 * 160,
  FEWEST_FIT_CELLS = 8,

  /* Room around a patch's cells in a working array, so that any cell's neighbours can be loaded. */
  HALO = PATCH_SIDE,
  HALOED_CELLS = HALO + PATCH_CELLS + HALO,
};

typedef struct cell {
  int32_t mean;   /* the background; it may lie above WHITE, where the sensor clips */
  int32_t spread; /* twice the usual distance from the mean, plus 1 if the cell was foreground */
  int32_t recent; /* the average of the last few frames */
} cell_t;

/* From a cell to its neighbours in the patch. */
typedef struct steps {
  int32_t left;
  int32_t right;
  int32_t above;
  int32_t below;
} steps_t;

/* A cell in this frame. */
typedef struct sight {
  int32_t level;
  steps_t steps;
  int32_t background_edge;
  int32_t inside; /* all ones, or 0 for padding and excluded cells, whose level and state are always 0 */
} sight_t;

/* The first six are over the cells that were background, in cell sums; 256 squares of them fit 32 bits. */
typedef struct survey {
  uint32_t count;
  uint32_t mean;
  uint32_t level;
  uint32_t mean_mean;
  uint32_t mean_level;
  uint32_t level_level;
  uint32_t edges;
  uint32_t change_at_edges;
} survey_t;

typedef struct light {
  int32_t gain;
  int32_t offset;
} light_t;

typedef struct plan {
  light_t fitted;
  light_t adopted; /* the fitted light if it explains the patch, else no change */
  int32_t shake;   /* the share of an edge's height that is added to the threshold beside it */
  int32_t mean_rate;
  int32_t spread_rate;
  int32_t foreground_mean_rate;
  int32_t dither;
  int32_t haste;
  bool textured;
} plan_t;

typedef struct evidence {
  uint32_t moved;
  uint32_t unexplained;
  uint32_t novel;
  uint32_t edges_gained;
  uint32_t edges_lost;
  int32_t flow_x; /* the change since the last frames times the slope, and the squared slope */
  int32_t flow_y;
  int32_t slopes;
} evidence_t;

VISION_INLINE int32_t magnitude(int32_t value) {
  return value < 0 ? -value : value;
}

/* One IEEE division gives the same bits everywhere, and takes a GPU far less than one of integers. */
VISION_INLINE int32_t quotient(float dividend, float divisor) {
  return (int32_t)(dividend / divisor);
}

VISION_INLINE int32_t inside_at_first(const camera_t *camera, const patch_t *patch, int32_t cell) {
  return -(int32_t)(cell_column(patch, cell) < patch->columns &&
                    (!camera->included || camera->included[cell_in_frame(camera, patch, cell)]));
}

VISION_INLINE int32_t inside_mask(const patch_t *patch, int32_t spread) {
  return -(int32_t)(patch->solid | (spread != 0));
}

/* Masks in place of branches let the CPU's loops vectorise. */
VISION_INLINE steps_t steps_at(const uint16_t *levels, const patch_t *patch, int32_t cell, int32_t inside) {
  int32_t stride = 1 << patch->log_stride;
  int32_t column = cell_column(patch, cell);
  int32_t centre = levels[cell];
  steps_t steps = {(levels[cell - 1] - centre) & inside & -(int32_t)(column > 0),
                   (levels[cell + 1] - centre) & inside & -(int32_t)(column + 1 < patch->columns),
                   (levels[cell - stride] - centre) & inside & -(int32_t)(cell >= stride),
                   (levels[cell + stride] - centre) & inside &
                       -(int32_t)(cell + stride < patch_cells(patch))};
  return steps;
}

VISION_INLINE int32_t edge_of(steps_t steps) {
  return greatest(greatest(magnitude(steps.left), magnitude(steps.right)),
                  greatest(magnitude(steps.above), magnitude(steps.below)));
}

VISION_INLINE cell_t first_cell(int32_t level, int32_t inside) {
  cell_t cell = {level & inside, (2 * FIRST_SPREAD) & inside, level & inside};
  return cell;
}

/* The background as the sensor would show it. */
VISION_INLINE int32_t visible(int32_t mean) {
  return least(mean, WHITE);
}

VISION_INLINE void survey_cell(survey_t *survey, cell_t cell, sight_t sight) {
  uint32_t counts = (uint32_t)(sight.inside & ((cell.spread & 1) - 1));
  uint32_t mean = ((uint32_t)visible(cell.mean) / LEVELS_PER_SUM) & counts;
  uint32_t level = ((uint32_t)sight.level / LEVELS_PER_SUM) & counts;
  survey->count += counts & 1;
  survey->mean += mean;
  survey->level += level;
  survey->mean_mean += mean * mean;
  survey->mean_level += mean * level;
  survey->level_level += level * level;
  survey->edges += (uint32_t)sight.background_edge;
  survey->change_at_edges +=
      (uint32_t)least(magnitude(sight.level - visible(cell.mean)), sight.background_edge);
}

/* Least squares for level = gain * mean + offset, drawn towards a pure gain where the background is flat.
 * True when that explains four fifths of the squared change. Where no light can, `*light` stays as it is. */
VISION_INLINE bool fit_light(const survey_t *survey, light_t *light) {
  int64_t count = survey->count;
  int64_t mean = survey->mean;
  int64_t level = survey->level;
  /* All of these are count * count times too large. */
  int64_t mean_variance = count * survey->mean_mean - mean * mean;
  int64_t level_variance = count * survey->level_level - level * level;
  int64_t covariance = count * survey->mean_level - mean * level;
  int64_t flat = count * count * FLAT_VARIANCE;
  /* Light keeps a texture, where an object that fills the patch covers it. */
  if (3 * covariance + flat / 4 < mean_variance)
    return false;

  uint32_t dark = survey->count * (GREY / LEVELS_PER_SUM);
  int64_t pure_gain = quotient((float)((survey->level + dark) * ONE), (float)(survey->mean + dark));
  light->gain = clamp(quotient((float)(covariance * ONE + flat * pure_gain), (float)(mean_variance + flat)),
                      LEAST_GAIN, MOST_GAIN);
  int64_t gain = light->gain;
  light->offset = quotient((float)(int32_t)(((level * ONE - gain * mean) * LEVELS_PER_SUM) >> FRACTION_BITS),
                           (float)survey->count);

  int64_t before = level_variance + mean_variance - 2 * covariance + (level - mean) * (level - mean);
  int64_t after = level_variance + ((gain * gain * mean_variance) >> (2 * FRACTION_BITS)) -
                  ((2 * gain * covariance) >> FRACTION_BITS);
  return before > 0 && 5 * after < before;
}

/* While more than 3/8 of the voters see drift, the background is out of date, and haste builds up. */
VISION_INLINE int32_t next_haste(int32_t haste, poll_t poll) {
  int32_t ayes = quotient((float)((uint32_t)(poll >> 32) * 64), (float)((uint32_t)poll + 1));
  return least(haste * 29 / 32 + greatest(ayes - 24, 0) * (ONE / 128), MOST_HASTE);
}

VISION_INLINE plan_t plan_patch(const survey_t *survey, const patch_t *patch, patch_history_t history,
                                poll_t last_poll) {
  const light_t unchanged = {ONE, 0};
  plan_t plan;
  plan.fitted = plan.adopted = unchanged;
  /* Where objects cover most of a patch, a fit would describe them and not the light. */
  int32_t count = (int32_t)survey->count;
  if (count >= FEWEST_FIT_CELLS && 2 * count > patch->columns * patch->rows &&
      fit_light(survey, &plan.fitted))
    plan.adopted = plan.fitted;
  /* Shake, zoom and wind change every edge a little; an object changes a few cells a lot. */
  plan.shake = quotient((float)(survey->change_at_edges * SHAKE_ALLOWANCE), (float)(survey->edges + GREY));
  plan.textured = (int32_t)survey->edges > VOTING_EDGE * patch->columns * patch->rows;
  plan.haste = next_haste(history.haste, last_poll);
  plan.mean_rate = BACKGROUND_RATE + plan.haste;
  plan.spread_rate = BACKGROUND_RATE + plan.haste / 4;
  plan.foreground_mean_rate =
      (history.absorbing ? ABSORBING_RATE : FOREGROUND_MEAN_RATE) + plan.haste * 3 / 4;
  if (history.age < ONE / BACKGROUND_RATE) { /* a young model is the plain average of what it has seen */
    plan.mean_rate = greatest(plan.mean_rate, ONE / (history.age + 1));
    plan.spread_rate = greatest(plan.spread_rate, ONE / (history.age + 3));
  }
  /* Steps below one level would round to nothing, so the rounding point moves by the golden ratio. */
  plan.dither = (history.age * 633) & (ONE - 1);
  return plan;
}

VISION_INLINE int32_t relight(int32_t level, light_t light, int32_t inside, int32_t most) {
  return clamp(((level * light.gain) >> FRACTION_BITS) + light.offset, 0, most) & inside;
}

VISION_INLINE uint32_t excess(int32_t distance, int32_t threshold) {
  return (uint32_t)clamp(distance - threshold, 0, FULL_EVIDENCE);
}

VISION_INLINE int32_t learning_step(int32_t error, int32_t rate, const plan_t *plan) {
  return (error * rate + plan->dither) >> FRACTION_BITS;
}

VISION_INLINE void add_evidence(evidence_t *sum, const evidence_t *cell) {
  sum->moved += cell->moved;
  sum->unexplained += cell->unexplained;
  sum->novel += cell->novel;
  sum->edges_gained += cell->edges_gained;
  sum->edges_lost += cell->edges_lost;
  sum->flow_x += cell->flow_x;
  sum->flow_y += cell->flow_y;
  sum->slopes += cell->slopes;
}

VISION_INLINE int32_t mark_of(uint32_t marks, int observer) {
  return (int32_t)(marks >> 8 * observer & 0x7f);
}

/* A cell's evidence for the crops, with a byte for each observer. */
VISION_INLINE uint32_t next_marks(uint32_t last, const evidence_t *cell) {
  int32_t moved = greatest((int32_t)(cell->moved / EVIDENCE_PER_MARK), mark_of(last, MFAB_VISION_MOTION) / 2);
  return (uint32_t)moved << 8 * MFAB_VISION_MOTION |
         cell->unexplained / EVIDENCE_PER_MARK << 8 * MFAB_VISION_LIGHT |
         cell->novel / EVIDENCE_PER_MARK << 8 * MFAB_VISION_NOVELTY |
         cell->edges_gained / EVIDENCE_PER_MARK << 8 * MFAB_VISION_CONFLICT;
}

/* Gives the cell's evidence, and returns its next state. */
VISION_INLINE cell_t judge_cell(evidence_t *evidence, const plan_t *plan, cell_t cell, sight_t sight) {
  int32_t spread = cell.spread >> 1;
  int32_t threshold =
      ((9 * spread) >> 2) + THRESHOLD_FLOOR + ((plan->shake * sight.background_edge) >> FRACTION_BITS);
  int32_t mean = relight(cell.mean, plan->adopted, sight.inside, UINT16_MAX);
  int32_t recent = relight(cell.recent, plan->adopted, sight.inside, WHITE);
  int32_t error = sight.level - visible(mean);
  int32_t new_edge =
      (3 * (edge_of(sight.steps) - ((sight.background_edge * plan->fitted.gain) >> FRACTION_BITS))) >> 1;

  evidence->moved = excess(magnitude(sight.level - recent), threshold);
  evidence->unexplained =
      excess(magnitude(sight.level - relight(cell.mean, plan->fitted, sight.inside, WHITE)), threshold);
  evidence->novel = excess(magnitude(error), threshold);
  evidence->edges_gained = excess(new_edge, threshold);
  evidence->edges_lost = excess(-new_edge, threshold);
  int32_t change = (sight.level - recent) >> FLOW_SHIFT;
  int32_t slope_x = (sight.steps.right - sight.steps.left) >> FLOW_SHIFT;
  int32_t slope_y = (sight.steps.below - sight.steps.above) >> FLOW_SHIFT;
  evidence->flow_x = slope_x * change;
  evidence->flow_y = slope_y * change;
  evidence->slopes = slope_x * slope_x + slope_y * slope_y;

  /* Foreground is learnt slowly, and its pull on the spread is bounded, so passers-by do not blind a cell. */
  int32_t foreground = magnitude(error) > threshold;
  int32_t spread_error = least(magnitude(error), (3 * threshold) >> 2) - spread;
  cell_t next;
  next.mean = mean + learning_step(error, foreground ? plan->foreground_mean_rate : plan->mean_rate, plan);
  spread +=
      learning_step(spread_error, foreground ? (int32_t)FOREGROUND_SPREAD_RATE : plan->spread_rate, plan);
  next.spread = (2 * greatest(spread, 1) + foreground) & sight.inside;
  next.recent = (recent + sight.level) >> 1;
  return next;
}

/* Never 0 again, and it keeps the dither's period. */
VISION_INLINE uint16_t next_age(uint16_t age) {
  return (uint16_t)(age + 1 == 2 * ONE ? (int32_t)ONE : age + 1);
}

/* Motion and edges mark only an object's outline, and the fitted light takes a part of it, so those count
 * more. */
VISION_INLINE uint32_t scaled(uint32_t evidence, int observer) {
  return observer == MFAB_VISION_MOTION    ? 2 * evidence
         : observer == MFAB_VISION_NOVELTY ? evidence
                                           : 3 * evidence / 2;
}

VISION_INLINE int32_t flow_of(int32_t product, int32_t slopes) {
  return clamp(quotient((float)product, (float)(slopes + ONE) * (1.0F / (float)ONE)), -8 * ONE, 8 * ONE);
}

/* A pan or a zoom keeps its direction from frame to frame. Shake, foliage and water turn back. */
VISION_INLINE poll_t vote(patch_history_t *history, const plan_t *plan, const evidence_t *evidence) {
  int32_t x = flow_of(evidence->flow_x, evidence->slopes);
  int32_t y = flow_of(evidence->flow_y, evidence->slopes);
  history->flow_x = (int16_t)(history->flow_x + (x - history->flow_x) / 4);
  history->flow_y = (int16_t)(history->flow_y + (y - history->flow_y) / 4);
  history->flow = (uint16_t)(history->flow + (magnitude(x) + magnitude(y) - history->flow) / 4);
  int32_t steady = magnitude(history->flow_x) + magnitude(history->flow_y);
  bool drifts = plan->shake > DRIFTING_SHAKE && steady >= DRIFTING_FLOW && 8 * steady >= 7 * history->flow;
  return plan->textured ? (poll_t)drifts << 32 | 1 : 0;
}

/* What a tile's patches add up to. */
typedef struct verdict {
  uint32_t totals[MFAB_VISION_OBSERVERS];
  poll_t votes;
} verdict_t;

/* Adds a patch to its tile's verdict, and returns its next history. */
VISION_INLINE patch_history_t conclude_patch(verdict_t *verdict, const plan_t *plan,
                                             const evidence_t *evidence, patch_history_t history) {
  patch_history_t next = history;
  next.age = next_age(history.age);
  next.haste = (uint16_t)plan->haste;
  next.motion = (uint32_t)greatest((int32_t)evidence->moved, (int32_t)(history.motion / 2));
  /* A change that lies still and has wiped out edges is what an object left behind, or a new view. */
  bool still = 16 * evidence->moved <= evidence->novel;
  next.absorbing = still && (history.absorbing || 8 * evidence->edges_lost >= evidence->edges_gained);
  int32_t conflict = greatest((int32_t)evidence->edges_gained - (int32_t)(evidence->edges_lost / 4), 0);
  verdict->totals[MFAB_VISION_MOTION] += scaled(next.motion, MFAB_VISION_MOTION);
  verdict->totals[MFAB_VISION_LIGHT] += scaled(evidence->unexplained, MFAB_VISION_LIGHT);
  verdict->totals[MFAB_VISION_NOVELTY] += scaled(evidence->novel, MFAB_VISION_NOVELTY);
  verdict->totals[MFAB_VISION_CONFLICT] += scaled((uint32_t)conflict, MFAB_VISION_CONFLICT);
  verdict->votes += vote(&next, plan, evidence);
  return next;
}

/* e / (e + h) for evidence e, where h is 64 grey levels for each cell of the tile's side: it tells small
 * objects from none in any tile, and still ranks large ones. The 16-bit result is exact as a float. */
VISION_INLINE float score_of(uint32_t total, uint32_t side) {
  const uint32_t full_score = 1U << 16;
  uint32_t half = 128 * side;
  uint32_t rest = half * full_score / (total / (GREY / 2) + half);
  return (float)(full_score - rest) * (1.0F / (float)full_score);
}

VISION_INLINE bool is_hidden(const camera_t *camera, uint32_t tile) {
  return camera->visible && tile < camera->tiles && !camera->visible[tile];
}

/* The scores are left as they are. */
VISION_INLINE void address_record(mfab_signal_t *record, const camera_t *camera, uint32_t round,
                                  uint32_t first_tile) {
  record->round = round;
  record->producer = camera->producer;
  record->first_tile = first_tile;
  record->tiles = (uint16_t)least(TILES_PER_RECORD, (int32_t)(camera->tiles - first_tile));
  record->first_observer = 0;
  record->observers = MFAB_VISION_OBSERVERS;
}

#endif
