/* The overlay's picture: a grid with one cell for each source. Cells and the whole are I420, in BT.601's
 * limited range. */
#ifndef MAILFAB_OUTPUTS_MOSAIC_H
#define MAILFAB_OUTPUTS_MOSAIC_H

#include "launch/site/outputs/findings.h"
#include "launch/site/outputs/picture.h"

enum { MOSAIC_MOST_WIDTH = 1920, MOSAIC_MOST_HEIGHT = 1080 };

/* Every size is even, as encoders want. */
typedef struct mosaic {
  uint32_t columns;
  uint32_t cell_width;
  uint32_t cell_height;
  uint32_t width;
  uint32_t height;
  size_t cell_bytes;
  size_t bytes;
} mosaic_t;

mosaic_t mosaic_plan(const snapshot_t *site);

/* At a source's home, on a cell in RGB. The view is the part of it that the source's picture covers. */
picture_t mosaic_view(const mosaic_t *mosaic, pixel_t *cell, const source_facts_t *source);
void mosaic_draw_tile(const picture_t *view, const source_facts_t *source, mfab_rect_t rect, int rank);
void mosaic_draw_region(const picture_t *view, const source_facts_t *source, mfab_rect_t rect, int rank);
void mosaic_draw_object(const picture_t *view, const source_facts_t *source, const object_t *object,
                        const char *label);
void mosaic_draw_source_number(const picture_t *view, uint32_t source);
void mosaic_convert(const mosaic_t *mosaic, const pixel_t *cell, uint8_t *converted);

/* At the writer, on the whole. */
void mosaic_clear(const mosaic_t *mosaic, uint8_t *whole);
void mosaic_place(const mosaic_t *mosaic, uint8_t *whole, uint32_t source, const uint8_t *converted);
/* Turns a cell dark and grey. */
void mosaic_dim(const mosaic_t *mosaic, uint8_t *whole, uint32_t source);

#endif
