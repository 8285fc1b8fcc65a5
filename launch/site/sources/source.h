/* A source of video frames: a Y4M stream, anything that FFmpeg's libraries read, a sequence of pictures, or
 * the built-in scene. Errors come through mfab_last_error(), as one line. One thread at a time may call on a
 * source. */
#ifndef MFAB_VIDEO_SOURCE_H
#define MFAB_VIDEO_SOURCE_H

#include "facts.h"
#include "frame.h"

#include <mailfab/vision.h>

#include <stdatomic.h>

#define SOURCE_MAX_SIDE MFAB_VISION_MAX_SIDE
#define SOURCE_LOOK_AGAIN_S                                                                                  \
  0.05 /* a signal may go to another thread, so waits look at `interrupt` this often */

typedef struct source source_t;

typedef struct source_options {
  /* The longest wait for more data, and unless `live` for a stream's keyframe, after which a call is
   * MFAB_ERR_TIMEOUT; default 30. */
  double timeout_s;
  /* Once this is set, a call that reads or waits ends with MFAB_ERR_STATE. May be NULL. */
  const atomic_bool *interrupt;
  /* A stream opens as soon as its size is known, and waits for a keyframe as long as packets come. */
  bool live;
  /* A video's picture of another size is not scaled: the read is MFAB_FULL, and renews the info. */
  bool keeps_size;
  /* Hears of each packet of video, or frame of Y4M, within the call that reads it. May be NULL. */
  void (*on_packet)(void *context);
  void *context;

  struct nvdec_stream *nvdec; /* NULL to decode on the CPU */
  const char *cpu_reason;     /* why `nvdec` is NULL */
  bool needs_gpu;             /* a video that NVDEC does not decode is MFAB_ERR_UNAVAILABLE */
  uint32_t threads;           /* of a decoder on the CPU; default 1 */
  const char *alias;          /* in messages, in the place of its name; may be NULL */
  bool over_white;            /* what is transparent in a picture becomes white */
} source_options_t;

typedef enum source_kind {
  SOURCE_FILE,   /* or the built-in scene */
  SOURCE_PIPE,   /* it can stall, and cannot be opened again */
  SOURCE_CAMERA, /* a URL or a V4L2 device */
} source_kind_t;

typedef struct source_info {
  const char *name; /* fit to show: it holds no password. Valid until the source closes */
  uint32_t width;
  uint32_t height;
  uint32_t rate_numerator; /* frames a second; 0 / 0 when the source does not say */
  uint32_t rate_denominator;
  mfab_pixel_format_t format; /* grey, I420, I422 or I444; whatever is decoded is I420 */
  mfab_colour_t colour;       /* of the latest frame */
  bool is_recording;          /* it has a length, and so can wait for its reader */
  bool is_hollow;             /* its file is too short for one frame, so its reads need no buffer */
} source_info_t;

typedef struct source_report {
  decoded_on_t decoder;
  char reason[DECODER_REASON_BYTES]; /* why it is decoded on the CPU */
  uint64_t lost_frames;
  uint64_t damaged_frames;
} source_report_t;

/* The size of each chroma plane; 0 for grey. */
static inline uint32_t source_chroma_width(const source_info_t *info) {
  return info->format == MFAB_PIXELS_GREY   ? 0
         : info->format == MFAB_PIXELS_I444 ? info->width
                                            : (info->width + 1) / 2;
}

static inline uint32_t source_chroma_height(const source_info_t *info) {
  return info->format == MFAB_PIXELS_GREY   ? 0
         : info->format == MFAB_PIXELS_I420 ? (info->height + 1) / 2
                                            : info->height;
}

/* Seconds between frames. A rate that is missing, or is a clock's rather than a camera's, counts as 25. */
static inline double source_interval_s(uint32_t rate_numerator, uint32_t rate_denominator) {
  bool plausible = rate_numerator > 0 && rate_numerator < 1000 * (uint64_t)rate_denominator;
  return plausible ? (double)rate_denominator / rate_numerator : 1.0 / 25;
}

source_kind_t source_kind(const char *name);
/* `name` itself, but for standard input and the built-in scene. */
const char *source_spoken_name(const char *name);

/* `name` is a path, a URL, a folder or pattern of pictures, "-" for standard input, or NULL for the built-in
 * scene. `options` may be NULL. What is missing, empty or no video is MFAB_ERR_ARGUMENT, a frame above
 * SOURCE_MAX_SIDE is MFAB_ERR_LIMIT, and what needs FFmpeg in a build without it is MFAB_ERR_UNAVAILABLE. */
mfab_status_t source_open(const char *name, const source_options_t *options, source_t **source);
/* Takes NULL too. */
void source_close(source_t *source);

const source_info_t *source_info(const source_t *source);

void source_set_timeout(source_t *source, double timeout_s);
/* What is decoded is scaled to this size from now on. Y4M and the built-in scene keep theirs. */
void source_set_size(source_t *source, uint32_t width, uint32_t height);

/* Reads the next frame, as 8 bits a sample. MFAB_EMPTY at the end, and from then on.
 * After an error, the source can only be closed. */
mfab_status_t source_read(source_t *source, const source_frame_t *frame);

/* Whether all that has come is read, so that the next read waits for the sender. */
bool source_is_dry(source_t *source);
/* After the end: whether a server broke off. */
bool source_was_cut_off(const source_t *source);
/* One line that names the source and says how it has been cut short or damaged so far, or NULL. */
const char *source_warning(source_t *source);
void source_get_report(source_t *source, source_report_t *report);

/* What the kinds of source share. */

/* Where a video does not name its matrix, players take HD for BT.709. */
static inline bool source_is_hd(uint32_t lines) {
  return lines > 576;
}

static inline mfab_colour_t source_colour(bool is_709, bool full_range) {
  if (is_709)
    return full_range ? MFAB_COLOUR_BT709_FULL : MFAB_COLOUR_BT709_LIMITED;
  return full_range ? MFAB_COLOUR_BT601_FULL : MFAB_COLOUR_BT601_LIMITED;
}

static inline void source_tell_packet(const source_options_t *options) {
  if (options->on_packet)
    options->on_packet(options->context);
}

static inline mfab_status_t source_check_interrupt(const source_options_t *options) {
  return options->interrupt && *options->interrupt ? mfab_fail(MFAB_ERR_STATE, "interrupted") : MFAB_OK;
}

static inline mfab_status_t source_fail_silent(const source_options_t *options) {
  return mfab_fail(MFAB_ERR_TIMEOUT, "no data came for %g s", options->timeout_s);
}

#define SOURCE_NO_KEYFRAME                                                                                   \
  "packets came for %g s, but no keyframe; lower the camera's keyframe interval, or raise --timeout"

static inline mfab_status_t source_fail_too_large(void) {
  return mfab_fail(MFAB_ERR_LIMIT, "its frames are above the limit of %d pixels a side", SOURCE_MAX_SIDE);
}

#endif
