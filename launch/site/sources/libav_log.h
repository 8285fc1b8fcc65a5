/* Takes over the log of FFmpeg's libraries, which is one for the whole process. Nothing reaches standard
 * error: a thread's lines go to the log that the thread listens with, and all others are dropped. */
#ifndef MFAB_VIDEO_LIBAV_LOG_H
#define MFAB_VIDEO_LIBAV_LOG_H

#include <stdbool.h>
#include <stdint.h>

enum { LIBAV_LINE_BYTES = 320 };

typedef struct libav_log {
  bool ignores_codecs; /* set by the owner */

  uint64_t errors;
  uint64_t losses;          /* of packets in transit, or of the frames that others refer to */
  uint64_t skipped_numbers; /* frames that are missing by H.264's own count */
  int refusal;              /* the status of the last HTTP or RTSP reply that refused, or 0 */
  bool cut_off;             /* a transfer broke, whatever the state of the video */
  bool gpu_failed;
  /* The first error names the cause, and later errors its effects. URLs in the line are fit to show. */
  char complaint[LIBAV_LINE_BYTES];
} libav_log_t;

/* Sends this thread's lines to `log`, which may be NULL. Returns the log that had them. */
libav_log_t *libav_log_listen(libav_log_t *log);

/* A codec logs from threads of its own. This sends its lines to `log` from any thread, and `log` is then
 * read and cleared only by libav_log_take. `log` becomes the codec's `opaque`. All followed codecs have
 * the same get_format callback, which no other codec has. */
struct AVCodecContext;
void libav_log_follow(struct AVCodecContext *codec, libav_log_t *log);
libav_log_t libav_log_take(libav_log_t *log);

#endif
