/* Writes I420 frames to a Y4M file, or through the ffmpeg program to any other kind. Only the calls at its
 * two ends wait. */
#ifndef MAILFAB_OUTPUTS_ENCODER_H
#define MAILFAB_OUTPUTS_ENCODER_H

#include <mailfab/status.h>

typedef struct encoder encoder_t;

typedef struct encoder_options {
  const char *path;
  uint32_t width; /* both even */
  uint32_t height;
  uint32_t rate_numerator;
  uint32_t rate_denominator;
  double timeout_s; /* for a reader that takes nothing, and for ffmpeg to end */
} encoder_options_t;

/* Finds out whether this kind of file can be made, without touching `path`. */
mfab_status_t encoder_try(const encoder_options_t *options);

/* Close it after an error too; that takes NULL. */
mfab_status_t encoder_open(const encoder_options_t *options, encoder_t **encoder);
void encoder_close(encoder_t *encoder);

/* Writes more of the last frame: MFAB_OK once it has all gone, and MFAB_FULL until then. */
mfab_status_t encoder_step(encoder_t *encoder);
/* Copies the next frame. Call it only after a step that gave MFAB_OK. */
void encoder_give(encoder_t *encoder, const uint8_t *frame);
/* Completes the file. */
mfab_status_t encoder_finish(encoder_t *encoder);

#endif
