#include "container.h"

#include "refusal.h"
#include "secret.h"

#include <libavcodec/version.h>
#include <libavdevice/avdevice.h>

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  PIPE_BUFFER_BYTES = 1 << 16,
  POLL_SLICE_MS = 50,
  DEVICE_POLL_MS = 4,
  LEAST_DURATION_US = 5000,      /* live FLV has a length of 0 */
  MOST_STUDIED_PIXELS = 1 << 25, /* a larger picture is left to the decoder, which checks its sides first */
};

static int is_closing(void *context) {
  const container_t *container = context;
  return *container->closing;
}

static int read_pipe(void *context, uint8_t *to, int most) {
  const container_t *container = context;
  while (!*container->closing) {
    int ready = poll(&(struct pollfd){.fd = container->fd, .events = POLLIN}, 1, POLL_SLICE_MS);
    if (ready == 0)
      continue;
    ssize_t got = ready < 0 ? -1 : read(container->fd, to, (size_t)most);
    if (got >= 0)
      return got > 0 ? (int)got : AVERROR_EOF;
    if (errno != EINTR && errno != EAGAIN)
      return AVERROR(errno);
  }
  return AVERROR_EXIT;
}

static void prepare_libraries(void) {
  avdevice_register_all();
  (void)avformat_network_init(); /* a TLS library that cannot start fails the URL that needs it */
}

static char *url_of(const container_t *container) {
  char *url = NULL;
  switch (container->route) {
  case VIDEO_URL:
    return url_for_login(container->name);
  case VIDEO_FILE:
  case VIDEO_PICTURE: /* the prefix keeps a name with a colon from being read as a protocol's */
    return asprintf(&url, "file:%s", container->name) < 0 ? NULL : url;
  default:
    return strdup(container->route == VIDEO_PIPE ? "pipe:" : container->name);
  }
}

static bool allocate(container_t *container) {
  container->url = url_of(container);
  container->format = avformat_alloc_context();
  if (!container->url || !container->format)
    return false;
  container->format->interrupt_callback = (AVIOInterruptCB){is_closing, container};
  if (container->route == VIDEO_DEVICE)
    container->format->flags |= AVFMT_FLAG_NONBLOCK;
  if (container->route != VIDEO_PIPE)
    return true;
  uint8_t *buffer = av_malloc(PIPE_BUFFER_BYTES);
  if (buffer)
    container->pipe = avio_alloc_context(buffer, PIPE_BUFFER_BYTES, 0, container, read_pipe, NULL, NULL);
  if (!container->pipe)
    av_free(buffer);
  container->format->pb = container->pipe;
  return container->pipe != NULL;
}

/* These helpers return 0 or an AVERROR, as libavformat does. */
static int open_input(container_t *container) {
  const AVInputFormat *device = container->route == VIDEO_DEVICE ? av_find_input_format("v4l2") : NULL;
  if (container->route == VIDEO_DEVICE && !device)
    return AVERROR_DEMUXER_NOT_FOUND;
  AVDictionary *options = NULL;
  int error = av_dict_set(&options, "pattern_type", "none", 0); /* a % in a picture's name is a letter */
  if (error >= 0)
    error = av_dict_set(&options, "scan_all_pmts", container->live ? "0" : "1", 0);
  /* A lost datagram smears, which looks like motion. */
  if (error >= 0 && strncmp(container->url, "rtsp://", strlen("rtsp://")) == 0)
    error = av_dict_set(&options, "rtsp_flags", "prefer_tcp", 0);
  if (error >= 0)
    error = avformat_open_input(&container->format, container->url, device, &options);
  av_dict_free(&options);
  return error;
}

static bool is_video(const AVStream *stream) {
  return stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO;
}

/* libavformat studies a stream by reading and decoding seconds of it. A live camera need not wait for that.
 */
static bool needs_study(const container_t *container) {
  const AVFormatContext *format = container->format;
  unsigned videos = 0;
  bool has_length = format->duration > 0;
  for (unsigned i = 0; i < format->nb_streams; i++) {
    videos += is_video(format->streams[i]);
    has_length |= format->streams[i]->duration > 0;
  }
  if (videos != 1)
    return true;
  if (container->route == VIDEO_PICTURE || container->route == VIDEO_DEVICE)
    return false;
  if (container->route != VIDEO_URL || has_length)
    return true;
  return format->pb && (!container->live || avio_size(format->pb) > 0); /* RTSP has no `pb` */
}

static int study(AVFormatContext *format) {
  unsigned count = format->nb_streams;
  AVDictionary **options = (AVDictionary **)calloc(count + 1, sizeof(void *));
  int error = options ? 0 : AVERROR(ENOMEM);
  for (unsigned i = 0; error >= 0 && i < count; i++)
    error = av_dict_set_int(&options[i], "max_pixels", MOST_STUDIED_PIXELS, 0);
  if (error >= 0)
    error = avformat_find_stream_info(format, options);
  for (unsigned i = 0; options && i < count; i++)
    av_dict_free(&options[i]);
  free((void *)options);
  return format->nb_streams > 0 && error != AVERROR(ENOMEM) ? 0 : error; /* the decoder may yet do better */
}

/* As the ffmpeg program chooses: the largest, with a bonus for the default, and a cover picture last. */
static int64_t merit(const AVStream *stream) {
  if (stream->disposition & AV_DISPOSITION_ATTACHED_PIC)
    return -1;
  return (int64_t)stream->codecpar->width * stream->codecpar->height +
         (stream->disposition & AV_DISPOSITION_DEFAULT ? 5000000 : 0) +
         (stream->event_flags & AVSTREAM_EVENT_FLAG_NEW_PACKETS ? 100000000 : 0);
}

static AVStream *best_video(const AVFormatContext *format) {
  AVStream *best = NULL;
  for (unsigned i = 0; i < format->nb_streams; i++)
    if (is_video(format->streams[i]) && (!best || merit(format->streams[i]) > merit(best)))
      best = format->streams[i];
  return best;
}

static bool is_too_large(const AVStream *stream) {
  return stream && (stream->codecpar->width > SOURCE_MAX_SIDE || stream->codecpar->height > SOURCE_MAX_SIDE);
}

static void note_error(container_t *container, int error) {
  if (!*container->log.complaint)
    (void)av_strerror(error, container->log.complaint, sizeof container->log.complaint);
}

static mfab_status_t fail_to_open(container_t *container, int error) {
  if (error == AVERROR(ENOMEM))
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  char complaint[LIBAV_LINE_BYTES];
  note_error(container, error);
  container_get_complaint(container, complaint);
  if (container->route == VIDEO_URL)
    return refusal_explain(container->name, container->log.refusal, error, complaint);
  return mfab_fail(MFAB_ERR_ARGUMENT, "not a video that can be read (ffmpeg says: %s)", complaint);
}

mfab_status_t container_open(container_t *container) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  (void)pthread_once(&once, prepare_libraries); /* fails only for a bad argument */
  container->log.ignores_codecs = true;         /* the decoder will meet the same faults */
  int error = allocate(container) ? open_input(container) : AVERROR(ENOMEM);
  if (error >= 0 && !is_too_large(best_video(container->format)) && needs_study(container))
    error = study(container->format);
  if (error < 0)
    return fail_to_open(container, error);
  AVFormatContext *format = container->format;
  container->stream = best_video(format);
  if (!container->stream)
    return mfab_fail(MFAB_ERR_ARGUMENT, "not a video that can be read (it has no video stream)");
  if (is_too_large(container->stream))
    return source_fail_too_large();
  for (unsigned i = 0; i < format->nb_streams; i++)
    if (format->streams[i] != container->stream)
      format->streams[i]->discard = AVDISCARD_ALL;
  return MFAB_OK;
}

void container_close(container_t *container) {
  avformat_close_input(&container->format);
  if (container->pipe)
    av_freep((void *)&container->pipe->buffer);
  avio_context_free(&container->pipe);
  if (container->fd >= 0)
    (void)close(container->fd); /* nothing was written, so nothing can be lost */
  free(container->url);
  free(container->name);
}

mfab_status_t container_read(container_t *container, AVPacket *packet) {
  while (!*container->closing) {
    int error = av_read_frame(container->format, packet);
    if (error >= 0 && packet->stream_index == container->stream->index && packet->size > 0)
      return MFAB_OK;
    if (error >= 0) {
      av_packet_unref(packet);
    } else if (error == AVERROR(EAGAIN)) {
      (void)poll(NULL, 0, DEVICE_POLL_MS); /* a signal only shortens the pause */
    } else {
      if (error != AVERROR_EOF)
        note_error(container, error);
      container->log.cut_off |= error == AVERROR(ECONNRESET) || error == AVERROR(ETIMEDOUT);
      break;
    }
  }
  return MFAB_EMPTY;
}

static const void *display_matrix_of(const AVStream *stream, size_t *bytes) {
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100)
  const AVPacketSideData *found = av_packet_side_data_get(
      stream->codecpar->coded_side_data, stream->codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  *bytes = found ? found->size : 0;
  return found ? found->data : NULL;
#else
  return av_stream_get_side_data(stream, AV_PKT_DATA_DISPLAYMATRIX, bytes);
#endif
}

mfab_status_t container_describe(container_t *container, demuxed_stream_t *stream) {
  AVRational rate = av_guess_frame_rate(container->format, container->stream, NULL);
  if (rate.num <= 0 || rate.den <= 0)
    rate = container->stream->avg_frame_rate;
  size_t matrix_bytes = 0;
  const void *matrix = display_matrix_of(container->stream, &matrix_bytes);
  *stream = (demuxed_stream_t){.parameters = avcodec_parameters_alloc(),
                               .rate = rate.num > 0 && rate.den > 0 ? rate : (AVRational){0, 0},
                               .time_base = container->stream->time_base,
                               .has_duration = container->format->duration >= LEAST_DURATION_US,
                               .has_display_matrix = matrix && matrix_bytes >= sizeof stream->display_matrix};
  if (matrix && stream->has_display_matrix)
    memcpy(stream->display_matrix, matrix, sizeof stream->display_matrix);
  if (!stream->parameters || avcodec_parameters_copy(stream->parameters, container->stream->codecpar) < 0)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory");
  return MFAB_OK;
}

void container_get_complaint(const container_t *container, char complaint[LIBAV_LINE_BYTES]) {
  memcpy(complaint, container->log.complaint, LIBAV_LINE_BYTES);
  if (container->route != VIDEO_URL || !container->url)
    return;
  hide_secrets(complaint, container->url);
  hide_secrets(complaint, container->name);
}
