/* A group's bytes by ZeroMQ. */
#include "transport/group/zmq/carrier_state.h"

#include <string.h>
#include <sys/resource.h>

enum {
  FRAMES_PER_CALL = 256,
  PARCEL_BYTES = 256 << 10, /* each is encrypted whole, so small ones keep both ends busy */
  SPARE_FILES = 64,
};

static mfab_status_t send_load(mfab_group_t *group, int peer, mfab_load_t load, const void *from,
                               size_t bytes, mfab_transfer_t *transfer) {
  *transfer = (mfab_transfer_t){0};
  return mfab_zmq_send(group, peer, (uint8_t)load, from, bytes);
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

static mfab_status_t poll_sockets(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  if (zmq->guard.inherited)
    return mfab_fail(MFAB_ERR_STATE, "the child of a fork cannot use its parent's fabric");
  mfab_status_t status = mfab_zmq_receive(group, FRAMES_PER_CALL);
  uint64_t now_ns = mfab_clock_ns();
  if (group->holds) /* the beats that have just come may renew its leases */
    group->holds = mfab_zmq_is_in_doubt(group, now_ns);
  if (status < 0 || now_ns < zmq->next_look_ns)
    return status;
  zmq->next_look_ns = now_ns + MFAB_LOOK_EVERY_NS;
  status = mfab_zmq_hear_callers(group);
  return status < 0 ? status : mfab_zmq_notice_ends(group);
}

static mfab_status_t free_carrier(mfab_group_t *group) {
  mfab_zmq_carrier_t *zmq = group->zmq;
  if (zmq->guard.inherited) /* ZeroMQ's threads are in the parent, so any call on it would hang */
    zmq->sockets = (mfab_sockets_t){0};
  mfab_status_t status = mfab_sockets_close(&zmq->sockets, 0);
  for (int rank = 0; zmq->peers && rank < group->size; rank++) {
    status = mfab_first_error(status, mfab_zmq_hang_up(group, rank));
    mfab_lookup_abandon(zmq->peers[rank].lookup);
    if (!zmq->guard.inherited)
      mfab_probe_close(&zmq->peers[rank].probe);
  }
  mfab_fork_guard_remove(&zmq->guard);
  mfab_roster_free(&zmq->roster);
  free(zmq->endpoints);
  free(zmq->peers);
  free(zmq);
  group->zmq = NULL;
  return status;
}

static mfab_status_t close_carrier(mfab_group_t *group) {
  mfab_status_t status = group->failure < 0 || group->view ? MFAB_OK : mfab_zmq_take_leave(group);
  return mfab_first_error(status, free_carrier(group));
}

static bool share_a_host(const mfab_group_t *group, int rank, int other) {
  const mfab_zmq_carrier_t *zmq = group->zmq;
  const char *host = zmq->roster.addresses[rank].host;
  return *host == '@' || strcmp(host, zmq->roster.addresses[other].host) == 0;
}

static const mfab_carrier_t carrier = {.most_parcel_bytes = PARCEL_BYTES,
                                       .send = send_load,
                                       .receive = receive_parcel,
                                       .test = test,
                                       .abandon = abandon,
                                       .find_deaths = mfab_zmq_find_deaths,
                                       .poll = poll_sockets,
                                       .expel = mfab_zmq_expel,
                                       .flush = mfab_zmq_flush,
                                       .close = close_carrier,
                                       .tend = mfab_zmq_tend,
                                       .is_in_doubt = mfab_zmq_is_in_doubt,
                                       .welcome = mfab_zmq_welcome,
                                       .take_leave = mfab_zmq_take_leave,
                                       .share_a_host = share_a_host};

/* Without files ZeroMQ would only try again, until the deadline. A call, a lifeline and a probe each take one
 * at both ends. */
static mfab_status_t require_files(int ranks, const mfab_endpoint_t *own) {
  struct rlimit limit;
  int needed = (mfab_probe_needs_lifeline(own) ? 6 : 2) * ranks + SPARE_FILES;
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
  mfab_status_t status = mfab_random_bytes(&zmq->incarnation, sizeof zmq->incarnation);
  if (status >= 0 && group->evict_ns > 0)
    status = mfab_view_open(group, zmq->incarnation);
  if (status >= 0)
    status = mfab_address_resolve(&roster->addresses[group->rank], own);
  if (status >= 0)
    status = require_files(group->size, own);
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
