/* The peripheral mailbox from a kernel. Include <mailfab/device.cuh>. */
#ifndef MAILFAB_DETAIL_PBM_CUH
#define MAILFAB_DETAIL_PBM_CUH

#include <mailfab/detail/groups.cuh>
#include <mailfab/detail/ring.h>

namespace mfab {

/* `count` claimed slots. `position` numbers the first among all the records of the mailbox. */
using span = mfab_ring_span_t;

namespace detail {

/* A span's slots as a sequence of 16-byte words. */
class span_words {
public:
  MFAB_INLINE span_words(const mfab_pbm_view_t &ring, span slots)
      : count(size_t{slots.count} * (ring.record_bytes / 16)),
        first_(reinterpret_cast<uint4 *>(mfab_ring_record(&ring, slots, 0))),
        wrapped_(first_ - size_t{ring.slots} * (ring.record_bytes / 16)),
        first_run_(size_t{mfab_ring_first_run(&ring, slots)} * (ring.record_bytes / 16)) {}

  MFAB_INLINE uint4 *operator+(size_t word) const { return (word < first_run_ ? first_ : wrapped_) + word; }

  const size_t count;

private:
  uint4 *first_;
  uint4 *wrapped_;
  size_t first_run_;
};

/* Moves `count` words down by `by`, a step at a time so that none is overwritten before it is read. */
template <class Group>
MFAB_INLINE void shift_words(Group group, uint4 *words, size_t count, size_t by) {
  for (size_t base = 0; base < count; base += group.size()) {
    size_t at = base + group.rank();
    uint4 held = at < count ? words[at + by] : uint4{};
    group.sync();
    if (at < count)
      words[at] = held;
  }
  group.sync();
}

class ring_end {
public:
  /* False for a view of another ring layout, or of the wrong side. Every call then moves nothing. */
  MFAB_INLINE bool attached() const { return attached_; }
  MFAB_INLINE uint32_t record_bytes() const { return ring_.record_bytes; }

protected:
  MFAB_INLINE ring_end(const mfab_pbm_view_t &view, bool pushes)
      : ring_(view), attached_(view.layout == MFAB_RING_LAYOUT && (view.side == MFAB_PUSH_SIDE) == pushes) {
    if (pushes) { /* as constants, these prune the other side's code */
      ring_.side = MFAB_PUSH_SIDE;
      ring_.lossy = 0;
    } else if (ring_.side == MFAB_PUSH_SIDE) {
      ring_.side = 1;
    }
  }

  /* The lanes that are making this call on this side right now. They share one claim. */
  MFAB_INLINE lanes companions() {
    uint64_t key = attached_ ? reinterpret_cast<uintptr_t>(ring_.control) + ring_.side : 0;
    return lanes{mfab_team_of(__match_any_sync(__activemask(), key))};
  }

  MFAB_INLINE span claim_as(mfab_team_t team, uint64_t count) {
    /* Calls by single threads leave the members' cursors different. */
    auto leaders = [&](uint64_t value) { return mfab_team_leaders(team, value); };
    auto flag = [&](bool value) { return mfab_team_leaders_flag(team, value); };
    cursor_ = {leaders(cursor_.limit), leaders(cursor_.next), flag(cursor_.unshared), flag(cursor_.confident),
               flag(cursor_.eager)};
    return mfab_ring_claim(&ring_, team, &cursor_, count);
  }

  template <class Group>
  MFAB_INLINE void finish(Group group, span slots) {
    group.sync();
    mfab_ring_finish(&ring_, {0, group.rank(), group.size(), false}, slots);
    if (MFAB_RARELY(mfab_ring_should_hasten(&ring_, slots))) {
      group.sync();
      group.lead([&](mfab_team_t team) { mfab_ring_hasten(&ring_, team, slots); });
    }
  }

  /* Calls job(i, place) for the words of a line of this lane's record. A whole warp gets the transposed
   * places instead, so that each access covers whole lines. */
  template <class Job>
  MFAB_INLINE void each_word(lanes together, span slots, uint32_t offset, Job job) const {
    bool whole = together.size() == 32;
#pragma unroll
    for (uint32_t i = 0; i < LINE_WORDS; i++) {
      uint32_t index = whole ? together.rank() / LINE_WORDS * LINE_WORDS + i : together.rank();
      if (index < slots.count)
        job(i, reinterpret_cast<uint4 *>(mfab_ring_record(&ring_, slots, index) + offset) +
                   (whole ? together.rank() % LINE_WORDS : i));
    }
  }

  mfab_pbm_view_t ring_;
  mfab_ring_cursor_t cursor_ = {};
  bool attached_;
};

} // namespace detail

/* Pushes to a view from mfab_pbm_attach. Each thread makes its own, and keeps it between calls for speed.
 * Buffers of whole records are aligned to 16 bytes. */
class producer : public detail::ring_end {
public:
  MFAB_INLINE explicit producer(const mfab_pbm_view_t &view) : ring_end(view, true) {}

  /* Claims up to `count` slots. Write every byte of each, then publish soon: later records wait for it. */
  template <class Group>
  MFAB_INLINE span claim(Group group, uint64_t count) {
    if (!attached_)
      return span{};
    return group.decide([&](mfab_team_t team) {
      bool watched = mfab_ring_has_lossy_readers(&ring_);
      span slots = claim_as(team, count);
      if (mfab_team_leaders_flag(team, watched)) {
        mfab_fence(); /* [overrun] */
        mfab_team_sync(team);
      }
      return slots;
    });
  }

  MFAB_INLINE void *record(span slots, uint32_t index) const {
    return mfab_ring_record(&ring_, slots, index);
  }

  template <class Group>
  MFAB_INLINE void publish(Group group, span slots) {
    if (slots.count > 0)
      finish(group, slots);
  }

  /* One record from this thread, padded with zeros. False when full, or when `bytes` exceeds a record. */
  MFAB_INLINE bool try_push(const void *payload, uint32_t bytes) {
    if (bytes > ring_.record_bytes)
      return false;
    detail::lanes together = companions();
    detail::line held = detail::padded_line(payload, bytes, 0);
    span slots = claim(together, together.size());
    if (slots.count == 0)
      return false;
    store_lines(together, slots, 0, held);
    if (ring_.record_bytes > sizeof held)
      store_lines(together, slots, sizeof held, detail::padded_line(payload, bytes, sizeof held));
    publish(together, slots);
    return together.rank() < slots.count;
  }

  /* One record from the group. */
  template <class Group>
  MFAB_INLINE bool try_push(Group group, const void *payload, uint32_t bytes) {
    if (bytes > ring_.record_bytes)
      return false;
    span slots = claim(group, 1);
    for (uint32_t word = group.rank(); word < slots.count * ring_.record_bytes / 16; word += group.size())
      detail::store_slot(static_cast<uint4 *>(record(slots, 0)) + word,
                         detail::padded_word(payload, bytes, word * 16));
    publish(group, slots);
    return slots.count > 0;
  }

  /* Pushes the first whole records that fit, and returns their number. */
  template <class Group>
  MFAB_INLINE uint32_t try_push_bulk(Group group, const void *records, uint64_t count) {
    span slots = claim(group, count);
    detail::span_words to(ring_, slots);
    detail::copy_words(
        to.count, group.rank(), group.size(),
        [&](size_t i) { return static_cast<const uint4 *>(records)[i]; },
        [&](size_t i, uint4 word) { detail::store_slot(to + i, word); });
    publish(group, slots);
    return slots.count;
  }

private:
  /* Each lane has the line at `offset` of its own record. */
  MFAB_INLINE void store_lines(detail::lanes together, span slots, uint32_t offset, detail::line held) {
    if (together.size() == 32)
      detail::transpose(held);
    each_word(together, slots, offset, [&](uint32_t i, uint4 *at) { detail::store_slot(at, held.words[i]); });
  }
};

/* Pops from a view from mfab_subscription_attach. The rules are the producer's. */
class consumer : public detail::ring_end {
public:
  MFAB_INLINE explicit consumer(const mfab_pbm_view_t &view) : ring_end(view, false) {}

  /* Claims up to `most` records to read in place. */
  template <class Group>
  MFAB_INLINE span claim(Group group, uint64_t most) {
    if (!attached_)
      return span{};
    return group.decide([&](mfab_team_t team) { return claim_as(team, most); });
  }

  MFAB_INLINE const void *record(span slots, uint32_t index) const {
    return mfab_ring_record(&ring_, slots, index);
  }

  /* Gives the slots back. On a lossy subscription it returns how many of the first records may have been
   * overwritten while they were read: discard those. On a reliable one it returns 0. */
  template <class Group>
  MFAB_INLINE uint32_t release(Group group, span slots) {
    if (slots.count == 0)
      return 0;
    if (!ring_.lossy) {
      finish(group, slots);
      return 0;
    }
    mfab_fence(); /* [overrun] */
    group.sync();
    return group.decide([&](mfab_team_t team) { return mfab_ring_count_overrun(&ring_, team, slots); });
  }

  /* One record for this thread. On false, `record` holds nothing of use. */
  MFAB_INLINE bool try_pop(void *to) {
    detail::lanes together = companions();
    span slots = claim(together, together.size());
    for (uint32_t offset = 0; slots.count > 0 && offset < ring_.record_bytes;
         offset += sizeof(detail::line)) {
      detail::line held = {};
      each_word(together, slots, offset,
                [&](uint32_t i, uint4 *at) { held.words[i] = detail::load_slot(at); });
      if (together.size() == 32)
        detail::transpose(held);
      if (together.rank() < slots.count)
        *reinterpret_cast<detail::line *>(static_cast<unsigned char *>(to) + offset) = held;
    }
    uint32_t overrun = release(together, slots);
    return together.rank() >= overrun && together.rank() < slots.count;
  }

  /* One record for the group, into memory that all of it can reach. */
  template <class Group>
  MFAB_INLINE bool try_pop(Group group, void *to) {
    return try_pop_bulk(group, to, 1) > 0;
  }

  /* Pops up to `most` records, and returns their number. The whole group may read them at once. */
  template <class Group>
  MFAB_INLINE uint32_t try_pop_bulk(Group group, void *records, uint64_t most) {
    span slots = claim(group, most);
    detail::span_words from(ring_, slots);
    uint4 *to = static_cast<uint4 *>(records);
    detail::copy_words(
        from.count, group.rank(), group.size(), [&](size_t i) { return detail::load_slot(from + i); },
        [&](size_t i, uint4 word) { to[i] = word; });
    return release_copied(group, slots, to);
  }

protected:
  /* Releases slots that were copied to `records`, drops any overrun from there, and returns what is left. */
  template <class Group>
  MFAB_INLINE uint32_t release_copied(Group group, span slots, uint4 *records) {
    uint32_t overrun = release(group, slots);
    size_t words = ring_.record_bytes / 16;
    if (overrun > 0)
      detail::shift_words(group, records, (slots.count - overrun) * words, overrun * words);
    return slots.count - overrun;
  }
};

} // namespace mfab
#endif
