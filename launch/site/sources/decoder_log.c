#include "decoder_log.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_BYTES = 4096, MOST_CHUNKS_IN_A_PIPE = 32 };

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* As in "Video: h264, yuv420p(tv, bt709, progressive), 1280x720". ffmpeg converts RGB by BT.601. */
static matrix_t matrix_of(const char *stream) {
  const char *format = strstr(stream, ", yuv");
  if (!format && !(format = strstr(stream, ", nv")) && !(format = strstr(stream, ", yuy")) &&
      !(format = strstr(stream, ", uyv")))
    return MATRIX_BT601;
  const char *tags = format + 2 + strcspn(format + 2, "(,");
  if (*tags++ != '(')
    return MATRIX_UNKNOWN;
  if (starts_with(tags, "tv, ") || starts_with(tags, "pc, "))
    tags += strlen("tv, ");
  if (starts_with(tags, "bt709"))
    return MATRIX_BT709;
  return starts_with(tags, "bt470") || starts_with(tags, "smpte170m") ? MATRIX_BT601 : MATRIX_UNKNOWN;
}

/* A line starts with tags such as "[mov @ 0x55d0] [error] ". One without a level continues the last. */
static void take_line(decoder_log_t *log) {
  const char *text = log->line;
  log->line[log->length] = '\0';
  log->length = 0;
  for (const char *tag_end; *text == '[' && (tag_end = strstr(text, "] ")); text = tag_end + 2) {
    if (starts_with(text, "[info]") || starts_with(text, "[warning]"))
      log->chatting = true;
    else if (starts_with(text, "[error]") || starts_with(text, "[fatal]") || starts_with(text, "[panic]"))
      log->chatting = false;
  }
  if (!log->chatting && !*log->complaint)
    (void)snprintf(log->complaint, sizeof log->complaint, "%s", text);
  log->cut_off |= !log->chatting && (strstr(text, "Stream ends prematurely") || strstr(text, "Connection "));
  text += strspn(text, " ");
  log->has_duration |= starts_with(text, "Duration: ") && !starts_with(text, "Duration: N/A") &&
                       !starts_with(text, "Duration: 00:00:00.00"); /* as live FLV has */
  if (!log->described && starts_with(text, "Stream #") && strstr(text, ": Video: ")) {
    log->described = true;
    log->matrix = matrix_of(text);
  }
}

void decoder_log_read(decoder_log_t *log) {
  char chunk[CHUNK_BYTES];
  ssize_t got = read(log->fd, chunk, sizeof chunk);
  for (ssize_t i = 0; i < got; i++) {
    if (chunk[i] == '\n' || chunk[i] == '\r')
      take_line(log);
    else if (log->length + 1 < sizeof log->line)
      log->line[log->length++] = chunk[i];
  }
  if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN)) {
    take_line(log);
    decoder_log_close(log);
  }
}

void decoder_log_catch_up(decoder_log_t *log) {
  for (int chunks = 0;
       chunks < MOST_CHUNKS_IN_A_PIPE && poll(&(struct pollfd){.fd = log->fd, .events = POLLIN}, 1, 0) > 0;
       chunks++)
    decoder_log_read(log);
}

void decoder_log_close(decoder_log_t *log) {
  if (log->fd >= 0)
    (void)close(log->fd); /* nothing was written, so nothing can be lost */
  log->fd = -1;
}
