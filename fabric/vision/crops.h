/* Placing crops on objects, in integers. The kernel and its CPU twin share all of it. */
#ifndef MFAB_VISION_CROPS_H
#define MFAB_VISION_CROPS_H

#include "model.h"

/* Centres a crop on the evidence in its own part of the frame. */
VISION_INLINE void place_crop(float *scores, uint32_t *corner, const layout_t *layout, const camera_t *camera,
                              uint32_t tile) {
  int32_t left = (int32_t)(tile % camera->columns * layout->step_x);
  int32_t top = (int32_t)(tile / camera->columns * layout->step_y);
  int32_t right = least(left + (int32_t)layout->step_x, (int32_t)divide_up(camera->width, MFAB_VISION_CELL));
  int32_t bottom = least(top + (int32_t)layout->step_y, (int32_t)divide_up(camera->height, MFAB_VISION_CELL));
  uint32_t totals[MFAB_VISION_OBSERVERS] = {0};
  int64_t mass = 1;
  int64_t sum_x = (left + right) / 2;
  int64_t sum_y = (top + bottom) / 2;
  for (int32_t y = top; y < bottom; y++) {
    for (int32_t x = left; x < right; x++) {
      uint32_t marks = layout->marks[camera->first_cell + (size_t)y * camera->cell_pitch + (size_t)x];
      for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
        totals[observer] += (marks >> 8 * observer & 0xff) * 32;
      int64_t weight = marks >> 8 * MFAB_VISION_NOVELTY & 0xff;
      mass += weight;
      sum_x += weight * x;
      sum_y += weight * y;
    }
  }
  int32_t x = (int32_t)(sum_x * MFAB_VISION_CELL / mass) - (int32_t)layout->tile_width / 2;
  int32_t y = (int32_t)(sum_y * MFAB_VISION_CELL / mass) - (int32_t)layout->tile_height / 2;
  *corner = (uint32_t)(greatest(least(x, (int32_t)(camera->width - layout->tile_width)), 0) |
                       greatest(least(y, (int32_t)(camera->height - layout->tile_height)), 0) << 16);
  for (int observer = 0; observer < MFAB_VISION_OBSERVERS; observer++)
    scores[observer] = score_of(totals[observer], layout);
}

#endif
