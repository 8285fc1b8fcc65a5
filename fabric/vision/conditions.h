/* What holds for a whole camera: its contrast and noise, clutter, drift, and changes of the whole picture.
 *
 * Every patch adds to its camera's poll. Before the next frame, begin_frame() draws the conclusions, so they
 * come a frame late. The kernels and their CPU twins share all of it. */
#ifndef MFAB_VISION_CONDITIONS_H
#define MFAB_VISION_CONDITIONS_H

#include "layout.h"

enum {
  /* Gains and shares are fractions of ONE, and rates of learning are fractions of AT_ONCE. */
  FRACTION_BITS = 10,
  ONE = 1 << FRACTION_BITS,
  PERCENT = ONE / 100,
  RATE_BITS = 14,
  AT_ONCE = 1 << RATE_BITS,

  FULL_EVIDENCE = 160, /* of one cell */

  /* The margin sets the part of a cell's threshold that the cell has not learnt itself. It follows the
   * picture's contrast, and stays above its noise. It is lower while the light and the camera are steady. */
  DAYLIGHT_MARGIN = 10 * GREY,
  STEADY_MARGIN = 4 * GREY,
  LEAST_MARGIN = GREY,
  MARGIN_PER_CONTRAST = ONE / 4,
  MARGIN_PER_NOISE = 4 * ONE,
  NOISE_RATE = AT_ONCE / 8,

  /* As this share of the picture is relit or shaken, wariness rises from none to full. */
  STEADY_SHARE = ONE / 64,
  UNSTEADY_SHARE = ONE / 32,
  UNSTEADY_RATE = AT_ONCE / 40,

  /* As the fleeting share of the evidence rises from calm to cluttered, brief evidence stops counting. */
  CALM_SHARE = 9 * PERCENT,
  CLUTTERED_SHARE = 20 * PERCENT,
  LEAST_BRIEF_WEIGHT = ONE / 32,
  CLUTTER_RATE = AT_ONCE / 8,
  MOST_STREAK = 3,

  DRIFTING_SHARE = 48 * PERCENT, /* of the textured patches */
  HASTE_PER_DRIFT = 100,
  HASTE_RATE = AT_ONCE * 3 / 32,
  MOST_HASTE = AT_ONCE / 2,

  /* Shares of the picture that is novel or relit, and of the textured patches that are newly shaken. */
  JUMP_SHARE = 6 * PERCENT,
  RELIT_SHARE = ONE * 3 / 16,
  SWING_SHARE = 3 * PERCENT,
  OVERRUN_SHARE = 30 * PERCENT,
  SWING_SHAKEN_SHARE = 62 * PERCENT,
  MUTED_GAIN = ONE / 32,

  /* Each of these is for a beat. */
  BACKGROUND_RATE = AT_ONCE / 85,
  FOREGROUND_RATE = AT_ONCE / 280,
  STIRRING_RATE = AT_ONCE / 1024,
  ABSORBING_RATE = AT_ONCE / 12,
  SPREAD_RATE = AT_ONCE / 100,
  FOREGROUND_SPREAD_RATE = AT_ONCE / 464,
  QUIET_SPREAD_RATE = AT_ONCE / 5,
  RECENT_RATE = AT_ONCE * 3 / 8,
  MOTION_RATE = AT_ONCE * 3 / 4,
  HISTORY_RATE = AT_ONCE / 4,
  STRAND_RATE = AT_ONCE / 85,

  ONSET_SPREAD_RATE = AT_ONCE / 48, /* for each time that a cell turns foreground */
  YOUNG_FRAMES = 30,
};

/* One IEEE division gives the same bits everywhere, and takes a GPU far less than one of integers. */
VISION_INLINE int32_t quotient(float dividend, float divisor) {
  return (int32_t)(dividend / divisor);
}

VISION_INLINE int32_t times(int32_t value, int32_t fraction) {
  return (value * fraction) >> FRACTION_BITS;
}

VISION_INLINE int32_t approach(int32_t value, int32_t target, int32_t rate) {
  return value + (((target - value) * rate + AT_ONCE / 2) >> RATE_BITS);
}

/* The rate for frames `interval` apart that forgets in a beat about as much as `rate` does. */
VISION_INLINE int32_t paced(int32_t rate, int32_t interval) {
  return quotient((float)(rate * interval) * AT_ONCE, (float)(AT_ONCE * BEAT + rate * (interval - BEAT)));
}

/* The bound keeps the arithmetic that follows in range, even on an imported poll. */
VISION_INLINE int32_t ratio_of(poll_t part, poll_t whole, int32_t most) {
  float ratio = (float)part / (float)(whole + !whole);
  return ratio < (float)most ? (int32_t)ratio : most;
}

VISION_INLINE int32_t share_of(poll_t part, poll_t whole) {
  return ratio_of(part * ONE, whole, ONE);
}

VISION_INLINE int32_t root_of(int32_t square) {
  int32_t root = 0;
  for (int32_t bit = 1 << 12; bit > 0; bit /= 2)
    root += (root + bit) * (root + bit) <= square ? bit : 0;
  return root;
}

/* The contrast is the deviation of the picture's background. A picture that has none keeps the last. */
VISION_INLINE void follow_contrast(camera_history_t *history, const poll_t *poll, int32_t interval) {
  int32_t mean = ratio_of(poll[POLL_SUMS], poll[POLL_FITTED], WHITE / LEVELS_PER_SUM);
  int32_t variance = ratio_of(poll[POLL_SQUARES] << SQUARE_SHIFT, poll[POLL_FITTED], 1 << 24) - mean * mean;
  if (poll[POLL_FITTED] > 0)
    history->contrast = (uint16_t)(root_of(variance) * LEVELS_PER_SUM);
  int32_t noise = ratio_of(poll[POLL_NOISE] * FINE, poll[POLL_CELLS], UINT16_MAX);
  int32_t rate = greatest(paced(NOISE_RATE, interval), AT_ONCE / (history->frames - 1));
  history->noise = (uint16_t)approach(history->noise, noise, rate);
}

/* Rain and insects are bright, and leave a cell as soon as they have come. */
VISION_INLINE void follow_clutter(camera_history_t *history, const poll_t *poll, int32_t interval) {
  poll_t all = poll[POLL_CELLS] * FULL_EVIDENCE;
  poll_t bright = poll[POLL_FLEETING] > all ? poll[POLL_FLEETING] - all : 0;
  int32_t fleeting = share_of(bright, poll[POLL_NOVEL] + all / 1024);
  history->clutter = (uint16_t)approach(history->clutter, fleeting * FINE, paced(CLUTTER_RATE, interval));
}

/* Clouds, headlights and shake leave faint evidence that a steady picture does not have. */
VISION_INLINE void follow_steadiness(camera_history_t *history, const poll_t *poll, int32_t interval) {
  int32_t unsteady =
      share_of(poll[POLL_RELIT], poll[POLL_CELLS]) + share_of(poll[POLL_SHAKEN], poll[POLL_TEXTURED] + 1) / 4;
  history->unsteady =
      (uint16_t)approach(history->unsteady, least(unsteady, ONE / 2) * FINER, paced(UNSTEADY_RATE, interval));
}

/* While many patches see drift, the background is out of date, and haste builds up. */
VISION_INLINE void follow_drift(camera_history_t *history, const poll_t *poll, int32_t interval) {
  int32_t drifting = share_of(poll[POLL_DRIFTING], poll[POLL_TEXTURED] + 1);
  int32_t target = greatest(drifting - DRIFTING_SHARE, 0) * HASTE_PER_DRIFT;
  history->haste = (uint16_t)least(approach(history->haste, target, paced(HASTE_RATE, interval)), MOST_HASTE);
}

/* Objects come into view by degrees, and leave most edges alone. A jump that then lies still is a new
 * picture, and so is a swing that has changed much. Until that is clear, the camera is muted. */
VISION_INLINE void follow_upheaval(camera_history_t *history, const poll_t *poll, int32_t interval) {
  int32_t novel = share_of(poll[POLL_NOVEL], poll[POLL_CELLS] * FULL_EVIDENCE);
  int32_t moved = share_of(poll[POLL_MOVED], poll[POLL_CELLS] * FULL_EVIDENCE);
  int32_t shaken = share_of(poll[POLL_SHAKEN], poll[POLL_TEXTURED] + 1);
  /* Heavy rain is as novel after a restart as a jump is, but its motion does not rise. */
  bool jumps = novel > JUMP_SHARE + history->novel * 3 / 2 && 2 * moved > 3 * history->moved;
  bool settles = novel > JUMP_SHARE && 8 * novel < 9 * history->jump && 8 * moved <= 9 * history->moved;
  bool swings = shaken > SWING_SHAKEN_SHARE + history->shaken / FINE && novel > SWING_SHARE;
  history->restarts = settles || (swings && novel > OVERRUN_SHARE);
  history->muted = jumps || swings || settles;
  history->jump = (uint16_t)(jumps ? novel : 0);
  history->moved = (uint16_t)moved;
  history->novel = (uint16_t)approach(history->novel, novel, paced(AT_ONCE / 2, interval));
  history->shaken = (uint16_t)approach(history->shaken, shaken * FINE, paced(AT_ONCE / 128, interval));
}

VISION_INLINE camera_history_t next_history(camera_history_t history, const poll_t *poll, int32_t interval) {
  history.frames = (uint16_t)(history.started ? least(history.frames + 1, AT_ONCE) : 0);
  history.started = true;
  /* Steps below one level would round to nothing, so the rounding point moves by the golden ratio. */
  history.dither = (history.dither + 10125) % AT_ONCE;
  if (history.frames <= 1)
    return history;
  follow_contrast(&history, poll, interval);
  follow_clutter(&history, poll, interval);
  follow_drift(&history, poll, interval);
  follow_steadiness(&history, poll, interval);
  if (history.restarts) /* the poll compared the new picture with the old */
    history.restarts = history.jump = history.novel = 0;
  else
    follow_upheaval(&history, poll, interval);
  history.frames = history.restarts ? 1 : history.frames;
  return history;
}

VISION_INLINE rates_t rates_of(const camera_history_t *history, int32_t interval) {
  int32_t haste = least(history->haste, MOST_HASTE);
  int32_t young =
      AT_ONCE / (history->frames + 1); /* a young model is the plain average of what it has seen */
  int32_t doubt = history->frames < YOUNG_FRAMES ? young / 2 : 0; /* its first frame may have shown objects */
  rates_t rates;
  rates.background = greatest(paced(BACKGROUND_RATE + haste, interval), young);
  rates.foreground = greatest(paced(FOREGROUND_RATE + haste * 3 / 4, interval), doubt);
  rates.stirring = greatest(paced(STIRRING_RATE + haste * 7 / 8, interval), doubt);
  rates.recent = paced(RECENT_RATE, interval);
  rates.spread = greatest(paced(SPREAD_RATE, interval), AT_ONCE / (history->frames + 3));
  rates.foreground_spread = paced(FOREGROUND_SPREAD_RATE, interval);
  rates.quiet_spread = greatest(paced(QUIET_SPREAD_RATE, interval), rates.spread);
  rates.dither = history->dither;
  if (history->restarts)
    rates.background = rates.foreground = rates.stirring = rates.recent = AT_ONCE;
  return rates;
}

VISION_INLINE void heed_movement(conditions_t *conditions, const camera_history_t *history,
                                 int32_t interval) {
  int32_t shaken = history->shaken / FINE;
  conditions->drift = least(history->haste, MOST_HASTE) * ONE / MOST_HASTE;
  conditions->least_allowance = least(30 * PERCENT + history->haste + history->shaken * 2 / FINE, ONE);
  conditions->more_allowance = conditions->drift + shaken / 8;

  int32_t unsteady =
      greatest(history->unsteady - STEADY_SHARE * FINER, 0) * (ONE / FINER) / (UNSTEADY_SHARE - STEADY_SHARE);
  /* A young background learns so fast that objects leave faint trails in it. */
  int32_t youth = greatest(2 * YOUNG_FRAMES - history->frames, 0) * ONE / YOUNG_FRAMES;
  conditions->wariness = least(unsteady + youth + 2 * conditions->drift, ONE);

  conditions->strand_rate = greatest(paced(STRAND_RATE, interval), AT_ONCE / (history->frames + 8));
  /* A camera that moves makes a strand of every bright edge. */
  conditions->strand_weight = greatest(ONE - 2 * (conditions->drift + shaken), 0);
}

VISION_INLINE conditions_t conditions_of(const camera_history_t *history, int32_t interval, bool crops) {
  conditions_t conditions;
  conditions.rates = rates_of(history, interval);
  conditions.absorbing_rate =
      greatest(paced(ABSORBING_RATE + least(history->haste, MOST_HASTE) * 3 / 4, interval),
               conditions.rates.foreground);
  conditions.motion_rate = history->restarts ? AT_ONCE : paced(MOTION_RATE, interval);
  conditions.history_rate = paced(HISTORY_RATE, interval);
  conditions.interval = interval;
  conditions.first = history->frames == 0;
  conditions.gain = history->muted ? MUTED_GAIN : ONE;
  heed_movement(&conditions, history, interval);
  if (crops) /* faint shadows would draw them off their objects */
    conditions.wariness = ONE;

  bool unknown = history->frames <= 1;
  int32_t above_noise = times(history->noise, MARGIN_PER_NOISE) / FINE;
  conditions.least_margin = clamp(unknown ? DAYLIGHT_MARGIN : above_noise, LEAST_MARGIN, DAYLIGHT_MARGIN);
  conditions.wary_margin =
      clamp(times(history->contrast, MARGIN_PER_CONTRAST), conditions.least_margin, DAYLIGHT_MARGIN);
  conditions.margin = clamp(STEADY_MARGIN + times(DAYLIGHT_MARGIN - STEADY_MARGIN, conditions.wariness),
                            conditions.least_margin, conditions.wary_margin);
  conditions.caution = ONE * 3 / 2 + 4 * ONE / (history->frames + 2);

  int32_t calm = (CLUTTERED_SHARE - history->clutter / FINE) * ONE / (CLUTTERED_SHARE - CALM_SHARE);
  conditions.brief_weight = clamp(calm, LEAST_BRIEF_WEIGHT, ONE);
  conditions.lasting_streak = clamp((BEAT + interval / 2) / interval, 1, MOST_STREAK);
  return conditions;
}

/* Takes the last frame's poll, and clears it for a frame that comes `interval` ticks later. */
VISION_INLINE void begin_frame(overview_t *overview, int32_t interval, bool crops) {
  camera_history_t history = next_history(overview->history, overview->poll, interval);
  conditions_t conditions = conditions_of(&history, interval, crops);
  conditions.relit = share_of(overview->poll[POLL_RELIT], overview->poll[POLL_CELLS]) >= RELIT_SHARE;
  overview->history = history;
  overview->conditions = conditions;
  for (int word = 0; word < POLL_WORDS; word++)
    overview->poll[word] = 0;
}

#endif
