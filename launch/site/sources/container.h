/* Opens a target with libavformat, and reads its video stream. Any call may block. */
#ifndef MFAB_VIDEO_CONTAINER_H
#define MFAB_VIDEO_CONTAINER_H

#include "demuxer.h"
#include "libav_log.h"

typedef struct container {
  /* Set by the owner. */
  video_route_t route;
  char *name;
  int fd; /* -1 for none */
  bool live;
  const atomic_bool *closing;

  libav_log_t log;
  char *url; /* as libavformat has it */
  AVIOContext *pipe;
  AVFormatContext *format;
  AVStream *stream;
} container_t;

/* Close it after an error too. The thread must listen with the container's log. */
mfab_status_t container_open(container_t *container);
void container_close(container_t *container);

/* MFAB_EMPTY at the end, which leaves a complaint in the log unless the end was a clean one. */
mfab_status_t container_read(container_t *container, AVPacket *packet);
/* After the first packet, which may bring the codec's parameters. The caller frees `stream->parameters`. */
mfab_status_t container_describe(container_t *container, demuxed_stream_t *stream);
/* The log's complaint, without the URL's secrets. */
void container_get_complaint(const container_t *container, char complaint[LIBAV_LINE_BYTES]);

#endif
