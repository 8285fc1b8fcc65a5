#include "launch/site/detect/skyline.h"

#include <string.h>

void skyline_start(skyline_t *skyline, extent_t picture) {
  skyline->room = (extent_t){picture.width + REGION_GAP, picture.height + REGION_GAP};
  skyline->free_pixels = skyline->room.width * skyline->room.height;
  skyline->rectangles = 0;
  skyline->count = 1;
  skyline->ledges[0] = (struct ledge){0, 0};
}

/* The first row that is free for `width` from ledge `first` on. */
static uint32_t depth_from(const skyline_t *skyline, uint32_t first, uint32_t width) {
  uint32_t depth = 0;
  for (uint32_t i = first;
       i < skyline->count && skyline->ledges[i].left < skyline->ledges[first].left + width; i++)
    depth = skyline->ledges[i].depth > depth ? skyline->ledges[i].depth : depth;
  return depth;
}

static void cover(skyline_t *skyline, uint32_t first, uint32_t width, uint32_t depth) {
  struct ledge *ledges = skyline->ledges;
  uint32_t right = ledges[first].left + width;
  uint32_t end = first + 1;
  while (end < skyline->count && ledges[end].left <= right)
    end++;
  struct ledge rest = {(uint16_t)right, ledges[end - 1].depth};
  uint32_t kept = right < skyline->room.width ? 2 : 1;
  memmove(&ledges[first + kept], &ledges[end], (skyline->count - end) * sizeof *ledges);
  skyline->count += first + kept - end;
  ledges[first].depth = (uint16_t)depth;
  if (kept == 2)
    ledges[first + 1] = rest;
}

bool skyline_place(skyline_t *skyline, mfab_rect_t *rect) {
  uint32_t width = rect->width + REGION_GAP;
  uint32_t height = rect->height + REGION_GAP;
  if (width * height > skyline->free_pixels || skyline->rectangles == MOST_PICTURE_REGIONS)
    return false;
  uint32_t best = 0;
  uint32_t best_depth = skyline->room.height;
  for (uint32_t i = 0; i < skyline->count && skyline->ledges[i].left + width <= skyline->room.width; i++) {
    uint32_t depth = skyline->ledges[i].depth < best_depth ? depth_from(skyline, i, width) : best_depth;
    if (depth < best_depth) {
      best = i;
      best_depth = depth;
    }
  }
  if (best_depth + height > skyline->room.height)
    return false;
  rect->x = skyline->ledges[best].left;
  rect->y = best_depth;
  cover(skyline, best, width, best_depth + height);
  skyline->free_pixels -= width * height;
  skyline->rectangles++;
  return true;
}
