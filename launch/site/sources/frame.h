/* Where a source's frame goes, and which way up. */
#ifndef MFAB_VIDEO_FRAME_H
#define MFAB_VIDEO_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct source_frame {
  uint8_t *luma;
  size_t luma_pitch;
  uint8_t *chroma[2]; /* NULL to skip them, in host memory only */
  size_t chroma_pitch;
  bool on_gpu; /* the planes are then written in the order of the source's NVDEC stream */
} source_frame_t;

/* How a stored picture becomes upright: it is transposed first, and then flipped. */
typedef struct orientation {
  bool transposes;
  bool flips_x;
  bool flips_y;
} orientation_t;

#endif
