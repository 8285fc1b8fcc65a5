#include "video.h"

#include "decoder.h"
#include "deliver.h"
#include "demuxer.h"
#include "libav_log.h"
#include "refusal.h"
#include "wait.h"

#include <stdlib.h>

enum { MOST_LIVE_THREADS = 3 }; /* each thread of a decoder delays the picture by a frame */

struct video {
  const source_options_t *options;
  source_info_t *info;
  bool is_finite;
  demuxer_t *demuxer;
  decoder_t *decoder;
  damage_t damage;
  delivery_t delivery;
  orientation_t orientation;
  AVFrame *frame;
  bool has_frame; /* which is yet to be read */
};

static mfab_status_t open_decoder(video_t *video) {
  const demuxed_stream_t *stream = demuxer_stream(video->demuxer);
  source_options_t options = *video->options;
  video->is_finite |= stream->has_duration;
  if (options.live && !video->is_finite && options.threads > MOST_LIVE_THREADS)
    options.threads = MOST_LIVE_THREADS;
  if (stream->has_display_matrix)
    video->orientation = convert_orientation(stream->display_matrix);
  return decoder_open(stream->parameters, &options, &video->damage, &video->decoder);
}

static void note_packet(video_t *video, const AVPacket *packet, bool after_loss) {
  double tick_s = av_q2d(demuxer_stream(video->demuxer)->time_base);
  bool is_corrupt = packet->flags & AV_PKT_FLAG_CORRUPT;
  damage_note_packet(&video->damage, packet->dts == AV_NOPTS_VALUE ? NAN : (double)packet->dts * tick_s);
  video->damage.corrupt_packets += is_corrupt;
  if (is_corrupt || after_loss)
    damage_note_sign(&video->damage);
  source_tell_packet(video->options);
}

static mfab_status_t fetch_packet(video_t *video) {
  AVPacket *packet = NULL;
  bool after_loss = false;
  mfab_status_t status = demuxer_next(video->demuxer, video->options, &packet, &after_loss);
  if (status == MFAB_OK)
    note_packet(video, packet, after_loss);
  if (status == MFAB_OK && !video->decoder)
    status = open_decoder(video);
  if (status < 0 || !video->decoder) {
    av_packet_free(&packet);
    return status;
  }
  return decoder_add(video->decoder, packet);
}

static mfab_status_t decode(video_t *video) {
  bool on_gpu = !decoder_cpu_reason(video->decoder);
  if (on_gpu)
    nvdec_enter(video->options->nvdec);
  mfab_status_t status = decoder_next(video->decoder, video->frame);
  if (on_gpu)
    nvdec_leave(video->options->nvdec);
  if (status == MFAB_EMPTY)
    damage_note_end(&video->damage);
  video->has_frame = status == MFAB_OK;
  const AVFrameSideData *matrix =
      video->has_frame ? av_frame_get_side_data(video->frame, AV_FRAME_DATA_DISPLAYMATRIX) : NULL;
  if (matrix && matrix->size >= 9 * sizeof(int32_t))
    video->orientation = convert_orientation((const int32_t *)matrix->data);
  return status;
}

/* With `size_will_do`, it returns MFAB_QUEUED once the headers tell the size of a picture that is far off. */
static mfab_status_t await_frame(video_t *video, bool size_will_do) {
  const source_options_t *options = video->options;
  for (double began_s = now_s(); !video->has_frame;) {
    mfab_status_t status = video->decoder ? decode(video) : MFAB_QUEUED;
    if (status != MFAB_QUEUED)
      return status;
    int width = 0;
    int height = 0;
    if (size_will_do && video->decoder && decoder_foresees(video->decoder, &width, &height))
      return MFAB_QUEUED;
    if (source_check_interrupt(options) < 0)
      return MFAB_ERR_STATE;
    status = fetch_packet(video);
    if (status != MFAB_OK)
      return status;
    if (video->damage.packets == 1)
      began_s = now_s();
    if (!options->live && !video->is_finite && now_s() > began_s + options->timeout_s)
      return mfab_fail(MFAB_ERR_TIMEOUT, SOURCE_NO_KEYFRAME, options->timeout_s);
  }
  return MFAB_OK;
}

static mfab_status_t fail_empty(video_t *video) {
  char complaint[LIBAV_LINE_BYTES];
  video_get_complaint(video, complaint, sizeof complaint);
  return mfab_fail(MFAB_ERR_ARGUMENT, "not a video that can be read (%s%s)",
                   *complaint ? "ffmpeg says: " : "ffmpeg finds no keyframe in it", complaint);
}

static void renew_colour(video_t *video, enum AVPixelFormat format) {
  const AVFrame *frame = video->frame;
  uint32_t lines = video->orientation.transposes ? frame_width(frame) : frame_height(frame);
  video->info->colour = convert_colour(frame, format, lines);
}

static enum AVPixelFormat planar_format(const video_t *video) {
  const AVFrame *frame = video->frame;
  return frame->format == AV_PIX_FMT_CUDA ? decoder_planar_format(video->decoder, frame) : frame->format;
}

static mfab_status_t describe(video_t *video) {
  int width = (int)frame_width(video->frame);
  int height = (int)frame_height(video->frame);
  if (video->has_frame)
    renew_colour(video, planar_format(video));
  else
    (void)decoder_foresees(video->decoder, &width, &height);
  if (width > SOURCE_MAX_SIDE || height > SOURCE_MAX_SIDE)
    return source_fail_too_large();
  AVRational rate = demuxer_stream(video->demuxer)->rate;
  if (rate.num == 0)
    rate = demuxer_measure_rate(video->demuxer);
  source_info_t *info = video->info;
  info->width = (uint32_t)(video->orientation.transposes ? height : width);
  info->height = (uint32_t)(video->orientation.transposes ? width : height);
  info->rate_numerator = (uint32_t)rate.num;
  info->rate_denominator = (uint32_t)rate.den;
  info->format = MFAB_PIXELS_I420;
  info->is_recording = video->is_finite;
  return MFAB_OK;
}

static mfab_status_t start(video_t *video) {
  video->frame = av_frame_alloc();
  if (!video->frame)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  mfab_status_t status = await_frame(video, video->options->live && !video->is_finite);
  if (status == MFAB_EMPTY)
    return fail_empty(video);
  return status < 0 ? status : describe(video);
}

mfab_status_t video_open(const video_target_t *target, const source_options_t *options, source_info_t *info,
                         video_t **video) {
  demuxer_t *demuxer = NULL;
  *video = NULL;
  (void)libav_log_listen(NULL);
  mfab_status_t status = target->route == VIDEO_URL ? refusal_check_login(target->name) : MFAB_OK;
  if (status >= 0)
    status = demuxer_open(target, options->live, &demuxer);
  video_t *made = status < 0 ? NULL : malloc(sizeof *made);
  if (!made) {
    demuxer_close(demuxer);
    return status < 0 ? status : mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  }
  *made = (video_t){.options = options,
                    .info = info,
                    .is_finite = target->route == VIDEO_FILE || target->route == VIDEO_PICTURE,
                    .demuxer = demuxer,
                    .delivery = {.nvdec = options->nvdec, .converter.over_white = options->over_white}};
  status = start(made);
  if (status < 0)
    video_close(made);
  else
    *video = made;
  return status;
}

void video_close(video_t *video) {
  if (!video)
    return;
  av_frame_free(&video->frame);
  decoder_close(video->decoder);
  demuxer_close(video->demuxer);
  delivery_free(&video->delivery);
  free(video);
}

static bool has_new_size(const video_t *video) {
  bool transposes = video->orientation.transposes;
  return frame_width(video->frame) != (transposes ? video->info->height : video->info->width) ||
         frame_height(video->frame) != (transposes ? video->info->width : video->info->height);
}

mfab_status_t video_read(video_t *video, const source_frame_t *frame) {
  mfab_status_t status = await_frame(video, false);
  if (status != MFAB_OK)
    return status;
  if (video->options->keeps_size && has_new_size(video)) {
    status = describe(video);
    return status < 0 ? status : MFAB_FULL;
  }
  enum AVPixelFormat format = planar_format(video);
  shape_t shape = {video->info->width, video->info->height, video->orientation};
  renew_colour(video, format);
  status = deliver_frame(&video->delivery, video->frame, format, &shape, frame);
  av_frame_unref(video->frame); /* NVDEC reuses a surface in the order of the stream that reads it */
  video->has_frame = false;
  return status;
}

bool video_is_dry(video_t *video) {
  return demuxer_is_dry(video->demuxer);
}

void video_get_report(video_t *video, source_report_t *report) {
  const char *reason = decoder_cpu_reason(video->decoder);
  report->decoder = reason ? DECODED_ON_CPU : DECODED_ON_GPU;
  (void)snprintf(report->reason, sizeof report->reason, "%s", reason ? reason : "");
  report->lost_frames = damage_lost_frames(&video->damage);
  report->damaged_frames = damage_damaged_frames(&video->damage);
}

void video_get_complaint(video_t *video, char *complaint, size_t bytes) {
  demuxer_get_complaint(video->demuxer, complaint, bytes);
  if (!*complaint && video->decoder)
    (void)snprintf(complaint, bytes, "%s", decoder_complaint(video->decoder));
}

bool video_was_cut_off(const video_t *video) {
  return demuxer_was_cut_off(video->demuxer);
}
