/* The names in the playlists that FFmpeg follows, as pure functions over text. */
#ifndef MFAB_VIDEO_PLAYLIST_H
#define MFAB_VIDEO_PLAYLIST_H

#include <stddef.h>

typedef enum playlist_kind { PLAYLIST_NONE, PLAYLIST_HLS, PLAYLIST_CONCAT } playlist_kind_t;

/* From a file's first bytes. */
playlist_kind_t playlist_kind(const char *bytes, size_t count);
/* The name that a line gives, or NULL. The name is a part of `line`, which is changed. */
const char *playlist_entry(playlist_kind_t kind, char *line);

#endif
