/* The peripheral mailbox from a kernel. Include <mailfab/device.cuh>. */
#ifndef MAILFAB_DETAIL_PBM_CUH
#define MAILFAB_DETAIL_PBM_CUH

#include <mailfab/detail/lone.cuh>

#include <type_traits>

namespace mfab {

/* `count` claimed slots. `position` numbers the first among all the records of the mailbox; for a lossy
 * subscription to a fabric's inbox, among those of its sender. */
using span = mfab_ring_span_t;

namespace detail {

/* A span's slots as a sequence of 16-byte words. */
class span_words {
public:
  MFAB_INLINE span_words(const mfab_pbm_view_t &ring, span slots)
      : count(size_t{slots.count} * (ring.record_bytes / 16)),
        first_(reinterpret_cast<uint4 *>(mfab_ring_record(&ring, slots, 0))),
        wrapped_(first_ - size_t{slots.slots} * (ring.record_bytes / 16)),
        first_run_(size_t{mfab_ring_first_run(slots)} * (ring.record_bytes / 16)) {}

  MFAB_INLINE uint4 *operator+(size_t word) const { return (word < first_run_ ? first_ : wrapped_) + word; }

  const size_t count;

private:
  uint4 *first_;
  uint4 *wrapped_;
  size_t first_run_;
};

/* Every place that a push on a sender fills, given the place in the span's own slots. */
class copies {
public:
  MFAB_INLINE copies(const mfab_pbm_view_t &ring, span slots)
      : links_(&ring.control->links), fan_(links_->fan), own_(slots.records), kept_(slots.kept) {}

  MFAB_INLINE void store_at_targets(uint4 *at, uint4 word) const {
    size_t offset = reinterpret_cast<unsigned char *>(at) - own_;
#pragma unroll
    for (uint32_t target = 0; target < MFAB_NEAR_TARGETS; target++)
      if (target < uint32_t(fan_.count))
        store_slot(reinterpret_cast<uint4 *>(fan_.near[target] + offset), word);
#pragma unroll 1
    for (uint32_t target = MFAB_NEAR_TARGETS; MFAB_RARELY(target < uint32_t(fan_.count)); target++)
      store_slot(reinterpret_cast<uint4 *>(links_->targets[target].records + offset), word);
  }

  MFAB_INLINE void operator()(uint4 *at, uint4 word) const {
    store_at_targets(at, word);
    if (kept_)
      store_slot(at, word);
  }

private:
  const mfab_ring_links_t *links_;
  mfab_ring_fan_t fan_;
  unsigned char *own_;
  bool kept_;
};

/* Sends on the records that a group has written into the sender's own slots. */
template <class = void>
MFAB_OUT_OF_LINE void copy_to_targets(mfab_pbm_view_t ring, unsigned rank, unsigned size, span slots) {
  copies targets(ring, slots);
  span_words own(ring, slots);
  copy_words<2>(
      own.count, rank, size, [&](size_t i) { return load_slot(own + i); },
      [&](size_t i, uint4 word) { targets.store_at_targets(own + i, word); });
}

struct one_copy {
  MFAB_INLINE one_copy(const mfab_pbm_view_t &, span) {}
  MFAB_INLINE void operator()(uint4 *at, uint4 word) const { store_slot(at, word); }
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

/* Shows the compiler that the view is not a fabric's, so that it leaves those steps out. */
MFAB_INLINE mfab_pbm_view_t only_whole(mfab_pbm_view_t view) {
  view.layout = view.layout == MFAB_RING_WHOLE ? MFAB_RING_WHOLE : 0;
  return view;
}

class ring_end {
public:
  /* False for a view of another ring layout, or of the wrong side. Every call then moves nothing. */
  MFAB_INLINE bool attached() const { return attached_; }
  /* The size of each record: 128 or 256. */
  MFAB_INLINE uint32_t record_bytes() const { return ring_.record_bytes; }

protected:
  MFAB_INLINE ring_end(const mfab_pbm_view_t &view, bool pushes)
      : ring_(view), joined_(view.layout == (pushes ? MFAB_RING_SENDER : MFAB_RING_INBOX)),
        attached_((joined_ || view.layout == MFAB_RING_WHOLE) && (view.side == MFAB_PUSH_SIDE) == pushes) {
    ring_.layout = MFAB_RING_WHOLE;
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

  /* No other lane is making this call, and the last one met no rival. */
  MFAB_INLINE bool is_lone() const { return cursor_.eager && __popc(__activemask()) == 1; }

  /* Calls by single threads leave the members' cursors different. */
  MFAB_INLINE void follow_leader(mfab_team_t team) {
    auto leaders = [&](uint64_t value) { return mfab_team_leaders(team, value); };
    auto flag = [&](bool value) { return mfab_team_leaders_flag(team, value); };
    cursor_ = {leaders(cursor_.limit), leaders(cursor_.next), flag(cursor_.unshared), flag(cursor_.confident),
               flag(cursor_.eager)};
  }

  template <class Group>
  static constexpr team_kind kind_of = std::is_same_v<Group, thread>  ? team_kind::ALONE
                                       : std::is_same_v<Group, lanes> ? team_kind::SOME
                                                                      : team_kind::WHOLE;

  template <class Group>
  MFAB_INLINE static mfab_team_t members(Group group) {
    return {0, group.rank(), group.size(), false};
  }

  /* A finish across a link takes several fences. So a block's last warp finishes, while its first warp
   * claims anew. */
  template <class Group>
  MFAB_INLINE static unsigned rank_from_end(Group group) {
    return group.size() - 1 - group.rank();
  }

  template <class Group>
  MFAB_INLINE void hasten(Group group, span slots) {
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

  mfab_pbm_view_t ring_; /* its layout is a constant, which prunes the steps of the other kinds */
  mfab_ring_cursor_t cursor_ = {};
  bool joined_; /* to other ranks: it is a sender, or an inbox */
  bool attached_;
};

} // namespace detail

/* Pushes to a view from mfab_pbm_attach or mfab_fabric_attach_peer. Each thread makes its own, and keeps it
 * between calls for speed. Buffers of whole records are aligned to 16 bytes. It also has record_bytes(), and
 * attached(), which is false for a view of another layout or of the wrong side. */
class producer : public detail::ring_end {
public:
  /* Copies the view, and touches no memory. */
  MFAB_INLINE explicit producer(const mfab_pbm_view_t &view) : ring_end(view, true) {}

  /* Claims up to `count` slots. Write every byte of each, then publish soon: later records wait for it. */
  template <class Group>
  MFAB_INLINE span claim(Group group, uint64_t count) {
    return joined_ ? claim_as<true>(group, count) : claim_as<false>(group, count);
  }

  /* Where to write record `index` of a claim. */
  MFAB_INLINE void *record(span slots, uint32_t index) const {
    return mfab_ring_record(&ring_, slots, index);
  }

  /* Lets readers pop a claim's records. The group that claimed makes the call, once it has written them. */
  template <class Group>
  MFAB_INLINE void publish(Group group, span slots) {
    if (slots.count == 0)
      return;
    group.sync();
    if (MFAB_RARELY(joined_)) {
      if (slots.records == ring_.records) {
        detail::copy_to_targets(ring_, group.rank(), group.size(), slots);
        group.sync();
      }
      detail::finish_for_sender(ring_, group.rank(), group.size(), slots);
    } else {
      mfab_ring_finish(&ring_, members(group), slots);
    }
    hasten(group, slots);
  }

  /* One record from this thread, padded with zeros. False when full, or when `bytes` exceeds a record. */
  MFAB_INLINE bool try_push(const void *payload, uint32_t bytes) {
    if (bytes > ring_.record_bytes)
      return false;
    if (joined_ && is_lone() && cursor_.limit > cursor_.next) {
      span slot;
      if (detail::push_lone(ring_, cursor_, payload, bytes, slot) == detail::lone_outcome::MOVED) {
        hasten(thread(), slot);
        return true;
      }
    }
    detail::lanes together = companions();
    if (!joined_)
      return push_each<false>(together, payload, bytes);
    return together.size() == 1 ? push_each<true>(thread(), payload, bytes)
                                : push_each<true>(together, payload, bytes);
  }

  /* One record from the group. */
  template <class Group>
  MFAB_INLINE bool try_push(Group group, const void *payload, uint32_t bytes) {
    if (bytes > ring_.record_bytes)
      return false;
    auto load = [&](size_t i) { return detail::padded_word(payload, bytes, i * 16); };
    return (joined_ ? push_words<true, 1>(group, 1, load) : push_words<false, 1>(group, 1, load)) > 0;
  }

  /* Pushes the first whole records that fit, and returns their number. */
  template <class Group>
  MFAB_INLINE uint32_t try_push_bulk(Group group, const void *records, uint64_t count) {
    auto load = [&](size_t i) { return static_cast<const uint4 *>(records)[i]; };
    auto stream = [&](size_t i) { return detail::load_streaming(static_cast<const uint4 *>(records) + i); };
    return joined_ ? push_words<true, 8>(group, count, stream) : push_words<false, 4>(group, count, load);
  }

protected:
  template <bool Sender>
  using slot_store = std::conditional_t<Sender, detail::copies, detail::one_copy>;

  template <bool Sender, class Group>
  MFAB_INLINE span claim_as(Group group, uint64_t count) {
    if (!attached_)
      return span{};
    return group.decide([&](mfab_team_t team) {
      follow_leader(team);
      if constexpr (Sender) {
        detail::joined_claim claimed =
            detail::claim_from_sender<kind_of<Group>>(ring_, team.lanes, cursor_, count);
        cursor_ = claimed.cursor;
        cursor_.eager &= !claimed.span.watched; /* push_lone would only decline */
        return claimed.span;
      } else {
        bool watched = mfab_ring_has_lossy_readers(&ring_);
        span slots = mfab_ring_claim(&ring_, team, &cursor_, count);
        if (mfab_team_leaders_flag(team, watched)) {
          mfab_fence(); /* [overrun] */
          mfab_team_sync(team);
        }
        return slots;
      }
    });
  }

  /* Every copy of the records has been stored. */
  template <bool Sender, class Group>
  MFAB_INLINE void finish(Group group, span slots) {
    if (slots.count == 0)
      return;
    group.sync();
    if constexpr (Sender)
      detail::finish_for_sender(ring_, group.rank(), group.size(), slots);
    else
      mfab_ring_finish(&ring_, members(group), slots);
    hasten(group, slots);
  }

private:
  template <bool Sender, int Depth, class Group, class Load>
  MFAB_INLINE uint32_t push_words(Group group, uint64_t count, Load load) {
    span slots = claim_as<Sender>(group, count);
    if (slots.count == 0)
      return 0;
    slot_store<Sender> store(ring_, slots);
    detail::span_words to(ring_, slots);
    detail::copy_words<Depth>(to.count, group.rank(), group.size(), load,
                              [&](size_t i, uint4 word) { store(to + i, word); });
    finish<Sender>(group, slots);
    return slots.count;
  }

  template <bool Sender, class Lanes>
  MFAB_INLINE bool push_each(Lanes together, const void *payload, uint32_t bytes) {
    detail::line held;
    /* The payload loads while the claim travels. But a sender's claim by many lanes needs those registers. */
    constexpr bool EARLY = !Sender || std::is_same_v<Lanes, thread>;
    if (EARLY)
      held = detail::padded_line(payload, bytes, 0);
    span slots = claim_as<Sender>(together, together.size());
    if (slots.count == 0)
      return false;
    store_lines<Sender>(together, slots, 0, EARLY ? held : detail::padded_line(payload, bytes, 0));
    if (ring_.record_bytes > sizeof held)
      store_lines<Sender>(together, slots, sizeof held, detail::padded_line(payload, bytes, sizeof held));
    finish<Sender>(together, slots);
    return together.rank() < slots.count;
  }

  /* Each lane has the line at `offset` of its own record. */
  template <bool Sender>
  MFAB_INLINE void store_lines(detail::lanes together, span slots, uint32_t offset, detail::line held) {
    slot_store<Sender> store(ring_, slots);
    if (together.size() == 32)
      detail::transpose(held);
    each_word(together, slots, offset, [&](uint32_t i, uint4 *at) { store(at, held.words[i]); });
  }
};

/* Pops from a view from mfab_subscription_attach. The rules are the producer's. */
class consumer : public detail::ring_end {
public:
  /* Copies the view, and touches no memory. */
  MFAB_INLINE explicit consumer(const mfab_pbm_view_t &view) : ring_end(view, false) {}

  /* Claims up to `most` records to read in place. In a fabric's inbox, a claim is from one of its rings. */
  template <class Group>
  MFAB_INLINE span claim(Group group, uint64_t most) {
    return joined_ ? claim_as<true, true>(group, most) : claim_as<false>(group, most);
  }

  /* Where to read record `index` of a claim, until the release. */
  MFAB_INLINE const void *record(span slots, uint32_t index) const {
    return mfab_ring_record(&ring_, slots, index);
  }

  /* Gives the slots back. On a lossy subscription it returns how many of the first records may have been
   * overwritten while they were read: discard those. On a reliable one it returns 0. */
  template <class Group>
  MFAB_INLINE uint32_t release(Group group, span slots) {
    return joined_ ? release_as<true>(group, slots) : release_as<false>(group, slots);
  }

  /* One record for this thread. On false, `record` holds nothing of use. */
  MFAB_INLINE bool try_pop(void *to) {
    bool short_of_some = false;
    if (!joined_)
      return pop_each<false>(companions(), to, &short_of_some);
    if (is_lone() && !ring_.lossy && turn_.ring > 0) {
      detail::lone_outcome outcome = detail::pop_lone(ring_, cursor_, turn_.ring, to);
      if (outcome != detail::lone_outcome::DECLINED)
        return turn_.served = outcome == detail::lone_outcome::MOVED;
    }
    for (;;) { /* the lanes that one sender's records did not reach try the next sender */
      detail::lanes together = companions();
      if (together.size() == 1)
        return pop_each<true>(thread(), to, &short_of_some);
      bool popped = pop_each<true>(together, to, &short_of_some);
      if (!short_of_some)
        return popped;
    }
  }

  /* One record for the group, into memory that all of it can reach. */
  template <class Group>
  MFAB_INLINE bool try_pop(Group group, void *to) {
    return try_pop_bulk(group, to, 1) > 0;
  }

  /* Pops up to `most` records, and returns their number. The whole group may read them at once. */
  template <class Group>
  MFAB_INLINE uint32_t try_pop_bulk(Group group, void *records, uint64_t most) {
    uint4 *to = static_cast<uint4 *>(records);
    if (!joined_)
      return pop_words<false>(group, claim_as<false>(group, most), to);
    uint32_t popped = 0;
    for (uint32_t left = mfab_min(most, MFAB_PBM_MAX_CAPACITY); left > 0;) {
      span slots = claim_as<true>(group, left);
      if (slots.count == 0)
        break;
      popped += pop_words<true>(group, slots, to + size_t{popped} * (ring_.record_bytes / 16));
      left -= slots.count;
    }
    return popped;
  }

protected:
  template <bool Inbox, bool Numbered = false, class Group>
  MFAB_INLINE span claim_as(Group group, uint64_t most) {
    if (!attached_)
      return span{};
    return group.decide([&](mfab_team_t team) {
      follow_leader(team);
      if constexpr (Inbox) {
        uint32_t want = mfab_min(most, MFAB_PBM_MAX_CAPACITY);
        constexpr detail::team_kind KIND = kind_of<Group>;
        detail::joined_claim claimed =
            ring_.lossy ? detail::claim_from_inbox<KIND, true>(ring_.control, ring_.side, team.lanes, cursor_,
                                                               turn_, want, false)
                        : detail::claim_from_inbox<KIND, false>(ring_.control, ring_.side, team.lanes,
                                                                cursor_, turn_, want, Numbered);
        cursor_ = claimed.cursor;
        turn_ = claimed.turn;
        return claimed.span;
      } else {
        return mfab_ring_claim(&ring_, team, &cursor_, most);
      }
    });
  }

  template <bool Inbox, class Group>
  MFAB_INLINE uint32_t release_as(Group group, span slots) {
    if (slots.count == 0)
      return 0;
    if (ring_.lossy) {
      Inbox ? mfab_fence_system() : mfab_fence(); /* [overrun] */
      group.sync();
      return group.decide([&](mfab_team_t team) {
        if constexpr (Inbox)
          return detail::count_overrun_in_inbox<kind_of<Group>>(ring_.control, ring_.side, team.lanes, slots);
        else
          return mfab_ring_count_overrun(&ring_, team, slots);
      });
    }
    group.sync();
    if constexpr (Inbox) {
      detail::finish_for_inbox(ring_.control, ring_.side, ring_.record_bytes, rank_from_end(group),
                               group.size(), slots);
    } else {
      mfab_ring_finish(&ring_, members(group), slots);
      hasten(group, slots);
    }
    return 0;
  }

  /* Releases slots that were copied to `records`, drops any overrun from there, and returns what is left. */
  template <bool Inbox, class Group>
  MFAB_INLINE uint32_t release_copied(Group group, span slots, uint4 *records) {
    uint32_t overrun = release_as<Inbox>(group, slots);
    size_t words = ring_.record_bytes / 16;
    if (overrun > 0)
      detail::shift_words(group, records, (slots.count - overrun) * words, overrun * words);
    return slots.count - overrun;
  }

private:
  template <bool Inbox, class Group>
  MFAB_INLINE uint32_t pop_words(Group group, span slots, uint4 *to) {
    detail::span_words from(ring_, slots);
    detail::copy_words(
        from.count, group.rank(), group.size(), [&](size_t i) { return detail::load_slot(from + i); },
        [&](size_t i, uint4 word) { to[i] = word; });
    return release_copied<Inbox>(group, slots, to);
  }

  /* `*short_of_some` says that the claim got records, but none for this lane. */
  template <bool Inbox, class Lanes>
  MFAB_INLINE bool pop_each(Lanes together, void *to, bool *short_of_some) {
    span slots = claim_as<Inbox>(together, together.size());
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
    uint32_t overrun = release_as<Inbox>(together, slots);
    *short_of_some = slots.count > 0 && together.rank() >= slots.count;
    return together.rank() >= overrun && together.rank() < slots.count;
  }

  mfab_inbox_turn_t turn_ = {detail::NO_TURN, false};
};

} // namespace mfab
#endif
