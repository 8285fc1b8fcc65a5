/* Reading frames of every format: the sums of cells, and pixels in RGB. Shared by C and CUDA. */
#ifndef MFAB_VISION_PIXELS_H
#define MFAB_VISION_PIXELS_H

#include "layout.h"

/* BT.601's shares of luma, out of 256. */
enum { RED_SHARE = 77, GREEN_SHARE = 150, BLUE_SHARE = 29 };

/* A format of the kernel's: the levels of the cells, and their tints as its chroma, in the layout of
 * cell_in_frame(). */
enum { PICTURE_LEVELS = MFAB_PIXELS_BGR + 1 };

typedef struct picture {
  const uint8_t *pixels;    /* NULL when the camera has no frame */
  const uint8_t *chroma[2]; /* the first U and the first V, or NULL */
  uint32_t pitch;
  uint32_t chroma_pitch;
  uint32_t format;
  int32_t interval; /* in ticks */
} picture_t;

/* A checked cut, whose planes start at the rectangle's corner. */
typedef struct cutting {
  const uint8_t *planes[3];
  uint8_t *rgb;
  uint32_t pitch;
  uint32_t chroma_pitch;
  uint16_t width;
  uint16_t height;
  uint16_t full_width; /* of the result */
  uint16_t full_height;
  uint8_t format;
  uint8_t colour;
  uint8_t odd_x; /* the corner lies in the second half of a chroma sample */
  uint8_t odd_y;
  bool scaled; /* the rectangle fills the result */
} cutting_t;

typedef struct rgb {
  uint8_t red;
  uint8_t green;
  uint8_t blue;
} rgb_t;

/* In 65,536ths. */
typedef struct matrix {
  int32_t black;
  int32_t luma;
  int32_t red_v;
  int32_t green_u;
  int32_t green_v;
  int32_t blue_u;
} matrix_t;

VISION_ANYWHERE bool is_packed(uint32_t format) {
  return format == MFAB_PIXELS_RGB || format == MFAB_PIXELS_BGR;
}

VISION_INLINE bool has_chroma(uint32_t format) {
  return format != MFAB_PIXELS_GREY && !is_packed(format);
}

VISION_INLINE uint32_t pixel_bytes(uint32_t format) {
  return is_packed(format) ? 3 : 1;
}

VISION_INLINE uint32_t chroma_bytes(uint32_t format) {
  return format == MFAB_PIXELS_NV12 ? 2 : 1;
}

VISION_INLINE uint32_t chroma_shift_x(uint32_t format) {
  return format != MFAB_PIXELS_I444;
}

VISION_INLINE uint32_t chroma_shift_y(uint32_t format) {
  return format == MFAB_PIXELS_NV12 || format == MFAB_PIXELS_I420;
}

/* Past the frame's edges, the last row and column of pixels repeat. */
VISION_INLINE const uint8_t *pixel_row(picture_t picture, const camera_t *camera, int32_t cell_y,
                                       int32_t line) {
  return picture.pixels +
         (size_t)least(cell_y * MFAB_VISION_CELL + line, (int32_t)camera->height - 1) * picture.pitch;
}

VISION_INLINE uint32_t luma_of_sums(uint32_t first, uint32_t green, uint32_t last, uint32_t format) {
  uint32_t red = format == MFAB_PIXELS_RGB ? first : last;
  return (RED_SHARE * red + GREEN_SHARE * green + BLUE_SHARE * (first + last - red) + 128) >> 8;
}

VISION_INLINE uint32_t sum_channel(picture_t picture, const camera_t *camera, int32_t cell_x, int32_t cell_y,
                                   uint32_t channel) {
  uint32_t sum = 0;
  for (int32_t line = 0; line < MFAB_VISION_CELL; line++) {
    const uint8_t *row = pixel_row(picture, camera, cell_y, line) + channel;
    for (int32_t x = 0; x < MFAB_VISION_CELL; x++)
      sum += row[(size_t)least(cell_x * MFAB_VISION_CELL + x, (int32_t)camera->width - 1) *
                 pixel_bytes(picture.format)];
  }
  return sum;
}

/* The plain way, which suits any cell. */
VISION_INLINE uint32_t sum_cell(picture_t picture, const camera_t *camera, int32_t x, int32_t y) {
  uint32_t first = sum_channel(picture, camera, x, y, 0);
  return is_packed(picture.format) ? luma_of_sums(first, sum_channel(picture, camera, x, y, 1),
                                                  sum_channel(picture, camera, x, y, 2), picture.format)
                                   : first;
}

VISION_ANYWHERE bool is_tinted(picture_t picture) {
  return picture.chroma[0] || is_packed(picture.format);
}

/* A cell's tint is its U in even rows of cells, and its V in odd ones. That halves the state and the work. */
VISION_INLINE const uint8_t *chroma_row(picture_t picture, const camera_t *camera, int32_t cell_y,
                                        int32_t line) {
  uint32_t shift = chroma_shift_y(picture.format);
  int32_t row = least(cell_y * (MFAB_VISION_CELL >> shift) + line, (int32_t)(camera->height - 1) >> shift);
  return (cell_y % 2 ? picture.chroma[1] : picture.chroma[0]) + (size_t)row * picture.chroma_pitch;
}

/* Of RGB and BGR, the channel that stands for U or V: blue or red. */
VISION_INLINE uint32_t tint_channel(uint32_t format, int32_t cell_y) {
  return (format == MFAB_PIXELS_RGB) == (cell_y % 2 == 0) ? 2 : 0;
}

VISION_INLINE uint32_t tint_of_sums(uint32_t channel, uint32_t luma) {
  return NEUTRAL + (channel - luma) * (LEVELS_PER_SUM / 2);
}

/* The plain way, which suits any cell. */
VISION_INLINE uint32_t tint_of_cell(picture_t picture, const camera_t *camera, int32_t x, int32_t y) {
  if (is_packed(picture.format))
    return tint_of_sums(sum_channel(picture, camera, x, y, tint_channel(picture.format, y)),
                        sum_cell(picture, camera, x, y));
  uint32_t shift_x = chroma_shift_x(picture.format);
  uint32_t shift_y = chroma_shift_y(picture.format);
  int32_t across = MFAB_VISION_CELL >> shift_x;
  uint32_t sum = 0;
  for (int32_t line = 0; line < MFAB_VISION_CELL >> shift_y; line++) {
    const uint8_t *row = chroma_row(picture, camera, y, line);
    for (int32_t i = 0; i < across; i++)
      sum += row[(size_t)least(x * across + i, (int32_t)(camera->width - 1) >> shift_x) *
                 chroma_bytes(picture.format)];
  }
  return sum * LEVELS_PER_SUM << (shift_x + shift_y);
}

VISION_INLINE matrix_t matrix_of(uint32_t colour) {
  const matrix_t bt601_limited = {16, 76309, 104597, 25675, 53279, 132201};
  const matrix_t bt601_full = {0, 65536, 91881, 22553, 46802, 116130};
  const matrix_t bt709_limited = {16, 76309, 117489, 13975, 34925, 138438};
  const matrix_t bt709_full = {0, 65536, 103206, 12276, 30679, 121609};
  return colour == MFAB_COLOUR_BT601_LIMITED   ? bt601_limited
         : colour == MFAB_COLOUR_BT601_FULL    ? bt601_full
         : colour == MFAB_COLOUR_BT709_LIMITED ? bt709_limited
                                               : bt709_full;
}

VISION_INLINE uint8_t to_byte(int32_t fixed) {
  return (uint8_t)clamp(fixed >> 16, 0, UINT8_MAX);
}

/* Chroma comes from the nearest sample, so a pixel has the same colour in any rectangle. */
VISION_INLINE rgb_t cut_pixel(const cutting_t *cutting, const matrix_t *matrix, uint32_t format, uint32_t x,
                              uint32_t y) {
  const uint8_t *at = cutting->planes[0] + (size_t)y * cutting->pitch + (size_t)x * pixel_bytes(format);
  rgb_t rgb = {at[0], at[0], at[0]};
  if (is_packed(format)) {
    rgb.red = at[format == MFAB_PIXELS_RGB ? 0 : 2];
    rgb.green = at[1];
    rgb.blue = at[format == MFAB_PIXELS_RGB ? 2 : 0];
  } else if (has_chroma(format)) {
    size_t sample = (size_t)((y + cutting->odd_y) >> chroma_shift_y(format)) * cutting->chroma_pitch +
                    (size_t)((x + cutting->odd_x) >> chroma_shift_x(format)) * chroma_bytes(format);
    int32_t u = cutting->planes[1][sample] - 128;
    int32_t v = cutting->planes[2][sample] - 128;
    int32_t luma = (at[0] - matrix->black) * matrix->luma + (1 << 15);
    rgb.red = to_byte(luma + matrix->red_v * v);
    rgb.green = to_byte(luma - matrix->green_u * u - matrix->green_v * v);
    rgb.blue = to_byte(luma + matrix->blue_u * u);
  }
  return rgb;
}

/* Two samples along one side of a rectangle, and the second's share out of 256. */
typedef struct taps {
  uint32_t first;
  uint32_t second;
  uint32_t share;
} taps_t;

/* For place `at` of a side that is scaled from `from` pixels to `to`. */
VISION_INLINE taps_t taps_at(uint32_t at, uint32_t from, uint32_t to) {
  taps_t taps = {(4 * at + 1) * from / (4 * to), (4 * at + 3) * from / (4 * to), 128};
  if (from >= 2 * to)
    return taps;
  uint32_t middle = (2 * at + 1) * from; /* in halves of 1 / `to` */
  uint32_t place = middle > to ? middle - to : 0;
  taps.first = place / (2 * to);
  taps.second = taps.first + 1 < from ? taps.first + 1 : taps.first;
  taps.share = place % (2 * to) * 128 / to;
  return taps;
}

VISION_INLINE uint8_t mix_four(uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t across,
                               uint32_t down) {
  uint32_t upper = a * (256 - across) + b * across;
  uint32_t lower = c * (256 - across) + d * across;
  return (uint8_t)((upper * (256 - down) + lower * down + (1U << 15)) >> 16);
}

VISION_INLINE rgb_t scaled_pixel(const cutting_t *cutting, const matrix_t *matrix, uint32_t format, taps_t x,
                                 taps_t y) {
  rgb_t a = cut_pixel(cutting, matrix, format, x.first, y.first);
  rgb_t b = cut_pixel(cutting, matrix, format, x.second, y.first);
  rgb_t c = cut_pixel(cutting, matrix, format, x.first, y.second);
  rgb_t d = cut_pixel(cutting, matrix, format, x.second, y.second);
  rgb_t rgb = {mix_four(a.red, b.red, c.red, d.red, x.share, y.share),
               mix_four(a.green, b.green, c.green, d.green, x.share, y.share),
               mix_four(a.blue, b.blue, c.blue, d.blue, x.share, y.share)};
  return rgb;
}

#endif
