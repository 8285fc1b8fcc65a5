/* The host's pushes and pops: their checks, and the way round pageable memory. */
#include "local/error.h"
#include "local/ring/pbm_state.h"
#include "local/ring/relay.h"
#include "local/ring/ring_cpu.h"

static mfab_status_t explain_bad_transfer(const char *function, uint32_t record_bytes, const void *buffer,
                                          size_t bytes, uint64_t count, const uint64_t *moved) {
  if (!buffer || !moved)
    return mfab_fail_null(function, buffer ? "the place for the count" : "the buffer");
  if (bytes == 0 || bytes > record_bytes)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the payload size is %zu; it must be 1 to %u bytes", function,
                     bytes, record_bytes);
  if (count == 0 || count > SIZE_MAX / 256)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the count is %llu, which %s", function,
                     (unsigned long long)count, count ? "overflows a buffer's size" : "moves nothing");
  return mfab_fail(MFAB_ERR_ARGUMENT, "%s: a pointer is misaligned; records need 16 bytes, and the count 8",
                   function);
}

MFAB_INLINE bool is_good_transfer(uint32_t record_bytes, const void *buffer, size_t bytes, uint64_t count,
                                  const uint64_t *moved) {
  return buffer && moved && bytes - 1 < record_bytes && count - 1 < SIZE_MAX / 256 &&
         (uintptr_t)moved % 8 == 0 && (bytes < record_bytes || (uintptr_t)buffer % 16 == 0);
}

MFAB_INLINE mfab_status_t outcome(bool pushes, uint64_t moved, uint64_t count) {
  if (pushes)
    return moved == count ? MFAB_OK : MFAB_FULL;
  return moved > 0 ? MFAB_OK : MFAB_EMPTY;
}

/* Moves the records a bounce buffer at a time if they are pageable, and stops at the first step that comes
 * short. */
static mfab_status_t step_through(mfab_pbm_t *pbm, const mfab_transfer_t *job, bool pageable,
                                  const mfab_bounce_t *bounce, uint64_t *moved, mfab_stream_t stream) {
  bool pushes = job->ring.side == MFAB_PUSH_SIDE;
  mfab_transfer_t step = *job;
  step.moved = bounce->result;
  do {
    unsigned char *at = job->buffer + *moved * job->payload_bytes;
    step.buffer = pageable ? bounce->bytes : at;
    step.count =
        mfab_min(job->count - *moved, pageable ? MFAB_BOUNCE_BYTES / job->payload_bytes : UINT64_MAX);
    step.unoffered = job->count - *moved - step.count;
    if (pageable && pushes)
      memcpy(bounce->bytes, at, step.count * job->payload_bytes);
    mfab_status_t status = pbm->ops->transfer(pbm, &step, stream);
    if (status >= 0)
      status = mfab_stream_drain(pbm->device, stream);
    if (status < 0)
      return status;
    if (pageable && !pushes)
      memcpy(at, bounce->bytes, *step.moved * job->payload_bytes);
    *moved += *step.moved;
  } while (*step.moved == step.count && *moved < job->count);
  return outcome(pushes, *moved, job->count);
}

static mfab_status_t route(mfab_pbm_t *pbm, const mfab_transfer_t *job, mfab_stream_t stream) {
  mfab_location_t buffer_at;
  mfab_location_t count_at = MFAB_AT_DEVICE;
  mfab_status_t status = mfab_locate(pbm->device, job->buffer, "the buffer", &buffer_at);
  if (status >= 0)
    status = mfab_locate(pbm->device, job->moved, "the count", &count_at);
  if (status < 0)
    return status;
  if (buffer_at != MFAB_AT_PAGEABLE && count_at != MFAB_AT_PAGEABLE) {
    status = pbm->ops->transfer(pbm, job, stream);
    return status < 0 ? status : MFAB_QUEUED;
  }

  mfab_bounce_t *bounce = NULL;
  status = mfab_pbm_lock_bounce(pbm, "a call with pageable memory", stream, &bounce);
  if (status < 0)
    return status;
  uint64_t moved = 0;
  status = step_through(pbm, job, buffer_at == MFAB_AT_PAGEABLE, bounce, &moved, stream);
  pthread_mutex_unlock(&bounce->lock);
  if (count_at == MFAB_AT_DEVICE)
    return mfab_first_error(status, pbm->device->ops.copy(job->moved, &moved, sizeof moved, stream));
  *job->moved = moved;
  return status;
}

static mfab_status_t transfer_on_gpu(mfab_pbm_t *pbm, const mfab_pbm_view_t *ring, const void *buffer,
                                     size_t bytes, uint64_t count, uint64_t *moved, mfab_stream_t stream) {
  mfab_transfer_t job = {.ring = *ring,
                         .buffer = (unsigned char *)buffer,
                         .payload_bytes = (uint32_t)bytes,
                         .count = count,
                         .moved = moved};
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(pbm->device, &scope);
  return status < 0 ? status : mfab_device_leave(pbm->device, &scope, route(pbm, &job, stream));
}

MFAB_INLINE mfab_status_t push(const char *function, mfab_pbm_t *pbm, const void *payloads, size_t bytes,
                               uint64_t count, uint64_t *pushed, mfab_stream_t stream) {
  if (!pbm)
    return mfab_fail_null(function, "the mailbox");
  if (!is_good_transfer(pbm->ring.record_bytes, payloads, bytes, count, pushed))
    return explain_bad_transfer(function, pbm->ring.record_bytes, payloads, bytes, count, pushed);
  pbm = mfab_pbm_front(pbm);
  if (pbm->ops != &mfab_ring_ops_cpu)
    return transfer_on_gpu(pbm, &pbm->ring, payloads, bytes, count, pushed, stream);
  *pushed = mfab_ring_push_cpu(&pbm->ring, payloads, bytes, count);
  return outcome(true, *pushed, count);
}

MFAB_INLINE mfab_status_t pop(const char *function, mfab_subscription_t *subscription, void *records,
                              uint64_t most, uint64_t *popped, mfab_stream_t stream) {
  if (!subscription || !subscription->pbm)
    return mfab_subscription_check(subscription, function);
  const mfab_pbm_view_t *ring = &subscription->ring;
  if (!is_good_transfer(ring->record_bytes, records, ring->record_bytes, most, popped))
    return explain_bad_transfer(function, ring->record_bytes, records, ring->record_bytes, most, popped);
  if (MFAB_RARELY(mfab_has_relays(subscription->pbm))) {
    mfab_status_t status = mfab_relays_catch_up(subscription, popped, stream);
    if (status < 0)
      return status;
    subscription = mfab_subscription_front(subscription);
    ring = &subscription->ring;
  }
  if (subscription->pbm->ops != &mfab_ring_ops_cpu)
    return transfer_on_gpu(subscription->pbm, ring, records, ring->record_bytes, most, popped, stream);
  *popped = mfab_ring_pop_cpu(ring, records, most);
  return outcome(false, *popped, most);
}

mfab_status_t mfab_pbm_try_push(mfab_pbm_t *pbm, const void *payload, size_t bytes, uint64_t *pushed,
                                mfab_stream_t stream) {
  return push(__func__, pbm, payload, bytes, 1, pushed, stream);
}

mfab_status_t mfab_pbm_try_push_bulk(mfab_pbm_t *pbm, const void *payloads, size_t bytes, uint64_t count,
                                     uint64_t *pushed, mfab_stream_t stream) {
  return push(__func__, pbm, payloads, bytes, count, pushed, stream);
}

mfab_status_t mfab_pbm_try_pop(mfab_subscription_t *subscription, void *record, uint64_t *popped,
                               mfab_stream_t stream) {
  return pop(__func__, subscription, record, 1, popped, stream);
}

mfab_status_t mfab_pbm_try_pop_bulk(mfab_subscription_t *subscription, void *records, uint64_t most,
                                    uint64_t *popped, mfab_stream_t stream) {
  return pop(__func__, subscription, records, most, popped, stream);
}
