/* Vision: turns camera frames into signals, with four observers' scores for each tile, and cuts the chosen
 * tiles out in colour. A tile is a square of a grid, or a crop that follows an object.
 * The CUDA and CPU backends give the same bits. One thread at a time may call on an object. */
#ifndef MAILFAB_VISION_H
#define MAILFAB_VISION_H

#include <mailfab/pbm.h>
#include <mailfab/signal.h>

MFAB_BEGIN_DECLS

#define MFAB_VISION_MAX_SIDE 16384
#define MFAB_VISION_MAX_CAMERAS 16384

/* The limits on the sides of tiles and crops. A grid tile's side is also a multiple of the cell's. */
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

/* The crops of a round can be located until the round this much later is observed. */
#define MFAB_VISION_KEPT_ROUNDS 4

/* The scorer of one rank's cameras, with all that it has learnt of them. */
typedef struct mfab_vision mfab_vision_t;

/* Cameras, frames and cuts come in arrays, so they grow into their reserved words, which must be zero.
 * A mask excludes the whole cell that a pixel lies in. A cut still shows those pixels. */
typedef struct mfab_camera {
  uint32_t producer; /* unique, and below MFAB_MAX_PRODUCERS */
  uint32_t width;
  uint32_t height;
  uint32_t mask_pitch; /* default: the width */
  const uint8_t *mask; /* NULL, or a byte for each pixel, 0 where it is excluded; read once, from the host */
  uint64_t reserved[3];
} mfab_camera_t;

/* For mfab_vision_create. Zero is each field's default. */
typedef struct mfab_vision_options {
  size_t size;
  const mfab_camera_t *cameras;
  uint32_t camera_count; /* may be 0 */
  uint32_t tile;         /* the grid's side in pixels; default MFAB_VISION_DEFAULT_TILE */
  uint32_t crop_width;   /* with both of these, crops replace the grid */
  uint32_t crop_height;
} mfab_vision_options_t;

/* How a camera is cut into tiles. */
typedef struct mfab_camera_info {
  size_t size;
  uint32_t width;
  uint32_t height;
  uint32_t tiles;      /* for mfab_producer_t */
  uint32_t columns;    /* tiles count along rows of this many, from the top left */
  uint32_t tile_width; /* the grid's side or the crop's size, before any cut to the frame */
  uint32_t tile_height;
  uint64_t records;     /* pushed for each frame */
  uint64_t state_bytes; /* of an export */
} mfab_camera_info_t;

/* All have 8 bits a sample. Where chroma is halved, an odd size rounds up. */
typedef enum mfab_pixel_format {
  MFAB_PIXELS_GREY,
  MFAB_PIXELS_NV12, /* luma, and a plane of U, V pairs at half the width and height */
  MFAB_PIXELS_I420, /* luma, and planes of U and of V at half the width and height */
  MFAB_PIXELS_I422, /* the same at half the width */
  MFAB_PIXELS_I444, /* the same at full size */
  MFAB_PIXELS_RGB,  /* 3 bytes a pixel */
  MFAB_PIXELS_BGR,
} mfab_pixel_format_t;

/* How luma and chroma become RGB. Grey, RGB and BGR keep their values. */
typedef enum mfab_colour {
  MFAB_COLOUR_BT601_LIMITED,
  MFAB_COLOUR_BT601_FULL,
  MFAB_COLOUR_BT709_LIMITED,
  MFAB_COLOUR_BT709_FULL,
} mfab_colour_t;

/* A frame lies in the device's memory or in the host's, and the library finds out which. A GPU reads its own
 * and pinned memory in stream order, so such pixels must stay unchanged until the work is done. Ordinary host
 * memory is read within the call, which may then wait for the stream. Colour is left out if the GPU alone can
 * read one plane, and the host alone another. RGB's luma is (77 R + 150 G + 29 B) / 256.
 *
 * Any address and pitch will do. Grey, NV12 and I420 are the fastest, with addresses, pitches and a tile side
 * that are multiples of 16; any other frame takes a further kernel. `interval_s` counts as 1/120 to 1. */
typedef struct mfab_frame {
  const void *data;      /* the first plane; NULL when the camera has no frame this round */
  const void *chroma[2]; /* U and V, or NV12's pairs in the first; without them only luma is scored */
  uint32_t pitch;        /* bytes from one row to the next */
  uint32_t chroma_pitch;
  mfab_pixel_format_t format;
  mfab_colour_t colour;
  float interval_s; /* since the camera's last frame, so that it learns by the second; default 0.1 */
  uint32_t reserved_word;
  uint64_t reserved[2];
} mfab_frame_t;

/* In pixels, from a frame's top left corner. */
typedef struct mfab_rect {
  uint32_t x;
  uint32_t y;
  uint32_t width;
  uint32_t height;
} mfab_rect_t;

/* A rectangle of a frame, and the place for its pixels. */
typedef struct mfab_cut {
  const mfab_frame_t *frame;
  uint32_t producer; /* the frame's camera */
  mfab_rect_t rect;  /* inside the frame */
  uint32_t width;    /* of the result; default: the rectangle's. Any more is black, at the right and bottom */
  uint32_t height;
  void *rgb; /* in device memory: dense uint8 [3, height, width] */
  uint64_t reserved[2];
} mfab_cut_t;

/* For mfab_rounds_options_t: MFAB_VISION_OBSERVERS weights. */
MFAB_API const float *mfab_vision_weights(void);
/* "motion", "light", "novelty" or "conflict"; NULL for any other id. */
MFAB_API const char *mfab_vision_observer_name(uint32_t observer);

/* Copies the cameras and their masks, and allocates what scoring them needs. A set-up call, which may
 * synchronise the GPU. */
MFAB_API mfab_status_t mfab_vision_create(mfab_device_t *device, const mfab_vision_options_t *options,
                                          mfab_vision_t **vision);
/* Frees the object. None of its work may be running. */
MFAB_API mfab_status_t mfab_vision_destroy(mfab_vision_t *vision);
/* The tiles of the camera that has this producer id. MFAB_ERR_ARGUMENT if the object has none. */
MFAB_API mfab_status_t mfab_vision_get_camera(const mfab_vision_t *vision, uint32_t producer,
                                              mfab_camera_info_t *info);

/* Scores one frame for each camera, in the order of the options, and pushes the mfab_signal_t records of
 * `round` to `signals`, a mailbox of 128-byte records on the same device. `*records` is their number, at
 * once. A camera's first frame scores 0, and a tile that a mask covers has MFAB_NO_SCORE.
 *
 * The work runs in stream order, and does not allocate; `frames` need not outlive the call. Calls learn from
 * each other, so use one stream, or order the streams by events.
 *
 * A mailbox without room is MFAB_ERR_LIMIT. The CPU backend reports it at once; a GPU reports it from the
 * first mfab_vision_observe or mfab_vision_check after the work has run. */
MFAB_API mfab_status_t mfab_vision_observe(mfab_vision_t *vision, const mfab_frame_t *frames, uint64_t round,
                                           mfab_pbm_t *signals, uint64_t *records, mfab_stream_t stream);

/* Fails for good once a mailbox has refused one of the object's records. Does not wait. */
MFAB_API mfab_status_t mfab_vision_check(const mfab_vision_t *vision);

/* Where a tile lay in a round. A grid tile never moves, and is cut to the frame at the right and bottom.
 * A crop is shifted to lie inside the frame, and cut only where the frame is smaller. Its place is known once
 * the round's signals have arrived, so in the rounds' label callback and after the decision. */
MFAB_API mfab_status_t mfab_vision_locate(const mfab_vision_t *vision, uint32_t producer, uint32_t tile,
                                          uint64_t round, mfab_rect_t *rect);

/* Gives a camera the state of the same producer in `from`, an object on the same device, in stream order. To
 * add, remove or resize cameras, create a new object and let those that stay inherit. The old one still
 * locates and cuts the tiles of its own rounds.
 *
 * A camera's state is all that it has learnt. It fits a camera of the same size and mask, in an object with
 * the same tile or crop, on either backend and in the same byte order, which then scores bit for bit as the
 * first would. This call and the next two come after the work on `stream`, which must be ordered after the
 * objects' last observation. A state that does not fit, or is damaged, is MFAB_ERR_ARGUMENT. */
MFAB_API mfab_status_t mfab_vision_inherit(mfab_vision_t *vision, const mfab_vision_t *from,
                                           uint32_t producer, mfab_stream_t stream);
/* Writes mfab_camera_info_t's `state_bytes` to host memory, which has room for `bytes`. Waits for the stream.
 */
MFAB_API mfab_status_t mfab_vision_export(const mfab_vision_t *vision, uint32_t producer, void *state,
                                          size_t bytes, mfab_stream_t stream);
/* Takes exactly what an export wrote, for any producer. Waits for the stream. */
MFAB_API mfab_status_t mfab_vision_import(mfab_vision_t *vision, uint32_t producer, const void *state,
                                          size_t bytes, mfab_stream_t stream);

/* Converts rectangles of frames to RGB, with the nearest chroma, in stream order. One launch takes up to 512,
 * or 64 with CUDA 12.0. It does not allocate, and `cuts` need not outlive the call. After MFAB_ERR_ARGUMENT,
 * nothing was written. */
MFAB_API mfab_status_t mfab_vision_cut(mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count,
                                       mfab_stream_t stream);

/* The same, but each rectangle is scaled to its cut's `width` and `height`. A pixel of the result mixes four
 * of the frame's: bilinearly, or below half size from the middles of its quarters. */
MFAB_API mfab_status_t mfab_vision_resize(mfab_vision_t *vision, const mfab_cut_t *cuts, uint32_t count,
                                          mfab_stream_t stream);

/* The number of grid tiles in any frame, without an object. A `tile` side of 0 is the default. Sizes that
 * mfab_vision_create would refuse are refused here too. */
MFAB_API mfab_status_t mfab_vision_tile_count(uint32_t width, uint32_t height, uint32_t tile,
                                              uint32_t *count);
/* Where tile `index` of that grid lies. Tiles count along rows, and are cut to the frame. */
MFAB_API mfab_status_t mfab_vision_tile_rect(uint32_t width, uint32_t height, uint32_t tile, uint32_t index,
                                             mfab_rect_t *rect);

/* A label for the rounds: the low 36 bits of a frame's number, and the corner of a tile. */
MFAB_API uint64_t mfab_vision_label(uint64_t frame, mfab_rect_t rect);
/* The frame's number in such a label. */
MFAB_API uint64_t mfab_vision_label_frame(uint64_t label);
/* The rectangle in such a label, on any rank. It takes the size of the frame and the size of tiles, as
 * mfab_camera_info_t gives them. */
MFAB_API mfab_rect_t mfab_vision_label_rect(uint64_t label, uint32_t width, uint32_t height,
                                            uint32_t tile_width, uint32_t tile_height);

MFAB_END_DECLS
#endif
