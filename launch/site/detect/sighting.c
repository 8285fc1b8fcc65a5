#include "launch/site/detect/sighting.h"

#include <stdlib.h>

#define LEAST_SHARE_IN_PLACE 0.6F /* a box with less is made of several regions */
#define EDGE_PIXELS 2.0F
#define SAME_CLASS_IOU 0.5F
#define ANY_CLASS_IOU 0.65F
#define PART_SHARE 0.7F /* of a cut sighting, within one of the whole object */
#define PART_SLACK 0.05F
#define CUT_DISCOUNT 0.5F /* of its confidence, so that it yields to the whole object */

static area_t area_moved(area_t area, mfab_rect_t from_rect, mfab_rect_t to_rect) {
  area_t from = area_of_rect(from_rect);
  area_t to = area_of_rect(to_rect);
  float across = area_width(to) / area_width(from);
  float down = area_height(to) / area_height(from);
  return (area_t){to.left + (area.left - from.left) * across, to.top + (area.top - from.top) * down,
                  to.left + (area.right - from.left) * across, to.top + (area.bottom - from.top) * down};
}

mfab_box_t sighting_as_box(const sighting_t *sighting, const piece_t *piece) {
  area_t area = area_moved(sighting->area, piece->region.rect, piece->place);
  return (mfab_box_t){0,        sighting->class_id, sighting->confidence, area.left,
                      area.top, area.right,         area.bottom,          0};
}

bool sighting_from_box(const mfab_box_t *box, const piece_t *piece, extent_t frame, sighting_t *sighting) {
  area_t area = {box->left, box->top, box->right, box->bottom};
  area_t place = area_of_rect(piece->place);
  if (area_share_in(area, place) < LEAST_SHARE_IN_PLACE)
    return false;
  mfab_rect_t rect = piece->region.rect;
  area_t inner = area_grown(place, -EDGE_PIXELS);
  uint32_t cut = (area.left < inner.left && rect.x > 0 ? CUT_LEFT : 0) |
                 (area.top < inner.top && rect.y > 0 ? CUT_TOP : 0) |
                 (area.right > inner.right && rect.x + rect.width < frame.width ? CUT_RIGHT : 0) |
                 (area.bottom > inner.bottom && rect.y + rect.height < frame.height ? CUT_BOTTOM : 0);
  *sighting = (sighting_t){.area = area_moved(area_overlap(area, place), piece->place, rect),
                           .confidence = box->confidence,
                           .class_id = box->class_id,
                           .source = piece->source,
                           .cut = cut};
  return area_width(sighting->area) >= 1 && area_height(sighting->area) >= 1;
}

static float standing(const sighting_t *sighting) {
  return sighting->confidence * (sighting->cut ? CUT_DISCOUNT : 1);
}

/* A total order, so that the result does not depend on which worker answered first. */
static int by_source_and_standing(const void *first, const void *second) {
  const sighting_t *a = first;
  const sighting_t *b = second;
  const float keys[][2] = {{(float)a->source, (float)b->source}, {standing(b), standing(a)},
                           {(float)a->piece, (float)b->piece},   {(float)a->class_id, (float)b->class_id},
                           {a->area.left, b->area.left},         {a->area.top, b->area.top},
                           {a->area.right, b->area.right},       {a->area.bottom, b->area.bottom}};
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
    if (keys[i][0] != keys[i][1])
      return keys[i][0] < keys[i][1] ? -1 : 1;
  return 0;
}

/* With some slack, since a sliver may lie just beside the box of its whole. */
static bool is_part_of(area_t part, area_t whole) {
  return area_share_in(part, area_grown(whole, PART_SLACK * area_side(whole))) > PART_SHARE;
}

static bool repeats(const sighting_t *weaker, const sighting_t *kept) {
  float iou = area_iou(weaker->area, kept->area);
  if (iou == 0 || weaker->class_id != kept->class_id)
    return iou > ANY_CLASS_IOU;
  return iou > SAME_CLASS_IOU || (weaker->cut && is_part_of(weaker->area, kept->area));
}

/* A part that was seen more surely than its whole. */
static bool completes(const sighting_t *weaker, const sighting_t *kept) {
  return kept->cut && kept->piece != weaker->piece && weaker->class_id == kept->class_id &&
         area_pixels(weaker->area) > area_pixels(kept->area) && is_part_of(kept->area, weaker->area);
}

uint32_t sightings_merge(sighting_t *sightings, uint32_t count, bool across_pieces) {
  if (count > 1)
    qsort(sightings, count, sizeof *sightings, by_source_and_standing);
  uint32_t kept = 0;
  uint32_t first = 0; /* of the source's */
  for (uint32_t i = 0; i < count; i++) {
    sighting_t next = sightings[i];
    first = kept > 0 && sightings[kept - 1].source == next.source ? first : kept;
    sighting_t *same = sightings + first;
    while (same < sightings + kept && ((!across_pieces && same->piece != next.piece) ||
                                       (!completes(&next, same) && !repeats(&next, same))))
      same++;
    if (same == sightings + kept) {
      sightings[kept++] = next;
    } else if (completes(&next, same)) {
      same->area = next.area;
      same->cut = next.cut;
      same->piece = next.piece;
    }
  }
  return kept;
}
