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
#define VISION_ANYWHERE static __host__ __device__ __forceinline__
#else
#define VISION_INLINE static inline __attribute__((always_inline))
#define VISION_ANYWHERE VISION_INLINE
#endif

enum {
  LOG_PATCH_SIDE = 4,
  PATCH_SIDE = 1 << LOG_PATCH_SIDE,
  PATCH_CELLS = PATCH_SIDE * PATCH_SIDE,
  QUAD_CELLS = 4, /* side by side, they are 16 bytes wide */
  TILES_PER_RECORD = MFAB_SIGNAL_SCORES / MFAB_VISION_OBSERVERS,

  /* Brightness and tint are in levels, 128 to a grey step. */
  GREY = 128,
  WHITE = 255 * GREY,
  NEUTRAL = 128 * GREY, /* the tint of what has no colour */
  LEVELS_PER_SUM = GREY / (MFAB_VISION_CELL * MFAB_VISION_CELL),

  /* Time is in ticks. A beat is a tenth of a second. */
  BEAT = 240,
  SECOND = 10 * BEAT,
  SHORTEST_INTERVAL = SECOND / 120,
  LONGEST_INTERVAL = SECOND,
};

/* A patch's state is these planes of 16-bit cells, one after another. */
enum { PLANE_MEAN, PLANE_SPREAD, PLANE_RECENT, PLANE_TINT, PLANES };

enum { STRAND_BITS = 13 };

typedef struct __attribute__((aligned(16))) patch_history {
  uint16_t motion;  /* the evidence of it, which fades */
  uint16_t outline; /* the same of edges that have changed */
  uint16_t still;   /* for how many ticks a change has lain still */
  uint16_t tint_noise;
  uint16_t flow;  /* the average length of the patch's flow */
  int16_t flow_x; /* and its average */
  int16_t flow_y;
  uint16_t strands : STRAND_BITS; /* the usual evidence of them */
  uint16_t absorbing : 1;
  uint16_t refits : 1; /* the next fit of the light takes in the foreground */
  uint16_t tinted : 1; /* its last frame had colour, so its plane of tints holds a background */
} patch_history_t;

/* A poll is these sums over a camera's patches, in one frame. */
typedef unsigned long long poll_t;
enum {
  POLL_CELLS,
  POLL_NOISE,
  POLL_FITTED,   /* the cells that the light was fitted to, */
  POLL_SUMS,     /* the sums of their pixels, */
  POLL_SQUARES,  /* and the squares of those, less SQUARE_SHIFT bits */
  POLL_RELIT,    /* the cells whose light has changed */
  POLL_NOVEL,    /* the evidence that light does not explain */
  POLL_FLEETING, /* plus full evidence for each cell, so that it is never negative */
  POLL_MOVED,
  POLL_TEXTURED, /* patches, of which the next two are parts */
  POLL_DRIFTING,
  POLL_SHAKEN,
  POLL_WORDS
};
enum { SQUARE_SHIFT = 8, FINE = 16, FINER = 64 };

/* The averages that move slowly are FINE or FINER times too large. */
typedef struct camera_history {
  uint16_t started;
  uint16_t frames; /* before this one, since the background was begun */
  uint16_t dither;
  uint16_t contrast;
  uint16_t noise;    /* fine */
  uint16_t clutter;  /* fine: the share of the evidence that is fleeting */
  uint16_t shaken;   /* fine: the usual share of patches that are */
  uint16_t unsteady; /* finer: the share of the picture that was lately relit or shaken */
  uint16_t haste;    /* the rate that a pan or a zoom adds to learning */
  uint16_t novel;    /* shares of the picture: lately, */
  uint16_t moved;    /* in the last frame, */
  uint16_t jump;     /* and what was novel then, if it came at once */
  uint16_t restarts;
  uint16_t muted;
} camera_history_t;

/* How much of its error a cell learns in this frame. */
typedef struct rates {
  int32_t background;
  int32_t foreground;
  int32_t stirring;
  int32_t recent;
  int32_t spread;
  int32_t foreground_spread;
  int32_t quiet_spread;
  int32_t dither;
} rates_t;

/* What all patches of a frame go by. */
typedef struct __attribute__((aligned(16))) conditions {
  rates_t rates;
  int32_t margin;
  int32_t least_margin;
  int32_t wary_margin;    /* what the margin is at full wariness */
  int32_t caution;        /* a gain on the margin, higher while the spreads are young */
  int32_t lasting_streak; /* a cell that has been foreground for this many frames is not brief */
  int32_t absorbing_rate;
  int32_t relit;           /* the light changed on much of the last frame */
  int32_t least_allowance; /* for shake, as a share of what a patch gauges */
  int32_t more_allowance;  /* added to it while the camera moves, as a share of itself */
  int32_t first;
  int32_t interval;
  int32_t motion_rate;
  int32_t history_rate;
  int32_t brief_weight;
  int32_t gain;     /* on all evidence */
  int32_t drift;    /* from 0 to ONE, as the haste rises */
  int32_t wariness; /* from 0 to ONE, as the light or the camera gets unsteady */
  int32_t strand_rate;
  int32_t strand_weight; /* how much of a patch's strands is discounted */
} conditions_t;

/* A camera's. The poll fills a cache line with the history, apart from the conditions that every warp reads.
 */
typedef struct overview {
  poll_t poll[POLL_WORDS];
  camera_history_t history;
  conditions_t conditions; /* drawn afresh for each frame, so no part of the state */
  uint8_t padding[16];
} overview_t;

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
  overview_t *overview;
  uint8_t *included; /* NULL, or a byte for each cell */
  uint8_t *visible;  /* with it: a byte for each tile or home, 0 where it has no included cell */
  uint32_t patch_columns;
  uint32_t patches;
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

/* In this order a clamp from 0 is one instruction of a GPU's. */
VISION_INLINE int32_t clamp(int32_t value, int32_t low, int32_t high) {
  return greatest(least(value, high), low);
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
