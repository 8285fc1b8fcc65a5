/* Takes the place of images.c and muxer.c in a build without FFmpeg. */
#include "launch/site/outputs/images.h"
#include "launch/site/outputs/muxer.h"

static mfab_status_t refuse(const char *what) {
  return mfab_fail(MFAB_ERR_UNAVAILABLE,
                   "cannot write %s: this build has no FFmpeg; name a .y4m file, or install libavformat-dev, "
                   "libavcodec-dev, libavdevice-dev and libswscale-dev and build again",
                   what);
}

bool jpeg_is_available(void) {
  return false;
}

bool png_is_available(void) {
  return false;
}

mfab_status_t jpeg_encode(const picture_t *picture, image_t *image) {
  (void)picture, (void)image;
  return refuse("a JPEG");
}

mfab_status_t png_encode(const uint8_t *indices, uint32_t width, uint32_t height, const palette_t *palette,
                         image_t *image) {
  (void)indices, (void)width, (void)height, (void)palette, (void)image;
  return refuse("a PNG");
}

mfab_status_t jpeg_encoder_open(jpeg_encoder_t **encoder) {
  *encoder = NULL;
  return refuse("a JPEG");
}

void jpeg_encoder_close(jpeg_encoder_t *encoder) {
  (void)encoder;
}

mfab_status_t jpeg_encoder_begin(jpeg_encoder_t *encoder, uint32_t width, uint32_t height,
                                 jpeg_plane_t planes[3]) {
  (void)encoder, (void)width, (void)height, (void)planes;
  return refuse("a JPEG");
}

mfab_status_t jpeg_encoder_finish(jpeg_encoder_t *encoder, image_t *image) {
  (void)encoder, (void)image;
  return refuse("a JPEG");
}

/* No image is ever made. */
void image_print_base64(image_t image, output_t *to) {
  (void)image, (void)to;
}

bool muxer_writes_stills(const char *path) {
  (void)path;
  return false;
}

bool muxer_opens_own_files(const char *path) {
  (void)path;
  return false;
}

mfab_status_t muxer_try(const video_format_t *format) {
  return refuse(format->path);
}

mfab_status_t muxer_open(const video_format_t *format, output_t *file, muxer_t **muxer) {
  (void)file;
  *muxer = NULL;
  return refuse(format->path);
}

void muxer_close(muxer_t *muxer) {
  (void)muxer;
}

mfab_status_t muxer_write(muxer_t *muxer, const uint8_t *frame) {
  (void)muxer, (void)frame;
  return refuse("a video");
}

mfab_status_t muxer_finish(muxer_t *muxer) {
  (void)muxer;
  return refuse("a video");
}
