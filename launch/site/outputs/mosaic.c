#include "launch/site/outputs/mosaic.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BLACK = 16, NO_CHROMA = 128, OPAQUE = 256, TINT = 48, DIGIT_COLUMNS = 3, DIGIT_ROWS = 5 };

static uint32_t even_side(double wanted, uint32_t most) {
  uint32_t side = ((uint32_t)fmax(1, round(wanted)) + 1) & ~1U;
  return side < most ? side : most & ~1U;
}

mosaic_t mosaic_plan(const snapshot_t *site) {
  double width = 1;
  double height = 1;
  for (uint32_t i = 0; i < site->source_count; i++) {
    width = fmax(width, site->sources[i].width);
    height = fmax(height, site->sources[i].height);
  }
  uint32_t columns = 1;
  uint32_t rows = 1;
  double scale = 0;
  for (uint32_t across = 1; across <= site->source_count && across <= MOSAIC_MOST_WIDTH / 2; across++) {
    uint32_t down = (site->source_count + across - 1) / across;
    double fits = fmin(MOSAIC_MOST_WIDTH / (width * across), MOSAIC_MOST_HEIGHT / (height * down));
    if (fits > scale && down <= MOSAIC_MOST_HEIGHT / 2) {
      scale = fits;
      columns = across;
      rows = down;
    }
  }
  uint32_t cell_width = even_side(width * fmin(scale, 1), MOSAIC_MOST_WIDTH / columns);
  uint32_t cell_height = even_side(height * fmin(scale, 1), MOSAIC_MOST_HEIGHT / rows);
  size_t cell_bytes = (size_t)cell_width * cell_height * 3 / 2;
  return (mosaic_t){columns,
                    cell_width,
                    cell_height,
                    cell_width * columns,
                    cell_height * rows,
                    cell_bytes,
                    cell_bytes * columns * rows};
}

picture_t mosaic_view(const mosaic_t *mosaic, pixel_t *cell, const source_facts_t *source) {
  picture_t view = picture_fit(source, mosaic->cell_width, mosaic->cell_height);
  view.stride = mosaic->cell_width;
  view.pixels = cell + (size_t)(mosaic->cell_height - view.height) / 2 * view.stride +
                (mosaic->cell_width - view.width) / 2;
  return view;
}

static uint8_t mix(uint8_t under, uint8_t over, unsigned opacity) {
  return (uint8_t)((under * (OPAQUE - opacity) + over * opacity) / OPAQUE);
}

static void paint(const picture_t *view, mfab_rect_t rect, pixel_t colour, unsigned opacity) {
  for (uint32_t y = rect.y; y < rect.y + rect.height && y < view->height; y++)
    for (uint32_t x = rect.x; x < rect.x + rect.width && x < view->width; x++) {
      pixel_t *pixel = &view->pixels[(size_t)y * view->stride + x];
      *pixel = (pixel_t){mix(pixel->red, colour.red, opacity), mix(pixel->green, colour.green, opacity),
                         mix(pixel->blue, colour.blue, opacity)};
    }
}

/* At the top or bottom left of `room`, if it leaves most of that free. */
static void draw_number(const picture_t *view, mfab_rect_t room, bool at_top, uint32_t number, pixel_t ink,
                        pixel_t paper) {
  /* An octal digit for each row. */
  static const uint16_t shapes[] = {075557, 026227, 071747, 071717, 055711,
                                    074717, 074757, 071122, 075757, 075717};
  char digits[16];
  uint32_t count = (uint32_t)snprintf(digits, sizeof digits, "%u", number);
  uint32_t dot = room.width >= 48 && room.height >= 48 ? 2 : 1;
  mfab_rect_t plate = {room.x, room.y, dot * (count * (DIGIT_COLUMNS + 1) + 1), dot * (DIGIT_ROWS + 2)};
  if (plate.width * 3 > room.width * 2 || plate.height * 3 > room.height)
    return;
  plate.y += at_top ? 0 : room.height - plate.height;
  paint(view, plate, paper, OPAQUE);
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t at = 0; at < DIGIT_COLUMNS * DIGIT_ROWS; at++) {
      uint32_t column = 1 + i * (DIGIT_COLUMNS + 1) + at % DIGIT_COLUMNS;
      if (shapes[digits[i] - '0'] >> (DIGIT_COLUMNS * DIGIT_ROWS - 1 - at) & 1)
        paint(view, (mfab_rect_t){room.x + dot * column, plate.y + dot * (1 + at / DIGIT_COLUMNS), dot, dot},
              ink, OPAQUE);
    }
}

void mosaic_draw_tile(const picture_t *view, const source_facts_t *source, mfab_rect_t rect, int rank) {
  mfab_rect_t box = {.x = rect.x * view->width / source->width, .y = rect.y * view->height / source->height};
  uint32_t right = (rect.x + rect.width) * view->width / source->width;
  uint32_t bottom = (rect.y + rect.height) * view->height / source->height;
  box.width = right > box.x ? right - box.x : 1;
  box.height = bottom > box.y ? bottom - box.y : 1;
  uint32_t line = box.width >= 16 && box.height >= 16 ? 2 : 1;
  pixel_t colour = rank_colour(rank);
  if (rank >= 0)
    paint(view, box, colour, TINT);
  paint(view, (mfab_rect_t){box.x, box.y, box.width, line}, colour, OPAQUE);
  paint(view, (mfab_rect_t){box.x, box.y + box.height - line, box.width, line}, colour, OPAQUE);
  paint(view, (mfab_rect_t){box.x, box.y, line, box.height}, colour, OPAQUE);
  paint(view, (mfab_rect_t){box.x + box.width - line, box.y, line, box.height}, colour, OPAQUE);
  if (rank >= 0)
    draw_number(view, box, true, (uint32_t)rank, (pixel_t){0, 0, 0}, colour);
}

void mosaic_draw_source_number(const picture_t *view, uint32_t source) {
  draw_number(view, (mfab_rect_t){0, 0, view->width, view->height}, false, source, (pixel_t){255, 255, 255},
              (pixel_t){0, 0, 0});
}

void mosaic_convert(const mosaic_t *mosaic, const pixel_t *cell, uint8_t *converted) {
  size_t width = mosaic->cell_width;
  size_t area = width * mosaic->cell_height;
  for (size_t i = 0; i < area; i++)
    converted[i] =
        (uint8_t)(BLACK + ((66 * cell[i].red + 129 * cell[i].green + 25 * cell[i].blue + 128) >> 8));
  uint8_t *u = converted + area;
  uint8_t *v = u + area / 4;
  for (const pixel_t *row = cell; row < cell + area; row += 2 * width)
    for (const pixel_t *at = row; at < row + width; at += 2) {
      int red = at[0].red + at[1].red + at[width].red + at[width + 1].red;
      int green = at[0].green + at[1].green + at[width].green + at[width + 1].green;
      int blue = at[0].blue + at[1].blue + at[width].blue + at[width + 1].blue;
      *u++ = (uint8_t)((NO_CHROMA * 1024 + 512 - 38 * red - 74 * green + 112 * blue) >> 10);
      *v++ = (uint8_t)((NO_CHROMA * 1024 + 512 + 112 * red - 94 * green - 18 * blue) >> 10);
    }
}

void mosaic_clear(const mosaic_t *mosaic, uint8_t *whole) {
  memset(whole, BLACK, mosaic->bytes / 3 * 2);
  memset(whole + mosaic->bytes / 3 * 2, NO_CHROMA, mosaic->bytes / 3);
}

static uint8_t *cell_row(const mosaic_t *mosaic, uint8_t *whole, uint32_t source, unsigned plane, size_t y) {
  unsigned halved = plane > 0;
  size_t top = source / mosaic->columns * mosaic->cell_height >> halved;
  size_t left = source % mosaic->columns * mosaic->cell_width >> halved;
  return whole + (halved ? mosaic->bytes / 6 * (3 + plane) : 0) + (top + y) * (mosaic->width >> halved) +
         left;
}

void mosaic_place(const mosaic_t *mosaic, uint8_t *whole, uint32_t source, const uint8_t *converted) {
  for (unsigned plane = 0; plane < 3; plane++) {
    size_t width = mosaic->cell_width >> (plane > 0);
    for (size_t y = 0; y < mosaic->cell_height >> (plane > 0); y++, converted += width)
      memcpy(cell_row(mosaic, whole, source, plane, y), converted, width);
  }
}

void mosaic_dim(const mosaic_t *mosaic, uint8_t *whole, uint32_t source) {
  for (size_t y = 0; y < mosaic->cell_height; y++) {
    uint8_t *luma = cell_row(mosaic, whole, source, 0, y);
    for (size_t x = 0; x < mosaic->cell_width; x++)
      luma[x] = (uint8_t)((luma[x] + 2 * BLACK) / 3);
    memset(cell_row(mosaic, whole, source, 1 + y % 2, y / 2), NO_CHROMA, mosaic->cell_width / 2);
  }
}
