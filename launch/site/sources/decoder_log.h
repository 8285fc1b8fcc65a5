/* What ffmpeg says on its standard error. All of it is read, so that it never blocks, and little is kept. */
#ifndef MFAB_VIDEO_DECODER_LOG_H
#define MFAB_VIDEO_DECODER_LOG_H

#include <stdbool.h>
#include <stddef.h>

/* The value of -loglevel that gives the lines which this reads. */
#define DECODER_LOG_LEVEL "repeat+level+info"

enum { DECODER_LOG_LINE_BYTES = 2048 };

typedef enum matrix { MATRIX_UNKNOWN, MATRIX_BT601, MATRIX_BT709 } matrix_t;

typedef struct decoder_log {
  int fd; /* -1 for none, or once it has ended */
  bool has_duration;
  bool cut_off;   /* a transfer broke, whatever the state of the video */
  bool described; /* it has listed a video stream, whose matrix this is */
  matrix_t matrix;
  char complaint[DECODER_LOG_LINE_BYTES]; /* the first error names the cause, and later ones its effects */

  bool chatting; /* the last level that it named was below an error */
  size_t length;
  char line[DECODER_LOG_LINE_BYTES];
} decoder_log_t;

/* Reads once, from a descriptor that is ready. */
void decoder_log_read(decoder_log_t *log);
/* Reads what has been said so far, without waiting. */
void decoder_log_catch_up(decoder_log_t *log);
void decoder_log_close(decoder_log_t *log);

#endif
