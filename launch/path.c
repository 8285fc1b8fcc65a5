#include "launch/path.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };

char *path_folder(const char *path) {
  const char *slash = strrchr(path, '/');
  char *folder = slash ? strndup(path, (size_t)(slash - path) + 1) : strdup(".");
  char *resolved = folder ? realpath(folder, NULL) : NULL;
  free(folder);
  return resolved;
}

static bool lists_own_descriptors(const char *folder) {
  char own[PATH_MAX];
  return realpath("/proc/self/fd", own) && strcmp(own, folder) == 0;
}

/* Stops at a link in /proc/self/fd, and then sets `*descriptor`. */
static char *follow_links(const char *path, int *descriptor) {
  char *name = strdup(path);
  for (int links = 0; name && links < MOST_LINKS; links++) {
    char link[PATH_MAX] = "";
    char *folder = path_folder(name);
    bool is_link = folder && readlink(name, link, sizeof link - 1) > 0;
    if (is_link && lists_own_descriptors(folder)) {
      *descriptor = (int)strtol(basename(name), NULL, 10);
      is_link = false;
    }
    const char *next = is_link ? link : basename(name);
    char *found = NULL;
    if (folder && *next == '/')
      found = strdup(next);
    else if (folder && asprintf(&found, "%s/%s", folder, next) < 0)
      found = NULL;
    free(folder);
    free(name);
    if (!is_link || !found)
      return found;
    name = found;
  }
  errno = name ? ELOOP : errno;
  free(name);
  return NULL;
}

char *path_resolve(const char *path) {
  int descriptor = -1;
  return follow_links(path, &descriptor);
}

int path_descriptor(const char *path) {
  if (strcmp(path, "-") == 0)
    return STDOUT_FILENO;
  int descriptor = -1;
  free(follow_links(path, &descriptor));
  struct stat named;
  struct stat standard;
  if (descriptor < 0 && stat(path, &named) == 0 && S_ISREG(named.st_mode) &&
      fstat(STDOUT_FILENO, &standard) == 0 && named.st_dev == standard.st_dev &&
      named.st_ino == standard.st_ino)
    return STDOUT_FILENO;
  return descriptor;
}

bool path_is_ordinary(const char *path) {
  struct stat facts;
  return path_descriptor(path) < 0 && (stat(path, &facts) != 0 || S_ISREG(facts.st_mode));
}

const char *path_extension(const char *path) {
  const char *dot = strrchr(basename(path), '.');
  return dot ? dot : "";
}

mfab_status_t path_fail_to_write(mfab_status_t status, const char *path, const char *cause) {
  return mfab_fail(status, "cannot write %s: %s", strcmp(path, "-") == 0 ? "to standard output" : path,
                   cause);
}
