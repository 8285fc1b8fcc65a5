/* How ranks part. A call that ends is a death, unless its rank said farewell or left last words. Silence is
 * none. Since a reset ends a call too, a rank goes on only with a majority of those that are not known to be
 * gone. A group that heals judges by eviction.c instead. */
#include "transport/group/zmq/carrier_state.h"

#include <stdio.h>
#include <string.h>

/* A dead or closing peer's two connections close together. One that stays alone for this long is broken. */
enum { BOTH_CLOSE_WITHIN_NS = 2000000000 };

mfab_status_t mfab_zmq_deliver_last_words(mfab_group_t *group, int rank) {
  const char *words = group->zmq->peers[rank].last_words;
  return mfab_message_arrive_abort(group, rank, words, strlen(words));
}

static bool is_cut_off(const mfab_group_t *group, int rank) {
  const mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  return group->members[rank].lost || (peer->state == MFAB_CALL_ENDED && !peer->last_words);
}

static void probe_peers(mfab_group_t *group, uint64_t now_ns) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  if (now_ns - zmq->tended_ns < MFAB_LOOK_EVERY_NS || zmq->guard.inherited)
    return;
  if (zmq->ended_ns > 0 && (double)(now_ns - zmq->tended_ns) / 1e9 > group->timeout_s / 8)
    zmq->ended_ns = now_ns; /* a rank that was away has had no time to prove a death */
  zmq->tended_ns = now_ns;
  for (int rank = 0; rank < group->size; rank++) {
    bool has_ended = is_cut_off(group, rank);
    if (rank != group->rank && !zmq->peers[rank].is_gone &&
        mfab_zmq_probe(group, rank, UINT64_MAX, has_ended && zmq->ended_ns > 0, now_ns))
      zmq->peers[rank].is_gone = has_ended;
  }
}

static mfab_vote_t vote_by_call(const mfab_group_t *group, int rank, uint64_t now_ns) {
  (void)now_ns;
  if (!is_cut_off(group, rank))
    return MFAB_VOTE_FOR;
  return group->zmq->peers[rank].is_gone ? MFAB_VOTE_NONE : MFAB_VOTE_AGAINST;
}

/* The majority goes on, so this rank must not abort it. */
static mfab_status_t await_proof_of_deaths(mfab_group_t *group, uint64_t now_ns) {
  if ((double)(now_ns - group->zmq->ended_ns) / 1e9 < group->timeout_s / 4)
    return MFAB_EMPTY;
  group->zmq->expelled = true;
  return mfab_group_stop(group, mfab_fail(MFAB_ERR_PEER, "this rank is in a minority: its connections to the "
                                                         "rest were reset, and they may live"));
}

/* The ends were seen in the last poll, so all that came before them has been delivered since. */
mfab_status_t mfab_zmq_find_deaths(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  bool can_be_reset = mfab_probe_needs_lifeline(&zmq->endpoints[group->rank]);
  uint64_t now_ns = mfab_clock_ns();
  if (can_be_reset)
    probe_peers(group, now_ns);
  if (zmq->ended_ns == 0)
    return MFAB_EMPTY;
  if (can_be_reset && group->on_loss && !mfab_zmq_has_majority(group, vote_by_call, now_ns))
    return await_proof_of_deaths(group, now_ns);
  zmq->ended_ns = 0;
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < group->size; rank++) {
    const mfab_zmq_peer_t *peer = &zmq->peers[rank];
    if (peer->state == MFAB_CALL_ENDED && peer->last_words)
      status = mfab_zmq_deliver_last_words(group, rank);
    else if (peer->state == MFAB_CALL_ENDED)
      group->members[rank].unreachable = true;
  }
  return status;
}

static void end_call(mfab_zmq_carrier_t *zmq, int rank) {
  if (zmq->peers[rank].state != MFAB_CALL_WELCOMED)
    return;
  zmq->peers[rank].state = MFAB_CALL_ENDED;
  zmq->ended_ns = mfab_clock_ns();
}

mfab_status_t mfab_zmq_notice_ends(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  for (int rank = 0; zmq->has_closed_routes && rank < group->size; rank++) {
    uint64_t closed_ns = zmq->peers[rank].route_closed_ns;
    if (closed_ns > 0 && mfab_zmq_is_settled(group, rank) &&
        mfab_clock_ns() - closed_ns > BOTH_CLOSE_WITHIN_NS)
      end_call(zmq, rank);
  }
  for (;;) {
    mfab_call_event_t event;
    mfab_status_t status = mfab_sockets_next_event(&zmq->sockets, zmq->endpoints, group->size, &event);
    if (status == MFAB_OK)
      status = mfab_zmq_receive(group, SIZE_MAX);
    if (status == MFAB_OK)
      status = mfab_zmq_hear_callers(group);
    if (status != MFAB_OK)
      return status;
    if (!mfab_zmq_is_settled(group, event.peer))
      mfab_zmq_take_event(&zmq->peers[event.peer], event.connected);
    else if (!event.connected)
      end_call(zmq, event.peer);
  }
}

static mfab_status_t send_by_call(mfab_group_t *group, int rank, uint8_t type, const void *body,
                                  size_t bytes) {
  mfab_route_t route = mfab_zmq_route_of_call(group, rank);
  return mfab_frame_send(group->zmq->sockets.caller, &route, type, body, bytes);
}

static void make_outsider(mfab_zmq_peer_t *peer) {
  peer->route = (mfab_route_t){0};
  peer->route_closed_ns = peer->lease_ns = 0;
  peer->shunned = peer->accused = peer->is_gone = false;
  peer->beat = (mfab_beat_t){0};
}

/* If only one connection broke, the rank lives, and must not go on as if it were a member. */
mfab_status_t mfab_zmq_expel(mfab_group_t *group, int rank) {
  bool knew_of_closed_route = group->zmq->peers[rank].route_closed_ns > 0;
  mfab_status_t status = knew_of_closed_route ? send_by_call(group, rank, MFAB_FRAME_EXPULSION, NULL, 0)
                                              : mfab_zmq_send(group, rank, MFAB_FRAME_EXPULSION, NULL, 0);
  if (group->view)
    make_outsider(&group->zmq->peers[rank]);
  return status < 0 ? status : mfab_zmq_hang_up(group, rank);
}

static mfab_status_t say_to_all(mfab_group_t *group, uint8_t type) {
  mfab_status_t status = MFAB_OK;
  group->zmq->has_parted = group->view != NULL;
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    if (rank != group->rank && !group->members[rank].unreachable)
      status = mfab_zmq_send(group, rank, type, NULL, 0);
  return status;
}

/* The abort itself may wait behind parcels for longer than this rank will. So the last words also go against
 * the traffic, where nothing is queued. The group keeps its first error. */
void mfab_zmq_flush(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  if (!zmq->sockets.context || zmq->guard.inherited)
    return;
  if (group->view &&
      !group->stops_all) { /* no new life gets the address while this one has the peers' memory */
    if (!zmq->has_parted)
      (void)say_to_all(group, MFAB_FRAME_FAILURE); /* a peer that is not told meets the deadline */
    return;
  }
  size_t length = strnlen(group->failure_text, MFAB_MOST_GREETING_BYTES / 2);
  for (int rank = 0; !zmq->expelled && rank < group->size; rank++) {
    if (zmq->peers[rank].state != MFAB_CALL_WELCOMED)
      continue;
    (void)send_by_call(group, rank, MFAB_FRAME_LAST_WORDS, group->failure_text, length);
    (void)mfab_zmq_send(group, rank, MFAB_FRAME_LAST_WORDS, group->failure_text, length);
  }
  (void)mfab_sockets_close(&zmq->sockets, MFAB_LINGER_MS);
}

/* -1 once every peer is closing too, or gone. */
static int find_open_peer(const mfab_group_t *group) {
  for (int rank = 0; rank < group->size; rank++)
    if (group->zmq->peers[rank].state == MFAB_CALL_WELCOMED && !group->members[rank].unreachable)
      return rank;
  return -1;
}

/* A peer that is closing needs nothing more. ZeroMQ's own linger will not do, since it sits out its whole
 * time for a message to a peer that has gone. */
mfab_status_t mfab_zmq_take_leave(mfab_group_t *group) {
  mfab_status_t status = say_to_all(group, MFAB_FRAME_FAREWELL);
  mfab_deadline_t deadline =
      mfab_deadline_after(group->view ? (double)group->evict_ns / 1e9 : group->timeout_s);
  while (status >= 0 && find_open_peer(group) >= 0) {
    char what[32];
    (void)snprintf(what, sizeof what, "for rank %d to close", find_open_peer(group));
    status = mfab_deadline_pause(&deadline) ? group->carrier->poll(group) : mfab_fail_wait(&deadline, what);
  }
  if (group->view && status == MFAB_ERR_TIMEOUT) /* the others will evict a rank that is so silent */
    return MFAB_OK;
  return status < 0 ? status : MFAB_OK;
}
