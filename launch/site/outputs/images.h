/* The images in the report and the dashboard, made by libavcodec. */
#ifndef MAILFAB_OUTPUTS_IMAGES_H
#define MAILFAB_OUTPUTS_IMAGES_H

#include "launch/output.h"
#include "launch/site/outputs/picture.h"

/* A file in memory. Its owner frees `data`. */
typedef struct image {
  uint8_t *data;
  size_t bytes;
} image_t;

typedef struct palette {
  const pixel_t *colours;
  const uint8_t *opacities;
  uint32_t count;
} palette_t;

typedef struct jpeg_plane {
  uint8_t *data;
  size_t pitch;
  uint32_t width;
  uint32_t height;
} jpeg_plane_t;

/* Whether this build's FFmpeg, if it has one, has the encoder. */
bool jpeg_is_available(void);
bool png_is_available(void);

mfab_status_t jpeg_encode(const picture_t *picture, image_t *image);
mfab_status_t png_encode(const uint8_t *indices, uint32_t width, uint32_t height, const palette_t *palette,
                         image_t *image);

/* For many pictures of a few sizes. Close it after an error too; that takes NULL. */
typedef struct jpeg_encoder jpeg_encoder_t;
mfab_status_t jpeg_encoder_open(jpeg_encoder_t **encoder);
void jpeg_encoder_close(jpeg_encoder_t *encoder);
/* Gives the planes to fill: luma, U and V in JPEG's full range. The sides are even. */
mfab_status_t jpeg_encoder_begin(jpeg_encoder_t *encoder, uint32_t width, uint32_t height,
                                 jpeg_plane_t planes[3]);
/* The encoder owns the image, until its next call. */
mfab_status_t jpeg_encoder_finish(jpeg_encoder_t *encoder, image_t *image);

void image_print_base64(image_t image, output_t *to);

#endif
