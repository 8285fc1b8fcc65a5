/* How threads copy records, in words of 16 bytes. Not a stable interface. */
#ifndef MAILFAB_DETAIL_WORDS_CUH
#define MAILFAB_DETAIL_WORDS_CUH

#include <mailfab/detail/team.h>

#include <stddef.h>

namespace mfab {
namespace detail {

/* Slots are read and written at L2, where a lossy reader may meet a writer without undefined results. */
MFAB_INLINE uint4 load_slot(const uint4 *at) {
  uint4 word;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
               : "l"(at)
               : "memory");
  return word;
}

MFAB_INLINE void store_slot(uint4 *at, uint4 word) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(at), "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w)
               : "memory");
}

/* For data that is read once. It leaves the L2 cache first, so that a ring's slots stay there for their
 * reader. */
MFAB_INLINE uint4 load_streaming(const uint4 *at) {
  uint4 word;
  asm volatile("ld.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
               : "l"(at)
               : "memory");
  return word;
}

/* The 16 bytes at `offset` of a payload of any length and alignment, padded with zeros. */
MFAB_INLINE uint4 padded_word(const void *payload, uint32_t bytes, uint32_t offset) {
  const unsigned char *from = static_cast<const unsigned char *>(payload) + offset;
  if (offset >= bytes)
    return uint4{};
  if (offset + 16 <= bytes && reinterpret_cast<uintptr_t>(from) % 16 == 0)
    return *reinterpret_cast<const uint4 *>(from);
  uint32_t parts[4] = {};
#pragma unroll
  for (uint32_t i = 0; i < 16; i++)
    if (offset + i < bytes)
      parts[i / 4] |= uint32_t{from[i]} << (i % 4 * 8);
  return uint4{parts[0], parts[1], parts[2], parts[3]};
}

constexpr uint32_t LINE_WORDS = 8;

/* 128 bytes in a thread's registers. */
struct line {
  uint4 words[LINE_WORDS];
};

MFAB_INLINE line padded_line(const void *payload, uint32_t bytes, uint32_t offset) {
  if (offset + sizeof(line) <= bytes && reinterpret_cast<uintptr_t>(payload) % 16 == 0)
    return static_cast<const line *>(payload)[offset / sizeof(line)];
  line padded;
#pragma unroll
  for (uint32_t i = 0; i < LINE_WORDS; i++)
    padded.words[i] = padded_word(payload, bytes, offset + i * 16);
  return padded;
}

/* Within each eight lanes of a whole warp, swaps word i of lane j with word j of lane i. */
MFAB_INLINE void transpose(line &held) {
#pragma unroll
  for (uint32_t bit = 1; bit < LINE_WORDS; bit *= 2) {
    bool upper = mfab_lane() & bit;
#pragma unroll
    for (uint32_t i = 0; i < LINE_WORDS; i++) {
      if (i & bit)
        continue;
      uint4 low = held.words[i];
      uint4 high = held.words[i | bit];
      uint4 given = upper ? low : high;
      uint4 got = {__shfl_xor_sync(~0U, given.x, bit), __shfl_xor_sync(~0U, given.y, bit),
                   __shfl_xor_sync(~0U, given.z, bit), __shfl_xor_sync(~0U, given.w, bit)};
      held.words[i] = upper ? got : low;
      held.words[i | bit] = upper ? high : got;
    }
  }
}

/* Calls store(i, load(i)) for this thread's share of `words`, with several loads in flight. */
template <int Depth = 4, class Load, class Store>
MFAB_INLINE void copy_words(size_t words, size_t rank, size_t size, Load load, Store store) {
  size_t at = rank;
  for (; at + (Depth - 1) * size < words; at += Depth * size) {
    uint4 held[Depth];
#pragma unroll
    for (int i = 0; i < Depth; i++)
      held[i] = load(at + i * size);
#pragma unroll
    for (int i = 0; i < Depth; i++)
      store(at + i * size, held[i]);
  }
  for (; at < words; at += size)
    store(at, load(at));
}

} // namespace detail
} // namespace mfab
#endif
