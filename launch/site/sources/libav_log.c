#include "libav_log.h"

#include "secret.h"

#include <libavcodec/avcodec.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { WHOLE_LINE_BYTES = 8192 }; /* a URL that is cut short could show the start of its password */

static _Thread_local libav_log_t *listener;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A followed codec is known by this callback, since `opaque` may be any other user's. */
static enum AVPixelFormat (*_Atomic followed_get_format)(AVCodecContext *, const enum AVPixelFormat *);

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static libav_log_t *log_for(void *speaker) {
  if (!speaker || *(const AVClass **)speaker != avcodec_get_class())
    return listener;
  const AVCodecContext *codec = speaker;
  if (codec->get_format == followed_get_format)
    return codec->opaque;
  return listener && listener->ignores_codecs ? NULL : listener;
}

static int refusal_in(const char *line) {
  const char *failed = starts_with(line, "method ") ? strstr(line, " failed: ") : NULL;
  if (failed)
    return (int)strtol(failed + strlen(" failed: "), NULL, 10);
  return starts_with(line, "HTTP error ") ? (int)strtol(line + strlen("HTTP error "), NULL, 10) : 0;
}

/* Many sound cameras write side data that FFmpeg cannot parse. */
static bool is_about_side_data(const char *line) {
  return strstr(line, "SEI") || strstr(line, "APP fields");
}

static void note_error(libav_log_t *log, const char *line) {
  /* The driver's error comes after the name of the call that failed, and says more. */
  const char *gpu_cause = log->gpu_failed ? NULL : strstr(line, "CUDA_ERROR");
  log->errors++;
  log->gpu_failed |= gpu_cause || starts_with(line, "No decoder surfaces");
  log->cut_off |= starts_with(line, "Stream ends prematurely") || starts_with(line, "Connection ");
  if (*log->complaint && !gpu_cause)
    return;
  char *shown = message_for_display(gpu_cause ? gpu_cause : line);
  (void)snprintf(log->complaint, sizeof log->complaint, "%s", shown ? shown : "");
  free(shown);
}

static void note_line(libav_log_t *log, int level, const char *line) {
  int refusal = refusal_in(line);
  if (refusal > 0)
    log->refusal = refusal;
  log->losses += starts_with(line, "RTP: missed") || starts_with(line, "Could not find ref with POC");
  log->skipped_numbers += starts_with(line, "Frame num gap");
  if (level <= AV_LOG_ERROR && *line && !is_about_side_data(line))
    note_error(log, line);
}

static void hear(void *speaker, int tinted_level, const char *format, va_list arguments) {
  int level = tinted_level < 0 ? tinted_level : tinted_level & 0xff;
  if (level > AV_LOG_WARNING && !starts_with(format, "Frame num gap"))
    return;
  libav_log_t *log = log_for(speaker);
  if (!log)
    return;
  char line[WHOLE_LINE_BYTES] = "";
  (void)vsnprintf(line, sizeof line, format, arguments);
  line[strcspn(line, "\r\n")] = '\0';
  pthread_mutex_lock(&lock);
  note_line(log, level, line);
  pthread_mutex_unlock(&lock);
}

static void take_over(void) {
  av_log_set_callback(hear);
}

libav_log_t *libav_log_listen(libav_log_t *log) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  (void)pthread_once(&once, take_over); /* fails only for a bad argument */
  libav_log_t *before = listener;
  listener = log;
  return before;
}

void libav_log_follow(AVCodecContext *codec, libav_log_t *log) {
  codec->opaque = log;
  followed_get_format = codec->get_format;
}

libav_log_t libav_log_take(libav_log_t *log) {
  pthread_mutex_lock(&lock);
  libav_log_t taken = *log;
  *log = (libav_log_t){.ignores_codecs = taken.ignores_codecs};
  pthread_mutex_unlock(&lock);
  return taken;
}
