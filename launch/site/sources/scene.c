#include "scene.h"

#include <stdlib.h>
#include <string.h>

enum { NOISE_OFFSETS = 8192, NOISE_LEVELS = 7, ROAD_TOP = 352, ROAD_BOTTOM = 464, NO_CHROMA = 128 };

static const uint8_t grass_chroma[2] = {108, 118};

struct scene {
  uint8_t ground[SCENE_HEIGHT][SCENE_WIDTH];
  uint8_t noise[NOISE_OFFSETS + SCENE_WIDTH]; /* each row of each frame takes its own window on this */
};

/* An ellipse that turns back at the frame's edges. Speeds are in quarter pixels a frame. */
typedef struct figure {
  uint32_t x;
  uint32_t y;
  uint32_t speed_x;
  uint32_t speed_y;
  int radius_x;
  int radius_y;
  int shade;
  uint8_t chroma[2];
} figure_t;

static const figure_t figures[] = {
    {40, 60, 11, 2, 13, 34, 25, {170, 120}},  {1100, 200, 9, 3, 15, 38, 215, {80, 140}},
    {300, 700, 5, 7, 12, 30, 35, {120, 175}}, {900, 20, 14, 5, 11, 28, 205, {140, 110}},
    {0, 388, 26, 0, 44, 20, 200, {128, 128}},
};

static uint32_t hash(uint32_t a, uint32_t b) {
  uint32_t mixed = (a + 1) * 0x9e3779b1U ^ (b + 1) * 0x85ebca77U;
  mixed = (mixed ^ (mixed >> 15)) * 0x2c1b3c6dU;
  mixed = (mixed ^ (mixed >> 13)) * 0x297a2d39U;
  return mixed ^ (mixed >> 16);
}

/* Random levels from 0 to 255 on a lattice, blended in between. */
static uint32_t smooth_noise(uint32_t x, uint32_t y, uint32_t spacing) {
  uint32_t sum = 0;
  for (uint32_t corner = 0; corner < 4; corner++) {
    uint32_t right = corner & 1;
    uint32_t below = corner >> 1;
    uint32_t weight =
        (right ? x % spacing : spacing - x % spacing) * (below ? y % spacing : spacing - y % spacing);
    sum += weight * (hash(x / spacing + right, y / spacing + below) & 255);
  }
  return sum / (spacing * spacing);
}

static uint8_t ground_shade(uint32_t x, uint32_t y) {
  uint32_t grain = smooth_noise(x, y, 4) / 12;
  if (y < ROAD_TOP || y >= ROAD_BOTTOM)
    return (uint8_t)(85 + smooth_noise(x, y, 64) / 5 + grain);
  bool marking = y / 4 == (ROAD_TOP + ROAD_BOTTOM) / 8 && x % 96 < 48;
  return (uint8_t)((marking ? 170 : 75) + grain / 2);
}

scene_t *scene_create(void) {
  scene_t *scene = malloc(sizeof *scene);
  if (!scene)
    return NULL;
  for (uint32_t y = 0; y < SCENE_HEIGHT; y++)
    for (uint32_t x = 0; x < SCENE_WIDTH; x++)
      scene->ground[y][x] = ground_shade(x, y);
  for (uint32_t i = 0; i < sizeof scene->noise; i++)
    scene->noise[i] = (uint8_t)(hash(i, UINT32_MAX) % NOISE_LEVELS);
  return scene;
}

static int bounce(uint32_t travelled, int radius, int side) {
  int span = side - 1 - 2 * radius;
  int phase = (int)(travelled % (uint32_t)(2 * span));
  return radius + (phase < span ? phase : 2 * span - phase);
}

static void draw_figure(const figure_t *figure, uint32_t index, const source_frame_t *frame) {
  int rx = figure->radius_x;
  int ry = figure->radius_y;
  int centre_x = bounce(figure->x + figure->speed_x * index / 4, rx, SCENE_WIDTH);
  int centre_y = bounce(figure->y + figure->speed_y * index / 4, ry, SCENE_HEIGHT);
  for (int y = -ry; y <= ry; y++) {
    uint8_t *row = frame->luma + (size_t)(centre_y + y) * frame->luma_pitch;
    size_t chroma_row = (size_t)(centre_y + y) / 2 * frame->chroma_pitch;
    for (int x = -rx; x <= rx; x++) {
      if (x * x * ry * ry + y * y * rx * rx > rx * rx * ry * ry)
        continue;
      row[centre_x + x] = (uint8_t)(figure->shade + ((x + rx) / 9 + (y + ry) / 9) % 2 * 24);
      for (int plane = 0; frame->chroma[0] && plane < 2; plane++)
        frame->chroma[plane][chroma_row + (size_t)(centre_x + x) / 2] = figure->chroma[plane];
    }
  }
}

void scene_draw(const scene_t *scene, uint32_t index, const source_frame_t *frame) {
  for (uint32_t y = 0; y < SCENE_HEIGHT; y++) {
    uint8_t *restrict row = frame->luma + y * frame->luma_pitch;
    const uint8_t *noise = scene->noise + hash(index, y) % NOISE_OFFSETS;
    for (uint32_t x = 0; x < SCENE_WIDTH; x++)
      row[x] = (uint8_t)(scene->ground[y][x] + noise[x]);
  }
  for (uint32_t y = 0; frame->chroma[0] && y < SCENE_HEIGHT; y += 2)
    for (int plane = 0; plane < 2; plane++)
      memset(frame->chroma[plane] + y / 2 * frame->chroma_pitch,
             y < ROAD_TOP || y >= ROAD_BOTTOM ? grass_chroma[plane] : NO_CHROMA, SCENE_WIDTH / 2);
  for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
    draw_figure(&figures[i], index, frame);
}
