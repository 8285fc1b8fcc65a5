/* usage: peer_video FILE...
 * Decodes each file on NVDEC through libavcodec, on a thread of its own, and leaves the frames where they
 * land. As in `mailfab run`, the clock starts once every file is open and has given its first frame. */
#include "launch/now.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/hwcontext.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct stream {
  const char *path;
  pthread_t thread;
  AVFormatContext *file;
  int index;
  AVCodecContext *codec;
  AVPacket *packet;
  AVFrame *frame;
  long frames;
} stream_t;

static AVBufferRef *gpu;
static pthread_barrier_t ready;

static void require(int holds, const char *what) {
  if (holds)
    return;
  (void)fprintf(stderr, "peer_video: cannot %s\n", what);
  _Exit(EXIT_FAILURE);
}

static void open_stream(stream_t *stream) {
  const AVCodec *kind = NULL;
  require(avformat_open_input(&stream->file, stream->path, NULL, NULL) >= 0, "open a file");
  stream->index = av_find_best_stream(stream->file, AVMEDIA_TYPE_VIDEO, -1, -1, &kind, 0);
  require(stream->index >= 0, "find a video stream");
  stream->codec = avcodec_alloc_context3(kind);
  stream->packet = av_packet_alloc();
  stream->frame = av_frame_alloc();
  require(stream->codec && stream->packet && stream->frame, "allocate a decoder");
  require(avcodec_parameters_to_context(stream->codec, stream->file->streams[stream->index]->codecpar) >= 0,
          "set a decoder up");
  stream->codec->thread_count = 1;
  stream->codec->hw_device_ctx = av_buffer_ref(gpu);
  require(avcodec_open2(stream->codec, kind, NULL) >= 0, "open a decoder");
}

/* 0 at the end. */
static int decode_frame(stream_t *stream) {
  int result = avcodec_receive_frame(stream->codec, stream->frame);
  for (; result == AVERROR(EAGAIN); result = avcodec_receive_frame(stream->codec, stream->frame)) {
    int has_packet = av_read_frame(stream->file, stream->packet) >= 0;
    if (!has_packet || stream->packet->stream_index == stream->index)
      require(avcodec_send_packet(stream->codec, has_packet ? stream->packet : NULL) >= 0, "decode a packet");
    av_packet_unref(stream->packet);
  }
  require(result == AVERROR_EOF || (result >= 0 && stream->frame->format == AV_PIX_FMT_CUDA),
          "decode on NVDEC");
  stream->frames += result >= 0;
  return result >= 0;
}

static void *decode(void *context) {
  stream_t *stream = context;
  open_stream(stream);
  int has_more = decode_frame(stream);
  (void)pthread_barrier_wait(&ready); /* its result only singles one thread out */
  while (has_more)
    has_more = decode_frame(stream);
  return NULL;
}

static double cpu_s(void) {
  struct timespec used;
  require(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0, "read the CPU time");
  return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  unsigned count = (unsigned)argc - 1;
  stream_t *streams = calloc(count + 1, sizeof *streams);
  require(streams && count > 0, "start without files");
  require(av_hwdevice_ctx_create(&gpu, AV_HWDEVICE_TYPE_CUDA, NULL, NULL, 0) >= 0, "open the GPU");
  require(pthread_barrier_init(&ready, NULL, count + 1) == 0, "make a barrier");
  for (unsigned i = 0; i < count; i++) {
    streams[i].path = argv[i + 1];
    require(pthread_create(&streams[i].thread, NULL, decode, &streams[i]) == 0, "start a thread");
  }
  (void)pthread_barrier_wait(&ready);
  double start_s = now_s();
  double start_cpu_s = cpu_s();
  long frames = 0;
  for (unsigned i = 0; i < count; i++) {
    require(pthread_join(streams[i].thread, NULL) == 0, "join a thread");
    frames += streams[i].frames;
  }
  double seconds = now_s() - start_s;
  printf("{\"frames\": %ld, \"seconds\": %.6f, \"cores\": %.3f}\n", frames, seconds,
         (cpu_s() - start_cpu_s) / seconds);
  /* Closing the decoders one by one would only lengthen the benchmark. */
  _Exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
