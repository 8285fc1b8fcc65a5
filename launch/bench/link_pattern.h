/* The data that the link suite sends, and its kernels. */
#ifndef MAILFAB_BENCH_LINK_PATTERN_H
#define MAILFAB_BENCH_LINK_PATTERN_H

#include <mailfab/detail/atomics.h>
#include <mailfab/device.h>
#include <mailfab/link.h>

MFAB_BEGIN_DECLS

enum { LINK_SENDER_SHIFT = 52, LINK_RECORD_WORDS = 16 };

typedef struct link_pattern {
  uint32_t sender;
  uint32_t stamp;
  uint64_t first_word;
} link_pattern_t;

MFAB_INLINE uint64_t link_word(link_pattern_t pattern, uint64_t word) {
  return (uint64_t)pattern.sender << LINK_SENDER_SHIFT | (uint64_t)(pattern.stamp & 0xfffff) << 32 |
         (pattern.first_word + word);
}

MFAB_INLINE bool link_record_is_wrong(const uint64_t *record, link_pattern_t pattern, uint64_t first_word) {
  uint64_t differences = 0;
  for (unsigned word = 0; word < LINK_RECORD_WORDS; word++)
    differences |= record[word] ^ link_word(pattern, first_word + word);
  return differences != 0;
}

mfab_status_t link_fill_cuda(uint64_t *words, size_t count, link_pattern_t pattern, mfab_stream_t stream);
/* Adds the wrong records to `*tally`, which is in device memory. */
mfab_status_t link_check_cuda(const uint64_t *words, size_t count, link_pattern_t pattern, uint64_t *tally,
                              mfab_stream_t stream);

/* A whole grid pushes or pops `count` records, and stores how many it moved. */
mfab_status_t link_lane_bulk(mfab_lane_view_t lane, bool pushes, void *records, uint64_t count,
                             uint64_t *moved, int multiprocessors, mfab_stream_t stream);

/* Both ranks run a rally at once. Each of its trips that is wrong or never ends adds to `*tally`. */
typedef struct link_rally {
  bool serves;
  uint32_t trips;
  uint64_t first_trip;
  uint64_t patience_ns;
  uint64_t *tally;
} link_rally_t;

mfab_status_t link_lane_rally(mfab_lane_view_t lane, link_rally_t rally, mfab_stream_t stream);
mfab_status_t link_flag_rally(const uint64_t *own_flag, uint64_t *peers_flag, link_rally_t rally,
                              mfab_stream_t stream);

MFAB_END_DECLS
#endif
