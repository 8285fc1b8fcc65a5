#include "launch/site/detect/blobs.h"

#include "launch/first_error.h"

#include <stdlib.h>
#include <string.h>

mfab_status_t blob_finder_init(blob_finder_t *finder, size_t most_cells) {
  *finder =
      (blob_finder_t){.open = malloc(most_cells + 1), .stack = calloc(most_cells + 1, sizeof *finder->stack)};
  return finder->open && finder->stack ? MFAB_OK : out_of_host_memory();
}

void blob_finder_free(blob_finder_t *finder) {
  free(finder->open);
  free(finder->stack);
}

void blobs_begin(blob_finder_t *finder, const evidence_t *evidence) {
  finder->grid = evidence->grid;
  finder->next = 0;
  memcpy(finder->open, evidence->cells, grid_squares(evidence->grid));
}

void blobs_explain(blob_finder_t *finder, area_t area) {
  span_t span = grid_span(finder->grid, area);
  for (uint32_t row = span.row; span.column < span.end_column && row < span.end_row; row++)
    memset(finder->open + (size_t)row * finder->grid.columns + span.column, 0, span.end_column - span.column);
}

static area_t area_of_cell(grid_t grid, uint32_t cell) {
  return area_of_rect(
      (mfab_rect_t){cell % grid.columns * grid.side, cell / grid.columns * grid.side, grid.side, grid.side});
}

static blob_t flood(blob_finder_t *finder, const places_t *places, uint32_t first) {
  grid_t grid = finder->grid;
  blob_t blob = {.area = area_of_cell(grid, first)};
  bool distrusted = places_distrust(places, blob.area);
  uint32_t cells = 0;
  finder->open[first] = 0;
  finder->stack[0] = first;
  for (uint32_t depth = 1; depth > 0; cells++) {
    area_t area = area_of_cell(grid, finder->stack[--depth]);
    blob.area = area_hull(blob.area, area);
    blob.distrust += places_distrust_at(places, area);
    span_t around = grid_span(grid, area_grown(area, 1));
    for (uint32_t row = around.row; row < around.end_row; row++) {
      for (uint32_t cell = row * grid.columns + around.column; cell < row * grid.columns + around.end_column;
           cell++) {
        if (finder->open[cell] & CELL_WARM &&
            places_distrust(places, area_of_cell(grid, cell)) == distrusted) {
          finder->open[cell] = 0;
          finder->stack[depth++] = cell;
        }
      }
    }
  }
  blob.pixels = (float)cells * (float)(grid.side * grid.side);
  blob.distrust /= (float)cells;
  return blob;
}

/* A lone cell is noise, unless it is hot. */
bool blobs_next(blob_finder_t *finder, const places_t *places, blob_t *blob) {
  for (size_t cells = grid_squares(finder->grid); finder->next < cells; finder->next++) {
    uint8_t flags = finder->open[finder->next];
    if (!(flags & CELL_WARM))
      continue;
    *blob = flood(finder, places, (uint32_t)finder->next);
    if (flags & CELL_HOT || blob->pixels > (float)(finder->grid.side * finder->grid.side))
      return true;
  }
  return false;
}
