#include "fabric/callbacks.h"
#include "fabric/fabric_state.h"
#include "local/error.h"
#include "transport/tensors/sender.h"

static mfab_status_t run_as(mfab_fabric_t *fabric, mfab_caller_t caller, mfab_status_t (*code)(void *context),
                            void *context) {
  mfab_caller_t outer = fabric->callbacks.caller;
  fabric->callbacks.caller = caller;
  if (caller == MFAB_CALLER_WAIT_HOOK) /* which comes at every poll, so the thread stays parked */
    pthread_mutex_unlock(&fabric->lock);
  else
    mfab_fabric_unlock(fabric, MFAB_OK);
  mfab_status_t status = code(context);
  mfab_fabric_lock(fabric);
  fabric->callbacks.caller = outer;
  return status;
}

mfab_status_t mfab_callbacks_run(mfab_fabric_t *fabric, mfab_status_t (*code)(void *context), void *context) {
  return run_as(fabric, MFAB_CALLER_CALLBACK, code, context);
}

bool mfab_callbacks_are_running(const mfab_fabric_t *fabric) {
  return fabric->callbacks.caller == MFAB_CALLER_CALLBACK;
}

mfab_status_t mfab_callbacks_refuse(const mfab_fabric_t *fabric, const char *what) {
  if (fabric->callbacks.caller == MFAB_CALLER_PROGRAM)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_STATE, "an owner's callback cannot call %s", what);
}

mfab_status_t mfab_callbacks_reserve(mfab_fabric_t *fabric, size_t count) {
  return mfab_fifo_reserve(&fabric->callbacks.due, count);
}

void mfab_callbacks_queue(mfab_fabric_t *fabric, const mfab_ending_t *ending) {
  mfab_fifo_t *due = &fabric->callbacks.due;
  *(mfab_ending_t *)mfab_fifo_at(due, due->count++) = *ending;
}

/* No call that a callback may make touches the queue. */
static mfab_status_t tell_owners(void *context) {
  mfab_fifo_t *due = context;
  for (size_t i = 0; i < due->count; i++) {
    const mfab_ending_t *ending = mfab_fifo_at(due, i);
    ending->owner.release(ending->owner.context, &ending->item, ending->outcome, ending->insight);
    mfab_block_let_go(ending->block); /* only now, since the owner may send this very tensor again */
  }
  mfab_fifo_drop(due, due->count);
  return MFAB_OK;
}

void mfab_callbacks_run_queued(mfab_fabric_t *fabric) {
  if (fabric->callbacks.due.count > 0)
    (void)mfab_callbacks_run(fabric, tell_owners, &fabric->callbacks.due); /* which cannot fail */
}

/* Tensors that return meanwhile wait for the next call, or callbacks that keep sending would never end it. */
bool mfab_callbacks_run_returned(mfab_fabric_t *fabric) {
  mfab_fifo_t *due = &fabric->callbacks.due;
  uint32_t returned = mfab_sender_returned(fabric->sender);
  for (uint32_t i = 1; i <= returned; i++) {
    mfab_sender_take_returned(fabric->sender, mfab_fifo_at(due, due->count++));
    if (i == returned || i % MFAB_RETURNS_AT_ONCE == 0)
      mfab_callbacks_run_queued(fabric);
  }
  return returned > 0;
}

static mfab_status_t call_wait_hook(void *context) {
  const mfab_callbacks_t *callbacks = context;
  callbacks->wait_hook(callbacks->wait_context);
  return MFAB_OK;
}

static mfab_status_t run_wait_hook(void *context) {
  mfab_fabric_t *fabric = context;
  if (fabric->closed || fabric->callbacks.caller != MFAB_CALLER_PROGRAM)
    return MFAB_OK;
  return run_as(fabric, MFAB_CALLER_WAIT_HOOK, call_wait_hook, &fabric->callbacks);
}

mfab_status_t mfab_fabric_set_wait_hook(mfab_fabric_t *fabric, void (*hook)(void *context), void *context) {
  if (!fabric)
    return mfab_fail_null(__func__, "the fabric");
  mfab_fabric_lock(fabric);
  fabric->callbacks.wait_hook = hook;
  fabric->callbacks.wait_context = context;
  mfab_group_on_pause(fabric->group, hook ? run_wait_hook : NULL, fabric);
  return mfab_fabric_unlock(fabric, MFAB_OK);
}
