/* What comes by this rank's calls, and what comes to its listener. */
#include "transport/group/zmq/carrier_state.h"

#include <stdio.h>
#include <string.h>

enum { GREETINGS_PER_CALL = 2 * MFAB_MAX_RANKS };

/* ZeroMQ keeps the routing ids that start with a zero for itself. */
typedef struct call_id {
  char mark[4];
  int32_t rank;
  uint32_t call;
} call_id_t;

mfab_route_t mfab_zmq_route_of_call(const mfab_group_t *group, int rank) {
  call_id_t id = {"mfb", rank, group->zmq->peers[rank].calls};
  mfab_route_t route = {.length = sizeof id};
  memcpy(route.bytes, &id, sizeof id);
  return route;
}

/* -1 for a call that has been hung up. */
static int rank_of_call(const mfab_group_t *group, const mfab_route_t *route) {
  call_id_t id;
  memcpy(&id, route->bytes, sizeof id);
  if (route->length != sizeof id || id.rank < 0 || id.rank >= group->size)
    return -1;
  const mfab_zmq_peer_t *peer = &group->zmq->peers[id.rank];
  return id.call == peer->calls ? id.rank : -1;
}

void mfab_zmq_drop_parcel(mfab_zmq_peer_t *peer) {
  mfab_parcel_t *oldest = STAILQ_FIRST(&peer->parcels);
  STAILQ_REMOVE_HEAD(&peer->parcels, link);
  (void)mfab_zmq.zmq_msg_close(&oldest->message); /* fails only for what is no message */
  free(oldest);
}

mfab_status_t mfab_zmq_send(mfab_group_t *group, int rank, uint8_t type, const void *body, size_t bytes) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_zmq_peer_t *peer = &zmq->peers[rank];
  if (!zmq->sockets.listener || zmq->guard.inherited)
    return MFAB_OK;
  mfab_status_t status = mfab_frame_send(zmq->sockets.listener, &peer->route, type, body, bytes);
  if (status == MFAB_EMPTY && peer->route_closed_ns == 0) {
    peer->route_closed_ns = mfab_clock_ns();
    zmq->has_closed_routes = true;
  }
  return status < 0 ? status : MFAB_OK;
}

mfab_status_t mfab_zmq_hang_up(mfab_group_t *group, int rank) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_zmq_peer_t *peer = &zmq->peers[rank];
  bool is_open = peer->state != MFAB_CALL_NONE && zmq->sockets.caller;
  peer->state = MFAB_CALL_NONE;
  peer->calls++;
  peer->connected = peer->has_beat = false;
  peer->next_try_ns = 0;
  free(peer->last_words);
  peer->last_words = NULL;
  while (!STAILQ_EMPTY(&peer->parcels))
    mfab_zmq_drop_parcel(peer);
  return is_open ? mfab_sockets_hang_up(&zmq->sockets, &zmq->endpoints[rank]) : MFAB_OK;
}

static void forget_incarnation(mfab_group_t *group, int rank) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  free(peer->last_words);
  peer->last_words = NULL;
  peer->has_beat = false;
  peer->probe.started_ns = 0; /* the new process needs a lifeline */
  for (mfab_message_t *next, *message = TAILQ_FIRST(&group->arriving); message; message = next) {
    next = TAILQ_NEXT(message, link);
    if (message->peer == rank) {
      TAILQ_REMOVE(&group->arriving, message, link);
      TAILQ_INSERT_HEAD(&group->spare, message, link);
    }
  }
}

/* A peer may welcome a call more than once. Until all have joined, it may be another process each time. */
static mfab_status_t take_welcome(mfab_group_t *group, int rank, const mfab_frame_in_t *frame) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  if (frame->bytes != sizeof peer->called_incarnation)
    return group->zmq->joined && group->members[rank].lost
               ? MFAB_OK
               : mfab_fail_malformed(rank, "its welcome has the wrong length");
  if (mfab_zmq_is_settled(group, rank))
    return MFAB_OK;
  if (memcmp(&peer->called_incarnation, frame->body, frame->bytes) != 0)
    forget_incarnation(group, rank);
  memcpy(&peer->called_incarnation, frame->body, frame->bytes);
  peer->state = MFAB_CALL_WELCOMED;
  *peer->trouble = '\0';
  return MFAB_OK;
}

static mfab_status_t take_refusal(mfab_zmq_peer_t *peer, const mfab_frame_in_t *frame) {
  int length = frame->bytes < sizeof peer->trouble ? (int)frame->bytes : (int)sizeof peer->trouble;
  (void)snprintf(peer->trouble, sizeof peer->trouble, "%.*s", length, (const char *)frame->body);
  return MFAB_OK;
}

static mfab_status_t take_last_words(mfab_zmq_peer_t *peer, const mfab_frame_in_t *frame) {
  free(peer->last_words);
  peer->last_words = strndup((const char *)frame->body, frame->bytes);
  return peer->last_words ? MFAB_OK : mfab_fail_memory("a message");
}

/* The others go on, so this rank must not abort them. */
static mfab_status_t take_expulsion(mfab_group_t *group, int rank) {
  if (group->zmq->has_parted) {
    group->zmq->peers[rank].state = MFAB_CALL_LEFT;
    return MFAB_OK;
  }
  group->zmq->expelled = true;
  if (group->view)
    return mfab_group_stop(group,
                           mfab_fail(MFAB_ERR_EVICTED, "rank %d says that this rank has been evicted", rank));
  mfab_fail(MFAB_ERR_PEER, "rank %d takes this rank for dead, because a connection to it has closed", rank);
  return mfab_group_stop(group, MFAB_ERR_PEER);
}

static mfab_status_t take_message(mfab_group_t *group, int rank, const mfab_frame_in_t *frame) {
  mfab_message_t *message = mfab_message_arrive(group, rank, frame->bytes);
  if (!message)
    return mfab_fail_memory("a message");
  memcpy(message->header, frame->body, frame->bytes);
  return MFAB_OK;
}

static mfab_status_t take_parcel(mfab_zmq_peer_t *peer, mfab_frame_in_t *frame) {
  mfab_parcel_t *parcel = malloc(sizeof *parcel);
  if (!parcel)
    return mfab_fail_memory("a parcel");
  (void)mfab_zmq.zmq_msg_init(&parcel->message);                  /* cannot fail */
  (void)mfab_zmq.zmq_msg_move(&parcel->message, &frame->message); /* fails only for what is no message */
  STAILQ_INSERT_TAIL(&peer->parcels, parcel, link);
  return MFAB_OK;
}

static mfab_status_t take_frame(mfab_group_t *group, int rank, mfab_frame_in_t *frame) {
  mfab_zmq_peer_t *peer = &group->zmq->peers[rank];
  bool is_for_members =
      frame->type == 0 || (frame->type >= MFAB_FRAME_FAREWELL && frame->type != MFAB_FRAME_BEAT);
  if (peer->shunned || (group->view && is_for_members && !mfab_zmq_is_settled(group, rank)))
    return MFAB_OK;
  peer->heard = true;
  switch (frame->type) {
  case MFAB_LOAD_MESSAGE:
    return take_message(group, rank, frame);
  case MFAB_LOAD_PARCEL:
    return take_parcel(peer, frame);
  case MFAB_FRAME_WELCOME:
    return take_welcome(group, rank, frame);
  case MFAB_FRAME_REFUSAL:
    group->zmq->stirred_ns = mfab_clock_ns();
    return take_refusal(peer, frame);
  case MFAB_FRAME_BEAT:
    return mfab_beat_take(group, rank, frame);
  case MFAB_FRAME_FAREWELL:
  case MFAB_FRAME_FAILURE:
    peer->has_failed = frame->type == MFAB_FRAME_FAILURE;
    peer->state = MFAB_CALL_LEFT;
    return MFAB_OK;
  case MFAB_FRAME_EXPULSION:
    return take_expulsion(group, rank);
  case MFAB_FRAME_LAST_WORDS:
    return take_last_words(peer, frame);
  default:
    return mfab_fail_malformed(rank, "a frame has no known type");
  }
}

mfab_status_t mfab_zmq_receive(mfab_group_t *group, size_t most) {
  mfab_status_t status = MFAB_OK;
  for (size_t taken = 0; status >= 0 && taken < most; taken++) {
    mfab_frame_in_t frame;
    status = mfab_frame_receive(group->zmq->sockets.caller, &frame);
    if (status != MFAB_OK)
      break;
    int rank = rank_of_call(group, &frame.route);
    if (rank >= 0)
      status = take_frame(group, rank, &frame);
    mfab_frame_release(&frame);
    group->movements++;
  }
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t welcome(mfab_zmq_carrier_t *zmq, const mfab_route_t *route) {
  return mfab_frame_send(zmq->sockets.listener, route, MFAB_FRAME_WELCOME, &zmq->incarnation,
                         sizeof zmq->incarnation);
}

static bool is_same_route(const mfab_route_t *a, const mfab_route_t *b) {
  return memcmp(a, b, sizeof *a) == 0;
}

/* Until all have joined, a rank may go and come again. A send to its old call shows whether that is gone. */
static mfab_status_t check_vacant(mfab_group_t *group, const mfab_greeting_t *greeting,
                                  const mfab_route_t *route) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_zmq_peer_t *peer = &zmq->peers[greeting->from];
  if (is_same_route(&peer->route, route))
    return MFAB_OK;
  if (mfab_zmq_is_settled(group, greeting->from)) {
    peer->is_gone |= peer->state == MFAB_CALL_ENDED && greeting->incarnation != peer->calling_incarnation;
    return MFAB_FULL;
  }
  if (group->view || peer->route.length == 0 || peer->calling_incarnation == greeting->incarnation)
    return MFAB_OK;
  mfab_status_t sent = welcome(zmq, &peer->route);
  return sent == MFAB_OK ? MFAB_FULL : sent == MFAB_EMPTY ? MFAB_OK : sent;
}

/* Leaves `why` empty for a rank that may join. */
static mfab_status_t judge(mfab_group_t *group, const mfab_greeting_t *greeting, const mfab_route_t *route,
                           char *why, size_t bytes) {
  mfab_status_t status = MFAB_OK;
  if (greeting->ranks != group->size)
    (void)snprintf(why, bytes, "it has %d ranks, and this rank %d", group->size, greeting->ranks);
  else if (greeting->to != group->rank || greeting->from < 0 || greeting->from >= group->size ||
           greeting->from == group->rank)
    (void)snprintf(why, bytes, "rank %d listens there, so the lists of peers differ", group->rank);
  else
    status = check_vacant(group, greeting, route);
  if (status == MFAB_FULL)
    (void)snprintf(why, bytes,
                   group->members[greeting->from].lost ? "it has lost rank %d, which cannot come back"
                                                       : "it has a rank %d already, so that is doubled",
                   greeting->from);
  return status;
}

/* This rank's own call may lead to a process that vanished with its host. */
static mfab_status_t call_back(mfab_group_t *group, const mfab_greeting_t *greeting) {
  const mfab_zmq_peer_t *peer = &group->zmq->peers[greeting->from];
  bool is_stale = peer->state == MFAB_CALL_WELCOMED && peer->called_incarnation != greeting->incarnation;
  return is_stale ? mfab_zmq_hang_up(group, greeting->from) : MFAB_OK;
}

static mfab_status_t answer_greeting(mfab_group_t *group, const mfab_frame_in_t *frame) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_greeting_t greeting;
  char why[96] = "";
  memcpy(&greeting, frame->body, sizeof greeting);
  mfab_status_t status = judge(group, &greeting, &frame->route, why, sizeof why);
  if (status < 0)
    return status;
  if (*why)
    return mfab_frame_send(zmq->sockets.listener, &frame->route, MFAB_FRAME_REFUSAL, why, strlen(why));
  mfab_zmq_peer_t *peer = &zmq->peers[greeting.from];
  bool is_known = peer->calling_incarnation == greeting.incarnation;
  if (group->view && is_known && greeting.call < peer->its_call) /* it lingered on a call that was hung up */
    return MFAB_OK;
  if (group->view && !is_same_route(&peer->route, &frame->route))
    status = call_back(group, &greeting);
  peer->route = frame->route;
  peer->route_closed_ns = 0;
  peer->calling_incarnation = greeting.incarnation;
  peer->its_call = greeting.call;
  zmq->stirred_ns = mfab_clock_ns();
  zmq->next_beat_ns = 0;
  return status < 0 ? status : welcome(zmq, &frame->route);
}

static mfab_status_t hear_caller(mfab_group_t *group, mfab_frame_in_t *frame) {
  if (frame->type == MFAB_FRAME_GREETING && frame->bytes == sizeof(mfab_greeting_t))
    return answer_greeting(group, frame);
  bool is_parting = frame->type == MFAB_FRAME_EXPULSION || frame->type == MFAB_FRAME_LAST_WORDS;
  for (int rank = 0; is_parting && rank < group->size; rank++)
    if (is_same_route(&group->zmq->peers[rank].route, &frame->route) && !group->members[rank].lost)
      return take_frame(group, rank, frame);
  return MFAB_OK;
}

mfab_status_t mfab_zmq_hear_callers(mfab_group_t *group) {
  mfab_status_t status = mfab_sockets_check_keys(&group->zmq->sockets);
  for (int taken = 0; status >= 0 && taken < GREETINGS_PER_CALL; taken++) {
    mfab_frame_in_t frame;
    status = mfab_frame_receive(group->zmq->sockets.listener, &frame);
    if (status != MFAB_OK)
      break;
    status = hear_caller(group, &frame);
    mfab_frame_release(&frame);
  }
  return status < 0 ? status : MFAB_OK;
}
