#include "transport/group/zmq/keys.h"
#include "transport/group/zmq/library.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* A listener on the wire can test guesses at a typed secret, so Argon2 makes each guess dear. */
enum { STRETCH_PASSES = 2, STRETCH_BYTES = 16 << 20 };

mfab_status_t mfab_random_bytes(void *to, size_t bytes) {
  return getentropy(to, bytes) == 0 ? MFAB_OK : mfab_fail_system("getentropy");
}

/* The link gives the file its name whole, and fails if another process came first. */
static mfab_status_t make_seed_file(const char *path) {
  char draft[64];
  mfab_seed_t seed;
  mfab_status_t status = mfab_random_bytes(&seed, sizeof seed);
  (void)snprintf(draft, sizeof draft, "%s.XXXXXX", path);
  int file = status < 0 ? -1 : mkostemp(draft, O_CLOEXEC);
  bool made = file >= 0 && write(file, &seed, sizeof seed) == sizeof seed &&
              (link(draft, path) == 0 || errno == EEXIST);
  if (status >= 0 && !made)
    status = mfab_fail(MFAB_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
  if (file >= 0 && (close(file) | unlink(draft)) != 0)
    status = mfab_first_error(status, mfab_fail_system("removing the draft of a key file"));
  return status;
}

/* The place is fixed, since TMPDIR and XDG_RUNTIME_DIR differ with the way that a process was started. */
mfab_status_t mfab_seed_of_user(mfab_seed_t *seed) {
  char path[48];
  struct stat facts = {.st_uid = geteuid()};
  (void)snprintf(path, sizeof path, "/tmp/mailfab-%u.key", geteuid());
  mfab_status_t status = lstat(path, &facts) == 0 ? MFAB_OK : make_seed_file(path);
  if (status < 0)
    return status;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  bool is_own = file >= 0 && fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) &&
                facts.st_uid == geteuid() && (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0 &&
                read(file, seed, sizeof *seed) == sizeof *seed;
  if (file >= 0)
    (void)close(file); /* nothing was written */
  if (is_own)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_UNAVAILABLE,
                   "%s is not a key that only this user can read; its owner, user %u, must remove it", path,
                   facts.st_uid);
}

mfab_status_t mfab_keys_derive(const mfab_seed_t *seed, const char *text, mfab_keys_t *keys) {
  size_t length = strlen(text);
  char *password = malloc(sizeof *seed + length + 1);
  if (!password)
    return mfab_fail_memory("the job's keys");
  memcpy(password, seed, sizeof *seed);
  memcpy(password + sizeof *seed, text, length + 1);
  static const unsigned char salt[crypto_pwhash_SALTBYTES] = "mailfab group 1";
  bool made =
      mfab_zmq.crypto_pwhash((unsigned char *)keys, sizeof *keys, password, sizeof *seed + length, salt,
                             STRETCH_PASSES, STRETCH_BYTES, crypto_pwhash_ALG_ARGON2ID13) == 0 &&
      mfab_zmq.crypto_scalarmult_base(keys->listener.public, keys->listener.secret) == 0 &&
      mfab_zmq.crypto_scalarmult_base(keys->caller.public, keys->caller.secret) == 0;
  free(password);
  return made ? MFAB_OK : mfab_fail_memory("the job's keys");
}
