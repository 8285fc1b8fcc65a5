#include "tests/consensus/reference.h"

#include <math.h>
#include <stdlib.h>

enum { OUT = -1, PLAIN, EXPLORED, FLOORED, REVISITED };

enum { STEPS_TO_ONE = 1 << 24, STEPS_AN_OCTAVE = 1 << 16 };

static int64_t fixed_score(double score) {
  if (score <= 1)
    return (int64_t)fmin(floor(score * STEPS_TO_ONE), STEPS_TO_ONE - 1);
  double finite = fmin(score, 0x1p128);
  int octave = ilogb(finite);
  return STEPS_TO_ONE - 1 + (int64_t)ceil((octave + ldexp(finite, -octave) - 1) * STEPS_AN_OCTAVE);
}

float reference_score(int64_t merit) {
  if (merit < STEPS_TO_ONE)
    return (float)merit / STEPS_TO_ONE;
  int64_t steps = merit - STEPS_TO_ONE + 1;
  return ldexpf(1 + (float)(steps % STEPS_AN_OCTAVE) / STEPS_AN_OCTAVE, (int)(steps / STEPS_AN_OCTAVE));
}

static int64_t fused_score(const mfab_rules_t *rules, const reference_tile_t *tile) {
  int64_t scores[MFAB_MAX_OBSERVERS];
  uint64_t weights[MFAB_MAX_OBSERVERS];
  uint64_t total = 0;
  uint32_t count = 0;
  for (uint32_t o = 0; o < rules->observers; o++) {
    double score = tile->scores[o];
    if (isnan(score) || score < 0 || rules->weights[o] == 0)
      continue;
    int64_t fixed = fixed_score(score);
    uint32_t at = count++;
    for (; at > 0 && scores[at - 1] > fixed; at--) {
      scores[at] = scores[at - 1];
      weights[at] = weights[at - 1];
    }
    scores[at] = fixed;
    weights[at] = rules->weights[o];
    total += weights[at];
  }
  uint64_t held = 0;
  for (uint32_t i = 0; i < count; i++)
    if (2 * (held += weights[i]) >= total)
      return scores[i];
  return -1;
}

static int by_id(const reference_tile_t *a, const reference_tile_t *b) {
  if (a->producer != b->producer)
    return a->producer < b->producer ? -1 : 1;
  return a->tile < b->tile ? -1 : 1;
}

static int by_claim(const void *left, const void *right) {
  const reference_tile_t *a = left;
  const reference_tile_t *b = right;
  if (a->tier != b->tier)
    return b->tier - a->tier;
  if (a->tier == FLOORED && a->turn != b->turn)
    return a->turn < b->turn ? -1 : 1;
  if (a->favoured != b->favoured)
    return a->favoured > b->favoured ? -1 : 1;
  return by_id(a, b);
}

static int by_merit(const void *left, const void *right) {
  const reference_tile_t *a = left;
  const reference_tile_t *b = right;
  if (a->merit != b->merit)
    return a->merit > b->merit ? -1 : 1;
  return by_id(a, b);
}

static void appraise(const mfab_terms_t *terms, const mfab_rules_t *rules, reference_tile_t *tile) {
  int64_t score = tile->absent ? -1 : fused_score(rules, tile);
  tile->merit = score * tile->trust.trust / 65536;
  if (score - tile->trust.dull > tile->merit)
    tile->merit = score - tile->trust.dull;
  uint32_t period = tile->hold >> MFAB_MERIT_BITS;
  bool rests = period > 0 && ((uint32_t)rules->round + tile->producer + tile->tile) % period != 0;
  int64_t held_at = rests ? 0 : (int64_t)(tile->hold & MFAB_MERIT_MASK) - 1;
  if (held_at > tile->merit && mfab_key(0, held_at, tile->producer, tile->tile) >= rules->hold_bar)
    tile->merit = held_at;
  tile->favoured = tile->pinned ? tile->merit * 5 / 4 : tile->merit;
  tile->turn = (tile->producer + MFAB_MAX_PRODUCERS - rules->floor_turn) % MFAB_MAX_PRODUCERS;
  tile->tier = score > terms->min_score || (score >= 0 && tile->hold) ? PLAIN : OUT;
  if (score >= 0 && terms->revisit && (rules->round + tile->number) % terms->revisit == 0)
    tile->tier = REVISITED;
}

static void limit(const mfab_rules_t *rules, reference_tile_t *tiles, uint32_t count) {
  uint32_t distance = (tiles->producer + MFAB_MAX_PRODUCERS - rules->explore_first) % MFAB_MAX_PRODUCERS;
  bool explores = distance < rules->explore_ids && tiles->trust.trust < rules->explore_below;
  qsort(tiles, count, sizeof *tiles, by_claim);
  for (uint32_t i = 0; i < count; i++) {
    if (tiles->cap && i >= tiles->cap)
      tiles[i].tier = OUT;
    else if (tiles[i].tier == PLAIN && i < tiles->floor)
      tiles[i].tier = FLOORED;
    else if (tiles[i].tier == PLAIN && i == 0 && explores)
      tiles[i].tier = EXPLORED;
  }
}

uint32_t reference_choose(const mfab_terms_t *terms, const mfab_rules_t *rules, reference_tile_t *tiles,
                          uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    appraise(terms, rules, &tiles[i]);
  for (uint32_t first = 0, end = 0; first < count; first = end) {
    while (end < count && tiles[end].producer == tiles[first].producer)
      end++;
    limit(rules, tiles + first, end - first);
  }
  qsort(tiles, count, sizeof *tiles, by_claim);
  uint32_t chosen = 0;
  while (chosen < count && chosen < terms->focus && tiles[chosen].tier != OUT)
    chosen++;
  qsort(tiles, chosen, sizeof *tiles, by_merit);
  return chosen;
}
