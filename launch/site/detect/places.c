#include "launch/site/detect/places.h"

#include "launch/first_error.h"

#include <stdlib.h>
#include <string.h>

enum { PLACE_SIDE = 32, MOST_DISTRUST = 20 };

#define FADE_S 30.0 /* in which one fruitless look is forgotten */
#define FOUND 0.4F  /* the confidence that clears a place, and teaches a size */
#define SHAPE_GAIN 0.05F

mfab_status_t places_init(places_t *places, extent_t frame) {
  grid_t grid = grid_over(frame.width, frame.height, PLACE_SIDE);
  *places = (places_t){.grid = grid,
                       .distrust = calloc(grid_squares(grid), sizeof *places->distrust),
                       .shapes = calloc(grid.rows, sizeof *places->shapes)};
  return places->distrust && places->shapes ? MFAB_OK : out_of_host_memory();
}

void places_free(places_t *places) {
  free(places->distrust);
  free(places->shapes);
}

static size_t distrust_bytes(const places_t *places) {
  return grid_squares(places->grid) * sizeof *places->distrust;
}

size_t places_bytes(const places_t *places) {
  return distrust_bytes(places) + places->grid.rows * sizeof *places->shapes;
}

void places_export(const places_t *places, void *to) {
  memcpy(mempcpy(to, places->distrust, distrust_bytes(places)), places->shapes,
         places->grid.rows * sizeof *places->shapes);
}

void places_import(places_t *places, const void *from) {
  memcpy(places->distrust, from, distrust_bytes(places));
  memcpy(places->shapes, (const char *)from + distrust_bytes(places),
         places->grid.rows * sizeof *places->shapes);
}

static void add_distrust(places_t *places, span_t span, float more) {
  for (uint32_t row = span.row; row < span.end_row; row++) {
    float *distrust = places->distrust + (size_t)row * places->grid.columns;
    for (uint32_t column = span.column; column < span.end_column; column++)
      distrust[column] = clamped(distrust[column] + more, 0, MOST_DISTRUST);
  }
}

static void learn_shape(places_t *places, area_t area) {
  shape_t *shape =
      &places->shapes[grid_square_at(places->grid, 0, area_middle_y(area)) / places->grid.columns];
  float gain = shape->width > 0 ? SHAPE_GAIN : 1;
  shape->width += gain * (area_width(area) - shape->width);
  shape->height += gain * (area_height(area) - shape->height);
}

void places_learn(places_t *places, const outcome_t *outcome) {
  if (outcome->time_s >= places->faded_s + FADE_S) {
    add_distrust(places, (span_t){0, 0, places->grid.columns, places->grid.rows}, -1);
    places->faded_s = outcome->time_s;
  }
  for (uint32_t i = 0; i < outcome->look_count; i++)
    if (outcome->looks[i]->region.kind == REGION_EVIDENCE)
      add_distrust(places, grid_span(places->grid, area_of_rect(outcome->looks[i]->region.rect)), 1);
  for (uint32_t i = 0; i < outcome->sighting_count; i++) {
    const sighting_t *sighting = &outcome->sightings[i];
    if (sighting->confidence < FOUND)
      continue;
    /* Past the margin of its region, or an object would leave distrust beside its path. */
    area_t around = area_grown(sighting->area, area_side(sighting->area) / 2);
    add_distrust(places, grid_span(places->grid, around), -DISTRUSTED);
    if (!sighting->cut && evidence_share(outcome->evidence, sighting->area, CELL_WARM) > 0)
      learn_shape(places, sighting->area);
  }
}

shape_t places_shape_at(const places_t *places, float y) {
  uint32_t row = (uint32_t)(grid_square_at(places->grid, 0, y) / places->grid.columns);
  for (uint32_t apart = 0; apart < places->grid.rows; apart++) {
    if (apart <= row && places->shapes[row - apart].width > 0)
      return places->shapes[row - apart];
    if (row + apart < places->grid.rows && places->shapes[row + apart].width > 0)
      return places->shapes[row + apart];
  }
  return (shape_t){0};
}
