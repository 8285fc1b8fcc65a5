/* Encoders for the two kinds of image in the report. Each returns a file that the caller frees, or one
 * without data if memory ran out. */
#ifndef MAILFAB_OUTPUTS_IMAGES_H
#define MAILFAB_OUTPUTS_IMAGES_H

#include "launch/site/outputs/picture.h"

typedef struct image {
  uint8_t *data;
  size_t bytes;
} image_t;

typedef struct palette {
  const pixel_t *colours;
  const uint8_t *opacities;
  uint32_t count;
} palette_t;

image_t jpeg_encode(const picture_t *picture);
/* For small images: it does not compress, and (width + 1) * height is below 65,536. */
image_t png_encode(const uint8_t *indices, uint32_t width, uint32_t height, const palette_t *palette);

/* Appends the low `bytes` of `value`, high byte first. The room is there. */
static inline void image_put(image_t *image, uint32_t value, int bytes) {
  while (bytes-- > 0)
    image->data[image->bytes++] = (uint8_t)(value >> 8 * bytes);
}

#endif
