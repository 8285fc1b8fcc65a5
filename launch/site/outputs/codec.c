#include "launch/site/outputs/codec.h"

#include <libavutil/imgutils.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>

#include <string.h>

enum { QUANTISER = 4, MOST_RATE_TERM = 65535 /* MPEG-4's limit */ };

/* Each list is null if the encoder takes anything. */
typedef struct abilities {
  const enum AVPixelFormat *formats;
  const AVRational *rates;
} abilities_t;

static int get_abilities(const AVCodec *encoder, abilities_t *abilities) {
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(61, 13, 100)
  const void *formats = NULL;
  const void *rates = NULL;
  int error = avcodec_get_supported_config(NULL, encoder, AV_CODEC_CONFIG_PIX_FORMAT, 0, &formats, NULL);
  if (error >= 0)
    error = avcodec_get_supported_config(NULL, encoder, AV_CODEC_CONFIG_FRAME_RATE, 0, &rates, NULL);
  *abilities = (abilities_t){formats, rates};
  return error;
#else
  *abilities = (abilities_t){encoder->pix_fmts, encoder->supported_framerates};
  return 0;
#endif
}

static enum AVPixelFormat choose_format(const codec_options_t *options, const enum AVPixelFormat *formats) {
  if (options->id == AV_CODEC_ID_MJPEG)
    return AV_PIX_FMT_YUVJ420P; /* the encoder lists limited-range formats too, which are not JPEG's own */
  enum AVPixelFormat best = formats ? AV_PIX_FMT_NONE : options->format;
  for (; formats && *formats != AV_PIX_FMT_NONE; formats++) {
    if (*formats == options->format)
      return *formats;
    if (sws_isSupportedOutput(*formats))
      best = av_find_best_pix_fmt_of_2(best, *formats, options->format, 0, NULL);
  }
  return best;
}

/* An encoder that holds no frames back can be finished at once, and loses little to a kill. */
static int choose_settings(AVCodecContext *context, AVDictionary **settings) {
  static const char *const by_encoder[][2] = {{"libx264", "preset=veryfast:tune=zerolatency"},
                                              {"libvpx", "deadline=realtime:lag-in-frames=0:crf=10:b=8M"},
                                              {"libvpx-vp9", "deadline=realtime:cpu-used=6:lag-in-frames=0"},
                                              {"png", "pred=none"}};
  /* The MPEG family, JPEG included, would otherwise squeeze any picture into 200 kbit/s. */
  if (av_opt_find(context, "mpv_flags", NULL, 0, AV_OPT_SEARCH_CHILDREN)) {
    context->flags |= AV_CODEC_FLAG_QSCALE;
    context->global_quality = QUANTISER * FF_QP2LAMBDA;
  }
  for (size_t i = 0; i < sizeof by_encoder / sizeof *by_encoder; i++)
    if (strcmp(context->codec->name, by_encoder[i][0]) == 0)
      return av_dict_parse_string(settings, by_encoder[i][1], "=", ":", 0);
  return 0;
}

static int open_encoder(codec_t *codec, const codec_options_t *options) {
  AVCodecContext *context = codec->context;
  abilities_t abilities;
  int error = get_abilities(context->codec, &abilities);
  if (error < 0)
    return error;
  AVRational rate = options->rate;
  codec->has_fixed_rates = abilities.rates;
  if (options->id == AV_CODEC_ID_MPEG1VIDEO && av_q2d(rate) < 24)
    rate = (AVRational){24000, 1001}; /* the encoder lists lower rates, but refuses them as not standard */
  else if (abilities.rates)
    rate = abilities.rates[av_find_nearest_q_idx(rate, abilities.rates)];
  (void)av_reduce(&rate.num, &rate.den, rate.num, rate.den, MOST_RATE_TERM); /* the nearest will do */
  context->framerate = rate;
  context->time_base = av_inv_q(rate);
  context->width = options->width;
  context->height = options->height;
  context->sample_aspect_ratio = (AVRational){1, 1};
  context->pix_fmt = choose_format(options, abilities.formats);
  context->thread_count = context->codec->wrapper_name ? 0 : 1; /* only x264 and its like need every core */
  context->flags |= options->global_header ? AV_CODEC_FLAG_GLOBAL_HEADER : 0;
  if (context->pix_fmt == AV_PIX_FMT_YUV420P) {
    context->colorspace = AVCOL_SPC_SMPTE170M;
    context->color_range = AVCOL_RANGE_MPEG;
  } else if (context->pix_fmt == AV_PIX_FMT_YUVJ420P) {
    context->color_range = AVCOL_RANGE_JPEG;
  }
  AVDictionary *settings = NULL;
  error = choose_settings(context, &settings);
  if (error >= 0 && options->hurries)
    error = av_dict_set(&settings, "huffman", "default", 0);
  if (error >= 0)
    error = avcodec_open2(context, context->codec, &settings);
  av_dict_free(&settings);
  return error;
}

static int make_frame(const AVCodecContext *context, enum AVPixelFormat format, AVFrame **frame) {
  AVFrame *made = *frame = av_frame_alloc();
  if (!made)
    return AVERROR(ENOMEM);
  made->format = format;
  made->width = context->width;
  made->height = context->height;
  made->quality = context->global_quality;
  return av_frame_get_buffer(made, 0);
}

int codec_open(codec_t *codec, const codec_options_t *options) {
  *codec = (codec_t){0};
  const AVCodec *encoder = avcodec_find_encoder(options->id);
  if (!encoder)
    return AVERROR_ENCODER_NOT_FOUND;
  AVCodecContext *context = codec->context = avcodec_alloc_context3(encoder);
  codec->packet = av_packet_alloc();
  if (!context || !codec->packet)
    return AVERROR(ENOMEM);
  int error = open_encoder(codec, options);
  if (error >= 0)
    error = make_frame(context, options->format, &codec->input);
  if (error < 0 || context->pix_fmt == options->format)
    return error;
  codec->scaler =
      sws_getContext(options->width, options->height, options->format, options->width, options->height,
                     context->pix_fmt, SWS_BILINEAR | SWS_ACCURATE_RND, NULL, NULL, NULL);
  return codec->scaler ? make_frame(context, context->pix_fmt, &codec->converted) : AVERROR(EINVAL);
}

void codec_close(codec_t *codec) {
  avcodec_free_context(&codec->context);
  sws_freeContext(codec->scaler);
  av_frame_free(&codec->input);
  av_frame_free(&codec->converted);
  av_packet_free(&codec->packet);
  codec->scaler = NULL;
}

/* The picture is copied even for the scaler, which reads past the end of a row. */
int codec_send(codec_t *codec, const uint8_t *planes[4], const int pitches[4], int64_t pts) {
  AVFrame *input = codec->input;
  AVFrame *sent = codec->scaler ? codec->converted : input;
  int error = av_frame_make_writable(sent);
  if (error < 0)
    return error;
  av_image_copy(input->data, input->linesize, planes, pitches, input->format, input->width, input->height);
  if (codec->scaler)
    error = sws_scale(codec->scaler, (const uint8_t *const *)input->data, input->linesize, 0, input->height,
                      sent->data, sent->linesize);
  sent->pts = pts;
  return error < 0 ? error : avcodec_send_frame(codec->context, sent);
}
