#include "launch/site/outputs/images.h"

#include "launch/site/outputs/codec.h"
#include "launch/site/sources/libav_log.h"

#include <libavutil/base64.h>

#include <stdlib.h>
#include <string.h>

bool jpeg_is_available(void) {
  return avcodec_find_encoder(AV_CODEC_ID_MJPEG);
}

bool png_is_available(void) {
  return avcodec_find_encoder(AV_CODEC_ID_PNG);
}

static int copy_packet(const AVPacket *packet, image_t *image) {
  *image = (image_t){malloc((size_t)packet->size), (size_t)packet->size};
  if (!image->data)
    return AVERROR(ENOMEM);
  memcpy(image->data, packet->data, image->bytes);
  return 0;
}

static mfab_status_t encode(const codec_options_t *options, const uint8_t *planes[4], int pitch,
                            image_t *image) {
  libav_log_t *listener = libav_log_listen(NULL);
  codec_t codec;
  int error = codec_open(&codec, options);
  if (error >= 0)
    error = codec_send(&codec, planes, (const int[4]){pitch}, 0);
  if (error >= 0)
    error = avcodec_send_frame(codec.context, NULL);
  if (error >= 0)
    error = avcodec_receive_packet(codec.context, codec.packet);
  if (error >= 0)
    error = copy_packet(codec.packet, image);
  codec_close(&codec);
  libav_log_listen(listener);
  if (error >= 0)
    return MFAB_OK;
  return mfab_fail(error == AVERROR(ENOMEM) ? MFAB_ERR_MEMORY : MFAB_ERR_SYSTEM,
                   "cannot encode a picture for the report: %s", av_err2str(error));
}

mfab_status_t jpeg_encode(const picture_t *picture, image_t *image) {
  codec_options_t options = {AV_CODEC_ID_MJPEG, AV_PIX_FMT_RGB24, (int)picture->width, (int)picture->height,
                             .rate = {1, 1}};
  const uint8_t *planes[4] = {(const uint8_t *)picture->pixels};
  return encode(&options, planes, (int)(picture->stride * sizeof(pixel_t)), image);
}

mfab_status_t png_encode(const uint8_t *indices, uint32_t width, uint32_t height, const palette_t *palette,
                         image_t *image) {
  uint32_t colours[AVPALETTE_COUNT] = {0};
  for (uint32_t i = 0; i < palette->count; i++) {
    pixel_t colour = palette->colours[i];
    colours[i] = (uint32_t)palette->opacities[i] << 24 |
                 (uint32_t)(colour.red << 16 | colour.green << 8 | colour.blue);
  }
  codec_options_t options = {AV_CODEC_ID_PNG, AV_PIX_FMT_PAL8, (int)width, (int)height, .rate = {1, 1}};
  const uint8_t *planes[4] = {indices, (const uint8_t *)colours};
  return encode(&options, planes, (int)width, image);
}

void image_print_base64(image_t image, output_t *to) {
  size_t room = AV_BASE64_SIZE(image.bytes);
  char *digits = malloc(room);
  if (digits && av_base64_encode(digits, (int)room, image.data, (int)image.bytes))
    output_append(to, digits, strlen(digits));
  else
    to->out_of_memory = true;
  free(digits);
}
