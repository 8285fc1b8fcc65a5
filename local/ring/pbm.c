/* The life of a peripheral mailbox and of its subscriptions. */
#include "local/error.h"
#include "local/ring/pbm_state.h"
#include "local/ring/relay.h"

#include <mailfab/detail/ring.h>

#include <stdlib.h>
#include <string.h>

enum {
  DEFAULT_CAPACITY = 65536,
  LEAST_SEGMENTS = 128, /* keeps the slack under 2% */
  LOG_SEGMENT = 10,
  ANSWER_BYTES = 1024, /* at the end of a bounce buffer */
};

_Static_assert(sizeof(mfab_ring_control_t) <= MFAB_BOUNCE_BYTES,
               "statistics are read through a bounce buffer");
_Static_assert(sizeof(uint64_t) + sizeof(mfab_ring_answer_t) + MFAB_RING_SIDES * sizeof(mfab_side_totals_t) <=
                   ANSWER_BYTES,
               "so are the answers");
_Static_assert((int)LOG_SEGMENT <= (int)MFAB_MAX_LOG_SEGMENT, "a tally's sum must fit below its count");

mfab_status_t mfab_pbm_read_options(mfab_pbm_options_t *options, const mfab_pbm_options_t *given) {
  if (mfab_options_read(options, sizeof *options, given) < 0)
    return MFAB_ERR_ARGUMENT;
  options->capacity = options->capacity ? options->capacity : DEFAULT_CAPACITY;
  options->record_bytes = options->record_bytes ? options->record_bytes : 128;
  if (options->record_bytes != 128 && options->record_bytes != 256)
    return mfab_fail(MFAB_ERR_ARGUMENT, "record_bytes is %u; a record has 128 or 256", options->record_bytes);
  if (options->capacity > MFAB_PBM_MAX_CAPACITY)
    return mfab_fail(MFAB_ERR_LIMIT, "the capacity is %llu; a mailbox holds at most %u records",
                     (unsigned long long)options->capacity, MFAB_PBM_MAX_CAPACITY);
  return MFAB_OK;
}

mfab_pbm_view_t mfab_ring_geometry(uint64_t capacity, uint32_t record_bytes, mfab_ring_shape_t shape) {
  mfab_pbm_view_t ring = {
      .layout = MFAB_RING_WHOLE, .record_bytes = record_bytes, .capacity = (uint32_t)capacity};
  if (!shape.single_slot_segments)
    ring.log_segment = (uint8_t)mfab_min(mfab_highest_bit(ring.capacity / LEAST_SEGMENTS | 1), LOG_SEGMENT);
  ring.segments = ((ring.capacity - 1) >> ring.log_segment) + 2;
  ring.slots = ring.segments << ring.log_segment;
  ring.inverse_segments = UINT64_MAX / ring.segments;
  return ring;
}

static mfab_status_t equip(mfab_pbm_t *pbm) {
  size_t bounce_bytes = mfab_device_is_gpu(pbm->device) ? MFAB_BOUNCE_BYTES : 0;
  size_t bounce_stride = bounce_bytes + ANSWER_BYTES;
  mfab_status_t status =
      mfab_memory_alloc(pbm->device, MFAB_MEMORY_PINNED, MFAB_BOUNCES * bounce_stride, &pbm->pinned);
  if (status < 0)
    return status;
  for (size_t i = 0; i < MFAB_BOUNCES; i++) {
    unsigned char *bytes = (unsigned char *)pbm->pinned + i * bounce_stride;
    uint64_t *result = (uint64_t *)(bytes + bounce_bytes);
    mfab_ring_answer_t *answer = (mfab_ring_answer_t *)(result + 1);
    pbm->bounces[i] =
        (mfab_bounce_t){PTHREAD_MUTEX_INITIALIZER, result, answer, (mfab_side_totals_t *)(answer + 1), bytes};
  }
  mfab_scope_t scope;
  status = mfab_device_enter(pbm->device, &scope);
  return status < 0 ? status : mfab_device_leave(pbm->device, &scope, pbm->ops->prepare(pbm));
}

mfab_status_t mfab_pbm_lock_bounce(mfab_pbm_t *pbm, const char *what, mfab_stream_t stream,
                                   mfab_bounce_t **bounce) {
  mfab_status_t status = mfab_refuse_capture(pbm->device, stream, what);
  if (status >= 0)
    status = mfab_stream_drain(pbm->device, stream);
  if (status < 0)
    return status;
  for (*bounce = pbm->bounces; *bounce < pbm->bounces + MFAB_BOUNCES - 1; ++*bounce)
    if (pthread_mutex_trylock(&(*bounce)->lock) == 0)
      return MFAB_OK;
  pthread_mutex_lock(&(*bounce)->lock);
  return MFAB_OK;
}

mfab_status_t mfab_pbm_ask(mfab_pbm_t *pbm, mfab_ring_query_t query, mfab_ring_answer_t *answer,
                           mfab_side_totals_t *sides, mfab_stream_t stream) {
  mfab_bounce_t *bounce = NULL;
  mfab_status_t status = mfab_pbm_lock_bounce(pbm, "a look at a ring", stream, &bounce);
  if (status < 0)
    return status;
  query.answer = bounce->answer;
  query.sides = bounce->sides;
  status = pbm->ops->query(&query, stream);
  if (status >= 0)
    status = mfab_stream_drain(pbm->device, stream);
  *answer = *bounce->answer;
  if (sides)
    memcpy(sides, bounce->sides, MFAB_RING_SIDES * sizeof *sides);
  pthread_mutex_unlock(&bounce->lock);
  return status;
}

static mfab_status_t change_in_scope(mfab_pbm_t *pbm, mfab_ring_change_t change, mfab_stream_t stream) {
  mfab_bounce_t *bounce = NULL;
  /* The fabric's own pushes and pops must not make the mailbox look busy. */
  mfab_status_t status = pbm->channel_stream ? mfab_stream_drain(pbm->device, pbm->channel_stream) : MFAB_OK;
  if (status >= 0)
    status = mfab_pbm_lock_bounce(pbm, "joining or leaving", stream, &bounce);
  if (!bounce)
    return status;
  change.accepted = bounce->result;
  status = pbm->ops->change(&change, stream);
  if (status >= 0)
    status = mfab_stream_drain(pbm->device, stream);
  if (status >= 0 && !*bounce->result)
    status = mfab_fail(MFAB_ERR_STATE, "a claim is in flight; join and leave while the mailbox is quiet");
  pthread_mutex_unlock(&bounce->lock);
  return status;
}

mfab_status_t mfab_pbm_change(mfab_pbm_t *pbm, mfab_ring_change_t change, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(pbm->device, &scope);
  return status < 0 ? status : mfab_device_leave(pbm->device, &scope, change_in_scope(pbm, change, stream));
}

mfab_status_t mfab_pbm_assemble(mfab_device_t *device, const mfab_pbm_parts_t *parts, mfab_pbm_t **pbm) {
  mfab_pbm_t *made = malloc(sizeof *made);
  if (!made)
    return mfab_first_error(mfab_fail_memory("a mailbox"),
                            mfab_memory_free(device, parts->memory_kind, parts->memory));
  *made = (mfab_pbm_t){.device = device,
                       .ops = &mfab_ring_ops_cpu,
                       .ring = parts->ring,
                       .pop_layout = parts->pop_layout,
                       .capacity = parts->capacity,
                       .memory = parts->memory,
                       .memory_kind = parts->memory_kind,
                       .memory_bytes = parts->memory_bytes,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
#if MAILFAB_HAS_CUDA
  if (mfab_device_is_gpu(device))
    made->ops = &mfab_ring_ops_cuda;
#endif
  mfab_status_t status = equip(made);
  if (status < 0)
    return mfab_first_error(status, mfab_pbm_destroy(made));
  *pbm = made;
  return MFAB_OK;
}

static mfab_status_t allocate(mfab_device_t *device, mfab_pbm_parts_t *parts) {
  mfab_pbm_view_t *ring = &parts->ring;
  size_t record_bytes = (size_t)ring->slots * ring->record_bytes;
  parts->memory_kind = MFAB_MEMORY_DEVICE;
  parts->memory_bytes =
      record_bytes + sizeof *ring->control + (size_t)MFAB_RING_SIDES * ring->segments * sizeof *ring->tallies;
  mfab_status_t status = mfab_memory_alloc(device, parts->memory_kind, parts->memory_bytes, &parts->memory);
  if (status < 0)
    return status;
  ring->control = parts->memory;
  ring->records = (unsigned char *)(ring->control + 1);
  ring->tallies = (uint64_t *)(ring->records + record_bytes);
  return MFAB_OK;
}

mfab_status_t mfab_pbm_create_shaped(mfab_device_t *device, const mfab_pbm_options_t *options,
                                     mfab_ring_shape_t shape, mfab_pbm_t **pbm) {
  mfab_pbm_options_t chosen;
  if (!device || !pbm)
    return mfab_fail_null("mfab_pbm_create", device ? "the place for the mailbox" : "the device");
  mfab_status_t status = mfab_pbm_read_options(&chosen, options);
  if (status < 0)
    return status;
  mfab_pbm_parts_t parts = {.ring = mfab_ring_geometry(chosen.capacity, chosen.record_bytes, shape),
                            .pop_layout = MFAB_RING_WHOLE,
                            .capacity = chosen.capacity};
  mfab_pbm_t *made = NULL;
  status = allocate(device, &parts);
  if (status >= 0)
    status = mfab_pbm_assemble(device, &parts, &made);
  if (!made)
    return status;
  status = mfab_pbm_change(
      made,
      (mfab_ring_change_t){.ring = made->ring, .order = MFAB_RING_START, .position = shape.first_position},
      device->setup_stream);
  if (status < 0)
    return mfab_first_error(status, mfab_pbm_destroy(made));
  *pbm = made;
  return MFAB_OK;
}

mfab_status_t mfab_pbm_create(mfab_device_t *device, const mfab_pbm_options_t *options, mfab_pbm_t **pbm) {
  return mfab_pbm_create_shaped(device, options, (mfab_ring_shape_t){0}, pbm);
}

mfab_status_t mfab_pbm_destroy(mfab_pbm_t *pbm) {
  if (!pbm)
    return mfab_fail_null(__func__, "the mailbox");
  mfab_status_t status = mfab_relay_destroy(pbm, pbm->relay);
  for (size_t i = 0; i < MFAB_PBM_MAX_SUBSCRIPTIONS; i++)
    status = mfab_first_error(status, mfab_relay_destroy(pbm, pbm->subscriptions[i].relay));
  status = mfab_first_error(status, mfab_memory_free(pbm->device, pbm->memory_kind, pbm->memory));
  status = mfab_first_error(status, mfab_memory_free(pbm->device, MFAB_MEMORY_DEVICE, pbm->claims));
  status = mfab_first_error(status, mfab_memory_free(pbm->device, MFAB_MEMORY_PINNED, pbm->pinned));
  free(pbm);
  return status;
}

void mfab_pbm_retire(mfab_pbm_t *pbm, mfab_pbm_t **list) {
  pbm->next_retired = *list;
  *list = pbm;
}

mfab_status_t mfab_pbm_destroy_retired(mfab_pbm_t **list) {
  mfab_status_t status = MFAB_OK;
  while (*list) {
    mfab_pbm_t *pbm = *list;
    *list = pbm->next_retired;
    status = mfab_first_error(status, mfab_pbm_destroy(pbm));
  }
  return status;
}

static mfab_status_t join(mfab_pbm_t *pbm, mfab_delivery_t delivery, mfab_subscription_t **subscription,
                          mfab_stream_t stream) {
  size_t index = 0;
  while (index < MFAB_PBM_MAX_SUBSCRIPTIONS && pbm->subscriptions[index].pbm)
    index++;
  if (index == MFAB_PBM_MAX_SUBSCRIPTIONS)
    return mfab_fail(MFAB_ERR_LIMIT, "a mailbox has at most %d subscriptions", MFAB_PBM_MAX_SUBSCRIPTIONS);
  mfab_ring_change_t change = {.ring = pbm->ring, .order = MFAB_RING_JOIN};
  change.ring.layout = pbm->pop_layout;
  change.ring.side = (uint16_t)(index + 1);
  change.ring.lossy = delivery == MFAB_DELIVERY_LOSSY;
  mfab_status_t status = mfab_pbm_change(pbm, change, stream);
  if (status < 0)
    return status;
  *subscription = &pbm->subscriptions[index];
  **subscription = (mfab_subscription_t){.pbm = pbm, .ring = change.ring};
  __atomic_add_fetch(&pbm->subscribers, 1, __ATOMIC_RELEASE);
  return MFAB_OK;
}

mfab_status_t mfab_pbm_subscribe(mfab_pbm_t *pbm, mfab_delivery_t delivery,
                                 mfab_subscription_t **subscription, mfab_stream_t stream) {
  if (!pbm || !subscription)
    return mfab_fail_null(__func__, pbm ? "the place for the subscription" : "the mailbox");
  if ((unsigned)delivery > MFAB_DELIVERY_LOSSY)
    return mfab_fail(MFAB_ERR_ARGUMENT, "there is no delivery %d", (int)delivery);
  pthread_mutex_lock(&pbm->lock);
  mfab_status_t status = join(pbm, delivery, subscription, stream);
  pthread_mutex_unlock(&pbm->lock);
  return status;
}

mfab_status_t mfab_subscription_check(const mfab_subscription_t *subscription, const char *function) {
  if (!subscription)
    return mfab_fail_null(function, "the subscription");
  if (!subscription->pbm)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the subscription has left its mailbox", function);
  return MFAB_OK;
}

mfab_status_t mfab_pbm_unsubscribe(mfab_subscription_t *subscription, mfab_stream_t stream) {
  if (mfab_subscription_check(subscription, __func__) < 0)
    return MFAB_ERR_ARGUMENT;
  mfab_pbm_t *pbm = subscription->pbm;
  pthread_mutex_lock(&pbm->lock);
  mfab_status_t status = mfab_pbm_change(
      pbm, (mfab_ring_change_t){.ring = subscription->ring, .order = MFAB_RING_LEAVE}, stream);
  if (status >= 0) {
    status = mfab_relay_destroy(pbm, subscription->relay);
    *subscription = (mfab_subscription_t){0};
    __atomic_sub_fetch(&pbm->subscribers, 1, __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&pbm->lock);
  return status;
}

mfab_status_t mfab_fail_layout(uint32_t layout) {
  return mfab_fail(MFAB_ERR_ARGUMENT,
                   "the kernel was built for ring layout %#x, and this library has %#x; "
                   "rebuild it with this library's headers",
                   layout, MFAB_RING_LAYOUT);
}

mfab_status_t mfab_check_layout(uint32_t layout) {
  return layout == MFAB_RING_LAYOUT || layout == MFAB_RING_WHOLE ? MFAB_OK : mfab_fail_layout(layout);
}

mfab_status_t mfab_pbm_attach(mfab_pbm_t *pbm, uint32_t layout, mfab_pbm_view_t *view) {
  if (!pbm || !view)
    return mfab_fail_null(__func__, pbm ? "the place for the view" : "the mailbox");
  if (mfab_check_layout(layout) < 0)
    return MFAB_ERR_ARGUMENT;
  mfab_status_t status = MFAB_OK;
  if (layout == MFAB_RING_WHOLE && pbm->ring.layout != MFAB_RING_WHOLE) {
    pthread_mutex_lock(&pbm->lock);
    status = pbm->relay ? MFAB_OK : mfab_relay_pushes(pbm);
    pthread_mutex_unlock(&pbm->lock);
  }
  if (status >= 0)
    *view = mfab_pbm_front(pbm)->ring;
  return status;
}

mfab_status_t mfab_subscription_attach(mfab_subscription_t *subscription, uint32_t layout,
                                       mfab_pbm_view_t *view) {
  if (!view)
    return mfab_fail_null(__func__, "the place for the view");
  if (mfab_subscription_check(subscription, __func__) < 0 || mfab_check_layout(layout) < 0)
    return MFAB_ERR_ARGUMENT;
  mfab_status_t status = MFAB_OK;
  if (layout == MFAB_RING_WHOLE && subscription->ring.layout != MFAB_RING_WHOLE) {
    pthread_mutex_lock(&subscription->pbm->lock);
    status = subscription->relay ? MFAB_OK : mfab_relay_pops(subscription);
    pthread_mutex_unlock(&subscription->pbm->lock);
  }
  if (status >= 0)
    *view = mfab_subscription_front(subscription)->ring;
  return status;
}
