/* The files that a run will write are checked together, before any is touched. */
#ifndef MAILFAB_WATCH_PATHS_H
#define MAILFAB_WATCH_PATHS_H

#include "launch/command/options.h"

/* Refuses an output that cannot be written, or that names an input or another output. */
mfab_status_t paths_check(const options_t *options);

/* The absolute name of the file that writing to `path` would reach, through any links, whether or not it
 * exists yet. Free it. NULL, with errno, if its folder does not exist. */
char *path_resolve(const char *path);

#endif
