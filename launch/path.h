/* Where the name of an output leads. */
#ifndef MAILFAB_LAUNCH_PATH_H
#define MAILFAB_LAUNCH_PATH_H

#include <mailfab/status.h>

/* The absolute name of the file that writing to `path` would reach, through any links, whether or not the
 * file exists yet. Free it. NULL, with errno, if its folder does not exist. */
char *path_resolve(const char *path);
/* The absolute name of the folder that holds `path`. Free it. NULL, with errno, if there is none. */
char *path_folder(const char *path);

/* The descriptor of this process that `path` stands for, or -1: "-", /dev/stdout, /dev/fd/3 and the like, and
 * the ordinary file to which standard output was sent. */
int path_descriptor(const char *path);
/* Whether `path` is an ordinary file or a new one, and stands for no descriptor. */
bool path_is_ordinary(const char *path);

/* With its dot, or empty. */
const char *path_extension(const char *path);

/* Returns `status`. */
mfab_status_t path_fail_to_write(mfab_status_t status, const char *path, const char *cause);

#endif
