/* One record between ranks, for a thread that has had its side to itself. These are the steps of ring.h and
 * split.h in a straight line: a lone thread runs an instruction in several cycles, so the general code's
 * branches would cost it more than the memory does. Not a stable interface. */
#ifndef MAILFAB_DETAIL_LONE_CUH
#define MAILFAB_DETAIL_LONE_CUH

#include <mailfab/detail/groups.cuh>
#include <mailfab/detail/joined.cuh>
#include <mailfab/detail/words.cuh>

namespace mfab {
namespace detail {

/* DECLINED: nothing has changed, and the general steps must decide. */
enum class lone_outcome { MOVED, EMPTY, DECLINED };

MFAB_INLINE lone_outcome take_back_ask(const mfab_pbm_view_t &ring, lone_outcome outcome) {
  mfab_add(&ring.control->sides[ring.side].asked, UINT64_MAX);
  return outcome;
}

template <class = void>
MFAB_OUT_OF_LINE void tally_for_sender(mfab_pbm_view_t view, mfab_ring_fan_t fan, mfab_ring_span_t span) {
  mfab_pbm_view_t ring = as_sender(view);
  mfab_sender_tally(&ring, thread().team, &fan, span);
}

MFAB_INLINE void store_line(const mfab_pbm_view_t &ring, const mfab_ring_fan_t &fan, bool kept, size_t offset,
                            const line &held) {
  auto store_in = [&](unsigned char *records) {
#pragma unroll
    for (uint32_t i = 0; i < LINE_WORDS; i++)
      store_slot(reinterpret_cast<uint4 *>(records + offset) + i, held.words[i]);
  };
#pragma unroll
  for (uint32_t target = 0; target < MFAB_NEAR_TARGETS; target++)
    if (target < uint32_t(fan.count))
      store_in(fan.near[target]);
#pragma unroll 1
  for (uint32_t target = MFAB_NEAR_TARGETS; MFAB_RARELY(target < uint32_t(fan.count)); target++)
    store_in(mfab_sender_target(&ring, &fan, target));
  if (kept)
    store_in(ring.records);
}

/* The cursor is eager, and below its limit. */
MFAB_INLINE lone_outcome push_lone(const mfab_pbm_view_t &view, mfab_ring_cursor_t &cursor,
                                   const void *payload, uint32_t bytes, mfab_ring_span_t &span) {
  mfab_pbm_view_t ring = as_sender(view);
  mfab_ring_control_t *control = ring.control;
  uint64_t asked = mfab_fetch_add(&control->sides[MFAB_PUSH_SIDE].asked, 1);
  uint64_t reliable = mfab_load(&control->reliable);
  uint64_t lossy = mfab_load(&control->lossy);
  mfab_ring_fan_t fan = control->links.fan;
  line held = padded_line(payload, bytes, 0);
  span = mfab_ring_span(&ring, cursor.next, 1);
  if (MFAB_RARELY(asked != cursor.next || lossy))
    return take_back_ask(ring, lone_outcome::DECLINED);
  uint64_t position = mfab_ring_draw(&ring, thread().team, &cursor, 1);
  if (MFAB_RARELY(position != asked)) {
    span = mfab_ring_span(&ring, position, 1);
    if (mfab_load(&control->lossy)) /* a target's lossy reader is learnt of with the overtaker's limit */
      mfab_sender_warn(&ring, thread().team, span);
  }
  size_t offset = size_t{span.slot} * ring.record_bytes;
  store_line(ring, fan, reliable != 0, offset, held);
  if (MFAB_RARELY(ring.record_bytes > sizeof held))
    store_line(ring, fan, reliable != 0, offset + sizeof held, padded_line(payload, bytes, sizeof held));
  mfab_fence_system(); /* [stamp] */
  mfab_sender_stamp(&ring, &fan, span.slot, position + 1);
  tally_for_sender(ring, fan, span);
  return lone_outcome::MOVED;
}

MFAB_INLINE line load_line(const unsigned char *at) {
  line held;
#pragma unroll
  for (uint32_t i = 0; i < LINE_WORDS; i++)
    held.words[i] = load_slot(reinterpret_cast<const uint4 *>(at) + i);
  return held;
}

template <class = void>
MFAB_OUT_OF_LINE void settle_for_source(mfab_ring_control_t *control, uint32_t segment, uint64_t released) {
  mfab_pbm_view_t ring = control->links.view;
  mfab_source_settle(&ring, segment, released);
}

/* The cursor is eager, and the subscription reliable. */
MFAB_INLINE lone_outcome pop_lone(const mfab_pbm_view_t &view, mfab_ring_cursor_t &cursor, uint16_t index,
                                  void *to) {
  mfab_pbm_view_t inbox = inbox_at(view.control, view.side, false);
  mfab_ring_control_t *control = inbox.control + index;
  uint64_t asked = mfab_fetch_add(&control->sides[inbox.side].asked, 1);
  mfab_inbox_look_t glance = mfab_inbox_glance(&inbox);
  uint32_t count = inbox.control->links.ring_count;
  mfab_pbm_view_t ring = mfab_inbox_ring(&inbox, index);
  mfab_ring_span_t span = mfab_ring_span(&ring, cursor.next, 1);
  uint64_t stamp = mfab_poll_system(mfab_source_stamps(&ring, ring.records) + span.slot);
  if (MFAB_RARELY(asked != cursor.next || ring.layout != MFAB_RING_SOURCE ||
                  !mfab_inbox_uses_only(&inbox, thread().team, glance, count, index)))
    return take_back_ask(ring, lone_outcome::DECLINED);
  if (cursor.limit == asked) {
    if (stamp <= asked)
      return take_back_ask(ring, lone_outcome::EMPTY);
    if (MFAB_RARELY(stamp > mfab_segment_end(&ring, asked))) /* rivals have let the sender lap this slot */
      return take_back_ask(ring, lone_outcome::DECLINED);
    mfab_acquire_polled(); /* [stamp] */
    cursor.limit = stamp;
    cursor.unshared = true;
  }
  line held = load_line(mfab_ring_record(&ring, span, 0)); /* while the ticket travels */
  uint64_t position = mfab_ring_draw(&ring, thread().team, &cursor, 1);
  if (MFAB_RARELY(position != asked)) {
    span = mfab_ring_span(&ring, position, 1);
    held = load_line(mfab_ring_record(&ring, span, 0));
  }
  if (MFAB_RARELY(ring.record_bytes > sizeof held))
    static_cast<line *>(to)[1] = load_line(mfab_ring_record(&ring, span, 0) + sizeof held);
  mfab_fence(); /* [credit] */
  uint32_t segment = span.slot >> ring.log_segment;
  uint64_t released = mfab_fetch_add_between_fences(mfab_ring_tallies(&ring, ring.side) + segment, 1) + 1;
  mfab_add(mfab_inbox_merged(&inbox), 1);
  *static_cast<line *>(to) = held;
  if (MFAB_RARELY((released & ((1U << ring.log_segment) - 1)) == 0))
    settle_for_source(control, segment, released);
  return lone_outcome::MOVED;
}

} // namespace detail
} // namespace mfab
#endif
