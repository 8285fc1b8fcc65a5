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

enum { KEPT_SIZES = 8 };

struct jpeg_encoder {
  codec_t codecs[KEPT_SIZES];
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

/* In JPEG's full range. Chroma is that of every other pixel. swscale takes several times as long. */
static void convert_row(const uint8_t *red, size_t area, const AVFrame *frame, size_t y) {
  const uint8_t *green = red + area;
  const uint8_t *blue = green + area;
  size_t width = (size_t)frame->width;
  uint8_t *restrict luma = frame->data[0] + y * (size_t)frame->linesize[0];
  uint8_t *restrict u = frame->data[1] + y / 2 * (size_t)frame->linesize[1];
  uint8_t *restrict v = frame->data[2] + y / 2 * (size_t)frame->linesize[2];
  for (size_t x = 0; x < width; x++)
    luma[x] = (uint8_t)((77 * red[x] + 150 * green[x] + 29 * blue[x] + 128) >> 8);
  for (size_t x = 0; y % 2 == 0 && x < width / 2; x++) {
    u[x] = (uint8_t)((128 * 256 + 127 - 43 * red[2 * x] - 85 * green[2 * x] + 128 * blue[2 * x]) >> 8);
    v[x] = (uint8_t)((128 * 256 + 127 + 128 * red[2 * x] - 107 * green[2 * x] - 21 * blue[2 * x]) >> 8);
  }
}

mfab_status_t jpeg_encoder_encode(jpeg_encoder_t *encoder, const uint8_t *rgb, uint32_t width,
                                  uint32_t height, image_t *image) {
  libav_log_t *listener = libav_log_listen(NULL);
  codec_t *codec = NULL;
  int error = codec_for(encoder, (int)width, (int)height, &codec);
  if (error >= 0)
    error = av_frame_make_writable(codec->input);
  if (error >= 0) {
    for (size_t y = 0; y < height; y++)
      convert_row(rgb + y * width, (size_t)width * height, codec->input, y);
    codec->input->pts = encoder->pictures++;
    error = avcodec_send_frame(codec->context, codec->input);
  }
  if (error >= 0)
    error = avcodec_receive_packet(codec->context, codec->packet);
  libav_log_listen(listener);
  if (error < 0)
    return mfab_fail(error == AVERROR(ENOMEM) ? MFAB_ERR_MEMORY : MFAB_ERR_SYSTEM,
                     "cannot encode a picture for the dashboard: %s", av_err2str(error));
  *image = (image_t){codec->packet->data, (size_t)codec->packet->size};
  return MFAB_OK;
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
