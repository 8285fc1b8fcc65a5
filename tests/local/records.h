/* Records that check themselves: every 16 bytes hold the record's id, and a hash of that and their place. */
#ifndef MFAB_TESTS_RECORDS_H
#define MFAB_TESTS_RECORDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define RECORD_INLINE __host__ __device__ inline
#else
#define RECORD_INLINE static inline
#endif

/* An id is a producer's number above its own count of records. */
enum { PRODUCER_SHIFT = 40 };

RECORD_INLINE uint64_t record_hash(uint64_t id, uint64_t part) {
  uint64_t mixed = (id * 16 + part + 1) * 0x9e3779b97f4a7c15U;
  return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9U;
}

RECORD_INLINE void record_fill(void *record, size_t bytes, uint64_t id) {
  uint64_t *words = (uint64_t *)record;
  for (size_t part = 0; part < bytes / 16; part++) {
    words[2 * part] = id;
    words[2 * part + 1] = record_hash(id, part);
  }
}

RECORD_INLINE uint64_t record_id(const void *record) {
  return *(const uint64_t *)record;
}

RECORD_INLINE bool record_is_whole(const void *record, size_t bytes) {
  const uint64_t *words = (const uint64_t *)record;
  bool whole = true;
  for (size_t part = 0; part < bytes / 16; part++)
    whole = whole && words[2 * part] == words[0] && words[2 * part + 1] == record_hash(words[0], part);
  return whole;
}

#endif
