/* Progress, and the calls that send and wait. */
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "local/focus/item.h"
#include "local/ring/pbm_state.h"
#include "transport/tensors/receiver.h"
#include "transport/tensors/sender.h"

mfab_status_t mfab_fabric_check(const mfab_fabric_t *fabric, const int *rank, const char *function) {
  if (!fabric)
    return mfab_fail_null(function, "the fabric");
  if (fabric->closed)
    return mfab_fail(MFAB_ERR_STATE, "%s: the fabric is closing", function);
  if (rank && mfab_fabric_is_lost(fabric, *rank))
    return mfab_fail(MFAB_ERR_PEER, "%s: rank %d is lost", function, *rank);
  if (rank && !mfab_group_is_member(fabric->group, *rank))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: there is no rank %d among %d", function, *rank,
                     mfab_group_size(fabric->group));
  return mfab_group_health(fabric->group);
}

mfab_status_t mfab_fabric_enter(mfab_fabric_t *fabric, const int *rank, const char *function,
                                mfab_scope_t *scope) {
  mfab_status_t status = mfab_fabric_check(fabric, rank, function);
  return status < 0 ? status : mfab_device_enter(fabric->device, scope);
}

/* The sender goes first, so that what a rank sends itself arrives within the one call. */
static mfab_status_t step(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_sender_progress(fabric->sender);
  if (status < 0 || (status = mfab_group_progress(fabric->group)) < 0 ||
      (status = mfab_mesh_progress(fabric->mesh)) < 0 ||
      (status = mfab_channel_progress(fabric->records)) < 0 ||
      (status = mfab_receiver_progress(fabric->receiver)) < 0 || !fabric->rounds)
    return status;
  return mfab_rounds_progress(fabric->rounds);
}

mfab_status_t mfab_progress(mfab_fabric_t *fabric) {
  mfab_scope_t scope;
  if (fabric && fabric->progressing)
    return MFAB_OK;
  mfab_status_t status = mfab_fabric_enter(fabric, NULL, __func__, &scope);
  if (status < 0)
    return status;
  fabric->progressing = true;
  status = mfab_device_leave(fabric->device, &scope, step(fabric));
  fabric->progressing = false;
  return status < 0 ? mfab_group_abort(fabric->group, status) : MFAB_OK;
}

mfab_status_t mfab_fabric_try_send_records(mfab_fabric_t *fabric, int rank, const void *records,
                                           uint64_t count, uint64_t *sent, mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_location_t location;
  if (!records || !sent)
    return mfab_fail_null(__func__, records ? "the place for the count" : "the buffer");
  if (count == 0 || count > SIZE_MAX / 256)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the count is %llu", __func__, (unsigned long long)count);
  mfab_status_t status = mfab_fabric_enter(fabric, &rank, __func__, &scope);
  if (status < 0)
    return status;
  if ((status = mfab_refuse_capture(fabric->device, stream, "a send")) >= 0 &&
      (status = mfab_locate(fabric->device, records, "the buffer", &location)) >= 0)
    status = mfab_channel_try_send(fabric->records, rank, records, count, sent, stream);
  return mfab_device_leave(fabric->device, &scope, status);
}

mfab_status_t mfab_fabric_try_send_tensors(mfab_fabric_t *fabric, int rank, const mfab_item_t *items,
                                           uint32_t count, const mfab_owner_t *owner, uint32_t *sent,
                                           mfab_stream_t stream) {
  mfab_scope_t scope;
  mfab_owner_t told = owner ? *owner : (mfab_owner_t){0};
  if (!items || !sent)
    return mfab_fail_null(__func__, items ? "the place for the count" : "the items");
  if (count == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the count is 0", __func__);
  mfab_status_t status = mfab_fabric_enter(fabric, &rank, __func__, &scope);
  if (status < 0)
    return status;
  if ((status = mfab_refuse_capture(fabric->device, stream, "a send")) >= 0)
    status = mfab_sender_try_send(fabric->sender, rank, items, count, told, sent, stream);
  if ((status = mfab_device_leave(fabric->device, &scope, status)) < 0)
    return status;
  return mfab_refuse_rest(items, count, *sent, told);
}

enum { NOBODY = -1, ANYBODY = -2 };

mfab_status_t mfab_fabric_wait(mfab_fabric_t *fabric, mfab_wait_test_t look, void *subject,
                               const char *step_name) {
  if (fabric->progressing)
    return mfab_fail(MFAB_ERR_STATE, "an owner's callback cannot wait on the fabric");
  mfab_wait_t wait = mfab_wait_begin(fabric->group, step_name);
  int straggler = ANYBODY;
  mfab_status_t status;
  while ((status = mfab_progress(fabric)) >= 0 && (status = look(fabric, subject, &straggler)) >= 0 &&
         straggler != NOBODY && (status = mfab_wait_pause(fabric->group, &wait, straggler)) >= 0) {
  }
  return status;
}

static mfab_status_t look_at_focus(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)subject;
  *straggler = mfab_ftm_depth(fabric->focus) > 0 ? NOBODY : ANYBODY;
  return MFAB_OK;
}

mfab_status_t mfab_fabric_wait_focus(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_fabric_check(fabric, NULL, __func__);
  return status < 0 ? status : mfab_fabric_wait(fabric, look_at_focus, NULL, "to send a tensor");
}

static mfab_status_t look_at_records(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)subject;
  *straggler = mfab_channel_straggler(fabric->records);
  return MFAB_OK;
}

static mfab_status_t look_at_tensors(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)subject;
  *straggler = mfab_sender_straggler(fabric->sender);
  return MFAB_OK;
}

mfab_status_t mfab_fabric_flush(mfab_fabric_t *fabric, mfab_stream_t stream) {
  mfab_pbm_stats_t outbox = {.size = sizeof outbox};
  mfab_status_t status = mfab_fabric_check(fabric, NULL, __func__);
  /* The records start to move while their count is fetched. */
  if (status < 0 || (status = mfab_progress(fabric)) < 0 ||
      (status = mfab_pbm_get_stats(fabric->outbox, &outbox, stream)) < 0)
    return status;
  mfab_channel_announce(fabric->records, outbox.pushed);
  status = mfab_fabric_wait(fabric, look_at_records, NULL, "to take records into its inbox");
  return status < 0 ? status : mfab_fabric_wait(fabric, look_at_tensors, NULL, "to release its tensors");
}

static mfab_status_t check_collective(const mfab_fabric_t *fabric, const char *function) {
  if (fabric && fabric->progressing)
    return mfab_fail(MFAB_ERR_STATE, "an owner's callback cannot call %s", function);
  return fabric ? MFAB_OK : mfab_fail_null(function, "the fabric");
}

mfab_status_t mfab_fabric_allgather(mfab_fabric_t *fabric, const void *mine, size_t bytes, void *all) {
  if (!mine || !all)
    return mfab_fail_null(__func__, "a buffer");
  mfab_status_t status = check_collective(fabric, __func__);
  return status < 0 ? status : mfab_group_allgather(fabric->group, mine, bytes, all, "to join a gather");
}

mfab_status_t mfab_fabric_agree(mfab_fabric_t *fabric, mfab_status_t status) {
  mfab_status_t allowed = check_collective(fabric, __func__);
  return allowed < 0 ? allowed : mfab_group_agree(fabric->group, status, "to reach the same step");
}

mfab_status_t mfab_fabric_abort(mfab_fabric_t *fabric, mfab_status_t status) {
  return fabric ? mfab_group_abort(fabric->group, status) : mfab_fail_null(__func__, "the fabric");
}
