/* FNV-1a. State files and the locks on outputs hold its values, so it must not change. */
#ifndef MAILFAB_LAUNCH_HASH_H
#define MAILFAB_LAUNCH_HASH_H

#include <stdint.h>
#include <string.h>

static inline uint64_t hash_bytes(const void *bytes, size_t count) {
  uint64_t hash = 0xcbf29ce484222325U;
  for (const uint8_t *at = bytes; count-- > 0; at++)
    hash = (hash ^ *at) * 0x100000001b3U;
  return hash;
}

static inline uint64_t hash_text(const char *text) {
  return hash_bytes(text, strlen(text));
}

#endif
