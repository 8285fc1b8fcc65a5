/* The sender's record of which parts of its space at a peer hold parcels. Its free room is its credit. */
#ifndef MFAB_TRANSPORT_ARENA_H
#define MFAB_TRANSPORT_ARENA_H

#include <mailfab/status.h>

typedef struct mfab_range {
  uint64_t offset;
  uint64_t bytes;
} mfab_range_t;

static inline bool mfab_range_holds(mfab_range_t whole, mfab_range_t part) {
  return part.offset >= whole.offset && part.bytes <= whole.bytes &&
         part.offset - whole.offset <= whole.bytes - part.bytes;
}

typedef struct mfab_arena {
  mfab_range_t space;
  struct mfab_arena_parcel *parcels; /* by offset */
  size_t count;
  size_t capacity;
} mfab_arena_t;

/* A free range of at least `wanted` bytes if there is one, else the longest. */
mfab_range_t mfab_arena_room(const mfab_arena_t *arena, uint64_t wanted);
/* Takes a free range that is not empty, until it has been released `holds` times. */
mfab_status_t mfab_arena_take(mfab_arena_t *arena, mfab_range_t range, uint32_t holds);
void mfab_arena_release(mfab_arena_t *arena, uint64_t offset);
void mfab_arena_free(mfab_arena_t *arena);

#endif
