/* Placing crops on objects. The kernel and its CPU twin share all of it.
 *
 * The frame is divided into homes of half a crop a side. Each has one crop, whose centre stays there, so an
 * id always means about the same place. In each pass the open crops bid for the evidence that nobody has
 * claimed, and those that outbid their neighbours claim it. Within a step of a pass, the order of crops is
 * free. */
#ifndef MFAB_VISION_CROPS_H
#define MFAB_VISION_CROPS_H

#include "verdict.h"

#ifdef __CUDACC__
#include "lanes.cuh"
#endif

enum {
  MOST_PASSES = 32,
  CLAIMED = 1 << 7, /* in a cell's marks */
  CLIMBING_STEPS = 3,
  LEAST_TRAIL = FULL_MARK / 4, /* the evidence that a climb can follow */
  RELIEF_FRAMES = 8,

  /* In sixteenths of a crop's sides. A narrow view keeps a crop on one of two objects that are side by side.
   * A claim is less than the crop, so what lies at its border gets a crop of its own. */
  VIEW_ACROSS = 9,
  VIEW_DOWN = 15,
  CLAIM_ACROSS = 12,
  CLAIM_DOWN = 15,
};

typedef enum crop_stage { CROP_IDLE, CROP_OPEN, CROP_PLACED } crop_stage_t;

/* Cells from (left, top) up to (right, bottom). */
typedef struct area {
  int32_t left;
  int32_t top;
  int32_t right;
  int32_t bottom;
} area_t;

typedef struct point {
  int32_t x;
  int32_t y;
} point_t;

typedef struct weighing {
  uint32_t free;
  uint32_t claimed;
  uint32_t moving;
  point_t centre; /* of the free evidence, in pixels */
} weighing_t;

/* One camera's evidence and crops, and who works on a crop: one thread, or a warp whose lanes share out rows.
 */
typedef struct field {
  const layout_t *layout;
  const camera_t *camera;
  uint32_t *marks;
  crop_t *crops;
  int32_t lane;
  int32_t lanes;
} field_t;

VISION_INLINE field_t field_of(const layout_t *layout, const camera_t *camera, int32_t lane, int32_t lanes) {
  field_t field = {layout, camera, layout->marks + camera->first_cell, layout->crops + camera->first_crop,
                   lane,   lanes};
  return field;
}

VISION_INLINE uint32_t sum_over_lanes(const field_t *field, uint32_t part) {
#ifdef __CUDACC__
  if (field->lanes > 1)
    return mfab::vision::sum_lanes(part);
#endif
  (void)field;
  return part;
}

/* Whether this lane writes the crop. All have read it by then. */
VISION_INLINE bool writes(const field_t *field) {
#ifdef __CUDACC__
  if (field->lanes > 1)
    __syncwarp();
#endif
  return field->lane == 0;
}

VISION_INLINE area_t cut_to_frame(const field_t *field, area_t area) {
  area_t cut = {greatest(area.left, 0), greatest(area.top, 0),
                least(area.right, (int32_t)divide_up(field->camera->width, MFAB_VISION_CELL)),
                least(area.bottom, (int32_t)divide_up(field->camera->height, MFAB_VISION_CELL))};
  return cut;
}

VISION_INLINE area_t home_of(const field_t *field, uint32_t tile) {
  int32_t left = (int32_t)(tile % field->camera->columns * field->layout->step_x);
  int32_t top = (int32_t)(tile / field->camera->columns * field->layout->step_y);
  area_t home = {left, top, left + (int32_t)field->layout->step_x, top + (int32_t)field->layout->step_y};
  return cut_to_frame(field, home);
}

/* The middle of a crop: `across` and `down` are sixteenths of its sides. */
VISION_INLINE area_t area_around(const field_t *field, point_t centre, int32_t across, int32_t down) {
  int32_t width = greatest((int32_t)field->layout->tile_width * across / 16, 2 * MFAB_VISION_CELL);
  int32_t height = greatest((int32_t)field->layout->tile_height * down / 16, 2 * MFAB_VISION_CELL);
  area_t area = {(centre.x - width / 2 + 2) >> 2, (centre.y - height / 2 + 2) >> 2,
                 (centre.x + width / 2 + 2) >> 2, (centre.y + height / 2 + 2) >> 2};
  return cut_to_frame(field, area);
}

VISION_INLINE area_t claim_of(const field_t *field, const crop_t *crop) {
  point_t centre = {crop->x, crop->y};
  return area_around(field, centre, CLAIM_ACROSS, CLAIM_DOWN);
}

VISION_INLINE bool overlap(area_t a, area_t b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

VISION_INLINE uint32_t *marks_of_row(const field_t *field, int32_t y) {
  return field->marks + (size_t)y * field->camera->cell_pitch;
}

/* Saturating early makes the faint parts of an object count as much as the stark. */
VISION_INLINE uint32_t weight_of(uint32_t marks) {
  return (uint32_t)least(2 * mark_of(marks, MFAB_VISION_NOVELTY), FULL_MARK);
}

VISION_INLINE weighing_t weigh(const field_t *field, area_t area) {
  weighing_t result = {0, 0, 0, {0, 0}};
  uint32_t across = 0;
  uint32_t down = 0;
  for (int32_t y = area.top + field->lane; y < area.bottom; y += field->lanes) {
    const uint32_t *marks = marks_of_row(field, y) + area.left;
    for (int32_t x = 0; x < area.right - area.left; x++) {
      uint32_t weight = weight_of(marks[x]);
      uint32_t free = marks[x] & CLAIMED ? 0 : weight;
      result.free += free;
      result.claimed += weight - free;
      result.moving += (uint32_t)mark_of(marks[x], MFAB_VISION_MOTION);
      across += free * (uint32_t)x;
      down += free * (uint32_t)(y - area.top);
    }
  }
  result.free = sum_over_lanes(field, result.free);
  result.claimed = sum_over_lanes(field, result.claimed);
  result.moving = sum_over_lanes(field, result.moving);
  across = sum_over_lanes(field, across);
  down = sum_over_lanes(field, down);
  float divisor = (float)(result.free + !result.free);
  result.centre.x = area.left * MFAB_VISION_CELL + quotient((float)across * MFAB_VISION_CELL, divisor) + 2;
  result.centre.y = area.top * MFAB_VISION_CELL + quotient((float)down * MFAB_VISION_CELL, divisor) + 2;
  return result;
}

VISION_INLINE point_t keep_near(point_t point, area_t home, int32_t slack) {
  point_t kept = {clamp(point.x, greatest(home.left * MFAB_VISION_CELL - slack, 0),
                        home.right * MFAB_VISION_CELL + slack),
                  clamp(point.y, greatest(home.top * MFAB_VISION_CELL - slack, 0),
                        home.bottom * MFAB_VISION_CELL + slack)};
  return kept;
}

/* An idle crop rests where its object was last seen, so a hold keeps looking there. It covers its home.
 * This takes one thread, since most homes are empty. */
VISION_INLINE void open_crop(const field_t *field, uint32_t tile) {
  crop_t *crop = &field->crops[tile];
  area_t home = home_of(field, tile);
  point_t middle = {(home.left + home.right) * 2, (home.top + home.bottom) * 2};
  point_t last = {crop->x, crop->y};
  crop->held = crop->stage == CROP_PLACED;
  bool fresh = crop->rest_x == 0 && crop->rest_y == 0;
  crop->idle_frames = crop->held ? 0
                      : fresh    ? RELIEF_FRAMES
                                 : (uint8_t)least(crop->idle_frames + 1, RELIEF_FRAMES);
  if (crop->held || fresh) {
    point_t rest = crop->held ? keep_near(last, home, 0) : middle;
    crop->rest_x = (uint16_t)rest.x;
    crop->rest_y = (uint16_t)rest.y;
  }
  crop->stage = weigh(field, home).free >= LEAST_TRAIL ? CROP_OPEN : CROP_IDLE;
  crop->bid = 0;
}

/* What is left over beside a claim is mostly a limb or a shadow. */
VISION_INLINE bool deserves_crop(const field_t *field, weighing_t seen) {
  uint32_t leftover = field->layout->step_x * field->layout->step_y * FULL_MARK / 32 + seen.claimed / 8;
  return seen.free >= FULL_MARK + (seen.claimed > 0 ? leftover : 0);
}

/* Step 1: climbs from the evidence at home to the middle of its object. The bid falls as home keeps the crop
 * from that middle. Last frame's crop may stray a little and bids more, so ids do not flicker at a border. */
VISION_INLINE void make_bid(const field_t *field, uint32_t tile) {
  crop_t *crop = &field->crops[tile];
  if (crop->stage != CROP_OPEN || crop->bid > 0)
    return;
  area_t home = home_of(field, tile);
  int32_t slack = crop->held ? least((int32_t)field->layout->step_x, (int32_t)field->layout->step_y) : 0;
  weighing_t seen = weigh(field, home);
  point_t centre = seen.centre;
  for (int step = 0; step < CLIMBING_STEPS && seen.free >= LEAST_TRAIL; step++) {
    seen = weigh(field, area_around(field, centre, VIEW_ACROSS, VIEW_DOWN));
    centre = keep_near(seen.centre, home, slack);
  }
  if (!deserves_crop(field, seen)) {
    if (writes(field))
      crop->stage = CROP_IDLE;
    return;
  }
  /* Whoever stands still fades unevenly, and what is left is not their middle. */
  if (crop->held && 16 * seen.moving < seen.free) {
    centre.x = seen.centre.x = crop->x;
    centre.y = seen.centre.y = crop->y;
  }
  uint32_t miss = (uint32_t)(magnitude(seen.centre.x - centre.x) + magnitude(seen.centre.y - centre.y));
  if (!writes(field))
    return;
  crop->bid = 1 + (seen.free + (crop->held ? seen.free / 8 : 0)) * 4 / (4 + miss);
  crop->x = (uint16_t)centre.x;
  crop->y = (uint16_t)centre.y;
}

/* Ties go to every other home first, so that crops tile a large, even object in few passes. */
VISION_INLINE uint64_t rank_of(const field_t *field, int32_t column, int32_t row) {
  uint32_t tile = (uint32_t)row * field->camera->columns + (uint32_t)column;
  return (uint64_t)field->crops[tile].bid << 32 | (uint32_t)(~column & 1) << 31 | (uint32_t)(~row & 1) << 30 |
         tile;
}

/* How many homes apart two crops can be and still want the same cells. */
VISION_INLINE int32_t reach_of(uint32_t side, uint32_t step) {
  return (int32_t)((side + 2 * step + 2 * MFAB_VISION_CELL) / (step * MFAB_VISION_CELL)) + 1;
}

/* Whether a neighbour that wants some of the same cells has the better bid, or has won. */
VISION_INLINE bool has_rival(const field_t *field, uint32_t tile, bool winners) {
  int32_t columns = (int32_t)field->camera->columns;
  int32_t rows = (int32_t)field->camera->tiles / columns;
  int32_t column = (int32_t)tile % columns;
  int32_t row = (int32_t)tile / columns;
  int32_t reach_x = reach_of(field->layout->tile_width, field->layout->step_x);
  int32_t reach_y = reach_of(field->layout->tile_height, field->layout->step_y);
  area_t claim = claim_of(field, &field->crops[tile]);
  bool found = false;
  for (int32_t y = greatest(row - reach_y, 0) + field->lane; !found && y < least(row + reach_y + 1, rows);
       y += field->lanes) {
    for (int32_t x = greatest(column - reach_x, 0); x < least(column + reach_x + 1, columns); x++) {
      const crop_t *other = &field->crops[y * columns + x];
      bool counts = winners ? other->wins : rank_of(field, x, y) > rank_of(field, column, row);
      found |= counts && overlap(claim, claim_of(field, other));
    }
  }
  return sum_over_lanes(field, found) > 0;
}

/* Step 2. Winners' claims never overlap. */
VISION_INLINE void judge_bid(const field_t *field, uint32_t tile) {
  crop_t *crop = &field->crops[tile];
  bool wins = crop->stage == CROP_OPEN && !has_rival(field, tile, false);
  if (writes(field))
    crop->wins = wins;
}

/* Motion and edges mark only an object's outline, and the fitted light takes a part of it, so those count
 * more. */
VISION_INLINE uint32_t scaled(uint32_t evidence, int observer) {
  return observer == MFAB_VISION_MOTION    ? 2 * evidence
         : observer == MFAB_VISION_NOVELTY ? evidence
                                           : 3 * evidence / 2;
}

VISION_INLINE void claim_cells(const field_t *field, crop_t *crop) {
  area_t area = claim_of(field, crop);
  uint32_t totals[MFAB_VISION_OBSERVERS] = {0};
  for (int32_t y = area.top + field->lane; y < area.bottom; y += field->lanes) {
    uint32_t *row = marks_of_row(field, y);
    for (int32_t x = area.left; x < area.right; x++) {
      uint32_t marks = row[x] & CLAIMED ? 0 : row[x];
      for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
        totals[observer] += (uint32_t)mark_of(marks, observer);
      row[x] |= CLAIMED;
    }
  }
  uint32_t muting = (uint32_t)(ONE / field->camera->overview->conditions.gain);
  for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++) {
    uint32_t total = sum_over_lanes(field, totals[observer]);
    if (writes(field))
      crop->totals[observer] = scaled(total * EVIDENCE_PER_MARK, observer) / muting;
  }
}

/* Step 3: a winner claims, and whoever wanted its cells must bid again. True while the crop is open. */
VISION_INLINE bool settle_bid(const field_t *field, uint32_t tile) {
  crop_t *crop = &field->crops[tile];
  if (crop->stage != CROP_OPEN)
    return false;
  if (crop->wins)
    claim_cells(field, crop);
  if ((crop->wins || has_rival(field, tile, true)) && writes(field)) {
    crop->bid = 0;
    crop->stage = crop->wins ? CROP_PLACED : CROP_OPEN;
  }
  return !crop->wins;
}

/* Its object has just passed to a neighbour. A score, even of 0, would let a hold keep both. */
VISION_INLINE bool is_relieved(const field_t *field, const crop_t *crop) {
  int32_t x = (crop->rest_x - 1) / MFAB_VISION_CELL;
  int32_t y = (crop->rest_y - 1) / MFAB_VISION_CELL;
  return crop->stage != CROP_PLACED && crop->idle_frames < RELIEF_FRAMES &&
         marks_of_row(field, y)[x] & CLAIMED;
}

VISION_INLINE void score_crop(const field_t *field, uint32_t tile, float *scores) {
  const crop_t *crop = &field->crops[tile];
  bool silent = is_hidden(field->camera, tile) || is_relieved(field, crop);
  uint32_t side = (field->layout->step_x + field->layout->step_y) * 2 / 3;
  for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    scores[observer] =
        silent ? MFAB_NO_SCORE : score_of(crop->stage == CROP_PLACED ? crop->totals[observer] : 0, side);
}

/* x | y << 16 */
VISION_INLINE uint32_t crop_corner(const field_t *field, uint32_t tile) {
  const crop_t *crop = &field->crops[tile];
  int32_t width = (int32_t)field->layout->tile_width;
  int32_t height = (int32_t)field->layout->tile_height;
  int32_t x = (crop->stage == CROP_PLACED ? crop->x : crop->rest_x) - width / 2;
  int32_t y = (crop->stage == CROP_PLACED ? crop->y : crop->rest_y) - height / 2;
  return (uint32_t)(greatest(least(x, (int32_t)field->camera->width - width), 0) |
                    greatest(least(y, (int32_t)field->camera->height - height), 0) << 16);
}

#endif
