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

typedef struct __attribute__((aligned(16))) patch_history {
  uint32_t motion;
  uint16_t age; /* in frames, the same for all of a camera's patches; see next_age() */
  uint16_t absorbing;
  uint16_t haste; /* the rate that a pan or zoom adds to learning, the same for all of them too */
  uint16_t flow;  /* the average length of the patch's flow */
  int16_t flow_x; /* and its average */
  int16_t flow_y;
} patch_history_t;

/* In each frame a camera's textured patches vote on whether the view is drifting. A poll has the voters in
 * its low half and the ayes in its high half. A frame reads the last poll, fills its own and clears the next.
 */
typedef unsigned long long poll_t;
enum { POLLS = 4 };

typedef struct crop {
  uint32_t totals[MFAB_VISION_OBSERVERS];
  uint32_t bid; /* 0 when it has none */
  uint16_t x;   /* its centre, in pixels */
  uint16_t y;
  uint16_t rest_x; /* the same while it is idle; 0 before the first frame */
  uint16_t rest_y;
  uint8_t stage;
  uint8_t idle_frames;
  bool held; /* it was placed in the frame before */
  bool wins;
} crop_t;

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
  crop_t *crops;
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
  poll_t *polls;
  uint8_t *included; /* NULL, or a byte for each cell */
  uint8_t *visible;  /* with it: a byte for each tile or home, 0 where it has no included cell */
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
  bool solid; /* it is known to have no padding and no excluded cell */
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
  patch.solid = false;
  patch.log_stride = (int32_t)layout->log_stride;
  patch.index = camera->first_patch + (uint64_t)(row * layout->tile_patches + down) * camera->patch_columns +
                (column * layout->tile_patches + across);
  return patch;
}

/* With its shape as constants, the usual patch sheds most masks. */
VISION_INLINE patch_t solid_patch(const patch_t *patch, int32_t log_side) {
  patch_t solid = {patch->x, patch->y, 1 << log_side, 1 << log_side, log_side, patch->index, true};
  return solid;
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

/* In the arrays that have a whole camera's cells in rows. */
VISION_INLINE size_t cell_in_frame(const camera_t *camera, const patch_t *patch, int32_t cell) {
  return (size_t)(patch->y + (cell >> patch->log_stride)) * camera->cell_pitch +
         (size_t)(patch->x + cell_column(patch, cell));
}

/* How many of a patch's columns can be read without passing the frame's right edge. */
VISION_INLINE int32_t whole_columns(const patch_t *patch, const camera_t *camera) {
  return least(patch->columns, (int32_t)(camera->width / MFAB_VISION_CELL) - patch->x);
}

#endif
