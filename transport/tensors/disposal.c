#include "transport/tensors/disposal.h"
#include "local/clock.h"
#include "local/device/memory.h"
#include "transport/group/background.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* An idle GPU is done well within this, so that new memory at the old address can be mapped at once. */
enum { PATIENCE_NS = 50000000, PAUSE_US = 50 };

typedef struct job {
  void *memory;
  mfab_memory_kind_t kind;
  bool mapped;
} job_t;

static mfab_status_t perform(mfab_device_t *device, job_t job) {
  mfab_scope_t scope;
  mfab_status_t status = mfab_device_enter(device, &scope);
  if (status < 0)
    return status;
  status =
      job.mapped ? mfab_memory_unmap(device, job.memory) : mfab_memory_free(device, job.kind, job.memory);
  return mfab_device_leave(device, &scope, status);
}

static void *run(void *context) {
  mfab_disposal_t *disposal = context;
  (void)pthread_setname_np(pthread_self(), "mfab-disposal"); /* only for debuggers */
  pthread_mutex_lock(&disposal->lock);
  for (; disposal->jobs.count > 0; mfab_fifo_drop(&disposal->jobs, 1)) {
    job_t job = *(job_t *)mfab_fifo_front(&disposal->jobs);
    pthread_mutex_unlock(&disposal->lock);
    mfab_status_t status = perform(disposal->device, job);
    pthread_mutex_lock(&disposal->lock);
    if (status < 0 && disposal->status >= 0) {
      disposal->status = status;
      (void)snprintf(disposal->text, sizeof disposal->text, "%s", mfab_last_error());
    }
  }
  pthread_mutex_unlock(&disposal->lock);
  return NULL;
}

static mfab_status_t join(mfab_disposal_t *disposal) {
  errno = disposal->joinable ? pthread_join(disposal->thread, NULL) : 0;
  disposal->joinable = false;
  return errno == 0 ? MFAB_OK : mfab_fail_system("stopping the thread that frees memory");
}

static mfab_status_t start(mfab_disposal_t *disposal) {
  mfab_status_t status = join(disposal);
  if (status < 0)
    return status;
  int cause = mfab_background_start(&disposal->thread, run, disposal);
  disposal->joinable = cause == 0;
  errno = cause;
  return cause == 0 ? MFAB_OK : mfab_fail_system("starting the thread that frees memory");
}

static mfab_status_t report(mfab_disposal_t *disposal) {
  pthread_mutex_lock(&disposal->lock);
  mfab_status_t status = disposal->status < 0 ? mfab_fail(disposal->status, "%s", disposal->text) : MFAB_OK;
  pthread_mutex_unlock(&disposal->lock);
  return status;
}

static mfab_status_t hand_over(mfab_disposal_t *disposal, job_t job) {
  if (!job.memory)
    return MFAB_OK;
  if (!disposal->device->ops.frees_wait)
    return perform(disposal->device, job);
  pthread_mutex_lock(&disposal->lock);
  bool starts = disposal->jobs.count == 0;
  mfab_status_t status = mfab_fifo_push(&disposal->jobs, &job);
  pthread_mutex_unlock(&disposal->lock);
  if (status >= 0 && starts)
    status = start(disposal);
  if (status < 0)
    return status;
  for (uint64_t until_ns = mfab_clock_ns() + PATIENCE_NS;
       starts && !mfab_disposal_is_done(disposal) && mfab_clock_ns() < until_ns;)
    (void)usleep(PAUSE_US); /* an early wake only costs a poll */
  return report(disposal);
}

void mfab_disposal_open(mfab_disposal_t *disposal, mfab_device_t *device) {
  *disposal =
      (mfab_disposal_t){.device = device, .lock = PTHREAD_MUTEX_INITIALIZER, .jobs = MFAB_FIFO_OF(job_t)};
}

mfab_status_t mfab_disposal_close(mfab_disposal_t *disposal) {
  mfab_status_t status = join(disposal);
  for (; disposal->jobs.count > 0; mfab_fifo_drop(&disposal->jobs, 1)) /* for which no thread could start */
    status = mfab_first_error(status, perform(disposal->device, *(job_t *)mfab_fifo_front(&disposal->jobs)));
  mfab_fifo_free(&disposal->jobs);
  return status < 0 ? status : report(disposal);
}

mfab_status_t mfab_disposal_free(mfab_disposal_t *disposal, mfab_memory_kind_t kind, void *memory) {
  return hand_over(disposal, (job_t){.memory = memory, .kind = kind});
}

mfab_status_t mfab_disposal_unmap(mfab_disposal_t *disposal, void *memory) {
  return hand_over(disposal, (job_t){.memory = memory, .mapped = true});
}

bool mfab_disposal_is_done(mfab_disposal_t *disposal) {
  pthread_mutex_lock(&disposal->lock);
  bool done = disposal->jobs.count == 0;
  pthread_mutex_unlock(&disposal->lock);
  return done;
}
