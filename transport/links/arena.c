#include "transport/links/arena.h"
#include "local/error.h"

#include <stdlib.h>
#include <string.h>

typedef struct mfab_arena_parcel {
  mfab_range_t range;
  uint32_t holds;
} parcel_t;

static mfab_range_t gap_before(const mfab_arena_t *arena, size_t index) {
  const parcel_t *parcels = arena->parcels;
  uint64_t from =
      index > 0 ? parcels[index - 1].range.offset + parcels[index - 1].range.bytes : arena->space.offset;
  uint64_t to = index < arena->count ? parcels[index].range.offset : arena->space.offset + arena->space.bytes;
  return (mfab_range_t){from, to - from};
}

mfab_range_t mfab_arena_room(const mfab_arena_t *arena, uint64_t wanted) {
  mfab_range_t best = gap_before(arena, arena->count);
  for (size_t index = 0; index < arena->count && best.bytes < wanted; index++)
    if (gap_before(arena, index).bytes > best.bytes)
      best = gap_before(arena, index);
  return best;
}

static size_t first_from(const mfab_arena_t *arena, uint64_t offset) {
  size_t low = 0;
  for (size_t high = arena->count; low < high;) {
    size_t middle = (low + high) / 2;
    if (arena->parcels[middle].range.offset < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

mfab_status_t mfab_arena_take(mfab_arena_t *arena, mfab_range_t range, uint32_t holds) {
  if (arena->count == arena->capacity) {
    size_t capacity = 2 * arena->capacity + 8;
    parcel_t *parcels = realloc(arena->parcels, capacity * sizeof *parcels);
    if (!parcels)
      return mfab_fail_memory("a list of parcels");
    arena->parcels = parcels;
    arena->capacity = capacity;
  }
  size_t index = first_from(arena, range.offset);
  memmove(arena->parcels + index + 1, arena->parcels + index, (arena->count++ - index) * sizeof(parcel_t));
  arena->parcels[index] = (parcel_t){range, holds};
  return MFAB_OK;
}

void mfab_arena_release(mfab_arena_t *arena, uint64_t offset) {
  size_t index = first_from(arena, offset);
  if (--arena->parcels[index].holds == 0)
    memmove(arena->parcels + index, arena->parcels + index + 1, (--arena->count - index) * sizeof(parcel_t));
}

void mfab_arena_free(mfab_arena_t *arena) {
  free(arena->parcels);
  *arena = (mfab_arena_t){.space = arena->space};
}
