/* Pushes and pops on the CPU backend, inline because single records cannot afford more calls. */
#ifndef MFAB_LOCAL_RING_CPU_H
#define MFAB_LOCAL_RING_CPU_H

#include <mailfab/detail/ring.h>

#include <string.h>

/* Word by word, each with its own order: [overrun]. */
void mfab_ring_store_watched(const mfab_pbm_view_t *ring, mfab_ring_span_t span,
                             const unsigned char *payloads, size_t bytes);
uint64_t mfab_ring_pop_lossy(const mfab_pbm_view_t *ring, mfab_ring_span_t span, unsigned char *records);

uint64_t mfab_sender_push_cpu(const mfab_pbm_view_t *ring, const unsigned char *payloads, size_t bytes,
                              uint64_t count);
uint64_t mfab_inbox_pop_cpu(const mfab_pbm_view_t *inbox, unsigned char *records, uint64_t most);

/* Slots were last used by another core, and fetching them one at a time is what limits a ring. */
enum { MFAB_PREFETCH_RECORDS = 8, MFAB_CACHE_LINE = 64 };

MFAB_INLINE void mfab_prefetch_line(const unsigned char *line, bool writes) {
#ifdef __x86_64__
  if (writes) { /* the builtin would need a compiler flag to ask for ownership */
    __asm__ volatile("prefetchw %0" : : "m"(*line));
    return;
  }
#endif
  if (writes)
    __builtin_prefetch(line, 1);
  else
    __builtin_prefetch(line, 0);
}

/* Copies whole records to or from the span, and fetches ahead among the slots that are ready. */
MFAB_INLINE void mfab_ring_copy_cpu(const mfab_pbm_view_t *ring, mfab_ring_span_t span, uint64_t limit,
                                    unsigned char *records, bool pushes) {
  uint64_t ready = mfab_excess(limit, span.position + MFAB_PREFETCH_RECORDS);
  for (uint32_t i = 0; i < span.count; i++) {
    unsigned char *slot = mfab_ring_record(ring, span, i);
    for (size_t at = 0; at < ring->record_bytes; at += 128, records += 128) {
      if (i < ready) {
        const unsigned char *ahead = mfab_ring_record(ring, span, i + MFAB_PREFETCH_RECORDS) + at;
        mfab_prefetch_line(ahead, pushes);
        mfab_prefetch_line(ahead + MFAB_CACHE_LINE, pushes);
      }
      memcpy(pushes ? slot + at : records, pushes ? records : slot + at, 128);
    }
  }
}

MFAB_INLINE void mfab_ring_store_cpu(const mfab_pbm_view_t *ring, mfab_ring_span_t span, uint64_t limit,
                                     const unsigned char *payloads, size_t bytes) {
  if (span.watched) {
    mfab_ring_store_watched(ring, span, payloads, bytes);
  } else if (bytes == ring->record_bytes) {
    mfab_ring_copy_cpu(ring, span, limit, (unsigned char *)payloads, true);
  } else {
    for (uint32_t i = 0; i < span.count; i++) {
      memcpy(mfab_ring_record(ring, span, i), payloads + i * bytes, bytes);
      memset(mfab_ring_record(ring, span, i) + bytes, 0, ring->record_bytes - bytes);
    }
  }
}

MFAB_INLINE uint64_t mfab_ring_push_cpu(const mfab_pbm_view_t *ring, const unsigned char *payloads,
                                        size_t bytes, uint64_t count) {
  if (ring->layout != MFAB_RING_WHOLE)
    return mfab_sender_push_cpu(ring, payloads, bytes, count);
  mfab_ring_cursor_t cursor = {0};
  mfab_ring_span_t span = mfab_ring_claim(ring, mfab_team_alone(), &cursor, count);
  if (span.count == 0)
    return 0;
  span.watched = mfab_ring_has_lossy_readers(ring);
  mfab_ring_store_cpu(ring, span, cursor.limit, payloads, bytes);
  mfab_ring_finish(ring, mfab_team_alone(), span);
  return span.count;
}

MFAB_INLINE uint64_t mfab_ring_pop_cpu(const mfab_pbm_view_t *ring, unsigned char *records, uint64_t most) {
  if (ring->layout != MFAB_RING_WHOLE)
    return mfab_inbox_pop_cpu(ring, records, most);
  mfab_ring_cursor_t cursor = {0};
  mfab_ring_span_t span = mfab_ring_claim(ring, mfab_team_alone(), &cursor, most);
  if (span.count == 0)
    return 0;
  if (ring->lossy)
    return mfab_ring_pop_lossy(ring, span, records);
  mfab_ring_copy_cpu(ring, span, cursor.limit, records, false);
  mfab_ring_finish(ring, mfab_team_alone(), span);
  return span.count;
}

#endif
