#include "launch/site/detect/sweeps.h"

#include "launch/first_error.h"

#include <math.h>
#include <stdlib.h>

#define FRAME_PERIOD_S 10.0
#define PUZZLED_PERIOD_S 1.0
#define SLICE_PERIOD_S 60.0
#define DUE_WORTH 0.3F /* and it grows with the square of the wait, so that a busy site still sweeps */
#define SLICE_SCALE 0.7F
#define SLICED_BELOW 0.5F /* the scale of the whole frame */
enum { MOST_SLICES = 1024 };

static float overlap_of(uint32_t side) {
  return lesser(0.7F * LIKED_SIDE, (float)side / 4);
}

/* A slice may be a tenth larger than a picture, and is then shrunk. */
static uint32_t slices_along(float length, uint32_t side) {
  return (uint32_t)greater(ceilf((length - overlap_of(side)) / (1.1F * (float)side - overlap_of(side))), 1);
}

uint32_t slice_count(area_t area, float scale, extent_t picture) {
  return slices_along(area_width(area) * scale, picture.width) *
         slices_along(area_height(area) * scale, picture.height);
}

area_t slice_at(area_t area, float scale, extent_t picture, uint32_t index) {
  uint32_t columns = slices_along(area_width(area) * scale, picture.width);
  uint32_t rows = slices_along(area_height(area) * scale, picture.height);
  uint32_t row = index / columns;
  float shared_x = overlap_of(picture.width) / scale;
  float shared_y = overlap_of(picture.height) / scale;
  float step_x = (area_width(area) - shared_x) / (float)columns;
  float step_y = (area_height(area) - shared_y) / (float)rows;
  float left = area.left + step_x * (float)(index % columns);
  float top = area.top + step_y * (float)row;
  return (area_t){left, top, left + step_x + shared_x, top + step_y + shared_y};
}

mfab_status_t sweeps_init(sweeps_t *sweeps, extent_t frame, extent_t picture) {
  mfab_rect_t whole = {0, 0, frame.width, frame.height};
  area_t area = area_of_rect(whole);
  float scale = SLICE_SCALE;
  while (slice_count(area, scale, picture) > MOST_SLICES)
    scale /= 2;
  uint32_t slices = region_fit(area, picture) < SLICED_BELOW ? slice_count(area, scale, picture) : 0;
  *sweeps = (sweeps_t){calloc(slices + 1, sizeof *sweeps->each), slices + 1};
  if (!sweeps->each)
    return out_of_host_memory();
  sweeps->each[0] = (sweep_t){
      {.rect = whole, .scale = region_fit(area, picture), .kind = REGION_FRAME}, -3 * FRAME_PERIOD_S, 0};
  for (uint32_t i = 0; i < slices; i++) {
    region_t slice = region_over(slice_at(area, scale, picture, i), scale, frame, picture);
    slice.kind = REGION_SWEEP;
    sweeps->each[i + 1] = (sweep_t){slice, -SLICE_PERIOD_S, 0};
  }
  return MFAB_OK;
}

void sweeps_free(sweeps_t *sweeps) {
  free(sweeps->each);
}

static region_t offer(sweep_t *sweep, uint64_t round, double waits) {
  region_t region = sweep->region;
  region.filler = waits < 1 || round < sweep->next_round;
  region.worth = region.filler ? 0 : DUE_WORTH * (float)(waits * waits);
  sweep->next_round = region.filler ? sweep->next_round : round + DETECT_LAG;
  return region;
}

region_t sweeps_offer_frame(sweeps_t *sweeps, uint64_t round, double time_s, bool puzzled) {
  double waited_s = time_s - sweeps->each[0].looked_s;
  double waits = waited_s / FRAME_PERIOD_S;
  return offer(&sweeps->each[0], round, puzzled && waited_s >= PUZZLED_PERIOD_S ? 1 + waits : waits);
}

/* Each turn offers the slices that have waited longest. */
uint32_t sweeps_offer_slices(sweeps_t *sweeps, uint64_t round, double time_s, region_t *regions,
                             uint32_t most) {
  uint32_t count = 0;
  while (count < most) {
    sweep_t *oldest = NULL;
    for (sweep_t *sweep = sweeps->each + 1; sweep < sweeps->each + sweeps->count; sweep++)
      if (round >= sweep->next_round && (!oldest || sweep->looked_s < oldest->looked_s))
        oldest = sweep;
    if (!oldest || time_s - oldest->looked_s < SLICE_PERIOD_S)
      break;
    regions[count++] = offer(oldest, round, (time_s - oldest->looked_s) / SLICE_PERIOD_S);
  }
  return count;
}

void sweeps_learn(sweeps_t *sweeps, const outcome_t *outcome) {
  for (uint32_t i = 0; i < outcome->look_count; i++) {
    const region_t *seen = &outcome->looks[i]->region;
    for (sweep_t *sweep = sweeps->each; seen->kind != REGION_EVIDENCE && sweep < sweeps->each + sweeps->count;
         sweep++)
      if (sweep->region.kind == seen->kind &&
          area_share_in(area_of_rect(sweep->region.rect), area_of_rect(seen->rect)) > 0.99F)
        sweep->looked_s = outcome->time_s;
  }
}
