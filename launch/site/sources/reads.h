/* Which files a source will read, so that no output replaces one of them. */
#ifndef MFAB_VIDEO_READS_H
#define MFAB_VIDEO_READS_H

#include <stdbool.h>

/* Whether the source or mask `name` reads the file `path`, or would if the file were made. It sees through
 * links, standard input, file: URLs, patterns, folders and playlists, and opens only ordinary files.
 * `name` may be NULL. */
bool source_will_read(const char *name, const char *path);

#endif
