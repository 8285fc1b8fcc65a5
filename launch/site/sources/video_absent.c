/* Stands for video.c in a build without FFmpeg. Since nothing opens, no video ever exists. */
#include "video.h"

#include <unistd.h>

static mfab_status_t absent(void) {
  return mfab_fail(MFAB_ERR_UNAVAILABLE,
                   "it is not Y4M, and this build has no FFmpeg; install libavformat-dev, libavcodec-dev, "
                   "libavdevice-dev and libswscale-dev, and build mailfab again");
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

mfab_status_t video_open(const video_target_t *target, const source_options_t *options, source_info_t *info,
                         video_t **video) {
  if (target->route == VIDEO_PIPE)
    (void)close(target->fd); /* nothing was written, so nothing can be lost */
  *video = NULL;
  return absent();
}

void video_close(video_t *video) {}

mfab_status_t video_read(video_t *video, const source_frame_t *frame) {
  return absent();
}

bool video_is_dry(video_t *video) {
  return false;
}

void video_get_report(video_t *video, source_report_t *report) {}

void video_get_complaint(video_t *video, char *complaint, size_t bytes) {}

bool video_was_cut_off(const video_t *video) {
  return false;
}

/* NOLINTEND(misc-unused-parameters) */
