/* Makes a decoded picture upright 8-bit I420 of a given size, in host memory, with libswscale. */
#ifndef MFAB_VIDEO_CONVERT_H
#define MFAB_VIDEO_CONVERT_H

#include "frame.h"

#include <mailfab/vision.h>

#include <libavutil/frame.h>

/* What a frame is to become. The size is the upright one. */
typedef struct shape {
  uint32_t width;
  uint32_t height;
  orientation_t orientation;
} shape_t;

/* Starts as zeros. */
typedef struct converter {
  bool over_white; /* set by the owner: what is transparent becomes white */
  struct SwsContext *scaler;
  struct scaling {
    int width;
    int height;
    int format;
    int range;
    int to_width;
    int to_height;
  } scaling;
  AVFrame *scaled;
} converter_t;

mfab_status_t convert_frame(converter_t *converter, const AVFrame *frame, const shape_t *shape,
                            const source_frame_t *to);
void converter_free(converter_t *converter);

/* The colours of a converted frame whose planar format is `format`, and which has `lines` when upright. */
mfab_colour_t convert_colour(const AVFrame *frame, enum AVPixelFormat format, uint32_t lines);
/* The nearest of the eight orientations to a display matrix. */
orientation_t convert_orientation(const int32_t matrix[9]);

/* Learns what convert_frame does to each sample of a 4:2:0 format, with its dither and its change of range,
 * as the table that surface.h describes. A kernel then gives the same bits with any version of libswscale. */
mfab_status_t convert_learn_levels(enum AVPixelFormat format, enum AVColorRange range, uint8_t *levels);

#endif
