/* How a frame divides into tiles, patches and cells, and where their state lies. Shared by C and CUDA.
 *
 * A cell is 4 x 4 pixels. A patch is up to 16 x 16 cells of one tile, and has its own estimate of the light,
 * so a tile of up to 64 pixels is one patch. A patch's cells lie in rows of `stride`; the spare are padding.
 */
#ifndef MFAB_VISION_LAYOUT_H
#define MFAB_VISION_LAYOUT_H

#include <mailfab/vision.h>

/* Inlining is forced, so that each instruction set's loops get their own copy. */
#ifdef __CUDACC__
#define VISION_INLINE static __device__ __forceinline__
#else
#define VISION_INLINE static inline __attribute__((always_inline))
#endif

enum {
  LOG_PATCH_SIDE = 4,
  PATCH_SIDE = 1 << LOG_PATCH_SIDE,
  PATCH_CELLS = PATCH_SIDE * PATCH_SIDE,
  QUAD_CELLS = 4, /* side by side, they are 16 bytes wide */
  TILES_PER_RECORD = MFAB_SIGNAL_SCORES / MFAB_VISION_OBSERVERS,
};

/* A patch's state is these planes of 16-bit cells, one after another. */
enum { PLANE_MEAN, PLANE_SPREAD, PLANE_RECENT, PLANES };

typedef struct patch_history {
  uint16_t age; /* in frames; see next_age() */
  uint16_t absorbing;
  uint32_t motion;
} patch_history_t;

typedef struct layout {
  uint32_t tile_side;    /* in cells */
  uint32_t patch_side;   /* in cells */
  uint32_t tile_patches; /* along a side */
  uint32_t log_stride;
  uint32_t plane_cells;
  uint16_t *planes;
  patch_history_t *histories;
  uint32_t tile_width; /* in pixels, of what is handed over */
  uint32_t tile_height;
  uint32_t step_x; /* in cells, from one crop's home to the next; 0 on a grid */
  uint32_t step_y;
  uint32_t *marks; /* for crops: a byte of evidence for each cell and observer */
} layout_t;

typedef struct camera {
  uint32_t producer;
  uint32_t width;
  uint32_t height;
  uint32_t tile_columns;
  uint32_t grid_tiles;
  uint32_t columns; /* of what is scored: the grid's tiles, or crops */
  uint32_t tiles;
  uint32_t cell_pitch;
  uint64_t first_cell;
  uint64_t first_crop;
  uint8_t *included; /* NULL, or a byte for each cell */
  uint32_t patch_columns;
  uint64_t first_patch;
} camera_t;

typedef struct patch {
  int32_t x; /* its first cell in the frame */
  int32_t y;
  int32_t columns; /* zero or less where the frame ends before it */
  int32_t rows;
  int32_t log_stride;
  uint64_t index;
} patch_t;

VISION_INLINE int32_t least(int32_t a, int32_t b) {
  return a < b ? a : b;
}

VISION_INLINE int32_t greatest(int32_t a, int32_t b) {
  return a > b ? a : b;
}

VISION_INLINE int32_t clamp(int32_t value, int32_t low, int32_t high) {
  return least(greatest(value, low), high);
}

VISION_INLINE uint32_t divide_up(uint32_t count, uint32_t step) {
  return (count + step - 1) / step;
}

VISION_INLINE patch_t patch_of_tile(const layout_t *layout, const camera_t *camera, uint32_t tile,
                                    uint32_t across, uint32_t down) {
  uint32_t column = tile % camera->tile_columns;
  uint32_t row = tile / camera->tile_columns;
  int32_t right =
      least((int32_t)((column + 1) * layout->tile_side), (int32_t)divide_up(camera->width, MFAB_VISION_CELL));
  int32_t bottom =
      least((int32_t)((row + 1) * layout->tile_side), (int32_t)divide_up(camera->height, MFAB_VISION_CELL));
  patch_t patch;
  patch.x = (int32_t)(column * layout->tile_side + across * layout->patch_side);
  patch.y = (int32_t)(row * layout->tile_side + down * layout->patch_side);
  patch.columns = least((int32_t)layout->patch_side, right - patch.x);
  patch.rows = least((int32_t)layout->patch_side, bottom - patch.y);
  patch.log_stride = (int32_t)layout->log_stride;
  patch.index = camera->first_patch + (uint64_t)(row * layout->tile_patches + down) * camera->patch_columns +
                (column * layout->tile_patches + across);
  return patch;
}

VISION_INLINE uint16_t *patch_plane(const layout_t *layout, const patch_t *patch, uint32_t plane) {
  return layout->planes + (patch->index * PLANES + plane) * layout->plane_cells;
}

/* Padding included. */
VISION_INLINE int32_t patch_cells(const patch_t *patch) {
  return patch->rows << patch->log_stride;
}

VISION_INLINE int32_t cell_column(const patch_t *patch, int32_t cell) {
  return cell & ((1 << patch->log_stride) - 1);
}

/* How many of a patch's columns can be read without passing the frame's right edge. */
VISION_INLINE int32_t whole_columns(const patch_t *patch, const camera_t *camera) {
  return least(patch->columns, (int32_t)(camera->width / MFAB_VISION_CELL) - patch->x);
}

#endif
