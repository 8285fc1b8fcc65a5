/* The wait for all ranks. They may start in any order, and start again, until the deadline. */
#include "transport/group/zmq/carrier_state.h"

#include <stdio.h>
#include <string.h>

enum { TRY_AGAIN_NS = 100000000, FIRST_RING_NS = 2000000000, MOST_DOUBLINGS = 3, MOST_NAMED_RANKS = 8 };

static int find_holder(const mfab_group_t *group, int rank, const mfab_endpoint_t *endpoint) {
  for (int other = 0; other < group->size; other++)
    if (other != rank && strcmp(group->zmq->endpoints[other].text, endpoint->text) == 0)
      return other;
  return -1;
}

/* These two give MFAB_EMPTY while the rank has no endpoint. A name may appear only when its host starts. */
static mfab_status_t resolve(mfab_group_t *group, int rank) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_status_t status = mfab_address_resolve(&zmq->roster.addresses[rank], &zmq->endpoints[rank]);
  if (status == MFAB_ERR_UNAVAILABLE) {
    (void)snprintf(zmq->peers[rank].trouble, sizeof zmq->peers[rank].trouble, "%s", mfab_last_error());
    return MFAB_EMPTY;
  }
  int other = status < 0 ? -1 : find_holder(group, rank, &zmq->endpoints[rank]);
  if (other < 0)
    return status;
  return mfab_fail(MFAB_ERR_ARGUMENT, "rank %d and rank %d have one address, %s", other, rank,
                   zmq->endpoints[rank].text);
}

/* No answer of a name server stops a job that runs, or keeps it waiting. An absent rank's address may have
 * gone to another. */
static mfab_status_t resolve_aside(mfab_group_t *group, int rank) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_endpoint_t found;
  if (!mfab_lookup_renew(&zmq->peers[rank].lookup, &zmq->roster.addresses[rank], &found))
    return zmq->endpoints[rank].bytes > 0 ? MFAB_OK : MFAB_EMPTY;
  int other = find_holder(group, rank, &found);
  if (other >= 0 && !group->members[other].lost)
    return MFAB_EMPTY;
  mfab_status_t status = other >= 0 ? mfab_zmq_hang_up(group, other) : MFAB_OK;
  if (other >= 0)
    zmq->endpoints[other] = (mfab_endpoint_t){0};
  zmq->endpoints[rank] = found;
  return status;
}

/* ZeroMQ would never look a name up again, and gives up on a port that once spoke another protocol. So a call
 * that stays unconnected is made afresh, less and less often, since a handshake may be slow. */
static mfab_status_t call(mfab_group_t *group, int rank) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_zmq_peer_t *peer = &zmq->peers[rank];
  mfab_status_t status = peer->state == MFAB_CALL_NONE ? MFAB_OK : mfab_zmq_hang_up(group, rank);
  if (status >= 0)
    status = (zmq->joined ? resolve_aside : resolve)(group, rank);
  if (status == MFAB_EMPTY) {
    peer->next_try_ns = mfab_clock_ns() + TRY_AGAIN_NS;
    return MFAB_OK;
  }
  mfab_route_t route = mfab_zmq_route_of_call(group, rank);
  if (status >= 0)
    status = mfab_sockets_call(&zmq->sockets, &zmq->endpoints[rank], &route);
  peer->state = MFAB_CALL_RINGING;
  uint32_t doublings = group->view ? 0 : peer->calls < MOST_DOUBLINGS ? peer->calls : MOST_DOUBLINGS;
  peer->next_try_ns = mfab_clock_ns() + ((uint64_t)FIRST_RING_NS << doublings);
  return status;
}

/* Only a call that is connected greets, and none is hung up for an event. So a peer never counts on a
 * connection that this rank has dropped. */
static mfab_status_t greet(mfab_group_t *group, int rank) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_route_t route = mfab_zmq_route_of_call(group, rank);
  mfab_greeting_t greeting = {zmq->incarnation, group->rank, rank, group->size, zmq->peers[rank].calls};
  zmq->peers[rank].next_try_ns = mfab_clock_ns() + TRY_AGAIN_NS;
  return mfab_frame_send(zmq->sockets.caller, &route, MFAB_FRAME_GREETING, &greeting, sizeof greeting);
}

void mfab_zmq_take_event(mfab_zmq_peer_t *peer, bool connected) {
  if (peer->state == MFAB_CALL_NONE || peer->state == MFAB_CALL_LEFT)
    return;
  if (!connected && (peer->state == MFAB_CALL_WELCOMED || !peer->connected))
    (void)snprintf(peer->trouble, sizeof peer->trouble, "%s",
                   peer->connected ? "it came, and has gone again"
                                   : "it hangs up, so it may have another secret");
  peer->state = MFAB_CALL_RINGING;
  peer->connected = connected;
  peer->has_beat = false;
  peer->next_try_ns = connected ? 0 : mfab_clock_ns() + FIRST_RING_NS;
}

/* TCP would try a connection across a mended cut only after ever longer pauses, so a silent one is replaced.
 */
static mfab_status_t drop_if_silent(mfab_group_t *group, int rank, uint64_t now_ns) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  uint64_t *heard_ns = &group->members[rank].heard_ns;
  if (peer->heard || !peer->connected)
    *heard_ns = now_ns;
  peer->heard = false;
  return now_ns < *heard_ns + group->evict_ns ? MFAB_OK : mfab_zmq_hang_up(group, rank);
}

mfab_status_t mfab_zmq_call_outsiders(mfab_group_t *group) {
  uint64_t now_ns = mfab_clock_ns();
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < group->size; rank++) {
    const mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
    if (rank == group->rank || mfab_zmq_is_settled(group, rank))
      continue;
    if (group->view)
      status = drop_if_silent(group, rank, now_ns);
    if (status >= 0 && peer->state < MFAB_CALL_WELCOMED && now_ns >= peer->next_try_ns)
      status = peer->connected ? greet(group, rank) : call(group, rank);
  }
  return status;
}

/* The last look is for events, so that none is left that is older than a welcome. */
static mfab_status_t take_turn(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_status_t status = mfab_zmq_hear_callers(group);
  if (status >= 0)
    status = mfab_zmq_receive(group, SIZE_MAX);
  while (status == MFAB_OK) {
    mfab_call_event_t event;
    status = mfab_sockets_next_event(&zmq->sockets, zmq->endpoints, group->size, &event);
    if (status == MFAB_OK)
      status = mfab_zmq_receive(group, SIZE_MAX);
    if (status == MFAB_OK)
      mfab_zmq_take_event(&zmq->peers[event.peer], event.connected);
  }
  return status < 0 ? status : mfab_zmq_call_outsiders(group);
}

bool mfab_zmq_is_connected(const mfab_group_t *group, int rank) {
  const mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  return rank == group->rank || (peer->state >= MFAB_CALL_WELCOMED && peer->route.length > 0 &&
                                 peer->called_incarnation == peer->calling_incarnation);
}

static bool have_all_joined(const mfab_group_t *group) {
  for (int rank = 0; rank < group->size; rank++)
    if (!mfab_zmq_is_connected(group, rank))
      return false;
  return true;
}

static const char *trouble_with(const mfab_zmq_peer_t *peer) {
  if (*peer->trouble)
    return peer->trouble;
  if (peer->state >= MFAB_CALL_WELCOMED)
    return peer->route.length > 0 ? "two processes have that rank, so it is doubled"
                                  : "it answers, but has not reached this rank";
  return peer->route.length > 0 ? "it has reached this rank, but does not answer" : "no answer";
}

/* A rank that came may have left only because it too was waiting. So those that never came are named first.
 */
static void describe_missing(const mfab_group_t *group, char *text, size_t bytes) {
  const mfab_zmq_carrier_t *zmq = group->zmq;
  int named = 0;
  for (int turn = 0; turn < 2 * group->size; turn++) {
    int rank = turn % group->size;
    bool came = zmq->peers[rank].route.length > 0;
    if (mfab_zmq_is_connected(group, rank) || came != (turn >= group->size) || named++ >= MOST_NAMED_RANKS)
      continue;
    char address[MFAB_ADDRESS_TEXT_BYTES];
    bool is_local = *zmq->roster.addresses[rank].host == '@';
    (void)snprintf(text + strlen(text), bytes - strlen(text), "%s rank %d%s%s (%s)", named > 1 ? "," : "for",
                   rank, is_local ? "" : " at ",
                   is_local ? "" : mfab_address_text(&zmq->roster.addresses[rank], address),
                   trouble_with(&zmq->peers[rank]));
  }
  (void)snprintf(text + strlen(text), bytes - strlen(text), "%s to join",
                 named > MOST_NAMED_RANKS ? " and more"
                 : named == 0             ? "for the ranks"
                                          : "");
}

static bool is_hidden_by_loopback(const mfab_group_t *group) {
  const mfab_endpoint_t *endpoints = group->zmq->endpoints;
  for (int rank = 0; rank < group->size; rank++)
    if (endpoints[rank].bytes > 0 && !mfab_endpoint_is_loopback(&endpoints[rank]))
      return mfab_endpoint_is_loopback(&endpoints[group->rank]);
  return false;
}

static mfab_status_t fail_to_join(const mfab_group_t *group, const mfab_deadline_t *deadline) {
  char text[MFAB_ERROR_TEXT_BYTES] = "";
  describe_missing(group, text, sizeof text);
  mfab_status_t status = mfab_fail_wait(deadline, text);
  if (!is_hidden_by_loopback(group))
    return status;
  return mfab_fail(status, "%s. This rank listens at %s, which no other host can reach", mfab_last_error(),
                   group->zmq->endpoints[group->rank].text);
}

mfab_status_t mfab_zmq_await_peers(mfab_group_t *group) {
  mfab_deadline_t deadline = mfab_deadline_after(group->timeout_s);
  group->zmq->stirred_ns = deadline.start_ns;
  for (;;) {
    mfab_status_t status = take_turn(group);
    if (status >= 0 && group->view)
      status = mfab_entry_look_for_job(group, mfab_clock_ns());
    else if (status >= 0)
      status = have_all_joined(group) ? MFAB_OK : MFAB_EMPTY;
    if (status != MFAB_EMPTY)
      return status;
    if (!mfab_deadline_pause(&deadline))
      return fail_to_join(group, &deadline);
  }
}
