/* The ffmpeg program, as a child that writes Y4M. It is killed when this process ends, however that is. */
#ifndef MFAB_VIDEO_DECODER_H
#define MFAB_VIDEO_DECODER_H

#include "input.h"

#include <sys/types.h>

typedef struct decoder {
  pid_t pid; /* 0 for none */
  int lifeline;
  char *target;
  bool is_device;
} decoder_t;

typedef struct decoder_end {
  bool crashed;
  char complaint[320]; /* one line with no password; empty after a clean run */
} decoder_end_t;

/* Decodes ffmpeg's input `prefix` + `name`, which is a V4L2 device if `is_device`. What `input` was reading
 * becomes the child's standard input, and `input` reads the child instead. */
mfab_status_t decoder_start(decoder_t *decoder, const char *prefix, const char *name, bool is_device,
                            input_t *input);
/* After its output has ended: reaps it, and says how it went. */
mfab_status_t decoder_finish(decoder_t *decoder, input_t *input, decoder_end_t *end);
/* Takes a decoder in any state, or a zeroed one. */
void decoder_close(decoder_t *decoder);

#endif
