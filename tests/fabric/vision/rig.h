/* Cameras, a vision object and a mailbox on one device, with frames that a test paints on the host. */
#ifndef MFAB_TESTS_VISION_RIG_H
#define MFAB_TESTS_VISION_RIG_H

#include "tests/support/harness.h"

#include <mailfab/vision.h>

#define CAMERA(id, across, down)                                                                             \
  { .producer = (id), .width = (across), .height = (down) }

/* How a rig's frames are stored, and what is scored. */
typedef struct rig_setup {
  uint32_t tile;
  uint32_t skew; /* rows are aligned to 16 bytes, and then the address and the pitch both grow by this */
  uint32_t crop_width;
  uint32_t crop_height;
  mfab_pixel_format_t format;
  enum { ON_DEVICE, IN_PINNED, ON_HEAP } place;
  bool tinted; /* the channels of RGB and BGR differ from the canvas */
  bool chroma; /* a planar format has its planes of chroma */
  float interval_s;
} rig_setup_t;

typedef struct rig_camera {
  mfab_camera_t shape;
  uint32_t tiles;
  uint32_t pitch;
  bool absent;     /* it gives no frame */
  uint8_t *canvas; /* width x height, dense */
  bool colourless; /* its next frame has no chroma, whatever the setup */
  /* Like the canvas, and 128 at first. V is the hue of the first of each 2 x 2 pixels; U is its opposite. */
  uint8_t *hues;
  uint8_t *chroma[2];
  uint8_t *memory; /* the frame is at its very end */
  float (*scores)[MFAB_VISION_OBSERVERS];
} rig_camera_t;

typedef struct rig {
  mfab_device_t *device;
  rig_setup_t setup;
  mfab_stream_t stream;
  mfab_vision_t *vision;
  mfab_pbm_t *signals;
  mfab_subscription_t *subscription;
  uint64_t round;
  uint32_t count;
  rig_camera_t *cameras;
} rig_t;

rig_t rig_open(mfab_device_t *device, const mfab_camera_t *cameras, uint32_t count, rig_setup_t setup);
void rig_close(rig_t *rig);

/* Zeroed memory in the setup's place, and a copy between any two places that has ended on return. */
uint8_t *rig_allocate(const rig_t *rig, size_t bytes);
void rig_free(const rig_t *rig, void *memory);
void rig_copy(const rig_t *rig, void *to, const void *from, size_t bytes);

/* Where a tile lay in the last round. */
mfab_rect_t rig_locate(const rig_t *rig, const rig_camera_t *camera, uint32_t tile);

/* Observes the canvases, checks that the records cover each tile once, and keeps their scores. */
void rig_observe(rig_t *rig);

/* The lower median under the default weights. */
float tile_score(const rig_camera_t *camera, uint32_t tile);
uint32_t count_active_tiles(const rig_camera_t *camera);

/* A fixed texture from 60 to 155, seen from (x, y), with noise of up to `noise` either way. */
void paint_ground(rig_camera_t *camera, uint32_t x, uint32_t y, uint32_t noise, uint64_t *seed);
/* These are cut to the frame. */
void paint_box(rig_camera_t *camera, mfab_rect_t box, uint8_t shade);
void paint_hue(rig_camera_t *camera, mfab_rect_t box, uint8_t hue);
void paint_light(rig_camera_t *camera, mfab_rect_t box, int gain_percent, int offset);

#endif
