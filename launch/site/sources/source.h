/* A source of video frames: a Y4M stream, anything that ffmpeg decodes, or the built-in scene.
 * Errors come through mfab_last_error(), as one line. One thread at a time may call on a source. */
#ifndef MFAB_VIDEO_SOURCE_H
#define MFAB_VIDEO_SOURCE_H

#include <mailfab/vision.h>

#include <stdatomic.h>

#define SOURCE_MAX_SIDE MFAB_VISION_MAX_SIDE

typedef struct source source_t;

typedef struct source_options {
  double timeout_s; /* the longest wait for more bytes, after which a call is MFAB_ERR_TIMEOUT; default 30 */
  /* Once this is set, a call that reads or waits ends with MFAB_ERR_STATE. May be NULL. */
  const atomic_bool *interrupt;
  uint32_t width; /* if not 0, what ffmpeg decodes is scaled to this size */
  uint32_t height;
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
  mfab_pixel_format_t format; /* grey, I420, I422 or I444; ffmpeg gives I420 */
  mfab_colour_t colour;
  bool is_recording; /* it has a length, and so can wait for its reader */
} source_info_t;

/* Where a frame goes, in host memory. */
typedef struct source_frame {
  uint8_t *luma;
  size_t luma_pitch;
  uint8_t *chroma[2]; /* NULL to skip them */
  size_t chroma_pitch;
} source_frame_t;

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

/* `name` is a path, a URL, "-" for Y4M on standard input, or NULL for the built-in scene. `options` may be
 * NULL. What is missing, empty or no video is MFAB_ERR_ARGUMENT, a frame above SOURCE_MAX_SIDE is
 * MFAB_ERR_LIMIT, and a missing ffmpeg is MFAB_ERR_UNAVAILABLE. */
mfab_status_t source_open(const char *name, const source_options_t *options, source_t **source);
/* Ends and reaps the decoder, if there is one. Takes NULL too. */
void source_close(source_t *source);

const source_info_t *source_info(const source_t *source);

void source_set_timeout(source_t *source, double timeout_s);

/* Reads the next frame, as 8 bits a sample. MFAB_EMPTY at the end, and from then on.
 * After an error, the source can only be closed. */
mfab_status_t source_read(source_t *source, const source_frame_t *frame);

/* After the end: whether a server broke off. */
bool source_was_cut_off(const source_t *source);
/* After the end: one line that names the source and says how it was cut short or damaged, or NULL. */
const char *source_warning(const source_t *source);

#endif
