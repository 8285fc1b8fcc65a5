#ifndef MAILFAB_OUTPUTS_VIDEO_FORMAT_H
#define MAILFAB_OUTPUTS_VIDEO_FORMAT_H

#include <stddef.h>
#include <stdint.h>

/* An overlay has this near its start, so that the next run can tell it from footage. */
#define OVERLAY_MARK "MAILFAB"

/* Frames are dense I420, in BT.601's limited range. The extension of `path` names the kind of file. */
typedef struct video_format {
  const char *path;
  uint32_t width; /* both even */
  uint32_t height;
  uint32_t rate_numerator;
  uint32_t rate_denominator;
} video_format_t;

static inline size_t video_frame_bytes(const video_format_t *format) {
  return (size_t)format->width * format->height * 3 / 2;
}

#endif
