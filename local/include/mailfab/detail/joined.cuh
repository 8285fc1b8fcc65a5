/* The steps of a sender and of an inbox, as calls. Inline, they would multiply the size of every kernel that
 * uses a mailbox, since only its view tells which kind it has. Not a stable interface. */
#ifndef MAILFAB_DETAIL_JOINED_CUH
#define MAILFAB_DETAIL_JOINED_CUH

#include <mailfab/detail/merge.h>

#define MFAB_OUT_OF_LINE static __device__ __noinline__

namespace mfab {
namespace detail {

/* A caller's state goes in and out by value, so that it stays in registers. */
struct joined_claim {
  mfab_ring_span_t span;
  mfab_ring_cursor_t cursor;
  mfab_inbox_turn_t turn;
};

constexpr uint16_t NO_TURN = UINT16_MAX;

/* A team's constants, which a call would lose as arguments. */
enum class team_kind { ALONE, WHOLE, SOME };

template <team_kind Kind>
MFAB_INLINE mfab_team_t team_from(unsigned lanes) {
  if (Kind == team_kind::ALONE)
    return {0, 0, 1, true};
  mfab_team_t team = mfab_team_of(lanes);
  team.whole = Kind == team_kind::WHOLE;
  return team;
}

/* As constants, these prune the steps of the other kinds. */
MFAB_INLINE mfab_pbm_view_t as_sender(mfab_pbm_view_t ring) {
  ring.layout = MFAB_RING_SENDER;
  ring.side = MFAB_PUSH_SIDE;
  ring.lossy = 0;
  return ring;
}

/* As much of an inbox's view as merge.h reads. */
MFAB_INLINE mfab_pbm_view_t inbox_at(mfab_ring_control_t *control, uint16_t side, bool lossy) {
  __builtin_assume(side != MFAB_PUSH_SIDE);
  mfab_pbm_view_t inbox = {MFAB_RING_INBOX, side, lossy};
  inbox.control = control;
  return inbox;
}

template <team_kind Kind>
MFAB_OUT_OF_LINE joined_claim claim_from_sender(mfab_pbm_view_t view, unsigned lanes,
                                                mfab_ring_cursor_t cursor, uint64_t want) {
  mfab_pbm_view_t ring = as_sender(view);
  mfab_ring_span_t span = mfab_sender_claim(&ring, team_from<Kind>(lanes), &cursor, want);
  return {span, cursor};
}

template <class = void> /* a template is compiled only where it is used */
MFAB_OUT_OF_LINE void finish_for_sender(mfab_pbm_view_t view, unsigned rank, unsigned size,
                                        mfab_ring_span_t span) {
  mfab_pbm_view_t ring = as_sender(view);
  mfab_sender_finish(&ring, {0, rank, size, false}, span);
}

template <team_kind Kind, bool Lossy>
MFAB_OUT_OF_LINE joined_claim claim_from_inbox(mfab_ring_control_t *control, uint16_t side, unsigned lanes,
                                               mfab_ring_cursor_t cursor, mfab_inbox_turn_t turn,
                                               uint32_t want, bool numbered) {
  mfab_team_t team = team_from<Kind>(lanes);
  mfab_pbm_view_t inbox = inbox_at(control, side, Lossy);
  if (turn.ring == NO_TURN)
    turn = mfab_inbox_resume(&inbox);
  turn = {uint16_t(mfab_team_leaders(team, turn.ring)), mfab_team_leaders_flag(team, turn.served)};
  uint16_t before = turn.ring;
  mfab_ring_span_t span = mfab_inbox_claim(&inbox, team, &cursor, &turn, want, numbered);
  if (span.count > 0 && turn.ring != before)
    mfab_inbox_suspend(&inbox, team, turn);
  return {span, cursor, turn};
}

template <class = void>
MFAB_OUT_OF_LINE void finish_for_inbox(mfab_ring_control_t *control, uint16_t side, uint32_t record_bytes,
                                       unsigned rank, unsigned size, mfab_ring_span_t span) {
  mfab_pbm_view_t inbox = inbox_at(control, side, false);
  inbox.record_bytes = record_bytes;
  mfab_inbox_finish(&inbox, {0, rank, size, false}, span);
}

template <team_kind Kind>
MFAB_OUT_OF_LINE uint32_t count_overrun_in_inbox(mfab_ring_control_t *control, uint16_t side, unsigned lanes,
                                                 mfab_ring_span_t span) {
  mfab_pbm_view_t inbox = inbox_at(control, side, true);
  mfab_pbm_view_t ring = mfab_inbox_ring(&inbox, span.ring);
  return mfab_ring_count_overrun(&ring, team_from<Kind>(lanes), span);
}

} // namespace detail
} // namespace mfab
#endif
