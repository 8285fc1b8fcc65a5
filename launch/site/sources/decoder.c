#include "decoder.h"

#include "backlog.h"
#include "h264.h"
#include "libav_log.h"
#include "nvdec.h"

#include <libavutil/hwcontext.h>
#include <libavutil/pixdesc.h>

#include <stdlib.h>

enum { MOST_BACKLOG_BYTES = 32 << 20, MOST_BACKLOG_PACKETS = 1 << 14, NO_PACKET = -1 };

struct decoder {
  libav_log_t log; /* first, since a codec's `opaque` is this log */
  const AVCodecParameters *parameters;
  source_options_t options;
  damage_t *damage;
  AVCodecContext *codec;
  bool on_gpu;
  char cpu_reason[DECODER_REASON_BYTES];

  /* Set by callbacks, which a codec on the CPU may call from its own threads. */
  atomic_bool knows_format;
  atomic_bool too_large;
  bool gpu_tried; /* within the latest call on the codec */
  bool gpu_is_full;
  bool gpu_declined;

  backlog_t backlog; /* a packet's pts is its number there, which libavcodec passes on to its frame */
  int64_t next_packet;
  bool has_all_packets;
  bool draining;
  int64_t first_key; /* the first packet of a keyframe that this codec got */
  bool started;      /* this codec has reached a keyframe */
  bool has_played;
  bool skips_to_key; /* the CPU has taken over too far from a keyframe, and loses frames until the next */
  bool replaying;    /* the CPU has taken over, and has not yet passed the frames that NVDEC gave */
  char complaint[LIBAV_LINE_BYTES];
};

static bool is_420(enum AVPixelFormat format) {
  return format == AV_PIX_FMT_YUV420P || format == AV_PIX_FMT_YUVJ420P || format == AV_PIX_FMT_YUV420P10 ||
         format == AV_PIX_FMT_YUV420P12;
}

static bool check_size(decoder_t *decoder, const AVCodecContext *codec) {
  bool fits = codec->width <= SOURCE_MAX_SIDE && codec->height <= SOURCE_MAX_SIDE;
  if (!fits)
    decoder->too_large = true;
  return fits;
}

static size_t frame_bytes(const AVCodecContext *codec) {
  size_t samples = (size_t)codec->coded_width * (size_t)codec->coded_height * 3 / 2;
  return av_pix_fmt_desc_get(codec->sw_pix_fmt)->comp[0].depth > 8 ? 2 * samples : samples;
}

/* If NVDEC cannot start, libavcodec asks again without the CUDA format. */
static enum AVPixelFormat choose_format(AVCodecContext *codec, const enum AVPixelFormat *formats) {
  decoder_t *decoder = codec->opaque;
  if (!check_size(decoder, codec))
    return AV_PIX_FMT_NONE;
  decoder->knows_format = true;
  if (!decoder->on_gpu)
    return avcodec_default_get_format(codec, formats);
  while (*formats != AV_PIX_FMT_NONE && *formats != AV_PIX_FMT_CUDA)
    formats++;
  bool is_offered = *formats == AV_PIX_FMT_CUDA && is_420(codec->sw_pix_fmt);
  decoder->gpu_tried |= is_offered;
  decoder->gpu_is_full = is_offered && !nvdec_claim(decoder->options.nvdec, frame_bytes(codec));
  if (is_offered && !decoder->gpu_is_full)
    return AV_PIX_FMT_CUDA;
  decoder->gpu_declined = true;
  return AV_PIX_FMT_NONE;
}

/* Some codecs never ask for a format, so the size is checked here too, before a frame's memory is taken. */
static int get_buffer(AVCodecContext *codec, AVFrame *frame, int flags) {
  return check_size(codec->opaque, codec) ? avcodec_default_get_buffer2(codec, frame, flags)
                                          : AVERROR(EINVAL);
}

static void allow_callbacks_from_threads(AVCodecContext *codec) {
#if LIBAVCODEC_VERSION_MAJOR < 60
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  codec->thread_safe_callbacks = 1;
#pragma GCC diagnostic pop
#else
  (void)codec;
#endif
}

/* Takes `gpu` over, which is NULL for the CPU. */
static mfab_status_t open_codec(decoder_t *decoder, const AVCodec *kind, AVBufferRef *gpu) {
  avcodec_free_context(&decoder->codec);
  (void)libav_log_take(&decoder->log);
  AVCodecContext *codec = decoder->codec = avcodec_alloc_context3(kind);
  if (!codec || avcodec_parameters_to_context(codec, decoder->parameters) < 0) {
    av_buffer_unref(&gpu);
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for its decoder");
  }
  decoder->on_gpu = gpu != NULL;
  decoder->next_packet = decoder->backlog.first;
  decoder->first_key = NO_PACKET;
  decoder->started = false;
  decoder->draining = false;
  codec->hw_device_ctx = gpu;
  codec->thread_count = gpu || decoder->options.threads == 0 ? 1 : (int)decoder->options.threads;
  codec->flags |= AV_CODEC_FLAG_UNALIGNED; /* or a crop at the left is rounded */
  codec->get_format = choose_format;
  codec->get_buffer2 = get_buffer;
  allow_callbacks_from_threads(codec);
  libav_log_follow(codec, &decoder->log);
  int error = avcodec_open2(codec, kind, NULL);
  if (error >= 0)
    return MFAB_OK;
  libav_log_t log = libav_log_take(&decoder->log);
  return mfab_fail(error == AVERROR(ENOMEM) ? MFAB_ERR_MEMORY : MFAB_ERR_ARGUMENT,
                   "not a video that can be read (ffmpeg says: %s)",
                   *log.complaint ? log.complaint : av_err2str(error));
}

static mfab_status_t move_to_cpu(decoder_t *decoder, const char *reason) {
  if (decoder->options.needs_gpu)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "--decoder gpu cannot decode it, since %s; use --decoder auto",
                     reason);
  (void)snprintf(decoder->cpu_reason, sizeof decoder->cpu_reason, "%s", reason);
  decoder->replaying = decoder->has_played;
  const backlog_entry_t *oldest = backlog_find(&decoder->backlog, decoder->backlog.first);
  decoder->skips_to_key = decoder->has_played && !(oldest && oldest->packet->flags & AV_PKT_FLAG_KEY);
  const AVCodec *kind = avcodec_find_decoder(decoder->parameters->codec_id);
  if (!kind)
    return mfab_fail(MFAB_ERR_ARGUMENT, "not a video that can be read (this FFmpeg has no decoder for %s)",
                     avcodec_get_name(decoder->parameters->codec_id));
  return open_codec(decoder, kind, NULL);
}

/* The *_cuvid wrappers are passed over: with libavcodec's own parser, both decoders give the same frames. */
static const AVCodec *find_gpu_codec(enum AVCodecID id) {
  void *position = NULL;
  for (const AVCodec *kind = av_codec_iterate(&position); kind; kind = av_codec_iterate(&position)) {
    if (kind->id != id || !av_codec_is_decoder(kind) || kind->wrapper_name)
      continue;
    for (int i = 0; avcodec_get_hw_config(kind, i); i++)
      if (avcodec_get_hw_config(kind, i)->device_type == AV_HWDEVICE_TYPE_CUDA)
        return kind;
  }
  return NULL;
}

/* The standards of the older codecs let each decoder round in its own way. */
static bool is_bit_exact(enum AVCodecID id) {
  return id == AV_CODEC_ID_H264 || id == AV_CODEC_ID_HEVC || id == AV_CODEC_ID_VP8 || id == AV_CODEC_ID_VP9 ||
         id == AV_CODEC_ID_AV1;
}

static mfab_status_t open_on_gpu(decoder_t *decoder) {
  enum AVCodecID id = decoder->parameters->codec_id;
  const AVCodec *kind = find_gpu_codec(id);
  if (!kind)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "this FFmpeg has no NVDEC decoder for %s", avcodec_get_name(id));
  if (!is_bit_exact(id) && !decoder->options.needs_gpu)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "NVDEC would give other pixels than the CPU for %s",
                     avcodec_get_name(id));
  AVBufferRef *gpu = NULL;
  mfab_status_t status = nvdec_make_device(decoder->options.nvdec, &gpu);
  return status < 0 ? status : open_codec(decoder, kind, gpu);
}

mfab_status_t decoder_open(const AVCodecParameters *parameters, const source_options_t *options,
                           damage_t *damage, decoder_t **decoder) {
  decoder_t *made = *decoder = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for its decoder");
  made->parameters = parameters;
  made->options = *options;
  made->damage = damage;
  (void)libav_log_listen(NULL);
  if (!options->nvdec)
    return move_to_cpu(made, options->cpu_reason ? options->cpu_reason : "");
  return open_on_gpu(made) < 0 ? move_to_cpu(made, mfab_last_error()) : MFAB_OK;
}

void decoder_close(decoder_t *decoder) {
  if (!decoder)
    return;
  avcodec_free_context(&decoder->codec);
  backlog_free(&decoder->backlog);
  free(decoder);
}

mfab_status_t decoder_add(decoder_t *decoder, AVPacket *packet) {
  decoder->has_all_packets = !packet;
  if (!packet)
    return MFAB_OK;
  packet->pts = decoder->backlog.end;
  packet->dts = AV_NOPTS_VALUE;
  return backlog_add(&decoder->backlog, packet) ? MFAB_OK : mfab_fail(MFAB_ERR_MEMORY, "out of memory");
}

static mfab_status_t leave_gpu(decoder_t *decoder, const libav_log_t *log, int error) {
  if (decoder->gpu_is_full)
    return move_to_cpu(decoder, NVDEC_NO_ROOM);
  char reason[DECODER_REASON_BYTES];
  const AVCodecContext *codec = decoder->codec;
  if (decoder->gpu_declined && !decoder->gpu_tried)
    (void)snprintf(reason, sizeof reason, "NVDEC is not used for %s in %s", codec->codec->name,
                   av_get_pix_fmt_name(codec->sw_pix_fmt));
  else
    (void)snprintf(reason, sizeof reason, "NVDEC %s (%.120s)", decoder->gpu_declined ? "declined" : "failed",
                   *log->complaint ? log->complaint : av_err2str(error));
  return move_to_cpu(decoder, reason);
}

/* A stream that is joined between keyframes gives faults that are no damage. */
static void count_faults(decoder_t *decoder, const libav_log_t *log, int error) {
  damage_t *damage = decoder->damage;
  if (!*decoder->complaint && (log->errors > 0 || error < 0))
    (void)snprintf(decoder->complaint, sizeof decoder->complaint, "%s",
                   *log->complaint ? log->complaint : av_err2str(error));
  if (!decoder->started && decoder->first_key != 0)
    return;
  uint64_t skipped_numbers = decoder->started ? log->skipped_numbers : 0;
  damage->faulty_packets += error >= 0 && log->errors > 0;
  damage->skipped_numbers += skipped_numbers;
  if (error < 0 || log->errors > 0 || log->losses > 0 || skipped_numbers > 0)
    damage_note_sign(damage);
}

/* After each call on the codec. MFAB_QUEUED if the CPU has just taken over. */
static mfab_status_t review(decoder_t *decoder, int result) {
  int error = result == AVERROR(EAGAIN) || result == AVERROR_EOF ? 0 : result;
  libav_log_t log = libav_log_take(&decoder->log);
  if (decoder->too_large && !decoder->has_played)
    return source_fail_too_large();
  if (decoder->on_gpu &&
      (decoder->gpu_declined || log.gpu_failed || error == AVERROR_EXTERNAL || error == AVERROR(ENOMEM))) {
    mfab_status_t status = leave_gpu(decoder, &log, error);
    return status < 0 ? status : MFAB_QUEUED;
  }
  if (error == AVERROR(ENOMEM))
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for its decoder");
  decoder->gpu_tried = false;
  count_faults(decoder, &log, error);
  return MFAB_OK;
}

static bool is_monochrome_h264(const decoder_t *decoder, const AVPacket *packet) {
  const uint8_t *extra = decoder->parameters->extradata;
  size_t extra_bytes = (size_t)decoder->parameters->extradata_size;
  if (decoder->parameters->codec_id != AV_CODEC_ID_H264)
    return false;
  return h264_is_monochrome(extra, extra_bytes) ||
         (!h264_is_record(extra, extra_bytes) && h264_is_monochrome(packet->data, (size_t)packet->size));
}

static mfab_status_t send_packet(decoder_t *decoder) {
  backlog_t *backlog = &decoder->backlog;
  const backlog_entry_t *entry = backlog_find(backlog, decoder->next_packet);
  if (!entry) {
    decoder->draining = true;
    return review(decoder, avcodec_send_packet(decoder->codec, NULL));
  }
  if (decoder->on_gpu && is_monochrome_h264(decoder, entry->packet))
    return move_to_cpu(decoder, "NVDEC would give other pixels than the CPU for monochrome h264");
  if (decoder->first_key == NO_PACKET && entry->packet->flags & AV_PKT_FLAG_KEY)
    decoder->first_key = decoder->next_packet;
  if (decoder->skips_to_key && !decoder->started)
    damage_note_sign(decoder->damage);
  decoder->next_packet++;
  mfab_status_t status = review(decoder, avcodec_send_packet(decoder->codec, entry->packet));
  bool too_long = backlog->bytes > MOST_BACKLOG_BYTES || backlog->end - backlog->first > MOST_BACKLOG_PACKETS;
  if (too_long || !(decoder->on_gpu || decoder->replaying))
    backlog_drop_before(backlog, decoder->next_packet);
  return status;
}

/* An edit list may hide the keyframe itself, and a camera that refreshes by stripes marks only a packet. */
static bool can_start_with(const decoder_t *decoder, const AVFrame *frame) {
  if (frame->pict_type == AV_PICTURE_TYPE_I || frame->pict_type == AV_PICTURE_TYPE_NONE)
    return true;
  if (decoder->first_key == NO_PACKET || frame->pts < decoder->first_key)
    return false;
  return decoder->first_key == 0 || frame->pict_type != AV_PICTURE_TYPE_B;
}

/* Whether the frame is one to give out. */
static bool accept_frame(decoder_t *decoder, const AVFrame *frame) {
  if (!decoder->started && !can_start_with(decoder, frame))
    return false;
  if (!decoder->has_played && decoder->first_key != 0)
    *decoder->complaint = '\0';
  decoder->started = true;
  decoder->has_played = true;
  backlog_entry_t *entry = backlog_find(&decoder->backlog, frame->pts);
  decoder->replaying = decoder->replaying && entry && entry->played;
  if (decoder->replaying)
    return false;
  if (entry)
    entry->played = true;
  if (entry && entry->packet->flags & AV_PKT_FLAG_KEY)
    backlog_drop_before(&decoder->backlog, frame->pts);
  damage_note_frame(decoder->damage, frame->pts);
  if (frame->decode_error_flags || frame->flags & AV_FRAME_FLAG_CORRUPT) {
    decoder->damage->flagged_frames++;
    damage_note_sign(decoder->damage);
  }
  return true;
}

mfab_status_t decoder_next(decoder_t *decoder, AVFrame *frame) {
  for (;;) {
    int result = avcodec_receive_frame(decoder->codec, frame);
    mfab_status_t status = review(decoder, result);
    if (status == MFAB_OK && result >= 0 && accept_frame(decoder, frame))
      return MFAB_OK;
    av_frame_unref(frame);
    if (status == MFAB_OK && (result == AVERROR_EOF || (result == AVERROR(EAGAIN) && decoder->draining)))
      return MFAB_EMPTY;
    if (status == MFAB_OK && result == AVERROR(EAGAIN)) {
      if (decoder->next_packet == decoder->backlog.end && !decoder->has_all_packets)
        return MFAB_QUEUED;
      status = send_packet(decoder);
    }
    if (status < 0)
      return status;
  }
}

bool decoder_foresees(const decoder_t *decoder, int *width, int *height) {
  *width = decoder->codec->width;
  *height = decoder->codec->height;
  return decoder->knows_format && decoder->first_key == NO_PACKET && *width > 0 && *height > 0;
}

enum AVPixelFormat decoder_planar_format(const decoder_t *decoder, const AVFrame *frame) {
  const AVHWFramesContext *frames = (const AVHWFramesContext *)frame->hw_frames_ctx->data;
  enum AVPixelFormat latest = decoder->codec->sw_pix_fmt; /* the frame may be from before a change */
  if (frames->sw_format != AV_PIX_FMT_NV12)
    return latest == AV_PIX_FMT_YUV420P12 ? latest : AV_PIX_FMT_YUV420P10;
  return latest == AV_PIX_FMT_YUVJ420P && frame->color_range == AVCOL_RANGE_JPEG ? latest
                                                                                 : AV_PIX_FMT_YUV420P;
}

const char *decoder_cpu_reason(const decoder_t *decoder) {
  return decoder->on_gpu ? NULL : decoder->cpu_reason;
}

const char *decoder_complaint(const decoder_t *decoder) {
  return decoder->complaint;
}
