/* Pushes and pops on the CPU backend, inline because single records cannot afford more calls. */
#ifndef MFAB_LOCAL_RING_CPU_H
#define MFAB_LOCAL_RING_CPU_H

#include <mailfab/detail/ring.h>

#include <string.h>

/* Word by word, each with its own order: [overrun]. */
void mfab_ring_store_watched(const mfab_pbm_view_t *ring, mfab_ring_span_t span,
                             const unsigned char *payloads, size_t bytes);
uint64_t mfab_ring_pop_lossy(const mfab_pbm_view_t *ring, mfab_ring_span_t span, unsigned char *records);

MFAB_INLINE void mfab_copy_records(unsigned char *to, const unsigned char *from, size_t bytes) {
  if (bytes == 128)
    memcpy(to, from, 128); /* a constant size is inlined */
  else if (bytes > 0)
    memcpy(to, from, bytes);
}

MFAB_INLINE uint64_t mfab_ring_push_cpu(const mfab_pbm_view_t *ring, const unsigned char *payloads,
                                        size_t bytes, uint64_t count) {
  mfab_ring_cursor_t cursor = {0};
  mfab_ring_span_t span = mfab_ring_claim(ring, mfab_team_alone(), &cursor, count);
  if (span.count == 0)
    return 0;
  if (mfab_ring_has_lossy_readers(ring)) {
    mfab_ring_store_watched(ring, span, payloads, bytes);
  } else if (bytes == ring->record_bytes) {
    size_t first = mfab_ring_first_run(ring, span) * bytes;
    mfab_copy_records(mfab_ring_record(ring, span, 0), payloads, first);
    mfab_copy_records(ring->records, payloads + first, span.count * bytes - first);
  } else {
    for (uint32_t i = 0; i < span.count; i++) {
      memcpy(mfab_ring_record(ring, span, i), payloads + i * bytes, bytes);
      memset(mfab_ring_record(ring, span, i) + bytes, 0, ring->record_bytes - bytes);
    }
  }
  mfab_ring_finish(ring, mfab_team_alone(), span);
  return span.count;
}

MFAB_INLINE uint64_t mfab_ring_pop_cpu(const mfab_pbm_view_t *ring, unsigned char *records, uint64_t most) {
  mfab_ring_cursor_t cursor = {0};
  mfab_ring_span_t span = mfab_ring_claim(ring, mfab_team_alone(), &cursor, most);
  if (span.count == 0)
    return 0;
  if (ring->lossy)
    return mfab_ring_pop_lossy(ring, span, records);
  size_t first = (size_t)mfab_ring_first_run(ring, span) * ring->record_bytes;
  mfab_copy_records(records, mfab_ring_record(ring, span, 0), first);
  mfab_copy_records(records + first, ring->records, (size_t)span.count * ring->record_bytes - first);
  mfab_ring_finish(ring, mfab_team_alone(), span);
  return span.count;
}

#endif
