/* Rectangles with real edges, and their arithmetic. */
#ifndef MAILFAB_DETECT_AREA_H
#define MAILFAB_DETECT_AREA_H

#include <mailfab/vision.h>

typedef struct area {
  float left;
  float top;
  float right;
  float bottom;
} area_t;

/* Unlike fminf and fmaxf, these compile to one instruction. */
static inline float lesser(float a, float b) {
  return a < b ? a : b;
}

static inline float greater(float a, float b) {
  return a > b ? a : b;
}

static inline float clamped(float value, float least, float most) {
  return lesser(greater(value, least), most);
}

static inline area_t area_of_rect(mfab_rect_t rect) {
  return (area_t){(float)rect.x, (float)rect.y, (float)(rect.x + rect.width), (float)(rect.y + rect.height)};
}

static inline area_t area_around(float x, float y, float width, float height) {
  return (area_t){x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

static inline float area_width(area_t area) {
  return area.right - area.left;
}

static inline float area_height(area_t area) {
  return area.bottom - area.top;
}

static inline float area_middle_x(area_t area) {
  return (area.left + area.right) / 2;
}

static inline float area_middle_y(area_t area) {
  return (area.top + area.bottom) / 2;
}

/* An object's size is its longer side. */
static inline float area_side(area_t area) {
  return greater(area_width(area), area_height(area));
}

/* 0 for an area that is inside out, as the overlap of two that lie apart is. */
static inline float area_pixels(area_t area) {
  return greater(area_width(area), 0) * greater(area_height(area), 0);
}

static inline area_t area_grown(area_t area, float margin) {
  return (area_t){area.left - margin, area.top - margin, area.right + margin, area.bottom + margin};
}

static inline area_t area_overlap(area_t a, area_t b) {
  return (area_t){greater(a.left, b.left), greater(a.top, b.top), lesser(a.right, b.right),
                  lesser(a.bottom, b.bottom)};
}

static inline area_t area_hull(area_t a, area_t b) {
  return (area_t){lesser(a.left, b.left), lesser(a.top, b.top), greater(a.right, b.right),
                  greater(a.bottom, b.bottom)};
}

static inline bool area_holds(area_t area, float x, float y) {
  return x >= area.left && x < area.right && y >= area.top && y < area.bottom;
}

/* The share of `part` that lies in `whole`. */
static inline float area_share_in(area_t part, area_t whole) {
  float shared = area_pixels(area_overlap(part, whole));
  return shared > 0 ? shared / area_pixels(part) : 0;
}

static inline float area_iou(area_t a, area_t b) {
  float shared = area_pixels(area_overlap(a, b));
  return shared > 0 ? shared / (area_pixels(a) + area_pixels(b) - shared) : 0;
}

/* Squares of one side that cover a frame, row by row. */
typedef struct grid {
  uint32_t side;
  uint32_t columns;
  uint32_t rows;
} grid_t;

/* Squares of a grid, from the first column and row up to the last two. */
typedef struct span {
  uint32_t column;
  uint32_t row;
  uint32_t end_column;
  uint32_t end_row;
} span_t;

static inline grid_t grid_over(uint32_t width, uint32_t height, uint32_t side) {
  return (grid_t){side, (width + side - 1) / side, (height + side - 1) / side};
}

static inline size_t grid_squares(grid_t grid) {
  return (size_t)grid.columns * grid.rows;
}

static inline size_t grid_square_at(grid_t grid, float x, float y) {
  float column = clamped(x / (float)grid.side, 0, (float)grid.columns - 1);
  float row = clamped(y / (float)grid.side, 0, (float)grid.rows - 1);
  return (size_t)row * grid.columns + (size_t)column;
}

/* The squares that `area` touches. */
static inline span_t grid_span(grid_t grid, area_t area) {
  float side = (float)grid.side;
  return (span_t){(uint32_t)clamped(area.left / side, 0, (float)grid.columns),
                  (uint32_t)clamped(area.top / side, 0, (float)grid.rows),
                  (uint32_t)clamped((area.right - 1) / side + 1, 0, (float)grid.columns),
                  (uint32_t)clamped((area.bottom - 1) / side + 1, 0, (float)grid.rows)};
}

#endif
