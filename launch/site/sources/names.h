/* The files that a source's name stands for. */
#ifndef MFAB_VIDEO_NAMES_H
#define MFAB_VIDEO_NAMES_H

#include <mailfab/status.h>

#include <limits.h>

/* The path of a file: URL, and any other name as it is. `room` may hold the result. */
const char *name_as_path(const char *name, char room[PATH_MAX]);

/* Pictures that play as a video: those of a folder, or those that fit a pattern such as frames/%06d.jpg. */
typedef struct sequence {
  char folder[PATH_MAX];
  bool has_pattern;
  char prefix[NAME_MAX + 1];
  char suffix[NAME_MAX + 1];
  size_t least_digits;
} sequence_t;

/* False if `path` names no sequence. A file that exists is never a pattern. */
bool sequence_parse(const char *path, sequence_t *sequence);
/* Whether a file of this name in the sequence's folder is one of its pictures. */
bool sequence_takes(const sequence_t *sequence, const char *file_name);

typedef struct paths {
  char **paths;
  size_t count;
} paths_t;

/* In the order of their numbers. Free the list after an error too. */
mfab_status_t sequence_list(const sequence_t *sequence, paths_t *list);
void paths_free(paths_t *list);

#endif
