/* The kernels that read NVDEC's frames where they lie. */
#ifndef MFAB_VIDEO_SURFACE_H
#define MFAB_VIDEO_SURFACE_H

#include "frame.h"

#include <mailfab/device.h>

MFAB_BEGIN_DECLS

/* A table of levels gives the 8-bit sample for [plane][stored value][row % 8][column % 8]. */
enum { LEVELS_SIDE = 8, LEVELS_PLANES = 3, LEVELS_MOST_DEPTH = 12 };

static inline size_t levels_bytes(uint32_t depth) {
  return (size_t)LEVELS_PLANES * LEVELS_SIDE * LEVELS_SIDE << depth;
}

/* Luma, and a plane of U, V pairs. Above 8 bits, a sample is in the high bits of two bytes. */
typedef struct surface {
  const uint8_t *luma;
  const uint8_t *chroma;
  size_t pitch;
  uint32_t width;
  uint32_t height;
  uint32_t depth;
  const uint8_t *levels; /* in device memory; NULL if the samples stay as they are */
} surface_t;

/* Writes the surface upright, as I420 in device memory. Both need the GPU to be the thread's current one. */
mfab_status_t surface_convert(const surface_t *surface, orientation_t orientation, const source_frame_t *to,
                              mfab_stream_t stream);
/* Sets `*differs` if two runs of device memory do. Addresses and `bytes` are multiples of 16. */
mfab_status_t surface_compare(const void *a, const void *b, size_t bytes, uint32_t *differs,
                              mfab_stream_t stream);

MFAB_END_DECLS
#endif
