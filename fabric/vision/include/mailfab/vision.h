/* Vision: turns camera frames into signals, with four observers' scores for each tile.
 * The CUDA and CPU backends give the same bits. One thread at a time may call on an object. */
#ifndef MAILFAB_VISION_H
#define MAILFAB_VISION_H

#include <mailfab/pbm.h>
#include <mailfab/signal.h>

MFAB_BEGIN_DECLS

#define MFAB_VISION_MAX_SIDE 16384
#define MFAB_VISION_MAX_CAMERAS 16384

/* A tile's side is a multiple of the cell's, within these limits. */
#define MFAB_VISION_CELL 4
#define MFAB_VISION_MIN_TILE 8
#define MFAB_VISION_MAX_TILE 1024
#define MFAB_VISION_DEFAULT_TILE 64

/* The observers' ids. Each can be fooled alone; their weighted median is the tile's score. */
enum {
  MFAB_VISION_MOTION,   /* recent change from one frame to the next */
  MFAB_VISION_LIGHT,    /* change that a change of light does not explain */
  MFAB_VISION_NOVELTY,  /* distance from the learnt background */
  MFAB_VISION_CONFLICT, /* edges that contradict the background's */
  MFAB_VISION_OBSERVERS,
};

/* For mfab_rounds_options_t: a still scene scores below this. */
#define MFAB_VISION_MIN_SCORE 0.02F

typedef struct mfab_vision mfab_vision_t;

typedef struct mfab_camera {
  uint32_t producer; /* unique, and below MFAB_MAX_PRODUCERS */
  uint32_t width;
  uint32_t height;
} mfab_camera_t;

typedef struct mfab_vision_options {
  size_t size;
  const mfab_camera_t *cameras;
  uint32_t camera_count; /* may be 0 */
  uint32_t tile;         /* its side in pixels; default MFAB_VISION_DEFAULT_TILE */
} mfab_vision_options_t;

typedef enum mfab_pixel_format {
  MFAB_PIXELS_LUMA, /* 8 bits a pixel: a grey image, or the first plane of NV12 or I420 */
} mfab_pixel_format_t;

/* Any address and pitch will do. Multiples of 16 are the fastest, with a tile that is one too. */
typedef struct mfab_frame {
  const void *data; /* in device memory; NULL when the camera has no frame this round */
  uint32_t pitch;   /* bytes from one row to the next */
  mfab_pixel_format_t format;
  uint64_t reserved[2]; /* zero */
} mfab_frame_t;

typedef struct mfab_rect {
  uint32_t x;
  uint32_t y;
  uint32_t width;
  uint32_t height;
} mfab_rect_t;

/* Tiles count along rows from the top left. Those at the right and bottom are cut to the frame.
 * A `tile` side of 0 is the default. Sizes that mfab_vision_create would refuse are refused here too. */
MFAB_API mfab_status_t mfab_vision_tile_count(uint32_t width, uint32_t height, uint32_t tile,
                                              uint32_t *count);
MFAB_API mfab_status_t mfab_vision_tile_rect(uint32_t width, uint32_t height, uint32_t tile, uint32_t index,
                                             mfab_rect_t *rect);

/* For mfab_rounds_options_t: MFAB_VISION_OBSERVERS weights. */
MFAB_API const float *mfab_vision_weights(void);
/* "motion", "light", "novelty" or "conflict"; NULL for any other id. */
MFAB_API const char *mfab_vision_observer_name(uint32_t observer);

MFAB_API mfab_status_t mfab_vision_create(mfab_device_t *device, const mfab_vision_options_t *options,
                                          mfab_vision_t **vision);
/* No work of the object may be running. */
MFAB_API mfab_status_t mfab_vision_destroy(mfab_vision_t *vision);

/* Scores one frame for each camera, in the order of the options, and pushes the mfab_signal_t records of
 * `round` to `signals`, a mailbox of 128-byte records on the same device. `*records` is their number, at
 * once: ceil(tiles / 7) for each camera that has a frame. A camera's first frame scores 0.
 *
 * The work runs in stream order, and neither allocates nor waits. The pixels must stay unchanged until it is
 * done; `frames` need not. Calls learn from each other, so use one stream, or order the streams by events.
 *
 * A mailbox without room is MFAB_ERR_LIMIT. The CPU backend reports it at once; a GPU reports it from the
 * first mfab_vision_observe or mfab_vision_check after the work has run. */
MFAB_API mfab_status_t mfab_vision_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint64_t round,
                                           mfab_pbm_t *signals, uint64_t *records, mfab_stream_t stream);

/* Fails for good once a mailbox has refused one of the object's records. Does not wait. */
MFAB_API mfab_status_t mfab_vision_check(const mfab_vision_t *vision);

MFAB_END_DECLS
#endif
