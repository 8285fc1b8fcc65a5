/* One of libavcodec's encoders, with the conversion to a pixel format that the encoder takes. The calls
 * return FFmpeg's error codes. Only a build with FFmpeg has this. */
#ifndef MAILFAB_OUTPUTS_CODEC_H
#define MAILFAB_OUTPUTS_CODEC_H

#include <libavcodec/avcodec.h>

#include <stdbool.h>

typedef struct codec_options {
  enum AVCodecID id;
  enum AVPixelFormat format; /* of the pictures that are sent; YUV is BT.601 in its limited range */
  int width;
  int height;
  AVRational rate;
  bool global_header; /* the container asks for one */
  bool hurries;       /* a JPEG may be larger for it */
} codec_options_t;

typedef struct codec {
  AVCodecContext *context;
  struct SwsContext *scaler; /* null if the encoder takes the format as it is */
  AVFrame *input;
  AVFrame *converted;
  bool has_fixed_rates; /* so the context may have another rate than was asked for */
  AVPacket *packet;     /* for avcodec_receive_packet */
} codec_t;

/* Close it after an error too. */
int codec_open(codec_t *codec, const codec_options_t *options);
void codec_close(codec_t *codec);

/* Copies the picture. `pts` is in the context's time base. */
int codec_send(codec_t *codec, const uint8_t *planes[4], const int pitches[4], int64_t pts);

#endif
