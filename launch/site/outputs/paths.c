#include "launch/site/outputs/paths.h"
#include "launch/site/sources/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };

typedef struct target {
  const char *option;
  const char *path;
  bool replaced; /* by renaming another file over it */
  bool exists;
  struct stat facts;
  char *resolved; /* unless it is a device or a pipe */
} target_t;

static char *join(const char *folder, const char *name) {
  char *path = NULL;
  return asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path;
}

static char *folder_of(const char *path) {
  const char *slash = strrchr(path, '/');
  char *folder = slash ? strndup(path, (size_t)(slash - path) + 1) : strdup(".");
  char *resolved = folder ? realpath(folder, NULL) : NULL;
  free(folder);
  return resolved;
}

char *path_resolve(const char *path) {
  char *name = strdup(path);
  for (int links = 0; name && links < MOST_LINKS; links++) {
    char link[PATH_MAX] = "";
    bool is_link = readlink(name, link, sizeof link - 1) > 0;
    const char *slash = strrchr(name, '/');
    const char *next = is_link ? link : slash ? slash + 1 : name;
    char *folder = folder_of(name);
    char *found = !folder ? NULL : *next == '/' ? strdup(next) : join(folder, next);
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

static bool folder_is_writable(const char *path) {
  char *folder = folder_of(path);
  bool writable = folder && faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) == 0;
  free(folder);
  return writable;
}

/* Permissions do not tell of every filesystem, so a new file is made and removed. */
static bool can_write(const target_t *target) {
  int descriptor = target->exists ? open(target->path, O_WRONLY | O_CLOEXEC)
                                  : open(target->resolved, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
  return descriptor >= 0 && close(descriptor) == 0 && (target->exists || unlink(target->resolved) == 0) &&
         (!target->replaced || folder_is_writable(target->resolved));
}

static mfab_status_t examine(target_t *target) {
  target->exists = stat(target->path, &target->facts) == 0;
  bool good = false;
  if (!*target->path)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s needs the name of a file", target->option);
  if (name_is_url(target->path))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes a file, and not a URL", target->option);
  if (target->exists && S_ISDIR(target->facts.st_mode))
    errno = EISDIR;
  else if (!target->exists || S_ISREG(target->facts.st_mode))
    good = (target->resolved = path_resolve(target->path)) && can_write(target);
  else if (target->replaced)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s replaces its file, and %s is not an ordinary one", target->option,
                     target->path);
  else
    good = faccessat(AT_FDCWD, target->path, W_OK, AT_EACCESS) == 0;
  return good ? MFAB_OK : mfab_fail(MFAB_ERR_ARGUMENT, "cannot write %s: %s", target->path, strerror(errno));
}

static bool is_file(const target_t *target, const struct stat *facts) {
  return target->exists && !S_ISCHR(facts->st_mode) && facts->st_dev == target->facts.st_dev &&
         facts->st_ino == target->facts.st_ino;
}

static bool is_input(const target_t *target, const char *path) {
  struct stat facts;
  return path && (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &facts) : stat(path, &facts)) == 0 &&
         is_file(target, &facts);
}

/* Two outputs may share a terminal or a pipe. */
static bool are_one(const target_t *a, const target_t *b) {
  return a->resolved && b->resolved &&
         (strcmp(a->resolved, b->resolved) == 0 || (b->exists && is_file(a, &b->facts)));
}

mfab_status_t paths_check(const output_paths_t *paths, const char *const *inputs, size_t input_count) {
  target_t targets[] = {{.option = "--decisions", .path = paths->decisions},
                        {.option = "--summary", .path = paths->summary},
                        {.option = "--metrics", .path = paths->metrics, .replaced = true},
                        {.option = "--report", .path = paths->report},
                        {.option = "--overlay", .path = paths->overlay}};
  const target_t *end = targets + sizeof targets / sizeof *targets;
  mfab_status_t status = MFAB_OK;
  for (target_t *target = targets; status >= 0 && target < end; target++) {
    if (!target->path || (status = examine(target)) < 0)
      continue;
    bool clashes = false;
    for (size_t i = 0; i < input_count; i++)
      clashes |= is_input(target, inputs[i]);
    for (const target_t *other = targets; other < target; other++)
      clashes |= are_one(target, other);
    if (clashes)
      status = mfab_fail(MFAB_ERR_ARGUMENT,
                         "%s is an input or another output of this run; name another file for %s",
                         target->path, target->option);
  }
  for (target_t *target = targets; target < end; target++)
    free(target->resolved);
  return status;
}
