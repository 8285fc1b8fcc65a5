/* The checks on an output's file before anything is written, and the claim that keeps other jobs off it. */
#ifndef MAILFAB_LAUNCH_DESTINATION_H
#define MAILFAB_LAUNCH_DESTINATION_H

#include <mailfab/status.h>

#include <sys/stat.h>

typedef struct destination {
  /* Set these, and leave the rest zero. */
  const char *option; /* for messages */
  const char *path;
  bool holds_text;
  bool needs_rename; /* the file must be an ordinary one, in a folder that can be written */

  int descriptor; /* that the path stands for, or -1 */
  bool exists;
  struct stat facts;
  char *resolved; /* of an ordinary or new file, and otherwise NULL */
  struct lock {
    bool is_open;
    int descriptor;
  } name_lock, file_lock;
} destination_t;

/* Finds out where the path leads. Release the destination after an error too. */
mfab_status_t destination_examine(destination_t *destination);
/* Whether two examined outputs would spoil each other. They may share a terminal or a pipe, but not "-". */
bool destinations_clash(const destination_t *a, const destination_t *b);

/* Refuses a video or a picture as the place for text, a file that another job writes, and a file that cannot
 * be written. The claim lasts until the release, or the end of the process. */
mfab_status_t destination_claim(destination_t *destination);
/* Call once a new file has been made, so that its other names and other hosts see the claim too. */
void destination_claim_new_file(destination_t *destination);
void destination_release(destination_t *destination);

#endif
