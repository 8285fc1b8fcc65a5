#include "playlist.h"

#include <stdbool.h>
#include <string.h>

static const char blanks[] = " \t\r\n";

static bool starts_with(const char *bytes, size_t count, const char *prefix) {
  return count >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

playlist_kind_t playlist_kind(const char *bytes, size_t count) {
  if (starts_with(bytes, count, "#EXTM3U"))
    return PLAYLIST_HLS;
  return starts_with(bytes, count, "ffconcat") ? PLAYLIST_CONCAT : PLAYLIST_NONE;
}

static void trim_end(char *text) {
  for (size_t length = strlen(text); length > 0 && strchr(blanks, text[length - 1]); length--)
    text[length - 1] = '\0';
}

/* A tag may name a file too: a key, a first segment or another list. */
static char *hls_entry(char *line) {
  if (*line != '#')
    return line;
  char *uri = strstr(line, "URI=\"");
  if (!uri)
    return NULL;
  uri += strlen("URI=\"");
  uri[strcspn(uri, "\"")] = '\0';
  return uri;
}

/* As in: file 'it'\''s.mp4' */
static char *concat_entry(char *line) {
  size_t keyword = strcspn(line, blanks);
  if (keyword != strlen("file") || !starts_with(line, keyword, "file"))
    return NULL;
  char *to = line;
  bool quoted = false;
  for (const char *at = line + keyword + strspn(line + keyword, blanks); *at; at++) {
    if (*at == '\'')
      quoted = !quoted;
    else if (!quoted && *at == '\\' && at[1])
      *to++ = *++at;
    else if (quoted || !strchr(blanks, *at))
      *to++ = *at;
    else
      break;
  }
  *to = '\0';
  return line;
}

const char *playlist_entry(playlist_kind_t kind, char *line) {
  line += strspn(line, blanks);
  trim_end(line);
  const char *entry = kind == PLAYLIST_HLS ? hls_entry(line) : concat_entry(line);
  return entry && *entry ? entry : NULL;
}
