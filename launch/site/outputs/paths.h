/* The files that a run will write are checked together, before any is touched. */
#ifndef MAILFAB_OUTPUTS_PATHS_H
#define MAILFAB_OUTPUTS_PATHS_H

#include <mailfab/status.h>

/* NULL for an output that is not wanted. */
typedef struct output_paths {
  const char *decisions;
  const char *summary;
  const char *metrics;
  const char *report;
  const char *overlay;
} output_paths_t;

/* Refuses an output that cannot be written, or that names an input or another output. */
mfab_status_t paths_check(const output_paths_t *paths, const char *const *inputs, size_t input_count);

/* The absolute name of the file that writing to `path` would reach, through any links, whether or not it
 * exists yet. Free it. NULL, with errno, if its folder does not exist. */
char *path_resolve(const char *path);

#endif
