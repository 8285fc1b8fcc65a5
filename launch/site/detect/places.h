/* What a camera has learnt of its own view from the detector: where change has proved to be nothing, and how
 * large objects are. */
#ifndef MAILFAB_DETECT_PLACES_H
#define MAILFAB_DETECT_PLACES_H

#include "launch/site/detect/tracks.h"

enum { DISTRUSTED = 5 }; /* fruitless looks, after which change at a place is no longer worth a pass */

typedef struct shape {
  float width;
  float height;
} shape_t;

typedef struct places {
  grid_t grid;
  float *distrust; /* for each square: the looks that found nothing, which fade */
  shape_t *shapes; /* for each row, since perspective makes size follow height; 0 until one is seen */
  double faded_s;
} places_t;

/* Free them after an error too. */
mfab_status_t places_init(places_t *places, extent_t frame);
void places_free(places_t *places);

static inline float places_distrust_at(const places_t *places, area_t area) {
  return places->distrust[grid_square_at(places->grid, area_middle_x(area), area_middle_y(area))];
}

static inline bool places_distrust(const places_t *places, area_t area) {
  return places_distrust_at(places, area) >= DISTRUSTED;
}

void places_learn(places_t *places, const outcome_t *outcome);
/* That of the objects at the nearest height that has had any, or 0. */
shape_t places_shape_at(const places_t *places, float y);

/* What they have learnt, as bytes that fit the places of a frame of the same size. */
size_t places_bytes(const places_t *places);
void places_export(const places_t *places, void *to);
void places_import(places_t *places, const void *from);

#endif
