/* The file that keeps what one camera, or the observers, have learnt. Its numbers are little-endian, as every
 * host that mailfab runs on is. */
#ifndef MAILFAB_SERVICE_STATE_FILE_H
#define MAILFAB_SERVICE_STATE_FILE_H

#include <mailfab/vision.h>

enum { STATE_VERSION = 1 };

/* The vision object's export follows it, and then what a detector has taught the camera. */
typedef struct state_header {
  char magic[8];
  uint64_t version;
  uint64_t checksum; /* of all that follows it */
  uint64_t vision_bytes;
  uint64_t places_bytes;
  uint32_t location; /* a hash of it, without its login */
  uint32_t width;
  uint32_t height;
  float trust;
  float dull;
  float skills[MFAB_VISION_OBSERVERS];
  uint32_t unused;
} state_header_t;

static inline size_t state_bytes(const state_header_t *state) {
  return sizeof *state + state->vision_bytes + state->places_bytes;
}

/* The caller frees it. NULL without memory. A NULL `name` gives the observers' file. */
char *state_path(const char *folder, const char *name);
uint32_t state_hash_location(const char *location);

/* Sets the magic, the version and the checksum. */
void state_seal(state_header_t *state);
/* An error says what is wrong, and names no file. */
mfab_status_t state_check(const state_header_t *state, size_t bytes);

/* Reads and checks. MFAB_EMPTY if there is no such file. Free `*state` after an error too. */
mfab_status_t state_read(const char *path, state_header_t **state);
/* Seals and writes. A kill or a power cut at any moment leaves the old file or the new. */
mfab_status_t state_write(const char *path, state_header_t *state);

#endif
