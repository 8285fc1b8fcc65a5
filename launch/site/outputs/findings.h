/* What a run with a detector tells the outputs. Ranks send the first two to each other as bytes. */
#ifndef MAILFAB_OUTPUTS_FINDINGS_H
#define MAILFAB_OUTPUTS_FINDINGS_H

#include <mailfab/detector.h>
#include <mailfab/vision.h>

/* A round's objects come before the decision of the round this much later. */
enum { FINDINGS_MOST_LAG = 8 };

/* As in mfab_detection_t. */
typedef struct object {
  uint64_t id;
  uint32_t class_id;
  float confidence;
  float x;
  float y;
  float width;
  float height;
} object_t;

typedef struct found_frame {
  uint32_t source;
  uint32_t objects; /* may be 0 */
  uint64_t frame;
  double time;      /* as in mfab_detection_t */
  double arrived_s; /* since 1970: when the frame's packet was read */
} found_frame_t;

/* The frames that this rank's sources gave to a round, by source, and their objects one frame after another.
 */
typedef struct findings {
  uint64_t round;
  const found_frame_t *frames;
  uint32_t frame_count;
  const object_t *objects;
} findings_t;

typedef struct pass_region {
  uint32_t source;
  uint64_t frame;
  mfab_rect_t in_frame;
  mfab_rect_t in_picture;
} pass_region_t;

/* One picture as the detector saw it, and the boxes that it gave, without their duplicates. */
typedef struct pass {
  uint64_t round;
  const uint8_t *rgb; /* in host memory: [height, width, 3] of the model's size */
  const pass_region_t *regions;
  uint32_t region_count;
  const mfab_box_t *boxes;
  uint32_t box_count;
} pass_t;

#endif
