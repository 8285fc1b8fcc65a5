/* Any video or picture that FFmpeg's libraries read. Errors give the cause, but not the source's name. */
#ifndef MFAB_VIDEO_VIDEO_H
#define MFAB_VIDEO_VIDEO_H

#include "source.h"

typedef struct video video_t;

typedef enum video_route {
  VIDEO_FILE,
  VIDEO_PICTURE, /* a file of which only the first frame is wanted */
  VIDEO_PIPE,
  VIDEO_URL,
  VIDEO_DEVICE,
} video_route_t;

typedef struct video_target {
  video_route_t route;
  const char *name;
  int fd; /* a pipe's, which the video takes over */
} video_target_t;

/* Decodes up to the first picture, and fills `info` but for its name. `options` and `info` must outlive the
 * video, whose pictures are scaled to the size that `info` has when they are read. */
mfab_status_t video_open(const video_target_t *target, const source_options_t *options, source_info_t *info,
                         video_t **video);
/* Takes NULL too. */
void video_close(video_t *video);

/* MFAB_EMPTY at the end. Renews the colour in `info`. */
mfab_status_t video_read(video_t *video, const source_frame_t *frame);
bool video_is_dry(video_t *video);
void video_get_report(video_t *video, source_report_t *report);

/* The first fault so far, fit to show; empty if there was none. */
void video_get_complaint(video_t *video, char *complaint, size_t bytes);
/* After the end: whether a transfer broke. */
bool video_was_cut_off(const video_t *video);

#endif
