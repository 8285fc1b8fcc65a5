/* The background model of a patch, in integers. The kernel and its CPU twin share all of it.
 *
 * A patch takes two passes over its cells. The survey fits the light and gauges the camera's shake;
 * plan_patch() draws the conclusions; the second pass judges each cell and learns from it. verdict.h then
 * turns the evidence into the four observers' scores. */
#ifndef MFAB_VISION_MODEL_H
#define MFAB_VISION_MODEL_H

#include "conditions.h"

enum {
  FIRST_SPREAD = GREY / 2,
  STREAK_BITS = 2,

  LEAST_GAIN = ONE * 2 / 5,
  MOST_GAIN = ONE * 5 / 2,
  FEWEST_FIT_CELLS = 8,
  STEADY_RESIDUE = ONE * 3 / 7, /* the most of the squared change that a light may leave */
  WARY_RESIDUE = ONE * 4 / 7,
  SHAKE_ALLOWANCE = 47 * PERCENT,
  COVER_PER_OUTLINE = ONE * 3 / 2,
  FLOW_SHIFT = 5, /* so that a patch's squared steps fit 32 bits */

  /* A dark patch has a margin of this share of its brightness above black. */
  BLACK = 12 * GREY,
  MID_GREY = WHITE / 2, /* stands in where no cell was background */
  MARGIN_PER_BRIGHTNESS = ONE * 27 / 256,

  /* A threshold takes this many spreads, and more where the whole patch is restless, as foliage is. */
  LEAST_SPREADS = ONE * 33 / 16,
  MOST_SPREADS = 4 * ONE,
  SPREADS_PER_UNREST = ONE * 9 / 16,
};

typedef struct cell {
  int32_t mean; /* the background; it may lie above WHITE, where the sensor clips */
  int32_t
      spread; /* the usual distance from the mean, above the streak of frames in which it was foreground */
  int32_t recent; /* the average of the last few frames */
  int32_t tint;   /* the background's, plus 1 if the last frame's differed */
} cell_t;

/* What a cell's four neighbours show. One that lies outside the patch counts as level with it. */
typedef struct relief {
  int32_t edge;   /* the largest step to any of them */
  int32_t across; /* from the left one to the right */
  int32_t down;
  int32_t peak; /* the sum of the steps down to them */
} relief_t;

/* A cell in this frame. */
typedef struct sight {
  int32_t level;
  relief_t relief;
  int32_t background_edge;
  int32_t inside; /* all ones, or 0 for padding and excluded cells, whose level and state are always 0 */
  int32_t tint;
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
  uint32_t spreads;
} survey_t;

typedef struct light {
  int32_t gain;
  int32_t offset;
} light_t;

/* Whether a light explains a patch's change. A large change of a flat patch may as well be a flat object. */
typedef enum fit { FIT_POOR, FIT_DOUBTFUL, FIT_SOUND } fit_t;

typedef struct plan {
  light_t fitted;
  light_t adopted; /* the fitted light if it explains the patch, else no change */
  fit_t fit;
  int32_t shake;
  int32_t allowance; /* the share of an edge's height that is added to the threshold beside it */
  int32_t margin;
  int32_t spreads; /* how many of its spreads a cell adds to that */
  int32_t full;    /* a cell this far past its threshold counts fully, and no cell counts more */
  int32_t noise_limit;
  int32_t tint_margin;
  int32_t lasting_streak;
  uint32_t fleeting_streak; /* the longest that can be told from a longer one */
  rates_t rates;
} plan_t;

/* In levels past the threshold. */
typedef struct evidence {
  uint32_t moved;
  uint32_t unexplained;
  uint32_t novel;
  uint32_t brief;    /* the part of that which is bright, and has only just come */
  uint32_t strands;  /* the part that is bright and thin */
  uint32_t coloured; /* and the part that only colour shows */
  int32_t fleeting;  /* what has gone as soon as it came: bright less dark, so that shake cancels out */
  uint32_t edges_gained;
  uint32_t edges_lost;
  uint32_t noise; /* the change since the last frames, bounded so that objects add little */
  uint32_t tint_noise;
  int32_t flow_x; /* that change times the slope, and the squared slope */
  int32_t flow_y;
  int32_t slopes;
} evidence_t;

VISION_INLINE int32_t magnitude(int32_t value) {
  return value < 0 ? -value : value;
}

VISION_INLINE int32_t inside_at_first(const camera_t *camera, const patch_t *patch, int32_t cell) {
  return -(int32_t)(cell_column(patch, cell) < patch->columns &&
                    (!camera->included || camera->included[cell_in_frame(camera, patch, cell)]));
}

VISION_INLINE int32_t inside_mask(const patch_t *patch, int32_t spread) {
  return -(int32_t)(patch->solid | (spread != 0));
}

VISION_INLINE cell_t first_cell(int32_t level, int32_t inside) {
  cell_t cell = {level & inside, (FIRST_SPREAD << STREAK_BITS) & inside, level & inside, 0};
  return cell;
}

/* The background as the sensor would show it. */
VISION_INLINE int32_t visible(int32_t mean) {
  return least(mean, WHITE);
}

/* The foreground is left out of the fit, unless the patch `refits`. */
VISION_INLINE void survey_cell(survey_t *survey, cell_t cell, sight_t sight, bool refits) {
  uint32_t counts = (uint32_t)(sight.inside & -(int32_t)((cell.spread & (refits ? 0 : MOST_STREAK)) == 0));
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
  survey->spreads += (uint32_t)cell.spread;
}

/* Least squares for level = gain * mean + offset, drawn towards a pure gain where the background varies by
 * less than the margin. Where no light can explain the change, `*light` stays as it is. */
VISION_INLINE fit_t fit_light(const survey_t *survey, const conditions_t *conditions, light_t *light) {
  int32_t margin = conditions->margin;
  int64_t count = survey->count;
  int64_t mean = survey->mean;
  int64_t level = survey->level;
  /* All of these are count * count times too large. */
  int64_t mean_variance = count * survey->mean_mean - mean * mean;
  int64_t level_variance = count * survey->level_level - level * level;
  int64_t covariance = count * survey->mean_level - mean * level;
  int64_t flat =
      (int64_t)(survey->count * survey->count) * (margin * margin / (LEVELS_PER_SUM * LEVELS_PER_SUM));
  /* Light keeps a texture, where an object that fills the patch covers it. */
  if (3 * covariance + flat / 4 < mean_variance)
    return FIT_POOR;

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
  /* Where the light has been steady, a faint change of a whole patch is more likely a flat object. */
  if (before <= 0 ||
      after * ONE >= before * (STEADY_RESIDUE + times(WARY_RESIDUE - STEADY_RESIDUE, conditions->wariness)))
    return FIT_POOR;
  return before * (ONE / 4) < flat * conditions->wariness || 4 * after < level_variance ? FIT_SOUND
                                                                                        : FIT_DOUBTFUL;
}

VISION_INLINE plan_t plan_patch(const survey_t *survey, const patch_t *patch, const patch_history_t *history,
                                const conditions_t *conditions) {
  const light_t unchanged = {ONE, 0};
  int32_t count = (int32_t)survey->count;
  int32_t cells = patch->columns * patch->rows;
  plan_t plan;
  plan.fitted = unchanged;
  plan.fit =
      count >= FEWEST_FIT_CELLS && 4 * count > cells ? fit_light(survey, conditions, &plan.fitted) : FIT_POOR;
  /* Cells that have just been absorbed mislead the fit. A light that the whole camera has seen is beyond
   * doubt. */
  if (plan.fit != FIT_POOR && (conditions->relit || history->absorbing))
    plan.fit = conditions->relit ? FIT_SOUND : FIT_POOR;
  plan.adopted = plan.fit == FIT_SOUND ? plan.fitted : unchanged;
  /* Shake, zoom and wind change every edge. */
  plan.shake = quotient((float)(survey->change_at_edges * SHAKE_ALLOWANCE), (float)(survey->edges + GREY));
  /* So does an object that covers the patch, but that has shown its outline. */
  int32_t covered = quotient((float)(history->outline * COVER_PER_OUTLINE), (float)(cells * FULL_EVIDENCE));
  plan.allowance = times(plan.shake, clamp(ONE - covered, conditions->least_allowance, ONE));
  /* In a pan or a zoom, edges say where a cell will change; its spread tells of another place. */
  plan.allowance += times(plan.allowance, conditions->more_allowance);

  int32_t brightness = quotient((float)(survey->level * LEVELS_PER_SUM + MID_GREY), (float)(count + 1));
  int32_t wary_margin = clamp(times(brightness - BLACK, MARGIN_PER_BRIGHTNESS), conditions->least_margin,
                              conditions->wary_margin);
  int32_t margin = least(wary_margin, conditions->margin);
  plan.margin = times(margin, conditions->caution);
  plan.full = times(margin, ONE * 7 / 8 + 2 * conditions->drift);
  int32_t unrest =
      quotient((float)(survey->spreads >> STREAK_BITS) * SPREADS_PER_UNREST, (float)(cells * plan.full));
  plan.spreads = least(LEAST_SPREADS + unrest, MOST_SPREADS) - 2 * conditions->drift;
  plan.noise_limit = conditions->least_margin / 2;
  plan.tint_margin = wary_margin * 5 / 16 + history->tint_noise * 4 + GREY;
  plan.lasting_streak = conditions->lasting_streak;
  plan.fleeting_streak = (uint32_t)least(plan.lasting_streak, MOST_STREAK - 1);
  plan.rates = conditions->rates;
  if (history->absorbing)
    plan.rates.foreground = conditions->absorbing_rate;
  return plan;
}

VISION_INLINE int32_t relight(int32_t level, light_t light, int32_t inside, int32_t most) {
  return clamp(times(level, light.gain) + light.offset, 0, most) & inside;
}

VISION_INLINE uint32_t excess(int32_t distance, int32_t threshold, const plan_t *plan) {
  return (uint32_t)clamp(distance - threshold, 0, plan->full);
}

VISION_INLINE int32_t learning_step(int32_t error, int32_t rate, const plan_t *plan) {
  return (error * rate + plan->rates.dither) >> RATE_BITS;
}

VISION_INLINE void add_evidence(evidence_t *sum, const evidence_t *cell) {
  sum->moved += cell->moved;
  sum->unexplained += cell->unexplained;
  sum->novel += cell->novel;
  sum->brief += cell->brief;
  sum->strands += cell->strands;
  sum->fleeting += cell->fleeting;
  sum->coloured += cell->coloured;
  sum->edges_gained += cell->edges_gained;
  sum->edges_lost += cell->edges_lost;
  sum->noise += cell->noise;
  sum->tint_noise += cell->tint_noise;
  sum->flow_x += cell->flow_x;
  sum->flow_y += cell->flow_y;
  sum->slopes += cell->slopes;
}

/* Adds to the evidence where colour says more than brightness has, and returns the cell's next tint. A
 * restless cell, and a strong colour, vary more. */
VISION_INLINE int32_t judge_tint(evidence_t *evidence, const plan_t *plan, cell_t cell, sight_t sight) {
  /* A change of light scales a colour's strength with it, or less, or not at all. */
  int32_t before = (cell.tint & ~1) - NEUTRAL;
  int32_t relit = times(before, plan->adopted.gain);
  int32_t strength = clamp(sight.tint - NEUTRAL, least(before, relit), greatest(before, relit));
  int32_t error = (sight.tint - NEUTRAL - strength) & sight.inside;
  int32_t threshold = plan->tint_margin + (cell.spread >> STREAK_BITS) + magnitude(strength) * 3 / 16;
  int32_t seen = (int32_t)excess(4 * magnitude(error), 4 * threshold, plan);
  evidence->tint_noise = (uint32_t)least(magnitude(error), plan->tint_margin);
  evidence->coloured = (uint32_t)greatest(seen - (int32_t)evidence->novel, 0);
  evidence->novel += evidence->coloured;
  evidence->unexplained = (uint32_t)greatest((int32_t)evidence->unexplained, seen);
  evidence->moved = (uint32_t)greatest((int32_t)evidence->moved, cell.tint & 1 ? 0 : seen);
  int32_t step = learning_step(error >> 1, seen > 0 ? plan->rates.foreground : plan->rates.background, plan);
  return (((NEUTRAL + strength + 1) & ~1) + 2 * step + (seen > 0)) & sight.inside;
}

/* Foreground pulls on the spread slowly and with a bound, so passers-by do not blind a cell. Whatever sways
 * comes back often, and each onset pulls harder. A road is quiet between its cars, and foliage never is. */
VISION_INLINE int32_t next_spread(const plan_t *plan, int32_t spread_and_streak, int32_t distance,
                                  int32_t change, int32_t threshold) {
  int32_t spread = spread_and_streak >> STREAK_BITS;
  int32_t streak = spread_and_streak & MOST_STREAK;
  bool foreground = distance > threshold;
  bool quiet = greatest(distance, change) < plan->full * 5 / 32;
  int32_t foreground_rate = streak ? plan->rates.foreground_spread : (int32_t)ONSET_SPREAD_RATE;
  int32_t background_rate = quiet ? plan->rates.quiet_spread : plan->rates.spread;
  spread += learning_step(least(distance, threshold >> 1) - spread,
                          foreground ? foreground_rate : background_rate, plan);
  return (clamp(spread, 1, UINT16_MAX >> STREAK_BITS) << STREAK_BITS) +
         (foreground ? least(streak + 1, MOST_STREAK) : 0);
}

/* Gives the cell's evidence, and returns its next state. */
VISION_INLINE cell_t judge_cell(evidence_t *evidence, const plan_t *plan, cell_t cell, sight_t sight,
                                bool tinted) {
  int32_t threshold =
      plan->margin +
      (((cell.spread >> STREAK_BITS) * plan->spreads + sight.background_edge * plan->allowance) >>
       FRACTION_BITS);
  int32_t mean = relight(cell.mean, plan->adopted, sight.inside, UINT16_MAX);
  int32_t recent = relight(cell.recent, plan->adopted, sight.inside, WHITE);
  int32_t error = sight.level - visible(mean);
  int32_t change = sight.level - recent;
  int32_t residue = magnitude(sight.level - relight(cell.mean, plan->fitted, sight.inside, WHITE));
  int32_t new_edge = (3 * (sight.relief.edge - times(sight.background_edge, plan->fitted.gain))) >> 1;

  evidence->moved = excess(2 * magnitude(change), threshold, plan);
  evidence->unexplained = excess(residue, threshold, plan);
  evidence->novel = excess(magnitude(error), threshold, plan);
  int32_t streak = cell.spread & MOST_STREAK;
  uint32_t bright = excess(error, threshold, plan);
  evidence->brief = bright & -(uint32_t)(streak < plan->lasting_streak);
  evidence->strands = bright & -(uint32_t)(2 * sight.relief.peak > error);
  int32_t gone =
      -(int32_t)(((uint32_t)(streak - 1) < plan->fleeting_streak) & (magnitude(error) <= threshold));
  evidence->fleeting = (change < 0 ? (int32_t)evidence->moved : -(int32_t)evidence->moved) & gone;
  evidence->edges_gained = excess(new_edge, threshold, plan);
  evidence->edges_lost = excess(-new_edge, threshold, plan);
  evidence->noise = (uint32_t)least(magnitude(change), plan->noise_limit);
  evidence->coloured = evidence->tint_noise = 0;
  int32_t slope_x = sight.relief.across >> FLOW_SHIFT;
  int32_t slope_y = sight.relief.down >> FLOW_SHIFT;
  evidence->flow_x = slope_x * (change >> FLOW_SHIFT);
  evidence->flow_y = slope_y * (change >> FLOW_SHIFT);
  evidence->slopes = slope_x * slope_x + slope_y * slope_y;

  /* Foreground that still stirs is hardly learnt, or dense traffic would tinge the road. */
  int32_t foreground_rate =
      magnitude(change) > plan->full / 4 ? plan->rates.stirring : plan->rates.foreground;
  cell_t next;
  next.mean =
      mean +
      learning_step(error, magnitude(error) > threshold ? foreground_rate : plan->rates.background, plan);
  next.spread = next_spread(plan, cell.spread, magnitude(error), magnitude(change), threshold) & sight.inside;
  next.recent = recent + ((change * plan->rates.recent) >> RATE_BITS);
  next.tint = tinted ? judge_tint(evidence, plan, cell, sight) : 0;
  return next;
}

#endif
