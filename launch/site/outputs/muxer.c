/* The static functions return FFmpeg's error codes. */
#include "launch/site/outputs/muxer.h"

#include "launch/first_error.h"
#include "launch/path.h"
#include "launch/site/outputs/codec.h"
#include "launch/site/sources/libav_log.h"

#include <libavformat/avformat.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IO_BYTES = 1 << 16, PNG_HEADER_BYTES = 33, JPEG_MARKER_BYTES = 2 };

/* MP4 and Matroska are written a second at a time, so a file that is never completed still plays. Other
 * containers pass these settings over. */
#define CONTAINER_SETTINGS                                                                                   \
  "movflags=+empty_moov+default_base_moof:frag_duration=1000000:cluster_time_limit=1000"

#if LIBAVFORMAT_VERSION_MAJOR >= 61
typedef const uint8_t written_byte_t;
#else
typedef uint8_t written_byte_t;
#endif

struct muxer {
  video_format_t format;
  output_t *file;           /* null in a trial */
  first_error_t file_error; /* it says more than the code that libavformat passes back */
  libav_log_t log;
  codec_t codec;
  AVFormatContext *container; /* null for stills */
  AVIOContext *io;
  int64_t frames;
  int64_t next_pts;
};

static enum AVCodecID still_codec(const char *path) {
  const char *extension = path_extension(path);
  if (strcasecmp(extension, ".png") == 0)
    return AV_CODEC_ID_PNG;
  bool is_jpeg = strcasecmp(extension, ".jpg") == 0 || strcasecmp(extension, ".jpeg") == 0;
  return is_jpeg ? AV_CODEC_ID_MJPEG : AV_CODEC_ID_NONE;
}

/* Only the extension counts, since FFmpeg takes a % elsewhere in a name for a pattern. */
static const AVOutputFormat *container_of(const char *path) {
  const AVOutputFormat *kind = av_guess_format(NULL, path_extension(path), NULL);
  return kind && kind->video_codec != AV_CODEC_ID_NONE && strcmp(kind->name, "image2") != 0 ? kind : NULL;
}

bool muxer_writes_stills(const char *path) {
  return still_codec(path) != AV_CODEC_ID_NONE;
}

bool muxer_opens_own_files(const char *path) {
  const AVOutputFormat *kind = container_of(path);
  return kind && kind->flags & AVFMT_NOFILE;
}

static int write_bytes(void *context, written_byte_t *bytes, int count) {
  muxer_t *muxer = context;
  mfab_status_t status = muxer->file ? output_write(muxer->file, bytes, (size_t)count) : MFAB_OK;
  first_error_keep(&muxer->file_error, status);
  return status < 0 ? AVERROR(EIO) : count;
}

static int64_t seek(void *context, int64_t offset, int whence) {
  const muxer_t *muxer = context;
  if (whence & AVSEEK_SIZE)
    return AVERROR(ENOSYS);
  off_t position = muxer->file ? lseek(muxer->file->descriptor, offset, whence & ~AVSEEK_FORCE) : offset;
  return position < 0 ? AVERROR(errno) : position;
}

static int attach_file(muxer_t *muxer) {
  unsigned char *buffer = av_malloc(IO_BYTES);
  bool seekable = path_is_ordinary(muxer->format.path);
  if (buffer)
    muxer->io = avio_alloc_context(buffer, IO_BYTES, 1, muxer, NULL, write_bytes, seekable ? seek : NULL);
  if (!muxer->io) {
    av_free(buffer);
    return AVERROR(ENOMEM);
  }
  muxer->container->pb = muxer->io;
  muxer->container->flush_packets = 1;
  return 0;
}

static int start_container(muxer_t *muxer, const AVOutputFormat *kind) {
  char *url = NULL;
  if (asprintf(&url, "%s%s", *muxer->format.path == '/' ? "" : "./", muxer->format.path) < 0)
    return AVERROR(ENOMEM);
  int error = avformat_alloc_output_context2(&muxer->container, kind, NULL, url); /* a:b.mpd is no protocol */
  free(url);
  if (error < 0)
    return error;
  AVStream *stream = avformat_new_stream(muxer->container, NULL);
  if (!stream)
    return AVERROR(ENOMEM);
  stream->time_base = muxer->codec.context->time_base;
  stream->avg_frame_rate = muxer->codec.context->framerate;
  stream->sample_aspect_ratio = muxer->codec.context->sample_aspect_ratio;
  error = avcodec_parameters_from_context(stream->codecpar, muxer->codec.context);
  if (error >= 0 && !(kind->flags & AVFMT_NOFILE))
    error = attach_file(muxer);
  if (error >= 0)
    error = av_dict_set(&muxer->container->metadata, "comment", OVERLAY_MARK, 0);
  if (error >= 0) /* MPEG-TS has no comment */
    error = av_dict_set(&muxer->container->metadata, "service_provider", OVERLAY_MARK, 0);
  AVDictionary *settings = NULL;
  if (error >= 0)
    error = av_dict_parse_string(&settings, CONTAINER_SETTINGS, "=", ":", 0);
  if (error >= 0)
    error = avformat_write_header(muxer->container, &settings);
  av_dict_free(&settings);
  return error;
}

static int start(muxer_t *muxer) {
  const video_format_t *format = &muxer->format;
  codec_options_t options = {
      still_codec(format->path), AV_PIX_FMT_YUV420P, (int)format->width, (int)format->height,
      .rate = av_d2q((double)format->rate_numerator / format->rate_denominator, 1 << 20)};
  if (options.id != AV_CODEC_ID_NONE)
    return codec_open(&muxer->codec, &options);
  const AVOutputFormat *kind = container_of(format->path);
  if (!kind)
    return AVERROR_MUXER_NOT_FOUND;
  options.id = kind->video_codec;
  options.global_header = kind->flags & AVFMT_GLOBALHEADER;
  int error = codec_open(&muxer->codec, &options);
  bool would_touch_files = !muxer->file && kind->flags & AVFMT_NOFILE;
  return error < 0 || would_touch_files ? error : start_container(muxer, kind);
}

/* FFmpeg's encoders of pictures take no comment, so the mark is put in after a PNG's header chunk, or after a
 * JPEG's first marker. */
static void append_still(const muxer_t *muxer, const AVPacket *packet) {
  static const char png_chunk[] = "\0\0\0\x0f"
                                  "tEXtComment\0" OVERLAY_MARK "\x6f\xd8\xe6\x8f";
  static const char jpeg_segment[] = "\xff\xfe\0\x09" OVERLAY_MARK;
  bool is_png = still_codec(muxer->format.path) == AV_CODEC_ID_PNG;
  size_t head = is_png ? PNG_HEADER_BYTES : JPEG_MARKER_BYTES;
  output_append(muxer->file, packet->data, head);
  output_append(muxer->file, is_png ? png_chunk : jpeg_segment,
                (is_png ? sizeof png_chunk : sizeof jpeg_segment) - 1);
  output_append(muxer->file, packet->data + head, (size_t)packet->size - head);
}

static int store_packet(muxer_t *muxer, AVPacket *packet) {
  if (muxer->container) {
    packet->duration = 1;
    av_packet_rescale_ts(packet, muxer->codec.context->time_base, muxer->container->streams[0]->time_base);
    return av_write_frame(muxer->container, packet);
  }
  if (!muxer->file)
    return 0;
  append_still(muxer, packet);
  first_error_keep(&muxer->file_error, output_publish(muxer->file));
  return 0;
}

static int store_packets(muxer_t *muxer) {
  for (;;) {
    int error = avcodec_receive_packet(muxer->codec.context, muxer->codec.packet);
    if (error < 0)
      return error == AVERROR(EAGAIN) || error == AVERROR_EOF ? 0 : error;
    error = store_packet(muxer, muxer->codec.packet);
    av_packet_unref(muxer->codec.packet);
    if (error < 0)
      return error;
  }
}

/* Some codecs have only a few rates. A frame is then repeated or left out, so that the video keeps its pace.
 */
static int encode(muxer_t *muxer, const uint8_t *frame) {
  const video_format_t *format = &muxer->format;
  size_t area = (size_t)format->width * format->height;
  const uint8_t *planes[4] = {frame, frame + area, frame + area + area / 4};
  const int pitches[4] = {(int)format->width, (int)format->width / 2, (int)format->width / 2};
  double end_s = (double)++muxer->frames * format->rate_denominator / format->rate_numerator;
  double end_pts =
      muxer->codec.has_fixed_rates ? end_s * av_q2d(muxer->codec.context->framerate) : (double)muxer->frames;
  int error = 0;
  while (error >= 0 && (double)muxer->next_pts + 0.5 < end_pts) {
    error = codec_send(&muxer->codec, planes, pitches, muxer->next_pts++);
    if (error >= 0)
      error = store_packets(muxer);
  }
  return error;
}

static int finish(muxer_t *muxer) {
  int error = avcodec_send_frame(muxer->codec.context, NULL);
  if (error >= 0)
    error = store_packets(muxer);
  return error >= 0 && muxer->container ? av_write_trailer(muxer->container) : error;
}

/* Ends a call that began with libav_log_listen. */
static mfab_status_t conclude(muxer_t *muxer, libav_log_t *listener, int error) {
  libav_log_listen(listener);
  if (error >= 0 && muxer->log.errors > 0 && muxer->container && !muxer->io)
    error = AVERROR(EIO); /* a container that opens its own files may only log a failed write */
  if (muxer->file_error.status < 0 || error >= 0)
    return first_error_raise(&muxer->file_error);
  const char *complaint = muxer->log.complaint;
  return mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: FFmpeg says: %s", muxer->format.path,
                   *complaint ? complaint : av_err2str(error));
}

mfab_status_t muxer_open(const video_format_t *format, output_t *file, muxer_t **muxer) {
  muxer_t *made = *muxer = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  made->format = *format;
  made->file = file;
  libav_log_t *listener = libav_log_listen(&made->log);
  return conclude(made, listener, start(made));
}

mfab_status_t muxer_write(muxer_t *muxer, const uint8_t *frame) {
  libav_log_t *listener = libav_log_listen(&muxer->log);
  return conclude(muxer, listener, encode(muxer, frame));
}

mfab_status_t muxer_finish(muxer_t *muxer) {
  libav_log_t *listener = libav_log_listen(&muxer->log);
  return conclude(muxer, listener, finish(muxer));
}

void muxer_close(muxer_t *muxer) {
  if (!muxer)
    return;
  avformat_free_context(muxer->container);
  codec_close(&muxer->codec);
  if (muxer->io)
    av_freep(&muxer->io->buffer);
  avio_context_free(&muxer->io);
  free(muxer);
}

mfab_status_t muxer_try(const video_format_t *format) {
  uint8_t *frame = calloc(1, video_frame_bytes(format));
  if (!frame)
    return out_of_host_memory();
  muxer_t *muxer = NULL;
  mfab_status_t status = muxer_open(format, NULL, &muxer);
  if (status >= 0)
    status = muxer_write(muxer, frame);
  if (status >= 0)
    status = muxer_finish(muxer);
  muxer_close(muxer);
  free(frame);
  if (status != MFAB_ERR_SYSTEM)
    return status;
  return mfab_fail(MFAB_ERR_ARGUMENT, "%s; name another kind of file, such as .y4m", mfab_last_error());
}
