#include "launch/destination.h"

#include "launch/hash.h"
#include "launch/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { SNIFFED_BYTES = 4096, VIDEO4LINUX_MAJOR = 81 };

static mfab_status_t refuse(const destination_t *destination, const char *cause) {
  return path_fail_to_write(MFAB_ERR_ARGUMENT, destination->path, cause);
}

mfab_status_t destination_examine(destination_t *destination) {
  const char *path = destination->path;
  struct stat *facts = &destination->facts;
  if (!*path)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s needs the name of a file", destination->option);
  int descriptor = destination->descriptor = path_descriptor(path);
  destination->exists = (descriptor >= 0 ? fstat(descriptor, facts) : stat(path, facts)) == 0;
  if (destination->exists && S_ISDIR(facts->st_mode))
    return refuse(destination, strerror(EISDIR));
  if (path_is_ordinary(path)) {
    destination->resolved = path_resolve(path);
    return destination->resolved ? MFAB_OK : refuse(destination, strerror(errno));
  }
  if (destination->needs_rename)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s replaces its file, and %s is not an ordinary one",
                     destination->option, path);
  if (descriptor < 0)
    return faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0 ? MFAB_OK : refuse(destination, strerror(errno));
  int flags = fcntl(descriptor, F_GETFL);
  return flags >= 0 && (flags & O_ACCMODE) != O_RDONLY ? MFAB_OK
                                                       : refuse(destination, "it is not open for writing");
}

bool destinations_clash(const destination_t *a, const destination_t *b) {
  if (a->descriptor >= 0 && a->descriptor == b->descriptor)
    return strcmp(a->path, "-") == 0 || strcmp(b->path, "-") == 0;
  if (a->resolved && b->resolved && strcmp(a->resolved, b->resolved) == 0)
    return true;
  return (a->resolved || b->resolved) && a->exists && b->exists && a->facts.st_dev == b->facts.st_dev &&
         a->facts.st_ino == b->facts.st_ino;
}

static bool has_media_name(const char *path) {
  static const char *const extensions[] = {
      ".264",   ".265",  ".3gp",  ".apng", ".asf",  ".av1",  ".avi",  ".avif", ".bmp",  ".dav",
      ".dng",   ".dv",   ".exr",  ".flv",  ".gif",  ".h264", ".h265", ".heic", ".heif", ".hevc",
      ".ivf",   ".jp2",  ".jpeg", ".jpg",  ".jxl",  ".m2ts", ".m2v",  ".m3u8", ".m4s",  ".m4v",
      ".mjpeg", ".mjpg", ".mkv",  ".mov",  ".mp4",  ".mpeg", ".mpg",  ".mts",  ".mxf",  ".nut",
      ".ogv",   ".pam",  ".pbm",  ".pgm",  ".png",  ".pnm",  ".ppm",  ".svg",  ".tga",  ".tif",
      ".tiff",  ".ts",   ".vob",  ".webm", ".webp", ".wmv",  ".y4m",  ".yuv"};
  for (size_t i = 0; i < sizeof extensions / sizeof *extensions; i++)
    if (strcasecmp(path_extension(path), extensions[i]) == 0)
      return true;
  return false;
}

/* These formats start with text, and may hold no control character for a long way. */
static bool has_text_signature(const char *start) {
  static const char *const signatures[] = {"YUV4MPEG2", "#EXTM3U", "ffconcat", "<svg"};
  for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++)
    if (strncmp(start, signatures[i], strlen(signatures[i])) == 0)
      return true;
  return start[0] == 'P' && start[1] >= '1' && start[1] <= '7' && start[2] && strchr(" \t\r\n", start[2]);
}

/* Every other format of video or picture has control characters near its start, whether or not this build
 * can decode it. A file of zeros is what a power cut can leave of text. */
static bool has_media_content(const char *path) {
  char start[SNIFFED_BYTES + 1] = "";
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    return false;
  ssize_t length = read(descriptor, start, SNIFFED_BYTES);
  (void)close(descriptor); /* it was only read */
  while (length > 0 && start[length - 1] == '\0')
    length--;
  for (ssize_t i = 0; i < length; i++)
    if ((unsigned char)start[i] < ' ' && (start[i] == '\0' || !strchr("\t\n\f\r\033", start[i])))
      return true;
  return has_text_signature(start);
}

static mfab_status_t spare_media(const destination_t *destination) {
  const struct stat *facts = &destination->facts;
  const char *finding = NULL;
  if (destination->exists && S_ISCHR(facts->st_mode) && major(facts->st_rdev) == VIDEO4LINUX_MAJOR)
    finding = "is a camera";
  else if (destination->resolved && has_media_name(destination->path))
    finding = "has the name of a video or a picture";
  else if (destination->resolved && has_media_content(destination->resolved))
    finding = "holds a video, a picture or other data";
  if (!finding)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_ARGUMENT, "%s writes text, and %s %s; name another file after %s",
                   destination->option, destination->path, finding, destination->option);
}

/* The name's hash, cut to an offset that a lock can have. */
static off_t offset_of(const char *name) {
  return (off_t)(hash_text(name) >> 2);
}

/* A lock on the file cannot cover a file that is yet to be made, or is replaced by a rename. So the name has
 * one byte of its folder locked, which leaves nothing behind after a kill. A folder takes only shared locks,
 * so each job takes one and then looks for another's. A filesystem without locks gives no claim. */
static bool name_is_taken(destination_t *destination) {
  char *folder = path_folder(destination->resolved);
  int descriptor = folder ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  free(folder);
  if (descriptor < 0)
    return false;
  destination->name_lock = (struct lock){true, descriptor};
  struct flock lock = {.l_type = F_RDLCK, .l_start = offset_of(basename(destination->resolved)), .l_len = 1};
  if (fcntl(descriptor, F_OFD_SETLK, &lock) != 0)
    return false;
  lock.l_type = F_WRLCK;
  return fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* The lock is on one byte far past the end, since SMB refuses others the bytes that are locked. Returns an
 * errno, which is EAGAIN if another job has the lock. */
static int lock_file(destination_t *destination) {
  int descriptor = open(destination->resolved, O_WRONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    return errno;
  destination->file_lock = (struct lock){true, descriptor};
  struct flock lock = {.l_type = F_WRLCK, .l_start = offset_of(""), .l_len = 1};
  return fcntl(descriptor, F_OFD_SETLK, &lock) != 0 && (errno == EAGAIN || errno == EACCES) ? EAGAIN : 0;
}

/* Permissions do not tell of every filesystem, so a file is made and removed. It has another name, since
 * whoever waits for the output would read it empty. Returns an errno. */
static int try_to_create_beside(const char *path) {
  char *probe = NULL;
  if (asprintf(&probe, "%.*s/.mailfab.XXXXXX", (int)(strrchr(path, '/') - path), path) < 0)
    return ENOMEM;
  int descriptor = mkostemp(probe, O_CLOEXEC);
  int error = descriptor >= 0 && close(descriptor) == 0 && unlink(probe) == 0 ? 0 : errno;
  free(probe);
  return error;
}

static int check_folder(const char *path) {
  char *folder = path_folder(path);
  int error = folder && faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) == 0 ? 0 : errno;
  free(folder);
  return error;
}

mfab_status_t destination_claim(destination_t *destination) {
  mfab_status_t status = destination->holds_text ? spare_media(destination) : MFAB_OK;
  if (status < 0 || !destination->resolved)
    return status;
  int error = name_is_taken(destination) ? EAGAIN : lock_file(destination);
  if (error == ENOENT)
    error = try_to_create_beside(destination->resolved);
  if (!error && destination->needs_rename)
    error = check_folder(destination->resolved);
  if (error == EAGAIN)
    return refuse(destination, "another job is writing it");
  return error ? refuse(destination, strerror(error)) : MFAB_OK;
}

void destination_claim_new_file(destination_t *destination) {
  if (destination->resolved && !destination->file_lock.is_open)
    (void)lock_file(destination); /* the name is claimed already */
}

/* Nothing was written through either descriptor. */
void destination_release(destination_t *destination) {
  if (destination->name_lock.is_open)
    (void)close(destination->name_lock.descriptor);
  if (destination->file_lock.is_open)
    (void)close(destination->file_lock.descriptor);
  free(destination->resolved);
  *destination = (destination_t){0};
}
