/* Gives an ordinary file new contents, so that a kill or a full disk leaves the old ones or the new. Links
 * still lead to the file, which keeps its permissions. */
#ifndef MAILFAB_LAUNCH_REPLACE_H
#define MAILFAB_LAUNCH_REPLACE_H

#include <mailfab/status.h>

/* Renames a draft over the file, so a reader too gets the old contents or the new. */
mfab_status_t replace_file(const char *path, const void *bytes, size_t count);

/* The same, unless a rename is refused or would part the file from its hard links. Then the room is reserved,
 * and the file is overwritten in one write. */
mfab_status_t replace_or_overwrite(const char *path, const void *bytes, size_t count);

#endif
