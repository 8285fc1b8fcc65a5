/* From a patch's evidence to the four observers' scores, its next history, and its part of the camera's poll.
 * The kernel and its CPU twin share all of it. */
#ifndef MFAB_VISION_VERDICT_H
#define MFAB_VISION_VERDICT_H

#include "model.h"

enum {
  EVIDENCE_PER_MARK = 2,
  FULL_MARK = FULL_EVIDENCE / EVIDENCE_PER_MARK,

  /* A textured patch sees drift only above these flows and shakes. */
  DRIFTING_FLOW = ONE / 32,
  DRIFTING_SHAKE = SHAKE_ALLOWANCE / 14,
  SWINGING_SHAKE = SHAKE_ALLOWANCE * 23 / 64,

  STANDING_TIME = 5 * SECOND,  /* after which any change that lies still is absorbed */
  STILL_WEIGHT = 42 * PERCENT, /* of evidence that does not move */
  WEIGHT_PER_MOTION = ONE * 13 / 4,
  DISCOUNT_PER_STRANDS = 12, /* of a patch's usual ones, past the first cell's */
};

/* What the conclusions need of a patch's survey and plan. */
typedef struct __attribute__((aligned(16))) abstract {
  int32_t fitted; /* cells */
  uint32_t sums;
  uint32_t squares;
  int32_t edges;
  int32_t full;
  int32_t shake;
  int32_t doubtful;
  int32_t relit;
} abstract_t;

/* What the passes over a patch's cells leave. */
typedef struct report {
  abstract_t abstract;
  evidence_t evidence;
} report_t;

VISION_INLINE abstract_t abstract_of(const survey_t *survey, const plan_t *plan) {
  int32_t relighting = magnitude(plan->fitted.gain - ONE) + magnitude(plan->fitted.offset) / 16;
  abstract_t abstract = {(int32_t)survey->count,
                         survey->level,
                         survey->level_level >> SQUARE_SHIFT,
                         (int32_t)survey->edges,
                         plan->full,
                         plan->shake,
                         plan->fit == FIT_DOUBTFUL,
                         plan->fit != FIT_POOR && relighting > ONE / 20};
  return abstract;
}

/* What a tile's patches add up to. */
typedef struct verdict {
  uint32_t totals[MFAB_VISION_OBSERVERS];
  uint32_t poll[POLL_WORDS];
} verdict_t;

/* Evidence in parts of FULL_EVIDENCE, which mean the same at any contrast. A patch's fit 16 bits. */
typedef struct findings {
  int32_t moved;
  int32_t unexplained;
  int32_t novel;
  int32_t brief;
  int32_t strands;
  int32_t fleeting;
  int32_t coloured;
  int32_t edges_gained;
  int32_t edges_lost;
} findings_t;

/* In 65,536ths. */
VISION_INLINE uint32_t weight_for(int32_t full) {
  return (uint32_t)quotient((float)(FULL_EVIDENCE << 16), (float)full);
}

VISION_INLINE findings_t findings_of(const evidence_t *evidence, int32_t full) {
  uint32_t weight = weight_for(full);
  findings_t findings = {
      (int32_t)(evidence->moved * weight >> 16),     (int32_t)(evidence->unexplained * weight >> 16),
      (int32_t)(evidence->novel * weight >> 16),     (int32_t)(evidence->brief * weight >> 16),
      (int32_t)(evidence->strands * weight >> 16),   evidence->fleeting * (int32_t)(weight / 2) >> 15,
      (int32_t)(evidence->coloured * weight >> 16),  (int32_t)(evidence->edges_gained * weight >> 16),
      (int32_t)(evidence->edges_lost * weight >> 16)};
  return findings;
}

VISION_INLINE int32_t mark_of(uint32_t marks, int observer) {
  return (int32_t)(marks >> 8 * observer & 0x7f);
}

/* From a patch's evidence to marks, in 65,536ths. */
typedef struct marking {
  uint32_t lasting;
  uint32_t brief;
  uint32_t fading; /* what is left of the last frame's motion */
} marking_t;

VISION_INLINE marking_t marking_of(const plan_t *plan, const conditions_t *conditions) {
  uint32_t weight = weight_for(plan->full) / EVIDENCE_PER_MARK;
  marking_t marking = {weight, weight * (uint32_t)conditions->brief_weight >> FRACTION_BITS,
                       (uint32_t)(AT_ONCE - conditions->motion_rate) << (16 - RATE_BITS)};
  return marking;
}

/* A cell's evidence for the crops, with a byte for each observer. */
VISION_INLINE uint32_t next_marks(int32_t last_motion, const evidence_t *cell, marking_t marking) {
  uint32_t weight = cell->brief > 0 ? marking.brief : marking.lasting;
  int32_t motion = greatest((int32_t)(cell->moved * marking.lasting), last_motion * (int32_t)marking.fading);
  uint32_t conflict = (uint32_t)greatest((int32_t)cell->edges_gained, (int32_t)cell->coloured);
  return (uint32_t)motion >> 16 << 8 * MFAB_VISION_MOTION |
         cell->unexplained * weight >> 16 << 8 * MFAB_VISION_LIGHT |
         cell->novel * weight >> 16 << 8 * MFAB_VISION_NOVELTY |
         conflict * weight >> 16 << 8 * MFAB_VISION_CONFLICT;
}

VISION_INLINE int32_t flow_of(int32_t product, int32_t slopes) {
  return clamp(quotient((float)product, (float)(slopes + ONE) * (1.0F / (float)ONE)), -8 * ONE, 8 * ONE);
}

/* A pan or a zoom keeps its direction from frame to frame. Shake, foliage and water turn back. */
VISION_INLINE bool follow_flow(patch_history_t *history, const evidence_t *evidence, int32_t rate) {
  int32_t x = flow_of(evidence->flow_x, evidence->slopes);
  int32_t y = flow_of(evidence->flow_y, evidence->slopes);
  history->flow_x = (int16_t)approach(history->flow_x, x, rate);
  history->flow_y = (int16_t)approach(history->flow_y, y, rate);
  history->flow = (uint16_t)approach(history->flow, magnitude(x) + magnitude(y), rate);
  int32_t steady = magnitude(history->flow_x) + magnitude(history->flow_y);
  return steady >= DRIFTING_FLOW && 8 * steady >= 7 * history->flow;
}

VISION_INLINE int32_t faded(int32_t evidence, int32_t rate) {
  return (evidence * (AT_ONCE - rate)) >> RATE_BITS;
}

/* A change that lies still and has wiped out edges is what an object left behind. One that has added edges
 * is somebody who waits, and is absorbed only later. */
VISION_INLINE void follow_stillness(patch_history_t *history, const findings_t *found, int32_t interval) {
  bool still = 20 * found->moved < found->novel;
  history->still = (uint16_t)(still ? least(history->still + interval, STANDING_TIME) : 0);
  history->absorbing = still && (history->absorbing || 8 * found->edges_lost >= found->edges_gained ||
                                 history->still == STANDING_TIME);
}

/* A web keeps a patch's evidence bright and thin. A thin walker soon leaves, and little of a car is thin. */
VISION_INLINE void follow_strands(patch_history_t *history, const findings_t *found,
                                  const conditions_t *conditions) {
  int32_t error = found->strands - found->novel / 4 - history->strands;
  int32_t step = (error * conditions->strand_rate + conditions->rates.dither) >> RATE_BITS;
  history->strands = clamp(history->strands + step, 0, (1 << STRAND_BITS) - 1);
}

/* The evidence of rain, insects and webs. A strand counts twice, for the place that it has left. */
VISION_INLINE int32_t clutter_of(const findings_t *found, const patch_history_t *history,
                                 const conditions_t *conditions) {
  int32_t strands =
      least(greatest(history->strands - FULL_EVIDENCE, 0) * DISCOUNT_PER_STRANDS, 2 * found->strands);
  strands = times(strands, times(conditions->strand_weight, conditions->brief_weight));
  return greatest(times(found->brief, ONE - conditions->brief_weight),
                  least(strands, found->novel * 15 / 16));
}

VISION_INLINE void add_scores(uint32_t *totals, const findings_t *found, const patch_history_t *history,
                              const conditions_t *conditions) {
  /* Where an object is as bright as its background, it still moves, and hides edges. */
  int32_t fill = times(found->moved, conditions->brief_weight * 3 / 8) + found->edges_lost;
  int32_t novelty = found->novel + least(fill, found->novel);
  int32_t light = found->unexplained + least(fill, found->unexplained);
  /* What has an outline is no light, though a gain may fit it. What has none is a pool of light, though no
   * one gain fits it. */
  light = greatest(light, least(novelty, history->outline));
  light = least(light, light / 16 + history->outline * 3);
  int32_t conflict = greatest(found->edges_gained - found->edges_lost / 4, 0) + found->coloured / 2;

  int32_t lasting = found->novel - clutter_of(found, history, conditions);
  int32_t gain = times(conditions->gain, quotient((float)((lasting + 1) * ONE), (float)(found->novel + 1)));
  int32_t liveliness = quotient((float)(history->motion * WEIGHT_PER_MOTION), (float)(found->novel + 1));
  gain = times(gain, least(STILL_WEIGHT + liveliness, ONE));
  /* Motion and edges mark only an object's outline, and the fitted light takes a part of it, so those count
   * more. */
  totals[MFAB_VISION_MOTION] += (uint32_t)times(6 * history->motion, conditions->gain);
  totals[MFAB_VISION_LIGHT] += (uint32_t)times(light * 5 / 4, gain);
  totals[MFAB_VISION_NOVELTY] += (uint32_t)times(novelty, gain);
  totals[MFAB_VISION_CONFLICT] += (uint32_t)times(3 * conflict, gain);
}

/* Adds a patch to its tile's verdict, and returns its next history. */
VISION_INLINE patch_history_t conclude_patch(verdict_t *verdict, int32_t cells, const report_t *report,
                                             patch_history_t history, const conditions_t *conditions) {
  const abstract_t *abstract = &report->abstract;
  const evidence_t *evidence = &report->evidence;
  findings_t found = findings_of(evidence, abstract->full);
  /* A tiny patch cannot show an outline. */
  int32_t outline = cells < FEWEST_FIT_CELLS
                        ? found.novel
                        : least(found.edges_gained + found.coloured + found.edges_lost / 4, UINT16_MAX);
  history.outline = (uint16_t)greatest(outline, faded(history.outline, conditions->history_rate));
  history.motion = (uint16_t)greatest(found.moved, faded(history.motion, conditions->motion_rate));
  history.refits = abstract->doubtful || 4 * abstract->fitted < cells;
  history.tint_noise =
      (uint16_t)approach(history.tint_noise, quotient((float)evidence->tint_noise, (float)cells),
                         greatest(conditions->rates.spread, conditions->history_rate / 4));
  follow_stillness(&history, &found, conditions->interval);
  bool flows = follow_flow(&history, evidence, conditions->history_rate);
  add_scores(verdict->totals, &found, &history, conditions);
  follow_strands(&history, &found, conditions);

  bool textured = 5 * abstract->edges > 2 * conditions->margin * cells;
  verdict->poll[POLL_CELLS] += (uint32_t)cells;
  verdict->poll[POLL_NOISE] += evidence->noise;
  verdict->poll[POLL_FITTED] += (uint32_t)abstract->fitted;
  verdict->poll[POLL_SUMS] += abstract->sums;
  verdict->poll[POLL_SQUARES] += abstract->squares;
  verdict->poll[POLL_RELIT] += abstract->relit ? (uint32_t)cells : 0;
  verdict->poll[POLL_NOVEL] += (uint32_t)least(found.novel, found.unexplained);
  verdict->poll[POLL_FLEETING] += (uint32_t)(found.fleeting + cells * FULL_EVIDENCE);
  verdict->poll[POLL_MOVED] += (uint32_t)found.moved;
  verdict->poll[POLL_TEXTURED] += textured;
  verdict->poll[POLL_DRIFTING] += textured && flows && abstract->shake > DRIFTING_SHAKE;
  verdict->poll[POLL_SHAKEN] += textured && abstract->shake > SWINGING_SHAKE;
  return history;
}

/* e / (e + h) for evidence e, where h is 3.2 full cells for each cell of the tile's side: it tells small
 * objects from none in any tile, and still ranks large ones. The 16-bit result is exact as a float. */
VISION_INLINE float score_of(uint32_t total, uint32_t side) {
  const uint32_t full_score = 1U << 16;
  uint32_t half = 128 * side;
  uint32_t rest = half * full_score / (total / 4 + half);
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
