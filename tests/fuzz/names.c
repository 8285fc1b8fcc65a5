/* The input is a source's name, a line of a playlist, and the start of an H.264 stream. */
#include "launch/site/sources/names.h"
#include "launch/site/sources/h264.h"
#include "launch/site/sources/playlist.h"
#include "launch/site/sources/secret.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_playlist(const char *text, playlist_kind_t kind) {
  char *line = fuzz_copy(text, strlen(text) + 1);
  const char *entry = playlist_entry(kind, line);
  fuzz_require(!entry || (*entry && strlen(entry) <= strlen(text)));
  free(line);
}

/* Whatever stands around a password or a query's value, the secret does not show. */
static void check_hidden(const char *before, const char *text, const char *after) {
  char *url = NULL;
  fuzz_require(asprintf(&url, "%s%s\377%s%s", before, text, text, after) >= 0);
  char *shown = name_for_display(url);
  fuzz_require(shown && !strchr(shown, '\377'));
  free(shown);
  free(url);
}

static void check_url(const char *text) {
  char *shown = name_for_display(text);
  char *message = message_for_display(text);
  char *sent = url_for_login(text);
  fuzz_require(shown && message && sent && !strchr(shown, '\n'));
  fuzz_require(url_login(text) == LOGIN_RESERVED ? url_login(sent) != LOGIN_RESERVED
                                                 : strcmp(sent, text) == 0);
  hide_secrets(message, text);
  free(shown);
  free(message);
  free(sent);
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  char *text = strndup((const char *)data, bytes);
  fuzz_require(text);
  (void)h264_is_monochrome(data, bytes);
  (void)playlist_kind((const char *)data, bytes);
  check_playlist(text, PLAYLIST_HLS);
  check_playlist(text, PLAYLIST_CONCAT);
  check_url(text);
  check_hidden("rtsp://ann:", text, "@door/a");
  if (!strchr(text, '&')) /* which would start another parameter, whose name shows */
    check_hidden("http://door/a?key=", text, "");
  char room[PATH_MAX];
  sequence_t sequence;
  if (sequence_parse(name_as_path(text, room), &sequence))
    (void)sequence_takes(&sequence, text);
  free(text);
  return MFAB_OK;
}

void fuzz_start(void) {
  fuzz_seed_text("\0\0\1\x67\x64\0\x0d\xf3\x65");
  fuzz_seed_text("rtsp://ann:p#s/s@[::1]:554/user=a&b=c?d=e&f#g");
  fuzz_seed_text("cannot open 'rtmp://token@door/live/key': no");
  fuzz_seed_text("file://localhost/a%20b/%%%06d.jpg");
  fuzz_seed_text("#EXT-X-MAP:URI=\"first.mp4\"\r\n");
  fuzz_seed_text("file 'it'\\''s here.ts' more");
}
