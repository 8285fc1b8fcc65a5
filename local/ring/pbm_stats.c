/* Statistics, from a copy of the ring's counters, and for an inbox a survey of its sources. */
#include "local/error.h"
#include "local/ring/relay.h"

typedef struct totals {
  uint64_t pushed;
  uint64_t refused;
  uint64_t reliable; /* a mask of sides */
  mfab_side_totals_t sides[MFAB_RING_SIDES];
} totals_t;

static void add_ring(totals_t *totals, const mfab_ring_control_t *control, uint64_t capacity) {
  const mfab_ring_side_t *push = &control->sides[MFAB_PUSH_SIDE];
  uint64_t pushed = mfab_load(&push->ticket);
  totals->pushed += pushed - push->origin;
  totals->refused += mfab_load(&push->unmet);
  totals->reliable = mfab_load(&control->reliable);
  for (int side = 1; side < MFAB_RING_SIDES; side++)
    mfab_side_totals_add(&totals->sides[side], pushed, &control->sides[side], capacity);
}

/* A copy needs no multiprocessor, so it works while kernels fill the GPU. */
static mfab_status_t add_copied_ring(mfab_pbm_t *pbm, totals_t *totals, mfab_stream_t stream) {
  mfab_bounce_t *bounce = NULL;
  mfab_status_t status = mfab_pbm_lock_bounce(pbm, "reading statistics", stream, &bounce);
  if (status < 0)
    return status;
  status = pbm->device->ops.copy(bounce->bytes, pbm->ring.control, sizeof *pbm->ring.control, stream);
  if (status >= 0)
    status = mfab_stream_drain(pbm->device, stream);
  if (status >= 0)
    add_ring(totals, (const mfab_ring_control_t *)bounce->bytes, pbm->ring.capacity);
  pthread_mutex_unlock(&bounce->lock);
  return status;
}

static mfab_status_t count_in_scope(mfab_pbm_t *pbm, totals_t *totals, mfab_stream_t stream) {
  mfab_status_t status = MFAB_OK;
  if (pbm->pop_layout == MFAB_RING_INBOX) {
    mfab_ring_answer_t answer = {0};
    mfab_ring_query_t survey = {.ring = pbm->ring, .question = MFAB_RING_SURVEY};
    status = mfab_pbm_ask(pbm, survey, &answer, totals->sides, stream);
    totals->pushed = answer.published;
  }
  if (status >= 0 && mfab_device_is_gpu(pbm->device))
    return add_copied_ring(pbm, totals, stream);
  if (status >= 0)
    add_ring(totals, pbm->ring.control, pbm->ring.capacity);
  return status;
}

static mfab_status_t count(mfab_pbm_t *pbm, totals_t *totals, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(pbm->device, &scope);
  return status < 0 ? status : mfab_device_leave(pbm->device, &scope, count_in_scope(pbm, totals, stream));
}

mfab_status_t mfab_pbm_get_stats(mfab_pbm_t *pbm, mfab_pbm_stats_t *stats, mfab_stream_t stream) {
  totals_t totals = {0};
  if (!pbm)
    return mfab_fail_null(__func__, "the mailbox");
  mfab_status_t status = count(mfab_pbm_front(pbm), &totals, stream);
  if (status < 0)
    return status;
  mfab_pbm_stats_t found = {.capacity = pbm->capacity,
                            .record_bytes = pbm->ring.record_bytes,
                            .memory_bytes = pbm->memory_bytes,
                            .subscriptions = __atomic_load_n(&pbm->subscribers, __ATOMIC_RELAXED),
                            .pushed = totals.pushed + pbm->pushed_before_relay,
                            .refused = totals.refused};
  for (uint64_t sides = totals.reliable; sides; sides &= sides - 1)
    found.depth = mfab_max(found.depth, totals.sides[mfab_lowest_bit(sides)].behind);
  return mfab_sized_write(stats, &found, sizeof found);
}

mfab_status_t mfab_subscription_get_stats(mfab_subscription_t *subscription, mfab_subscription_stats_t *stats,
                                          mfab_stream_t stream) {
  totals_t totals = {0};
  if (mfab_subscription_check(subscription, __func__) < 0)
    return MFAB_ERR_ARGUMENT;
  mfab_status_t status =
      mfab_has_relays(subscription->pbm) ? mfab_relays_catch_up(subscription, NULL, stream) : MFAB_OK;
  subscription = mfab_subscription_front(subscription);
  if (status >= 0)
    status = count(subscription->pbm, &totals, stream);
  if (status < 0)
    return status;
  const mfab_side_totals_t *side = &totals.sides[subscription->ring.side];
  /* What a lossy side will skip at its next pop is missed already. */
  uint64_t skipped = subscription->ring.lossy ? side->behind - side->depth : 0;
  mfab_subscription_stats_t found = {.popped = mfab_excess(side->taken, side->missed),
                                     .missed = side->missed + skipped,
                                     .depth = side->depth};
  return mfab_sized_write(stats, &found, sizeof found);
}
