/* Writes frames to a video or a picture on a thread of its own, so that the rounds go on meanwhile, and so
 * that an encoder or a reader that is stuck can be given up. Y4M needs no FFmpeg. */
#ifndef MAILFAB_OUTPUTS_ENCODER_H
#define MAILFAB_OUTPUTS_ENCODER_H

#include "launch/site/outputs/video_format.h"

#include <mailfab/status.h>

typedef struct encoder encoder_t;

/* Finds out whether this kind of file can be made, without touching the file. */
mfab_status_t encoder_try(const video_format_t *format);

/* `timeout_s` is for a reader that takes nothing, and for an encoder that gives nothing. Close it after an
 * error too; that takes NULL, and completes the file if it can. */
mfab_status_t encoder_open(const video_format_t *format, double timeout_s, encoder_t **encoder);
void encoder_close(encoder_t *encoder);

/* MFAB_OK once the last frame has been written, and MFAB_FULL until then. Does not wait. */
mfab_status_t encoder_poll(encoder_t *encoder);
/* The same, but waits rather than return MFAB_FULL. */
mfab_status_t encoder_wait(encoder_t *encoder);
/* Copies the next frame. Call it only after one of those two has given MFAB_OK. */
void encoder_give(encoder_t *encoder, const uint8_t *frame);
/* Waits until the file is complete. */
mfab_status_t encoder_finish(encoder_t *encoder);

#endif
