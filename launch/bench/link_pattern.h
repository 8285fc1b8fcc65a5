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
  uint32_t generation;
  uint64_t first_word;
} link_pattern_t;

MFAB_INLINE uint64_t link_word(link_pattern_t pattern, uint64_t word) {
  return (uint64_t)pattern.sender << LINK_SENDER_SHIFT | (uint64_t)(pattern.generation & 0xfffff) << 32 |
         (pattern.first_word + word);
}

MFAB_INLINE bool link_record_is_wrong(const uint64_t *record, link_pattern_t pattern, uint64_t first_word) {
  uint64_t differences = 0;
  for (unsigned word = 0; word < LINK_RECORD_WORDS; word++)
    differences |= record[word] ^ link_word(pattern, first_word + word);
  return differences != 0;
}

mfab_status_t link_fill_cuda(uint64_t *words, size_t count, link_pattern_t pattern, mfab_stream_t stream);
/* Adds the wrong records to `*device_wrong`, which is in device memory. */
mfab_status_t link_check_cuda(const uint64_t *words, size_t count, link_pattern_t pattern,
                              uint64_t *device_wrong, mfab_stream_t stream);

/* A whole grid pushes or pops `count` records, and stores how many it moved. */
mfab_status_t link_lane_bulk(mfab_lane_view_t lane, bool pushes, void *records, uint64_t count,
                             uint64_t *moved, int multiprocessors, mfab_stream_t stream);

/* Both ranks run a ping-pong at once. Each trip that is wrong or never ends adds to `*device_wrong`. */
typedef struct link_ping_pong {
  bool sends_first;
  uint32_t trips;
  uint64_t first_trip;
  uint64_t timeout_ns;
  uint64_t *device_wrong;
} link_ping_pong_t;

mfab_status_t link_lane_ping_pong(mfab_lane_view_t lane, link_ping_pong_t ping_pong, mfab_stream_t stream);
mfab_status_t link_flag_ping_pong(const uint64_t *own_flag, uint64_t *peers_flag, link_ping_pong_t ping_pong,
                                  mfab_stream_t stream);

MFAB_END_DECLS
#endif
