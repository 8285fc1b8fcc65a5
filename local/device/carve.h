/* Lays out the parts of one allocation, each aligned as the allocation is. */
#ifndef MFAB_LOCAL_CARVE_H
#define MFAB_LOCAL_CARVE_H

#include <stddef.h>

enum { MFAB_PART_ALIGNMENT = 256 };

static inline size_t mfab_round_up(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

static inline size_t mfab_padded(size_t bytes) {
  return mfab_round_up(bytes, MFAB_PART_ALIGNMENT);
}

/* Returns the new part's offset. */
static inline size_t mfab_carve_offset(size_t *used, size_t bytes) {
  size_t offset = *used;
  *used += mfab_padded(bytes);
  return offset;
}

/* With no base it only measures. */
typedef struct mfab_carver {
  unsigned char *base;
  size_t bytes;
} mfab_carver_t;

static inline void *mfab_carve(mfab_carver_t *carver, size_t count, size_t element_bytes) {
  size_t offset = mfab_carve_offset(&carver->bytes, count * element_bytes);
  return carver->base ? carver->base + offset : NULL;
}

#endif
