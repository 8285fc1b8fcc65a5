/* A group's bytes by ZeroMQ. A call that ends without a farewell is a death. Silence is none. */
#include "transport/group/zmq/carrier_state.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

enum {
  FRAMES_PER_CALL = 256,
  LOOK_EVERY_NS = 2000000,
  PARCEL_BYTES = 256 << 10, /* each is encrypted whole, so small ones keep both ends busy */
  LAST_WORDS_MS = 1000,
  SPARE_FILES = 64,
};

/* A rank's death shows on this rank's own call, so a send to a closed one is only dropped. */
static mfab_status_t send_frame(mfab_group_t *group, int peer, uint8_t type, const void *body, size_t bytes) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_status_t status = zmq->sockets.listener ? mfab_frame_send(zmq->sockets.listener,
                                                                 &zmq->peers[peer].route, type, body, bytes)
                                               : MFAB_OK;
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t send_load(mfab_group_t *group, int peer, mfab_load_t load, const void *from,
                               size_t bytes, mfab_transfer_t *transfer) {
  *transfer = (mfab_transfer_t){0};
  return send_frame(group, peer, (uint8_t)load, from, bytes);
}

static mfab_status_t receive_parcel(mfab_group_t *group, int peer, mfab_transfer_t *transfer) {
  (void)group;
  (void)peer;
  transfer->pending = true;
  return MFAB_OK;
}

static mfab_status_t test(mfab_group_t *group, int peer, mfab_transfer_t *transfer) {
  mfab_parcel_t *parcel = STAILQ_FIRST(&group->zmq->peers[peer].parcels);
  if (!parcel)
    return MFAB_OK;
  size_t bytes = mfab_zmq.zmq_msg_size(&parcel->message) - 1;
  if (bytes > transfer->bytes)
    return mfab_fail_malformed(peer, "a parcel is longer than it announced");
  memcpy(transfer->place, (const char *)mfab_zmq.zmq_msg_data(&parcel->message) + 1, bytes);
  transfer->bytes = bytes;
  transfer->pending = false;
  mfab_zmq_drop_parcel(&group->zmq->peers[peer]);
  return MFAB_OK;
}

static mfab_status_t abandon(mfab_group_t *group, int peer, mfab_transfer_t *transfer) {
  (void)group;
  (void)peer;
  transfer->pending = false;
  return MFAB_OK;
}

/* A call's end was seen in the last poll, so its last messages have been delivered since, an abort among
 * them.
 */
static mfab_status_t find_deaths(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  if (!zmq->has_ended_calls)
    return MFAB_EMPTY;
  zmq->has_ended_calls = false;
  for (int rank = 0; rank < group->size; rank++)
    group->members[rank].unreachable |= zmq->peers[rank].state == MFAB_CALL_ENDED;
  return MFAB_OK;
}

static mfab_status_t notice_ended_calls(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  for (;;) {
    int rank = 0;
    mfab_status_t status = mfab_sockets_next_ended(&zmq->sockets, zmq->endpoints, group->size, &rank);
    if (status == MFAB_OK)
      status = mfab_zmq_receive(group, SIZE_MAX);
    if (status != MFAB_OK)
      return status;
    if (zmq->peers[rank].state == MFAB_CALL_WELCOMED) {
      zmq->peers[rank].state = MFAB_CALL_ENDED;
      zmq->has_ended_calls = true;
    }
  }
}

static mfab_status_t poll_sockets(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_status_t status = mfab_zmq_receive(group, FRAMES_PER_CALL);
  uint64_t now_ns = mfab_clock_ns();
  if (status < 0 || now_ns < zmq->next_look_ns)
    return status;
  zmq->next_look_ns = now_ns + LOOK_EVERY_NS;
  status = mfab_zmq_greet_callers(group);
  return status < 0 ? status : notice_ended_calls(group);
}

/* If only one connection broke, the rank lives, and must not go on as if it were a member. */
static mfab_status_t expel(mfab_group_t *group, int rank) {
  mfab_status_t status = send_frame(group, rank, MFAB_FRAME_EXPULSION, NULL, 0);
  return status < 0 ? status : mfab_zmq_hang_up(group, rank);
}

static mfab_status_t say_farewell(mfab_group_t *group) {
  mfab_status_t status = MFAB_OK;
  for (int rank = 0; status >= 0 && rank < group->size; rank++)
    if (rank != group->rank && !group->members[rank].unreachable)
      status = send_frame(group, rank, MFAB_FRAME_FAREWELL, NULL, 0);
  return status;
}

/* The farewell keeps a peer from taking this rank for dead before it hears the abort of a third. The group
 * keeps its first error. */
static void flush(mfab_group_t *group) {
  if (!group->zmq->expelled)
    (void)say_farewell(group);
  (void)mfab_sockets_close(&group->zmq->sockets, LAST_WORDS_MS);
}

static mfab_status_t free_carrier(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_status_t status = mfab_sockets_close(&zmq->sockets, 0);
  for (int rank = 0; zmq->peers && rank < group->size; rank++)
    status = mfab_first_error(status, mfab_zmq_hang_up(group, rank));
  mfab_fork_guard_remove(&zmq->guard);
  mfab_roster_free(&zmq->roster);
  free(zmq->endpoints);
  free(zmq->peers);
  free(zmq);
  group->zmq = NULL;
  return status;
}

/* -1 once every peer is closing too, or gone. */
static int find_open_peer(const mfab_group_t *group) {
  for (int rank = 0; rank < group->size; rank++)
    if (group->zmq->peers[rank].state == MFAB_CALL_WELCOMED)
      return rank;
  return -1;
}

/* A peer that is closing needs nothing more. ZeroMQ's own linger will not do, since it sits out its whole
 * time for a message to a peer that has gone. */
static mfab_status_t take_leave(mfab_group_t *group) {
  mfab_status_t status = say_farewell(group);
  mfab_deadline_t deadline = mfab_deadline_after(group->timeout_s);
  while (status >= 0 && find_open_peer(group) >= 0) {
    char what[32];
    (void)snprintf(what, sizeof what, "for rank %d to close", find_open_peer(group));
    status = mfab_deadline_pause(&deadline) ? poll_sockets(group) : mfab_fail_wait(&deadline, what);
  }
  return status < 0 ? status : MFAB_OK;
}

static mfab_status_t close_carrier(mfab_group_t *group) {
  mfab_status_t status = group->failure < 0 ? MFAB_OK : take_leave(group);
  return mfab_first_error(status, free_carrier(group));
}

static const mfab_carrier_t carrier = {.most_parcel_bytes = PARCEL_BYTES,
                                       .send = send_load,
                                       .receive = receive_parcel,
                                       .test = test,
                                       .abandon = abandon,
                                       .find_deaths = find_deaths,
                                       .poll = poll_sockets,
                                       .expel = expel,
                                       .flush = flush,
                                       .close = close_carrier};

/* Without files ZeroMQ would only try again, until the deadline. */
static mfab_status_t require_files(int ranks) {
  struct rlimit limit;
  int needed = 2 * ranks + SPARE_FILES;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
    return mfab_fail_system("getrlimit");
  if (limit.rlim_cur < (rlim_t)needed)
    return mfab_fail(MFAB_ERR_LIMIT,
                     "%d ranks need %d open files each, and the limit is %d; raise it by ulimit -n", ranks,
                     needed, (int)limit.rlim_cur);
  return MFAB_OK;
}

static mfab_status_t connect_ranks(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  mfab_roster_t *roster = &zmq->roster;
  zmq->endpoints = calloc((size_t)group->size, sizeof *zmq->endpoints);
  zmq->peers = calloc((size_t)group->size, sizeof *zmq->peers);
  if (!zmq->endpoints || !zmq->peers)
    return mfab_fail_memory("a group");
  for (int rank = 0; rank < group->size; rank++)
    STAILQ_INIT(&zmq->peers[rank].parcels);
  mfab_endpoint_t *own = &zmq->endpoints[group->rank];
  mfab_status_t status = require_files(group->size);
  if (status >= 0)
    status = mfab_random_bytes(&zmq->incarnation, sizeof zmq->incarnation);
  if (status >= 0)
    status = mfab_address_resolve(&roster->addresses[group->rank], own);
  if (status >= 0)
    status = mfab_fork_guard_add(&zmq->guard, zmq->endpoints, group->size);
  if (status >= 0)
    status = mfab_sockets_open(&zmq->sockets, &roster->keys, own, &roster->listener,
                               (int64_t)MFAB_MOST_BODY_BYTES + MFAB_MOST_GREETING_BYTES);
  return status < 0 ? status : mfab_zmq_await_peers(group);
}

mfab_status_t mfab_zmq_join(mfab_group_t *group, const mfab_group_options_t *options) {
  mfab_zmq_carrier_t *zmq = group->zmq = calloc(1, sizeof *zmq);
  if (!zmq)
    return mfab_fail_memory("a group");
  mfab_status_t status = mfab_roster_make(options, &zmq->roster);
  if (status >= 0) {
    group->rank = zmq->roster.rank;
    group->size = zmq->roster.ranks;
    status = mfab_group_make_members(group);
  }
  if (status >= 0 && group->size > 1)
    status = connect_ranks(group);
  if (status < 0 || group->size == 1)
    return mfab_first_error(status, free_carrier(group));
  zmq->joined = true;
  group->carrier = &carrier;
  group->tolerates_loss = true;
  return MFAB_OK;
}
