/* The packets of a source's video stream, read by libavformat on a thread of its own. Some of libavformat's
 * waits cannot be interrupted, such as a name's lookup or the opening of a FIFO. So the caller only ever
 * waits for that thread, under a deadline, and a thread that is stuck is left to end by itself. */
#ifndef MFAB_VIDEO_DEMUXER_H
#define MFAB_VIDEO_DEMUXER_H

#include "source.h"
#include "video.h"

#include <libavformat/avformat.h>

typedef struct demuxer demuxer_t;

typedef struct demuxed_stream {
  AVCodecParameters *parameters;
  AVRational rate; /* 0 / 0 if the container does not say */
  AVRational time_base;
  bool has_duration;
  bool has_display_matrix;
  int32_t display_matrix[9];
} demuxed_stream_t;

/* Starts to open the target, and takes its descriptor over. Close it after an error too; that takes NULL. */
mfab_status_t demuxer_open(const video_target_t *target, bool live, demuxer_t **demuxer);
void demuxer_close(demuxer_t *demuxer);

/* Waits for the next packet, which the caller frees. MFAB_EMPTY at the end. `*after_loss` says that
 * libavformat met a fault on the way to the packet. */
mfab_status_t demuxer_next(demuxer_t *demuxer, const source_options_t *options, AVPacket **packet,
                           bool *after_loss);

/* Once a packet has come. */
const demuxed_stream_t *demuxer_stream(const demuxer_t *demuxer);
/* The rate that the first packets' timestamps give, after a short wait for them; or 0 / 0. */
AVRational demuxer_measure_rate(demuxer_t *demuxer);

/* The first fault so far, fit to show; empty if there was none. */
void demuxer_get_complaint(demuxer_t *demuxer, char *complaint, size_t bytes);
/* After the end: whether a transfer broke. */
bool demuxer_was_cut_off(const demuxer_t *demuxer);
/* Whether the next packet has yet to come. */
bool demuxer_is_dry(demuxer_t *demuxer);

#endif
