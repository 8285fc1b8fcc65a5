#include "transport/links/nccl_thread.h"
#include "local/clock.h"
#include "local/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct mfab_nccl_thread {
  mfab_nccl_plan_t plan;
  pthread_t id;
  pthread_mutex_t lock;
  pthread_cond_t woken;
  bool stops;
  bool busy; /* while it is set, the fields below belong to the thread */

  ncclComm_t comm;
  mfab_fifo_t transfers;
  mfab_event_t done;
  mfab_status_t status;
  char failure[MFAB_ERROR_TEXT_BYTES];
};
typedef mfab_nccl_thread_t thread_t;

static bool must_stop(const thread_t *thread) {
  return __atomic_load_n(&thread->stops, __ATOMIC_RELAXED);
}

static mfab_status_t query_communicator(const thread_t *thread) {
  ncclResult_t result = ncclSuccess;
  mfab_status_t status = MFAB_NCCL(ncclCommGetAsyncError, thread->comm, &result);
  return status < 0 ? status : mfab_nccl_check(result, "an NCCL operation");
}

/* Waits for a non-blocking call, and joins it. MFAB_QUEUED if the thread is stopped first. */
static mfab_status_t finish_call(thread_t *thread) {
  uint64_t start_ns = mfab_clock_ns();
  mfab_status_t status = query_communicator(thread);
  while (status == MFAB_QUEUED && !must_stop(thread)) {
    mfab_pause(mfab_clock_ns() - start_ns);
    status = query_communicator(thread);
  }
  int members = 0;
  return status == MFAB_OK ? MFAB_NCCL(ncclCommCount, thread->comm, &members) : status;
}

/* The thread stays within the device's scope until it ends. */
static mfab_status_t make_communicator(thread_t *thread) {
  const mfab_nccl_plan_t *plan = &thread->plan;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0; /* so that every wait can be ended, and an abort is safe */
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(plan->device, &scope);
  if (status >= 0)
    status = MFAB_NCCL(ncclCommInitRankConfig, &thread->comm, plan->members, plan->id, plan->rank, &config);
  return status < 0 ? status : finish_call(thread);
}

static mfab_status_t queue_transfer(const thread_t *thread, const mfab_nccl_transfer_t *transfer) {
  if (transfer->sends)
    return MFAB_NCCL(ncclSend, transfer->memory, transfer->bytes, ncclUint8, transfer->nccl_rank,
                     thread->comm, thread->plan.stream);
  return MFAB_NCCL(ncclRecv, transfer->memory, transfer->bytes, ncclUint8, transfer->nccl_rank, thread->comm,
                   thread->plan.stream);
}

static mfab_status_t queue_group(thread_t *thread) {
  mfab_status_t status = mfab_nccl_check(mfab_nccl.ncclGroupStart(), "ncclGroupStart");
  if (status < 0)
    return status;
  for (size_t i = 0; status >= 0 && i < thread->transfers.count; i++)
    status = queue_transfer(thread, mfab_fifo_at(&thread->transfers, i));
  mfab_fifo_drop(&thread->transfers, thread->transfers.count);
  status = mfab_first_error(status, mfab_nccl_check(mfab_nccl.ncclGroupEnd(), "ncclGroupEnd"));
  if (status >= 0)
    status = finish_call(thread);
  if (status != MFAB_OK || must_stop(thread))
    return status;
  return thread->plan.device->ops.event_record(thread->done, thread->plan.stream);
}

static void keep_result(thread_t *thread, mfab_status_t status) {
  thread->status = status;
  if (status < 0)
    (void)snprintf(thread->failure, sizeof thread->failure, "%s", mfab_last_error());
}

/* Reports the last call, and sleeps until the next launch. False when the thread is to stop. */
static bool await_launch(thread_t *thread) {
  pthread_mutex_lock(&thread->lock);
  __atomic_store_n(&thread->busy, false, __ATOMIC_RELEASE); /* pairs with mfab_nccl_thread_query */
  while (!thread->busy && !thread->stops)
    pthread_cond_wait(&thread->woken, &thread->lock);
  bool launches = !thread->stops;
  pthread_mutex_unlock(&thread->lock);
  return launches;
}

static void *run(void *context) {
  thread_t *thread = context;
  keep_result(thread, make_communicator(thread));
  while (await_launch(thread))
    keep_result(thread, queue_group(thread));
  keep_result(thread, thread->comm ? MFAB_NCCL(ncclCommAbort, thread->comm) : MFAB_OK);
  return NULL;
}

static void wake(thread_t *thread, bool *flag) {
  pthread_mutex_lock(&thread->lock);
  __atomic_store_n(flag, true, __ATOMIC_RELAXED);
  pthread_mutex_unlock(&thread->lock);
  pthread_cond_signal(&thread->woken);
}

mfab_status_t mfab_nccl_thread_start(const mfab_nccl_plan_t *plan, mfab_nccl_thread_t **thread) {
  thread_t *made = malloc(sizeof *made);
  if (!made)
    return mfab_fail_memory("NCCL's thread");
  *made = (thread_t){.plan = *plan,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .woken = PTHREAD_COND_INITIALIZER,
                     .busy = true,
                     .transfers = MFAB_FIFO_OF(mfab_nccl_transfer_t)};
  int cause = pthread_create(&made->id, NULL, run, made);
  if (cause != 0) {
    free(made);
    errno = cause;
    return mfab_fail_system("starting NCCL's thread");
  }
  *thread = made;
  return MFAB_OK;
}

mfab_status_t mfab_nccl_thread_stop(mfab_nccl_thread_t *thread) {
  if (!thread)
    return MFAB_OK;
  double timeout_s = thread->plan.device->info.timeout_s;
  struct timespec deadline = {time(NULL) + 2 + (time_t)timeout_s, 0};
  wake(thread, &thread->stops);
  if (pthread_timedjoin_np(thread->id, NULL, &deadline) != 0) {
    (void)pthread_detach(thread->id); /* the thread keeps its memory */
    return mfab_fail(MFAB_ERR_TIMEOUT, "timed out after %g s waiting for NCCL to abort", timeout_s);
  }
  mfab_status_t status = thread->status < 0 ? mfab_fail(thread->status, "%s", thread->failure) : MFAB_OK;
  mfab_fifo_free(&thread->transfers);
  free(thread);
  return status;
}

mfab_status_t mfab_nccl_thread_query(mfab_nccl_thread_t *thread) {
  if (__atomic_load_n(&thread->busy, __ATOMIC_ACQUIRE)) /* pairs with await_launch */
    return MFAB_QUEUED;
  return thread->status < 0 ? mfab_fail(thread->status, "%s", thread->failure) : query_communicator(thread);
}

mfab_status_t mfab_nccl_thread_add(mfab_nccl_thread_t *thread, const mfab_nccl_transfer_t *transfer) {
  return mfab_fifo_push(&thread->transfers, transfer);
}

void mfab_nccl_thread_launch(mfab_nccl_thread_t *thread, mfab_event_t done) {
  thread->done = done;
  wake(thread, &thread->busy);
}
