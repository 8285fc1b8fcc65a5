/* Answers a host's questions about split rings. One source for both backends, run by one team. */
#ifndef MFAB_LOCAL_RING_QUERIES_H
#define MFAB_LOCAL_RING_QUERIES_H

#include "local/ring/pbm_state.h"

#include <mailfab/detail/merge.h>

MFAB_INLINE void mfab_ring_count(const mfab_pbm_view_t *ring, mfab_team_t team, mfab_ring_answer_t *answer) {
  answer->claimed = answer->published = mfab_ring_pushed(ring, team);
  if (!mfab_ring_is_source(ring))
    answer->published = mfab_ring_frontier(ring, team, MFAB_PUSH_SIDE, answer->claimed);
}

/* A host that is a ring's only producer counts slots out by itself, so the counters first catch up with it.
 */
MFAB_INLINE void mfab_ring_reserve(const mfab_ring_query_t *query, mfab_team_t team,
                                   mfab_ring_answer_t *answer) {
  const mfab_pbm_view_t *ring = &query->ring;
  mfab_ring_side_t *side = &ring->control->sides[MFAB_PUSH_SIDE];
  mfab_ring_cursor_t cursor = {0, 0, false, false, false};
  if (team.rank == 0) {
    mfab_fetch_max(&side->asked, query->position);
    mfab_fetch_max(&side->ticket, query->position);
  }
  mfab_ring_look(ring, team, &cursor, query->position, ring->capacity);
  if (team.rank == 0)
    mfab_max_release(&ring->control->push_limit, cursor.limit); /* [frontier] */
  cursor.unshared = false;
  answer->span = mfab_sender_claim(ring, team, &cursor, query->count);
  answer->span.watched = mfab_ring_has_lossy_readers(ring);
  answer->limit = cursor.limit;
}

MFAB_INLINE void mfab_inbox_survey(const mfab_ring_query_t *query, mfab_team_t team,
                                   mfab_ring_answer_t *answer) {
  const mfab_pbm_view_t *inbox = &query->ring;
  uint32_t count = inbox->control->links.ring_count;
  for (uint32_t index = 1; index < count; index++) {
    mfab_pbm_view_t source = mfab_inbox_ring(inbox, index);
    answer->published += mfab_source_frontier(&source, team) - source.control->sides[MFAB_PUSH_SIDE].origin;
  }
  mfab_team_sync(team);
  for (uint32_t side = 1 + team.rank; side < MFAB_RING_SIDES; side += team.size) {
    mfab_side_totals_t totals = {0, 0, 0, 0};
    for (const mfab_ring_control_t *control = inbox->control + 1; control < inbox->control + count; control++)
      mfab_side_totals_add(&totals, mfab_load(&control->sides[MFAB_PUSH_SIDE].done), &control->sides[side],
                           control->links.view.capacity);
    query->sides[side] = totals;
  }
  mfab_fence_system();
  mfab_team_sync(team);
}

MFAB_INLINE void mfab_ring_answer(const mfab_ring_query_t *query, mfab_team_t team) {
  mfab_ring_answer_t answer = {0, 0, 0, 0,
                               mfab_ring_span(&query->ring, query->position, (uint32_t)query->count)};
  if (query->question == MFAB_RING_WARN) {
    mfab_sender_warn(&query->ring, team, answer.span);
    return;
  }
  if (query->question == MFAB_RING_COUNT)
    mfab_ring_count(&query->ring, team, &answer);
  else if (query->question == MFAB_RING_RESERVE)
    mfab_ring_reserve(query, team, &answer);
  else
    mfab_inbox_survey(query, team, &answer);
  if (team.rank > 0)
    return;
  query->answer->published = answer.published;
  query->answer->claimed = answer.claimed;
  query->answer->limit = answer.limit;
  query->answer->span = answer.span;
  mfab_store_release_system(&query->answer->serial, query->serial);
}

#endif
