/* The static functions return an errno, or 0. */
#include "launch/replace.h"

#include "launch/now.h"
#include "launch/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int write_and_close(int descriptor, const char *bytes, size_t count) {
  int error = 0;
  for (size_t done = 0; !error && done < count;) {
    ssize_t wrote = write(descriptor, bytes + done, count - done);
    if (wrote >= 0)
      done += (size_t)wrote;
    else if (errno != EINTR)
      error = errno;
  }
  if (!error && ftruncate(descriptor, (off_t)count) != 0)
    error = errno;
  return close(descriptor) != 0 && !error ? errno : error;
}

static int write_and_rename(const char *draft, const char *target, const void *bytes, size_t count) {
  int descriptor = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0)
    return errno;
  struct stat old;
  if (stat(target, &old) == 0) {
    /* Only root may give a file away, and some filesystems have no modes. */
    (void)!fchown(descriptor, geteuid() == 0 ? old.st_uid : (uid_t)-1, old.st_gid);
    (void)fchmod(descriptor, old.st_mode & ACCESSPERMS);
  }
  int error = write_and_close(descriptor, bytes, count);
  if (!error && rename(draft, target) != 0)
    error = errno;
  if (error)
    (void)unlink(draft); /* the first error is the one to tell */
  return error;
}

/* The draft's name is one that a collector of *.prom passes over. */
static int replace_by_draft(const char *path, const void *bytes, size_t count) {
  char *target = path_resolve(path);
  if (!target)
    return errno;
  char *draft = NULL;
  int folder_length = (int)(strrchr(target, '/') - target);
  int error = ENOMEM;
  if (asprintf(&draft, "%.*s/.mailfab.%d.%.0f", folder_length, target, gettid(), now_us()) >= 0) {
    error = write_and_rename(draft, target, bytes, count);
    free(draft);
  }
  free(target);
  return error;
}

static int overwrite(const char *path, off_t old_size, const void *bytes, size_t count) {
  int descriptor = open(path, O_WRONLY | O_CLOEXEC);
  if (descriptor < 0)
    return errno;
  off_t growth = (off_t)count - old_size;
  int error = growth > 0 ? posix_fallocate(descriptor, old_size, growth) : 0;
  if (!error)
    return write_and_close(descriptor, bytes, count);
  (void)!ftruncate(descriptor, old_size); /* the first error is the one to tell */
  (void)close(descriptor);
  return error;
}

static mfab_status_t status_of(const char *path, int error) {
  return error ? path_fail_to_write(MFAB_ERR_SYSTEM, path, strerror(error)) : MFAB_OK;
}

mfab_status_t replace_file(const char *path, const void *bytes, size_t count) {
  return status_of(path, replace_by_draft(path, bytes, count));
}

/* A rename is refused in a folder that is not ours, and over a file that is mounted into a container. */
mfab_status_t replace_or_overwrite(const char *path, const void *bytes, size_t count) {
  struct stat old;
  bool exists = stat(path, &old) == 0;
  int error = exists && old.st_nlink > 1 ? EPERM : replace_by_draft(path, bytes, count);
  if (exists && (error == EPERM || error == EACCES || error == EROFS || error == EBUSY))
    error = overwrite(path, old.st_size, bytes, count);
  return status_of(path, error);
}
