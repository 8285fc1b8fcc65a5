#include "launch/site/outputs/mosaic.h"

#include "launch/site/outputs/font.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BLACK = 16, NO_CHROMA = 128, OPAQUE = 256, TINT = 48, FAINT = 112 };
/* In the overlay's pixels: the least height of a box that shows its id, its label too, and larger letters. */
enum { BOX_WITH_ID = 12, BOX_WITH_LABEL = 24, LARGE_BOX = 56 };
enum { MOST_LABEL = 20 };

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

static void outline(const picture_t *view, mfab_rect_t box, uint32_t line, pixel_t colour, unsigned opacity) {
  paint(view, (mfab_rect_t){box.x, box.y, box.width, line}, colour, opacity);
  paint(view, (mfab_rect_t){box.x, box.y + box.height - line, box.width, line}, colour, opacity);
  paint(view, (mfab_rect_t){box.x, box.y, line, box.height}, colour, opacity);
  paint(view, (mfab_rect_t){box.x + box.width - line, box.y, line, box.height}, colour, opacity);
}

/* The room for a text and its margin, in letters whose dots have this side. */
static mfab_rect_t plate_for(const char *text, uint32_t dot) {
  return (mfab_rect_t){0, 0, dot * ((uint32_t)strlen(text) * (FONT_COLUMNS + 1) + 1), dot * (FONT_ROWS + 2)};
}

static void draw_text(const picture_t *view, mfab_rect_t plate, const char *text, pixel_t ink,
                      pixel_t paper) {
  uint32_t dot = plate.height / (FONT_ROWS + 2);
  paint(view, plate, paper, OPAQUE);
  for (uint32_t left = plate.x + dot; *text; text++, left += dot * (FONT_COLUMNS + 1))
    for (uint32_t row = 0; row < FONT_ROWS; row++)
      for (uint32_t column = 0; column < FONT_COLUMNS; column++)
        if (font_has_dot(*text, column, row))
          paint(view, (mfab_rect_t){left + dot * column, plate.y + dot * (1 + row), dot, dot}, ink, OPAQUE);
}

/* At the top or bottom left of `room`, if it leaves most of that free. */
static void draw_number(const picture_t *view, mfab_rect_t room, bool at_top, uint32_t number, pixel_t ink,
                        pixel_t paper) {
  char digits[16];
  (void)snprintf(digits, sizeof digits, "%u", number);
  mfab_rect_t plate = plate_for(digits, room.width >= 48 && room.height >= 48 ? 2 : 1);
  if (plate.width * 3 > room.width * 2 || plate.height * 3 > room.height)
    return;
  plate.x = room.x;
  plate.y = at_top ? room.y : room.y + room.height - plate.height;
  draw_text(view, plate, digits, ink, paper);
}

static mfab_rect_t in_view(const picture_t *view, const source_facts_t *source, mfab_rect_t rect) {
  mfab_rect_t box = {.x = rect.x * view->width / source->width, .y = rect.y * view->height / source->height};
  uint32_t right = (rect.x + rect.width) * view->width / source->width;
  uint32_t bottom = (rect.y + rect.height) * view->height / source->height;
  box.width = right > box.x ? right - box.x : 1;
  box.height = bottom > box.y ? bottom - box.y : 1;
  return box;
}

void mosaic_draw_tile(const picture_t *view, const source_facts_t *source, mfab_rect_t rect, int rank) {
  mfab_rect_t box = in_view(view, source, rect);
  pixel_t colour = rank_colour(rank);
  if (rank >= 0)
    paint(view, box, colour, TINT);
  outline(view, box, box.width >= 16 && box.height >= 16 ? 2 : 1, colour, OPAQUE);
  if (rank >= 0)
    draw_number(view, box, true, (uint32_t)rank, (pixel_t){0, 0, 0}, colour);
}

void mosaic_draw_region(const picture_t *view, const source_facts_t *source, mfab_rect_t rect, int rank) {
  outline(view, in_view(view, source, rect), 1, rank_colour(rank), FAINT);
}

static uint32_t nearest_within(float place, uint32_t side) {
  return (uint32_t)fmin(fmax(roundf(place), 0), side);
}

/* A character beyond ASCII keeps only its first byte, so that it is drawn as one. */
static void write_caption(char *text, size_t room, const char *label, uint64_t id) {
  size_t length = 0;
  for (; *label && length < MOST_LABEL; label++)
    if (((unsigned char)*label & 0xc0) != 0x80)
      text[length++] = *label;
  (void)snprintf(text + length, room - length, "%s%" PRIu64, length > 0 ? " " : "", id);
}

void mosaic_draw_object(const picture_t *view, const source_facts_t *source, const object_t *object,
                        const char *label) {
  uint32_t left = nearest_within(object->x, source->width);
  uint32_t top = nearest_within(object->y, source->height);
  uint32_t right = nearest_within(object->x + object->width, source->width);
  uint32_t bottom = nearest_within(object->y + object->height, source->height);
  if (right <= left || bottom <= top)
    return;
  mfab_rect_t box = in_view(view, source, (mfab_rect_t){left, top, right - left, bottom - top});
  pixel_t colour = object_colour(object->id);
  outline(view, box, box.width >= 16 && box.height >= 16 ? 2 : 1, colour, OPAQUE);
  if (box.height < BOX_WITH_ID)
    return;
  char text[MOST_LABEL + sizeof " 18446744073709551615"];
  write_caption(text, sizeof text, box.height >= BOX_WITH_LABEL ? label : "", object->id);
  mfab_rect_t plate = plate_for(text, box.height >= LARGE_BOX ? 2 : 1);
  plate.x = (uint32_t)fmax(fmin(box.x, (double)view->width - plate.width), 0);
  plate.y = box.y >= plate.height ? box.y - plate.height : box.y;
  draw_text(view, plate, text, (pixel_t){0, 0, 0}, colour);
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
