#include "launch/site/service/state_file.h"

#include "launch/first_error.h"
#include "launch/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_STEM_BYTES = 64 };
#define MOST_FILE_BYTES ((off_t)1 << 30)

static const char magic[8] = "mfabstat";

/* The stem is for people, and the hash tells apart the names that share one. */
char *state_path(const char *folder, const char *name) {
  char stem[MOST_STEM_BYTES];
  char *path = NULL;
  const char *slash = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
  if (!name)
    return asprintf(&path, "%s%sobservers.state", folder, slash) < 0 ? NULL : path;
  (void)snprintf(stem, sizeof stem, "%s", name);
  for (char *at = stem; *at; at++)
    *at = (char)(strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", *at) ? *at : '_');
  uint64_t hash = hash_text(name);
  return asprintf(&path, "%s%s%s-%016" PRIx64 ".state", folder, slash, stem, hash) < 0 ? NULL : path;
}

/* A new password is the same camera. The hash is too short to give away a secret in the rest. */
uint32_t state_hash_location(const char *location) {
  const char *scheme_end = strstr(location, "://");
  const char *login_end = scheme_end ? strrchr(scheme_end, '@') : NULL;
  const char *rest = login_end ? login_end + 1 : scheme_end ? scheme_end + 3 : location;
  uint64_t hash = hash_text(rest);
  return (uint32_t)(hash ^ hash >> 32) & 0xffffffU;
}

static uint64_t checksum_of(const state_header_t *state) {
  size_t start = offsetof(state_header_t, vision_bytes);
  return hash_bytes((const char *)state + start, state_bytes(state) - start);
}

void state_seal(state_header_t *state) {
  memcpy(state->magic, magic, sizeof magic);
  state->version = STATE_VERSION;
  state->checksum = checksum_of(state);
}

static bool has_sound_numbers(const state_header_t *state) {
  bool is_sound = state->trust >= 0 && state->trust <= 1 && state->dull >= 0 && state->dull <= 1e30F;
  for (int i = 0; i < MFAB_VISION_OBSERVERS; i++)
    is_sound &= state->skills[i] >= -1 && state->skills[i] <= 1;
  return is_sound;
}

mfab_status_t state_check(const state_header_t *state, size_t bytes) {
  if (bytes < sizeof *state || memcmp(state->magic, magic, sizeof magic) != 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "it is damaged");
  if (state->version != STATE_VERSION)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "its format is version %" PRIu64 ", and this mailfab reads version %d", state->version,
                     STATE_VERSION);
  if (state->vision_bytes > bytes || state->places_bytes > bytes || state_bytes(state) != bytes ||
      state->checksum != checksum_of(state) || !has_sound_numbers(state))
    return mfab_fail(MFAB_ERR_ARGUMENT, "it is damaged");
  return MFAB_OK;
}

static mfab_status_t read_opened(int descriptor, state_header_t **state) {
  struct stat file;
  if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > MOST_FILE_BYTES)
    return mfab_fail(MFAB_ERR_ARGUMENT, "it is damaged");
  *state = malloc((size_t)file.st_size + sizeof **state);
  if (!*state)
    return out_of_host_memory();
  ssize_t count = read(descriptor, *state, (size_t)file.st_size);
  return count < 0 ? mfab_fail(MFAB_ERR_SYSTEM, "%s", strerror(errno)) : state_check(*state, (size_t)count);
}

mfab_status_t state_read(const char *path, state_header_t **state) {
  *state = NULL;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    return errno == ENOENT ? MFAB_EMPTY : mfab_fail(MFAB_ERR_SYSTEM, "%s", strerror(errno));
  mfab_status_t status = read_opened(descriptor, state);
  (void)close(descriptor); /* it was only read */
  return status;
}

/* Returns an errno, or 0. */
static int write_draft(const char *draft, const char *bytes, size_t count) {
  int descriptor = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
  if (descriptor < 0)
    return errno;
  int error = 0;
  for (size_t done = 0; !error && done < count;) {
    ssize_t wrote = write(descriptor, bytes + done, count - done);
    error = wrote < 0 && errno != EINTR ? errno : 0;
    done += wrote > 0 ? (size_t)wrote : 0;
  }
  if (!error && fdatasync(descriptor) != 0)
    error = errno;
  return close(descriptor) != 0 && !error ? errno : error;
}

/* Somebody may delete the folder while a service runs. */
static void make_folder_of(const char *path) {
  char folder[PATH_MAX];
  (void)snprintf(folder, sizeof folder, "%s", path);
  (void)mkdir(dirname(folder), 0700); /* the write tells of a folder that cannot be had */
}

/* The draft has one name, so that kills leave no more than one of them. */
mfab_status_t state_write(const char *path, state_header_t *state) {
  char *draft = NULL;
  if (asprintf(&draft, "%s.draft", path) < 0)
    return out_of_host_memory();
  state_seal(state);
  make_folder_of(path);
  int error = write_draft(draft, (const char *)state, state_bytes(state));
  if (!error && rename(draft, path) != 0)
    error = errno;
  if (error)
    (void)unlink(draft); /* the first error is the one to tell */
  free(draft);
  return error ? mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: %s", path, strerror(error)) : MFAB_OK;
}
