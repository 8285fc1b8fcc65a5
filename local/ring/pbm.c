/* The life of a peripheral mailbox and of its subscriptions. */
#include "local/error.h"
#include "local/ring/pbm_state.h"

#include <mailfab/detail/ring.h>

#include <stdlib.h>

enum {
  DEFAULT_CAPACITY = 65536,
  LEAST_SEGMENTS = 128, /* keeps the slack under 2% */
  LOG_SEGMENT = 10,
};

_Static_assert(sizeof(mfab_ring_control_t) <= MFAB_PORCH_BYTES, "statistics are read through a porch");
_Static_assert((int)LOG_SEGMENT <= (int)MFAB_MAX_LOG_SEGMENT, "a tally's sum must fit below its count");

static mfab_status_t read_options(mfab_pbm_options_t *options, const mfab_pbm_options_t *given) {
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

static mfab_pbm_view_t lay_out(const mfab_pbm_options_t *options, mfab_ring_shape_t shape) {
  mfab_pbm_view_t ring = {.layout = MFAB_RING_LAYOUT,
                          .record_bytes = options->record_bytes,
                          .capacity = (uint32_t)options->capacity};
  if (!shape.single_slot_segments)
    ring.log_segment = (uint8_t)mfab_min(mfab_highest_bit(ring.capacity / LEAST_SEGMENTS | 1), LOG_SEGMENT);
  ring.segments = ((ring.capacity - 1) >> ring.log_segment) + 2;
  ring.slots = ring.segments << ring.log_segment;
  ring.inverse_segments = UINT64_MAX / ring.segments;
  return ring;
}

static mfab_status_t allocate(mfab_pbm_t *pbm) {
  size_t porch_bytes = mfab_device_is_gpu(pbm->device) ? MFAB_PORCH_BYTES : 0;
  size_t porch_stride = porch_bytes + 256;
  mfab_pbm_view_t *ring = &pbm->ring;
  size_t record_bytes = (size_t)ring->slots * ring->record_bytes;
  pbm->memory_bytes =
      record_bytes + sizeof *ring->control + (size_t)MFAB_RING_SIDES * ring->segments * sizeof *ring->tallies;
  mfab_status_t status = mfab_memory_alloc(pbm->device, MFAB_MEMORY_DEVICE, pbm->memory_bytes, &pbm->memory);
  if (status >= 0)
    status = mfab_memory_alloc(pbm->device, MFAB_MEMORY_PINNED, MFAB_PORCHES * porch_stride, &pbm->pinned);
  if (status < 0)
    return status;
  ring->control = pbm->memory;
  ring->records = (unsigned char *)(ring->control + 1);
  ring->tallies = (uint64_t *)(ring->records + record_bytes);
  for (size_t i = 0; i < MFAB_PORCHES; i++) {
    unsigned char *bytes = (unsigned char *)pbm->pinned + i * porch_stride;
    pbm->porches[i] = (mfab_porch_t){PTHREAD_MUTEX_INITIALIZER, (uint64_t *)(bytes + porch_bytes), bytes};
  }
  return MFAB_OK;
}

mfab_status_t mfab_pbm_enter_porch(mfab_pbm_t *pbm, const char *what, mfab_stream_t stream,
                                   mfab_porch_t **porch) {
  mfab_status_t status = mfab_refuse_capture(pbm->device, stream, what);
  if (status < 0 || (status = mfab_stream_drain(pbm->device, stream)) < 0)
    return status;
  for (*porch = pbm->porches; *porch < pbm->porches + MFAB_PORCHES - 1; ++*porch)
    if (pthread_mutex_trylock(&(*porch)->lock) == 0)
      return MFAB_OK;
  pthread_mutex_lock(&(*porch)->lock);
  return MFAB_OK;
}

static mfab_status_t change_sides(mfab_pbm_t *pbm, mfab_ring_change_t change, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_porch_t *porch = NULL;
  mfab_status_t status = mfab_device_enter(pbm->device, &scope);
  if (status < 0)
    return status;
  if (change.order == MFAB_RING_START)
    status = pbm->ops->prepare(pbm);
  if (status >= 0 && (status = mfab_pbm_enter_porch(pbm, "joining or leaving", stream, &porch)) >= 0) {
    change.accepted = porch->result;
    if ((status = pbm->ops->change(&change, stream)) >= 0 &&
        (status = mfab_stream_drain(pbm->device, stream)) >= 0 && !*porch->result)
      status = mfab_fail(MFAB_ERR_STATE, "a claim is in flight; join and leave while the mailbox is quiet");
    pthread_mutex_unlock(&porch->lock);
  }
  return mfab_device_leave(pbm->device, &scope, status);
}

mfab_status_t mfab_pbm_create_shaped(mfab_device_t *device, const mfab_pbm_options_t *options,
                                     mfab_ring_shape_t shape, mfab_pbm_t **pbm) {
  mfab_pbm_options_t chosen;
  if (!device || !pbm)
    return mfab_fail_null("mfab_pbm_create", device ? "the place for the mailbox" : "the device");
  mfab_status_t status = read_options(&chosen, options);
  if (status < 0)
    return status;
  mfab_pbm_t *made = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("a mailbox");
  made->device = device;
  made->ops = &mfab_ring_ops_cpu;
#if MAILFAB_HAS_CUDA
  if (mfab_device_is_gpu(device))
    made->ops = &mfab_ring_ops_cuda;
#endif
  made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  made->ring = lay_out(&chosen, shape);
  if ((status = allocate(made)) >= 0)
    status = change_sides(made, (mfab_ring_change_t){made->ring, MFAB_RING_START, shape.first_position, NULL},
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
  mfab_status_t status = mfab_memory_free(pbm->device, MFAB_MEMORY_DEVICE, pbm->memory);
  status = mfab_first_error(status, mfab_memory_free(pbm->device, MFAB_MEMORY_DEVICE, pbm->claims));
  status = mfab_first_error(status, mfab_memory_free(pbm->device, MFAB_MEMORY_PINNED, pbm->pinned));
  free(pbm);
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
  change.ring.side = (uint16_t)(index + 1);
  change.ring.lossy = delivery == MFAB_DELIVERY_LOSSY;
  mfab_status_t status = change_sides(pbm, change, stream);
  if (status < 0)
    return status;
  *subscription = &pbm->subscriptions[index];
  **subscription = (mfab_subscription_t){pbm, change.ring};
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
  mfab_status_t status =
      change_sides(pbm, (mfab_ring_change_t){.ring = subscription->ring, .order = MFAB_RING_LEAVE}, stream);
  if (status >= 0) {
    subscription->pbm = NULL;
    __atomic_sub_fetch(&pbm->subscribers, 1, __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&pbm->lock);
  return status;
}

mfab_status_t mfab_check_layout(uint32_t layout) {
  if (layout != MFAB_RING_LAYOUT)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "the kernel was built for ring layout %#x, and this library has %#x; "
                     "rebuild it with this library's headers",
                     layout, MFAB_RING_LAYOUT);
  return MFAB_OK;
}

mfab_status_t mfab_pbm_attach(mfab_pbm_t *pbm, uint32_t layout, mfab_pbm_view_t *view) {
  if (!pbm || !view)
    return mfab_fail_null(__func__, pbm ? "the place for the view" : "the mailbox");
  if (mfab_check_layout(layout) < 0)
    return MFAB_ERR_ARGUMENT;
  mfab_pbm_stir(pbm);
  *view = pbm->ring;
  return MFAB_OK;
}

mfab_status_t mfab_subscription_attach(mfab_subscription_t *subscription, uint32_t layout,
                                       mfab_pbm_view_t *view) {
  if (!view)
    return mfab_fail_null(__func__, "the place for the view");
  if (mfab_subscription_check(subscription, __func__) < 0 || mfab_check_layout(layout) < 0)
    return MFAB_ERR_ARGUMENT;
  *view = subscription->ring;
  return MFAB_OK;
}
