/* Statistics, from a copy of the ring's counters. */
#include "local/error.h"
#include "local/ring/pbm_state.h"

#include <mailfab/detail/ring.h>

static void load_counters(const mfab_ring_control_t *live, mfab_ring_control_t *copy) {
  copy->reliable = mfab_load(&live->reliable);
  for (int side = MFAB_RING_SIDES - 1; side >= 0; side--) {
    copy->sides[side].unmet = mfab_load(&live->sides[side].unmet);
    copy->sides[side].ticket = mfab_load(&live->sides[side].ticket);
    copy->sides[side].origin = mfab_load(&live->sides[side].origin);
  }
}

static mfab_status_t read_counters(mfab_pbm_t *pbm, mfab_ring_control_t *copy, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_porch_t *porch = NULL;
  if (!mfab_device_is_gpu(pbm->device)) {
    load_counters(pbm->ring.control, copy);
    return MFAB_OK;
  }
  mfab_status_t status = mfab_device_enter(pbm->device, &scope);
  if (status < 0)
    return status;
  if ((status = mfab_pbm_enter_porch(pbm, "reading statistics", stream, &porch)) >= 0) {
    if ((status = pbm->device->ops.copy(porch->bytes, pbm->ring.control, sizeof *copy, stream)) >= 0 &&
        (status = mfab_stream_drain(pbm->device, stream)) >= 0)
      load_counters((const mfab_ring_control_t *)porch->bytes, copy);
    pthread_mutex_unlock(&porch->lock);
  }
  return mfab_device_leave(pbm->device, &scope, status);
}

mfab_status_t mfab_pbm_get_stats(mfab_pbm_t *pbm, mfab_pbm_stats_t *stats, mfab_stream_t stream) {
  mfab_ring_control_t counters = {0};
  if (!pbm)
    return mfab_fail_null(__func__, "the mailbox");
  mfab_status_t status = read_counters(pbm, &counters, stream);
  if (status < 0)
    return status;
  const mfab_ring_side_t *push = &counters.sides[MFAB_PUSH_SIDE];
  mfab_pbm_stats_t found = {.capacity = pbm->ring.capacity,
                            .record_bytes = pbm->ring.record_bytes,
                            .memory_bytes = pbm->memory_bytes,
                            .subscriptions = __atomic_load_n(&pbm->subscribers, __ATOMIC_RELAXED),
                            .pushed = push->ticket - push->origin,
                            .refused = push->unmet};
  for (uint64_t sides = counters.reliable; sides; sides &= sides - 1)
    found.depth =
        mfab_max(found.depth, mfab_excess(push->ticket, counters.sides[mfab_lowest_bit(sides)].ticket));
  return mfab_sized_write(stats, &found, sizeof found);
}

mfab_status_t mfab_subscription_get_stats(mfab_subscription_t *subscription, mfab_subscription_stats_t *stats,
                                          mfab_stream_t stream) {
  mfab_ring_control_t counters = {0};
  mfab_status_t status = mfab_subscription_check(subscription, __func__);
  if (status < 0 || (status = read_counters(subscription->pbm, &counters, stream)) < 0)
    return status;
  const mfab_ring_side_t *side = &counters.sides[subscription->ring.side];
  uint64_t behind = mfab_excess(counters.sides[MFAB_PUSH_SIDE].ticket, side->ticket);
  /* What a lossy side will skip at its next pop is missed already. */
  uint64_t depth = mfab_min(behind, subscription->ring.capacity);
  mfab_subscription_stats_t found = {.popped = mfab_excess(side->ticket - side->origin, side->unmet),
                                     .missed = side->unmet + (subscription->ring.lossy ? behind - depth : 0),
                                     .depth = depth};
  return mfab_sized_write(stats, &found, sizeof found);
}
