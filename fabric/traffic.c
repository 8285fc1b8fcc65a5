/* The calls that send, wait and meet. */
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "local/focus/item.h"
#include "local/ring/pbm_state.h"
#include "transport/tensors/sender.h"

#include <stdio.h>

enum { EXPLAIN_EVERY_NS = 500000 };

#define RELEASE_STEP "to release its tensors"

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
  status = mfab_refuse_capture(fabric->device, stream, "a send");
  if (status >= 0)
    status = mfab_locate(fabric->device, records, "the buffer", &location);
  if (status >= 0)
    status = mfab_channel_try_send(fabric->records, rank, records, location, count, sent, stream);
  return mfab_fabric_leave(fabric, &scope, status);
}

mfab_status_t mfab_fabric_attach_peer(mfab_fabric_t *fabric, int rank, uint32_t layout,
                                      mfab_pbm_view_t *view) {
  mfab_scope_t scope;
  if (!view)
    return mfab_fail_null(__func__, "the place for the view");
  if (layout != MFAB_RING_LAYOUT)
    return mfab_fail_layout(layout);
  mfab_status_t status = mfab_fabric_enter(fabric, &rank, __func__, &scope);
  return status < 0 ? status
                    : mfab_fabric_leave(fabric, &scope, mfab_channel_attach(fabric->records, rank, view));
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
  status = mfab_refuse_capture(fabric->device, stream, "a send");
  if (status >= 0)
    status = mfab_sender_try_lend(fabric->sender, rank, items, count, told, sent, stream);
  status = mfab_fabric_leave(fabric, &scope, status);
  /* The fabric never took the rest, so their refusal is the mailbox's usual one, after the call's work. */
  return status < 0 ? status : mfab_refuse_rest(items, count, *sent, told);
}

mfab_status_t mfab_fabric_get_backlog(mfab_fabric_t *fabric, int rank, mfab_tensor_backlog_t *backlog) {
  mfab_tensor_backlog_t found;
  mfab_status_t status = mfab_fabric_begin(fabric, &rank, __func__);
  if (status < 0)
    return status;
  status = mfab_sender_note_stall(fabric->sender, rank);
  if (status < 0)
    return mfab_fabric_unlock(fabric, mfab_group_abort(fabric->group, status));
  mfab_sender_describe_backlog(fabric->sender, rank, &found);
  return mfab_fabric_unlock(fabric, mfab_sized_write(backlog, &found, sizeof found));
}

static mfab_status_t look_at_focus(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)subject;
  *straggler = mfab_ftm_depth(fabric->focus) > 0 ? MFAB_NO_RANK : MFAB_ANY_RANK;
  return MFAB_OK;
}

mfab_status_t mfab_fabric_wait_focus(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_fabric_begin(fabric, NULL, __func__);
  if (status < 0)
    return status;
  return mfab_fabric_unlock(fabric, mfab_fabric_wait(fabric, look_at_focus, NULL, "to send a tensor"));
}

static mfab_status_t look_at_records(mfab_fabric_t *fabric, void *subject, int *straggler) {
  (void)subject;
  *straggler = mfab_channel_straggler(fabric->records);
  return MFAB_OK;
}

/* The words of a wait for tensors. They are renewed as it goes on, so that its timeout says what is held. */
typedef struct explanation {
  uint64_t due_ns;
  char step[sizeof RELEASE_STEP ": " + sizeof((mfab_tensor_backlog_t *)0)->text];
} explanation_t;

static mfab_status_t look_at_tensors(mfab_fabric_t *fabric, void *subject, int *straggler) {
  explanation_t *explanation = subject;
  *straggler = mfab_sender_straggler(fabric->sender);
  if (*straggler < 0 || mfab_clock_ns() < explanation->due_ns)
    return MFAB_OK;
  mfab_tensor_backlog_t backlog;
  mfab_sender_describe_backlog(fabric->sender, *straggler, &backlog);
  (void)snprintf(explanation->step, sizeof explanation->step, RELEASE_STEP ": %s", backlog.text);
  explanation->due_ns = mfab_clock_ns() + EXPLAIN_EVERY_NS;
  mfab_status_t status = mfab_sender_note_stall(fabric->sender, *straggler);
  return status < 0 ? mfab_group_abort(fabric->group, status) : MFAB_OK;
}

static mfab_status_t await_tensors(mfab_fabric_t *fabric) {
  explanation_t explanation = {mfab_clock_ns() + EXPLAIN_EVERY_NS, RELEASE_STEP};
  return mfab_fabric_wait(fabric, look_at_tensors, &explanation, explanation.step);
}

mfab_status_t mfab_fabric_drain(mfab_fabric_t *fabric, mfab_stream_t stream) {
  mfab_pbm_stats_t outbox = {.size = sizeof outbox};
  /* The records start to move while their count is fetched. */
  mfab_status_t status = mfab_fabric_step(fabric, MFAB_STEP_ALL);
  if (status < 0)
    return status;
  /* The work on `stream` may be a kernel that needs the links to move before it can end. */
  mfab_fabric_unlock(fabric, MFAB_OK);
  status = mfab_pbm_get_stats(fabric->outbox, &outbox, stream);
  mfab_fabric_lock(fabric);
  if (status < 0)
    return status;
  mfab_channel_begin_flush(fabric->records, outbox.pushed);
  status = mfab_fabric_wait(fabric, look_at_records, NULL, "to take records into its inbox");
  if (status >= 0 && fabric->tiles)
    status = mfab_tiles_await_loans(fabric->tiles, 0);
  return status < 0 ? status : await_tensors(fabric);
}

mfab_status_t mfab_fabric_flush(mfab_fabric_t *fabric, mfab_stream_t stream) {
  mfab_status_t status = mfab_fabric_begin(fabric, NULL, __func__);
  if (status < 0)
    return status;
  return mfab_fabric_unlock(fabric, mfab_fabric_drain(fabric, stream));
}

mfab_status_t mfab_fabric_begin_collective(mfab_fabric_t *fabric, const char *function) {
  if (!fabric)
    return mfab_fail_null(function, "the fabric");
  mfab_fabric_lock(fabric);
  mfab_status_t status = mfab_callbacks_refuse(fabric, function);
  return status < 0 ? mfab_fabric_unlock(fabric, status) : MFAB_OK;
}

mfab_status_t mfab_fabric_enter_collective(mfab_fabric_t *fabric, const char *function, mfab_scope_t *scope) {
  mfab_status_t status = mfab_fabric_begin_collective(fabric, function);
  if (status < 0)
    return status;
  status = mfab_device_enter(fabric->device, scope);
  return status < 0 ? mfab_fabric_unlock(fabric, mfab_group_abort(fabric->group, status)) : MFAB_OK;
}

mfab_status_t mfab_fabric_allgather(mfab_fabric_t *fabric, const void *mine, size_t bytes, void *all) {
  if (!mine || !all)
    return mfab_fail_null(__func__, "a buffer");
  mfab_status_t status = mfab_fabric_begin_collective(fabric, __func__);
  if (status < 0)
    return status;
  return mfab_fabric_unlock(fabric,
                            mfab_group_allgather(fabric->group, mine, bytes, all, "to join a gather"));
}

mfab_status_t mfab_fabric_agree(mfab_fabric_t *fabric, mfab_status_t status) {
  mfab_status_t allowed = mfab_fabric_begin_collective(fabric, __func__);
  if (allowed < 0)
    return allowed;
  return mfab_fabric_unlock(fabric, mfab_group_agree(fabric->group, status, "to reach the same step"));
}

mfab_status_t mfab_fabric_abort(mfab_fabric_t *fabric, mfab_status_t status) {
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  mfab_fabric_lock(fabric);
  return mfab_fabric_unlock(fabric, mfab_group_abort_all(fabric->group, status));
}
