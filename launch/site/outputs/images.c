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

static mfab_status_t check(int error, const char *output) {
  if (error >= 0)
    return MFAB_OK;
  return mfab_fail(error == AVERROR(ENOMEM) ? MFAB_ERR_MEMORY : MFAB_ERR_SYSTEM,
                   "cannot encode a picture for the %s: %s", output, av_err2str(error));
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
  return check(error, "report");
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

enum { KEPT_SIZES = 8 };

struct jpeg_encoder {
  codec_t codecs[KEPT_SIZES];
  codec_t *codec; /* of the picture that was begun */
  uint32_t opened;
  int64_t pictures;
};

mfab_status_t jpeg_encoder_open(jpeg_encoder_t **encoder) {
  *encoder = calloc(1, sizeof **encoder);
  return *encoder ? MFAB_OK : mfab_fail(MFAB_ERR_MEMORY, "out of memory for pictures");
}

void jpeg_encoder_close(jpeg_encoder_t *encoder) {
  for (int i = 0; encoder && i < KEPT_SIZES; i++)
    codec_close(&encoder->codecs[i]);
  free(encoder);
}

static int codec_for(jpeg_encoder_t *encoder, int width, int height, codec_t **codec) {
  for (*codec = encoder->codecs; *codec < encoder->codecs + KEPT_SIZES; ++*codec)
    if ((*codec)->context && (*codec)->context->width == width && (*codec)->context->height == height)
      return 0;
  *codec = &encoder->codecs[encoder->opened++ % KEPT_SIZES];
  codec_close(*codec);
  int error = codec_open(*codec, &(codec_options_t){AV_CODEC_ID_MJPEG, AV_PIX_FMT_YUVJ420P, width, height,
                                                    .rate = {1, 1}, .hurries = true});
  if (error < 0)
    codec_close(*codec);
  return error;
}

mfab_status_t jpeg_encoder_begin(jpeg_encoder_t *encoder, uint32_t width, uint32_t height,
                                 jpeg_plane_t planes[3]) {
  libav_log_t *listener = libav_log_listen(NULL);
  int error = codec_for(encoder, (int)width, (int)height, &encoder->codec);
  AVFrame *frame = encoder->codec->input;
  if (error >= 0)
    error = av_frame_make_writable(frame);
  libav_log_listen(listener);
  for (int i = 0; error >= 0 && i < 3; i++)
    planes[i] =
        (jpeg_plane_t){frame->data[i], (size_t)frame->linesize[i], width >> (i > 0), height >> (i > 0)};
  return check(error, "dashboard");
}

mfab_status_t jpeg_encoder_finish(jpeg_encoder_t *encoder, image_t *image) {
  libav_log_t *listener = libav_log_listen(NULL);
  codec_t *codec = encoder->codec;
  codec->input->pts = encoder->pictures++;
  int error = avcodec_send_frame(codec->context, codec->input);
  if (error >= 0)
    error = avcodec_receive_packet(codec->context, codec->packet);
  libav_log_listen(listener);
  *image = (image_t){codec->packet->data, (size_t)codec->packet->size};
  return check(error, "dashboard");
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
