/* Small pictures of frames, in host memory. */
#ifndef MAILFAB_OUTPUTS_PICTURE_H
#define MAILFAB_OUTPUTS_PICTURE_H

#include "launch/site/outputs/snapshot.h"

typedef struct pixel {
  uint8_t red;
  uint8_t green;
  uint8_t blue;
} pixel_t;

typedef struct picture {
  pixel_t *pixels;
  uint32_t width;
  uint32_t height;
  uint32_t stride; /* in pixels */
} picture_t;

enum { RANK_COLOURS = 8 };

/* Ranks have the same colours in the report and in the overlay. Rank -1 is grey. */
pixel_t rank_colour(int rank);

/* A bright colour, whose hue is far from those of the ids near it. */
pixel_t object_colour(uint64_t id);

/* The largest size of the frame's shape that fits both the frame and the bounds. It has no pixels. */
picture_t picture_fit(const source_facts_t *frame, uint32_t most_width, uint32_t most_height);

typedef struct shrinker shrinker_t;

/* For this rank's sources. Close it after an error too; that takes NULL. */
mfab_status_t shrinker_open(const snapshot_t *site, mfab_device_t *device, shrinker_t **shrinker);
void shrinker_close(shrinker_t *shrinker);
/* Fills `picture` from a complete frame on the device. Only the rows that it samples cross to the host. */
mfab_status_t shrinker_take(shrinker_t *shrinker, uint32_t source, const mfab_frame_t *frame,
                            const picture_t *picture);

#endif
