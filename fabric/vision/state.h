/* The bytes of a camera's exported state: this head, and then its poll, history, patch histories, planes,
 * marks and crops as they lie in memory, in the host's byte order. */
#ifndef MFAB_VISION_STATE_H
#define MFAB_VISION_STATE_H

#include <stddef.h>
#include <stdint.h>

/* Raise it when the layout or the meaning of any of the state changes. */
enum { MFAB_VISION_STATE_VERSION = 3 };

typedef struct state_head {
  uint64_t checksum; /* of all that follows it */
  char magic[8];
  uint32_t version;
  uint32_t width;
  uint32_t height;
  uint32_t tile_width;
  uint32_t tile_height;
  uint32_t has_crops;
  uint64_t mask; /* the checksum of its cells, or 0 */
} state_head_t;

/* Any change within one word of 8 bytes changes it. */
uint64_t mfab_vision_checksum(const void *data, size_t bytes);

#endif
