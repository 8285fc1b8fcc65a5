#include "launch/site/detect/region.h"

#include <math.h>

/* A label's fields, from its lowest bit. A corner counts in units, and a side is a small float of them. */
enum {
  UNIT = 4,
  CORNER_BITS = 12,
  MANTISSA_BITS = 5,
  SIDE_BITS = 8,
  SCALE_BITS = 6,
  KIND_BITS = 2,
  FRAME_BITS = 64 - 2 * CORNER_BITS - 2 * SIDE_BITS - SCALE_BITS - KIND_BITS - 1,
  STEPS_PER_OCTAVE = 8
};

#define USUAL_PIXELS (1.0F * LIKED_SIDE * LIKED_SIDE) /* of one object's region in a picture */
#define USUAL_SCORE 0.25F                             /* of that region, which leaves room for urgent ones */

float region_fit(area_t area, extent_t picture) {
  return lesser((float)picture.width / area_width(area), (float)picture.height / area_height(area));
}

region_t region_over(area_t area, float scale, extent_t frame, extent_t picture) {
  float left = clamped(floorf(area.left), 0, (float)frame.width - 1);
  float top = clamped(floorf(area.top), 0, (float)frame.height - 1);
  area_t inside = {left, top, clamped(ceilf(area.right), left + 1, (float)frame.width),
                   clamped(ceilf(area.bottom), top + 1, (float)frame.height)};
  return (region_t){
      .rect = {(uint32_t)left, (uint32_t)top, (uint32_t)area_width(inside), (uint32_t)area_height(inside)},
      .scale = lesser(lesser(scale, MOST_SCALE), region_fit(inside, picture))};
}

static uint32_t side_of_code(uint32_t code) {
  uint32_t exponent = code >> MANTISSA_BITS;
  uint32_t mantissa = code % (1U << MANTISSA_BITS);
  return UNIT * (exponent == 0 ? mantissa : ((1U << MANTISSA_BITS) + mantissa) << (exponent - 1));
}

static uint32_t code_of_side(uint32_t side) {
  uint32_t code = 0;
  for (uint32_t bit = 1U << (SIDE_BITS - 1); bit > 0; bit /= 2)
    code += side_of_code(code + bit - 1) < side ? bit : 0;
  return code;
}

/* From a table, since every rank must get the same bits, whatever its maths library. */
static float scale_of_step(uint32_t step) {
  static const float octave[STEPS_PER_OCTAVE] = {1, 0.917F, 0.841F, 0.771F, 0.707F, 0.648F, 0.595F, 0.545F};
  return MOST_SCALE * octave[step % STEPS_PER_OCTAVE] / (float)(1U << step / STEPS_PER_OCTAVE);
}

static uint32_t step_of_scale(float scale) {
  const float half_step = 1.044F;
  uint32_t step = 0;
  while (step + 1 < 1U << SCALE_BITS && scale_of_step(step) > scale * half_step)
    step++;
  return step;
}

static uint32_t take_bits(uint64_t *label, uint32_t bits) {
  uint32_t value = (uint32_t)(*label % ((uint64_t)1 << bits));
  *label >>= bits;
  return value;
}

uint64_t region_label(const region_t *region, uint64_t frame) {
  mfab_rect_t rect = region->rect;
  uint64_t label = frame << 1 | region->filler;
  label = label << KIND_BITS | region->kind;
  label = label << SCALE_BITS | step_of_scale(region->scale);
  label = label << SIDE_BITS | code_of_side(rect.height + rect.y % UNIT);
  label = label << SIDE_BITS | code_of_side(rect.width + rect.x % UNIT);
  label = label << CORNER_BITS | rect.y / UNIT;
  return label << CORNER_BITS | rect.x / UNIT;
}

/* Any label gives a span of at least one pixel within the frame. The longest code reaches its end. */
static void read_span(uint32_t corner, uint32_t code, uint32_t frame, uint32_t *start, uint32_t *length) {
  uint32_t side = code + 1 < 1U << SIDE_BITS ? side_of_code(code > 0 ? code : 1) : frame;
  *start = corner * UNIT < frame ? corner * UNIT : frame - 1;
  *length = side < frame - *start ? side : frame - *start;
}

region_t region_from_label(uint64_t label, extent_t frame, extent_t picture) {
  region_t region = {0};
  uint32_t x = take_bits(&label, CORNER_BITS);
  uint32_t y = take_bits(&label, CORNER_BITS);
  read_span(x, take_bits(&label, SIDE_BITS), frame.width, &region.rect.x, &region.rect.width);
  read_span(y, take_bits(&label, SIDE_BITS), frame.height, &region.rect.y, &region.rect.height);
  float scale = scale_of_step(take_bits(&label, SCALE_BITS));
  uint32_t kind = take_bits(&label, KIND_BITS);
  region.kind = kind < REGION_FRAME ? (region_kind_t)kind : REGION_FRAME;
  region.filler = take_bits(&label, 1);
  float fit = region_fit(area_of_rect(region.rect), picture);
  region.scale = region.kind == REGION_FRAME ? fit : lesser(scale, fit);
  return region;
}

uint64_t region_label_frame(uint64_t label, uint64_t earliest) {
  return earliest + ((label >> (64 - FRAME_BITS)) - earliest) % ((uint64_t)1 << FRAME_BITS);
}

static float usual_regions_in(const region_t *region) {
  return area_pixels(area_of_rect(region->rect)) * region->scale * region->scale / USUAL_PIXELS;
}

float region_score(const region_t *region) {
  const float least = 1e-6F; /* a score of 0 is never chosen */
  return clamped(USUAL_SCORE * region->worth / usual_regions_in(region), least, 1);
}

float region_worth(const region_t *region, float score) {
  return score / USUAL_SCORE * usual_regions_in(region);
}
