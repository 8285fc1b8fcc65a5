/* A source of video frames: a Y4M stream, anything that ffmpeg decodes, or the built-in scene.
 * Errors come through mfab_last_error(), as one line. One thread at a time may call on a source. */
#ifndef MFAB_VIDEO_SOURCE_H
#define MFAB_VIDEO_SOURCE_H

#include <mailfab/status.h>

#include <signal.h>

#define SOURCE_MAX_SIDE 16384

typedef struct source source_t;

typedef struct source_options {
  double timeout_s; /* the longest wait for more bytes, after which a call is MFAB_ERR_TIMEOUT; default 30 */
  /* Once this is not zero, a call that reads or waits ends with MFAB_ERR_STATE. May be NULL. */
  const volatile sig_atomic_t *interrupt;
} source_options_t;

typedef struct source_info {
  const char *name; /* fit to show: it holds no password. Valid until the source closes */
  uint32_t width;
  uint32_t height;
  uint32_t rate_numerator; /* frames a second; 0 / 0 when the source does not say */
  uint32_t rate_denominator;
} source_info_t;

/* Where a frame goes, in host memory. */
typedef struct source_frame {
  uint8_t *luma;
  size_t luma_pitch;
} source_frame_t;

/* `name` is a path, a URL, "-" for Y4M on standard input, or NULL for the built-in scene. `options` may be
 * NULL. What is missing, empty or no video is MFAB_ERR_ARGUMENT, a frame above SOURCE_MAX_SIDE is
 * MFAB_ERR_LIMIT, and a missing ffmpeg is MFAB_ERR_UNAVAILABLE. */
mfab_status_t source_open(const char *name, const source_options_t *options, source_t **source);
/* Ends and reaps the decoder, if there is one. Takes NULL too. */
void source_close(source_t *source);

const source_info_t *source_info(const source_t *source);

/* Reads the next frame's 8-bit luma. MFAB_EMPTY at the end, and from then on.
 * After an error, the source can only be closed. */
mfab_status_t source_read(source_t *source, const source_frame_t *frame);

/* After the end: one line that names the source and says how it was cut short or damaged, or NULL. */
const char *source_warning(const source_t *source);

#endif
