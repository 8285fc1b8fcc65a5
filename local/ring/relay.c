#include "local/ring/relay.h"
#include "local/clock.h"
#include "local/error.h"

#include <stdlib.h>

/* The host cannot see such a kernel's pushes and pops, so it polls, ever more slowly while nothing moves. */
enum { FIRST_PAUSE_NS = 2000, LONGEST_PAUSE_NS = 30000, BUFFER_RECORDS = 8192 };

static const uint64_t still_running = UINT64_MAX;

typedef enum step { RESTING, POPPING, PUSHING } step_t;

typedef struct mfab_relay {
  mfab_pbm_t *whole;
  mfab_pbm_view_t from;
  mfab_pbm_view_t to;
  unsigned char *buffer;
  uint64_t *moved; /* pinned */
  step_t step;
  uint64_t held; /* in the buffer */
  uint64_t pushed;
  uint64_t began_ns;
  uint64_t pause_ns;
  uint64_t drained_ns; /* when the last pop began that left nothing behind */
  uint64_t caught_up_ns;
} relay_t;

static mfab_status_t begin_step(mfab_pbm_t *pbm, relay_t *relay) {
  bool pushes = relay->pushed < relay->held;
  mfab_transfer_t job = {.ring = pushes ? relay->to : relay->from,
                         .buffer = relay->buffer + (pushes ? relay->pushed * pbm->ring.record_bytes : 0),
                         .payload_bytes = pbm->ring.record_bytes,
                         .count = pushes ? relay->held - relay->pushed : BUFFER_RECORDS,
                         .moved = relay->moved};
  *relay->moved = still_running;
  relay->step = pushes ? PUSHING : POPPING;
  relay->began_ns = mfab_clock_ns();
  return pbm->ops->transfer(pbm, &job, pbm->channel_stream);
}

static void end_step(relay_t *relay) {
  uint64_t moved = mfab_load_acquire(relay->moved);
  if (relay->step == RESTING || moved == still_running)
    return;
  if (relay->step == POPPING) {
    relay->held = moved;
    relay->pushed = 0;
    relay->drained_ns = moved < BUFFER_RECORDS ? relay->began_ns : relay->drained_ns;
  } else {
    relay->pushed += moved;
  }
  if (relay->pushed == relay->held)
    relay->caught_up_ns = relay->drained_ns;
  relay->pause_ns = moved > 0 ? 0 : mfab_min(2 * relay->pause_ns + FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
  relay->step = RESTING;
}

static mfab_status_t progress(mfab_pbm_t *pbm, relay_t *relay, uint64_t wanted_ns, uint64_t *caught_up_ns) {
  if (!relay)
    return MFAB_OK;
  bool is_awaited = relay->caught_up_ns < wanted_ns && relay->pushed == relay->held;
  mfab_status_t status = MFAB_OK;
  if (relay->step == RESTING && (is_awaited || mfab_clock_ns() - relay->began_ns >= relay->pause_ns))
    status = begin_step(pbm, relay);
  end_step(relay);
  *caught_up_ns = mfab_min(*caught_up_ns, relay->caught_up_ns);
  return status;
}

mfab_status_t mfab_relays_progress(mfab_pbm_t *pbm, uint64_t wanted_ns, uint64_t *caught_up_ns) {
  *caught_up_ns = UINT64_MAX;
  if (!mfab_has_relays(pbm))
    return MFAB_OK;
  if (pthread_mutex_trylock(&pbm->lock) != 0) {
    *caught_up_ns = 0;
    return MFAB_OK;
  }
  mfab_status_t status = progress(pbm, pbm->relay, wanted_ns, caught_up_ns);
  for (size_t i = 0; status >= 0 && i < MFAB_PBM_MAX_SUBSCRIPTIONS; i++)
    status = progress(pbm, pbm->subscriptions[i].relay, wanted_ns, caught_up_ns);
  pthread_mutex_unlock(&pbm->lock);
  return status;
}

static mfab_status_t free_relay(mfab_pbm_t *pbm, relay_t *relay) {
  mfab_status_t status = relay->whole ? mfab_pbm_destroy(relay->whole) : MFAB_OK;
  status = mfab_first_error(status, mfab_memory_free(pbm->device, MFAB_MEMORY_DEVICE, relay->buffer));
  status = mfab_first_error(status, mfab_memory_free(pbm->device, MFAB_MEMORY_PINNED, relay->moved));
  free(relay);
  return status;
}

mfab_status_t mfab_relay_destroy(mfab_pbm_t *pbm, relay_t *relay) {
  if (!relay)
    return MFAB_OK;
  __atomic_sub_fetch(&pbm->relays, 1, __ATOMIC_RELEASE);
  return free_relay(pbm, relay);
}

static relay_t *create(mfab_pbm_t *pbm, mfab_delivery_t delivery, mfab_subscription_t **reader,
                       mfab_status_t *status) {
  mfab_device_t *device = pbm->device;
  mfab_pbm_options_t options = {sizeof options, pbm->capacity, pbm->ring.record_bytes};
  relay_t *relay = calloc(1, sizeof *relay);
  *status = relay ? mfab_pbm_create(device, &options, &relay->whole) : mfab_fail_memory("a relay");
  if (!relay)
    return NULL;
  if (*status >= 0)
    *status = mfab_pbm_subscribe(relay->whole, delivery, reader, device->setup_stream);
  if (*status >= 0)
    *status = mfab_memory_alloc(device, MFAB_MEMORY_DEVICE, (size_t)BUFFER_RECORDS * options.record_bytes,
                                (void **)&relay->buffer);
  if (*status >= 0)
    *status = mfab_memory_alloc(device, MFAB_MEMORY_PINNED, sizeof *relay->moved, (void **)&relay->moved);
  if (*status < 0) {
    *status = mfab_first_error(*status, free_relay(pbm, relay));
    return NULL;
  }
  __atomic_add_fetch(&pbm->relays, 1, __ATOMIC_RELEASE);
  return relay;
}

mfab_status_t mfab_relay_pushes(mfab_pbm_t *outbox) {
  mfab_subscription_t *reader = NULL;
  mfab_pbm_stats_t stats = {.size = sizeof stats};
  mfab_status_t status = mfab_pbm_get_stats(outbox, &stats, outbox->device->setup_stream);
  relay_t *relay = status < 0 ? NULL : create(outbox, MFAB_DELIVERY_RELIABLE, &reader, &status);
  if (!relay)
    return status;
  relay->from = reader->ring;
  relay->to = outbox->ring;
  outbox->relay = relay;
  outbox->pushed_before_relay = stats.pushed;
  __atomic_store_n(&outbox->front, relay->whole, __ATOMIC_RELEASE);
  return MFAB_OK;
}

static mfab_status_t await_step(mfab_pbm_t *pbm, relay_t *relay) {
  mfab_status_t status = mfab_stream_drain(pbm->device, pbm->channel_stream);
  end_step(relay);
  return status;
}

/* Until what was ready has been moved, or finds no room. */
static mfab_status_t catch_up(mfab_pbm_t *pbm, relay_t *relay) {
  if (!relay)
    return MFAB_OK;
  uint64_t now_ns = mfab_clock_ns();
  mfab_status_t status = await_step(pbm, relay);
  for (bool moves = true; status >= 0 && moves && relay->caught_up_ns < now_ns;
       moves = relay->pause_ns == 0) {
    status = begin_step(pbm, relay);
    if (status >= 0)
      status = await_step(pbm, relay);
  }
  return status;
}

static mfab_status_t catch_up_in_scope(mfab_subscription_t *subscription, const uint64_t *count,
                                       mfab_stream_t stream) {
  mfab_pbm_t *pbm = subscription->pbm;
  mfab_location_t count_at = MFAB_AT_PAGEABLE;
  mfab_status_t status = count && mfab_device_is_gpu(pbm->device)
                             ? mfab_locate(pbm->device, count, "the count", &count_at)
                             : MFAB_OK;
  if (status < 0 || count_at != MFAB_AT_PAGEABLE)
    return status;
  status = mfab_refuse_capture(pbm->device, stream, "a call that waits");
  if (status >= 0)
    status = mfab_stream_drain(pbm->device, stream);
  if (status < 0)
    return status;
  pthread_mutex_lock(&pbm->lock);
  status = catch_up(pbm, pbm->relay);
  if (status >= 0)
    status = catch_up(pbm, subscription->relay);
  pthread_mutex_unlock(&pbm->lock);
  return status;
}

mfab_status_t mfab_relays_catch_up(mfab_subscription_t *subscription, const uint64_t *count,
                                   mfab_stream_t stream) {
  mfab_device_t *device = subscription->pbm->device;
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(device, &scope);
  return status < 0 ? status
                    : mfab_device_leave(device, &scope, catch_up_in_scope(subscription, count, stream));
}

mfab_status_t mfab_relay_pops(mfab_subscription_t *subscription) {
  mfab_subscription_t *reader = NULL;
  mfab_status_t status = MFAB_OK;
  mfab_delivery_t delivery = subscription->ring.lossy ? MFAB_DELIVERY_LOSSY : MFAB_DELIVERY_RELIABLE;
  relay_t *relay = create(subscription->pbm, delivery, &reader, &status);
  if (!relay)
    return status;
  relay->from = subscription->ring;
  relay->to = relay->whole->ring;
  subscription->relay = relay;
  __atomic_store_n(&subscription->front, reader, __ATOMIC_RELEASE);
  mfab_device_t *device = subscription->pbm->device;
  mfab_scope_t scope;
  status = mfab_device_enter(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, catch_up(subscription->pbm, relay));
}
