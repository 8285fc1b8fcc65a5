/* The fabric's lock, its step, and the waits that repeat the step. */
#include "fabric/fabric_state.h"
#include "fabric/linking.h"
#include "fabric/parting.h"
#include "local/error.h"
#include "local/focus/ftm_link.h"
#include "transport/tensors/receiver.h"
#include "transport/tensors/sender.h"

/* The lock and the thread are no part of what a const fabric promises to leave alone. */
void mfab_fabric_lock(const mfab_fabric_t *fabric) {
  pthread_mutex_lock((pthread_mutex_t *)&fabric->lock);
}

mfab_status_t mfab_fabric_unlock(const mfab_fabric_t *fabric, mfab_status_t status) {
  pthread_mutex_unlock((pthread_mutex_t *)&fabric->lock);
  mfab_progress_thread_wake((mfab_progress_thread_t *)&fabric->thread);
  return status;
}

static mfab_status_t check_call(const mfab_fabric_t *fabric, const int *rank, const char *function) {
  int ranks = mfab_group_size(fabric->group);
  if (fabric->closed)
    return mfab_fail(MFAB_ERR_STATE, "%s: the fabric is closing", function);
  if (rank && (*rank < 0 || *rank >= ranks))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s: there is no rank %d among %d", function, *rank, ranks);
  if (rank && !mfab_group_is_present(fabric->group, *rank) &&
      mfab_group_health(fabric->group) != MFAB_ERR_EVICTED)
    return mfab_fail(MFAB_ERR_PEER, "%s: rank %d is lost", function, *rank);
  return mfab_group_health(fabric->group);
}

mfab_status_t mfab_fabric_begin(mfab_fabric_t *fabric, const int *rank, const char *function) {
  if (!fabric)
    return mfab_fail_null(function, "the fabric");
  mfab_fabric_lock(fabric);
  mfab_status_t status = check_call(fabric, rank, function);
  return status < 0 ? mfab_fabric_unlock(fabric, status) : MFAB_OK;
}

mfab_status_t mfab_fabric_enter(mfab_fabric_t *fabric, const int *rank, const char *function,
                                mfab_scope_t *scope) {
  mfab_status_t status = mfab_fabric_begin(fabric, rank, function);
  if (status < 0)
    return status;
  if (rank && mfab_group_is_leaving(fabric->group, *rank))
    status = mfab_fail(MFAB_ERR_PEER, "%s: rank %d is leaving", function, *rank);
  else
    status = mfab_device_enter(fabric->device, scope);
  return status < 0 ? mfab_fabric_unlock(fabric, status) : MFAB_OK;
}

mfab_status_t mfab_fabric_leave(mfab_fabric_t *fabric, const mfab_scope_t *scope, mfab_status_t status) {
  return mfab_fabric_unlock(fabric, mfab_device_leave(fabric->device, scope, status));
}

static uint64_t count_records(const mfab_fabric_t *fabric) {
  return fabric->mesh->traffic.records_sent + fabric->mesh->traffic.records_received;
}

static mfab_status_t move_members(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_linking_progress(fabric->linking);
  return status < 0 ? status : mfab_parting_progress(fabric->parting);
}

/* The sender goes first, so that what a rank sends itself arrives within the one step. */
mfab_status_t mfab_fabric_move_links(mfab_fabric_t *fabric) {
  uint64_t records = count_records(fabric);
  mfab_status_t status = fabric->tiles ? mfab_tiles_send(fabric->tiles) : MFAB_OK;
  if (status >= 0)
    status = mfab_sender_progress(fabric->sender);
  if (status >= 0)
    status = mfab_group_progress(fabric->group);
  if (status >= 0)
    status = mfab_mesh_progress(fabric->mesh);
  if (status >= 0)
    status = mfab_channel_progress(fabric->records);
  if (status >= 0 && fabric->tiles)
    status = mfab_tiles_receive(fabric->tiles);
  if (status >= 0)
    status = mfab_receiver_progress(fabric->receiver);
  if (status >= 0 && fabric->rounds)
    status = mfab_rounds_move_links(fabric->rounds);
  if (status >= 0 && fabric->linking)
    status = move_members(fabric);
  if (count_records(fabric) != records)
    mfab_group_note_movement(fabric->group);
  mfab_fabric_update_watches(fabric);
  return status;
}

static mfab_status_t tell_focus_owners(void *focus) {
  return mfab_ftm_progress(focus);
}

/* A callback may release a lease, and its sender should hear of that before this rank goes away. */
static mfab_status_t tell_owners(mfab_fabric_t *fabric) {
  bool returned = mfab_callbacks_run_returned(fabric);
  bool owed = mfab_ftm_owes_callbacks(fabric->focus);
  mfab_status_t status = owed ? mfab_callbacks_run(fabric, tell_focus_owners, fabric->focus) : MFAB_OK;
  if (status < 0 || !(returned || owed))
    return status;
  status = mfab_group_health(fabric->group);
  return status < 0 ? status : mfab_receiver_progress(fabric->receiver);
}

static mfab_status_t step_in_scope(mfab_fabric_t *fabric, mfab_step_t purpose) {
  mfab_status_t status = mfab_fabric_move_links(fabric);
  if (status < 0 || mfab_callbacks_are_running(fabric))
    return status;
  status = tell_owners(fabric);
  return status < 0 || !fabric->rounds ? status : mfab_rounds_step(fabric->rounds, purpose);
}

mfab_status_t mfab_fabric_step(mfab_fabric_t *fabric, mfab_step_t purpose) {
  mfab_scope_t scope;
  __atomic_store_n(&fabric->stepped_ns, mfab_clock_ns(), __ATOMIC_RELAXED);
  mfab_status_t status = mfab_group_health(fabric->group);
  if (status >= 0)
    status = mfab_device_enter(fabric->device, &scope);
  if (status < 0)
    return status;
  status = mfab_device_leave(fabric->device, &scope, step_in_scope(fabric, purpose));
  return status < 0 ? mfab_group_abort(fabric->group, status) : MFAB_OK;
}

mfab_status_t mfab_progress(mfab_fabric_t *fabric) {
  mfab_status_t status = mfab_fabric_begin(fabric, NULL, __func__);
  return status < 0 ? status : mfab_fabric_unlock(fabric, mfab_fabric_step(fabric, MFAB_STEP_ALL));
}

mfab_status_t mfab_fabric_wait(mfab_fabric_t *fabric, mfab_wait_test_t look, void *subject,
                               const char *step_name) {
  if (mfab_callbacks_are_running(fabric))
    return mfab_fail(MFAB_ERR_STATE, "an owner's callback cannot wait on the fabric");
  mfab_wait_t wait = mfab_wait_begin(fabric->group, step_name);
  for (;;) {
    int straggler = MFAB_ANY_RANK;
    mfab_status_t status = mfab_fabric_step(fabric, MFAB_STEP_ALL);
    if (status >= 0)
      status = look(fabric, subject, &straggler);
    if (status < 0 || straggler == MFAB_NO_RANK)
      return status;
    status = mfab_wait_pause(fabric->group, &wait, straggler);
    if (status < 0)
      return status;
  }
}
